"""Searching the transitive graphs of a nested effects model.

A hierarchy is a boolean matrix, true where the row's knock-down reaches the column's gene, itself
included. `odds` has dims (effect, gene): the log odds that the gene's knock-down causes the effect.
`unattached` is the proportion of effects attached to no gene; the others attach uniformly.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations

import numpy as np

from bnppl.utils.typing import Bools, Floats, Ints

_BATCH_CELLS = 2**21
_MIN_GAIN = 1e-9
_EM_STEPS = 30
# An edge excludes patterns. Patterns that are truly absent gain this many nats in 1 sample of 24.
_EDGE_BONUS = 1.5


@cache
def enumerate_hierarchies(gene_count: int) -> Ints:
    """Return every hierarchy, with dims (hierarchy, gene): a bitmask of each gene's ancestors.

    >>> [len(enumerate_hierarchies(gene_count)) for gene_count in range(1, 6)]
    [1, 4, 29, 355, 6942]
    """
    if not gene_count:
        return np.zeros((1, 0), dtype=np.int64)
    previous = enumerate_hierarchies(gene_count - 1)
    sets, new_bit = np.arange(2 ** (gene_count - 1)), 1 << (gene_count - 1)
    contains = unpack_sets(sets, gene_count - 1).T
    # The new gene's ancestor and descendant sets must be closed, and the first reach the second.
    has_ancestors = (previous[:, None, :] & ~sets[:, None]) == 0
    is_ancestors = (has_ancestors | ~contains).all(axis=2)
    is_descendants = (((previous[:, None, :] & sets[:, None]) == 0) | contains).all(axis=2)
    common = np.bitwise_and.reduce(np.where(contains, previous[:, None, :], new_bit - 1), axis=2)
    is_compatible = (sets[:, None] & ~common[:, None, :]) == 0
    indices, ancestors, descendants = np.nonzero(
        is_compatible & is_ancestors[:, :, None] & is_descendants[:, None, :]
    )
    return np.column_stack(
        [previous[indices] | contains[descendants] * new_bit, ancestors | new_bit]
    )


def unpack_sets(sets: Ints, gene_count: int) -> Bools:
    """Unpack bitmasks of genes into the columns of a boolean matrix."""
    return np.asarray((sets >> np.arange(gene_count)[:, None]) & 1 == 1)


def compute_log_mean_exp(values: Floats) -> Floats:
    """Return log(mean(exp(values))) along the last axis."""
    maximum = values.max(axis=-1)
    return np.asarray(maximum + np.log(np.exp(values - maximum[..., None]).mean(axis=-1)))


def compute_effect_odds(by_gene: Floats, unattached: float) -> Floats:
    """Return each effect's log odds, marginalised over its attachment to each gene."""
    attached = compute_log_mean_exp(by_gene) + np.log1p(-unattached)
    return np.asarray(np.logaddexp(attached, np.log(unattached)) if unattached else attached)


def compute_log_odds(odds: Floats, hierarchy: Bools, unattached: float = 0) -> float:
    """Return the log evidence of `hierarchy`, relative to the model with no effects."""
    return float(compute_effect_odds(odds @ hierarchy, unattached).sum())


