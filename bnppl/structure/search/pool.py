"""The parent sets of one node that have been scored so far, when there is no full table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bnppl.graphs.parent_sets import pad_to_width
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.search.hash_set import HashSet, create_hash_set, hash_parent_sets, insert_keys
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets


@dataclass(slots=True, eq=False)
class Pool:
    """`scored_keys` contains the key of every scored set, even if its row was dropped since."""

    child: int
    sets: ParentSets = field(default_factory=lambda: np.empty((0, 0), np.int16))
    log_evidence: Floats = field(default_factory=lambda: np.empty(0))
    log_prior: Floats = field(default_factory=lambda: np.empty(0))
    scored_keys: HashSet = field(default_factory=create_hash_set)

    @property
    def scored_count(self) -> int:
        return int(self.scored_keys[-1])


def add_sets(pool: Pool, scores: LocalScores, sets: ParentSets, max_new: int | None = None) -> Ints:
    """Score and append up to `max_new` of `sets` that are new, and return their indices."""
    pool.scored_keys, rows = insert_keys(
        pool.scored_keys, hash_parent_sets(sets), len(sets) if max_new is None else max_new
    )
    if len(rows):
        new_sets, width = sets.take(rows, axis=0), max(sets.shape[1], pool.sets.shape[1])
        evidence = scores.log_evidence(pool.child, new_sets)
        pool.log_evidence = np.concatenate([pool.log_evidence, evidence])
        pool.log_prior = np.concatenate([pool.log_prior, scores.log_prior(pool.child, new_sets)])
        pool.sets = np.concatenate([pad_to_width(pool.sets, width), pad_to_width(new_sets, width)])
    return rows


def find_rows(pool: Pool, sets: ParentSets) -> Ints:
    """Return the rows of `sets`, which must all be in `pool`."""
    keys = hash_parent_sets(pool.sets)
    order = np.argsort(keys)
    return order[np.searchsorted(keys[order], hash_parent_sets(sets))]


def select_rows(pool: Pool, rows: Ints) -> None:
    """Permanently drop all rows of `pool` except `rows`."""
    pool.sets = pool.sets.take(rows, axis=0)
    pool.log_evidence, pool.log_prior = pool.log_evidence[rows], pool.log_prior[rows]


def join_pools(nodes: tuple[str, ...], pools: Sequence[Pool]) -> ScoreTable:
    """Concatenate the pools of all nodes into a score table."""
    width = max(pool.sets.shape[1] for pool in pools)
    return ScoreTable(
        nodes,
        np.cumsum([0, *(len(pool.sets) for pool in pools)]),
        np.concatenate([pad_to_width(pool.sets, width) for pool in pools]),
        np.concatenate([pool.log_evidence for pool in pools]),
        np.concatenate([pool.log_prior for pool in pools]),
    )


def list_neighbors(
    bases: ParentSets, options: Ints, max_size: int, requested: Bools | None = None
) -> tuple[ParentSets, Ints, Ints]:
    """List each base with each option added, or dropped if a member, up to `max_size` members.

    `requested`, with dims (base, option), filters them. Also return each row's base and option.

    >>> sets, _, _ = list_neighbors(np.array([[1]], dtype=np.int16), np.arange(3), 2)
    >>> sets.tolist()
    [[0, 1], [-1, -1], [1, 2]]
    """
    requested = np.ones((len(bases), len(options)), bool) if requested is None else requested
    return _build_neighbors(bases, options, max_size, np.ascontiguousarray(requested))


@jit
def _build_neighbors(
    bases: ParentSets, options: Ints, max_size: int, requested: Bools
) -> tuple[ParentSets, Ints, Ints]:
    sizes, width, capacity = np.full(len(bases), 0), 0, 0
    for base in range(len(bases)):
        for slot in range(bases.shape[1]):
            sizes[base] += bases[base, slot] >= 0
        for option in range(len(options)):
            capacity += requested[base, option]
        width = min(max(width, sizes[base] + 1), max_size)
    sets = np.full((capacity, width), -1, np.int16)
    origins, toggled, set_count = np.empty(capacity, np.int64), np.empty(capacity, np.int64), 0
    for base, size in enumerate(sizes):
        for option, node in enumerate(options):
            if not requested[base, option]:
                continue
            split = 0
            while split < size and bases[base, split] < node:
                split += 1
            is_member = split < size and bases[base, split] == node
            if not is_member and size == max_size:
                continue
            for slot in range(split):
                sets[set_count, slot] = bases[base, slot]
            if is_member:
                for slot in range(split + 1, size):
                    sets[set_count, slot - 1] = bases[base, slot]
            else:
                sets[set_count, split] = node
                for slot in range(split, size):
                    sets[set_count, slot + 1] = bases[base, slot]
            origins[set_count], toggled[set_count] = base, node
            set_count += 1
    return sets[:set_count], origins[:set_count], toggled[:set_count]
