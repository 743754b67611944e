"""Scores of full probability tables, from counts of rows."""

from math import lgamma, log

import numpy as np
from numpy.typing import NDArray

from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets

type Codes = NDArray[np.uint32]

# How the Dirichlet pseudocounts are distributed over a table.
ALL_CONFIGURATIONS, OBSERVED_CONFIGURATIONS, PER_CELL, NO_PRIOR = range(4)

_HISTOGRAM_SIZE = 32
_LANE_COUNT = 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def merge_rows(codes: Codes) -> tuple[Codes, Codes]:
    """Return the distinct rows of `codes`, with dims (column, row), and their frequencies."""
    compact = np.ascontiguousarray(codes.T, dtype=np.min_scalar_type(codes.max(initial=0)))
    row_keys = compact.view(np.dtype((np.void, compact.strides[0]))).ravel()
    _, first_indices, frequencies = np.unique(row_keys, return_index=True, return_counts=True)
    return codes.take(first_indices, axis=1), frequencies.astype(np.uint32)


@jit
def cross_groups(
    groups: Codes, group_count: int, codes: Codes, level_count: int, crossed: Codes
) -> int:
    """Split `groups` by the column `codes` into `crossed`, and return a bound on the new indices.

    The bound is `group_count * level_count` if that is at most twice the row count. Otherwise the
    observed groups are renumbered, so that table size stays linear in the row count.
    """
    row_count = len(groups)
    if group_count * level_count <= 2 * row_count:
        factor = np.uint32(level_count)
        for row in range(row_count):
            crossed[row] = groups[row] * factor + codes[row]
        return group_count * level_count
    bit_count = 2
    while 1 << bit_count < 2 * row_count:
        bit_count += 1
    keys = np.full(1 << bit_count, -1)
    group_ids = np.empty(1 << bit_count, np.uint32)
    distinct_count = 0
    for row in range(row_count):
        key = np.int64(groups[row]) * level_count + np.int64(codes[row])
        slot = np.int64(np.uint64(key) * _HASH_MULTIPLIER >> np.uint64(64 - bit_count))
        while keys[slot] != key and keys[slot] >= 0:
            slot = (slot + 1) & (len(keys) - 1)
        if keys[slot] < 0:
            keys[slot], group_ids[slot] = key, distinct_count
            distinct_count += 1
        crossed[row] = group_ids[slot]
    return distinct_count


@jit_internal
def count_shared_prefix(parent_sets: ParentSets, row: int) -> tuple[int, int]:
    """Return the length of the prefix that set `row` shares with set `row - 1`, and its size."""
    prefix_length = size = 0
    while size < parent_sets.shape[1] and parent_sets[row, size] >= 0:
        if row and prefix_length == size and parent_sets[row, size] == parent_sets[row - 1, size]:
            prefix_length += 1
        size += 1
    return prefix_length, size


@jit
def compute_table_scores(
    codes: Codes,
    frequencies: Codes,
    level_counts: Ints,
    child: int,
    parent_sets: ParentSets,
    prior_kind: int,
    strength: float,
) -> Floats:
    """Score parent sets. `strength` is the pseudocount, or with NO_PRIOR the cost per parameter."""
    row_count, state_count = len(frequencies), level_counts[child]
    groups = np.zeros((parent_sets.shape[1] + 1, row_count), np.uint32)
    sizes = np.full(parent_sets.shape[1] + 1, 1)
    cells = np.empty(row_count, np.uint32)
    cell_counts = np.empty(2 * row_count, np.uint32)
    group_counts = np.empty(2 * row_count, np.uint32)
    scores = np.empty(len(parent_sets))
    for row in range(len(parent_sets)):
        prefix_length, depth = count_shared_prefix(parent_sets, row)
        configuration_count = 1.0
        for slot in range(depth):
            parent = parent_sets[row, slot]
            configuration_count *= level_counts[parent]
            if slot >= prefix_length:
                sizes[slot + 1] = cross_groups(
                    groups[slot], sizes[slot], codes[parent], level_counts[parent], groups[slot + 1]
                )
        size = sizes[depth]
        cell_count = cross_groups(groups[depth], size, codes[child], state_count, cells)
        _count_rows(cells, frequencies, cell_count, cell_counts)
        if cell_count == size * state_count <= 2 * row_count:
            for group in range(size):
                group_counts[group] = 0
                for cell in range(group * state_count, (group + 1) * state_count):
                    group_counts[group] += cell_counts[cell]
        else:
            _count_rows(groups[depth], frequencies, size, group_counts)
        prior = penalty = 0.0
        if prior_kind == ALL_CONFIGURATIONS:
            prior = strength / configuration_count
        elif prior_kind == OBSERVED_CONFIGURATIONS:
            observed_count = 0
            for group in range(size):
                observed_count += group_counts[group] > 0
            prior = strength / observed_count
        elif prior_kind == PER_CELL:
            prior = strength * state_count
        else:
            penalty = strength * configuration_count * (state_count - 1)
        log_score = _sum_terms(cell_counts[:cell_count], prior / state_count) - _sum_terms(
            group_counts[:size], prior
        )
        scores[row] = log_score - penalty
    return scores


@jit_internal
def _count_rows(groups: Codes, frequencies: Codes, size: int, counts: Codes) -> None:
    # Alternate among copies of a small table, to avoid store-to-load dependencies on one cell.
    lane_count = _LANE_COUNT if size * _LANE_COUNT * _LANE_COUNT <= len(counts) else 1
    for cell in range(size * lane_count):
        counts[cell] = 0
    step = np.uint64(size if lane_count > 1 else 0)
    batch_count = len(groups) // _LANE_COUNT
    for batch in range(batch_count):
        for lane in range(_LANE_COUNT):
            row = np.uint64(batch * _LANE_COUNT + lane)
            counts[groups[row] + np.uint64(lane) * step] += frequencies[row]
    for tail_row in range(batch_count * _LANE_COUNT, len(groups)):
        counts[groups[tail_row]] += frequencies[tail_row]
    for lane in range(1, lane_count):
        for cell in range(size):
            counts[cell] += counts[lane * size + cell]


@jit
def _sum_terms(counts: Codes, prior: float) -> float:
    """Sum log(gamma(prior + n) / gamma(prior)) over counts n, or n log n if the prior is 0."""
    total, nonzero_count = 0.0, 0
    histogram = np.zeros(_HISTOGRAM_SIZE, np.uint32)
    for count in counts:
        nonzero_count += count > 0
        if count < _HISTOGRAM_SIZE:
            histogram[count] += 1
        else:
            total += _compute_term(float(count), prior)
    for value in range(1, _HISTOGRAM_SIZE):
        if histogram[value]:
            total += histogram[value] * _compute_term(float(value), prior)
    return total - nonzero_count * lgamma(prior) if prior else total


@jit_internal
def _compute_term(count: float, prior: float) -> float:
    return lgamma(prior + count) if prior else count * log(count)
