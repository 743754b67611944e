"""Families for proportions: events out of trials, fractions, and results of an imperfect test."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
lazy import pymc as pm
lazy from scipy.special import expit, gammaln, logit

from bnppl.families.categorical import BERNOULLI, compute_event_probability, compute_log_odds
from bnppl.families.family import COUNTS, AuxiliaryParameter, GlmFamily, Support
from bnppl.families.priors import get_dispersion_prior
from bnppl.families.vector_math import evaluate_log_gamma, evaluate_softplus, exp
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_EPSILON = 1e-12


def _build_binomial(eta: Any, trials: Any) -> Any:
    return pm.Binomial.dist(n=trials.astype("int64"), logit_p=eta)


def _compute_binomial_constant(y: Floats, trials: Floats) -> Floats:
    return np.asarray(gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1))


def _compute_binomial_intercept(y: Floats, trials: Floats, offset: Floats) -> Floats:
    return compute_log_odds(y.sum(), trials.sum())


def _compute_binomial_mean(eta: Floats, trials: Floats) -> Floats:
    return trials * compute_event_probability(eta)


def _draw_binomial(rng: np.random.Generator, eta: Floats, trials: Floats) -> Floats:
    return rng.binomial(trials.astype(np.int64), compute_event_probability(eta)).astype(np.float64)


@jit_internal
def evaluate_binomial(
    y: Floats, trials: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    for i in range(y.size):
        logit, events, trial_count = eta[0, i], y[i], trials[i]
        softplus, probability, variance = evaluate_softplus(logit)
        out[0, i] = events * logit - trial_count * softplus
        out[1, i] = events - trial_count * probability
        out[2, i] = trial_count * variance
    return 0.0


BINOMIAL = GlmFamily(
    "binomial",
    _build_binomial,
    link="logit",
    support=COUNTS,
    auxiliary_kind="trials",
    measure="odds ratio",
    kernel=evaluate_binomial,
    compute_log_constant=_compute_binomial_constant,
    compute_null_intercept=_compute_binomial_intercept,
    mean=_compute_binomial_mean,
    draw=_draw_binomial,
)


def _build_beta(eta: Any, dispersion: Any) -> Any:
    return pm.Beta.dist(mu=pm.math.sigmoid(eta), nu=dispersion**-2)


def _prepare_beta_data(y: Floats, auxiliary_column: Floats) -> tuple[Floats, Floats]:
    return np.log(y), np.log1p(-y)


def _compute_beta_constant(y: Floats, auxiliary_column: Floats) -> Floats:
    return -np.log(y) - np.log1p(-y)


def _compute_beta_intercept(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    return np.asarray(logit([y.mean()]))


def _compute_beta_mean(eta: Floats, dispersion: Floats) -> Floats:
    return compute_event_probability(eta)


def _draw_beta(rng: np.random.Generator, eta: Floats, dispersion: Floats) -> Floats:
    a, b = (np.maximum(expit(signed_eta) / dispersion**2, _EPSILON) for signed_eta in (eta, -eta))
    return np.clip(rng.beta(a, b), 1e-300, 1 - 1e-16)


@jit_internal
def evaluate_beta(
    log_y: Floats, log1m_y: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`auxiliary[0]` is log(1 / sqrt(size)), where size is the sum of alpha and beta."""
    size = math.exp(-2 * auxiliary[0])
    gamma_size = evaluate_log_gamma(size)
    for i in range(log_y.size):
        a, b = size / (1 + exp(-eta[0, i])), size / (1 + exp(eta[0, i]))
        gamma_a, gamma_b = evaluate_log_gamma(a), evaluate_log_gamma(b)
        grad_a, grad_b, jacobian = log_y[i] - gamma_a[1], log1m_y[i] - gamma_b[1], a * b / size
        size_gradient = size * gamma_size[1] + a * grad_a + b * grad_b
        out[0, i] = gamma_size[0] - gamma_a[0] - gamma_b[0] + a * log_y[i] + b * log1m_y[i]
        out[1, i] = jacobian * (grad_a - grad_b)
        out[2, i] = -2 * size_gradient
        out[3, i] = jacobian * (
            jacobian * (gamma_a[2] + gamma_b[2]) - (b - a) / size * (grad_a - grad_b)
        )
        out[4, i] = 2 * jacobian * (grad_a - grad_b - a * gamma_a[2] + b * gamma_b[2])
        out[5, i] = -4 * (
            size_gradient + size * size * gamma_size[2] - a * a * gamma_a[2] - b * b * gamma_b[2]
        )
    return 0.0


