"""A regression's linear predictor, and its distribution given that predictor."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from bnppl.families.contrasts import build_contrasts
from bnppl.families.kernels import MIN_BLOCK_WIDTH, count_kernel_rows, list_hessian_rows
from bnppl.families.priors import constrain_value
from bnppl.nodes.design_matrix import (
    ALL_ROWS,
    Design,
    Rows,
    compute_log_jacobian,
    encode_parent,
    encode_response,
    get_auxiliary_indices,
    has_contrasts,
)
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.laplace.workspace import get_kernel_address
from bnppl.nodes.model_data import Variable, select_likelihood_rows
from bnppl.nodes.terms.evaluation import compute_term_predictor, count_term_columns
from bnppl.utils.jit import call_at, jit
from bnppl.utils.typing import Floats


def compute_linear_predictor(
    design: Design, draws: NodeDraws, values: Values, rows: Rows = ALL_ROWS, xp: ModuleType = np
) -> Any:
    """Return standardised predictors without random effects, with dims (draw, row, predictor).

    `xp` is NumPy, or PyTensor's tensor module if the coefficients and `values` are tensors.
    """
    variables, coefficients = design.model_data.variables, draws.coefficients
    variable, start = variables[draws.child], 1
    eta = xp.repeat(coefficients[:, :1], len(design.matrix[0, rows]), axis=1)
    if variable.offset.size:
        eta += variable.offset[rows, None]
    for index in (*variable.covariates, *draws.parents):
        first, last = design.column_starts[index : index + 2]
        slopes = coefficients[:, start : (start := start + int(last - first))]
        if index >= len(variables):  # a block from `append_columns`
            eta += design.matrix[first:last, rows].T @ slopes
            continue
        encode = partial(encode_parent, variables[index], design.standardizations[index])
        if not has_contrasts(variables[index]):
            eta += encode(values[index], rows, xp) * slopes
        elif xp is np:
            # A lookup is faster than a product. The last entry represents a missing value.
            levels = np.append(np.arange(len(variables[index].column.levels)), np.nan)
            level_indices = np.fmin(values[index], len(levels) - 1).astype(np.int64)
            level_indices = level_indices + len(levels) * np.arange(len(eta))[:, None]
            eta += (encode(levels) @ slopes).reshape(-1, eta.shape[2]).take(level_indices, axis=0)
        else:
            eta += xp.dot(encode(values[index], rows, xp), slopes[0])
    for term in draws.terms:
        slopes = coefficients[:, start : (start := start + count_term_columns(design, term))]
        eta += compute_term_predictor(design, term, slopes, values, rows, xp)
    return eta


def convert_predictor(design: Design, child: int, eta: Any) -> Any:
    """Convert standardised predictors to the `eta` that the family's functions take."""
    variable, standardization = design.model_data.variables[child], design.standardizations[child]
    eta = standardization.response_location + standardization.response_scale * eta
    if variable.family.is_nominal:
        return eta @ build_contrasts(len(variable.column.levels)).T
    return eta[..., 0]


def build_glm_conditional(
    design: Design, draws: NodeDraws, values: Values, random_effects: Floats | float, rows: Rows
) -> Conditional:
    variable = design.model_data.variables[draws.child]
    family, standardization = variable.glm_family, design.standardizations[draws.child]
    eta = compute_linear_predictor(design, draws, values, rows) + random_effects
    auxiliary_column = variable.auxiliary_column
    auxiliary_column = auxiliary_column[rows] if auxiliary_column.size else auxiliary_column

    def call_family(function: Callable[..., Floats], *arguments: object) -> Floats:
        parameters = {
            name: value[:, None]
            for name, value in transform_auxiliary_parameters(design, draws).items()
        }
        if auxiliary_column.size:
            parameters[str(family.auxiliary_kind)] = auxiliary_column
        return function(*arguments, convert_predictor(design, draws.child, eta), **parameters)

    def draw_values(rng: np.random.Generator) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return call_family(family.draw, rng)

    def compute_log_density(y: Floats) -> Floats:
        response = encode_response(variable, standardization, y)
        constant = family.compute_log_constant(response, auxiliary_column)
        constant = constant + compute_log_jacobian(variable, standardization, y)
        arguments = (response, auxiliary_column, eta, draws.auxiliary_parameters)
        return np.asarray(evaluate_kernel(variable, *arguments, 1)[0] + constant)

    return Conditional(draw_values, partial(call_family, family.mean), compute_log_density)


