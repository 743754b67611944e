"""Structure MCMC: warm up until the chains converge, then draw until every edge is precise."""

from math import atanh, ceil

import numpy as np

from bnppl.scores.table import ScoreTable
from bnppl.structure.diagnostics import Diagnostics
from bnppl.structure.parents import is_acyclic
from bnppl.structure.sampling.adaptation import LARGE_BLOCK_DECAY, SMALL_BLOCK_DECAY, build_proposal
from bnppl.structure.sampling.chains import (
    ChainState,
    adapt_proposal,
    anneal_chains,
    compute_relative_lp,
    compute_trace_diagnostics,
    initialize_chains,
    run_chains,
)
from bnppl.structure.sampling.convergence import MAX_R_HAT
from bnppl.structure.sampling.initialization import select_initial_rows
from bnppl.structure.sampling.moves import run_sweeps
from bnppl.structure.sampling.parent_set_index import find_rows, index_table
from bnppl.utils.errors import InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Ints, ParentSets
from bnppl.utils.validation import check_count

# Chains that have not converged after this fraction of the steps would not become precise in time.
_MAX_WARM_UP_FRACTION = 0.25
# Four starts miss one of two equal modes in one run of eight, so small networks get more.
_MAX_INITIAL_CHAINS = 16
_INITIAL_NODE_BUDGET = 800
_FIRST_PILOT_LENGTH = 160
_PILOT_R_HAT = 1.05
_R_HAT_MARGIN = 3
# The last pilot is at least this fraction of the predicted run length.
_MIN_PILOT_FRACTION = 0.04
# Larger blocks are used above this integrated autocorrelation time (IAT), in sweeps.
_SLOW_IAT = 8
# Thinning leaves at most about this many stored draws for each independent one.
_STORED_IAT = 1.5
# A chain is annealed again if its mean lp is this many standard deviations below the best chain's.
_MAX_LP_DEFICIT = 3.0
_ADVANCE_DECAY, _ADVANCE_MAX_BLOCK_SIZE = 0.4, 7


