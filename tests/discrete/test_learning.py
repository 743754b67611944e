import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from bnppl import ConvergenceWarning, InputError
from bnppl.discrete import Network, fit
from bnppl.scores.conjugate import BDeu
from tests.discrete.networks import generate_network

EVENTS = pd.DataFrame({"x": ["yes"] * 75 + ["no"] * 25})


def mask_values(data, missing_rate, seed=0):
    return data.mask(np.random.default_rng(seed).random(data.shape) < missing_rate)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (3, 7), (30, 70)])
def test_fit_matches_beta_closed_forms(a, b):
    def estimate_probability(**options):
        return fit(EVENTS, [], **options).query("x").sel(x="yes").item()

    prior = {"x": {"yes": a, "no": b}}
    assert estimate_probability() == pytest.approx(0.75, abs=1e-14)
    assert estimate_probability(prior=prior) == pytest.approx((75 + a) / (100 + a + b), abs=1e-14)
    assert estimate_probability(prior=prior, estimate="mode") == pytest.approx(
        (74 + a) / (98 + a + b), abs=1e-14
    )


def test_fit_handles_priors_and_unseen_levels():
    data = pd.DataFrame({"a": [0, 0, 0, 1], "b": ["u", "u", "v", "v"], "tag": list("pqrs")})
    dag, levels = nx.DiGraph([("a", "b")]), {"a": [0, 1, 2]}
    network = fit(data, dag, levels=levels)
    assert network.nodes == ("a", "b")
    np.testing.assert_allclose(network.table("b"), [[2 / 3, 1 / 3], [0, 1], [0.5, 0.5]])
    smoothed = fit(data, dag, levels=levels, prior=BDeu(iss=6))
    np.testing.assert_allclose(smoothed.tables["a"], [0.5, 0.3, 0.2])
    np.testing.assert_allclose(smoothed.tables["b"][0], [0.6, 0.4])


@pytest.mark.parametrize("seed", range(6))
def test_fit_em_objective_is_nondecreasing(seed):
    true_network = generate_network(seed, node_count=5, max_parents=2)
    data = mask_values(true_network.simulate(150, random_seed=seed), 0.3)
    network = fit(data, true_network.dag, prior=[None, 1][seed % 2])
    assert len(network.trace) > 2
    assert np.diff(network.trace).min() > -1e-9
    if seed % 2 == 0:
        assert network.log_likelihood(data).sum() == pytest.approx(network.trace[-1], abs=1e-4)


def test_fit_em_matches_numerical_optimizer():
    cells = {
        (0, 0): 30,
        (0, 1): 9,
        (1, 0): 4,
        (1, 1): 17,
        (None, 0): 5,
        (None, 1): 25,
        (1, None): 8,
    }
    data = pd.DataFrame([*[cell] * count for cell, count in cells.items()], columns=["a", "b"])

    def compute_loss(logits):
        a, *b = expit(logits)
        joint = np.array([[1 - a], [a]]) * np.array([np.subtract(1, b), b]).T
        return -sum(
            count * np.log(joint[*(slice(None) if v is None else v for v in cell)].sum())
            for cell, count in cells.items()
        )

    network = fit(data, [("a", "b")])
    estimates = [network.tables["a"][1], *network.tables["b"][:, 1]]
    np.testing.assert_allclose(estimates, expit(minimize(compute_loss, np.zeros(3)).x), atol=2e-4)


def test_fit_em_recovers_tables_when_missing_at_random():
    true_network = generate_network(2, node_count=5, density=0.8, max_parents=1, concentration=4)
    data = true_network.simulate(40_000, random_seed=0)
    incomplete = mask_values(data, np.where(data[["n0"]] == "a", 0.6, 0.1)).assign(n0=data["n0"])
    network = fit(incomplete, true_network.dag)
    for node in true_network.nodes:
        np.testing.assert_allclose(network.tables[node], true_network.tables[node], atol=0.03)


def test_fit_em_recovers_hidden_node():
    tables = {f"t{i}": [[0.95, 0.05], [0.1 * i, 1 - 0.1 * i]] for i in range(1, 5)}
    parents = dict.fromkeys(tables, ("sick",))
    tables["sick"] = [0.7, 0.3]
    true_network = Network(dict.fromkeys(tables, (0, 1)), parents, tables)
    data = true_network.simulate(20_000, random_seed=0).drop(columns="sick")
    network = fit(data, true_network.dag, hidden={"sick": 2}, random_seed=0)
    order = np.argsort(-network.tables["sick"])
    for node in true_network.nodes:
        np.testing.assert_allclose(
            network.tables[node][order], true_network.tables[node], atol=0.02
        )
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        fit(data, true_network.dag, hidden={"sick": 2}, max_steps=2, random_seed=0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame({"x": np.linspace(0, 1, 30)}), {}, "discretise"),
        (EVENTS, {"dag": nx.DiGraph([("h", "x")])}, "hidden="),
        (EVENTS, {"hidden": {"x": 2}}, "has values"),
        (EVENTS, {"levels": {"x": ["no", "maybe"]}}, "no level 'yes'"),
        (EVENTS, {"prior": -1}, "non-negative"),
        (EVENTS, {"prior": 0.5, "estimate": "mode"}, "at least 1"),
        (EVENTS, {"prior": {"x": [1, 2, 3]}}, "shape"),
        (EVENTS, {"prior": {"y": 1}}, "Unknown node"),
    ],
)
def test_fit_rejects_invalid_input(data, options, message):
    with pytest.raises(InputError, match=message):
        fit(data, **{"dag": []} | options)
