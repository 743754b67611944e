import csv
import re
import shlex
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import flags, learn, main
from bnppl.cli.options import OPTION_NAMES, ModelOptions, get_model_settings
from bnppl.results.metadata import get_settings, record_of
from bnppl.structure.sampling import convergence
from bnppl.utils.messages import Message, Option
from tests.scores.test_between_group import simulate_farms

FAST_FLAGS = "--draws 100 --seed 1 --pictures none"


@pytest.fixture(autouse=True)
def example_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = bn.example()[["age", "pneumonia", "cough"]]
    data.to_csv("herd.csv", index=False)
    return data


@pytest.fixture
def run_cli(capsys):
    def run_cli(arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["learn", *shlex.split(arguments)])
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run_cli


def list_files(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def test_option_names_cover_model_and_read_parameters():
    assert set(OPTION_NAMES) == {
        *signature(bn.Model).parameters,
        *signature(bn.read).parameters,
    } - {"data", "path"}


def test_run_learn_matches_python_api(run_cli, example_data):
    output = run_cli("herd.csv --draws 100 --seed 1 --tiers age --ban 'cough->pneumonia'")
    assert "bernoulli" in output
    assert re.search(r"pneumonia -> cough +1\.00 +1\.00\n", output)
    model = bn.Model(bn.read("herd.csv"), tiers=[["age"]], ban=[("cough", "pneumonia")])
    expected = bn.edge_summary(bn.sample(model, 100, random_seed=1))
    pd.testing.assert_frame_equal(bn.edge_summary(bn.load("bnppl-results")), expected)
    written = pd.read_csv("bnppl-results/arcs.csv", index_col=["parent", "child"])
    assert written["probability"].to_dict() == pytest.approx(expected["probability"].to_dict())
    assert {"network.png", "network.svg", "heatmap.png"} < set(list_files("bnppl-results"))
    assert list_files() == ["bnppl-results", "herd.csv"]


def test_run_learn_groups_example_by_farm(run_cli):
    assert "within groups" in run_cli(f"--example --max-parents 1 {FAST_FLAGS}")
    assert get_settings(bn.load("bnppl-results"))["group"] == ["farm"]


def test_run_learn_counts_open_directions(run_cli):
    assert "open for 2 of 2 links above 0.5" in run_cli(f"herd.csv {FAST_FLAGS}")
    assert "open for <b>2 of 2</b>" in Path("bnppl-results/report.html").read_text("utf-8")
    tiers = "--tiers age --tiers pneumonia --overwrite"
    assert "open" not in run_cli(f"herd.csv {tiers} {FAST_FLAGS}")


def test_run_learn_lists_between_group_pairs(run_cli):
    simulate_farms(0, 0, 0.8).to_csv("farms.csv", index=False)
    assert "1.00  x and y" in run_cli(f"farms.csv --group farm {FAST_FLAGS}")
    assert "<tr><td>x<td>y<td" in Path("bnppl-results/report.html").read_text("utf-8")


def test_run_learn_passes_terms_and_orientation(run_cli):
    output = run_cli(f"herd.csv --terms linear --orientation likelihood {FAST_FLAGS}")
    assert "Terms: linear." in output
    assert get_settings(bn.load("bnppl-results"))["orientation"] == "likelihood"
    terms = flags.parse_option("terms", ["y=bs(x, df=4)", "y=a:b"], ["x", "y"])
    assert terms == {"y": ["bs(x, df=4)", "a:b"]}


def test_run_learn_rejects_missing_codes_and_prints_warnings(run_cli, example_data):
    example_data.assign(
        age=example_data["age"].mask(example_data.index < 3, -99), dead=example_data.index < 4
    ).to_csv("coded.csv", index=False)
    assert "--na=-99" in run_cli("coded.csv", status=2)
    assert "'dead' is 'True' in only 1 row" in run_cli(
        f"coded.csv --na=-99 --missing drop {FAST_FLAGS}"
    )
    assert "Data warnings" in Path("bnppl-results/summary.txt").read_text()


def test_run_learn_warns_on_non_convergence(run_cli):
    output = run_cli("herd.csv --method mcmc --draws 10 --seed 1 --pictures none")
    assert "WARNING: do not rely" in output
    assert "WARNING" in Path("bnppl-results/summary.txt").read_text()


def test_run_learn_replaces_results_only_with_overwrite(run_cli):
    run_cli("herd.csv --draws 100 --pictures pdf -o a/b")
    Path("a/b/notes.txt").write_text("mine")
    assert "--overwrite" in run_cli("absent.csv -o a/b", 2)
    run_cli(f"herd.csv {FAST_FLAGS} -o a/b --overwrite")
    assert list_files("a/b") == [
        ".bnppl-learn",
        "arcs.csv",
        "notes.txt",
        "report.html",
        "result.nc",
        "summary.txt",
    ]


def test_run_learn_preserves_files_outside_manifest(run_cli):
    Path("arcs.csv").write_text("mine")
    assert "did not write it" in run_cli(f"herd.csv {FAST_FLAGS} -o . --overwrite", 2)
    assert "Cannot write" in run_cli(f"herd.csv {FAST_FLAGS} -o arcs.csv --overwrite", 2)
    assert Path("arcs.csv").read_text() == "mine"


def test_run_learn_writes_nothing_when_interrupted(run_cli, monkeypatch):
    run_cli(f"herd.csv {FAST_FLAGS}")
    before = Path("bnppl-results/result.nc").read_bytes()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(learn, "plot_heatmap", raise_interrupt)
    run_cli("herd.csv --draws 50 --overwrite", 130)
    run_cli("herd.csv --draws 50 -o other", 130)
    assert Path("bnppl-results/result.nc").read_bytes() == before
    assert list_files() == ["bnppl-results", "herd.csv"]


def test_run_learn_escapes_special_column_names(run_cli, example_data):
    example_data.set_axis(["=1+1", 'a, "b"', "größe/\x1b"], axis=1).to_csv("odd.csv", index=False)
    output = run_cli(f"""odd.csv {FAST_FLAGS} --tiers 'a, "b"' --families '=1+1=gaussian'""")
    assert "\x1b" not in output
    with Path("bnppl-results/arcs.csv").open(encoding="utf-8-sig") as file:
        assert {row["parent"] for row in csv.DictReader(file)} == {"'=1+1", 'a, "b"', "größe/\x1b"}


def test_run_learn_prints_hint_as_valid_flags(run_cli, example_data):
    example_data.assign(**{"pen no": example_data.index % 40 + 1}).to_csv("codes.csv", index=False)
    (hint,) = re.findall(r"--group .*", run_cli(f"codes.csv {FAST_FLAGS}", 2))
    assert "Grouped by pen no" in run_cli(f"codes.csv {FAST_FLAGS} {hint}")


def test_run_learn_flags_override_config_file(run_cli, example_data):
    example_data.to_csv("herd.txt", index=False, sep="|")
    Path("prior.csv").write_text(
        "parent,age,pneumonia,cough\nage,0,.3,.3\npneumonia,0,0,.3\ncough,0,.3,0\n"
    )
    Path("study.toml").write_text(
        'sep = "|"\nmax_parents = 2\ngraph_prior = "prior.csv"\n'
        'families = {age = "lognormal", cough = "categorical"}\n[learn]\nchains = 2\ndraws = 9'
    )
    run_cli(f"herd.txt --config study.toml --max-parents 1 --family cough=bernoulli {FAST_FLAGS}")
    idata = bn.load("bnppl-results")
    settings = get_settings(idata)
    assert list(settings["families"].values()) == ["lognormal", "bernoulli", "bernoulli"]
    assert max(settings["max_parents"].values()) == 1
    assert settings["graph_prior"][0] == [0, 0.3, 0.3]
    assert idata["sample_stats"]["lp"].shape == (2, 100)


@pytest.mark.parametrize(
    ("option", "raw_value", "expected"),
    [
        ("exclude", ["a, b", "x,y"], ["a", "b", "x,y"]),
        ("offsets", ["a=x,y"], {"a": "x,y"}),
        ("levels", ["a=none,b=farm"], {"a": None, "b": "farm"}),
        ("max_parents", ["a=1,b=2"], {"a": 1, "b": 2}),
        ("candidates", ["a=b,c", "a=d", "b="], {"a": ["b", "c", "d"], "b": []}),
        ("retain", ["a->b, b->c", "~d|.", "x,y->a"], ["a->b, b->c", "~d|.", "x,y->a"]),
        ("priors", "slope=0.5,autoscale=false", {"slope": 0.5, "autoscale": False}),
        ("score", "bdeu,iss=10", {"name": "bdeu", "iss": 10}),
    ],
)
def test_get_model_settings_parses_flags(option, raw_value, expected):
    assert get_model_settings(ModelOptions(**{option: raw_value}), ["a", "b", "x,y"]) == {
        option: expected
    }


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("skip", [2]), "--skip 2,"),
        (Option("na", ["-99", "<5"]), "--na=-99 --na '<5'"),
        (Option("levels", {"a": None}), "--levels a=none"),
        (Option("sep"), "--sep"),
        (Option("subject_effects", False), "--no-subject-effects"),
        (Option("tune", 9), "tune=9"),
    ],
)
def test_render_message_formats_options_as_flags(option, expected):
    flag_names = [*OPTION_NAMES, "subject_effects"]
    assert flags.render_message(Message(t"Use {option}."), flag_names) == f"Use {expected}."


