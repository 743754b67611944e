"""Growing a table of only the parent sets with non-negligible posterior mass."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from bnppl.graphs.parent_sets import count_parent_sets, list_parent_sets, pad_to_width
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.on_demand.coverage import (
    CoverageState,
    compute_omitted_mass,
    extend_pool,
    update_coverage,
)
from bnppl.structure.on_demand.masses import (
    Pilot,
    build_pilot,
    estimate_set_masses,
    mark_non_descendants,
)
from bnppl.structure.on_demand.refinement import (
    Refinement,
    estimate_edge_errors,
    initialize_refinement,
    score_requests,
    select_requests,
)
from bnppl.structure.sampling import advance
from bnppl.structure.sampling.exact import draw_exact_rows
from bnppl.structure.search.on_demand import search_on_demand
from bnppl.structure.search.pool import Pool, add_sets, find_rows, join_pools, select_rows
from bnppl.structure.search.pruning import find_nondominated_sets
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, ParentSets

# The budget for scoring, search included: this many sets, or this much estimated processor time.
_MAX_SETS, _SCORING_SECONDS = 3_000_000, 450.0
_MIN_BUDGET_RATIO = 1.5  # the budget is at least this many times what the search took
# Tolerances for a node's omitted mass, each with the fraction of the budget that it may use. All
# nodes try for the first; the rest of the budget is for those that would otherwise fail.
_TOLERANCES = ((0.01, 0.3), (0.4, 1.0))
_PILOT_TOLERANCES = ((0.01, 1.0),)
_PILOT_LEVELS, _LEVELS = 2, 12
_PILOT_COUNT = 4
# Inverse temperatures. Tempered chains find modes whose mass the sets scored so far understate.
_PILOT_BETAS = (1.0, 1.0, 0.7, 0.5)
_PILOT_DRAWS, _PILOT_SWEEPS = 24, 10
# Up to this many sets, the pools start with all of them.
_MAX_ENUMERATED_SETS = 30_000
# Up to this many nodes, pilots are independent draws: this many for each inverse temperature.
_MAX_EXACT_PILOT_NODES, _EXACT_PILOT_DRAWS = 15, frozendict({1.0: 300, 0.6: 100})
_MAX_PILOT_COUNT, _MAX_REFINEMENT_ROUNDS = 10, 12
# The budget for exact scores. It counts regressions, so that slow families get as many.
_MIN_REGRESSIONS, _REGRESSIONS_PER_NODE = 400_000, 2500


@dataclass(slots=True, eq=False)
class Growth:
    """The pools of all nodes, and the DAGs visited so far.

    With a `refinement`, `scores` are corrected screening scores, and otherwise exact.
    """

    scores: LocalScores
    refinement: Refinement | None
    coverages: list[CoverageState]
    visited: list[ParentSets]
    budget: float = 1.0

    def join_pools(self) -> ScoreTable:
        return join_pools(self.scores.constraints.nodes, [c.pool for c in self.coverages])


def grow_table(
    scores: LocalScores, rng: np.random.Generator, *, progressbar: bool = False
) -> ScoreTable:
    """Return the parent sets that carry posterior mass.

    With `scores.screening`, those that contribute little to any edge have approximate scores.
    """
    return explore_posterior(scores, rng, progressbar).join_pools()


def explore_posterior(scores: LocalScores, rng: np.random.Generator, progressbar: bool) -> Growth:
    """Alternate between pilot draws and scoring the sets that are probable under them."""
    growth = initialize_growth(scores, rng, progressbar=progressbar)
    is_small = len(growth.coverages) <= _MAX_EXACT_PILOT_NODES
    growth.visited *= len(_PILOT_BETAS)
    with create_progress_bar("Exploring likely DAGs, round", None, show=progressbar) as bar:
        for index in range(_MAX_PILOT_COUNT):
            if is_small:
                growth.visited = _draw_exact_pilot(growth.join_pools(), rng)
            else:
                states = growth.visited[-len(_PILOT_BETAS) :]
                table = build_pruned_table(growth, states)
                growth.visited += _run_pilot(table, states, rng)
                del growth.visited[: -_PILOT_COUNT * _PILOT_DRAWS * len(_PILOT_BETAS)]
            pilot, spent = build_pilot(growth.visited), count_exact_sets(growth)
            extend_pools(growth, pilot, _PILOT_LEVELS, _PILOT_TOLERANCES, False)
            refine_pools(growth, pilot, _get_tolerance(growth), 3)
            bar.update()
            if index >= _PILOT_COUNT - 1 and count_exact_sets(growth) <= 1.05 * spent:
                break
    complete_pools(growth, progressbar)
    return growth


def complete_pools(growth: Growth, progressbar: bool) -> None:
    """Extend and refine the pools to their final tolerances, under the visited DAGs."""
    pilot = build_pilot(growth.visited)
    extend_pools(growth, pilot, _LEVELS, _TOLERANCES, progressbar)
    refine_pools(growth, pilot, _get_tolerance(growth), _MAX_REFINEMENT_ROUNDS)


def initialize_growth(
    scores: LocalScores,
    rng: np.random.Generator,
    method: str = "auto",
    deadline: float = np.inf,
    *,
    progressbar: bool,
) -> Growth:
    """Fill the pools with all sets if they are few, or else with those that a search scores."""
    refinement = initialize_refinement(scores) if scores.screening else None
    scores = refinement.get_corrected_scores() if refinement else scores
    constraints = scores.constraints
    pools = [Pool(child) for child in range(len(constraints.nodes))]
    options = (constraints.allowed & ~constraints.required).T
    coverages = [CoverageState(pool, np.flatnonzero(options[pool.child])) for pool in pools]
    growth = Growth(scores, refinement, coverages, [])

    def record_scores(child: int, sets: ParentSets) -> Floats:
        add_sets(pools[child], scores, sets)  # a search requests no set twice
        return pools[child].log_evidence[-len(sets) :]

    if (
        refinement
        and len(pools) <= _MAX_EXACT_PILOT_NODES
        and sum(count_parent_sets(constraints)) <= _MAX_ENUMERATED_SETS
    ):
        for pool in pools:
            add_sets(pool, scores, list_parent_sets(constraints, pool.child))
        return growth
    recording = replace(scores, log_evidence=record_scores)
    table, rows = search_on_demand(recording, method, rng, deadline, progressbar=progressbar)
    growth.visited.append(table.parents[rows])
    growth.budget = max(1.0, _MIN_BUDGET_RATIO * compute_spent_budget(growth))
    _rescore_pools(growth, range(len(pools)))
    return growth


def refine_pools(growth: Growth, pilot: Pilot, tolerance: float, max_rounds: int) -> bool:
    """Score exactly the sets that matter under `pilot`, and return whether there were any."""
    if (refinement := growth.refinement) is None:
        return False
    changed, previous_count = list(range(len(growth.coverages))), count_exact_sets(growth)

    def select_sets(child: int) -> ParentSets:
        pool = growth.coverages[child].pool
        allowed = mark_non_descendants(pilot.parents, pilot.orders, child)
        masses = estimate_set_masses(pool.sets, pool.log_evidence + pool.log_prior, allowed)
        return select_requests(refinement, pool, masses, allowed.mean(axis=1), tolerance)

    for _ in range(max_rounds):
        if not changed or is_refinement_exhausted(growth):
            break
        requests = dict(zip(changed, map_parallel(select_sets, changed), strict=True))
        changed = score_exactly(growth, requests)
    return count_exact_sets(growth) > previous_count


def score_exactly(growth: Growth, requests: dict[int, ParentSets]) -> list[int]:
    """Score `requests`, by child, and update the pools. Return the nodes that have new scores."""
    assert growth.refinement
    empty = np.empty((0, 0), np.int16)
    changed = score_requests(
        growth.refinement, [requests.get(child, empty) for child in range(len(growth.coverages))]
    )
    _rescore_pools(growth, changed)
    return changed


def count_exact_sets(growth: Growth) -> int:
    """Count the sets of the refinement, if there is one."""
    return sum(len(c.sets) for c in growth.refinement.corrections) if growth.refinement else 0


def is_refinement_exhausted(growth: Growth) -> bool:
    limit = max(_MIN_REGRESSIONS, _REGRESSIONS_PER_NODE * len(growth.coverages))
    return growth.refinement is None or growth.refinement.regression_count > limit


def estimate_unaccounted_mass(growth: Growth, pilot: Pilot) -> Floats:
    """Return, with dims (node, 2), the omitted fraction of each node's posterior, and the largest
    probability of one of its edges that is omitted or due to approximate scores."""

    def estimate_node(coverage: CoverageState) -> tuple[float, float]:
        update_coverage(coverage, growth.scores, pilot)
        errors, total = coverage.omitted, float(coverage.omitted.sum())
        if growth.refinement:
            errors = errors + estimate_edge_errors(
                growth.refinement, coverage.pool, coverage.masses
            )
        return total / (1 + total), float(errors.max(initial=0))

    return np.array(list(map_parallel(estimate_node, growth.coverages)))


def _get_tolerance(growth: Growth) -> float:
    """Return the error allowed in one edge's probability. Errors of several nodes can add up."""
    return float(np.interp(len(growth.coverages), [15, 20, 40], [0.0025, 0.005, 0.012]))


