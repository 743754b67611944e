"""Sums over all DAGs on a few nodes, and draws from them. Sets of nodes are bit masks.

Exact posteriors apply these kernels to the whole network, and MCMC to one block of nodes at a time.
Weights differ by thousands of nats, so each is stored as `mantissa * 2 ** exponent`.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints

NO_REFCOUNT = frozendict(_nrt=False)
"""Compile without reference counts, which threads would contend for. Such code cannot allocate."""

unsigned = cast(Callable[[int], int], np.uint64)
"""For indices: numba then skips its test for negative ones, which keeps loops from vectorising."""
signed = cast(Callable[[int], int], np.int64)
"""The inverse cast. It also prevents a callee from being recompiled for a constant argument."""

ZERO_EXPONENT = -(2**56)
"""The exponent of a weight of zero. Dozens of them can be added without overflow."""

MIN_LOG_WEIGHT = -1e15
"""Log weights stay above this, so that no sum of them reaches `ZERO_EXPONENT`."""

# Lets a draw continue if rounding has led it to a layer of zero weight.
_MIN_FRACTION = 1e-12


class Weights(NamedTuple):
    """Numbers of any size: `mantissa * 2 ** exponent`, with mantissas of 0, or 1 and more."""

    mantissa: Floats
    exponent: Ints


class Sums(NamedTuple):
    """`local[mask * n + node]` sums the weights of a node's parent sets within `mask`.

    `remaining[mask]` sums over all acyclic assignments of parents to the nodes outside `mask`.
    """

    local: Weights
    remaining: Weights


class Terms(NamedTuple):
    """Buffers with one entry for each superset of a mask."""

    superset: Ints
    value: Floats
    exponent: Ints
    cumulative: Floats


def convert_log_weights(log_weights: Floats) -> Weights:
    """Convert natural logs, from about `MIN_LOG_WEIGHT` to 0."""
    log2_weights = log_weights / np.log(2)
    exponent = np.floor(log2_weights)
    return Weights(np.exp2(log2_weights - exponent), exponent.astype(np.int64))


def allocate_weights(size: int) -> Weights:
    return Weights(np.empty(size), np.empty(size, np.int64))


def allocate_sums(n: int) -> Sums:
    return Sums(allocate_weights(n << n), allocate_weights(1 << n))


def allocate_terms(n: int) -> Terms:
    return Terms(np.empty(1 << n, np.int64), *allocate_weights(1 << n), np.empty(1 << n))


@jit(**NO_REFCOUNT, forceinline=True)
def compute_exp2(exponent: int) -> float:
    """Return 2 ** exponent for exponents up to 0, in a way that vectorises."""
    return np.int64((max(exponent, -1023) + 1023) << 52).view(np.float64)


@jit(**NO_REFCOUNT, forceinline=True)
def add_weight(weights: Weights, i: int, mantissa: float, exponent: int) -> None:
    old = weights.exponent[i]
    max_exponent = max(old, exponent)
    rescaled = weights.mantissa[i] * compute_exp2(old - max_exponent)
    weights.mantissa[i] = rescaled + mantissa * compute_exp2(exponent - max_exponent)
    weights.exponent[i] = max_exponent


@jit(**NO_REFCOUNT, forceinline=True)
def clear_local_sums(local: Weights, n: int) -> None:
    for i in range(n << n):
        local.mantissa[i] = 0.0
        local.exponent[i] = ZERO_EXPONENT


@jit(**NO_REFCOUNT, forceinline=True)
def add_sets(
    local: Weights, n: int, node: int, masks: Ints, weights: Weights, start: int, stop: int
) -> None:
    """Add the weight of each parent set of `node` to `local`, at the set's mask."""
    for row in range(unsigned(start), unsigned(stop)):
        i = unsigned(masks[row] * n + node)
        add_weight(local, i, weights.mantissa[row], weights.exponent[row])


@jit(**NO_REFCOUNT, forceinline=True)
def sum_subsets(local: Weights, n: int) -> None:
    """Replace the weight of each mask by the sum over its subsets (the zeta transform)."""
    for bit in range(n):
        stride = n << bit
        for start in range(0, n << n, 2 * stride):
            for i in range(unsigned(start), unsigned(start + stride)):
                add_weight(local, i + unsigned(stride), local.mantissa[i], local.exponent[i])


@jit(**NO_REFCOUNT, forceinline=True)
def fill_terms(sums: Sums, n: int, assigned: int, terms: Terms) -> int:
    """List the inclusion-exclusion terms of `remaining[assigned]`, in units of its exponent.

    Term `t` is the signed weight of the DAGs in which the `t`-th subset of the other nodes takes
    parents from `assigned` alone. None exceeds their sum, so cancellation costs few digits.
    Term 0 is left as 0. Returns the number of terms.
    """
    superset, value, exponent, _ = terms
    superset[0], value[0], exponent[0] = assigned, -1.0, -sums.remaining.exponent[assigned]
    size = unsigned(1)
    for node in range(n):
        if not assigned >> node & 1:
            factor = -sums.local.mantissa[assigned * n + node]
            shift = sums.local.exponent[assigned * n + node]
            for t in range(size):
                superset[size + t] = superset[t] | 1 << node
                value[size + t] = value[t] * factor
                exponent[size + t] = exponent[t] + shift
            size += size
    value[0] = 0.0
    for t in range(unsigned(1), size):
        i = unsigned(superset[t])
        value[t] *= sums.remaining.mantissa[i] * compute_exp2(
            exponent[t] + sums.remaining.exponent[i]
        )
    return signed(size)


