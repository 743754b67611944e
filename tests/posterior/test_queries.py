import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bnppl as bn
from tests.posterior import datasets


def fit_laplace(data, edges, draws=100, **settings):
    return bn.fit(bn.Model(data, **settings), edges, "laplace", draws=draws, random_seed=1)


def get_draws(fit, name):
    values = fit["posterior"][name].values
    return values.reshape(-1, *values.shape[2:])


@pytest.mark.parametrize("do", [{}, {"a": 1}, {"c": 0}, {"b": 1, "c": 0}])
def test_simulate_with_do_matches_enumeration(binary_fit, do):
    _, joint = datasets.enumerate_states(binary_fit, do)
    table = bn.simulate(binary_fit, 100_000, do=do, random_seed=1)
    frequencies = np.bincount(table.to_numpy() @ [8, 4, 2, 1], minlength=16) / len(table)
    expected = joint.mean(axis=1)
    assert (np.abs(frequencies - expected) <= 4 * np.sqrt(expected / len(table))).all()


@pytest.mark.parametrize(("treatment", "outcome"), ["ad", "bd", "cd", "bc", "ca"])
def test_causal_effect_matches_enumeration_in_every_draw(binary_fit, treatment, outcome):
    def compute_risk(do):
        states, joint = datasets.enumerate_states(binary_fit, do)
        return states[outcome].to_numpy() @ joint

    low, high, natural = (
        compute_risk({treatment: 0}),
        compute_risk({treatment: 1}),
        compute_risk({}),
    )
    effect = bn.causal_effect(binary_fit, treatment, outcome)
    assert get_draws(effect, "difference") == pytest.approx(high - low)
    assert get_draws(effect, "ratio") == pytest.approx(high / low)
    assert get_draws(effect, "attributable_fraction") == pytest.approx(1 - low / natural)
    assert effect.attrs["no_path_probability"] == (outcome == "a")


@pytest.mark.parametrize(
    "evidence", [{"d": 1}, {"a": 0, "d": 0}, {"a": 1, "c": 1, "d": 0}, {"a": 1}]
)
def test_predict_from_any_columns_matches_enumeration(binary_fit, evidence):
    states, joint = datasets.enumerate_states(binary_fit)
    joint = joint * (states[list(evidence)] == pd.Series(evidence)).all(axis=1).to_numpy()[:, None]
    probabilities = states["b"].to_numpy() @ joint / joint.sum(axis=0)
    row = bn.predict(binary_fit, pd.DataFrame([evidence, {"c": 0}]), "b").iloc[0]
    expected = [probabilities.mean(), *np.quantile(probabilities, [0.025, 0.975])]
    assert row[["mean", "lower", "upper"]].tolist() == pytest.approx(expected)


def test_predict_numeric_node_from_its_child():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    fit = fit_laplace(pd.DataFrame({"x": x, "y": 2 * x + 0.3 * rng.normal(size=2000)}), "~y|x")
    a, s, b, c, t = (
        get_draws(fit, n).mean()
        for n in ("x|intercept", "x|sigma", "y|slopes", "y|intercept", "y|sigma")
    )
    y = np.array([-4.0, 0.0, 2.0])
    variance = 1 / (s**-2 + b**2 / t**2)
    mean = variance * (a / s**2 + b * (y - c) / t**2)
    actual = bn.predict(fit, pd.DataFrame({"y": y}), "x", draws=100, random_seed=1)
    assert actual["mean"].to_numpy() == pytest.approx(mean, abs=0.01)
    assert actual["value_upper"].to_numpy() == pytest.approx(mean + 1.96 * variance**0.5, abs=0.02)
    with pytest.warns(bn.ConvergenceWarning, match="unlikely"):
        bn.predict(fit, pd.DataFrame({"y": [40.0]}), "x", draws=10)


