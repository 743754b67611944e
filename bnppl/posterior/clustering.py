"""Intraclass correlations, and the within-group and between-group slopes of a node."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnppl.data.groups import compute_group_means, find_varying_group, is_nested_in
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import (
    Design,
    append_columns,
    compute_null_intercept,
    encode_response,
    get_column_indices,
)
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.conditional import evaluate_derivatives
from bnppl.nodes.registry import get_node_kind, get_node_model
from bnppl.nodes.terms.expansion import expand_terms
from bnppl.nodes.terms.formula import Term
from bnppl.utils.typing import Floats

_LOGISTIC_VARIANCE = np.pi**2 / 3
_ROWS_FOR_INFORMATION = 64


def compute_intraclass_correlations(
    design: Design, node: NodeDraws, rng: np.random.Generator
) -> Floats | None:
    """Return the correlation of two rows in one group, on the scale of the linear predictor.

    The result has dims (draw, grouping), or is None if the node is not a GLM.

    References
    ----------
    Nakagawa, Johnson and Schielzeth (2017), Journal of the Royal Society Interface 14, 20170213.
    """
    variable = design.model_data.variables[node.child]
    if not get_node_kind(variable.family).has_linear_predictor:
        return None
    groupings = [design.model_data.groupings[index] for index in variable.grouping_indices]
    is_nested = np.array(
        [[is_nested_in(inner, outer) for inner in groupings] for outer in groupings]
    )
    variances = node.group_sds**2
    total = variances.sum(axis=1) + _compute_residual_variance(design, node, rng)
    return np.asarray(variances @ is_nested / total[:, None])


def _compute_residual_variance(
    design: Design, node: NodeDraws, rng: np.random.Generator
) -> Floats | float:
    """Return the logistic variance for events, else the inverse Fisher information of a mean row.

    That is sigma squared for a normal node, and 1 / mean + 1 / size for a negative binomial.
    """
    variable = design.model_data.variables[node.child]
    if variable.column.levels or variable.family.auxiliary_kind == "trials":
        return _LOGISTIC_VARIANCE
    if variable.glm_family.is_normal:
        return np.exp(2 * node.auxiliary_parameters[:, 0])
    draw_count, row_count = len(node.auxiliary_parameters), _ROWS_FOR_INFORMATION
    # An intercept-only node, uncensored because the variance is that of the event times.
    auxiliary_column = np.full(row_count if variable.auxiliary_column.size else 0, np.inf)
    exposure = np.log(np.exp(variable.offset).mean()) if variable.offset.size else 0.0
    eta = np.full((draw_count, row_count, 1), compute_null_intercept(design, node.child) + exposure)
    variables = list(design.model_data.variables)
    variables[node.child] = replace(
        variable, covariates=(), offset=np.empty(0), auxiliary_column=auxiliary_column
    )
    null_design = replace(design, model_data=replace(design.model_data, variables=tuple(variables)))
    rows = np.zeros(row_count, np.int64)
    y = build_conditional_distribution(
        null_design, replace(node, coefficients=eta[:, :1]), (), rows=rows
    ).draw(rng)
    standardized = encode_response(variable, design.standardizations[node.child], y)
    negative_hessians = evaluate_derivatives(
        variable, standardized, auxiliary_column, eta, node.auxiliary_parameters
    )[1][..., 0, 0]
    return np.asarray(1 / np.maximum(negative_hessians.mean(axis=1), 1e-300))


def fit_within_between(
    design: Design,
    child: int,
    parents: Sequence[int],
    terms: tuple[Term, ...],
    draw_count: int,
    rng: np.random.Generator,
) -> dict[tuple[int, str], NodeDraws]:
    """Refit a node with its parents' group means as additional terms.

    For each parent that varies both within and between groups, return draws of its within-group
    and between-group slopes, keyed by (parent, "within <group>") and (parent, "between <group>").
    They are valid for the parents that are not inputs of `terms`.

    References
    ----------
    Mundlak (1978), Econometrica 46, 69-85.
    """
    model_data, variable = design.model_data, design.model_data.variables[child]
    groupings = [model_data.groupings[index] for index in variable.grouping_indices]
    blocks, block_keys = [], []
    for parent in parents:
        for grouping in groupings:
            means = compute_group_means(
                design.matrix[get_column_indices(design, [parent])], grouping.codes
            )
            varies = (
                find_varying_group(model_data.variables[parent].column.values, grouping) is not None
            )
            if varies and np.ptp(means, axis=1).min() > 1e-9 * np.abs(means).max() + 1e-12:
                blocks.append(means[:, grouping.codes])
                block_keys.append((parent, grouping))
    if not blocks:
        return {}
    block_ends = np.cumsum([len(block) for block in blocks])
    expansion = expand_terms(design, child, parents, terms)
    extended, first = (
        append_columns(expansion.design, blocks),
        len(model_data.variables) + len(terms),
    )
    inputs = [*expansion.inputs, *range(first, first + len(blocks))]
    node = get_node_model(extended, child, ()).draw_parameters(
        inputs,
        draw_count,
        rng,
        skip_random_effects=True,
    )
    columns = [0, *get_column_indices(design, [*variable.covariates, *parents]).tolist()]
    base_coefficients = node.coefficients[:, : len(columns)]
    contextual_effects = np.split(node.coefficients[:, -block_ends[-1] :], block_ends[:-1], axis=1)
    result = {}
    for parent in dict.fromkeys(parent for parent, _ in block_keys):
        parent_effects = [
            (g, effect)
            for (p, g), effect in zip(block_keys, contextual_effects, strict=True)
            if p == parent
        ]
        within = replace(node, parents=tuple(parents), coefficients=base_coefficients)
        result[parent, f"within {parent_effects[0][0].name}"] = within
        for grouping, _ in parent_effects:
            # A change in an outer group's mean also changes the means of its nested groups.
            contextual_sum = sum(
                effect for inner, effect in parent_effects if is_nested_in(inner, grouping)
            )
            between = base_coefficients.copy()
            between[:, np.isin(columns, get_column_indices(design, [parent]))] += contextual_sum
            result[parent, f"between {grouping.name}"] = replace(within, coefficients=between)
    return result
