"""Files written by released versions. Never regenerate them: a new format adds a directory."""

import json
import shutil
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnppl as bn
from bnppl.results.metadata import FORMAT_VERSION, get_settings, model_of
from tests.linear_model import FIXED_LINEAR

FORMAT_1 = Path(__file__).with_name("format-1")
WITH_MODELS = ["plain", "posterior", "holes", "dynamic", "fit", "bootstrap"]
DAG = [("age", "pneumonia"), ("pneumonia", "cough"), ("breed", "worms")]


def load_saved(name):
    return bn.load(FORMAT_1 / f"{name}.nc")


def test_format_versions_all_have_files():
    for version in range(1, FORMAT_VERSION + 1):
        assert list(FORMAT_1.with_name(f"format-{version}").glob("*.nc"))


@pytest.mark.parametrize("name", [*WITH_MODELS, "wide", "fit_missing"])
def test_load_and_save_preserve_stored_variables(name, tmp_path):
    bn.save(load_saved(name), tmp_path / "again.nc")
    with xr.open_datatree(FORMAT_1 / f"{name}.nc") as stored:
        for loaded in (load_saved(name), bn.load(tmp_path / "again.nc")):
            assert set(loaded.groups) == set(stored.groups)
            for group in stored.subtree:
                actual = loaded[group.path].to_dataset()[list(group.data_vars)]
                xr.testing.assert_identical(actual, group.to_dataset()[list(group.data_vars)])


@pytest.mark.parametrize("name", WITH_MODELS)
def test_model_of_restores_settings_and_report_renders(name, tmp_path):
    idata = load_saved(name)
    model, stored = model_of(idata), get_settings(idata)
    rebuilt = json.loads(json.dumps(model.settings()))
    if "dynamic" in stored:
        assert rebuilt["dynamic"].pop("learns_prior") is False  # as when it was saved
    assert {setting: rebuilt[setting] for setting in stored} == stored
    bn.report(idata, page := tmp_path / "report.html")
    assert all(node in page.read_text(encoding="utf-8") for node in model.nodes)


@pytest.mark.parametrize("name", ["plain", "posterior", "holes", "dynamic", "bootstrap", "wide"])
def test_edge_probabilities_match_stored_draws(name):
    idata = load_saved(name)
    expected = idata["posterior"]["edge"].mean(["chain", "draw"]).to_pandas()
    np.testing.assert_allclose(bn.edge_probabilities(idata), expected)
    edge_count = idata["posterior"]["n_edges"].mean().item()
    assert bn.edge_summary(idata)["probability"].sum() == pytest.approx(edge_count)
    assert bn.consensus(idata).number_of_edges() > 0


def test_effects_accepts_saved_posterior():
    assert bn.effects(load_saved("posterior")).loc[("cough", "pneumonia"), "estimate"] > 1


def test_imputed_tables_use_stored_draws():
    idata = load_saved("holes")
    data, imputed = model_of(idata).data, next(iter(bn.imputed_tables(idata)))
    assert data.isna().sum().sum() == 9
    assert imputed.notna().all(axis=None)
    pd.testing.assert_frame_equal(imputed.mask(data.isna()), data, check_dtype=False)


@pytest.mark.parametrize("version", [1, 2])
def test_load_preserves_imputations_of_fit(version):
    """Both files hold one seeded fit, and the expected values are those of release 0.2.0."""
    fit = bn.load(FORMAT_1.with_name(f"format-{version}") / "fit_missing.nc")
    tables, stored = bn.imputed_tables(fit), load_saved("fit_missing")["imputed"]
    assert len(tables) == 20
    for name in ("gain", "altitude"):
        cells = stored.to_dataset().isel(hole=stored["node"].values == name)
        imputed = [table[name].iloc[cells["position"].values] for table in tables]
        np.testing.assert_array_equal(imputed, cells["value"])
    assert all(table.notna().all(axis=None) for table in tables)
    effect = bn.effects(fit).loc[("gain", "pneumonia"), ["estimate", "lower", "upper"]]
    assert effect.tolist() == pytest.approx([-38.4106, -92.6111, 3.4154], abs=0.01)


