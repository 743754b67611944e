"""The options that `read` passes to every reader, and the notes that a reader returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.data.io.number_parsing import add_float32_values, parse_numbers
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_names

_NOTES_KEY = "read_notes"


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """The validated arguments of `read`. `skip` lists row numbers, or is None if not passed."""

    sep: str | None
    decimal: str | None
    encoding: str | None
    skip: Sequence[int] | None
    names: Sequence[str] | None
    sheet: str | int | None
    na: Sequence[str]
    keep: Sequence[str]

    def list_missing_values(self) -> list[str | float]:
        """Return the codes in `na`, both as strings and as numbers."""
        numbers = parse_numbers(self.na).point if self.na else np.empty(0)
        return [*self.na, *add_float32_values(numbers[~np.isnan(numbers)].tolist())]

    def build_skip_option(self, row_number: int) -> Option:
        """Return the `skip=` that omits `row_number` as well."""
        return Option("skip", sorted([*(self.skip or ()), row_number]))


def select_table[T](tables: Mapping[str, T], sheet: str | int | None, kind: str) -> T:
    """Return the table that `sheet` names or indexes. None is valid only for a single table."""
    if sheet is None and len(tables) > 1:
        raise InputError(
            t"It has several {kind}s, {list(tables)}. Choose one with {Option('sheet')}."
        )
    if isinstance(index := 0 if sheet is None else sheet, int) and 0 <= index < len(tables):
        return list(tables.values())[index]
    check_names([sheet], tables, where="sheet", kind=kind)
    return tables[str(sheet)]


def add_read_notes(frame: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    """Record what was inferred about the file in `frame.attrs`, and return `frame`."""
    if combined := [*notes, *get_read_notes(frame)]:
        frame.attrs[_NOTES_KEY] = combined
    return frame


def get_read_notes(frame: pd.DataFrame) -> list[str]:
    """Return what `read` inferred about the file that `frame` came from, such as its encoding."""
    return list(frame.attrs.get(_NOTES_KEY, ()))
