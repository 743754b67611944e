import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mutual_info_score

from bnppl import InputError
from bnppl.discrete import discretise
from bnppl.discrete.discretisation import _compute_merge_losses


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    y = np.digitize(x, [0.15, 0.8]) + rng.normal(0, 0.1, 600)
    return pd.DataFrame({"x": x, "y": y, "sex": rng.choice(["f", "m"], 600)}, index=[7] * 600)


@pytest.mark.parametrize(("method", "pandas_cut"), [("quantile", pd.qcut), ("interval", pd.cut)])
def test_discretise_matches_pandas(data, method, pandas_cut):
    data.iloc[:3, 0] = np.nan
    result = discretise(data, 3, method=method)
    np.testing.assert_array_equal(result["x"].cat.codes, pandas_cut(data["x"], 3).cat.codes)
    assert result["sex"].equals(data["sex"])
    assert discretise(data[:9], cuts=result.attrs["cuts"]).equals(result[:9])


def test_discretise_hartemink_recovers_thresholds(data):
    cuts = discretise(data, method="hartemink").attrs["cuts"]
    assert cuts["x"] == pytest.approx([0.15, 0.8], abs=0.05)
    assert discretise(data.iloc[::-1, ::-1], method="hartemink").attrs["cuts"] == cuts


def test_compute_merge_losses_matches_mutual_information():
    codes = np.random.default_rng(0).integers(4, size=(3, 200))
    information = [
        sum(mutual_info_score(codes[0] - (codes[0] > cut), column) for column in codes[1:])
        for cut in range(4)
    ]
    np.testing.assert_allclose(
        _compute_merge_losses(codes, 0) / 200, information[3] - np.array(information[:3])
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_discretise_creates_no_empty_level_with_ties(sign):
    result = discretise(pd.DataFrame({"worms": sign * np.array([0] * 20 + [1, 2, 3, 9])}))
    assert sorted(result["worms"].value_counts()) == [4, 20]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["sex"]}, "no numbers"),
        ({"levels": 1}, "at least 2"),
        ({"cuts": {"x": [2, 1]}}, "increasing"),
    ],
)
def test_discretise_rejects_invalid_options(data, options, message):
    with pytest.raises(InputError, match=message):
        discretise(data, **options)
