"""The allowed and required edges of a graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np

from bnppl.graphs.formula import Edges, parse_edges
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Ints
from bnppl.utils.validation import check_count, check_names

type Candidates = Mapping[str, Iterable[str]] | nx.DiGraph[str]


@dataclass(frozen=True, slots=True, eq=False)
class Constraints:
    """Matrices have parents in rows. A required edge is allowed, and counts towards the limit."""

    nodes: tuple[str, ...]
    allowed: Bools
    required: Bools
    max_parents: Ints


def build_constraints(
    nodes: Sequence[str],
    *,
    ban: Edges | None = None,
    retain: Edges | None = None,
    tiers: Sequence[Sequence[str]] | None = None,
    candidates: Candidates | None = None,
    max_parents: int | Mapping[str, int] | None = None,
    impossible: Mapping[str, Bools] = frozendict(),
) -> Constraints:
    """Check the user's constraints for conflicts, and combine them.

    `impossible` maps a reason, for error messages, to a mask of other forbidden edges. A node that
    `max_parents` does not mention has no limit.
    """
    nodes = tuple(nodes)
    required = build_edge_matrix(parse_edges(retain, nodes, where="retain"), nodes)
    forbidden = {
        "a node cannot be its own parent": np.eye(len(nodes), dtype=bool),
        "it is banned": build_edge_matrix(parse_edges(ban, nodes, where="ban"), nodes),
        "it points to an earlier tier": _mark_backward_edges(tiers or (), nodes),
        "it is not among the candidates": _mark_non_candidates(candidates or {}, nodes),
        **impossible,
    }
    for reason, edges in forbidden.items():
        for parent, child in np.argwhere(edges & required):
            raise InputError(
                t"The edge {nodes[parent]!r} -> {nodes[child]!r} is retained, but {reason}. "
                t"Remove it from retain, or remove the other constraint."
            )
    check_acyclic([(nodes[p], nodes[c]) for p, c in np.argwhere(required)], source="retain")
    allowed = ~np.logical_or.reduce(list(forbidden.values()))
    return _apply_max_parents(
        Constraints(nodes, allowed, required, allowed.sum(axis=0)), max_parents
    )


def mark_feasible_edges(constraints: Constraints) -> Bools:
    """Mark the allowed edges that fit beside the required ones, in `max_parents` and acyclicity."""
    required = constraints.required
    feasible = constraints.allowed & (constraints.max_parents > required.sum(axis=0))
    graph: nx.DiGraph[Any] = nx.DiGraph(list(zip(*np.nonzero(required), strict=True)))
    for node in graph:
        feasible[list(nx.descendants(graph, node)), node] = False
    return np.asarray(feasible | required)


def build_edge_matrix(edges: Iterable[tuple[str, str]], nodes: Sequence[str]) -> Bools:
    """Return the boolean adjacency matrix of `edges`, with parents in rows."""
    position = {node: index for index, node in enumerate(nodes)}
    matrix = np.zeros((len(nodes), len(nodes)), dtype=bool)
    for parent, child in edges:
        matrix[position[parent], position[child]] = True
    return matrix


def to_list(names: object) -> list[Any]:
    """Return `names` as a list, wrapping a single name."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def check_acyclic(edges: Sequence[tuple[str, str]], *, source: str) -> None:
    """Raise InputError, naming the cycle, if `edges` contains one."""
    for cycle in nx.simple_cycles(nx.DiGraph(edges)) if edges else ():
        path = " -> ".join(map(repr, [*cycle, cycle[0]]))
        raise InputError(f"The edges in {source} form a cycle: {path}. Remove one of them.")


def get_dag_parents(dag: Edges, nodes: Sequence[str]) -> list[tuple[int, ...]]:
    """Validate `dag` against `nodes`, and return the indices of each node's parents."""
    if isinstance(dag, nx.DiGraph):
        check_names(dag.nodes, dict.fromkeys(nodes), where="the DAG", kind="node")
    edges = parse_edges(dag, nodes, where="the DAG")
    check_acyclic(edges, source="the DAG")
    return [tuple(np.flatnonzero(column).tolist()) for column in build_edge_matrix(edges, nodes).T]


def _mark_backward_edges(tiers: Sequence[Sequence[str]], nodes: tuple[str, ...]) -> Bools:
    tier_by_node: dict[str, int] = {}
    for position, tier in enumerate(tiers):
        if isinstance(tier, str) or not isinstance(tier, Iterable):
            raise InputError(f"tiers contains the single name {tier!r}. Write each tier as a list.")
        check_names(tier, nodes, where="tiers", kind="node")
        for node in tier:
            if tier_by_node.setdefault(node, position) != position:
                raise InputError(f"Node {node!r} is in two tiers. Keep it in one.")
    ranks = np.array([tier_by_node.get(node, len(tiers)) for node in nodes])
    backward: Bools = ranks[:, None] > ranks
    return backward


def _mark_non_candidates(candidates: Candidates, nodes: tuple[str, ...]) -> Bools:
    if isinstance(candidates, nx.DiGraph):
        candidates = {node: list(candidates.predecessors(node)) for node in candidates}
    if not isinstance(candidates, Mapping):
        raise InputError(f"candidates is {candidates!r}. Pass {{node: its possible parents}}.")
    check_names(candidates, dict.fromkeys(nodes), where="candidates", kind="node")
    pairs = [(parent, child) for child in candidates for parent in to_list(candidates[child])]
    excluded = ~build_edge_matrix(parse_edges(pairs, nodes, where="candidates"), nodes)
    excluded[:, [node not in candidates for node in nodes]] = False
    return excluded


def _apply_max_parents(
    constraints: Constraints, max_parents: int | Mapping[str, int] | None
) -> Constraints:
    if max_parents is None:
        return constraints
    nodes = constraints.nodes
    limits = max_parents if isinstance(max_parents, Mapping) else dict.fromkeys(nodes, max_parents)
    check_names(limits, dict.fromkeys(nodes), where="max_parents", kind="node")
    node_limits = constraints.max_parents.copy()
    for child, (node, retained_count) in enumerate(
        zip(nodes, constraints.required.sum(0), strict=True)
    ):
        limit = check_count(limits.get(node, node_limits[child]), name="max_parents", minimum=0)
        if retained_count > limit:
            raise InputError(
                f"Node {node!r} has {retained_count} retained parents, but max_parents is {limit}. "
                "Raise max_parents or retain fewer edges."
            )
        node_limits[child] = min(limit, node_limits[child])
    return replace(constraints, max_parents=node_limits)
