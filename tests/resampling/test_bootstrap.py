from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnppl as bn
from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import build_design
from bnppl.resampling import cluster_resampling
from bnppl.resampling.bias_correction import apply_bias_correction
from bnppl.resampling.config import KINDS, build_bootstrap_config, draw_parameter_source
from bnppl.resampling.replicates import _build_simulator
from bnppl.results.metadata import record_of
from tests.linear_model import FIXED_LINEAR
from tests.model.test_auxiliary_columns import simulate_censored_times
from tests.shared_data import load_reference_model

HERD = bn.example()
SMALL_DATA = HERD[["sex", "age", "pneumonia", "cough"]].head(120)
MODEL = bn.Model(SMALL_DATA)
PAPER_SUPPORT = {
    ("age", "AR"): 76,
    ("age", "pneumS"): 40,
    ("eggs", "livdam"): 53,
    ("adg", "eggs"): 75,
    ("AR", "wormCount"): 71,
    ("eggs", "wormCount"): 100,
    ("age", "wormCount"): 100,
    ("adg", "wormCount"): 60,
    ("female", "age"): 56,
    ("age", "adg"): 74,
}


def get_link_support(idata):
    return bn.edge_summary(idata)["link_probability"]


def assert_identical(a, b):
    xr.testing.assert_identical(a, b)


def test_bootstrap_support_matches_paper():
    idata = bn.bootstrap(load_reference_model("adg"), replicates=300, random_seed=1)
    support = 100 * bn.edge_summary(idata)["probability"]
    # The benchmark's tolerance of 8 points, plus two standard errors for 300 replicates.
    assert support[list(PAPER_SUPPORT)].tolist() == pytest.approx(
        list(PAPER_SUPPORT.values()), abs=8 + 5
    )


@pytest.mark.parametrize("kind", KINDS)
def test_bootstrap_is_invariant_to_threads_and_resumption(kind, tmp_path):
    options = {"kind": kind, "random_seed": 3}
    expected = bn.bootstrap(MODEL, replicates=30, **options)
    with ThreadPoolExecutor(3) as pool:
        assert_identical(expected, bn.bootstrap(MODEL, replicates=30, executor=pool, **options))
    path = tmp_path / "run.jsonl"
    bn.bootstrap(MODEL, replicates=12, checkpoint=path, **options)
    path.write_bytes(path.read_bytes()[:-9])
    assert_identical(expected, bn.bootstrap(MODEL, replicates=30, checkpoint=path, kind=kind))
    assert path.read_text().count("\n") == 31
    assert_identical(expected, bn.bootstrap(MODEL, replicates=30, checkpoint=path, **options))
    assert path.read_text().count("\n") == 31


def test_bootstrap_is_invariant_to_process_pool():
    with ProcessPoolExecutor(1) as pool:
        actual = bn.bootstrap(MODEL, replicates=8, executor=pool, random_seed=1)
    assert_identical(actual, bn.bootstrap(MODEL, replicates=8, random_seed=1))


def test_bootstrap_is_invariant_to_dask_executor():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        actual = bn.bootstrap(MODEL, replicates=8, executor=client.get_executor(), random_seed=1)
        with pytest.raises(bn.InputError, match="get_executor"):
            bn.bootstrap(MODEL, executor=client)
    assert_identical(actual, bn.bootstrap(MODEL, replicates=8, random_seed=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": bn.Model(SMALL_DATA.iloc[1:])}, "table of data"),
        ({"model": MODEL.replace(priors=bn.Priors(slope=1))}, "another model"),
        ({"dag": [("age", "cough")]}, "another DAG"),
        ({"kind": "leave_out"}, "another kind"),
        ({"random_seed": 2}, "random_seed"),
    ],
)
def test_bootstrap_rejects_and_preserves_mismatched_checkpoint(change, message, tmp_path):
    arguments = {"model": MODEL, "dag": [], "replicates": 2, "random_seed": 1}
    bn.bootstrap(**arguments, checkpoint=(path := tmp_path / "run"))
    before = path.read_bytes()
    with pytest.raises(bn.InputError, match=message):
        bn.bootstrap(**arguments | change, checkpoint=path)
    assert path.read_bytes() == before


