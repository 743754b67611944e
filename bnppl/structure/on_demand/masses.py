"""The posterior probability of parent sets, drawn or not, from a few draws of the DAG.

Given the rest of a DAG, a node may take any set without its descendants, with a probability
proportional to the set's weight. The mean of that over draws is the set's marginal probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp

import numpy as np

from bnppl.graphs.parent_sets import pad_to_width
from bnppl.structure.parents import compute_positions
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

# Draws whose best sets are this close share one exponential for each set.
_NATS_PER_STEP = 200.0


@dataclass(frozen=True, slots=True, eq=False)
class Pilot:
    """DAGs with dims (draw, node, slot), and a topological order of each."""

    parents: ParentSets
    orders: Ints


def build_pilot(dags: Sequence[ParentSets]) -> Pilot:
    """Stack and sort a few DAGs."""
    width = max(dag.shape[1] for dag in dags)
    parents = np.array([pad_to_width(dag, width) for dag in dags])
    nodes = np.arange(parents.shape[1])
    return Pilot(parents, np.array([np.argsort(compute_positions(dag, nodes)) for dag in parents]))


@jit
def mark_non_descendants(parents: ParentSets, orders: Ints, child: int) -> Bools:
    """Mark the nodes that could be parents of `child`, with dims (node, draw)."""
    draw_count, node_count, width = parents.shape
    allowed = np.empty((node_count, draw_count), np.bool_)
    for draw in range(draw_count):
        for node in orders[draw]:
            is_allowed = node != child
            for slot in range(width):
                if parents[draw, node, slot] < 0:
                    break
                is_allowed &= allowed[parents[draw, node, slot], draw]
            allowed[node, draw] = is_allowed
    return allowed


@jit
def estimate_set_masses(sets: ParentSets, weights: Floats, allowed: Bools) -> Floats:
    """Estimate the probability of each of one node's sets, given that it takes one of them."""
    draw_count = allowed.shape[1]
    compatible = np.empty((len(sets), draw_count), np.bool_)
    max_weights = np.full(draw_count, -np.inf)
    for row in range(len(sets)):
        for draw in range(draw_count):
            compatible[row, draw] = True
        for parent in sets[row]:
            if parent >= 0:
                for draw in range(draw_count):
                    compatible[row, draw] &= allowed[parent, draw]
        for draw in range(draw_count):
            max_weights[draw] = max(
                max_weights[draw], weights[row] if compatible[row, draw] else -np.inf
            )
    masses, relative = np.zeros(len(sets)), np.empty(len(sets))
    normalizers = np.empty(draw_count)
    while True:
        max_weight = -np.inf
        for draw in range(draw_count):
            max_weight = max(max_weight, max_weights[draw])
        if max_weight == -np.inf:
            return masses
        for draw in range(draw_count):
            normalizers[draw] = 0.0
        for row in range(len(sets)):
            relative[row] = exp(min(weights[row] - max_weight, 0.0))
            for draw in range(draw_count):
                normalizers[draw] += relative[row] * compatible[row, draw]
        for draw in range(draw_count):
            in_range = max_weights[draw] > max_weight - _NATS_PER_STEP
            normalizers[draw] = 1 / (normalizers[draw] * draw_count) if in_range else 0.0
            max_weights[draw] = -np.inf if in_range else max_weights[draw]
        for row in range(len(sets)):
            total = 0.0
            for draw in range(draw_count):
                total += normalizers[draw] * compatible[row, draw]
            masses[row] += total * relative[row]
