"""Normal scores, and the penalised spline basis of one numeric column."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bnppl.utils.typing import Floats, Ints

SMOOTHNESS_LEVELS = (3, 3, 4)
"""The number of basis functions that each successive level of roughness adds."""

_KNOT_PROBABILITIES = np.concatenate([[0], ndtr(np.linspace(-2.2, 2.2, 23)), [1]])
_MIN_EIGENVALUE = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class SplineBasis:
    """Piecewise linear functions, given by their `values` at `knots`, with dims (knot, function).

    They are constant outside the knots.
    """

    knots: Floats
    values: Floats

    def evaluate(self, x: Floats) -> Floats:
        """Return the functions along a new last axis."""
        upper, weights = self._locate(x)
        return np.asarray((1 - weights) * self.values[upper - 1] + weights * self.values[upper])

    def evaluate_curves(self, x: Floats, coefficients: Floats) -> Floats:
        """Return `evaluate(x) @ coefficients` for `x` with dims (draw, row), in less time."""
        (upper, weights), curves = self._locate(x), self.values @ coefficients
        upper = upper + len(self.knots) * np.arange(len(curves))[:, None]
        curves = curves.reshape(-1, curves.shape[2])
        lower_values = curves.take(upper - 1, axis=0)
        return np.asarray(lower_values + weights * (curves.take(upper, axis=0) - lower_values))

    def _locate(self, x: Floats) -> tuple[Ints, Floats]:
        """Return the index of the knot above each value, and that knot's interpolation weight."""
        upper = np.searchsorted(self.knots, x).clip(1, len(self.knots) - 1)
        lower_knots = self.knots[upper - 1]
        weights = ((x - lower_knots) / (self.knots[upper] - lower_knots)).clip(0, 1)[..., None]
        return upper, weights


def compute_normal_scores(x: Floats, sample: Floats) -> Floats:
    """Return the standard normal quantiles at the mid-ranks of `x` in `sample`. NaN stays NaN."""
    ordered = np.sort(sample[~np.isnan(sample)])
    rank_sums = np.searchsorted(ordered, x) + np.searchsorted(ordered, x, side="right")
    probabilities = rank_sums.clip(1, 2 * len(ordered) - 1) / (2 * len(ordered))
    return np.where(np.isnan(x), np.nan, ndtri(probabilities))


def build_spline_basis(sample: Floats) -> SplineBasis:
    """Return the leading eigenfunctions of a spline whose slope is a random walk.

    The walk runs on the normal scores, so that skewness and outliers do not attract the functions.
    In `sample` they are orthogonal to each other and to a straight line. The first has variance 1,
    and rougher ones have less, so independent priors of one scale penalise roughness.
    """
    sample = sample[~np.isnan(sample)]
    knots = np.unique(np.quantile(sample, _KNOT_PROBABILITIES, method="inverted_cdf"))
    if len(knots) < 3:
        return SplineBasis(np.array([0.0, 1.0]), np.empty((2, 0)))
    hats = SplineBasis(knots, np.eye(len(knots))).evaluate(sample)
    gram, scores = hats.T @ hats / len(sample), compute_normal_scores(knots, sample)
    hinges = np.maximum(scores[:, None] - scores[1:-1], 0) * np.sqrt(gram.sum(axis=0)[1:-1])
    features = np.column_stack([scores, hinges])
    line = np.column_stack([np.ones(len(knots)), (knots - sample.mean()) / sample.std()])
    features -= line @ np.linalg.solve(line.T @ gram @ line, line.T @ gram @ features)
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ gram @ features)
    order = np.flatnonzero(eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1])[::-1]
    order = order[: sum(SMOOTHNESS_LEVELS)]
    functions = features @ eigenvectors[:, order] / (eigenvalues[order] * eigenvalues[-1]) ** 0.25
    return SplineBasis(knots, functions * np.where(functions[-1] < 0, -1, 1))
