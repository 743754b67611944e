"""The log likelihood of independent rows, in blocks that fit in the CPU cache."""

from bnppl.families.kernels import get_hessian_row
from bnppl.nodes.laplace.linalg import axpy, dot, fill
from bnppl.nodes.laplace.problem import Problem, Workspace
from bnppl.utils.jit import call_at, jit_internal
from bnppl.utils.typing import Floats


@jit_internal
def compute_log_likelihood(problem: Problem, workspace: Workspace, parameters: Floats) -> float:
    """Return the log likelihood, and add its gradient and Hessian to those in `workspace`."""
    row_count, block_size, total = problem.rows.response.size, workspace.out.shape[2], 0.0
    for start in range(0, row_count, block_size):
        stop = min(start + block_size, row_count)
        compute_predictors(problem, workspace, parameters, start, stop)
        run_kernel(problem, parameters, start, stop, workspace.eta[0], workspace.out[0])
        total += sum_values(workspace.out[0, 0, : stop - start])
        add_derivatives(problem, workspace, parameters.size, start, stop, workspace.out[0])
    return total


@jit_internal
def sum_values(values: Floats) -> float:
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total


@jit_internal
def compute_predictors(
    problem: Problem, workspace: Workspace, parameters: Floats, start: int, stop: int
) -> None:
    """Write `workspace.eta[0]`: the predictors of rows `start:stop`, without random effects."""
    predictor_count, rows = problem.predictor_count, problem.rows
    coefficients = parameters[problem.outer_effect_count + problem.auxiliary_count :]
    for k in range(predictor_count):
        eta = workspace.eta[0, k, : stop - start]
        fill(eta, coefficients[k])
        if rows.offset.size:
            axpy(1.0, rows.offset[start:stop], eta)
        for column_index in range(1, coefficients.size // predictor_count):
            column = rows.design_matrix[workspace.active_columns[column_index], start:stop]
            axpy(coefficients[column_index * predictor_count + k], column, eta)


@jit_internal
def run_kernel(
    problem: Problem, parameters: Floats, start: int, stop: int, eta: Floats, out: Floats
) -> None:
    """Write the kernel's outputs for rows `start:stop` to `out`, multiplied by the row weights."""
    rows, auxiliary_start = problem.rows, problem.outer_effect_count
    auxiliary = parameters[auxiliary_start : auxiliary_start + problem.auxiliary_count]
    call_at(
        rows.kernel,
        (rows.response[start:stop], rows.auxiliary_column[start:stop], eta, auxiliary, out),
    )
    weights = rows.weights[start:stop]
    for output_row in range(out.shape[0] - 3):
        for i in range(weights.size):
            out[output_row, i] *= weights[i]


@jit_internal
def add_derivatives(
    problem: Problem, workspace: Workspace, parameter_count: int, start: int, stop: int, out: Floats
) -> None:
    """Add the kernel's derivatives, by the chain rule, to the gradient and Hessian."""
    predictor_count, auxiliary_count, row_count = (
        problem.predictor_count,
        problem.auxiliary_count,
        stop - start,
    )
    input_count, design_matrix, weighted = (
        predictor_count + auxiliary_count,
        problem.rows.design_matrix,
        out[-1, :row_count],
    )
    auxiliary_start = problem.outer_effect_count
    intercept_start = auxiliary_start + auxiliary_count
    for m in range(auxiliary_count):
        workspace.gradient[auxiliary_start + m] += sum_values(
            out[1 + predictor_count + m, :row_count]
        )
        for j in range(m, auxiliary_count):
            row_hessians = out[
                get_hessian_row(input_count, predictor_count + m, predictor_count + j), :row_count
            ]
            workspace.hessian[auxiliary_start + m, auxiliary_start + j] += sum_values(row_hessians)
    column_count = (parameter_count - intercept_start) // predictor_count
    for column_index in range(column_count):
        column = design_matrix[workspace.active_columns[column_index], start:stop]
        for k in range(predictor_count):
            index = intercept_start + column_index * predictor_count + k
            workspace.gradient[index] += dot(column, out[1 + k])
            for m in range(auxiliary_count):
                row_hessians = out[get_hessian_row(input_count, predictor_count + m, k)]
                workspace.hessian[auxiliary_start + m, index] += dot(column, row_hessians)
            for j in range(k + 1):
                row_hessians = out[get_hessian_row(input_count, k, j)]
                for i in range(row_count):
                    weighted[i] = column[i] * row_hessians[i]
                for second_index in range(column_index, column_count):
                    product = dot(
                        weighted, design_matrix[workspace.active_columns[second_index], start:stop]
                    )
                    base = intercept_start + second_index * predictor_count
                    workspace.hessian[index - k + j, base + k] += product
                    if j != k and second_index != column_index:
                        workspace.hessian[index, base + j] += product
