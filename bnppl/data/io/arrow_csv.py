"""The fast path for text in which every line is one complete row."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.csv as pa_csv

from bnppl.data.categories import MISSING_TOKENS
from bnppl.data.io.header import Row
from bnppl.data.io.number_parsing import MIN_IDENTIFIER, detect_decimal_marks, parse_numbers
from bnppl.data.io.options import ReadOptions
from bnppl.data.io.text_table import find_empty_rows

_NULL_VALUES = (*MISSING_TOKENS, "NA", "N/A", "n/a", "null", "NULL", ".", "?")
_SAMPLE_CELLS = 1000
_SCAN_BYTES = 1 << 18
# Leading zeros, dates and times, which Arrow would convert.
_KEPT_AS_TEXT = re.compile(r"0[0-9]+$|[0-9]+[-:][0-9]")


class Columns(NamedTuple):
    arrays: list[Any]
    decimal_marks: frozenset[str]


def split_regular_text(
    content: bytes, sep: str, column_count: int, sample: Sequence[Row], options: ReadOptions
) -> Columns | None:
    """Split the rows from `sample[0]` onwards of UTF-8 text, or return None if one is irregular.

    A column is numeric where Arrow's conversion equals `parse_numbers`, and otherwise strings.
    """
    if not sample or max(options.skip or [0]) > sample[0].number:
        return None
    has_quotes = b'"' in content
    # Arrow skips no spaces before a cell, and has no escape character besides the doubled quote.
    padding = ("  ", "\n ", " \n", " \r", '\\"') if sep == " " else (' "',) * has_quotes
    if any(part.encode() in content for part in padding):
        return None
    data = _strip_empty_rows(content, sep)
    skipped_lines = sample[0].number - 1
    sample = sample[: 1 + _SAMPLE_CELLS // column_count]
    sample_marks = detect_decimal_marks(parse_numbers([*row.cells for row in sample]))
    marks = {options.decimal} if options.decimal else sample_marks
    names = [str(index) for index in range(column_count)]

    def read_columns(selected: Sequence[str], as_text: Sequence[str]) -> dict[str, Any]:
        table = pa_csv.read_csv(
            pa.py_buffer(data),
            pa_csv.ReadOptions(
                use_threads=False,
                block_size=max(1 << 20, column_count << 10),
                skip_rows=skipped_lines,
                column_names=names,
            ),
            pa_csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
            pa_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(as_text, pa.large_string()),
                null_values=[*_NULL_VALUES, *options.na],
                true_values=[],
                false_values=[],
                decimal_point=max(marks, default="."),
                include_columns=selected,
            ),
        )
        return dict(zip(selected, table.columns, strict=True))

    text_names = {
        name
        for row in sample
        for name, cell in zip(names, row.cells, strict=False)
        if _KEPT_AS_TEXT.match(cell)
    }
    try:
        columns = read_columns(names, list(text_names))
    except pa.ArrowInvalid:
        return None
    if has_quotes and skipped_lines + len(columns["0"]) != _count_lines(data):
        return None
    exact_types = {pa.float64()} if len(marks) == 1 else set()
    if any(c.type == pa.int64() for c in columns.values()) and not _has_leading_zero(data, sep):
        exact_types.add(pa.int64())
    if inexact := [name for name, c in columns.items() if not _is_exact(c, exact_types)]:
        columns |= read_columns(inexact, inexact)
    arrays = [_strip_cells(column) if _is_text(column) else column for column in columns.values()]
    if len(find_empty_rows(arrays)):
        return None
    return Columns(arrays, frozenset(marks if len(marks) == 1 else ()))


def _strip_empty_rows(data: bytes, sep: str) -> memoryview:
    """Return `data` without its final line end and the empty rows that follow."""
    tail = data[-_SCAN_BYTES:]
    content_length = len(tail.rstrip(f"{sep} \r\n".encode()))
    line_end = re.compile(rb"[\r\n]|\Z").finditer(tail, content_length)
    return memoryview(data)[: len(data) - len(tail) + next(line_end).start()]


def _count_lines(data: memoryview) -> int:
    return 1 + int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _has_leading_zero(data: memoryview, sep: str) -> bool:
    """Return whether a zero and another digit follow a separator, a quote or whitespace."""
    codes = np.frombuffer(data, np.uint8)
    for start in range(0, len(codes), _SCAN_BYTES):
        block = codes[start : start + _SCAN_BYTES + 2]
        is_cell_start = (block[:-2] == ord(sep)) | (block[:-2] <= ord('"'))
        if (is_cell_start & (block[1:-1] == ord("0")) & (block[2:] - ord("0") < 10)).any():
            return True
    return False


def _is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _strip_cells(column: Any) -> Any:
    strings = column.cast(pa.large_string()).combine_chunks()
    # Viewed as int8, the bytes of non-ASCII characters are negative.
    may_have_spaces = np.frombuffer(strings.buffers()[2], np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim_whitespace(strings) if may_have_spaces else strings


def _is_exact(column: Any, exact_types: set[Any]) -> bool:
    if column.type not in exact_types:
        return _is_text(column) or column.type == pa.null()
    return not any(
        (chunk.to_numpy(zero_copy_only=False) >= MIN_IDENTIFIER).any() for chunk in column.chunks
    )