def test_predict_conditions_on_fitted_groups_and_marginalizes_new_ones(herd_fit):
    eta = (
        get_draws(herd_fit, "pneumonia|intercept")
        + 180 * get_draws(herd_fit, "pneumonia|slopes")[:, 0]
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    averaged = (
        expit(eta[:, None] + np.outer(get_draws(herd_fit, "pneumonia|farm_sd"), nodes))
        @ weights
        / weights.sum()
    )
    known = expit(eta + get_draws(herd_fit, "pneumonia|farm_effect")[:, 2])
    rows = pd.DataFrame({"farm": ["F03", "elsewhere"], "age": 180})
    actual = bn.predict(herd_fit, rows, "pneumonia", draws=1000, random_seed=1)["mean"]
    assert actual.tolist() == pytest.approx([known.mean(), averaged.mean()], abs=0.002)
    effect = bn.causal_effect(herd_fit, "age", "pneumonia", (150, 180), random_seed=1)
    assert np.std(get_draws(effect, "mean")[:, 1] - averaged) < 0.15 * averaged.std()


def test_causal_effect_through_count_has_small_monte_carlo_error():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=3000)
    n = rng.poisson(np.exp(1 + 0.5 * a))
    data = pd.DataFrame({"a": a, "n": n, "y": n + rng.normal(size=3000)})
    fit = fit_laplace(data, "~n|a + y|n", families={"n": "poisson"}, transforms={"n": "identity"})
    increase = np.exp(get_draws(fit, "n|intercept")) * np.expm1(get_draws(fit, "n|slopes")[:, 0])
    exact = increase * get_draws(fit, "y|slopes")[:, 0]
    actual = get_draws(bn.causal_effect(fit, "a", "y", random_seed=1), "difference")
    assert np.sqrt(np.mean((actual - exact) ** 2)) < 0.25 * exact.std()


def test_causal_effect_of_small_step_through_count_is_precise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000) * 30
    n = rng.poisson(np.exp(1 + 0.01 * x))
    data = pd.DataFrame({"x": x, "n": n, "y": n + rng.normal(size=3000)})
    fit = fit_laplace(
        data, "~n|x + y|n", 250, families={"n": "poisson"}, transforms={"n": "identity"}
    )
    increase = np.exp(get_draws(fit, "n|intercept")) * np.expm1(get_draws(fit, "n|slopes")[:, 0])
    exact = increase * get_draws(fit, "y|slopes")[:, 0]
    actual = get_draws(bn.causal_effect(fit, "x", "y", (0, 1), random_seed=1), "difference")
    assert np.sqrt(np.mean((actual - exact) ** 2)) < 0.2 * exact.std()


def test_causal_effect_marginalizes_covariates_and_large_random_effects():
    rng = np.random.default_rng(0)
    farm, a, z = np.arange(600) // 20, rng.integers(2, size=600), rng.normal(size=600)
    y = np.exp(a + 0.5 * z + rng.normal(0, 2, 30)[farm] + rng.normal(size=600))
    data = pd.DataFrame({"farm": farm, "a": a, "z": z, "y": y})
    fit = fit_laplace(data, "~y|a", group="farm", adjust=["z"], families={"y": "lognormal"})
    z_slope, a_slope = get_draws(fit, "y|slopes").T
    variance = get_draws(fit, "y|sigma") ** 2 + get_draws(fit, "y|farm_sd") ** 2
    exact = (
        get_draws(fit, "y|intercept")
        + variance / 2
        + np.log(np.exp(np.outer(z_slope, z)).mean(axis=1))
    )
    effect = bn.causal_effect(fit, "a", "y", random_seed=1)
    errors = np.log(get_draws(effect, "mean")[:, 0]) - exact
    assert abs(errors.mean()) < 0.01
    assert errors.std() < 0.15 * exact.std()
    assert get_draws(effect, "ratio") == pytest.approx(np.exp(a_slope), rel=0.01)


def test_causal_effect_over_dags_counts_dags_without_path():
    data = datasets.simulate_binary_data(300)[["a", "b"]]
    idata = bn.sample(bn.Model(data), 500, method="exact", random_seed=1)
    effect = bn.causal_effect(idata, "a", "b", random_seed=1)
    no_path_probability = 1 - bn.edge_probabilities(idata).loc["a", "b"]
    assert 0.2 < no_path_probability < 0.8
    assert effect.attrs["no_path_probability"] == pytest.approx(no_path_probability)
    difference, no_path_mask = get_draws(effect, "difference"), get_draws(effect, "no_path") == 1
    assert not difference[no_path_mask].any()
    crude = data.groupby("a")["b"].mean().diff().iloc[1]
    assert difference[~no_path_mask].mean() == pytest.approx(crude, abs=0.02)


def test_simulate_preserves_columns_and_group_structure(herd_fit):
    table = bn.simulate(herd_fit, 1000, random_seed=1)
    assert list(table) == list(bn.example())
    assert table["farm"].nunique() == 60
    assert (table.groupby("farm")["housing"].nunique() == 1).all()
    assert table.equals(bn.simulate(herd_fit, 1000, random_seed=1))
    means = bn.example().groupby("farm")["age"].mean()
    for new_groups, low, high in ((False, 0.8, 1), (True, -0.6, 0.6)):
        simulated = bn.simulate(herd_fit, new_groups=new_groups, random_seed=1)
        assert low < simulated.groupby("farm")["age"].mean().corr(means) < high


