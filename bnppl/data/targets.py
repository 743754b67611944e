"""Parsing of a column that names the intervention targets of each row."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnppl.utils.typing import Bools
from bnppl.utils.validation import check_names

_SEPARATORS = re.compile(r"[,;+|]")


def parse_targets(series: pd.Series, known: Sequence[str] | None = None) -> tuple[list[str], Bools]:
    """Parse a column of perturbed genes into gene names and a mask with dims (row, gene).

    The genes are `known`, or if that is None, all that the column names.

    >>> genes, mask = parse_targets(pd.Series(["none", "b", "a+b"]))
    >>> genes, mask.astype(int).tolist()
    (['a', 'b'], [[0, 0], [0, 1], [1, 1]])
    """
    codes, cells = pd.factorize(series.map(_format_cell, na_action="ignore"))
    index_by_name = {gene: index for index, gene in enumerate(known or ())}
    cell_targets = []
    for cell in cells:
        parts = (
            [cell] if cell in index_by_name else [part.strip() for part in _SEPARATORS.split(cell)]
        )
        names = [*([part] if part in index_by_name else part.split()) for part in parts]
        cell_targets.append(
            [name for name in names if name in index_by_name or name.lower() != "none"]
        )
    if known is None:
        index_by_name = {
            gene: index for index, gene in enumerate(sorted({*names for names in cell_targets}))
        }
    mask = np.zeros((len(cells) + 1, len(index_by_name)), dtype=bool)
    for code, names in enumerate(cell_targets):
        check_names(names, index_by_name, where=f"column {series.name!r}", kind="target")
        mask[code, [index_by_name[name] for name in names]] = True
    return list(index_by_name), mask[codes]


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():  # missing values make integers float
        return str(int(cell))
    return ",".join(map(str, cell)) if isinstance(cell, list | tuple | set) else str(cell)
