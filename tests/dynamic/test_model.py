import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from statsmodels.stats.multitest import multipletests
from statsmodels.tsa.stattools import grangercausalitytests

import bnppl as bn
from bnppl.dynamic import Model, feedback_loops, forecast, granger, roll_up, rolled_probabilities
from bnppl.dynamic.panel_var import (
    compute_likelihood_ratio,
    compute_panel_statistics,
    fit_panel_var,
)
from bnppl.families.registry import FAMILIES
from bnppl.reporting.methods import format_methods
from bnppl.reporting.variables import summarize_data
from bnppl.results.metadata import model_of
from tests.dynamic.datasets import LOOP, ONE_WAY, simulate_discrete_panel, simulate_panel

TIME_SETTINGS = {"time": "visit", "subject": "id"}
PANEL = simulate_panel(LOOP)
SERIES = simulate_panel(ONE_WAY, 1, 300, effect_sd=0).drop(columns="id")
SELF_LAGS = [("x[t-1]", "x"), ("y[t-1]", "y")]


@pytest.mark.parametrize("lags", [1, 2, 3])
def test_model_lags_cross_no_subject_gap_or_missing_value(lags):
    data = PANEL.sample(frac=0.85, random_state=lags)
    data.loc[data.index[:20], "x"] = np.nan
    model = Model(data, **TIME_SETTINGS, lags=lags, subject_effects=False, missing="drop")
    expected = data
    for lag in range(1, lags + 1):
        past = data.assign(visit=data["visit"] + lag)
        expected = expected.merge(past, on=["visit", "id"], suffixes=("", f"[t-{lag}]"))
    complete = expected.dropna().sort_values(["id", "visit"], ignore_index=True)
    pd.testing.assert_frame_equal(model.data.reset_index(drop=True), complete)
    assert f"Dropped {len(expected) - len(complete)} of" in repr(model)


@pytest.mark.parametrize(
    ("times", "next_time"),
    [
        (pd.date_range("2024-01-31", periods=9, freq="ME"), pd.Timestamp("2024-10-31")),
        (pd.date_range("2024-01-01", periods=9, freq="MS").astype(str), pd.Timestamp("2024-10-01")),
        (pd.date_range("2024-01-01", periods=9, freq="W").date, pd.Timestamp("2024-03-10")),
        (pd.period_range("2024Q1", periods=9, freq="Q"), pd.Period("2026Q2")),
        (np.arange(9) / 10, pytest.approx(0.9)),
        ([0, 29, 56, 84, 111, 140, 168, 196, 224], 252),
        (pd.Categorical(list("ihgfedcba"), list("ihgfedcba"), ordered=True), 10),
    ],
)
def test_model_detects_gap_and_next_time_for_each_time_dtype(times, next_time):
    data = SERIES.head(9).assign(visit=times).drop(index=4).iloc[::-1]
    model = Model(data, time="visit")
    assert model.data.index.tolist() == [1, 2, 3, 6, 7, 8]
    assert forecast(bn.fit(model, SELF_LAGS, "laplace", draws=5))["time"].iloc[0] == next_time


def test_model_aligns_levels_of_variable_and_lags():
    state = np.random.default_rng(1).choice(["ill", "well"], len(PANEL))
    data = PANEL.assign(state=np.where(PANEL["visit"] == 0, "born", state))
    model = Model(data, **TIME_SETTINGS)
    columns = {v.name: v.column for v in model.spec.model_data.variables}
    for name in ("state", "state[t-1]"):
        assert model.families[name].name == "categorical"
        assert columns[name].levels == ("born", "ill", "well")
        assert np.take(columns[name].levels, columns[name].values.astype(int)).tolist() == list(
            model.data[name]
        )


