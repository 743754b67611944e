"""Granger's test in the linear panel model, whose subject random effects are all correlated.

A child's regression treats its predicted random effect as known, and rejects up to twice as often.
Each contiguous segment of a series counts as a subject, with its own initial values. Covariates for
gaps depend on estimated slopes, whose error a likelihood ratio ignores: 9% rejections at 5%.
"""

from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np

from bnppl.dynamic.lags import format_initial_name, has_enough_subjects
from bnppl.dynamic.model import Model
from bnppl.dynamic.panel_var import (
    PanelStatistics,
    PanelVarFit,
    compute_likelihood_ratio,
    compute_panel_statistics,
    fit_panel_var,
)
from bnppl.dynamic.time_index import compute_elapsed_steps
from bnppl.nodes.design_matrix import get_column_indices

type PanelTest = Callable[[int, Collection[int], set[int], set[int]], tuple[float, int] | None]
"""Maps a child, the time-varying nodes, the base parents and the tested parents to a likelihood
ratio and its degrees of freedom, or to None without subject effects or with too few subjects."""


def build_panel_test(model: Model) -> PanelTest:
    design, panel_spec = model.design, model.panel_spec
    variables = design.model_data.variables
    index_by_name = {variable.name: index for index, variable in enumerate(variables)}
    matches = [
        (i, g) for i, g in enumerate(design.model_data.groupings) if g.name == panel_spec.subject
    ]
    if not matches:
        return lambda *_: None
    ((grouping_index, subjects),) = matches
    steps = compute_elapsed_steps(model.data[panel_spec.time], panel_spec.step)
    is_start = (np.diff(subjects.codes, prepend=-1) != 0) | (steps != 1)
    segments = is_start.cumsum() - 1
    start_rows = np.flatnonzero(is_start)[segments]
    ignored_columns = set(panel_spec.predicted_effect_columns) | {
        format_initial_name(name, lag + 1)
        for name in panel_spec.varying
        for lag in range(panel_spec.lag_count)
    }

    @lru_cache(64)
    def fit_panel(
        nodes: tuple[int, ...], predictors: tuple[int, ...]
    ) -> tuple[PanelStatistics, PanelVarFit]:
        offsets = [variables[node].offset for node in nodes if variables[node].offset.size]
        lags = [
            index_by_name[lag] for n in nodes for lag in panel_spec.list_lags(variables[n].name)
        ]
        initial_values = design.matrix[get_column_indices(design, lags)][:, start_rows]
        terms = np.vstack(
            [design.matrix[get_column_indices(design, predictors)], *offsets, initial_values]
        )
        panel = compute_panel_statistics(
            design.matrix[get_column_indices(design, nodes)], terms, segments
        )
        return panel, fit_panel_var(panel)

    def test_parents(
        child: int, nodes: Collection[int], base_set: set[int], tested: set[int]
    ) -> tuple[float, int] | None:
        has_effects = grouping_index in variables[child].grouping_indices
        if not has_effects or not has_enough_subjects(
            len(subjects.labels), len(nodes) * panel_spec.lag_count
        ):
            return None
        predictors = base_set | tested
        predictors |= {
            c for c in variables[child].covariates if variables[c].name not in ignored_columns
        }
        layout = tuple(sorted(nodes)), tuple(sorted(predictors))
        responses, terms = (
            np.flatnonzero(
                np.isin(
                    get_column_indices(design, indices), get_column_indices(design, list(subset))
                )
            )
            for indices, subset in zip(layout, ([child], tested), strict=True)
        )
        # For other families the linear model is a quasi-likelihood, with heteroscedastic residuals.
        robust = not is_linear_node(model, child)
        ratio = compute_likelihood_ratio(*fit_panel(*layout), responses, terms, robust=robust)
        return ratio, len(responses) * len(terms)

    return test_parents


def is_linear_node(model: Model, child: int) -> bool:
    """Return whether the linear panel model represents the regression of `child` exactly."""
    node = model.design.model_data.variables[child]
    is_normal = node.glm_family.is_normal and node.transform == node.family.transform
    return is_normal and node.likelihood_rows is None and len(node.grouping_indices) == 1