def _rescore_pools(growth: Growth, children: Iterable[int]) -> None:
    """Add the exactly scored sets to the pools, and apply the latest corrections."""
    if (refinement := growth.refinement) is None:
        return

    def rescore_pool(child: int) -> None:
        pool = growth.coverages[child].pool
        pool.log_evidence = growth.scores.log_evidence(child, pool.sets)
        add_sets(pool, growth.scores, refinement.corrections[child].sets)

    list(map_parallel(rescore_pool, children))


def _draw_exact_pilot(table: ScoreTable, rng: np.random.Generator) -> list[ParentSets]:
    return [
        *table.parents[draw_exact_rows(_temper(table, beta), count, rng, progressbar=False)]
        for beta, count in _EXACT_PILOT_DRAWS.items()
    ]


def _temper(table: ScoreTable, beta: float) -> ScoreTable:
    return replace(table, log_evidence=beta * table.log_evidence, log_prior=beta * table.log_prior)


def _run_pilot(
    table: ScoreTable, states: list[ParentSets], rng: np.random.Generator
) -> list[ParentSets]:
    """Continue short chains from `states`, and return their draws interleaved."""
    tables = [_temper(table, beta) for beta in _PILOT_BETAS]
    rngs, dags = rng.spawn(len(states)), []
    states = [pad_to_width(state, table.parents.shape[1]) for state in states]
    for _ in range(_PILOT_DRAWS):
        jobs = zip(tables, states, rngs, strict=True)
        states = list(map_parallel(lambda job: advance(*job, _PILOT_SWEEPS), jobs))
        dags += states
    return dags


