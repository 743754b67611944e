"""An index of parent sets for finding each node's best set among its predecessors in an order.

An order is a real-valued position for each node, between 0 and the number of nodes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnppl.structure.search.pruning import CandidateSets
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets

_NO_ROW = -1


class ParentSetIndex(NamedTuple):
    """Pruned candidate sets, indexed for order moves.

    `skips[row, slot]` is the next row without that member. The possible edges out of node `i` are
    `edge_starts[i]:edge_starts[i + 1]`. Edge `e` has head `heads[e]` and best row `best_rows[e]`.
    """

    starts: Ints
    parents: ParentSets
    weights: Floats
    skips: NDArray[np.int32]
    edge_starts: Ints
    heads: Ints
    best_rows: Ints
    name_order: Ints


def build_set_index(candidates: CandidateSets, name_order: Ints) -> ParentSetIndex:
    """Index the pruned `candidates` for order moves."""
    starts, parents, weights, _ = candidates
    skips, first_indices = _index_members(starts, parents)
    rows, slots = np.divmod(first_indices, max(parents.shape[1], 1))
    tails = parents[rows, slots]
    order = np.argsort(tails, kind="stable")
    edge_starts = np.searchsorted(tails[order], np.arange(len(starts)))
    heads = np.searchsorted(starts, rows[order], side="right") - 1
    return ParentSetIndex(
        starts, parents, weights, skips, edge_starts, heads, rows[order], name_order
    )


@jit
def _index_members(starts: Ints, parents: ParentSets) -> tuple[NDArray[np.int32], Ints]:
    """Return the skips, and the flat index in `parents` at which each edge first occurs."""
    node_count, width = len(starts) - 1, parents.shape[1]
    skips = np.empty(parents.shape, np.int32)
    first_indices, edge_count = np.empty(min(parents.size, node_count * node_count), np.int64), 0
    last_row, last_skip, edge_index = (
        np.full(node_count, -1),
        np.full(node_count, 0),
        np.full(node_count, 0),
    )
    for child in range(node_count):
        for row in range(starts[child + 1] - 1, starts[child] - 1, -1):
            for slot in range(width):
                parent = parents[row, slot]
                if parent < 0:
                    break
                if last_row[parent] < starts[child]:
                    edge_index[parent] = edge_count
                    edge_count += 1
                if last_row[parent] != row + 1:
                    last_skip[parent] = row + 1
                last_row[parent], skips[row, slot] = row, last_skip[parent]
                first_indices[edge_index[parent]] = row * width + slot
    return skips, first_indices[:edge_count]


@jit_internal
def find_compatible_row(
    parents: ParentSets,
    skips: NDArray[np.int32],
    positions: Floats,
    limit: float,
    row: int,
    stop: int,
) -> int:
    """Return the first row in `row:stop` whose members all have positions below `limit`, or -1."""
    while row < stop:
        next_row = row
        for slot in range(parents.shape[1]):
            parent = parents[row, slot]
            if parent < 0:
                break
            next_row = max(next_row, skips[row, slot] * (positions[np.uint16(parent)] >= limit))
        if next_row == row:
            return row
        row = next_row
    return _NO_ROW


@jit_internal
def find_best_row(set_index: ParentSetIndex, positions: Floats, node: int) -> int:
    start, stop = set_index.starts[node], set_index.starts[node + 1]
    return find_compatible_row(
        set_index.parents, set_index.skips, positions, positions[node], start, stop
    )


@jit
def find_best_rows(set_index: ParentSetIndex, positions: Floats) -> Ints:
    """Return the rows of the best DAG that is compatible with `positions`."""
    selected = np.empty(len(positions), np.int64)
    for node in range(len(positions)):
        selected[node] = find_best_row(set_index, positions, node)
    return selected


@jit
def find_feasible_order(set_index: ParentSetIndex) -> Floats:
    """Return the earliest feasible positions, with infinity for a node that no DAG can include."""
    positions = np.full(len(set_index.name_order), np.inf)
    ordered_count, previous_count = 0, -1
    while ordered_count > previous_count:
        previous_count = ordered_count
        for node in set_index.name_order:
            if positions[node] == np.inf and find_best_row(set_index, positions, node) >= 0:
                positions[node] = ordered_count + 0.5
                ordered_count += 1
    return positions