def compute_all_log_odds(odds: Floats, unattached: float = 0) -> Floats:
    """Return `compute_log_odds` for every hierarchy."""
    gene_count = odds.shape[1]
    by_set = unpack_sets(np.arange(2**gene_count), gene_count).T @ odds.T
    sets = enumerate_hierarchies(gene_count)
    maximum = by_set.max(axis=0)
    # Each term is a sum of a few of these weights, so one matrix product computes all terms.
    weights = np.exp(np.maximum(by_set - maximum, -700))
    totals = np.empty(len(sets))
    batch_size = max(1, _BATCH_CELLS // len(odds))
    for start in range(0, len(sets), batch_size):
        batch = sets[start : start + batch_size]
        counts = (batch[:, :, None] == np.arange(2**gene_count)).sum(axis=1, dtype=np.float64)
        counts *= (1 - unattached) / gene_count
        counts[:, 0] = unattached
        terms = counts @ weights
        totals[start : start + batch_size] = np.log(terms).sum(axis=1) + maximum.sum()
        for underflowed in np.flatnonzero((terms < 1e-290).any(axis=1)):
            totals[start + underflowed] = compute_log_odds(
                odds, unpack_sets(batch[underflowed], gene_count), unattached
            )
    return totals


def search_exhaustively(odds: Floats, unattached: float = 0) -> Bools:
    """Return the best hierarchy, breaking ties by the smallest number of edges."""
    gene_count = odds.shape[1]
    sets = enumerate_hierarchies(gene_count)
    totals = compute_all_log_odds(odds, unattached) - _MIN_GAIN * np.bitwise_count(sets).sum(axis=1)
    return unpack_sets(sets[totals.argmax()], gene_count)


@cache
def _get_allowed_patterns(gene_count: int) -> Bools:
    """Mark, for each hierarchy, the gene sets that contain all ancestors of their members."""
    sets = np.arange(2**gene_count)
    has_ancestors = (enumerate_hierarchies(gene_count)[:, None, :] & ~sets[:, None]) == 0
    return np.asarray((has_ancestors | ~unpack_sets(sets, gene_count).T).all(axis=2))


def _fit_subset_hierarchy(odds: Floats) -> Bools:
    """Return the best hierarchy of a small subset of the genes.

    Most effects are attached to other genes, and may have any pattern that the hierarchy allows.
    So the proportion of each pattern is fitted by EM.
    """
    gene_count = odds.shape[1]
    allowed = _get_allowed_patterns(gene_count)
    by_set = odds @ unpack_sets(np.arange(2**gene_count), gene_count)
    weights = np.exp(np.maximum(by_set - by_set.max(axis=1, keepdims=True), -300))
    proportions = allowed / allowed.sum(axis=1, keepdims=True)
    for _ in range(_EM_STEPS):
        proportions *= (1 / (proportions @ weights.T)) @ weights / len(odds)
    sets = enumerate_hierarchies(gene_count)
    scores = np.log(proportions @ weights.T).sum(axis=1) + _EDGE_BONUS * np.bitwise_count(sets).sum(
        axis=1
    )
    return unpack_sets(sets[scores.argmax()], gene_count)


def merge_subset_hierarchies(
    odds: Floats, subset_size: int, on_progress: Callable[[], object]
) -> Bools:
    """Fit every pair or triple of genes separately, and merge the edges with majority support."""
    gene_count = odds.shape[1]
    solve = _fit_subset_hierarchy if subset_size < gene_count else search_exhaustively
    votes, subset_counts = np.zeros((2, gene_count, gene_count))
    for subset in map(list, combinations(range(gene_count), min(subset_size, gene_count))):
        block = np.ix_(subset, subset)
        votes[block] += solve(odds[:, subset])
        subset_counts[block] += 1
        on_progress()
    support = votes / subset_counts
    hierarchy = np.eye(gene_count, dtype=bool)
    # One false edge can imply many, so add an edge only if its implied edges have majority support.
    for flat_index in np.argsort(-support, axis=None, kind="stable")[
        : np.count_nonzero(support > 0.5)
    ]:
        extended = _add_edge_transitively(hierarchy, *divmod(int(flat_index), gene_count))
        if (support[extended & ~hierarchy] - 0.5).sum() > 0:
            hierarchy = extended
    return hierarchy


def _add_edge_transitively(hierarchy: Bools, parent: int, child: int) -> Bools:
    return hierarchy | np.outer(hierarchy[:, parent], hierarchy[child])


def _generate_neighbors(hierarchy: Bools, first: int, second: int) -> Iterator[Bools]:
    """Yield graphs that change the relation between genes `first` and `second`."""
    if not hierarchy[first, second]:
        yield _add_edge_transitively(hierarchy, first, second)
    # Disconnect the component of `first`, or that of `second`, from the genes between the two.
    else:
        between = hierarchy[first] & hierarchy[:, second]
        for gene in (first, second):
            component = hierarchy[gene] & hierarchy[:, gene]
            if not component[first] or not component[second]:
                cut = np.outer(component, between & ~component)
                yield hierarchy & ~(cut if gene == first else cut.T)
    # Move `first` into the component of `second`, directly below it, or directly above it.
    for reaches, reached in ((True, True), (False, True), (True, False)):
        moved = hierarchy.copy()
        component = hierarchy[second] & hierarchy[:, second]
        moved[first] = hierarchy[second] & (reaches | ~component)
        moved[:, first] = hierarchy[:, second] & (reached | ~component)
        moved[first, first] = True
        yield moved


def run_hill_climbing(
    odds: Floats, hierarchy: Bools, unattached: float, on_progress: Callable[[], object]
) -> Bools:
    """Change one relation at a time while the evidence increases."""
    gene_count = odds.shape[1]
    best_score, improved = compute_log_odds(odds, hierarchy, unattached), True
    while improved:
        improved = False
        for first, second in np.argwhere(~np.eye(gene_count, dtype=bool)).tolist():
            for neighbor in _generate_neighbors(hierarchy, first, second):
                if np.array_equal(neighbor, hierarchy) or not _is_transitive(neighbor):
                    continue
                if (score := compute_log_odds(odds, neighbor, unattached)) > best_score + _MIN_GAIN:
                    best_score, hierarchy, improved = score, neighbor, True
                    break
            on_progress()
    return hierarchy


def _is_transitive(hierarchy: Bools) -> bool:
    return np.array_equal(hierarchy.astype(np.float32) @ hierarchy > 0, hierarchy)
