import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bnppl as bn
from bnppl.data.columns import parse_column

WEIGHTS = np.random.default_rng(0).normal(70, 8, 330)


@pytest.fixture(params=["sav", "dta"])
def read_labelled(request, tmp_path):
    def read_labelled(codes, labels, **options):
        data = pd.DataFrame({"x": np.resize(list(codes), 330) * 1.0, "weight": WEIGHTS})
        write = getattr(pyreadstat, f"write_{request.param}")
        write(data, path := tmp_path / f"a.{request.param}", variable_value_labels={"x": labels})
        return bn.read(path, **options)

    return read_labelled


@pytest.mark.parametrize("na", [[8, 9], ["8", "Refused"], ["Don't know", 9.0]])
def test_read_masks_labelled_codes(read_labelled, na):
    labels = {1: "Yes", 2: "No", 8: "Don't know", 9: "Refused"}
    column = parse_column("x", read_labelled([1, 2, 8, 9], labels, na=na)["x"])
    assert column.levels == ("No", "Yes")
    np.testing.assert_array_equal(column.values[:4], [1, 0, np.nan, np.nan])


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        (range(1, 6), {1: "not at all", 5: "very much"}),
        (range(1, 6), {1: "not at all", 3: "somewhat", 5: "very much"}),
        (range(1, 6), {1: "not at all", 2: "2", 3: "3", 4: "4", 5: "very much"}),
        (range(1, 5), {1: "not at all", 5: "very much"}),
        (range(1, 10), {1: "dislike", 9: "like"}),
        (range(-3, 4), {-3: "disagree", 3: "agree"}),
        (range(11), {0: "no pain", 10: "worst pain"}),
    ],
)
def test_read_orders_partly_labelled_scale(read_labelled, codes, labels):
    data = read_labelled(codes, labels)
    assert parse_column("x", data["x"]).levels == tuple(codes)
    assert bn.Model(data).families["x"].name == "ordinal"
    column = bn.Model(data, {"x": "gaussian"}).spec.model_data.variables[0].column
    np.testing.assert_array_equal(column.values, np.resize(codes, 330))


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        (range(18, 91), {90: "90 or older"}),
        (range(1, 6), {5: "five or more"}),
        (range(0, 101, 5), {0: "worst", 100: "best"}),
        ([0, *range(5, 40)], {0: "non-smoker"}),
    ],
)
def test_read_retains_numbers_with_labelled_bounds(read_labelled, codes, labels):
    np.testing.assert_array_equal(read_labelled(codes, labels)["x"], np.resize(codes, 330))


@pytest.mark.parametrize(
    ("codes", "code", "label"),
    [(range(18, 99), 99, "NR"), (range(1, 6), 6, "Don't know"), (range(1, 6), 9, "x"),
     (range(20), -1, "filtered")],
)  # fmt: skip
def test_read_resolves_labelled_missing_code_with_na_or_keep(read_labelled, codes, code, label):
    codes, labels = [code, *codes], {code: label}
    with pytest.raises(bn.InputError) as error:
        bn.Model(read_labelled(codes, labels))
    remedies = {option.name: option.value for option in error.value.hint}
    assert remedies["na"] == [label]
    masked = parse_column("x", read_labelled(codes, labels, na=remedies["na"])["x"])
    np.testing.assert_array_equal(masked.values[: len(codes)], [np.nan, *codes[1:]])
    if "keep" in remedies:
        categories = read_labelled(codes, labels, keep=remedies["keep"])["x"]
    else:
        assert "prefix its values" in str(error.value)
        categories = "c" + read_labelled(codes, labels)["x"].astype(str)
    assert len(parse_column("x", categories).levels) == len(codes)


def test_read_returns_scale_that_imputes_and_predicts_as_gaussian(read_labelled):
    data = read_labelled([np.nan, *range(1, 8)], {1: "dislike", 7: "like"})
    model = bn.Model(data, {"x": "gaussian"})
    imputed = bn.imputed_tables(bn.sample(model, random_seed=1))[0]["x"]
    assert imputed[1:8].tolist() == list(range(1, 8)) and not imputed.hasnans
    fit = bn.fit(bn.Model(data.dropna(), {"x": "gaussian"}), [("x", "weight")], "laplace")
    predictions = [
        bn.predict(fit, rows.dropna()[:5], "weight", random_seed=1)
        for rows in [data, data.astype(float)]
    ]
    assert predictions[0].equals(predictions[1])


def test_read_retains_undocumented_category(read_labelled):
    data = read_labelled(range(1, 5), {1: "Duroc", 2: "Landrace", 3: "Saddleback"})
    column = parse_column("x", data["x"])
    assert (column.levels, column.ordered) == (("Duroc", "Landrace", "Saddleback", "4"), False)


def test_read_codes_yes_as_event_in_ordinal_column(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"smokes": [1.0, 2, 2]}),
        path := tmp_path / "survey.sav",
        variable_value_labels={"smokes": {1: "Yes", 2: "No"}},
        variable_measure={"smokes": "ordinal"},
    )
    assert parse_column("smokes", bn.read(path)["smokes"]).values.tolist() == [1, 0, 0]


def count_days(origin):
    return (pd.Timestamp("2020-07-01").date() - pd.Timestamp(origin).date()).days


@pytest.mark.parametrize(
    ("extension", "display_format", "value"),
    [
        *[("dta", name, count_days("1960")) for name in ["%td", "%dD_m_Y", "%-tdnn/dd/YY"]],
        ("dta", "%tcDDmonCCYY_HH:MM", count_days("1960") * 86_400_000),
        ("dta", "%tm", 60 * 12 + 6),
        ("dta", "%tq", 60 * 4 + 2),
        ("dta", "%th", 60 * 2 + 1),
        ("dta", "%tw", 60 * 52 + 26),
        *[
            ("sav", name, count_days("1582-10-14") * 86_400)
            for name in ["DATE11", "EDATE10", "MOYR8", "QYR8", "WKYR10", "DATETIME20"]
        ],
        *[("xpt", name, count_days("1960")) for name in ["DATE9.", "MONYY7.", "YYQ6."]],
        ("xpt", "DATETIME20.", count_days("1960") * 86_400),
    ],
)
def test_read_converts_dates(tmp_path, extension, display_format, value):
    write = getattr(pyreadstat, f"write_{extension.replace('xpt', 'xport')}")
    data = pd.DataFrame({"visit": [value, np.nan], "weight": [81.5, 77]})
    write(data, path := tmp_path / f"a.{extension}", variable_format={"visit": display_format})
    visits = bn.read(path)["visit"]
    assert visits[0] == pd.Timestamp("2020-07-01") and pd.isna(visits[1])
    with pytest.raises(bn.InputError, match="dates"):
        parse_column("visit", visits)


def test_read_returns_stata_integers_with_missing_value_as_floats(tmp_path):
    data = pd.DataFrame({"parity": pd.array([3, None, 7], "Int16")})
    data.to_stata(path := tmp_path / "a.dta", write_index=False)
    pd.testing.assert_frame_equal(bn.read(path), data.astype(float))


def test_read_applies_encoding_from_error_message(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"breed": ["PiXtrain"]}), path := tmp_path / "a.sav")
    path.write_bytes(path.read_bytes().replace(b"PiX", "Pié".encode("latin1")))
    with pytest.raises(bn.InputError, match="encoding='latin1'"):
        bn.read(path)
    assert bn.read(path, encoding="latin1")["breed"].tolist() == ["Piétrain"]
