"""The log likelihood of grouped rows, with random effects integrated by adaptive quadrature.

The cost is linear in the rows and in the groups.
"""

import math

from bnppl.families.vector_math import exp
from bnppl.nodes.laplace.blocks import (
    compute_log_integrand,
    factorize_effect_hessians,
    get_slice,
    solve_lower_by_group,
    solve_upper_by_group,
    sum_by_group,
)
from bnppl.nodes.laplace.cluster_derivatives import add_block_derivatives
from bnppl.nodes.laplace.linalg import add_product, axpy, fill, multiply
from bnppl.nodes.laplace.problem import Problem, Workspace
from bnppl.nodes.laplace.rows import compute_predictors
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats, Ints

_MODE_TOLERANCE = 0.1  # on the last step, in posterior standard deviations
_MAX_STEP = 3.0
_MIN_NODE_WEIGHT = (
    1e-5  # relative to the maximum; nodes below it enter the value, not the derivatives
)


@jit_internal
def compute_log_likelihood(problem: Problem, workspace: Workspace, parameters: Floats) -> float:
    """As `rows.compute_log_likelihood`. Outer-level totals go to `workspace.outer_values[0]`."""
    groups, total = problem.groups, 0.0
    fill(workspace.outer_values[0], 0.0)
    for block in range(groups.block_starts.size - 1):
        first_group = groups.block_starts[block]
        starts = groups.starts[first_group : groups.block_starts[block + 1] + 1]
        compute_predictors(problem, workspace, parameters, starts[0], starts[-1])
        if problem.outer_effect_count:
            _add_outer_effects(problem, workspace, parameters, first_group, starts)
        max_sd = _find_effect_modes(problem, workspace, parameters, first_group, starts)
        if math.isnan(max_sd):
            return max_sd
        rule = 0
        while max_sd > groups.rule_max_sds[rule]:
            rule += 1
        node_count = _evaluate_nodes(problem, workspace, parameters, starts, rule)
        values = workspace.block.scalars[0, : starts.size - 1]
        _normalize_node_weights(problem, workspace, node_count, values)
        for group in range(values.size):
            total += values[group]
            if problem.outer_correction:
                workspace.outer_values[0, groups.outer_levels[first_group + group]] += values[group]
        add_block_derivatives(problem, workspace, parameters.size, first_group, starts, node_count)
    return total


@jit_internal
def _add_outer_effects(
    problem: Problem, workspace: Workspace, parameters: Floats, first_group: int, starts: Ints
) -> None:
    groups, predictor_count = problem.groups, problem.predictor_count
    for group in range(starts.size - 1):
        for row in range(starts[group], starts[group + 1]):
            level = groups.outer_levels[
                groups.outer_starts[first_group + group] + groups.outer_indices[row]
            ]
            for k in range(predictor_count):
                workspace.eta[0, k, row - starts[0]] += parameters[level * predictor_count + k]


