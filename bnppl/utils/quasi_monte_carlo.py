"""Randomized quasi-Monte Carlo variates, which reduce the variance of averages."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from scipy.stats import qmc

from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints

_AXIS_COUNT, _BITS = 64, 30
_MAX_INVERSION_MEAN = 200.0


def _generate_points(point_count: int, axis_count: int, rng: np.random.Generator) -> Ints:
    """Return integer Sobol points with dims (axis, point). Axes past `_AXIS_COUNT` are random."""
    digits = _compute_sobol_digits((point_count - 1).bit_length())[:axis_count, :point_count]
    return np.vstack([digits, rng.integers(2**_BITS, size=(axis_count - len(digits), point_count))])


def _apply_digital_shift(digits: Ints, shifts: Ints) -> Floats:
    """Apply a random digital shift, which makes each point uniform and keeps low discrepancy."""
    return np.asarray(((digits ^ shifts) + 0.5) / 2**_BITS)


def draw_balanced_normal(rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Return antithetic, moment-matched standard normal variates with dims (axis, draw)."""
    axis_count, draw_count = shape
    half = ndtri(
        _apply_digital_shift(
            _generate_points(draw_count // 2, axis_count, rng),
            rng.integers(2**_BITS, size=(axis_count, 1)),
        )
    )
    if half.shape[1] > 8 * axis_count:
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    unpaired = rng.standard_normal((axis_count, draw_count % 2))
    return rng.permutation(np.hstack([half, -half, unpaired]), axis=1)


def _delegate_to_pseudorandom(method_name: str) -> Callable[..., Any]:
    """Each call gets a new stream, because a rejection sampler consumes a variable amount of it."""

    def draw_variates(self: SobolGenerator, *arguments: Any, **options: Any) -> Any:
        return getattr(self.rng.spawn(1)[0], method_name)(*arguments, **options)

    return draw_variates


@dataclass(slots=True, eq=False)
class SobolGenerator:
    """The methods of `numpy.random.Generator` that families use, for dims (draw, row, ...).

    Rows cycle through the points, and each call consumes new axes. Two generators with one seed
    stay synchronized whatever their parameters, as common random numbers require.
    """

    digits: Ints  # (axis, point)
    shifts: Ints  # (axis, draw), or (axis, 1) if all draws share their points
    rng: np.random.Generator  # for pseudorandom variates, and for calls after the last axis

    # These distributions have no fast quantile function, so their variates are pseudorandom.
    beta = _delegate_to_pseudorandom("beta")
    binomial = _delegate_to_pseudorandom("binomial")
    gamma = _delegate_to_pseudorandom("gamma")
    standard_t = _delegate_to_pseudorandom("standard_t")
    integers = _delegate_to_pseudorandom("integers")  # seeds of PyMC distributions

    def copy_with_seed(self, seed: int) -> SobolGenerator:
        """Return a generator that continues from the current points without consuming them."""
        return SobolGenerator(self.digits, self.shifts, np.random.default_rng(seed))

    def _draw_by_inversion(
        self, size: tuple[int, ...], quantile: Callable[[Floats], Floats] = np.asarray
    ) -> Floats:
        axis_count, point_count = math.prod(size[2:]), self.digits.shape[1]
        if len(size) < 2 or size[1] % point_count or self.shifts.shape[1] not in (1, size[0]):
            raise ValueError(
                f"size is {size}. Expected (draw, row, ...) for {self.shifts.shape[1]} draws, with "
                f"a multiple of {point_count} rows."
            )
        if axis_count > len(self.digits):
            return quantile(self.rng.random(size))
        values = quantile(
            _apply_digital_shift(self.digits[:axis_count].T, self.shifts[:axis_count].T[:, None])
        )
        self.digits, self.shifts = self.digits[axis_count:], self.shifts[axis_count:]
        tiled_shape = (size[0], size[1] // point_count, point_count, axis_count)
        return np.broadcast_to(values[:, None], tiled_shape).copy().reshape(size)

    def random(self, size: tuple[int, ...]) -> Floats:
        return self._draw_by_inversion(size)

    def standard_normal(self, size: tuple[int, ...]) -> Floats:
        return self._draw_by_inversion(size, ndtri)

    def logistic(self, *, size: tuple[int, ...]) -> Floats:
        return self._draw_by_inversion(size, lambda u: np.log(u / (1 - u)))

    def gumbel(self, *, size: tuple[int, ...]) -> Floats:
        return self._draw_by_inversion(size, lambda u: -np.log(-np.log(u)))

    def weibull(self, a: Floats, size: tuple[int, ...]) -> Floats:
        return np.asarray(self._draw_by_inversion(size, lambda u: -np.log1p(-u)) ** (1 / a))

    def poisson(self, lam: Floats) -> Ints:
        means, uniforms = lam.flatten(), self._draw_by_inversion(lam.shape).ravel()
        counts = _compute_poisson_quantiles(means, uniforms)
        # The Cornish-Fisher expansion, whose error is far below 1 for these means.
        large = np.flatnonzero(means > _MAX_INVERSION_MEAN)
        means, z_scores = means[large], ndtri(uniforms[large])
        counts[large] = means + np.sqrt(means) * z_scores + (z_scores**2 - 1) / 6 + 0.5
        return counts.reshape(lam.shape)


def create_sobol_generator(seed: int, point_count: int, draw_count: int = 1) -> SobolGenerator:
    """Create `point_count` points for each of `draw_count` draws, or one set for all draws."""
    rng = np.random.default_rng(seed)
    digits = _generate_points(point_count, _AXIS_COUNT, rng)
    return SobolGenerator(digits, rng.integers(2**_BITS, size=(_AXIS_COUNT, draw_count)), rng)


@cache
def _compute_sobol_digits(power: int) -> Ints:
    points = qmc.Sobol(_AXIS_COUNT, scramble=False, bits=_BITS).random_base2(power)
    return np.ascontiguousarray(points.T * 2**_BITS, dtype=np.int64)


@jit
def _compute_poisson_quantiles(means: Floats, uniforms: Floats) -> Ints:
    counts = np.empty(means.size, np.int64)
    for i in range(means.size):
        count = 0
        mass = cumulative = math.exp(-means[i])
        while cumulative < uniforms[i] and means[i] <= _MAX_INVERSION_MEAN:
            count += 1
            mass *= means[i] / count
            cumulative += mass
        counts[i] = count
    return counts
