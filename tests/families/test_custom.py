"""User-defined PyMC families and submodels."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bnppl as bn
from tests.family_cases import build_family_model
from tests.linear_model import build_linear_model

PARENTS = ["dose", "male", "breed"]


def build_custom_counts(eta, dispersion):
    return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=dispersion**-2)


def build_linear(name, X, y, effects):
    slopes = pm.Normal("slopes", 0, 2.5, shape=X.shape[1])
    eta = pm.Normal("intercept", 0, 2.5) + X @ slopes + effects[:, 0]
    scale = y.std(ddof=1)
    pm.Normal(name, y.mean() + scale * eta, scale * pm.Exponential("sigma", 1), observed=y)


CUSTOM_COUNTS = bn.Family(
    "custom_counts", build_custom_counts, {"dispersion": pm.Exponential.dist(1)}
)
CUSTOM_EQUIVALENTS = {"negative_binomial": CUSTOM_COUNTS, "gaussian": bn.Submodel(build_linear)}


@pytest.mark.parametrize("group_count", [None, 10])
@pytest.mark.parametrize(
    ("family_name", "tolerance"), [("negative_binomial", 1e-3), ("gaussian", 0.04)]
)
def test_local_score_of_custom_family_matches_built_in(family_name, tolerance, group_count):
    built_in = build_family_model(family_name, 120, group_count=group_count)
    custom = built_in.replace(families={"y": CUSTOM_EQUIVALENTS[family_name]})
    for child, parents in [("y", []), ("y", PARENTS), ("male", ["y"])]:
        expected = built_in.local_score(child, parents)
        assert custom.local_score(child, parents) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("family_name", CUSTOM_EQUIVALENTS)
def test_effects_of_custom_family_match_built_in(family_name):
    built_in = build_family_model(family_name, 120, group_count=10)
    estimates = []
    for model in (built_in, built_in.replace(families={"y": CUSTOM_EQUIVALENTS[family_name]})):
        fitted = bn.fit(model, [("male", "y"), ("dose", "y")], "laplace", draws=200, random_seed=0)
        effects = bn.effects(fitted).loc["y"].loc[["male", "dose"]]
        difference = bn.causal_effect(fitted, "male", "y", random_seed=0)["posterior"]["difference"]
        simulated = bn.simulate(fitted, new_groups=False, random_seed=0)["y"].mean()
        assert simulated == pytest.approx(model.data["y"].mean(), rel=0.5)
        estimates.append([*effects["estimate"], *effects["upper"], float(difference.median())])
    assert estimates[1] == pytest.approx(estimates[0], rel=0.15)


def test_load_requires_custom_family_only_for_effects(tmp_path):
    model = build_family_model("gaussian", 60, max_parents=1).replace(
        families={"y": CUSTOM_EQUIVALENTS["gaussian"]}
    )
    idata = bn.sample(model, random_seed=0)
    idata.to_netcdf(tmp_path / "result.nc")
    loaded = bn.load(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(bn.edge_summary(loaded), bn.edge_summary(idata))
    with pytest.raises(bn.InputError, match="'y' used the custom family 'build_linear'"):
        bn.effects(loaded)
    loaded_with_code = bn.load(
        tmp_path / "result.nc", families={"y": CUSTOM_EQUIVALENTS["gaussian"]}
    )
    assert "y" in bn.effects(loaded_with_code).index.get_level_values("child")


@pytest.mark.parametrize(
    "family",
    [bn.Family("gamma", lambda eta: pm.Normal.dist(eta, 9)), bn.Submodel(build_linear, "spline")],
)
def test_from_settings_rejects_custom_family_with_built_in_name(family):
    model = build_family_model("gaussian", 60)
    with pytest.raises(bn.InputError, match=f"custom family 'own {family.name}'"):
        bn.Model.from_settings(model.data, model.replace(families={"y": family}).settings())
    built_in_settings = model.replace(families={"y": "spline"}).settings()
    assert bn.Model.from_settings(model.data, built_in_settings).families["y"].name == "spline"


def test_compare_families_distinguishes_duplicate_names():
    candidates = ["gaussian", bn.Submodel(build_linear, "gaussian")]
    assert (
        len(bn.compare_families(build_family_model("gaussian", 60), "y", [], families=candidates))
        == 2
    )


def test_to_pymc_names_submodel_variable_after_node():
    model = build_family_model("gaussian", 60).replace(
        families={"y": CUSTOM_EQUIVALENTS["gaussian"]}
    )
    assert {rv.name for rv in model.to_pymc([("y", "male")]).observed_RVs} == set(model.nodes)


def build_improper_prior(name, X, y):
    pm.Normal(name, pm.Flat("mean"), 1, observed=y)


def build_unobserved(name, X, y):
    pm.Normal("mean", 0, 1)


def build_transformed_response(name, X, y):
    pm.Normal(name, pm.Normal("mean", 0, 1), 1, observed=np.log(y))


def build_nonfinite_density(name, X, y):
    pm.Beta(name, pm.Exponential("a", 1), 1, observed=y)


def build_with_potential(name, X, y):
    pm.Potential("penalty", -((mean := pm.Normal("mean", 0, 1)) ** 2))
    pm.Normal(name, mean, 1, observed=y)


def build_nonsmooth(name, X, y):
    pm.Laplace(name, pm.Normal("mean", 0, 100), 1, observed=y)


def raise_key_error(name, X, y):
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (bn.Submodel(build_improper_prior), "improper prior"),
        (bn.Submodel(build_unobserved), "does not describe its child"),
        (bn.Submodel(build_transformed_response), "does not observe its child"),
        (bn.Submodel(build_nonfinite_density), "not finite"),
        (bn.Submodel(raise_key_error), "KeyError"),
        (bn.Submodel(build_with_potential), "Potential 'penalty'"),
        (bn.Submodel(build_nonsmooth), "smooth"),
        (bn.Family("nonsmooth", lambda eta: pm.Laplace.dist(eta, 1)), "piecewise linear"),
        (CUSTOM_COUNTS, "contains .* not finite"),
        (bn.Family("constant", lambda eta: pm.Normal.dist(0, 1)), "does not use eta"),
        (bn.Family("flat", pm.Normal.dist, {"sigma": pm.HalfFlat.dist()}), "improper prior"),
        (bn.Family("bare", pm.Normal.dist, {"sigma": 1.0}), "scalar .dist"),
        ("random_slopes", "Set group for the node"),
    ],
)
def test_local_score_rejects_invalid_custom_family(family, message):
    with pytest.raises(bn.InputError, match=message):
        build_family_model("gaussian", 30).replace(families={"y": family}).local_score("y")


def test_local_score_with_nonsmooth_prior_matches_integral():
    def build_lasso(name, X, y):
        pm.Normal(name, X @ pm.Laplace("slopes", 0, 0.5, shape=X.shape[1]), 1, observed=y)

    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 100))
    x = (x - x.mean()) / x.std(ddof=1)
    y = noise - x * (x @ noise) / (x @ x)
    # The parents' least-squares slopes range from the prior's kink at 0 to far from it.
    parents = {f"x{slope}": x + slope * y for slope in (0, 0.005, -0.015, 0.03, 0.3)}
    family, grid = bn.Submodel(build_lasso), np.linspace(-2, 2, 4001)
    for name, parent in parents.items():
        model = build_linear_model(pd.DataFrame({name: parent, "y": y}), {"y": family})
        means = np.outer(grid, (parent - parent.mean()) / parent.std(ddof=1))
        log_densities = stats.norm.logpdf(y, means).sum(axis=1) + stats.laplace.logpdf(grid, 0, 0.5)
        expected = special.logsumexp(log_densities) + np.log(grid[1] - grid[0])
        assert model.local_score("y", [name]) == pytest.approx(expected, abs=0.3)


def test_fit_supports_submodel_with_constant_parameter():
    def build_student_t(name, X, y):
        slopes = pm.Normal("slopes", 0, 1, shape=X.shape[1])
        pm.StudentT(name, nu=4, mu=X @ slopes, sigma=1, observed=y)

    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    model = build_linear_model(
        pd.DataFrame({"x": x, "y": x + noise}), {"y": bn.Submodel(build_student_t)}
    )
    fitted = bn.fit(model, [("x", "y")], "laplace", draws=20, random_seed=0)
    assert bn.effects(fitted)["estimate"].item() == pytest.approx(1, abs=0.2)


def test_model_rejects_grouped_submodel_without_effects():
    with pytest.raises(bn.InputError, match="takes no group effects"):
        build_family_model("gaussian", 30, group_count=5).replace(
            families={"y": bn.Submodel(build_nonfinite_density)}
        )


def test_spline_detects_quadratic_dependence():
    x = np.random.default_rng(0).normal(size=150)
    x = np.append(x, -x)
    data = pd.DataFrame({"x": x, "y": x**2 / 2 + np.random.default_rng(1).normal(size=300)})
    linear_link, curved_link = (
        bn.edge_summary(bn.sample(build_linear_model(data, {"y": family}), random_seed=0))[
            "link_probability"
        ].max()
        for family in ("gaussian", bn.submodels.spline())
    )
    assert linear_link < 0.3
    assert curved_link > 0.95


def test_noisy_or_matches_integral_and_requires_categorical_parents():
    rng = np.random.default_rng(0)
    cause = rng.random(200) < 0.5
    y = rng.random(200) > 0.85 * 0.5**cause
    model = build_linear_model(
        pd.DataFrame({"cause": cause, "y": y, "dose": rng.normal(size=200)}), {"y": "noisy_or"}
    )
    leak, strength = np.meshgrid(*[(np.arange(200) + 0.5) / 200] * 2)
    inactive_probability = (1 - leak)[..., None] * (1 - strength)[..., None] ** cause
    expected = special.logsumexp(
        np.log(np.where(y, 1 - inactive_probability, inactive_probability)).sum(axis=-1)
    ) - 2 * np.log(200)
    assert model.local_score("y", ["cause"]) == pytest.approx(expected, abs=0.1)
    assert model.constraints.allowed[:, 1].tolist() == [True, False, False]


def test_compare_families_ranks_generating_family_first():
    table = bn.compare_families(
        build_family_model("zero_inflated_poisson").replace(families={"y": "poisson"}), "y"
    )
    assert (table.index[0], table.index[-1]) == ("zero_inflated_poisson", "poisson")
    assert "gaussian" not in table.index
    assert table["probability"].sum() == pytest.approx(1)
