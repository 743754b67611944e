"""Simulate new tables from a fitted network."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.data.groups import is_nested_in
from bnppl.data.limits import check_size
from bnppl.model import Model
from bnppl.model.censoring import find_censoring_indicator
from bnppl.nodes.encoding import decode_values, encode_scalar
from bnppl.nodes.model_data import ModelData, get_intervention_values
from bnppl.posterior import ancestral_sampling
from bnppl.posterior.result_readers import get_node_index, get_soft_intervention_indices, read_fit
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count

_MAX_DRAWS = 1000


def simulate(
    fit: xr.DataTree,
    rows: int | None = None,
    *,
    do: Mapping[str, Any] | None = None,
    new_groups: bool = True,
    draw: int | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Simulate a table like the data.

    Groups, covariates, offsets and trials are those of the data, repeated as often as needed.

    Parameters
    ----------
    fit : InferenceData
        From `bn.fit`.
    rows : int, optional
        By default, the number of rows in the data.
    do : dict, optional
        `{node: value}`: set these nodes on every row, replacing any interventions in the data.
    new_groups : bool
        Draw new random effects, or else keep the fitted ones.
    draw : int, optional
        Use only this parameter draw, indexed over concatenated chains. By default, independent
        rows or groups get different draws, so that a long table averages over the posterior.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import bnppl as bn
    >>> fitted = bn.fit(bn.Model(bn.example(), group="farm"), bn.example_dag(), "laplace")
    >>> table = bn.simulate(fitted, 1000, do={"pneumonia": "no"})
    >>> table.shape, table["pneumonia"].unique().tolist()
    ((1000, 10), ['no'])
    """
    fitted, rng = read_fit(fit), create_rng(random_seed)
    model, model_data = fitted.model, fitted.model.design.model_data
    row_count = model_data.row_count if rows is None else check_count(rows, name="rows")
    check_size(row_count, model.data.shape[1])
    if not new_groups and not model_data.groupings:
        raise InputError("new_groups requires a model with group. Omit new_groups.")
    if draw is not None and check_count(draw, name="draw", minimum=0) >= fitted.draw_count:
        raise InputError(f"draw is {draw}. Pass an index from 0 to {fitted.draw_count - 1}.")
    draw_indices = (
        rng.permutation(fitted.draw_count)[:_MAX_DRAWS] if draw is None else np.array([draw])
    )
    intervention_values = (
        get_intervention_values(model_data) if do is None else _encode_interventions(do, model)
    )
    copy_indices, source_rows = _sample_source_rows(model_data.row_count, row_count, rng)
    blocks = _assign_independent_units(model_data, copy_indices, source_rows, new_groups) % len(
        draw_indices
    )

    table, nodes = (
        np.empty((model_data.node_count, row_count)),
        ancestral_sampling.sort_topologically(fitted.nodes),
    )
    order = np.argsort(blocks, kind="stable")
    for row_indices in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
        block_rows, draw_index = source_rows[row_indices], draw_indices[blocks[row_indices[0]]]
        values = ancestral_sampling.simulate_nodes(
            model.design,
            [node[draw_index : draw_index + 1] for node in nodes],
            _build_simulation_rows(
                model_data, copy_indices[row_indices] * new_groups, block_rows, new_groups
            ),
            ancestral_sampling.get_covariates(
                model_data, block_rows, () if do is None else get_soft_intervention_indices(model)
            ),
            rng,
            {node: column[block_rows] for node, column in intervention_values.items()},
        )
        table[:, row_indices] = [values[node][0] for node in range(model_data.node_count)]

    result = model.data.iloc[source_rows].reset_index(drop=True)
    for variable, column in zip(model_data.variables, table, strict=False):
        result[variable.name] = decode_values(variable, column, model.data[variable.name])
        if indicator := find_censoring_indicator(
            variable.name, model.data, vars(model.spec.arguments)
        ):
            is_censored = column >= variable.auxiliary_column[source_rows]
            codes, name = 1.0 * (is_censored == indicator.censored_code), indicator.variable.name
            result[name] = decode_values(indicator.variable, codes, model.data[name])
        if overflow_count := np.count_nonzero(~np.isfinite(column)):
            message = f"{overflow_count} simulated values of {variable.name!r} overflowed."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    if new_groups and copy_indices.any():
        for grouping in model_data.groupings:
            result[grouping.name] = _make_labels_unique(result[grouping.name], copy_indices)
    if do is not None and (intervention_column := model.spec.arguments.interventions):
        result[intervention_column] = ",".join(do) or "none"
    return result


def _encode_interventions(do: Mapping[str, Any], model: Model) -> dict[int, Floats]:
    if not isinstance(do, Mapping):
        raise InputError(f"do is {do!r}. Pass a dict from nodes to their values.")
    model_data, intervention_values = model.design.model_data, {}
    for name, value in do.items():
        node = get_node_index(model, name, where="do")
        encoded = encode_scalar(model_data.variables[node], value, model.data[name], where="do")
        intervention_values[node] = np.full(model_data.row_count, encoded)
    return intervention_values


def _sample_source_rows(
    source_count: int, row_count: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return each row's copy index and source row: full copies of the data, then a subsample."""
    copy_indices, source_rows = np.divmod(np.arange(row_count), source_count)
    if remainder := row_count % source_count:
        source_rows[-remainder:] = np.sort(rng.choice(source_count, remainder, replace=False))
    return copy_indices, source_rows


def _assign_independent_units(
    model_data: ModelData, copy_indices: Ints, source_rows: Ints, new_groups: bool
) -> Ints:
    """Return a unit index for each row, such that different units have no group in common."""
    if not model_data.groupings:
        return np.arange(len(source_rows))
    coarsest = model_data.groupings[-1]
    if not is_nested_in(model_data.groupings[0], coarsest):
        return copy_indices * new_groups
    has_group_nodes = any(
        variable.measurement_level is not None for variable in model_data.variables
    )
    separate_copies = new_groups or not has_group_nodes
    return np.asarray(
        copy_indices * separate_copies * len(coarsest.labels) + coarsest.codes[source_rows]
    )


def _build_simulation_rows(
    model_data: ModelData, copy_indices: Ints, source_rows: Ints, new_groups: bool
) -> ancestral_sampling.SimulationRows:
    groups = []
    for grouping in model_data.groupings:
        original = grouping.codes[source_rows]
        keys = copy_indices * len(grouping.labels) + original
        _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
        fitted_indices = (
            np.full(len(first_rows), ancestral_sampling.NEW_GROUP)
            if new_groups
            else original[first_rows]
        )
        groups.append(ancestral_sampling.SimulationGroups(codes, first_rows, fitted_indices))
    return ancestral_sampling.SimulationRows(source_rows, tuple(groups))


def _make_labels_unique(labels: pd.Series, copy_indices: Ints) -> pd.Series:
    """Make the group labels of each copy of the data distinct."""
    if pd.api.types.is_any_real_numeric_dtype(labels) and labels.abs().max() < 1e9:
        labels = labels.astype(np.result_type(np.int64, labels.to_numpy().dtype))
        return labels + copy_indices * int(labels.max() - labels.min() + 1)
    return labels.astype(str) + np.where(copy_indices, np.char.mod(" (%d)", copy_indices + 1), "")
