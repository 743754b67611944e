"""The gradient and Hessian of a block of groups whose random effects are marginalised.

By Louis (1982), the negative Hessian is the rows' posterior mean less the gradient's variance. Each
random effect is reparameterised to shift with its conditional mode. That leaves the integral
unchanged but reduces the variance, so that few quadrature nodes suffice.

`workspace.block.gradients` has a row for each local parameter: a group's outer effects, the
auxiliary parameters and the coefficients. A row consists of slots with one value per group: the
mode's derivative for each predictor; the mean gradient; and the gradient at each node. The dot
product of two rows, weighted by `workspace.block.slot_weights`, is subtracted from the Hessian.
"""

from numba import uint64

from bnppl.families.kernels import get_hessian_row
from bnppl.nodes.laplace.blocks import (
    compute_group_dots,
    factorize_effect_hessians,
    get_group_rows,
    get_slice,
    solve_lower_by_group,
    sum_by_group,
)
from bnppl.nodes.laplace.linalg import add_product, copy, dot, fill, multiply
from bnppl.nodes.laplace.problem import Problem, Workspace
from bnppl.nodes.laplace.rows import add_derivatives, sum_values
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats, Ints

_GRADIENT = -1


@jit_internal
def add_block_derivatives(
    problem: Problem,
    workspace: Workspace,
    parameter_count: int,
    first_group: int,
    starts: Ints,
    node_count: int,
) -> None:
    block, predictor_count, group_count = workspace.block, problem.predictor_count, starts.size - 1
    level_count = 0
    for group in range(
        first_group, min(first_group + group_count, problem.groups.outer_starts.size)
    ):
        level_count = max(
            level_count, problem.groups.outer_starts[group + 1] - problem.groups.outer_starts[group]
        )
    gradients = block.gradients[
        : level_count * predictor_count + parameter_count - problem.outer_effect_count
    ]
    _average_hessians(problem, workspace, starts, node_count)
    add_derivatives(problem, workspace, parameter_count, starts[0], starts[-1], workspace.out[0])
    factorize_effect_hessians(problem, workspace, starts)
    for k in range(predictor_count):
        _project_derivatives(
            problem, workspace, starts, level_count, workspace.out[0], k, gradients, k
        )
    for a in range(gradients.shape[0]):
        solve_lower_by_group(workspace, group_count, gradients[a])
        fill(gradients[a, get_slice(predictor_count, group_count)], 0.0)
    fill(block.slot_weights[: predictor_count * group_count], 1.0)
    fill(block.slot_weights[get_slice(predictor_count, group_count)], -1.0)
    slot_count = predictor_count + 1
    for q in range(node_count):
        if sum_values(block.node_weights[get_slice(q, group_count)]):
            _project_derivatives(
                problem,
                workspace,
                starts,
                level_count,
                workspace.out[1 + q],
                _GRADIENT,
                gradients,
                slot_count,
            )
            _adjust_for_mode_shift(
                problem,
                workspace,
                group_count,
                level_count * predictor_count + problem.auxiliary_count,
                q,
                gradients,
                slot_count,
            )
            slot_count += 1
    weighted = block.gradients[-1, : slot_count * group_count]
    for a in range(level_count * predictor_count, gradients.shape[0]):
        index = problem.outer_effect_count + a - level_count * predictor_count
        workspace.gradient[index] += sum_values(
            gradients[a, get_slice(predictor_count, group_count)]
        )
        copy(block.slot_weights[: weighted.size], weighted)
        multiply(weighted, gradients[a])
        for b in range(a, gradients.shape[0]):
            workspace.hessian[index, index + b - a] -= dot(weighted, gradients[b])
    if level_count:
        _add_outer_derivatives(
            problem, workspace, first_group, group_count, level_count, gradients, slot_count
        )
        _add_outer_hessian(problem, workspace, parameter_count, first_group, starts)


@jit_internal
def _average_hessians(
    problem: Problem, workspace: Workspace, starts: Ints, node_count: int
) -> None:
    """Write each row's posterior mean Hessian to `workspace.out[0]`, and zero its gradient."""
    group_count, first_hessian_row = (
        starts.size - 1,
        1 + problem.predictor_count + problem.auxiliary_count,
    )
    for output_row in range(1, workspace.out.shape[1] - 3):
        fill(workspace.out[0, output_row, : starts[-1] - starts[0]], 0.0)
    for output_row in range(first_hessian_row, workspace.out.shape[1] - 3):
        mean = workspace.out[0, output_row]
        for q in range(node_count):
            values, weights = (
                workspace.out[1 + q, output_row],
                workspace.block.node_weights[get_slice(q, group_count)],
            )
            for group in range(group_count):
                weight = weights[group]
                if weight > 0:
                    for i in get_group_rows(starts, group):
                        mean[i] += weight * values[i]


