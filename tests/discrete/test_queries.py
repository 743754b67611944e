import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bnppl import ConvergenceWarning, InputError
from bnppl.discrete import Network, elimination, elimination_order, exact, read_bif, to_pymc
from tests.discrete.networks import (
    enumerate_joint,
    generate_network,
    generate_query,
    marginalize_joint,
)
from tests.shared_data import get_shared_path

COPY_NETWORK = Network(
    {"a": ["no", "yes"], "b": ["no", "yes"], "c": [0, 1]},
    {"b": ["a"], "c": ["b"]},
    {"a": [0.7, 0.3], "b": np.eye(2), "c": [[0.9, 0.1], [0.2, 0.8]]},
)


def check_against_enumeration(network, seed):
    variables, evidence, do = generate_query(network, seed)
    joint = enumerate_joint(network, evidence, do)
    posterior = network.query(variables, evidence, do)
    assert posterior.dims == tuple(variables)
    np.testing.assert_allclose(posterior, marginalize_joint(network, joint, variables), atol=1e-12)
    expected = np.concatenate([marginalize_joint(network, joint, [node]) for node in network.nodes])
    np.testing.assert_allclose(network.marginals(evidence, do)["probability"], expected, atol=1e-12)

    levels, probability = network.most_probable(evidence=evidence, do=do)
    state = levels | evidence | do
    index = tuple(network.levels[node].index(state[node]) for node in network.nodes)
    assert probability == pytest.approx(joint.max() / joint.sum())
    assert joint[index] == pytest.approx(joint.max())
    levels, probability = network.most_probable(variables, evidence, do)
    assert probability == pytest.approx(posterior.max().item())
    assert probability == pytest.approx(posterior.sel(levels).item())


@pytest.mark.parametrize("seed", range(30))
def test_query_matches_enumeration(seed, monkeypatch):
    if seed % 2:  # exercise the code paths for large networks
        monkeypatch.setattr(exact, "_MIN_CELLS_TO_SPLIT", 0)
        monkeypatch.setattr(elimination_order, "_CELLS_PER_ATTEMPT", 10)
        monkeypatch.setattr(elimination, "CELLS_PER_BATCH", 0)
    check_against_enumeration(generate_network(seed, node_count=8, zero_probability=0.15), seed)


def test_query_matches_enumeration_on_asia():
    network = read_bif(get_shared_path("data/asia.bif"))
    for seed in range(20):
        check_against_enumeration(network, seed)


def test_marginals_splits_network_by_leaf(monkeypatch):
    # Each pair of roots has a child, so one plan costs far more than a plan for each leaf.
    monkeypatch.setattr(exact, "_MIN_CELLS_TO_SPLIT", 0)
    pairs = {f"{a}{b}": [a, b] for a in "abcdefghijkl" for b in "abcdefghijkl" if a < b}
    and_table = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]
    tables = dict.fromkeys("abcdefghijkl", (0.6, 0.4)) | dict.fromkeys(pairs, and_table)
    network = Network(dict.fromkeys(tables, (0, 1)), pairs, tables)
    assert network.cost().largest == 8
    assert network.marginals()["probability"]["cd", 1] == pytest.approx(0.16)


def test_query_distinguishes_evidence_from_intervention():
    assert COPY_NETWORK.query("a", evidence={"b": "yes"}).values.tolist() == [0, 1]
    assert COPY_NETWORK.query("a", do={"b": "yes"}).values == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize("level", ["yes", "Yes ", "Y", True, 1])
def test_query_accepts_level_aliases(level):
    assert COPY_NETWORK.query("c", {"b": level}).sel(c=1) == pytest.approx(0.8)


def test_query_does_not_underflow_with_large_evidence():
    symptoms = [f"s{i}" for i in range(1001)]
    tables = {"cause": [0.5, 0.5]} | dict.fromkeys(symptoms, ((0.9, 0.1), (0.1, 0.9)))
    network = Network(dict.fromkeys(tables, (0, 1)), dict.fromkeys(symptoms, ("cause",)), tables)
    evidence = {symptom: int(index >= 500) for index, symptom in enumerate(symptoms)}
    assert network.query("cause", evidence).values == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("method", ["likelihood_weighting", "gibbs"])
def test_marginals_standard_errors_are_calibrated(method):
    z_scores = []
    for seed in range(8):
        network = generate_network(seed, zero_probability=0.05)
        _, evidence, do = generate_query(network, seed)
        expected = network.marginals(evidence, do)["probability"]
        actual = network.marginals(evidence, do, method=method, draws=30_000, random_seed=seed)
        assert actual.attrs["method"] == method
        np.testing.assert_allclose(actual["probability"], expected, atol=0.04)
        z_scores += list(
            ((actual["probability"] - expected) / actual["standard_error"])[
                expected.between(0.01, 0.99)
            ]
        )
    assert 0.7 < np.std(z_scores) < 1.3


