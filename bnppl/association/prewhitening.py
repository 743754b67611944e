"""Ordering, centring and prewhitening of time series."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from bnppl.data.columns import parse_labels
from bnppl.data.matrix import get_role_column
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints

_RESIDUAL_TOLERANCE = 1e-16


def split_time_series(data: pd.DataFrame, time: str | None, subject: str | None) -> list[Ints]:
    """Return each subject's row indices in time order, or in table order without `time`."""
    subjects, times = np.zeros(len(data)), np.arange(len(data), dtype=np.float64)
    if subject is not None:
        subjects = parse_labels(subject, get_role_column(data, subject, role="subject")).values
    if time is not None:
        column = get_role_column(data, time, role="time")
        if column.dtype.kind not in "iufmM":
            raise InputError(
                f"Column {time!r} contains {column.iloc[0]!r}. Times must be numbers or dates."
            )
        times[:] = column.rank(method="dense").to_numpy(np.float64, na_value=np.nan)
    for name, values in ((subject, subjects), (time, times)):
        if np.isnan(values).any():
            raise InputError(f"Column {name!r} has a missing value. Fill it, or drop the row.")
    order = np.lexsort((times, subjects))
    same_subject = np.diff(subjects[order]) == 0
    for row in order[1:][same_subject & (np.diff(times[order]) == 0)]:
        raise InputError(
            t"Column {time!r} contains {column.iloc[row]} twice in one series. Pass the column "
            t"that identifies the series as {Option('subject')}, or average the replicates."
        )
    return np.split(order, np.flatnonzero(~same_subject) + 1)


def center_series(values: Floats, series: list[Ints]) -> Floats:
    """Subtract each subject's mean, which would link all variables that differ between subjects."""
    centred = values.copy()
    for rows in series:
        centred[rows] -= values[rows].mean(axis=0)
    return centred


def get_lagged_rows(series: list[Ints], lag: int) -> tuple[Ints, Ints]:
    """Return the earlier and later indices of rows that are `lag` steps apart in one series."""
    earlier = [rows[: max(len(rows) - lag, 0)] for rows in series]
    return np.concatenate(earlier), np.concatenate([rows[lag:] for rows in series])


def compute_innovations(values: Floats, series: list[Ints], lag: int) -> tuple[Floats, list[Ints]]:
    """Return each column's autoregression residuals, and the row indices of each series in them.

    Autocorrelated series have far larger null correlations than permuted ones; innovations do not.
    """
    sizes = [len(rows) for rows in series]
    length = float(np.median(np.repeat(sizes, sizes)))
    order = int(np.clip((length - lag - 1) // 2, 0, 1 + np.cbrt(length)))
    windows = [sliding_window_view(rows, order + 1) for rows in series if len(rows) > order]
    ends = np.cumsum([len(window) for window in windows])
    series = np.split(np.arange(ends[-1]), ends[:-1])
    terms = [center_series(values[rows], series) for rows in np.concatenate(windows).T]
    min_squares = _RESIDUAL_TOLERANCE * np.square(terms[-1]).sum(axis=0)
    while len(terms) > 1:  # Gram-Schmidt orthogonalisation, vectorised over columns
        regressor = terms.pop(0)
        squares = np.square(regressor).sum(axis=0)
        weights = regressor / np.where(squares > min_squares, squares, np.inf)
        terms = [term - regressor * (weights * term).sum(axis=0) for term in terms]
    # Zero the residuals of a linear trend or a sinusoid, which are only rounding errors.
    return terms[0] * (np.square(terms[0]).sum(axis=0) > min_squares), series


def shuffle_series(values: Floats, series: list[Ints], rng: np.random.Generator) -> Floats:
    """Permute each column independently within each series. Series must be contiguous."""
    keys = np.repeat(np.arange(len(series)), [len(rows) for rows in series])
    order = (keys + rng.random(values.shape[::-1])).argsort(axis=1)
    return np.take_along_axis(values, order.T, axis=0)