def test_feedback_loops_finds_loop_after_save_and_load(tmp_path):
    sex = pd.Series(np.where(PANEL["id"] % 2, "m", "f")).where(PANEL["visit"] == 0)
    model = Model(PANEL.assign(sex=sex), **TIME_SETTINGS)
    assert model.conditioned == ["sex", "x[t-1]", "y[t-1]", "z[t-1]"]
    bn.save(bn.sample(model, 300, random_seed=1), tmp_path / "result.nc")
    idata = bn.load(tmp_path / "result.nc")
    probabilities = rolled_probabilities(idata)
    assert min(probabilities.loc["x", "y"], probabilities.loc["y", "x"]) > 0.9
    assert set(roll_up(idata).edges) == {("x", "y"), ("y", "x")}
    assert feedback_loops(idata).index.tolist() == ["x -> y -> x"]
    for copy in (model_of(idata), pickle.loads(pickle.dumps(model)), model.replace()):
        assert copy.settings() == model.settings()
        assert copy.score(SELF_LAGS) == pytest.approx(model.score(SELF_LAGS))
    legend_texts = {text.get_text() for text in bn.plot_network(roll_up(idata)).axes[0].texts}
    assert "no arrowhead: direction open" not in legend_texts


@pytest.mark.parametrize("has_hub", [True, False])
def test_learn_graph_prior_detects_hub(has_hub):
    slopes = 0.4 * np.eye(24)
    slopes[0 if has_hub else np.arange(12, 24), np.arange(1, 13)] = 0.5
    model = Model(simulate_panel(slopes, 1, 150, effect_sd=0).drop(columns="id"), time="visit")
    sets = np.array([[model.nodes.index(f"{name}[t-1]")] for name in ("x", "v5", "v20")] + [[-1]])
    hub, non_hub, self_lag, none = model.local_scores.log_prior(model.nodes.index("v20"), sets)
    assert self_lag == none
    assert hub - non_hub > np.log(10) if has_hub else abs(hub - non_hub) < 0.3
    if has_hub:  # the edge into a child does not count towards its parent's weight for that child
        assert model.local_scores.log_prior(model.nodes.index("v7"), sets)[0] < hub


def test_model_reports_and_restores_learned_prior():
    data = simulate_panel(0.4 * np.eye(20), 1, 60, effect_sd=0).drop(columns="id")
    model = Model(data, time="visit", max_parents=1)
    idata = bn.sample(model, 20, random_seed=1, progressbar=False)
    assert "heterogeneity" in format_methods(idata, summarize_data(idata), has_effects=False)
    assert Model.from_settings(model.data, model.settings()).settings() == model.settings()
    assert not model.replace(graph_prior="uniform").panel_spec.learns_graph_prior
    assert not Model(data, time="visit", graph_prior="size").panel_spec.learns_graph_prior
    data.loc[59, "x"] = np.nan
    assert not Model(data, time="visit", missing="impute").panel_spec.learns_graph_prior
    replicates = bn.bootstrap(model, [], 2, random_seed=1, progressbar=False)
    assert "heterogeneity" not in format_methods(
        replicates, summarize_data(idata), has_effects=False
    )


def test_model_nests_subjects_in_groups():
    model = Model(
        simulate_panel(ONE_WAY, 12, 5).eval("farm = id // 3"), **TIME_SETTINGS, group="farm"
    )
    assert model.summary()["group_effects"].tolist() == ["id, farm", "id, farm", "", ""]
    assert model.local_score("y", ["y[t-1]", "x[t-1]"]) != model.replace(group=None).local_score(
        "y", ["y[t-1]", "x[t-1]"]
    )


def test_fit_is_unbiased_for_short_panel():
    model = Model(simulate_panel(ONE_WAY, 600, 8), **TIME_SETTINGS)
    fitted = bn.fit(model, [*SELF_LAGS, ("x[t-1]", "y")], "laplace", draws=50, random_seed=1)
    estimates = bn.effects(fitted)["estimate"]
    assert [estimates["x", "x[t-1]"], estimates["y", "y[t-1]"]] == pytest.approx(
        [0.5] * 2, abs=0.06
    )


@pytest.mark.parametrize("lags", [1, 2])
def test_fit_is_unbiased_with_missed_visits(lags):
    data = simulate_panel(ONE_WAY, 1500, 14)
    treated = data["id"] % 2
    # From the first row in use, it adds 1 to x at each visit, which y then follows.
    paths = np.cumsum([np.linalg.matrix_power(ONE_WAY, n)[0] for n in range(14)], axis=0)
    paths = np.vstack([np.zeros((lags, 2)), paths])
    data[["x", "y"]] += paths[data["visit"]] * treated.to_numpy()[:, None]
    is_observed = (np.random.default_rng(1).random(len(data)) < 0.8) | (data["visit"] <= lags)
    model = Model(data.assign(treated=treated)[is_observed], **TIME_SETTINGS, lags=lags)
    dag = [*SELF_LAGS, ("y[t-1]", "x"), ("x[t-1]", "y"), ("treated", "x")]
    actual = bn.effects(bn.fit(model, dag, "laplace", draws=50, random_seed=1))["estimate"]["x"]
    assert actual[["x[t-1]", "y[t-1]"]].tolist() == pytest.approx([0.5, 0], abs=0.025)
    assert actual["treated"] == pytest.approx(1, abs=0.1)


