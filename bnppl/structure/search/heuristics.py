"""Heuristics that improve a node order, with no guarantee of optimality.

Each updates a `SearchState` in place, and never lowers its score.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from bnppl.structure.parents import compute_positions
from bnppl.structure.search import orders
from bnppl.structure.search.order_index import (
    ParentSetIndex,
    build_set_index,
    find_best_rows,
    find_feasible_order,
)
from bnppl.structure.search.orders import MIN_GAIN
from bnppl.structure.search.pruning import CandidateSets, TieBreakers, build_no_dag_error
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints

BUDGET_SECONDS = 20.0
"""A heuristic starts no new round once its estimated processor time has passed this."""

_SECONDS_PER_ROW = 1e-7  # in one sweep
_MAX_STALLED_ITERATIONS = 6
_SWEEPS_PER_CALL = 8
_ROWS_PER_TASK = 2_000_000
_TIE_TEMPERATURE = 1e-4  # a temperature at which only ties move
_GREEDY_SCHEDULE = np.array([*[_TIE_TEMPERATURE] * 6, *[MIN_GAIN / 100] * 2])
# The initial temperature is this fraction of the mean score that parents can add to a node.
_INITIAL_TEMPERATURE_RATIO = 0.5
_TEMPERATURE_SCALES = np.array([1, 0.4, 0.16, 0.064])
# Cooling divides the temperature by at least the first, and ends at or below the second, in nats.
_MIN_COOLING_RATIO, _MAX_FINAL_TEMPERATURE = 30, 0.5
_COOLING_SWEEPS = 12
_LONG_COOLING_SWEEPS, _LONG_COOLING_MOVES = 128, 12_800  # whichever is more
_TABU_STEPS, _TABU_TENURE = 300, 10


@dataclass(slots=True, eq=False)
class SearchState:
    """A node order, each node's best row under it, and how often each row has been selected."""

    set_index: ParentSetIndex
    positions: Floats
    selected: Ints
    visits: Floats
    rng: np.random.Generator
    deadline: float
    sweep_count: int = 0

    @property
    def score(self) -> float:
        return float(self.set_index.weights[self.selected].sum())

    @property
    def upper_bound(self) -> float:
        """The best score if cycles were allowed."""
        return float(self.set_index.weights[self.set_index.starts[:-1]].sum())

    @property
    def estimated_seconds(self) -> float:
        """An estimate of the processor time so far, which is the same on every machine."""
        return self.sweep_count * len(self.set_index.weights) * _SECONDS_PER_ROW

    @property
    def timed_out(self) -> bool:
        return monotonic() >= self.deadline


def initialize_state(
    candidates: CandidateSets, tie_breakers: TieBreakers, rng: np.random.Generator, deadline: float
) -> SearchState:
    """Return a state at any feasible order."""
    set_index = build_set_index(candidates, tie_breakers.name_order)
    if np.isinf(positions := find_feasible_order(set_index)).any():
        raise build_no_dag_error()
    return create_state(set_index, positions, rng, deadline)


def create_state(
    set_index: ParentSetIndex, positions: Floats, rng: np.random.Generator, deadline: float
) -> SearchState:
    """Return a state at `positions`, under which every node must have a compatible set."""
    visits = np.zeros(len(set_index.weights))
    return SearchState(
        set_index, positions.copy(), find_best_rows(set_index, positions), visits, rng, deadline
    )


def run_hill_climbing(state: SearchState) -> None:
    """Move each node a few times, without lowering the score."""
    _run_sweeps([state], _GREEDY_SCHEDULE[None])


def run_local_search(state: SearchState) -> None:
    """Climb until no edge addition, deletion or reversal raises the score, under any order."""
    profile = orders.allocate_profile(state.set_index)
    previous_score = -np.inf
    while state.score > previous_score + MIN_GAIN:
        previous_score = state.score
        for node in state.set_index.name_order:
            if state.timed_out:
                return
            order = np.argsort(state.positions)
            orders.optimize_neighborhood(
                state.set_index, state.positions, state.selected, order, node, profile
            )


