"""Tests of each knock-out's effect on each gene, against strains that do not affect the gene."""

import numpy as np
lazy from scipy import special

from bnppl.perturbation.wild_type import WildType, compute_effect_range
from bnppl.utils.typing import Bools, Floats

# Degrees of freedom of the variance prior. Small, since a gene may be far noisier than the trend.
_PRIOR_DOF = 1.0
# Excluding strains from a gene that is merely noisy yields a false edge. Each gene is a chance for
# that, so the posterior odds required grow with their number.
_EXCLUSION_ODDS_PER_GENE = 10.0
_MAX_EFFECT_RATE = 0.1  # the estimate counts the values of very noisy genes as effects


def compute_t_statistics(
    values: Floats, knockout_mask: Bools, wild: WildType
) -> tuple[Floats, Floats]:
    """Return t statistics and their degrees of freedom, with dims (knocked-out gene, gene).

    One large effect would mask another, so outlying strains are excluded from the reference.
    Only strong outliers are excluded: trimming a gene that is merely noisy causes false positives.
    """
    causes = np.flatnonzero(knockout_mask.any(axis=0))
    strains = np.column_stack([~knockout_mask.any(axis=1), knockout_mask[:, causes]]).T * 1.0
    replicates = strains.sum(axis=1, keepdims=True)
    means = strains @ (values - wild.level) / np.maximum(replicates, 1)
    row_counts = replicates * (np.append(-1, causes)[:, None] != np.arange(values.shape[1]))
    within = np.square(values - wild.level - strains.T @ means).sum(axis=0, where=~knockout_mask)
    squares = within + _PRIOR_DOF * wild.trend_variance
    rate = min(wild.effect_rate, _MAX_EFFECT_RATE)
    effect_penalty = np.log(compute_effect_range(values, wild.noise) * (1 - rate) / rate)
    dof = np.maximum(row_counts - 1, 0).sum(axis=0) + _PRIOR_DOF - 1

    null_weights = row_counts * _select_null_strains(
        means, row_counts, squares, dof, effect_penalty
    )
    # Each strain is excluded from the reference of its test.
    strain_count, weight, total, sum_squares = (
        (array.sum(axis=0) - array)[1:]
        for array in (null_weights > 0, null_weights, null_weights * means, null_weights * means**2)
    )
    has_reference, weight = weight > 0, np.maximum(weight, 1)
    level = total / weight
    variance = (squares + np.maximum(sum_squares - total * level, 0)) / (dof + strain_count)
    errors = np.sqrt(variance * (1 / replicates[1:] + 1 / weight))
    return has_reference * (means[1:] - level) / errors, dof + strain_count


def _select_null_strains(
    means: Floats, row_counts: Floats, squares: Floats, dof: Floats, effect_penalty: Floats
) -> Bools:
    """Mark as many strains, the nearest first, as each gene's marginal likelihood allows."""
    distances = np.abs(means) * np.sqrt(row_counts)
    distances[0] = -1  # the wild type
    order = np.argsort(distances, axis=0, kind="stable")
    means, row_counts = (np.take_along_axis(array, order, axis=0) for array in (means, row_counts))
    strain_count, weight, total, sum_squares = (
        array.cumsum(axis=0)
        for array in (row_counts > 0, row_counts, row_counts * means, row_counts * means**2)
    )
    weight, half_dof = np.maximum(weight, 1), (dof + strain_count) / 2
    evidence = (
        special.gammaln(half_dof)
        - half_dof * np.log(squares + np.maximum(sum_squares - total**2 / weight, 0))
        + (np.log(np.maximum(row_counts, 1)).cumsum(axis=0) - np.log(weight)) / 2
        + strain_count * (effect_penalty - np.log(np.pi) / 2)
    )
    evidence[strain_count < np.minimum(1 if row_counts[0].any() else 2, strain_count[-1])] = -np.inf
    is_plausible = evidence >= evidence.max(axis=0) - np.log(
        _EXCLUSION_ODDS_PER_GENE * means.shape[1]
    )
    last = len(order) - 1 - is_plausible[::-1].argmax(axis=0)
    return np.asarray(order.argsort(axis=0) <= last)
