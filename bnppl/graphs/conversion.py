"""Conversion from arrays of node indices to graphs with named nodes."""

from collections.abc import Iterable, Sequence

import networkx as nx
import numpy as np

from bnppl.utils.typing import Ints, ParentSets


def list_edges(dag: ParentSets) -> list[tuple[int, int]]:
    """Return the `(parent, child)` pairs of a DAG with dims (child, slot)."""
    children, slots = np.nonzero(dag >= 0)
    return list(zip(dag[children, slots].tolist(), children.tolist(), strict=True))


def build_graph(
    edges: Iterable[tuple[int, int]] | Ints, nodes: Sequence[str], **attributes: object
) -> nx.DiGraph[str]:
    """Build a graph from `(parent, child)` pairs of indices into `nodes`."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.graph.update(attributes)
    graph.add_nodes_from(nodes)
    graph.add_edges_from((nodes[parent], nodes[child]) for parent, child in edges)
    return graph
