from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm, rankdata

import bnppl as bn
from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import append_columns
from bnppl.nodes.laplace.term_selection import TERM_PROBABILITY
from bnppl.nodes.registry import get_node_model
from bnppl.nodes.terms.basis import build_spline_basis, compute_normal_scores
from bnppl.nodes.terms.solver import TermBlocks, VariableBlocks, build_term_regression
from tests.linear_model import LINEAR
from tests.ordinary_data import draw_events

DRAW_FUNCTIONS = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "bernoulli": lambda rng, eta: draw_events(rng, 2 * eta),
    "negative_binomial": lambda rng, eta: rng.poisson(np.exp(1 + eta / 2) * rng.gamma(5, 0.2, 300)),
    "ordinal": lambda rng, eta: np.digitize(2 * eta + rng.logistic(size=300), [-1, 1]),
    "categorical": lambda rng, eta: (np.outer(eta, [0, 2, -1]) + rng.gumbel(size=(300, 3))).argmax(
        1
    ),
}


@pytest.mark.parametrize("strength", [0.0, 0.15, 0.6])
@pytest.mark.parametrize("group", [None, "farm"])
@pytest.mark.parametrize("family", DRAW_FUNCTIONS)
def test_term_regression_matches_enumerated_subsets(family, group, strength):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    farm = np.arange(300) % 15
    eta = 0.5 * a + strength * (np.abs(b) - 0.8 + a * b) + 0.4 * rng.normal(size=15)[farm]
    data = pd.DataFrame({"a": a, "b": b, "y": DRAW_FUNCTIONS[family](rng, eta)})
    data = data.assign(farm=farm) if group else data
    design = bn.Model(data, {"y": family}, group=group, priors=bn.Priors(0.5), **LINEAR).design
    linear = [design.matrix[[index + 1]] for index in range(2)]
    smooths = [build_spline_basis(x[0]).evaluate(x[0]).T[:3] for x in linear]
    blocks = [VariableBlocks(x, x, [(i, [smooths[i]])]) for i, x in enumerate(linear)]
    blocks.append(VariableBlocks(linear[0][:0], linear[0][:0]))
    regression = build_term_regression(design, 2, TermBlocks(blocks), slope=0.5, term_slope=0.25)

    extended = append_columns(design, [x / 2 for x in (*smooths, linear[0] * linear[1])])
    masks = np.array(list(product([0, 1], repeat=3)))
    sets = pad_sets([[0, 1, *compress((3, 4, 5), mask)] for mask in masks])
    log_priors = np.log(np.where(masks, TERM_PROBABILITY, 1 - TERM_PROBABILITY)).sum(axis=1)
    scores = get_node_model(extended, 2).score(sets) + log_priors
    assert regression.score(pad_sets([[0, 1]]))[0] == pytest.approx(logsumexp(scores), abs=0.25)
    probabilities = regression.compute_term_probabilities([0, 1])
    expected = np.exp(scores - logsumexp(scores)) @ masks
    assert [probabilities[key] for key in (0, 1, (0, 1))] == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize("level_count", [3, 5, 1000])
def test_build_spline_basis_is_orthogonal_to_a_line(level_count):
    x = np.random.default_rng(0).integers(level_count, size=500) ** 2.0
    columns = build_spline_basis(x).evaluate(x)
    assert columns.shape[1] == min(level_count - 2, 10)
    assert np.array([np.ones(500), x / x.std()]) @ columns == pytest.approx(0, abs=1e-7)
    gram = columns.T @ columns / 500
    assert gram == pytest.approx(np.diag(gram.diagonal()), abs=1e-7)
    assert gram[0, 0] == pytest.approx(1)
    assert (np.diff(gram.diagonal()) < 0).all()


def test_compute_normal_scores_matches_scipy_ranks():
    x = np.append(np.random.default_rng(0).poisson(2, 50), np.nan)
    expected = norm.ppf((rankdata(x, nan_policy="omit") - 0.5) / 50)
    assert compute_normal_scores(x, x) == pytest.approx(expected, nan_ok=True)
