"""Score tables to test on, and their posteriors by enumeration."""

from itertools import combinations, pairwise, product, starmap

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.graphs.parent_sets import pad_sets
from bnppl.scores.table import ScoreTable


def build_score_table(scores):
    """Make a table from one {parents: score} for each node."""
    rows = [
        (f"x{child}", tuple(f"x{parent}" for parent in parents), score)
        for child, sets in enumerate(scores)
        for parents, score in sets.items()
    ]
    return ScoreTable.from_frame(pd.DataFrame(rows, columns=["child", "parents", "log_evidence"]))


def list_subsets(options, max_size):
    return [*combinations(options, size) for size in range(max_size + 1)]


def build_flat_table(n):
    return build_score_table(
        [dict.fromkeys(list_subsets(set(range(n)) - {i}, n), 0.0) for i in range(n)]
    )


def build_ragged_table(n, rng, score_range, sets_per_node=5):
    """Random scores and priors for a few random sets: some nodes lack the empty set."""
    scores = []
    for child in range(n):
        options = list_subsets(set(range(n)) - {child}, 3)
        selected = {options[index] for index in rng.integers(len(options), size=sets_per_node - 1)}
        selected.add(tuple(range(max(child - rng.integers(2), 0), child)))
        levels = score_range * rng.integers(2, size=len(selected)) + rng.normal(size=len(selected))
        scores.append(dict(zip(sorted(selected), levels - 1e5, strict=True)))
    frame = build_score_table(scores).to_frame()
    return ScoreTable.from_frame(frame.assign(log_prior=rng.normal(size=len(frame))))


def simulate_table(
    n, row_count, seed, *, degree=1.5, max_parents=3, candidates=None, nonlinearity=0.0
):
    """Return BIC scores of linear regressions. `nonlinearity` in the data makes competing modes."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(row_count, n))
    for child in range(1, n):
        for parent in rng.permutation(child)[: min(rng.poisson(degree), max_parents)]:
            cause = data[:, parent] + nonlinearity * np.abs(data[:, parent])
            data[:, child] += rng.choice([-1, 1]) * rng.uniform(0.3, 1.2) * cause
        data[:, child] = (data[:, child] - data[:, child].mean()) / data[:, child].std()
    cov = np.corrcoef(data[:, rng.permutation(n)].T)
    similarity = np.abs(cov) + np.abs(np.linalg.inv(cov + 0.1 * np.eye(n)))
    np.fill_diagonal(similarity, -1)
    sets, scores = [], []
    for child in range(n):
        options = np.sort(np.argsort(-similarity[child])[: candidates or n - 1]).tolist()
        for size in range(max_parents + 1):
            group = list(combinations(options, size))
            index = np.array(group, dtype=int).reshape(len(group), size)
            coefficients = np.linalg.solve(
                cov[index[:, :, None], index[:, None]], cov[index, child, None]
            )
            residual = 1 - (coefficients[..., 0] * cov[index, child]).sum(axis=1)
            sets += group
            scores.append(-row_count / 2 * np.log(residual) - size / 2 * np.log(row_count))
    starts = np.arange(n + 1) * (len(sets) // n)
    nodes = tuple(f"x{i}" for i in range(n))
    return ScoreTable(nodes, starts, pad_sets(sets), np.concatenate(scores), np.zeros(len(sets)))


def build_graph(parents):
    graph = nx.empty_graph(len(parents), nx.DiGraph)
    graph.add_edges_from(
        (p, child) for child, row in enumerate(parents.tolist()) for p in row if p >= 0
    )
    return graph


def enumerate_dags(table):
    """Return every DAG, with dims (dag, node, slot), and its posterior probability."""
    choices = product(*starmap(range, pairwise(table.starts)))
    rows = np.array(
        [r for r in choices if nx.is_directed_acyclic_graph(build_graph(table.parents[list(r)]))]
    )
    lp = (table.log_evidence + table.log_prior)[rows].sum(axis=1)
    weights = np.exp(lp - lp.max())
    return table.parents[rows], weights / weights.sum()


def compute_edge_frequencies(parents, weights=None):
    """Return the proportion of DAGs that contain each edge, with parents in rows."""
    n = parents.shape[-2]
    dags = parents.reshape(np.prod(parents.shape[:-2]), *parents.shape[-2:])
    return np.array([np.average((dags == p).any(axis=-1), 0, weights) for p in range(n)])


def build_bimodal_table(n, backward=0.0):
    """Return scores of a path with two modes, one in each direction, separated by 1,000 nats."""
    scores = [{(i - 1,): 0.0, (i + 1,): 0.0} for i in range(n)]
    scores[0], scores[-1] = {(): -1000.0, (1,): backward}, {(): -1000.0, (n - 2,): 0.0}
    return build_score_table(scores)
