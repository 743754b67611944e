"""Families for positive amounts and for times to an event."""

import math
from typing import Any

import numpy as np
lazy import pymc as pm
lazy from scipy import special

from bnppl.families.continuous import POSITIVE_FIELDS
from bnppl.families.family import AuxiliaryParameter, GlmFamily
from bnppl.families.priors import GammaPrior, get_dispersion_prior, make_fixed_prior
from bnppl.families.vector_math import evaluate_log_gamma, exp
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_MIN_VALUE = 1e-300


def _build_gamma(eta: Any, dispersion: Any) -> Any:
    return pm.Gamma.dist(alpha=dispersion**-2, beta=dispersion**-2 * pm.math.exp(-eta))


def _prepare_gamma_data(y: Floats, auxiliary_column: Floats) -> tuple[Floats, Floats]:
    return np.log(y), auxiliary_column


def _compute_gamma_constant(y: Floats, auxiliary_column: Floats) -> Floats:
    return -np.log(y)


def _compute_log_mean(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    return np.log([y.mean()])


def _compute_gamma_mean(eta: Floats, dispersion: Floats) -> Floats:
    return np.exp(eta)


def _draw_gamma(rng: np.random.Generator, eta: Floats, dispersion: Floats) -> Floats:
    return np.maximum(
        np.exp(eta) * rng.gamma(dispersion**-2.0, dispersion**2, eta.shape), _MIN_VALUE
    )


@jit_internal
def evaluate_gamma(
    log_y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`auxiliary[0]` is the log of the coefficient of variation."""
    log_size = -2 * auxiliary[0]
    size = math.exp(log_size)
    value, digamma, trigamma = evaluate_log_gamma(size)
    for i in range(log_y.size):
        log_ratio = log_y[i] - eta[0, i]
        ratio = exp(log_ratio)
        size_gradient = log_size + 1 - digamma + log_ratio - ratio
        out[0, i] = size * (log_size + log_ratio - ratio) - value
        out[1, i] = size * (ratio - 1)
        out[2, i] = -2 * size * size_gradient
        out[3, i] = size * ratio
        out[4, i] = 2 * size * (ratio - 1)
        out[5, i] = -4 * size * (size_gradient + 1 - size * trigamma)
    return 0.0


GAMMA = GlmFamily(
    "gamma",
    _build_gamma,
    frozendict(dispersion=AuxiliaryParameter(get_dispersion_prior)),
    measure="ratio of means",
    kernel=evaluate_gamma,
    prepare_data=_prepare_gamma_data,
    compute_log_constant=_compute_gamma_constant,
    compute_null_intercept=_compute_log_mean,
    mean=_compute_gamma_mean,
    draw=_draw_gamma,
    **POSITIVE_FIELDS,
)


# `censored` is each row's censoring time, or infinity if that is not known.
def _build_weibull(eta: Any, shape: Any, censored: Any) -> Any:
    time = pm.Weibull.dist(alpha=shape, beta=pm.math.exp(eta))
    return pm.Censored.dist(time, lower=None, upper=censored)


def _prepare_weibull_data(y: Floats, censored: Floats) -> tuple[Floats, Floats]:
    return np.log(y), (y < censored).astype(np.float64)


def _compute_weibull_constant(y: Floats, censored: Floats) -> Floats:
    return -np.log(y) * (y < censored)


def _compute_weibull_intercept(y: Floats, censored: Floats, offset: Floats) -> Floats:
    return np.log([y.sum() / max(float((y < censored).sum()), 0.5)])


def _compute_weibull_mean(eta: Floats, shape: Floats, censored: Floats) -> Floats:
    return np.asarray(np.exp(eta) * special.gamma(1 + 1 / shape))


def _draw_weibull(rng: np.random.Generator, eta: Floats, shape: Floats, censored: Floats) -> Floats:
    return np.clip(np.exp(eta) * rng.weibull(shape, eta.shape), _MIN_VALUE, censored)


@jit_internal
def evaluate_weibull(
    log_time: Floats, events: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`eta` is the log of the scale, and `auxiliary[0]` is the log of the shape."""
    power = math.exp(auxiliary[0])
    for i in range(log_time.size):
        log_hazard, event = power * (log_time[i] - eta[0, i]), events[i]
        hazard = exp(log_hazard)
        out[0, i] = event * (auxiliary[0] + log_hazard) - hazard
        out[1, i] = power * (hazard - event)
        out[2, i] = event + log_hazard * (event - hazard)
        out[3, i] = power * power * hazard
        out[4, i] = power * (event - hazard - hazard * log_hazard)
        out[5, i] = log_hazard * (log_hazard * hazard + hazard - event)
    return 0.0


WEIBULL = GlmFamily(
    "weibull",
    _build_weibull,
    frozendict(shape=AuxiliaryParameter(make_fixed_prior(GammaPrior(2, 1)))),
    auxiliary_kind="censored",
    measure="time ratio",
    kernel=evaluate_weibull,
    prepare_data=_prepare_weibull_data,
    compute_log_constant=_compute_weibull_constant,
    compute_null_intercept=_compute_weibull_intercept,
    mean=_compute_weibull_mean,
    draw=_draw_weibull,
    **POSITIVE_FIELDS,
)
