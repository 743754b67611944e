"""Encoding of one table column as numbers, with the levels of a categorical column."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.categories import (
    AMBIGUOUS_TOKENS,
    MISSING_TOKENS,
    find_event_keys,
    normalize_text,
    sort_bounded_integers,
    to_category_key,
    to_natural_sort_key,
)
from bnppl.data.io.number_parsing import infer_decimal_mark, parse_numbers
from bnppl.data.limits import MAX_LEVELS, check_size
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats, Ints

type Level = str | int | float | bool

_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{{2,4}}|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[ T]\d.*)?|\d\d?:\d\d:\d\d",
    re.IGNORECASE,
)
_NUMBER_WITH_UNIT = re.compile(r"[-<>≤≥~$€£(]* ?\d[\d.,]* ?[^\d\s]{0,6}")
# A column with this many distinct numbers is treated as numeric, regardless of its dtype.
_MIN_NUMERIC_VALUES = 12


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """Numeric values, or indices into `levels` for a categorical column. Missing values are NaN.

    Of two levels, the second is the event.
    """

    name: str
    values: Floats
    levels: tuple[Level, ...] = ()
    ordered: bool = False


def check_table(frame: object) -> None:
    """Raise unless `frame` is a DataFrame with unique column names, within the size limits."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"The data is a {type(frame).__name__}, not a pandas DataFrame, or a polars or "
            "Arrow table. "
            "Use bn.read(path) for a file, or pd.DataFrame(data, columns=...)."
        )
    if isinstance(frame.columns, pd.MultiIndex):
        raise InputError(
            "The table has a multi-row header (a MultiIndex). Assign one name to each column, "
            "as in data.columns = ['_'.join(parts) for parts in data.columns]."
        )
    if frame.empty:
        raise InputError(f"The table has no {'rows' if frame.shape[1] else 'columns'}.")
    check_size(*frame.shape)
    name, count = Counter(map(str, frame.columns.tolist())).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} columns have the name {name!r}. Rename the duplicates.")


def parse_column(name: str, series: pd.Series) -> Column:
    """Parse a node or a covariate: as numeric if it contains numbers, otherwise as categorical.

    >>> column = parse_column("sick", pd.Series(["Yes", "no", "yes ", "Yes", None]))
    >>> column.levels, column.values.tolist()
    (('no', 'Yes'), [1.0, 0.0, 1.0, 1.0, nan])
    """
    if series.dtype.kind in "iuf":
        return _build_finite_column(name, series.to_numpy(dtype=np.float64, na_value=np.nan))
    codes, labels = _factorize_series(name, series)
    if not labels:
        return Column(name, np.full(len(series), np.nan))
    _check_not_dates(name, labels)
    is_declared = _is_categorical_dtype(series, labels)
    if (
        not is_declared
        and len(labels) <= _MIN_NUMERIC_VALUES
        and (order := sort_bounded_integers(labels))
    ):
        return parse_column(name, series.astype(pd.CategoricalDtype(order, ordered=True)))
    numbers = _parse_numeric_labels(name, codes, labels, is_declared)
    if numbers is not None:
        return _build_finite_column(name, _expand_to_rows(numbers, codes))
    column = _merge_spellings(name, series, codes, labels)
    _check_levels(column, is_declared)
    return column


def parse_labels(name: str, series: pd.Series) -> Column:
    """Parse group or subject labels, with no limit on their count. They may be numbers or dates.

    >>> parse_labels("farm", pd.Series(["Hill 10", "hill 2", "hill 2 "])).levels
    ('hill 2', 'Hill 10')
    """
    codes, labels = _factorize_series(name, series)
    if series.dtype.kind in "iuf":
        # Avoid a conversion to float, which would merge large integers.
        ranks = np.argsort(np.argsort(labels)).astype(np.float64)
        return Column(
            name, _expand_to_rows(ranks, codes), tuple(map(_to_json_scalar, sorted(labels)))
        )
    return _merge_spellings(name, series, codes, labels)


def to_categorical(column: Column) -> Column:
    """Convert a numeric column to a categorical one, with levels in ascending order."""
    if column.levels:
        return column
    observed = np.unique(column.values[~np.isnan(column.values)])
    codes = np.where(np.isnan(column.values), np.nan, np.searchsorted(observed, column.values))
    return Column(column.name, codes, tuple(map(_to_json_scalar, observed.tolist())))


