"""Families for continuous measurements."""

import math
from typing import Any

import numpy as np
lazy import pymc as pm

from bnppl.families.family import POSITIVE, AuxiliaryParameter, GlmFamily
from bnppl.families.priors import GammaPrior, get_residual_prior, make_fixed_prior
from bnppl.families.vector_math import evaluate_log_gamma, log1p
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_SIGMA = frozendict(sigma=AuxiliaryParameter(get_residual_prior, has_response_units=True))


def _compute_normal_constant(y: Floats, auxiliary_column: Floats) -> Floats:
    return np.full(y.shape, -np.log(2 * np.pi) / 2)


def _compute_sample_mean(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    return np.array([y.sum() / len(y)])


def _build_gaussian(eta: Any, sigma: Any) -> Any:
    return pm.Normal.dist(mu=eta, sigma=sigma)


def _get_location(eta: Floats, **auxiliary: Floats) -> Floats:
    return eta


def _draw_gaussian(rng: np.random.Generator, eta: Floats, sigma: Floats) -> Floats:
    return eta + sigma * rng.standard_normal(eta.shape)


@jit_internal
def evaluate_normal(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    log_sigma = auxiliary[0]
    precision = math.exp(-2 * log_sigma)
    for i in range(y.size):
        residual = y[i] - eta[0, i]
        square = precision * residual * residual
        out[0, i] = -log_sigma - square / 2
        out[1, i] = precision * residual
        out[2, i] = square - 1
        out[3, i] = precision
        out[4, i] = 2 * precision * residual
        out[5, i] = 2 * square
    return 0.0


GAUSSIAN = GlmFamily(
    "gaussian",
    _build_gaussian,
    _SIGMA,
    link="identity",
    standardize_response=True,
    is_normal=True,
    kernel=evaluate_normal,
    compute_log_constant=_compute_normal_constant,
    compute_null_intercept=_compute_sample_mean,
    mean=_get_location,
    draw=_draw_gaussian,
)


POSITIVE_FIELDS: frozendict[str, Any] = frozendict(link="log", support=POSITIVE, transform="log")


def _build_lognormal(eta: Any, sigma: Any) -> Any:
    return pm.LogNormal.dist(mu=eta, sigma=sigma)


def _compute_lognormal_mean(eta: Floats, sigma: Floats) -> Floats:
    return np.exp(eta + sigma**2 / 2)


def _draw_lognormal(rng: np.random.Generator, eta: Floats, sigma: Floats) -> Floats:
    return np.exp(_draw_gaussian(rng, eta, sigma))


LOGNORMAL = GlmFamily(
    "lognormal",
    _build_lognormal,
    _SIGMA,
    standardize_response=True,
    is_normal=True,
    measure="ratio of means",
    kernel=evaluate_normal,
    compute_log_constant=_compute_normal_constant,
    compute_null_intercept=_compute_sample_mean,
    mean=_compute_lognormal_mean,
    draw=_draw_lognormal,
    **POSITIVE_FIELDS,
)


def _build_student_t(eta: Any, sigma: Any, nu: Any) -> Any:
    return pm.StudentT.dist(nu=nu, mu=eta, sigma=sigma)


def _draw_student_t(rng: np.random.Generator, eta: Floats, sigma: Floats, nu: Floats) -> Floats:
    return eta + sigma * rng.standard_t(nu, eta.shape)


@jit_internal
def evaluate_student_t(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`auxiliary` contains the logs of the scale and of the degrees of freedom."""
    precision, nu = math.exp(-2 * auxiliary[0]), math.exp(auxiliary[1])
    upper, lower = evaluate_log_gamma((nu + 1) / 2), evaluate_log_gamma(nu / 2)
    log_constant = upper[0] - lower[0] - math.log(nu * math.pi) / 2 - auxiliary[0]
    constant_gradient = nu * (upper[1] - lower[1]) / 2
    constant_hessian = constant_gradient + nu * nu * (upper[2] - lower[2]) / 4
    if nu > 1e3:  # the differences above would be rounding error
        log_constant = -math.log(math.tau) / 2 - 0.25 / nu - auxiliary[0]
        constant_gradient, constant_hessian = 0.5 + 0.25 / nu, -0.25 / nu
    for i in range(y.size):
        residual = y[i] - eta[0, i]
        square = precision * residual * residual / nu
        log_term, inverse = log1p(square), 1 / (1 + square)
        ratio, weight = square * inverse, precision * (nu + 1) / nu * inverse
        out[0, i] = log_constant - (nu + 1) / 2 * log_term
        out[1, i] = weight * residual
        out[2, i] = (nu + 1) * ratio - 1
        out[3, i] = constant_gradient + ((nu + 1) * ratio - nu * log_term - 1) / 2
        out[4, i] = weight * (inverse - ratio)
        out[5, i] = 2 * weight * residual * inverse
        out[6, i] = 2 * (nu + 1) * ratio * inverse
        out[7, i] = weight * residual * (inverse - nu / (nu + 1))
        out[8, i] = ratio * ((nu + 1) * inverse - nu)
        out[9, i] = (nu * log_term + (nu + 1) * ratio * inverse) / 2 - nu * ratio - constant_hessian
    return 0.0


STUDENT_T = GlmFamily(
    "student_t",
    _build_student_t,
    _SIGMA | {"nu": AuxiliaryParameter(make_fixed_prior(GammaPrior(2, 0.1)), initial_value=2.0)},
    link="identity",
    standardize_response=True,
    kernel=evaluate_student_t,
    compute_null_intercept=_compute_sample_mean,
    mean=_get_location,
    draw=_draw_student_t,
)
