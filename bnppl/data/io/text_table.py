"""Conversion of the cells of a text file or a sheet to a DataFrame, with layout validation."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnppl.data.categories import AMBIGUOUS_TOKENS, MISSING_TOKENS, normalize_text, to_category_key
from bnppl.data.io.header import SAMPLE_ROWS, Header, Row, format_row
from bnppl.data.io.number_parsing import (
    ParsedNumbers,
    detect_decimal_marks,
    infer_decimal_mark,
    parse_numbers,
)
from bnppl.data.io.options import ReadOptions, add_read_notes
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats, Ints

_SUMMARY_LABEL = re.compile(r"(grand |sub)?(totals?|totaal|sum|summe|gesamt|mean|average):?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}(:[0-9]{2})?)?|NA")
_DATE_NAME = re.compile(r"(^|[\W_])(?i:date|dob|born|birthdate|datum|fecha)($|[\W_])|[a-z]Date$")
# The serial numbers that a spreadsheet gives to the years 1927 to 2063.
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 10_000, 60_000
_BATCH_CELLS = 100_000
_PROBE_ROWS = 20
_MAX_TOKEN_LENGTH = 8


@dataclass(frozen=True, slots=True, eq=False)
class TextTable:
    """The non-empty rows below a header."""

    header: Header
    arrays: Sequence[Any]
    """An Arrow array for each column: of stripped strings, or of numbers that need no parsing."""
    row_numbers: Sequence[int]
    decimal_marks: frozenset[str] = frozenset()
    """The mark with which the numeric arrays were written."""
    native_numbers: Mapping[int, Floats] = frozendict()
    """By column index, the cells that a sheet stores as numbers among strings. Others are NaN."""

    @classmethod
    def from_rows(cls, header: Header, rows: Iterable[Row]) -> TextTable:
        """Convert `rows` in batches, since Arrow strings take a tenth of the memory."""
        chunks = [[pa.array([], pa.large_string())] for _ in header.names]
        row_numbers: list[int] = []
        for batch in batched(rows, 1 + _BATCH_CELLS // len(chunks), strict=False):
            row_numbers += (row.number for row in batch)
            columns = zip_longest(header.names, *(row.cells for row in batch), fillvalue="")
            for column_chunks, cells in zip(chunks, columns, strict=False):
                column_chunks.append(pa.array(cells[1:], pa.large_string()))
        return cls(header, list(map(pa.concat_arrays, chunks)), row_numbers)


@dataclass(frozen=True, slots=True, eq=False)
class _Column:
    name: str
    position: int
    """From 1, counting empty columns."""
    cells: Any
    numbers: ParsedNumbers | None
    """None if a cell below the first is text. The first may be a unit."""
    starts_with_text: bool = False

    @property
    def is_parsed(self) -> bool:
        return bool(self.cells.type != pa.large_string())

    def get_text(self, row: int) -> str:
        cell = self.cells[row].as_py()
        return f"{cell:.15g}" if isinstance(cell, int | float) else normalize_text(cell or "")

    def find_rows(self, text: str, row_count: int | None = None) -> Ints:
        if self.is_parsed:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.asarray(pc.equal(self.cells[:row_count], text)))


def build_dataframe(table: TextTable, options: ReadOptions) -> pd.DataFrame:
    """Check the layout, and convert each column to numbers, dates or strings."""
    if not table.row_numbers:
        raise InputError(f"There is only a header, {format_row(table.header.names)}, and no rows.")
    columns = _parse_columns(table, _name_columns(table, options.names), options.na)
    if options.names is None:
        _check_header(table, columns, options)
    _check_rows(table, columns, options)

    numeric = {
        index: column.numbers
        for index, column in enumerate(columns)
        if column.numbers and not (column.starts_with_text or column.numbers.is_identifier.any())
    }
    marks = {*detect_decimal_marks(n) for i, n in numeric.items() if not columns[i].is_parsed}
    marks |= table.decimal_marks
    arrays: dict[int, Any] = {}
    notes = list(table.header.notes)
    for index, column in enumerate(columns):
        if index not in numeric:
            arrays[index] = _convert_text(column.cells)
        elif column.is_parsed:
            arrays[index] = _narrow_to_integers(numeric[index].point)
        else:
            mark = options.decimal or infer_decimal_mark(column.name, numeric[index], marks)
            arrays[index] = _convert_numbers(column, numeric[index], mark, table.row_numbers)
        if index in numeric and _is_serial_date(column.name, arrays[index]):
            arrays[index] = pd.to_datetime(arrays[index], unit="D", origin="1899-12-30")
            notes.append(f"Column {column.name!r} was read as a spreadsheet's date numbers.")
    frame = pd.DataFrame(arrays, copy=False)
    frame.columns = pd.Index([column.name for column in columns])
    if not columns[0].name:
        frame = frame.set_index("").rename_axis(index=None)
    return add_read_notes(frame, notes)


def find_empty_rows(arrays: Sequence[Any]) -> Ints:
    """Return the indices of the rows in which every cell is null or an empty string."""
    is_empty = np.ones(len(arrays[0]), bool)
    for array in sorted(arrays, key=lambda array: array.type == pa.large_string()):
        if not is_empty.any():
            break
        is_empty &= _mask_empty_cells(array)
    return np.flatnonzero(is_empty)


def _mask_empty_cells(array: Any) -> Bools:
    return np.asarray(pc.equal(array, "") if array.type == pa.large_string() else array.is_null())


def _name_columns(table: TextTable, names: Sequence[str] | None) -> dict[int, str]:
    """Return the names by index, without the columns that are both unnamed and empty."""
    if names is not None and len(names) == len(table.arrays):
        return dict(enumerate(names))
    retained = {
        index: name
        for index, name in enumerate(table.header.names)
        if name or not _mask_empty_cells(table.arrays[index]).all()
    }
    if names is not None and len(names) != len(retained):
        raise InputError(t"{Option('names')} has {len(names)} names for {len(retained)} columns.")
    return retained if names is None else dict(zip(retained, names, strict=True))


def _parse_columns(table: TextTable, names: Mapping[int, str], na: Sequence[str]) -> list[_Column]:
    strings = {i: table.arrays[i] for i in names if table.arrays[i].type == pa.large_string()}
    # A few rows identify most text columns, whose other rows then need no parsing.
    probes = _parse_strings({i: array[1:_PROBE_ROWS] for i, array in strings.items()}, na)
    candidates = [i for i, (n, is_text) in probes.items() if not (is_text | n.is_identifier).any()]
    parsed = _parse_strings({index: strings[index] for index in candidates}, na)
    columns = []
    for index, name in names.items():
        cells, numbers, starts_with_text = table.arrays[index], None, False
        if index not in strings:
            values = np.asarray(cells.cast(pa.float64()) if cells.type == pa.null() else cells)
            numbers = ParsedNumbers(values, values, np.zeros(len(values), bool))
        elif index in parsed and not parsed[index][1][1:].any():
            numbers, starts_with_text = parsed[index][0], bool(parsed[index][1][0])
            if (native := table.native_numbers.get(index)) is not None:
                is_native = ~np.isnan(native)
                numbers.point[is_native] = numbers.comma[is_native] = native[is_native]
        columns.append(_Column(name, index + 1, cells, numbers, starts_with_text))
    return columns


def _parse_strings(
    arrays: Mapping[int, Any], na: Sequence[str]
) -> dict[int, tuple[ParsedNumbers, Bools]]:
    """Return each array's numbers and text mask. Each distinct string is parsed once."""
    if not arrays:
        return {}
    encoded = pa.concat_arrays(list(arrays.values())).dictionary_encode()
    parsed = parse_numbers(encoded.dictionary)
    is_text = ~parsed.is_number
    texts = encoded.dictionary.filter(is_text)
    short_texts = texts.filter(pc.less(pc.utf8_length(texts), _MAX_TOKEN_LENGTH)).to_pylist()
    tokens = [text for text in short_texts if to_category_key(text) in AMBIGUOUS_TOKENS]
    is_text[is_text] = ~np.asarray(pc.is_in(texts, pa.array([*MISSING_TOKENS, *tokens, *na])))
    codes = np.asarray(encoded.indices).reshape(len(arrays), -1)
    return {index: (parsed[row], is_text[row]) for index, row in zip(arrays, codes, strict=True)}


