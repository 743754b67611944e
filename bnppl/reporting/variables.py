"""Summary statistics of a result's data. They contain no individual rows."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bnppl.data.columns import Column, parse_column
from bnppl.reporting.describe.data_warnings import collect_warnings
from bnppl.results.metadata import data_of, get_settings, model_of, record_of
from bnppl.utils.errors import InputError
from bnppl.utils.intervals import format_interval

_MAX_DISPLAYED_LEVELS = 8
_PROPER_NOUNS = re.compile(r"\b(bernoulli|gaussian|poisson|student|weibull)\b")


@dataclass(frozen=True, slots=True)
class VariableRow:
    name: str
    family: str
    values: list[str]
    missing_count: int
    notes: list[str]


@dataclass(frozen=True, slots=True)
class DataSummary:
    """`group_counts` maps each grouping column to its number of groups."""

    row_count: int
    group_counts: dict[str, int]
    variables: list[VariableRow]
    warnings: list[str]

    @property
    def missing_count(self) -> int:
        return sum(variable.missing_count for variable in self.variables)


def summarize_data(idata: xr.DataTree) -> DataSummary | None:
    """Summarise the nodes and covariates. Return None for a result from a bare score table."""
    if record_of(idata)["columns"] is None or "observed_data" not in idata.children:
        return None
    data, settings = data_of(idata), get_settings(idata)
    model = None
    with suppress(InputError):  # a custom family's code may be unavailable
        model = model_of(idata)
    if model is None:
        columns = [parse_column(name, data[name]) for name in settings["families"]]
        group_counts = {
            name: len(data[[name] if name in data else name.split("/")].drop_duplicates())
            for name in settings["group"]
        }
    else:
        model_data = model.spec.model_data
        columns = [v.column for v in model_data.variables if v.name in settings["families"]]
        group_counts = {grouping.name: len(grouping.labels) for grouping in model_data.groupings}
    variables = []
    for column in columns:
        transform = settings["transforms"].get(name := column.name, "identity")
        level = settings["levels"].get(name)
        notes = {
            "covariate": name in settings["adjust"],
            f"{transform} as a parent": transform != "identity",
            f"once for each {level}": level is not None,
        }
        variables.append(
            VariableRow(
                name,
                format_family_name(settings["families"][name]),
                _summarize_column(column),
                int(np.isnan(column.values).sum()),
                [note for note, applies in notes.items() if applies],
            )
        )
    return DataSummary(
        len(data), group_counts, variables, collect_warnings(columns, data.index, model)
    )


def format_family_name(name: str) -> str:
    """Format a family's name for prose.

    >>> format_family_name("zero_inflated_poisson")
    'zero inflated Poisson'
    """
    return _PROPER_NOUNS.sub(lambda match: match[0].capitalize(), name.replace("_", " "))


def _summarize_column(column: Column) -> list[str]:
    values = column.values[~np.isnan(column.values)]
    if not column.levels:
        quartiles = np.quantile(values, [0.5, 0.25, 0.75]).tolist()
        if (values % 1).any():
            return [format_interval(*quartiles)]
        return ["{:.12g} ({:.12g} to {:.12g})".format(*quartiles)]
    counts = np.bincount(values.astype(np.int64), minlength=len(column.levels))
    texts = [
        f"{level}: {count:,} ({count / len(values):.0%})"
        for level, count in zip(column.levels, counts.tolist(), strict=True)
    ]
    omitted_count = len(texts) - _MAX_DISPLAYED_LEVELS
    return [*texts[:_MAX_DISPLAYED_LEVELS], *[f"and {omitted_count} more"] * (omitted_count > 0)]