def test_bootstrap_recorded_seed_reproduces_resumed_run(tmp_path):
    bn.bootstrap(MODEL, replicates=5, checkpoint=tmp_path / "run")
    resumed = bn.bootstrap(MODEL, replicates=30, checkpoint=tmp_path / "run")
    assert_identical(
        resumed, bn.bootstrap(MODEL, replicates=30, random_seed=int(resumed.attrs["random_seed"]))
    )


def test_bootstrap_rejects_invalid_checkpoint_paths(tmp_path):
    SMALL_DATA.to_csv(tmp_path / "data.csv")
    for path in (tmp_path / "data.csv", tmp_path, tmp_path / "no" / "directory"):
        with pytest.raises(bn.InputError):
            bn.bootstrap(MODEL, checkpoint=path)


@pytest.mark.parametrize(("kind", "score"), list(product(KINDS, ["laplace", "bic"])))
def test_bootstrap_counts_and_isolates_constant_columns(kind, score):
    data = SMALL_DATA.head(41).assign(rare=np.arange(41) == 7)
    options = {"leave_out": 10} if kind == "leave_out" else {}
    idata = bn.bootstrap(bn.Model(data, score=score), None, 30, kind=kind, random_seed=1, **options)
    constant = idata["sample_stats"]["constant_columns"].values[0] > 0
    assert record_of(idata)["run"]["constant"] == {"rare": constant.sum()}
    edges = idata["posterior"]["edge"][0, constant]
    assert not edges.sel(child="rare").any() and not edges.sel(parent="rare").any()
    assert np.isfinite(idata["sample_stats"]["lp"]).all()


def test_bootstrap_counts_overflows_and_warns():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.r_[0, 0, 0, 9, rng.integers(20, size=4)], "y": rng.poisson(1, 8)})
    data["y"] *= data["x"] == 0
    model = bn.Model(data, dict.fromkeys(data, "poisson"), priors="abn")
    with pytest.warns(bn.ConvergenceWarning, match="drawn again"):
        idata = bn.bootstrap(model, [("x", "y")], 60, random_seed=1)
    assert idata["posterior"].sizes["draw"] == 60
    assert idata["sample_stats"]["overflows"].sum() > 6


@pytest.mark.parametrize(("score", "level_count"), [("laplace", 4), ("bdeu", 4), ("bic-cg", 3)])
def test_apply_bias_correction_restores_mean_gain_of_false_edge(score, level_count):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.integers(level_count, size=(2000, 2)), columns=["a", "b"]).map(
        "L{}".format
    )
    if score == "bic-cg":
        data["b"] = rng.normal(size=2000)
    settings = FIXED_LINEAR if score == "laplace" else {}
    model, sets = bn.Model(data, score=score, **settings), pad_sets([(), (0,)])
    score, gains = model.spec.arguments.score, []
    for _ in range(200):
        design = build_design(cluster_resampling.resample_units(model.spec.model_data, rng))
        gains += np.diff(
            apply_bias_correction(score.build_scorer(design), design, score)(1, sets)
        ).tolist()
    original = model.local_score("b", "a") - model.local_score("b")
    assert np.mean(gains) == pytest.approx(original, abs=3 * np.std(gains) / 200**0.5)


def test_resample_units_draws_entire_groups_as_distinct_copies():
    model_data = bn.Model(HERD[["farm", "housing", "gain"]], group="farm").spec.model_data
    resampled = cluster_resampling.resample_units(model_data, np.random.default_rng(1))

    def list_group_values(model_data):
        values, codes = model_data.variables[1].column.values, model_data.groupings[0].codes
        return [tuple(values[codes == code]) for code in np.unique(codes)]

    assert (
        len(set(list_group_values(resampled)))
        < len(list_group_values(resampled))
        == len(resampled.variables[0].likelihood_rows)
        == 20
    )
    assert set(list_group_values(resampled)) < set(list_group_values(model_data))


