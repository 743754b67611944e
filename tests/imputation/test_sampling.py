import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnppl as bn
from bnppl.imputation import (
    chains,
    imputed_tables,
    parent_set_subsampling,
    read_imputed_designs,
    sampling,
)
from bnppl.imputation.storage import IMPUTATION_COUNT
from bnppl.results.metadata import model_of, record_of
from bnppl.scores.cost import TableBudget
from bnppl.scores.graph_prior import build_prior_scorer
from bnppl.scores.regression import Laplace
from tests.imputation.datasets import build_small_cases, enumerate_posterior, simulate_binary_chain
from tests.linear_model import FIXED_LINEAR

pytestmark = pytest.mark.filterwarnings("ignore::bnppl.ConvergenceWarning")


def compute_max_error(model, draws):
    probabilities = bn.edge_probabilities(bn.sample(model, draws, random_seed=1))
    return abs(probabilities.values - enumerate_posterior(model)[0]).max()


def test_sample_matches_enumerated_posterior(monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_MCSE", 0.007)
    assert compute_max_error(build_small_cases()["binary"]()[0], None) < 0.02


def test_sample_with_corrected_screening_scores_matches_enumerated_posterior():
    assert compute_max_error(bn.Model(simulate_binary_chain(40, 6, 1)), 1600) < 0.04


def test_sample_is_exact_with_small_subsamples(monkeypatch):
    monkeypatch.setattr(parent_set_subsampling, "_MIN_SETS", 2)
    monkeypatch.setattr(parent_set_subsampling, "_OVERSAMPLING_SQUARED", 0)
    assert compute_max_error(bn.Model(simulate_binary_chain(30, 4, 1), score="k2"), 1600) < 0.05


def test_sample_with_sampled_group_sds_matches_marginal_posterior():
    assert compute_max_error(build_small_cases()["farms"]()[0], 1200) < 0.04


def test_sample_is_exact_without_parent_set_pool(monkeypatch):
    monkeypatch.setattr(chains, "IMPUTATION_BUDGET", TableBudget(frozendict()))
    model = bn.Model(simulate_binary_chain(30, 4, 1), score="k2", ban=[("c", "a")])
    assert compute_max_error(model, 800) < 0.04


@pytest.fixture(scope="module")
def grouped_result():
    data = bn.example(8, 10)[["farm", "housing", "breed", "cough", "gain"]]
    missing_mask = np.random.default_rng(0).random(data.shape) < 0.1
    missing_mask[:, 0], missing_mask[:10, 1] = False, True
    data = data.mask(missing_mask).rename(columns={"gain": "gain/day <b>"})
    data.index = [f"pig {n // 2}" for n in range(80)]
    model = bn.Model(data, group="farm", group_nodes=["cough", "gain/day <b>"], max_parents=2)
    return model, bn.sample(model, 10, chains=2, random_seed=1)


@pytest.mark.parametrize("is_fit", [False, True])
def test_imputed_tables_preserves_observed_and_fills_missing_values(grouped_result, is_fit):
    model, idata = grouped_result
    if is_fit:
        idata = bn.fit(model, [("housing", "cough")], "laplace", random_seed=1)
    tables, is_observed = imputed_tables(idata), model.data.notna().to_numpy()
    assert len(tables) == (IMPUTATION_COUNT if is_fit else 6)
    for table in tables:
        assert table.index.equals(model.data.index)
        assert table.notna().all().all()
        assert (table.to_numpy()[is_observed] == model.data.to_numpy()[is_observed]).all()
        assert set(table["breed"]) == set(model.data["breed"].dropna())
        assert (table.groupby("farm", observed=True)["housing"].nunique() == 1).all()
    assert not tables[0].equals(tables[1])
    assert set(grouped_result[1]["imputations"]["cough"].values.ravel()) == {"yes", "no"}


def test_read_imputed_designs_reproduces_stored_scores(grouped_result):
    model = grouped_result[0].replace(
        group_nodes=[], graph_prior="size", **FIXED_LINEAR
    )  # random effects would be scored at sampled SDs
    idata = bn.sample(model, 10, chains=2, random_seed=1)
    stored, log_prior = idata["imputations"], build_prior_scorer("size", len(model.nodes))
    draw_indices = zip(stored["from_chain"].values, stored["last_draw"].values, strict=True)
    for (design, dags), draw_index in zip(
        read_imputed_designs(idata, model), draw_indices, strict=True
    ):
        scorer = Laplace().build_scorer(design)
        lp = sum(f(c, s[None])[0] for c, s in enumerate(dags[-1]) for f in (scorer, log_prior))
        assert lp == pytest.approx(idata["sample_stats"]["lp"].values[draw_index], abs=0.02)
    assert len(read_imputed_designs(idata.isel(chain=[1]), model)) == 3


def test_save_preserves_imputations(grouped_result, tmp_path):
    _, idata = grouped_result
    bn.save(idata, tmp_path / "result.nc")
    loaded = bn.load(tmp_path / "result.nc")
    for before, after in zip(imputed_tables(idata), imputed_tables(loaded), strict=True):
        pd.testing.assert_frame_equal(before, after)
    assert len(read_imputed_designs(loaded, model_of(loaded))) == 6


def test_sample_warns_on_short_chains():
    with pytest.warns(bn.ConvergenceWarning):
        idata = bn.sample(bn.Model(simulate_binary_chain(30, 4, 1), score="k2"), 30, random_seed=1)
    assert idata["posterior"].sizes["draw"] == 30
    assert not record_of(idata)["run"]["converged"]


def test_sample_is_reproducible_across_thread_counts():
    model, results = bn.Model(simulate_binary_chain(30, 4, 1)), []

    def run_sampler():
        results.append(bn.sample(model, 8, random_seed=3))

    run_sampler()
    # Within a worker, everything runs on that one thread.
    (worker := threading.Thread(target=run_sampler, name="bnppl-worker")).start()
    worker.join()
    xr.testing.assert_identical(*results)


def test_imputed_tables_rejects_result_without_missing_values():
    with pytest.raises(bn.InputError, match="holds no imputations"):
        imputed_tables(bn.sample(bn.Model(simulate_binary_chain(30, 0, 1)), 10))
