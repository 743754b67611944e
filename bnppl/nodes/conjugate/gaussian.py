"""Scores of linear Gaussian nodes, from sums of products of centred columns."""

from math import lgamma, log, pi, sqrt

import numpy as np

from bnppl.graphs.parent_sets import sort_sets
from bnppl.nodes.conjugate.counts import Codes, count_shared_prefix, cross_groups
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets

# A column with less than this proportion of its variance unexplained is treated as collinear.
_SINGULARITY_TOLERANCE = 1e-11


def center_columns(values: Floats) -> tuple[Floats, Floats]:
    """Centre `values`, with dims (column, row), and allocate the cache of their cross products.

    Each sum is NaN until it is first needed: a search among thousands of nodes needs few of them.
    """
    # A constant column must become exactly 0, which the rounding of its mean would prevent.
    shifted = values - values[:, :1]
    return shifted - shifted.mean(axis=1, keepdims=True), np.full((len(values),) * 2, np.nan)


@jit
def compute_bge_scores(
    centered: Floats,
    products: Floats,
    child: int,
    sets: ParentSets,
    iss_mu: float,
    residual_df: float,
) -> Floats:
    """Return BGe scores. `residual_df` is the Wishart degrees of freedom minus the node count."""
    row_count = centered.shape[1]
    scale = iss_mu * (residual_df - 1) / (iss_mu + 1)
    residuals, log_determinants, sizes = _fit_regressions(centered, products, child, sets, scale)
    constants = np.empty(sets.shape[1] + 1)
    for size in range(len(constants)):
        half_df = (residual_df + size + 1) / 2
        constants[size] = (
            (log(iss_mu / (iss_mu + row_count)) - row_count * log(pi)) / 2
            + (lgamma(half_df + row_count / 2) - lgamma(half_df))
            + (half_df + size / 2) * log(scale)
        )
    scores = np.empty(len(sets))
    for row in range(len(sets)):
        deviance = (row_count + residual_df + sizes[row] + 1) * log(
            residuals[row]
        ) + log_determinants[row]
        scores[row] = constants[sizes[row]] - deviance / 2 if deviance < np.inf else -np.inf
    return scores


@jit
def compute_regression_scores(
    centered: Floats, products: Floats, child: int, sets: ParentSets, parameter_cost: float
) -> Floats:
    """Return penalised log likelihoods, at the unbiased estimate of the variance."""
    row_count = centered.shape[1]
    residuals, _, sizes = _fit_regressions(centered, products, child, sets, 0.0)
    min_residual = _SINGULARITY_TOLERANCE * _get_cross_product(centered, products, child, child)
    scores = np.empty(len(sets))
    for row in range(len(sets)):
        residual_df = row_count - sizes[row] - 1
        scores[row] = -np.inf
        if residual_df > 0 and residuals[row] > min_residual:
            log_likelihood = (
                -(row_count * log(2 * pi * residuals[row] / residual_df) + residual_df) / 2
            )
            scores[row] = log_likelihood - parameter_cost * (sizes[row] + 2)
    return scores


def compute_conditional_scores(
    values: Floats,
    codes: Codes,
    level_counts: Ints,
    child: int,
    sets: ParentSets,
    parameter_cost: float,
) -> Floats:
    """Score one regression on the continuous parents for each combination of the discrete ones."""
    parent_levels = np.append(level_counts, -1)[sets]
    discrete_sets = sort_sets(np.where(parent_levels > 0, sets, -1))
    continuous_sets = sort_sets(np.where(parent_levels == 0, sets, -1))
    order = np.lexsort([np.arange(len(sets)), *discrete_sets.T])
    is_boundary = (np.diff(discrete_sets[order], axis=0) != 0).any(axis=1)
    bounds = np.flatnonzero(np.r_[True, is_boundary, True])[: len(sets) + 1]
    scores = np.empty(len(sets))
    scores[order] = _score_batches(
        values, codes, level_counts, child, discrete_sets[order], continuous_sets[order], bounds
    )
    configuration_counts = np.maximum(parent_levels, 1).prod(axis=1, dtype=np.float64)
    penalties: Floats = (
        parameter_cost * configuration_counts * ((parent_levels == 0).sum(axis=1) + 2)
    )
    return scores - penalties


