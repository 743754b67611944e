"""Limits on the size of a table."""

from bnppl.utils.errors import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 200_000_000
MAX_LEVELS = 100


def check_size(row_count: int, column_count: int) -> None:
    """Raise if the number of rows, columns or cells exceeds its limit."""
    for count, limit, unit in [
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise InputError(
                f"The table has at least {count:,} {unit}, and the limit is {limit:,}. "
                "Take a sample of the rows, or fewer columns."
            )
