"""Mode-jumping proposals, for modes that differ in more nodes than a block can contain.

A jump is a region in which two chains disagreed, with orders of its nodes from the draws of each.
The DAGs compatible with one order are summed and drawn node by node, so a proposal is cheap.
"""

from math import ceil, log
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from bnppl.structure.diagnostics import Diagnostics
from bnppl.structure.parents import compute_positions
from bnppl.structure.sampling.parent_set_index import HashedSets, Links
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    ZERO_EXPONENT,
    add_weight,
    draw_set,
    signed,
)
from bnppl.structure.sampling.workspace import Workspace, mask_subsample
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints, ParentSets

# Block moves handle smaller regions, and the masks of larger ones would not fit in 64 bits.
_MIN_REGION_SIZE, MAX_REGION_SIZE = 7, 62
_ORDERS_PER_MODE = 32
_MIN_DISAGREEMENT = 0.5
_MIN_CAPACITY = 32


class ModeJumps(NamedTuple):
    """Jump `j` has the nodes `nodes[j, :sizes[j]]`, and a sweep makes `attempt_count` proposals.

    `predecessors[j, order, i]` masks the nodes before the `i`-th. Orders alternate between modes.
    """

    sizes: Ints
    nodes: Ints
    predecessors: Ints
    attempt_count: int


NO_MODE_JUMPS = ModeJumps(
    np.empty(0, np.int64),
    np.empty((0, MAX_REGION_SIZE), np.int64),
    np.empty((0, 2 * _ORDERS_PER_MODE, MAX_REGION_SIZE), np.int64),
    0,
)


