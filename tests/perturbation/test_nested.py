import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.perturbation import hierarchies, nested_effects, rank_hierarchies
from tests.perturbation.simulation import simulate_nested_screen
from tests.shared_data import read_shared_csv


def test_nested_effects_recovers_boutros_pathway():
    effects = read_shared_csv("data/boutros.csv", index_col=0)
    graph = nested_effects(effects.iloc[:, 8:], 0.13, 0.05)
    below_tak = {("tak", "rel"), ("tak", "key"), ("tak", "mkk4hep")}
    assert set(graph.edges) == below_tak | {("rel", "key"), ("key", "rel")}
    assert graph.graph["log_evidence"] == pytest.approx(-226.582, abs=5e-4)
    ranked = rank_hierarchies(effects, 0.13, 0.05, genes=iter(graph))
    assert len(ranked) == 355
    assert ranked["log_evidence"][:2].tolist() == pytest.approx([-226.582, -241.686], abs=5e-4)


def test_nested_effects_matches_direct_computation_with_missing_values():
    effects = simulate_nested_screen(3, 0, reporters=3)[0].astype(float)
    effects.iloc[2, 1] = np.nan
    graph, ranked = nested_effects(effects, 0.1, 0.2), rank_hierarchies(effects, 0.1, 0.2)

    def compute_likelihoods(edges):
        reachable = np.array([[k == g or (k, g) in edges for k in effects.columns] for g in graph])
        probability, observed = np.where(reachable, 0.8, 0.1), effects.to_numpy()[:, None]
        return np.nanprod(observed * probability + (1 - observed) * (1 - probability), axis=2)

    expected = [np.log(compute_likelihoods(edges).mean(axis=1)).sum() for edges in ranked["arcs"]]
    np.testing.assert_allclose(ranked["log_evidence"], expected)
    best = compute_likelihoods(graph.edges)
    np.testing.assert_allclose(graph.graph["attachment"], best / best.sum(axis=1, keepdims=True))


def test_enumerate_hierarchies_yields_distinct_transitive_graphs_with_stable_odds():
    sets = hierarchies.enumerate_hierarchies(4)
    matrices = [hierarchies.unpack_sets(row, 4) for row in sets]
    assert len(np.unique(sets, axis=0)) == 355
    assert all((matrix @ matrix == matrix).all() for matrix in matrices)
    for scale, unattached in ((900, 0), (2, 0.3)):
        odds = np.random.default_rng(1).normal(0, scale, (5, 4))
        expected = [hierarchies.compute_log_odds(odds, matrix, unattached) for matrix in matrices]
        np.testing.assert_allclose(hierarchies.compute_all_log_odds(odds, unattached), expected)


@pytest.mark.parametrize("method", ["exhaustive", "pairs", "triples", "greedy"])
def test_nested_effects_recovers_small_pathway_with_each_method(method):
    effects, true_graph = simulate_nested_screen(5, 1, replicates=4)
    assert set(nested_effects(effects, method=method).edges) == set(true_graph.edges) != set()


@pytest.mark.parametrize(("gene_count", "method"), [(2, "pairs"), (2, "triples"), (3, "triples")])
def test_nested_effects_is_exhaustive_when_subset_contains_all_genes(gene_count, method):
    effects, _ = simulate_nested_screen(gene_count, 1)
    assert nested_effects(effects, method=method).edges == nested_effects(effects).edges


def test_nested_effects_recovers_larger_pathway_and_error_rates():
    effects, true_graph = simulate_nested_screen(12, 2)
    graph = nested_effects(effects)
    assert set(graph.edges) == set(true_graph.edges) and not graph.graph["optimal"]
    rates = graph.graph["false_positive"], graph.graph["false_negative"]
    assert rates == pytest.approx((0.1, 0.15), abs=0.03)


@pytest.mark.parametrize("gene_count", [5, 8])
def test_nested_effects_is_robust_to_unattached_reporters(gene_count):
    effects, true_graph = simulate_nested_screen(gene_count, 3, reporters=30, replicates=3)
    null_reporters = np.random.default_rng(3).random((4 * len(effects), effects.shape[1])) < 0.1
    graph = nested_effects(
        pd.DataFrame(np.vstack([effects, null_reporters]), columns=effects.columns)
    )
    assert set(graph.edges) == set(true_graph.edges)
    estimates = graph.graph["unattached"], graph.graph["false_negative"]
    assert estimates == pytest.approx((0.8, 0.15), abs=0.04)
    assert graph.graph["attachment"].sum(axis=1).mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("effects", "options", "message"),
    [
        (pd.DataFrame({"a": [0, 2], "b": [0, 1]}), {}, "'a' contains 2"),
        (pd.DataFrame({"a": [0, 1], "a.1": [0, 1]}), {}, "name 1 genes"),
        (pd.DataFrame(np.eye(7)), {"method": "exhaustive"}, "at most 6"),
        (pd.DataFrame(np.eye(2)), {"false_positive": 0}, "above 0"),
        (pd.DataFrame(np.eye(2)), {"false_positive": 0.6, "false_negative": 0.5}, "add up"),
    ],
)
def test_nested_effects_rejects_invalid_input(effects, options, message):
    with pytest.raises(bn.InputError, match=message):
        nested_effects(effects, **options)
