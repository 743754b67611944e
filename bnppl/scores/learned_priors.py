"""Empirical Bayes estimates of the slopes' prior scale and of the graph's density.

A fast pilot regresses each node on a few others by least squares. A mixture of zero and normal
slopes is then fitted to the partial slopes of all candidate parents.

References
----------
George and Foster (2000), Calibration and empirical Bayes variable selection, Biometrika 87.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from bnppl.graphs.constraints import Constraints
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.scores.structure_terms import build_robust_linear_columns, center_within_groups
from bnppl.utils.typing import Floats

DEFAULT_SLOPE = 0.5
"""The prior median of the slope scale, in SDs of the child for one SD of the parent."""

_LOG_SLOPE_SD, _LOGIT_DENSITY_SD = 0.5, 0.5  # of the hyperpriors
_PRIOR_DEGREE = 2.4
_ATTENUATION = 0.75  # the pilot misses curvature, and takes the weaker of two slopes
_GRID = np.linspace(-3, 3, 13)  # in SDs of the hyperpriors
_MAX_PILOT_PARENTS = 10
_MAX_PILOT_CELLS, _MIN_PILOT_CHILDREN = 3e7, 8
_MAX_PILOT_ROWS, _MAX_PILOT_SLOPES = 20_000, 4000


@dataclass(frozen=True, slots=True)
class LearnedPriors:
    """`density` is the probability that two nodes are linked."""

    slope: float
    density: float


def learn_priors(design: Design, constraints: Constraints) -> LearnedPriors:
    """Return the posterior means, on the log and logit scales. The design may contain NaN."""
    slopes, variances, weights = _run_pilot(design, constraints)
    is_allowed = constraints.allowed | constraints.allowed.T
    neighbor_count = max(int(is_allowed.sum()) / len(is_allowed), 1)
    # In a small network, a few true links must not make the one remaining link probable.
    prior_density = min(_PRIOR_DEGREE / neighbor_count, (neighbor_count + 2) / 10)
    scales = DEFAULT_SLOPE * np.exp(_LOG_SLOPE_SD * _GRID)
    logits = logit(prior_density) + _LOGIT_DENSITY_SD * _GRID
    ratios = (_ATTENUATION * scales[:, None]) ** 2 / variances
    log_factors = (slopes**2 / variances * ratios / (1 + ratios) - np.log1p(ratios)) / 2
    log_likelihoods = np.array(
        [(np.logaddexp(0, log_factors + x) - np.logaddexp(0, x)) @ weights for x in logits]
    )
    posterior = softmax(log_likelihoods - (_GRID[:, None] ** 2 + _GRID**2) / 2)
    # Candidates are often chosen by looking at the data, so excluded pairs count as unlinked.
    allowed_fraction = min(neighbor_count / max(len(is_allowed) - 1, 1), 1)
    return LearnedPriors(
        float(f"{np.exp(posterior.sum(axis=0) @ np.log(scales)):.3g}"),
        float(f"{allowed_fraction * expit(posterior.sum(axis=1) @ logits):.3g}"),
    )


def _run_pilot(design: Design, constraints: Constraints) -> tuple[Floats, Floats, Floats]:
    """Return partial slopes, their variances, and weights that count each pair of nodes once."""
    model_data = design.model_data
    # In the order of names, so that the order of the columns has no effect.
    blocks = {
        node: build_robust_linear_columns(design, node)
        for node in np.argsort(constraints.nodes).tolist()
    }
    nodes = np.array([node for node, block in blocks.items() if len(block) == 1], np.int64)
    children = nodes[constraints.allowed[np.ix_(nodes, nodes)].any(axis=0)]
    limit = max(_MAX_PILOT_CELLS / max(len(nodes) * model_data.row_count, 1), _MIN_PILOT_CHILDREN)
    matrices: dict[object, Floats] = {}
    results = [np.empty((3, 0))]
    for child in children[:: int(len(children) / limit) + 1].tolist():
        variable = model_data.variables[child]
        rows = select_likelihood_rows(variable, np.arange(model_data.row_count))
        if (key := (variable.grouping_indices, variable.measurement_level)) not in matrices:
            matrices[key] = np.concatenate(
                [
                    center_within_groups(model_data, variable, node, np.nan_to_num(blocks[node]))
                    for node in nodes.tolist()
                ]
            )
        matrix = matrices[key][:, rows[:: len(rows) // _MAX_PILOT_ROWS + 1]]
        is_candidate = constraints.allowed[nodes, child]
        estimates = _estimate_partial_slopes(matrix[is_candidate], matrix[nodes == child][0])
        weights = 1 / (1 + constraints.allowed[child, nodes[is_candidate]])
        results.append(np.array([*estimates, weights]))
    pooled = np.hstack(results)
    pooled = pooled[:, np.isfinite(pooled).all(axis=0) & (pooled[1] > 0)]
    slopes, variances, weights = pooled[:, :: pooled.shape[1] // _MAX_PILOT_SLOPES + 1]
    return slopes, variances, weights


@np.errstate(divide="ignore", invalid="ignore")  # a constant or collinear column gives NaN
def _estimate_partial_slopes(columns: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Select columns forward. Return each column's slope and its variance, given those selected.

    The marginal slope is returned where it is less significant, as for the parent of a child.
    """
    columns, y = columns - columns.mean(axis=1, keepdims=True), y - y.mean()
    residuals, norms, products = y, np.square(columns).sum(axis=1), columns @ y
    marginal = np.array([products, np.full(len(norms), y.var())]) / norms
    min_norms, directions, selected = 1e-6 * norms, np.empty((0, len(y))), list[int]()
    threshold = np.log(len(y) * len(columns))
    while len(selected) < min(_MAX_PILOT_PARENTS, len(y) // 5):
        gains = np.where(norms > min_norms, products**2 / norms, 0)
        if not len(y) * gains.max() > threshold * (residuals @ residuals):
            break
        selected.append(best := int(gains.argmax()))
        direction = columns[best] - directions @ columns[best] @ directions
        directions = np.vstack([directions, direction / np.linalg.norm(direction)])
        residuals = residuals - directions[-1] * (directions[-1] @ residuals)
        norms, products = norms - (columns @ directions[-1]) ** 2, columns @ residuals
    variances = np.where(norms > min_norms, 1 / norms, np.nan)
    slopes = products * variances
    covariance = np.linalg.inv(columns[selected] @ columns[selected].T)
    slopes[selected], variances[selected] = (
        covariance @ columns[selected] @ y,
        covariance.diagonal(),
    )
    variances *= (residuals @ residuals) / max(len(y) - len(selected) - 1, 1)
    is_weaker = marginal[0] ** 2 / marginal[1] < slopes**2 / variances
    return np.where(is_weaker, marginal[0], slopes), np.where(is_weaker, marginal[1], variances)
