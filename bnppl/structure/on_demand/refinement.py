"""Selecting the parent sets whose exact scores can change the posterior."""

from dataclasses import dataclass, field, replace

import numpy as np

from bnppl.graphs.parent_sets import list_subsets, pad_to_width, sort_sets
from bnppl.scores.cost import estimate_regression_counts
from bnppl.scores.local import LocalScores, evaluate_batches
from bnppl.scores.term_screening import estimate_pair_gains, estimate_term_gains
from bnppl.structure.on_demand.corrections import (
    Corrections,
    add_exact_scores,
    correct_scores,
    mark_exact_sets,
)
from bnppl.structure.search.hash_set import hash_parent_sets
from bnppl.structure.search.pool import Pool, list_neighbors
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints, ParentSets

_MAX_SINGLE_PARENTS = 3000  # up to this many edges, each has an exact score as a single parent
_MAX_BASES, _MAX_PAIRS = 8, 3
_MIN_TERM_GAIN = 1.0  # nats
_MIN_REQUESTS = 6
_SET_MASS_RATIO = 3  # a set needs an exact score above this multiple of the tolerance


@dataclass(slots=True, eq=False)
class Refinement:
    """The exact scores of all nodes, and the estimated number of regressions that they took."""

    scores: LocalScores
    corrections: list[Corrections]
    regression_count: float = 0.0
    term_gains: dict[tuple[int, int], Floats] = field(default_factory=dict)  # by child and set key

    def get_corrected_scores(self) -> LocalScores:
        """Return cheap scores that follow later corrections."""
        return replace(
            self.scores,
            log_evidence=lambda c, sets: correct_scores(self.corrections[c], self.scores, sets)[0],
            seconds_per_set=np.full(len(self.corrections), 2e-6),
            screening=None,
        )


def initialize_refinement(scores: LocalScores) -> Refinement:
    """Score each node's retained parents, alone and with the likely nonlinear parents."""
    constraints, children = scores.constraints, range(len(scores.constraints.nodes))
    refinement = Refinement(scores, [Corrections(Pool(child)) for child in children])
    is_small = constraints.allowed.sum() <= _MAX_SINGLE_PARENTS

    def list_initial_sets(child: int) -> ParentSets:
        base = np.flatnonzero(constraints.required[:, child]).astype(np.int16)[None]
        options = _list_options(scores, child)
        if not is_small:
            gains = _get_term_gains(refinement, child, base[0])
            options = options[np.argsort(-gains[options])[:_MAX_PAIRS]]
        return _stack_sets([base, list_neighbors(base, options, constraints.max_parents[child])[0]])

    score_requests(refinement, list(map_parallel(list_initial_sets, children)))
    return refinement


def estimate_edge_errors(refinement: Refinement, pool: Pool, masses: Floats) -> Floats:
    """Estimate the error that approximate scores cause in the probability of each parent."""
    return _attribute_errors(refinement, pool, masses)[2]


