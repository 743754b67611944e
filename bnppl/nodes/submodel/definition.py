"""Calling a submodel's `build` function: preparing its arguments and validating its model."""

import inspect
from collections.abc import Sequence
from dataclasses import asdict
from types import ModuleType
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.families.priors import Priors, get_group_sd_prior
from bnppl.families.pytensor_utils import UserCodeError, add_parameter, check_proper_prior
from bnppl.families.submodels import Submodel, SubmodelFamily
from bnppl.nodes.design_matrix import ALL_ROWS, Design, Rows, encode_parent, has_contrasts
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.utils.typing import Floats

CHILD = "child"


def get_submodel(variable: Variable) -> Submodel:
    assert isinstance(variable.family, SubmodelFamily)
    return variable.family.submodel


def format_error_subject(variable: Variable) -> str:
    return f"The submodel {variable.family.name!r} of {variable.name!r}"


def has_effects_parameter(submodel: Submodel) -> bool:
    return "effects" in inspect.signature(submodel.build).parameters


def build_parent_matrix(
    design: Design,
    child: int,
    parents: Sequence[int],
    values: Any,
    rows: Rows = ALL_ROWS,
    xp: ModuleType = np,
) -> Any:
    """Build `X`, with columns along the last axis, from each variable's `values` on `rows`."""
    node, blocks = design.model_data.variables[child], []
    for index in (*node.covariates, *parents):
        source, standardization, parent_values = (
            design.model_data.variables[index],
            design.standardizations[index],
            values[index],
        )
        if get_submodel(node).centred:
            blocks.append(encode_parent(source, standardization, parent_values, rows, xp))
        elif has_contrasts(source):
            blocks.append(
                1.0
                * (abs(parent_values[..., None] - np.arange(1, len(source.column.levels))) < 0.5)
            )
        else:
            is_scaled = design.model_data.priors.autoscale and not source.column.levels
            blocks.append(
                parent_values[..., None] / (np.nanstd(source.column.values) if is_scaled else 1)
            )
    if not blocks:
        return xp.zeros((len(design.matrix[0, rows]), 0))
    # Broadcast, since only some parents' values may have an axis for draws.
    zeros = sum(block[..., :1] for block in blocks) * 0
    return xp.concatenate([block + zeros for block in blocks], axis=-1)


def build_data_matrix(design: Design, child: int, parents: Sequence[int]) -> Floats:
    """Return `X` on the rows in the child's likelihood."""
    values = [variable.column.values for variable in design.model_data.variables]
    rows = select_likelihood_rows(
        design.model_data.variables[child], np.arange(design.model_data.row_count)
    )
    # Index explicitly: `select_likelihood_rows` returns a matrix with no columns unchanged.
    return np.asarray(build_parent_matrix(design, child, parents, values)[rows])


def count_effect_columns(variable: Variable, X: Any) -> Any:
    return 1 + X.shape[-1] if get_submodel(variable).group_slopes else 1


def add_random_effects(model_data: ModelData, variable: Variable, X: Any) -> Any:
    """Add a node's random effects to the active PyMC model, and return their sum on each row."""
    effects = pt.zeros((X.shape[0], count_effect_columns(variable, X)))
    for grouping in (model_data.groupings[index] for index in variable.grouping_indices):
        sd = add_parameter(f"{grouping.name}_sd", get_group_sd_prior(model_data.priors))
        z = pm.Normal(f"{grouping.name}_z", shape=(len(grouping.labels), effects.shape[1]))
        effects += sd * z[select_likelihood_rows(variable, grouping.codes)]
    return effects


def call_build(
    model_data: ModelData, variable: Variable, name: str, X: Any, y: Floats, effects: Any
) -> Any:
    """Run `build` in the active PyMC model, validate it, and return the observed variable."""
    submodel, model = get_submodel(variable), pm.modelcontext(None)
    observed_count = len(model.observed_RVs)
    optional_arguments = {"effects": effects, "priors": Priors(**asdict(model_data.priors))}
    parameters = inspect.signature(submodel.build).parameters
    submodel.build(
        name,
        X,
        y.copy(),
        **{key: optional_arguments[key] for key in optional_arguments if key in parameters},
    )
    observed = model.observed_RVs[observed_count:]
    if len(observed) != 1:
        raise UserCodeError(
            f"observes {len(observed)} variables, so it does not describe its child. Define "
            "exactly one, such as pm.Normal(name, mean, sigma, observed=y)"
        )
    observed_values = model.rvs_to_values[observed[0]].eval(mode="FAST_COMPILE")
    if observed_values.shape != y.shape or not np.allclose(observed_values, y, rtol=1e-12, atol=0):
        raise UserCodeError(
            "does not observe its child unchanged, so its evidence would be that of other data. "
            "Pass observed=y; to standardise, put y.mean() and y.std() in its mean and scale"
        )
    for potential in model.potentials:
        raise UserCodeError(
            f"has the Potential {potential.name!r}, so its density need not integrate to 1 and it "
            "has no evidence. Write that term as a distribution, such as a pm.CustomDist"
        )
    for parameter in model.free_RVs:
        check_proper_prior(parameter.name, parameter)
    return observed[0]
