"""Newton's method on a node's log posterior, conditional on its random-effect SDs."""

import math

from bnppl.nodes.laplace.linalg import (
    axpy,
    copy,
    dot,
    factorize_cholesky,
    fill,
    solve_lower_triangular,
    solve_upper_triangular,
)
from bnppl.nodes.laplace.problem import (
    MAXIMUM_LIKELIHOOD,
    STEP,
    TRIAL,
    UNCORRECTED_LAPLACE,
    Problem,
    Workspace,
    evaluate_log_prior,
)
from bnppl.utils.jit import call_at, jit_internal
from bnppl.utils.typing import Floats

NO_FIXED_INDEX = -1
_MAX_ITERATIONS = 600
_MAX_STALLED_ITERATIONS = 25  # after this many, rounding error is assumed to prevent convergence
_MAX_TOLERANCE = 1e-3
_MAX_AUXILIARY_STEP = 1.5
_MAX_DECREASE = 0.02  # allowed per step, since quadrature adds noise to the values
_ARMIJO_CONSTANT = 0.01  # minimum proportion of the increase that the gradient predicts
_RIDGE_PRECISION = 1e-12  # keeps a maximum likelihood finite under separation


@jit_internal
def compute_log_posterior(problem: Problem, workspace: Workspace, parameters: Floats) -> float:
    """Return the log posterior, and write its gradient and Hessian to `workspace`.

    Normal priors omit their powers of 2 pi, which cancel in the Laplace approximation.
    """
    size, gradient, hessian, prior = (
        parameters.size,
        workspace.gradient,
        workspace.hessian,
        problem.prior,
    )
    fill(gradient[:size], 0.0)
    for j in range(size):
        fill(hessian[j, j:size], 0.0)
    total = call_at(problem.likelihood, (problem, workspace, parameters))
    auxiliary_start = problem.outer_effect_count
    intercept_start = auxiliary_start + problem.auxiliary_count
    if auxiliary_start:
        total += _add_normal_prior(
            workspace, parameters, 0, auxiliary_start, 0.0, workspace.group_sds[1]
        )
    if problem.objective == MAXIMUM_LIKELIHOOD:
        _add_normal_prior(workspace, parameters, auxiliary_start, size, 0.0, _RIDGE_PRECISION**-0.5)
        return total
    auxiliary, out = parameters[auxiliary_start:intercept_start], workspace.out[0]
    if prior.density:
        call_at(prior.density, (auxiliary, auxiliary, workspace.eta[0], auxiliary, out))
    for m in range(problem.auxiliary_count):
        j, prior_coefficients = auxiliary_start + m, prior.auxiliary[m]
        value, derivative, negative_hessian = evaluate_log_prior(prior_coefficients, auxiliary[m])
        if prior.density:
            value, derivative, negative_hessian = out[0, m], out[1, m], out[2, m]
        # Uncorrected Laplace uses the mode of the precision itself, without the log's Jacobian.
        jacobian = prior_coefficients[3] if problem.objective == UNCORRECTED_LAPLACE else 0.0
        total += value - jacobian * auxiliary[m]
        gradient[j] += derivative - jacobian
        hessian[j, j] += negative_hessian
    for k in range(problem.predictor_count):
        j, mean = intercept_start + k, prior.intercept_mean[k]
        total += _add_normal_prior(workspace, parameters, j, j + 1, mean, prior.intercept_sd)
    slope_start = intercept_start + problem.predictor_count
    return total + _add_normal_prior(workspace, parameters, slope_start, size, 0.0, prior.slope_sd)


@jit_internal
def _add_normal_prior(
    workspace: Workspace, parameters: Floats, start: int, stop: int, mean: float, sd: float
) -> float:
    total, precision = -(stop - start) * math.log(sd), 1 / (sd * sd)
    for j in range(start, stop):
        total -= precision * (parameters[j] - mean) ** 2 / 2
        workspace.gradient[j] -= precision * (parameters[j] - mean)
        workspace.hessian[j, j] += precision
    return total


