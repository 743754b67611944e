"""The normal log likelihood from sufficient statistics, with random effects marginalised."""

import math

from bnppl.families.vector_math import log1p
from bnppl.nodes.laplace.linalg import axpy, copy, dot, multiply
from bnppl.nodes.laplace.problem import Problem, Workspace
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats


@jit_internal
def compute_log_likelihood(problem: Problem, workspace: Workspace, parameters: Floats) -> float:
    """As `rows.compute_log_likelihood`. `parameters` is log sigma and then the coefficients."""
    moments, columns, gradient, hessian = (
        problem.moments,
        workspace.active_columns,
        workspace.gradient,
        workspace.hessian,
    )
    log_sigma, column_count = parameters[0], parameters.size - 1
    variance = math.exp(2 * log_sigma)
    sum_of_squares = moments.sum_of_squares
    for a in range(column_count):
        residual_product = moments.cross_products[columns[a]]
        for b in range(column_count):
            residual_product -= moments.gram[columns[a], columns[b]] * parameters[1 + b]
        sum_of_squares -= parameters[1 + a] * (
            moments.cross_products[columns[a]] + residual_product
        )
        gradient[1 + a] += residual_product / variance
        hessian[0, 1 + a] += 2 * residual_product / variance
        for b in range(a, column_count):
            hessian[1 + a, 1 + b] += moments.gram[columns[a], columns[b]] / variance
    total = -sum_of_squares / (2 * variance)
    gradient[0] += sum_of_squares / variance
    hessian[0, 0] += 2 * sum_of_squares / variance
    block_size = workspace.out.shape[2]
    for start in range(0, moments.sizes.size, block_size):
        total += _add_group_means(problem, workspace, parameters, start, start + block_size)
    return total


@jit_internal
def _add_group_means(
    problem: Problem, workspace: Workspace, parameters: Floats, start: int, stop: int
) -> float:
    """Return the log likelihood of group means `start:stop`, and add its derivatives."""
    moments, columns, gradient, hessian = (
        problem.moments,
        workspace.active_columns,
        workspace.gradient,
        workspace.hessian,
    )
    sizes, column_count, out = moments.sizes[start:stop], parameters.size - 1, workspace.out[0]
    residuals, cross_terms, precisions = (
        out[0, : sizes.size],
        out[1, : sizes.size],
        out[2, : sizes.size],
    )
    weighted, log_sigma = out[3, : sizes.size], parameters[0]
    copy(moments.response_means[start:stop], residuals)
    for a in range(column_count):
        axpy(-parameters[1 + a], moments.column_means[columns[a], start:stop], residuals)
    variance, total, sigma_gradient, sigma_hessian = math.exp(2 * log_sigma), 0.0, 0.0, 0.0
    variance_ratio = workspace.group_sds[0] ** 2 / variance
    for i in range(sizes.size):
        shrinkage = 1 / (
            1 + sizes[i] * variance_ratio
        )  # residual proportion of the mean's variance
        precisions[i] = shrinkage * sizes[i] / variance
        square = precisions[i] * residuals[i] ** 2
        total -= (log1p(sizes[i] * variance_ratio) + square) / 2 + sizes[i] * log_sigma
        sigma_gradient += shrinkage * (square - 1) - (sizes[i] - 1)
        sigma_hessian += 2 * shrinkage * (1 - shrinkage + square * (2 * shrinkage - 1))
        cross_terms[i] = 2 * shrinkage * residuals[i]
    gradient[0] += sigma_gradient
    hessian[0, 0] += sigma_hessian
    for a in range(column_count):
        copy(moments.column_means[columns[a], start:stop], weighted)
        multiply(weighted, precisions)
        gradient[1 + a] += dot(weighted, residuals)
        hessian[0, 1 + a] += dot(weighted, cross_terms)
        for b in range(a, column_count):
            hessian[1 + a, 1 + b] += dot(weighted, moments.column_means[columns[b], start:])
    return total
