"""Data of every built-in family, drawn with NumPy alone."""

import numpy as np
import pandas as pd
from scipy.special import expit

from bnppl.families.registry import FAMILIES
from tests.linear_model import build_linear_model

DIAGNOSTIC_TEST = "diagnostic_test(0.85, 0.95)"
ALL_FAMILIES = [*FAMILIES, DIAGNOSTIC_TEST]


def simulate_response(family, eta, rng):
    """Return the column `y` with any auxiliary column, and the `Model` arguments that name it."""
    row_count = len(eta)
    noise, latent = rng.normal(size=row_count), eta + rng.logistic(size=row_count)
    auxiliary = rng.integers(2, 9, row_count)
    is_count = rng.random(row_count) > 0.3
    match family:
        case "gaussian":
            return {"y": 50 + 8 * (eta + noise)}, {}
        case "lognormal":
            return {"y": np.exp(1 + (eta + noise) / 2)}, {}
        case "student_t":
            return {"y": 20 + 3 * (eta + rng.standard_t(4, row_count))}, {}
        case "bernoulli":
            return {"y": latent > 0}, {}
        case "ordinal":
            return {"y": np.digitize(latent, [-1, 0, 1.5])}, {}
        case "categorical":
            logits = np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(row_count, 3))
            return {"y": logits.argmax(axis=1)}, {}
        case "poisson":
            return {"y": rng.poisson(auxiliary * np.exp(eta) / 4), "side": auxiliary}, {
                "offsets": {"y": "side"}
            }
        case "negative_binomial":
            return {"y": rng.poisson(np.exp(eta) * rng.gamma(1.5, 1, row_count))}, {}
        case "zero_inflated_poisson":
            return {"y": is_count * rng.poisson(3 * np.exp(eta))}, {}
        case "zero_inflated_negative_binomial":
            return {"y": is_count * rng.poisson(np.exp(eta) * rng.gamma(3, 2, row_count))}, {}
        case "binomial":
            return {"y": rng.binomial(auxiliary, expit(eta)), "side": auxiliary}, {
                "trials": {"y": "side"}
            }
        case "beta":
            return {"y": rng.beta(9 * expit(eta), 9 * expit(-eta)).clip(1e-9, 1 - 1e-9)}, {}
        case "gamma":
            return {"y": np.exp(eta) * rng.gamma(3, 5, row_count)}, {}
        case "weibull":
            time, censoring_time = 5 * np.exp(eta) * rng.weibull(1.5, row_count), auxiliary * 2.0
            return {"y": np.minimum(time, censoring_time), "side": time > censoring_time}, {
                "censored": {"y": "side"}
            }
    return {"y": rng.random(row_count) < np.where(latent > 0, 0.85, 0.05)}, {}


def build_family_model(
    family, row_count=300, *, group_count=None, group_sd=0.7, intercept=0.0, seed=0, **settings
):
    """Build a model where `y` depends on `dose`, `male`, `breed` and, if grouped, `farm`."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "dose": rng.normal(10, 2, row_count),
            "male": rng.random(row_count) < 0.4,
            "breed": rng.choice(["a", "b", "c"], row_count),
        }
    )
    eta = intercept + 0.25 * (data["dose"] - 10) + 0.6 * data["male"] - 0.5 * (data["breed"] == "b")
    if group_count:
        data["farm"] = np.arange(row_count) * group_count // row_count
        eta += rng.normal(0, group_sd, group_count)[data["farm"]]
        settings = {"group": "farm"} | settings
    columns, auxiliary_settings = simulate_response(family, eta.to_numpy(), rng)
    return build_linear_model(
        data.assign(**columns), {"y": family}, **auxiliary_settings | settings
    )