def select_requests(
    refinement: Refinement, pool: Pool, masses: Floats, allowed: Floats, tolerance: float
) -> ParentSets:
    """Return the sets to score exactly, for no edge's probability to be in error by `tolerance`.

    `masses` are the probabilities of the pool's sets, and `allowed` is each node's probability of
    not being a descendant.
    """
    corrections = refinement.corrections[pool.child]
    rows, errors, edge_errors = _attribute_errors(refinement, pool, masses)
    is_selected = errors.any(axis=1) & (masses[rows] > _SET_MASS_RATIO * tolerance)
    for parent in np.flatnonzero(edge_errors > tolerance):
        contributions = (errors * (pool.sets[rows] == parent)).sum(axis=1)
        order = np.argsort(-contributions)
        # Each score also corrects other sets, so a round removes only a part of the error.
        fraction = min(1 - tolerance / edge_errors[parent], 0.5)
        count = np.searchsorted(contributions[order].cumsum(), fraction * contributions.sum()) + 1
        is_selected[order[:count]] = True
    # In a diffuse posterior no set is probable, and the best is still needed as a core.
    is_selected[:1] = True
    selected = pool.sets[rows[is_selected]][: _MIN_REQUESTS + len(corrections.sets) // 8]
    bases = rows[: np.clip((masses > tolerance).sum(), 1, _MAX_BASES)]
    requests = _stack_sets(
        [
            selected,
            *(
                _propose_nonlinear_sets(
                    refinement, pool, row, np.log(masses[row] * allowed.clip(0.03) / tolerance)
                )
                for row in bases
            ),
        ]
    )
    return requests[~mark_exact_sets(corrections, requests)]


def score_requests(refinement: Refinement, requests: list[ParentSets]) -> list[int]:
    """Score each node's `requests`, and the sets that share their regressions.

    These are the same families with another child, which Markov-equivalent DAGs use, and the
    subsets with one member less. Return the nodes that have new scores.
    """
    scores, constraints = refinement.scores, refinement.scores.constraints
    related = [[sets] for sets in requests]
    for child, sets in enumerate(requests):
        is_reversible = np.append(constraints.allowed[child], False)
        refinement.regression_count += estimate_regression_counts(is_reversible[sets].sum(1)).sum()
        subsets, _, members = list_subsets(sets)
        rotated = sort_sets(np.column_stack([subsets, np.full(len(subsets), child, np.int16)]))
        for member in np.unique(members[is_reversible[members]]):
            related[member].append(_filter_allowed(scores, member, rotated[members == member]))

    batches = []
    for child, parts in enumerate(related):
        sets = _stack_sets(parts)
        sets = _stack_sets([sets, _filter_allowed(scores, child, list_subsets(sets)[0])])
        sets = sets[np.sort(np.unique(hash_parent_sets(sets), return_index=True)[1])]
        if len(sets := sets[~mark_exact_sets(refinement.corrections[child], sets)]):
            batches.append((child, pad_to_width(sets, int((sets >= 0).sum(axis=1).max()))))
    for (child, sets), values in zip(batches, evaluate_batches(scores, batches), strict=True):
        evaluated = replace(scores, log_evidence=lambda *_, values=values: values)
        add_exact_scores(refinement.corrections[child], evaluated, sets)
    return [child for child, _ in batches]


def _attribute_errors(
    refinement: Refinement, pool: Pool, masses: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return rows by decreasing mass, the error of each of their slots, and that of each parent."""
    rows, node_count = np.flatnonzero(masses > 1e-7), len(refinement.corrections)
    rows = rows[np.argsort(-masses[rows], kind="stable")]
    members = pool.sets[rows]
    errors = correct_scores(refinement.corrections[pool.child], refinement.scores, members)[1]
    errors *= masses[rows, None]
    indices = members.ravel() + 1  # the padding comes first
    totals = np.bincount(indices, errors.ravel(), node_count + 1)
    probabilities = np.bincount(indices, np.repeat(masses[rows], members.shape[1]), node_count + 1)
    return rows, errors, (totals * (1 - probabilities))[1:]


def _propose_nonlinear_sets(
    refinement: Refinement, pool: Pool, row: int, log_margins: Floats
) -> ParentSets:
    """Extend a set by the parents that may matter through terms that the screening score lacks.

    A parent matters if its log odds plus its entry in `log_margins` is positive.
    """
    scores, child, base = refinement.scores, pool.child, pool.sets[row][None]
    corrections, members = refinement.corrections[child], base[base >= 0]
    assert scores.screening
    is_new = (child, int(hash_parent_sets(base)[0])) not in refinement.term_gains
    gains = np.maximum(
        _get_term_gains(refinement, child, members),
        corrections.max_increments - corrections.increments,
    )
    options = np.setdiff1d(_list_options(scores, child), members)
    sets, _, added = list_neighbors(
        base, options[gains[options] > _MIN_TERM_GAIN], scores.constraints.max_parents[child]
    )
    log_priorities = gains[added] + log_margins[added]
    if is_new and len(options) > 1 and len(members) + 2 <= scores.constraints.max_parents[child]:
        pair_gains = estimate_pair_gains(scores.screening, child, members)
        if pair_gains.size:
            pairs = options[np.array(np.triu_indices(len(options), 1))]
            totals = pair_gains[*pairs] + log_margins[pairs].min(axis=0)
            best = np.argsort(-totals)[:_MAX_PAIRS]
            extended = np.column_stack([np.tile(members, (len(best), 1)), pairs.T[best]])
            sets = _stack_sets([sets, sort_sets(extended.astype(np.int16))])
            log_priorities = np.append(log_priorities, totals[best])
    log_priorities += correct_scores(corrections, scores, sets)[0] + scores.log_prior(child, sets)
    log_priorities -= pool.log_evidence[row] + pool.log_prior[row]
    is_requested = (log_priorities > 0) & ~mark_exact_sets(corrections, sets)
    return sets[is_requested][np.argsort(-log_priorities[is_requested])[:_MIN_REQUESTS]]


def _get_term_gains(refinement: Refinement, child: int, members: ParentSets) -> Floats:
    key = (child, int(hash_parent_sets(members[None])[0]))
    if key not in refinement.term_gains:
        assert refinement.scores.screening
        gains = estimate_term_gains(refinement.scores.screening, child, members.astype(np.int64))
        refinement.term_gains[key] = gains[: len(refinement.corrections)].astype(np.float32)
    return refinement.term_gains[key]


def _list_options(scores: LocalScores, child: int) -> Ints:
    constraints = scores.constraints
    return np.flatnonzero(constraints.allowed[:, child] & ~constraints.required[:, child])


def _filter_allowed(scores: LocalScores, child: int, sets: ParentSets) -> ParentSets:
    constraints = scores.constraints
    required = np.append(constraints.required[:, child], False)
    is_allowed = (
        np.append(constraints.allowed[:, child], True)[sets].all(axis=1)
        & (required[sets].sum(axis=1) == required.sum())
        & ((sets >= 0).sum(axis=1) <= constraints.max_parents[child])
    )
    return sets.compress(is_allowed, axis=0)


def _stack_sets(parts: list[ParentSets]) -> ParentSets:
    width = max(part.shape[1] for part in parts)
    return np.concatenate([pad_to_width(part, width) for part in parts])