@jit
def _score_batches(
    values: Floats,
    codes: Codes,
    level_counts: Ints,
    child: int,
    discrete_sets: ParentSets,
    continuous_sets: ParentSets,
    bounds: Ints,
) -> Floats:
    """Return log likelihoods. A batch shares its discrete parents. Overwrites `continuous_sets`."""
    row_count = values.shape[1]
    scores = np.zeros(len(continuous_sets))
    for batch in range(len(bounds) - 1):
        first, sets = bounds[batch], continuous_sets[bounds[batch] : bounds[batch + 1]]
        columns = _renumber_columns(sets, child, len(values))
        groups, group_count = np.zeros(row_count, np.uint32), 1
        for parent in discrete_sets[first]:
            if parent >= 0:
                group_count = cross_groups(
                    groups, group_count, codes[parent], level_counts[parent], groups
                )
        sorted_rows, ends = _sort_rows(groups, group_count)
        for group in range(group_count):
            group_rows = sorted_rows[ends[group] : ends[group + 1]]
            if len(group_rows):
                products = np.full((len(columns), len(columns)), np.nan)
                log_likelihoods = compute_regression_scores(
                    _center_rows(values, columns, group_rows), products, 0, sets, 0.0
                )
                for row in range(len(sets)):
                    scores[first + row] += log_likelihoods[row]
    return scores


@jit
def _renumber_columns(sets: ParentSets, child: int, column_count: int) -> Ints:
    """Return the columns in use, `child` first, and rewrite `sets` as indices into that list."""
    columns, position = np.full(column_count, child), np.full(column_count, 0)
    count = 1
    for row in range(len(sets)):
        for slot in range(sets.shape[1]):
            parent = sets[row, slot]
            if parent >= 0:
                if not position[parent]:
                    columns[count], position[parent] = parent, count
                    count += 1
                sets[row, slot] = position[parent]
    return columns[:count]


@jit
def _sort_rows(groups: Codes, group_count: int) -> tuple[Ints, Ints]:
    sorted_rows, ends = np.full(len(groups), 0), np.full(group_count + 2, 0)
    for group in groups:
        ends[group + 2] += 1
    for index in range(2, group_count + 2):
        ends[index] += ends[index - 1]
    for row in range(len(groups)):
        sorted_rows[ends[groups[row] + 1]] = row
        ends[groups[row] + 1] += 1
    return sorted_rows, ends


@jit
def _center_rows(values: Floats, columns: Ints, rows: Ints) -> Floats:
    centered = np.empty((len(columns), len(rows)))
    for position, column in enumerate(columns):
        total = 0.0
        for index, row in enumerate(rows):
            centered[position, index] = values[column, row] - values[column, rows[0]]
            total += centered[position, index]
        for index in range(len(rows)):
            centered[position, index] -= total / len(rows)
    return centered


@jit
def _fit_regressions(
    centered: Floats, products: Floats, child: int, sets: ParentSets, ridge: float
) -> tuple[Floats, Floats, Ints]:
    """Return each set's residual sum of squares, log determinant and size.

    The Cholesky factor has one row per parent; rows shared with the previous set are reused.
    """
    width = sets.shape[1]
    factor = np.empty((width, width))
    inverse_pivots, explained = np.empty(width), np.empty(width)
    partial_residuals, log_determinant = np.empty(width + 1), np.empty(width + 1)
    partial_residuals[0], log_determinant[0] = (
        _get_cross_product(centered, products, child, child) + ridge,
        0.0,
    )
    residuals, log_determinants = np.empty(len(sets)), np.empty(len(sets))
    sizes = np.full(len(sets), 0)
    for row in range(len(sets)):
        prefix_length, size = count_shared_prefix(sets, row)
        for slot in range(prefix_length, size):
            parent = sets[row, slot]
            sum_of_squares = _get_cross_product(centered, products, parent, parent)
            pivot, cross_product = (
                sum_of_squares + ridge,
                _get_cross_product(centered, products, child, parent),
            )
            for j in range(slot):
                entry = _get_cross_product(centered, products, sets[row, j], parent)
                for k in range(j):
                    entry -= factor[slot, k] * factor[j, k]
                factor[slot, j] = entry = entry * inverse_pivots[j]
                pivot -= entry * entry
                cross_product -= entry * explained[j]
            pivot = max(pivot, ridge)
            # A collinear parent explains no additional variance.
            inverse_pivots[slot] = (
                1 / sqrt(pivot) if ridge or pivot > _SINGULARITY_TOLERANCE * sum_of_squares else 0.0
            )
            explained[slot] = cross_product * inverse_pivots[slot]
            partial_residuals[slot + 1] = max(
                partial_residuals[slot] - explained[slot] * explained[slot], ridge
            )
            log_determinant[slot + 1] = log_determinant[slot] + log(pivot) if ridge else 0.0
        residuals[row], log_determinants[row], sizes[row] = (
            partial_residuals[size],
            log_determinant[size],
            size,
        )
    return residuals, log_determinants, sizes


@jit(inline="always")
def _get_cross_product(centered: Floats, products: Floats, first: int, second: int) -> float:
    # Threads may race to fill an entry, but all write the same value.
    if np.isnan(products[first, second]):
        products[first, second] = _compute_dot(centered[first], centered[second])
    return products[first, second]  # type: ignore[no-any-return]


@jit_internal
def _compute_dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total
