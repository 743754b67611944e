"""Vectorised arithmetic on all groups of a block, which keeps the cost of small groups low.

`starts` contains each group's first row index, followed by the last group's end index. Vectors
indexed by (predictor, group) are flattened in predictor-major order.
"""

import math

from numba import uint64

from bnppl.families.kernels import get_hessian_row
from bnppl.nodes.laplace.linalg import add_product, multiply
from bnppl.nodes.laplace.problem import Problem, Workspace
from bnppl.nodes.laplace.rows import run_kernel
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats, Ints


@jit_internal
def get_slice(index: int, size: int) -> slice:
    return slice(index * size, (index + 1) * size)


@jit_internal
def get_group_rows(starts: Ints, group: int) -> range:
    # Unsigned indices avoid numba's negative-index check, which prevents vectorisation.
    return range(uint64(starts[group] - starts[0]), uint64(starts[group + 1] - starts[0]))


@jit_internal
def compute_group_dots(starts: Ints, left: Floats, right: Floats, totals: Floats) -> None:
    for group in range(starts.size - 1):
        total = 0.0
        for i in get_group_rows(starts, group):
            total += left[i] * right[i]
        totals[group] = total


@jit_internal
def sum_by_group(problem: Problem, starts: Ints, values: Floats, totals: Floats) -> None:
    compute_group_dots(
        starts, values, problem.rows.design_matrix[0], totals
    )  # column 0 is all ones


@jit_internal
def compute_log_integrand(
    problem: Problem,
    workspace: Workspace,
    parameters: Floats,
    starts: Ints,
    effects: Floats,
    out: Floats,
    values: Floats,
) -> None:
    """Run the kernel at `effects`. Write each group's log likelihood plus log prior to `values`."""
    group_count = starts.size - 1
    for k in range(problem.predictor_count):
        fixed_eta, eta, predictor_effects = (
            workspace.eta[0, k],
            workspace.eta[1, k],
            effects[get_slice(k, group_count)],
        )
        for group in range(group_count):
            effect = predictor_effects[group]
            for i in get_group_rows(starts, group):
                eta[i] = fixed_eta[i] + effect
    run_kernel(problem, parameters, starts[0], starts[-1], workspace.eta[1], out)
    sum_by_group(problem, starts, out[0], values)
    for k in range(problem.predictor_count):
        predictor_effects = effects[get_slice(k, group_count)]
        add_product(
            -0.5 / workspace.group_sds[0] ** 2, predictor_effects, predictor_effects, values
        )


@jit_internal
def factorize_effect_hessians(problem: Problem, workspace: Workspace, starts: Ints) -> None:
    """Cholesky-factorise each group's negative Hessian from `workspace.out[0]`, diagonal inverted.

    Pivots are clipped at half the prior precision, for likelihoods that are not log-concave.
    """
    predictor_count, group_count, factors = (
        problem.predictor_count,
        starts.size - 1,
        workspace.block.factors,
    )
    precision = workspace.group_sds[0] ** -2
    for k in range(predictor_count):
        inverse_pivots = factors[k, k, :group_count]
        for j in range(k, predictor_count):
            entries = factors[k, j, :group_count]
            row_hessians = workspace.out[
                0, get_hessian_row(predictor_count + problem.auxiliary_count, k, j)
            ]
            sum_by_group(problem, starts, row_hessians, entries)
            for i in range(k):
                add_product(-1.0, factors[i, k, :group_count], factors[i, j], entries)
            if j > k:
                multiply(entries, inverse_pivots)
                continue
            for group in range(group_count):
                inverse_pivots[group] = 1 / math.sqrt(
                    max(inverse_pivots[group] + precision, precision / 2)
                )


@jit_internal
def solve_lower_by_group(workspace: Workspace, group_count: int, vectors: Floats) -> None:
    """Apply `solve_lower_triangular` to `vectors` with each group's Cholesky factor."""
    factors = workspace.block.factors
    for k in range(factors.shape[0]):
        segment = vectors[get_slice(k, group_count)]
        for j in range(k):
            add_product(-1.0, vectors[get_slice(j, group_count)], factors[j, k], segment)
        multiply(segment, factors[k, k])


@jit_internal
def solve_upper_by_group(workspace: Workspace, group_count: int, vectors: Floats) -> None:
    """Apply `solve_upper_triangular` to `vectors` with each group's Cholesky factor."""
    factors = workspace.block.factors
    for k in range(factors.shape[0] - 1, -1, -1):
        segment = vectors[get_slice(k, group_count)]
        for j in range(k + 1, factors.shape[0]):
            add_product(-1.0, vectors[get_slice(j, group_count)], factors[k, j], segment)
        multiply(segment, factors[k, k])
