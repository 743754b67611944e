"""Which parent sets of one node a search scores next, when there is no full table."""

from dataclasses import dataclass, field

import numpy as np

from bnppl.graphs.parent_sets import pad_to_width
from bnppl.scores.local import LocalScores
from bnppl.structure.search.hash_set import hash_parent_sets
from bnppl.structure.search.pool import Pool, add_sets, list_neighbors, select_rows
from bnppl.structure.search.pruning import (
    TieBreakers,
    find_nondominated_sets,
    subtract_edge_penalties,
)
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

_CANDIDATE_TIER, SCREENED_TIER, FULL_TIER = range(1, 4)
_NEW_CANDIDATE_COUNT = 8


@dataclass(slots=True, eq=False)
class Frontier:
    """A node's pool, and three nested tiers of nodes that it may take as additional parents.

    `candidates` grows with the search, `screened` adds the best single parents, and `optional` is
    all. `expanded_tiers` maps a set's key to the largest tier in which its neighbours were scored.
    """

    pool: Pool
    optional: Bools
    candidates: Bools
    screened: Bools
    expanded_tiers: dict[int, int] = field(default_factory=dict)


def expand_frontier(
    frontier: Frontier, scores: LocalScores, row: int, tier: int, bases: ParentSets
) -> None:
    """Expand the set in `row` with `tier`, and its subsets and `bases` with the candidates."""
    best = frontier.pool.sets[row][None]
    if frontier.expanded_tiers.get(int(hash_parent_sets(best)[0]), 0) < tier:
        update_candidates(frontier, scores, best, tier)
        bases = np.concatenate([bases, _drop_each_member(best, frontier.optional)])
    if len(bases):
        _score_neighbors(frontier, scores, bases, _CANDIDATE_TIER)


def score_reversal_sets(frontier: Frontier, scores: LocalScores, sets: ParentSets) -> None:
    """Score `sets`, which may be far from the pool, and each new one with one member removed."""
    if len(new_sets := sets[add_sets(frontier.pool, scores, sets)]):
        add_sets(frontier.pool, scores, _drop_each_member(new_sets, frontier.optional))


def update_candidates(frontier: Frontier, scores: LocalScores, base: ParentSets, tier: int) -> Ints:
    """Expand `base`, add the best toggled nodes to the candidates, and return them all, ranked."""
    pool, old_count = frontier.pool, len(frontier.pool.sets)
    toggled = _score_neighbors(frontier, scores, base, tier)
    ranking: Ints = toggled[(-pool.log_evidence[old_count:] - pool.log_prior[old_count:]).argsort()]
    frontier.candidates[ranking[:_NEW_CANDIDATE_COUNT]] = True
    return ranking


def _score_neighbors(frontier: Frontier, scores: LocalScores, bases: ParentSets, tier: int) -> Ints:
    """Score the new sets that differ from `bases` by one node of `tier`, and return those nodes."""
    pool, options = frontier.pool, frontier.optional
    if tier == _CANDIDATE_TIER:
        options = options & frontier.candidates
    elif tier == SCREENED_TIER:
        options = options & (frontier.candidates | frontier.screened)
    scored_tier = (
        FULL_TIER if np.count_nonzero(options) == np.count_nonzero(frontier.optional) else tier
    )
    for key in hash_parent_sets(bases).tolist():
        frontier.expanded_tiers[key] = max(frontier.expanded_tiers.get(key, 0), scored_tier)
    max_parents = scores.constraints.max_parents[pool.child]
    sets, _, toggled = list_neighbors(bases, options.nonzero()[0], max_parents)
    return toggled[add_sets(pool, scores, sets)]


def _drop_each_member(bases: ParentSets, optional: Bools) -> ParentSets:
    members = np.array([node for node in set(bases.ravel().tolist()) - {-1} if optional[node]], int)
    is_member = (bases[:, :, None] == members).any(axis=1)
    return pad_to_width(
        list_neighbors(bases, members, bases.shape[1], is_member)[0], bases.shape[1]
    )


def select_frequent_sets(frontier: Frontier, visits: Floats, max_sets: int) -> ParentSets:
    """Return up to `max_sets` of the most visited sets that were never expanded."""
    rows = visits.nonzero()[0]
    sets = frontier.pool.sets.take(rows[(-visits[rows]).argsort(kind="stable")], axis=0)
    unexpanded = [
        row
        for row, key in enumerate(hash_parent_sets(sets).tolist())
        if key not in frontier.expanded_tiers
    ]
    return sets.take(unexpanded[:max_sets], axis=0)


def prune_pool(pool: Pool, tie_breakers: TieBreakers) -> None:
    """Drop the sets that a subset dominates, and sort the others best first."""
    weights = pool.log_evidence + pool.log_prior
    starts = np.array([0, len(weights)])
    subtract_edge_penalties(
        weights,
        starts,
        pool.sets,
        tie_breakers.parent_noise,
        tie_breakers.child_noise[pool.child :],
    )
    select_rows(pool, find_nondominated_sets(pool.sets, weights, len(tie_breakers.name_order)))
