import networkx as nx
import numpy as np
import pytest
from scipy import stats

import bnppl as bn
from bnppl.families.registry import FAMILIES
from bnppl.utils.quasi_monte_carlo import create_sobol_generator


@pytest.mark.parametrize("mean", [0.01, 3.0, 150.0, 5000.0])
def test_sobol_generator_poisson_matches_cdf(mean):
    counts = create_sobol_generator(1, 4096).poisson(np.full((1, 4096), mean))[0]
    values = np.arange(counts.max())
    frequencies = np.searchsorted(np.sort(counts), values, side="right") / 4096
    assert frequencies == pytest.approx(stats.poisson.cdf(values, mean), abs=1e-3)


def test_sobol_generator_weibull_matches_cdf():
    times = create_sobol_generator(1, 4096).weibull(np.array([[1.7]]), (1, 4096))[0]
    assert stats.kstest(times, stats.weibull_min(1.7).cdf).statistic < 1e-3


def test_sobol_generator_stays_synchronized_after_rejection_sampling():
    first, second = (create_sobol_generator(1, 64) for _ in range(2))
    first.gamma(0.1, 1.0, (1, 64))
    second.gamma(5.0, 1.0, (1, 64))
    np.testing.assert_array_equal(first.beta(2, 3, (1, 64)), second.beta(2, 3, (1, 64)))


def test_sobol_generator_rejects_unsupported_calls():
    rng = create_sobol_generator(1, 64)
    with pytest.raises(AttributeError, match="exponential"):
        rng.exponential(size=(1, 64))
    with pytest.raises(ValueError, match="multiple of 64 rows"):
        rng.standard_normal((1, 100))


@pytest.mark.parametrize("family", FAMILIES)
def test_sobol_generator_draws_from_every_family(family):
    dag = nx.DiGraph([("a", "b"), ("b", "c")])
    data = bn.generate(dag, 200, {"b": family}, random_seed=2)
    settings = {"families": {"b": family}}
    if FAMILIES[family].auxiliary_kind == "trials":
        data, settings["trials"] = data.assign(n=10), {"b": "n"}
    fit = bn.fit(bn.Model(data, **settings), dag, "laplace", draws=1, chains=1, random_seed=1)
    # Predicting c from a samples b at Sobol points, and simulating uses NumPy's generator.
    rows = data.head(1).assign(a=0.5).drop(columns="b")
    actual = bn.predict(fit, rows, "c", random_seed=1)["mean"].item()
    expected = bn.simulate(fit, 20_000, do={"a": 0.5}, random_seed=1)["c"].mean()
    assert actual == pytest.approx(expected, abs=0.25)
