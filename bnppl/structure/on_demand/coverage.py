"""Extending one node's pool until the omitted sets have little posterior mass."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from bnppl.scores.local import LocalScores
from bnppl.structure.on_demand.masses import Pilot, estimate_set_masses, mark_non_descendants
from bnppl.structure.search.hash_set import contains_keys, hash_parent_sets
from bnppl.structure.search.pool import Pool, add_sets, find_rows, list_neighbors
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

# Every node is tried as an additional parent of a set that is this probable.
_MIN_TOP_MASS, _MAX_TOP_SETS = 0.04, 5
# The minimum probability that a descendant can be added, or a parent dropped, so that the chains
# get the sets for reversing an edge.
_REVERSAL_PROBABILITY = 0.03
_PROBE_COUNT = 200
# At each level, sets that are predicted to be this many times less probable are scored too.
_FIRST_THRESHOLD, _LEVEL_RATIO = 3e-3, 2.5
_TASK_SECONDS = 0.7


@dataclass(slots=True, eq=False)
class CoverageState:
    """A node's pool, and estimates for the sets outside it.

    `masses` contains the probabilities of the sets in the pool.
    `odds[0, i]` and `odds[1, i]` are the factors, at most 1, by which adding and dropping node `i`
    change the weight of a typical set. `omitted[i]` is the predicted probability of the unscored
    sets that differ from a scored one by that node. A set that can be reached in several ways
    counts in each.
    """

    pool: Pool
    options: Ints
    odds: Floats = field(init=False)
    masses: Floats = field(init=False)
    omitted: Floats = field(default_factory=lambda: np.zeros(0))
    level: int = 0


def update_coverage(coverage: CoverageState, scores: LocalScores, pilot: Pilot) -> Bools:
    """Update `masses`, `odds` and `omitted` of `coverage`. Return the mask of non-descendants."""
    pool, options = coverage.pool, coverage.options
    max_parents = scores.constraints.max_parents[pool.child]
    allowed = mark_non_descendants(pilot.parents, pilot.orders, pool.child)
    masses = estimate_set_masses(pool.sets, pool.log_evidence + pool.log_prior, allowed)
    top_rows = np.argsort(-masses)[: np.clip((masses > _MIN_TOP_MASS).sum(), 1, _MAX_TOP_SETS)]
    coverage.odds = _measure_odds(coverage, scores, top_rows, masses[top_rows])
    if len(masses) < len(pool.sets):
        masses = estimate_set_masses(pool.sets, pool.log_evidence + pool.log_prior, allowed)
    coverage.masses = masses
    probes = np.searchsorted(masses.cumsum(), np.arange(0.5, _PROBE_COUNT) / _PROBE_COUNT)
    probes, counts = np.unique(probes, return_counts=True)
    sets, origins, toggled = list_neighbors(pool.sets[probes], options, max_parents)
    unscored = ~contains_keys(hash_parent_sets(sets), pool.scored_keys)
    odds = coverage.odds[_mark_deletions(pool.sets[probes[origins]], toggled), toggled]
    probabilities = np.bincount(
        toggled, unscored * odds * counts[origins] / _PROBE_COUNT, len(allowed)
    )
    coverage.omitted = probabilities * allowed.mean(axis=1)
    return allowed


def compute_omitted_mass(coverage: CoverageState) -> float:
    """Return the total omitted mass, or 15 times the maximum for one edge if that is larger."""
    return float(max(coverage.omitted.sum(), 15 * coverage.omitted.max(initial=0)))


def extend_pool(
    coverage: CoverageState, scores: LocalScores, pilot: Pilot, tolerance: float, max_level: int
) -> bool:
    """Score the next most probable sets if the omitted mass exceeds `tolerance`; True if so."""
    pool, options = coverage.pool, coverage.options
    if coverage.level >= max_level:
        return False
    allowed = update_coverage(coverage, scores, pilot)
    if compute_omitted_mass(coverage) <= tolerance:
        return False
    threshold = _FIRST_THRESHOLD / _LEVEL_RATIO**coverage.level
    rows = np.flatnonzero(coverage.masses > threshold)
    bases = pool.sets[rows]
    odds = np.zeros((len(rows), len(allowed) + 1))
    odds[:, :-1] = coverage.odds[0] * np.maximum(allowed.mean(axis=1), _REVERSAL_PROBABILITY)
    odds[np.arange(len(rows))[:, None], bases] = np.append(coverage.odds[1], 0).clip(
        _REVERSAL_PROBABILITY
    )[bases]
    requested = odds[:, options] * coverage.masses[rows, None] > threshold
    sets, _, _ = list_neighbors(
        bases, options, scores.constraints.max_parents[pool.child], requested
    )
    max_new = min(
        len(pool.sets) // 2 + len(options), ceil(_TASK_SECONDS / scores.seconds_per_set[pool.child])
    )
    new_count = len(add_sets(pool, scores, sets, max_new))
    # Many new sets may have likely neighbours of their own.
    coverage.level += new_count < max_new and 2 * new_count <= len(sets)
    return True


def _measure_odds(
    coverage: CoverageState, scores: LocalScores, top_rows: Ints, masses: Floats
) -> Floats:
    """Score all neighbours of `top_rows`, and average the effect of each option."""
    pool, node_count = coverage.pool, len(scores.constraints.nodes)
    max_parents = scores.constraints.max_parents[pool.child]
    sets, origins, toggled = list_neighbors(pool.sets[top_rows], coverage.options, max_parents)
    add_sets(pool, scores, sets)
    weights = pool.log_evidence + pool.log_prior
    changes = weights[find_rows(pool, sets)] - weights[top_rows[origins]]
    deletions = _mark_deletions(pool.sets[top_rows[origins]], toggled)
    totals, denominators = np.zeros((2, 2, node_count))
    for direction, gains in ((deletions, changes), (1 - deletions, -changes)):
        np.add.at(totals, (direction, toggled), masses[origins] * np.exp(np.minimum(gains, 0)))
        np.add.at(denominators, (direction, toggled), masses[origins])
    # If the top sets are at max_parents, the odds are unknown and are set to their maximum, 1.
    return np.divide(totals, denominators, out=np.ones_like(denominators), where=denominators > 0)


def _mark_deletions(bases: ParentSets, toggled: Ints) -> Ints:
    """Return 1 where the toggled node is a member of its base, and 0 where it is added."""
    return np.asarray((bases == toggled[:, None]).any(axis=1), dtype=np.int64)
