"""The candidate parent sets of a search: those that no subset dominates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bnppl.scores.table import ScoreTable
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints, ParentSets

EDGE_PENALTY = 1e-7
"""Each edge costs 1 to 2 times this many nats, which exceeds rounding error and breaks ties."""


class CandidateSets(NamedTuple):
    """The sets of node `i` are `starts[i]:starts[i + 1]`. `rows` indexes the score table."""

    starts: Ints
    parents: ParentSets
    weights: Floats
    rows: Ints


@dataclass(frozen=True, slots=True, eq=False)
class TieBreakers:
    """Random numbers for each node, assigned in name order so that column order has no effect."""

    name_order: Ints
    parent_noise: Floats
    child_noise: Floats


def draw_tie_breakers(nodes: tuple[str, ...], rng: np.random.Generator) -> TieBreakers:
    """Draw the random numbers that break ties between equivalent DAGs."""
    name_order = np.array(sorted(range(len(nodes)), key=nodes.__getitem__))
    uniforms = np.empty((2, len(nodes)))
    uniforms[:, name_order] = rng.random((2, len(nodes)))
    return TieBreakers(name_order, uniforms[0], uniforms[1])


def build_no_dag_error() -> InputError:
    """Return the error for scores that admit no DAG."""
    return InputError(
        "No DAG has a finite score: every combination of the possible parent sets has a cycle or "
        "leaves a node without a set. Add smaller parent sets, or retain fewer edges."
    )


def get_all_candidates(table: ScoreTable, tie_breakers: TieBreakers) -> CandidateSets:
    """Return every row of `table` as a candidate, without pruning."""
    weights = table.log_evidence + table.log_prior
    # Copies are writable like all other candidates, so numba compiles each kernel once.
    starts, parents = table.starts.copy(), table.parents.copy()
    subtract_edge_penalties(
        weights, starts, parents, tie_breakers.parent_noise, tie_breakers.child_noise
    )
    return CandidateSets(starts, parents, weights, np.arange(len(weights)))


def prune_candidates(table: ScoreTable, tie_breakers: TieBreakers) -> CandidateSets:
    """Return the sets that can be part of an optimal DAG, each node's best first."""
    starts, parents, weights, _ = get_all_candidates(table, tie_breakers)

    def prune_node(child: int) -> Ints:
        node_rows = slice(starts[child], starts[child + 1])
        return int(node_rows.start) + find_nondominated_sets(
            parents[node_rows], weights[node_rows], len(table.nodes)
        )

    retained_rows = list(map_parallel(prune_node, range(len(table.nodes))))
    rows = np.concatenate(retained_rows)
    return CandidateSets(
        np.cumsum([0, *map(len, retained_rows)]), parents[rows], weights[rows], rows
    )


def find_nondominated_sets(sets: ParentSets, weights: Floats, node_count: int) -> Ints:
    """Return the rows with a finite weight that no subset dominates, best first.

    >>> sets = np.array([[-1, -1], [0, -1], [1, -1], [0, 1]], dtype=np.int16)
    >>> find_nondominated_sets(sets, np.array([-9.0, -5.0, -10.0, -6.0]), 3).tolist()
    [1, 0]
    """
    rows = _filter_by_empty_set(sets, weights)
    rows = rows[np.argsort(-weights[rows])]
    return rows[: _drop_supersets(rows, sets, node_count)]


@jit
def subtract_edge_penalties(
    weights: Floats, starts: Ints, parents: ParentSets, parent_noise: Floats, child_noise: Floats
) -> None:
    """Subtract the penalties of its edges from the weight of each set, in place."""
    for child in range(len(starts) - 1):
        for row in range(starts[child], starts[child + 1]):
            penalty = 0.0
            for parent in parents[row]:
                if parent >= 0:
                    penalty += 1 + parent_noise[parent] * child_noise[child]
            weights[row] -= EDGE_PENALTY * penalty


@jit
def _filter_by_empty_set(sets: ParentSets, weights: Floats) -> Ints:
    min_weight = np.finfo(np.float64).min
    for row in range(len(sets)):
        if not sets.shape[1] or sets[row, 0] < 0:
            min_weight = max(min_weight, weights[row])
    rows, row_count = np.empty(len(sets), np.int64), 0
    for row in range(len(sets)):
        rows[row_count] = row
        row_count += weights[row] >= min_weight
    return rows[:row_count]


@jit
def _drop_supersets(rows: Ints, sets: ParentSets, node_count: int) -> int:
    """Move the rows that no subset precedes to the front of `rows`, and return their count."""
    # The retained sets form a trie, in which 0 is the root and also means "none". The root has too
    # many children to scan, so `root_child` indexes them by member.
    capacity = len(rows) * sets.shape[1] + 1
    member = np.empty(capacity, np.int32)
    first_child = np.empty(capacity, np.int32)
    next_sibling = np.empty(capacity, np.int32)
    is_terminal = np.empty(capacity, np.int32)
    stack = np.empty(capacity, np.int32)
    last_row, root_child = np.full(node_count, -1), np.full(node_count, 0)
    is_terminal[0] = 0
    trie_size, retained_count = 1, 0
    for row in rows:
        depth, dominated = 0, is_terminal[0]
        for slot in range(sets.shape[1]):
            parent = sets[row, slot]
            if parent >= 0:
                last_row[parent], stack[depth] = row, root_child[parent]
                depth += root_child[parent] > 0
                dominated |= is_terminal[root_child[parent]]
        while depth and not dominated:
            depth -= 1
            branch = first_child[stack[depth]]
            while branch and not dominated:
                if last_row[member[branch]] == row:
                    dominated = is_terminal[branch]
                    stack[depth] = branch
                    depth += 1
                branch = next_sibling[branch]
        if dominated:
            continue
        rows[retained_count] = row
        retained_count += 1
        trie_node = 0
        for parent in sets[row]:
            if parent < 0:
                break
            branch = first_child[trie_node] if trie_node else root_child[parent]
            while branch and member[branch] != parent:
                branch = next_sibling[branch]
            if not branch:
                branch = trie_size
                trie_size += 1
                member[branch], first_child[branch], is_terminal[branch] = parent, 0, 0
                if trie_node:
                    next_sibling[branch], first_child[trie_node] = first_child[trie_node], branch
                else:
                    root_child[parent] = branch
            trie_node = branch
        is_terminal[trie_node] = 1
    return retained_count
