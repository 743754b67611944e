"""Dependency networks: a lasso regression for each variable."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bnppl.association.lasso import MIN_RESIDUAL_VARIANCE
from bnppl.association.network import MIN_ROWS, Network, make_network, parse_measurements
from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_column_indices, get_role_column, standardize_columns
from bnppl.data.targets import parse_targets
from bnppl.nodes.laplace.linalg import (
    axpy,
    dot,
    factorize_cholesky,
    solve_lower_triangular,
    solve_upper_triangular,
)
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats, Ints
from bnppl.utils.validation import check_count

_COLLINEARITY_TOLERANCE = (
    1e-7  # a predictor with a smaller unexplained fraction of variance is redundant
)


def dependency_network(
    data: pd.DataFrame,
    regulators: Iterable[str] | None = None,
    *,
    max_parents: int = 10,
    interventions: str | None = None,
    progressbar: bool = True,
) -> Network:
    """Regress each variable on the others by the lasso, and link it to those that predict it.

    The predictors are the set on the lasso path with the best extended BIC. An edge means that
    its source helps to predict its target, not that it is a cause, and cycles are common.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    regulators : list of str, optional
        The columns that may be predictors. The default is all.
    max_parents : int
    interventions : str, optional
        A column that names the intervened variables in each row. Such a row is excluded from
        the regression of that variable.
    progressbar : bool

    Returns
    -------
    Network
        It is directed. The `weight` is the least-squares slope, in standard deviations.

    References
    ----------
    Meinshausen and Bühlmann (2006). High-dimensional graphs and variable selection with the lasso.
    Annals of Statistics 34. Chen and Chen (2008). Extended Bayesian information criteria for model
    selection with large model spaces. Biometrika 95.
    """
    data = to_pandas(data)
    max_parents = check_count(max_parents, name="max_parents")
    column = (
        None
        if interventions is None
        else get_role_column(data, interventions, role="interventions")
    )
    matrix = parse_measurements(data, interventions)
    candidates = get_column_indices(regulators, matrix.names, where="regulators")
    is_intervened = np.zeros(matrix.values.shape, dtype=bool)
    if column is not None:
        is_intervened = parse_targets(column, matrix.names)[1]
    values = standardize_columns(matrix.values)
    candidate_values = np.ascontiguousarray(values[:, candidates].T)

    def fit_child(child: int) -> tuple[Ints, Floats]:
        predictors, response = candidate_values, values[:, child].copy()
        if not (is_free := ~is_intervened[:, child]).all():
            if is_free.sum() < MIN_ROWS:
                raise InputError(
                    f"Column {interventions!r} leaves {matrix.names[child]!r} unperturbed in only "
                    f"{is_free.sum()} rows, and {MIN_ROWS} are needed. Add rows, or drop it."
                )
            predictors = np.ascontiguousarray(standardize_columns(candidate_values[:, is_free].T).T)
            response = standardize_columns(response[is_free])
        max_size = min(max_parents, len(response) // 3, len(candidates))
        return _fit_sparse_regression(predictors, response, candidates != child, max_size)

    sources, slopes = [], []
    with create_progress_bar("Regressions", len(matrix.names), show=progressbar) as bar:
        for selected, coefficients in map_parallel(fit_child, range(len(matrix.names))):
            sources.append(candidates[selected])
            slopes.append(coefficients)
            bar.update()
    targets = np.repeat(np.arange(len(sources)), list(map(len, sources)))
    return make_network(
        matrix.names,
        (np.concatenate(sources), targets),
        {"weight": np.concatenate(slopes)},
        directed=True,
        method="dependency",
        max_parents=max_parents,
    )


def _fit_sparse_regression(
    predictors: Floats, response: Floats, is_eligible: Bools, max_size: int
) -> tuple[Ints, Floats]:
    column_count, row_count = predictors.shape
    active_sets, slopes = (
        np.full((2 * max_size + 1, max_size + 1), -1),
        np.zeros((2 * max_size + 1, max_size + 1)),
    )
    rss = np.full(len(active_sets), response @ response)
    _compute_lasso_path(predictors, response, is_eligible, active_sets, slopes, rss)
    sizes = (active_sets >= 0).sum(axis=1)
    penalties = np.append(
        0,
        np.log(
            row_count * ((column_count - np.arange(max_size)) / np.arange(1, max_size + 1)) ** 2
        ),
    )
    best = np.argmin(
        row_count * np.log(rss.clip(0) / row_count + MIN_RESIDUAL_VARIANCE)
        + penalties.cumsum()[sizes]
    )
    return active_sets[best, : sizes[best]], slopes[best, : sizes[best]]


@jit
def _compute_lasso_path(
    predictors: Floats,
    response: Floats,
    is_eligible: Bools,
    active_sets: Ints,
    slopes: Floats,
    rss: Floats,
) -> None:
    """Run least-angle regression until a set is too large or `active_sets` is full.

    Each set gets its least-squares `slopes` and residual sum of squares `rss`. scikit-learn's
    implementation is 5 to 15 times slower, and holds the GIL. `predictors` has dims (column, row).
    """
    column_count, width = len(predictors), active_sets.shape[1]
    active, beta = np.empty(width, np.int64), np.zeros(width)
    cholesky, direction = np.empty((width, width)), np.empty(width)
    covariances, rates, equiangular = (
        np.empty(column_count),
        np.zeros(column_count),
        np.empty(len(response)),
    )
    penalty, entering, size = 0.0, -1, 0
    for column in range(column_count):
        covariances[column] = dot(predictors[column], response)
        if is_eligible[column] and abs(covariances[column]) > penalty:
            penalty, entering = abs(covariances[column]), column
    step, has_next_knot = 1, entering >= 0
    while has_next_knot and step < len(active_sets):
        if entering >= 0:
            active[size], beta[size], is_eligible[entering] = entering, 0.0, False
            size += 1
        for a in range(size):
            for b in range(a, size):
                cholesky[a, b] = dot(predictors[active[a]], predictors[active[b]])
        last = size - 1
        if not factorize_cholesky(cholesky, size) or cholesky[
            last, last
        ] ** 2 < _COLLINEARITY_TOLERANCE * len(response):
            size, entering = last, -1
            continue
        if size == width:
            return

        coefficients = slopes[step, :size]
        for a in range(size):
            active_sets[step, a], coefficients[a] = active[a], dot(predictors[active[a]], response)
            direction[a] = math.copysign(1, covariances[active[a]])
        solve_lower_triangular(cholesky, coefficients)
        rss[step] -= dot(coefficients, coefficients)
        solve_upper_triangular(cholesky, coefficients)
        solve_lower_triangular(cholesky, direction[:size])
        solve_upper_triangular(cholesky, direction[:size])
        step += 1

        # Advance until another column's covariance reaches `penalty`, or a coefficient reaches 0.
        equiangular[:] = 0
        for a in range(size):
            axpy(direction[a], predictors[active[a]], equiangular)
        step_size, entering, leaving = penalty * (1 - _COLLINEARITY_TOLERANCE), -1, -1
        for column in range(column_count):
            rates[column] = dot(predictors[column], equiangular)
            for sign in (-1.0, 1.0):
                slack, slack_rate = penalty - sign * covariances[column], 1 - sign * rates[column]
                if (
                    is_eligible[column]
                    and slack_rate > _COLLINEARITY_TOLERANCE
                    and slack < step_size * slack_rate
                ):
                    step_size, entering = max(slack / slack_rate, 0.0), column
        for a in range(size):
            if beta[a] * direction[a] < 0 and -beta[a] / direction[a] < step_size:
                step_size, entering, leaving = -beta[a] / direction[a], -1, a
        axpy(step_size, direction[:size], beta)
        axpy(-step_size, rates, covariances)
        penalty, has_next_knot = penalty - step_size, max(entering, leaving) >= 0
        if leaving >= 0:
            is_eligible[active[leaving]], size = True, size - 1
            active[leaving], beta[leaving] = active[size], beta[size]
