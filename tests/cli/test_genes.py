import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import main
from tests.association.simulated import simulate_tree
from tests.perturbation.simulation import simulate_knockout_screen, simulate_nested_screen


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_cli(command, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command))
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, output.err
        return output.out + output.err

    return run_cli


def read_result(name):
    return pd.read_csv(Path("bnppl-results", name))


def test_run_association_transposes_input_and_preserves_previous_results(run_cli):
    data, links = simulate_tree(200, 6, 1)
    data.T.add_prefix("s").rename_axis("gene").to_csv("genes.csv")
    assert "use --index gene." in run_cli("association genes.csv", 2)
    assert "--lag does not apply" in run_cli("association genes.csv --lag 1", 2)
    run_cli("association genes.csv --transpose")
    assert set(map(frozenset, read_result("links.csv")[["source", "target"]].to_numpy())) == links
    assert "--overwrite" in run_cli("association genes.csv --transpose", 2)


@pytest.mark.parametrize(
    "method", ["coexpression", "shrinkage", "graphical-lasso", "dependency", "aracne"]
)
def test_run_association_supports_every_method(run_cli, method, monkeypatch):
    monkeypatch.setattr("bnppl.cli.genes._MAX_PLOTTED_EDGES", 0)
    simulate_tree(100, 2, 1)[0].rename(columns={"g0": "=g0"}).to_csv("genes.csv", index=False)
    run_cli(f"association genes.csv --method {method}")
    assert set(read_result("links.csv").iloc[0, :2]) == {"'=g0", "g1"}


def test_run_modules_writes_tables_and_figures(run_cli):
    data, expected = bn.modules.simulate(30, 2, 80, random_seed=1)
    data.to_csv("genes.csv")
    Path("listed.txt").write_text("\n".join(expected.index[expected["candidate"]]))
    expected["module"].map("set {}".format).to_csv("terms.csv")
    run_cli(
        "modules genes.csv --regulators listed.txt --annotations terms.csv --replicates 2 --seed 1"
    )
    assert set(read_result("splits.csv")["regulator"]) == set(expected["regulators"].max())
    assert read_result("enrichment.csv")["overlap"].tolist() == [15, 15]
    assert read_result("confidence.csv")["confidence"].max() == 1
    assert len(list(Path("bnppl-results").glob("module-*.png"))) == 2


def test_knockouts_command_matches_python_api(run_cli):
    data = simulate_knockout_screen(10, 1)[0]
    data.to_csv("screen.csv", index=False)
    run_cli("perturbation knockouts screen.csv")
    expected = bn.perturbation.knockout_scores(data, "target")
    np.testing.assert_allclose(
        read_result("scores.csv").iloc[:, 1:], expected, rtol=1e-5, atol=1e-9
    )


def test_nested_command_accepts_duplicate_column_names(run_cli):
    effects, expected = simulate_nested_screen(4, 1, replicates=3)
    effects.to_csv("effects.csv")
    run_cli("perturbation nested effects.csv")
    assert set(map(tuple, read_result("arcs.csv").iloc[:, :2].to_numpy())) == set(expected.edges)


def test_interactions_and_epistasis_commands_detect_masking(run_cli):
    strains = {"target": ["none", "a", "b", "a+b"]}
    pd.DataFrame(strains | dict.fromkeys("uvwxy", (1, 1.5, 0.5, 0.5))).to_csv("x.csv", index=False)
    assert "--noise" in run_cli("perturbation interactions x.csv --phenotype u", 2)
    run_cli("perturbation interactions x.csv --phenotype u --noise 0.05")
    run_cli("perturbation epistasis x.csv")
    assert (
        read_result("interactions.csv")["masks"][0]
        == read_result("epistasis.csv")["masks"][0]
        == "b"
    )


def test_boolean_command_recovers_rules(run_cli):
    expected = bn.perturbation.random_boolean_network(5, random_seed=1)
    states = pd.DataFrame(
        np.random.default_rng(1).integers(2, size=(50, 5)), columns=expected.nodes
    )
    states.to_csv("before.csv", index=False)
    bn.perturbation.step(expected, states).to_csv("after.csv", index=False)
    assert "Next experiment: g1=" in run_cli("perturbation boolean before.csv after.csv")
    assert read_result("rules.csv").set_index("node")["rule"].to_dict() == expected.rules
