"""Tables and graphs that summarize a posterior over DAGs."""

import math
from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from bnppl.graphs.conversion import build_graph, list_edges
from bnppl.results.edge_counts import (
    build_edge_index,
    compute_edge_frequencies,
    iterate_distinct_dags,
    to_node_frame,
)
from bnppl.results.layout import MAX_DENSE_NODES, get_dag_draws, get_edge_matrix
from bnppl.results.metadata import get_probability_label, get_settings
from bnppl.structure.diagnostics import MIN_DRAWS, compute_diagnostics
from bnppl.structure.draws import DagDraws
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, ParentSets
from bnppl.utils.validation import check_proportion

type Pair = tuple[str, str]


def edge_probabilities(idata: xr.DataTree) -> pd.DataFrame:
    """Return the probability of every edge as a matrix.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws, from `sample` or `bootstrap`.

    Returns
    -------
    pandas.DataFrame
        The proportion of draws that contain each edge, with parents in rows, children in columns.
    """
    draws = get_dag_draws(idata)
    return to_node_frame(compute_edge_frequencies(draws.parents), draws)


def edge_summary(idata: xr.DataTree) -> pd.DataFrame:
    """List the edges, the most probable first, with their probabilities and diagnostics.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws, from `sample` or `bootstrap`.

    Returns
    -------
    pandas.DataFrame
        Indexed by `(parent, child)`. Above 200 nodes, pairs that no draw links are omitted.

        - `probability`, `link_probability`: of this edge, and of either direction.
        - `allowed`: False if the constraints exclude the edge, so that its probability of 0 is not
          evidence. The column is absent for a bare score table.
        - `between_group`, with groups: that the two nodes' group means are associated beyond what
          the edges explain. It is symmetric, and NaN unless both vary within groups and have
          random effects. A result of release 0.2.0 has `within_group` instead.
        - `mcse`, `ess`, `r_hat`: the Monte Carlo error of `probability`, the effective sample
          size, and the between-chain disagreement. They need eight draws in each chain.
    """
    draws = get_dag_draws(idata)
    probabilities = compute_edge_frequencies(draws.parents)
    links = probabilities + probabilities.T
    selected = (
        links > 0
        if len(probabilities) > MAX_DENSE_NODES
        else ~np.eye(len(probabilities), dtype=bool)
    )
    allowed = get_edge_matrix(idata, "allowed", draws.nodes)
    matrices = {
        "probability": probabilities,
        "link_probability": links,
        "allowed": None if allowed is None else allowed.astype(bool),
        "between_group": get_edge_matrix(idata, "between_group", draws.nodes),
        "within_group": get_edge_matrix(idata, "within_group", draws.nodes),  # only in format 1
        **_compute_edge_diagnostics(draws.parents),
    }
    index = build_edge_index(draws.nodes, selected)
    columns = {name: matrix[selected] for name, matrix in matrices.items() if matrix is not None}
    order = ["probability", "link_probability"]
    return pd.DataFrame(columns, index).sort_values(order, ascending=False, kind="stable")


def consensus(idata: xr.DataTree, threshold: float = 0.5) -> nx.DiGraph[str]:
    """Build a DAG of the probable links, each in its more probable direction unless cyclic.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws, from `sample` or `bootstrap`.
    threshold : float
        Pairs whose `link_probability` is above this are joined.

    Returns
    -------
    networkx.DiGraph
        Nodes carry their `family`. Edges carry `probability`, `link_probability` and, with groups,
        `between_group`, as in `edge_summary`.
    """
    check_threshold(threshold)
    draws = get_dag_draws(idata)
    probabilities = compute_edge_frequencies(draws.parents)
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(draws.nodes)
    allowed = get_edge_matrix(idata, "allowed", draws.nodes)
    # Round off floating-point error, so that a link exactly at the threshold is excluded.
    links = np.argwhere(np.triu((probabilities + probabilities.T).round(12) > threshold))
    edges = [
        (a, b) if probabilities[a, b] >= probabilities[b, a] else (b, a) for a, b in links.tolist()
    ]

    def can_reverse(edge: tuple[int, int]) -> bool:
        return probabilities[edge] < 1 and (allowed is None or bool(allowed[edge[::-1]]))

    # Add the most certain directions first, so that a cycle reverses its least certain edge.
    for a, b in sorted(
        edges, key=lambda edge: (can_reverse(edge), probabilities[edge[::-1]] - probabilities[edge])
    ):
        reverse = nx.has_path(dag, draws.nodes[b], draws.nodes[a])
        dag.add_edge(*(draws.nodes[index] for index in ((b, a) if reverse else (a, b))))
    return annotate_graph(dag, idata, draws, probabilities)


