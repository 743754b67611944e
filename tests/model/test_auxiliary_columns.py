import numpy as np
import pandas as pd
import pytest

import bnppl as bn


def simulate_censored_times(row_count, censoring_scale=4):
    event, end = np.random.default_rng(1).exponential([1, censoring_scale], (row_count, 2)).T
    return pd.DataFrame({"time": np.minimum(event, end), "lost": end < event})


def get_censoring_times(data):
    (node,) = bn.Model(data, censored={"time": "lost"}).spec.model_data.variables
    return node.auxiliary_column


def test_impute_censoring_times_matches_censoring_distribution():
    data = simulate_censored_times(4000, censoring_scale=1)
    censoring_times = get_censoring_times(data)
    assert ((censoring_times > data["time"]) != data["lost"]).all()
    assert np.quantile(censoring_times, [0.25, 0.5, 0.75]) == pytest.approx(
        np.log([4 / 3, 2, 4]), rel=0.08
    )


def test_impute_censoring_times_accepts_no_and_only_censored_rows():
    data = simulate_censored_times(20)
    assert np.isinf(get_censoring_times(data.assign(lost=False))).all()
    np.testing.assert_array_equal(get_censoring_times(data.assign(lost=True)), data["time"])


def test_simulate_keeps_the_censored_proportion():
    data = simulate_censored_times(2000)
    fitted = bn.fit(bn.Model(data, censored={"time": "lost"}), [], "laplace", random_seed=1)
    simulated = bn.simulate(fitted, 40_000, random_seed=1)
    assert simulated["lost"].mean() == pytest.approx(data["lost"].mean(), abs=0.02)
