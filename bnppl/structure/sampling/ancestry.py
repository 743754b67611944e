"""Depth-first search for the ancestors of a node in the current DAG."""

from typing import NamedTuple

from bnppl.structure.sampling.parent_set_index import (
    Members,
)
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    signed,
    unsigned,
)
from bnppl.utils.jit import jit
from bnppl.utils.typing import Ints

UNKNOWN = -1


class Ancestry(NamedTuple):
    """Buffers for depth-first search. `ancestors[node]` masks its ancestors in the block."""

    ancestors: Ints
    stack: Ints


@jit(**NO_REFCOUNT, forceinline=True)
def reset_ancestry(ancestry: Ancestry) -> None:
    for node in range(len(ancestry.ancestors)):
        ancestry.ancestors[node] = UNKNOWN
    ancestry.ancestors[-1] = 0


@jit(**NO_REFCOUNT, forceinline=True)
def find_ancestors(members: Members, ancestry: Ancestry, rows: Ints, start: int) -> int:
    """Compute `ancestors` for `start` and its ancestors, stopping at nodes already computed."""
    ancestors, stack = ancestry
    stack[0] = start
    depth = signed(ancestors[start] == UNKNOWN)
    while depth:
        node = unsigned(stack[unsigned(depth - 1)])
        row = unsigned(rows[node])
        mask = 0
        for slot in range(members.shape[1]):
            parent = members[row, slot]
            mask |= ancestors[parent]
            if mask == UNKNOWN:
                stack[unsigned(depth)] = parent
                break
        ancestors[node] = mask
        depth += 1 if mask == UNKNOWN else -1
    return signed(ancestors[start])
