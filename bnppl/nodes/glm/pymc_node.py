"""A regression as PyMC variables."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.families.pytensor_utils import add_parameter
from bnppl.nodes.design_matrix import (
    build_group_sd_prior,
    compute_coefficient_scales,
    compute_intercept_prior_mean,
    count_predictors,
    get_auxiliary_indices,
    get_column_indices,
)
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.conditional import compute_linear_predictor, convert_predictor
from bnppl.nodes.laplace.problem import EMPTY_MATRIX
from bnppl.nodes.model_data import format_pymc_name, select_likelihood_rows
from bnppl.nodes.terms.expansion import Expansion


def add_glm(expansion: Expansion, child: int, columns: Mapping[int, Any]) -> Any:
    design = expansion.design
    model_data, variable = design.model_data, design.model_data.variables[child]
    family, get_name = variable.glm_family, partial(format_pymc_name, variable.name)
    rows = select_likelihood_rows(variable, np.arange(model_data.row_count))
    intercept_sd, slope_sd = compute_coefficient_scales(design, child)
    # Only a categorical child's parameters have an axis for its predictors.
    predictor_shape = (count_predictors(variable),) if family.is_nominal else ()

    def add_normal(parameter: str, mean: Any, sd: float, *shape: int) -> Any:
        draws = pm.Normal(get_name(parameter), mean, sd, shape=(*shape, *predictor_shape))
        return draws if predictor_shape else draws[..., None]

    prior_mean = compute_intercept_prior_mean(design, child).reshape(predictor_shape)
    coefficients = [add_normal("intercept", prior_mean, intercept_sd)[None]]
    if column_count := len(get_column_indices(design, [*variable.covariates, *expansion.inputs])):
        coefficients.append(add_normal("slopes", 0.0, slope_sd, column_count))
    stacked, term_end = pt.concatenate(coefficients), len(expansion.coefficient_map)
    mapped = expansion.coefficient_map @ stacked[:term_end] if expansion.terms else stacked
    tensors = NodeDraws(
        child,
        expansion.parents,
        mapped[None],
        EMPTY_MATRIX,
        EMPTY_MATRIX,
        (),
        terms=expansion.terms,
    )
    eta = compute_linear_predictor(design, tensors, columns, rows, pt)[0]
    if mean_count := 1 + column_count - term_end:
        # Group means stand for correlated random effects, so an intervention leaves them as is.
        eta += design.matrix[-mean_count:, rows].T @ stacked[term_end:]
    for grouping in (model_data.groupings[index] for index in variable.grouping_indices):
        sd = add_parameter(get_name(f"{grouping.name}_sd"), build_group_sd_prior(design, child))
        effects = sd * add_normal(f"{grouping.name}_z", 0.0, 1.0, len(grouping.labels))
        eta += effects[grouping.codes[rows]]
    parameters, response_scale = {}, design.standardizations[child].response_scale
    for name, indices in get_auxiliary_indices(variable).items():
        parameter = family.parameters[name]
        size = (len(indices),) if parameter.is_per_interior_level else ()
        prior = parameter.get_prior(model_data.priors, len(variable.column.levels))
        value = add_parameter(get_name(name), prior, size)
        parameters[name] = value * response_scale if parameter.has_response_units else value
    if variable.auxiliary_column.size:
        parameters[str(family.auxiliary_kind)] = variable.auxiliary_column[rows]
    distribution = family.distribution(convert_predictor(design, child, eta), **parameters)
    observed = variable.column.values[rows].astype(distribution.dtype)
    return pm.modelcontext(None).register_rv(distribution, get_name(), observed=observed)
