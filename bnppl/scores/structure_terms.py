"""The terms with which a variable enters the regressions that compare graphs."""

from dataclasses import replace

import numpy as np

from bnppl.data.groups import Grouping, compute_group_means, find_first_rows, find_varying_group
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.nodes.terms.basis import SMOOTHNESS_LEVELS, build_spline_basis, compute_normal_scores
from bnppl.nodes.terms.solver import VariableBlocks
from bnppl.scores.robust_scale import clip_outliers
from bnppl.utils.typing import Floats

CATEGORY_SCALE = 2.0
"""Gives a balanced binary column the variance of a standardised one."""

_STEEP_SCALE = 5.0
_MAX_STEEP_COLUMNS = 3
_MAX_FACTOR = 2.5
_MIN_VARYING_ROWS, _MIN_WITHIN_VARIANCE = 0.25, 0.15  # as fractions
_CURVED_SCALE = 0.55


def get_linear_columns(design: Design, index: int) -> Floats:
    return design.matrix[get_column_indices(design, [index])]


def build_robust_linear_columns(design: Design, index: int) -> Floats:
    """Return the normal scores of an ordered variable, or the contrasts of an unordered one."""
    variable, columns = design.model_data.variables[index], get_linear_columns(design, index)
    if not _is_ordered(variable):
        return CATEGORY_SCALE * columns
    values = variable.column.values if variable.column.levels else columns[0]
    return _standardize(compute_normal_scores(values, values))[None]


def build_robust_blocks(design: Design, robust_design: Design, index: int) -> VariableBlocks:
    """Return a variable's linear term, with a smooth and a steep slope as optional terms.

    The steep slope is in the variable's own scale. It restores a line that the normal scores bend,
    and gives the slope's prior the heavy tail that a nearly deterministic effect needs.
    """
    variable, columns = design.model_data.variables[index], get_linear_columns(design, index)
    if not variable.is_term_input:
        return VariableBlocks(get_linear_columns(robust_design, index), columns[:0])
    linear = build_robust_linear_columns(design, index)
    if not _is_ordered(variable):
        steep = [("steep", [_STEEP_SCALE * linear])] if len(linear) <= _MAX_STEEP_COLUMNS else []
        return VariableBlocks(linear, linear, steep, _CURVED_SCALE * linear)
    basis = build_spline_basis(linear[0]).evaluate(linear[0]).T
    smooth = [block for block in np.split(basis, np.cumsum(SMOOTHNESS_LEVELS)) if len(block)]
    values = variable.column.values if variable.column.levels else clip_outliers(columns[0])
    optional = [("steep", [_STEEP_SCALE * _standardize(values)[None]]), ("smooth", smooth)]
    factors = np.concatenate([linear, basis[:2]]).clip(-_MAX_FACTOR, _MAX_FACTOR)
    return VariableBlocks(linear, factors[:1], optional, _CURVED_SCALE * factors)


def center_blocks(
    model_data: ModelData, child: Variable, parent: int, blocks: VariableBlocks
) -> VariableBlocks:
    """Apply `center_within_groups` to all terms of one variable."""
    return replace(
        blocks,
        linear=center_within_groups(model_data, child, parent, blocks.linear),
        optional=[
            (key, [center_within_groups(model_data, child, parent, block) for block in levels])
            for key, levels in blocks.optional
        ],
    )


def center_within_groups(
    model_data: ModelData, child: Variable, parent: int, columns: Floats
) -> Floats:
    """Subtract the parent's own group effects, which may be correlated with those of the child.

    The part of its group means that group-level nodes explain stays. Otherwise their effects
    through this parent would appear as direct effects on the child.
    """
    rows = select_likelihood_rows(child, np.arange(model_data.row_count))
    values = model_data.variables[parent].column.values
    for index in child.grouping_indices if parent < model_data.node_count else ():
        grouping = model_data.groupings[index]
        if index in model_data.within_groupings and _varies_within_groups(values, grouping):
            groups, codes = np.unique(grouping.codes[rows], return_inverse=True)
            means = compute_group_means(columns[:, rows], codes)
            predictors = _encode_group_level_nodes(model_data, index)[:, groups]
            columns = columns.copy()
            columns[:, rows] -= (means - _predict_means(means, predictors))[:, codes]
    return columns


def _varies_within_groups(values: Floats, grouping: Grouping) -> bool:
    """Return whether groups hold enough variation to test an edge within them.

    They do not if most are singletons, or if a group-level column has a few typing errors.
    """
    is_observed = ~np.isnan(values)
    codes = np.unique(grouping.codes[is_observed], return_inverse=True)[1]
    scores = compute_normal_scores(values, values)[is_observed]
    squares = np.square(scores - compute_group_means(scores[None], codes)[0, codes])
    varying_fraction = np.mean(np.bincount(codes, squares)[codes] > 1e-20)
    return bool(
        varying_fraction > _MIN_VARYING_ROWS or squares.mean() > _MIN_WITHIN_VARIANCE * scores.var()
    )


def _encode_group_level_nodes(model_data: ModelData, grouping_index: int) -> Floats:
    """Return indicators or normal scores of the nodes that are constant within groups."""
    grouping = model_data.groupings[grouping_index]
    first_rows, columns = find_first_rows(grouping), []
    for node in model_data.variables[: model_data.node_count]:
        values = node.column.values
        if node.measurement_level is not None and find_varying_group(values, grouping) is None:
            values = values[first_rows]
            columns += (
                [compute_normal_scores(values, values)]
                if _is_ordered(node)
                else [values == level for level in range(1, len(node.column.levels))]
            )
    return np.nan_to_num(np.array(columns, np.float64).reshape(-1, len(first_rows)))


def _predict_means(means: Floats, predictors: Floats) -> Floats:
    """Regress each row of `means` on `predictors`, with James-Stein shrinkage of the fit."""
    predictor_count, group_count = predictors.shape
    if not 0 < predictor_count < group_count - 2:
        return np.zeros(means.shape)
    means, predictors = (x - x.mean(axis=1, keepdims=True) for x in (means, predictors))
    fitted = np.linalg.lstsq(predictors.T, means.T)[0].T @ predictors
    noise = np.square(means - fitted).sum(axis=1) / (group_count - predictor_count - 1)
    signal = np.maximum(np.square(fitted).sum(axis=1) / predictor_count, 1e-300)
    return np.asarray(fitted * (1 - np.minimum(noise, signal) / signal)[:, None])


def _is_ordered(variable: Variable) -> bool:
    """Return whether the variable is numeric or ordinal."""
    return not variable.column.levels or (
        variable.family.max_levels > 2 and not variable.family.is_nominal
    )


def _standardize(values: Floats) -> Floats:
    return np.asarray((values - np.nanmean(values)) / (np.nanstd(values) or 1.0))
