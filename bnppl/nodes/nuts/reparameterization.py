"""Reparameterisation that makes a node's posterior approximately standard normal, for NUTS.

It is fitted to pilot draws from the Laplace approximation. The quality of the fit affects only the
sampler's efficiency, not its target.

Random effects are partially centred. For normal rows with precision `h` and remaining linear
predictor `m`, a group's effect given the random-effect SD `s` is normal with variance
`v = 1 / (h + 1 / s**2)` and mean `v * (weighted_mean - h * m)`. The coordinate is the effect
standardised by these, which suits both informative and empty groups (Papaspiliopoulos, Roberts
and Sköld 2007, Statistical Science 22, 59-73).
"""

from dataclasses import dataclass

import numpy as np

from bnppl.data.groups import compute_group_means
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.utils.typing import Floats

_ITERATIONS = 4


@dataclass(frozen=True, slots=True)
class GroupCoordinates:
    """`precision` and `weighted_mean` (precision-weighted) have dims (group, predictor). Each row
    of `column_means` is a group's mean of the design columns, then of coarser-group indicators."""

    precision: Floats
    weighted_mean: Floats
    column_means: Floats


@dataclass(frozen=True, slots=True)
class Coordinates:
    """`mean + cholesky @ point` is the coefficients, auxiliary parameters and unconstrained SDs."""

    mean: Floats
    cholesky: Floats
    softplus_scales: Floats
    groups: tuple[GroupCoordinates, ...]


def fit_coordinates(design: Design, pilot_draws: NodeDraws) -> Coordinates:
    """Standardise the draws of an approximate posterior."""
    variable, draw_count = (
        design.model_data.variables[pilot_draws.child],
        len(pilot_draws.coefficients),
    )
    # A second mode far above the first must not lie in the linear region of the softplus.
    median, upper_quantile = np.quantile(pilot_draws.group_sds, [0.5, 0.998], axis=0)
    softplus_scales = np.maximum(median, upper_quantile / 3) / 2
    ratios = pilot_draws.group_sds / softplus_scales
    unconstrained_sds = ratios + np.log(-np.expm1(-ratios))
    global_parameters = np.hstack(
        [
            pilot_draws.coefficients.reshape(draw_count, -1),
            pilot_draws.auxiliary_parameters,
            unconstrained_sds,
        ]
    )
    mean = global_parameters.mean(axis=0)
    cholesky = np.linalg.qr((global_parameters - mean) / np.sqrt(draw_count - 1), mode="r").T
    columns = design.matrix[
        [0, *get_column_indices(design, [*variable.covariates, *pilot_draws.parents])]
    ]
    linear_parameters = pilot_draws.coefficients
    groups: list[GroupCoordinates] = []
    for position, index in reversed(list(enumerate(variable.grouping_indices))):
        codes, effects = (
            design.model_data.groupings[index].codes,
            pilot_draws.random_effects[position],
        )
        column_means = compute_group_means(columns, codes).T
        precision, weighted_mean = _fit_group_moments(
            effects,
            pilot_draws.group_sds[:, position, None, None],
            column_means @ linear_parameters,
        )
        groups.insert(0, GroupCoordinates(precision, weighted_mean, column_means))
        if position:
            columns = np.vstack([columns, codes == np.arange(effects.shape[1])[:, None]])
            linear_parameters = np.concatenate([linear_parameters, effects], axis=1)
    return Coordinates(mean, cholesky, softplus_scales, tuple(groups))


def count_dimensions(coordinates: Coordinates) -> int:
    return len(coordinates.mean) + sum(group.weighted_mean.size for group in coordinates.groups)


def _fit_group_moments(
    effects: Floats, group_sds: Floats, offsets: Floats
) -> tuple[Floats, Floats]:
    """Fit the precision and weighted mean that give each group's coordinate mean 0, variance 1."""
    precision = np.maximum(1 / (effects + offsets).var(axis=0) - np.median(group_sds) ** -2, 0)
    for _ in range(_ITERATIONS):
        variance = 1 / (precision + group_sds**-2)
        weighted_mean = (effects + variance * precision * offsets).sum(axis=0) / variance.sum(
            axis=0
        )
        squares = np.square(effects - variance * (weighted_mean - precision * offsets))
        fitted = precision, weighted_mean
        precision = np.maximum(1 - (squares / group_sds**2).mean(axis=0), 0) / squares.mean(axis=0)
    return fitted
