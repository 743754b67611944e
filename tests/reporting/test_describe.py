import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.cli import main

ROWS = np.arange(400)


@pytest.fixture
def example_data():
    return bn.example()


def test_describe_matches_model_for_valid_data(example_data):
    example_data["gain"] = example_data["gain"].mask(ROWS < 40)
    model = bn.Model(example_data, group="farm")
    description = bn.describe(example_data, group="farm")
    assert description.problems == description.warnings == ()
    families = description.columns.loc[model.nodes, "family"]
    assert families.to_dict() == {node: family.name for node, family in model.families.items()}
    assert description.columns.loc["gain", "missing"] == 0.1
    assert description.columns.loc["housing", "level"] == "farm"
    assert "20 groups of 20 rows" in str(description)
    assert str(bn.describe(model)) == str(description)
    assert description.seconds > bn.describe(example_data.dropna(), group="farm").seconds
    assert description.seconds > bn.describe(example_data, exclude="farm").seconds


def test_describe_lists_every_problem_with_valid_hints(example_data):
    invalid_data = example_data.assign(
        id=ROWS, country="NZ", pen=ROWS % 40 + 1, sire=ROWS % 7 + 1, empty=np.nan
    ).assign(titre=["<5", *ROWS[1:] / 7], season=np.where(ROWS < 5, np.nan, ROWS % 2))
    description = bn.describe(
        invalid_data,
        group="farm",
        adjust="season",
        tiers=[["agee"]],
        ban=[("id", "age")],
        scor="bic",
    )
    expected_names = ["scor", "id", "country", "empty", "titre", "season", "pen", "agee"]
    assert len(description.problems) == len(expected_names)
    for name, problem in zip(expected_names, description.problems, strict=True):
        assert repr(name) in problem
    assert "group=['farm', 'pen']\n    exclude=['sire']" in description.problems[6]
    assert description.columns.loc["worms", "family"] == "negative_binomial"
    bn.Model(
        invalid_data, group="farm", exclude=description.columns.query("role == 'refused'").index
    )


def test_describe_keeps_offset_of_valid_node(example_data):
    data = example_data.assign(c=1, t=2.0)
    description = bn.describe(data, group="farm", offsets={"worms": "t"})
    (problem,) = description.problems
    assert problem.startswith("Column 'c' is constant")
    assert description.columns.loc["worms", "family"] == "negative_binomial"


@pytest.mark.parametrize(
    ("modify", "settings"),
    [
        (lambda d: d.set_axis([*d.columns[:-1], "age"], axis=1), {"group": "farm"}),
        (lambda d: d.head(2), {}),
        (lambda d: d.assign(farm="one"), {"group": "farm", "group_nodes": ["age"]}),
        (lambda d: d[["age"]].assign(age=1), {}),
        (lambda d: d, {"group": "nowhere"}),
        (lambda d: d, {"group": "farm", "score": "bdeu"}),
        (lambda d: d, {"families": {"gain": "bernoulli"}}),
        (lambda d: d, {"retain": [("age", "sex"), ("sex", "age")]}),
        (lambda d: d, {"trials": {"worms": "sex"}}),
        (lambda d: d.assign(age=[[1]] * 400), {}),
    ],
)
def test_describe_includes_model_error(example_data, modify, settings):
    with pytest.raises(bn.InputError) as exc_info:
        bn.Model(modify(example_data), **settings)
    description = bn.describe(modify(example_data), **settings)
    assert str(exc_info.value) in description.problems
    assert "Problems" in str(description)


@pytest.mark.parametrize(
    ("modify", "expected_text"),
    [
        (lambda d: {"dead": ROWS < 3}, "'dead' is True in only 3 rows"),
        (lambda d: {"days": 1000 / d["gain"]}, "'gain' and 'days' are near-duplicates"),
        (lambda d: {"line": d["breed"].map(lambda b: b[::-1])}, "'breed' and 'line' are near"),
        (lambda d: {"age": d["age"].mask(ROWS < 200)}, "'age' is missing in 50%"),
        (lambda d: {"pen_no": ROWS % 4 + 1}, "group='pen_no'"),
    ],
)
def test_describe_emits_single_warning(example_data, modify, expected_text):
    [warning] = bn.describe(example_data.assign(**modify(example_data)), exclude="farm").warnings
    assert expected_text in warning


def test_describe_reports_missing_code_as_warning_if_family_is_set(example_data):
    coded = example_data.assign(
        age=example_data["age"].mask(ROWS < 2, 999), score=np.where(ROWS, ROWS % 4 + 1, 99)
    )
    description = bn.describe(coded, group="farm")
    assert [problem.split(",")[0] for problem in description.problems] == [
        "Column 'age' holds 999 in 2 rows",
        "Column 'score' holds 99 in 1 row",
    ]
    assert description.warnings == ()
    [warning] = bn.describe(
        coded, group="farm", exclude="score", families={"age": "gamma"}
    ).warnings
    assert "'age' holds 999 in 2 rows" in warning


def test_describe_does_not_flag_valid_values_as_missing_codes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"count": rng.negative_binomial(1, 0.03, 400), "change": ROWS % 21 - 10})
    data.loc[0, "count"] = 99
    assert bn.describe(data).warnings == ()


def test_describe_escapes_html(example_data):
    html = bn.describe(example_data.assign(**{"<script>": 1}))._repr_html_()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") >= 2


def test_describe_forwards_read_options(example_data, tmp_path):
    example_data.assign(age=example_data["age"].mask(ROWS < 4, 9999)).to_csv(
        tmp_path / "pigs.csv", index=False
    )
    description = bn.describe(tmp_path / "pigs.csv", na=9999, group="farm")
    assert description.columns.loc["age", "missing"] == 0.01


def test_describe_command_formats_hints_as_flags(example_data, tmp_path, capsys):
    example_data.assign(id=ROWS).to_csv(tmp_path / "pigs.csv", index=False)
    (tmp_path / "settings.toml").write_text('group = "farm"')
    with pytest.raises(SystemExit) as exc_info:
        main(["describe", str(tmp_path / "pigs.csv"), "--config", str(tmp_path / "settings.toml")])
    text = capsys.readouterr().out
    assert not exc_info.value.code
    assert "--exclude id" in text
    assert "Grouped by farm" in text
