"""Score tests for the smooth and interaction terms that the linear screening score lacks."""

import numpy as np

from bnppl.nodes.terms.basis import SMOOTHNESS_LEVELS, build_spline_basis
from bnppl.scores.screening import ScreeningScorer
from bnppl.utils.typing import Floats, Ints

_TERM_ODDS, _TERM_RATIO = 0.25, 0.7  # a term's prior odds, and its prior SD relative to a slope's
_MAX_PAIR_OPERATIONS = 3e10  # to test all pairs of columns for all children


def estimate_term_gains(scorer: ScreeningScorer, child: int, parents: Ints) -> Floats:
    """Estimate the nats that each variable's smooth and its interactions with `parents` add."""
    columns, starts = scorer.get_data(child).columns, scorer.column_starts
    (smooths, owners), residuals = _get_smooths(scorer, child), _regress(scorer, child, parents)
    log_factors = _compute_log_factors(scorer, residuals @ smooths.T, np.vecdot(smooths, smooths))
    gains = _average_term(np.bincount(owners, log_factors, len(starts) - 1))
    for parent in parents:
        interactions = _test_interactions(scorer, columns, residuals, parent)
        gains += _average_term(interactions)
    return gains


def estimate_pair_gains(scorer: ScreeningScorer, child: int, parents: Ints) -> Floats:
    """Estimate the nats that the interaction of each pair of variables adds to `parents`.

    The matrix is empty if the data are too wide.
    """
    columns, variable_count = scorer.get_data(child).columns, len(scorer.blocks)
    if columns.size * len(columns) ** 2 > _MAX_PAIR_OPERATIONS:
        return np.empty((0, 0))
    products = (_regress(scorer, child, parents)[:, None] * columns) @ columns.T
    squares = np.square(columns)
    log_factors = _compute_log_factors(scorer, products, squares @ squares.T)
    for axis in range(2):
        log_factors = np.add.reduceat(log_factors, scorer.column_starts[:variable_count], axis)
    return _average_term(log_factors)


def _test_interactions(
    scorer: ScreeningScorer, columns: Floats, residuals: Floats, parent: int
) -> Floats:
    factors = columns[scorer.column_starts[parent] : scorer.column_starts[parent + 1]]
    norms = np.einsum("fr,cr,cr->fc", np.square(factors), columns, columns)
    log_factors = _compute_log_factors(scorer, (residuals[:, None] * factors) @ columns.T, norms)
    return np.add.reduceat(log_factors.sum(axis=0), scorer.column_starts[:-1])


def _regress(scorer: ScreeningScorer, child: int, parents: Ints) -> Floats:
    """Return the child's standardised residuals, given the parents' lines and smooths."""
    columns, starts = scorer.get_data(child).columns, scorer.column_starts
    smooths, owners = _get_smooths(scorer, child)
    inputs = [*parents, *scorer.design.model_data.variables[child].covariates]
    x = np.concatenate(
        [smooths[np.isin(owners, inputs)], *(columns[starts[v] : starts[v + 1]] for v in inputs)]
    )
    y = columns[starts[child] : starts[child + 1]]
    residuals = y - np.linalg.solve(x @ x.T + np.eye(len(x)), x @ y.T).T @ x
    return np.asarray(residuals / (residuals.std(axis=1, keepdims=True) + 1e-9))


def _get_smooths(scorer: ScreeningScorer, child: int) -> tuple[Floats, Ints]:
    """Return the smoothest basis functions at the child's rows, and the variable of each."""
    data = scorer.get_data(child)

    def build_smooths() -> tuple[Floats, Ints]:
        bases = [
            build_spline_basis(block[0]).evaluate(block[0]).T[: SMOOTHNESS_LEVELS[0]]
            if len(block) == 1
            else block[:0]
            for block in scorer.blocks
        ]
        return np.concatenate(bases), np.repeat(np.arange(len(bases)), list(map(len, bases)))

    smooths, owners = scorer.cache.get_or_build(_get_smooths, build_smooths)
    return smooths if len(data.rows) == smooths.shape[1] else smooths[:, data.rows], owners


def _compute_log_factors(scorer: ScreeningScorer, products: Floats, norms: Floats) -> Floats:
    """Return each column's log Bayes factor, summed over the responses on axis 0 of `products`."""
    variance = (_TERM_RATIO * scorer.slope) ** 2
    fit = np.square(products) * variance / (1 + variance * norms)
    return np.asarray((fit - np.log1p(variance * norms)).sum(axis=0) / 2)


def _average_term(log_factors: Floats) -> Floats:
    return np.asarray(np.logaddexp(0, log_factors + np.log(_TERM_ODDS)))
