"""The evidence of a module of `size` variables, from each row's total and sum of squares.

The values in a leaf have a common mean and variance, under a normal-gamma prior. In a `correlated`
module, that applies to the mean of each row, and the residuals about that mean have a separate
variance in each row. With one variable the two models are identical.
"""

import math

import numpy as np

from bnppl.families.vector_math import log1p
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints

# For standardised data. The precision is Gamma(shape, rate); the prior mean has 0.1 pseudocounts.
PRIOR_SHAPE = 1.0
PRIOR_RATE = 0.1
PRIOR_WEIGHT = 0.1
# Gamma shape of the rows' residual precisions, for a coefficient of variation of 0.5.
RESIDUAL_SHAPE = 4.0


@jit(no_cfunc_wrapper=True)
def compute_leaf_constant(row_count: float, size: float, correlated: bool) -> float:
    """Return the term of a leaf's log evidence that does not depend on the values."""
    half_count = row_count * (1.0 if correlated else size) / 2
    return (
        math.lgamma(PRIOR_SHAPE + half_count)
        - math.lgamma(PRIOR_SHAPE)
        - half_count * math.log(2 * math.pi * PRIOR_RATE)
        - math.log(1 + row_count * size / PRIOR_WEIGHT) / 2
    )


@jit(forceinline=True, no_cfunc_wrapper=True)
def compute_leaf_fit(
    row_count: float, size: float, correlated: bool, total: float, squares: float
) -> float:
    """Return the data term of a leaf's log evidence. `squares` sums `compute_leaf_squares`."""
    half_count = row_count * (1.0 if correlated else size) / 2
    residual_squares = squares - total * total / (row_count * size + PRIOR_WEIGHT)
    return -(PRIOR_SHAPE + half_count) * log1p(residual_squares / (2 * PRIOR_RATE))


@jit(forceinline=True, no_cfunc_wrapper=True)
def compute_leaf_squares(total: float, squares: float, size: float, correlated: bool) -> float:
    """Return the part of a row's sum of squares that its leaf models. The remainder is residual."""
    return total * total / size if correlated else squares


@jit(no_cfunc_wrapper=True)
def _estimate_residual_rate(totals: Floats, squares: Floats, size: float) -> float:
    """Return the Gamma rate that centres the rows' precisions on the module's pooled precision."""
    residual_squares = 2 * PRIOR_RATE
    for row in range(len(totals)):
        residual_squares += squares[row] - totals[row] ** 2 / size
    return RESIDUAL_SHAPE * residual_squares / (2 * PRIOR_SHAPE + len(totals) * (size - 1))


@jit(no_cfunc_wrapper=True)
def _compute_residual_evidence(totals: Floats, squares: Floats, size: float, rate: float) -> float:
    half_count, log_sum = (size - 1) / 2, 0.0
    for row in range(len(totals)):
        log_sum += log1p((squares[row] - totals[row] ** 2 / size) / (2 * rate))
    constant = math.lgamma(RESIDUAL_SHAPE + half_count) - math.lgamma(RESIDUAL_SHAPE)
    constant -= half_count * math.log(2 * math.pi * rate)
    return len(totals) * constant - (RESIDUAL_SHAPE + half_count) * log_sum


@jit(no_cfunc_wrapper=True)
def _accumulate_leaf_sums(
    totals: Floats, squares: Floats, leaves: Ints, size: float, correlated: bool, sums: Floats
) -> int:
    """Fill `sums` with each leaf's row count, total and squares, and return the leaf count."""
    leaf_count = 0
    for row in range(len(leaves)):
        leaf_count = max(leaf_count, leaves[row] + 1)
    for leaf in range(leaf_count):
        sums[0, leaf], sums[1, leaf], sums[2, leaf] = 0.0, 0.0, 0.0
    for row in range(len(leaves)):
        row_leaf = np.uint64(leaves[row])
        sums[0, row_leaf] += 1.0
        sums[1, row_leaf] += totals[row]
        sums[2, row_leaf] += compute_leaf_squares(totals[row], squares[row], size, correlated)
    return leaf_count


@jit(no_cfunc_wrapper=True)
def _compute_leaf_evidence(
    row_count: float, size: float, correlated: bool, total: float, squares: float
) -> float:
    return compute_leaf_constant(row_count, size, correlated) + compute_leaf_fit(
        row_count, size, correlated, total, squares
    )


@jit(no_cfunc_wrapper=True)
def compute_module_evidence(
    totals: Floats, squares: Floats, leaves: Ints, size: float, correlated: bool, sums: Floats
) -> float:
    """Return a module's log evidence, given each row's index in `leaves`. `sums` is a workspace."""
    evidence = 0.0
    for leaf in range(_accumulate_leaf_sums(totals, squares, leaves, size, correlated, sums)):
        evidence += _compute_leaf_evidence(
            sums[0, leaf], size, correlated, sums[1, leaf], sums[2, leaf]
        )
    if correlated:
        evidence += _compute_residual_evidence(
            totals, squares, size, _estimate_residual_rate(totals, squares, size)
        )
    return evidence


@jit
def add_predictive_densities(
    training: tuple[Floats, Floats, Ints],
    new: tuple[Floats, Floats, Ints],
    size: float,
    correlated: bool,
    densities: Floats,
) -> None:
    """Add the log density of each `new` row given `training`, as (totals, squares, leaves)."""
    sums = np.empty((3, len(training[0])))
    _accumulate_leaf_sums(training[0], training[1], training[2], size, correlated, sums)
    rate = _estimate_residual_rate(training[0], training[1], size)
    totals, squares, leaves = new
    for row in range(len(leaves)):
        row_count, total, training_squares = (
            sums[0, leaves[row]],
            sums[1, leaves[row]],
            sums[2, leaves[row]],
        )
        row_squares = compute_leaf_squares(totals[row], squares[row], size, correlated)
        densities[row] += _compute_leaf_evidence(
            row_count + 1, size, correlated, total + totals[row], training_squares + row_squares
        )
        densities[row] -= _compute_leaf_evidence(
            row_count, size, correlated, total, training_squares
        )
        if correlated:
            row_slice = slice(row, row + 1)
            densities[row] += _compute_residual_evidence(
                totals[row_slice], squares[row_slice], size, rate
            )
