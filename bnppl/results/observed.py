"""Encoding of a table as a netCDF group, which has no categorical type and restricts names."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.data.columns import parse_column

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_]([ -.0-~]{0,200}[!-.0-~])?")
_PLAIN_ARROW_DTYPE = re.compile(r"u?int|float|double|bool|string|large_string|timestamp")
_DIMENSIONS = {"row", "chain", "draw", "parent", "child", "edge", "slot"}


def encode_table(
    data: pd.DataFrame, nodes: Collection[str]
) -> tuple[xr.Dataset, list[dict[str, Any]]]:
    """Encode a table as numeric variables, and a JSON-serializable description of each.

    Categories become indices into the description's `labels`, and missing values become NaN.
    Numbers of any dtype are stored as numbers, and so is text that one of `nodes` reads as numbers.
    """
    variables, columns, node_set = {}, [], set(nodes)
    for index, (name, series) in enumerate(data.items()):
        variable = str(name)
        if not _LEGAL_NAME.fullmatch(variable) or variable in _DIMENSIONS or variable[0] == "_":
            variable = f"column_{index}"
            while variable in data:
                variable += "_"
        values, description = _encode_column(_convert_numbers(series, name in node_set))
        variables[variable] = ("row", values)
        columns.append({"name": name, "variable": variable} | description)
    is_integer = pd.api.types.is_integer_dtype(data.index)
    rows = data.index.to_numpy(np.int64) if is_integer else [str(row) for row in data.index]
    return xr.Dataset(variables, coords={"row": rows}), columns


def decode_table(observed: xr.Dataset, columns: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Invert `encode_table`."""
    table = pd.DataFrame(
        {column["name"]: _decode_column(observed[column["variable"]], column) for column in columns}
    )
    return table.set_axis(pd.Index(observed["row"].values.tolist()))


def _convert_numbers(series: pd.Series, is_node: bool) -> pd.Series:
    """Convert numbers that are Python objects, decimals or text to a NumPy dtype."""
    inferred_type = pd.api.types.infer_dtype(series)
    if series.dtype.kind not in "OU" or inferred_type == "categorical":
        return series
    if inferred_type == "integer" and not series.hasnans:
        return series.infer_objects()
    if is_node or inferred_type in ("integer", "floating", "mixed-integer-float", "decimal"):
        column = parse_column(str(series.name), series)
        return series if column.levels else pd.Series(column.values)
    return series


def _encode_column(series: pd.Series) -> tuple[np.ndarray, dict[str, Any]]:
    description: dict[str, Any] = {"dtype": str(series.dtype)}
    if pd.api.types.is_any_real_numeric_dtype(series):
        is_integer = pd.api.types.is_integer_dtype(series) and not series.hasnans
        values = series.to_numpy() if is_integer else series.to_numpy(np.float64, na_value=np.nan)
        return values.copy(), description
    categorical = pd.Categorical(series)
    labels = categorical.categories
    description |= {
        "labels": [_serialize_label(label) for label in labels.tolist()],
        "labels_dtype": str(labels.dtype),
        "ordered": bool(categorical.ordered),
    }
    codes = categorical.codes.astype(np.int64)
    return np.where(codes < 0, np.nan, codes) if series.hasnans else codes, description


def _serialize_label(label: object) -> object:
    if isinstance(label, pd.Interval):
        return [_serialize_label(label.left), _serialize_label(label.right)]
    if isinstance(label, np.generic):
        label = label.item()
    return label if isinstance(label, str | int | float) else str(label)


def _parse_dtype(name: str) -> Any:
    """Return the dtype `name`, or `object` for an Arrow type that pandas cannot parse or fill."""
    is_linear_evidence = not name.endswith("[pyarrow]") or _PLAIN_ARROW_DTYPE.match(name)
    return (
        name
        if name == "category"
        else pd.api.types.pandas_dtype(name if is_linear_evidence else object)
    )


def _decode_column(variable: xr.DataArray, column: Mapping[str, Any]) -> pd.Series:
    series = pd.Series(variable.values)
    if "labels" in column:
        dtype = _parse_dtype(column["labels_dtype"])
        labels = (
            pd.IntervalIndex.from_tuples(
                [tuple(bounds) for bounds in column["labels"]], dtype.closed
            )
            if isinstance(dtype, pd.IntervalDtype)
            else pd.Index(column["labels"], dtype=dtype)
        )
        codes = series.fillna(-1).astype(np.int64)
        series = pd.Series(pd.Categorical.from_codes(codes, labels, column["ordered"]))
    restored: pd.Series = series.astype(_parse_dtype(column["dtype"]))
    return restored