def run_tabu_search(state: SearchState) -> None:
    """Repeatedly apply the best move of a node that is not tabu, even if it lowers the score."""
    run_hill_climbing(state)
    (trial,) = _copy_state(state, 1)
    set_index, profile = state.set_index, orders.allocate_profile(state.set_index)
    tenure = min(_TABU_TENURE, len(state.positions) // 2)
    tabu_until = np.zeros(len(state.positions))
    for step in range(_TABU_STEPS):
        gains = orders.compute_best_gains(set_index, trial.positions, trial.selected, profile)
        gains[(tabu_until > step) & (trial.score + gains <= state.score + MIN_GAIN)] = -np.inf
        node = int(gains.argmax())
        if gains[node] == -np.inf or state.timed_out:
            break
        orders.apply_best_move(
            set_index, trial.positions, trial.selected, node, profile, state.rng.random()
        )
        orders.normalize_positions(trial.positions)
        tabu_until[node] = step + 1 + tenure + state.rng.integers(tenure + 1)
        state.visits[trial.selected] += 1
        state.sweep_count += 1
        accept_if_better(state, trial)


def run_annealing(state: SearchState) -> None:
    """Run simulated annealing with a long cooling schedule."""
    sweep_count = max(_LONG_COOLING_SWEEPS, _LONG_COOLING_MOVES // len(state.positions))
    (trial,) = _anneal_copies(state, _TEMPERATURE_SCALES[:1], sweep_count)
    accept_if_better(state, trial)


def anneal_with_crossover(state: SearchState) -> None:
    """Anneal copies from several temperatures, and take from each the regions that it improves."""
    for trial in _anneal_copies(state, _TEMPERATURE_SCALES, _COOLING_SWEEPS):
        _apply_crossover(state, trial)
    run_hill_climbing(state)


STRATEGIES: Mapping[str, Callable[[SearchState], None]] = frozendict(
    auto=anneal_with_crossover,
    hill_climb=run_hill_climbing,
    tabu=run_tabu_search,
    anneal=run_annealing,
)


def optimize_order(state: SearchState, method: str) -> None:
    """Repeat the strategy `method` until it stalls, and finish at a local optimum."""
    stalled_count = 0
    while (
        stalled_count < _MAX_STALLED_ITERATIONS
        and not state.timed_out
        and state.estimated_seconds < BUDGET_SECONDS
    ):
        previous_score = state.score
        STRATEGIES[method](state)
        stalled_count = 0 if state.score > previous_score + _TIE_TEMPERATURE else stalled_count + 1
    run_hill_climbing(state)
    run_local_search(state)


def _compute_initial_temperature(set_index: ParentSetIndex) -> float:
    score_ranges = (
        set_index.weights[set_index.starts[:-1]] - set_index.weights[set_index.starts[1:] - 1]
    )
    return max(_INITIAL_TEMPERATURE_RATIO * float(score_ranges.mean()), 1.0)


def _copy_state(state: SearchState, copy_count: int) -> list[SearchState]:
    return [
        create_state(state.set_index, state.positions, rng, state.deadline)
        for rng in state.rng.spawn(copy_count)
    ]


def accept_if_better(state: SearchState, trial: SearchState) -> None:
    if trial.score > state.score:
        state.positions, state.selected = trial.positions.copy(), trial.selected.copy()


def _anneal_copies(state: SearchState, scales: Floats, sweep_count: int) -> list[SearchState]:
    """Anneal one copy of `state` from each of `scales` times the initial temperature."""
    trials = _copy_state(state, len(scales))
    initial = scales * _compute_initial_temperature(state.set_index)
    schedules = np.geomspace(
        initial,
        np.minimum(initial / _MIN_COOLING_RATIO, _MAX_FINAL_TEMPERATURE),
        sweep_count,
        axis=1,
    )
    _run_sweeps(
        trials, np.hstack([schedules, np.tile(_GREEDY_SCHEDULE[4:], (len(scales), 1))]).copy()
    )
    for trial in trials:
        state.visits += trial.visits
        state.sweep_count += trial.sweep_count
    return trials


def _run_sweeps(states: list[SearchState], temperatures: Floats) -> None:
    """Sweep each state through its row of `temperatures`, in parallel."""
    sweeps_per_task = _ROWS_PER_TASK // len(states[0].set_index.weights) + 1

    def run_schedule(job: tuple[SearchState, Floats]) -> None:
        state, schedule = job
        profile = orders.allocate_profile(state.set_index)
        for offset in range(0, len(schedule), _SWEEPS_PER_CALL):
            if state.timed_out:
                return
            batch = schedule[offset : offset + _SWEEPS_PER_CALL]
            noise = state.rng.random((len(batch), len(state.positions), 2))
            orders.run_order_sweeps(
                state.set_index,
                state.positions,
                state.selected,
                profile,
                batch,
                noise,
                state.visits,
            )
            orders.normalize_positions(state.positions)
            state.sweep_count += len(batch)

    for start in range(0, temperatures.shape[1], sweeps_per_task):
        list(
            map_parallel(
                run_schedule,
                zip(states, temperatures[:, start : start + sweeps_per_task], strict=True),
            )
        )


def _apply_crossover(state: SearchState, trial: SearchState) -> None:
    """Copy into the better DAG each region in which the worse scores higher, if no cycle forms."""
    set_index, node_count = state.set_index, len(state.positions)
    worse, better = sorted([state, trial], key=lambda candidate: candidate.score)
    differs = worse.selected != better.selected
    sets = np.sort(
        np.hstack([set_index.parents[worse.selected], set_index.parents[better.selected]]), axis=1
    )
    repeated = sets[:, 1:] == sets[:, :-1]
    sets[:, 1:][repeated] = sets[:, :-1][repeated] = -1
    children, slots = np.nonzero((sets >= 0) & differs[sets])
    links = coo_array(
        (np.ones(len(slots)), (children, sets[children, slots])), (node_count, node_count)
    )
    _, regions = connected_components(links, directed=False)
    gains = np.bincount(
        regions, set_index.weights[worse.selected] - set_index.weights[better.selected]
    )
    selected, positions = better.selected, better.positions
    for region in np.argsort(-gains)[: np.count_nonzero(gains > MIN_GAIN)]:
        trial_rows = np.where(regions == region, worse.selected, selected)
        if len(
            trial_positions := compute_positions(
                set_index.parents[trial_rows], np.argsort(positions)
            )
        ):
            selected, positions = trial_rows, trial_positions
    state.positions, state.selected = positions.copy(), find_best_rows(set_index, positions)
