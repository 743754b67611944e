import shlex
from pathlib import Path

import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import main
from tests.dynamic.datasets import LOOP, simulate_panel


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bn.example()[["age", "pneumonia", "cough"]].to_csv("herd.csv", index=False)
    simulate_panel(LOOP).to_csv("panel.csv", index=False)

    def run_cli(command, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command))
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run_cli


def test_run_bootstrap_matches_python_api_and_resumes(run_cli):
    command = "bootstrap herd.csv --dag 'pneumonia->cough' --checkpoint run.jsonl"
    run_cli(f"{command} --replicates 5 --seed 1 --pictures none")
    run_cli(f"{command} --replicates 12 --overwrite --pictures png")
    expected = bn.bootstrap(bn.Model(bn.read("herd.csv")), "~cough|pneumonia", 12, random_seed=1)
    assert bn.edge_summary(bn.load("bnppl-bootstrap")).equals(bn.edge_summary(expected))
    support = pd.read_csv("bnppl-bootstrap/support.csv")
    assert support[["parent", "child", "either_way"]].values.tolist() == [["pneumonia", "cough", 1]]
    assert Path("bnppl-bootstrap/support.png").exists()
    assert "--kind leave_out" in run_cli("bootstrap herd.csv -o other --leave-out 3", status=2)


def test_run_dynamic_writes_result_that_bootstrap_accepts(run_cli):
    command = "dynamic panel.csv --time visit --subject id --step 1 --draws 100 --seed 1"
    assert "Feedback loop: x -> y -> x (1.00)" in run_cli(f"{command} --forecast 2 --granger")
    assert len(pd.read_csv("bnppl-dynamic/forecast.csv")) == 100 * 2 * 3
    assert pd.read_csv("bnppl-dynamic/granger.csv")["q_value"].lt(0.01).sum() == 2
    assert "x[t-1]" in run_cli("bootstrap bnppl-dynamic --replicates 2 --pictures none")
    assert "No effects of id" in run_cli(f"{command} --no-subject-effects -o plain --pictures none")
    assert "--time" in run_cli("dynamic panel.csv -o other", status=2)
