"""Reading one sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import python_calamine as calamine

from bnppl.data.io.header import SAMPLE_ROWS, Row, find_header
from bnppl.data.io.number_parsing import MIN_IDENTIFIER
from bnppl.data.io.options import ReadOptions, add_read_notes, select_table
from bnppl.data.io.text_table import TextTable, build_dataframe, find_empty_rows
from bnppl.data.limits import MAX_CELLS, check_size
from bnppl.utils.errors import InputError

type CellRange = tuple[tuple[int, int], tuple[int, int]]

# calamine allocates 32 bytes for every cell of the rectangle around a sheet's values.
_MAX_EMPTY_CELLS = 8_000_000
_MAX_SPARSITY = 20
_SCAN_BYTES = 1 << 22
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>(?!</)')
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)([0-9]+)"')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read one sheet: by default the first visible one, unless another is larger."""
    try:
        book = calamine.CalamineWorkbook.from_path(path)
    except calamine.PasswordError:
        raise InputError("It is encrypted. Save a copy without the password.") from None
    with book:
        sheet = _select_sheet(book, path, options.sheet)
        notes = [f"The sheet {sheet.name!r} was read."] * (len(book.sheet_names) > 1)
    check_size(sheet.height - 1, sheet.width)
    is_ods = path.suffix.lower() == ".ods"
    merged = list(_list_ods_merges(path, sheet.name)) if is_ods else sheet.merged_cell_ranges
    # Rows start at the top of the sheet, and columns at the first one in use.
    indent, skipped = [""] * (sheet.start or (0, 0))[1], set(options.skip or ())
    rows = {
        number: indent + cells
        for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1)
        if cells.count("") < len(cells)
    }
    # A title may be merged across columns, so only rows are filled before the header is known.
    _fill_merged_cells(rows, [(start, (end[0], start[1])) for start, end in merged])
    text_rows = (Row(n, list(map(_format_cell, rows[n]))) for n in sorted(rows.keys() - skipped))
    sample = [row for _, row in zip(range(SAMPLE_ROWS), text_rows, strict=False) if any(row.cells)]
    header = find_header(sample, options)
    if merged := [(start, end) for start, end in merged if start[0] >= header.row_number]:
        _fill_merged_cells(rows, merged)
        notes.append(f"Merged cells repeat their value ({len(merged):,} ranges).")
    numbers = sorted(n for n in rows.keys() - skipped if n > header.row_number)
    arrays, native_numbers = _convert_columns([rows[number] for number in numbers])
    if arrays and len(empty_rows := find_empty_rows(arrays)):
        numbers = np.delete(numbers, empty_rows).tolist()
        arrays, native_numbers = _convert_columns([rows[number] for number in numbers])
    table = TextTable(header, arrays, numbers, native_numbers=native_numbers)
    return add_read_notes(build_dataframe(table, options), notes)


def _select_sheet(book: Any, path: Path, selection: str | int | None) -> Any:
    def load_sheet(name: str) -> Any:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _check_xlsx_extent(path, name)
        return book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")

    names = {
        sheet.name: sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet
        and (sheet.visible == calamine.SheetVisibleEnum.Visible or sheet.name == selection)
    }
    if selection is None:
        sheets = (sheet for sheet in map(load_sheet, names) if sheet.height)
        if (first := next(sheets, None)) is None:
            raise InputError("It is empty.")
        if all(other.height * other.width <= first.height * first.width for other in sheets):
            return first
    return load_sheet(select_table(names, selection, kind="sheet"))


def _check_xlsx_extent(path: Path, name: str) -> None:
    """Check the size of a sheet from its cell references, before calamine allocates it."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        identifiers = next(s for s in sheets if s.get("name") == name).attrib
        identifier = next(value for key, value in identifiers.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == identifier)
        member = archive.getinfo("xl/" + target.removeprefix("/").removeprefix("xl/"))
        cell_count, bottom, right = 0, (0, b""), (0, b"")
        with archive.open(member) as stream:
            remainder = b""
            while block := stream.read(_SCAN_BYTES):
                # The declared dimension includes formatted cells, so it only confirms a large file.
                if member.file_size > 10 * MAX_CELLS and (declared := _DIMENSION.search(block)):
                    check_size(int(declared[2]) - 1, _to_column_number(declared[1]))
                block, marker, tail = (remainder + block).rpartition(b"row>")
                remainder = marker + tail[-_SCAN_BYTES:]
                if cells := _FILLED_CELL.findall(block):
                    cell_count += len(cells)
                    last, widest = cells[-1], max(dict(cells).items(), key=_get_column_key)
                    bottom = max(bottom, (int(last[1]), b"".join(last)))
                    right = max(right, (_to_column_number(widest[0]), b"".join(widest)))
    if bottom[0] * right[0] > max(_MAX_EMPTY_CELLS, _MAX_SPARSITY * cell_count):
        references = " and ".join(dict.fromkeys([bottom[1].decode(), right[1].decode()]))
        raise InputError(
            f"Sheet {name!r} has only {cell_count:,} values, but extends to {references}. Delete "
            "the cells outside the table, which may contain only a space."
        )
    check_size(bottom[0] - 1, right[0])


def _get_column_key(cell: tuple[bytes, bytes]) -> tuple[int, bytes]:
    return len(cell[0]), cell[0]


def _to_column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _list_ods_merges(path: Path, name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of an OpenDocument sheet, which calamine does not report."""

    def get_count(element: Any, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"-spanned" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    table, row_index = next(t for t in tables if t.get(f"{_ODS_TABLE}name") == name), 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if height * width > 1:
                yield (row_index, column_index), (row_index + height - 1, column_index + width - 1)
            column_index += get_count(cell, "columns-repeated")
        row_index += get_count(row, "rows-repeated")


def _fill_merged_cells(rows: dict[int, list[Any]], ranges: Sequence[CellRange]) -> None:
    """Copy the first value of each range to its other cells, in the rows that are not empty."""
    for (top, left), (bottom, right) in ranges:
        if value := rows.get(top + 1, [])[left : left + 1]:
            for cells in filter(None, map(rows.get, range(top + 1, bottom + 2))):
                cells[left : right + 1] = value * len(cells[left : right + 1])


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


def _convert_columns(rows: Sequence[Sequence[Any]]) -> tuple[list[Any], dict[int, Any]]:
    """Return the `arrays` and `native_numbers` of a `TextTable`."""
    arrays, native_numbers = [], {}
    for index, cells in enumerate(zip(*rows, strict=True)):
        numbers = np.array([c if type(c) in (int, float) else np.nan for c in cells], float)
        is_number = np.abs(numbers) < MIN_IDENTIFIER
        if is_number.sum() + cells.count("") == len(cells):
            arrays.append(pa.array(numbers, mask=~is_number))
        else:
            arrays.append(pa.array(map(_format_cell, cells), pa.large_string()))
            native_numbers[index] = numbers
    return arrays, native_numbers
