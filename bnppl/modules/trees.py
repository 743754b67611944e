"""Fitting one regression tree under the Bayesian score."""

import math
from dataclasses import dataclass

import numpy as np

from bnppl.modules.leaves import compute_leaf_constant, compute_leaf_fit, compute_leaf_squares
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints

# Maximum consecutive splits with negative gain, allowed in case deeper splits compensate.
_LOOK_AHEAD = 2
_TIE_TOLERANCE = (
    1e-8  # among candidates with the same partition, select the first despite rounding error
)


@dataclass(frozen=True, slots=True, eq=False)
class SplitCandidates:
    """The variables that a tree may split on, with dims (candidate, row), and their sort order."""

    values: Floats
    order: Ints


@dataclass(frozen=True, slots=True, eq=False)
class Tree:
    """Node 0 is the root. `feature` is the index of each node's split candidate, or -1 for a leaf.

    Rows above a node's threshold go to `left + 1`, and the others to `left`.
    """

    feature: Ints
    threshold: Floats
    left: Ints
    log_prior: float


SINGLE_LEAF_TREE = Tree(np.array([-1]), np.zeros(1), np.array([-1]), 0.0)


def make_candidates(values: Floats) -> SplitCandidates:
    values = np.ascontiguousarray(values)
    return SplitCandidates(values, np.argsort(values, axis=1, kind="stable"))