def test_run_learn_formats_model_notes_and_convergence_hint_as_flags(
    run_cli, example_data, monkeypatch
):
    monkeypatch.setattr(convergence, "MAX_R_HAT", 0)
    table = example_data[["age", "cough"]].assign(pen=example_data.index % 8)
    table.assign(farm=example_data.index // 40).to_csv("pens.csv", index=False)
    output = run_cli("pens.csv --group farm,pen --method mcmc --seed 1 --pictures none")
    assert "as in --group farm/pen." in output
    assert "Use --method exact (up to" in output
    assert "Use method='exact' (up to" in record_of(bn.load("bnppl-results"))["run"]["message"]


def test_run_learn_keeps_column_name_that_resembles_option(run_cli, example_data):
    example_data.assign(**{"dose sep=1 a": 1}).to_csv("constant.csv", index=False)
    output = run_cli(f"constant.csv {FAST_FLAGS}", 2)
    assert "Column 'dose sep=1 a' is constant" in output
    assert "--exclude 'dose sep=1 a'" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "one data file"),
        ("herd.csv --example", "one data file"),
        ("--example --sep ';'", "--sep has no use"),
        ("herd.csv --exclude aeg", "Did you mean 'age'"),
        ("herd.csv --families age", "NAME=VALUE"),
        ("herd.csv --max-parents many", "integer"),
        ("herd.csv --pictures gif", "Unknown format"),
        ("herd.csv --seed=-1", "integer"),
        ("herd.csv --config herd.csv", "as TOML"),
        ("herd.csv --config typo.toml", "Did you mean 'exclude'"),
    ],
)
def test_run_learn_writes_nothing_on_invalid_input(run_cli, arguments, message):
    Path("typo.toml").write_text("exlude = ['age']")
    assert message in run_cli(arguments, 2)
    assert list_files() == ["herd.csv", "typo.toml"]


def test_run_learn_does_not_import_pymc(tmp_path):
    code = (
        "import atexit, sys; from bnppl.cli import main\n"
        "atexit.register(lambda: print('pymc' in sys.modules)); main()"
    )
    command = [sys.executable, "-c", code, "learn", "--example", "--max-parents", "1"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.split()[-1] == "False"
