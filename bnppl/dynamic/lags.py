"""Conversion of a long table to one row for each time that has all lags, with the lag columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bnppl.data.columns import parse_column
from bnppl.data.limits import check_size
from bnppl.dynamic.time_index import SortedPanel
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Ints

_SUBJECTS_PER_COVARIATE = 5
# Each key of the file format, with its field. The keys must not change.
_FIELD_BY_SAVED_KEY = frozendict(
    time="time",
    subject="subject",
    lags="lag_count",
    step="step",
    varying="varying",
    fixed="fixed",
    contemporaneous="contemporaneous",
    subject_effects="has_subject_effects",
    gaps="gap_count",
    starting_rows="initial_row_count",
    incomplete_rows="incomplete_row_count",
    tendencies="predicted_effect_columns",
    learns_prior="learns_graph_prior",
)


@dataclass(frozen=True, slots=True)
class PanelSpec:
    """The temporal structure of a model's nodes."""

    time: str
    subject: str | None
    lag_count: int
    step: float
    varying: Sequence[str]
    fixed: Sequence[str]
    contemporaneous: bool
    has_subject_effects: bool
    gap_count: int  # breaks within a subject's series
    initial_row_count: int  # rows with too few predecessors, used only as lags
    incomplete_row_count: int  # rows dropped for missing values
    predicted_effect_columns: Mapping[str, str] = frozendict()  # {column: its variable}
    learns_graph_prior: bool = False

    def serialize(self) -> dict[str, Any]:
        values = asdict(self)
        return {key: values[name] for key, name in _FIELD_BY_SAVED_KEY.items()}

    @classmethod
    def deserialize(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{_FIELD_BY_SAVED_KEY[key]: value for key, value in saved.items()})

    def list_lags(self, name: str) -> list[str]:
        return [format_lag_name(name, lag) for lag in range(1, self.lag_count + 1)]

    @property
    def lagged_nodes(self) -> list[str]:
        """The lagged nodes, ordered by lag."""
        return [
            format_lag_name(name, lag)
            for lag in range(1, self.lag_count + 1)
            for name in self.varying
        ]


def format_lag_name(name: str, lag: int) -> str:
    """
    >>> format_lag_name("x", 2), format_lag_name("x", 0)
    ('x[t-2]', 'x')
    """
    return f"{name}[t-{lag}]" if lag else name


def format_initial_name(name: str, lag: int) -> str:
    """Return the column name for the value of a lag at the start of a series."""
    return f"{name}[start]" if lag == 1 else f"{name}[start-{lag - 1}]"


def has_enough_subjects(subject_count: int, covariate_count: int) -> bool:
    """Return whether there are enough subjects for `covariate_count` subject-level covariates."""
    return subject_count >= _SUBJECTS_PER_COVARIATE * covariate_count


def fill_fixed_columns(
    panel: SortedPanel, nodes: Sequence[str], declared: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Find the columns that are constant within subjects, and copy each value to all its rows."""
    data, fixed = panel.data.copy(deep=False), []
    for name in nodes:
        values = pd.Series(parse_column(name, data[name]).values)
        if (values.groupby(panel.subjects).nunique() > 1).any():
            if name in declared:
                raise InputError(
                    f"fixed names {name!r}, but it changes within a subject. Correct the values, "
                    "or remove it from fixed."
                )
            continue
        fixed.append(name)
        rows = pd.Series(np.arange(len(data)))
        source = rows.where(values.notna()).groupby(panel.subjects).transform("first")
        data[name] = data[name].array.take(source.fillna(rows).to_numpy(np.int64))
    return data, fixed


def mask_incomplete_rows(data: pd.DataFrame, names: Iterable[str]) -> Bools:
    is_incomplete = np.zeros(len(data), dtype=bool)
    for name in names:
        is_incomplete |= np.isnan(parse_column(name, data[name]).values)
    return is_incomplete


def mask_rows_with_lags(panel: SortedPanel, lags: int, unusable: Bools) -> Bools:
    """Mark the rows that directly follow `lags` usable rows of the same subject."""
    rows = np.arange(len(unusable))
    linked = (panel.elapsed == 1) & ~np.roll(unusable, 1)
    return np.asarray(rows - np.maximum.accumulate(np.where(linked, 0, rows)) >= lags)


def build_lagged_table(
    data: pd.DataFrame,
    subjects: Ints,
    rows: Ints,
    names: Sequence[str],
    lags: int,
    initial_names: Sequence[str],
) -> pd.DataFrame:
    """Select `rows`, and add the lags of `names` and the initial values of `initial_names`."""
    check_size(len(rows), data.shape[1] + lags * (len(names) + len(initial_names)))
    starts = np.maximum.accumulate(np.where(np.diff(subjects[rows], prepend=-1), rows, 0))
    sources = {
        **{
            format_lag_name(name, lag): (name, rows - lag)
            for lag in range(1, lags + 1)
            for name in names
        },
        **{
            format_initial_name(name, lag): (name, starts - lag)
            for lag in range(1, lags + 1)
            for name in initial_names
        },
    }
    new_columns = {
        name: data[source].array.take(indices) for name, (source, indices) in sources.items()
    }
    return add_columns(data.iloc[rows], new_columns)


def add_columns(table: pd.DataFrame, new_columns: Mapping[str, Any]) -> pd.DataFrame:
    for name in new_columns.keys() & set(table):
        raise InputError(f"Column {name!r} has the name of one that the model adds. Rename it.")
    return pd.DataFrame(
        {name: series.array for name, series in table.items()} | {**new_columns}, table.index
    )
