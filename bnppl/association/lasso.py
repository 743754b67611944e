"""The graphical lasso: a Gaussian network whose precision matrix is sparse."""

import math
import warnings

import numpy as np
import pandas as pd
lazy import sklearn.exceptions
lazy from scipy.sparse.csgraph import connected_components
lazy from sklearn import covariance

from bnppl.association.measures import compute_similarities
from bnppl.association.network import Network, make_network, parse_measurements
from bnppl.association.shrinkage import to_partial_correlations
from bnppl.data.frames import to_pandas
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats
from bnppl.utils.validation import check_proportion

MAX_LASSO_VARIABLES = 1_000
_PENALTY_STEP = 0.85
_MIN_PENALTY = 0.005
_MAX_STALLED_STEPS = 3
_TOLERANCE_PER_VARIABLE = 1e-5
_MAX_ITERATIONS = 500
MIN_RESIDUAL_VARIANCE = 1e-12


def graphical_lasso(
    data: pd.DataFrame, *, penalty: float | None = None, progressbar: bool = True
) -> Network:
    """Fit a Gaussian graphical model whose precision matrix is sparse.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    penalty : float, optional
        On the scale of correlations, from 0 to 1. The default has the best extended BIC.
    progressbar : bool

    Returns
    -------
    Network
        The `weight` is the partial correlation, and ``settings["penalty"]`` the penalty.

    References
    ----------
    Friedman, Hastie and Tibshirani (2008). Sparse inverse covariance estimation with the graphical
    lasso. Biostatistics 9. Foygel and Drton (2010). Extended Bayesian information criteria for
    Gaussian graphical models. NeurIPS 23.
    """
    data = to_pandas(data)
    matrix = parse_measurements(data)
    row_count, variable_count = matrix.values.shape
    if penalty is not None:
        penalty = check_proportion(penalty, name="penalty")
    elif variable_count > MAX_LASSO_VARIABLES:
        raise _build_size_error(f"The table has {variable_count:,} variables")
    correlations = compute_similarities("pearson", matrix.values)
    if penalty is None:
        penalty, precision = _select_penalty(correlations, row_count, progressbar)
    elif (fitted := _fit_sparse_precision(correlations, penalty)) is None:
        raise InputError(
            f"The graphical lasso did not converge with penalty {penalty:g}. Increase penalty."
        )
    else:
        precision = fitted
    pairs = np.nonzero(np.triu(precision, 1))
    weights = {"weight": to_partial_correlations(precision)[pairs]}
    return make_network(matrix.names, pairs, weights, method="graphical_lasso", penalty=penalty)


def _select_penalty(
    correlations: Floats, row_count: int, progressbar: bool
) -> tuple[float, Floats]:
    """Decrease the penalty from the largest correlation until the extended BIC keeps worsening."""
    penalty, identity = float(np.abs(np.triu(correlations, 1)).max()), np.eye(len(correlations))
    best_bic, best_fit, stalled_count = 0.0, (penalty, identity), 0
    with create_progress_bar("Graphical lasso", None, show=progressbar) as bar:
        while stalled_count < _MAX_STALLED_STEPS and penalty > _MIN_PENALTY:
            penalty *= _PENALTY_STEP
            precision = _fit_sparse_precision(correlations, penalty)
            if precision is None:
                warnings.warn(
                    f"The graphical lasso did not converge with penalty {penalty:.3g}, so it "
                    "chose among higher penalties. Drop nearly collinear columns.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
                break
            bic = _compute_extended_bic(correlations, precision != 0, row_count)
            if bic < best_bic:
                best_bic, best_fit, stalled_count = bic, (penalty, precision), 0
            stalled_count += bic > best_bic
            bar.update()
    return best_fit


def _compute_extended_bic(correlations: Floats, adjacency: Bools, row_count: int) -> float:
    """Return the extended BIC of each variable's unpenalised regression on its neighbours.

    The penalised fit would understate strong links, and often select the empty graph.
    """
    total = 0.0
    for node, row in enumerate(adjacency & ~np.eye(len(adjacency), dtype=bool)):
        if 2 * row.sum() > row_count:
            return math.inf
        slopes = np.linalg.lstsq(correlations[np.ix_(row, row)], correlations[node, row])[0]
        residual_variance = max(1 - slopes @ correlations[node, row], MIN_RESIDUAL_VARIANCE)
        total += row_count * math.log(residual_variance) + row.sum() * math.log(
            row_count * len(adjacency) ** 2
        )
    return total


def _build_size_error(cause: str) -> InputError:
    return InputError(
        f"{cause}, and the graphical lasso supports at most {MAX_LASSO_VARIABLES:,}. Pass a high "
        "penalty that splits them into groups, or use shrinkage_network or dependency_network."
    )


def _fit_sparse_precision(correlations: Floats, penalty: float) -> Floats | None:
    """Solve each component of the correlations above `penalty` separately. None means failure."""
    precision = np.eye(len(correlations))
    _, components = connected_components(np.abs(correlations) > penalty, directed=False)
    sizes = np.bincount(components)
    if sizes.max() > MAX_LASSO_VARIABLES:
        raise _build_size_error(
            f"A penalty of {penalty:g} leaves {sizes.max():,} variables in one group"
        )
    for component in np.flatnonzero(sizes > 1):
        block = np.ix_(components == component, components == component)
        warning_class = sklearn.exceptions.ConvergenceWarning
        try:
            with warnings.catch_warnings(action="ignore", category=warning_class):
                _, precision[block], iteration_count = covariance.graphical_lasso(
                    correlations[block],
                    penalty,
                    tol=_TOLERANCE_PER_VARIABLE * sizes[component],
                    enet_tol=1e-10,
                    max_iter=_MAX_ITERATIONS,
                    return_n_iter=True,
                )
        except FloatingPointError:
            return None
        if iteration_count == _MAX_ITERATIONS:
            return None
    return precision
