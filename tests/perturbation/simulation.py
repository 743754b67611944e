"""Screens simulated from known networks."""

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from bnppl.perturbation import knockout_scores
from tests.shared_data import read_shared_csv


def simulate_knockout_screen(gene_count, seed, power=1, noise=0.07, edges_per_gene=1.6):
    """Return steady states of saturating regulation with hubs and feedback, and the true edges.

    The variance of the noise grows as a `power` of the level.
    """
    rng = np.random.default_rng(seed)
    hub_weights = 1 / np.arange(1, gene_count + 1)
    edges = (
        rng.random((gene_count, gene_count))
        < edges_per_gene * hub_weights[:, None] / hub_weights.sum()
    )
    edges &= ~np.tri(gene_count, dtype=bool) | (rng.random((gene_count, gene_count)) < 0.3)
    np.fill_diagonal(edges, False)
    weights = edges * rng.choice([-1, 1], edges.shape) * rng.uniform(2, 5, edges.shape)
    basal, max_levels = rng.normal(0, 0.7, gene_count), rng.uniform(0.5, 1.5, gene_count)
    levels = np.full((gene_count, gene_count), 0.5)
    for _ in range(200):
        production = 1 / (1 + np.exp(-basal - (levels - 0.5) @ weights))
        levels = (levels + production * (1 - np.eye(gene_count))) / 2
    noise_sd = (
        noise * (max_levels * levels + 0.02) ** (power / 2) * rng.lognormal(0, 0.2, gene_count)
    )
    values = max_levels * levels + noise_sd * rng.normal(size=levels.shape)
    names = [f"g{gene}" for gene in range(gene_count)]
    return pd.DataFrame(values, columns=names).assign(target=names), edges


def simulate_null_screen(rng, knockout_count, gene_count, log_noise_sd):
    """Return a screen with no effects. `log_noise_sd` is the SD of the genes' log noise."""
    values = 5 + 0.1 * rng.lognormal(0, log_noise_sd, gene_count) * rng.normal(
        size=(knockout_count, gene_count)
    )
    np.fill_diagonal(values, 0)
    data = pd.DataFrame(values).add_prefix("g")
    return data.assign(target=data.columns[:knockout_count])


def simulate_nested_screen(gene_count, seed, reporters=20, replicates=2, rates=(0.1, 0.15)):
    """Return noisy effects of a random transitive graph, and that graph."""
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((gene_count, gene_count)) < 2 / gene_count, 1)
    names = np.array([f"s{gene}" for gene in rng.permutation(gene_count)], dtype=object)
    graph = nx.transitive_closure(nx.from_numpy_array(edges, create_using=nx.DiGraph))
    reachable = nx.to_numpy_array(graph) + np.eye(gene_count) > 0
    true_effects = np.repeat(np.repeat(reachable.T, reporters, axis=0), replicates, axis=1)
    observed = rng.random(true_effects.shape) < np.where(true_effects, 1 - rates[1], rates[0])
    effects = pd.DataFrame(observed.astype(int), columns=np.repeat(names, replicates))
    return effects, nx.relabel_nodes(graph, dict(enumerate(names)))


def load_dream_screen(gene_count):
    data = read_shared_csv(f"data/dream4_{gene_count}_knockouts.csv")
    edge_list, edges = (
        read_shared_csv(f"data/dream4_{gene_count}_arcs.csv"),
        np.zeros((gene_count, gene_count), dtype=bool),
    )
    edges[
        data.columns.get_indexer(edge_list["parent"]), data.columns.get_indexer(edge_list["child"])
    ] = 1
    return data, edges


def compute_average_precisions(data, edges):
    """Return the average precision of `knockout_scores`, and that of z-scores."""
    values, off_diagonal = data.drop(columns="target"), ~np.eye(len(edges), dtype=bool)
    scores = knockout_scores(data, "target"), ((values - values.mean()) / values.std()).abs()
    return [
        average_precision_score(edges[off_diagonal], score_matrix.to_numpy()[off_diagonal])
        for score_matrix in scores
    ]