@jit(**NO_REFCOUNT, forceinline=True)
def sum_remaining(sums: Sums, n: int, assigned: int, terms: Terms) -> None:
    """Compute `remaining[assigned]` from that of every superset."""
    if assigned == (1 << n) - 1:
        sums.remaining.mantissa[assigned], sums.remaining.exponent[assigned] = 1.0, 0
        return
    # The exponent of the best DAG, which keeps the mantissa between 1 and far below overflow.
    max_exponent = ZERO_EXPONENT * (n + 1)
    for node in range(n):
        if not assigned >> node & 1:
            next_exponent = sums.remaining.exponent[assigned | 1 << node]
            max_exponent = max(
                max_exponent, sums.local.exponent[assigned * n + node] + next_exponent
            )
    sums.remaining.exponent[assigned] = max_exponent
    total = 0.0
    for t in range(fill_terms(sums, n, assigned, terms)):
        total += terms.value[t]
    sums.remaining.mantissa[assigned] = total


@jit(**NO_REFCOUNT, forceinline=True)
def compute_new_fraction(local: Weights, n: int, node: int, assigned: int, earlier: int) -> float:
    """Return the fraction of the weight of `node` within `assigned` that is not within `earlier`.

    `earlier` is -1 if there is nothing to exclude.
    """
    if earlier < 0:
        return 1.0
    outer, inner = assigned * n + node, earlier * n + node
    scale = compute_exp2(local.exponent[inner] - local.exponent[outer])
    return float(1.0 - local.mantissa[inner] * scale / max(local.mantissa[outer], 1.0))


@jit(**NO_REFCOUNT, forceinline=True)
def compute_source_weights(sums: Sums, n: int, assigned: int, terms: Terms) -> int:
    """Like `fill_terms`, for DAGs where exactly those nodes take parents from `assigned` alone."""
    size = fill_terms(sums, n, assigned, terms)
    stride = 1
    while stride < size:
        for start in range(0, size, 2 * stride):
            for t in range(unsigned(start), unsigned(start + stride)):
                terms.value[t] += terms.value[t + unsigned(stride)]
        stride *= 2
    return size


@jit(**NO_REFCOUNT, forceinline=True)
def compute_layer_weights(sums: Sums, n: int, assigned: int, earlier: int, terms: Terms) -> None:
    """After `compute_source_weights`, cumulate the weights of the possible next layers.

    Each node of a layer has a parent in the previous layer: in `assigned`, but not in `earlier`.
    A DAG splits into such layers in just one way, so none is favoured for its many orders.
    """
    cumulative = terms.cumulative
    cumulative[0] = -1.0
    size = unsigned(1)
    for node in range(n):
        if not assigned >> node & 1:
            factor = -max(
                compute_new_fraction(sums.local, n, node, assigned, earlier), _MIN_FRACTION
            )
            for t in range(size):
                cumulative[size + t] = cumulative[t] * factor
            size += size
    total = cumulative[0] = 0.0
    for t in range(unsigned(1), size):
        total += max(cumulative[t] * terms.value[t], 0.0)
        cumulative[t] = total


@jit(**NO_REFCOUNT, forceinline=True)
def search_sorted(cumulative: Floats | Ints, start: int, stop: int, point: float) -> int:
    """Return the index of the first entry above `point`, or else of the last."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (cumulative[unsigned(start + half - 1)] <= point)
        size -= half
    return start


@jit(**NO_REFCOUNT, forceinline=True)
def draw_layer(terms: Terms, size: int, uniform: float) -> int:
    """After `compute_layer_weights`, return the union of the assigned nodes and a random layer."""
    point = uniform * terms.cumulative[size - 1]
    return signed(terms.superset[search_sorted(terms.cumulative, signed(0), size, point)])


@jit(**NO_REFCOUNT, forceinline=True)
def draw_set(
    local: Weights,
    n: int,
    node: int,
    assigned: int,
    earlier: int,
    masks: Ints,
    weights: Weights,
    start: int,
    stop: int,
    uniform: float,
) -> int:
    """Draw the row of a parent set within `assigned`, and not within `earlier`."""
    outer = assigned * n + node
    residual = (
        uniform * local.mantissa[outer] * compute_new_fraction(local, n, node, assigned, earlier)
    )
    max_exponent = local.exponent[outer]
    for row in range(unsigned(start), unsigned(stop)):
        valid = (masks[row] & ~assigned == 0) & ((masks[row] & ~earlier != 0) | (earlier < 0))
        residual -= weights.mantissa[row] * compute_exp2(
            weights.exponent[row] - max_exponent if valid else -1023
        )
        if residual < 0:
            return signed(row)
    # Reached only through rounding. The best set within `assigned` keeps the graph acyclic.
    while masks[start] & ~assigned or weights.exponent[start] != max_exponent:
        start += 1
    return start
