import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bnppl as bn
from tests.posterior import datasets

ESTIMATE_COLUMNS = ["estimate", "lower", "upper"]


def fit_laplace(data, edges, **settings):
    return bn.fit(bn.Model(data, **settings), edges, "laplace", draws=250, random_seed=1)


@pytest.mark.parametrize(
    ("child", "term", "expected", "measure", "comparison"),
    [
        ("gain", "sex", 45, "difference", "male vs female"),
        ("gain", "breed[Pietrain]", -65, "difference", "Pietrain vs Duroc"),
        ("gain", "worms", -30 * np.log(2), "difference", "per doubling of 1 + worms"),
        ("gain", "sd(farm)", 45, "standard deviation", ""),
        ("gain", "icc(farm)", 45**2 / (45**2 + 55**2), "intraclass correlation", ""),
        ("cough", "pneumonia", np.exp(2.2), "odds ratio", "yes vs no"),
        ("worms", "age", np.exp(0.03), "rate ratio", "per unit"),
        ("haptoglobin", "pneumonia", np.exp(0.7), "ratio of means", "yes vs no"),
    ],
)
def test_effects_recovers_example_parameters(herd_fit, child, term, expected, measure, comparison):
    row = bn.effects(herd_fit, split=False).loc[child, term]
    assert row["lower"] < expected < row["upper"]
    assert (row["measure"], row["comparison"]) == (measure, comparison)


def test_effects_scales_with_units():
    data = bn.example()[["age", "gain"]]
    days = bn.effects(fit_laplace(data, "~gain|age"))[ESTIMATE_COLUMNS]
    weeks = bn.effects(
        fit_laplace(data * [1 / 7, 1e-3], "~gain|age", families={"gain": "gaussian"})
    )
    assert weeks[ESTIMATE_COLUMNS].to_numpy() == pytest.approx(days.to_numpy() * 7e-3)


def test_effects_icc_matches_formula(herd_fit):
    table, draws = bn.effects(herd_fit)["estimate"], herd_fit["posterior"]
    residual_variances = {"pneumonia": np.pi**2 / 3}
    residual_variances["worms"] = 1 / bn.example()["worms"].mean() + draws["worms|dispersion"] ** 2
    for node, variance in residual_variances.items():
        correlations = 1 / (1 + variance / draws[f"{node}|farm_sd"] ** 2)
        assert table[node, "icc(farm)"] == pytest.approx(correlations.median().item(), rel=0.03)


