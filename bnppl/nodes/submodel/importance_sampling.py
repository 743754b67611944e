"""An adaptive importance sampling correction to the Laplace evidence of a submodel.

Weakly identified parameters have curved or skewed posteriors. The random seed is the same for
every parent set, so scores are deterministic.
"""

import numpy as np
lazy from scipy.linalg import solve_triangular
lazy from scipy.special import gammaln

from bnppl.nodes.submodel.approximation import Mode
from bnppl.nodes.submodel.density import Density
from bnppl.utils.typing import Floats

_DRAW_COUNTS = (64, 400, 800, 1600)
_DEGREES_OF_FREEDOM = 5
_TARGET_ERROR = 0.05
_MAX_ERROR = 0.3  # above this, as with hundreds of random effects, Laplace is more accurate


def estimate_log_correction(density: Density, mode: Mode, adapted_count: int) -> float:
    """Return the log ratio of the integral over the free parameters of `mode` to Laplace's value.

    Only the last `adapted_count` have an adaptive heavy-tailed proposal. The random effects before
    them keep their conditional normal approximation.
    """
    size, rng = len(mode.factor), np.random.default_rng(0)
    if not size:
        return 0.0
    log_peak, mean, cholesky = (
        density.evaluate(mode.point)[0],
        np.zeros(adapted_count),
        np.eye(adapted_count),
    )
    for draw_count in _DRAW_COUNTS:
        normals = rng.standard_normal((draw_count // 2, size))
        normals[:, size - adapted_count :] /= np.sqrt(
            rng.chisquare(_DEGREES_OF_FREEDOM, (draw_count // 2, 1)) / _DEGREES_OF_FREEDOM
        )
        whitened = np.concatenate([normals, -normals])
        effects, adapted = whitened[:, : size - adapted_count], whitened[:, size - adapted_count :]
        log_proposal = (
            _compute_student_logpdf(adapted, cholesky) - np.square(effects).sum(axis=1) / 2
        )
        adapted[:] = mean + adapted @ cholesky.T
        points = np.tile(mode.point, (draw_count, 1))
        points[:, mode.free_mask] += solve_triangular(
            mode.factor, whitened.T, lower=True, trans="T"
        ).T
        values = np.array([density.evaluate(point)[0] for point in points])
        weights = np.nan_to_num(np.exp(values - log_peak - log_proposal), posinf=0.0)
        ratio, residuals = weights.mean(), weights / weights.mean()
        if draw_count == _DRAW_COUNTS[0]:
            # The normal density is a control variate, so a normal posterior gives zero variance.
            control = np.exp(-np.square(whitened).sum(axis=1) / 2 - log_proposal)
            ratio, residuals = ratio / control.mean(), residuals - control / control.mean()
        error = residuals.reshape(2, -1).mean(axis=0).std() / np.sqrt(draw_count / 2)
        if not error > _TARGET_ERROR / (2 if draw_count == _DRAW_COUNTS[0] else 1):
            break
        mean, cholesky = _adapt_proposal(adapted, weights, mean, cholesky)
    return float(np.log(ratio)) if error < _MAX_ERROR else 0.0


def _compute_student_logpdf(standardized: Floats, cholesky: Floats) -> Floats:
    """Return the log density of Student's t, without the normal's powers of 2 pi."""
    half_dimension = standardized.shape[1] / 2
    log_constant = (
        gammaln(_DEGREES_OF_FREEDOM / 2 + half_dimension)
        - gammaln(_DEGREES_OF_FREEDOM / 2)
        - half_dimension * np.log(_DEGREES_OF_FREEDOM / 2)
    )
    log_kernel = (_DEGREES_OF_FREEDOM / 2 + half_dimension) * np.log1p(
        np.square(standardized).sum(axis=1) / _DEGREES_OF_FREEDOM
    )
    return np.asarray(log_constant - log_kernel - np.log(cholesky.diagonal()).sum())


def _adapt_proposal(
    points: Floats, weights: Floats, mean: Floats, cholesky: Floats
) -> tuple[Floats, Floats]:
    """Move the proposal towards the weighted `points`, according to their effective sample size."""
    weights = weights / weights.sum()
    learning_rate = 1 / (1 + len(mean) * np.square(weights).sum())
    mean = mean + learning_rate * (weights @ points - mean)
    covariance = (weights * (points - mean).T) @ (points - mean)
    return mean, np.linalg.cholesky(
        learning_rate * covariance + (1 - learning_rate) * cholesky @ cholesky.T
    )
