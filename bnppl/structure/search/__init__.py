"""The DAG with the highest evidence plus graph prior."""

from dataclasses import dataclass
from time import monotonic

import numpy as np

from bnppl.scores.cost import (
    MAX_DP_NODES,
    MAX_FAST_DP_NODES,
    SEARCH_BUDGET,
    TableBudget,
    is_table_affordable,
)
from bnppl.scores.local import LocalScores, build_table, check_table_size
from bnppl.scores.table import ScoreTable
from bnppl.structure.search.dynamic_programming import BLOCK_NODES, optimize_over_subsets
from bnppl.structure.search.pruning import (
    TieBreakers,
    draw_tie_breakers,
    get_all_candidates,
    prune_candidates,
)
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Ints, ParentSets, Seed
from bnppl.utils.validation import check_names, check_number
lazy from bnppl.structure.on_demand.search import search_with_screening
lazy from bnppl.structure.search.branch_and_cut import run_branch_and_cut
lazy from bnppl.structure.search.heuristics import initialize_state, optimize_order
lazy from bnppl.structure.search.on_demand import search_on_demand

METHODS = ("auto", "exact", "hill_climb", "tabu", "anneal")

_BRANCH_AND_CUT_SECONDS = 20.0


@dataclass(frozen=True, slots=True, eq=False)
class BestDag:
    """The result of a search.

    `parents` has dims (node, slot). `gap` is the optimality gap in nats, and is infinite if no
    upper bound is known. `method` is "exact" if an exact algorithm was used.
    """

    parents: ParentSets
    log_evidence: float
    log_prior: float
    optimal: bool
    gap: float
    method: str


def find_best_dag(
    source: ScoreTable | LocalScores,
    *,
    method: str = "auto",
    time_limit: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = False,
) -> BestDag:
    """Find the DAG with the highest log evidence plus log prior.

    Parameters
    ----------
    source : ScoreTable or LocalScores
    method : {"auto", "exact", "hill_climb", "tabu", "anneal"}
        "exact" runs until optimality is proved. "auto" tries that if the estimated time is short.
    time_limit : float, optional
        Seconds after which the best DAG so far is returned.
    random_seed : optional
        Seeds the heuristics, and breaks ties between equivalent DAGs. None is the same as 0.
    progressbar : bool

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame(
    ...     {"child": ["a", "b", "b"], "parents": [(), (), ("a",)], "log_evidence": [-3, -4, -2]}
    ... )
    >>> best = find_best_dag(ScoreTable.from_frame(frame))
    >>> best.parents.tolist(), best.log_evidence, best.optimal
    ([[-1], [0]], -5.0, True)
    """
    check_search_options(method, time_limit)
    deadline = np.inf if time_limit is None else monotonic() + time_limit
    rng = create_rng(0 if random_seed is None else random_seed)
    if isinstance(source, LocalScores) and should_build_table(source, method, time_limit):
        source = build_table(source, progressbar=progressbar)
    if isinstance(source, LocalScores):
        method = "anneal" if method == "exact" else method
        run_search = search_with_screening if source.screening else search_on_demand
        table, rows = run_search(source, method, rng, deadline, progressbar=progressbar)
        return _build_result(table, rows, np.inf, method)
    tie_breakers = draw_tie_breakers(source.nodes, rng)
    if method in ("auto", "exact") and len(source.nodes) <= MAX_FAST_DP_NODES:
        get_candidates = (
            get_all_candidates if len(source.nodes) <= BLOCK_NODES else prune_candidates
        )
        candidates = get_candidates(source, tie_breakers)
        return _build_result(
            source, candidates.rows[optimize_over_subsets(candidates)], 0.0, "exact"
        )
    return _search_table(source, method, tie_breakers, rng, deadline, progressbar)


def check_search_options(method: object, time_limit: object) -> None:
    """Raise InputError if `method` or `time_limit` is invalid for `find_best_dag`."""
    check_names([method], METHODS, where="search", kind="method")
    if time_limit is not None:
        check_number(time_limit, name="time_limit")


def should_build_table(scores: LocalScores, method: str, time_limit: float | None) -> bool:
    """Return whether to build the full table, as exact search needs, or else score on demand."""
    if method == "exact":
        check_table_size(scores.constraints)
    elif method != "auto":
        return False
    if time_limit is None and method == "exact":
        return True
    budget = SEARCH_BUDGET if time_limit is None else TableBudget(frozendict({np.inf: time_limit}))
    return is_table_affordable(scores.constraints, scores.seconds_per_set, budget)


def _search_table(
    table: ScoreTable,
    method: str,
    tie_breakers: TieBreakers,
    rng: np.random.Generator,
    deadline: float,
    progressbar: bool,
) -> BestDag:
    candidates = prune_candidates(table, tie_breakers)
    state = initialize_state(candidates, tie_breakers, rng, deadline)
    if method not in ("auto", "exact"):
        optimize_order(state, method)
        return _build_result(table, candidates.rows[state.selected], np.inf, method)
    if len(table.nodes) > MAX_DP_NODES or deadline < np.inf:
        optimize_order(state, "auto")
    if len(table.nodes) > MAX_DP_NODES:
        if method == "auto" and deadline == np.inf:
            state.deadline = monotonic() + _BRANCH_AND_CUT_SECONDS
        gap = run_branch_and_cut(state, progressbar=progressbar)
    elif (selected := optimize_over_subsets(candidates, deadline, progressbar=progressbar)) is None:
        gap = state.upper_bound - state.score
    else:
        state.selected, gap = selected, 0.0
    return _build_result(table, candidates.rows[state.selected], gap, "exact")


def _build_result(table: ScoreTable, rows: Ints, gap: float, method: str) -> BestDag:
    evidence, prior = float(table.log_evidence[rows].sum()), float(table.log_prior[rows].sum())
    return BestDag(table.parents[rows], evidence, prior, bool(gap == 0), float(gap), method)
