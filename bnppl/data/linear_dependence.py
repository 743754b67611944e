"""Detection of a column that is a linear function of others, up to rounding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.utils.typing import Floats, Ints

MAX_COLUMNS = 1000
_MAX_SEARCH_ROWS, _MAX_TARGETS, _MAX_TERMS = 2000, 30, 100
_MIN_RESIDUAL_DF, _MIN_T_STATISTICS = 8, (1.5, 3.0, 5.0)
_RIDGE, _MIN_VARIANCE = 1e-6, 1e-11
_MAX_RELATIVE_RESIDUAL, _MAX_VARIANCE_RATIO = 0.1, 10
_PILOT_ROWS = 200
_LOG_SIGNIFICANCE_LEVEL = np.log(1e-6)
_MAX_EXACT_INTEGERS = 12  # counts and grades with so few values were not rounded
_MAX_DIGITS = 8
_FLOAT32_ERROR = 2.0**-23


@dataclass(frozen=True, slots=True, eq=False)
class LinearDependence:
    """`values[target] - coefficients @ values[terms]` is constant in the complete rows."""

    target: int
    terms: Ints
    coefficients: Floats
    has_intercept: bool
    is_reported: bool


def find_linear_dependences(columns: Sequence[Floats]) -> Iterator[LinearDependence]:
    """Yield dependences with distinct targets, none of which is a term of a later one.

    Dependences among binary columns alone are ignored. Missing values are NaN.

    >>> a, b = np.random.default_rng(0).normal(size=(2, 30))
    >>> [(d.target, d.terms.tolist()) for d in find_linear_dependences([a, (a + b).round(2), b])]
    [(1, [0, 2])]
    """
    if not 2 <= len(columns) <= MAX_COLUMNS:
        return
    step = -(-len(columns[0]) // max(_MAX_SEARCH_ROWS, 2 * len(columns)))
    sample = np.column_stack([column[::step] for column in columns])
    remaining = np.flatnonzero(np.fmin.reduce(sample) < np.fmax.reduce(sample))
    rounding_variances = np.zeros(len(columns))
    for index in remaining:
        values = sample[~np.isnan(sample[:, index]), index]
        errors = _bound_rounding_errors(values[:_PILOT_ROWS], may_be_rounded_integers=True)
        rounding_variances[index] = np.square(errors).mean() / 3 / values.var()
    while dependence := _find_dependence(columns, sample, remaining, rounding_variances):
        if dependence.is_reported:
            yield dependence
        remaining = remaining[remaining != dependence.target]


def _find_dependence(
    columns: Sequence[Floats], sample: Floats, remaining: Ints, rounding_variances: Floats
) -> LinearDependence | None:
    """Rank candidates by the precision matrix of mean-imputed data, and test on complete rows."""
    if len(remaining) < 2:
        return None
    values = sample[:, remaining]
    z_scores = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    imputed = np.nan_to_num(z_scores)
    precision = np.linalg.inv(np.corrcoef(imputed.T) + _RIDGE * np.eye(len(remaining)))
    diagonal = np.diag(precision)
    partial_correlations = np.abs(precision) / np.sqrt(np.outer(diagonal, diagonal))
    np.fill_diagonal(partial_correlations, -1)
    # With more columns than rows, every diagonal entry is large.
    is_wide = len(remaining) + _MIN_RESIDUAL_DF > len(values)
    priority = partial_correlations.max(axis=1) if is_wide else diagonal
    # Rounding and imputation must account for the residual variance of an exact relation.
    observed = (~np.isnan(values)).mean(axis=0)
    noise_variances = rounding_variances[remaining] + (1 - observed) + _RIDGE
    is_close = diagonal <= _MAX_VARIANCE_RATIO * np.square(precision) @ noise_variances
    is_close &= 1 - 1 / diagonal >= 0.95 * (observed * observed.min()) ** 2
    targets = np.argsort(-priority, kind="stable")
    for target in targets[is_close[targets]][:_MAX_TARGETS]:
        candidates = np.argsort(-partial_correlations[target], kind="stable")[:-1][:_MAX_TERMS]
        support = remaining[_select_support(z_scores, target, candidates)]
        if len(support) and (dependence := _verify(columns, support, len(remaining))):
            return dependence
    return None


def _select_support(z_scores: Floats, target: int, candidates: Ints) -> Ints:
    """Return `target` and a minimal set of `candidates` that predicts it closely, or nothing."""
    order = np.append(target, candidates)
    is_complete = np.logical_and.accumulate(~np.isnan(z_scores[:, order]), axis=1)
    is_estimable = is_complete.sum(axis=0) > np.arange(len(order)) + _MIN_RESIDUAL_DF
    order = order[: np.count_nonzero(is_estimable)]
    # Each pass has fewer columns, and so more complete rows.
    for min_t_statistic in _MIN_T_STATISTICS:
        if len(order):
            rows = z_scores[:, order]
            order = order[_eliminate_terms(rows[~np.isnan(rows).any(axis=1)], min_t_statistic)]
    return order


def _eliminate_terms(rows: Floats, min_t_statistic: float) -> Ints:
    """Regress column 0 by backward elimination. Return no columns unless the fit is close."""
    gram = np.atleast_2d(np.cov(rows.T)) + _MIN_VARIANCE * np.eye(rows.shape[1])
    terms = np.arange(1, rows.shape[1])
    while len(terms):
        inverse = np.linalg.inv(term_gram := gram[np.ix_(terms, terms)])
        coefficients = np.linalg.solve(term_gram, gram[terms, 0])
        variance = max(gram[0, 0] - coefficients @ gram[terms, 0], _MIN_VARIANCE)
        if variance > _MAX_RELATIVE_RESIDUAL**2 * gram[0, 0]:
            break
        standard_errors = np.sqrt(
            variance * np.abs(np.diag(inverse)) / (len(rows) - len(terms) - 1)
        )
        t_statistics = np.abs(coefficients) / standard_errors
        # Of terms that depend on each other, remove the last.
        t_statistics[np.flatnonzero(np.diag(inverse) > 0.001 / _MIN_VARIANCE)[-1:]] = -1
        if t_statistics.min() > min_t_statistic:
            return np.append(0, terms)
        terms = np.delete(terms, t_statistics.argmin())
    return terms[:0]


def _verify(columns: Sequence[Floats], support: Ints, column_count: int) -> LinearDependence | None:
    """Return the dependence among `support` if rounding explains its residual in every row."""
    support = np.sort(support)
    rows = np.column_stack([columns[index] for index in support])
    rows = rows[~np.isnan(rows).any(axis=1)]
    means, sds = rows.mean(axis=0), rows.std(axis=0)
    z_scores = (rows - means) / sds
    weights = np.linalg.eigh(z_scores.T @ z_scores)[1][:, 0]
    # A total of independent terms has the largest weight. Of equal weights, take the last.
    target = len(weights) - 1 - int(np.abs(weights[::-1]).round(3).argmax())
    residuals = z_scores @ weights * (sds[target] / weights[target])
    coefficients = -weights / sds * (sds[target] / weights[target])
    # Otherwise a curve would pass as a line, within the rounding of whole years.
    is_plain_sum = np.allclose(np.abs(coefficients), 1, atol=0.05)
    errors = np.column_stack([_bound_rounding_errors(c, is_plain_sum) for c in rows.T])
    # The error of the estimated coefficients adds to the rounding error.
    leverages = np.square(np.linalg.qr(np.delete(z_scores, target, axis=1))[0]).sum(axis=1)
    fit_errors = 4 * residuals.std() * np.sqrt(leverages + 1 / len(rows)) + 1e-9 * sds[target]
    if (np.abs(residuals) > errors @ np.abs(coefficients) + fit_errors).any():
        return None
    is_spurious = _is_spurious_fit(rows, target, residuals.std() / sds[target], column_count)
    is_binary = np.all((rows == rows.min(axis=0)) | (rows == rows.max(axis=0)))
    is_term = np.arange(len(support)) != target
    return LinearDependence(
        int(support[target]),
        support[is_term],
        coefficients[is_term],
        has_intercept=bool(abs(coefficients @ means) > 0.05 * sds[target]),
        is_reported=not (is_spurious or is_binary),
    )


def _is_spurious_fit(
    rows: Floats, target: int, relative_residual: float, column_count: int
) -> bool:
    """Return whether some set of this many columns would fit as well, given the rows and ties."""
    rows, size = rows[:: -(-len(rows) // _MAX_SEARCH_ROWS)], rows.shape[1]
    tie_probability = np.square(np.unique(rows[:, target], return_counts=True)[1] / len(rows)).sum()
    log_p_value = max(
        (len(np.unique(rows, axis=0)) - size) * np.log(max(relative_residual, 1e-16)),
        (len(rows) - size) * np.log(tie_probability),
    )
    return bool(log_p_value + size * np.log(column_count) > _LOG_SIGNIFICANCE_LEVEL)


def _bound_rounding_errors(values: Floats, may_be_rounded_integers: bool) -> Floats:
    """Bound each error from the decimals or the significant digits that `values` have."""
    sample = slice(None, None, -(-len(values) // _MAX_SEARCH_ROWS))
    if not (values % 1).any():
        is_rounded = (
            may_be_rounded_integers and len(np.unique(values[sample])) > _MAX_EXACT_INTEGERS
        )
        return np.full(len(values), 0.5 * is_rounded)
    errors = _FLOAT32_ERROR * np.abs(values)
    magnitudes = 10 ** np.floor(np.log10(np.abs(values) + (values == 0)))
    for units in (np.ones(len(values)), magnitudes):
        scales = 10.0 ** np.arange(_MAX_DIGITS)
        scaled = np.outer(scales, values[sample] / units[sample])
        tolerances = np.minimum(_FLOAT32_ERROR * np.abs(scaled), 0.05)
        for scale in scales[(np.abs(scaled - scaled.round()) <= tolerances).all(axis=1)][:1]:
            errors = np.maximum(errors, 0.5 * units / scale)
    return errors
