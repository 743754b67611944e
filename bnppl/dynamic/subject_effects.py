"""Each subject's random effect on each variable, predicted from its other variables.

Subject effects are correlated, if only because initial values depend on their sums. If each node is
fitted alone, another variable's lag is a proxy for the node's effect, and a false edge becomes more
probable with every subject. With the predicted effect as a covariate, a node's regression is one
factor of the joint likelihood of all nodes, and the proxy is not needed.
"""

import numpy as np
import pandas as pd

from bnppl.dynamic.gap_covariates import compute_gap_covariates
from bnppl.dynamic.lags import PanelSpec, format_initial_name, has_enough_subjects
from bnppl.dynamic.panel_var import (
    PanelStatistics,
    PanelVarFit,
    compute_panel_statistics,
    compute_residual_means,
    fit_panel_var,
)
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.utils.typing import Floats

_MAX_TERMS = 200


def predict_subject_effects(
    design: Design, panel_spec: PanelSpec, times: pd.Series
) -> dict[str, tuple[str, Floats]]:
    """Map a new column name for each term of each time-varying node to that node and the values."""
    model_data = design.model_data
    index_by_name = {variable.name: index for index, variable in enumerate(model_data.variables)}
    blocks = {
        name: get_column_indices(design, [index_by_name[name]]) for name in panel_spec.varying
    }
    responses = np.concatenate(list(blocks.values()))
    initial_count = (
        sum(format_initial_name(name, 1) in index_by_name for name in panel_spec.varying)
        * panel_spec.lag_count
    )
    subjects = next(g for g in model_data.groupings if g.name == panel_spec.subject)
    is_complete = ~np.isnan(design.matrix).any(axis=0)
    subject_ids, codes = np.unique(subjects.codes[is_complete], return_inverse=True)
    too_large = len(design.matrix) - len(responses) > _MAX_TERMS
    if (
        too_large
        or len(subject_ids) == len(codes)
        or not has_enough_subjects(len(subject_ids), max(initial_count, len(blocks)))
    ):
        return {}
    gap_terms, terms = (
        compute_gap_covariates(design, panel_spec, times),
        design.matrix[:, is_complete],
    )
    predictors = np.vstack([gap_terms[:, is_complete], np.delete(terms, [0, *responses], axis=0)])
    panel = compute_panel_statistics(terms[responses], predictors, codes)
    fit, values = fit_panel_var(panel), np.zeros((len(design.matrix), len(subjects.labels)))
    from_gaps = fit.slopes[:, : len(gap_terms)] @ panel.means[len(responses) :][: len(gap_terms)]
    values[np.ix_(responses, subject_ids)] = from_gaps + (
        _predict_residual_means(panel, fit) if len(blocks) > 1 else 0
    )
    return {
        f"{name}[tendency{f' {number}' * (len(block) > 1)}]": (name, values[term, subjects.codes])
        for name, block in blocks.items()
        for number, term in enumerate(block, start=1)
        if np.ptp(values[term]) > 0
    }


def _predict_residual_means(panel: PanelStatistics, fit: PanelVarFit) -> Floats:
    """Return the part of each mean residual that the other responses predict."""
    # An innovation in one response shifts the others along its column of `directions`. The mean
    # residuals, minus the best estimate of such innovations, are independent of its noise.
    directions = fit.noise_cov / fit.noise_cov.diagonal()
    means = compute_residual_means(panel, fit.slopes)
    for size in panel.unique_sizes:
        weights = np.linalg.solve(fit.effect_cov + fit.noise_cov / size, directions)
        weights /= (weights * directions).sum(axis=0)
        means[:, panel.sizes == size] -= weights.T @ means[:, panel.sizes == size]
    return means