def _check_header(table: TextTable, columns: Sequence[_Column], options: ReadOptions) -> None:
    row_number, names = table.header.row_number, [column.name for column in columns]
    unnamed = [column for column in columns if not column.name]
    # R and pandas write row names under an empty first header.
    if unnamed == [columns[0]] and len(pc.unique(columns[0].cells)) == len(table.row_numbers):
        unnamed = [] if len(columns) > 1 else unnamed
    if unnamed:
        complete_rows = (
            number
            for row, number in enumerate(table.row_numbers[:30])
            if all(_get_row(columns, row))
        )
        skip_hint = Option("skip", next(complete_rows, table.row_numbers[0]) - 1)
        raise InputError(
            t"Column {unnamed[0].position} has no name in row {row_number}, {format_row(names)}. "
            t"Name it, or if that row is a title or the upper row of a header, pass {skip_hint}."
        )
    if options.skip is not None:
        return
    numeric_names = [
        column.name
        for column in columns
        if column.numbers and not column.starts_with_text and _has_number(column.numbers)
    ]
    if numeric_names:
        [(_, is_text)] = _parse_strings(
            {0: pa.array(numeric_names, pa.large_string())}, options.na
        ).values()
        is_data = not is_text.any() and bool(parse_numbers(names).is_number.any())
    else:
        is_data = 2 * sum(len(c.find_rows(c.name, SAMPLE_ROWS)) > 1 for c in columns) > len(columns)
    if is_data:
        raise InputError(
            t"Row {row_number}, {format_row(names)}, looks like data and not like a header. Pass "
            t"{Option('names', code='names=[...]')}, or {Option('skip', row_number - 1)} if these "
            t"are the column names."
        )