def compute_spent_budget(growth: Growth) -> float:
    """Return the fraction of the default budget that is spent."""
    costs = np.maximum(growth.scores.seconds_per_set / _SCORING_SECONDS, 1 / _MAX_SETS)
    return float(costs @ [len(coverage.pool.sets) for coverage in growth.coverages])


def extend_pools(
    growth: Growth,
    pilot: Pilot,
    max_level: int,
    tolerances: tuple[tuple[float, float], ...],
    progressbar: bool,
) -> None:
    """Extend the pools until they meet `tolerances` under `pilot`, or the budget is spent."""
    coverages, scores, budget = growth.coverages, growth.scores, growth.budget
    for coverage in coverages:
        coverage.level = 0
    with create_progress_bar("Scoring likely parent sets", budget, show=progressbar) as bar:
        for tolerance, fraction in tolerances:
            step = partial(
                extend_pool, scores=scores, pilot=pilot, tolerance=tolerance, max_level=max_level
            )
            incomplete = [
                coverage
                for coverage in coverages
                if not coverage.level or compute_omitted_mass(coverage) > tolerance
            ]
            while incomplete and (spent := compute_spent_budget(growth)) < fraction * budget:
                bar.update(spent - bar.n)
                incomplete = list(compress(incomplete, map_parallel(step, incomplete)))


def build_pruned_table(growth: Growth, states: list[ParentSets]) -> ScoreTable:
    """Join the nondominated sets, and the current sets of the chains.

    The others would favour the modes already visited, around which they were scored.
    """
    nodes, coverages = growth.scores.constraints.nodes, growth.coverages

    def prune_pool(coverage: CoverageState) -> Pool:
        pool = replace(coverage.pool)
        best = find_nondominated_sets(pool.sets, pool.log_evidence + pool.log_prior, len(nodes))
        current = find_rows(pool, np.array([state[pool.child] for state in states]))
        select_rows(pool, np.union1d(best, current))
        return pool

    return join_pools(nodes, list(map_parallel(prune_pool, coverages)))
