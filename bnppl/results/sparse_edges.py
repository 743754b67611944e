"""Large posteriors, which store each node's parents and compute `edge` when it is read.

Only this module uses xarray's internals: its lazy indexing.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from bnppl.utils.typing import Ints, ParentSets

EDGE_DIMS = ("chain", "draw", "parent", "child")
SPARSE_DIMS = ("chain", "draw", "child", "slot")
COMPRESSED = frozendict(zlib=True, complevel=1)
_NODES_ATTRIBUTE = "nodes"


class SparseEdgeTree(xr.DataTree):  # type: ignore[no-untyped-call]
    """A DataTree that omits the lazy `edge` from its file. `bn.load` restores it."""

    __slots__ = ()

    def to_netcdf(self, *args: Any, **options: Any) -> Any:
        """Write the tree as `xarray.DataTree.to_netcdf` does."""
        return xr.DataTree.to_netcdf(drop_lazy_edge(self), *args, **options)


def drop_lazy_edge(tree: xr.DataTree) -> xr.DataTree:
    """Copy `tree`, without the `edge` arrays that are derived from its parent lists."""
    stored = tree.copy()
    for node in stored.subtree:
        if has_sparse_edges(node.dataset):
            node.dataset = node.to_dataset(inherit=False).drop_vars("edge", errors="ignore")
    return stored


def has_sparse_edges(posterior: xr.Dataset) -> bool:
    """Return whether a group stores parent lists."""
    return "parents" in posterior.data_vars and _NODES_ATTRIBUTE in posterior["parents"].attrs


def build_parents_variable(parents: ParentSets, nodes: tuple[str, ...]) -> xr.Variable[Any, Any]:
    """Wrap parent lists, storing the node names in an attribute that slicing preserves."""
    return xr.Variable(
        SPARSE_DIMS, parents, {_NODES_ATTRIBUTE: json.dumps(nodes)}, dict(COMPRESSED)
    )


def get_parent_indices(posterior: xr.Dataset, names: pd.Index) -> Ints:
    """Map each stored node index to its index in `names`, or -1. The padding maps to -1."""
    stored_names = pd.Index(json.loads(posterior["parents"].attrs[_NODES_ATTRIBUTE]))
    return np.append(names.get_indexer(stored_names), -1).astype(np.int64)


def expand_scalar_dims(posterior: xr.Dataset) -> xr.Dataset:
    """Restore the dimensions that scalar indexing dropped."""
    return posterior.expand_dims([dim for dim in EDGE_DIMS if posterior[dim].ndim == 0])


def add_lazy_edge(posterior: xr.Dataset) -> xr.Dataset:
    """Add a lazy `edge` to a group that stores parent lists."""
    parents = expand_scalar_dims(posterior)["parents"].transpose(*SPARSE_DIMS)
    names = pd.Index(np.atleast_1d(posterior["parent"].values))
    array = _LazyEdges(parents.values, get_parent_indices(posterior, names), len(names))
    edge = xr.Variable(EDGE_DIMS, indexing.LazilyIndexedArray(array))
    return posterior.assign(edge=edge[{dim: 0 for dim in EDGE_DIMS if posterior[dim].ndim == 0}])


def to_dense_edges(parents: NDArray[np.integer], parent_count: int) -> NDArray[np.int8]:
    """Convert lists with dims (..., child, slot) to matrices with dims (..., parent, child)."""
    edges = np.zeros((*parents.shape[:-2], parent_count, parents.shape[-2]), dtype=np.int8)
    is_parent = parents >= 0
    *draw, child, _ = np.nonzero(is_parent)
    edges[*draw, parents[is_parent], child] = 1
    return edges


@dataclass(eq=False)
class _LazyEdges(BackendArray):
    parents: ParentSets
    parent_indices: Ints
    parent_count: int

    def __post_init__(self) -> None:
        chain_count, draw_count, child_count, _ = self.parents.shape
        self.shape = (chain_count, draw_count, self.parent_count, child_count)
        self.dtype = np.dtype(np.int8)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_edges)

    def _read_edges(self, key: tuple[Any, ...]) -> NDArray[np.int8]:
        selections = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        chains, draws, requested, children = map(np.atleast_1d, selections)
        # The last entry maps the padding index, -1.
        row_lookup = np.full(self.parent_count + 1, -1, dtype=np.int16)
        row_lookup[requested] = np.arange(len(requested))
        rows = row_lookup[self.parent_indices][self.parents[np.ix_(chains, draws, children)]]
        edges = to_dense_edges(rows, len(requested))
        if len(set(requested.tolist())) < len(requested):
            edges = edges[:, :, row_lookup[requested]]
        return edges.reshape([selection.size for selection in selections if selection.ndim])
