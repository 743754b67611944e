import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.data.columns import Column
from bnppl.data.matrix import to_numeric_matrix
from bnppl.data.missing_codes import find_missing_codes

RNG = np.random.default_rng(0)
YEARS, COUNTS = RNG.integers(18, 86, 300), RNG.negative_binomial(0.5, 0.1, 300)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (YEARS, [999]),
        (YEARS, [99] * 6),
        (YEARS, [-1]),
        (YEARS, [998, 999, -9]),
        (COUNTS, [-99]),
        (COUNTS, [-1] * 3),
        (RNG.poisson(3, 300), [-1] * 5),
        (YEARS, [9999999]),
        (RNG.normal(0, 1, 300), [-999]),
        (RNG.normal(27, 4, 300).round(1), [99.9] * 2),
        (RNG.integers(2, size=300), [9]),
        (RNG.integers(1, 6, 300), [9] * 8 + [99]),
    ],
)
def test_find_missing_codes_returns_only_codes(values, codes):
    assert find_missing_codes(Column("y", 1.0 * values)) == []
    assert find_missing_codes(Column("y", np.array([*values, np.nan, *codes]))) == sorted(
        set(codes)
    )


@pytest.mark.parametrize(
    "values", [range(-2, 3), range(-9, 10), range(-1, 30), range(100), [0, 9], [3, 6, 9]]
)
def test_find_missing_codes_ignores_scale_endpoints(values):
    assert find_missing_codes(Column("y", np.repeat(1.0 * np.array(values), 20))) == []


def test_find_missing_codes_rarely_flags_heavy_tails():
    means = np.exp(RNG.normal(RNG.uniform(-2, 2, 2000), RNG.uniform(0, 2, 2000), (100, 2000)))
    assert (
        sum(bool(find_missing_codes(Column("y", 1.0 * row))) for row in RNG.poisson(means).T) <= 2
    )


@pytest.mark.parametrize("score", ["laplace", "bge"])
def test_model_rejects_missing_codes_unless_na_or_family_is_set(score, tmp_path):
    data = pd.DataFrame({"age": [*YEARS, 999], "change": [-99, *RNG.normal(size=300)]})
    data.to_csv(path := tmp_path / "coded.csv", index=False)
    with pytest.raises(bn.InputError, match=r"'age' holds 999.*'change'.*na=\[-99, 999\]"):
        bn.Model(data, score=score)
    assert bn.Model(bn.read(path, na=[-99, 999])).holes == {"age": 1, "change": 1}
    assert not bn.Model(data, dict.fromkeys(data, "gaussian"), score=score).holes


def test_to_numeric_matrix_rejects_unambiguous_codes():
    data = pd.DataFrame({"reads": [*COUNTS, 999], "ratio": [*RNG.normal(size=300), -999]})
    with pytest.raises(bn.InputError, match=r"'ratio' holds -999.*na=\[-999\]"):
        to_numeric_matrix(data)
    assert to_numeric_matrix(data[["reads"]]).values.max() == 999


def test_read_masks_decimal_code_in_float32(tmp_path):
    data = pd.DataFrame({"bmi": [*RNG.normal(27, 4, 290), *[99.9] * 10], "age": YEARS})
    data.astype("float32").to_stata(path := tmp_path / "study.dta", write_index=False)
    with pytest.raises(bn.InputError, match=r"'bmi' holds 99.9 in 10 rows.*na=\[99.9\]"):
        bn.Model(bn.read(path))
    assert bn.Model(bn.read(path, na=99.9)).holes == {"bmi": 10}


def test_model_rejects_missing_code_among_categories(tmp_path):
    data = pd.DataFrame({"ill": ["yes", "no"] * 148 + ["-99"] * 4, "age": YEARS})
    data.to_csv(path := tmp_path / "study.csv", index=False)
    with pytest.raises(bn.InputError, match="'ill' holds -99 among its levels"):
        bn.Model(bn.read(path))
    assert bn.Model(bn.read(path, na=-99)).holes == {"ill": 4}
    assert bn.Model(data.assign(ill=["A1", "B", "99"] * 100)).families["ill"].is_nominal


def test_model_rejects_missing_code_in_offset_unless_family_is_set():
    data = pd.DataFrame({"cases": COUNTS, "age": YEARS, "days": [*YEARS[1:], 9999]})
    with pytest.raises(bn.InputError, match=r"'days' holds 9999.*a family for 'cases'"):
        bn.Model(data, offsets={"cases": "days"})
    assert bn.Model(data, {"cases": "poisson"}, offsets={"cases": "days"}).nodes == ["cases", "age"]
