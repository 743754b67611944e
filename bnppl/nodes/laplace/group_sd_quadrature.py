"""Adaptive quadrature over the log standard deviation of random effects.

A grid contains nodes in ascending order, each with its log likelihood and conditional mode. The
first node has an SD near zero, so that mass or a second mode there is never missed. The likelihood
is smooth and is interpolated; the prior may be sharply peaked and is evaluated exactly.
"""

import math

from bnppl.nodes.laplace.linalg import copy
from bnppl.nodes.laplace.problem import (
    MAX_GROUP_SD_NODES,
    MAXIMUM_LIKELIHOOD,
    Problem,
    Workspace,
    evaluate_log_prior,
)
from bnppl.utils.jit import call_at, jit_internal
from bnppl.utils.typing import Floats

NODE, VALUE, MODE = range(3)
_MIN_LOG_SD = -17.0
_FIRST_NODE = -0.7
_STEP_SIZE = 0.7
_NEGLIGIBLE_DEPTH = 6.0  # nats below the peak
_SUBINTERVAL_COUNT = 8
_SMALL_CORRECTION = 0.4


@jit_internal
def compute_evidence(
    problem: Problem, workspace: Workspace, parameters: Floats, grouping_count: int
) -> float:
    """Integrate or maximise over the first `grouping_count` SDs and all other parameters."""
    if grouping_count:
        return call_at(problem.sd_quadrature, (problem, workspace, parameters, grouping_count - 1))
    return call_at(problem.conditional_evidence, (problem, workspace, parameters))


@jit_internal
def integrate_group_sd(
    problem: Problem, workspace: Workspace, parameters: Floats, grouping: int
) -> float:
    grid, prior = workspace.grids[grouping], problem.prior.group_sd
    node_count = 0
    while True:
        node = select_next_node(grid, node_count, prior, problem.prior.max_log_group_sd)
        if math.isnan(node):
            break
        workspace.group_sds[grouping] = math.exp(node)
        interpolate_mode(grid, node_count, node, parameters)
        value = compute_evidence(problem, workspace, parameters, grouping)
        if math.isnan(value):
            return value
        insert_node(grid, node_count, node, value, parameters)
        node_count += 1
    workspace.node_counts[grouping] = node_count
    total, best_node = integrate_grid(grid, node_count, prior)
    correction = _compute_outer_correction(problem, workspace, parameters, grouping, best_node)
    # The correction is expensive. Where it is small, it varies too little with the inner SD to
    # be needed at each node.
    if abs(correction) > _SMALL_CORRECTION:
        for i in range(node_count):
            grid[i, VALUE] += _compute_outer_correction(
                problem, workspace, parameters, grouping, grid[i, NODE]
            )
        total, best_node = integrate_grid(grid, node_count, prior)
        correction = 0.0
    if problem.objective == MAXIMUM_LIKELIHOOD:
        correction = _compute_outer_correction(problem, workspace, parameters, grouping, best_node)
        total = compute_evidence(problem, workspace, parameters, grouping)
    copy(grid[0, MODE : MODE + parameters.size], parameters)
    return total + correction


@jit_internal
def _compute_outer_correction(
    problem: Problem, workspace: Workspace, parameters: Floats, grouping: int, node: float
) -> float:
    """Set the log SD to `node`. Return the nested correction for the inner grouping, else 0."""
    workspace.group_sds[grouping] = math.exp(node)
    interpolate_mode(workspace.grids[grouping], workspace.node_counts[grouping], node, parameters)
    if grouping or not problem.outer_correction:
        return 0.0
    return call_at(problem.outer_correction, (problem, workspace, parameters))


@jit_internal
def select_next_node(grid: Floats, node_count: int, prior: Floats, max_log_sd: float) -> float:
    """Return the next log SD to evaluate, or NaN if `grid` is accurate enough."""
    if node_count < 2:
        return _FIRST_NODE if node_count else _MIN_LOG_SD
    if node_count == MAX_GROUP_SD_NODES:
        return math.nan
    log_peak = -math.inf
    for i in range(node_count):
        log_peak = max(log_peak, _compute_log_density(grid, i, prior))
    last = node_count - 1
    is_increasing = grid[last, VALUE] > grid[last - 1, VALUE] and grid[
        last, NODE
    ] < _compute_prior_mode(prior)
    needs_extension = (
        node_count < 3
        or is_increasing
        or _compute_log_density(grid, last, prior) > log_peak - _NEGLIGIBLE_DEPTH
    )
    if needs_extension and grid[last, NODE] < max_log_sd:
        return float(grid[last, NODE] + _STEP_SIZE)
    if grid[1, NODE] > _MIN_LOG_SD + 2 and not _is_left_tail_resolved(grid, prior, log_peak):
        return float(grid[1, NODE] - _STEP_SIZE)
    for i in range(1, last):
        depth = log_peak - max(
            _compute_log_density(grid, i, prior), _compute_log_density(grid, i + 1, prior)
        )
        width = grid[i + 1, NODE] - grid[i, NODE]
        if depth < _NEGLIGIBLE_DEPTH and width > 1e-4 and _is_coarse(grid, node_count, i, depth):
            return float(grid[i, NODE] + width / 2)
    return math.nan


@jit_internal
def _compute_log_density(grid: Floats, i: int, prior: Floats) -> float:
    return float(grid[i, VALUE] + evaluate_log_prior(prior, grid[i, NODE])[0])


