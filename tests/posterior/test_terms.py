"""Optional and named terms in fits, and in all that uses a fit's parameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf

import bnppl as bn
from bnppl.plots.edge_style import group_effects_by_edge

DAG = [("age", "y"), ("dose", "y"), ("sex", "y")]


def compute_mean(age, dose, is_male):
    return ((age - 50) / 15) ** 2 + dose * (0.2 + is_male)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    age, dose, is_male = rng.uniform(20, 80, 500), rng.normal(size=500), rng.random(500) < 0.5
    y = compute_mean(age, dose, is_male) + rng.normal(0, 0.5, 500)
    return pd.DataFrame({"age": age, "dose": dose, "sex": np.where(is_male, "m", "f"), "y": y})


def fit_model(model, dag=DAG, method="laplace"):
    return bn.fit(model, dag, method, draws=400, chains=2, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def fitted(data):
    return fit_model(bn.Model(data))


def check_effects(result):
    table = bn.effects(result)
    estimates = table.loc["y", "estimate"]
    assert not {"age", "dose"} & set(estimates.index)
    assert estimates["dose (sex = f)"] == pytest.approx(0.2, abs=0.12)
    assert estimates["dose (sex = m)"] == pytest.approx(1.2, abs=0.12)
    curve = estimates.filter(regex=r"^age\[")
    assert len(curve) == 4
    for label, estimate in curve.items():
        low, high = map(float, label[4:-1].split(" to "))
        expected = compute_mean(high, 0, 0) - compute_mean(low, 0, 0)
        assert estimate == pytest.approx(expected, abs=0.35)
    by_edge = group_effects_by_edge(table, ["age", "dose", "sex", "y"])
    assert [len(by_edge[edge]) for edge in DAG] == [4, 2, 3]


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_effects_of_fit_follow_curve_and_interaction(data, method):
    fit = fit_model(bn.Model(data), method=method)
    assert fit.attrs["terms"] == "y: spline(age), dose:sex"
    check_effects(fit)


@pytest.mark.parametrize("missing_count", [0, 50])
def test_effects_of_dag_draws_follow_curve_and_interaction(data, missing_count):
    data = data.assign(age=data["age"].mask(data.index < missing_count))
    model = bn.Model(data, tiers=[["age", "dose", "sex"], ["y"]])
    check_effects(bn.sample(model, random_seed=1, progressbar=False))


def test_fit_imputes_under_the_curve(data):
    """A linear imputation model would flatten the parabola by the missing fraction."""
    check_effects(fit_model(bn.Model(data.assign(y=data["y"].mask(data.index % 4 == 0)))))


def test_predict_simulate_and_causal_effect_use_terms_after_load(fitted, tmp_path):
    bn.save(fitted, tmp_path / "fit.nc")
    loaded = bn.load(tmp_path / "fit.nc")
    rows = pd.DataFrame({"age": [25, 50, 75], "dose": 1.0, "sex": ["f", "m", "m"]})
    expected = compute_mean(rows["age"], 1.0, rows["sex"] == "m")
    np.testing.assert_allclose(bn.predict(loaded, rows, "y")["mean"], expected, atol=0.25)
    simulated = bn.simulate(loaded, 4000, do={"age": 25, "dose": 0.0}, random_seed=1)
    assert simulated["y"].mean() == pytest.approx(compute_mean(25, 0, 0), abs=0.25)
    means = bn.causal_effect(loaded, "age", "y", values=(50, 75), random_seed=1)["posterior"]
    assert means["difference"].mean().item() == pytest.approx(compute_mean(75, 0, 0), abs=0.3)
    row_likelihood = fitted["log_likelihood"]["rows"].mean().item()
    expected_likelihood = -np.log(2 * np.pi * np.e * np.array([300, 1, 0.25])).sum() / 2 - np.log(2)
    assert row_likelihood == pytest.approx(expected_likelihood, abs=0.1)


def test_to_pymc_evaluates_terms_under_do(data):
    model = bn.Model(data).to_pymc(DAG)
    ages, size = np.linspace(25, 75, 500), model["y|slopes"].type.shape[0]

    def evaluate_means(values, coefficients):
        values |= {"y|intercept": 0.0, "y|slopes": coefficients}
        return pm.do(model, values)["y"].owner.inputs[2].eval(mode="FAST_COMPILE")

    observed = {
        "age": data["age"].values,
        "dose": data["dose"].values,
        "sex": (data["sex"] == "m").values * 1,
    }
    columns = [evaluate_means(dict(observed), row) for row in np.eye(size + 1, size)]
    matrix = np.column_stack([np.ones(500), *(column - columns[-1] for column in columns[:-1])])
    offset, *coefficients = np.linalg.lstsq(matrix, data["y"] - columns[-1])[0]
    means = offset + evaluate_means(
        observed | {"age": ages, "dose": np.ones(500)}, np.array(coefficients)
    )
    np.testing.assert_allclose(means, compute_mean(ages, 1, observed["sex"]), atol=0.35)


def test_fit_with_named_terms_matches_least_squares(data, tmp_path):
    terms = {"y": ["I(`age (y)`^2)", "sex*dose"]}
    model = bn.Model(data.rename(columns={"age": "age (y)"}), terms=terms)
    bn.save(fit_model(model, [("age (y)", "y"), *DAG[1:]]), tmp_path / "fit.nc")
    fit, expected = (
        bn.load(tmp_path / "fit.nc"),
        smf.ols("y ~ age + I(age**2) + sex*dose", data).fit(),
    )
    means = fit["posterior"].to_dataset().mean(["chain", "draw"])
    np.testing.assert_allclose(
        means["y|coefficients"], expected.params[["I(age ** 2)", "sex[T.m]:dose"]], rtol=0.01
    )
    assert means["y|slopes"][0].item() == pytest.approx(expected.params["age"], rel=0.01)
    predicted = bn.predict(fit, model.data[:5], "y")["mean"]
    np.testing.assert_allclose(predicted, expected.fittedvalues[:5], atol=0.02)


def test_local_score_uses_only_named_terms_of_listed_node(data):
    def compute_gain(terms):
        model = bn.Model(data, terms={"y": terms}, tiers=[["age", "dose", "sex"], ["y"]])
        return model.local_score("y", ["age"]) - model.local_score("y", [])

    assert compute_gain([]) < 5
    assert compute_gain("spline(age)") > 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": {"z": []}}, "'z'"),
        ({"terms": {"y": ["spline(aeg)"]}}, "'aeg'"),
        ({"terms": {"y": ["(age | sex)"]}}, "random slopes"),
        ({"terms": {"y": ["print(age)"]}}, "cannot be parsed"),
        ({"terms": {"y": ["age:"]}}, "cannot be parsed"),
        ({"terms": {"y": ["log(dose)"]}}, "not finite where dose is -"),
        ({"terms": {"y": ["spline(sex)"]}}, "categorical"),
        ({"terms": {"y": ["y:age"]}}, "node itself"),
        ({"terms": {"y": 2}}, "list of strings"),
        ({"terms": {"y": ["spline(age)"]}, "priors": "abn"}, "imply linear"),
    ],
)
def test_model_rejects_invalid_named_terms(data, settings, message):
    with pytest.raises(bn.InputError, match=message):
        bn.Model(data, **settings)


def test_fit_gives_within_group_slope_and_unbiased_group_level_slope():
    rng, farm = np.random.default_rng(2), np.repeat(np.arange(300), 3)
    altitude, shared = rng.normal(size=(2, 300))[:, farm]
    x = altitude + shared + rng.normal(size=900)
    y = 0.3 * x + 1.5 * shared + rng.normal(size=900)
    model = bn.Model(
        pd.DataFrame({"farm": farm, "altitude": altitude, "x": x, "y": y}), group="farm"
    )
    fit = fit_model(model, [("altitude", "x"), ("altitude", "y"), ("x", "y")])
    assert "mean(x | farm)" in fit.attrs["terms"]
    estimates = bn.effects(fit).loc["y", "estimate"]
    np.testing.assert_allclose(estimates[["x", "altitude", "sd(farm)"]], [0.3, 0, 1.5], atol=0.2)


def test_simulate_and_predict_keep_column_non_negative():
    rng = np.random.default_rng(3)
    x = rng.normal(size=200)
    table = pd.DataFrame({"x": x, "y": np.abs(1 + 0.5 * x + rng.normal(size=200))})
    for terms, is_bounded in (("auto", True), ("linear", False)):
        fit = fit_model(bn.Model(table, families={"y": "gaussian"}, terms=terms), [("x", "y")])
        minima = [
            bn.simulate(fit, 1000, random_seed=1)["y"].min(),
            bn.predict(fit, table, "y")["value_lower"].min(),
            fit["posterior_predictive"]["y"].min().item(),
        ]
        assert [minimum >= 0 for minimum in minima] == [is_bounded] * 3


def test_forecast_uses_named_term_of_lag_and_effects_omit_split_rows(tmp_path):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(40, 8))
    y = np.roll(x, 1, axis=1) ** 2 + rng.normal(size=(40, 1)) + rng.normal(0, 0.2, x.shape)
    subject, time = np.indices(x.shape).reshape(2, -1)
    table = pd.DataFrame({"id": subject, "t": time, "x": x.ravel(), "y": y.ravel()})
    model = bn.dynamic.Model(table, time="t", subject="id", terms={"y": "I(x[t-1]**2)"})
    bn.save(fit_model(model, [("x[t-1]", "y"), ("y[t-1]", "y")]), tmp_path / "fit.nc")
    fit = bn.load(tmp_path / "fit.nc")
    forecast = bn.dynamic.forecast(fit, 1, random_seed=1).xs("y", level=-1)["mean"]
    expected = x[:, -1] ** 2 + (y - np.roll(x, 1, axis=1) ** 2).mean(axis=1)
    np.testing.assert_allclose(forecast, expected, atol=0.4)
    assert bn.effects(fit).filter(regex="within|between", axis=0).empty
    with pytest.raises(bn.InputError, match="time series"):
        bn.effects(fit, split=True)
    with pytest.raises(bn.InputError, match=r"Write x\[t-1\]"):
        bn.dynamic.Model(table, time="t", subject="id", terms={"y": "spline(x)"})
