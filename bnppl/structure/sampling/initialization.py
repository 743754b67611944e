"""Random DAGs from which chains start, which also show that a table admits a DAG at all."""

import numpy as np

from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling.subset_sums import MIN_LOG_WEIGHT, NO_REFCOUNT
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

_MAX_NAMES = 10


def compute_relative_scores(table: ScoreTable) -> Floats:
    """Return each set's log evidence plus log prior, minus that of its node's best set."""
    scores: Floats = table.log_evidence + table.log_prior
    best: Floats = np.maximum.reduceat(scores, table.starts[:-1])
    for node in np.flatnonzero(~np.isfinite(best)):
        raise InputError(
            f"The best score of {table.nodes[node]!r} is {best[node]}. Use finite scores."
        )
    return np.maximum(scores - np.repeat(best, np.diff(table.starts)), MIN_LOG_WEIGHT)


def select_initial_rows(table: ScoreTable, scores: Floats, order: Ints) -> Ints:
    """Return the row of each node's best parent set among its predecessors in `order`.

    A node that has no such set is deferred to the next pass.
    """
    rows = np.full(len(order), -1)
    # The extra entry is for the padding, -1.
    assigned = np.arange(len(order) + 1) == len(order)
    # Copies, so that read-only and sliced arrays need no compilation of their own.
    _assign_rows(table.starts.astype(np.int64), table.parents.copy(), scores, order, assigned, rows)
    if unassigned := [repr(table.nodes[node]) for node in np.flatnonzero(rows < 0)]:
        names = ", ".join(unassigned[:_MAX_NAMES]) + (
            ", ..." if len(unassigned) > _MAX_NAMES else ""
        )
        raise InputError(
            f"The scores admit no DAG: every parent set of {names} contains one of these nodes. "
            "Add a parent set that breaks the cycle, or retain fewer edges."
        )
    return rows


@jit(**NO_REFCOUNT)
def _assign_rows(
    starts: Ints, parents: ParentSets, scores: Floats, order: Ints, assigned: Bools, rows: Ints
) -> None:
    progress = True
    while progress:
        progress = False
        for node in order:
            if assigned[node]:
                continue
            for row in range(starts[node], starts[node + 1]):
                is_better = rows[node] < 0 or scores[row] > scores[rows[node]]
                for slot in range(parents.shape[1]):
                    is_better = is_better and assigned[parents[row, slot]]
                if is_better:
                    rows[node] = row
            if rows[node] >= 0:
                assigned[node] = progress = True
