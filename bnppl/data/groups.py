"""Columns that cluster the rows, and columns that are measured once for each cluster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.data.columns import Column, Level
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints

_SIGNIFICANCE_LEVEL = 1e-3


@dataclass(frozen=True, slots=True, eq=False)
class Grouping:
    """`codes` gives each row's position in `labels`."""

    name: str
    codes: Ints
    labels: tuple[Level, ...]


def make_groupings(columns: Sequence[Column], *, nested: bool) -> tuple[Grouping, ...]:
    """Check one or two grouping columns, and put the one with more groups first.

    With `nested`, the second column's labels are unique only within the first column's groups.
    """
    groupings = [Grouping(c.name, c.values.astype(np.int64), c.levels) for c in columns]
    if nested:
        outer, inner = groupings
        pairs, codes = np.unique(outer.codes * len(inner.labels) + inner.codes, return_inverse=True)
        index_pairs = [divmod(pair, len(inner.labels)) for pair in pairs.tolist()]
        labels = tuple(f"{outer.labels[o]}/{inner.labels[i]}" for o, i in index_pairs)
        groupings[1] = Grouping(inner.name, codes, labels)
    for grouping in groupings:
        _check_grouping(grouping)
    groupings.sort(key=lambda grouping: (-len(grouping.labels), grouping.name))
    if len(groupings) == 2 and is_nested_in(groupings[1], groupings[0]):
        raise InputError(
            f"Columns {groupings[0].name!r} and {groupings[1].name!r} split the rows into the "
            "same groups, so their random effects are not identifiable. Pass only one as group."
        )
    return tuple(groupings)


def _check_grouping(grouping: Grouping) -> None:
    if len(grouping.labels) == 1:
        cause = f"contains the single group {grouping.labels[0]!r}, whose effect is the intercept"
    elif len(grouping.labels) == len(grouping.codes):
        cause = "has a different label in every row, so no two rows share a group"
    else:
        return
    raise InputError(
        t"Column {grouping.name!r} {cause}. Remove it from group, and pass "
        t"{Option('exclude', [grouping.name])}."
    )


def is_nested_in(inner: Grouping, outer: Grouping) -> bool:
    """Return whether each group of `inner` belongs to one group of `outer`."""
    return find_varying_group(outer.codes.astype(np.float64), inner) is None


def find_first_rows(grouping: Grouping) -> Ints:
    """Return the index of each group's first row, in label order."""
    return np.unique(grouping.codes, return_index=True)[1]


def get_group_values(values: Floats, grouping: Grouping) -> Floats:
    """Return one observed value per group, or NaN where all its values are missing."""
    observed = ~np.isnan(values)
    by_group = np.full(len(grouping.labels), np.nan)
    by_group[grouping.codes[observed]] = values[observed]
    return by_group


def compute_group_means(values: Floats, codes: Ints) -> Floats:
    """Average rows of `values` within groups that are numbered from 0, none of them empty."""
    return np.asarray(np.array([np.bincount(codes, row) for row in values]) / np.bincount(codes))


def find_varying_group(values: Floats, grouping: Grouping) -> Level | None:
    """Return the label of a group within which `values` vary, or None."""
    differs = np.abs(values - get_group_values(values, grouping)[grouping.codes]) > 0
    return grouping.labels[grouping.codes[differs.argmax()]] if differs.any() else None


def is_group_level(values: Floats, grouping: Grouping) -> bool:
    """Return whether `values` are constant within groups, and this is unlikely if independent."""
    if find_varying_group(values, grouping) is not None:
        return False
    observed = ~np.isnan(values)
    proportions = np.unique(values[observed], return_counts=True)[1] / observed.sum()
    sizes, group_counts = np.unique(np.bincount(grouping.codes[observed]), return_counts=True)
    probabilities = (proportions ** sizes[sizes > 1, None]).sum(axis=1)
    return bool(np.prod(probabilities ** group_counts[sizes > 1]) < _SIGNIFICANCE_LEVEL)


def sum_by_group(values: Floats, codes: Ints) -> Floats:
    """Sum `values` along the first axis, which has an entry for each of `codes`."""
    sums = [np.bincount(codes, column) for column in values.reshape(len(codes), -1).T]
    return np.array(sums).T.reshape(codes.max() + 1, *values.shape[1:])
