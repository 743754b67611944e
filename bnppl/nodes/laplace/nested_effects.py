"""Quadrature over the outer random effects of a nested design, where Laplace is inaccurate."""

import math

import numpy as np

from bnppl.nodes.laplace.laplace import find_joint_mode
from bnppl.nodes.laplace.linalg import axpy, copy, dot, fill, solve_lower_triangular
from bnppl.nodes.laplace.newton import compute_log_posterior
from bnppl.nodes.laplace.problem import EVIDENCE, SCRATCH, STEP, TEST_POINT, Problem, Workspace
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_MAX_CORRECTION_PER_EFFECT = 0.5

# Rows of `workspace.outer_values`. `clusters` writes the first.
_LATEST, _AT_MODE, _RATIO, _SD = range(4)
OUTER_ROW_COUNT = 4
_OUTER_NODES, _OUTER_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_OUTER_WEIGHTS /= _OUTER_WEIGHTS.sum()


@jit_internal
def compute_outer_correction(problem: Problem, workspace: Workspace, mode: Floats) -> float:
    """Return the Gauss-Hermite correction to Laplace for the outer effects of a nested design.

    They are independent given the coefficients, so one pass evaluates all of them. The mean
    gradient over the nodes measures how far their skewness shifts the coefficients.
    """
    if math.isnan(find_joint_mode(problem, workspace, mode)):
        return math.nan
    size, predictor_count, values = mode.size, problem.predictor_count, workspace.outer_values
    level_count, precision = (
        problem.outer_effect_count // predictor_count,
        workspace.group_sds[1] ** -2,
    )
    point, mean_gradient = workspace.vectors[TEST_POINT, :size], workspace.vectors[SCRATCH, :size]
    total = 0.0
    fill(mean_gradient, 0.0)
    for k in range(predictor_count):
        max_sd = 0.0
        for level in range(level_count):
            values[_SD, level] = (
                1 / workspace.factor[level * predictor_count + k, level * predictor_count + k]
            )
            max_sd = max(max_sd, values[_SD, level])
        if max_sd**2 * level_count < 0.05:
            continue
        compute_log_posterior(problem, workspace, mode)
        copy(values[_LATEST], values[_AT_MODE])
        fill(values[_RATIO], 0.0)
        predictor_gradient = workspace.vectors[STEP, :size]
        fill(predictor_gradient, 0.0)
        for q in range(_OUTER_NODES.size):
            node = _OUTER_NODES[q]
            copy(mode, point)
            for level in range(level_count):
                point[level * predictor_count + k] += node * values[_SD, level]
            compute_log_posterior(problem, workspace, point)
            axpy(_OUTER_WEIGHTS[q], workspace.gradient[:size], predictor_gradient)
            for level in range(level_count):
                j = level * predictor_count + k
                log_ratio = values[_LATEST, level] - values[_AT_MODE, level] + node**2 / 2
                log_ratio -= precision * (point[j] ** 2 - mode[j] ** 2) / 2
                values[_RATIO, level] += _OUTER_WEIGHTS[q] * math.exp(log_ratio)
        axpy(1.0, predictor_gradient, mean_gradient)
        for level in range(level_count):
            overlap = (
                predictor_gradient[level * predictor_count + k] * values[_SD, level]
            ) ** 2 / 2
            total += math.log(values[_RATIO, level]) - overlap
    solve_lower_triangular(workspace.factor, mean_gradient)
    total += dot(mean_gradient, mean_gradient) / 2
    for m in range(problem.auxiliary_count * (problem.objective == EVIDENCE)):
        # The quadrature over an auxiliary parameter already includes its contribution.
        fill(point, 0.0)
        point[problem.outer_effect_count + m] = 1.0
        solve_lower_triangular(workspace.factor, point)
        total -= dot(point, mean_gradient) ** 2 / dot(point, point) / 2
    # Beyond this bound the expansion is invalid, and the uncorrected value is more accurate.
    return total if abs(total) < _MAX_CORRECTION_PER_EFFECT * problem.outer_effect_count else 0.0