def to_numeric(column: Column) -> Column:
    """Convert a categorical column whose levels are all numbers. Return others unchanged."""
    if not column.levels:
        return column
    parsed = parse_numbers([str(level) for level in column.levels])
    if not np.isfinite(parsed.point).all():
        return column
    codes = np.nan_to_num(column.values, nan=-1).astype(np.int64)
    return Column(column.name, _expand_to_rows(parsed.point, codes))


def _build_finite_column(name: str, values: Floats) -> Column:
    if np.isinf(values).any():
        raise InputError(
            f"Column {name!r} holds {values[np.isinf(values)][0]}, possibly from a division by "
            "zero or the log of zero. Correct the value, or mark it as missing."
        )
    return Column(name, values)


def _factorize_series(name: str, series: pd.Series) -> tuple[Ints, list[Any]]:
    """Return each row's code (-1 if missing) and the distinct values, in their declared order."""
    try:
        codes, values = pd.factorize(series, sort=isinstance(series.dtype, pd.CategoricalDtype))
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            t"Column {name!r} contains lists or other collections. Use one value per cell, or "
            t"remove the column with {Option('exclude', [name])}."
        ) from error
    return codes.astype(np.int64), values.tolist()


def _expand_to_rows(label_values: Floats, codes: Ints) -> Floats:
    return np.append(label_values, np.nan)[codes]


def _is_number(label: object) -> bool:
    return isinstance(label, Real | Decimal) and not isinstance(label, bool)


def _to_json_scalar(label: Any) -> Level:
    """Convert a label to a JSON-serializable scalar."""
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if _is_number(label):
        return int(label) if float(label).is_integer() else float(label)
    return normalize_text(
        label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    )


def _is_categorical_dtype(series: pd.Series, labels: list[Any]) -> bool:
    """Return whether the dtype is categorical, with no mix of numeric and other labels."""
    has_categories = isinstance(series.dtype, pd.CategoricalDtype)
    return has_categories and len(set(map(_is_number, labels))) == 1


def _check_not_dates(name: str, labels: list[Any]) -> None:
    sample = labels[:MAX_LEVELS]
    dates = [
        label
        for label in sample
        if isinstance(label, _TEMPORAL_TYPES)
        or (isinstance(label, str) and _DATE.fullmatch(label.strip()))
    ]
    if 2 * len(dates) > len(sample):
        raise InputError(
            t"Column {name!r} contains dates or times, such as {str(dates[0])!r}. Remove it with "
            t"{Option('exclude', [name])}, or convert it to a number (of days) or a category (the "
            t"season)."
        )


def _parse_numeric_labels(
    name: str, codes: Ints, labels: list[Any], is_declared: bool
) -> Floats | None:
    """Return the numeric value of each label, or None if the column is categorical."""
    is_native = np.array([_is_number(label) for label in labels])
    if is_native.all():
        return None if is_declared else np.array(labels, dtype=np.float64)
    texts = [str(label).strip() for label in labels]
    if not any(character.isdigit() for text in texts for character in text):
        return None
    parsed = parse_numbers(pd.Series(texts, dtype="str"))
    is_number = parsed.is_number | is_native
    is_observed = is_number.copy()
    for index in np.flatnonzero(~is_number):
        is_observed[index] = (
            texts[index] not in MISSING_TOKENS
            and to_category_key(texts[index]) not in AMBIGUOUS_TOKENS
        )
    if is_declared and (is_number.sum() < _MIN_NUMERIC_VALUES or is_number.all()):
        return None
    if (parsed.is_identifier & ~is_native).any():
        return None
    if not _is_majority(is_number, is_observed, codes):
        if not is_declared:
            _check_no_units(name, [texts[index] for index in np.flatnonzero(is_observed)])
        return None
    numbers = parsed.get_values(infer_decimal_mark(name, parsed[~is_native], set())).copy()
    numbers[is_native] = [labels[index] for index in np.flatnonzero(is_native)]
    non_numeric = [texts[index] for index in np.flatnonzero(is_observed & np.isnan(numbers))]
    if not non_numeric:
        return numbers
    if find_event_keys(
        {to_category_key(_to_json_scalar(labels[index])) for index in np.flatnonzero(is_observed)}
    ):
        return None
    categorical_hint = (
        t"read it with {Option('keep', non_numeric[:1])} (in a DataFrame, use "
        t".astype('str').astype('category'))"
        if is_number.sum() < _MIN_NUMERIC_VALUES
        else t"prefix its values with a letter"
    )
    raise InputError(
        t"Column {name!r} contains numbers, and also {', '.join(map(repr, non_numeric[:3]))}. "
        t"Replace those with numbers, or read the file with {Option('na', non_numeric[:3])} if "
        t"they mean missing. If the column is categorical, {categorical_hint}."
    )


