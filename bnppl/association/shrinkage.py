"""Gaussian graphical models from a correlation matrix that is shrunk towards the identity."""

import numpy as np
import pandas as pd

from bnppl.association.network import Network, make_network, parse_measurements, to_square_frame
from bnppl.association.permutation import (
    PermutationOptions,
    mask_upper_triangle,
    run_permutation_test,
)
from bnppl.data.frames import to_pandas
from bnppl.data.matrix import standardize_columns
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Seed
from bnppl.utils.validation import check_proportion

_MIN_EIGENVALUE = 1e-10


def partial_correlations(data: pd.DataFrame, *, shrinkage: float | None = None) -> pd.DataFrame:
    """Correlate each pair of variables given all the others, even with fewer rows than columns.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    shrinkage : float, optional
        The intensity of shrinkage towards 0, from 0 to 1. The default minimises the expected
        squared error.

    Returns
    -------
    DataFrame
        With the intensity used in ``attrs["shrinkage"]``.

    References
    ----------
    Schäfer and Strimmer (2005). A shrinkage approach to large-scale covariance matrix estimation.
    Statistical Applications in Genetics and Molecular Biology 4.

    Examples
    --------
    >>> steps = np.random.default_rng(1).normal(size=(20_000, 3))
    >>> chain = pd.DataFrame(steps.cumsum(axis=1), columns=[*"abc"])
    >>> partial_correlations(chain)["a"].abs().round(1).tolist()
    [1.0, 0.5, 0.0]
    """
    data = to_pandas(data)
    matrix = parse_measurements(data)
    values = standardize_columns(matrix.values)
    shrinkage = _resolve_shrinkage(values, shrinkage)
    frame = to_square_frame(_compute_shrunk_partials(values, shrinkage), matrix.names)
    frame.attrs["shrinkage"] = shrinkage
    return frame


def shrinkage_network(
    data: pd.DataFrame,
    *,
    shrinkage: float | None = None,
    fdr: float = 0.05,
    permutations: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Network:
    """Link the variables whose shrunk partial correlation is significant in a permutation test.

    Parameters
    ----------
    data, shrinkage
        As in `partial_correlations`.
    fdr, permutations, random_seed, progressbar
        As in `coexpression`.

    Returns
    -------
    Network
        The `weight` is the partial correlation.
    """
    data = to_pandas(data)
    options = PermutationOptions(fdr, permutations, random_seed, progressbar)
    matrix = parse_measurements(data)
    values = standardize_columns(matrix.values)
    intensity = _resolve_shrinkage(values, shrinkage)
    if shrinkage is None:  # at 1, a single strong link among many variables would vanish
        intensity = min(intensity, 0.99)
    discoveries = run_permutation_test(
        _compute_shrunk_partials(values, intensity),
        mask_upper_triangle(len(matrix.names)),
        lambda rng: _compute_shrunk_partials(rng.permuted(values, axis=0), intensity),
        options,
    )
    return make_network(
        matrix.names,
        discoveries.pairs,
        discoveries.columns,
        method="shrinkage",
        shrinkage=intensity,
        fdr=fdr,
        permutations=discoveries.permutations,
    )


def _resolve_shrinkage(values: Floats, shrinkage: float | None) -> float:
    """Return `shrinkage`, or by default the correlations' summed variance over summed squares."""
    if shrinkage is not None:
        return check_proportion(shrinkage, name="shrinkage", closed=True)
    row_count, column_count = values.shape
    gram = values @ values.T if row_count < column_count else values.T @ values
    squared_correlations = ((gram / row_count) ** 2).sum() - column_count
    squares = values**2
    squared_products = ((squares.sum(axis=1) ** 2).sum() - (squares**2).sum()) / row_count
    variance = (squared_products - squared_correlations) / (row_count - 1)
    return float(np.clip(variance / max(squared_correlations, _MIN_EIGENVALUE), 0, 1))


def _compute_shrunk_partials(values: Floats, shrinkage: float) -> Floats:
    row_count, column_count = values.shape
    # The Gram matrix of the smaller dimension has the same eigenvalues, apart from zeros.
    gram = (
        (values @ values.T if row_count < column_count else values.T @ values)
        * (1 - shrinkage)
        / row_count
    )
    eigenvalues, vectors = np.linalg.eigh(gram + shrinkage * np.eye(len(gram)))
    if eigenvalues[0] < _MIN_EIGENVALUE:
        raise InputError(
            f"With shrinkage {shrinkage:g} the correlation matrix is singular, since columns are "
            "collinear or rows are too few. Pass a higher shrinkage, such as 0.1."
        )
    root = (vectors / np.sqrt(eigenvalues)).T
    if row_count >= column_count:
        return to_partial_correlations(root.T @ root)
    root = root @ values * np.sqrt((1 - shrinkage) / row_count)
    precision = root.T @ root  # Woodbury's identity, up to a factor
    precision *= -1
    precision[np.diag_indices(column_count)] += 1
    return to_partial_correlations(precision)


def to_partial_correlations(precision: Floats) -> Floats:
    """Convert a precision matrix to partial correlations, in place."""
    scale = 1 / np.sqrt(precision.diagonal())
    precision *= scale
    precision *= -scale[:, None]
    np.fill_diagonal(precision, 1)
    return precision
