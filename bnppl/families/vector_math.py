"""Special functions without branches or library calls, so that loops over rows vectorise."""

import math

import numpy as np

from bnppl.utils.jit import jit

MAX_EXPONENT = 300.0
_LOG_2 = math.log(2)
_LOG_2_HEAD = 0.693145751953125  # few bits, so that its multiples are exact
_LOG_2_TAIL = 1.4286068203094173e-06
_ROUNDING_OFFSET = 1.5 * 2**52  # adding it leaves the nearest integer in the lowest bits
_ONE_BITS = int(np.float64(1).view(np.int64))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_HALF_LOG_TAU = math.log(math.tau) / 2
_EXP_EVEN = tuple(1 / math.factorial(power) for power in range(12, -1, -2))
_EXP_ODD = tuple(1 / math.factorial(power) for power in range(11, 0, -2))
_ATANH_EVEN = tuple(2 / power for power in range(17, 0, -4))
_ATANH_ODD = tuple(2 / power for power in range(15, 0, -4))

# Accuracy depends on the order of operations, so fastmath must not reassociate them.
_strict_jit = jit(
    fastmath={"contract"}, forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True
)


@_strict_jit
def exp(x: float) -> float:
    """Return exp(x), with `x` clipped to +/-`MAX_EXPONENT` so that products do not overflow."""
    x = min(max(x, -MAX_EXPONENT), MAX_EXPONENT)
    shifted = x * (1 / _LOG_2) + _ROUNDING_OFFSET
    exponent = shifted - _ROUNDING_OFFSET
    remainder = x - exponent * _LOG_2_HEAD - exponent * _LOG_2_TAIL
    series = _evaluate_polynomial(_EXP_EVEN, _EXP_ODD, remainder)
    power = np.int64((np.float64(shifted).view(np.int64) << 52) + _ONE_BITS)
    return float(series * power.view(np.float64))


@_strict_jit
def log(x: float) -> float:
    """Return the logarithm of a positive, finite `x`."""
    return _compute_log(x, x - 1.0)


@_strict_jit
def log1p(x: float) -> float:
    """Return log(1 + x), for finite `x` above -1."""
    return _compute_log(1.0 + x, x)


@_strict_jit
def _compute_log(x: float, x_minus_one: float) -> float:
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    remainder = (
        x_minus_one if exponent == 0 else np.int64(bits - (exponent << 52)).view(np.float64) - 1.0
    )
    ratio = remainder / (2.0 + remainder)
    series = _evaluate_polynomial(_ATANH_EVEN, _ATANH_ODD, ratio * ratio)
    return float(series * ratio + np.float64(np.int32(exponent)) * _LOG_2)


@_strict_jit
def _evaluate_polynomial(even: tuple[float, ...], odd: tuple[float, ...], x: float) -> float:
    """Apply Horner's rule to even and odd powers separately, so that the CPU can overlap them."""
    square, even_sum, odd_sum = x * x, even[0], odd[0]
    for coefficient in even[1:]:
        even_sum = even_sum * square + coefficient
    for coefficient in odd[1:]:
        odd_sum = odd_sum * square + coefficient
    return even_sum + odd_sum * x


@_strict_jit
def evaluate_softplus(x: float) -> tuple[float, float, float]:
    """Return log(1 + exp(x)) and its first two derivatives."""
    odds = exp(-abs(x))  # of the less likely outcome
    max_probability = 1 / (1 + odds)
    return (
        (x if x > 0 else 0.0) + log1p(odds),
        max_probability if x > 0 else odds * max_probability,
        odds * max_probability**2,
    )


@_strict_jit
def evaluate_log_gamma(x: float) -> tuple[float, float, float]:
    """Return log gamma and its first two derivatives, by Stirling's series at x + 8."""
    product, digamma, trigamma = 1.0, 0.0, 0.0
    for step in range(8):
        inverse = 1 / (x + step)
        product, digamma, trigamma = product * (x + step), digamma - inverse, trigamma + inverse**2
    shifted = x + 8
    log_shifted, inverse = log(shifted), 1 / shifted
    square = inverse * inverse
    value = (shifted - 0.5) * log_shifted - shifted + _HALF_LOG_TAU - log(product)
    return (
        value + inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))),
        digamma + log_shifted - inverse / 2 - square * (1 / 12 - square * (1 / 120 - square / 252)),
        trigamma + inverse + square * (0.5 + inverse * (1 / 6 - square * (1 / 30 - square / 42))),
    )
