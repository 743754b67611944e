"""Covariates for a subject's random effects, from the values after gaps in its series.

These values are conditioned on, like initial values. They depend on the random effects, and a model
that ignores this mistakes heterogeneity for dynamics. The prediction residual across a gap depends
on the random effects, and is independent of the innovations of the modelled rows.
"""

import numpy as np
import pandas as pd

from bnppl.data.groups import compute_group_means
from bnppl.data.matrix import compute_scales
from bnppl.dynamic.lags import PanelSpec, has_enough_subjects
from bnppl.dynamic.panel_var import compute_panel_statistics, fit_panel_var
from bnppl.dynamic.time_index import compute_elapsed_steps
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.utils.typing import Bools, Floats, Ints

_PSEUDOCOUNT = 2  # residuals of 0, which shrink the mean of a subject with few gaps


def compute_gap_covariates(design: Design, panel_spec: PanelSpec, times: pd.Series) -> Floats:
    """Return by row the subject's mean gap residual of each lagged term; none if gaps are few."""
    model_data = design.model_data
    subjects = next(g.codes for g in model_data.groupings if g.name == panel_spec.subject)
    index_by_name = {variable.name: index for index, variable in enumerate(model_data.variables)}
    varying = [index_by_name[name] for name in (*panel_spec.varying, *panel_spec.lagged_nodes)]
    steps, is_first = (
        compute_elapsed_steps(times, panel_spec.step),
        np.diff(subjects, prepend=-1) != 0,
    )
    restarts = np.flatnonzero(~is_first & (steps != 1))
    width = len(get_column_indices(design, varying)) // (panel_spec.lag_count + 1)
    is_start = is_first | (steps != 1)
    has_pairs = (~is_start & ~np.isnan(design.matrix).any(axis=0)).any()
    if not has_pairs or not has_enough_subjects(
        len(np.unique(subjects[restarts])), width * panel_spec.lag_count
    ):
        return np.empty((0, len(subjects)))

    # Current and lagged values need the same units and origin.
    scalings = [design.standardizations[index] for index in varying]
    term_scales = np.concatenate(
        [np.full(len(scaling.center), scaling.scale) for scaling in scalings]
    )
    values = design.matrix[get_column_indices(design, varying)].T * term_scales
    values += np.concatenate([scaling.center for scaling in scalings])
    values -= np.tile(np.nanmean(values[:, :width], axis=0), panel_spec.lag_count + 1)
    current, lag_values = values[:, :width], values[:, width:]
    other_indices = [
        i
        for name, i in index_by_name.items()
        if i not in varying and name not in panel_spec.predicted_effect_columns
    ]
    covariates = design.matrix[get_column_indices(design, other_indices)].T

    slopes = _estimate_lag_slopes(current, lag_values, covariates, is_start)
    current = np.where(np.isnan(current), lag_values @ slopes, current)
    previous = np.hstack([current, lag_values[:, : lag_values.shape[1] - width]])[restarts - 1]
    companion = np.hstack([slopes, np.eye(len(slopes), len(slopes) - width)])
    companion /= max(np.abs(np.linalg.eigvals(companion)).max(), 1)
    residuals, gap_lengths = (
        lag_values[restarts],
        np.maximum(steps[restarts].round().astype(np.int64) - 1, 1),
    )
    for length in np.unique(gap_lengths):
        residuals[gap_lengths == length] -= previous[
            gap_lengths == length
        ] @ np.linalg.matrix_power(companion, length)
    # Regress out the covariates, so that the residuals do not absorb a treatment effect.
    regressors = np.column_stack([np.ones(len(restarts)), covariates[restarts]])
    residuals -= regressors @ np.linalg.lstsq(regressors, residuals)[0]
    return _compute_shrunk_means(residuals, subjects[restarts], subjects)


def _estimate_lag_slopes(
    current: Floats, lag_values: Floats, covariates: Floats, is_start: Bools
) -> Floats:
    """Fit each contiguous segment as a separate subject, which is inefficient but unbiased."""
    segments, is_complete = is_start.cumsum() - 1, ~np.isnan(current).any(axis=1)
    terms = np.hstack([lag_values, lag_values[is_start][segments], covariates])[is_complete]
    panel = compute_panel_statistics(
        current[is_complete].T, terms.T, np.unique(segments[is_complete], return_inverse=True)[1]
    )
    slopes = fit_panel_var(panel).slopes.T[: lag_values.shape[1]]
    return np.asarray(
        slopes
        * compute_scales(current[is_complete])
        / compute_scales(lag_values[is_complete])[:, None]
    )


def _compute_shrunk_means(residuals: Floats, residual_subjects: Ints, subjects: Ints) -> Floats:
    prior_subjects = np.arange(subjects.max() + 1).repeat(_PSEUDOCOUNT)
    padded = np.vstack([residuals, np.zeros((len(prior_subjects), residuals.shape[1]))])
    return compute_group_means(padded.T, np.append(residual_subjects, prior_subjects))[:, subjects]
