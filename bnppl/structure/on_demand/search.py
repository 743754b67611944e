"""Search on a screening score, with exact scores for the best DAG and its close competitors."""

from time import monotonic

import numpy as np

from bnppl.scores.cost import MAX_AUTO_EXACT_NODES
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.on_demand.coverage import update_coverage
from bnppl.structure.on_demand.growth import (
    Growth,
    build_pruned_table,
    initialize_growth,
    refine_pools,
    score_exactly,
)
from bnppl.structure.on_demand.masses import build_pilot
from bnppl.structure.parents import compute_positions
from bnppl.structure.search.dynamic_programming import optimize_over_subsets
from bnppl.structure.search.heuristics import STRATEGIES, create_state, run_local_search
from bnppl.structure.search.order_index import build_set_index
from bnppl.structure.search.pruning import TieBreakers, draw_tie_breakers, prune_candidates
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Ints, ParentSets

_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 30, 4
_TOLERANCE = 0.04  # of the probability of a set, given the rest of the DAG
_STALL_GAIN = 0.01  # nats for each node


def search_with_screening(
    scores: LocalScores,
    method: str,
    rng: np.random.Generator,
    deadline: float,
    *,
    progressbar: bool,
) -> tuple[ScoreTable, Ints]:
    """Alternate between search and exact scoring. Return a table and the rows of the best DAG."""
    growth = initialize_growth(scores, rng, method, deadline, progressbar=progressbar)
    tie_breakers = draw_tie_breakers(scores.constraints.nodes, rng)
    best_dag, best_score, stalled_count = np.empty((0, 0), np.int16), -np.inf, 0
    with create_progress_bar("Scoring the best DAGs, round", None, show=progressbar) as bar:
        for _ in range(_MAX_ROUNDS):
            dag = _optimize_pools(growth, method, tie_breakers, rng, deadline)
            growth.visited = [dag]
            is_changed = bool(score_exactly(growth, dict(enumerate(dag[:, None]))))
            score = sum(map(np.sum, _evaluate_dag(growth.scores, dag)))
            stalled_count = 0 if score > best_score + _STALL_GAIN * len(dag) else stalled_count + 1
            if score >= best_score:
                best_dag, best_score = dag, score
            if monotonic() >= deadline or stalled_count >= _MAX_STALLED_ROUNDS + 200 // len(dag):
                break
            is_changed |= _score_competitors(growth, dag)
            bar.update()
            if not is_changed:
                break
    starts = np.arange(len(best_dag) + 1)
    weights = _evaluate_dag(growth.scores, best_dag)
    return ScoreTable(scores.constraints.nodes, starts, best_dag, *weights), starts[:-1]


def _evaluate_dag(scores: LocalScores, dag: ParentSets) -> list[np.ndarray]:
    return [
        np.concatenate([scorer(child, row[None]) for child, row in enumerate(dag)])
        for scorer in (scores.log_evidence, scores.log_prior)
    ]


def _score_competitors(growth: Growth, dag: ParentSets) -> bool:
    """Add the neighbours of the best sets to the pools, and score the probable ones exactly."""
    pilot, set_count = build_pilot([dag]), sum(len(c.pool.sets) for c in growth.coverages)
    list(map_parallel(lambda c: update_coverage(c, growth.scores, pilot), growth.coverages))
    has_new_sets = sum(len(c.pool.sets) for c in growth.coverages) > set_count
    return refine_pools(growth, pilot, _TOLERANCE, 1) or has_new_sets


def _optimize_pools(
    growth: Growth,
    method: str,
    tie_breakers: TieBreakers,
    rng: np.random.Generator,
    deadline: float,
) -> ParentSets:
    node_count = len(growth.coverages)
    if node_count < MAX_AUTO_EXACT_NODES:
        candidates = prune_candidates(table := growth.join_pools(), tie_breakers)
        return table.parents[candidates.rows[optimize_over_subsets(candidates)]]
    candidates = prune_candidates(table := build_pruned_table(growth, growth.visited), tie_breakers)
    positions = compute_positions(np.array(growth.visited[-1]), np.arange(node_count))
    state = create_state(
        build_set_index(candidates, tie_breakers.name_order), positions, rng, deadline
    )
    STRATEGIES[method](state)
    run_local_search(state)
    return table.parents[candidates.rows[state.selected]]
