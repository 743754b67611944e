import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
import pymc as pm
import pytest

import bnppl as bn
from bnppl.results.layout import build_result
from bnppl.results.metadata import model_of
from tests.results.factories import make_draws

COLUMNS = ["age", "pneumonia", "cough"]


def test_model_of_rebuilds_saved_model(tmp_path):
    model = bn.Model(bn.example()[COLUMNS], tiers=[["age"]], priors=bn.Priors(slope=1))
    idata = bn.sample(model, 50, random_seed=1)
    idata.to_netcdf(tmp_path / "result.nc")
    rebuilt = model_of(bn.load(tmp_path / "result.nc"))
    pd.testing.assert_frame_equal(rebuilt.data, model.data)
    assert rebuilt.settings() == model.settings()
    assert bn.sample(rebuilt, 50, random_seed=1)["posterior"].equals(idata["posterior"])
    az.plot_trace(idata, var_names=["n_edges"])
    plt.close("all")


def test_load_needs_custom_families_only_for_model_of(tmp_path):
    family = bn.Family("own", lambda eta: pm.Bernoulli.dist(logit_p=eta))
    model = bn.Model(
        bn.example()[COLUMNS].assign(cough=lambda pigs: 1 * (pigs["cough"] == "yes")),
        {"cough": family},
    )
    idata = build_result(make_draws(COLUMNS, [[("age", "cough")]] * 2), model)
    assert model_of(idata.isel(draw=[0])).families["cough"].name == "own"
    bn.save(idata, path := tmp_path / "result.nc")
    assert bn.consensus(bn.load(path)).nodes["cough"]["family"] == "own"
    with pytest.raises(bn.InputError, match="code is not saved"):
        model_of(bn.load(path))
    assert model_of(bn.load(path, families={"cough": family})).families["cough"].name == "own"


def test_sample_records_seed_that_reproduces_run(tmp_path):
    model = bn.Model(bn.example()[COLUMNS])
    bn.sample(model, 50).to_netcdf(tmp_path / "result.nc")
    saved = bn.load(tmp_path / "result.nc")
    repeated = bn.sample(model, 50, random_seed=int(saved.attrs["random_seed"]))
    assert repeated["posterior"].equals(saved["posterior"])
    assert bn.sample(model, 50).attrs["random_seed"] != saved.attrs["random_seed"]
