"""The exact posterior of a Gaussian regression with at most one grouping.

Given the ratio of the random-effect SD to sigma, shrinking the group means leaves a linear model.
Given sigma too, the other parameters are normal. The ratio and sigma are drawn from grids, since a
normal approximation at their mode gives intervals that are too narrow, by 10% for 12 rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtr

from bnppl.data.groups import compute_group_means
from bnppl.nodes.design_matrix import Design, encode_response, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.laplace.problem import Prior
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.utils.quasi_monte_carlo import draw_balanced_normal
from bnppl.utils.typing import Floats, Ints

_UNIT_GRID = np.linspace(0, 1, 65)
_LOG_DENSITY_CUTOFF = 10.0  # nats below the peak
_LOG_RATIO_RANGE, _LOG_SIGMA_RANGE = np.array([-16.0, 16.0]), np.array([-30.0, 10.0])


@dataclass(frozen=True, slots=True, eq=False)
class _SufficientStatistics:
    """A least-squares problem whose columns are the prior-scaled terms, then the response."""

    within: Floats  # the R factor of the group-mean-centred rows
    means: Floats  # (group, column)
    group_sizes: Ints
    row_count: int
    log_scale: float  # of the response


@dataclass(frozen=True, slots=True, eq=False)
class _RegressionGrid:
    """The SVD of the regression at each SD ratio, with a grid over log sigma."""

    singular_values: Floats  # (ratio, axis)
    projections: Floats
    axes: Floats  # (ratio, axis, term)
    edges: Floats  # (ratio, edge)
    log_densities: Floats  # (ratio, cell): the log density of log ratio and log sigma

    def compute_log_marginal(self) -> Floats:
        widths = self.edges[:, 1] - self.edges[:, 0]
        return np.asarray(np.logaddexp.reduce(self.log_densities, axis=1) + np.log(widths))


def draw_gaussian_posterior(
    design: Design,
    prior: Prior,
    child: int,
    parents: Sequence[int],
    draw_count: int,
    rng: np.random.Generator,
    *,
    skip_random_effects: bool = False,
) -> NodeDraws:
    """Draw a node's parameters, optionally without random effects. `parents` must be sorted."""
    variable = design.model_data.variables[child]
    grouping = (
        design.model_data.groupings[variable.grouping_indices[0]]
        if variable.grouping_indices
        else None
    )
    terms = np.append(0, get_column_indices(design, [*variable.covariates, *parents]))
    scales = np.append(prior.intercept_sd, np.full(len(terms) - 1, prior.slope_sd))
    y = (
        encode_response(variable, design.standardizations[child], variable.column.values)
        - prior.intercept_mean
    )
    columns = select_likelihood_rows(
        variable, np.column_stack([design.matrix[terms].T * scales, y])
    )
    present, codes = np.unique(
        select_likelihood_rows(variable, grouping.codes) if grouping else np.empty(0, np.int64),
        return_inverse=True,
    )
    statistics = _compute_statistics(columns, codes)

    z_scores = draw_balanced_normal(rng, (len(terms) + 2, draw_count))
    grid, cells, log_ratio = _draw_ratios(statistics, prior, ndtr(z_scores[0]))
    coefficients, log_sigma = np.empty((draw_count, len(terms))), np.empty((draw_count, 1))
    for cell in np.unique(cells):
        in_cell, singular_values, axes = cells == cell, grid.singular_values[cell], grid.axes[cell]
        log_sigma[in_cell, 0] = _interpolate_quantiles(
            grid.edges[cell], grid.log_densities[cell], ndtr(z_scores[1, in_cell])
        )
        variances = singular_values**2 + np.exp(2 * log_sigma[in_cell])
        deviations = (
            z_scores[2:, in_cell].T @ axes.T * np.exp(log_sigma[in_cell]) / np.sqrt(variances)
        )
        coefficients[in_cell] = (
            singular_values * grid.projections[cell] / variances + deviations
        ) @ axes

    group_sds, effects = np.exp(log_sigma + log_ratio[:, None])[:, : bool(grouping)], []
    if grouping and not skip_random_effects:
        # A group with no row in the likelihood keeps its draw from the prior.
        random_effects = group_sds * rng.standard_normal((draw_count, len(grouping.labels)))
        shrinkage = 1 / (1 + statistics.group_sizes * np.exp(2 * log_ratio[:, None]))
        residuals = statistics.means[:, -1] - coefficients @ statistics.means[:, :-1].T
        random_effects[:, present] = (1 - shrinkage) * residuals + np.sqrt(
            shrinkage
        ) * random_effects[:, present]
        effects.append(random_effects[..., None])
    coefficients *= scales
    coefficients[:, 0] += prior.intercept_mean
    return NodeDraws(
        child, tuple(parents), coefficients[..., None], log_sigma, group_sds, tuple(effects)
    )


