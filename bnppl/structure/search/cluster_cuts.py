"""Cluster cuts, which exclude cycles.

In a DAG, the first k members of a cluster have fewer than k parents inside it. So at most all but k
of its members have k or more. For k = 1 that rules out cycles (Jaakkola et al. 2010). The other k
that is used is the cluster's size less 1: only one member has all the others as parents.
"""

from collections import defaultdict
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from bnppl.structure.search.linear_program import Cuts, LinearProgram
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

_MIN_VIOLATION = 1e-3
_MAX_CLUSTER_SIZE = 60
_CLIQUE_PARENT_COUNTS = (1, 2, 3)


def find_cluster_cuts(
    program: LinearProgram,
    values: Floats,
    edge_values: Floats,
    max_cuts: int,
    rng: np.random.Generator,
) -> Cuts:
    """Return up to `max_cuts` violated cuts, and at least one if integer `values` form a cycle."""
    node_count, nonzero = program.node_count, np.flatnonzero(values > 1e-6)
    support = program.children[nonzero], program.parents[nonzero], values[nonzero]
    violated = {(clique, len(clique) - 1) for clique in _find_violated_cliques(*support)}
    for noise_scale in (1e-3, 0.3, 0.6, 1.0):
        for cluster in _build_clusters(
            *support, noise_scale * rng.random((node_count, node_count))
        ):
            violated.add((tuple(np.flatnonzero(cluster).tolist()), 1))
        if violated and noise_scale > 0.1:
            break
    if not violated:
        _, components = connected_components(edge_values > 1 - 1e-5, connection="strong")
        for component in np.flatnonzero(np.bincount(components) > 1):
            violated.add((tuple(np.flatnonzero(components == component).tolist()), 1))
    smallest = sorted(violated, key=lambda cut: (len(cut[0]), cut))[:max_cuts]
    coefficients = np.zeros((len(smallest), len(values)))
    for row, (cluster, min_parents) in zip(coefficients, smallest, strict=True):
        in_cluster = np.zeros(node_count + 1, bool)
        in_cluster[list(cluster)] = True
        columns = np.flatnonzero(in_cluster[program.children])
        row[columns] = in_cluster[program.parents[columns]].sum(axis=1) >= min_parents
    return Cuts(
        coefficients, np.array([len(cluster) - k for cluster, k in smallest], dtype=np.float64)
    )


def _find_violated_cliques(
    children: Ints, parents: ParentSets, values: Floats
) -> list[tuple[int, ...]]:
    totals: defaultdict[tuple[int, ...], float] = defaultdict(float)
    for child, row, value in zip(children.tolist(), parents.tolist(), values.tolist(), strict=True):
        members = [parent for parent in row if parent >= 0]
        for size in _CLIQUE_PARENT_COUNTS:
            for subset in combinations(members, size):
                totals[tuple(sorted((child, *subset)))] += value
    return [clique for clique, total in totals.items() if total > 1 + _MIN_VIOLATION]


@jit
def _build_clusters(children: Ints, parents: ParentSets, values: Floats, noise: Floats) -> Bools:
    """From each node, greedily add the parent that minimises `outside_mass`; keep the best size."""
    node_count = len(noise)
    clusters, cluster_count = np.zeros((node_count, node_count), np.bool_), 0
    join_step = np.full(node_count, 0)
    has_cluster_parent = np.zeros(len(values), np.bool_)
    decrease, increase = np.empty(node_count), np.empty(node_count)
    for seed in range(node_count):
        for node in range(node_count):
            join_step[node] = node_count + 1
        for row in range(len(values)):
            has_cluster_parent[row] = False
        added_node, min_outside_mass, best_size = seed, 1 - _MIN_VIOLATION, 0
        for size in range(1, min(node_count, _MAX_CLUSTER_SIZE) + 1):
            join_step[added_node] = size
            outside_mass = 0.0
            for node in range(node_count):
                decrease[node] = increase[node] = 0.0
            for row, child in enumerate(children):
                for slot in range(parents.shape[1]):
                    has_cluster_parent[row] |= parents[row, slot] == added_node
                if has_cluster_parent[row]:
                    continue
                if join_step[child] > size:
                    increase[child] += values[row]
                    continue
                outside_mass += values[row]
                for slot in range(parents.shape[1]):
                    if parents[row, slot] >= 0:
                        decrease[parents[row, slot]] += values[row]
            if outside_mass < min_outside_mass - 1e-6:
                min_outside_mass, best_size = outside_mass, size
            min_cost = np.inf
            for node in range(node_count):
                cost = increase[node] - decrease[node] + noise[seed, node]
                if decrease[node] and cost < min_cost:
                    min_cost, added_node = cost, node
            if min_cost == np.inf or min_outside_mass < _MIN_VIOLATION:
                break
        if best_size:
            for node in range(node_count):
                clusters[cluster_count, node] = join_step[node] <= best_size
            cluster_count += 1
    return clusters[:cluster_count]