@jit_internal
def find_mode(
    problem: Problem, workspace: Workspace, parameters: Floats, fixed_index: int, tolerance: float
) -> float:
    """Move `parameters`, except at `fixed_index`, to the mode, and return the log posterior.

    The Hessian's Cholesky factor is left in `workspace`. Return NaN if no mode was found.
    """
    size = parameters.size
    step, trial = workspace.vectors[STEP, :size], workspace.vectors[TRIAL, :size]
    copy(parameters, trial)
    value, best_value, decrement, step_size, last_improvement = -math.inf, -math.inf, 0.0, 1.0, 0
    for iteration in range(_MAX_ITERATIONS):
        trial_value = compute_log_posterior(problem, workspace, trial)
        threshold = (
            max(value + _ARMIJO_CONSTANT * step_size * decrement, best_value) - _MAX_DECREASE
        )
        if math.isfinite(trial_value) and trial_value > threshold:
            copy(trial, parameters)
            last_improvement = (
                iteration if trial_value > best_value + _MAX_DECREASE else last_improvement
            )
            value, best_value, step_size = trial_value, max(best_value, trial_value), 1.0
            decrement, is_concave = _compute_step(problem, workspace, step, fixed_index)
            if decrement < tolerance and (is_concave or problem.objective == MAXIMUM_LIKELIHOOD):
                axpy(1.0, step, parameters)
                return value + decrement / 2
            if iteration > _MAX_STALLED_ITERATIONS and tolerance < _MAX_TOLERANCE:
                tolerance *= 2
        elif iteration == 0:
            break
        else:
            step_size *= 0.5 if trial_value > value - 100 * step_size * decrement else 0.1
        # For far-from-normal random effects, the quadrature gradient may not vanish at the mode.
        if iteration > last_improvement + _MAX_STALLED_ITERATIONS and problem.groups.starts.size:
            return value
        copy(parameters, trial)
        axpy(step_size, step, trial)
    return math.nan


@jit_internal
def _compute_step(
    problem: Problem, workspace: Workspace, step: Floats, fixed_index: int
) -> tuple[float, bool]:
    """Write an ascent step. Return its squared decrement, and whether it is a pure Newton step."""
    size, factor = step.size, workspace.factor
    auxiliary_start = problem.outer_effect_count
    intercept_start = auxiliary_start + problem.auxiliary_count
    # Far from the mode, decouple the auxiliary parameters; if that fails, damp the diagonal.
    for attempt in range(40):
        for j in range(size):
            copy(workspace.hessian[j, j:size], factor[j, j:size])
            if attempt > 1:
                factor[j, j] += 4.0 ** (attempt - 4) * (abs(factor[j, j]) + 1e-3)
        copy(workspace.gradient[:size], step)
        if attempt > 0:
            for j in range(auxiliary_start, intercept_start):
                min_diagonal = abs(step[j]) / _MAX_AUXILIARY_STEP
                _decouple_parameter(factor, size, j, max(abs(factor[j, j]), min_diagonal))
        if fixed_index != NO_FIXED_INDEX:
            _decouple_parameter(factor, size, fixed_index, 1.0)
            step[fixed_index] = 0.0
        if not factorize_cholesky(factor, size):
            continue
        solve_lower_triangular(factor, step)
        decrement = dot(step, step)
        solve_upper_triangular(factor, step)
        max_step = 0.0
        for j in range(auxiliary_start, intercept_start):
            max_step = max(max_step, abs(step[j]))
        if attempt > 0 or max_step < _MAX_AUXILIARY_STEP:
            return decrement, attempt == 0
    fill(step, math.nan)
    return math.nan, False


@jit_internal
def _decouple_parameter(matrix: Floats, size: int, index: int, diagonal: float) -> None:
    for j in range(size):
        matrix[min(j, index), max(j, index)] = 0.0
    matrix[index, index] = diagonal
