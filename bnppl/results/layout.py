"""The InferenceData layout in which every source of DAGs returns its draws."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.graphs.constraints import mark_feasible_edges
from bnppl.results import sparse_edges
from bnppl.results.metadata import attach_metadata, data_of, get_settings, model_of, record_of
from bnppl.results.sparse_edges import COMPRESSED, EDGE_DIMS, SPARSE_DIMS
from bnppl.structure.draws import DagDraws
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, ParentSets, Seed
lazy from bnppl.model import Model

__all__ = [
    "MAX_DENSE_NODES",
    "attach_metadata",
    "build_result",
    "data_of",
    "get_dag_draws",
    "get_edge_matrix",
    "get_settings",
    "model_of",
    "record_of",
]

MAX_DENSE_NODES = 200
_MAX_DENSE_BYTES = 2**29


def build_result(
    draws: DagDraws,
    model: Model | None,
    *,
    between_group: Floats | None = None,
    extra_groups: Mapping[str, xr.Dataset] = frozendict(),
    random_seed: Seed = None,
) -> xr.DataTree:
    """Build InferenceData from DAG draws.

    `model` is None if the draws came from a score table alone. `between_group` is a symmetric
    matrix. `extra_groups` adds groups by name.
    """
    chain_count, draw_count, node_count, _ = draws.parents.shape
    draw_coords = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    node_coords = {"parent": list(draws.nodes), "child": list(draws.nodes)}
    n_edges = np.count_nonzero(draws.parents >= 0, axis=(2, 3))
    posterior = xr.Dataset({"n_edges": (tuple(draw_coords), n_edges)}, draw_coords | node_coords)
    is_lazy = (
        node_count > MAX_DENSE_NODES or chain_count * draw_count * node_count**2 > _MAX_DENSE_BYTES
    )
    if is_lazy:
        posterior["parents"] = sparse_edges.build_parents_variable(draws.parents, draws.nodes)
        posterior = sparse_edges.add_lazy_edge(posterior)
    else:
        edges = sparse_edges.to_dense_edges(draws.parents, node_count)
        posterior["edge"] = xr.Variable(EDGE_DIMS, edges, encoding=dict(COMPRESSED))
    groups = {
        "posterior": posterior,
        "sample_stats": xr.Dataset({"lp": (tuple(draw_coords), draws.lp)}, draw_coords),
    }
    matrices: dict[str, np.ndarray] = {}
    if model is not None and model.constraints.nodes == draws.nodes:
        constraints = model.constraints
        matrices["allowed"] = mark_feasible_edges(constraints).astype(np.int8)
        matrices["required"] = constraints.required.astype(np.int8)
    if between_group is not None:
        matrices["between_group"] = between_group
    if matrices:
        variables = {
            name: xr.Variable(tuple(node_coords), matrix, encoding=dict(COMPRESSED))
            for name, matrix in matrices.items()
        }
        groups["arcs"] = xr.Dataset(variables, node_coords)
    tree = (sparse_edges.SparseEdgeTree if is_lazy else xr.DataTree).from_dict(
        groups | dict(extra_groups)
    )
    return attach_metadata(tree, model, kind="dags", run=draws.run, random_seed=random_seed)


def get_dag_draws(idata: xr.DataTree) -> DagDraws:
    """Extract the DAG draws of a result, respecting any slicing or thinning."""
    run_metadata = record_of(idata, "dags")["run"]
    posterior = idata["posterior"].to_dataset()
    is_sparse = sparse_edges.has_sparse_edges(posterior)
    nodes = pd.Index(np.atleast_1d(posterior["child"].values))
    if set(nodes) != set(np.atleast_1d(posterior["parent"].values)):
        raise InputError(
            "This result was sliced to different nodes as parents and as children, so it contains "
            "no graphs. Select the same nodes for both, or select from the summary instead."
        )
    posterior = sparse_edges.expand_scalar_dims(posterior.drop_vars(["edge"] if is_sparse else []))
    if not posterior.sizes["chain"] * posterior.sizes["draw"]:
        raise InputError("This result has no draws. Select a non-empty range of chains and draws.")
    if is_sparse:
        parents = posterior["parents"].transpose(*SPARSE_DIMS).values
        indices = sparse_edges.get_parent_indices(posterior, nodes).astype(np.int16)
        if not np.array_equal(indices[:-1], np.arange(len(indices) - 1)):
            # As unsigned numbers, the padding sorts last.
            parents = np.sort(indices[parents].view(np.uint16)).view(np.int16)
    else:
        edges = posterior["edge"].transpose(*EDGE_DIMS)
        in_order = edges.indexes["parent"].equals(nodes)
        parents = _to_parent_lists((edges if in_order else edges.sel(parent=nodes.tolist())).values)
    lp = idata["sample_stats"]["lp"]
    lp = lp.expand_dims([dim for dim in ("chain", "draw") if dim not in lp.dims])
    lp = lp.reindex(chain=posterior["chain"].values, draw=posterior["draw"].values)
    return DagDraws(
        tuple(map(str, nodes)), parents, lp.transpose("chain", "draw").values, run_metadata
    )


def get_edge_matrix(idata: xr.DataTree, name: str, nodes: tuple[str, ...]) -> np.ndarray | None:
    """Return the matrix `name` of the group `arcs`, with parents in rows, or None if absent."""
    if "arcs" not in idata.children or name not in idata["arcs"].data_vars:
        return None
    matrix = idata["arcs"][name].sel(parent=list(nodes), child=list(nodes))
    return matrix.transpose("parent", "child").values


def _to_parent_lists(edges: np.ndarray) -> ParentSets:
    """Convert matrices with dims (..., parent, child) to padded parent lists."""
    node_count = edges.shape[-1]
    # NumPy finds nonzero entries ten times faster in a flat, contiguous boolean array.
    rows, children = np.divmod(np.flatnonzero(edges != 0), node_count)
    draws, members = np.divmod(rows, node_count)
    set_ids = draws * node_count + children
    sizes = np.bincount(set_ids, minlength=edges.size // node_count)
    parents = np.full((len(sizes), int(sizes.max(initial=1))), -1, dtype=np.int16)
    parents[np.arange(parents.shape[1]) < sizes[:, None]] = members[set_ids.argsort(kind="stable")]
    return parents.reshape(*edges.shape[:-1], -1)
