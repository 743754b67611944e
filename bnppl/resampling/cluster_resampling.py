"""Resample the observed data by rows or by entire groups."""

from dataclasses import replace

import numpy as np

from bnppl.data.groups import Grouping, find_first_rows
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.utils.typing import Bools, Ints


def get_unit_codes(model_data: ModelData) -> Ints:
    """Return each row's unit: its group in the coarsest grouping, or else the row itself."""
    return (
        model_data.groupings[-1].codes if model_data.groupings else np.arange(model_data.row_count)
    )


def count_units(model_data: ModelData) -> int:
    return len(model_data.groupings[-1].labels) if model_data.groupings else model_data.row_count


def resample_units(model_data: ModelData, rng: np.random.Generator) -> ModelData:
    """Resample the units with replacement. Each copy of a group becomes a separate group."""
    unit_count = count_units(model_data)
    multiplicities = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)[
        get_unit_codes(model_data)
    ]
    rows = np.repeat(np.arange(model_data.row_count), multiplicities)
    return _select_rows(
        model_data, rows, np.arange(len(rows)) - (multiplicities.cumsum() - multiplicities)[rows]
    )


def drop_units(model_data: ModelData, units: Ints) -> ModelData:
    rows = np.flatnonzero(~np.isin(get_unit_codes(model_data), units))
    return _select_rows(model_data, rows, np.zeros_like(rows))


def mask_observational_rows(model_data: ModelData, node: Variable) -> Bools:
    """Return a mask of the rows on which no hard intervention set `node`."""
    if node.likelihood_rows is None:
        return np.ones(model_data.row_count, dtype=bool)
    units = (
        np.arange(model_data.row_count)
        if node.measurement_level is None
        else model_data.groupings[node.measurement_level].codes
    )
    return np.isin(units, units[node.likelihood_rows])


def _select_rows(model_data: ModelData, rows: Ints, copy_indices: Ints) -> ModelData:
    groupings = []
    for grouping in model_data.groupings:
        group_count = len(grouping.labels)
        group_keys, codes = np.unique(
            copy_indices * group_count + grouping.codes[rows], return_inverse=True
        )
        groupings.append(Grouping(grouping.name, codes, tuple(range(len(group_keys)))))

    def select_variable_rows(variable: Variable) -> Variable:
        likelihood_rows = None
        if variable.likelihood_rows is not None:
            level = variable.measurement_level
            likelihood_rows = (
                np.arange(len(rows)) if level is None else find_first_rows(groupings[level])
            )
            likelihood_rows = likelihood_rows[
                mask_observational_rows(model_data, variable)[rows[likelihood_rows]]
            ]
        return replace(
            variable,
            column=replace(variable.column, values=variable.column.values[rows]),
            likelihood_rows=likelihood_rows,
            offset=variable.offset[rows] if variable.offset.size else variable.offset,
            auxiliary_column=variable.auxiliary_column[rows]
            if variable.auxiliary_column.size
            else variable.auxiliary_column,
        )

    return replace(
        model_data,
        variables=tuple(map(select_variable_rows, model_data.variables)),
        groupings=tuple(groupings),
    )
