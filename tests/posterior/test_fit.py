import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import bnppl as bn
from bnppl.cli import main
from bnppl.posterior.result_readers import read_fit
from tests.posterior import datasets


@pytest.mark.parametrize("family", datasets.FLAT_FAMILIES)
def test_fit_with_flat_priors_matches_statsmodels(family):
    assert max(datasets.compare_with_statsmodels(family)) < 0.01


def test_fit_small_gaussian_regression_has_student_t_intervals():
    data, _, terms = datasets.simulate_regression_data("gaussian", row_count=16)
    model = bn.Model(data, {"y": "gaussian"}, priors=datasets.FLAT_PRIORS)
    row = bn.effects(bn.fit(model, "~y|x:b:g", "laplace", draws=4000, random_seed=1)).iloc[0]
    slopes, squares, *_ = np.linalg.lstsq(terms, data["y"])
    # A flat prior on sigma costs one more degree of freedom.
    scale = np.sqrt(squares[0] / 10 * np.linalg.inv(terms.T @ terms)[1, 1])
    limits = stats.t(10, slopes[1], scale).ppf([0.025, 0.975])
    assert [row["lower"], row["upper"]] == pytest.approx(limits, abs=0.06 * scale)


def test_fit_small_gaussian_mixed_model_matches_quadrature():
    model, _ = datasets.simulate_from_prior(
        "gaussian", np.random.default_rng(3), 5, 3, slope_count=3
    )
    data = model.data
    terms = np.column_stack([np.ones(15), data[["x0", "x1", "x2"]]]) * datasets.PRIOR_SCALE
    farms = np.eye(5)[data["farm"]]
    sigma, sd = (v.reshape(-1, 1, 1) for v in np.meshgrid(*[np.geomspace(1e-3, 12, 90)] * 2))
    covariance = terms @ terms.T + sd**2 * farms @ farms.T + sigma**2 * np.eye(15)
    inverse, y = np.linalg.inv(covariance), data["y"].to_numpy()
    prior = (np.log(sigma * sd) - sigma - sd).ravel()
    weights = softmax(prior - (np.linalg.slogdet(covariance)[1] + y @ inverse @ y) / 2)
    posterior = bn.fit(model, [], "laplace", draws=5000, random_seed=1)["posterior"]

    def compute_conditional_moments(cross_covariance, variance):
        gain = np.matvec(inverse, cross_covariance)
        return gain @ y, variance - np.vecdot(gain, cross_covariance)

    for draws, (means, variances) in [
        (posterior["y|slopes"][..., 0], compute_conditional_moments(terms[:, 1] * 0.7, 0.7**2)),
        (
            posterior["y|farm_effect"][..., 0],
            compute_conditional_moments(sd[:, 0] ** 2 * farms[:, 0], sd.ravel() ** 2),
        ),
        (posterior["y|sigma"], (sigma.ravel(), 0)),
        (posterior["y|farm_sd"], (sd.ravel(), 0)),
    ]:
        expected_sd = np.sqrt(weights @ (variances + means**2) - (weights @ means) ** 2)
        assert draws.mean() == pytest.approx(weights @ means, abs=0.025 * expected_sd)
        assert draws.std() == pytest.approx(expected_sd, rel=0.025)


def test_fit_posterior_variables_reproduce_log_likelihood():
    data = bn.example()[["farm", "housing", "breed", "worms", "gain"]]
    edges = "~breed|housing:worms + gain|breed:worms"
    fit = bn.fit(bn.Model(data, group="farm"), edges, "laplace", draws=5, random_seed=1)
    draw = fit["posterior"].to_dataset().sel(chain=2, draw=3)
    parameters = {name: values.values for name, values in draw.items()}
    farm, breed = (pd.Categorical(data[name]).codes for name in ("farm", "breed"))
    outdoor, logs = data["housing"].to_numpy() == "outdoor", np.log1p(data["worms"].to_numpy())
    odds = parameters["breed|intercept"] + np.c_[outdoor, logs] @ parameters["breed|slopes"].T
    odds = np.c_[np.zeros(400), odds + parameters["breed|farm_effect"].T[farm]]
    gain = (
        parameters["gain|intercept"]
        + np.c_[breed == 1, breed == 2, logs] @ parameters["gain|slopes"]
    )
    size, mean = (
        parameters["worms|dispersion"] ** -2,
        np.exp(parameters["worms|intercept"] + parameters["worms|farm_effect"][farm]),
    )
    expected = (
        stats.bernoulli.logpmf(outdoor, expit(parameters["housing|intercept"])) / 20
        + np.log(softmax(odds, axis=1)[np.arange(400), breed])
        + stats.nbinom.logpmf(data["worms"], size, size / (size + mean))
        + stats.norm.logpdf(
            data["gain"], gain + parameters["gain|farm_effect"][farm], parameters["gain|sigma"]
        )
    )
    assert fit["log_likelihood"]["rows"].sel(chain=2, draw=3).values == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_load_fit_supports_arviz_and_all_queries(tmp_path):
    names = {"gain": "=gain/day", "breed": "<b>$breed$", "farm": "draw", "age": "row"}
    data = bn.example(8, 15)[["farm", "breed", "age", "cough", "gain"]].rename(columns=names)
    edges = [("row", "<b>$breed$"), ("cough", "<b>$breed$"), ("<b>$breed$", "=gain/day")]
    fit = bn.fit(bn.Model(data, group="draw"), edges, "laplace", draws=50, random_seed=1)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bn.effects(loaded), bn.effects(fit))
    assert list(bn.simulate(loaded)) == list(data)
    assert len(bn.predict(loaded, data.head(3), "row")) == 3
    summary = az.summary(loaded, kind="stats", round_to="none")["mean"]
    for name, term in (("slopes", "cough"), ("draw__effect", "F03")):
        values = loaded["posterior"][f"_<b>$breed$|{name}"]
        expected = values.sel(dict(zip(values.dims[2:], ["Landrace", term], strict=True))).mean()
        assert summary[f"{values.name}[Landrace, {term}]"] == pytest.approx(expected.item())
    assert az.loo(loaded).n_data_points == len(data)
    az.plot_ppc_dist(loaded, num_samples=2)
    bn.plot_forest(loaded).canvas.draw()
    plt.close("all")


