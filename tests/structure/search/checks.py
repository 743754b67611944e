import networkx as nx
import numpy as np
import pytest


def get_edges(nodes, best):
    edges = {
        (nodes[p], child)
        for child, row in zip(nodes, best.parents, strict=True)
        for p in row[row >= 0]
    }
    assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
    return edges


def check_total_score(table, best):
    """Assert that `best` is a DAG from `table` with the reported score, and return that score."""
    get_edges(table.nodes, best)
    children = np.repeat(np.arange(len(table.nodes)), np.diff(table.starts))
    rows = (table.parents == best.parents[children]).all(axis=1)
    assert rows.sum() == len(table.nodes)
    assert best.log_evidence == pytest.approx(table.log_evidence[rows].sum())
    assert best.log_prior == pytest.approx(table.log_prior[rows].sum())
    return best.log_evidence + best.log_prior
