"""Initialisation, parallel sweeps and proposal adaptation for several chains."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NoReturn

import numpy as np
from tqdm import tqdm

from bnppl.scores.cost import MAX_FAST_DP_NODES
from bnppl.scores.table import ScoreTable
from bnppl.structure.diagnostics import Diagnostics, compute_diagnostics
from bnppl.structure.sampling.adaptation import (
    LARGE_BLOCK_DECAY,
    adapt_edge_weights,
    adapt_inclusion_probabilities,
    build_proposal,
)
from bnppl.structure.sampling.initialization import select_initial_rows
from bnppl.structure.sampling.mode_jumps import add_mode_jumps
from bnppl.structure.sampling.moves import ProposalConfig, run_sweeps
from bnppl.structure.sampling.parent_set_index import (
    HashedSets,
    build_target,
    find_rows,
    index_table,
)
from bnppl.structure.search import find_best_dag
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints

_COOLING_RATIO = 1.5
_NANOSECONDS_PER_CALL = 2e8
# The time for the non-adaptive proposal, as a fraction of that for the adapted one.
_FIXED_PROPOSAL_FRACTION = 0.12


@dataclass(slots=True, eq=False)
class ChainState:
    """`rows` has dims (chain, node), and `sweep_count` is per chain.

    `proposal` is adapted to `visits`, the recent draws of each set. `fixed_proposal` never changes,
    so it keeps proposing unvisited sets. `move_counts` sums the results of `run_sweeps` by chain.
    """

    table: ScoreTable
    sets: HashedSets
    fixed_proposal: ProposalConfig
    proposal: ProposalConfig
    visits: Floats
    rows: Ints
    rngs: list[np.random.Generator]
    move_counts: Ints
    bar: tqdm[NoReturn]
    sweep_count: int = 0


def initialize_chains(
    table: ScoreTable, chain_count: int, rng: np.random.Generator, bar: tqdm[NoReturn]
) -> ChainState:
    """Start the first chain at the best DAG that a search finds, and the others in random orders.

    If the others all converge to one wrong mode, the first then disagrees with them.
    """
    n = len(table.nodes)
    sets, target, links = index_table(table)
    rngs = rng.spawn(chain_count)
    rows = np.array(
        [select_initial_rows(table, sets.scores, chain_rng.permutation(n)) for chain_rng in rngs]
    )
    method = "exact" if n <= MAX_FAST_DP_NODES else "anneal"
    rows[0] = find_rows(sets, find_best_dag(table, method=method, random_seed=rngs[0]).parents)
    fixed_proposal = build_proposal(target, links, LARGE_BLOCK_DECAY)
    move_counts = np.zeros((chain_count, 2, 2), np.int64)
    return ChainState(
        table,
        sets,
        fixed_proposal,
        fixed_proposal,
        np.zeros(len(table)),
        rows,
        rngs,
        move_counts,
        bar,
    )


def run_chains(state: ChainState, draw_count: int, thin: int) -> Ints:
    """Sweep all chains, and return their rows with dims (chain, draw, node)."""
    sets, proposal, fixed_proposal = state.sets, state.proposal, state.fixed_proposal
    trace = np.empty((len(state.rows), draw_count, state.rows.shape[1]), np.int64)

    def run_chain(sweep_count: int, offset: int, chain: int) -> None:
        rows, rng = state.rows[chain], state.rngs[chain]
        run_sweeps(
            sets,
            fixed_proposal,
            rng,
            rows,
            ceil(_FIXED_PROPOSAL_FRACTION * sweep_count * proposal.cost / fixed_proposal.cost),
        )
        state.move_counts[chain] += run_sweeps(
            sets, proposal, rng, rows, sweep_count, thin, offset, trace[chain]
        )

    sweeps_per_call = ceil(_NANOSECONDS_PER_CALL / proposal.cost)
    for offset in range(0, draw_count * thin, sweeps_per_call):
        sweep_count = min(sweeps_per_call, draw_count * thin - offset)
        list(map_parallel(partial(run_chain, sweep_count, offset), range(len(trace))))
        state.bar.update(sweep_count)
    state.sweep_count += draw_count * thin
    return trace


def anneal_chains(state: ChainState, chains: Ints, sweep_count: int) -> None:
    """Temper `chains` until the target is nearly flat, and lower the temperature in steps."""
    if not len(chains):
        return
    sets, fixed_proposal = state.sets, state.fixed_proposal
    score_range = -np.minimum.reduceat(sets.scores, sets.starts[:-1]).mean()
    step_count = ceil(np.log(np.clip(score_range, 2, 1e6)) / np.log(_COOLING_RATIO))
    sweeps_per_step = ceil(sweep_count / step_count * state.proposal.cost / fixed_proposal.cost)
    call_count = ceil(sweeps_per_step * fixed_proposal.cost / _NANOSECONDS_PER_CALL)

    def run_tempered_sweeps(proposal: ProposalConfig, chain: int) -> None:
        run_sweeps(
            sets, proposal, state.rngs[chain], state.rows[chain], ceil(sweeps_per_step / call_count)
        )

    for step in range(step_count, -1, -1):
        proposal = fixed_proposal._replace(
            target=build_target(sets, fixed_proposal.target.inclusion, _COOLING_RATIO**-step)
        )
        for _ in range(call_count):
            list(map_parallel(partial(run_tempered_sweeps, proposal), chains))
    state.sweep_count += sweep_count
    state.bar.update(sweep_count)


def adapt_proposal(state: ChainState, trace: Ints, diagnostics: Diagnostics, decay: float) -> None:
    """Adapt the proposal to `trace`. The chains share the proposal, but never a DAG."""
    draw_count = trace.shape[0] * trace.shape[1]
    state.visits = (
        state.visits / 2 + np.bincount(trace.ravel(), minlength=len(state.table)) / draw_count
    )
    target = adapt_inclusion_probabilities(state.sets, state.fixed_proposal.target, state.visits)
    proposal = build_proposal(
        target,
        adapt_edge_weights(state.fixed_proposal.links, state.proposal.links, diagnostics),
        decay,
    )
    reference = int(compute_relative_lp(state, trace).mean(axis=1).argmax())
    parents = state.table.parents.take(trace, axis=0)
    jumps = add_mode_jumps(state.proposal.jumps, parents, diagnostics, reference, state.rngs[0])
    state.proposal = proposal._replace(jumps=jumps)


def compute_relative_lp(state: ChainState, trace: Ints) -> Floats:
    return state.sets.scores[trace].sum(axis=-1)


def compute_trace_diagnostics(state: ChainState, trace: Ints) -> Diagnostics:
    return compute_diagnostics(
        state.table.parents.take(trace, axis=0), compute_relative_lp(state, trace)
    )
