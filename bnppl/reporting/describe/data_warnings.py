"""Warnings about data that `Model` accepts but that may be erroneous."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bnppl.data.columns import Column, to_categorical
from bnppl.data.missing_codes import describe_missing_codes, find_missing_codes
from bnppl.data.outliers import find_outliers
from bnppl.families.column_names import is_cluster_name
from bnppl.model import Model
from bnppl.model.separation import describe_separation, find_separating_edges
from bnppl.utils.messages import Message, Option
from bnppl.utils.typing import Floats

_MIN_EVENTS, _MIN_LEVEL_COUNT = 10, 5
_MISSING_THRESHOLD, _DROPPED_THRESHOLD = 0.3, 0.1
_MIN_GROUPS, _CLUSTER_MIN_LEVELS = 5, 12
_DUPLICATE_THRESHOLD = 0.97
_MIN_COMPLETE_ROWS = 10
_MAX_COMPARED_ROWS, _MAX_COMPARED_COLUMNS, _MAX_COMPARED_FACTORS = 5000, 2000, 50
_MAX_REPORTED_PAIRS, _MAX_REPORTED_ROWS = 10, 5


def collect_warnings(columns: Sequence[Column], index: pd.Index, model: Model | None) -> list[str]:
    """Return the warnings for the nodes and covariates, each with a hint. `index` labels rows."""
    variables = model.spec.model_data.variables if model else ()
    nominal = {variable.name for variable in variables if variable.family.is_nominal}
    nominal |= {column.name for column in columns if column.levels and not column.ordered}
    checks: tuple[Callable[[Column], Iterator[str]], ...] = (
        _check_missing_codes,
        lambda column: _check_cluster_identifier(column, column.name in nominal),
        lambda column: _check_outliers(column, index),
        _check_rare_values,
        _check_missing_fraction,
    )
    messages = [*check(column) for check in checks for column in columns]
    duplicates = _find_near_duplicates(columns)
    messages += _describe_near_duplicates(duplicates)
    if model:
        messages += [*_check_separation(model, duplicates), *_check_model(model)]
    return messages


def _get_observed_values(column: Column) -> Floats:
    return column.values[~np.isnan(column.values)]


def _check_missing_codes(column: Column) -> Iterator[str]:
    if codes := find_missing_codes(column):
        yield Message(
            t"{describe_missing_codes(column, codes)} The model treats it as an observed value. If "
            t"it means missing, read the file with {Option('na', codes)}."
        )


def _check_cluster_identifier(column: Column, is_nominal: bool) -> Iterator[str]:
    values = _get_observed_values(column)
    distinct_count = len(np.unique(values))
    has_cluster_name = is_cluster_name(column.name) and (values == np.floor(values)).all()
    has_many_levels = is_nominal and distinct_count >= _CLUSTER_MIN_LEVELS
    if (has_cluster_name or has_many_levels) and 3 <= distinct_count <= len(values) / 2:
        yield Message(
            t"Column {column.name!r} may identify clusters such as farms ({distinct_count:,} of "
            t"them). If so, pass {Option('group', column.name)}: ignoring clusters causes spurious "
            t"edges."
        )


def _check_outliers(column: Column, index: pd.Index) -> Iterator[str]:
    if column.levels or not len(rows := find_outliers(column.values)) or find_missing_codes(column):
        return
    cells = [f"{column.values[row]:.6g} at index {index[row]}" for row in rows[:_MAX_REPORTED_ROWS]]
    if (omitted_count := len(rows) - len(cells)) > 0:
        cells.append(f"{omitted_count:,} more")
    inliers = np.delete(column.values, rows)
    yield (
        f"Column {column.name!r} has outlying rows: {', '.join(cells)}. The other values are "
        f"{np.nanmin(inliers):.6g} to {np.nanmax(inliers):.6g}. Correct any typing error, or "
        "replace it with a missing value."
    )


def _check_rare_values(column: Column) -> Iterator[str]:
    values = _get_observed_values(column)
    if not column.levels and len(np.unique(values)) == 2:
        column = to_categorical(column)
    if len(column.levels) > 1:
        counts = np.bincount(
            _get_observed_values(column).astype(np.int64), minlength=len(column.levels)
        )
        is_binary = len(counts) == 2
        min_count = min(_MIN_EVENTS if is_binary else _MIN_LEVEL_COUNT, counts.mean() / 2)
        if counts[rarest := counts.argmin()] < min_count:
            hint = "" if is_binary else " Consider merging levels."
            yield (
                f"Column {column.name!r} is {column.levels[rarest]!r} in only "
                f"{_format_row_count(counts[rarest])}, so its edges will depend largely on the "
                f"prior.{hint}"
            )
    elif 0 < (event_count := np.count_nonzero(values)) < min(_MIN_EVENTS, len(values) / 4):
        yield (
            f"Column {column.name!r} is nonzero in only {_format_row_count(event_count)}, so its "
            "edges will depend largely on the prior. Consider making it binary."
        )


def _check_missing_fraction(column: Column) -> Iterator[str]:
    if _MISSING_THRESHOLD <= (fraction := np.isnan(column.values).mean()) < 1:
        yield Message(
            t"Column {column.name!r} is missing in {fraction:.0%} of rows. Its edges depend on the "
            t"assumption that values are missing at random, and sampling is slower. Compare with a "
            t"run that has {Option('exclude', [column.name])}."
        )


def _find_near_duplicates(columns: Sequence[Column]) -> list[tuple[str, str, str]]:
    """Return each pair of names with the reason."""
    if len(columns) < 2:
        return []
    step = -(-len(columns[0].values) // _MAX_COMPARED_ROWS)
    table = pd.DataFrame({c.name: c.values[::step] for c in columns[:_MAX_COMPARED_COLUMNS]})
    factors = [c.name for c in columns if len(c.levels) > 2 and not c.ordered and c.name in table]
    pairs = [*_find_correlated_pairs(table.drop(columns=factors))]
    discrete_columns = [name for name in table if 2 < table[name].nunique() <= len(table) / 4]
    pairs += [
        (str(first), str(second), "the same levels under other names")
        for first, second in combinations(discrete_columns[:_MAX_COMPARED_FACTORS], 2)
        if (first in factors or second in factors) and _has_matching_levels(table[[first, second]])
    ]
    return pairs


def _describe_near_duplicates(pairs: Sequence[tuple[str, str, str]]) -> list[str]:
    lines: list[str] = [
        Message(
            t"Columns {first!r} and {second!r} are near-duplicates ({reason}), which splits their "
            t"edge probabilities. Keep one, as with {Option('exclude', [second])}."
        )
        for first, second, reason in pairs[:_MAX_REPORTED_PAIRS]
    ]
    if (omitted_count := len(pairs) - _MAX_REPORTED_PAIRS) > 0:
        lines.append(f"Further pairs of near-duplicates: {omitted_count:,}.")
    return lines


def _find_correlated_pairs(table: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Correlate ranks over pairwise complete rows. pandas is too slow for wide tables."""
    ranks = table.rank(pct=True).to_numpy()
    observed, ranks = 1.0 * ~np.isnan(ranks), np.nan_to_num(ranks)
    pair_counts = np.maximum(observed.T @ observed, 1)
    means = ranks.T @ observed / pair_counts
    variances = np.maximum((ranks**2).T @ observed / pair_counts - means**2, 1e-9)
    correlations = (ranks.T @ ranks / pair_counts - means * means.T) / np.sqrt(
        variances * variances.T
    )
    is_duplicate = np.triu(
        (abs(correlations) >= _DUPLICATE_THRESHOLD) & (pair_counts >= _MIN_COMPLETE_ROWS), 1
    )
    for first, second in np.argwhere(is_duplicate):
        reason = f"rank correlation {correlations[first, second]:.2f}"
        yield table.columns[first], table.columns[second], reason