BETA = GlmFamily(
    "beta",
    _build_beta,
    frozendict(dispersion=AuxiliaryParameter(get_dispersion_prior, initial_value=-1.0)),
    link="logit",
    support=Support("numbers strictly between 0 and 1", 0, 1),
    measure="odds ratio",
    kernel=evaluate_beta,
    prepare_data=_prepare_beta_data,
    compute_log_constant=_compute_beta_constant,
    compute_null_intercept=_compute_beta_intercept,
    mean=_compute_beta_mean,
    draw=_draw_beta,
)


@jit_internal
def evaluate_diagnostic_test(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`y` is the log likelihood ratio of each row's test result, true status 1 against 0."""
    for i in range(y.size):
        prior, posterior = evaluate_softplus(eta[0, i]), evaluate_softplus(eta[0, i] + y[i])
        out[0, i] = posterior[0] - prior[0]
        out[1, i] = posterior[1] - prior[1]
        out[2, i] = prior[2] - posterior[2]
    return 0.0


def diagnostic_test(sensitivity: float, specificity: float) -> GlmFamily:
    """Return the family of a binary test result with known `sensitivity` and `specificity`.

    The regression is on the true status, so misclassification does not attenuate its odds ratios.
    As a parent, the node is the observed result.

    Examples
    --------
    >>> diagnostic_test(0.9, 0.95)
    <Family diagnostic_test(0.9, 0.95)>
    """
    rates = (sensitivity, specificity)
    if (
        not all(isinstance(rate, Real) and 0 < float(rate) <= 1 for rate in rates)
        or sum(rates) <= 1
    ):
        raise InputError(
            f"A test has sensitivity {sensitivity!r} and specificity {specificity!r}. Pass two "
            "probabilities in (0, 1] whose sum exceeds 1."
        )
    # The false positive rate and the true positive rate.
    positive_rates = (max(1 - float(specificity), _EPSILON), min(float(sensitivity), 1 - _EPSILON))
    return replace(
        BERNOULLI,
        name=f"diagnostic_test({float(sensitivity)}, {float(specificity)})",
        distribution=partial(_build_test_result, positive_rates),
        has_likelihood_lower_bound=True,
        kernel=evaluate_diagnostic_test,
        prepare_data=partial(_compute_likelihood_ratios, positive_rates),
        compute_log_constant=partial(_compute_null_log_likelihood, positive_rates),
        compute_null_intercept=partial(_compute_true_log_odds, positive_rates),
        mean=partial(_compute_positive_probability, positive_rates),
        draw=partial(_draw_test_result, positive_rates),
    )


type _PositiveRates = tuple[float, float]


def _build_test_result(positive_rates: _PositiveRates, eta: Any) -> Any:
    return pm.Bernoulli.dist(
        p=positive_rates[0] + (positive_rates[1] - positive_rates[0]) * pm.math.sigmoid(eta)
    )


def _compute_null_log_likelihood(
    positive_rates: _PositiveRates, y: Floats, auxiliary_column: Floats
) -> Floats:
    return np.log(np.where(y == 1, positive_rates[0], 1 - positive_rates[0]))


def _compute_likelihood_ratios(
    positive_rates: _PositiveRates, y: Floats, auxiliary_column: Floats
) -> tuple[Floats, Floats]:
    log_likelihood = _compute_null_log_likelihood(positive_rates[::-1], y, auxiliary_column)
    return log_likelihood - _compute_null_log_likelihood(
        positive_rates, y, auxiliary_column
    ), auxiliary_column


def _compute_true_log_odds(
    positive_rates: _PositiveRates, y: Floats, auxiliary_column: Floats, offset: Floats
) -> Floats:
    return compute_log_odds(
        (y.sum() - positive_rates[0] * len(y)) / (positive_rates[1] - positive_rates[0]), len(y)
    )


def _compute_positive_probability(positive_rates: _PositiveRates, eta: Floats) -> Floats:
    return positive_rates[0] + (positive_rates[1] - positive_rates[0]) * compute_event_probability(
        eta
    )


def _draw_test_result(
    positive_rates: _PositiveRates, rng: np.random.Generator, eta: Floats
) -> Floats:
    return (rng.random(eta.shape) < _compute_positive_probability(positive_rates, eta)).astype(
        np.float64
    )
