"""Ungrouped scores against closed forms, statsmodels and integrals of the PyMC densities."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bnppl as bn
from tests.family_cases import ALL_FAMILIES, build_family_model
from tests.integrals import estimate_evidence
from tests.linear_model import build_linear_model

PARENTS = ["dose", "male", "breed"]


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_local_score_matches_importance_sampling(family):
    model = build_family_model(family, 80)
    expected, standard_error = estimate_evidence(model, "y", PARENTS, draw_count=300)
    assert standard_error < 0.15
    assert model.local_score("y", PARENTS) == pytest.approx(expected, abs=0.05 + 3 * standard_error)


@pytest.mark.parametrize("row_count", [8, 40, 400])
def test_local_score_gaussian_matches_integral_over_sigma(row_count):
    rng = np.random.default_rng(row_count)
    x = rng.normal(5, 2, row_count)
    y = 100 + 3 * x + rng.normal(0, 4, row_count)
    design_matrix = np.column_stack([np.ones(row_count), stats.zscore(x, ddof=1)])
    variances, eigenvectors = np.linalg.eigh(2.5**2 * design_matrix @ design_matrix.T)
    rotated, sigma = stats.zscore(y, ddof=1) @ eigenvectors, np.linspace(0.02, 6, 3000)
    log_densities = (
        stats.norm.logpdf(rotated, 0, np.sqrt(variances + sigma[:, None] ** 2)).sum(1) - sigma
    )
    expected = log_densities.max() + np.log(
        integrate.trapezoid(np.exp(log_densities - log_densities.max()), sigma)
    )
    score = build_linear_model(
        pd.DataFrame({"x": x, "y": y}), {"y": "gaussian", "x": "gaussian"}
    ).local_score("y", "x")
    assert score == pytest.approx(expected - row_count * np.log(y.std(ddof=1)), abs=0.03)


def make_edge_cases():
    rng = np.random.default_rng(0)
    dose, male = rng.normal(size=200), rng.random(200) < 0.4
    twice = 2 * dose + 1e-5 * np.cos(np.arange(200))  # an exact multiple would be rejected
    data = pd.DataFrame({"dose": dose, "twice": twice, "male": male, "rare": np.arange(200) < 2})
    return data, {
        "separated": ("bernoulli", dose > 0.3),
        "copy": ("bernoulli", male),
        "two events": ("bernoulli", np.arange(200) % 100 == 7),
        "million": ("poisson", rng.poisson(1e6 * np.exp(dose / 5))),
        "overdispersed million": ("negative_binomial", rng.poisson(rng.gamma(9, 1e5, 200))),
        "equidispersed": ("negative_binomial", rng.poisson(np.exp(1 + dose / 3))),
    }


@pytest.mark.parametrize("case", make_edge_cases()[1])
def test_local_score_matches_importance_sampling_on_edge_cases(case):
    data, cases = make_edge_cases()
    family, y = cases[case]
    model = build_linear_model(data.assign(y=y), {"y": family})
    expected, standard_error = estimate_evidence(model, "y", list(data), draw_count=500)
    assert standard_error < 0.15
    assert model.local_score("y", list(data)) == pytest.approx(
        expected, abs=0.05 + 3 * standard_error
    )


@pytest.mark.parametrize("settings", [{}, {"priors": "abn"}, {"score": "bic"}, {"group": "farm"}])
def test_score_table_is_finite_on_edge_cases(settings):
    data, cases = make_edge_cases()
    data = data.assign(**{name: y for name, (_, y) in cases.items()})
    if "group" in settings:
        data["farm"] = np.arange(200) % 8
    families = {name: family for name, (family, _) in cases.items()}
    table = build_linear_model(data, families, max_parents=2, **settings).score_table()
    assert np.isfinite(table.log_evidence).all()


def fit_statsmodels(family, data):
    X = pd.get_dummies(data[PARENTS], drop_first=True).astype(float)
    y, with_intercept = data["y"].astype(float), sm.add_constant(X)
    match family:
        case "gaussian":
            return sm.OLS(y, with_intercept).fit().llf, 6
        case "bernoulli":
            return sm.Logit(y, with_intercept).fit(disp=0).llf, 5
        case "poisson":
            return sm.Poisson(y, with_intercept, exposure=data["side"]).fit(disp=0).llf, 5
        case "negative_binomial":
            return sm.NegativeBinomial(y, with_intercept).fit(disp=0, maxiter=200).llf, 6
        case "ordinal":
            return OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=0).llf, 7
    return sm.MNLogit(y, with_intercept).fit(disp=0).llf, 10


@pytest.mark.parametrize(
    "family", ["gaussian", "bernoulli", "poisson", "negative_binomial", "ordinal", "categorical"]
)
def test_local_score_bic_and_aic_match_statsmodels(family):
    model = build_family_model(family, score="aic")
    likelihood, parameter_count = fit_statsmodels(family, model.data)
    assert model.local_score("y", PARENTS) == pytest.approx(likelihood - parameter_count, abs=1e-3)
    bic = model.replace(score="bic").local_score("y", PARENTS)
    assert bic == pytest.approx(likelihood - parameter_count * np.log(300) / 2, abs=1e-3)


@pytest.mark.parametrize(("group", "tolerance"), [(None, 1e-4), ("farm", 0.02)])
def test_score_table_is_invariant_to_units_labels_and_order(group, tolerance):
    data = bn.example(8, 12).drop(columns=[] if group else "farm")
    transformed = data.assign(
        gain=data["gain"] / 453.6 - 7,
        haptoglobin=data["haptoglobin"] * 1000,
        breed=data["breed"].map({"Duroc": "z", "Landrace": "a", "Pietrain": "m"}),
        cough=data["cough"].map({"yes": "a", "no": "b"}),
    ).sample(frac=1, random_state=0)
    model = build_linear_model(data, group=group, max_parents=2)
    transformed_model = build_linear_model(
        transformed[data.columns[::-1]], model.families, group=group, max_parents=2
    )

    def compute_score_differences(model):
        frame = model.score_table().to_frame()
        differences = frame["log_evidence"] - frame.groupby("child")["log_evidence"].transform(
            "first"
        )
        return dict(
            zip(
                zip(frame["child"], map(frozenset, frame["parents"]), strict=True),
                differences,
                strict=True,
            )
        )

    assert compute_score_differences(transformed_model) == pytest.approx(
        compute_score_differences(model), abs=tolerance
    )


def test_score_table_matches_local_score():
    model = build_linear_model(
        bn.example(5, 12), exclude="farm", adjust="sex", retain=[("age", "gain")], max_parents=3
    )
    frame = model.score_table().to_frame().sample(60, random_state=0)
    individual_scores = [model.local_score(row.child, row.parents) for row in frame.itertuples()]
    np.testing.assert_allclose(frame["log_evidence"], individual_scores, atol=1e-4)


def test_local_score_is_invariant_to_row_deduplication():
    data = bn.example()[["sex", "breed", "pneumonia", "cough", "gain"]]
    merged, unmerged = build_linear_model(data, exclude="gain"), build_linear_model(data)
    for child, parents in [("cough", ["pneumonia", "breed"]), ("breed", ["sex"])]:
        assert merged.local_score(child, parents) == pytest.approx(
            unmerged.local_score(child, parents)
        )


def test_local_score_treats_covariate_as_fixed_parent():
    data = bn.example().drop(columns="farm")
    adjusted = build_linear_model(data, adjust=["breed", "age"]).local_score("gain", ["sex"])
    assert adjusted == pytest.approx(
        build_linear_model(data).local_score("gain", ["sex", "breed", "age"])
    )


def test_score_table_binary_categorical_matches_bernoulli():
    data = bn.example()[["age", "pneumonia", "cough"]]
    bernoulli, categorical = (
        build_linear_model(data, {"pneumonia": f}) for f in ("bernoulli", "categorical")
    )
    np.testing.assert_allclose(
        categorical.score_table().log_evidence, bernoulli.score_table().log_evidence
    )


@pytest.mark.parametrize("mean", [0.3, 1, 4, 300])
@pytest.mark.parametrize("overdispersion", [1e-6, 0.02])
def test_local_score_matches_quadrature_at_low_overdispersion(mean, overdispersion):
    rng = np.random.default_rng(0)
    y = rng.poisson(mean * rng.gamma(1 / overdispersion, overdispersion, 400))
    values, counts = np.unique(y, return_counts=True)
    log_dispersions, width = np.arange(-10, 1, 0.04)[:, None], y.std() / y.mean() / 40
    intercepts, sizes = (
        width * np.arange(-12, 13),
        np.exp(-2 * np.maximum(log_dispersions, -8))[..., None],
    )
    probabilities = sizes / (sizes + y.mean() * np.exp(intercepts)[:, None])
    log_densities = stats.nbinom.logpmf(values, sizes, probabilities) @ counts
    log_densities += (
        log_dispersions - np.exp(log_dispersions) + stats.norm.logpdf(intercepts, 0, 2.5)
    )
    actual = build_linear_model(pd.DataFrame({"y": y}), {"y": "negative_binomial"}).local_score("y")
    assert actual == pytest.approx(
        special.logsumexp(log_densities) + np.log(0.04 * width), abs=0.06
    )
