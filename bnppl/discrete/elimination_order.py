"""Elimination orders and their cost.

References
----------
Kjaerulff (1990), Triangulation of graphs: algorithms giving small total state space.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bnppl.discrete.factors import MAX_SCOPE_SIZE, Factors, Scope
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints

MAX_CELLS = 2**26
"""The limit for one elimination step, which then takes about a second."""

# Try further orders while the search costs less than it could save and the query may be tractable.
_CELLS_PER_ATTEMPT = 50_000
_MAX_ATTEMPTS = 30
_INTRACTABLE_CELLS = 1e13


class EliminationPlan(NamedTuple):
    """Each step multiplies some factors, and sums out one node to produce a new factor.

    The factors are the network's tables followed by the steps' results. The last step sums out
    no node, and its scope is the output nodes.
    """

    eliminated: Ints
    """The node of each step, and -1 for the last."""
    scopes: Ints
    """The nodes of each factor, terminated by -1."""
    offsets: Ints
    """The offset of each factor's values, followed by their total length."""
    first_factor: Ints
    next_factor: Ints
    """Linked lists of each step's input factors, terminated by -1."""
    cell_count: float
    max_step_cells: float


def check_table_size(cell_count: float, hint: str) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(
            t"This needs a table of {min(cell_count, 1e300):.2g} cells or more, and the limit is "
            t"{MAX_CELLS:,}. {hint}"
        )


def build_plan(
    tables: Factors, nodes: Sequence[int], fixed: Collection[int], output_nodes: Scope = ()
) -> EliminationPlan:
    """Plan the elimination for the tables of `nodes`: by table size, then if needed by fill-in."""
    if len(output_nodes) > MAX_SCOPE_SIZE:
        raise InputError(f"Query at most {MAX_SCOPE_SIZE} variables at once, or use marginals().")
    sizes = tables.sizes.tolist()
    free_nodes = [
        node for node in nodes if sizes[node] > 1 and node not in fixed and node not in output_nodes
    ]
    best = _build_greedy_plan(tables, nodes, free_nodes, output_nodes, np.empty(0))
    for attempt in range(_MAX_ATTEMPTS):
        if best.cell_count < _CELLS_PER_ATTEMPT * 2 ** (attempt / 3) or (
            attempt and best.cell_count > _INTRACTABLE_CELLS
        ):
            break
        jitter = np.random.default_rng(attempt).uniform(1, 1.5 if attempt else 1, len(sizes))
        best = min(
            best,
            _build_greedy_plan(tables, nodes, free_nodes, output_nodes, jitter),
            key=lambda plan: plan.cell_count,
        )
    return best


def _build_greedy_plan(
    tables: Factors,
    nodes: Sequence[int],
    free_nodes: list[int],
    output_nodes: Scope,
    jitter: Floats,
) -> EliminationPlan:
    node_count, step_count = len(tables.sizes), len(free_nodes) + 1
    factors, order = (
        np.array(nodes, dtype=np.int64),
        np.array([*free_nodes, *output_nodes], dtype=np.int64),
    )
    scopes = np.empty((node_count + step_count, MAX_SCOPE_SIZE + 1), dtype=np.int64)
    scopes[:node_count] = tables.padded_scopes
    adjacency = np.zeros((node_count, node_count), dtype=bool)
    neighbours, costs = np.empty(node_count, dtype=np.int64), np.empty(node_count)
    cell_count, max_step_cells = _choose_order(
        tables.sizes, scopes, factors, order, len(free_nodes), jitter, adjacency, neighbours, costs
    )
    offsets = np.empty(node_count + step_count + 1, dtype=np.int64)
    offsets[: node_count + 1] = tables.offsets
    first_factor, next_factor = (
        np.empty(step_count, dtype=np.int64),
        np.empty(node_count + step_count, dtype=np.int64),
    )
    if max_step_cells <= MAX_CELLS:
        _assign_buckets(
            tables.sizes,
            scopes,
            factors,
            order,
            adjacency,
            neighbours,
            offsets,
            first_factor,
            next_factor,
        )
    eliminated = np.array([*order.tolist()[: len(free_nodes)], -1])
    return EliminationPlan(
        eliminated, scopes, offsets, first_factor, next_factor, cell_count, max_step_cells
    )


