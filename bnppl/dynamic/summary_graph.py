"""The summary graph, which has one node for each variable and shows feedback loops as cycles."""

import re
from itertools import islice, pairwise

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from bnppl.dynamic.lags import PanelSpec, format_lag_name
from bnppl.results.edge_counts import compute_edge_frequencies
from bnppl.results.layout import get_dag_draws
from bnppl.results.metadata import get_settings
from bnppl.results.summaries import check_threshold, edge_probabilities
from bnppl.utils.errors import InputError
from bnppl.utils.typing import ParentSets

_MIN_LAG_RATIO = 0.5  # relative to the probability of the most probable lag
_MAX_LOOPS = 10_000
_LAG_PATTERN = re.compile(r"(.*)\[t-([1-9]\d*)\]", re.DOTALL)


def rolled_probabilities(idata: xr.DataTree) -> pd.DataFrame:
    """Return the probability that each variable is a parent of each other, at any lag.

    Parameters
    ----------
    idata : xarray.DataTree
        From `sample` or `bootstrap`, of a `dynamic.Model`.

    Returns
    -------
    DataFrame
        Parents in rows. The diagonal holds each variable's dependence on its own lags.
    """
    names, parents = _merge_lags(idata)
    index, columns = pd.Index(names, name="parent"), pd.Index(names, name="child")
    return pd.DataFrame(compute_edge_frequencies(parents), index, columns)


def roll_up(
    network: xr.DataTree | nx.DiGraph[str],
    threshold: float | None = None,
    *,
    own_past: bool = False,
) -> nx.DiGraph[str]:
    """Merge each variable with its lags, for `plot_network` or for networkx.

    Parameters
    ----------
    network : xarray.DataTree or DiGraph
        DAG draws or one DAG, of a `dynamic.Model`.
    threshold : float, optional
        For draws: edges above this probability are kept. The default is 0.5.
    own_past : bool
        Whether to keep the edges from a variable to itself.

    Returns
    -------
    DiGraph
        It may have cycles. Edges have their `probability` and probable `lags` as attributes.

    Examples
    --------
    >>> dag = nx.DiGraph([("a[t-1]", "b"), ("b[t-2]", "a"), ("a[t-1]", "a")])
    >>> sorted(roll_up(dag).edges(data="lags"))
    [('a', 'b', (1,)), ('b', 'a', (2,))]
    """
    if not isinstance(network, nx.DiGraph):
        graph = _summarize_draws(network, 0.5 if threshold is None else threshold)
    elif threshold is None:
        graph = _summarize_dag(network)
    else:
        raise InputError("threshold applies to draws, not to one graph. Omit it.")
    if not own_past:
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    return graph


def feedback_loops(idata: xr.DataTree, threshold: float = 0.5) -> pd.Series:
    """List the loops among variables with probability above `threshold`, the most probable first.

    A loop counts in the draws that contain all its edges. It is named as in `a -> b -> a`.
    """
    check_threshold(threshold)
    names, parents = _merge_lags(idata)
    adjacency = (compute_edge_frequencies(parents) > threshold) & ~np.eye(len(names), dtype=bool)
    graph, by_loop = nx.from_numpy_array(adjacency, create_using=nx.DiGraph), {}
    loops = list(islice(nx.simple_cycles(graph), _MAX_LOOPS + 1))
    if len(loops) > _MAX_LOOPS:
        raise InputError(f"The graph has over {_MAX_LOOPS:,} loops. Raise threshold.")
    for loop in loops:
        first = loop.index(min(loop))
        path = [*loop[first:], *loop[: first + 1]]
        has_edge = [(parents[:, c] == p).any(axis=1) for p, c in pairwise(path)]
        by_loop[" -> ".join(names[node] for node in path)] = np.logical_and.reduce(has_edge).mean()
    probabilities = (
        pd.Series(by_loop, name="probability", dtype=float).rename_axis("loop").sort_index()
    )
    return probabilities[probabilities > threshold].sort_values(ascending=False, kind="stable")


def read_panel_spec(idata: xr.DataTree) -> PanelSpec:
    if "dynamic" not in (settings := get_settings(idata)):
        raise InputError(
            "This result is not from a dynamic model. Use bn.dynamic.Model(data, time=...)."
        )
    return PanelSpec.deserialize(settings["dynamic"])


def _merge_lags(idata: xr.DataTree) -> tuple[list[str], ParentSets]:
    """Return the variables, and their parents at any lag with dims (draw, child, slot)."""
    panel_spec, draws = read_panel_spec(idata), get_dag_draws(idata)
    index_by_name = {node: index for index, node in enumerate(draws.nodes)}
    names = sorted([*panel_spec.varying, *panel_spec.fixed], key=index_by_name.__getitem__)
    source = {
        format_lag_name(name, lag): i
        for i, name in enumerate(names)
        for lag in range(panel_spec.lag_count + 1)
    }
    merged = np.array([*(source.get(node, -1) for node in draws.nodes), -1], dtype=np.int16)
    parents = draws.parents[:, :, [index_by_name[name] for name in names]]
    parents = np.sort(merged[parents.reshape(-1, *parents.shape[2:])])
    parents[..., 1:][parents[..., 1:] == parents[..., :-1]] = -1
    return names, parents


def _summarize_draws(idata: xr.DataTree, threshold: float) -> nx.DiGraph[str]:
    check_threshold(threshold)
    summary, by_lag = rolled_probabilities(idata), edge_probabilities(idata)
    lags, families = range(read_panel_spec(idata).lag_count + 1), get_settings(idata)["families"]
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from((name, {"family": families[name]}) for name in summary.columns)
    for row, column in np.argwhere(summary.to_numpy() > threshold):
        parent, child = summary.index[row], summary.columns[column]
        probabilities = np.array(
            [by_lag[child].get(format_lag_name(parent, lag), 0) for lag in lags]
        )
        probable_lags = tuple(
            np.flatnonzero(probabilities >= _MIN_LAG_RATIO * probabilities.max()).tolist()
        )
        graph.add_edge(
            parent, child, probability=float(summary.to_numpy()[row, column]), lags=probable_lags
        )
    return graph


def _summarize_dag(dag: nx.DiGraph[str]) -> nx.DiGraph[str]:
    def parse_lag(node: str) -> tuple[str, int]:
        return (match[1], int(match[2])) if (match := _LAG_PATTERN.fullmatch(node)) else (node, 0)

    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from((parse_lag(node)[0], values) for node, values in dag.nodes(data=True))
    for node, child in dag.edges:
        parent, lag = parse_lag(node)
        lags = graph.get_edge_data(parent, child, {}).get("lags", ())
        graph.add_edge(parent, child, probability=1.0, lags=tuple(sorted((*lags, lag))))
    return graph
