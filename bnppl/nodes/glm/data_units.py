"""Convert a regression's standardised parameters to and from the data's units."""

from collections.abc import Callable, Sequence

import numpy as np

from bnppl.families.contrasts import build_contrasts
from bnppl.families.priors import unconstrain_value
from bnppl.nodes.design_matrix import (
    Design,
    count_predictors,
    get_auxiliary_indices,
    get_column_indices,
    has_contrasts,
)
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.conditional import transform_auxiliary_parameters
from bnppl.nodes.model_data import Variable
from bnppl.nodes.node_model import NamedParameters
from bnppl.nodes.terms.evaluation import count_term_columns
from bnppl.nodes.terms.formula import Term
from bnppl.utils.typing import Floats


def convert_to_data_units(design: Design, node: NodeDraws) -> Floats:
    """Return the coefficients of the unstandardized terms, with dims (draw, term, predictor).

    Levels, of parents and of the child, are compared with the first.
    """
    coefficients = _build_term_map(design, node.child, node.parents, node.terms) @ node.coefficients
    coefficients = coefficients @ build_predictor_map(design, node.child)
    coefficients[:, 0] += design.standardizations[node.child].response_location
    return coefficients


def get_term_names(variable: Variable) -> list[str]:
    """Return the names of a parent's terms, without its transform."""
    if has_contrasts(variable):
        return [f"{variable.name}[{level}]" for level in variable.column.levels[1:]]
    return [variable.name]


def to_named_parameters(design: Design, draws: NodeDraws) -> NamedParameters:
    variables, coefficients = design.model_data.variables, convert_to_data_units(design, draws)
    variable = variables[draws.child]
    levels = {"level": variable.column.levels[1:]} if variable.family.is_nominal else {}
    terms = [
        term if source.transform == "identity" else f"{source.transform}({term})"
        for source in (variables[index] for index in (*variable.covariates, *draws.parents))
        for term in get_term_names(source)
    ]
    basis = [
        term.label if count == 1 else f"{term.label}[{column + 1}]"
        for term in draws.terms
        for count in [count_term_columns(design, term)]
        for column in range(count)
    ]
    named: NamedParameters = {
        "intercept": (coefficients[:, 0], {**levels}),
        "slopes": (coefficients[:, 1 : 1 + len(terms)], {"term": terms, **levels}),
        "coefficients": (coefficients[:, 1 + len(terms) :], {"basis": basis, **levels}),
    }
    for name, values in transform_auxiliary_parameters(design, draws).items():
        named[name] = (values, {"gap": variable.column.levels[1:-1]} if values.ndim > 1 else {})
    return named


def from_named_parameters(
    design: Design,
    child: int,
    parents: tuple[int, ...],
    terms: tuple[Term, ...],
    read_draws: Callable[..., Floats],
) -> NodeDraws:
    variable, standardization = design.model_data.variables[child], design.standardizations[child]
    term_map = _build_term_map(design, child, parents, terms)
    predictor_count = count_predictors(variable)
    basis_count = sum(count_term_columns(design, term) for term in terms)
    intercept = read_draws("intercept", 1, predictor_count) - standardization.response_location
    slopes = read_draws("slopes", len(term_map) - 1 - basis_count, predictor_count)
    term_draws = [read_draws("coefficients", basis_count, predictor_count)] if terms else []
    raw = np.hstack([intercept, slopes, *term_draws])
    coefficients = np.linalg.inv(term_map) @ raw @ np.linalg.inv(build_predictor_map(design, child))
    auxiliaries = [empty := np.empty((len(raw), 0))]
    for name, slots in get_auxiliary_indices(variable).items():
        parameter = variable.family.parameters[name]
        scale = standardization.response_scale if parameter.has_response_units else 1
        prior = parameter.prior(design.model_data.priors)
        auxiliaries.append(unconstrain_value(prior, read_draws(name, len(slots)) / scale))
    return NodeDraws(child, parents, coefficients, np.hstack(auxiliaries), empty, (), terms=terms)


def build_predictor_map(design: Design, child: int) -> Floats:
    """Return the matrix that maps standardized linear predictors, as rows, to the child's units."""
    variable = design.model_data.variables[child]
    if not variable.family.is_nominal:
        return np.array([[design.standardizations[child].response_scale]])
    basis = build_contrasts(len(variable.column.levels))
    return np.asarray((basis[1:] - basis[0]).T)


def _build_term_map(
    design: Design, child: int, parents: Sequence[int], terms: Sequence[Term]
) -> Floats:
    """Return the matrix that maps standardized coefficients to those of the raw terms."""
    inputs = (*design.model_data.variables[child].covariates, *parents)
    basis_count = sum(count_term_columns(design, term) for term in terms)
    matrix = np.eye(1 + len(get_column_indices(design, inputs)) + basis_count)
    start = 1
    for index in inputs:
        source, standardization = design.model_data.variables[index], design.standardizations[index]
        block = slice(start, start := start + len(standardization.center))
        by_level = has_contrasts(source)
        basis = build_contrasts(len(source.column.levels)) if by_level else np.array([[0.0], [1.0]])
        matrix[0, block] = (basis[0] - standardization.center) / standardization.scale
        matrix[block, block] = (basis[1:] - basis[0]) / standardization.scale
    return matrix
