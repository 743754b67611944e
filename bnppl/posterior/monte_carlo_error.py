"""Simulate intervention arms until the Monte Carlo error is small relative to the posterior.

Simulation errors are independent between draws, while the true means vary smoothly with the
parameters. So a regression of the means on the parameters removes most of the error.

References
----------
Strong, Oakley and Brennan (2014), Medical Decision Making 34, 311-326.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.model import Model
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.model_data import Variable
from bnppl.posterior.ancestral_sampling import CELLS_PER_BATCH
from bnppl.posterior.g_computation import (
    InterventionPlan,
    build_intervention_plan,
    compute_arm_means,
    has_ratio_measures,
)
from bnppl.posterior.result_readers import get_soft_intervention_indices
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, Ints

_MIN_POINTS, _MAX_POINTS = 32, 4096
_ERROR_TOLERANCE = 0.15  # relative to the posterior dispersion; widens an interval by 1%
_DRAWS_PER_PARAMETER = 4
_MAX_BATCH_DRAWS, _MIN_ROW_BATCHES = 1024, 100


@dataclass(frozen=True, slots=True, eq=False)
class DrawSubset:
    """Draws with the same ancestral subgraph of the outcome, and their indices among all draws."""

    nodes: list[NodeDraws]
    draw_indices: Ints


def estimate_arm_means(
    model: Model,
    subsets: Sequence[DrawSubset],
    treatment: int,
    treatment_values: Sequence[float],
    rng: np.random.Generator,
    progressbar: bool,
) -> tuple[Floats, float]:
    """Return means with dims (draw, arm, level), and their error over the posterior dispersion.

    The last arm is the population without intervention.
    """
    design, draw_count = model.design, sum(len(subset.draw_indices) for subset in subsets)
    plans = [
        build_intervention_plan(design.model_data, subset.nodes, treatment) for subset in subsets
    ]

    def run_task(task: tuple[int, tuple[DrawSubset, InterventionPlan, int]]) -> Floats:
        task_index, (batch, plan, seed) = task
        rows = row_order.take(
            task_index * point_count + np.arange(point_count**plan.is_stochastic), mode="wrap"
        )
        with np.errstate(all="ignore"):
            return compute_arm_means(
                design,
                batch.nodes,
                plan,
                treatment_values,
                get_soft_intervention_indices(model),
                rows,
                seed,
            )

    point_count, row_order = _MIN_POINTS, rng.permutation(design.model_data.row_count)
    if any(plan.uses_data_rows for plan in plans):
        # The draws of a batch share their rows, so the batches must use each row many times.
        point_count = min(max(point_count, 1 << (len(row_order) // 32).bit_length()), _MAX_POINTS)
    while True:
        tasks = [
            (batch, plan, int(seed))
            for subset, plan in zip(subsets, plans, strict=True)
            for batch in _split_batches(subset, plan, point_count, draw_count)
            for seed in rng.integers(2**62, size=2)
        ]
        results = []
        with create_progress_bar("Simulating", len(tasks), show=progressbar) as bar:
            for result in map_parallel(run_task, enumerate(tasks)):
                results.append(result)
                bar.update()
        replicates = np.empty((2, draw_count, *results[0].shape[1:]))
        for task_index, ((batch, _, _), result) in enumerate(zip(tasks, results, strict=True)):
            replicates[task_index % 2, batch.draw_indices] = result
        means, error = _combine_replicates(
            replicates, subsets, design.model_data.variables[plans[0].target]
        )
        if error <= _ERROR_TOLERANCE or point_count == _MAX_POINTS:
            return means, error
        # Quasi-Monte Carlo error decreases faster than 1 / sqrt(point_count).
        doublings = math.ceil(1.5 * math.log2(error / _ERROR_TOLERANCE))
        point_count = min(point_count << doublings, _MAX_POINTS)


def _split_batches(
    subset: DrawSubset, plan: InterventionPlan, point_count: int, draw_count: int
) -> list[DrawSubset]:
    batch_size = min(
        CELLS_PER_BATCH // (plan.state_count * point_count**plan.is_stochastic), _MAX_BATCH_DRAWS
    )
    if plan.uses_data_rows:
        batch_size = min(batch_size, draw_count // _MIN_ROW_BATCHES)
    parts = [
        slice(start, start + max(batch_size, 1))
        for start in range(0, len(subset.draw_indices), max(batch_size, 1))
    ]
    return [
        DrawSubset([node[part] for node in subset.nodes], subset.draw_indices[part])
        for part in parts
    ]


def _combine_replicates(
    replicates: Floats, subsets: Sequence[DrawSubset], outcome: Variable
) -> tuple[Floats, float]:
    """Combine two replicate simulations. Return the means and their relative Monte Carlo error."""
    means, is_finite = replicates.mean(axis=0), np.isfinite(replicates).all(axis=(0, 2, 3))
    if is_finite.sum() < 2:
        return means, 0.0
    with np.errstate(all="ignore"):
        errors = np.abs(_compute_contrasts(replicates[0] - replicates[1])) / 2
        if (
            error := _compute_relative_error(errors[is_finite], means[is_finite])
        ) <= _ERROR_TOLERANCE:
            return means, error
        for subset in subsets:
            if smoothed := _reduce_error(replicates[:, subset.draw_indices], subset.nodes, outcome):
                means[subset.draw_indices] = smoothed[0]
                errors[subset.draw_indices] *= smoothed[1][:, None]
    return means, _compute_relative_error(errors[is_finite], means[is_finite])


def _compute_contrasts(means: Floats) -> Floats:
    """Return the first arm, and each other arm minus the first."""
    return np.hstack([means[:, :1], means[:, 1:] - means[:, :1]])


def _compute_relative_error(errors: Floats, means: Floats) -> float:
    """Return the maximum over contrasts of the error divided by the posterior dispersion."""
    contrasts = _compute_contrasts(means)
    dispersion = np.abs(contrasts - np.median(contrasts, axis=0)).mean(axis=0)
    floor = 1e-9 * np.abs(means).mean() + 1e-300  # ignores rounding error
    return float((errors.mean(axis=0) / np.maximum(dispersion, floor)).max())


def _reduce_error(
    replicates: Floats, nodes: Sequence[NodeDraws], outcome: Variable
) -> tuple[Floats, Floats] | None:
    """Regress two replicate simulations on the parameters, or return None if that is not possible.

    Return the means, and the ratio of each contrast's new error to its original error.
    """
    draw_count, means, use_log_scale = (
        replicates.shape[1],
        replicates.mean(axis=0),
        has_ratio_measures(outcome),
    )
    parts = [
        *(n.coefficients.reshape(draw_count, -1), n.auxiliary_parameters, n.group_sds)
        for n in nodes
    ]
    terms = np.hstack([np.ones((draw_count, 1)), *parts])
    if use_log_scale:
        # Jackknife correction, since simulation error biases a logarithm downwards.
        replicates = np.log(replicates)
        means = 2 * np.log(means) - replicates.mean(axis=0)
    if draw_count < _DRAWS_PER_PARAMETER * terms.shape[1] or not np.isfinite(replicates).all():
        return None
    basis, contrasts = np.linalg.qr(terms).Q, _compute_contrasts(means)
    error_ratios = np.ones(contrasts.shape[1])
    for index, error in enumerate(
        np.abs(_compute_contrasts(replicates[0] - replicates[1])).mean(axis=(0, 2)) / 2
    ):
        if error:
            centred = contrasts[:, index] - contrasts[:, index].mean(axis=0)
            # The square of the linear fit models the skewness.
            extended_basis = np.linalg.qr(
                np.hstack([basis, np.square(basis @ (basis.T @ centred))])
            ).Q
            residuals, dof_fraction = (
                centred - extended_basis @ (extended_basis.T @ centred),
                1 - extended_basis.shape[1] / draw_count,
            )
            # Shrink residuals by the fraction of their variance that is Monte Carlo error.
            shrinkage = min(dof_fraction * (error / np.abs(residuals).mean()) ** 2, 1.0)
            contrasts[:, index] -= shrinkage * residuals
            error_ratios[index] = np.sqrt(1 - shrinkage * dof_fraction)
    contrasts[:, 1:] += contrasts[:, :1]
    means = np.exp(contrasts) if use_log_scale else contrasts
    if means.shape[2] > 1:
        means /= means.sum(axis=2, keepdims=True)
    return None if outcome.column.levels and means.max() > 1 else (means, error_ratios)