def add_mode_jumps(
    old: ModeJumps,
    parents: ParentSets,
    diagnostics: Diagnostics,
    reference: int,
    rng: np.random.Generator,
) -> ModeJumps:
    """Add a jump for each region where a chain ended unlike chain `reference`; evict the oldest.

    `parents` contains the draws that `diagnostics` describes, with dims (chain, draw, node, slot).
    """
    _, draw_count, n, _ = parents.shape
    regions = {}
    for chain, probabilities in enumerate(diagnostics.second_half_probabilities):
        differs = (
            np.abs(probabilities - diagnostics.second_half_probabilities[reference])
            > _MIN_DISAGREEMENT
        )
        edges = diagnostics.parent[differs], diagnostics.child[differs]
        _, labels = connected_components(coo_array((np.ones(differs.sum()), edges), (n, n)), False)
        counts = np.bincount(labels)
        for label in np.flatnonzero((counts >= _MIN_REGION_SIZE) & (counts <= MAX_REGION_SIZE)):
            regions[tuple(np.flatnonzero(labels == label))] = chain
    if not regions:
        return old
    late_draws = np.linspace(draw_count // 2, draw_count - 1, _ORDERS_PER_MODE).astype(int)
    positions = {
        chain: np.array(
            [compute_positions(dag, rng.permutation(n)) for dag in parents[chain, late_draws]]
        )
        for chain in [reference, *dict.fromkeys(regions.values())]
    }
    new_jumps = [
        (np.array(region), positions[reference], positions[chain])
        for region, chain in regions.items()
    ]
    return append_mode_jumps(old, new_jumps, n)


def append_mode_jumps(old: ModeJumps, new: list[tuple[Ints, Floats, Floats]], n: int) -> ModeJumps:
    """Append regions, each with all nodes' positions in its two modes, with dims (order, node)."""
    nodes = np.zeros((len(new), MAX_REGION_SIZE), np.int64)
    predecessors = np.zeros((len(new), *old.predecessors.shape[1:]), np.int64)
    for jump, (region, *modes) in enumerate(new):
        nodes[jump, : len(region)] = region
        for mode, positions in enumerate(modes):
            precedes = positions[:, None, region] < positions[:, region, None]
            predecessors[jump, mode::2, : len(region)] = precedes @ (1 << np.arange(len(region)))
    new_arrays = np.array([len(region) for region, _, _ in new]), nodes, predecessors
    sizes, nodes, predecessors = (
        np.concatenate(pair)[-max(n, _MIN_CAPACITY) :]
        for pair in zip(old[:3], new_arrays, strict=True)
    )
    return ModeJumps(sizes, nodes, predecessors, min(len(sizes), ceil(n / sizes.mean())))


@jit(**NO_REFCOUNT)
def propose_mode_jump(
    sets: HashedSets,
    links: Links,
    jumps: ModeJumps,
    workspace: Workspace,
    rows: Ints,
    rng: np.random.Generator,
) -> None:
    """Draw an order compatible with the DAG, and propose a DAG from an order of the other mode.

    The acceptance ratio is that of the orders' sums, each over its DAG's compatible order count.
    """
    jump = int(rng.random() * len(jumps.sizes))
    size, predecessors, proposed = jumps.sizes[jump], jumps.predecessors[jump], workspace.frontier
    for index in range(size):
        workspace.block[index] = jumps.nodes[jump, index]
        proposed[index] = rows[workspace.block[index]]
    mask_subsample(sets, links, workspace, rows, size)
    order_count, source = _draw_compatible_order(sets, workspace, predecessors, proposed, size, rng)
    if not order_count:
        return
    target = 2 * int(rng.random() * (len(predecessors) // 2)) + 1 - source % 2
    log_odds = log(order_count / rng.random()) - _sum_order_weights(
        workspace, predecessors[source], size
    )
    log_odds += _sum_order_weights(workspace, predecessors[target], size)
    if log_odds < 0:
        return
    starts, subsample_rows, _, weights, masks = workspace.subsample
    for index in range(size):
        start, stop = starts[workspace.block[index]], starts[workspace.block[index] + 1]
        # A stride of 0 finds each node's single sum at its index.
        allowed_mask, uniform = predecessors[target, index], rng.random()
        proposed[index] = subsample_rows[
            draw_set(
                workspace.sums.local,
                signed(0),
                index,
                allowed_mask,
                signed(-1),
                masks,
                weights,
                start,
                stop,
                uniform,
            )
        ]
    if log_odds > log(
        _draw_compatible_order(sets, workspace, predecessors, proposed, size, rng)[0]
    ):
        for index in range(size):
            rows[workspace.block[index]] = proposed[index]


@jit(**NO_REFCOUNT)
def _draw_compatible_order(
    sets: HashedSets,
    workspace: Workspace,
    predecessors: Ints,
    rows: Ints,
    size: int,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Return the number of orders compatible with the block's `rows`, and one of them at random."""
    required = workspace.ancestry.stack
    for index in range(size):
        required[index] = 0
        for slot in range(sets.members.shape[1]):
            required[index] |= workspace.ancestry.ancestors[sets.members[rows[index], slot]]
    order_count = drawn_order = 0
    for order in range(len(predecessors)):
        violations = 0
        for index in range(size):
            violations |= required[index] & ~predecessors[order, index]
        if not violations:
            order_count += 1
            if rng.random() * order_count < 1:
                drawn_order = order
    return order_count, drawn_order


@jit(**NO_REFCOUNT)
def _sum_order_weights(workspace: Workspace, predecessors: Ints, size: int) -> float:
    """Sum the weights of each node's sets compatible with an order, and return the log product."""
    starts, _, _, weights, masks = workspace.subsample
    local, total = workspace.sums.local, 0.0
    for index in range(size):
        local.mantissa[index], local.exponent[index] = 0.0, ZERO_EXPONENT
        for entry in range(starts[workspace.block[index]], starts[workspace.block[index] + 1]):
            if not masks[entry] & ~predecessors[index]:
                add_weight(local, index, weights.mantissa[entry], weights.exponent[entry])
        total += np.log(local.mantissa[index]) + log(2) * local.exponent[index]
    return total