@jit_internal
def _find_effect_modes(
    problem: Problem, workspace: Workspace, parameters: Floats, first_group: int, starts: Ints
) -> float:
    """Move a block's random effects to their modes. Return their maximum posterior SD."""
    block, predictor_count, group_count = workspace.block, problem.predictor_count, starts.size - 1
    size, best_values = predictor_count * group_count, block.scalars[0, :group_count]
    values, decrements = block.scalars[1, :group_count], block.scalars[2, :group_count]
    modes, last_steps, steps = block.vectors[0, :size], block.vectors[1], block.vectors[2, :size]
    fill(best_values, -math.inf)
    for k in range(predictor_count):
        for group in range(group_count):
            # If the initial value overflows, step halving backtracks towards zero.
            modes[k * group_count + group] = last_steps[k * group_count + group] = (
                workspace.effects[first_group + group, k]
            )
    for iteration in range(200):
        compute_log_integrand(
            problem, workspace, parameters, starts, modes, workspace.out[0], values
        )
        factorize_effect_hessians(problem, workspace, starts)
        for k in range(predictor_count):
            sum_by_group(problem, starts, workspace.out[0, 1 + k], steps[get_slice(k, group_count)])
        axpy(-(workspace.group_sds[0] ** -2), modes, steps)
        solve_lower_by_group(workspace, group_count, steps)
        fill(decrements, 0.0)
        for k in range(predictor_count):
            add_product(
                1.0, steps[get_slice(k, group_count)], steps[get_slice(k, group_count)], decrements
            )
        solve_upper_by_group(workspace, group_count, steps)
        converged, max_sd = True, 0.0
        for group in range(group_count):
            if values[group] > best_values[group] - 1e-6 * (1 + abs(values[group])):
                best_values[group], max_step, max_mode = values[group], 1e-300, 0.0
                converged &= decrements[group] < _MODE_TOLERANCE**2 * (1 + iteration // 10)
                for k in range(predictor_count):
                    max_step = max(max_step, abs(steps[k * group_count + group]))
                    max_mode = max(max_mode, abs(modes[k * group_count + group]))
                    max_sd = max(max_sd, block.factors[k, k, group])
                step_scale = min(1.0, (_MAX_STEP * (1 + iteration) + max_mode) / max_step)
                for index in range(group, size, group_count):
                    last_steps[index] = step_scale * steps[index]
                    modes[index] += last_steps[index]
            else:
                converged = False
                for index in range(group, size, group_count):
                    last_steps[index] /= 2
                    modes[index] -= last_steps[index]
        if converged:
            break
    for k in range(predictor_count):
        for group in range(group_count):
            workspace.effects[first_group + group, k] = (
                modes[k * group_count + group] if converged else 0.0
            )
    return max_sd if converged else math.nan


@jit_internal
def _evaluate_nodes(
    problem: Problem, workspace: Workspace, parameters: Floats, starts: Ints, rule: int
) -> int:
    """Run the kernel at each node of `rule`, and store each group's effect and log weight."""
    groups, block, group_count = problem.groups, workspace.block, starts.size - 1
    first_node, size = groups.rule_starts[rule], problem.predictor_count * group_count
    node_count: int = groups.rule_starts[rule + 1] - first_node
    for q in range(node_count):
        effects, log_weights = (
            block.node_effects[get_slice(q, size)],
            block.node_weights[get_slice(q, group_count)],
        )
        for k in range(problem.predictor_count):
            fill(effects[get_slice(k, group_count)], groups.rule_nodes[first_node + q, k])
        solve_upper_by_group(workspace, group_count, effects)
        axpy(1.0, block.vectors[0, :size], effects)
        compute_log_integrand(
            problem, workspace, parameters, starts, effects, workspace.out[1 + q], log_weights
        )
        log_weight = groups.rule_log_weights[first_node + q]
        for group in range(group_count):
            log_weights[group] += log_weight
    return node_count


@jit_internal
def _normalize_node_weights(
    problem: Problem, workspace: Workspace, node_count: int, log_integrals: Floats
) -> None:
    """Convert log weights to node probabilities by group, and write `log_integrals`."""
    block, group_count = workspace.block, log_integrals.size
    totals, retained_totals = block.scalars[1, :group_count], block.scalars[2, :group_count]
    fill(log_integrals, -math.inf)
    fill(totals, 0.0)
    fill(retained_totals, 0.0)
    for q in range(node_count):
        log_weights = block.node_weights[get_slice(q, group_count)]
        for group in range(group_count):
            log_integrals[group] = max(log_integrals[group], log_weights[group])
    for q in range(node_count):
        axpy(-1.0, log_integrals, block.node_weights[get_slice(q, group_count)])
    weights = block.node_weights[: node_count * group_count]
    for index in range(weights.size):
        weights[index] = exp(weights[index])
    for q in range(node_count):
        node_weights = weights[get_slice(q, group_count)]
        for group in range(group_count):
            totals[group] += node_weights[group]
            node_weights[group] = (
                node_weights[group] if node_weights[group] > _MIN_NODE_WEIGHT else 0.0
            )
            retained_totals[group] += node_weights[group]
    for group in range(group_count):
        for k in range(problem.predictor_count):
            totals[group] *= block.factors[k, k, group] / workspace.group_sds[0]
        log_integrals[group] += math.log(totals[group])
        retained_totals[group] = 1 / retained_totals[group]
    for q in range(node_count):
        multiply(weights[get_slice(q, group_count)], retained_totals)
