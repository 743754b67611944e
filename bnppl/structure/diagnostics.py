"""Split r_hat, effective sample size and Monte Carlo error of every edge in chains of DAGs.

Rank normalization has no effect on binary values, so the results match ArviZ, which is too slow to
run on every edge while sampling. Traces are packed into bits, and autocovariances are bit counts.

References
----------
Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and
localization: an improved R-hat for assessing convergence of MCMC, Bayesian Analysis 16.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets

type Bits = NDArray[np.uint64]

MIN_DRAWS = 8

# The stride between pairs of lags grows by 1 after each this many, or stuck chains would take
# quadratic time.
_PAIRS_PER_STRIDE = 4096
_LP_DECIMALS = 6  # equivalent DAGs differ in lp by rounding error


@dataclass(frozen=True, slots=True, eq=False)
class Diagnostics:
    """Statistics for each edge that occurs in any draw. `draw_count` is the total of all chains.

    `second_half_probabilities` has dims (chain, edge). A constant has an `mcse` of 0 and an
    `r_hat` of 1. Chains that are stuck in different states have an infinite `r_hat`.
    """

    parent: Ints
    child: Ints
    probability: Floats
    second_half_probabilities: Floats
    mcse: Floats
    ess: Floats
    r_hat: Floats
    lp_r_hat: float
    draw_count: int

    @property
    def max_mcse(self) -> float:
        return float(self.mcse.max(initial=0))

    @property
    def max_r_hat(self) -> float:
        return float(self.r_hat.max(initial=self.lp_r_hat))


def compute_diagnostics(parents: ParentSets, lp: Floats | None = None) -> Diagnostics:
    """Diagnose `parents`, with dims (chain, draw, node, slot) and at least `MIN_DRAWS` draws."""
    chain_count, draw_count, node_count, _ = parents.shape
    parents, length = np.require(parents, np.int16, ("C", "W")), draw_count // 2
    buffer = np.zeros((node_count, 2 * chain_count, length // 64 + 2), np.uint64)
    columns = []
    for child in range(node_count):
        counts = np.zeros(node_count, np.int64)
        _pack_traces(parents, child, buffer, counts)
        parent = counts.nonzero()[0]
        traces, buffer[parent] = buffer[parent], 0
        means = np.bitwise_count(traces).sum(axis=2) / length
        within, pooled = _pool_variances(means, means * (1 - means), length)
        times = np.ones(len(parent))
        _integrate_autocorrelations(traces, length, means, within, pooled, times)
        r_hat = _compute_r_hat(within, pooled)
        columns.append((parent, np.full_like(parent, child), counts[parent], means, times, r_hat))
    parent, children, counts, means, times, r_hat = map(np.concatenate, zip(*columns, strict=True))
    total, split_total = chain_count * draw_count, chain_count * 2 * length
    probability, ess = counts / total, split_total / np.maximum(times, 1 / np.log10(split_total))
    mcse = np.sqrt(probability * (1 - probability) / ess)
    lp_r_hat = 1.0 if lp is None else _compute_lp_r_hat(lp)
    return Diagnostics(
        parent, children, probability, means[:, 1::2].T, mcse, ess, r_hat, lp_r_hat, total
    )


def _compute_lp_r_hat(lp: Floats) -> float:
    length, lp = lp.shape[1] // 2, (lp - lp[0, 0]).round(_LP_DECIMALS)
    halves = np.concatenate([lp[:, :length], lp[:, -length:]])
    return float(_compute_r_hat(*_pool_variances(halves.mean(axis=1), halves.var(axis=1), length)))


def _pool_variances(means: Floats, variances: Floats, length: int) -> tuple[Floats, Floats]:
    """Return the within-chain and pooled variances. The last axis is the half chain."""
    variance = variances.mean(axis=-1)
    return variance * length / (length - 1), variance + means.var(axis=-1, ddof=1)


def _compute_r_hat(within: Floats, pooled: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(pooled == 0, 1, np.sqrt(pooled / within))


@jit
def _pack_traces(parents: ParentSets, child: int, traces: Bits, counts: Ints) -> None:
    """Set `traces`, with dims (parent, half chain, word). The halves omit a middle draw."""
    chain_count, draw_count, _, width = parents.shape
    length = draw_count // 2
    for chain in range(chain_count):
        for draw in range(draw_count):
            is_second = draw >= draw_count - length
            index = draw - is_second * (draw_count - length)
            bit = np.uint64(index < length) << np.uint64(index & 63)
            for slot in range(width):
                parent = parents[chain, draw, child, slot]
                if parent >= 0:
                    counts[parent] += 1
                    traces[parent, 2 * chain + is_second, index >> 6] |= bit


@jit
def _integrate_autocorrelations(
    traces: Bits, length: int, means: Floats, within: Floats, pooled: Floats, times: Floats
) -> None:
    """Set the autocorrelation `times`, by Geyer's initial monotone sequence estimator."""
    last_pair = (length - 1) // 2 - 1
    for edge in range(len(traces)):
        pair, total, pair_sum = 0, 0.0, np.inf
        while pooled[edge] > 0:
            even = _compute_autocovariance(traces[edge], length, means[edge], 2 * pair)
            odd = _compute_autocovariance(traces[edge], length, means[edge], 2 * pair + 1)
            even = 1 - (within[edge] - even) / pooled[edge] if pair else 1.0
            pair_sum = min(pair_sum, even + 1 - (within[edge] - odd) / pooled[edge])
            if pair_sum <= 0 or pair == last_pair:
                times[edge] = 2 * total - 1 + max(even, 0.0)
                break
            stride = min(1 + pair // _PAIRS_PER_STRIDE, last_pair - pair)
            pair, total = pair + stride, total + stride * pair_sum


@jit_internal
def _compute_autocovariance(halves: Bits, length: int, means: Floats, lag: int) -> float:
    """Return the autocovariance at `lag`, averaged over half chains."""
    overlap, offset, shift, total = length - lag, lag >> 6, np.uint64(lag & 63), 0.0
    for half in range(len(halves)):
        product_sum, value_sum = 0, 0
        for word in range((overlap + 63) >> 6):
            early = halves[half, word] & ~np.uint64(0) >> np.uint64(
                max(64 * word + 64 - overlap, 0)
            )
            carry = halves[half, word + offset + 1] << np.uint64(1) << np.uint64(63) - shift
            late = halves[half, word + offset] >> shift | carry
            product_sum += _count_bits(early & late)
            value_sum += _count_bits(early) + _count_bits(late)
        total += product_sum - means[half] * value_sum + overlap * means[half] ** 2
    return total / (len(halves) * length)


@jit_internal
def _count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # LLVM compiles this loop to one instruction
        word &= word - np.uint64(1)
        count += 1
    return count
