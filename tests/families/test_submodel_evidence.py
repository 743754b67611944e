"""The evidence of submodels with far-from-normal posteriors, against numerical integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bnppl as bn
from tests.family_cases import build_family_model
from tests.linear_model import build_linear_model


def test_noisy_or_matches_integral_with_protective_and_null_parents():
    rng = np.random.default_rng(0)
    causes = rng.random((300, 3)) < 0.4
    y = rng.logistic(size=300) < causes @ [1.2, -0.8, 0] - 0.5
    data = pd.DataFrame(causes, columns=list("abc")).assign(y=y)
    nodes, weights = special.roots_sh_legendre(30)
    inactive_factors = np.ix_(*[1 - nodes] * 4)
    log_densities = sum(np.ix_(*[np.log(weights)] * 4))
    for (a, b, c, is_active), count in data.value_counts().items():
        inactive_probability = (
            inactive_factors[0]
            * inactive_factors[1] ** a
            * inactive_factors[2] ** b
            * inactive_factors[3] ** c
        )
        log_densities = log_densities + count * np.log(
            1 - inactive_probability if is_active else inactive_probability
        )
    score = build_linear_model(data, {"y": "noisy_or"}).local_score("y", list("abc"))
    assert score == pytest.approx(special.logsumexp(log_densities), abs=0.1)


def test_random_slopes_matches_normal_closed_form():
    rng, group = np.random.default_rng(1), np.arange(120) // 10
    x = stats.zscore(rng.normal(size=120), ddof=1)
    y = stats.zscore(rng.normal(0, 0.6, 12)[group] * x + rng.normal(size=120), ddof=1)
    same_group, log_sigmas, log_densities = (
        np.equal.outer(group, group),
        np.arange(-0.6, 0.3, 0.03),
        [],
    )
    for log_sd in np.arange(-6, 1.5, 0.5):
        for log_ratio in np.arange(-3, 5, 0.5):
            slope_covariance = (6.25 + np.exp(2 * (log_sd + log_ratio)) * same_group) * np.outer(
                x, x
            )
            variances, eigenvectors = np.linalg.eigh(
                6.25 + np.exp(2 * log_sd) * same_group + slope_covariance
            )
            sds = np.sqrt(variances + np.exp(2 * log_sigmas)[:, None])
            prior = log_sd - np.exp(log_sd) + stats.norm.logpdf(log_ratio, -0.5) + log_sigmas
            log_densities.append(
                stats.norm.logpdf(y @ eigenvectors, 0, sds).sum(axis=1) + prior - np.exp(log_sigmas)
            )
    model = build_linear_model(
        pd.DataFrame({"farm": group, "x": x, "y": y}), {"y": "random_slopes"}, group="farm"
    )
    expected = special.logsumexp(log_densities) + np.log(0.03 * 0.5**2)
    assert model.local_score("y", ["x"]) == pytest.approx(expected, abs=0.15)


def test_interactions_uses_model_priors():
    linear_model = build_family_model("gaussian", 80, priors=bn.Priors(slope=0.3, sigma=4))
    # With one column there are no interactions, so this equals the linear regression.
    interaction_model = linear_model.replace(families={"y": "interactions"})
    expected = linear_model.local_score("y", ["dose"])
    assert interaction_model.local_score("y", ["dose"]) == pytest.approx(expected, abs=0.05)
