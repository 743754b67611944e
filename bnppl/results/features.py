"""Posterior probabilities of pairwise structural features."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.results.edge_counts import compute_edge_frequencies, to_node_frame
from bnppl.results.layout import get_dag_draws
from bnppl.utils.jit import jit
from bnppl.utils.typing import Ints, ParentSets
from bnppl.utils.validation import check_names

_PAIRS_PER_CALL = 10**8


def feature_probabilities(
    idata: xr.DataTree, feature: Literal["ancestor", "markov_blanket", "link"]
) -> pd.DataFrame:
    """Return the posterior probability of `feature` for every pair of nodes.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws, from `sample` or `bootstrap`.
    feature : {"ancestor", "markov_blanket", "link"}
        A directed path leads from the row to the column; each is in the other's Markov blanket;
        an edge joins them in either direction.

    Returns
    -------
    pandas.DataFrame
        A square matrix, symmetric except for "ancestor".

    References
    ----------
    Friedman and Koller (2003), Being Bayesian about network structure, Machine Learning 50.
    """
    check_names([feature], ("ancestor", "markov_blanket", "link"), where="feature", kind="value")
    draws = get_dag_draws(idata)
    if feature == "link":
        probabilities = compute_edge_frequencies(draws.parents)
        return to_node_frame(probabilities + probabilities.T, draws, "node", "other")
    node_count = len(draws.nodes)
    dags = np.ascontiguousarray(draws.parents.reshape(-1, *draws.parents.shape[2:]))
    counts = np.zeros((node_count, node_count), dtype=np.int64)
    count_feature = _count_ancestors if feature == "ancestor" else _count_blankets
    batch_size = max(_PAIRS_PER_CALL // node_count**2, 1)
    for start in range(0, len(dags), batch_size):
        count_feature(dags[start : start + batch_size], counts)
    names = ("ancestor", "descendant") if feature == "ancestor" else ("node", "other")
    return to_node_frame(counts.T / len(dags), draws, *names)


@jit
def _count_ancestors(dags: ParentSets, counts: Ints) -> None:
    node_count = dags.shape[1]
    stack = np.empty(node_count, dtype=np.int64)
    visited_in = np.zeros(node_count, dtype=np.int64)
    search_id = 0
    for dag in dags:
        for node in range(node_count):
            search_id += 1
            stack[0], stack_size = node, 1
            while stack_size:
                stack_size -= 1
                for parent in dag[stack[stack_size]]:
                    if parent >= 0 and visited_in[parent] != search_id:
                        visited_in[parent] = search_id
                        counts[node, parent] += 1
                        stack[stack_size] = parent
                        stack_size += 1


@jit
def _count_blankets(dags: ParentSets, counts: Ints) -> None:
    node_count = dags.shape[1]
    last_draw = np.zeros((node_count, node_count), dtype=np.int64)
    for draw in range(len(dags)):
        for child in range(node_count):
            for parent in dags[draw, child]:
                for slot in range(-1, dags.shape[2]):
                    neighbor = child if slot < 0 else dags[draw, child, slot]
                    if min(parent, neighbor) < 0 or neighbor == parent:
                        continue
                    if last_draw[parent, neighbor] <= draw:
                        last_draw[parent, neighbor] = last_draw[neighbor, parent] = draw + 1
                        counts[parent, neighbor] += 1
                        counts[neighbor, parent] += 1
