"""Local scores conditional on the random-effect SDs, which a chain samples, not marginalises.

The integral needs about 10 mode searches for one grouping, and 100 for two. A parent can explain
much of an SD, so one value does not suit all parent sets. DAG updates therefore condition on the
ratio of the SD to a reference SD: the RMS of the random effects in a low-precision fit of each set.
"""

import numpy as np

from bnppl.nodes.laplace.evidence import select_columns
from bnppl.nodes.laplace.group_sd_quadrature import compute_evidence
from bnppl.nodes.laplace.linalg import copy, dot, fill
from bnppl.nodes.laplace.problem import CURRENT, MODE_ONLY, Problem, Workspace
from bnppl.nodes.laplace.workspace import allocate_workspace
from bnppl.nodes.node_model import GroupSdState
from bnppl.utils.categorical import sample_categorical
from bnppl.utils.jit import jit
from bnppl.utils.struct_pointer import get_struct_pointer
from bnppl.utils.typing import Floats, Ints, ParentSets

_REFERENCE_TOLERANCE = 1.0
_MIN_REFERENCE_SD = 0.1  # as a proportion of the prior's scale
_GRID_SIZE = 4
_MAX_STEP = 2.0


def score_at_group_sds(
    problem: Problem, prior_scale: float, sets: ParentSets, state: GroupSdState | None
) -> tuple[Floats, Floats]:
    """Resample the SDs of the current set. Score all sets at that ratio, or at 1 without `state`.

    Return the scores plus the log prior of the SDs, and the log SDs with dims (set, grouping).
    `prior_scale` is the scale of that prior.
    """
    sets = np.array(sets, dtype=np.int16, order="C")
    widths = np.append(np.diff(problem.column_starts), 0)
    workspace = allocate_workspace(problem, int(widths[sets].sum(axis=1).max()), sets.shape[1])
    low_precision = problem._replace(
        objective=MODE_ONLY, outer_correction=0, tolerance=_REFERENCE_TOLERANCE
    )
    modes = np.zeros((len(sets), len(workspace.gradient)))
    modes[:, problem.outer_effect_count :][:, : len(problem.initial_values)] = (
        problem.initial_values
    )
    _, mean_squares = _fit_parent_sets(
        low_precision, workspace, sets, np.full((len(sets), 2), prior_scale), modes
    )
    log_references = np.log(mean_squares + (_MIN_REFERENCE_SD * prior_scale) ** 2) / 2

    def score_rows(rows: Ints, log_sds: Floats) -> Floats:
        values, _ = _fit_parent_sets(problem, workspace, sets[rows], np.exp(log_sds), modes[rows])
        active = log_sds[:, : problem.grouping_count]
        constant, linear, rate, power, _ = problem.prior.group_sd
        return np.asarray(
            values + (constant + linear * active - rate * np.exp(power * active)).sum(1)
        )

    if state:
        current, log_group_sds, rng = state
        shift = np.nan_to_num(log_group_sds - log_references[current])
        group_counts = (
            len(workspace.effects) + len(problem.moments.sizes),
            problem.outer_effect_count // problem.predictor_count,
        )
        for grouping in range(problem.grouping_count):
            # An evenly spaced grid that contains the current value at a uniform random index.
            step_size = np.exp(rng.uniform(-np.log(group_counts[grouping]) / 2, np.log(_MAX_STEP)))
            shifts = np.tile(shift, (_GRID_SIZE, 1))
            shifts[:, grouping] += step_size * (np.arange(_GRID_SIZE) - rng.integers(_GRID_SIZE))
            log_weights = score_rows(np.full(_GRID_SIZE, current), log_references[current] + shifts)
            [selected] = sample_categorical(log_weights[:, None], rng)
            shift = shifts[selected] if selected >= 0 else shift
        log_references += shift
    return score_rows(np.arange(len(sets)), log_references), log_references


def _fit_parent_sets(
    problem: Problem, workspace: Workspace, sets: ParentSets, group_sds: Floats, modes: Floats
) -> tuple[Floats, Floats]:
    """Optimise each row of `modes` in place. Return the scores and the effects' mean squares."""
    scores, mean_squares = np.empty(len(sets)), np.empty((len(sets), 2))
    _run_fit_loop(problem, workspace, sets, group_sds, modes, scores, mean_squares)
    return scores, mean_squares


@jit(_nrt=False)
def _run_fit_loop(
    problem: Problem,
    workspace: Workspace,
    sets: ParentSets,
    group_sds: Floats,
    modes: Floats,
    scores: Floats,
    mean_squares: Floats,
) -> None:
    problem_ptr, workspace_ptr = get_struct_pointer(problem), get_struct_pointer(workspace)
    statistics, outer_count = problem.moments, problem.outer_effect_count
    for row in range(len(sets)):
        _, size = select_columns(problem_ptr, workspace_ptr, sets[row])
        parameters = workspace.vectors[CURRENT, :size]
        copy(modes[row, :size], parameters)
        copy(group_sds[row], workspace.group_sds)
        # Reset, so that a reference SD does not depend on the other sets.
        for group in range(len(workspace.effects)):
            fill(workspace.effects[group], 0.0)
        scores[row] = compute_evidence(problem_ptr, workspace_ptr, parameters, 0)
        copy(parameters, modes[row, :size])
        total = 0.0
        for group in range(len(workspace.effects)):
            total += dot(workspace.effects[group], workspace.effects[group])
        for group in range(statistics.sizes.size):
            residual = statistics.response_means[group]
            for term in range(size - 1):
                residual -= (
                    statistics.column_means[workspace.active_columns[term], group]
                    * parameters[1 + term]
                )
            total += residual * residual
        mean_squares[row, 0] = total / (workspace.effects.size + statistics.sizes.size)
        mean_squares[row, 1] = dot(parameters[:outer_count], parameters[:outer_count]) / max(
            outer_count, 1
        )
