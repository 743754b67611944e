"""Exact draws where no choice of parent sets can form a cycle, as between slices of time."""

from itertools import pairwise

import networkx as nx
import numpy as np

from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling.initialization import compute_relative_scores
from bnppl.utils.typing import Ints


def is_always_acyclic(table: ScoreTable) -> bool:
    node_count = len(table.nodes)
    # The last column is for the padding.
    possible = np.zeros((node_count, node_count + 1), dtype=bool)
    for child in range(node_count):
        possible[child, table.parents[table.starts[child] : table.starts[child + 1]]] = True
    edges = possible[:, :node_count]
    if (edges & edges.T).any():
        return False
    return bool(nx.is_directed_acyclic_graph(nx.from_numpy_array(edges, create_using=nx.DiGraph)))


def draw_independent_rows(table: ScoreTable, draw_count: int, rng: np.random.Generator) -> Ints:
    """Draw each node's parent set independently, as rows of `table` with dims (draw, node)."""
    rows = np.empty((draw_count, len(table.nodes)), dtype=np.int64)
    scores = compute_relative_scores(table)
    for child, (start, stop) in enumerate(pairwise(table.starts)):
        weights = np.exp(scores[start:stop])
        rows[:, child] = start + rng.choice(stop - start, draw_count, p=weights / weights.sum())
    return rows
