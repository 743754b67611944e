"""Scores with random effects, against closed forms and independent integrals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logsumexp

import bnppl as bn
from tests.benchmarks.calibration import FAMILIES, simulate_prior_dataset
from tests.family_cases import ALL_FAMILIES, build_family_model
from tests.integrals import estimate_evidence
from tests.linear_model import build_linear_model


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_local_score_grouped_matches_importance_sampling(family):
    model = build_family_model(family, 48, group_count=8)
    expected, standard_error = estimate_evidence(model, "y", ["dose"], draw_count=120)
    assert standard_error < 0.25
    assert model.local_score("y", ["dose"]) == pytest.approx(
        expected, abs=0.15 + 3 * standard_error
    )


def compute_gaussian_evidence(y, groupings):
    """Integrate the normal closed form over sigma and each random-effect SD, on grids."""
    standardized, log_sds = stats.zscore(y, ddof=1), np.linspace(-6, 2, 17)
    log_sigmas = np.linspace(-2, 1, 61)
    group_masks = [np.equal.outer(codes, codes) for codes in groupings]
    log_densities = []
    for grid_point in np.stack(np.meshgrid(*[log_sds] * len(group_masks)), -1).reshape(
        -1, len(group_masks)
    ):
        covariance = 2.5**2 + sum(
            np.exp(2 * t) * mask for t, mask in zip(grid_point, group_masks, strict=True)
        )
        variances, eigenvectors = np.linalg.eigh(covariance)
        sds = np.sqrt(variances + np.exp(2 * log_sigmas)[:, None])
        likelihood = stats.norm.logpdf(standardized @ eigenvectors, 0, sds).sum(axis=1)
        log_densities.append(
            likelihood + log_sigmas - np.exp(log_sigmas) + (grid_point - np.exp(grid_point)).sum()
        )
    return (
        logsumexp(log_densities)
        + np.log(0.05 * 0.5 ** len(group_masks))
        - len(y) * np.log(y.std(ddof=1))
    )


@pytest.mark.parametrize("group_sd", [0.0, 1.0])
@pytest.mark.parametrize("second_grouping", [None, "nested", "crossed"])
def test_local_score_gaussian_matches_closed_form(second_grouping, group_sd):
    rng, rows = np.random.default_rng(3), np.arange(48)
    pens = np.sort(np.append(rng.integers(0, 11, 47), 11))  # uneven, and one of a single row
    groups = {"pen": pens} | {
        "nested": {"farm": pens // 3},
        "crossed": {"year": rows % 3},
        None: {},
    }[second_grouping]
    y = rng.normal(size=48) + sum(rng.normal(0, group_sd, 12)[codes] for codes in groups.values())
    model = build_linear_model(
        pd.DataFrame(groups | {"y": y}), {"y": "gaussian"}, group=list(groups)
    )
    assert model.local_score("y") == pytest.approx(
        compute_gaussian_evidence(y, groups.values()), abs=0.05
    )


def test_local_score_matches_nested_quadrature():
    rng, farm_count = np.random.default_rng(1), 60
    logits = rng.normal(-0.5, 1, (farm_count, 1, 1)) + rng.normal(0, 1, (farm_count, 2, 1))
    y = rng.logistic(size=(farm_count, 2, 2)) < logits
    data = pd.DataFrame(
        {
            "farm": np.arange(4 * farm_count) // 4,
            "pen": np.arange(4 * farm_count) // 2 % 2,
            "y": y.ravel(),
        }
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    weights, center = weights / weights.sum(), np.log(y.mean() / (1 - y.mean()))
    group_sds, intercepts = np.arange(0.1, 5, 0.2), center + np.linspace(-2, 2, 27)
    log_densities = []
    for outer in group_sds:
        eta = (
            intercepts[:, None, None, None]
            + outer * nodes[:, None]
            + group_sds[:, None, None] * nodes
        )
        pens = np.array([expit(eta) ** k * expit(-eta) ** (2 - k) @ weights for k in range(3)])
        by_farm = np.log(pens[y.sum(axis=2)].prod(axis=1) @ weights).sum(axis=0)
        log_densities.append(
            by_farm + stats.norm.logpdf(intercepts, center, 2.5)[:, None] - group_sds - outer
        )
    expected = logsumexp(log_densities) + np.log(0.2**2 * 4 / 26)
    assert build_linear_model(data, group="farm/pen").local_score("y") == pytest.approx(
        expected, abs=0.1
    )


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@pytest.mark.parametrize("group_sd", [0.0, 0.8])
def test_local_score_grouped_aic_matches_statsmodels(group_sd):
    model = build_family_model("gaussian", group_count=15, group_sd=group_sd, score="aic")
    data = model.data
    fitted = sm.MixedLM(data["y"], sm.add_constant(data[["dose"]]), data["farm"]).fit(reml=False)
    assert model.local_score("y", ["dose"]) == pytest.approx(fitted.llf - 4, abs=0.01)


@pytest.mark.parametrize("settings", [{}, {"priors": "abn"}, {"score": "bic"}])
@pytest.mark.parametrize("seed", [58, 82, 95])
def test_local_score_is_finite_under_separation_and_extreme_counts(seed, settings):
    _, data = simulate_prior_dataset(list(FAMILIES), 10, 10, np.random.default_rng(seed))
    model = build_linear_model(
        data, FAMILIES, group="farm", levels=dict.fromkeys(FAMILIES), **settings
    )
    scores = [model.local_score(child, FAMILIES.keys() - {child}) for child in FAMILIES]
    assert np.isfinite(scores).all()


def test_local_score_matches_quadrature_for_separated_groups():
    farm = np.arange(20).repeat(20)
    data = pd.DataFrame({"farm": farm, "y": np.append(farm[:-1] % 2, 0)})
    model = build_linear_model(data, group="farm", levels={"y": None}, priors="abn")
    events, counts = np.unique(data.groupby("farm")["y"].sum(), return_counts=True)
    log_sds, intercepts, edges = (
        np.arange(0, 8, 0.1),
        np.arange(-120, 120, 0.5),
        np.arange(-30, 30, 0.1),
    )
    edges = np.concatenate([[-np.inf], edges, [np.inf]])
    midpoints = np.clip(edges[:-1] + 0.05, -40, 40)[:, None]
    likelihoods = expit(midpoints) ** events * expit(-midpoints) ** (20 - events)
    log_densities = []
    for log_sd in log_sds:
        masses = np.diff(stats.norm.cdf(edges, intercepts[:, None], np.exp(log_sd)))
        log_prior = np.log(1e-4) - 2 * log_sd + stats.norm.logpdf(intercepts, 0, 1000**0.5)
        log_densities.append(np.log(masses @ likelihoods + 1e-300) @ counts + log_prior)
    assert model.local_score("y") == pytest.approx(logsumexp(log_densities) + np.log(0.05), abs=0.2)


def test_local_score_student_t_matches_gaussian_on_normal_data():
    data = build_family_model("gaussian", 80, group_count=16, seed=7).data.assign(
        region=np.arange(80) // 20
    )
    normal, student = (
        build_linear_model(data, {"y": family}, group=["farm", "region"], score="aic").local_score(
            "y"
        )
        for family in ("gaussian", "student_t")
    )
    assert normal - 1.01 < student < normal + 2


def test_model_group_nodes_restricts_random_effects():
    data = bn.example(6, 10).drop(columns="housing")
    partial_model = build_linear_model(data, group="farm", group_nodes=["gain"])
    assert partial_model.local_score("cough") == pytest.approx(
        build_linear_model(data, exclude="farm").local_score("cough")
    )
    assert partial_model.local_score("gain") == pytest.approx(
        build_linear_model(data, group="farm").local_score("gain")
    )


def test_local_score_uses_one_row_per_group_for_group_level_node():
    data = bn.example(20, 5)
    data["size"] = np.random.default_rng(0).normal(size=20).repeat(5)
    model = build_linear_model(data, group="farm", adjust="sex")
    farms = build_linear_model(data.drop_duplicates("farm")[["housing", "size"]])
    assert (
        model.summary()["level"].to_dict().items()
        >= {"housing": "farm", "size": "farm", "age": ""}.items()
    )
    for child, parent in [("housing", "size"), ("size", "housing")]:
        assert model.local_score(child, [parent]) == pytest.approx(
            farms.local_score(child, [parent])
        )
    table = model.replace(max_parents=1).score_table().to_frame()
    assert set(table.query("child == 'size'")["parents"]) == {(), ("housing",)}
    with pytest.raises(bn.InputError, match="cannot be its parent"):
        model.local_score("housing", ["age"])
    assert model.replace(levels={"housing": None}).summary()["level"]["housing"] == ""


def test_model_does_not_infer_group_level_for_rare_event():
    data = pd.DataFrame({"farm": np.arange(60) // 2, "rare": np.arange(60) < 2})
    assert build_linear_model(data, group="farm").summary()["level"]["rare"] == ""


def simulate_correlated_effects(slope, seed):
    rng = np.random.default_rng(seed)
    effects = rng.multivariate_normal([0, 0], [[0.3, 0.24], [0.24, 0.3]], 130).repeat(3, axis=0)
    x, y = (effects + rng.normal(0, 0.7**0.5, (390, 2))).T
    return pd.DataFrame({"farm": np.arange(390) // 3, "x": x, "y": y + slope * x})


@pytest.mark.parametrize(("slope", "min_count", "max_count"), [(0.0, 0, 1), (0.3, 7, 8)])
def test_sample_ignores_correlated_effects(slope, min_count, max_count):
    detection_count = 0
    for seed in range(8):
        idata = bn.sample(
            bn.Model(simulate_correlated_effects(slope, seed), group="farm"), 200, random_seed=0
        )
        summary = bn.edge_summary(idata)
        detection_count += summary["probability"].sum() > 0.5
    assert min_count <= detection_count <= max_count
