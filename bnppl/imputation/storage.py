"""Imputed datasets: drawing them under a DAG, storing them in a result, and reading them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.data.columns import Column, parse_column, to_categorical, to_numeric
from bnppl.model import Model
from bnppl.model.censoring import find_censoring_indicator
from bnppl.nodes.design_matrix import Design, build_design
from bnppl.nodes.model_data import replace_values
from bnppl.results.layout import get_dag_draws
from bnppl.results.metadata import data_of, get_settings, model_of
from bnppl.results.observed import encode_table
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints, ParentSets
lazy from bnppl.imputation.gibbs import draw_thinned_imputations, estimate_mixing_time
lazy from bnppl.imputation.missing_cells import (
    build_missing_data_model,
    copy_node_values,
    initialize_imputation,
    restore_design,
)

IMPUTATIONS_GROUP = "imputations"
IMPUTATION_COUNT = 20  # for one DAG
_FORMAT_1_FIT_GROUP = "imputed"
_DRAW_RANGE_NAMES = ("from_chain", "first_draw", "last_draw")

_BURN_IN = 3  # in units of the thinning interval


def draw_imputed_designs(
    model: Model, parents: Sequence[tuple[int, ...]], count: int, rng: np.random.Generator
) -> list[Design]:
    """Draw nearly independent imputations from their posterior under a DAG."""
    missing_model = build_missing_data_model(model.spec, model.design)
    initial, thin = initialize_imputation(missing_model, rng), estimate_mixing_time(missing_model)
    designs = draw_thinned_imputations(missing_model, initial, parents, _BURN_IN + count, thin, rng)
    return [restore_design(missing_model, design) for design in designs[_BURN_IN:]]


def read_imputed_designs(idata: xr.DataTree, model: Model) -> list[tuple[Design, ParentSets]]:
    """Pair a result's imputations with the DAGs drawn under them, with dims (draw, node, slot)."""
    stored, dags = _read_imputations(idata), get_dag_draws(idata)
    if list(dags.nodes) != model.nodes:
        raise InputError("This result has only a subset of its nodes. Pass the complete result.")
    chains, draws = (np.atleast_1d(idata["posterior"][dim].values) for dim in ("chain", "draw"))
    draw_ranges = [stored[name].values for name in _DRAW_RANGE_NAMES]
    pairs = []
    for design, chain, first, last in zip(
        build_stored_designs(model, stored), *draw_ranges, strict=True
    ):
        matching_dags = dags.parents[chains == chain][:, (draws >= first) & (draws <= last)]
        if matching_dags.size:
            pairs.append((design, matching_dags[0]))
    if not pairs:
        raise InputError("No imputation matches the remaining draws. Pass the complete result.")
    return pairs


def read_fit_imputations(result: xr.DataTree, model: Model) -> list[Design]:
    """Return the designs through which a fit's draws cycle."""
    return build_stored_designs(model, _read_imputations(result)) if model.holes else [model.design]


def imputed_tables(idata: xr.DataTree) -> list[pd.DataFrame]:
    """Return copies of the data, each with a different imputation of the missing values.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample` or `fit`, from a table with missing values.

    Returns
    -------
    list of DataFrame
        Draws from the posterior: over all DAGs from `sample`, and under its one DAG from `fit`.
        Analyse each and pool the results: their mean is not a draw, and omits the uncertainty.

    Examples
    --------
    >>> import bnppl as bn
    >>> data = bn.example()[["pneumonia", "cough"]]
    >>> data = data.assign(cough=data["cough"].mask(data.index < 5))
    >>> tables = bn.imputed_tables(bn.sample(bn.Model(data), draws=400, random_seed=1))
    >>> int(tables[0].isna().sum().sum())
    0
    """
    data = data_of(idata)
    stored = _read_imputations(idata)
    tables = [data.copy(deep=False) for _ in range(stored.sizes["imputation"])]
    for variable in stored.data_vars.values():
        name = variable.attrs["column"]
        series = data[name]
        column = parse_column(name, series)
        missing_mask = np.isnan(column.values)
        if variable.attrs["labelled"]:
            column = to_categorical(column)
        elif column.levels:  # numeric levels with a numeric family
            column = to_numeric(column)
            series = pd.Series(column.values, data.index)
        for table, imputed in zip(tables, _decode_values(variable.values, column), strict=True):
            table[name] = _fill_column(series, column, imputed)
        # An imputed time is an event time, so it is marked as uncensored.
        if indicator := find_censoring_indicator(name, data, get_settings(idata)):
            censor_name = indicator.variable.name
            for row in np.flatnonzero(~indicator.is_censored)[:1]:
                uncensored = data[censor_name].mask(missing_mask, data[censor_name].iloc[row])
                for table in tables:
                    table[censor_name] = uncensored
    return tables