@jit_internal
def _compute_prior_mode(prior: Floats) -> float:
    return math.log(prior[1] / (prior[2] * prior[3])) / prior[3] if prior[2] else 0.0


@jit_internal
def _is_left_tail_resolved(grid: Floats, prior: Floats, log_peak: float) -> bool:
    """Return whether the log likelihood near zero is linear in the variance, or negligible."""
    increase, next_increase = grid[1, VALUE] - grid[0, VALUE], grid[2, VALUE] - grid[0, VALUE]
    max_log_prior = evaluate_log_prior(prior, min(grid[1, NODE], _compute_prior_mode(prior)))[0]
    depth = log_peak - max_log_prior - max(grid[0, VALUE], grid[1, VALUE])
    error = abs(increase - next_increase * math.exp(2 * (grid[1, NODE] - grid[2, NODE])))
    return bool(
        depth > _NEGLIGIBLE_DEPTH or (error < 0.1 * math.exp(min(depth, 2.0)) and abs(increase) < 2)
    )


@jit_internal
def _is_coarse(grid: Floats, node_count: int, i: int, depth: float) -> bool:
    second_derivative = 0.0
    for middle in range(max(i, 2), min(i + 2, node_count - 1)):
        below, above = middle - 1, middle + 1
        slope_change = _compute_secant_slope(grid, middle, above) - _compute_secant_slope(
            grid, below, middle
        )
        second_derivative = max(
            second_derivative, abs(2 * slope_change / (grid[above, NODE] - grid[below, NODE]))
        )
    width = grid[i + 1, NODE] - grid[i, NODE]
    # Derivatives double with each order, so a cubic's error is about 0.1 * f'' * width^4.
    return bool(
        second_derivative * width**4 > 0.6 * math.exp(depth / 2) or second_derivative * width**2 > 8
    )


@jit_internal
def _compute_secant_slope(grid: Floats, i: int, j: int) -> float:
    return float((grid[j, VALUE] - grid[i, VALUE]) / (grid[j, NODE] - grid[i, NODE]))


@jit_internal
def interpolate_mode(grid: Floats, node_count: int, node: float, parameters: Floats) -> None:
    """Set `parameters` by linear interpolation of the modes at the two nodes nearest `node`."""
    if node_count == 0:
        return
    upper = min(1, node_count - 1)
    while upper < node_count - 1 and grid[upper, NODE] < node:
        upper += 1
    copy(grid[upper, MODE : MODE + parameters.size], parameters)
    if upper == 0:
        return
    distance = node - grid[upper, NODE]
    if upper > 1:
        weight = distance / (grid[upper, NODE] - grid[upper - 1, NODE])
    else:
        weight = math.expm1(2 * min(distance, 0.0))  # near zero, modes are linear in the variance
    for j in range(parameters.size):
        parameters[j] += weight * (grid[upper, MODE + j] - grid[upper - 1, MODE + j])


@jit_internal
def insert_node(grid: Floats, node_count: int, node: float, value: float, mode: Floats) -> None:
    i = node_count
    while i and grid[i - 1, NODE] > node:
        copy(grid[i - 1, : MODE + mode.size], grid[i])
        i -= 1
    grid[i, NODE], grid[i, VALUE] = node, value
    copy(mode, grid[i, MODE:])


@jit_internal
def interpolate_log_likelihood(grid: Floats, node_count: int, i: int, node: float) -> float:
    """Return the log likelihood at `node`, which lies between nodes `i` and `i + 1`."""
    if i == 0:
        increase = grid[1, VALUE] - grid[0, VALUE]
        return float(grid[0, VALUE] + increase * math.exp(2 * (node - grid[1, NODE])))
    start = max(1, min(i - 1, node_count - 4))
    stop, total = min(start + 4, node_count), 0.0
    for a in range(start, stop):
        weight = 1.0
        for b in range(start, stop):
            if b != a:
                weight *= (node - grid[b, NODE]) / (grid[a, NODE] - grid[b, NODE])
        total += weight * (grid[a, VALUE] - grid[i, VALUE])
    # Clip the cubic, which may oscillate in a tail where nodes are sparse and values steep.
    return float(min(grid[i, VALUE] + total, max(grid[i, VALUE], grid[i + 1, VALUE]) + 1.5))


@jit_internal
def integrate_grid(grid: Floats, node_count: int, prior: Floats) -> tuple[float, float]:
    """Return the log of the integral, and the node that maximises the integrand."""
    log_peak, best_node, total = _compute_log_density(grid, 0, prior), grid[0, NODE], 0.0
    for i in range(node_count - 1):
        step_count = _SUBINTERVAL_COUNT if i else 6 * _SUBINTERVAL_COUNT
        low = grid[i, NODE] if i else max(grid[0, NODE], min(grid[1, NODE] - 6, -7.0))
        width = (grid[i + 1, NODE] - low) / step_count
        for step in range(step_count):
            node = low + (step + 0.5) * width
            log_density = (
                interpolate_log_likelihood(grid, node_count, i, node)
                + evaluate_log_prior(prior, node)[0]
            )
            if log_density > log_peak:
                total, log_peak, best_node = (
                    total * math.exp(log_peak - log_density),
                    log_density,
                    node,
                )
            total += width * math.exp(log_density - log_peak)
    return log_peak + math.log(total), best_node
