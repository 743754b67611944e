"""Moves in the space of orders, where each node takes its best parents among the earlier nodes.

Moving one node changes only the parent sets that involve it, so the cost of a move does not depend
on the size of the network.

References
----------
Teyssier and Koller (2005), Uncertainty in Artificial Intelligence 21, 584-590.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from bnppl.structure.parents import contains_node
from bnppl.structure.search.order_index import ParentSetIndex, find_best_row, find_compatible_row
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats, Ints

_NODE, _BEFORE, _AFTER = range(3)
MIN_GAIN = 1e-9


class ScoreProfile(NamedTuple):
    """The score as a piecewise constant function of one node's position.

    At `breaks[i + 1]`, one node changes its selected row as in `switches[i]`. Between `breaks[i]`
    and `breaks[i + 1]` the score is `scores[i]`, up to a constant.
    """

    breaks: Floats
    switches: Ints
    scores: Floats


def allocate_profile(set_index: ParentSetIndex) -> ScoreProfile:
    """Allocate a profile that is large enough for any node."""
    capacity = 2 * len(set_index.starts)
    return ScoreProfile(np.empty(capacity), np.empty((capacity, 3), np.int64), np.empty(capacity))


def normalize_positions(positions: Floats) -> None:
    """Space `positions` evenly in place, since moves shrink the intervals between them."""
    positions[np.argsort(positions, kind="stable")] = np.arange(0.5, len(positions))


@jit_internal
def _add_switch(
    profile: ScoreProfile, switch_count: int, position: float, node: int, before: int, after: int
) -> int:
    breaks, switches, _ = profile
    slot = switch_count
    while slot and breaks[slot] > position:
        breaks[slot + 1] = breaks[slot]
        for field in range(3):
            switches[slot, field] = switches[slot - 1, field]
        slot -= 1
    breaks[slot + 1] = position
    switches[slot, _NODE], switches[slot, _BEFORE], switches[slot, _AFTER] = node, before, after
    return switch_count + 1


@jit_internal
def _compute_profile(
    set_index: ParentSetIndex, positions: Floats, selected: Ints, node: int, profile: ScoreProfile
) -> int:
    """Fill `profile` for `node`, and return its number of switches."""
    starts, parents, weights, skips, edge_starts, heads, best_rows, _ = set_index
    position, switch_count = positions[node], 0
    earliest, latest = 0.0, float(len(positions))
    # The earlier the node's position, the later its first compatible row.
    row = starts[node]
    while row >= 0:
        earliest = 0.0
        for slot in range(parents.shape[1]):
            if parents[row, slot] >= 0:
                earliest = max(earliest, positions[parents[row, slot]])
        better, row = (
            row,
            find_compatible_row(parents, skips, positions, earliest, row + 1, starts[node + 1]),
        )
        if row >= 0:
            switch_count = _add_switch(profile, switch_count, earliest, node, row, better)
    for edge in range(edge_starts[node], edge_starts[node + 1]):
        child = heads[edge]
        limit, row = positions[child], selected[child]
        if best_rows[edge] > row:
            continue
        if position >= limit:
            positions[node] = -1.0
            better = find_compatible_row(parents, skips, positions, limit, best_rows[edge], row)
            if better >= 0:
                switch_count = _add_switch(profile, switch_count, limit, child, better, row)
        elif contains_node(parents, row, node):
            positions[node] = np.inf
            worse = find_compatible_row(parents, skips, positions, limit, row, starts[child + 1])
            if worse >= 0:
                switch_count = _add_switch(profile, switch_count, limit, child, row, worse)
            else:
                latest = min(latest, limit)
    positions[node] = position
    breaks, switches, scores = profile
    breaks[0], breaks[switch_count + 1] = earliest, latest
    score = 0.0
    for interval in range(switch_count + 1):
        breaks[interval + 1] = min(max(breaks[interval + 1], earliest), latest)
        scores[interval] = score if breaks[interval + 1] - breaks[interval] > 1e-9 else -np.inf
        if interval < switch_count:
            score += weights[switches[interval, _AFTER]] - weights[switches[interval, _BEFORE]]
    return switch_count


@jit_internal
def _move_node(
    positions: Floats,
    selected: Ints,
    node: int,
    profile: ScoreProfile,
    switch_count: int,
    interval: int,
    fraction: float,
) -> None:
    """After `_compute_profile`, move `node` to `fraction` of the way along `interval`."""
    breaks, switches, _ = profile
    positions[node] = breaks[interval] + (breaks[interval + 1] - breaks[interval]) * (
        0.02 + 0.96 * fraction
    )
    for later in range(switch_count - 1, interval - 1, -1):
        selected[switches[later, _NODE]] = switches[later, _BEFORE]
    for earlier in range(interval):
        selected[switches[earlier, _NODE]] = switches[earlier, _AFTER]


@jit(_nrt=False)
def run_order_sweeps(
    set_index: ParentSetIndex,
    positions: Floats,
    selected: Ints,
    profile: ScoreProfile,
    temperatures: Floats,
    noise: Floats,
    visits: Floats,
) -> None:
    """At each temperature, resample every node's position. `noise` has dims (sweep, node, 2)."""
    scores = profile.scores
    for sweep, temperature in enumerate(temperatures):
        for rank, node in enumerate(set_index.name_order):
            switch_count = _compute_profile(set_index, positions, selected, node, profile)
            max_score, mass = -np.inf, 0.0
            for interval in range(switch_count + 1):
                max_score = max(max_score, scores[interval])
            if max_score == -np.inf:
                continue
            for interval in range(switch_count + 1):
                energy = (max_score - scores[interval]) / temperature
                mass += exp(-energy) if energy < 20 else 0.0
                scores[interval] = mass
            interval_index = 0
            while (
                scores[interval_index] <= mass * noise[sweep, rank, 0]
                and interval_index < switch_count
            ):
                interval_index += 1
            _move_node(
                positions,
                selected,
                node,
                profile,
                switch_count,
                interval_index,
                noise[sweep, rank, 1],
            )
        for row in selected:
            visits[row] += 1


