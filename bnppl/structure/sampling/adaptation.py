"""Adaptation of the proposal: the weights of links, block sizes and inclusion probabilities."""

import numpy as np

from bnppl.structure.diagnostics import Diagnostics
from bnppl.structure.sampling.mode_jumps import NO_MODE_JUMPS
from bnppl.structure.sampling.moves import ProposalConfig
from bnppl.structure.sampling.parent_set_index import (
    INCLUSION_SCALE,
    HashedSets,
    Links,
    Target,
    build_target,
    compute_min_weights,
)
from bnppl.utils.typing import Floats, Ints

_MIN_BLOCK_SIZE = 4
MAX_BLOCK_SIZE = 14
# Each block size gets this fraction of the time of the size below.
SMALL_BLOCK_DECAY, LARGE_BLOCK_DECAY = 0.2, 0.85
_INITIAL_WEIGHT_FACTOR = 0.2
# An adapted subsample has the sets drawn this often, and about this many others for each node.
_MIN_VISIT_RATE = 0.002
_EXTRA_SET_COUNT = 20


def estimate_block_cost(target: Target, links: Links, size: Ints | int) -> Floats:
    """Estimate the nanoseconds of a block move, from the table alone so that seeds reproduce."""
    n = len(links.starts) - 1
    per_node = 150 + (5 * target.inclusion[-1] / INCLUSION_SCALE + 12 * len(links.destination)) / n
    return np.asarray(2.5 * 3.0**size + 1.2 * size**2 * 2.0**size + size * per_node + n)


def estimate_sweep_cost(target: Target, links: Links) -> float:
    """Return the time for a sweep's block moves: that of one small block for each node."""
    n = len(links.starts) - 1
    return n * float(estimate_block_cost(target, links, min(n, _MIN_BLOCK_SIZE)))


def build_proposal(
    target: Target, links: Links, decay: float, max_size: int = MAX_BLOCK_SIZE
) -> ProposalConfig:
    n = len(links.starts) - 1
    sizes = np.arange(min(n, _MIN_BLOCK_SIZE), min(n, max_size) + 1)
    time_fractions = decay**sizes / (decay**sizes).sum()
    counts = (
        time_fractions
        * estimate_sweep_cost(target, links)
        / estimate_block_cost(target, links, sizes)
    )
    cumulative = np.append(np.zeros(sizes[0]), counts.cumsum() / counts.sum())
    move_count = max(1, round(counts.sum()))
    return ProposalConfig(
        target, links, move_count, cumulative, estimate_sweep_cost(target, links), NO_MODE_JUMPS
    )


def adapt_edge_weights(initial_links: Links, links: Links, diagnostics: Diagnostics) -> Links:
    """Increase the proposal weights of links that were drawn, most of all those that mix slowly.

    If chains are in different modes, blocks then cover only the nodes on which they differ.
    """
    n = len(links.starts) - 1
    codes = links.source * n + links.destination
    forward = np.searchsorted(codes, diagnostics.parent * n + diagnostics.child)
    backward = np.searchsorted(codes, diagnostics.child * n + diagnostics.parent)

    def sum_by_link(values: Floats) -> Floats:
        return np.bincount(np.append(forward, backward), np.tile(values, 2), len(codes))

    min_weights = compute_min_weights(links.starts, links.source, links.destination)
    base_weights = (
        sum_by_link(diagnostics.probability)
        + _INITIAL_WEIGHT_FACTOR * initial_links.weights
        + min_weights
    )
    iid_variance = diagnostics.probability * (1 - diagnostics.probability) / diagnostics.draw_count
    slow_weights = links.weights * sum_by_link(np.maximum(diagnostics.mcse**2 - iid_variance, 0))
    target_weights = base_weights + slow_weights * base_weights.sum() / (slow_weights.sum() or 1)
    # The old weights make up a third, so that a link that now mixes well continues to.
    weights = target_weights + links.weights * target_weights.sum() / (2 * links.weights.sum() or 1)
    return links._replace(weights=weights, cumulative=weights.cumsum())


def adapt_inclusion_probabilities(sets: HashedSets, target: Target, visits: Floats) -> Target:
    """Reduce the subsamples to the sets that chains have visited, and a few of the others."""
    totals = np.diff(target.inclusion[sets.starts]) / INCLUSION_SCALE
    scale = np.repeat(np.minimum(_EXTRA_SET_COUNT / totals, 1), np.diff(sets.starts))
    previous = np.diff(target.inclusion)
    inclusion = np.clip(
        previous * scale + visits * (INCLUSION_SCALE / _MIN_VISIT_RATE), 1, previous
    ).astype(np.int64)
    return build_target(sets, np.append(0, inclusion.cumsum()), 1.0)
