import networkx as nx
import numpy as np
import pandas as pd


def simulate_gaussian_data(dag, row_count, seed):
    rng = np.random.default_rng(seed)
    columns = {}
    for node in nx.topological_sort(dag):
        columns[node] = rng.normal(size=row_count)
        for parent in dag.pred[node]:
            slope = rng.choice([-1, 1]) * rng.uniform(0.4, 0.9)
            columns[node] += slope * columns[parent] / columns[parent].std()
    return pd.DataFrame(columns)[list(dag)]


def draw_constraints(dag, seed):
    """Return random constraints that `dag` satisfies."""
    rng = np.random.default_rng(seed)
    order = list(nx.topological_sort(dag))
    return {
        "tiers": [order[: rng.integers(3)]],
        "retain": [edge for edge in dag.edges if rng.random() < 0.15],
        "ban": [pair for pair in sorted(nx.non_edges(dag)) if rng.random() < 0.15],
    }
