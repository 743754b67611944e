"""Distances and confusion counts between two graphs."""

import math

import networkx as nx
import pandas as pd

from bnppl.graphs.validation import check_graph
from bnppl.utils.errors import InputError


def compare_dags(estimate: nx.DiGraph[str], truth: nx.DiGraph[str]) -> pd.Series:
    """Count the edges on which two graphs agree and disagree.

    Every ordered pair of different nodes is one case, so a reversed edge is both a false positive
    and a false negative. To ignore directions that are not identifiable, pass the `cpdag` of each.

    Parameters
    ----------
    estimate, truth : networkx.DiGraph
        A node that one of them lacks has no edges there.

    Returns
    -------
    pandas.Series
        The confusion counts, and the derived rates, which are NaN if their denominator is 0.
        `structural_hamming_distance` is the number of links that are `missing`, `extra` or
        `misdirected`.

    Examples
    --------
    >>> truth = nx.DiGraph([("a", "b"), ("b", "c")])
    >>> result = compare_dags(nx.DiGraph([("a", "b"), ("c", "b")]), truth)
    >>> result["true_positives"], result["structural_hamming_distance"]
    (1, 1)
    """
    check_graph(estimate)
    check_graph(truth)
    if len(estimate) and len(truth) and set(estimate).isdisjoint(truth):
        raise InputError("estimate and truth share no node. Use the same node names in both.")
    node_count = len({*estimate, *truth})
    estimated, actual = ({(a, b) for a, b in graph.edges if a != b} for graph in (estimate, truth))
    estimated_links, true_links, wrong_links = (
        set(map(frozenset, edges)) for edges in (estimated, actual, estimated ^ actual)
    )
    tp, fp, fn = len(estimated & actual), len(estimated - actual), len(actual - estimated)
    tn = node_count * (node_count - 1) - len(estimated | actual)
    recall, precision = _compute_rate(tp, fn), _compute_rate(tp, fp)
    measures = {
        "true_positives": tp,
        "false_positives": fp,
        "false_negatives": fn,
        "true_negatives": tn,
        "true_positive_rate": recall,
        "false_positive_rate": _compute_rate(fp, tn),
        "positive_predictive_value": precision,
        "false_omission_rate": _compute_rate(fn, tn),
        "accuracy": _compute_rate(tp + tn, fp + fn),
        "g_measure": math.sqrt(recall * precision),
        "f1_score": _compute_rate(2 * tp, fp + fn),
        "missing": len(true_links - estimated_links),
        "extra": len(estimated_links - true_links),
        "misdirected": len(wrong_links & estimated_links & true_links),
        "structural_hamming_distance": len(wrong_links),
    }
    return pd.Series(measures, dtype=object)


def _compute_rate(count: int, complement: int) -> float:
    return count / (count + complement) if count + complement else math.nan