def test_fit_panel_var_maximizes_likelihood_of_unbalanced_panel():
    rng = np.random.default_rng(1)
    subjects = np.repeat(np.arange(40), rng.integers(1, 7, 40))
    x = stats.zscore(rng.normal(size=(2, len(subjects))), axis=1)
    y = rng.normal(size=(2, 2)) @ rng.normal(size=(2, 40))[:, subjects] + 0.3 * x[0]
    y = stats.zscore(y + rng.normal(size=y.shape), axis=1)
    same_subject = subjects[:, None] == subjects

    def compute_deviance(parameters, is_restricted):
        slopes = parameters[:6].reshape(2, 3) * [[1 - is_restricted, 1, 1], [1, 1, 1]]
        noise, effect_cov = (root @ root.T for root in np.tril(parameters[6:].reshape(2, 2, 2)))
        root = np.linalg.cholesky(
            np.kron(noise, np.eye(len(same_subject))) + np.kron(effect_cov, same_subject)
        )
        residuals = (y - slopes[:, :2] @ x - slopes[:, 2:]).ravel()
        return 2 * np.log(root.diagonal()).sum() + np.sum(
            solve_triangular(root, residuals, lower=1) ** 2
        )

    start = np.append(np.zeros(6), [0.6 * np.eye(2)] * 2)
    full, reduced = (
        minimize(compute_deviance, start, is_restricted, tol=1e-3).fun for is_restricted in (0, 1)
    )
    panel, first = compute_panel_statistics(y, x, subjects), np.array([0])
    assert compute_likelihood_ratio(
        panel, fit_panel_var(panel), first, first, robust=False
    ) == pytest.approx(reduced - full, abs=1e-3)


def test_search_finds_contemporaneous_and_second_lag_edges():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 300))
    data = pd.DataFrame({"t": range(300), "x": x, "y": np.roll(x, 2) + noise})
    data["z"] = data["y"] + rng.normal(size=300)
    model = Model(data, time="t", lags=2, contemporaneous=True, tiers=[["x", "y"]])
    assert sorted(roll_up(bn.search(model)).edges(data="lags")) == [
        ("x", "y", (2,)),
        ("y", "z", (0,)),
    ]
    banned = Model(data, time="t", lags=2, ban=[("x", "y")])
    assert not list(bn.search(banned).predecessors("y"))


@pytest.mark.parametrize("kind", ["parametric", "nonparametric", "leave_out"])
def test_bootstrap_finds_feedback_loop(kind):
    model = Model(PANEL.drop(columns="z"), **TIME_SETTINGS)
    idata = bn.bootstrap(model, replicates=5, kind=kind, random_seed=1)
    assert feedback_loops(idata).to_dict() == {"x -> y -> x": 1}


@pytest.mark.parametrize("family", FAMILIES)
def test_forecast_bootstrap_and_granger_support_every_family(family):
    generated = bn.generate(bn.random_dag(["v"], 0), 60, {"v": family}, random_seed=1)
    data, aux_settings = SERIES.head(60).assign(v=generated["v"]), {}
    if family == "binomial":
        data, aux_settings = data.assign(n=np.tile([10, 12], 30)), {"trials": {"v": "n"}}
    model = Model(data, {"v": family}, time="visit", **aux_settings)
    assert model.families["v[t-1]"] is model.families["v"]
    dag = [("v[t-1]", "v"), ("v[t-1]", "x"), ("x[t-1]", "v")]
    forecasts = forecast(bn.fit(model, dag, "laplace", draws=20, random_seed=1), 2, draws=80)
    assert (
        np.isfinite(forecasts.to_numpy()).all() and (forecasts["lower"] <= forecasts["upper"]).all()
    )
    assert bn.bootstrap(model, dag, 2, random_seed=1)["sample_stats"]["failed_fits"].sum() == 0
    assert granger(model)["p_value"].between(0, 1).all()


