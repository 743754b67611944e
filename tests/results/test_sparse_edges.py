"""These fail if xarray changes an internal that `sparse_edges` relies on."""

import numpy as np
import pytest
import xarray as xr

from bnppl.results import sparse_edges

NODES = ("a", "b", "c", "d")
PARENTS = np.random.default_rng(1).integers(-1, 4, (2, 5, 4, 2), dtype=np.int16)


def build_lazy_edge():
    coords = {"chain": range(2), "draw": range(5), "parent": list(NODES), "child": list(NODES)}
    posterior = xr.Dataset({"parents": sparse_edges.build_parents_variable(PARENTS, NODES)}, coords)
    return sparse_edges.add_lazy_edge(posterior)["edge"]


@pytest.mark.parametrize(
    "selection",
    [
        {},
        {"chain": 1, "parent": 2},
        {"draw": slice(None, None, -2), "parent": [3, 0, 3]},
        {"parent": xr.Variable("pair", [0, 2]), "child": xr.Variable("pair", [1, 0])},
    ],
)
def test_add_lazy_edge_indexes_like_a_dense_array(selection):
    dense = (PARENTS[:, :, None] == np.arange(4)[:, None, None]).any(axis=-1)
    expected = xr.DataArray(dense, dims=sparse_edges.EDGE_DIMS)[selection]
    np.testing.assert_array_equal(build_lazy_edge()[selection], expected)


def test_add_lazy_edge_computes_only_the_selection(monkeypatch):
    shapes, to_dense_edges = [], sparse_edges.to_dense_edges

    def record_shape(parents, parent_count):
        shapes.append(parents.shape)
        return to_dense_edges(parents, parent_count)

    monkeypatch.setattr(sparse_edges, "to_dense_edges", record_shape)
    build_lazy_edge().sel(chain=0, child="b").load()
    assert shapes == [(1, 5, 1, 2)]
