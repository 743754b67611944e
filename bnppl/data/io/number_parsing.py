"""Numbers written as text, with a decimal point or a decimal comma."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats

MIN_IDENTIFIER = 10**15
_CHUNK_SIZE = 250_000
_MINUS = "\N{MINUS SIGN}"
_THOUSANDS_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
# Leading zeros, or more digits than a float64 represents exactly.
_IDENTIFIER = r"^(?:0[0-9]+|[0-9]{16,})$"


@dataclass(frozen=True, slots=True, eq=False)
class ParsedNumbers:
    """The values of strings under each decimal mark (NaN if invalid), and an identifier mask."""

    point: Floats
    comma: Floats
    is_identifier: Bools

    def __getitem__(self, index: Any) -> ParsedNumbers:
        return ParsedNumbers(self.point[index], self.comma[index], self.is_identifier[index])

    @property
    def is_number(self) -> Bools:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    def get_values(self, mark: str) -> Floats:
        return self.point if mark == "." else self.comma


def parse_numbers(texts: Sequence[str] | pd.Series) -> ParsedNumbers:
    """Parse stripped strings, which may be an Arrow array, under both decimal marks.

    >>> parsed = parse_numbers(["1,5", "1.234"])
    >>> parsed.point.tolist(), parsed.comma.tolist()
    ([nan, 1.234], [1.5, 1234.0])
    """
    strings = pa.array(texts, pa.large_string())
    point, comma = np.full((2, len(texts)), np.nan)
    # Most text fails this test, whose pattern compiles much faster.
    if not _match_pattern(strings, "[0-9]|^.?[iI][nN][fF]").any():
        return ParsedNumbers(point, comma, np.zeros(len(texts), bool))
    for start in range(0, len(texts), _CHUNK_SIZE):
        block = slice(start, start + _CHUNK_SIZE)
        point[block] = _parse_with_mark(strings[block], ".", ",")
        comma[block] = _parse_with_mark(strings[block], ",", ".")
    return ParsedNumbers(point, comma, _match_pattern(strings, _IDENTIFIER))


def _match_pattern(strings: Any, pattern: str) -> Bools:
    """Return which strings of an Arrow array contain a match of `pattern`."""
    return np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False))


def _parse_with_mark(strings: Any, mark: str, thousands_mark: str) -> Floats:
    grouping = f"[{thousands_mark}{_THOUSANDS_SEPARATORS}]"
    integer = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+"
    digits = f"(?:{integer})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    number = f"^[-+{_MINUS}]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"
    is_valid = _match_pattern(strings, number)
    normalized = pc.replace_substring_regex(strings.filter(is_valid), grouping, "")
    normalized = pc.replace_substring(pc.replace_substring(normalized, mark, "."), _MINUS, "-")
    values = np.full(len(strings), np.nan)
    values[is_valid] = normalized.cast(pa.float64()).to_numpy()
    return values


def detect_decimal_marks(parsed: ParsedNumbers) -> set[str]:
    """Return the decimal marks that at least one of the numbers requires."""
    is_number = parsed.is_number
    requirements = {".": np.isnan(parsed.comma), ",": np.isnan(parsed.point)}
    return {mark for mark, is_required in requirements.items() if (is_required & is_number).any()}


def infer_decimal_mark(name: str, parsed: ParsedNumbers, table_marks: set[str]) -> str:
    """Infer a column's decimal mark from its numbers, or else from the other columns' marks."""
    if column_marks := detect_decimal_marks(parsed):
        return min(column_marks, key=lambda mark: np.isnan(parsed.get_values(mark)).sum())
    numbers = parsed[parsed.is_number]
    differs = numbers.point != numbers.comma
    if not differs.any():
        return "."
    if len(table_marks) == 1:
        return next(iter(table_marks))
    # Three decimals throughout suggests fixed-point output. 1.234 beside 987 may be thousands.
    has_points = (np.abs(numbers.point) <= np.abs(numbers.comma)).all()
    if has_points and not (np.abs(numbers.point[~differs]) >= 10).any():
        return "."
    point, comma = numbers.point[differs][0], numbers.comma[differs][0]
    raise InputError(
        t"Column {name!r} contains a number that is {point:g} with a decimal point and {comma:g} "
        t"with a decimal comma. Read the file with {Option('decimal', '.')} or "
        t"{Option('decimal', ',')}."
    )


def add_float32_values(numbers: Sequence[float]) -> list[float]:
    """Return `numbers` and their float32 roundings, since Stata stores float32 by default."""
    with np.errstate(over="ignore"):
        return [*numbers, *np.array(numbers, np.float32).tolist()]
