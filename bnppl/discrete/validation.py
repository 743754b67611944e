"""Validation of the levels, parents and probability tables of a network."""

from collections.abc import Mapping, Sequence

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from bnppl.data.columns import Level
from bnppl.graphs.validation import check_dag
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_names

MAX_NODES = 10_000

# Files contain rounded values. A row whose sum error is between these bounds is renormalised.
_RESCALE_TOLERANCE = 1e-6
_MAX_SUM_ERROR = 0.0101


def validate_levels(node: str, levels: Sequence[Level]) -> tuple[Level, ...]:
    if isinstance(levels, str) or not hasattr(levels, "__len__") or not len(levels):
        raise InputError(f"Node {node!r} has levels {levels!r}. Pass a non-empty list.")
    if len(set(levels)) < len(levels):
        raise InputError(f"Node {node!r} has a duplicate level in {list(levels)}. Rename one.")
    return tuple(level.item() if isinstance(level, np.generic) else level for level in levels)


def validate_graph(nodes: Sequence[str], parents: Mapping[str, Sequence[str]]) -> nx.DiGraph[str]:
    """Return a validated DAG that preserves the order of each node's `parents`."""
    if not nodes or not all(isinstance(node, str) for node in nodes):
        raise InputError("A network needs at least one node, and node names must be strings.")
    if len(nodes) > MAX_NODES:
        raise InputError(f"The network has {len(nodes):,} nodes, and the limit is {MAX_NODES:,}.")
    known_nodes = dict.fromkeys(nodes)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(nodes)
    for node, parent_spec in parents.items():
        node_parents = [parent_spec] if isinstance(parent_spec, str) else parent_spec
        check_names([node, *node_parents], known_nodes, where="parents", kind="node")
        graph.add_edges_from((parent, node) for parent in node_parents)
    check_dag(graph)
    return graph


def validate_table(
    node: str,
    table: ArrayLike | None,
    parents: Sequence[str],
    levels: Mapping[str, Sequence[Level]],
) -> Floats:
    """Return a validated, read-only copy of a node's probability table."""
    if table is None:
        raise InputError(f"Node {node!r} has no table of probabilities. Add one to tables.")
    shape = tuple(len(levels[name]) for name in [*parents, node])
    values = np.array(table, dtype=np.float64, order="C")
    if values.shape != shape:
        raise InputError(
            f"The table of {node!r} has shape {values.shape}. It needs {shape}, "
            f"with axes for {[*parents, node]}."
        )
    row_sums = values.sum(axis=-1, keepdims=True)
    is_valid = (np.abs(row_sums - 1) <= _MAX_SUM_ERROR) & (values >= 0)
    for *row, _ in np.argwhere(~is_valid)[:1]:
        condition = {
            parent: levels[parent][index] for parent, index in zip(parents, row, strict=True)
        }
        raise InputError(
            f"The probabilities of {node!r}{f' given {condition}' if condition else ''} are "
            f"{values[*row].tolist()}. They must be non-negative and sum to 1."
        )
    np.divide(values, row_sums, out=values, where=np.abs(row_sums - 1) > _RESCALE_TOLERANCE)
    values.flags.writeable = False
    return values
