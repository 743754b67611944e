"""Networks and scores for the tests of search and of sampling on demand."""

import numpy as np
import pandas as pd

import bnppl as bn
from bnppl.scores.table import ScoreTable


def simulate_gaussian_network(node_count, row_count, seed=0):
    """Return shuffled, standardised columns with two parents each on average, and the edges."""
    rng = np.random.default_rng(seed)
    values, edges = rng.normal(size=(node_count, row_count)), []
    names = [f"v{index}" for index in rng.permutation(node_count)]
    for node in range(1, node_count):
        parents = rng.choice(node, min(node, rng.poisson(2), 6), replace=False)
        coefficients = rng.uniform(0.4, 1, len(parents)) * rng.choice([-1, 1], len(parents))
        values[node] += coefficients @ values[parents]
        values[node] /= values[node].std()
        edges += [(names[parent], names[node]) for parent in parents]
    return pd.DataFrame(values.T, columns=names).iloc[:, rng.permutation(node_count)], edges


def build_ragged_table(node_count, set_count, seed):
    """Return random scores for random sets, so that subsets are missing and some edges forced."""
    rng = np.random.default_rng(seed)
    rows = {}
    for child in range(node_count):
        # The first set contains only earlier nodes, so some DAG is possible.
        for options in [np.arange(child), *[np.delete(np.arange(node_count), child)] * set_count]:
            parents = rng.choice(options, min(rng.integers(4), len(options)), replace=False)
            rows[f"v{child}", tuple(f"v{parent}" for parent in sorted(parents))] = len(parents)
    frame = pd.DataFrame(list(rows), columns=["child", "parents"])
    evidence = rng.normal(list(rows.values()), 2)
    return ScoreTable.from_frame(
        frame.assign(log_evidence=evidence, log_prior=-rng.random(len(rows)))
    )


def compute_edge_frequencies(dags):
    """Return the proportion of draws that contain each edge, with parents in rows."""
    nodes = range(len(dags.nodes))
    return np.array([(dags.parents == parent).any(axis=-1).mean(axis=(0, 1)) for parent in nodes])


def build_local_scores(data, score="bic-g", graph_prior="size", **settings):
    return bn.Model(data, score=score, graph_prior=graph_prior, **settings).local_scores
