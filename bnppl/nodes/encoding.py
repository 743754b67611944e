"""Convert between the values in a user's column and their numeric codes."""

from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.categories import AMBIGUOUS_TOKENS, MISSING_TOKENS, find_level, normalize_level
from bnppl.data.columns import Level, parse_column, to_numeric
from bnppl.nodes.design_matrix import apply_transform
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints

_MAX_REPORTED_LEVELS = 12


def encode_values(
    variable: Variable, series: pd.Series, original: pd.Series, *, where: str
) -> Floats:
    """Encode `series` like the fitted column `original`. A missing value becomes NaN."""
    if variable.column.levels:
        return _encode_levels(variable, series, original, where)
    column = to_numeric(parse_column(variable.name, series))
    if column.levels:
        raise InputError(
            f"{variable.name!r} is numeric, but {where} gives it {column.levels[0]!r}. "
            "Pass a number."
        )
    values = column.values
    with np.errstate(all="ignore"):
        is_valid = np.isfinite(apply_transform(values, variable.transform))
    for value in values[~np.isnan(values) & ~(is_valid & variable.family.support.contains(values))]:
        expected = str(variable.family.support)
        if variable.family.support.contains(np.array([value]))[0]:
            expected = f"numbers that have a {variable.transform}"
        raise InputError(
            f"{variable.name!r} takes {expected}, but {where} gives it {value:.15g}. Correct it."
        )
    return values


def encode_scalar(variable: Variable, value: Any, original: pd.Series, *, where: str) -> float:
    """Encode the scalar `value` to which a node is set."""
    if pd.api.types.is_scalar(value):
        (encoded,) = encode_values(variable, pd.Series([value]), original, where=where)
        if not np.isnan(encoded):
            return float(encoded)
    raise InputError(
        f"{where} gives {variable.name!r} the value {value!r}. Pass one non-missing value."
    )


def decode_values(variable: Variable, values: Floats, original: pd.Series) -> pd.Series:
    """Decode `values` to the labels and dtype of `original`, with counts as integers."""
    if variable.column.levels:
        if not np.isin(values, variable.column.values).all():  # as when only a lag holds a level
            return (
                pd.Series(variable.column.levels)
                .iloc[values.astype(np.int64)]
                .reset_index(drop=True)
            )
        rows = find_level_rows(variable)[values.astype(np.int64)]
        return original.iloc[rows].reset_index(drop=True)
    is_count = variable.family.support.is_integer and np.isfinite(values).all()
    return pd.Series(values.astype(np.int64) if is_count else values)


def find_level_rows(variable: Variable) -> Ints:
    """Return the index of one fitted row for each level."""
    values = variable.column.values
    return np.array([np.argmax(values == level) for level in range(len(variable.column.levels))])


def _encode_levels(
    variable: Variable, series: pd.Series, original: pd.Series, where: str
) -> Floats:
    levels: tuple[Level, ...] = variable.column.levels
    spellings = zip(original.tolist(), variable.column.values.tolist(), strict=True)
    index_by_key = {
        normalize_level(label): index for label, index in set(spellings) if not np.isnan(index)
    }
    codes, labels = pd.factorize(series)
    indices = []
    for label in labels.tolist():
        key = normalize_level(label)
        # The fitted column may have spellings that its parser merged into one level.
        if (index := index_by_key.get(key, find_level(levels, label))) is not None:
            indices.append(index)
        elif key in AMBIGUOUS_TOKENS or str(label).strip() in MISSING_TOKENS:
            indices.append(np.nan)
        else:
            level_list = ", ".join(map(repr, levels[:_MAX_REPORTED_LEVELS]))
            suffix = ", ..." if len(levels) > _MAX_REPORTED_LEVELS else "."
            raise InputError(
                f"{variable.name!r} has no level {label!r}, which {where} gives it. "
                f"Choose from {level_list}{suffix}"
            )
    return np.asarray(np.append(indices, np.nan)[codes])