def test_model_imputes_missing_values_at_lag_zero():
    data = SERIES.head(80).assign(y=lambda table: table["y"].mask(table.index % 16 == 5))
    model = Model(data, time="visit")
    assert model.holes == {"y": 5}
    tests, dropping = granger(model), granger(data, time="visit", missing="drop")
    pd.testing.assert_frame_equal(tests, dropping)
    assert tests.attrs == dropping.attrs == {"dropped_rows": 10}
    forecasts = forecast(bn.fit(model, SELF_LAGS, "laplace", draws=20, random_seed=1), draws=40)
    assert forecasts["time"].tolist() == [80, 80] and forecasts["mean"].notna().all()


def test_model_drops_incomplete_rows_of_wide_data_by_default():
    data = simulate_panel(0.4 * np.eye(20), 1, 60).drop(columns="id")
    data.loc[30, "x"] = np.nan
    dropping, imputing = Model(data, time="visit"), Model(data, time="visit", missing="impute")
    assert (len(dropping.data), dropping.holes) == (57, {})
    assert (len(imputing.data), imputing.holes) == (58, {"x": 1})


def test_forecast_matches_statsmodels_var():
    series = simulate_panel(ONE_WAY, 1, 5000, effect_sd=0).drop(columns="id")
    model = Model(series, time="visit", lags=2)
    dag = [(parent, child) for parent in model.conditioned for child in "xy"]
    forecasts = forecast(
        bn.fit(model, dag, "laplace", draws=25, random_seed=1), 4, draws=20_000, random_seed=1
    )
    values = series[["x", "y"]].to_numpy()
    expected = sm.tsa.VAR(values).fit(2).forecast_interval(values[-2:], 4)
    for name, column in zip(("mean", "lower", "upper"), expected, strict=True):
        assert forecasts[name].tolist() == pytest.approx(column.ravel(), abs=0.08)


def test_forecast_over_dags_has_nominal_coverage():
    data = simulate_panel(LOOP, 200, 8)
    idata = bn.sample(Model(data[data["visit"] < 6], **TIME_SETTINGS), 100, random_seed=1)
    forecasts = forecast(idata, 2, interval=0.8, draws=400, random_seed=1).reset_index()
    observed = data.melt(["id", "visit"], var_name="node").rename(columns={"visit": "time"})
    merged = forecasts.merge(observed)
    assert len(merged) == 1200
    intervened = forecast(idata, future={"x": 3}, draws=100).xs("x", level="node")
    assert intervened["lower"].tolist() == intervened["upper"].tolist() == [3] * 200
    assert merged["value"].between(merged["lower"], merged["upper"]).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_forecast_future_sets_nodes_and_covariates():
    model = Model(SERIES.assign(rain=np.sin(SERIES["visit"])), time="visit", adjust="rain")
    fitted = bn.fit(model, [("x[t-1]", "y")], "laplace", random_seed=1)
    with pytest.raises(bn.InputError, match="'rain' changes"):
        forecast(fitted)
    low, high = (
        forecast(fitted, 2, future={"rain": [0, 1], "x": x}, random_seed=1)["mean"] for x in (0, 1)
    )
    slope = bn.effects(fitted)["estimate"]["y", "x[t-1]"]
    assert (high - low).tolist() == pytest.approx([1, 0, 1, slope], abs=0.01)


@pytest.mark.parametrize("lags", [1, 3])
def test_granger_matches_statsmodels(lags):
    data = SERIES.head(60)
    table = granger(data, time="visit", lags=lags)
    for (parent, child), row in table.iterrows():
        expected = grangercausalitytests(data[[child, parent]], [lags])[lags][0]["ssr_ftest"]
        actual = row[["statistic", "p_value", "df_residual", "df"]].tolist()
        assert actual == pytest.approx(expected, rel=1e-6)
    assert table["q_value"].tolist() == pytest.approx(
        multipletests(table["p_value"], 0.05, "fdr_bh")[1]
    )


