"""Compiled operations on rows of parent sets, used by both search and sampling."""

import numpy as np
from numpy.typing import NDArray

from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets


@jit_internal
def contains_node(sets: NDArray[np.integer], row: int, node: int) -> bool:
    is_member = False
    for slot in range(sets.shape[1]):
        is_member |= sets[row, slot] == node
    return is_member


def is_acyclic(parents: ParentSets) -> bool:
    """Return whether a graph with dims (node, slot) is a DAG."""
    return len(compute_positions(np.array(parents, np.int16), np.arange(len(parents)))) > 0


@jit
def compute_positions(parents: ParentSets, preferred_order: Ints) -> Floats:
    """Return topological positions close to `preferred_order`, or an empty array if cyclic."""
    positions = np.full(len(parents), np.inf)
    path, next_slot = np.full(len(parents), 0), np.full(len(parents), 0)
    sorted_count = 0
    for root in preferred_order:
        path[0], depth = root, 0
        while positions[root] == np.inf:
            node = path[depth]
            slot = next_slot[node]
            next_slot[node] += 1
            if slot == parents.shape[1] or parents[node, slot] < 0:
                positions[node] = sorted_count + 0.5
                sorted_count, depth = sorted_count + 1, depth - 1
            elif positions[parents[node, slot]] == np.inf:
                if next_slot[parents[node, slot]]:
                    return positions[:0]
                depth += 1
                path[depth] = parents[node, slot]
    return positions