def test_effects_nested_icc_includes_outer_variance():
    rng, pen = np.random.default_rng(0), np.arange(1200) // 5
    farms, pens, rows = (stats.zscore(rng.normal(size=row_count)) for row_count in (40, 240, 1200))
    y = farms[pen // 6] + pens[pen] + rows
    data = pd.DataFrame({"farm": pen // 6, "pen": pen % 6, "y": y})
    fit = fit_laplace(data, [], group="farm/pen")
    table = bn.effects(fit).loc["y"]
    for term, expected in (("icc(farm)", 1 / 3), ("icc(pen)", 2 / 3)):
        assert table.loc[term, "lower"] < expected < table.loc[term, "upper"]
    farm, inner, residual = (
        fit["posterior"][f"y|{name}"] ** 2 for name in ("farm_sd", "pen_sd", "sigma")
    )
    expected_icc = ((farm + inner) / (farm + inner + residual)).median().item()
    assert table.loc["icc(pen)", "estimate"] == pytest.approx(expected_icc)
    assert bn.predict(fit, data.iloc[::50], "y")["mean"].corr(data["y"]) > 0.8


def test_effects_separates_within_and_between_group_slopes():
    rng, farm = np.random.default_rng(0), np.arange(600) // 10
    x, z = rng.normal(size=(2, 600)) + rng.normal(size=(2, 60))[:, farm]
    means = pd.Series(x).groupby(farm).transform("mean")
    # Random effects that are orthogonal to z by construction.
    columns = np.c_[np.ones(60), z.reshape(60, 10).mean(axis=1)]
    effects = rng.normal(size=60)
    effects -= columns @ np.linalg.lstsq(columns, effects)[0]
    y = x - 3 * means + z + effects[farm] + rng.normal(size=600)
    fit = fit_laplace(pd.DataFrame({"farm": farm, "x": x, "z": z, "y": y}), "~y|x:z", group="farm")
    table = bn.effects(fit).loc["y"]
    for term, expected in (("x (within farm)", 1), ("x (between farm)", -2)):
        assert table.loc[term, "lower"] < expected < table.loc[term, "upper"]
    assert "z (within farm)" not in table.index
    assert "z (within farm)" in bn.effects(fit, split=True).loc["y"].index


def test_effects_over_dags_equals_parent_set_mixture():
    rng = np.random.default_rng(3)
    a = rng.normal(size=80)
    b = a + 0.5 * rng.normal(size=80)
    data = pd.DataFrame({"a": a, "b": b, "y": 0.5 * a + 0.3 * b + rng.normal(size=80)})
    model = bn.Model(data, tiers=[["a"], ["b"]])
    idata = bn.sample(model, 1000, method="exact", random_seed=1)
    joint_probability = bn.probability(idata, lambda dag: dag.in_degree("y") == 2)
    edge_probability = bn.edge_probabilities(idata).loc["a", "y"]
    assert 0.1 < joint_probability / edge_probability < 0.9
    components = [
        bn.fit(model, edges, "laplace", draws=round(5000 * probability), chains=1, random_seed=1)[
            "posterior"
        ]["y|slopes"].values[0, :, 0]
        for edges, probability in (
            ("~y|a:b", joint_probability),
            ("~y|a", edge_probability - joint_probability),
        )
    ]
    row = bn.effects(idata).loc["y", "a"]
    assert row["probability"] == pytest.approx(edge_probability)
    expected = np.quantile(np.concatenate(components), [0.5, 0.025, 0.975])
    assert row[ESTIMATE_COLUMNS].tolist() == pytest.approx(expected, abs=0.03)


def test_effects_pools_over_imputations():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    full = pd.DataFrame({"x": x, "y": x + rng.normal(size=500)})
    # Dropping these rows would flatten the slope.
    data = full.assign(x=full["x"].mask((full["y"] > 0.5) & (rng.random(500) < 0.8)))
    complete, fit = bn.effects(fit_laplace(full, "~y|x")).iloc[0], fit_laplace(data, "~y|x")
    pooled, dropped = (bn.effects(f).iloc[0] for f in (fit, fit_laplace(data.dropna(), "~y|x")))
    assert dropped["upper"] < complete["estimate"] < pooled["upper"]
    # The posterior factors into y's variance and the regression of x on y in the complete rows.
    regression, row_count = (
        stats.linregress(*data.dropna()[["y", "x"]].to_numpy().T),
        data["x"].count(),
    )
    slope = rng.normal(regression.slope, regression.stderr, 10**5)
    residual = (
        (data["x"] - regression.slope * data["y"]).var()
        * row_count
        / rng.chisquare(row_count, 10**5)
    )
    y_variance = data["y"].var() * 500 / rng.chisquare(500, 10**5)
    exact = np.quantile(
        slope * y_variance / (slope**2 * y_variance + residual), [0.5, 0.025, 0.975]
    )
    assert pooled[ESTIMATE_COLUMNS].tolist() == pytest.approx(exact, abs=0.03)
    assert np.isfinite(fit["log_likelihood"]["rows"]).all()
    assert np.isfinite(bn.predict(fit, data.head(20), "y")).all(axis=None)
    model = bn.Model(data, tiers=[["x"]])
    by_nuts = bn.effects(bn.fit(model, "~y|x", tune=30, random_seed=1)).iloc[0]
    assert by_nuts[ESTIMATE_COLUMNS].tolist() == pytest.approx(
        pooled[ESTIMATE_COLUMNS].tolist(), abs=0.03
    )
    dags = bn.sample(model, random_seed=1)
    assert bn.effects(dags).iloc[0]["estimate"] == pytest.approx(pooled["estimate"], abs=0.03)
    total = bn.causal_effect(dags, "x", "y", draws=200, random_seed=1)["posterior"]["difference"]
    assert total.median() == pytest.approx(pooled["estimate"], abs=0.03)


def test_effects_reports_bootstrap_support():
    model = bn.Model(datasets.simulate_binary_data(200), tiers=[["a"], ["b"], ["c"]])
    result = bn.bootstrap(model, datasets.BINARY_EDGES, replicates=30, random_seed=1)
    support = bn.edge_probabilities(result)
    for (child, parent), probability in bn.effects(result)["probability"].items():
        assert probability == pytest.approx(support.loc[parent, child])


def test_plot_forest_draws_one_panel_per_child(herd_fit):
    figure = bn.plot_forest(herd_fit, ["cough", "gain"])
    assert [ax.get_xscale() for ax in figure.axes] == ["log", "linear"]
    estimate = bn.effects(herd_fit).loc[("cough", "pneumonia"), "estimate"]
    assert figure.axes[0].lines[-1].get_xdata() == pytest.approx([estimate])
    plt.close(figure)
    with pytest.raises(bn.InputError, match="Did you mean 'gain'"):
        bn.plot_forest(herd_fit, "gian")