def get_max_sweeps(n: int) -> int:
    """Return the sweeps after which a chain stops. A sweep has one step for each of `n` nodes."""
    return max(2**24 // n, 2**15)


def advance(
    table: ScoreTable, parents: ParentSets | None, rng: np.random.Generator, sweeps: int
) -> ParentSets:
    """Run a few MCMC sweeps from a DAG. They leave the posterior of `table` invariant.

    Parameters
    ----------
    table : ScoreTable
        The local scores, which may differ from call to call.
    parents : ndarray of shape (node, slot), or None
        A DAG: each node's parents, padded with -1. None starts from a random DAG.
    rng : numpy.random.Generator
        The source of randomness.
    sweeps : int
        The number of sweeps. One resamples each node's parents two or three times.

    Returns
    -------
    ndarray of shape (node, slot)
    """
    sweeps = check_count(sweeps, name="sweeps", minimum=0)
    sets, target, links = index_table(table)
    if parents is None:
        rows = select_initial_rows(table, sets.scores, rng.permutation(len(table.nodes)))
    else:
        rows = find_rows(sets, parents)
        if rows.min() < 0 or not is_acyclic(parents):
            raise InputError(
                "parents contains a cycle, or a set that the table lacks. "
                "Pass a DAG whose parent sets are in the table, or None."
            )
    run_sweeps(
        sets,
        build_proposal(target, links, _ADVANCE_DECAY, _ADVANCE_MAX_BLOCK_SIZE),
        rng,
        rows,
        sweeps,
    )
    return table.parents[rows]


def draw_mcmc_rows(
    table: ScoreTable,
    draw_count: int,
    chain_count: int,
    tolerance: float | None,
    rng: np.random.Generator,
    *,
    progressbar: bool,
) -> tuple[Ints, dict[str, object]]:
    """Return DAGs as rows of `table`, with dims (chain, draw, node), and the run's statistics.

    With `tolerance`, continue until no edge's standard error exceeds it; keep about `draw_count`.
    If the chains never converge, more than `chain_count` may be returned.
    """
    n = len(table.nodes)
    max_sweeps = get_max_sweeps(n)
    with create_progress_bar("Sampling DAGs, sweeps", None, show=progressbar) as bar:
        state = initialize_chains(
            table, max(chain_count, min(_MAX_INITIAL_CHAINS, _INITIAL_NODE_BUDGET // n)), rng, bar
        )
        anneal_chains(state, np.arange(1, len(state.rows)), _FIRST_PILOT_LENGTH // 2)
        length = _FIRST_PILOT_LENGTH
        while True:
            length, spacing, converged = _run_warm_up(
                state, chain_count, length, draw_count, max_sweeps
            )
            warm_up_sweeps = state.sweep_count
            thin = _set_thinning(state, min(spacing, (max_sweeps - warm_up_sweeps) // draw_count))
            trace = run_chains(state, draw_count, thin)
            if not converged:
                trace = _sort_by_disagreement(trace)
            if tolerance is None or not converged:
                break
            trace, thin, diagnostics = _extend_trace(state, trace, thin, tolerance, max_sweeps)
            if diagnostics.max_r_hat <= MAX_R_HAT or state.sweep_count > max_sweeps / 2:
                break
            # A chain has found a mode that the pilots missed, so treat this run as another pilot.
            adapt_proposal(state, trace, diagnostics, LARGE_BLOCK_DECAY)
    attempted, changed = state.move_counts.sum(axis=0).T
    rates = (changed / np.maximum(attempted, 1)).tolist()
    return trace, {
        "steps": state.sweep_count * n,
        "warm_up_steps": warm_up_sweeps * n,
        "thin": thin,
        "acceptance": dict(zip(("arc", "block"), rates, strict=True)),
    }


def _run_warm_up(
    state: ChainState, chain_count: int, length: int, draw_count: int, max_sweeps: int
) -> tuple[int, float, bool]:
    """Run pilots of doubling length, adapting the proposal to each, until the chains converge.

    Then the extra chains stop, and `chain_count` remain.
    Return the last length, the sweeps between draws, and whether the chains converged.
    """
    while True:
        thin = ceil(length / max(draw_count // 4, 2 * _FIRST_PILOT_LENGTH))
        trace = run_chains(state, length // thin, thin)
        diagnostics = compute_trace_diagnostics(state, trace)
        iat = thin * diagnostics.draw_count * diagnostics.max_mcse**2 / 0.25
        converged = diagnostics.max_r_hat <= _PILOT_R_HAT
        # A rare, persistent edge has a small standard error, but needs a long run to pass r_hat.
        required_length = (
            length * _R_HAT_MARGIN * (diagnostics.max_r_hat**2 - 1) / (MAX_R_HAT**2 - 1)
        )
        spacing = (
            max(_compute_spacing(iat), required_length / draw_count)
            if converged
            else length / draw_count
        )
        adapt_proposal(
            state,
            trace,
            diagnostics,
            SMALL_BLOCK_DECAY if converged and iat < _SLOW_IAT else LARGE_BLOCK_DECAY,
        )
        active_count = len(trace)
        if converged and length > _FIRST_PILOT_LENGTH:
            state.rows = state.rows[:chain_count]
            if length * active_count > _MIN_PILOT_FRACTION * iat * draw_count * chain_count:
                return length, spacing, True
        elif length > _FIRST_PILOT_LENGTH:
            anneal_chains(state, _find_stuck_chains(state, trace), length // 2)
        if (
            state.sweep_count + 2 * length
        ) * active_count > _MAX_WARM_UP_FRACTION * max_sweeps * chain_count:
            return length, spacing, converged
        length *= 2


def _find_stuck_chains(state: ChainState, trace: Ints) -> Ints:
    lp = compute_relative_lp(state, trace[:, trace.shape[1] // 2 :])
    lp_deficit = lp.mean(axis=1).max() - lp.mean(axis=1)
    return np.flatnonzero(lp_deficit > _MAX_LP_DEFICIT * max(lp.std(axis=1).max(), 1))


def _sort_by_disagreement(trace: Ints) -> Ints:
    """Sort chains by decreasing distance from chain 0, so that those retained show disagreement."""
    order = np.argsort(-(trace[1:] != trace[0]).mean(axis=(1, 2)), kind="stable") + 1
    return trace[[0, *order]]


def _compute_spacing(iat: float) -> float:
    """Return the sweeps between stored draws, assuming that correlations decay geometrically."""
    return atanh(1 / _STORED_IAT) / atanh(1 / max(iat, 1.01))


def _set_thinning(state: ChainState, spacing: float) -> int:
    """Return `spacing` rounded up to an integer, and shorten each sweep to compensate."""
    thin = max(ceil(spacing), 1)
    move_count = ceil(state.proposal.block_moves * max(spacing / thin, 0.5))
    cost = state.proposal.cost * move_count / state.proposal.block_moves
    state.proposal = state.proposal._replace(block_moves=move_count, cost=cost)
    return thin


def _extend_trace(
    state: ChainState, trace: Ints, thin: int, tolerance: float, max_sweeps: int
) -> tuple[Ints, int, Diagnostics]:
    """Extend `trace` until it meets `tolerance`, fails r_hat or would exceed `max_sweeps`."""
    max_draws = 1.5 * trace.shape[1]
    while True:
        diagnostics = compute_trace_diagnostics(state, trace)
        excess = (diagnostics.max_mcse / tolerance) ** 2
        extra_draws = ceil(trace.shape[1] * np.clip(excess - 0.95, 0.1, 0.5))
        unconverged = diagnostics.max_r_hat > MAX_R_HAT
        if excess <= 1 or unconverged or state.sweep_count + extra_draws * thin > max_sweeps:
            return trace, thin, diagnostics
        trace = np.concatenate([trace, run_chains(state, extra_draws, thin)], axis=1)
        if trace.shape[1] > max_draws:
            trace, thin = trace[:, (trace.shape[1] - 1) % 2 :: 2], 2 * thin
