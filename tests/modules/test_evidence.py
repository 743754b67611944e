import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

import bnppl as bn
from bnppl.modules import leaves
from bnppl.modules.trees import compute_leaf_indices, fit_tree, make_candidates
from tests.linear_model import LINEAR


def compute_t_evidence(values, size=1):
    """Return the normal-gamma log evidence as a multivariate t log density."""
    shape = np.eye(len(values)) + size / leaves.PRIOR_WEIGHT
    scale = shape * leaves.PRIOR_RATE / leaves.PRIOR_SHAPE
    return stats.multivariate_t(shape=scale, df=2 * leaves.PRIOR_SHAPE).logpdf(values)


def compute_evidence(values, leaf_of, correlated):
    sums = values.sum(axis=1), (values**2).sum(axis=1)
    workspace = np.empty((3, len(values)))
    return leaves.compute_module_evidence(
        *sums, leaf_of, float(values.shape[1]), correlated, workspace
    )


def test_compute_module_evidence_is_multivariate_t_in_each_leaf():
    values, leaf_of = np.random.default_rng(0).normal(size=(9, 4)), np.arange(9) % 2
    expected = sum(compute_t_evidence(values[leaf_of == leaf].ravel()) for leaf in (0, 1))
    assert compute_evidence(values, leaf_of, False) == pytest.approx(expected)


def test_compute_module_evidence_factorizes_into_row_means_and_residuals():
    values, leaf_of = np.random.default_rng(1).normal(size=(9, 4)), np.arange(9) % 2
    means, contrasts = 2 * values.mean(axis=1), values @ linalg.helmert(4).T
    variance = ((contrasts**2).sum() + 2 * leaves.PRIOR_RATE) / (contrasts.size + 2)
    residual_distribution = stats.multivariate_t(
        shape=variance * np.eye(3), df=2 * leaves.RESIDUAL_SHAPE
    )
    expected = sum(compute_t_evidence(means[leaf_of == leaf], 4) for leaf in (0, 1))
    expected += residual_distribution.logpdf(contrasts).sum()
    assert compute_evidence(values, leaf_of, True) == pytest.approx(expected)


@pytest.mark.parametrize("correlated", [False, True])
def test_log_likelihood_integrates_to_one_in_data_units(correlated):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(60, 2)) * [3, 0.5] + 7, columns=["a", "b"])
    network = bn.modules.learn(data, modules=1, correlated=correlated)
    a, b = 7 + 3 * np.linspace(-12, 12, 151), 7 + 0.5 * np.linspace(-12, 12, 151)
    grid = pd.DataFrame(itertools.product(a, b), columns=["a", "b"])
    density = np.exp(bn.modules.log_likelihood(network, grid[["b", "a"]])).to_numpy()
    total = integrate.trapezoid(integrate.trapezoid(density.reshape(151, 151), b), a)
    assert total == pytest.approx(1, abs=1e-3)


def test_fit_tree_matches_enumeration_and_never_splits_ties():
    rng = np.random.default_rng(3)
    features = rng.integers(8, size=(3, 24)).astype(float)
    y = 2.0 * (features[1] > 3) + 0.3 * rng.normal(size=24)
    options = {"penalties": np.zeros(3), "min_leaf": 9, "correlated": False}
    tree, score, _ = fit_tree(make_candidates(features), y, y**2, 1, **options)
    cuts = [x > cut for x in features for cut in range(8) if 9 <= (x > cut).sum() <= 15]
    best = max(cuts, key=lambda high: compute_t_evidence(y[high]) + compute_t_evidence(y[~high]))
    assert compute_leaf_indices(tree, features).tolist() == best.tolist()
    assert score == pytest.approx(
        compute_t_evidence(y[best]) + compute_t_evidence(y[~best]) - math.log(4 * 3 * 23)
    )


def test_regression_tree_scores_empty_set_exactly_and_penalizes_unused_parents():
    rng = np.random.default_rng(4)
    terms = rng.normal(size=(3, 200))
    y = np.sign(terms[0]) * (terms[1] > -0.5) + 0.3 * rng.normal(size=200)
    sets = np.array([[-1, -1, -1], [0, -1, -1], [0, 1, -1], [0, 1, 2], [2, -1, -1]], np.int16)
    no_parents, one_parent, true_parents, all_parents, irrelevant = (
        bn.modules.regression_tree().distribution(y, terms, np.arange(4))(sets)
    )
    assert no_parents == pytest.approx(compute_t_evidence(y))
    assert irrelevant < no_parents < one_parent < all_parents < true_parents


def test_regression_tree_finds_edge_that_linear_node_misses():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x", "noise", "y"])
    data["y"] += 3.0 * (data["x"].abs() < 0.7)
    tiers = [["x", "noise"]]
    tree = bn.Model(data, {"y": bn.modules.regression_tree()}, tiers=tiers)
    assert list(bn.search(tree).predecessors("y")) == ["x"]
    assert not list(bn.search(bn.Model(data, tiers=tiers, **LINEAR)).predecessors("y"))
