"""Search without a full table: score only the neighbours of the sets that the search visits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

import numpy as np

from bnppl.graphs.parent_sets import pad_sets
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.search.frontier import (
    FULL_TIER,
    SCREENED_TIER,
    Frontier,
    expand_frontier,
    prune_pool,
    score_reversal_sets,
    select_frequent_sets,
    update_candidates,
)
from bnppl.structure.search.heuristics import (
    BUDGET_SECONDS,
    STRATEGIES,
    SearchState,
    create_state,
    initialize_state,
    run_hill_climbing,
    run_local_search,
)
from bnppl.structure.search.order_index import build_set_index
from bnppl.structure.search.pool import (
    Pool,
    add_sets,
    join_pools,
)
from bnppl.structure.search.pruning import TieBreakers, draw_tie_breakers, get_all_candidates
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Ints, ParentSets

_MAX_ROUNDS = 100
_EXPANSIONS_PER_ROUND = 6  # visited sets of each node
_OVERHEAD_SECONDS = 3e-7  # for each set, in addition to its score
_MIN_PARALLEL_SECONDS = 1e-4  # on shorter tasks, threads would only contend for the GIL
_MAX_ORDER_SECONDS = 6.0  # the budget for the order search itself
_BUDGET_PASSES = 10  # the budget in passes over all pairs of nodes, if that is larger

# A round's gain for each node, in nats: below the first the strategy replaces hill climbing, and
# below the second the round counts as stalled.
_PHASE_SWITCH_GAIN = 2.0
_STALL_GAIN = 0.01
# Stalled rounds that end the search: more while its cost is negligible, or it has a time limit.
_MAX_STALLED_ROUNDS, _EXTENDED_STALLED_ROUNDS, _NEGLIGIBLE_SECONDS = 2, 8, 0.1

_SCREENED_NODE_COUNT = 100


@dataclass(slots=True, eq=False)
class OnDemandSearch:
    """The state of a search. `state` refers to `table`, the pools as they were last joined."""

    scores: LocalScores
    tie_breakers: TieBreakers
    frontiers: list[Frontier]
    candidates: Bools
    table: ScoreTable
    state: SearchState
    order_seconds: float = 0.0


def search_on_demand(
    scores: LocalScores,
    method: str,
    rng: np.random.Generator,
    deadline: float = np.inf,
    *,
    progressbar: bool = False,
) -> tuple[ScoreTable, Ints]:
    """Alternate between improving the order and scoring the neighbours of the sets that it uses.

    Return a table of the nondominated sets among those scored, and the rows of the best DAG.
    """
    node_count = len(scores.constraints.nodes)
    has_deadline = deadline < np.inf
    costs = scores.seconds_per_set + _OVERHEAD_SECONDS
    budget = max(
        BUDGET_SECONDS, _BUDGET_PASSES * float(costs @ scores.constraints.allowed.sum(axis=0))
    )
    with create_progress_bar("Searching, round", None, show=progressbar) as bar:
        search = _initialize_search(scores, rng, deadline)
        phase = stalled_count = 0  # rounds of the strategy, and its consecutive stalled rounds
        for _ in range(_MAX_ROUNDS):
            previous_score = search.state.score
            (STRATEGIES[method] if phase else run_hill_climbing)(search.state)
            _expand_pools(search, FULL_TIER if phase == 1 else SCREENED_TIER, _EXPANSIONS_PER_ROUND)
            bar.update()
            gain = (search.state.score - previous_score) / node_count
            stalled_count = stalled_count + 1 if phase and gain < _STALL_GAIN else 0
            spent_seconds = search.order_seconds + costs @ [
                f.pool.scored_count for f in search.frontiers
            ]
            max_stalled = (
                _EXTENDED_STALLED_ROUNDS
                if has_deadline or spent_seconds < _NEGLIGIBLE_SECONDS
                else _MAX_STALLED_ROUNDS
            )
            budget_exhausted = spent_seconds > budget or search.order_seconds > _MAX_ORDER_SECONDS
            if (
                stalled_count >= max_stalled
                or search.state.timed_out
                or (phase and budget_exhausted and not has_deadline)
            ):
                break
            if phase or gain < _PHASE_SWITCH_GAIN:
                phase += 1
        run_hill_climbing(search.state)
        for _ in range(_MAX_ROUNDS):
            run_local_search(search.state)
            bar.update()
            if not _expand_pools(search, FULL_TIER, 0):
                break
    return search.table, search.state.selected


def _initialize_search(
    scores: LocalScores, rng: np.random.Generator, deadline: float
) -> OnDemandSearch:
    """Score each node with its retained parents alone, and with each single additional parent."""
    constraints = scores.constraints
    tie_breakers = draw_tie_breakers(constraints.nodes, rng)
    optional = (constraints.allowed & ~constraints.required).T.copy()
    candidates = np.zeros(optional.shape, bool)

    def initialize_frontier(child: int) -> Frontier:
        frontier = Frontier(
            Pool(child), optional[child], candidates[child], np.zeros(len(optional), bool)
        )
        retained = np.flatnonzero(constraints.required[:, child]).astype(np.int16)[None]
        add_sets(frontier.pool, scores, retained)
        if monotonic() < deadline:
            frontier.screened[
                update_candidates(frontier, scores, retained, FULL_TIER)[:_SCREENED_NODE_COUNT]
            ] = True
        prune_pool(frontier.pool, tie_breakers)
        return frontier

    frontiers = _map_nodes(scores, initialize_frontier, range(len(optional)))
    table = join_pools(constraints.nodes, [frontier.pool for frontier in frontiers])
    state = initialize_state(get_all_candidates(table, tie_breakers), tie_breakers, rng, deadline)
    return OnDemandSearch(scores, tie_breakers, frontiers, candidates, table, state)


def _expand_pools(search: OnDemandSearch, tier: int, expansion_count: int) -> bool:
    """Score the neighbours of the visited sets, and return whether any were new."""
    state, scores = search.state, search.scores

    def expand_pool(frontier: Frontier) -> bool:
        if state.timed_out:
            return False
        child = frontier.pool.child
        start, stop = state.set_index.starts[child : child + 2]
        bases = select_frequent_sets(frontier, state.visits[start:stop], expansion_count)
        previous_count = frontier.pool.scored_count
        expand_frontier(frontier, scores, state.selected[child] - start, tier, bases)
        if child in reversal_sets:
            score_reversal_sets(frontier, scores, pad_sets(reversal_sets[child]))
        if has_new_sets := frontier.pool.scored_count > previous_count:
            prune_pool(frontier.pool, search.tie_breakers)
        return has_new_sets

    parents = state.set_index.parents[state.selected]
    reversal_sets = _list_reversal_sets(search, parents) if expansion_count else {}
    _add_markov_blankets(search.candidates, parents)
    if not any(_map_nodes(scores, expand_pool, search.frontiers)):
        return False
    search.table = join_pools(search.table.nodes, [frontier.pool for frontier in search.frontiers])
    set_index = build_set_index(
        get_all_candidates(search.table, search.tie_breakers), search.tie_breakers.name_order
    )
    search.order_seconds += state.estimated_seconds
    search.state = create_state(set_index, state.positions, state.rng, state.deadline)
    return True


def _map_nodes[T, R](scores: LocalScores, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pass_seconds = (scores.seconds_per_set + _OVERHEAD_SECONDS).sum()
    return list(
        map_parallel(task, items) if pass_seconds > _MIN_PARALLEL_SECONDS else map(task, items)
    )


def _list_reversal_sets(search: OnDemandSearch, parents: ParentSets) -> dict[int, list[set[int]]]:
    """Return, by node, the sets that would preserve the DAG's fit if one edge were reversed.

    Both endpoints then need each other's parents, so improving single steps may not reach them.
    """
    parent_sets = [set(row) - {-1} for row in parents.tolist()]
    reversal_sets: dict[int, list[set[int]]] = {}
    max_parents = search.scores.constraints.max_parents.tolist()
    for child, members in enumerate(parent_sets):
        for parent in members:
            if (
                search.frontiers[child].optional[parent]
                and search.frontiers[parent].optional[child]
            ):
                merged = (members | parent_sets[parent]) - {parent}
                for node, requested in (child, merged), (parent, merged | {child}):
                    optional = search.frontiers[node].optional
                    allowed = {
                        member
                        for member in requested
                        if optional[member] or member in parent_sets[node]
                    }
                    if len(allowed) <= max_parents[node]:
                        reversal_sets.setdefault(node, []).append(allowed)
    return reversal_sets


def _add_markov_blankets(candidates: Bools, parents: ParentSets) -> None:
    """Add the members of each node's Markov blanket to its `candidates`."""
    families = np.column_stack([np.arange(len(parents)), parents])
    first, second = np.broadcast_arrays(families[:, :, None], families[:, None, :])
    is_valid = (first >= 0) & (second >= 0)
    candidates[first[is_valid], second[is_valid]] = True
