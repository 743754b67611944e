"""The solver's entry point: the evidence of many parent sets of one node."""

import math

import numpy as np

from bnppl.nodes.laplace.group_sd_quadrature import compute_evidence
from bnppl.nodes.laplace.linalg import axpy, copy, dot, fill
from bnppl.nodes.laplace.problem import CURRENT, Problem, Workspace
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.struct_pointer import get_struct_pointer
from bnppl.utils.typing import Floats, ParentSets

_MAX_CACHED_DEPTH = 61
_MAX_MODE_SHIFT = 2.0


@jit(_nrt=False)
def score_parent_sets(
    problem: Problem, workspace: Workspace, parent_sets: ParentSets, scores: Floats
) -> None:
    """Write each parent set's score to `scores`, or NaN where no mode was found.

    In the order of `list_parent_sets`, each set is warm-started at the mode of the set without its
    last parent, plus the mode shift from that parent's latest addition to a set one smaller.
    """
    _score_with_warm_starts(
        get_struct_pointer(problem), get_struct_pointer(workspace), parent_sets, scores
    )


@jit_internal
def _score_with_warm_starts(
    problem: Problem, workspace: Workspace, parent_sets: ParentSets, scores: Floats
) -> None:
    valid_modes = 0  # bit d is set if modes[d] belongs to the first d parents of the current set
    for row in range(parent_sets.shape[0]):
        parents, prefix_length = parent_sets[row], 0
        while (
            row
            and prefix_length < parents.size
            and parents[prefix_length] == parent_sets[row - 1, prefix_length]
        ):
            prefix_length += 1
        valid_modes &= (2 << min(prefix_length, _MAX_CACHED_DEPTH)) - 1
        parent_count, parameter_count = select_columns(problem, workspace, parents)
        parameters = workspace.vectors[CURRENT, :parameter_count]
        has_subset = (
            0 < parent_count <= _MAX_CACHED_DEPTH and valid_modes >> (parent_count - 1) & 1 == 1
        )
        reset_parameters(problem, workspace, parameters)
        if has_subset:
            copy(workspace.modes[parent_count - 1, :parameter_count], parameters)
            _add_mode_shift(problem, workspace, parents[:parent_count], parameters)
        score = compute_evidence(problem, workspace, parameters, problem.grouping_count)
        if has_subset and math.isnan(score):
            reset_parameters(problem, workspace, parameters)
            score = compute_evidence(problem, workspace, parameters, problem.grouping_count)
        scores[row] = score
        fill(workspace.modes[parent_count], 0.0)
        copy(parameters, workspace.modes[parent_count])
        if parent_count <= _MAX_CACHED_DEPTH and not math.isnan(score):
            valid_modes |= 1 << parent_count
            if has_subset and workspace.mode_shifts.size:
                mode_shift = workspace.mode_shifts[parent_count - 1, parents[parent_count - 1]]
                copy(workspace.modes[parent_count], mode_shift)
                axpy(-1.0, workspace.modes[parent_count - 1], mode_shift)


@jit_internal
def _add_mode_shift(
    problem: Problem, workspace: Workspace, parents: np.ndarray, parameters: Floats
) -> None:
    if parents.size < 2 or not workspace.mode_shifts.size:
        return
    starts, last, previous = problem.column_starts, parents[-1], parents[-2]
    added_count = (starts[last + 1] - starts[last]) * problem.predictor_count
    shared_count = (
        parameters.size
        - added_count
        - (starts[previous + 1] - starts[previous]) * problem.predictor_count
    )
    mode_shift = workspace.mode_shifts[parents.size - 2, last]
    # Large shifts come from separation, and are not additive.
    if dot(mode_shift, mode_shift) < _MAX_MODE_SHIFT**2:
        axpy(1.0, mode_shift[:shared_count], parameters)
        copy(
            mode_shift[shared_count : shared_count + added_count],
            parameters[parameters.size - added_count :],
        )


@jit_internal
def select_columns(problem: Problem, workspace: Workspace, parents: np.ndarray) -> tuple[int, int]:
    """Set `workspace.active_columns` for `parents`. Return the parent and parameter counts."""
    column_count, parent_count = problem.fixed_columns.size, 0
    for j in range(column_count):
        workspace.active_columns[j] = problem.fixed_columns[j]
    while parent_count < parents.size and parents[parent_count] >= 0:
        parent = parents[parent_count]
        for column_index in range(problem.column_starts[parent], problem.column_starts[parent + 1]):
            workspace.active_columns[column_count] = column_index
            column_count += 1
        parent_count += 1
    return (
        parent_count,
        problem.outer_effect_count
        + problem.auxiliary_count
        + column_count * problem.predictor_count,
    )


@jit_internal
def reset_parameters(problem: Problem, workspace: Workspace, parameters: Floats) -> None:
    fill(parameters, 0.0)
    copy(problem.initial_values, parameters[problem.outer_effect_count :])
    for group in range(workspace.effects.shape[0]):
        fill(workspace.effects[group], 0.0)
