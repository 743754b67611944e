"""Families for counts."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numba
import numpy as np
lazy import pymc as pm
lazy from scipy.special import expit, gammaln

from bnppl.families.family import COUNTS, AuxiliaryParameter, GlmFamily, Kernel
from bnppl.families.kernels import get_hessian_row
from bnppl.families.priors import NormalPrior, get_dispersion_prior, make_fixed_prior
from bnppl.families.vector_math import MAX_EXPONENT, evaluate_softplus, exp, log1p
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Floats


def _compute_count_constant(y: Floats, auxiliary_column: Floats) -> Floats:
    return np.asarray(-gammaln(y + 1))


def _compute_log_rate(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    # Half an event keeps the rate finite in a column of zeros.
    return np.log([max(y.sum(), 0.5) / (np.exp(offset).sum() if offset.size else len(y))])


def _compute_count_mean(eta: Floats, **auxiliary: Floats) -> Floats:
    return np.exp(eta)


def _build_poisson(eta: Any) -> Any:
    return pm.Poisson.dist(mu=pm.math.exp(eta))


def _draw_counts(rng: np.random.Generator, mean: Floats) -> Floats:
    """Draw Poisson counts. Return infinity where `mean` exceeds the support."""
    is_in_range = mean <= COUNTS.upper
    return np.where(is_in_range, rng.poisson(np.where(is_in_range, mean, 0)), np.inf)


def _draw_poisson(rng: np.random.Generator, eta: Floats) -> Floats:
    return _draw_counts(rng, np.exp(eta))


def _build_negative_binomial(eta: Any, dispersion: Any) -> Any:
    return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=dispersion**-2)


def _draw_negative_binomial(rng: np.random.Generator, eta: Floats, dispersion: Floats) -> Floats:
    return _draw_counts(rng, np.exp(eta) * rng.gamma(dispersion**-2.0, dispersion**2, eta.shape))


_COUNT_FIELDS: frozendict[str, Any] = frozendict(
    link="log",
    support=COUNTS,
    auxiliary_kind="offsets",
    transform="log1p",
    measure="rate ratio",
    compute_log_constant=_compute_count_constant,
    compute_null_intercept=_compute_log_rate,
    mean=_compute_count_mean,
)


@jit_internal
def evaluate_poisson(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    for i in range(y.size):
        log_mean, count = eta[0, i], y[i]
        mean = exp(log_mean)
        out[0, i] = count * log_mean - mean
        out[1, i] = count - mean
        out[2, i] = mean
    return 0.0


POISSON = GlmFamily(
    "poisson", _build_poisson, kernel=evaluate_poisson, draw=_draw_poisson, **_COUNT_FIELDS
)


@jit_internal
def evaluate_negative_binomial(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    """`auxiliary[0]` is log(1 / sqrt(size)). All terms are numerically stable for large sizes."""
    inverse_size = math.exp(2 * auxiliary[0])  # 1 / size
    size = 1 / inverse_size
    _compute_log_rising_factorials(y, inverse_size, out)
    for i in range(y.size):
        out[1, i] = exp(eta[0, i])
    for i in range(y.size):
        overflow = eta[0, i] - MAX_EXPONENT
        out[3, i] = log1p(inverse_size * out[1, i]) + (overflow if overflow > 0 else 0.0)
    for i in range(y.size):
        log_mean, count, mean, log_term = eta[0, i], y[i], out[1, i], out[3, i]
        shrinkage = 1 / (1 + inverse_size * mean)
        ratio = inverse_size * mean * shrinkage
        gradient = (count - mean) * shrinkage
        hessian = (count + size) * ratio * shrinkage
        out[0, i] += count * log_mean - (count + size) * log_term
        out[1, i] = gradient
        out[2, i] += 2 * (size * log_term - (count + size) * ratio)
        out[3, i] = hessian
        out[4, i] = 2 * gradient * ratio
        out[5, i] += 4 * (size * (log_term - 2 * ratio) + hessian)
    return 0.0


@jit_internal
def _compute_log_rising_factorials(y: Floats, inverse_size: float, out: Floats) -> None:
    """Write the sum of log(1 + j * inverse_size) over j < y, and its derivatives in `auxiliary[0]`.

    Small counts use a lookup table, stored in rows of `out` that are not yet in use. Larger counts
    use Stirling's series from the end of that table.
    """
    large_count, series_count = 0, 0
    for i in range(y.size):
        large_count, series_count = large_count + (y[i] > 15), series_count + (y[i] > 63)
    last_index = 63 if large_count else 15
    values, gradients, hessians = out[1], out[3], out[4]
    values[0] = gradients[0] = hessians[0] = 0.0
    for j in range(last_index):
        ratio = j * inverse_size / (1 + j * inverse_size)
        values[j + 1] = log1p(j * inverse_size)
        gradients[j + 1] = 2 * ratio
        hessians[j + 1] = -4 * ratio * (1 - ratio)
    for j in range(last_index):
        values[j + 1] += values[j]
        gradients[j + 1] += gradients[j]
        hessians[j + 1] += hessians[j]
    for i in range(y.size):
        j = numba.uint64(numba.int32(min(last_index, y[i])))
        out[0, i], out[2, i], out[5, i] = values[j], gradients[j], hessians[j]
    if not series_count:
        return
    table_end = _evaluate_stirling(float(last_index), inverse_size)
    if 4 * series_count > y.size:
        # With many large counts, a vectorised loop over all rows is faster than branching.
        for i in range(y.size):
            _add_stirling(
                y[i] if y[i] > last_index else float(last_index), inverse_size, table_end, out, i
            )
    else:
        for i in range(y.size):
            if y[i] > last_index:
                _add_stirling(y[i], inverse_size, table_end, out, i)


@jit(forceinline=True, _nrt=False)
def _add_stirling(
    count: float, inverse_size: float, table_end: tuple[float, float, float], out: Floats, row: int
) -> None:
    value, gradient, hessian = _evaluate_stirling(count, inverse_size)
    out[0, row] += value - table_end[0]
    out[2, row] += gradient - table_end[1]
    out[5, row] += hessian - table_end[2]


@jit(forceinline=True)
def _evaluate_stirling(count: float, inverse_size: float) -> tuple[float, float, float]:
    size = 1 / inverse_size
    log_term = log1p(count * inverse_size)
    inverse = 1 / (count + size)
    ratio, complement = count * inverse, size * inverse
    correction = complement * inverse / 12
    return (
        (count + size - 0.5) * log_term - count + inverse / 12,
        2 * (count - size * log_term - ratio / 2 + correction),
        4
        * (size * (ratio - log_term) + ratio * complement / 2 + correction * (ratio - complement)),
    )


NEGATIVE_BINOMIAL = GlmFamily(
    "negative_binomial",
    _build_negative_binomial,
    frozendict(dispersion=AuxiliaryParameter(get_dispersion_prior)),
    kernel=evaluate_negative_binomial,
    draw=_draw_negative_binomial,
    **_COUNT_FIELDS,
)


def _add_zero_inflation(base_family: GlmFamily, kernel: Kernel) -> GlmFamily:
    """Mix `base_family` with structural zeros, whose probability is the same for all rows."""
    return replace(
        base_family,
        name=f"zero_inflated_{base_family.name}",
        distribution=partial(_build_zero_inflated, base_family),
        parameters={
            **base_family.parameters,
            "zero_logit": AuxiliaryParameter(
                make_fixed_prior(NormalPrior(0, 1.5)), initial_value=-1.0
            ),
        },
        kernel=kernel,
        mean=_compute_zero_inflated_mean,
        draw=partial(_draw_zero_inflated, base_family),
    )


def _build_zero_inflated(
    base_family: GlmFamily, eta: Any, zero_logit: Any, **auxiliary: Any
) -> Any:
    weights = pm.math.sigmoid(pm.math.stack([zero_logit, -zero_logit], axis=-1))
    return pm.Mixture.dist(
        weights, [pm.DiracDelta.dist(0), base_family.distribution(eta, **auxiliary)]
    )


def _compute_zero_inflated_mean(eta: Floats, zero_logit: Floats, **auxiliary: Floats) -> Floats:
    return np.asarray(np.exp(eta) * expit(-zero_logit))


def _draw_zero_inflated(
    base_family: GlmFamily,
    rng: np.random.Generator,
    eta: Floats,
    zero_logit: Floats,
    **auxiliary: Floats,
) -> Floats:
    assert base_family.draw is not None
    return np.where(
        rng.logistic(size=eta.shape) < zero_logit, 0.0, base_family.draw(rng, eta, **auxiliary)
    )


@jit_internal
def evaluate_zero_inflated_poisson(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    evaluate_poisson(y, auxiliary_column, eta, auxiliary, out)
    return _apply_zero_inflation(y, auxiliary[0], 1, out)


ZERO_INFLATED_POISSON = _add_zero_inflation(POISSON, evaluate_zero_inflated_poisson)


@jit_internal
def evaluate_zero_inflated_negative_binomial(
    y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
) -> float:
    evaluate_negative_binomial(y, auxiliary_column, eta, auxiliary, out)
    return _apply_zero_inflation(y, auxiliary[1], 2, out)


@jit_internal
def _apply_zero_inflation(y: Floats, zero_logit: float, input_count: int, out: Floats) -> float:
    """Mix a count kernel's `out` with structural zeros. `zero_logit` becomes the last input."""
    softplus, zero_probability, zero_variance = evaluate_softplus(zero_logit)
    responsibility, variance = out[-1], out[-2]  # of the count component, for each row
    for i in range(y.size):
        mixture = evaluate_softplus(out[0, i] - zero_logit)
        is_zero = y[i] == 0
        out[0, i] = (zero_logit + mixture[0] if is_zero else out[0, i]) - softplus
        responsibility[i] = mixture[1] if is_zero else 1.0
        variance[i] = mixture[2] if is_zero else 0.0
    # The added gradient row shifts each Hessian row down by one, so iterate in reverse.
    for a in range(input_count - 1, -1, -1):
        for b in range(a, -1, -1):
            source, target = (
                out[get_hessian_row(input_count, a, b)],
                out[get_hessian_row(input_count + 1, a, b)],
            )
            for i in range(y.size):
                target[i] = (
                    responsibility[i] * source[i] - variance[i] * out[1 + a, i] * out[1 + b, i]
                )
    for a in range(input_count):
        cross = out[get_hessian_row(input_count + 1, input_count, a)]
        for i in range(y.size):
            cross[i] = variance[i] * out[1 + a, i]
            out[1 + a, i] *= responsibility[i]
    diagonal = out[get_hessian_row(input_count + 1, input_count, input_count)]
    for i in range(y.size):
        out[1 + input_count, i] = 1 - responsibility[i] - zero_probability
        diagonal[i] = zero_variance - variance[i]
    return 0.0


ZERO_INFLATED_NEGATIVE_BINOMIAL = _add_zero_inflation(
    NEGATIVE_BINOMIAL, evaluate_zero_inflated_negative_binomial
)
