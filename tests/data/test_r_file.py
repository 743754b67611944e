from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdata

import bnppl as bn
from bnppl.data.columns import parse_column

DIRECTORY = Path(__file__).with_name("r_files")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("id", [1, 2, 3, 4]),
        ("weight", [81.5, 77, None, 60.5]),
        ("lame", [True, None, False, True]),
        ("repeated", ["a", "b", "a", None]),
        ("with_na", ["x", "NA", "y", "x"]),
        ("scaled", [-1, -1, 1, 1]),
        ("series", [10, 20, 30, 40]),
        ("monthly", [1, 2, 3, 4]),
        ("matrix.high", [5, 6, 7, 8]),
        ("named", [1.5, 2.5, 3.5, 4.5]),
        ("born", [day and pd.Timestamp(2020, 7, day) for day in [1, 2, None, 4]]),
        ("smokes", ["Yes", "No", None, None]),
        ("age", [31, None, 45, None]),
        ("sex", ["Female", "Male", None, "Female"]),
        ("pain", [1, 2, 3, "Refused"]),
    ],
)
def test_read_converts_r_column_beside_functions(name, expected):
    column = bn.read(DIRECTORY / "workspace.RData")[name]
    assert [None if pd.isna(value) else value for value in column] == expected


def test_read_masks_na_level_and_haven_code():
    data = bn.read(DIRECTORY / "workspace.RData", na=["NA", 9])
    assert parse_column("with_na", data["with_na"]).levels == ("x", "y")
    pain = parse_column("pain", data["pain"])
    assert (pain.levels, pain.ordered) == ((1, 2, 3), True)


@pytest.mark.parametrize("name", ["unsupported", "namespace"])
def test_read_names_unsupported_r_object(name):
    with pytest.raises(bn.InputError, match=r"does not support.*saveRDS"):
        bn.read(DIRECTORY / f"{name}.RData")
    assert list(bn.read(DIRECTORY / "alone.rds")) == ["id", "weight"]


def test_read_applies_encoding_to_unmarked_r_text():
    with pytest.raises(bn.InputError, match="encoding='cp1252'"):
        bn.read(DIRECTORY / "unmarked.rds")
    assert bn.read(DIRECTORY / "unmarked.rds", encoding="cp1252")["breed"][0] == "Piétrain"


def test_read_checks_size_of_r_sequence():
    with pytest.raises(bn.InputError, match="20,000,000 rows"):
        bn.read(DIRECTORY / "long.rds")


@pytest.mark.parametrize(
    ("levels", "is_numeric"),
    [
        (np.arange(18, 40), True),
        (np.arange(20) / 2, True),
        ([*range(1, 16), "not stated"], True),
        (np.arange(1, 16), False),
        (np.arange(1, 16) * 101, False),
        ([f"{number:03}" for number in range(5, 25)], False),
        ([0.5, 1, 2], False),
    ],
)
def test_read_converts_factor_of_measurements(tmp_path, levels, is_numeric):
    texts = [str(level) for level in levels]
    factor = pd.Categorical(texts, pd.Index(sorted(texts), dtype=object))
    rdata.write_rds(path := tmp_path / "a.rds", pd.DataFrame({"x": factor}))
    column = parse_column("x", bn.read(path, na="not stated")["x"])
    if is_numeric:
        np.testing.assert_array_equal(column.values, pd.to_numeric(texts, errors="coerce"))
    else:
        assert column.levels == tuple(sorted(texts))
