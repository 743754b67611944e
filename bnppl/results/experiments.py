"""Which node to perturb next."""

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.results.layout import get_dag_draws


def suggest_experiment(idata: xr.DataTree) -> pd.DataFrame:
    """Rank the nodes by the expected information gain of an intervention on each.

    More rows of any kind would identify the links, but only an intervention on a node identifies
    the directions of its links. So its `information` is the entropy, in bits, of those directions,
    conditional on which links it has: the gain from a large experiment.

    Returns
    -------
    DataFrame
        Indexed by node, best first, with `information` and the expected number of `links`.

    References
    ----------
    Tong and Koller (2001), Proceedings of IJCAI 17, 863-869.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example()[["age", "pneumonia", "cough"]])
    >>> suggest_experiment(bn.sample(model, random_seed=1)).index[0]
    'pneumonia'
    """
    dags = get_dag_draws(idata)
    parents = dags.parents.reshape(-1, *dags.parents.shape[2:])
    draw_count, node_count, _ = parents.shape
    # Hash a node set as the sum of random 64-bit values, modulo 2**64. Collisions are negligible.
    hashes: np.ndarray = np.random.default_rng(0).integers(
        2**64, size=(node_count,), dtype=np.uint64
    )
    draws, children, slots = np.nonzero(parents >= 0)
    sources = parents[draws, children, slots]
    incoming, outgoing = np.zeros((2, node_count, draw_count), dtype=np.uint64)
    np.add.at(incoming, (children, draws), hashes[sources])
    np.add.at(outgoing, (sources, draws), hashes[children])
    gains = [
        _compute_entropy(hashes[0] * parent_hash + neighbor_hash) - _compute_entropy(neighbor_hash)
        for parent_hash, neighbor_hash in zip(incoming, incoming + outgoing, strict=True)
    ]
    links = np.bincount(np.append(sources, children), minlength=node_count) / draw_count
    table = pd.DataFrame({"information": gains, "links": links}, pd.Index(dags.nodes, name="node"))
    return table.sort_values("information", ascending=False, kind="stable")


def _compute_entropy(labels: np.ndarray) -> float:
    proportions = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-np.sort(proportions * np.log2(proportions)).sum())
