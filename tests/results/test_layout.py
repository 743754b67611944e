import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from bnppl import InputError
from bnppl.results.layout import build_result, get_dag_draws
from bnppl.results.metadata import attach_metadata, data_of, model_of
from bnppl.results.storage import load, save
from bnppl.results.summaries import edge_probabilities, edge_summary
from tests.results.factories import make_draws, make_random_draws, make_result, make_stub_model

SELECTIONS = [
    {"draw": slice(10, None, 3)},
    {"chain": 1},
    {"chain": [2, 0], "draw": 5},
    {"parent": [4, 1, 2], "child": [2, 4, 1]},
]


def to_dense(draws):
    return (draws.parents[:, :, None] == np.arange(len(draws.nodes))[:, None, None]).any(-1)


def test_build_result_puts_parents_in_rows():
    idata = make_result("abc", [[("a", "b")], [("a", "b"), ("c", "b")]])
    edge = idata["posterior"]["edge"]
    assert (edge.dims, edge.dtype) == (("chain", "draw", "parent", "child"), np.int8)
    assert edge.sel(parent="c", child="b").values.tolist() == [[0, 1]]
    assert idata["posterior"]["n_edges"].values.tolist() == [[1, 2]]
    assert idata["sample_stats"]["lp"].values.tolist() == [[0, 1]]
    (attribute,) = idata.attrs.values()
    assert json.loads(attribute)["format_version"] == 2


@pytest.mark.parametrize("node_count", [6, 201])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_get_dag_draws_respects_slices_after_round_trip(node_count, selection, tmp_path):
    draws = make_random_draws(node_count, draw_count=20)
    idata = build_result(draws, None)
    expected = xr.DataArray(to_dense(draws), dims=idata["posterior"]["edge"].dims).isel(selection)
    idata.isel(selection).to_netcdf(tmp_path / "cut.nc")
    for result in idata.isel(selection), load(tmp_path / "cut.nc"):
        edge = result["posterior"]["edge"]
        np.testing.assert_array_equal(edge.values, expected.values)
        square = edge.sel(parent=edge["child"].values).values
        np.testing.assert_array_equal(to_dense(get_dag_draws(result)).squeeze(), square.squeeze())
        lp = result["sample_stats"]["lp"].values
        np.testing.assert_array_equal(get_dag_draws(result).lp.squeeze(), lp.squeeze())


def test_get_dag_draws_aligns_lp_with_thinned_posterior():
    draws = make_random_draws(4, draw_count=20)
    idata = build_result(draws, None)
    idata["posterior"] = idata["posterior"].isel(draw=slice(None, None, 5))
    np.testing.assert_array_equal(get_dag_draws(idata).lp, draws.lp[:, ::5])


def test_build_result_keeps_large_result_sparse(tmp_path):
    idata = build_result(make_random_draws(1000, draw_count=50), None)
    tracemalloc.start()
    idata.isel(draw=slice(1, None)).to_netcdf(tmp_path / "large.nc")
    loaded = load(tmp_path / "large.nc")
    repr(loaded)
    trace = loaded["posterior"]["edge"].sel(parent=["x7", "x7"], child="x9").values
    probabilities = edge_probabilities(loaded)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < idata["posterior"]["edge"].size / 4
    assert trace.mean() == pytest.approx(probabilities.loc["x7", "x9"])
    assert trace.any()


def test_edge_summary_accepts_empty_graphs():
    summary = edge_summary(make_result("ab", [[]] * 10))
    assert summary["probability"].tolist() == [0, 0]


def test_save_round_trips_every_column_dtype(tmp_path):
    data = pd.DataFrame(
        {
            "a/b": [1.5, np.nan, -3],
            "chain": [2**60 + 1, 2, 3],
            "column_1": np.array([1, 2, 3], dtype=np.uint8),
            "row": [True, False, True],
            "parent": pd.array([True, None, False]),
            "edge": pd.array([1, None, 3]),
            "whole": pd.array([1, 2, 3]),
            'say "hi" ': ["é", None, ""],
            "=1+1": pd.Categorical(["hi", "lo", None], ["lo", "mid", "hi"], ordered=True),
            "codes": pd.Categorical([3, 1, 2], [3, 2, 1]),
            "bands": pd.cut([1.0, 5.0, 9.0], [0.5, 4, 10]),
            "day": pd.to_datetime(["2020-01-01", "2021-06-30", None]),
            "mixed": pd.array([1, "two", 2.5], dtype=object),
            "_FillValue": np.array([1, 2, 3], dtype=np.float32),
        },
        index=[7, 3, 9],
    )
    save(make_result(["a/b", "chain"], [[("a/b", "chain")]], data=data), tmp_path / "result.nc")
    pd.testing.assert_frame_equal(data_of(load(tmp_path / "result.nc")), data)


NAMES = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(NAMES, min_size=2, max_size=4, unique=True))
def test_load_round_trips_arbitrary_names(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("names") / "result.nc"
    data = pd.DataFrame(dict.fromkeys(names, names))
    idata = make_result(names, [[(names[0], names[1])], []], data=data)
    idata.to_netcdf(path)
    pd.testing.assert_frame_equal(data_of(load(path)), data)
    pd.testing.assert_frame_equal(edge_summary(load(path)), edge_summary(idata))


def test_load_closes_file_so_it_can_be_overwritten(tmp_path):
    path = tmp_path / "result.nc"
    make_result("ab", [[("a", "b")]]).to_netcdf(path)
    loaded = load(path)
    loaded.to_netcdf(path)
    assert load(tmp_path).identical(loaded)


def test_load_rejects_invalid_files(tmp_path):
    idata = make_result("ab", [[("a", "b")]])
    save(idata, tmp_path / "good.nc")
    (tmp_path / "short.nc").write_bytes((tmp_path / "good.nc").read_bytes()[:-2000])
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc")
    idata.attrs["bnppl"] = json.dumps({"format_version": 3})
    idata.to_netcdf(tmp_path / "newer.nc")
    messages = {
        "short.nc": "truncated",
        "table.csv": "not a netCDF",
        "foreign.nc": "not a bnppl result",
        "newer.nc": "Upgrade",
        "absent.nc": "no file",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


def test_save_preserves_existing_file_on_failure(tmp_path):
    idata = make_result("ab", [[("a", "b")]])
    save(idata, tmp_path / "result.nc")
    idata["posterior"].attrs["unwritable"] = {"a": 1}
    with pytest.raises(TypeError):
        save(idata, tmp_path / "result.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["result.nc"]
    assert edge_probabilities(load(tmp_path)).loc["a", "b"] == 1


def test_result_readers_reject_invalid_results():
    idata = build_result(make_draws("ab", [[("a", "b")]]), None)
    with pytest.raises(InputError, match="bare score table"):
        model_of(idata)
    with pytest.raises(InputError, match="different nodes"):
        get_dag_draws(idata.sel(parent=["a"]))
    with pytest.raises(InputError, match="no draws"):
        get_dag_draws(idata.isel(draw=slice(5, None)))
    with pytest.raises(InputError, match=r"comes from bn\.fit"):
        get_dag_draws(attach_metadata(xr.DataTree(), make_stub_model(["a"]), kind="fit", run={}))
    with pytest.raises(InputError, match=r"bn\.load"):
        get_dag_draws("result.nc")
