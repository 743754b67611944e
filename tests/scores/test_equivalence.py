from itertools import pairwise, permutations

import numpy as np
import pytest
from scipy.special import logsumexp

import bnppl as bn
from bnppl.graphs.parent_sets import pad_sets, to_parent_lists
from bnppl.scores.equivalence import MAX_ORDERED_NODES, EquivalentScorer, PairGains
from tests.linear_model import FIXED_LINEAR
from tests.ordinary_data import compute_probabilities, simulate_herd_study


def score_at_random(child, sets):
    seeds = ([child, 99, *parents] for parents in to_parent_lists(sets))
    return np.array([np.random.default_rng([*seed, len(seed)]).normal(0, 3) for seed in seeds])


def build_scorer(members, node_count=12):
    is_member = np.isin(np.arange(node_count + 1), members)
    return EquivalentScorer(score_at_random, is_member, PairGains(score_at_random, node_count))


def average_orderings(members, conditioned):
    totals = [
        sum(
            score_at_random(child, pad_sets([[*conditioned, *order[:index]]]))[0]
            for index, child in enumerate(order)
        )
        for order in permutations(members)
    ]
    return logsumexp(totals) - np.log(len(totals))


@pytest.mark.parametrize("conditioned", [(), (7,), (0, 9)])
def test_equivalent_scorer_matches_enumerated_orderings(conditioned):
    scorer, sets = build_scorer([1, 2, 3, 4]), [(), (3,), (1, 4), (1, 3, 4)]
    expected = [
        average_orderings((2, *parents), conditioned) - average_orderings(parents, conditioned)
        for parents in sets
    ]
    padded = pad_sets([(*conditioned, *parents) for parents in sets])
    assert scorer(2, padded) == pytest.approx(expected)
    assert scorer(2, padded[::-1]) == pytest.approx(expected[::-1])  # from the cache


@pytest.mark.parametrize("shared_count", range(MAX_ORDERED_NODES + 3))
def test_equivalent_scorer_is_invariant_to_covered_reversal(shared_count):
    first, second, *shared = np.random.default_rng(shared_count).permutation(12)[: shared_count + 2]

    def score_edge(parent, child):
        scorer = build_scorer(range(12))
        return scorer(parent, pad_sets([shared])) + scorer(child, pad_sets([[*shared, parent]]))

    assert score_edge(first, second) == pytest.approx(score_edge(second, first))


@pytest.mark.parametrize("settings", [{"exclude": "farm"}, {"group": "farm", "adjust": "flat_7"}])
def test_model_score_is_equal_for_equivalent_dags(settings):
    data, _ = simulate_herd_study(np.random.default_rng(0), 0.0)
    model, chain = bn.Model(data, **settings), ["count_0", "ordinal_2", "skewed_5", "binary_3"]
    forward, backward = (list(pairwise(x)) for x in (chain, chain[::-1]))
    assert model.score(forward) == pytest.approx(model.score(backward), abs=1e-8)
    plain = model.replace(**FIXED_LINEAR)
    assert abs(plain.score(forward) - plain.score(backward)) > 0.1


def test_exact_edge_probabilities_are_oriented_by_an_experiment():
    rng = np.random.default_rng(0)
    is_set = np.arange(600) < 200
    cause = np.where(is_set, rng.normal(3, 0.3, 600), rng.uniform(-2, 2, 600))
    columns = {"a": cause, "b": rng.normal(cause), "set": np.where(is_set, "a", "")}
    assert compute_probabilities(columns, interventions="set").loc["a", "b"] > 0.99


@pytest.mark.parametrize("argument", ["offsets", "trials"])
def test_exact_edge_probabilities_have_no_link_through_an_exposure(argument):
    rng = np.random.default_rng(0)
    exposure, cause = rng.integers(1, 30, 500), rng.normal(size=500)
    columns = {
        "events": rng.binomial(exposure, 1 / (1 + np.exp(2 - 0.3 * cause))),
        "size": rng.normal(np.log(exposure), 0.5),
        "cause": cause,
        "exposure": exposure,
    }
    probabilities = compute_probabilities(columns, **{argument: {"events": "exposure"}})
    links = probabilities.loc["events"] + probabilities["events"]
    assert links["size"] < 0.5
    assert links["cause"] > 0.99


def test_exact_edge_probabilities_allow_knockouts_without_control_rows():
    rng = np.random.default_rng(0)
    targets = np.repeat(["a", "b"], 100)
    a, b = (np.where(targets == name, 0, rng.normal(size=200)) for name in "ab")
    columns = {"a": a, "b": b, "c": rng.normal(a), "set": targets}
    probabilities = compute_probabilities(columns, interventions="set")
    assert probabilities.loc["a", "c"] + probabilities.loc["c", "a"] > 0.99
    assert probabilities.loc["a", "b"] + probabilities.loc["b", "a"] < 0.5


@pytest.mark.parametrize("family", ["spline", bn.modules.regression_tree()], ids=["spline", "tree"])
def test_exact_edge_probabilities_leave_the_direction_of_a_submodel_open(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    probabilities = compute_probabilities({"x": x, "y": rng.normal(x)}, families={"y": family})
    assert probabilities.to_numpy() == pytest.approx(0.5 - np.eye(2) / 2, abs=0.01)
