"""Whether the group means of two nodes are associated, beyond what the edges explain."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from bnppl.data.groups import compute_group_means, find_varying_group
from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import Design, compute_link_scale
from bnppl.nodes.model_data import ModelData
from bnppl.nodes.terms.solver import TermBlocks, VariableBlocks, build_term_regression
from bnppl.scores.learned_priors import DEFAULT_SLOPE
from bnppl.scores.node_scorer import is_regression
from bnppl.scores.robust_scale import build_robust_design
from bnppl.scores.structure_terms import build_robust_linear_columns
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats

PRIOR_PROBABILITY = 0.2
_MIN_SCREENING_Z = 1.5


def compute_between_group_probabilities(design: Design, parents: Sequence[Sequence[int]]) -> Floats:
    """Return the symmetric probability that the group means of each pair of nodes are associated.

    `parents` holds each node's most probable parents. A node gets NaN unless it is a regression
    that has random effects and varies within their groups. Two groupings are equally likely to be
    the one in which a pair is associated.
    """
    model_data = design.model_data
    robust_design = build_robust_design(model_data)
    columns = [build_robust_linear_columns(design, v) for v in range(len(model_data.variables))]
    totals = np.full((model_data.node_count,) * 2, -np.inf)
    counts = np.zeros(totals.shape)
    for index in range(len(model_data.groupings)):
        if len(nodes := _find_varying_nodes(model_data, index)) > 1:
            log_factors = _compute_log_bayes_factors(robust_design, columns, parents, nodes, index)
            # The regression in the reverse of a true edge's direction has an effect of the means.
            pairs = np.ix_(nodes, nodes)
            totals[pairs] = np.logaddexp(totals[pairs], np.minimum(log_factors, log_factors.T))
            counts[pairs] += ~np.eye(len(nodes), dtype=bool)
    log_counts = np.log(np.where(counts > 0, counts, np.nan))
    return np.asarray(expit(totals - log_counts + logit(PRIOR_PROBABILITY)))


def _find_varying_nodes(model_data: ModelData, grouping_index: int) -> list[int]:
    return [
        index
        for index, node in enumerate(model_data.variables[: model_data.node_count])
        if is_regression(node)
        and grouping_index in node.grouping_indices
        and find_varying_group(node.column.values, model_data.groupings[grouping_index]) is not None
    ]


def _compute_log_bayes_factors(
    design: Design,
    columns: Sequence[Floats],
    parents: Sequence[Sequence[int]],
    nodes: Sequence[int],
    grouping_index: int,
) -> Floats:
    """Compare each regression (in rows) with and without the means of each node (in columns).

    An unlinked pair whose means are nearly uncorrelated gets the normal approximation instead.
    """
    codes = design.model_data.groupings[grouping_index].codes
    means = [compute_group_means(columns[node], codes) for node in nodes]
    residuals = [_compute_residuals(columns, node, parents[node]) for node in nodes]
    z = _compute_correlation_z([compute_group_means(r, codes) for r in residuals], means)
    variance_ratio = DEFAULT_SLOPE**2 * (codes.max() + 1)
    log_factors = (z**2 * variance_ratio / (1 + variance_ratio) - np.log1p(variance_ratio)) / 2
    is_fitted = (z > _MIN_SCREENING_Z) | [np.isin(nodes, parents[node]) for node in nodes]
    is_fitted = (is_fitted | is_fitted.T) & ~np.eye(len(nodes), dtype=bool)
    # The means enter as further variables, after those of the model.
    blocks = TermBlocks(
        [VariableBlocks(block, block[:0]) for block in (*columns, *(m[:, codes] for m in means))]
    )

    def fit_regressions(row: int) -> None:
        child, others = nodes[row], np.flatnonzero(is_fitted[row]).tolist()
        slope = DEFAULT_SLOPE * compute_link_scale(design.model_data.variables[child])
        regression = build_term_regression(design, child, blocks, slope=slope, term_slope=slope)
        reduced = [sorted({*parents[child], nodes[other]}) for other in others]
        full = [[*s, len(columns) + other] for s, other in zip(reduced, others, strict=True)]
        scores = regression.score(pad_sets(full + reduced))
        log_factors[row, others] = scores[: len(others)] - scores[len(others) :]

    list(map_parallel(fit_regressions, np.flatnonzero(is_fitted.any(axis=1)).tolist()))
    return np.asarray(log_factors)


def _compute_residuals(columns: Sequence[Floats], child: int, parents: Sequence[int]) -> Floats:
    y = columns[child]
    predictors = np.concatenate([np.ones((1, y.shape[1])), *(columns[node] for node in parents)])
    return np.asarray(y - np.linalg.lstsq(predictors.T, y.T)[0].T @ predictors)


def _compute_correlation_z(first: Sequence[Floats], second: Sequence[Floats]) -> Floats:
    """Return the largest absolute z statistic between the rows of each two blocks."""
    left, right = (np.concatenate(blocks) for blocks in (first, second))
    left, right = (x - x.mean(axis=1, keepdims=True) for x in (left, right))
    norms = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=1))
    z = abs(left @ right.T) / np.maximum(norms, 1e-12) * np.sqrt(left.shape[1] - 1)
    starts = np.cumsum([0, *map(len, first[:-1])])
    return np.asarray(np.maximum.reduceat(np.maximum.reduceat(z, starts), starts, axis=1))
