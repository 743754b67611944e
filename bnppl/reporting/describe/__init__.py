"""Describe a table: each column's role and family, validation errors, and estimated run time."""

from collections.abc import Hashable, Mapping
from inspect import signature
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.columns import Column
from bnppl.data.frames import to_pandas
from bnppl.data.io.options import get_read_notes
from bnppl.data.io.read import read
from bnppl.data.missing_codes import find_missing_codes
from bnppl.imputation.chains import estimate_sweep_seconds
from bnppl.imputation.missing_cells import build_missing_data_model
from bnppl.imputation.sampling import MAX_SECONDS
from bnppl.model import Model
from bnppl.model.display import format_levels, format_notes
from bnppl.reporting.describe.data_warnings import collect_warnings
from bnppl.reporting.describe.display import Description
from bnppl.reporting.describe.validation import (
    ValidationResult,
    parse_column_or_none,
    validate_data,
    validate_model,
)
from bnppl.scores.cost import estimate_sampling_seconds
from bnppl.utils.errors import InputError

__all__ = ["Description", "describe"]

_TYPICAL_SWEEPS = 2000
_ROLE_LABELS = frozendict(exclude="excluded", adjust="covariate", offsets="offset")


def describe(data: pd.DataFrame | Model | str | PathLike[str], **settings: Any) -> Description:
    """Show how a table would be modelled, with all validation errors and warnings.

    Parameters
    ----------
    data : DataFrame, Model or path
        A table that `Model` would reject is also described, with all of its problems.
    **settings
        Those of `Model`, and with a path those of `read`.

    Examples
    --------
    >>> import bnppl as bn
    >>> description = bn.describe(bn.example().assign(country="NZ"), group="farm")
    >>> description.columns.loc["worms", "family"]
    'negative_binomial'
    >>> description.problems[0][:28]
    "Column 'country' is constant"
    """
    data = to_pandas(data)
    if isinstance(data, str | PathLike):
        read_options = {
            name: settings.pop(name) for name in settings.keys() & signature(read).parameters
        }
        data = read(data, **read_options)
    if isinstance(data, Model):
        validation = validate_model(data.replace(**settings) if settings else data)
    else:
        validation = validate_data(data, settings)
    columns = {
        name: parse_column_or_none(str(name), series) for name, series in validation.table.items()
    }
    modelled = [
        column
        for name, role in validation.roles.items()
        if role in ("node", "adjust") and (column := columns[name])
        # A missing-value code that makes `Model` raise is already in `problems`.
        if not (name in validation.rejected and find_missing_codes(column))
    ]
    problems, seconds = list(validation.problems), None
    notes = [] if isinstance(data, Model) else get_read_notes(data)
    if model := validation.model:
        notes = list(dict.fromkeys([*notes, *format_notes(model.spec)]))
        try:
            seconds, cost_notes = _estimate_cost(model)
            notes += cost_notes
        except InputError as error:
            problems.append(str(error))
    table, warnings = (
        _build_column_table(validation, columns),
        tuple(collect_warnings(modelled, validation.table.index, model)),
    )
    return Description(
        len(validation.table), table, tuple(problems), warnings, tuple(notes), seconds
    )


def _build_column_table(
    validation: ValidationResult, columns: Mapping[Hashable, Column | None]
) -> pd.DataFrame:
    model_data = validation.model.spec.model_data if validation.model else None
    variables = {variable.name: variable for variable in model_data.variables} if model_data else {}
    rows = []
    for name, role in validation.roles.items():
        column, variable = columns[name], variables.get(name)
        missing_mask = np.isnan(column.values) if column else validation.table[name].isna()
        row = dict.fromkeys(("role", "family", "transform", "levels", "range", "level"), "")
        row["role"] = "refused" if name in validation.rejected else _ROLE_LABELS.get(role, role)
        if model_data and variable:
            column = variable.column
            row |= {"family": variable.family.name, "transform": variable.transform}
            row["level"] = (
                ""
                if variable.measurement_level is None
                else model_data.groupings[variable.measurement_level].name
            )
        if column and column.levels and role != "group":
            row["levels"] = format_levels(column)
        elif column and not missing_mask.all() and role != "group":
            row["range"] = f"{np.nanmin(column.values):.6g} to {np.nanmax(column.values):.6g}"
        rows.append({**row, "missing": float(missing_mask.mean())})
    return pd.DataFrame(rows, index=pd.Index(list(validation.roles), name="column"))


def _estimate_cost(model: Model) -> tuple[float | None, list[str]]:
    spec = model.spec
    seconds = estimate_sampling_seconds(spec.constraints, spec.seconds_per_set)
    lines = [f"Scoring and sampling take {_format_duration(seconds)} of processor time."]
    if model.holes:
        imputation_seconds = min(
            _TYPICAL_SWEEPS * estimate_sweep_seconds(build_missing_data_model(spec)), MAX_SECONDS
        )
        seconds = seconds + imputation_seconds
        lines.append(
            f"Imputing {sum(model.holes.values()):,} missing values while sampling takes "
            f"{_format_duration(imputation_seconds)} more, and longer if the chains mix slowly."
        )
    return seconds, lines


def _format_duration(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    unit, size = next(
        (unit, size)
        for unit, size in (("h", 3600), ("min", 60), ("s", 1))
        if seconds >= 2 * size or size == 1
    )
    return f"roughly {float(f'{seconds / size:.1g}'):,.0f} {unit}"
