"""Location of the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bnppl.data.categories import normalize_text
from bnppl.data.io.number_parsing import parse_numbers
from bnppl.data.io.options import ReadOptions
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option

SAMPLE_ROWS = 120
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+")


class Row(NamedTuple):
    """A non-empty row, with the number that an editor shows and its stripped cells."""

    number: int
    cells: list[str]


@dataclass(frozen=True, slots=True)
class Header:
    """The column names. An empty first name denotes row names."""

    names: list[str]
    row_number: int
    """0 if the names come from `names=`."""
    notes: tuple[str, ...] = ()


def find_header(sample: Sequence[Row], options: ReadOptions) -> Header:
    """Return the first row of `sample` that names every column, if only titles precede it."""
    if not sample:
        raise InputError("It is empty.")
    if options.names is not None:
        return Header([""] * len(sample[0].cells), 0)
    filled = [{index for index, cell in enumerate(row.cells) if cell} for row in sample]
    columns = _find_table_columns(filled[len(sample) // 2 :])
    # The first column may hold row names.
    first_column, last_column = {min(columns)}, max(columns)
    for index in range(len(sample)):
        has_row_names = _has_row_names(sample[index:])
        if has_row_names or (columns - filled[index] <= first_column and filled[index] & columns):
            break
    else:
        return _build_header(sample[0])
    row = sample[index]
    if not index:
        return _build_header(row, has_row_names=has_row_names)
    follows_empty_row = row.number > sample[index - 1].number + 1
    are_titles = follows_empty_row or all(
        2 * len(indices) <= max(len(columns), 2) or len(title.cells) <= last_column
        for title, indices in zip(sample[:index], filled, strict=False)
    )
    if are_titles and not parse_numbers(row.cells).is_number.any():
        return _build_header(row, sample[0], has_row_names=has_row_names)
    if len(sample[0].cells) <= last_column or are_titles:
        raise InputError(
            t"Row {sample[0].number}, {format_row(sample[0].cells)}, does not name all "
            t"{len(columns)} columns. Name them, or if the header is row {row.number}, "
            t"{format_row(row.cells)}, pass {Option('skip', row.number - 1)}. If there is no "
            t"header, also pass {Option('names', code='names=[...]')}."
        )
    return _build_header(sample[0])


def format_row(cells: Sequence[str]) -> str:
    text = ", ".join(cells).rstrip(", ")
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def _find_table_columns(filled: Sequence[set[int]]) -> set[int]:
    """Return the columns in use, without those of a marginal note or an overlong row."""
    counts = Counter([*indices for indices in filled])
    min_count = max(counts.values()) / 2
    last = max(index for index, count in counts.items() if count > min_count)
    return {index for index in counts if index <= last}


def _build_header(row: Row, title: Row | None = None, *, has_row_names: bool = False) -> Header:
    notes = []
    if title:
        notes.append(f"The header is row {row.number}, below the title {format_row(title.cells)}.")
    if has_row_names:
        notes.append("The header has one field less than the rows, so these start with row names.")
    names = [""] * has_row_names + [normalize_text(cell) for cell in row.cells]
    return Header(names, row.number, tuple(notes))


def _has_row_names(rows: Sequence[Row]) -> bool:
    """Detect the layout of R's write.table, whose header has no field for the row names."""
    header, *body = rows
    column_count = len(header.cells) + 1
    if any(len(row.cells) != column_count for row in body) or not all(header.cells):
        return False
    if not any(row.cells[-1] for row in body):  # a separator at the end of each row
        return False
    row_names = [row.cells[0] for row in body]
    if len(set(row_names)) < len(body) or any(map(_FRACTION.fullmatch, row_names)):
        return False
    # Otherwise `header` may be a title, and the next row the header.
    first, last = body[0].cells, body[-1].cells
    if parse_numbers(first).is_number.any():
        return True
    return column_count > 2 and ("NA" in first or not parse_numbers(last).is_number.any())
