"""The joint log posterior of a regression node and its random effects, in NUTS coordinates.

It equals the density of the node's PyMC submodel but is evaluated by the family's row kernel, so
no node or data set needs its own compilation. `reparameterization` describes the coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from bnppl.families.kernels import MIN_BLOCK_WIDTH, count_kernel_rows
from bnppl.nodes.design_matrix import Design, encode_response, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.row_layout import build_row_layout
from bnppl.nodes.laplace.linalg import axpy, copy, dot, fill
from bnppl.nodes.laplace.problem import Prior, evaluate_log_prior
from bnppl.nodes.laplace.workspace import get_kernel_address
from bnppl.nodes.nuts.reparameterization import Coordinates
from bnppl.utils.jit import call_at, jit, jit_internal
from bnppl.utils.typing import Floats, Ints

_VALUE, _GRADIENT = range(2)
_PRECISION, _WEIGHTED_MEAN, _SD, _SHIFT = range(4)


class JointDensity(NamedTuple):
    """The linear parameters are the coefficients and then the effects, coarsest grouping first."""

    kernel: int
    prior: Prior
    matrix: Floats  # (column, row)
    data: Floats  # response, auxiliary column, offset and weight, by row
    has_auxiliary: bool
    effect_indices: Ints  # (grouping, row): index of the row's effect in `linear_params`
    mean: Floats
    cholesky: Floats
    softplus_scales: Floats
    groupings: Ints  # of each effect
    column_means: Floats  # (effect, linear parameter): means over the group's rows
    moments: Floats  # (_PRECISION to _SHIFT, predictor, effect)
    # Workspace. The first two arrays are indexed by _VALUE and _GRADIENT.
    global_params: Floats  # (2, coefficients, auxiliary parameters and SDs)
    linear_params: Floats  # (2, predictor, linear parameter)
    eta: Floats
    out: Floats


def build_joint_density(
    design: Design, template: NodeDraws, prior: Prior, coordinates: Coordinates
) -> JointDensity:
    """Assemble the arrays for the node and parent set of `template`."""
    variable, (_, column_count, predictor_count) = (
        design.model_data.variables[template.child],
        template.coefficients.shape,
    )
    layout = build_row_layout(design, variable)
    matrix = layout.matrix[
        [0, *get_column_indices(design, [*variable.covariates, *template.parents])]
    ]
    row_count = matrix.shape[1]
    y = encode_response(variable, design.standardizations[template.child], variable.column.values)
    y, auxiliary = variable.glm_family.prepare_data(y, variable.auxiliary_column)
    data = [
        v[layout.rows] if v.size else np.zeros(row_count) for v in (y, auxiliary, variable.offset)
    ]
    sizes = [len(group.weighted_mean) for group in coordinates.groups]
    effect_indices = np.empty((len(sizes), row_count), np.int64)
    groupings = np.empty(sum(sizes), np.int64)
    column_means = np.zeros((sum(sizes), column_count + sum(sizes[1:])))
    moments = np.zeros((4, predictor_count, sum(sizes)))
    for grouping, (index, group) in enumerate(
        zip(variable.grouping_indices, coordinates.groups, strict=True)
    ):
        block = slice(sum(sizes[grouping + 1 :]), sum(sizes[grouping:]))
        effect_indices[grouping] = (
            column_count + block.start + design.model_data.groupings[index].codes[layout.rows]
        )
        groupings[block], column_means[block, : group.column_means.shape[1]] = (
            grouping,
            group.column_means,
        )
        moments[_PRECISION, :, block], moments[_WEIGHTED_MEAN, :, block] = (
            group.precision.T,
            group.weighted_mean.T,
        )
    return JointDensity(
        kernel=get_kernel_address(variable.glm_family.kernel),
        prior=prior,
        matrix=matrix,
        data=np.array([*data, layout.weights if layout.weights.size else np.ones(row_count)]),
        has_auxiliary=bool(auxiliary.size),
        effect_indices=effect_indices,
        mean=coordinates.mean,
        cholesky=np.array(coordinates.cholesky, order="C"),
        softplus_scales=coordinates.softplus_scales,
        groupings=groupings,
        column_means=column_means,
        moments=moments,
        global_params=np.zeros((2, len(coordinates.mean))),
        linear_params=np.zeros((2, predictor_count, column_count + sum(sizes))),
        eta=np.empty((predictor_count, row_count)),
        out=np.empty(
            (
                count_kernel_rows(predictor_count + len(prior.auxiliary)),
                max(row_count, MIN_BLOCK_WIDTH),
            )
        ),
    )


def convert_to_draws(joint: JointDensity, points: Floats, template: NodeDraws) -> NodeDraws:
    """Convert `points`, with dims (draw, axis), to parameter draws."""
    global_params, linear_params = (
        np.empty((len(points), *v.shape[1:])) for v in (joint.global_params, joint.linear_params)
    )
    for draw, point in enumerate(points):
        _transform_point(joint, point)
        global_params[draw], linear_params[draw] = (
            joint.global_params[_VALUE],
            joint.linear_params[_VALUE],
        )
    coefficients, random_effects = np.split(linear_params.mT, [len(joint.matrix)], axis=1)
    auxiliary, group_sds = np.split(
        global_params[:, coefficients[0].size :], [template.auxiliary_parameters.shape[1]], axis=1
    )
    by_grouping = tuple(
        random_effects[:, joint.groupings == grouping]
        for grouping in range(len(joint.softplus_scales))
    )
    return NodeDraws(
        template.child, template.parents, coefficients, auxiliary, group_sds, by_grouping
    )


@jit(_nrt=False)
def run_leapfrog_step(
    joint: JointDensity, state: Floats, step_size: float, new_state: Floats
) -> tuple[float, float]:
    """Advance position, momentum and gradient by one step. Return the log density and energy."""
    position, momentum, gradient = new_state[0], new_state[1], new_state[2]
    copy(state[0], position)
    copy(state[1], momentum)
    axpy(step_size / 2, state[2], momentum)
    axpy(step_size, momentum, position)
    _transform_point(joint, position)
    fill(joint.global_params[_GRADIENT], 0.0)
    value = (
        _compute_log_likelihood(joint)
        + _compute_log_prior(joint)
        + _backpropagate_gradient(joint, position, gradient)
    )
    axpy(step_size / 2, gradient, momentum)
    return value, dot(momentum, momentum) / 2 - value


@jit(_nrt=False)
def _transform_point(joint: JointDensity, point: Floats) -> None:
    """Write the parameters that correspond to `point` into `joint`."""
    global_params, linear_params, moments = (
        joint.global_params[_VALUE],
        joint.linear_params[_VALUE],
        joint.moments,
    )
    predictor_count, column_count, sd_start = (
        len(linear_params),
        len(joint.matrix),
        global_params.size - joint.softplus_scales.size,
    )
    for j in range(global_params.size):
        global_params[j] = joint.mean[j] + dot(joint.cholesky[j], point)
    for grouping in range(joint.softplus_scales.size):
        # Unlike a log transform, softplus does not make the right tail of an SD's density steep.
        unconstrained = global_params[sd_start + grouping]
        ratio = max(unconstrained, 0.0) + math.log1p(math.exp(-abs(unconstrained)))
        global_params[sd_start + grouping] = joint.softplus_scales[grouping] * ratio
    for k in range(predictor_count):
        fill(linear_params[k], 0.0)
        for column in range(column_count):
            linear_params[k, column] = global_params[column * predictor_count + k]
        for e in range(joint.groupings.size):
            group_sd, precision = (
                global_params[sd_start + joint.groupings[e]],
                moments[_PRECISION, k, e],
            )
            sd = group_sd / math.sqrt(1 + precision * group_sd**2)
            shift = (
                sd
                * sd
                * (
                    moments[_WEIGHTED_MEAN, k, e]
                    - precision * dot(joint.column_means[e], linear_params[k])
                )
            )
            moments[_SD, k, e], moments[_SHIFT, k, e] = sd, shift
            linear_params[k, column_count + e] = (
                shift + sd * point[global_params.size + e * predictor_count + k]
            )


@jit_internal
def _compute_log_likelihood(joint: JointDensity) -> float:
    matrix, effect_indices, eta, out = joint.matrix, joint.effect_indices, joint.eta, joint.out
    linear_params, gradients, weights = (
        joint.linear_params[_VALUE],
        joint.linear_params[_GRADIENT],
        joint.data[3],
    )
    predictor_count, row_count = eta.shape
    auxiliary_start, auxiliary_count = len(matrix) * predictor_count, len(joint.prior.auxiliary)
    for k in range(predictor_count):
        copy(joint.data[2], eta[k])
        for column in range(len(matrix)):
            axpy(linear_params[k, column], matrix[column], eta[k])
        for grouping in range(len(effect_indices)):
            for i in range(row_count):
                eta[k, i] += linear_params[k, effect_indices[grouping, i]]
    auxiliary, parameters = (
        joint.data[1, : row_count * joint.has_auxiliary],
        joint.global_params[_VALUE, auxiliary_start:],
    )
    call_at(joint.kernel, (joint.data[0], auxiliary, eta, parameters[:auxiliary_count], out))
    for k in range(predictor_count):
        for i in range(row_count):
            out[1 + k, i] *= weights[i]
        fill(gradients[k], 0.0)
        for column in range(len(matrix)):
            gradients[k, column] = dot(matrix[column], out[1 + k])
        for grouping in range(len(effect_indices)):
            for i in range(row_count):
                gradients[k, effect_indices[grouping, i]] += out[1 + k, i]
    for m in range(auxiliary_count):
        joint.global_params[_GRADIENT, auxiliary_start + m] = dot(
            weights, out[1 + predictor_count + m]
        )
    return dot(weights, out[0])


@jit_internal
def _compute_log_prior(joint: JointDensity) -> float:
    """Return the log prior of the coefficients and auxiliary parameters, and add its gradient."""
    prior, linear_params, out, total = joint.prior, joint.linear_params, joint.out, 0.0
    for k in range(len(joint.eta)):
        for column in range(len(joint.matrix)):
            sd = prior.slope_sd if column else prior.intercept_sd
            z = (
                linear_params[_VALUE, k, column] - (0.0 if column else prior.intercept_mean[k])
            ) / sd
            total -= z * z / 2
            linear_params[_GRADIENT, k, column] -= z / sd
    auxiliary_start = len(joint.matrix) * len(joint.eta)
    auxiliary = joint.global_params[
        _VALUE, auxiliary_start : auxiliary_start + len(prior.auxiliary)
    ]
    if prior.density:
        call_at(prior.density, (auxiliary, auxiliary, joint.eta, auxiliary, out))
    for m in range(auxiliary.size):
        value, derivative, _ = evaluate_log_prior(prior.auxiliary[m], auxiliary[m])
        total += out[0, m] if prior.density else value
        joint.global_params[_GRADIENT, auxiliary_start + m] += (
            out[1, m] if prior.density else derivative
        )
    return total


@jit_internal
def _backpropagate_gradient(joint: JointDensity, point: Floats, gradient: Floats) -> float:
    """Write the gradient at `point`. Return the random effects' log prior plus log Jacobian."""
    global_params, gradients, linear_params = (
        joint.global_params[_VALUE],
        joint.global_params[_GRADIENT],
        joint.linear_params,
    )
    predictor_count, column_count, total = len(joint.eta), len(joint.matrix), 0.0
    sd_start = global_params.size - joint.softplus_scales.size  # gradients in the log SD
    for k in range(predictor_count):
        for e in range(joint.groupings.size - 1, -1, -1):
            j, axis = sd_start + joint.groupings[e], global_params.size + e * predictor_count + k
            sd, shift = joint.moments[_SD, k, e], joint.moments[_SHIFT, k, e]
            z, shrinkage = (
                linear_params[_VALUE, k, column_count + e] / global_params[j],
                sd / global_params[j],
            )
            total += math.log(shrinkage) - z * z / 2
            derivative = linear_params[_GRADIENT, k, column_count + e] - z / global_params[j]
            gradient[axis] = derivative * sd
            gradients[j] += (
                z * z - 1 + shrinkage**2 * (1 + derivative * (sd * point[axis] + 2 * shift))
            )
            multiplier = -derivative * sd * sd * joint.moments[_PRECISION, k, e]
            axpy(multiplier, joint.column_means[e], linear_params[_GRADIENT, k])
        for column in range(column_count):
            gradients[column * predictor_count + k] = linear_params[_GRADIENT, k, column]
    for j in range(sd_start, global_params.size):
        value, derivative, _ = evaluate_log_prior(joint.prior.group_sd, math.log(global_params[j]))
        ratio = global_params[j] / joint.softplus_scales[j - sd_start]
        jacobian = -math.expm1(-ratio) / ratio
        total += value + math.log(jacobian)
        gradients[j] = (gradients[j] + derivative - 1) * jacobian + math.exp(-ratio)
    fill(gradient[: global_params.size], 0.0)
    for j in range(global_params.size):
        axpy(gradients[j], joint.cholesky[j], gradient)
    return total