def test_granger_conditional_matches_logistic_likelihood_ratio():
    data = SERIES.assign(sick=SERIES["x"] + np.random.default_rng(1).logistic(size=300) > 0)
    rows = (model := Model(data, time="visit")).data.astype(float)
    full, reduced = (
        sm.Logit(rows["sick"], sm.add_constant(rows[["sick[t-1]", "y[t-1]", *extra_terms]])).fit(
            disp=0
        )
        for extra_terms in (["x[t-1]"], [])
    )
    actual = granger(model, conditional=True)["p_value"]["x", "sick"]
    assert actual == pytest.approx(stats.chi2.sf(2 * (full.llf - reduced.llf), 1), rel=1e-5)


def test_granger_p_values_are_uniform_for_reverse_edge():
    tests = (
        granger(
            simulate_panel(ONE_WAY, 300, 6, noise_correlation=seed % 2 / 2, seed=seed),
            **TIME_SETTINGS,
        )
        for seed in range(15)
    )
    assert stats.kstest([table["p_value"]["y", "x"] for table in tests], "uniform").pvalue > 0.01


@pytest.mark.parametrize("lags", [1, 2])
def test_granger_treats_each_segment_between_gaps_as_a_subject(lags):
    data = simulate_panel(ONE_WAY, 100, 9, correlation=0.5).query("visit != 4")
    split = data.assign(id=2 * data["id"] + (data["visit"] > 4))
    actual, expected = (granger(table, **TIME_SETTINGS, lags=lags) for table in (data, split))
    assert actual["statistic"].tolist() == pytest.approx(expected["statistic"].tolist(), rel=0.02)


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial"])
def test_granger_separates_edge_from_correlated_effects_in_discrete_families(family):
    families = dict.fromkeys("xy", family)
    panels = (simulate_discrete_panel(family, ONE_WAY, 400, 5, seed) for seed in range(12))
    actual = pd.DataFrame(
        [granger(data, **TIME_SETTINGS, families=families)["statistic"] for data in panels]
    )
    assert stats.chi2.sf(actual["y", "x"].sum(), len(actual)) > 0.01
    assert actual["x", "y"].median() > stats.chi2.isf(0.01, 1)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (PANEL, {"time": "visit"}, "holds 0 twice"),
        (PANEL, {"time": "vist"}, "Did you mean 'visit'"),
        (PANEL, TIME_SETTINGS | {"lags": 6}, "Lower lags"),
        (PANEL, TIME_SETTINGS | {"fixed": "x"}, "changes within a subject"),
        (PANEL, TIME_SETTINGS | {"tiers": [["x"]]}, "contemporaneous"),
        (PANEL, TIME_SETTINGS | {"step": "soon"}, "step is"),
        (PANEL, TIME_SETTINGS | {"score": "bge", "subject_effects": True}, "closed form"),
        (PANEL.assign(**{"x[t-1]": PANEL["y"] ** 2}), TIME_SETTINGS, "model adds"),
        (PANEL.assign(last=PANEL["visit"] == 5), TIME_SETTINGS, "'last' changes only"),
        (SERIES.assign(visit=SERIES["x"]), {"time": "visit"}, "not evenly spaced"),
        (SERIES.assign(visit="03/04/2024"), {"time": "visit"}, "not a time"),
        (SERIES, {"time": "visit", "subject_effects": True}, "subject="),
    ],
)
def test_model_rejects_invalid_input(data, settings, message):
    with pytest.raises(bn.InputError, match=message):
        Model(data, **settings)


def test_settings_keep_the_panel_keys_of_format_1():
    data = pd.DataFrame({"day": [1, 2, 3, 4, 6, 7, 8], "x": [0.1, 0.5, 0.2, 0.9, 0.4, 0.3, None]})
    model = Model(data, time="day", missing="drop")
    assert model.settings()["dynamic"] == {
        "time": "day",
        "subject": None,
        "lags": 1,
        "step": 1,
        "varying": ["x"],
        "fixed": [],
        "contemporaneous": False,
        "subject_effects": False,
        "gaps": 1,
        "starting_rows": 2,
        "incomplete_rows": 1,
        "tendencies": {},
        "learns_prior": False,
    }
    restored = bn.Model.from_settings(model.data, model.settings())
    assert restored.panel_spec == model.panel_spec