def test_bootstrap_leave_out_matches_search_without_group(tmp_path):
    data = HERD[["farm", "sex", "age", "gain"]].head(100)
    model = bn.Model(
        data, {"age": "gaussian", "gain": "gaussian"}, group="farm", priors=bn.Priors()
    )
    bn.save(bn.bootstrap(model, replicates=5, kind="leave_out"), tmp_path / "result.nc")
    stats = bn.load(tmp_path / "result.nc")["sample_stats"].isel(chain=0)
    assert sorted(stats["left_out"].values.ravel()) == sorted(set(data["farm"]))
    for (farm,), lp in zip(stats["left_out"].values, stats["lp"].values, strict=True):
        subset = data[data["farm"] != farm]
        best = bn.search(bn.Model(subset, model.families, group="farm", priors=bn.Priors())).graph
        assert lp == pytest.approx(best["log_evidence"] + best["log_prior"])


@pytest.mark.parametrize("score", ["bdeu", "k2", "bds", "bic-table", "bic-cg"])
def test_bootstrap_with_table_scores_preserves_interactions(score):
    a, b, flip = (np.random.default_rng(1).random((3, 200)).T < [0.5, 0.5, 0.1]).T
    model = bn.Model(
        pd.DataFrame({"a": a, "b": b, "c": a ^ b ^ flip}), score=score, tiers=[["a", "b"]]
    )
    idata = bn.bootstrap(model, [("a", "c"), ("b", "c")], 10, random_seed=1)
    assert get_link_support(idata)["a", "c"] == get_link_support(idata)["b", "c"] == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [
        {"score": "bge", "exclude": ["pen", "farm", "set", "sex"]},
        {"score": "bic-cg", "exclude": ["pen", "farm"], "interventions": "set"},
        {"exclude": ["pen", "farm"], "interventions": "set", "soft": "x", "adjust": "sex"},
        {"exclude": ["set", "sex"], "group": "farm/pen", "max_parents": 1},
    ],
)
def test_bootstrap_respects_model_settings(kind, settings):
    dag = nx.DiGraph([("x", "y")])
    data = bn.generate(dag, 96, coefficients={("x", "y"): 2}, groups=8, random_seed=1).assign(
        pen=np.tile(list("ab"), 48),
        sex=np.tile(list("mmf"), 32),
        set=np.tile(["x", "", "", ""], 24),
    )
    idata = bn.bootstrap(bn.Model(data, **settings), dag, 3, kind=kind, random_seed=1)
    assert get_link_support(idata)["x", "y"] == 1


@pytest.mark.parametrize("kind", ["parametric", "nonparametric"])
def test_bootstrap_support_decreases_with_missing_values(kind):
    dag = nx.DiGraph([("x", "y")])
    data = bn.generate(dag, 200, coefficients={("x", "y"): 0.35}, random_seed=1)
    incomplete = data.assign(y=data["y"].mask(data.index >= 50))
    full, partial = (
        get_link_support(bn.bootstrap(bn.Model(table), dag, 30, kind=kind, random_seed=1))["x", "y"]
        for table in (data, incomplete)
    )
    assert partial < full - 0.1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MODEL, {"kind": "jackknife"}, "Unknown kind"),
        (MODEL, {"replicates": 0}, "replicates"),
        (MODEL, {"leave_out": 2}, "no effect"),
        (MODEL, {"kind": "leave_out", "leave_out": 119}, "120 rows"),
        (MODEL.replace(tiers=[["sex"]]), {"dag": [("age", "sex")]}, "forbids"),
        (MODEL.replace(max_parents=0), {"dag": [("age", "sex")]}, "max_parents"),
        (bn.Model(HERD, group=["farm", "breed"]), {"kind": "nonparametric"}, "crossed"),
        (MODEL.replace(score="nuts"), {}, "too slow"),
        (SMALL_DATA, {}, "bn.Model"),
    ],
)
def test_bootstrap_rejects_invalid_arguments(model, options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.bootstrap(model, **options)


def test_bootstrap_replicates_keep_the_censored_proportion():
    data = simulate_censored_times(2000)
    model = bn.Model(data, censored={"time": "lost"})
    config = build_bootstrap_config(model, [], "parametric", None, "auto", 1, progressbar=False)
    simulate = _build_simulator(config, draw_parameter_source(model, config, 0))
    nodes = [simulate(index, 0, None).variables[0] for index in range(20)]
    proportion = np.mean([node.column.values >= node.auxiliary_column for node in nodes])
    assert proportion == pytest.approx(data["lost"].mean(), abs=0.02)
