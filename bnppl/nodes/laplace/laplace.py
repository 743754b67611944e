"""The Laplace approximation, with quadrature over the parameters for which it is inaccurate."""

import math

from bnppl.nodes.laplace.linalg import (
    axpy,
    copy,
    fill,
    solve_lower_triangular,
    solve_upper_triangular,
    sum_log_diagonal,
)
from bnppl.nodes.laplace.newton import NO_FIXED_INDEX, find_mode
from bnppl.nodes.laplace.problem import (
    DIRECTIONS,
    EVIDENCE,
    MAXIMUM_LIKELIHOOD,
    TEST_POINT,
    UNCORRECTED_LAPLACE,
    Problem,
    Workspace,
    evaluate_log_prior,
)
from bnppl.nodes.laplace.second_order_laplace import compute_second_order_term, has_few_events
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_HALF_LOG_TAU = math.log(math.tau) / 2
_MIN_SCALED_SD = 0.15  # auxiliary SD times parameter count; the error is half its square
_NARROW_SD, _WIDE_SD = 0.1, 0.2
_TAIL_DEPTH = 5.0  # nats below the peak
_MAX_CUBIC_TERM = 0.2
_INTEGRATION_RANGE = 7.0
_MAX_STEP_SIZE = 0.7
_LOW_PRECISION_TOLERANCE = 0.3
_MIN_ROOT_PRECISION = 0.7  # as a proportion of the prior's


@jit_internal
def find_joint_mode(problem: Problem, workspace: Workspace, parameters: Floats) -> float:
    """Call `find_mode` with no parameter fixed."""
    value = find_mode(problem, workspace, parameters, NO_FIXED_INDEX, problem.tolerance)
    # Without log-concavity, an outer effect's Laplace SD can exceed its prior SD.
    for j in range(problem.outer_effect_count):
        workspace.factor[j, j] = max(
            workspace.factor[j, j], _MIN_ROOT_PRECISION / workspace.group_sds[1]
        )
    return value


@jit_internal
def compute_conditional_evidence(
    problem: Problem, workspace: Workspace, parameters: Floats
) -> float:
    """Integrate or maximise over all but the random-effect SDs. Set `parameters` to the mode."""
    parameter_count, auxiliary_start = parameters.size, problem.outer_effect_count
    value = find_joint_mode(problem, workspace, parameters)
    if math.isnan(value):
        return value
    if problem.objective == MAXIMUM_LIKELIHOOD:
        return value - sum_log_diagonal(workspace.factor, auxiliary_start)
    value -= sum_log_diagonal(workspace.factor, parameter_count)
    total = value + problem.auxiliary_count * _HALF_LOG_TAU
    for m in range(problem.auxiliary_count):
        direction = workspace.vectors[DIRECTIONS + m, :parameter_count]
        fill(direction, 0.0)
        direction[auxiliary_start + m] = 1.0
        solve_lower_triangular(workspace.factor, direction)
        solve_upper_triangular(workspace.factor, direction)
    if problem.objective == UNCORRECTED_LAPLACE and problem.auxiliary_count:
        total += problem.prior.auxiliary[0, 3] * parameters[0]
    if problem.objective != EVIDENCE:
        return total
    is_sparse = problem.rows.kernel != 0 and problem.groups.starts.size == 0
    is_sparse = is_sparse and has_few_events(problem, workspace, parameter_count)
    for m in range(problem.auxiliary_count):
        total += _compute_auxiliary_correction(problem, workspace, parameters, m, value)
    return total + compute_second_order_term(problem, workspace, parameters) if is_sparse else total


