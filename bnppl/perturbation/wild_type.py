"""Estimation of each gene's wild-type level and noise, from a screen that includes effects."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy import special, stats

from bnppl.utils.typing import Bools, Floats

_EM_STEPS = 20
_MIN_DOF = 3
_MAD_TO_SD = 1.4826
# Bounds on the degrees of freedom of the prior that shrinks each gene's variance to the trend.
_PRIOR_DOF_BOUNDS = (1.0, 10.0)
_POWER_SD = 0.5
_BACKGROUND_FRACTION = 0.02  # of the highest level: below this, noise is background
_MAX_TREND_GENES = 300
_MIN_NOISE = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class WildType:
    """Each gene's level, its effective row count, its noise SD, and the variance trend there."""

    level: Floats
    row_counts: Floats
    noise: Floats
    trend_variance: Floats
    effect_rate: float  # the proportion of values that are effects


def estimate_wild_type(values: Floats, knockout_mask: Bools) -> WildType:
    """Fit a mixture of null values and effects by EM. Both arguments have dims (row, gene).

    Most knock-outs do not affect most genes, so the screen serves as a control. Sample means and
    standard deviations would be biased by the effects.
    """
    intact, is_control = ~knockout_mask, ~knockout_mask.any(axis=1)
    min_variance = (_MIN_NOISE * (np.ptp(values) or 1.0)) ** 2
    level, robust_variance = _initialize_moments(values, knockout_mask)
    variance = _fit_variance_trend(robust_variance + min_variance, level)
    effect_rate = 0.1
    for _ in range(_EM_STEPS):
        effect_range = compute_effect_range(values, np.sqrt(variance))
        log_density = -((values - level) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
        null_weights = special.expit(
            log_density + np.log(effect_range * (1 - effect_rate) / effect_rate)
        )
        null_weights[is_control] = 1
        null_weights *= intact
        mixture_mask = intact & ~is_control[:, None]
        effect_rate = min(
            ((1 - null_weights[mixture_mask]).sum() + 1) / (mixture_mask.sum() + 10), 0.5
        )
        row_counts = np.maximum(null_weights.sum(axis=0), 1e-9)
        level = level + (null_weights * (values - level)).sum(axis=0) / row_counts
        squares, dof = (
            (null_weights * (values - level) ** 2).sum(axis=0),
            np.maximum(row_counts - 1, 1),
        )
        # The median of a sample variance is below its mean, by Wilson and Hilferty's factor.
        gene_variance = squares / dof / (1 - 2 / (9 * dof)) ** 3 + min_variance
        trend = _fit_variance_trend(gene_variance, level)
        prior_dof = _estimate_prior_dof(np.log(gene_variance / trend), dof)
        variance = np.maximum((squares + prior_dof * trend) / (dof + prior_dof), min_variance)
    return WildType(level, np.maximum(row_counts, 1), np.sqrt(variance), trend, effect_rate)


def compute_effect_range(values: Floats, noise: Floats) -> Floats:
    """Return the width of the uniform effect distribution: the gene's range, or at least 10 SD."""
    return np.asarray(np.maximum(np.ptp(values, axis=0), 10 * noise))


def _initialize_moments(values: Floats, knockout_mask: Bools) -> tuple[Floats, Floats]:
    """Return each gene's initial level and variance, from wild types and replicates if enough."""
    frame = pd.DataFrame(np.where(knockout_mask, np.nan, values))
    is_control = ~knockout_mask.any(axis=1)
    level = (frame[is_control] if is_control.any() else frame).median()
    robust_variance = (_MAD_TO_SD * (frame - level).abs().median()) ** 2
    strains = frame.groupby(np.where(is_control, -1, knockout_mask.argmax(axis=1)))
    dof = (strains.count() - 1).clip(lower=0).sum()
    within = ((frame - strains.transform("mean")) ** 2).sum() / dof
    return level.to_numpy(), np.asarray(np.where(dof >= _MIN_DOF, within, robust_variance))


def _estimate_prior_dof(log_ratios: Floats, dof: Floats) -> float:
    """Shrink less if variances differ from the trend by more than sampling error (Smyth 2004)."""
    residual_variance = _compute_robust_variance(log_ratios)
    sampling_variance = special.polygamma(1, np.median(dof) / 2) * (
        1 + 4 / np.sqrt(len(log_ratios))
    )
    return float(np.clip(2 / max(residual_variance - sampling_variance, 1e-9), *_PRIOR_DOF_BOUNDS))


def _fit_variance_trend(variances: Floats, levels: Floats) -> Floats:
    """Return the expected variance at each gene's level, as a power of that level.

    The power is 0 for additive noise and 2 for multiplicative, so it is shrunk towards 1.
    Levels that are log ratios, and so have both signs, get a constant trend.
    """
    log_variances = np.log(variances)
    if levels.min() <= -_BACKGROUND_FRACTION * levels.max() or not np.ptp(levels):
        return np.full(len(log_variances), np.exp(np.median(log_variances)))
    log_levels = np.log(np.maximum(levels, 0) + _BACKGROUND_FRACTION * levels.max())
    sample = np.argsort(log_levels)[:: 1 + len(log_levels) // _MAX_TREND_GENES]
    x, y = log_levels[sample], log_variances[sample]
    power = stats.theilslopes(y, x).slope if np.ptp(x) else 0.0
    residual_variance = _compute_robust_variance(log_variances - power * log_levels) + 1e-12
    precision = len(log_levels) * log_levels.var() / residual_variance
    power = (power * precision + 1 / _POWER_SD**2) / (precision + 1 / _POWER_SD**2)
    return np.asarray(np.exp(power * log_levels + np.median(log_variances - power * log_levels)))


def _compute_robust_variance(values: Floats) -> float:
    return float(_MAD_TO_SD * stats.median_abs_deviation(values)) ** 2
