"""Convert between standardized node parameters and posterior variables in the data's units."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr

from bnppl.data.columns import Level
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.model_data import ModelData, format_pymc_name
from bnppl.nodes.node_model import NamedParameters
from bnppl.nodes.registry import get_node_model
from bnppl.nodes.terms.selection import list_terms
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats

SAMPLE_DIMS = ("chain", "draw")
_MAX_NAME_LENGTH = 28  # two names, at 4 bytes per character, fit the 256 bytes of a netCDF name


def to_posterior_variables(design: Design, node: NodeDraws, chain_count: int) -> xr.Dataset:
    """Convert a node's draws, whose chains are concatenated, to named variables."""
    model_data, node_model = design.model_data, get_node_model(design, node.child)
    names, group_names = _build_netcdf_names(model_data)
    name, response_scale = names[node.child], design.standardizations[node.child].response_scale
    parameters: NamedParameters = {
        label: (values, {f"{name}|{axis}": labels for axis, labels in axes.items()})
        for label, (values, axes) in node_model.to_named_parameters(node).items()
        if values.size
    }
    effect_map, levels = node_model.build_effect_map(node.parents)
    level_dim = f"{name}|level"
    for slot, index in enumerate(node_model.variable.grouping_indices):
        group, labels = group_names[index], model_data.groupings[index].labels
        axes: dict[str, Sequence[Level]] = (
            {f"{name}|{group}_group": labels, level_dim: levels} if levels else {group: labels}
        )
        parameters[f"{group}_sd"] = (node.group_sds[:, slot] * response_scale, {})
        parameters[f"{group}_effect"] = (node.random_effects[slot] @ effect_map, axes)
    variables = {}
    for label, (values, axes) in parameters.items():
        shape = (chain_count, -1, *map(len, axes.values()))
        coords = {axis: _build_coordinate(labels) for axis, labels in axes.items()}
        array = xr.DataArray(values.reshape(shape), coords, (*SAMPLE_DIMS, *axes))
        # Levels go first: az.summary mislabels rows unless variables agree on the order of dims.
        leading_dims = (*SAMPLE_DIMS, level_dim)
        variables[f"{name}|{label}"] = array.transpose(*leading_dims, ..., missing_dims="ignore")
    return xr.Dataset(variables)


def from_posterior_variables(
    design: Design,
    child: int,
    parents: tuple[int, ...],
    posterior: xr.Dataset,
    labels: Sequence[str] = (),
) -> NodeDraws:
    """Invert `to_posterior_variables`, for draws whose terms have these `labels`."""
    terms = {term.label: term for term in list_terms(design, child, parents)} if labels else {}
    node_model = get_node_model(design, child, tuple(terms[label] for label in labels))
    model_data = design.model_data
    names, group_names = _build_netcdf_names(model_data)
    draw_count = posterior.sizes["chain"] * posterior.sizes["draw"]
    level_dim = f"{names[child]}|level"

    def read_variable(label: str, *shape: int) -> Floats:
        name = f"{names[child]}|{label}"
        if not np.prod(shape):
            return np.empty((draw_count, *shape))
        if name not in posterior or posterior[name].size != draw_count * np.prod(shape, dtype=int):
            raise InputError(
                f"This fit is missing all or part of {name!r}. Select only among chains and draws."
            )
        values = (
            posterior[name].transpose(*SAMPLE_DIMS, ..., level_dim, missing_dims="ignore").values
        )
        return values.reshape(draw_count, *shape)

    draws = node_model.from_named_parameters(parents, read_variable)
    inverse_map = np.linalg.inv(node_model.build_effect_map(parents)[0])
    group_sds, effects = [draws.group_sds], []
    for index in node_model.variable.grouping_indices:
        group, shape = (
            group_names[index],
            (len(model_data.groupings[index].labels), len(inverse_map)),
        )
        group_sds.append(read_variable(f"{group}_sd", 1))
        effects.append(read_variable(f"{group}_effect", *shape) @ inverse_map)
    response_scale = design.standardizations[child].response_scale
    return replace(
        draws, group_sds=np.hstack(group_sds) / response_scale, random_effects=tuple(effects)
    )


def _build_coordinate(labels: Sequence[Level]) -> np.ndarray:
    is_integer = all(type(label) is int and abs(label) < 2**63 for label in labels)
    return np.array(labels if is_integer else [str(label) for label in labels])


@lru_cache(maxsize=2)
def _build_netcdf_names(model_data: ModelData) -> tuple[list[str], list[str]]:
    """Return distinct, valid netCDF names for the nodes and for the groupings."""
    used_names = dict.fromkeys(SAMPLE_DIMS)
    columns = [node.name for node in model_data.variables[: model_data.node_count]]
    for column in (*columns, *(grouping.name for grouping in model_data.groupings)):
        name = unicodedata.normalize("NFC", format_pymc_name(column)).replace("|", "¦")
        name = re.sub(r"[\0-\x1f\x7f]", " ", name).strip()
        if len(name.encode()) > 4 * _MAX_NAME_LENGTH:
            name = name[:_MAX_NAME_LENGTH].strip()
        name = name if re.match(r"\w|[^\0-\x7f]", name) else f"_{name}"
        while name in used_names:
            name += "_"
        used_names[name] = None
    names = list(used_names)[len(SAMPLE_DIMS) :]
    return names[: model_data.node_count], names[model_data.node_count :]
