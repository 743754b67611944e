"""A table of experiments, and the genes that each one perturbed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from bnppl.data.matrix import get_role_column, to_numeric_matrix
from bnppl.data.targets import parse_targets
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Floats

type Target = str | pd.Series | Sequence[str | None]


@dataclass(frozen=True, slots=True, eq=False)
class Screen:
    """`values` has dims (row, column), and `knockout_mask` (row, gene)."""

    columns: tuple[str, ...]
    values: Floats
    genes: tuple[str, ...]
    knockout_mask: Bools


def read_screen(data: pd.DataFrame, target: Target, *, measured: bool, min_rows: int = 1) -> Screen:
    """Read a screen. Its genes are the table's columns if `measured`, else those in `target`."""
    if not isinstance(target, Iterable):
        raise InputError(f"target is {target!r}. Name the column of perturbed genes, or list them.")
    target_column = target if isinstance(target, str) else None
    targets = pd.Series(list(target), name="target", dtype=object)
    if target_column is not None:
        targets = get_role_column(data, target_column, role="target")
    matrix = to_numeric_matrix(
        data,
        exclude=[target_column],
        min_rows=min_rows,
        min_columns=1 + measured,
        require_varying=False,
    )
    if len(targets) != len(data):
        raise InputError(f"target has {len(targets)} entries for {len(data)} rows. Pass one each.")
    if isinstance(target, pd.Series) and not target.index.equals(data.index):
        raise InputError(
            "target and the table have different indexes. Align them, or pass target.tolist()."
        )
    genes, knockout_mask = parse_targets(targets, matrix.names if measured else None)
    if not knockout_mask.any():
        raise InputError("target names no gene in any row. Name the gene that each row perturbs.")
    return Screen(matrix.names, matrix.values, tuple(genes), knockout_mask)