@jit_internal
def _find_best_move(
    set_index: ParentSetIndex, positions: Floats, selected: Ints, node: int, profile: ScoreProfile
) -> tuple[float, int, int]:
    """Return the gain, switch count and interval of the best move of `node` that changes a set."""
    switch_count = _compute_profile(set_index, positions, selected, node, profile)
    breaks, _, scores = profile
    current_score, max_score, best_interval = np.inf, -np.inf, switch_count
    for interval in range(switch_count + 1):
        if breaks[interval] < positions[node] < breaks[interval + 1] and scores[interval] > -np.inf:
            current_score = scores[interval]
        elif scores[interval] > max_score:
            max_score, best_interval = scores[interval], interval
    return max_score - current_score, switch_count, best_interval


@jit
def apply_best_move(
    set_index: ParentSetIndex,
    positions: Floats,
    selected: Ints,
    node: int,
    profile: ScoreProfile,
    fraction: float,
) -> None:
    """Apply the best move of `node`, even if it lowers the score."""
    _, switch_count, interval = _find_best_move(set_index, positions, selected, node, profile)
    _move_node(positions, selected, node, profile, switch_count, interval, fraction)


@jit
def compute_best_gains(
    set_index: ParentSetIndex, positions: Floats, selected: Ints, profile: ScoreProfile
) -> Floats:
    """Return the gain of each node's best move."""
    gains = np.empty(len(positions))
    for node in range(len(positions)):
        gains[node] = _find_best_move(set_index, positions, selected, node, profile)[0]
    return gains


@jit
def optimize_neighborhood(
    set_index: ParentSetIndex,
    positions: Floats,
    selected: Ints,
    order: Ints,
    node: int,
    profile: ScoreProfile,
) -> None:
    """Select the best parents of `node` among its non-descendants, or reverse one of its edges.

    `order` lists the nodes by position.
    """
    node_count = len(order)
    is_descendant = np.full(node_count, 0)
    is_descendant[node], descendant_count = 1, 1
    for member in order:
        for slot in range(set_index.parents.shape[1]):
            parent = set_index.parents[selected[member], slot]
            if parent >= 0 and is_descendant[parent] and not is_descendant[member]:
                is_descendant[member] = 1
                descendant_count += 1
    front, back = 0.5, node_count - descendant_count + 0.5
    for member in order:
        positions[member] = back if is_descendant[member] else front
        back, front = back + is_descendant[member], front + 1 - is_descendant[member]
    for member in order:
        if is_descendant[member]:
            selected[member] = find_best_row(set_index, positions, member)
    for edge in range(set_index.edge_starts[node], set_index.edge_starts[node + 1]):
        child = set_index.heads[edge]
        if contains_node(set_index.parents, selected[child], node):
            gain, switch_count, interval = _find_best_move(
                set_index, positions, selected, child, profile
            )
            if gain > MIN_GAIN:
                _move_node(positions, selected, child, profile, switch_count, interval, 0.5)