def probability(idata: xr.DataTree, feature: Callable[[nx.DiGraph[str]], object]) -> float:
    """Return the posterior probability of any predicate on the graph.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws, from `sample` or `bootstrap`.
    feature : callable
        A predicate on a `networkx.DiGraph`, called once for each distinct DAG, such as
        `lambda dag: networkx.has_path(dag, "age", "weight")`.

    Returns
    -------
    float
        The proportion of draws for which `feature` is true.
    """
    if not callable(feature):
        raise InputError(
            f"feature is {feature!r}. Pass a function of a DAG, such as "
            "lambda dag: dag.has_edge('a', 'b'), or use bn.feature_probabilities."
        )
    draws = get_dag_draws(idata)
    dags = iterate_distinct_dags(draws.parents)
    return math.fsum(
        weight for dag, weight in dags if feature(build_graph(list_edges(dag), draws.nodes))
    )


def annotate_graph(
    graph: nx.DiGraph[str], idata: xr.DataTree, draws: DagDraws, probabilities: Floats
) -> nx.DiGraph[str]:
    """Set the result's families and probabilities as attributes of `graph`, and return it."""
    nx.set_node_attributes(graph, get_settings(idata).get("families", {}), "family")
    if (label := get_probability_label(idata)) != "probability":
        graph.graph["share_word"] = label
    node_index = {node: index for index, node in enumerate(draws.nodes)}
    between = get_edge_matrix(idata, "between_group", draws.nodes)
    for parent, child, values in graph.edges(data=True):
        a, b = node_index[parent], node_index[child]
        values["probability"] = float(probabilities[a, b])
        values["link_probability"] = float(probabilities[a, b] + probabilities[b, a])
        if between is not None:
            values["between_group"] = float(between[a, b])
    return graph


def list_between_group_pairs(idata: xr.DataTree, threshold: float = 0.5) -> dict[Pair, float]:
    """Return the pairs whose `between_group` exceeds `threshold`, the most probable first."""
    nodes = tuple(map(str, np.atleast_1d(idata["posterior"].to_dataset()["child"].values)))
    if (between := get_edge_matrix(idata, "between_group", nodes)) is None:
        return {}
    indices = np.argwhere(np.triu(between > threshold)).tolist()
    pairs = {(nodes[a], nodes[b]): float(between[a, b]) for a, b in indices}
    return dict(sorted(pairs.items(), key=lambda item: -item[1]))


def check_threshold(threshold: object) -> None:
    """Raise unless `threshold` is a number in [0, 1]."""
    check_proportion(threshold, name="threshold", closed=True)


def _compute_edge_diagnostics(parents: ParentSets) -> dict[str, Floats]:
    chain_count, draw_count, node_count, _ = parents.shape
    values = np.full((3, node_count, node_count), np.nan)
    if draw_count >= MIN_DRAWS:
        values[:] = np.array([0, chain_count * (draw_count // 2 * 2), 1])[:, None, None]
        edges = compute_diagnostics(parents)
        values[:, edges.parent, edges.child] = edges.mcse, edges.ess, edges.r_hat
    return dict(zip(("mcse", "ess", "r_hat"), values, strict=True))