def fit_tree(
    candidates: SplitCandidates,
    totals: Floats,
    squares: Floats,
    size: int,
    *,
    penalties: Floats,
    min_leaf: int,
    correlated: bool,
) -> tuple[Tree, float, Floats]:
    """Split greedily, then prune the subtrees that do not increase the score.

    `totals` and `squares` are each row's sums over `size` variables. The first use of a candidate
    incurs its penalty, which is infinite if it is forbidden. Returns the tree, the score of its
    leaves and splits, and for each candidate the gain of the best additional split.
    """
    usable = np.flatnonzero(penalties < np.inf)
    capacity = 2 * (len(totals) // min_leaf) + 1
    feature, left = np.full(capacity, -1), np.full(capacity, -1)
    threshold, split_gains = np.zeros(capacity), np.full(len(penalties), -np.inf)
    evidence, log_prior = _build_tree(
        candidates.values,
        usable,
        candidates.order[usable],
        np.stack([totals, squares], axis=1),
        float(size),
        correlated,
        min_leaf,
        penalties[usable],
        feature,
        threshold,
        left,
        split_gains,
    )
    retained = [0]
    for node in retained:
        if feature[node] >= 0:
            retained += [left[node], left[node] + 1]
    is_split = feature[retained] >= 0
    renumbered = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    return (
        Tree(feature[retained], threshold[retained], renumbered, log_prior),
        evidence + log_prior,
        split_gains,
    )


def compute_node_masks(tree: Tree, values: Floats) -> Bools:
    """Mark, with dims (node, row), the rows that reach each node. `values` is (candidate, row)."""
    reached = np.ones((len(tree.feature), values.shape[1]), dtype=bool)
    for node in np.flatnonzero(tree.feature >= 0):
        is_high = values[tree.feature[node]] > tree.threshold[node]
        reached[tree.left[node]] = reached[node] & ~is_high
        reached[tree.left[node] + 1] = reached[node] & is_high
    return reached


def compute_leaf_indices(tree: Tree, values: Floats) -> Ints:
    """Return the index of the leaf that each row reaches, with the leaves numbered from 0."""
    return np.asarray(compute_node_masks(tree, values)[tree.feature < 0].argmax(axis=0))


@jit
def _build_tree(
    values: Floats,
    usable: Ints,
    order: Ints,
    sums: Floats,
    size: float,
    correlated: bool,
    min_leaf: int,
    penalties: Floats,
    feature: Ints,
    threshold: Floats,
    left: Ints,
    split_gains: Floats,
) -> tuple[float, float]:
    """Each node has a span of every row of `order`, which stays sorted within the span."""
    row_count, capacity = len(sums), len(feature)
    constants = np.empty(row_count + 1)
    for count in range(row_count + 1):
        constants[count] = compute_leaf_constant(float(count), size, correlated)
    for row in range(row_count):
        sums[row, 1] = compute_leaf_squares(sums[row, 0], sums[row, 1], size, correlated)
    spans = np.empty((capacity, 3), dtype=np.int64)  # start, end, and `loss_streak`
    evidence, cost, charged = np.empty(capacity), np.empty(capacity), np.empty(capacity)
    gains, workspace = np.empty((capacity, len(usable))), np.empty((3, row_count))
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, row_count, 0
    node, node_count = 0, 1
    while node < node_count:
        start, end, loss_streak = spans[node, 0], spans[node, 1], spans[node, 2]
        # A node splits with probability 1/2, on any candidate, between any two of its rows.
        cost[node] = math.log(4.0 * max(len(values), 1) * max(end - start - 1, 1))
        total, squares = 0.0, 0.0
        for index in range(start, end):
            row = order[0, index] if len(usable) else index
            total, squares = total + sums[row, 0], squares + sums[row, 1]
        fit = compute_leaf_fit(float(end - start), size, correlated, total, squares)
        evidence[node] = constants[end - start] + fit
        best_gain, best_slot, cut = -np.inf, -1, 0
        for slot in range(len(usable)):
            column, span = values[usable[slot]], order[slot, start:end]
            split_evidence, index = _find_best_split(
                column, span, sums, constants, size, correlated, min_leaf, workspace
            )
            gains[node, slot] = split_evidence - evidence[node] - cost[node]
            if gains[node, slot] - penalties[slot] > best_gain + _TIE_TOLERANCE:
                best_gain, best_slot, cut = gains[node, slot] - penalties[slot], slot, start + index
        loss_streak = 0 if best_gain > 0 else loss_streak + 1
        if best_slot >= 0 and loss_streak <= _LOOK_AHEAD:
            column = values[usable[best_slot]]
            below, above = column[order[best_slot, cut - 1]], column[order[best_slot, cut]]
            midpoint = (below + above) / 2
            feature[node], left[node] = usable[best_slot], node_count
            threshold[node] = midpoint if midpoint < above else below
            charged[node], penalties[best_slot] = penalties[best_slot], 0.0
            _partition_rows(order, start, end, column, threshold[node], workspace[0])
            spans[node_count, 0], spans[node_count, 1], spans[node_count, 2] = (
                start,
                cut,
                loss_streak,
            )
            spans[node_count + 1, 0], spans[node_count + 1, 1], spans[node_count + 1, 2] = (
                cut,
                end,
                loss_streak,
            )
            node_count += 2
        node += 1

    for node in range(node_count - 1, -1, -1):
        child = left[node]
        if child >= 0:
            cost[node] += cost[child] + cost[child + 1]
            charged[node] += charged[child] + charged[child + 1]
        if child >= 0 and (
            evidence[child] + evidence[child + 1] - cost[node] - charged[node] > evidence[node]
        ):
            evidence[node] = evidence[child] + evidence[child + 1]
            for slot in range(len(usable)):
                gains[node, slot] = max(gains[child, slot], gains[child + 1, slot])
        else:
            feature[node], cost[node], charged[node] = -1, 0.0, 0.0
    for slot in range(len(usable)):
        split_gains[usable[slot]] = gains[0, slot]
    return evidence[0], -cost[0]


@jit(no_cfunc_wrapper=True)
def _find_best_split(
    column: Floats,
    order: Ints,
    sums: Floats,
    constants: Floats,
    size: float,
    correlated: bool,
    min_leaf: int,
    workspace: Floats,
) -> tuple[float, int]:
    """Return the evidence of the best split on `column`, and the row count of its left leaf."""
    row_count = len(order)
    if row_count < 2 * min_leaf:
        return -np.inf, 0
    totals_before, squares_before, fits = workspace[0], workspace[1], workspace[2]
    total, squares = 0.0, 0.0
    for index in range(row_count):
        totals_before[index], squares_before[index] = total, squares
        row = np.uint64(order[index])
        total += sums[row, 0]
        squares += sums[row, 1]
    for index in range(row_count):  # from 0, so that it vectorises
        left_count, left_total, left_squares = (
            float(np.int32(index)),
            totals_before[index],
            squares_before[index],
        )
        fits[index] = compute_leaf_fit(
            left_count, size, correlated, left_total, left_squares
        ) + compute_leaf_fit(
            row_count - left_count, size, correlated, total - left_total, squares - left_squares
        )
    best_score, cut = -np.inf, 0
    for index in range(min_leaf, row_count - min_leaf + 1):
        split_evidence = fits[index] + constants[index] + constants[row_count - index]
        if split_evidence > best_score and column[order[index - 1]] < column[order[index]]:
            best_score, cut = split_evidence, index
    return best_score, cut


@jit(no_cfunc_wrapper=True)
def _partition_rows(
    order: Ints, start: int, end: int, column: Floats, threshold: float, buffer: Floats
) -> None:
    """Stably partition `order[:, start:end]`, with the rows up to `threshold` first."""
    for slot in range(len(order)):
        left_end, right_count = start, 0
        for index in range(start, end):
            row = order[slot, index]
            order[slot, left_end], buffer[right_count] = row, row
            is_high = column[row] > threshold
            right_count += is_high
            left_end += not is_high
        for index in range(right_count):
            order[slot, left_end + index] = int(buffer[index])
