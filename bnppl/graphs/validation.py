"""Validation of the graphs that users pass."""

import networkx as nx

from bnppl.graphs.constraints import check_acyclic
from bnppl.utils.errors import InputError


def check_graph(graph: object) -> None:
    """Raise InputError unless `graph` is a DiGraph."""
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise InputError(
            f"Expected a networkx.DiGraph, but got a {type(graph).__name__}. "
            "Create one with bn.consensus, bn.search or networkx.DiGraph(edges)."
        )


def check_dag(dag: nx.DiGraph[str]) -> None:
    """Raise InputError unless `dag` is an acyclic DiGraph."""
    check_graph(dag)
    if not nx.is_directed_acyclic_graph(dag):
        check_acyclic(list(dag.edges), source="the DAG")
