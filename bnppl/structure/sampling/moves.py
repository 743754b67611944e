"""A sweep of MCMC moves. Each leaves the posterior invariant.

A DAG is one row of the table for each node.
"""

from typing import NamedTuple

import numpy as np

from bnppl.structure.parents import contains_node
from bnppl.structure.sampling.ancestry import Ancestry, find_ancestors, reset_ancestry
from bnppl.structure.sampling.blocks import draw_block, draw_link, resample_block, sum_block_dags
from bnppl.structure.sampling.mode_jumps import ModeJumps, propose_mode_jump
from bnppl.structure.sampling.parent_set_index import HashedSets, Links, Target, find_row
from bnppl.structure.sampling.subsample import draw_subsample
from bnppl.structure.sampling.subset_sums import NO_REFCOUNT, search_sorted, signed
from bnppl.structure.sampling.workspace import Workspace, allocate_workspace, mask_subsample
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints


class ProposalConfig(NamedTuple):
    """The moves of a sweep. `size_cdf[k]` is the probability that a block has at most `k` nodes."""

    target: Target
    links: Links
    block_moves: int
    size_cdf: Floats
    cost: float
    jumps: ModeJumps


def run_sweeps(
    sets: HashedSets,
    proposal: ProposalConfig,
    rng: np.random.Generator,
    rows: Ints,
    sweep_count: int,
    thin: int = 1,
    offset: int = 0,
    trace: Ints | None = None,
) -> Ints:
    """Update `rows` by `sweep_count` sweeps, numbered from `offset`; store every `thin`-th.

    Draws go in `trace`. Return, for edge and block moves, the counts of attempts and of changes.
    """
    if trace is None:
        trace, thin = np.empty((1, len(rows)), np.int64), sweep_count
    # A copy, so that threads do not write to one cache line.
    local_rows = rows.copy()
    workspace = allocate_workspace(sets, proposal.target, len(proposal.size_cdf) - 1)
    edge_changes, block_changes = _run_sweep_kernel(
        sets, proposal, workspace, rng, local_rows, sweep_count, thin, offset, trace
    )
    rows[:] = local_rows
    return np.array(
        [
            [sweep_count * len(rows), edge_changes],
            [sweep_count * proposal.block_moves, block_changes],
        ]
    )


@jit(**NO_REFCOUNT)
def _run_sweep_kernel(
    sets: HashedSets,
    proposal: ProposalConfig,
    workspace: Workspace,
    rng: np.random.Generator,
    rows: Ints,
    sweep_count: int,
    thin: int,
    offset: int,
    trace: Ints,
) -> tuple[int, int]:
    target, links = proposal.target, proposal.links
    edge_changes = block_changes = 0
    for sweep_index in range(offset, offset + sweep_count):
        if len(links.weights):
            for _ in range(len(rows)):
                link = draw_link(links, rng.random())
                max_loss = -np.log(rng.random()) / target.beta
                edge_changes += _propose_edge_move(
                    sets,
                    workspace.ancestry,
                    rows,
                    links.source[link],
                    links.destination[link],
                    max_loss,
                )
            draw_subsample(sets, target, workspace.subsample, rows, rng)
            for _ in range(proposal.block_moves):
                size = search_sorted(
                    proposal.size_cdf, signed(0), len(proposal.size_cdf), rng.random()
                )
                size = draw_block(
                    links, workspace.block, workspace.frontier, workspace.node_weights, size, rng
                )
                mask_subsample(sets, links, workspace, rows, size)
                sum_block_dags(workspace, size)
                block_changes += resample_block(workspace, rows, size, rng)
            for _ in range(proposal.jumps.attempt_count):
                propose_mode_jump(sets, links, proposal.jumps, workspace, rows, rng)
        for node in range(len(rows)):
            trace[sweep_index // thin, node] = rows[node]
    return edge_changes, block_changes


@jit(**NO_REFCOUNT, forceinline=True)
def _propose_edge_move(
    sets: HashedSets, ancestry: Ancestry, rows: Ints, parent: int, child: int, max_loss: float
) -> bool:
    """Delete the edge, or else add it in place of its reverse, if the loss is within `max_loss`."""
    old_row, old_parent_row = rows[child], rows[parent]
    deleting = contains_node(sets.members, old_row, parent)
    code = sets.parent_codes[parent]
    new_row = find_row(sets, sets.keys[old_row] + (-code if deleting else code))
    new_parent_row = old_parent_row
    if contains_node(sets.members, old_parent_row, child):
        new_parent_row = find_row(sets, sets.keys[old_parent_row] - sets.parent_codes[child])
    if new_row < 0 or new_parent_row < 0:
        return False
    if (
        sets.scores[old_row]
        - sets.scores[new_row]
        + sets.scores[old_parent_row]
        - sets.scores[new_parent_row]
        > max_loss
    ):
        return False
    rows[parent] = new_parent_row
    if not deleting:
        reset_ancestry(ancestry)
        ancestry.ancestors[child] = 1
        if find_ancestors(sets.members, ancestry, rows, parent):
            rows[parent] = old_parent_row
            return False
    rows[child] = new_row
    return True
