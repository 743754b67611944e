"""Reading delimited text: decompression, decoding, the separator, and splitting into cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
lazy from bs4.dammit import UnicodeDammit

from bnppl.data.io.arrow_csv import split_regular_text
from bnppl.data.io.header import SAMPLE_ROWS, Header, Row, find_header, format_row
from bnppl.data.io.number_parsing import parse_numbers
from bnppl.data.io.options import ReadOptions, add_read_notes
from bnppl.data.io.text_table import TextTable, build_dataframe
from bnppl.data.limits import check_size
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option

# A shorter file cannot exceed the limit on rows or cells.
_BLOCK_BYTES = 20_000_000
_SAMPLE_LENGTH = 2_000_000
# In order of precedence: commas also occur in names and numbers, and spaces in labels.
_SEPARATORS = "\t;|,"
_UNIT_SEPARATOR = "\x1f"
_SEPARATOR_LINE = re.compile(r'"?sep=([^\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*")


@dataclass(frozen=True, slots=True)
class _Dialect:
    """Keyword arguments of `csv.reader`."""

    delimiter: str
    skipinitialspace: bool = True
    escapechar: str | None = None

    def create_reader(self, lines: Sequence[str], *, strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=self.skipinitialspace,
            escapechar=self.escapechar,
            strict=strict,
        )


def read_text_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read delimited text, which may be compressed."""
    with _open_stream(path) as stream:
        data = stream.read(_BLOCK_BYTES)
        if len(data) == _BLOCK_BYTES:
            _check_stream_size(data, stream, options)
            stream.seek(0)
            data = stream.read()
    decoded, notes = _decode_bytes(data, options.encoding)
    text, dialect, sample = _split_sample(decoded, options)
    if notes or options.encoding or text is not decoded:  # otherwise `data` is `text` in UTF-8
        data = text.encode()
    header = find_header(sample, options)
    check_size(0, len(header.names))
    body = [row for row in sample if row.number > header.row_number]
    columns = split_regular_text(data, dialect.delimiter, len(header.names), body, options)
    if columns:
        first_row = body[0].number
        row_numbers = range(first_row, first_row + len(columns.arrays[0]))
        table = TextTable(header, columns.arrays, row_numbers, columns.decimal_marks)
    else:
        rows = _split_rows(text, dialect, options, is_complete=True)
        table = TextTable.from_rows(header, _iterate_body(rows, header, options))
    return add_read_notes(build_dataframe(table, options), notes)


