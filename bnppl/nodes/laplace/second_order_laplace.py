"""The second-order Laplace term, for regressions with few events per coefficient."""

from bnppl.nodes.laplace.linalg import (
    axpy,
    copy,
    factorize_cholesky,
    fill,
    solve_lower_triangular,
    solve_upper_triangular,
)
from bnppl.nodes.laplace.newton import compute_log_posterior
from bnppl.nodes.laplace.problem import SCRATCH, TEST_POINT, Problem, Workspace
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

# The first-order error is about 0.05 times the squared coefficient count divided by the
# intercept's information. Below this ratio, the second-order term is skipped.
_MIN_ERROR_RATIO = 1.5
_MAX_COEFFICIENTS = 60
_STEP_SIZE = 1e-3


@jit_internal
def has_few_events(problem: Problem, workspace: Workspace, parameter_count: int) -> bool:
    """Return whether the second-order term is needed, from the mode's Hessian in `workspace`."""
    coefficient_count, information = parameter_count - problem.auxiliary_count, 0.0
    for j in range(problem.auxiliary_count, problem.auxiliary_count + problem.predictor_count):
        information += workspace.hessian[j, j]
    return (
        coefficient_count <= _MAX_COEFFICIENTS
        and coefficient_count * coefficient_count > _MIN_ERROR_RATIO * information
    )


@jit_internal
def compute_second_order_term(problem: Problem, workspace: Workspace, mode: Floats) -> float:
    """Return the coefficients' term, from finite differences of the Hessian on whitened axes.

    It does not depend on the choice of axes. See Shun and McCullagh (1995), JRSS B 57, 749-760.
    """
    start, coefficient_count = problem.auxiliary_count, mode.size - problem.auxiliary_count
    point, axis = (
        workspace.vectors[TEST_POINT, : mode.size],
        workspace.vectors[SCRATCH, :coefficient_count],
    )
    compute_log_posterior(problem, workspace, mode)
    for j in range(coefficient_count):
        copy(workspace.hessian[start + j, start + j : mode.size], workspace.factor[j, j:])
    if not factorize_cholesky(workspace.factor, coefficient_count):
        return 0.0
    third_order, fourth_order = 0.0, 0.0
    for a in range(coefficient_count):
        fill(axis, 0.0)
        axis[a] = _STEP_SIZE
        solve_upper_triangular(workspace.factor, axis)
        for sign_index in range(2):
            copy(mode, point)
            axpy(1.0 - 2 * sign_index, axis, point[start:])
            compute_log_posterior(problem, workspace, point)
            _whiten_hessian(workspace, start, coefficient_count, workspace.whitened[sign_index])
        forward, backward, trace = workspace.whitened[0], workspace.whitened[1], 0.0
        for j in range(coefficient_count):
            trace += (forward[j, j] - backward[j, j]) / (2 * _STEP_SIZE)
            fourth_order += (forward[j, j] + backward[j, j] - 2) / (8 * _STEP_SIZE**2)
            for i in range(coefficient_count):
                third_order += ((forward[j, i] - backward[j, i]) / (2 * _STEP_SIZE)) ** 2 / 12
        third_order += trace * trace / 8
    # Under separation and a vague prior the series diverges, so damp the term towards zero.
    return (third_order - fourth_order) / (1 + (2 * third_order / coefficient_count) ** 4)


@jit_internal
def _whiten_hessian(
    workspace: Workspace, start: int, coefficient_count: int, target: Floats
) -> None:
    for j in range(coefficient_count):
        for i in range(coefficient_count):
            target[j, i] = workspace.hessian[start + min(i, j), start + max(i, j)]
        solve_lower_triangular(workspace.factor, target[j, :coefficient_count])
    for j in range(coefficient_count):
        for i in range(j):
            target[j, i], target[i, j] = target[i, j], target[j, i]
    for j in range(coefficient_count):
        solve_lower_triangular(workspace.factor, target[j, :coefficient_count])
