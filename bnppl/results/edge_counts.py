"""Edge counts from DAG draws, computed without the dense array."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnppl.structure.draws import DagDraws
from bnppl.utils.typing import Bools, Floats, ParentSets


def compute_edge_frequencies(parents: ParentSets) -> Floats:
    """Return the proportion of draws with each edge, from lists with dims (..., child, slot)."""
    node_count = parents.shape[-2]
    # Shifted by one, the padding is counted in a first row, which is then dropped.
    counts = [
        np.bincount(parents[..., c, :].ravel() + 1, minlength=node_count + 1)
        for c in range(node_count)
    ]
    frequencies: Floats = np.stack(counts, axis=1)[1:] / np.prod(parents.shape[:-2])
    return frequencies


def iterate_distinct_dags(parents: ParentSets) -> Iterator[tuple[ParentSets, float]]:
    """Yield each distinct DAG, with dims (child, slot), and its proportion of the draws."""
    dags = parents.reshape(-1, *parents.shape[-2:])
    draw_indices: dict[bytes, list[int]] = {}
    for index, dag in enumerate(dags):
        draw_indices.setdefault(dag.tobytes(), []).append(index)
    return ((dags[indices[0]], len(indices) / len(dags)) for indices in draw_indices.values())


def build_edge_index(nodes: Sequence[str], mask: Bools) -> pd.MultiIndex:
    """Return the `(parent, child)` index of the cells in `mask`, ordered as `matrix[mask]`."""
    codes: Any = np.nonzero(mask)
    return pd.MultiIndex([list(nodes)] * 2, codes, names=["parent", "child"])


def to_node_frame(
    matrix: np.ndarray, draws: DagDraws, index_name: str = "parent", columns_name: str = "child"
) -> pd.DataFrame:
    """Convert a square matrix to a DataFrame with the node names on both axes."""
    return pd.DataFrame(
        matrix, pd.Index(draws.nodes, name=index_name), pd.Index(draws.nodes, name=columns_name)
    )
