"""Quadrature rules for one group's random effects, from coarse to fine."""

from functools import cache
from itertools import product

import numpy as np
lazy from scipy.stats import qmc

from bnppl.utils.typing import Floats, Ints

# Gauss-Hermite nodes per axis, and the maximum posterior SD of a random effect at that order.
_MAX_SD_BY_ORDER = frozendict({3: 0.15, 5: 0.35, 7: 0.6, 11: 1.0, 17: 1.6, 25: 2.8, 41: 6.0})
_MAX_NODES = 350
_MIN_NODE_WEIGHT = 3e-5
_QMC_NODE_COUNT, _SINH_NODE_COUNT = 128, 101


@cache
def build_quadrature_rules(
    dimension: int, *, coarsest: bool = False
) -> tuple[Ints, Floats, Floats, Floats]:
    """Return the rules' start indices, nodes, log weights and maximum SDs, as in `Groups`."""
    orders = [order for order in _MAX_SD_BY_ORDER if order**dimension <= _MAX_NODES]
    rules = [_build_gauss_hermite_rule(order, dimension) for order in orders] or [
        _build_qmc_rule(dimension)
    ]
    max_sds = [_MAX_SD_BY_ORDER[order] for order in orders]
    if dimension == 1:
        rules.append(_build_sinh_rule())
    rules = rules[:1] if coarsest else rules
    nodes, weights = (np.concatenate(arrays) for arrays in zip(*rules, strict=True))
    return (
        np.cumsum([0, *(len(rule) for rule, _ in rules)]),
        nodes,
        np.log(weights) + np.square(nodes).sum(axis=1) / 2,
        np.array([*max_sds[: len(rules) - 1], np.inf]),
    )


def _build_gauss_hermite_rule(order: int, dimension: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.array(list(product(range(order), repeat=dimension)))
    weights /= weights.sum()
    products = weights[grid].prod(axis=1)
    # Prune the grid's corners, which lie far beyond the axis nodes and have negligible weight.
    is_retained = products > min(_MIN_NODE_WEIGHT, weights.min() * weights.max() ** dimension)
    return nodes[grid[is_retained]], products[is_retained] / products[is_retained].sum()


def _build_sinh_rule() -> tuple[Floats, Floats]:
    """Build a sinh-transformed trapezoid rule, for a wide prior that the likelihood truncates."""
    steps, width = np.linspace(-4, 4, _SINH_NODE_COUNT, retstep=True)
    nodes = np.sinh(steps) / 2
    return nodes[:, None], width * np.cosh(steps) / 2 * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)


def _build_qmc_rule(dimension: int) -> tuple[Floats, Floats]:
    """Build antithetic, moment-matched quasi-Monte Carlo nodes, where a grid is too large."""
    samples = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=0).random(_QMC_NODE_COUNT)
    samples = np.linalg.solve(np.linalg.cholesky(samples.T @ samples / len(samples)), samples.T).T
    nodes = np.ascontiguousarray(np.concatenate([samples, -samples]))
    return nodes, np.full(len(nodes), 1 / len(nodes))
