"""A score table indexed for MCMC: sets by hash key, and the links that moves are proposed on."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling.initialization import compute_relative_scores
from bnppl.structure.sampling.subset_sums import NO_REFCOUNT, Weights, convert_log_weights
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints, ParentSets

type Members = NDArray[np.uint16]
"""Parent sets as rows, padded with the number of nodes so that the padding can index."""

INCLUSION_SCALE = 2**20
"""The fixed-point value of an inclusion probability of 1. Integers keep the probabilities exact."""

# A set is in every subsample if its weight is above this fraction of its best subset's.
_INCLUSION_THRESHOLD = 0.5
# The total proposal weight of a node's unlikely links. A certain link has a weight of 1 or 2.
_MIN_NODE_WEIGHT = 0.3


class HashedSets(NamedTuple):
    """The rows of a table. A set's key is the sum of the codes of its parents and its child."""

    starts: Ints
    members: Members
    scores: Floats
    parent_codes: Ints
    keys: Ints
    buckets: Ints


class Target(NamedTuple):
    """The posterior to the power `beta`, and each set's probability of inclusion in a subsample.

    That of row `r` is `inclusion[r + 1] - inclusion[r]`. `weights` are divided by it.
    """

    beta: float
    inclusion: Ints
    weights: Weights


class Links(NamedTuple):
    """The pairs that an edge may join, in both directions, sorted by `source`.

    `weights` is symmetric, and is proportional to how often a move proposes the pair.
    """

    starts: Ints
    source: Ints
    destination: Ints
    weights: Floats
    cumulative: Floats


def index_table(table: ScoreTable) -> tuple[HashedSets, Target, Links]:
    """Index `table`, and derive initial proposal weights of the links from its scores."""
    n = len(table.nodes)
    members = np.minimum(table.parents.view(np.uint16), n, order="C")
    scores = compute_relative_scores(table)
    parent_codes, child_codes = _generate_codes(n)
    buckets = np.full(2 << len(table).bit_length(), -1)
    keys = np.empty(len(table), np.int64)
    sets = HashedSets(table.starts.astype(np.int64), members, scores, parent_codes, keys, buckets)
    _hash_sets(sets, child_codes)

    # A subset closes no cycle that its superset does not, so this ratio bounds a set's posterior.
    best_subset = scores.copy()
    _find_best_subsets(sets, best_subset)
    probability = np.minimum(np.exp(scores - best_subset) / _INCLUSION_THRESHOLD, 1)
    inclusion = np.zeros(len(table) + 1, np.int64)
    np.cumsum((probability * (INCLUSION_SCALE - 1)).astype(np.int64) + 1, out=inclusion[1:])

    link_weights = np.zeros((n, n + 1), np.float32)
    _score_parents(sets, link_weights)
    link_weights = link_weights[:, :n] + link_weights[:, :n].T
    source, destination = np.ascontiguousarray(link_weights.nonzero())
    starts = np.searchsorted(source, np.arange(n + 1))
    weights = link_weights[source, destination] + compute_min_weights(starts, source, destination)
    return (
        sets,
        build_target(sets, inclusion, 1.0),
        Links(starts, source, destination, weights, weights.cumsum()),
    )


def find_rows(sets: HashedSets, parents: ParentSets) -> Ints:
    """Return the row of each node's parents, or -1."""
    parent_codes, child_codes = _generate_codes(len(sets.starts) - 1)
    keys = child_codes[:-1] + parent_codes[parents].sum(axis=1)
    rows = np.empty_like(keys)
    _find_rows(sets, keys, rows)
    return rows


def compute_min_weights(starts: Ints, source: Ints, destination: Ints) -> Floats:
    """Return the minimum proposal weight of each link, however improbable it is."""
    degree = np.diff(starts)
    return _MIN_NODE_WEIGHT / np.minimum(degree[source], degree[destination])


def build_target(sets: HashedSets, inclusion: Ints, beta: float) -> Target:
    log_weights = beta * sets.scores - np.log(np.diff(inclusion))
    return Target(beta, inclusion, convert_log_weights(log_weights))


@lru_cache(maxsize=1)
def _generate_codes(n: int) -> tuple[Ints, Ints]:
    codes = np.random.default_rng(0).integers(-(2**63), 2**63, (2, n + 1))
    codes[:, n] = 0
    return codes[0], codes[1]


@jit(**NO_REFCOUNT, forceinline=True)
def _find_bucket(sets: HashedSets, key: int) -> int:
    mask = len(sets.buckets) - 1
    index = key & mask
    while sets.buckets[index] >= 0 and sets.keys[sets.buckets[index]] != key:
        index = (index + 1) & mask
    return index


@jit(**NO_REFCOUNT, forceinline=True)
def find_row(sets: HashedSets, key: int) -> int:
    """Return the row of the set with `key`, or -1."""
    return int(sets.buckets[_find_bucket(sets, key)])


@jit(**NO_REFCOUNT)
def _find_rows(sets: HashedSets, keys: Ints, rows: Ints) -> None:
    for index in range(len(keys)):
        rows[index] = find_row(sets, keys[index])


@jit(**NO_REFCOUNT)
def _hash_sets(sets: HashedSets, child_codes: Ints) -> None:
    for child in range(len(sets.starts) - 1):
        for row in range(sets.starts[child], sets.starts[child + 1]):
            key = child_codes[child]
            for slot in range(sets.members.shape[1]):
                key += sets.parent_codes[sets.members[row, slot]]
            sets.keys[row] = key
            sets.buckets[_find_bucket(sets, key)] = row


@jit(**NO_REFCOUNT)
def _find_best_subsets(sets: HashedSets, best: Floats) -> None:
    n, width = len(sets.starts) - 1, sets.members.shape[1]
    for child in range(n):
        for size in range(1, width + 1):
            for row in range(sets.starts[child], sets.starts[child + 1]):
                if sets.members[row, size - 1] == n or (
                    size < width and sets.members[row, size] < n
                ):
                    continue
                for slot in range(size):
                    code = sets.parent_codes[sets.members[row, slot]]
                    subset = find_row(sets, sets.keys[row] - code)
                    if subset >= 0:
                        best[row] = max(best[row], best[subset])


@jit(**NO_REFCOUNT)
def _score_parents(sets: HashedSets, link_weights: NDArray[np.float32]) -> None:
    """Set `link_weights[child, parent]` to the weight of the best set with that edge, above 0."""
    for child in range(len(link_weights)):
        for row in range(sets.starts[child], sets.starts[child + 1]):
            weight = np.exp(max(sets.scores[row], -30.0))
            for slot in range(sets.members.shape[1]):
                parent = sets.members[row, slot]
                link_weights[child, parent] = max(link_weights[child, parent], weight)
