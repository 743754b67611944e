"""The working memory of the moves, and its reduction to one block of nodes."""

from typing import NamedTuple

import numpy as np

from bnppl.structure.sampling.ancestry import UNKNOWN, Ancestry, find_ancestors, reset_ancestry
from bnppl.structure.sampling.parent_set_index import (
    INCLUSION_SCALE,
    HashedSets,
    Links,
    Target,
)
from bnppl.structure.sampling.subsample import Subsample
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    Sums,
    Terms,
    allocate_sums,
    allocate_terms,
    allocate_weights,
    unsigned,
)
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints


class Workspace(NamedTuple):
    """The working memory of one thread."""

    subsample: Subsample
    ancestry: Ancestry
    block: Ints
    frontier: Ints
    node_weights: Floats
    sums: Sums
    terms: Terms


def allocate_workspace(sets: HashedSets, target: Target, max_size: int) -> Workspace:
    """Allocate a workspace for blocks of up to `max_size` nodes."""
    n = len(sets.starts) - 1
    length = int(target.inclusion[-1]) // INCLUSION_SCALE + n
    members = np.empty((length, sets.members.shape[1]), np.uint16)
    rows, masks = np.empty((2, length), np.int64)
    starts, ancestors, stack, block, frontier = np.zeros((5, n + 1), np.int64)
    subsample = Subsample(starts, rows, members, allocate_weights(length), masks)
    buffers = allocate_sums(max_size), allocate_terms(max_size)
    return Workspace(subsample, Ancestry(ancestors, stack), block, frontier, np.zeros(n), *buffers)


@jit(**NO_REFCOUNT, forceinline=True)
def mask_subsample(
    sets: HashedSets, links: Links, workspace: Workspace, rows: Ints, size: int
) -> None:
    """Reduce the block to a separate network: mask the block's nodes on which each set depends.

    A set with a parent outside the block depends on that parent's ancestors in the block.
    """
    subsample, ancestors = workspace.subsample, workspace.ancestry.ancestors
    reset_ancestry(workspace.ancestry)
    for index in range(size):
        ancestors[workspace.block[index]] = 1 << index
    for index in range(size):
        node = workspace.block[index]
        for link in range(unsigned(links.starts[node]), unsigned(links.starts[node + 1])):
            if ancestors[unsigned(links.destination[link])] == UNKNOWN:
                find_ancestors(sets.members, workspace.ancestry, rows, links.destination[link])
        start, stop = subsample.starts[node], subsample.starts[node + 1]
        for entry in range(unsigned(start), unsigned(stop)):
            subsample.masks[entry] = 0
        for slot in range(subsample.members.shape[1]):
            for entry in range(unsigned(start), unsigned(stop)):
                subsample.masks[entry] |= ancestors[subsample.members[entry, slot]]