@jit_internal
def _compute_auxiliary_correction(
    problem: Problem, workspace: Workspace, mode: Floats, auxiliary_index: int, log_evidence: float
) -> float:
    """Return the log ratio of the trapezoid rule over an auxiliary parameter to Laplace's value.

    Such posteriors are often skewed: that of a dispersion near zero has a long, flat tail.
    """
    index = problem.outer_effect_count + auxiliary_index
    sd = math.sqrt(workspace.vectors[DIRECTIONS + auxiliary_index, index])
    if sd * mode.size < _MIN_SCALED_SD:
        return 0.0
    step_size, log_peak = min(1.2 * sd, _MAX_STEP_SIZE), log_evidence - math.log(sd)
    if sd > _WIDE_SD:
        area = _integrate_near_zero(problem, workspace, mode, auxiliary_index, sd, log_peak)
        if area > 0:
            return math.log(area / sd) - _HALF_LOG_TAU
    right = _compute_log_marginal(problem, workspace, mode, auxiliary_index, step_size) - log_peak
    if sd < _NARROW_SD:
        # A narrow posterior is normal, but tilted by the other parameters' log determinant.
        return (right * sd / step_size + step_size / sd / 2) ** 2 / 2
    left = _compute_log_marginal(problem, workspace, mode, auxiliary_index, -step_size) - log_peak
    total = 1.0
    for sign in (-1, 1):
        current, difference = (right, -left) if sign > 0 else (left, -right)
        previous = 0.0
        for step_count in range(2, 60):
            total += math.exp(current)
            second_difference, difference = current - previous - difference, current - previous
            if difference < 0:
                # Extrapolate the tail geometrically, and stop if the estimated error is small.
                tail = math.exp(current) / math.expm1(-difference)
                if tail * min(1.0, abs(second_difference) / difference**2) < 0.05 * total:
                    total += tail * math.exp(min(second_difference, 0.0) / 2)
                    break
            previous = current
            current = (
                _compute_log_marginal(
                    problem, workspace, mode, auxiliary_index, sign * step_count * step_size
                )
                - log_peak
            )
    return math.log(total * step_size / sd) - _HALF_LOG_TAU


@jit_internal
def _integrate_near_zero(
    problem: Problem,
    workspace: Workspace,
    mode: Floats,
    auxiliary_index: int,
    sd: float,
    log_peak: float,
) -> float:
    """Return an auxiliary posterior's integral relative to its peak from one evaluation, or 0.

    Near zero, the log likelihood of a dispersion is nearly quadratic in its square. The mode
    determines that quadratic, and a point in the tail a cubic term, which must be small.
    """
    prior_coefficients, center = (
        problem.prior.auxiliary[auxiliary_index],
        mode[problem.outer_effect_count + auxiliary_index],
    )
    log_prior, gradient, negative_hessian = evaluate_log_prior(prior_coefficients, center)
    linear, quadratic = -gradient / 2, (negative_hessian - sd**-2 + 2 * gradient) / 8
    if not (
        prior_coefficients[1] == prior_coefficients[3] == 1 and quadratic < 0
    ):  # the prior must be exponential
        return 0.0
    max_growth = (linear + math.sqrt(linear**2 - 4 * quadratic * _TAIL_DEPTH)) / (-2 * quadratic)
    end = math.log1p(max_growth) / 2
    residual = (
        _compute_log_marginal(problem, workspace, mode, auxiliary_index, end)
        - log_peak
        + _TAIL_DEPTH
    )
    residual -= evaluate_log_prior(prior_coefficients, center + end)[0] - log_prior
    if not abs(residual) < min(_MAX_CUBIC_TERM * max_growth**3, _TAIL_DEPTH / 4):
        return 0.0
    area, width = 0.0, min(sd, _MAX_STEP_SIZE / 2)
    for step in range(int(_INTEGRATION_RANGE / width)):
        shift = end - step * width
        growth = math.expm1(2 * shift)
        log_density = growth * (linear + growth * (quadratic + growth * residual / max_growth**3))
        area += width * math.exp(
            log_density + evaluate_log_prior(prior_coefficients, center + shift)[0] - log_prior
        )
    return area


@jit_internal
def _compute_log_marginal(
    problem: Problem, workspace: Workspace, mode: Floats, auxiliary_index: int, shift: float
) -> float:
    """Return the Laplace integral over the other parameters, with one moved by `shift`."""
    parameter_count, index = mode.size, problem.outer_effect_count + auxiliary_index
    point, direction = (
        workspace.vectors[TEST_POINT, :parameter_count],
        workspace.vectors[DIRECTIONS + auxiliary_index, :parameter_count],
    )
    copy(mode, point)
    axpy(shift / direction[index], direction, point)
    value = find_mode(problem, workspace, point, index, _LOW_PRECISION_TOLERANCE)
    return value - sum_log_diagonal(workspace.factor, parameter_count)