@jit_internal
def _project_derivatives(
    problem: Problem,
    workspace: Workspace,
    starts: Ints,
    level_count: int,
    out: Floats,
    predictor: int,
    gradients: Floats,
    slot: int,
) -> None:
    """Sum the row gradients, or the Hessian entries of `predictor`, into `slot` of `gradients`."""
    predictor_count, auxiliary_count, group_count = (
        problem.predictor_count,
        problem.auxiliary_count,
        starts.size - 1,
    )
    intercept_index, offset = level_count * predictor_count + auxiliary_count, slot * group_count
    for k in range(predictor_count + auxiliary_count):
        output_row = (
            1 + k
            if predictor == _GRADIENT
            else get_hessian_row(predictor_count + auxiliary_count, predictor, k)
        )
        values = out[output_row]
        if k >= predictor_count:
            sum_by_group(
                problem, starts, values, gradients[(level_count - 1) * predictor_count + k, offset:]
            )
            continue
        for column_index in range((gradients.shape[0] - intercept_index) // predictor_count):
            column = problem.rows.design_matrix[workspace.active_columns[column_index], starts[0] :]
            compute_group_dots(
                starts,
                values,
                column,
                gradients[intercept_index + column_index * predictor_count + k, offset:],
            )
        if level_count == 1:
            copy(
                gradients[intercept_index + k, get_slice(slot, group_count)], gradients[k, offset:]
            )
        elif level_count:
            level_indices = problem.groups.outer_indices[starts[0] :]
            for level in range(level_count):
                fill(gradients[level * predictor_count + k, get_slice(slot, group_count)], 0.0)
            for group in range(group_count):
                for i in get_group_rows(starts, group):
                    gradients[level_indices[i] * predictor_count + k, offset + group] += values[i]


@jit_internal
def _adjust_for_mode_shift(
    problem: Problem,
    workspace: Workspace,
    group_count: int,
    intercept_index: int,
    node: int,
    gradients: Floats,
    slot: int,
) -> None:
    """Shift the effect at `node` with its mode, and add the resulting gradient to the mean."""
    block, predictor_count, precision = (
        workspace.block,
        problem.predictor_count,
        workspace.group_sds[0] ** -2,
    )
    effect_gradients = block.node_effects[get_slice(node, predictor_count * group_count)]
    weights = block.node_weights[get_slice(node, group_count)]
    copy(weights, block.slot_weights[get_slice(slot, group_count)])
    for k in range(predictor_count):
        effect_gradient, intercept_gradient = (
            effect_gradients[get_slice(k, group_count)],
            gradients[intercept_index + k, get_slice(slot, group_count)],
        )
        for group in range(group_count):
            effect_gradient[group] = intercept_gradient[group] - precision * effect_gradient[group]
    solve_lower_by_group(workspace, group_count, effect_gradients)
    for a in range(gradients.shape[0]):
        gradient, mean = (
            gradients[a, get_slice(slot, group_count)],
            gradients[a, get_slice(predictor_count, group_count)],
        )
        for k in range(predictor_count):
            add_product(
                -1.0,
                effect_gradients[get_slice(k, group_count)],
                gradients[a, get_slice(k, group_count)],
                gradient,
            )
        for group in range(group_count):
            gradient[group] = (
                gradient[group] if weights[group] else 0.0
            )  # dropped nodes may overflow
            mean[group] += weights[group] * gradient[group]


@jit_internal
def _add_outer_derivatives(
    problem: Problem,
    workspace: Workspace,
    first_group: int,
    group_count: int,
    level_count: int,
    gradients: Floats,
    slot_count: int,
) -> None:
    """Accumulate the rows of `gradients` that refer to a different outer effect in each group."""
    groups, predictor_count, weights = (
        problem.groups,
        problem.predictor_count,
        workspace.block.slot_weights,
    )
    for group in range(group_count):
        levels = groups.outer_levels[
            groups.outer_starts[first_group + group] : groups.outer_starts[first_group + group + 1]
        ]
        for a in range(levels.size * predictor_count):
            index = levels[a // predictor_count] * predictor_count + a % predictor_count
            workspace.gradient[index] += gradients[a, predictor_count * group_count + group]
            for b in range(a, gradients.shape[0]):
                if b >= level_count * predictor_count:
                    j = problem.outer_effect_count + b - level_count * predictor_count
                elif b < levels.size * predictor_count:
                    j = levels[b // predictor_count] * predictor_count + b % predictor_count
                else:
                    continue
                total = 0.0
                for slot in range(slot_count):
                    offset = uint64(slot * group_count + group)
                    total += weights[offset] * gradients[a, offset] * gradients[b, offset]
                workspace.hessian[index, j] -= total


@jit_internal
def _add_outer_hessian(
    problem: Problem, workspace: Workspace, parameter_count: int, first_group: int, starts: Ints
) -> None:
    groups, predictor_count, auxiliary_count = (
        problem.groups,
        problem.predictor_count,
        problem.auxiliary_count,
    )
    input_count, intercept_index = (
        predictor_count + auxiliary_count,
        problem.outer_effect_count + auxiliary_count,
    )
    for group in range(starts.size - 1):
        for row in range(starts[group], starts[group + 1]):
            base = (
                groups.outer_levels[
                    groups.outer_starts[first_group + group] + groups.outer_indices[row]
                ]
                * predictor_count
            )
            for k in range(predictor_count):
                hessian = workspace.hessian[base + k]
                for j in range(input_count):
                    value = workspace.out[0, get_hessian_row(input_count, k, j), row - starts[0]]
                    if j >= predictor_count:
                        hessian[problem.outer_effect_count + j - predictor_count] += value
                        continue
                    if j >= k:
                        hessian[base + j] += value
                    for column_index in range(
                        (parameter_count - intercept_index) // predictor_count
                    ):
                        column = problem.rows.design_matrix[workspace.active_columns[column_index]]
                        hessian[intercept_index + column_index * predictor_count + j] += (
                            value * column[row]
                        )