def test_query_gibbs_mixes_with_zero_probabilities():
    first, second = (
        COPY_NETWORK.query(["a", "b"], {"c": 1}, method="gibbs", draws=50_000, random_seed=1)
        for _ in "12"
    )
    np.testing.assert_allclose(first, np.diag([0.07, 0.24]) / 0.31, atol=0.015)
    assert first["standard_error"].max() < 0.006
    assert first.identical(second)


def test_marginals_samples_dense_network():
    network = generate_network(0, node_count=60, density=0.9, max_parents=6)
    assert not network.cost().is_within_budget
    assert network.marginals(draws=2000, random_seed=0).attrs["method"] == "likelihood_weighting"
    for run_query in [lambda: network.marginals(method="exact"), network.most_probable]:
        with pytest.raises(InputError, match="the limit is"):
            run_query()


def test_query_warns_on_low_effective_sample_size():
    with pytest.warns(ConvergenceWarning, match="effective draws"):
        COPY_NETWORK.query("a", {"c": 1}, method="likelihood_weighting", draws=50, random_seed=0)


@pytest.mark.parametrize("method", ["auto", "likelihood_weighting", "gibbs"])
def test_query_rejects_impossible_evidence(method):
    evidence = {"a": "no", "b": "yes"}
    for run_query in [
        lambda: COPY_NETWORK.query("c", evidence, method=method),
        lambda: COPY_NETWORK.marginals(evidence, method=method),
        lambda: COPY_NETWORK.most_probable(evidence=evidence),
    ]:
        with pytest.raises(InputError, match="impossible"):
            run_query()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variables": "z"}, "Unknown node 'z'"),
        ({"variables": ["a", "a"]}, "only once"),
        ({"evidence": {"b": "maybe"}}, r"no level 'maybe'.*\['no', 'yes'\]"),
        ({"evidence": {"b": ["no"]}}, "no level"),
        ({"evidence": ["b"]}, "Pass a dict"),
        ({"evidence": {"b": "no"}, "do": {"b": "no"}}, "both evidence and do"),
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
        ({"method": "exact", "draws": 10}, "does not apply"),
    ],
)
def test_query_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        COPY_NETWORK.query(**{"variables": "a"} | arguments)


@pytest.mark.parametrize(
    ("parents", "table", "message"),
    [
        ({}, [0.5, 0.6], "sum to 1"),
        ({}, [1.5, -0.5], "non-negative"),
        ({}, [1.0], "shape"),
        ({}, None, "no table"),
        ({"a": ["a"]}, np.eye(2), "cycle"),
    ],
)
def test_network_rejects_invalid_tables(parents, table, message):
    with pytest.raises(InputError, match=message):
        Network({"a": [0, 1]}, parents, {"a": table})


def test_log_likelihood_marginalizes_missing_values():
    network = generate_network(3)
    data = network.simulate(30, random_seed=0).drop(columns="n2")
    data[10:] = data[10:].mask(np.random.default_rng(0).random((20, 6)) < 0.3)
    expected = [
        enumerate_joint(network, row.dropna().to_dict()).sum() for _, row in data.iterrows()
    ]
    np.testing.assert_allclose(network.log_likelihood(data), np.log(expected))


def test_simulate_applies_intervention():
    data = COPY_NETWORK.simulate(20_000, do={"b": "yes"}, random_seed=0)
    assert (data == pd.Series({"a": "yes", "b": "yes", "c": 1})).mean().tolist() == pytest.approx(
        [0.3, 1, 0.8], abs=0.015
    )


def test_network_is_picklable():
    assert pickle.loads(pickle.dumps(COPY_NETWORK)).query("c").identical(COPY_NETWORK.query("c"))


def test_to_pymc_matches_joint_density():
    network = generate_network(1, node_count=4, density=0.9)
    log_density = to_pymc(network).compile_logp(mode="FAST_COMPILE")
    joint = enumerate_joint(network)
    for state in [(0, 1, 0, 1), (1, 1, 1, 0)]:
        point = dict(zip(network.nodes, state, strict=True))
        assert log_density(point) == pytest.approx(np.log(joint[state]))


def test_to_pymc_accepts_special_characters():
    tables = {"mg/l": [0.5, 0.5], "b": np.eye(2)}
    network = Network(dict.fromkeys(tables, (0, 1)), {"b": ["mg/l"]}, tables)
    assert len(to_pymc(network).free_RVs) == 2


def test_query_returns_independent_data_arrays():
    network = generate_network(1)
    names = list(network.nodes[:2])
    levels = {name: list(network.levels[name]) for name in names}
    first = network.query(names)
    expected = xr.DataArray(first.values.copy(), levels, names, "probability", {"method": "exact"})
    xr.testing.assert_identical(first, expected)
    first[names[0]] = range(first.shape[0])
    del first.coords[names[1]]
    first *= 2
    xr.testing.assert_identical(network.query(names), expected)
