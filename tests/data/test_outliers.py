import numpy as np
import pytest

import bnppl as bn
from bnppl.data.outliers import find_outliers

GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size),
    "left-skewed": lambda rng, size: 100 * rng.beta(8, 0.7, size),
    "zero-heavy": lambda rng, size: rng.lognormal(0, 1, size) * (rng.random(size) < 0.2),
    "rare counts": lambda rng, size: 1.0 * rng.poisson(0.3, size),
    "overdispersed counts": lambda rng, size: 1.0 * rng.negative_binomial(0.2, 0.01, size),
}


@pytest.mark.parametrize("row_count", [40, 400, 3000])
@pytest.mark.parametrize("kind", GENERATORS)
def test_find_outliers_rarely_flags_ordinary_columns(kind, row_count):
    columns = GENERATORS[kind](np.random.default_rng(0), (200, row_count))
    assert sum(len(find_outliers(column)) > 0 for column in columns) <= 2


@pytest.mark.parametrize(
    ("mean", "sd", "factors"),
    [(39.3, 0.5, [10]), (39.3, 0.5, [0.1]), (39.3, 0.5, [-1, 10, 100]), (100, 20, [10, 10])],
)
def test_find_outliers_returns_only_typing_errors(mean, sd, factors):
    values = np.random.default_rng(0).normal(mean, sd, 200).round(1)
    values[: len(factors)] *= factors
    values[-1] = np.nan
    assert find_outliers(values).tolist() == list(range(len(factors)))


def test_describe_names_outlying_row_until_it_is_corrected():
    data = bn.example().set_axis([f"pig{row}" for row in range(400)])
    correct_value = data.loc["pig17", "gain"]
    data.loc["pig17", "gain"] *= 10
    (warning,) = bn.describe(data, group="farm").warnings
    assert f"'gain' has outlying rows: {10 * correct_value:.6g} at index pig17." in warning
    for value in (correct_value, np.nan):
        data.loc["pig17", "gain"] = value
        assert bn.describe(data, group="farm").warnings == ()