def build_imputations_group(
    model: Model, values: Floats, draw_ranges: Ints | None = None
) -> xr.Dataset:
    """Build the `imputations` group of a result.

    `values` has dims (imputation, missing value), ordered as in `copy_node_values`. For DAG draws,
    `draw_ranges` holds the chain, and the first and last draw, of each imputation.
    """
    observed, columns = encode_table(model.data, model.families)
    names = {column["name"]: column["variable"] for column in columns}
    observed_values = copy_node_values(model.design)
    ends = np.isnan(observed_values).sum(axis=1).cumsum()
    variables = {}
    for node, name in enumerate(model.nodes):
        if not len(rows := _find_missing_rows(model, name)):
            continue
        # An empty cell of a group-level node is observed if another row of the group has the value.
        imputed = np.tile(observed_values[node, rows], (len(values), 1))
        missing_mask = np.isnan(imputed[0])
        imputed[:, missing_mask] = values[:, ends[node] - missing_mask.sum() : ends[node]]
        column = model.spec.model_data.variables[node].column
        variables[names[name]] = xr.DataArray(
            _get_categories(column)[imputed.astype(np.int64)] if column.levels else imputed,
            {f"{names[name]}_row": observed["row"].values[rows]},
            ("imputation", f"{names[name]}_row"),
            attrs={"column": name, "labelled": int(bool(column.levels))},
        )
    coords = {}
    if draw_ranges is not None:
        pairs = zip(_DRAW_RANGE_NAMES, draw_ranges.T, strict=True)
        coords = {name: ("imputation", coordinate) for name, coordinate in pairs}
    reserved_names = {"imputation", *coords, *(variable.dims[1] for variable in variables.values())}
    variables = {
        f"{k}_value" if k in reserved_names else k: variable for k, variable in variables.items()
    }
    return xr.Dataset(variables, coords | {"imputation": np.arange(len(values))})


def select_imputed_values(model: Model, designs: Sequence[Design]) -> Floats:
    """Return the `values` of `build_imputations_group` from imputed designs."""
    missing_mask = np.isnan(copy_node_values(model.design))
    return np.array([copy_node_values(design)[missing_mask] for design in designs])


def _read_imputations(idata: xr.DataTree) -> xr.Dataset:
    if IMPUTATIONS_GROUP in idata.children:
        return idata[IMPUTATIONS_GROUP].to_dataset()
    if _FORMAT_1_FIT_GROUP in idata.children:
        # The conversion needs the model, which `load` cannot build without its custom families.
        values = idata[_FORMAT_1_FIT_GROUP].dataset["value"].values
        return build_imputations_group(model_of(idata), values)
    raise InputError(
        "This result holds no imputations. They come from bn.sample and bn.fit, for a table "
        "with missing values and missing='impute'."
    )


def build_stored_designs(model: Model, stored: xr.Dataset) -> list[Design]:
    model_data = model.design.model_data
    tables = np.tile(copy_node_values(model.design), (stored.sizes["imputation"], 1, 1))
    for variable in stored.data_vars.values():
        node = model.nodes.index(name := variable.attrs["column"])
        imputed = _decode_values(variable.values, model_data.variables[node].column)
        tables[:, node, _find_missing_rows(model, name)] = imputed
    return [
        replace(
            build_design(replace_values(model_data, table), model.design.standardizations),
            origin=model.design,
        )
        for table in tables
    ]


def _find_missing_rows(model: Model, name: str) -> Ints:
    return np.flatnonzero(np.isnan(parse_column(name, model.data[name]).values))


def _get_categories(column: Column) -> np.ndarray:
    categories = np.array(column.levels)
    return categories if categories.dtype.kind in "iuf" else np.array(list(map(str, column.levels)))


def _decode_values(stored: np.ndarray, column: Column) -> Floats:
    if not column.levels:
        return stored
    positions = pd.Index(_get_categories(column)).get_indexer(pd.Index(stored.ravel()))
    return np.asarray(positions.reshape(stored.shape), dtype=np.float64)


def _fill_column(series: pd.Series, column: Column, imputed: Floats) -> pd.Series:
    values, missing_mask = column.values.copy(), np.isnan(column.values)
    values[missing_mask] = imputed
    if not column.levels:
        return pd.Series(values, series.index)
    # Copying a cell that has the category preserves the column's spelling and dtype.
    first_rows = np.unique(column.values, return_index=True)[1]
    rows = np.where(missing_mask, first_rows[values.astype(np.int64)], np.arange(len(values)))
    return series.iloc[rows].set_axis(series.index)


def impute_designs(
    model: Model, parents: Sequence[tuple[int, ...]], rng: np.random.Generator
) -> list[Design]:
    """Return several imputed designs, or only the model's design if no value is missing."""
    return (
        draw_imputed_designs(model, parents, IMPUTATION_COUNT, rng)
        if model.holes
        else [model.design]
    )


def has_missing_values(model: Model, child: int, parents: Sequence[int]) -> bool:
    variables = model.spec.model_data.variables
    return any(variables[node].name in model.holes for node in (child, *parents))
