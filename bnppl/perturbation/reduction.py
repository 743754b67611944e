"""Transitive reduction of signed graphs that may have cycles."""

from collections.abc import Hashable, Iterable

import networkx as nx

from bnppl.utils.errors import InputError


def transitive_reduction[Node: Hashable](graph: nx.DiGraph[Node]) -> nx.DiGraph[Node]:
    """Remove every edge that a longer path explains, preserving reachability.

    If edges have an `effect_sign`, a path explains an edge only if its signs multiply to the
    edge's. Edges within a cycle are retained, since knock-outs cannot identify its node order. Nor
    is an edge into or out of a cycle explained by another between the same two components.

    Parameters
    ----------
    graph : DiGraph
        Such as that of `effect_graph` or `nested_effects`.

    Returns
    -------
    DiGraph
        A copy, with the attributes of the remaining nodes and edges.

    References
    ----------
    Wagner (2001). How to reconstruct a large genetic network from n gene perturbations in fewer
    than n² easy steps. Bioinformatics 17.

    Examples
    --------
    >>> list(transitive_reduction(nx.DiGraph(["ab", "bc", "ac"])).edges)
    [('a', 'b'), ('b', 'c')]
    """
    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"The graph is a {type(graph).__name__}. Pass a networkx.DiGraph.")
    components = nx.condensation(graph)
    component_of = components.graph["mapping"]
    # A state is a node and the sign of the path to it. `reachable` has one bit for each state.
    bit = {(node, sign): 1 << index for index, (node, sign) in enumerate(_list_signed_nodes(graph))}
    reachable: dict[tuple[Node, int], int] = {}
    reduced = graph.copy()
    for component in reversed(list(nx.topological_sort(components))):
        members = components.nodes[component]["members"]
        outgoing = {node: _list_outgoing_edges(graph, node, members) for node in members}
        for node, edges in outgoing.items():
            for child, sign in edges:
                if any(
                    component_of[sibling] != component_of[child]
                    and reachable[sibling, sibling_sign] & bit[child, sign]
                    for sibling, sibling_sign in edges
                ):
                    reduced.remove_edge(node, child)
        signed_subgraph = nx.DiGraph(
            ((parent, sign), (child, sign * edge_sign))
            for parent, child, edge_sign in graph.subgraph(members).edges(
                data="effect_sign", default=1
            )
            for sign in (1, -1)
        )
        signed_subgraph.add_nodes_from(_list_signed_nodes(members))
        for signed_component in nx.strongly_connected_components(signed_subgraph):
            reached = 0
            for node, sign in signed_component:
                reached |= bit[node, sign]
                for child, edge_sign in outgoing[node]:
                    reached |= reachable[child, sign * edge_sign]
            reachable |= dict.fromkeys(signed_component, reached)
    return reduced


def _list_signed_nodes[Node](nodes: Iterable[Node]) -> list[tuple[Node, int]]:
    return [(node, sign) for node in nodes for sign in (1, -1)]


def _list_outgoing_edges[Node: Hashable](
    graph: nx.DiGraph[Node], node: Node, component: set[Node]
) -> list[tuple[Node, int]]:
    edges = graph.out_edges(node, data="effect_sign", default=1)
    for _, child, sign in edges:
        if sign not in (1, -1):
            raise InputError(f"The edge {node!r} -> {child!r} has sign {sign!r}. Use 1 or -1.")
    return [(child, sign) for _, child, sign in edges if child not in component]