def _compute_statistics(columns: Floats, codes: Ints) -> _SufficientStatistics:
    log_scale = float(np.log(np.abs(columns[:, -1]).max() or 1.0))
    means = compute_group_means(columns.T, codes).T if codes.size else columns[:0]
    within = np.linalg.qr(columns - means[codes] if codes.size else columns, mode="r")
    # Zero rows leave the sums of squares unchanged, and give every direction a singular value.
    within = np.pad(within, ((0, columns.shape[1] - len(within)), (0, 0)))
    return _SufficientStatistics(within, means, np.bincount(codes), len(columns), log_scale)


def _draw_ratios(
    statistics: _SufficientStatistics, prior: Prior, uniforms: Floats
) -> tuple[_RegressionGrid, Ints, Floats]:
    """Return the regressions on a grid of SD ratios, and each draw's grid cell and log ratio."""
    if not statistics.group_sizes.size:
        return (
            _build_regression_grid(statistics, prior, np.zeros(1)),
            np.zeros(len(uniforms), np.int64),
            uniforms,
        )
    grids = []

    def compute_log_density(log_ratios: Floats) -> Floats:
        grids.append(_build_regression_grid(statistics, prior, log_ratios[0]))
        return grids[-1].compute_log_marginal()[None]

    (edges,), (log_densities,) = _refine_grid(compute_log_density, _LOG_RATIO_RANGE[None])
    log_ratio = _interpolate_quantiles(edges, log_densities, uniforms)
    return grids[-1], edges[1:-1].searchsorted(log_ratio), log_ratio


def _build_regression_grid(
    statistics: _SufficientStatistics, prior: Prior, log_ratios: Floats
) -> _RegressionGrid:
    inflation = 1 + statistics.group_sizes * np.exp(2 * log_ratios[:, None])
    between = np.sqrt(statistics.group_sizes / inflation)[..., None] * statistics.means
    within = np.broadcast_to(statistics.within, (len(log_ratios), *statistics.within.shape))
    triangles = np.linalg.qr(np.hstack([within, between]), mode="r")
    left_vectors, singular_values, axes = np.linalg.svd(triangles[:, :-1, :-1])
    projections, residual_ss = (
        np.vecmat(triangles[:, :-1, -1], left_vectors),
        triangles[:, -1, -1:] ** 2,
    )
    log_determinant = np.log(inflation).sum(axis=1, keepdims=True)

    def compute_log_density(log_sigma: Floats) -> Floats:
        variance = np.exp(2 * log_sigma)
        variances = singular_values.T[..., None] ** 2 + variance
        deviance = (np.log(variances) + projections.T[..., None] ** 2 / variances).sum(
            axis=0
        ) + log_determinant
        deviance += (
            2 * (statistics.row_count - singular_values.shape[1]) * log_sigma
            + residual_ss / variance
        )
        total = _compute_log_prior(prior.auxiliary[0], log_sigma) - deviance / 2
        if statistics.group_sizes.size:
            total += _compute_log_prior(prior.group_sd, log_sigma + log_ratios[:, None])
        return np.asarray(total)

    ranges = np.tile(statistics.log_scale + _LOG_SIGMA_RANGE, (len(log_ratios), 1))
    return _RegressionGrid(
        singular_values, projections, axes, *_refine_grid(compute_log_density, ranges)
    )


def _compute_log_prior(terms: Floats, log_value: Floats) -> Floats:
    _, linear, rate, power, _ = terms
    return np.asarray(linear * log_value - rate * np.exp(power * log_value))


def _refine_grid(
    compute_log_density: Callable[[Floats], Floats], ranges: Floats
) -> tuple[Floats, Floats]:
    """Narrow `ranges` to the high-density region. Return cell edges and midpoint log densities."""
    while True:
        widths = np.diff(ranges)
        edges = ranges[:, :1] + widths * _UNIT_GRID
        log_densities = compute_log_density((edges[:, 1:] + edges[:, :-1]) / 2)
        above_cutoff = (
            log_densities >= log_densities.max(axis=1, keepdims=True) - _LOG_DENSITY_CUTOFF
        )
        ends = np.column_stack(
            [above_cutoff.argmax(axis=1), len(_UNIT_GRID) - above_cutoff[:, ::-1].argmax(axis=1)]
        )
        ranges = ranges[:, :1] + widths * np.clip((ends - 0.5) * _UNIT_GRID[1], 0, 1)
        if not (np.diff(ranges) < 0.6 * widths)[widths > 1e-3].any():
            return edges, log_densities


def _interpolate_quantiles(edges: Floats, log_densities: Floats, uniforms: Floats) -> Floats:
    masses = np.append(0, np.exp(log_densities - log_densities.max()).cumsum())
    return np.asarray(np.interp(uniforms * masses[-1], masses, edges))