def test_simulate_and_predict_respect_intervened_rows():
    data = datasets.simulate_binary_data(400).assign(set=np.tile(["none", "b", "c", "none"], 100))
    fit = fit_laplace(data, datasets.BINARY_EDGES, interventions="set", soft=["c"])
    is_intervened = data["set"] == "b"
    replicate = fit["posterior_predictive"]["b"].values[0, 0]
    for values in (bn.simulate(fit)["b"], replicate):
        assert (values == data["b"])[is_intervened].all()
        assert not (values == data["b"]).all()
    # An intervened value carries no information about its parents.
    rows = pd.DataFrame({"b": [0, 1, 0, 1], "set": ["b", "b", "none", "none"]})
    actual = bn.predict(fit, rows, "a")["mean"]
    assert actual[0] == pytest.approx(actual[1])
    assert actual[3] > actual[2] + 0.2


@pytest.mark.parametrize(
    "family", [*datasets.FLAT_FAMILIES, "weibull", "student_t", "diagnostic_test(0.9, 0.95)"]
)
def test_queries_support_every_family_with_groups(family):
    data, settings, _ = datasets.simulate_regression_data(family, row_count=200)
    fit = fit_laplace(
        data.assign(farm=np.arange(200) // 20),
        "~y|b",
        10,
        group="farm",
        group_nodes=["y"],
        **settings,
    )
    assert np.isfinite(bn.effects(fit)[["lower", "upper"]]).all(axis=None)
    table = bn.simulate(fit, 20_000, do={"b": 1}, random_seed=1)
    assert bn.Model(table.drop(columns="b"), group="farm", **settings).families["y"].name == family
    means = get_draws(bn.causal_effect(fit, "b", "y", random_seed=1), "mean")[..., 1].mean(axis=0)
    if family != "weibull":
        frequencies = table["y"].value_counts(normalize=True).sort_index()
        assert means == pytest.approx(frequencies if means.ndim else table["y"].mean(), rel=0.06)
    for target in "yb":
        assert np.isfinite(bn.predict(fit, data.head(3), target).filter(like="mean")).all(axis=None)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda fit: bn.simulate(fit, do={"cough": "maybe"}), "no level 'maybe'"),
        (lambda fit: bn.simulate(fit, do={"worms": -1}), "from 0 to 1e12"),
        (lambda fit: bn.simulate(fit, do={"farm": "F01"}), "Unknown node"),
        (lambda fit: bn.causal_effect(fit, "age", "age"), "both"),
        (lambda fit: bn.causal_effect(fit, "age", "gain", 150), "two values"),
        (lambda fit: bn.predict(fit, pd.DataFrame({"age": ["old"]}), "gain"), "is numeric"),
        (lambda fit: bn.predict(fit, pd.DataFrame({"Age": [1]}), "gain"), "none of"),
        (lambda fit: bn.effects(fit, interval=95), "interval is 95.*below 1"),
    ],
)
def test_queries_reject_invalid_arguments(herd_fit, query, message):
    with pytest.raises(bn.InputError, match=message):
        query(herd_fit)


def test_fit_submodel_supports_effect_queries():
    import pymc as pm

    def build_linear_model(name, X, y):
        slopes = pm.Normal(f"{name}_b", 0, 5, shape=(X.shape[1],))
        intercept, sigma = pm.Normal(f"{name}_a", 0, 5), pm.HalfNormal(f"{name}_s", 2)
        pm.Normal(name, intercept + X @ slopes, sigma, observed=y)

    rng = np.random.default_rng(0)
    x = rng.integers(2, size=100)
    data = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=100)})
    fit = fit_laplace(data, "~y|x", 10, families={"y": bn.Submodel(build_linear_model)})
    crude = data.groupby("x")["y"].mean().diff().iloc[1]
    assert bn.effects(fit)["estimate"].tolist() == pytest.approx([crude], abs=0.15)
    assert get_draws(bn.causal_effect(fit, "x", "y"), "difference").mean() == pytest.approx(
        crude, abs=0.15
    )


def test_predict_lets_evidence_outweigh_tiny_probability():
    rng = np.random.default_rng(1)
    x = rng.normal(size=300)
    b = (rng.logistic(size=300) < 2 * x).astype(int)
    data = pd.DataFrame({"x": x, "b": b, "y": 12 * b + rng.normal(size=300)})
    fit = fit_laplace(data, "~b|x+y|b", families={"y": "gaussian"})
    # The log odds from x are about 50, at which 1 - p rounds to 0, and those from y about -200.
    prediction = bn.predict(fit, pd.DataFrame({"x": [25.0], "y": [-10.0]}), "b", random_seed=1)
    assert prediction["mean"].item() == pytest.approx(0, abs=1e-6)