def _is_majority(selected: Bools, eligible: Bools, codes: Ints) -> bool:
    """Return whether `selected` covers at least half of the `eligible` labels or of their rows."""
    row_counts = np.bincount(codes[codes >= 0])
    return bool(
        2 * selected.sum() >= eligible.sum()
        or 2 * row_counts[selected].sum() >= row_counts[eligible].sum()
    )


def _check_no_units(name: str, texts: Sequence[str]) -> None:
    with_units = [text for text in texts if _NUMBER_WITH_UNIT.fullmatch(text)]
    if len(with_units) >= _MIN_NUMERIC_VALUES and 2 * len(with_units) > len(texts):
        example = max(with_units, key=lambda text: not text[-1].isdigit())
        raise InputError(
            t"Column {name!r} contains numbers with a unit or a symbol, such as {example!r}. Strip "
            t"those, or remove the column with {Option('exclude', [name])}. If it is categorical, "
            t"use data[{name!r}] = data[{name!r}].astype('category')."
        )


def _merge_spellings(name: str, series: pd.Series, codes: Ints, labels: list[Any]) -> Column:
    """Merge the spellings of each label into one level, named by the most frequent spelling."""
    is_declared = _is_categorical_dtype(series, labels)
    ordered = is_declared and bool(series.cat.ordered)
    spellings = [_to_json_scalar(label) for label in labels]
    keys = {
        index: to_category_key(text)
        for index, text in enumerate(spellings)
        if text not in MISSING_TOKENS
    }
    observed_keys = {index: key for index, key in keys.items() if key not in AMBIGUOUS_TOKENS}
    events = find_event_keys(observed_keys.values())
    if events and not (is_declared and len(set(keys.values())) > len(set(observed_keys.values()))):
        keys = {index: str(int(key in events)) for index, key in observed_keys.items()}
        order = ["0", "1"]
    elif is_declared:
        order = list(dict.fromkeys(keys.values()))
    elif ambiguous := keys.keys() - observed_keys.keys():
        token = spellings[min(ambiguous)]
        raise InputError(
            t"Column {name!r} contains {token!r}, which may be a missing value or a level. Read "
            t"the file with {Option('na', [token])} if it is missing, or with "
            t"{Option('keep', [token])} if it is a level. In a DataFrame, replace it with None, or "
            t"convert the column to dtype 'category'."
        )
    else:
        order = sorted(set(keys.values()), key=lambda key: (to_natural_sort_key(key), key))

    spelling_counts: dict[str, Counter[Level]] = {key: Counter() for key in order}
    level_index = {key: index for index, key in enumerate(order)}
    counts = np.bincount(codes[codes >= 0]).tolist()
    level_codes = np.full(len(labels), np.nan)
    for index, key in keys.items():
        spelling_counts[key][spellings[index]] += counts[index]
        level_codes[index] = level_index[key]
    levels = tuple(
        min(counter, key=lambda text: (-counter[text], str(text)))
        for counter in spelling_counts.values()
    )
    return Column(name, _expand_to_rows(level_codes, codes), levels, ordered)


def _check_levels(column: Column, is_declared: bool) -> None:
    name, level_count = column.name, len(column.levels)
    row_count = int(np.count_nonzero(~np.isnan(column.values)))
    mostly_unique = not is_declared and level_count >= 10 and 2 * level_count > row_count
    if mostly_unique or level_count > MAX_LEVELS:
        cause = "looks like identifiers or free text" if mostly_unique else "has too many levels"
        raise InputError(
            t"Column {name!r} {cause}: {level_count:,} distinct values in {row_count:,} rows, such "
            t"as {str(column.levels[0])[:40]!r}. Remove it with {Option('exclude', [name])}, pass "
            t"{Option('group', name)} if it identifies groups or subjects, or merge its levels "
            t"(the limit is {MAX_LEVELS})."
        )
