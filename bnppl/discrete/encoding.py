"""Integer encoding of columns as level indices, with -1 for a missing value."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bnppl.data.categories import find_level
from bnppl.data.columns import (
    Column,
    Level,
    check_table,
    parse_column,
    parse_labels,
    to_categorical,
)
from bnppl.data.limits import MAX_LEVELS
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Ints
from bnppl.utils.validation import check_names

_MAX_NON_INTEGER_LEVELS = 10


def get_named_columns(data: pd.DataFrame) -> dict[str, pd.Series]:
    check_table(data)
    return {str(name): series for name, series in data.items()}


def get_level_index(node: str, levels: Sequence[Level], value: object) -> int:
    is_scalar = isinstance(value, str | int | float | np.generic)
    if not is_scalar or (index := find_level(levels, value)) is None:
        raise InputError(f"Node {node!r} has no level {value!r}. Choose from {list(levels)}.")
    return index


def parse_discrete_column(name: str, series: pd.Series) -> Column:
    """Parse a column, and infer its levels from its values."""
    parsed = parse_column(name, series)
    column = to_categorical(parsed)
    is_integer = all(isinstance(level, int) for level in column.levels)
    max_levels = MAX_LEVELS if is_integer else _MAX_NON_INTEGER_LEVELS
    if not parsed.levels and len(column.levels) > max_levels:
        raise InputError(
            f"Column {name!r} has {len(column.levels):,} distinct numbers, which is too many "
            "for levels. Bin it first with bn.discrete.discretise(data)."
        )
    if not column.levels:
        raise InputError(f"Column {name!r} is empty. Drop it, or list it in hidden=.")
    return column


def get_codes(column: Column, level_indices: Sequence[int] | None = None) -> Ints:
    """Return a column's codes, mapped through `level_indices` if that is specified."""
    codes = np.nan_to_num(column.values, nan=-1).astype(np.int64)
    return codes if level_indices is None else np.array([*level_indices, -1])[codes]


def encode_column(name: str, series: pd.Series, levels: Sequence[Level]) -> Ints:
    """Encode a column as indices into `levels`."""
    column = parse_labels(name, series)
    return get_codes(column, [get_level_index(name, levels, level) for level in column.levels])


def encode_table(data: pd.DataFrame, levels: Mapping[str, Sequence[Level]]) -> Ints:
    """Encode a table by a network's `levels`. A node without a column is entirely missing."""
    columns = get_named_columns(data)
    check_names(columns, levels, where="the data", kind="node")
    codes = np.full((len(levels), len(data)), -1)
    for node, name in enumerate(levels):
        if name in columns:
            codes[node] = encode_column(name, columns[name], levels[name])
    return codes
