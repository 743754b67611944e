"""The best DAG by dynamic programming over subsets of the nodes.

The best DAG on a subset is the best DAG on all but one of its nodes, plus that node's best parents
among the others (Silander and Myllymäki 2006). Only that score is stored for each subset. Subsets
are grouped in blocks with the same high bits, and best parents are recomputed for each block.
"""

from time import monotonic

import numpy as np

from bnppl.structure.search.pruning import CandidateSets, build_no_dag_error
from bnppl.utils.jit import jit
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, Ints, ParentSets

BLOCK_NODES = 12
_BLOCKS_PER_TASK = 16


def optimize_over_subsets(
    candidates: CandidateSets, deadline: float = np.inf, *, progressbar: bool = False
) -> Ints | None:
    """Return each node's row in an optimal DAG, or None if `deadline` passes first."""
    starts, parents, weights, _ = candidates
    node_count = len(starts) - 1
    low_bits = min(node_count, BLOCK_NODES)
    masks = _to_bit_masks(parents)
    scores = np.empty((1 << (node_count - low_bits), 1 << low_bits))

    def fill_task(blocks: Ints) -> int:
        if monotonic() < deadline:
            _fill_blocks(blocks, low_bits, starts, masks, weights, scores)
        return len(blocks)

    blocks = np.arange(len(scores))
    _fill_blocks(blocks[:1], low_bits, starts, masks, weights, scores)
    if node_count > low_bits:
        with create_progress_bar("Searching all DAGs", len(blocks), show=progressbar) as bar:
            for size in range(1, node_count - low_bits + 1):
                layer = blocks[np.bitwise_count(blocks) == size]
                tasks = np.array_split(layer, len(layer) // _BLOCKS_PER_TASK + 1)
                for block_count in map_parallel(fill_task, tasks):
                    bar.update(block_count)
                if monotonic() >= deadline:
                    return None
    if scores[-1, -1] == -np.inf:
        raise build_no_dag_error()
    return _extract_rows(starts, masks, weights, scores.ravel())


@jit
def _to_bit_masks(parents: ParentSets) -> Ints:
    masks = np.empty(len(parents), np.int64)
    for row in range(len(parents)):
        masks[row] = 0
        for parent in parents[row]:
            if parent >= 0:
                masks[row] |= 1 << parent
    return masks


@jit
def _fill_blocks(
    blocks: Ints, low_bits: int, starts: Ints, masks: Ints, weights: Floats, scores: Floats
) -> None:
    size = 1 << low_bits
    best = np.empty((low_bits, size))
    for block in blocks:
        current = scores[block]
        for subset in range(size):
            current[subset] = -np.inf if block or subset else 0.0
        for node in range(low_bits, len(starts) - 1):
            if block >> (node - low_bits) & 1:
                remainder = block ^ 1 << (node - low_bits)
                previous, gains = scores[remainder], best[0]
                _find_best_weights(
                    starts[node], starts[node + 1], masks, weights, remainder, low_bits, gains
                )
                for subset in range(size):
                    current[subset] = max(current[subset], previous[subset] + gains[subset])
        for node in range(low_bits):
            _find_best_weights(
                starts[node], starts[node + 1], masks, weights, block, low_bits, best[node]
            )
        for subset in range(size):
            score = current[subset]
            for node in range(low_bits):
                remainder = subset ^ 1 << node
                if remainder < subset:
                    score = max(score, current[remainder] + best[node, remainder])
            current[subset] = score


@jit
def _find_best_weights(
    start: int, stop: int, masks: Ints, weights: Floats, block: int, low_bits: int, best: Floats
) -> None:
    """For each subset in a block, find the highest weight of a set that lies within it."""
    for subset in range(len(best)):
        best[subset] = -np.inf
    for row in range(start, stop):
        if not masks[row] >> low_bits & ~block:
            subset = masks[row] & (len(best) - 1)
            best[subset] = max(best[subset], weights[row])
    for node in range(low_bits):
        # Unsigned indices skip numba's check for negative ones, so the loop vectorises.
        step = np.uint64(1 << node)
        for first in range(0, len(best), 2 << node):
            for lower in range(np.uint64(first), np.uint64(first) + step):
                best[lower + step] = max(best[lower + step], best[lower])


@jit
def _extract_rows(starts: Ints, masks: Ints, weights: Floats, scores: Floats) -> Ints:
    selected = np.empty(len(starts) - 1, np.int64)
    subset = len(scores) - 1
    while subset:
        max_score, sink, best_row = -np.inf, 0, 0
        for node in range(len(selected)):
            remainder = subset ^ 1 << node
            if remainder < subset:
                for row in range(starts[node], starts[node + 1]):
                    if not masks[row] & ~remainder and scores[remainder] + weights[row] > max_score:
                        max_score, sink, best_row = scores[remainder] + weights[row], node, row
        selected[sink] = best_row
        subset ^= 1 << sink
    return selected
