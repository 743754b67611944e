import numpy as np
import pytest

from bnppl.structure.sampling import exact_arc_probabilities, sample_table
from bnppl.utils.errors import InputError
from tests.shared_data import load_reference_edges, load_reference_table
from tests.structure.sampling.tables import (
    build_bimodal_table,
    build_flat_table,
    build_ragged_table,
    build_score_table,
    compute_edge_frequencies,
    enumerate_dags,
)


@pytest.mark.parametrize("name", ["adg", "asia", "pigs_vienna", "fcv", "ex2"])
def test_exact_arc_probabilities_match_references(name):
    table = load_reference_table(name)
    expected = load_reference_edges(name).loc[list(table.nodes), list(table.nodes)]
    np.testing.assert_allclose(exact_arc_probabilities(table), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("score_range", [0, 30, 5000, 1e7])
@pytest.mark.parametrize("seed", range(5))
def test_exact_arc_probabilities_match_enumeration(seed, score_range):
    table = build_ragged_table(5, np.random.default_rng(seed), score_range)
    expected = compute_edge_frequencies(*enumerate_dags(table))
    np.testing.assert_allclose(exact_arc_probabilities(table), expected, atol=1e-7, rtol=0)


def test_exact_arc_probabilities_count_dags_not_orders():
    # 168 of the 543 DAGs on four nodes contain a given edge. Orders would give 1 in 4.
    np.testing.assert_allclose(
        exact_arc_probabilities(build_flat_table(4)), (1 - np.eye(4)) * 168 / 543
    )


def test_exact_arc_probabilities_are_accurate_under_cancellation():
    # Nearly empty graphs have the most orders, and so the most terms that cancel.
    n, odds = 14, 1e-6
    scores = [{(): 0.0} | {(p,): np.log(odds) for p in range(n) if p != i} for i in range(n)]
    edges = exact_arc_probabilities(build_score_table(scores))
    # Rooted forests have weight (1 + n * odds) ** (n - 1).
    np.testing.assert_allclose(edges, (1 - np.eye(n)) * odds / (1 + n * odds), rtol=1e-5)


def test_exact_arc_probabilities_and_draws_weight_distant_modes():
    table = build_bimodal_table(12, backward=np.log(3))
    assert exact_arc_probabilities(table)[1, 0] == pytest.approx(0.75)
    result = sample_table(table, method="exact", random_seed=1)
    assert compute_edge_frequencies(result.parents)[1, 0] == pytest.approx(0.75, abs=0.012)


def test_exact_arc_probabilities_treat_extreme_scores_as_impossible():
    table = build_score_table([{(): 0.0, (1,): -1e300}, {(): 0.0, (0,): 0.0}])
    np.testing.assert_allclose(exact_arc_probabilities(table), [[0, 0.5], [0, 0]])


def test_exact_arc_probabilities_reject_too_many_nodes():
    table = build_bimodal_table(23)
    with pytest.raises(InputError, match=r"at most 22 nodes.*23"):
        exact_arc_probabilities(table)
    with pytest.raises(InputError, match="method='mcmc'"):
        sample_table(table, method="exact")