def evaluate_derivatives(
    variable: Variable, y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient in the predictors, with dims (draw, row, predictor), and the negative
    Hessian, with dims (draw, row, predictor, input). The inputs end with `auxiliary`."""
    predictor_count, input_count = eta.shape[2], eta.shape[2] + auxiliary.shape[1]
    output_count = count_kernel_rows(input_count) - 3
    outputs = evaluate_kernel(variable, y, auxiliary_column, eta, auxiliary, output_count)
    outputs, hessian_rows = np.moveaxis(outputs, 0, -1), list_hessian_rows(input_count)
    return outputs[..., 1 : 1 + predictor_count], outputs[..., hessian_rows[:predictor_count]]


def evaluate_row_derivatives(
    design: Design, draws: NodeDraws, random_effects: Floats | float
) -> tuple[Floats, Floats]:
    """Return `evaluate_derivatives` for one draw, in the node's likelihood rows of the data."""
    variable = design.model_data.variables[draws.child]
    rows = ALL_ROWS if variable.likelihood_rows is None else variable.likelihood_rows
    values = [regressor.column.values[rows] for regressor in design.model_data.variables]
    eta = compute_linear_predictor(design, draws, values, rows) + random_effects
    y = encode_response(variable, design.standardizations[draws.child], values[draws.child])
    auxiliary_column = select_likelihood_rows(variable, variable.auxiliary_column)
    gradient, hessian = evaluate_derivatives(
        variable, y, auxiliary_column, eta, draws.auxiliary_parameters
    )
    return gradient[0], hessian[0]


def transform_auxiliary_parameters(design: Design, node: NodeDraws) -> dict[str, Floats]:
    """Return the auxiliary parameters by name, constrained and in the column's units."""
    variable, parameters = design.model_data.variables[node.child], {}
    for name, indices in get_auxiliary_indices(variable).items():
        parameter = variable.family.parameters[name]
        value = (
            node.auxiliary_parameters[:, indices]
            if parameter.is_per_interior_level
            else node.auxiliary_parameters[:, indices.start]
        )
        value = constrain_value(parameter.prior(design.model_data.priors), value)
        parameters[name] = (
            value * design.standardizations[node.child].response_scale
            if parameter.has_response_units
            else value
        )
    return parameters


def evaluate_kernel(
    variable: Variable,
    y: Floats,
    auxiliary_column: Floats,
    eta: Floats,
    auxiliary_parameters: Floats,
    output_count: int,
) -> Floats:
    """Return the kernel's first `output_count` outputs, with dims (output, draw, row)."""
    draw_count, row_count, predictor_count = eta.shape
    y, auxiliary_column = (
        np.array(
            np.broadcast_to(values, (draw_count, row_count if values.size else 0)),
            np.float64,
            order="C",
        )
        for values in variable.glm_family.prepare_data(y, auxiliary_column)
    )
    scratch = np.empty(
        (
            count_kernel_rows(predictor_count + auxiliary_parameters.shape[1]),
            max(row_count, MIN_BLOCK_WIDTH),
        )
    )
    outputs = np.empty((output_count, draw_count, row_count))
    eta, auxiliary_parameters = (
        np.array(values, order="C") for values in (eta.transpose(0, 2, 1), auxiliary_parameters)
    )
    _run_kernel(
        get_kernel_address(variable.glm_family.kernel),
        y,
        auxiliary_column,
        eta,
        auxiliary_parameters,
        scratch,
        outputs,
    )
    return outputs


@jit
def _run_kernel(
    kernel: int,
    y: Floats,
    auxiliary_column: Floats,
    eta: Floats,
    auxiliary_parameters: Floats,
    out: Floats,
    outputs: Floats,
) -> None:
    for draw in range(eta.shape[0]):
        call_at(
            kernel, (y[draw], auxiliary_column[draw], eta[draw], auxiliary_parameters[draw], out)
        )
        for output in range(outputs.shape[0]):
            for i in range(outputs.shape[2]):
                outputs[output, draw, i] = out[output, i]