def _check_rows(table: TextTable, columns: Sequence[_Column], options: ReadOptions) -> None:
    """Raise on a row of units below the header, a repeated header, or a final row of totals."""

    def build_error(row: int, kind: str) -> InputError:
        row_number = table.row_numbers[row]
        return InputError(
            t"Row {row_number}, {format_row(_get_row(columns, row))}, looks like {kind}. "
            t"Remove it, or omit it with {options.build_skip_option(row_number)}."
        )

    unit_count = sum(c.starts_with_text and _has_number(c.numbers) for c in columns if c.numbers)
    if unit_count > 1 and not any(_has_number(c.numbers[:1]) for c in columns if c.numbers):
        row_number = table.row_numbers[0]
        raise InputError(
            t"Row {row_number}, {format_row(_get_row(columns, 0))}, looks like units or a second "
            t"row of the header. Remove it, or omit it with "
            t"{options.build_skip_option(row_number)}. If it is the header, below a title, pass "
            t"{Option('skip', row_number - 1)} instead."
        )
    named = next(column for column in columns if column.name)
    for row in named.find_rows(named.name)[:5].tolist():
        if _get_row(columns, row) == [column.name for column in columns]:
            raise build_error(row, "a repeated header")
    if len(table.row_numbers) > 3 and _has_totals_row(columns):
        raise build_error(-1, "totals")


def _get_row(columns: Sequence[_Column], row: int) -> list[str]:
    return [column.get_text(row) for column in columns]


def _has_number(numbers: ParsedNumbers) -> bool:
    return bool(numbers[:1].is_number.any() or numbers.is_number.any())


def _has_totals_row(columns: Sequence[_Column]) -> bool:
    match_count = observed_count = 0
    for column in columns:
        if not column.numbers:
            text = column.get_text(-1)
            if _SUMMARY_LABEL.fullmatch(to_category_key(text)) and len(column.find_rows(text)) == 1:
                return True
        elif column.numbers[-1:].is_number[0]:
            observed_count += 1
            parsed = column.numbers
            match_count += _ends_with_sum(parsed.point) or (
                not column.is_parsed and _ends_with_sum(parsed.comma)
            )
    return 2 * match_count > observed_count


def _ends_with_sum(values: Floats) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        # A small sum, or one of few nonzero terms, can match by coincidence.
        return bool(
            abs(values[-1]) > 4
            and abs(np.nansum(values[:-1]) - values[-1]) <= 1e-6 * abs(values[-1])
            and np.count_nonzero(np.abs(values[:-1]) > 0) > 4
        )


def _convert_numbers(
    column: _Column, parsed: ParsedNumbers, mark: str, row_numbers: Sequence[int]
) -> Floats | Ints:
    values = parsed.get_values(mark)
    if invalid_rows := np.flatnonzero(parsed.is_number & np.isnan(values)).tolist():
        raise InputError(
            t"Column {column.name!r} contains {column.get_text(invalid_rows[0])!r} in row "
            t"{row_numbers[invalid_rows[0]]}, which is not a number with "
            t"{Option('decimal', mark)}. Write all its numbers with the same decimal mark."
        )
    return _narrow_to_integers(values)


def _narrow_to_integers(values: Floats) -> Floats | Ints:
    is_integer = values.dtype.kind == "i" or (
        values[0].is_integer()
        and (values == np.rint(values)).all()
        and np.abs(values).max() < 2**53
    )
    # An array that Arrow owns is read-only.
    return np.require(values, np.int64 if is_integer else np.float64, "W")


def _is_serial_date(name: str, values: Floats) -> bool:
    return bool(
        _DATE_NAME.search(name)
        and np.fmin.reduce(values) >= _MIN_SERIAL_DATE
        and np.fmax.reduce(values) <= _MAX_SERIAL_DATE
    )


def _convert_text(cells: Any) -> pd.Series:
    cells = _mask_tokens(cells, MISSING_TOKENS)
    first_values = cells[:_PROBE_ROWS].drop_null().to_pylist()
    if all(map(_ISO_DATE.fullmatch, first_values)):
        with suppress(pa.ArrowInvalid):
            dates = _mask_tokens(cells, ["NA"]).cast(pa.timestamp("us"))
            return pd.Series(dates.to_numpy(zero_copy_only=False))
    return pd.Series(cells, dtype="str")


def _mask_tokens(cells: Any, tokens: Collection[str]) -> Any:
    # A search for single bytes excludes the tokens of most columns, at a fraction of the cost.
    content = cells.buffers()[2].to_pybytes()
    absent = {byte for byte in set("".join(tokens).encode()) if byte not in content}
    possible = [token for token in tokens if absent.isdisjoint(token.encode())]
    if possible == [""] and pc.min(pc.binary_length(cells)).as_py():
        return cells
    is_token = pc.is_in(cells, pa.array(possible, pa.large_string()))
    return pc.if_else(is_token, None, cells) if is_token.true_count else cells
