"""Each row's contribution to a DAG's score, and its leverage."""

from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.groups import sum_by_group
from bnppl.graphs.constraints import get_dag_parents
from bnppl.graphs.formula import Edges
from bnppl.model import Model, check_model, to_linear_model
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import (
    Design,
    compute_coefficient_scales,
    get_column_indices,
)
from bnppl.nodes.draws import NodeDraws, sum_random_effects
from bnppl.nodes.glm.conditional import (
    evaluate_row_derivatives,
)
from bnppl.nodes.glm.posterior_draws import draw_laplace_posterior
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.nodes.registry import get_node_kind
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints

_MEASURES = ("score", "log_likelihood", "leverage")


class _MedianGenerator(np.random.Generator):
    """Makes a draw deterministic: the median of each random-effect SD, and the mode given those."""

    def standard_normal(self, size: Any = None, *_: Any, **__: Any) -> Any:
        return np.zeros(size)

    def random(self, size: Any = None, *_: Any, **__: Any) -> Any:
        return np.full(size, 0.5)


def row_contributions(model: Model, dag: Edges) -> pd.DataFrame:
    """Return each row's log likelihood, score contribution and leverage under a DAG.

    Parameters
    ----------
    model : Model
    dag : DiGraph

    Returns
    -------
    DataFrame
        One row for each data row, and columns `(measure, node)`. A row that is excluded from a
        node's likelihood holds NaN.

        - `log_likelihood`: of the row's value at the posterior mode, given any random effects.
        - `score`: `log_likelihood` minus an equal part of the node's complexity penalty. A node's
          column sums to the log evidence of its linear regression.
        - `leverage`: the diagonal of the hat matrix, with priors and random effects included.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example()[["age", "gain"]])
    >>> rows = bn.row_contributions(model, [("age", "gain")])
    >>> round(float(rows["leverage", "gain"].sum()), 1)
    2.0
    """
    _check_additive_regressions(model)
    model = to_linear_model(model)
    design, nodes = model.design, model.nodes
    values = [variable.column.values for variable in design.model_data.variables]
    results = np.full((len(_MEASURES), len(nodes), design.model_data.row_count), np.nan)
    for child, parents in enumerate(get_dag_parents(dag, nodes)):
        score = model.local_score(nodes[child], [nodes[parent] for parent in parents])
        median_rng = _MedianGenerator(np.random.PCG64(0))
        mode = draw_laplace_posterior(design, child, parents, 1, median_rng)
        random_effects = sum_random_effects(design, mode)
        rows = select_likelihood_rows(
            design.model_data.variables[child], np.arange(design.model_data.row_count)
        )
        log_likelihoods = build_conditional_distribution(
            design, mode, values, random_effects
        ).log_density(values[child])[0, rows]
        row_scores = log_likelihoods + (score - log_likelihoods.sum()) / len(rows)
        results[:, child, rows] = (
            row_scores,
            log_likelihoods,
            _compute_leverage(design, mode, rows),
        )
    columns = pd.MultiIndex.from_product([_MEASURES, nodes], names=["measure", "node"])
    return pd.DataFrame(np.concatenate(results).T, model.spec.data.index, columns)


def _check_additive_regressions(model: Model) -> None:
    check_model(model)
    if (score := model.spec.arguments.score).is_closed_form:
        raise InputError(
            f"score={score.name!r} fits no additive regression, so rows have no leverage. "
            "Use model.replace(score='laplace')."
        )
    for node in model.holes:
        raise InputError(
            f"Column {node!r} has missing values, so its rows have no single log likelihood. "
            "Build the model with missing='drop'."
        )
    for node, family in model.families.items():
        if not get_node_kind(family).has_linear_predictor:
            raise InputError(
                f"The {family.name} family of {node!r} has no linear predictor, so rows have no "
                "leverage. Use a regression family for the node."
            )


def _compute_leverage(design: Design, node: NodeDraws, rows: Ints) -> Floats:
    """Return tr(W V) per row, from the negative Hessian W and covariance V of its predictors."""
    model_data, variable = design.model_data, design.model_data.variables[node.child]
    _, hessians = evaluate_row_derivatives(design, node, sum_random_effects(design, node, rows))
    identity = np.eye(hessians.shape[1])
    weights = hessians[..., : len(identity)]
    columns = design.matrix[
        np.append(0, get_column_indices(design, [*variable.covariates, *node.parents]))
    ]
    columns = columns[:, rows].T
    intercept_sd, slope_sd = compute_coefficient_scales(design, node.child)
    scales = np.append(intercept_sd, np.full(columns.shape[1] - 1, slope_sd))
    codes = [model_data.groupings[index].codes[rows] for index in variable.grouping_indices]
    if len(codes) == 2:
        columns = np.hstack([columns, np.eye(codes[1].max() + 1)[codes[1]]])
        scales = np.append(scales, np.full(codes[1].max() + 1, node.group_sds[0, 1]))
    terms = np.kron(columns[:, None, :], identity)  # (row, predictor, coefficient)
    weighted = weights @ terms
    variance, residual_terms = np.zeros(weights.shape), terms
    if codes:
        # The inner grouping has many groups, so its block-diagonal part is eliminated first.
        group_covariances = np.linalg.inv(
            sum_by_group(weights, codes[0]) + identity / node.group_sds[0, 0] ** 2
        )
        variance += group_covariances[codes[0]]
        residual_terms = terms - (group_covariances @ sum_by_group(weighted, codes[0]))[codes[0]]
    precision = np.tensordot(weighted, residual_terms, ([0, 1], [0, 1]))
    precision += np.diag(np.repeat(scales**-2, len(identity)))
    variance += residual_terms @ np.linalg.inv(precision) @ residual_terms.mT
    return np.asarray((weights * variance).sum(axis=(1, 2)))
