"""Coexpression networks, and their differences between two conditions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.association.measures import Measure, compute_similarities, prepare_columns
from bnppl.association.network import (
    MIN_ROWS,
    Network,
    make_network,
    parse_measurements,
    to_square_frame,
)
from bnppl.association.permutation import (
    PermutationOptions,
    mask_upper_triangle,
    run_permutation_test,
)
from bnppl.association.prewhitening import (
    center_series,
    compute_innovations,
    get_lagged_rows,
    shuffle_series,
    split_time_series,
)
from bnppl.data.columns import check_table, parse_labels
from bnppl.data.frames import to_pandas
from bnppl.data.matrix import Matrix, check_varying, get_role_column
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats, Ints, Seed
from bnppl.utils.validation import check_count

# A label permutation affects all pairs jointly, so it is less informative than one per column.
_MIN_LABEL_PERMUTATIONS = 50
_MAX_CORRELATION = 1 - 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class _Comparison:
    """Prepared columns and how to compare them. `series` is empty if rows are independent."""

    names: tuple[str, ...]
    values: Floats
    measure: Measure
    lag: int
    series: list[Ints]

    def compute_statistic(self, values: Floats) -> Floats:
        if not self.lag:
            return compute_similarities(self.measure, values)
        aligned = (
            prepare_columns(values[rows], self.measure)
            for rows in get_lagged_rows(self.series, self.lag)
        )
        return compute_similarities(self.measure, *aligned)

    def sample_null(self, rng: np.random.Generator) -> Floats:
        if self.series:
            return self.compute_statistic(shuffle_series(self.values, self.series, rng))
        return self.compute_statistic(rng.permuted(self.values, axis=0))


def _build_comparison(
    data: pd.DataFrame,
    measure: Measure,
    lag: int,
    time: str | None,
    subject: str | None,
    *,
    prewhiten: bool = False,
) -> _Comparison:
    lag = check_count(lag, name="lag", minimum=0)
    is_series = lag or time is not None or subject is not None
    check_table(data)
    series = split_time_series(data, time, subject) if is_series else []
    matrix = parse_measurements(data, time, subject)
    values = matrix.values
    if series:
        values = center_series(values, series)
        if prewhiten:
            values, series = compute_innovations(values, series, lag)
        if (pair_count := len(get_lagged_rows(series, max(lag, 1))[0])) < MIN_ROWS:
            qualifier = ", after dropping the initial rows for prewhitening" * prewhiten
            raise InputError(
                t"Only {pair_count} pairs of rows are {max(lag, 1)} steps apart within a "
                t"series{qualifier}, and {MIN_ROWS} are needed. Check {Option('subject')}, or "
                t"reduce lag."
            )
    return _Comparison(matrix.names, prepare_columns(values, measure), measure, lag, series)


def similarity(
    data: pd.DataFrame,
    measure: Measure = "pearson",
    *,
    lag: int = 0,
    time: str | None = None,
    subject: str | None = None,
) -> pd.DataFrame:
    """Compare every pair of columns, without a test. The arguments are those of `coexpression`.

    Time series are centred, but not prewhitened.

    Returns
    -------
    DataFrame
        Correlations, or mutual information in nats. With a lag, the earlier variable is in rows.

    Examples
    --------
    >>> data = pd.DataFrame({"a": [1, 2, 3, 4, 5], "b": [1, 4, 9, 16, 25]})
    >>> float(similarity(data, "spearman").loc["a", "b"].round(6))
    1.0
    """
    data = to_pandas(data)
    comparison = _build_comparison(data, measure, lag, time, subject)
    return to_square_frame(comparison.compute_statistic(comparison.values), comparison.names)


def coexpression(
    data: pd.DataFrame,
    measure: Measure = "pearson",
    *,
    lag: int = 0,
    time: str | None = None,
    subject: str | None = None,
    fdr: float = 0.05,
    permutations: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Network:
    """Link the variables whose similarity is significant in a permutation test.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    measure : {"pearson", "spearman", "mutual_information"}
    lag : int
        Compare each variable with the others `lag` rows later. Links then point forward in time.
    time, subject : str, optional
        The columns that order the rows and that identify series. With either, or a lag, each
        series is centred, and its autoregressive innovations are compared.
    fdr : float
        The false discovery rate: the expected proportion of false links among those returned.
    permutations : int, optional
        The default is as many as the significance cutoff needs.
    random_seed : int, optional
    progressbar : bool

    Returns
    -------
    Network
        Its links have a `weight`, a `p_value` and a `q_value`.

    References
    ----------
    Haugh (1976). Checking the independence of two covariance-stationary time series. Journal of
    the American Statistical Association 71.

    Examples
    --------
    >>> data = pd.DataFrame(np.random.default_rng(1).normal(size=(50, 3)), columns=[*"abc"])
    >>> data["b"] += data["a"]
    >>> coexpression(data, random_seed=1).links[["source", "target"]]
      source target
    0      a      b
    """
    data = to_pandas(data)
    options = PermutationOptions(fdr, permutations, random_seed, progressbar)
    comparison = _build_comparison(data, measure, lag, time, subject, prewhiten=True)
    variable_count = len(comparison.names)
    test_mask = ~np.eye(variable_count, dtype=bool) if lag else mask_upper_triangle(variable_count)
    discoveries = run_permutation_test(
        comparison.compute_statistic(comparison.values), test_mask, comparison.sample_null, options
    )
    settings = {
        "measure": measure,
        "lag": lag,
        "fdr": fdr,
        "permutations": discoveries.permutations,
    }
    return make_network(
        comparison.names,
        discoveries.pairs,
        discoveries.columns,
        directed=bool(lag),
        method="coexpression",
        **settings,
    )


def differential(
    data: pd.DataFrame,
    condition: str,
    measure: Measure = "pearson",
    *,
    fdr: float = 0.05,
    permutations: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Network:
    """Link the variables whose similarity differs between two conditions.

    Each column is centred and scaled within each condition, so a change of location or scale alone
    creates no link. The test permutes the condition labels among the rows.

    Parameters
    ----------
    data : DataFrame
    condition : str
        A column with two values.
    measure, fdr, permutations, random_seed, progressbar
        As in `coexpression`.

    Returns
    -------
    Network
        Its links have the similarity in the `first` and the `second` of
        ``settings["conditions"]``. The `weight` is second minus first, on Fisher's z scale.
    """
    data = to_pandas(data)
    options = PermutationOptions(fdr, permutations, random_seed, progressbar)
    labels = parse_labels(condition, get_role_column(data, condition, role="condition"))
    if len(labels.levels) != 2 or np.isnan(labels.values).any():
        raise InputError(
            f"Column {condition!r} must hold one of two conditions in every row. It holds "
            f"{len(labels.levels)}, and {np.isnan(labels.values).sum()} missing values. "
            "Keep the rows of two conditions."
        )
    matrix, is_second = parse_measurements(data, condition), labels.values == 1
    values = np.empty_like(matrix.values)
    for level, rows in zip(labels.levels, (~is_second, is_second), strict=True):
        if rows.sum() < MIN_ROWS:
            raise InputError(
                f"Condition {level!r} has {rows.sum()} rows. Each needs {MIN_ROWS} or more."
            )
        check_varying(Matrix(matrix.names, matrix.values[rows]), f" in condition {level!r}")
        condition_values = prepare_columns(matrix.values[rows], measure)
        values[rows] = _scale_by_iqr(condition_values) if measure == "pearson" else condition_values

    def compute_similarity(rows: Bools) -> Floats:
        return compute_similarities(measure, prepare_columns(values[rows], measure))

    def compute_difference(mask: Bools) -> Floats:
        return _apply_fisher_z(compute_similarity(mask), measure) - _apply_fisher_z(
            compute_similarity(~mask), measure
        )

    discoveries = run_permutation_test(
        compute_difference(is_second),
        mask_upper_triangle(len(matrix.names)),
        lambda rng: compute_difference(rng.permutation(is_second)),
        options,
        min_permutations=_MIN_LABEL_PERMUTATIONS,
    )
    by_condition = {
        "first": compute_similarity(~is_second)[discoveries.pairs],
        "second": compute_similarity(is_second)[discoveries.pairs],
    }
    return make_network(
        matrix.names,
        discoveries.pairs,
        discoveries.columns | by_condition,
        method="differential",
        measure=measure,
        conditions=labels.levels,
        fdr=fdr,
        permutations=discoveries.permutations,
    )


def _scale_by_iqr(values: Floats) -> Floats:
    """Scale by quartiles. Outliers would inflate an SD, and so reveal their condition."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0)
    return np.asarray((values - median) / np.where(high > low, high - low, values.std(axis=0)))


def _apply_fisher_z(similarities: Floats, measure: Measure) -> Floats:
    """Apply Fisher's variance-stabilising z transform."""
    if measure == "mutual_information":  # convert to the equivalent Gaussian correlation
        similarities = np.sqrt(-np.expm1(-2 * similarities))
    return np.arctanh(np.clip(similarities, -_MAX_CORRELATION, _MAX_CORRELATION))
