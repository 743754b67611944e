"""A table of measurements as one matrix, for the methods that accept thousands of columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.data.categories import AMBIGUOUS_TOKENS, to_category_key
from bnppl.data.columns import Column, check_table, parse_column
from bnppl.data.missing_codes import describe_missing_codes, find_missing_codes
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_names

_MAX_MAGNITUDE = 1e100
_UNAMBIGUOUS_CODES = (-99, -999, -9999, -99999)


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    """Finite numbers with dims (row, column), and the columns' names."""

    names: tuple[str, ...]
    values: Floats


def to_numeric_matrix(
    data: pd.DataFrame,
    *,
    exclude: Iterable[str | None] = (),
    min_rows: int = 1,
    min_columns: int = 1,
    require_varying: bool = True,
    allow_missing: bool = False,
) -> Matrix:
    """Validate the columns not in `exclude` as numeric, and return them as a matrix.

    Constant columns raise if `require_varying`, and missing values unless `allow_missing`.

    >>> to_numeric_matrix(pd.DataFrame({"a": [1, 2], "dish": ["x", "y"]}), exclude=["dish"]).names
    ('a',)
    """
    check_table(data)
    excluded = set(exclude)
    frame = data.loc[:, [str(name) not in excluded for name in data.columns]]
    names = tuple(map(str, frame.columns))
    for count, minimum, unit in [
        (len(frame), min_rows, "rows"),
        (len(names), min_columns, "columns of measurements"),
    ]:
        if count < minimum:
            raise InputError(f"This method needs {minimum} or more {unit}. The table has {count}.")
    values = np.empty(frame.shape)
    is_numeric = np.array([dtype.kind in "iufb" for dtype in frame.dtypes])
    values[:, is_numeric] = frame.loc[:, is_numeric].to_numpy(dtype=np.float64, na_value=np.nan)
    for index in np.flatnonzero(
        ~is_numeric | np.isinf(np.where(is_numeric, values, 0)).any(axis=0)
    ):
        values[:, index] = _parse_numbers(names[index], frame.iloc[:, int(index)])
    if not allow_missing:
        for index in np.flatnonzero(np.isnan(values).any(axis=0)):
            row = frame.index[np.isnan(values[:, index])].tolist()[0]
            raise InputError(
                f"Column {names[index]!r} has a missing value in row {row!r}. Impute missing "
                "values first (sklearn.impute.KNNImputer is usual for expression data), or drop "
                "the incomplete columns with data.dropna(axis='columns')."
            )
    magnitudes = np.nan_to_num(np.abs(values)).max(axis=0)
    for index in np.flatnonzero(
        (magnitudes > _MAX_MAGNITUDE) | ((magnitudes > 0) & (magnitudes < 1 / _MAX_MAGNITUDE))
    ):
        raise InputError(
            f"Column {names[index]!r} reaches {magnitudes[index]:.3g}, too extreme to square. "
            "Correct the value, take logs, or change its units."
        )
    # Check only unambiguous codes: among thousands of columns, some contain a valid 999.
    for index in np.flatnonzero(np.isin(np.fmin.reduce(values), _UNAMBIGUOUS_CODES)):
        if codes := find_missing_codes(column := Column(names[index], values[:, index])):
            raise InputError(
                t"{describe_missing_codes(column, codes)} That looks like a missing-value code. "
                t"Read the file with {Option('na', codes)}, or replace it with NaN."
            )
    matrix = Matrix(names, values)
    if require_varying:
        check_varying(matrix)
    return matrix


def _parse_numbers(name: str, series: pd.Series) -> Floats:
    for label in series.dropna().iloc[:1]:
        if (
            isinstance(label, str)
            and label[:1].isalpha()
            and to_category_key(label) not in AMBIGUOUS_TOKENS
        ):
            raise _build_non_numeric_error(name, label)
    column = parse_column(name, series)
    if set(column.levels) - {0, 1}:
        raise _build_non_numeric_error(name, column.levels[0])
    if column.levels:
        return np.asarray(series.astype("Float64").to_numpy(np.float64, na_value=np.nan))
    return column.values


def _build_non_numeric_error(name: str, label: object) -> InputError:
    option = Option("index", name, code=f"data.set_index({name!r})")
    return InputError(
        t"Column {name!r} contains {label!r}, which is not a number. Drop the column, or if it "
        t"names the rows, use {option}."
    )


def check_varying(matrix: Matrix, where: str = "") -> None:
    """Raise if a column is constant."""
    for index in np.flatnonzero(np.ptp(matrix.values, axis=0) == 0):
        raise InputError(
            f"Column {matrix.names[index]!r} is always {matrix.values[0, index]:g}{where}. "
            "Drop such columns with data.loc[:, data.nunique() > 1]."
        )


def compute_scales(values: Floats) -> Floats:
    """Return each column's standard deviation, or 1 if it is constant, as in a subsample."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)


def standardize_columns(values: Floats) -> Floats:
    """Center and scale each column to mean 0 and variance 1."""
    return np.asarray((values - values.mean(axis=0)) / compute_scales(values))


def get_role_column(data: pd.DataFrame, name: str, *, role: str) -> pd.Series:
    """Return the column `name`, which the argument `role` (such as `time`) refers to."""
    check_table(data)
    names = list(map(str, data.columns))
    check_names([name], names, where=role, kind="column")
    return data.iloc[:, names.index(name)]


def get_column_indices(selected: Iterable[str] | None, names: Sequence[str], *, where: str) -> Ints:
    """Return the sorted indices of the `selected` columns in `names`. None selects all."""
    if selected is None:
        return np.arange(len(names))
    requested = [selected] if isinstance(selected, str) else list(map(str, selected))
    if not requested:
        raise InputError(f"{where} is empty. Name at least one column, or omit the argument.")
    index_by_name = {name: index for index, name in enumerate(names)}
    check_names(requested, index_by_name, where=where, kind="column")
    return np.unique([index_by_name[name] for name in requested])
