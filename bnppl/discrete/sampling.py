"""Approximate inference by sampling, with standard errors. Draws have dims (node, draw).

References
----------
Shachter and Peot (1989), Simulation approaches to general probabilistic inference on belief
networks, UAI 5.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from bnppl.discrete.factors import Factors, Query, Scope
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints

_CELLS_PER_BATCH = 2_000_000
_CHAIN_COUNT = 200
_MIN_SWEEPS = 50
_INITIAL_PROPOSALS = 100


@dataclass(frozen=True, slots=True, eq=False)
class Estimates:
    """Flat probabilities and their standard errors, for each requested scope."""

    probabilities: list[Floats]
    standard_errors: list[Floats]
    effective_draws: float
    converged: bool = True


def sample_forward(
    query: Query, nodes: Sequence[int], draw_count: int, rng: np.random.Generator
) -> Ints:
    """Draw each free node of `nodes` from its table, given its parents."""
    tables = query.tables
    states = np.zeros((len(tables.sizes), draw_count), dtype=np.int64)
    for node, level in query.fixed.items():
        states[node] = level
    for node in nodes:
        if node not in query.fixed:
            rows = _compute_cell_indices(tables, tables.scopes[node][:-1], states)
            log_values = tables.get_table(node, tables.log_values).reshape(-1, tables.sizes[node])
            states[node] = _sample_levels(np.exp(log_values.take(rows, axis=0).T, order="C"), rng)
    return states


def run_likelihood_weighting(
    query: Query,
    nodes: Sequence[int],
    targets: Sequence[Scope],
    draw_count: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], object],
) -> Estimates:
    """Weight forward draws by the probability of the evidence."""
    tables = query.tables
    # For each cell: the sum of weights, and of their squares, in units of exp(shift).
    sums = [np.zeros((2, _count_cells(tables, scope))) for scope in [(), *targets]]
    shift = np.finfo(float).min
    batch_size = _CELLS_PER_BATCH // len(tables.sizes) + 1
    for start in range(0, draw_count, batch_size):
        states = sample_forward(query, nodes, min(batch_size, draw_count - start), rng)
        log_weights = _compute_log_weights(query, states)
        previous_shift, shift = shift, max(shift, log_weights.max())
        weights = np.exp(log_weights - shift)
        for scope, total in zip([(), *targets], sums, strict=True):
            cells = _compute_cell_indices(tables, scope, states)
            for power, row in enumerate(total, start=1):
                row *= np.exp(previous_shift - shift) ** power
                row += np.bincount(cells, weights**power, len(row))
        on_progress(len(weights) / draw_count)
    weight_sum, square_sum = sums[0][:, 0]
    if not weight_sum:
        raise _build_evidence_error(draw_count)
    probabilities = [total[0] / weight_sum for total in sums[1:]]
    standard_errors = [
        np.sqrt(np.maximum(total[1] * (1 - 2 * p) + p**2 * square_sum, 0)) / weight_sum
        for total, p in zip(sums[1:], probabilities, strict=True)
    ]
    return Estimates(probabilities, standard_errors, float(weight_sum**2 / square_sum))


def run_gibbs(
    query: Query,
    nodes: Sequence[int],
    targets: Sequence[Scope],
    draw_count: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], object],
) -> Estimates:
    """Resample each node given its Markov blanket. Between-chain variance estimates the error."""
    tables = query.tables
    blanket_factors: dict[int, list[int]] = {node: [] for node in nodes if node not in query.fixed}
    for factor in nodes:
        for node in blanket_factors.keys() & tables.scopes[factor]:
            blanket_factors[node].append(factor)
    states = _initialize_chains(query, nodes, rng)
    sweep_count = max(-(-draw_count // _CHAIN_COUNT), _MIN_SWEEPS)
    warm_up = max(sweep_count // 4, _MIN_SWEEPS)
    visits = [np.zeros((_CHAIN_COUNT, _count_cells(tables, scope))) for scope in targets]
    chains = np.arange(_CHAIN_COUNT)
    for sweep in range(-warm_up, sweep_count):
        _run_independence_step(query, nodes, states, rng)
        for node, factors in blanket_factors.items():
            log_values = _compute_log_conditional(tables, node, factors, states)
            states[node] = _sample_levels(np.exp(log_values - log_values.max(axis=0)), rng)
        if sweep >= 0:
            for scope, counts in zip(targets, visits, strict=True):
                counts[chains, _compute_cell_indices(tables, scope, states)] += 1
        on_progress(1 / (warm_up + sweep_count))
    probabilities = [counts.mean(axis=0) / sweep_count for counts in visits]
    standard_errors = [
        counts.std(axis=0, ddof=1) / sweep_count / np.sqrt(_CHAIN_COUNT) for counts in visits
    ]
    p, error = np.concatenate(probabilities), np.concatenate(standard_errors)
    varies = error > 0
    ess = np.min((p * (1 - p))[varies] / error[varies] ** 2, initial=sweep_count * _CHAIN_COUNT)
    # With few effective draws per chain, the estimates may depend on the initial states.
    return Estimates(probabilities, standard_errors, float(ess), converged=ess > 10 * _CHAIN_COUNT)


def _initialize_chains(query: Query, nodes: Sequence[int], rng: np.random.Generator) -> Ints:
    """Initialise the chains from weighted forward draws that are consistent with the evidence."""
    states = sample_forward(query, nodes, _CHAIN_COUNT, rng)
    for _ in range(_INITIAL_PROPOSALS):
        _run_independence_step(query, nodes, states, rng)
    is_possible = np.isfinite(_compute_log_weights(query, states))
    if not is_possible.any():
        raise _build_evidence_error(_CHAIN_COUNT * _INITIAL_PROPOSALS)
    states[:, ~is_possible] = states[
        :, rng.choice(np.flatnonzero(is_possible), (~is_possible).sum())
    ]
    return states


def _run_independence_step(
    query: Query, nodes: Sequence[int], states: Ints, rng: np.random.Generator
) -> None:
    """Propose a new state for all nodes. Otherwise zeros in the tables can trap a chain."""
    proposed = sample_forward(query, nodes, _CHAIN_COUNT, rng)
    log_threshold = _compute_log_weights(query, states) - rng.exponential(size=_CHAIN_COUNT)
    np.copyto(states, proposed, where=_compute_log_weights(query, proposed) > log_threshold)


def _compute_log_conditional(
    tables: Factors, node: int, blanket_factors: Sequence[int], states: Ints
) -> Floats:
    """Return the unnormalised log probability of each level of `node`, given all other nodes."""
    levels = np.arange(tables.sizes[node])[:, None]
    log_values = np.zeros((len(levels), states.shape[1]))
    for factor in blanket_factors:
        index = (
            levels if other_node == node else states[other_node]
            for other_node in tables.scopes[factor]
        )
        log_values += tables.get_table(factor, tables.log_values)[*index]
    return log_values


def _compute_log_weights(query: Query, states: Ints) -> Floats:
    log_weights = np.zeros(states.shape[1])
    for node in query.fixed:
        if node not in query.intervened:
            cells = _compute_cell_indices(query.tables, query.tables.scopes[node], states)
            log_weights += query.tables.log_values.take(query.tables.offsets[node] + cells)
    return log_weights


def _sample_levels(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a level for each column of weights."""
    cumulative = weights.cumsum(axis=0)
    return np.asarray(
        (cumulative[:-1] <= rng.random(cumulative.shape[1]) * cumulative[-1]).sum(axis=0)
    )


def _compute_cell_indices(tables: Factors, scope: Scope, states: Ints) -> Ints:
    cells = np.zeros(states.shape[1], dtype=np.int64)
    for node in scope:
        cells *= tables.sizes[node]
        cells += states[node]
    return cells


def _count_cells(tables: Factors, scope: Scope) -> int:
    return prod(tables.sizes[node] for node in scope)


def _build_evidence_error(draw_count: int) -> InputError:
    return InputError(
        t"None of {draw_count:,} draws matched the evidence, so it is impossible or very rare. "
        t"Check it, or use {Option('method', 'likelihood_weighting')} with more draws."
    )