def _open_stream(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
        stream: IO[bytes] = openers.get(path.suffix.lower(), open)(path, "rb")
        return stream
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise InputError(f"It contains {len(names)} files, {names[:5]}. Extract the table.")
        return archive.open(names[0])


def _check_stream_size(block: bytes, stream: IO[bytes], options: ReadOptions) -> None:
    """Check the size limits by counting lines, with one block in memory at a time."""
    text, _ = _decode_bytes(block[:_SAMPLE_LENGTH], options.encoding, errors="ignore")
    _, _, sample = _split_sample(text, options)
    header = find_header(sample, options)
    line_end = ord("\n" if b"\n" in block else "\r")
    row_count = -header.row_number - len(options.skip or ())
    while block:
        line_count = np.count_nonzero(np.frombuffer(block, np.uint8) == line_end)
        if not line_count and len(block) == _BLOCK_BYTES:
            raise InputError(f"It has a line of more than {_BLOCK_BYTES:,} bytes, not a table row.")
        row_count += int(line_count)
        check_size(row_count, sum(map(bool, header.names)) or len(header.names))
        block = stream.read(_BLOCK_BYTES)


def _decode_bytes(
    data: bytes, encoding: str | None, errors: str = "strict"
) -> tuple[str, list[str]]:
    """Return the text, and a note on the encoding if it was detected and is not UTF-8."""
    if encoding:
        try:
            return data.decode(encoding, errors).removeprefix("\N{BYTE ORDER MARK}"), []
        except (UnicodeError, LookupError) as error:
            raise InputError(
                t"{Option('encoding', encoding)} does not apply ({error}). Correct or remove it."
            ) from error
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    name, text = decoded.original_encoding, decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or text[:100].count("\0") > len(text[:100]) / 3:
        raise InputError(
            t"It is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. Check its "
            t"extension, or pass its encoding, such as {Option('encoding', 'cp932')} or "
            t"{Option('encoding', 'utf-16-le')}."
        )
    note = f"The file was decoded as {name}. If names or labels are garbled, set its encoding."
    return text, [note] * (name != "utf-8")


def _split_sample(text: str, options: ReadOptions) -> tuple[str, _Dialect, list[Row]]:
    """Return the text with a one-character separator, its dialect, and its first rows."""
    sep = options.sep
    if declaration := _SEPARATOR_LINE.match(text):
        text, sep = text[declaration.end() :], sep or declaration[1]
    if sep and len(sep.encode()) > 1:  # a regular expression, as in pandas
        lines = (re.sub(sep, _UNIT_SEPARATOR, line.strip(" ")) for line in text.splitlines())
        text, sep = "\n".join(lines), _UNIT_SEPARATOR
    line_count = SAMPLE_ROWS + len(options.skip or ())
    first_lines = re.compile(rf"(?:[^\r\n]*+(?:\r\n?|\n)?){{{line_count}}}")
    head = next(first_lines.finditer(text, 0, _SAMPLE_LENGTH))[0]

    candidates = [_Dialect(mark) for mark in sep or _SEPARATORS if mark != " "]
    if sep in (None, " "):
        # Aligned columns, or R's write.table, which writes a missing value as "" on request.
        escape = "\\" if '\\"' in head else None
        candidates += [_Dialect(" ", is_aligned, escape) for is_aligned in (True, False)]
    samples = {
        dialect: list(_split_rows(head, dialect, options))
        for dialect in candidates
        if sep or dialect.delimiter in head
    }
    if sep:
        dialect = max(samples, key=lambda dialect: _count_regular_rows(samples[dialect]))
        return text, dialect, samples[dialect]
    lines_only = _Dialect(_UNIT_SEPARATOR)
    samples[lines_only] = list(_split_rows(head, lines_only, options))
    dialect = _select_dialect(samples, samples[lines_only], options) or lines_only
    return text, dialect, samples[dialect]


def _select_dialect(
    samples: dict[_Dialect, list[Row]], lines: Sequence[Row], options: ReadOptions
) -> _Dialect | None:
    """Return the dialect that splits the most rows alike, or None for a single column."""
    counts = {dialect: _count_regular_rows(rows) for dialect, rows in samples.items()}
    ranked = sorted(
        filter(counts.get, counts),
        key=lambda d: (_has_stray_quotes(samples[d]), d.delimiter == " ", -counts[d]),
    )
    for dialect in ranked:
        rows = samples[dialect]
        with suppress(InputError):
            header = find_header(rows, options)
            if dialect.delimiter == " ":
                body = [row for row in rows if row.number > header.row_number]
                is_label = len(rows[0].cells) == 1 and header.names[0]
                if is_label or any(len(row.cells) == 1 for row in body):
                    continue
            if len(header.names) > 1 and not _is_number_column(
                lines, options.names or header.names
            ):
                return dialect
    # No header fits. Return the likeliest separator, so that the error names the cause.
    is_split = ranked and ranked[0].delimiter != " " and not _is_number_column(lines, [])
    return ranked[0] if is_split else None


def _has_stray_quotes(rows: Sequence[Row]) -> bool:
    """Return whether most rows retain a quote, as when a wrong separator splits quoted cells."""
    return 2 * sum('"' in "".join(row.cells) for row in rows) > len(rows)


def _is_number_column(lines: Sequence[Row], names: Sequence[str]) -> bool:
    """Return whether numbers such as 81,5 or 1 234 lie below a header of one name."""
    if len([name for name in names if name]) > 1:
        return False
    return bool(2 * parse_numbers([row.cells[0] for row in lines]).is_number.sum() >= len(lines))


def _count_regular_rows(rows: Sequence[Row]) -> int:
    """Count the rows that have the most frequent number of fields, unless that number is 1."""
    counts = Counter(len(row.cells) for row in rows)
    field_count = max(counts, key=lambda length: (counts[length], length), default=1)
    return counts[field_count] if field_count > 1 else 0


def _split_rows(
    text: str, dialect: _Dialect, options: ReadOptions, *, is_complete: bool = False
) -> Iterator[Row]:
    """Yield the non-empty rows that `skip=` retains. A sample may end inside a quoted cell."""
    lines, skipped = io.StringIO(text, newline="").readlines(), set(options.skip or ())
    reader, start = dialect.create_reader(lines), 0
    try:
        for fields in reader:
            if is_complete and reader.line_num > start + 1:
                # An unmatched quote would otherwise merge the following rows into one cell.
                list(dialect.create_reader(lines[start : reader.line_num], strict=True))
            cells = list(map(str.strip, fields))
            is_fence = len(cells) == 1 and _CODE_FENCE.fullmatch(cells[0])
            if any(cells) and start + 1 not in skipped and not is_fence:
                yield Row(start + 1, cells)
            start = reader.line_num
    except csv.Error as error:
        if is_complete:
            raise InputError(
                f"Row {start + 1}, {format_row([lines[start].strip()])}, has an unmatched quote or "
                f"an oversized cell ({error}). Close or remove the quote."
            ) from error


def _iterate_body(rows: Iterable[Row], header: Header, options: ReadOptions) -> Iterator[Row]:
    """Yield the rows below `header`. Raise on a row with too few or too many fields."""
    names = header.names
    required = max((index + 1 for index, name in enumerate(names) if name), default=len(names))
    for row in dropwhile(lambda row: row.number <= header.row_number, rows):
        number, cells = row
        if len(cells) < required or any(cells[len(names) :]):
            raise InputError(
                t"Row {number}, {format_row(cells)}, has {len(cells)} fields instead of "
                t"{required}. Correct it, or omit it with {options.build_skip_option(number)}. If "
                t"the separator was misdetected, pass {Option('sep')}."
            )
        yield row
