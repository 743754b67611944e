"""Score tables in the .jkl format of GOBNILP, Gibby and other structure learners.

The first line is the number of nodes. Each node then has a line with its name and its number of
parent sets, and for each set a line with the score, the number of parents and their names.
"""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from urllib.parse import quote, unquote

import pandas as pd

from bnppl.scores.table import ScoreTable
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically


def write_jkl(table: ScoreTable, path: str | PathLike[str], *, names: bool = True) -> None:
    """Write a table's possible parent sets, each with its log evidence plus its log prior.

    Parameters
    ----------
    table : ScoreTable
    path : str or path
    names : bool
        Whether to write the nodes' names, with white space and `%` escaped as in a URL. If not,
        nodes are numbered from 0, which some programs require.
    """
    if not isinstance(table, ScoreTable):
        raise InputError(f"Expected a ScoreTable, not a {type(table).__name__}. Use score_table().")
    labels = [_escape_name(node) if names else str(index) for index, node in enumerate(table.nodes)]
    totals = table.log_evidence + table.log_prior
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        print(len(labels), file=file)
        for label, start, stop in zip(labels, table.starts[:-1], table.starts[1:], strict=True):
            rows = start + (totals[start:stop] > float("-inf")).nonzero()[0]
            print(label, len(rows), file=file)
            for total, row in zip(totals[rows].tolist(), table.parents[rows].tolist(), strict=True):
                parents = [labels[parent] for parent in row if parent >= 0]
                file.write(f"{' '.join([repr(total), str(len(parents)), *parents])}\n")


def read_jkl(path: str | PathLike[str]) -> ScoreTable:
    """Read a table. Its scores become `log_evidence`, and `log_prior` is 0.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "scores.jkl"
    >>> _ = path.write_text("2\\n a 1\\n -3 0\\n b 2\\n -4 0\\n -2 1 a\\n")
    >>> read_jkl(path)
    <ScoreTable: 2 nodes, 3 parent sets>
    """
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {str(path)!r}: {error}. Pass a .jkl text file.") from error
    line_number = 0

    def iterate_records() -> Iterator[list[str]]:
        nonlocal line_number
        for line in lines:
            line_number += 1
            if fields := line.split():
                yield fields

    try:
        rows = list(_parse_records(iterate_records()))
    except ValueError as error:
        raise InputError(
            f"Cannot read {str(path)!r} as .jkl, at line {line_number}: {error}. Correct the file."
        ) from error
    return ScoreTable.from_frame(pd.DataFrame(rows, columns=["child", "parents", "log_evidence"]))


def _parse_records(records: Iterator[list[str]]) -> Iterator[tuple[str, tuple[str, ...], float]]:
    seen = set()
    for _ in range(_parse_count(next(records, []), 1, "the number of nodes")):
        header = next(records, [])
        set_count = _parse_count(header, 2, "a node's name and its number of parent sets")
        if (child := unquote(header[0])) in seen:
            raise ValueError(f"the node {child!r} is listed twice")
        seen.add(child)
        for _ in range(set_count):
            fields = next(records, [])
            if fields[1:2] != [str(len(set(fields[2:])))] or int(fields[1]) != len(fields) - 2:
                raise ValueError("expected a score, a number of parents, and that many parents")
            yield child, tuple(map(unquote, fields[2:])), float(fields[0])
    if next(records, None):
        raise ValueError("unexpected content after the last node")


def _parse_count(fields: list[str], field_count: int, description: str) -> int:
    if len(fields) != field_count or not fields[-1].isdecimal() or not int(fields[-1]):
        raise ValueError(f"expected {description}")
    return int(fields[-1])


def _escape_name(name: str) -> str:
    return "".join(quote(char) if char.isspace() or char == "%" else char for char in name)