def test_fit_encodes_posterior_predictive_like_data():
    data = datasets.simulate_binary_data(300).assign(a=lambda table: table["a"] + 1)
    fit = bn.fit(bn.Model(data), datasets.BINARY_EDGES, "laplace", draws=100, random_seed=1)
    for name, observed in data.items():
        assert fit["posterior_predictive"][name].mean() == pytest.approx(observed.mean(), abs=0.01)


def test_fit_is_reproducible_and_supports_draw_selection(herd_fit):
    model = bn.Model(bn.example(), group="farm")
    assert bn.fit(model, bn.example_dag(), "laplace", draws=250, random_seed=1).identical(herd_fit)
    assert read_fit(herd_fit.sel(chain=1, draw=slice(0, 9))).draw_count == 10
    with pytest.raises(bn.InputError, match="missing all or part"):
        read_fit(herd_fit.isel(farm=[0, 1]))


def test_fit_and_causal_effect_reproduce_from_recorded_seed():
    model = bn.Model(bn.example()[["farm", "age", "cough"]], group="farm")
    fit = bn.fit(model, "~cough|age", "laplace", draws=10)
    seed = int(fit.attrs["random_seed"])
    assert bn.fit(model, "~cough|age", "laplace", draws=10, random_seed=seed).identical(fit)
    effect = bn.causal_effect(fit, "age", "cough")
    seed = int(effect.attrs["random_seed"])
    assert bn.causal_effect(fit, "age", "cough", random_seed=seed).identical(effect)


def test_fit_nuts_matches_quadrature_for_skewed_posterior():
    model = bn.Model(pd.DataFrame({"y": [1] + [0] * 14}), priors=bn.Priors(autoscale=False))
    fit = bn.fit(model, [], draws=1000, chains=2, random_seed=1)
    grid = np.linspace(-12, 4, 2000)
    weights = softmax(stats.norm.logpdf(grid, 0, 2.5) + grid - 15 * np.logaddexp(0, grid))
    assert fit["posterior"]["y|intercept"].mean() == pytest.approx(weights @ grid, abs=0.09)
    assert abs(grid[weights.argmax()] - weights @ grid) > 0.18


def test_fit_nuts_matches_laplace_with_groups():
    model = bn.Model(bn.example()[["farm", "gain"]], group="farm")
    nuts = bn.fit(model, [], random_seed=2)["posterior"]
    laplace = bn.fit(model, [], "laplace", random_seed=1)["posterior"]
    assert list(nuts.data_vars) == list(laplace.data_vars)
    for name, values in laplace.data_vars.items():
        mean, expected_sd = values.mean(["chain", "draw"]), values.std(["chain", "draw"])
        assert abs((nuts[name].mean(["chain", "draw"]) - mean) / expected_sd).max() < 0.25
        assert abs(nuts[name].std(["chain", "draw"]) / expected_sd - 1).max() < 0.2


def test_fit_reports_poor_mixing_by_node():
    model = bn.Model(bn.example()[["farm", "gain"]], group="farm")
    with pytest.warns(bn.ConvergenceWarning, match=r"'gain' \(divergences: \d+, r_hat"):
        fit = bn.fit(model, [], draws=40, tune=30, target_accept=0.01, random_seed=1)
    assert fit["diagnostics"]["divergences"].item() == fit["sample_stats"]["diverging"].sum()


def test_fit_handles_small_table_with_rare_event():
    edges = "~rare|x1:x3:b4 + n0|rare:kind + kind|b3:skewed"
    table = bn.effects(
        bn.fit(datasets.build_small_model(), edges, "laplace", draws=100, random_seed=1)
    )
    assert np.isfinite(table[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vi"}, "Unknown method"),
        ({"method": "laplace", "tune": 5}, "require method='nuts'"),
        ({"target_accept": 1}, "above 0 and below 1"),
        ({"draws": 10**8}, "limit"),
        ({"dag": [("age", "housing")]}, "once for each"),
    ],
)
def test_fit_rejects_invalid_arguments(options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.fit(bn.Model(bn.example(), group="farm"), **{"dag": []} | options)


def test_fit_command_accepts_data_files_and_saved_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = bn.example()[["age", "pneumonia", "cough"]]
    data.to_csv("pigs.csv", index=False)
    options = ["--method", "laplace", "--draws", "50", "--seed", "1", "--pictures"]

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["fit", *arguments])
        return exit_info.value.code

    assert not run_command("pigs.csv", "--dag", "pneumonia->cough", "-o", "one", *options, "svg")
    assert "pneumonia, yes vs no" in capsys.readouterr().out
    assert (tmp_path / "one/forest.svg").exists()
    assert not run_command("one", "-o", "two", *options, "none")
    assert pd.read_csv("two/effects.csv").equals(pd.read_csv("one/effects.csv"))
    bn.save(bn.sample(bn.Model(data), 100, method="exact", random_seed=1), "dags.nc")
    assert not run_command("dags.nc", "-o", "three", *options, "none")
    assert len(bn.effects(bn.load("three"))) == 2
    assert run_command("dags.nc", "--exclude", "age") == 2
    assert "--exclude has no use" in capsys.readouterr().err