@jit
def _choose_order(
    sizes: Ints,
    scopes: Ints,
    factors: Ints,
    order: Ints,
    free_count: int,
    jitter: Floats,
    adjacency: Bools,
    neighbours: Ints,
    costs: Floats,
) -> tuple[float, float]:
    """Sort the first `free_count` nodes of `order` greedily by cost, and count the steps' cells.

    The cost is a node's table size, or its fill-in times `jitter` if that is non-empty. On return,
    each node's row of `adjacency` holds its neighbours at the time of its elimination.
    """
    for factor in factors:
        for u in scopes[factor]:
            if u < 0:
                break
            for v in scopes[factor]:
                if v < 0:
                    break
                adjacency[u, v] = u != v
    for node in order:
        costs[node] = -1.0  # not yet computed
    cell_count = max_step_cells = 1.0
    for index in range(free_count, len(order)):
        cell_count = max_step_cells = cell_count * sizes[order[index]]
    for step in range(free_count):
        best = step
        for index in range(step, free_count):
            node = order[index]
            if costs[node] < 0:
                degree = _list_neighbours(adjacency[node], order[step:], neighbours)
                cost = 0.0 if len(jitter) else 1.0
                for u in neighbours[:degree]:
                    if len(jitter) and degree <= MAX_SCOPE_SIZE:
                        for v in neighbours[:degree]:
                            if v < u and not adjacency[u, v]:
                                cost += jitter[node] * sizes[u] * sizes[v]
                    else:
                        cost = (cost if cost else 1.0) * sizes[u]
                costs[node] = cost
            if costs[node] < costs[order[best]]:
                best = index
        node = order[best]
        order[best], order[step] = order[step], node
        degree = _list_neighbours(adjacency[node], order[step:], neighbours)
        size = 1.0 * sizes[node]
        for u in neighbours[:degree]:
            size *= sizes[u]
            costs[u] = -1.0
            for v in neighbours[:degree]:
                adjacency[u, v] = u != v
        cell_count += size
        max_step_cells = max(max_step_cells, size)
        if degree > MAX_SCOPE_SIZE:
            break
    return cell_count, max_step_cells


@jit
def _list_neighbours(is_adjacent: Bools, candidates: Ints, neighbours: Ints) -> int:
    """List adjacent `candidates` in reverse, so that a factor's last axis is eliminated next."""
    degree = 0
    for index in range(len(candidates) - 1, -1, -1):
        if is_adjacent[candidates[index]]:
            neighbours[degree] = candidates[index]
            degree += 1
    return degree


@jit
def _assign_buckets(
    sizes: Ints,
    scopes: Ints,
    factors: Ints,
    order: Ints,
    adjacency: Bools,
    node_steps: Ints,
    offsets: Ints,
    first_factor: Ints,
    next_factor: Ints,
) -> None:
    """Set the scope and offset of each step's result, and assign each factor to its step."""
    node_count, last_step = len(sizes), len(first_factor) - 1
    for node in range(node_count):
        node_steps[node] = last_step
    for step in range(last_step + 1):
        scope = scopes[node_count + step]
        if step < last_step:
            node_steps[order[step]] = step
            width = _list_neighbours(adjacency[order[step]], order[step:], scope)
        else:
            width = len(order) - last_step
            for axis in range(width):
                scope[axis] = order[last_step + axis]
        scope[width] = first_factor[step] = -1
        size = 1
        for node in scope[:width]:
            size *= sizes[node]
        offsets[node_count + step + 1] = offsets[node_count + step] + size
    for index in range(len(factors) + last_step):
        factor = factors[index] if index < len(factors) else node_count + index - len(factors)
        step = last_step
        for node in scopes[factor]:
            if node < 0:
                break
            step = min(step, node_steps[node])
        next_factor[factor], first_factor[step] = first_factor[step], factor
