"""The columns of a `Term` at any values of its inputs, in NumPy or PyTensor."""

from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from bnppl.nodes.design_matrix import ALL_ROWS, Design, Rows, encode_parent, get_column_indices
from bnppl.nodes.terms.basis import SplineBasis, build_spline_basis
from bnppl.nodes.terms.formula import Factor, Term, evaluate_expression
from bnppl.utils.typing import Floats


def get_spline_basis(design: Design, index: int) -> SplineBasis:
    """Return the basis on the design column of a numeric variable, from its observed values."""
    origin = design.origin or design
    return origin.cache.get_or_build(
        (SplineBasis, index), lambda: build_spline_basis(origin.matrix[origin.column_starts[index]])
    )


def count_term_columns(design: Design, term: Term) -> int:
    count = 1
    for factor in term.factors:
        if factor.kind == "spline":
            count *= get_spline_basis(design, *factor.inputs).values.shape[1]
        elif factor.kind == "linear":
            count *= len(get_column_indices(design, factor.inputs))
    return count


def compute_term_columns(
    design: Design, term: Term, values: Any, rows: Rows = ALL_ROWS, xp: ModuleType = np
) -> Any:
    """Return the columns at `values[index]`, along a new last axis."""

    def multiply(first: Any, second: Any) -> Any:
        products = first[..., :, None] * second[..., None, :]
        return products.reshape((*products.shape[:-2], products.shape[-2] * products.shape[-1]))

    return reduce(multiply, (_evaluate_factor(design, f, values, rows, xp) for f in term.factors))


def compute_term_predictor(
    design: Design, term: Term, coefficients: Any, values: Any, rows: Rows, xp: ModuleType
) -> Any:
    """Return the term's part of the predictors, with dims (draw, row, predictor)."""
    match term.factors:
        case [Factor("spline", (index,))] if xp is np and np.shape(values[index])[:-1] > (1,):
            x = _encode_input(design, index, values, rows, xp)[..., 0]
            return get_spline_basis(design, index).evaluate_curves(x, coefficients)
    return compute_term_columns(design, term, values, rows, xp) @ coefficients


def standardize_term(design: Design, term: Term) -> tuple[Floats, Floats, float]:
    """Return a term's columns in the data, less their regression on its inputs' linear terms.

    They have dims (column, row) and a total variance of 1. Also return the regression's
    coefficients, of which the first row is the intercept, and the SD of its residuals.
    """
    values = {index: design.model_data.variables[index].column.values for index in term.inputs}
    columns = compute_term_columns(design, term, values)
    linear = design.matrix[[0, *get_column_indices(design, term.inputs)]].T
    projection = np.linalg.lstsq(linear, columns)[0]
    residuals = columns - linear @ projection
    sd = float(np.linalg.norm(residuals) / np.sqrt(len(residuals)))
    # A term that is linear in these data must not have its rounding errors scaled up.
    sd = sd if sd > 1e-12 * np.abs(columns).max(initial=0) else np.inf
    return residuals.T / sd, projection, sd


def _encode_input(design: Design, index: int, values: Any, rows: Rows, xp: ModuleType) -> Any:
    variable = design.model_data.variables[index]
    return encode_parent(variable, design.standardizations[index], values[index], rows, xp)


def _evaluate_factor(
    design: Design, factor: Factor, values: Any, rows: Rows, xp: ModuleType
) -> Any:
    if factor.kind == "expression":
        return _evaluate_in_domain(design.origin or design, factor, values, xp)[..., None]
    (index,) = factor.inputs
    columns = _encode_input(design, index, values, rows, xp)
    if factor.kind == "linear":
        return columns * design.standardizations[index].scale
    basis = get_spline_basis(design, index)
    if xp is np:
        return basis.evaluate(columns[..., 0])
    ramps = xp.clip((columns - basis.knots[:-1]) / np.diff(basis.knots), 0, 1)
    return basis.values[0] + ramps @ np.diff(basis.values, axis=0)


@np.errstate(all="ignore")
def _evaluate_in_domain(origin: Design, factor: Factor, values: Any, xp: ModuleType) -> Any:
    """Outside the expression's domain, as in log(-1), clip the inputs to their observed ranges."""
    clipped = {}
    for index in factor.inputs:
        observed = origin.model_data.variables[index].column.values
        clipped[index] = xp.clip(values[index], np.nanmin(observed), np.nanmax(observed))
    result = 0.0
    for inputs in (clipped, values):
        candidate = evaluate_expression(factor.expression, inputs, xp)
        result = xp.where(abs(candidate) < np.inf, candidate, result)
    return result