def test_load_rebuilds_terms_of_fit():
    """The file has y = x**2 + z * (g == "b") + exp(w) + noise, and its predictions when saved."""
    fit = bn.load(FORMAT_1.with_name("format-2") / "fit_terms.nc")
    assert fit.attrs["terms"] == "y: spline(x), z:g, exp(w)"
    predicted = bn.predict(fit, model_of(fit).data, "y")["mean"]
    np.testing.assert_allclose(predicted, fit["predictions"]["y"], rtol=1e-6)


def test_rolled_probabilities_and_forecast_accept_saved_result():
    idata = load_saved("dynamic")
    assert bn.dynamic.rolled_probabilities(idata).loc["fever", "feed"] > 0.9
    assert len(bn.dynamic.forecast(idata, draws=50, random_seed=1)) == 4 * 2


def test_effects_and_simulate_accept_saved_fit():
    fit = load_saved("fit")
    assert bn.effects(fit).loc[("cough", "pneumonia"), "estimate"] > 1
    assert bn.simulate(fit, random_seed=1).shape == model_of(fit).data.shape


def test_bootstrap_resumes_from_saved_checkpoint(tmp_path):
    previous, copy = load_saved("bootstrap"), shutil.copy(FORMAT_1 / "checkpoint.jsonl", tmp_path)
    resumed = bn.bootstrap(model_of(previous), DAG, 14, checkpoint=copy, random_seed=1)
    np.testing.assert_array_equal(
        resumed["posterior"]["edge"][:, :12], previous["posterior"]["edge"]
    )
    assert len(Path(copy).read_text().splitlines()) == 1 + 14


def test_bootstrap_resumes_saved_checkpoint_only_with_plain_settings(tmp_path):
    previous, copy = load_saved("bootstrap"), shutil.copy(FORMAT_1 / "checkpoint.jsonl", tmp_path)
    settings = {name: get_settings(previous)[name] for name in ("families", "max_parents")}
    data = model_of(previous).data
    with pytest.raises(bn.InputError, match="model"):
        bn.bootstrap(bn.Model(data, **settings), DAG, 12, checkpoint=copy, random_seed=1)
    model = bn.Model(data, **settings, **FIXED_LINEAR)
    resumed = bn.bootstrap(model, DAG, 12, checkpoint=copy, random_seed=1)
    np.testing.assert_array_equal(resumed["posterior"]["edge"], previous["posterior"]["edge"])


def test_edge_summary_shows_stored_within_group():
    idata = load_saved("posterior")
    summary, stored = bn.edge_summary(idata), idata["arcs"]["within_group"].to_series()
    np.testing.assert_array_equal(summary["within_group"], stored[summary.index])
    assert "between_group" not in summary


@pytest.mark.parametrize("name", WITH_MODELS)
def test_replace_upgrades_and_restores_saved_model(name):
    model = model_of(load_saved(name))
    assert model.replace(max_parents=1).spec.network_score.is_linear_evidence
    upgraded = model.replace(terms="auto", orientation="equivalence", priors="default")
    assert upgraded.spec.network_score.is_robust and upgraded.spec.network_score.learned
    assert upgraded.replace(**FIXED_LINEAR).settings() == model.settings()


def test_replace_keeps_defaults_of_loaded_model(tmp_path):
    model = bn.Model(bn.example()[["age", "pneumonia", "cough"]])
    bn.save(bn.sample(model, 20, random_seed=1), tmp_path / "result.nc")
    loaded = model_of(bn.load(tmp_path / "result.nc"))
    for changes in ({}, {"tiers": [["age"]]}, {"score": "bic"}, {"priors": "abn"}, FIXED_LINEAR):
        actual, expected = (m.replace(**changes).score_table().to_frame() for m in (loaded, model))
        pd.testing.assert_frame_equal(actual, expected)


def test_edge_summary_does_not_warn_on_constant_edges_as_arviz_does():
    idata = bn.load(FORMAT_1 / "plain.nc")
    with pytest.warns(RuntimeWarning, match="scalar divide"):
        assert "edge[pneumonia, cough]" in az.summary(idata).index
    with warnings.catch_warnings(action="error"):
        assert bn.edge_summary(idata)["r_hat"].notna().all()
