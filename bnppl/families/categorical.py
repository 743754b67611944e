"""Families for categorical columns."""

import math
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt
lazy from scipy.special import expit, softmax

from bnppl.data import limits
from bnppl.families.contrasts import MAX_LEVELS
from bnppl.families.family import AuxiliaryParameter, GlmFamily, Support
from bnppl.families.kernels import get_hessian_row
from bnppl.families.priors import GammaPrior, make_fixed_prior
from bnppl.families.vector_math import evaluate_softplus, exp, log1p
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats


def _build_bernoulli(eta: Any) -> Any:
    return pm.Bernoulli.dist(logit_p=eta)


def compute_log_odds(events: float, trials: float) -> Floats:
    """Return the log odds, with `events` clipped to [0.5, trials - 0.5] to keep them finite."""
    events = min(max(events, 0.5), trials - 0.5)
    return np.log([events / (trials - events)])


def _compute_bernoulli_intercept(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    return compute_log_odds(y.sum(), len(y))


def compute_event_probability(eta: Floats) -> Floats:
    return np.asarray(expit(eta))


def _draw_bernoulli(rng: np.random.Generator, eta: Floats) -> Floats:
    return (rng.logistic(size=eta.shape) < eta).astype(np.float64)


@jit_internal
def evaluate_bernoulli(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    # Short loops allow the CPU to process several rows in parallel.
    for i in range(y.size):
        out[2, i] = exp(-abs(eta[0, i]))  # the odds of the less likely outcome
    for i in range(y.size):
        out[0, i] = log1p(out[2, i])
    for i in range(y.size):
        logit, odds = eta[0, i], out[2, i]
        max_probability, mode = 1 / (1 + odds), 1.0 if logit > 0 else 0.0
        out[0, i] = (y[i] - mode) * logit - out[0, i]
        out[1, i] = y[i] - mode + (2 * mode - 1) * odds * max_probability
        out[2, i] = odds * max_probability * max_probability
    return 0.0


BERNOULLI = GlmFamily(
    "bernoulli",
    _build_bernoulli,
    link="logit",
    support=Support("two different values", 0, np.inf, is_integer=True),
    max_levels=2,
    measure="odds ratio",
    kernel=evaluate_bernoulli,
    compute_null_intercept=_compute_bernoulli_intercept,
    mean=compute_event_probability,
    draw=_draw_bernoulli,
)


def _build_categorical(eta: Any) -> Any:
    return pm.Categorical.dist(logit_p=eta)


def _compute_level_probabilities(eta: Floats) -> Floats:
    return np.asarray(softmax(eta, axis=-1))


def _draw_categorical(rng: np.random.Generator, eta: Floats) -> Floats:
    return np.asarray(np.argmax(eta + rng.gumbel(size=eta.shape), axis=-1), dtype=np.float64)


@jit_internal
def evaluate_categorical(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """Softmax, where the logits are the predictors times the `build_contrasts` matrix."""
    row_count, predictor_count = y.size, eta.shape[0]
    # The gradient rows temporarily store the logits and then the weights of levels 1 and up.
    # Rows of `out` after the Hessian are scratch.
    weights = out[1 : predictor_count + 1]
    level_zero, max_logit, total = out[-3], out[-2], out[-1]
    level_zero[:row_count] = 0.0
    for level in range(predictor_count, 0, -1):
        norm = 1 / math.sqrt(2 * level * (level + 1))
        for i in range(row_count):
            weights[level - 1, i] = level_zero[i] + level * norm * eta[level - 1, i]
            level_zero[i] -= norm * eta[level - 1, i]
    for i in range(row_count):
        out[0, i] = max_logit[i] = level_zero[i]
    for k in range(predictor_count):
        for i in range(row_count):
            logit = weights[k, i]
            max_logit[i] = max(max_logit[i], logit)
            out[0, i] = logit if y[i] == k + 1 else out[0, i]
    for i in range(row_count):
        total[i] = level_zero[i] = exp(level_zero[i] - max_logit[i])
    for k in range(predictor_count):
        for i in range(row_count):
            weights[k, i] = exp(weights[k, i] - max_logit[i])
            total[i] += weights[k, i]
    for i in range(row_count):
        out[0, i] -= max_logit[i] + log1p(total[i] - 1)
        total[i] = 1 / total[i]
    _compute_contrast_moments(y, predictor_count, out)
    return 0.0


@jit_internal
def _compute_contrast_moments(y: Floats, predictor_count: int, out: Floats) -> None:
    """Convert the level weights to the mean and covariance of the contrasts."""
    means, cumulative, scale = out[1 : predictor_count + 1], out[-3], out[-1]
    for k in range(predictor_count):
        level = k + 1
        norm = 1 / math.sqrt(2 * level * (level + 1))
        variance = out[get_hessian_row(predictor_count, k, k)]
        for i in range(y.size):
            weight = means[k, i]
            mean = norm * (level * weight - cumulative[i]) * scale[i]
            variance[i] = norm**2 * (level**2 * weight + cumulative[i]) * scale[i] - mean * mean
            cumulative[i] += weight
            means[k, i] = mean
        # Wherever an earlier contrast is not zero, this one is -norm.
        for j in range(k):
            covariance = out[get_hessian_row(predictor_count, k, j)]
            for i in range(y.size):
                covariance[i] = -means[j, i] * (norm + means[k, i])
    for k in range(predictor_count):
        level = k + 1
        norm = 1 / math.sqrt(2 * level * (level + 1))
        for i in range(y.size):
            observed = level * norm if y[i] == level else -norm if y[i] < level else 0.0
            means[k, i] = observed - means[k, i]


# Its distribution, mean and draws take one logit for each level, along the last axis of `eta`.
CATEGORICAL = GlmFamily(
    "categorical",
    _build_categorical,
    link="logit",
    support=Support(f"at most {MAX_LEVELS} different values", 0, np.inf, is_integer=True),
    max_levels=MAX_LEVELS,
    is_nominal=True,
    measure="odds ratio",
    kernel=evaluate_categorical,
    mean=_compute_level_probabilities,
    draw=_draw_categorical,
)


def _compute_cut_points(gaps: Any, xp: Any = np) -> Any:
    """Return cut points of mean zero, separated by `gaps` along the last axis."""
    interval_count = gaps.shape[-1]
    steps = xp.arange(interval_count)[:, None]
    return gaps @ (
        (steps < xp.arange(interval_count + 1)) - (interval_count - steps) / (interval_count + 1)
    )


def _build_ordinal(eta: Any, gaps: Any) -> Any:
    return pm.OrderedLogistic.dist(eta=eta, cutpoints=_compute_cut_points(pt.as_tensor(gaps), pt))


def _compute_ordinal_intercept(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    cumulative_logits = [
        compute_log_odds(float((y > level).sum()), len(y)) for level in range(max(int(y.max()), 1))
    ]
    return np.asarray(np.mean(cumulative_logits, axis=0))


def _compute_ordinal_probabilities(eta: Floats, gaps: Floats) -> Floats:
    return np.asarray(
        np.diff(expit(_compute_cut_points(gaps) - eta[..., None]), prepend=0.0, append=1.0)
    )


def _draw_ordinal(rng: np.random.Generator, eta: Floats, gaps: Floats) -> Floats:
    latent = eta + rng.logistic(size=eta.shape)
    return np.asarray(
        (latent[..., None] > _compute_cut_points(gaps)).sum(axis=-1), dtype=np.float64
    )


@jit_internal
def evaluate_ordinal(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """Proportional odds. `auxiliary` is the log intervals between cut points of mean zero."""
    interval_count, input_count = auxiliary.size, auxiliary.size + 1
    # For each row: the probabilities above its upper and below its lower cut, and their variances.
    above, below, upper_variance, lower_variance = out[-1], out[1], out[-2], out[-3]
    for i in range(y.size):
        above[i] = below[i] = -eta[0, i]
    for m in range(interval_count):
        interval, center = math.exp(auxiliary[m]), (interval_count - m) / input_count
        for i in range(y.size):
            above[i] += interval * ((y[i] > m) - center)
            below[i] += interval * ((y[i] > m + 1) - center)
    for i in range(y.size):
        upper = evaluate_softplus(-above[i] if y[i] <= interval_count else -700.0)
        lower = evaluate_softplus(below[i] if y[i] > 0 else -700.0)
        out[0, i] = -upper[0] - lower[0]
        above[i], upper_variance[i], below[i], lower_variance[i] = upper[1:] + lower[1:]
    for m in range(interval_count):
        interval, center = math.exp(auxiliary[m]), (interval_count - m) / input_count
        log_term, term_gradient = math.log(-math.expm1(-interval)), interval / math.expm1(interval)
        cross, diagonal = (
            out[get_hessian_row(input_count, 0, 1 + m)],
            out[get_hessian_row(input_count, 1 + m, 1 + m)],
        )
        for n in range(m + 1):
            entries = out[get_hessian_row(input_count, 1 + m, 1 + n)]
            scale, center_n = interval * math.exp(auxiliary[n]), (interval_count - n) / input_count
            for i in range(y.size):
                high = ((y[i] > m) - center) * ((y[i] > n) - center_n)
                low = ((y[i] > m + 1) - center) * ((y[i] > n + 1) - center_n)
                entries[i] = scale * (upper_variance[i] * high + lower_variance[i] * low)
        for i in range(y.size):
            high, low = interval * ((y[i] > m) - center), interval * ((y[i] > m + 1) - center)
            is_inside, cut_gradient = y[i] == m + 1, above[i] * high - below[i] * low
            out[0, i] += is_inside * log_term
            out[2 + m, i] = cut_gradient + is_inside * term_gradient
            cross[i] = -upper_variance[i] * high - lower_variance[i] * low
            diagonal[i] -= cut_gradient + is_inside * term_gradient * (1 - interval - term_gradient)
    for i in range(y.size):
        out[1, i] = below[i] - above[i]
        out[1 + input_count, i] = upper_variance[i] + lower_variance[i]
    return 0.0


ORDINAL = GlmFamily(
    "ordinal",
    _build_ordinal,
    frozendict(
        gaps=AuxiliaryParameter(make_fixed_prior(GammaPrior(2, 1)), is_per_interior_level=True)
    ),
    link="logit",
    support=Support(f"3 to {limits.MAX_LEVELS} ordered levels", 0, np.inf, is_integer=True),
    max_levels=limits.MAX_LEVELS,
    measure="odds ratio",
    kernel=evaluate_ordinal,
    compute_null_intercept=_compute_ordinal_intercept,
    mean=_compute_ordinal_probabilities,
    draw=_draw_ordinal,
)