def _has_matching_levels(pair: pd.DataFrame) -> bool:
    """Return whether each of two columns predicts the other in nearly every row."""
    counts = pair.value_counts()
    if counts.sum() < _MIN_COMPLETE_ROWS:
        return False
    # Exclude the rows of the most frequent pair of levels.
    match_count = min(counts.groupby(level=axis).max().sum() for axis in (0, 1)) - counts.max()
    return bool(match_count > _DUPLICATE_THRESHOLD * (counts.sum() - counts.max()))


def _check_separation(model: Model, duplicates: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    pairs: dict[frozenset[str], str] = {}
    for parent, child in find_separating_edges(model):
        pairs.setdefault(frozenset([parent, child]), describe_separation([parent], child))
    for first, second, _ in duplicates:  # these have their own warning
        pairs.pop(frozenset([first, second]), None)
    yield from list(pairs.values())[:_MAX_REPORTED_PAIRS]
    if (omitted_count := len(pairs) - _MAX_REPORTED_PAIRS) > 0:
        yield f"Further pairs with separation: {omitted_count:,}."


def _check_model(model: Model) -> Iterator[str]:
    model_data, dropped_count = model.spec.model_data, model.spec.dropped_row_count
    if (fraction := dropped_count / (dropped_count + model_data.row_count)) >= _DROPPED_THRESHOLD:
        yield Message(
            t"{Option('missing', 'drop')} removes {fraction:.0%} of the rows, which can bias edges "
            t"and reduce power. By default the rows are kept, and their missing values are imputed."
        )
    for grouping in model_data.groupings:
        if len(grouping.labels) < _MIN_GROUPS:
            yield Message(
                t"Column {grouping.name!r} has only {len(grouping.labels)} groups, too few to "
                t"estimate the group variance. Consider {Option('adjust', [grouping.name])} "
                t"instead."
            )


def _format_row_count(count: int | np.integer) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
