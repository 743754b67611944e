"""Comparison of a posterior over DAGs with another posterior, one DAG, or the true graph."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
lazy from sklearn import metrics

from bnppl.graphs.constraints import build_edge_matrix
from bnppl.graphs.validation import check_graph
from bnppl.results.edge_counts import build_edge_index, compute_edge_frequencies
from bnppl.results.layout import get_dag_draws
from bnppl.results.summaries import annotate_graph, check_threshold, edge_probabilities
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

type EdgeWeights = xr.DataTree | pd.DataFrame


@dataclass(frozen=True, slots=True, eq=False)
class EdgeCurves:
    """ROC and precision-recall curves of an edge ranking. Each has a row for each threshold."""

    roc_area: float
    average_precision: float
    roc: pd.DataFrame
    precision_recall: pd.DataFrame


def compare_edges(a: EdgeWeights, b: EdgeWeights, threshold: float = 0.1) -> pd.DataFrame:
    """List the edges on which two results disagree, such as with and without groups.

    Parameters
    ----------
    a, b : xarray.DataTree or pandas.DataFrame
        DAG draws, or matrices of edge probabilities. Their common nodes are compared.
    threshold : float
        The minimum difference in edge or link probability to list. 0 lists every edge.

    Returns
    -------
    pandas.DataFrame
        Indexed by `(parent, child)`, the largest difference first: `probability_a`,
        `probability_b` and `difference` (b minus a), and the same for the link.
    """
    check_threshold(threshold)
    matrices = to_probability_matrix(a), to_probability_matrix(b)
    nodes = [node for node in matrices[0].index if node in matrices[1].index]
    if len(nodes) < 2:
        raise InputError("a and b have fewer than 2 nodes in common. Compare results of one table.")
    first, second = (matrix.loc[nodes, nodes].to_numpy() for matrix in matrices)
    difference = second - first
    columns = {
        "probability_a": first,
        "probability_b": second,
        "difference": difference,
        "link_probability_a": first + first.T,
        "link_probability_b": second + second.T,
        "link_difference": difference + difference.T,
    }
    # If only the link differs, list it once, under the edge with the larger difference.
    is_larger = (abs(difference) > abs(difference.T)) | np.triu(
        abs(difference) == abs(difference.T)
    )
    magnitude = np.maximum(abs(difference), is_larger * abs(difference + difference.T))
    selected = (magnitude.round(12) >= threshold) & ~np.eye(len(nodes), dtype=bool)
    table = pd.DataFrame(
        {k: v[selected] for k, v in columns.items()}, build_edge_index(nodes, selected)
    )
    return table.iloc[np.argsort(-magnitude[selected], kind="stable")]


def prune(
    dag: nx.DiGraph[str], idata: xr.DataTree, threshold: float = 0.5, *, directed: bool = True
) -> nx.DiGraph[str]:
    """Remove from a DAG the edges whose support is below `threshold`.

    Parameters
    ----------
    dag : networkx.DiGraph
    idata : xarray.DataTree
        DAG draws, usually from `bootstrap`.
    threshold : float
        An edge is retained if at least this proportion of the draws contains it.
    directed : bool
        If False, draws that contain the reversed edge count too.

    Returns
    -------
    networkx.DiGraph
        A new graph, with the same node and edge attributes as `consensus` returns.
    """
    check_threshold(threshold)
    check_graph(dag)
    draws = get_dag_draws(idata)
    check_names(dag, dict.fromkeys(draws.nodes), where="the DAG", kind="node")
    pruned = dag.copy()
    pruned.graph.clear()  # the stored score does not apply to the pruned graph
    annotate_graph(pruned, idata, draws, compute_edge_frequencies(draws.parents))
    support = nx.get_edge_attributes(pruned, "probability" if directed else "link_probability")
    pruned.remove_edges_from(
        edge for edge, value in support.items() if round(value, 12) < threshold
    )
    return pruned


def edge_curves(
    weights: EdgeWeights, truth: nx.DiGraph[str], *, directed: bool = True
) -> EdgeCurves:
    """Compute the ROC and precision-recall curves of a result against a known graph.

    Parameters
    ----------
    weights : xarray.DataTree or pandas.DataFrame
        DAG draws, or any square matrix with parents in rows, where higher means more probable.
    truth : networkx.DiGraph
    directed : bool
        If False, each pair of nodes is one case, with its two directions summed.

    Returns
    -------
    EdgeCurves
        With `roc_area`, `average_precision`, and the tables `roc` and `precision_recall`.

    Examples
    --------
    >>> weights = pd.DataFrame([[0, 0.9], [0.1, 0]], list("ab"), list("ab"))
    >>> edge_curves(weights, nx.DiGraph([("a", "b")])).roc_area
    1.0
    """
    check_graph(truth)
    matrix = _to_square_matrix(weights)
    check_names(truth, dict.fromkeys(matrix.index), where="truth", kind="node")
    scores, actual = matrix.to_numpy(), build_edge_matrix(truth.edges, list(matrix.index))
    pair_mask = ~np.eye(len(scores), dtype=bool)
    if not directed:
        scores, actual, pair_mask = scores + scores.T, actual | actual.T, np.triu(pair_mask)
    scores, actual = scores[pair_mask], actual[pair_mask]
    if not np.isfinite(scores).all():
        raise InputError("weights has missing or infinite values. Pass a number for every pair.")
    if actual.all() or not actual.any():
        raise InputError("truth must have both adjacent and non-adjacent pairs of nodes.")
    fpr, tpr, thresholds = metrics.roc_curve(actual, scores)
    roc = {"threshold": thresholds, "false_positive_rate": fpr, "true_positive_rate": tpr}
    precision, recall, thresholds = metrics.precision_recall_curve(actual, scores)
    pr_curve = {
        "threshold": np.append(thresholds, np.inf),
        "precision": precision,
        "recall": recall,
    }
    return EdgeCurves(
        roc_area=float(metrics.auc(fpr, tpr)),
        average_precision=float(metrics.average_precision_score(actual, scores)),
        roc=pd.DataFrame(roc),
        precision_recall=pd.DataFrame(pr_curve),
    )


def to_probability_matrix(weights: EdgeWeights) -> pd.DataFrame:
    """Return the edge probabilities of a result, or validate and return a matrix of them."""
    matrix = _to_square_matrix(weights)
    values = matrix.to_numpy()
    if (invalid := values[~(abs(values - 0.5) <= 0.5 + 1e-6)]).size:
        raise InputError(f"The matrix contains {invalid[0]}. Pass probabilities from 0 to 1.")
    return matrix


def _to_square_matrix(weights: EdgeWeights) -> pd.DataFrame:
    if not isinstance(weights, pd.DataFrame):
        return edge_probabilities(weights)
    is_unique = weights.index.is_unique and weights.columns.is_unique
    if not is_unique or set(weights.index) != set(weights.columns):
        raise InputError(
            "The table must name the same nodes in its rows and columns, each once, "
            "as that of bn.edge_probabilities does."
        )
    return weights.reindex(columns=weights.index.rename(weights.columns.name)).astype(float)
