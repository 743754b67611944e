"""Sorting rows by subject and time, and counting the steps between them."""

from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.columns import check_table, parse_labels
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_names

type Step = float | str | timedelta | None

_STEP_TOLERANCE = 0.25  # the fraction of a step by which an observation may be early or late
_DAY = pd.Timedelta(days=1)
_DAYS_PER_MONTH = 365.25 / 12


@dataclass(frozen=True, slots=True, eq=False)
class SortedPanel:
    """A table sorted by subject and time.

    `elapsed` holds the steps since the subject's previous row: 0 for a first row, and an integer
    for a row within the tolerance. `step` is in the column's units, or in days for dates.
    """

    data: pd.DataFrame
    subjects: Ints
    elapsed: Floats
    step: float


def sort_panel(data: pd.DataFrame, time: str, subject: str | None, step: Step) -> SortedPanel:
    check_table(data)
    data = data.rename(columns=str)
    check_names([time], list(data.columns), where="time", kind="column")
    subjects = np.zeros(len(data))
    if subject is not None:
        other_columns = [name for name in data.columns if name != time]
        check_names([subject], other_columns, where="subject", kind="column")
        subjects = parse_labels(subject, data[subject]).values
    data = data.assign(**{time: _parse_times(data[time])})
    numeric_times = _to_numeric_times(data[time])
    for name, values in ((time, numeric_times), (subject, subjects)):
        if missing_count := np.count_nonzero(~np.isfinite(values)):
            raise InputError(
                f"Column {name!r} is missing in {missing_count} rows. Fill or drop them."
            )
    order = np.lexsort((numeric_times, subjects))
    data, codes = data.iloc[order], subjects[order].astype(np.int64)
    has_previous = np.diff(codes, prepend=-1) == 0
    intervals = np.where(has_previous, np.diff(numeric_times[order], prepend=0), 0)
    for row in np.flatnonzero(has_previous & (intervals == 0)):
        subject_text = f" for {subject} {data[subject].iloc[row]}" if subject else ""
        raise InputError(
            t"Column {time!r} holds {data[time].iloc[row]} twice{subject_text}. Keep one row per "
            t"subject and time, and set {Option('subject')} to a column that uniquely identifies "
            t"subjects."
        )
    if not has_previous.any():
        raise InputError("No subject has two rows, so there are no lagged values. Use bn.Model.")
    step_length = (
        _infer_step(intervals[has_previous]) if step is None else _parse_step(step, data[time])
    )
    elapsed = _convert_to_steps(intervals, step_length)
    if step is None and (elapsed[has_previous] % 1 != 0).mean() > _STEP_TOLERANCE:
        raise InputError(
            t"The times in {time!r} are not evenly spaced: intervals are "
            t"{intervals[has_previous].min():g} to {intervals.max():g}. Set {Option('step')} to "
            t"the length of one lag, or number the visits."
        )
    return SortedPanel(data, codes, elapsed, step_length)


def compute_elapsed_steps(times: pd.Series, step: float) -> Floats:
    """Count the steps from each row's predecessor in the table, as in `SortedPanel.elapsed`."""
    return _convert_to_steps(np.diff(_to_numeric_times(times), prepend=0), step)


def _convert_to_steps(intervals: Floats, step: float) -> Floats:
    elapsed = intervals / step
    is_regular = np.abs(elapsed - elapsed.round()) <= _STEP_TOLERANCE
    return np.where(is_regular & (elapsed > 0.5), elapsed.round(), elapsed)


def add_steps(times: pd.Series, step: float, step_count: int) -> pd.Series:
    """Advance `times` by `step_count` steps. Ordered categories become 1-based positions."""
    if times.dtype.kind not in "mM":
        increment = int(step) if step % 1 == 0 else step
        is_categorical = isinstance(times.dtype, pd.CategoricalDtype)
        return (
            times.cat.codes.astype(int) + 1 if is_categorical else times
        ) + step_count * increment
    months = round(step / _DAYS_PER_MONTH)
    if times.dtype.kind == "M" and months and abs(step - months * _DAYS_PER_MONTH) < 1.6:
        if times.dt.is_month_end.all():
            return times + pd.offsets.MonthEnd(step_count * months)
        if (times.dt.day == times.dt.day.iloc[0]).all():
            return times + pd.DateOffset(months=step_count * months)
    return times + (step_count * step * _DAY).round("ms")


def _parse_times(series: pd.Series) -> pd.Series:
    """Parse text as numbers or dates. Return a series with an ordered dtype unchanged."""
    dtype = series.dtype
    if dtype.kind in "iufmM" or isinstance(dtype, pd.PeriodDtype):
        return series
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.ordered and dtype.categories.dtype.kind not in "iufmM":
            return series
        series = series.astype(object)
    if (numbers := pd.to_numeric(series.astype(str), errors="coerce")).count() == series.count():
        return numbers
    dates = pd.to_datetime(series.astype(str), format="ISO8601", errors="coerce", utc=True)
    for value in series[dates.isna() & series.notna()]:
        raise InputError(
            f"Column {series.name!r} holds {value!r}, which is not a time. Use numbers, dates such "
            "as 2024-03-31, or an ordered pandas Categorical."
        )
    return dates.dt.tz_localize(None)


def _to_numeric_times(times: pd.Series) -> Floats:
    values: Any = times
    if isinstance(times.dtype, pd.CategoricalDtype):
        values = times.cat.codes.where(times.notna())
    elif isinstance(times.dtype, pd.PeriodDtype):
        values = times.astype(np.int64).where(times.notna()) / times.dt.freq.n
    elif times.dtype.kind in "mM":
        values = (times - times.min()) / _DAY
    return np.asarray(values.to_numpy(np.float64, na_value=np.nan))


def _infer_step(intervals: Floats) -> float:
    """Return the shortest common sampling interval. Longer intervals span missed observations."""
    intervals = np.sort(intervals)
    starts = np.searchsorted(intervals, intervals * (1 - _STEP_TOLERANCE))
    stops = np.searchsorted(intervals, intervals * (1 + _STEP_TOLERANCE), side="right")
    middle = int(np.argmax(stops - starts >= (stops - starts).max() / 3))
    for _ in range(5):
        middle = (starts[middle] + stops[middle] - 1) // 2
    return float(f"{intervals[middle]:.10g}")


def _parse_step(step: Step, times: pd.Series) -> float:
    step_length = np.nan
    if isinstance(step, Real) and not isinstance(step, bool):
        step_length = float(step)
    elif times.dtype.kind in "mM" and isinstance(step, str | timedelta | np.timedelta64):
        step_length = pd.to_timedelta([step], errors="coerce")[0] / _DAY
    if not 0 < step_length < np.inf:
        raise InputError(
            f"step is {step!r}. Pass a number above 0; for dates, days or a duration such as '6h'."
        )
    return step_length
