"""The block Gibbs move: resample the parents of a block of linked nodes jointly.

The draw is exact, given the rest of the graph, so it can cross between modes within the block.
"""

import numpy as np

from bnppl.structure.sampling.parent_set_index import Links
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    add_sets,
    clear_local_sums,
    compute_layer_weights,
    compute_source_weights,
    draw_layer,
    draw_set,
    search_sorted,
    signed,
    sum_remaining,
    sum_subsets,
    unsigned,
)
from bnppl.structure.sampling.workspace import Workspace
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints


@jit(**NO_REFCOUNT, forceinline=True)
def draw_link(links: Links, uniform: float) -> int:
    point = uniform * links.cumulative[-1]
    return search_sorted(links.cumulative, signed(0), len(links.cumulative), point)


@jit(**NO_REFCOUNT, forceinline=True)
def draw_block(
    links: Links,
    block: Ints,
    frontier: Ints,
    weights: Floats,
    max_size: int,
    rng: np.random.Generator,
) -> int:
    """Fill `block` with linked nodes, independently of the current DAG, and return its size."""
    node = links.source[draw_link(links, rng.random())]
    size = frontier_size = 0
    while True:
        block[size] = node
        weights[node] = -np.inf
        size += 1
        if size == max_size:
            break
        for link in range(unsigned(links.starts[node]), unsigned(links.starts[node + 1])):
            neighbor = unsigned(links.destination[link])
            frontier[unsigned(frontier_size)] = neighbor
            frontier_size += weights[neighbor] == 0
            weights[neighbor] += links.weights[link]
        if not frontier_size:
            break
        total = 0.0
        for i in range(frontier_size):
            total += weights[unsigned(frontier[i])]
        remaining, i = rng.random() * total - weights[frontier[0]], 0
        while remaining >= 0 and i < frontier_size - 1:
            i += 1
            remaining -= weights[unsigned(frontier[i])]
        frontier_size -= 1
        node, frontier[i] = frontier[i], frontier[frontier_size]
    for i in range(frontier_size):
        weights[frontier[i]] = 0.0
    for i in range(size):
        weights[block[i]] = 0.0
    return size


@jit(**NO_REFCOUNT, forceinline=True)
def sum_block_dags(workspace: Workspace, size: int) -> None:
    """After `mask_subsample`, sum over the block's DAGs."""
    subsample = workspace.subsample
    clear_local_sums(workspace.sums.local, size)
    for index in range(size):
        start, stop = (
            subsample.starts[workspace.block[index]],
            subsample.starts[workspace.block[index] + 1],
        )
        add_sets(workspace.sums.local, size, index, subsample.masks, subsample.weights, start, stop)
    sum_subsets(workspace.sums.local, size)
    for assigned in range((1 << size) - 1, -1, -1):
        sum_remaining(workspace.sums, size, assigned, workspace.terms)


@jit(**NO_REFCOUNT, forceinline=True)
def resample_block(workspace: Workspace, rows: Ints, size: int, rng: np.random.Generator) -> bool:
    """After `sum_block_dags`, draw one of the block's DAGs, and return whether it changed."""
    subsample, sums = workspace.subsample, workspace.sums
    changed = False
    assigned, earlier = signed(0), signed(-1)
    while assigned != (1 << size) - 1:
        layer_count = compute_source_weights(sums, size, assigned, workspace.terms)
        compute_layer_weights(sums, size, assigned, earlier, workspace.terms)
        extended = draw_layer(workspace.terms, layer_count, rng.random())
        for index in range(size):
            if (extended ^ assigned) >> index & 1:
                node = workspace.block[index]
                start, stop = subsample.starts[node], subsample.starts[node + 1]
                masks, weights, uniform = subsample.masks, subsample.weights, rng.random()
                entry = draw_set(
                    sums.local, size, index, assigned, earlier, masks, weights, start, stop, uniform
                )
                changed |= rows[node] != subsample.rows[entry]
                rows[node] = subsample.rows[entry]
        assigned, earlier = extended, assigned
    return changed
