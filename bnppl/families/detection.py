"""Detection of a column's family from its values, its name and the rest of its table."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.special import betainc, chdtrc, gammainc, rel_entr

from bnppl.data.columns import Column, to_categorical
from bnppl.families import level_order
from bnppl.families.categorical import BERNOULLI, CATEGORICAL, ORDINAL
from bnppl.families.column_names import NameKind, classify_name
from bnppl.families.continuous import GAUSSIAN, LOGNORMAL
from bnppl.families.counts import NEGATIVE_BINOMIAL
from bnppl.families.family import GlmFamily
from bnppl.families.level_order import Covariates
from bnppl.utils.errors import ColumnsError, InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.typing import Floats

_MIN_MEASUREMENT = 10
_MIN_MEASUREMENT_VALUES = _MIN_GROUPS = 5
_MAX_GRADES, _MAX_LIKERT_LEVELS, _MAX_SHORT_SCALE = 12, 7, 5
_MIN_TREND_PROPORTION = 0.5
_MIN_SKEWNESS = 0.5
_MIN_LOG_LIKELIHOOD_RATIO = 3.0
_MISSING_TAIL_ROWS, _AMBIGUOUS_TAIL_ROWS = 5.0, 2.0
_REJECT_P_VALUE, _ACCEPT_P_VALUE = 0.003, 0.05


def detect_families(
    columns: Sequence[Column], table: Sequence[Column], groups: Sequence[str] | None
) -> list[GlmFamily]:
    """Return the family of each of `columns`, given all modelled columns and the model's `groups`.

    Raise one error that lists all apparent cluster identifiers. `groups` is None if the score
    supports no groups.
    """
    covariates = Covariates(table)
    for column in columns:
        check_not_identifier(column)
    families = [detect_family(column, covariates) for column in columns]
    if ambiguous := [c for c, family in zip(columns, families, strict=True) if family is None]:
        message = _format_ambiguity_message(ambiguous, groups)
        raise ColumnsError(message, (column.name for column in ambiguous))
    return [family for family in families if family is not None]


def detect_family(column: Column, covariates: Covariates | None = None) -> GlmFamily | None:
    """Return a family, or None for a column that appears to identify clusters."""
    if column.levels:
        if len(column.levels) == 2:
            return BERNOULLI
        return ORDINAL if column.ordered else _select_nominal_family(len(column.levels))
    values = column.values[~np.isnan(column.values)]
    distinct = np.unique(values)
    if len(distinct) == 2:
        return BERNOULLI
    if (distinct != np.floor(distinct)).any():
        return _select_continuous_family(values)
    name_kind, covariates = classify_name(column.name), covariates or Covariates(())
    is_repeated = 2 * len(distinct) <= len(values)
    if name_kind is NameKind.IDENTIFIER and distinct[0] >= 0 and not _is_count(values, distinct):
        return CATEGORICAL if len(distinct) < _MIN_GROUPS else None
    if name_kind is NameKind.NOMINAL and is_repeated and not _has_smooth_histogram(values):
        return _select_nominal_family(len(distinct))
    if is_repeated and len(distinct) <= _MAX_GRADES:
        return _select_short_range_family(column, values, distinct, name_kind, covariates)
    if is_repeated and name_kind is NameKind.UNKNOWN and _is_numbering(distinct):
        return _select_numbering_family(column, values, distinct, covariates)
    if name_kind is NameKind.MEASUREMENT and _compute_skewness(values) < _MIN_SKEWNESS:
        return GAUSSIAN
    return _select_quantity_family(values, distinct)


def _select_short_range_family(
    column: Column, values: Floats, distinct: Floats, name_kind: NameKind, covariates: Covariates
) -> GlmFamily:
    """Select among few levels. Nothing is rejected: ordinal and nominal parents are equivalent."""
    is_scale = distinct[0] <= 1 and np.ptp(distinct) <= _MAX_GRADES
    if name_kind is NameKind.GRADE and np.ptp(distinct) <= _MAX_GRADES:
        return ORDINAL
    if name_kind is NameKind.COUNT and (distinct[0] == 0 or (distinct[0] == 1 and not is_scale)):
        return NEGATIVE_BINOMIAL
    if _is_count(values, distinct) or _is_count_without_zeros(values, distinct):
        return NEGATIVE_BINOMIAL
    if (
        name_kind is NameKind.UNKNOWN
        and _is_numbering(distinct)
        and level_order.is_non_monotone(covariates.compute_level_means(column))
    ):
        return CATEGORICAL
    is_measurement = name_kind is NameKind.MEASUREMENT and len(distinct) > _MAX_LIKERT_LEVELS
    if len(distinct) < _MIN_MEASUREMENT_VALUES or (is_scale and not is_measurement):
        return ORDINAL
    return _select_quantity_family(values, distinct) if distinct[0] == 0 else GAUSSIAN


def _select_numbering_family(
    column: Column, values: Floats, distinct: Floats, covariates: Covariates
) -> GlmFamily | None:
    """Select for many levels that are numbered as codes would be."""
    quantity_family = _select_quantity_family(values, distinct)
    is_zero_inflated = 4 * np.count_nonzero(values == 0) > len(values)
    if is_zero_inflated or _has_smooth_histogram(values) or _is_count(values, distinct):
        return quantity_family
    level_means = covariates.compute_level_means(column)
    if any(covariate.is_cluster_property for covariate in level_means):
        return None
    varying = [covariate for covariate in level_means if not covariate.is_constant_within_levels]
    if level_order.has_level_effects(varying):
        is_ordered = level_order.compute_trend_proportion(varying) > _MIN_TREND_PROPORTION
        return quantity_family if is_ordered else _select_nominal_family(len(distinct))
    # No column depends on it, so its family does not matter. Equal group sizes imply a design.
    is_balanced = np.ptp(np.unique(values, return_counts=True)[1]) == 0
    return None if is_balanced and len(distinct) > CATEGORICAL.max_levels else quantity_family


def _select_nominal_family(level_count: int) -> GlmFamily | None:
    return CATEGORICAL if level_count <= CATEGORICAL.max_levels else None


def _select_quantity_family(values: Floats, distinct: Floats) -> GlmFamily:
    if distinct[0] < 0 or _is_far_from_zero(values) or _is_tail_truncated(values):
        return _select_continuous_family(values)
    return NEGATIVE_BINOMIAL if len(distinct) < 30 or _compute_skewness(values) > 0 else GAUSSIAN


def _is_numbering(distinct: Floats) -> bool:
    """Return whether the values start at 0, 1, 11, 101 or the like, and fill half their range."""
    first = distinct[0]
    is_first_code = first in (0, 1, 11) or (first > 0 and first % 100 == 1 and first != 2001)
    return bool(is_first_code and 2 * len(distinct) > np.ptp(distinct))


def _has_smooth_histogram(values: Floats) -> bool:
    counts = np.unique(values, return_counts=True)[1].astype(np.float64)
    return len(counts) > _MAX_GRADES and level_order.has_frequency_trend(counts)


def _is_count(values: Floats, distinct: Floats) -> bool:
    """Detect counts from zero. A short scale must also have the histogram of a count."""
    if distinct[0] != 0 or _is_tail_truncated(values):
        return False
    if distinct[-1] <= _MAX_SHORT_SCALE:
        return _compute_count_p_value(values) > _REJECT_P_VALUE
    return len(distinct) <= _MAX_GRADES or _compute_skewness(values) > _MIN_SKEWNESS


def _select_continuous_family(values: Floats) -> GlmFamily:
    if values.min() <= 0 or _compute_skewness(values) < _MIN_SKEWNESS:
        return GAUSSIAN
    logs = np.log(values)
    log_likelihood_ratio = len(values) * (np.log(values.std() / logs.std()) - logs.mean())
    return LOGNORMAL if log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO else GAUSSIAN


def _compute_skewness(values: Floats) -> float:
    z_scores = (values - values.mean()) / values.std()
    return float(np.mean(z_scores * z_scores * z_scores))


def _is_far_from_zero(values: Floats) -> bool:
    # Use a quantile, so that one low outlier does not turn weights into counts.
    minimum, low_quantile, median = np.quantile(values, [0, 0.02, 0.5])
    # Such as skin folds of 7 to 60 mm. Counts of that size usually have a larger variance.
    is_compact = median >= 2 * max(_MIN_MEASUREMENT, values.std())
    return bool(
        (is_compact and minimum >= _MIN_MEASUREMENT / 2)
        or (minimum > 1 and low_quantile >= _MIN_MEASUREMENT)
    )


def _is_tail_truncated(values: Floats) -> bool:
    """Return whether a count with this mean and variance would often exceed the maximum value."""
    maximum = values.max()
    # Counts that depend on a few strong causes have a lighter tail, but it still decays.
    if np.count_nonzero(values > 0.9 * maximum) <= 0.02 * len(values):
        return False
    tail_rows = _compute_expected_tail_rows(maximum + 1, values)
    if tail_rows > _MISSING_TAIL_ROWS or tail_rows < _AMBIGUOUS_TAIL_ROWS or maximum > _MAX_GRADES:
        return bool(tail_rows > _MISSING_TAIL_ROWS)
    # In a small sample the tail is inconclusive, so test the full histogram.
    return _compute_count_p_value(values) < _REJECT_P_VALUE


def _is_count_without_zeros(values: Floats, distinct: Floats) -> bool:
    """Detect a count with a mean of 3 to 5, of which a small sample may contain no zero."""
    has_thin_tail = np.count_nonzero(values == distinct[-1]) <= max(2, 0.03 * len(values))
    has_count_range = distinct[0] in (1, 2) and len(distinct) >= 7 and distinct[-1] <= 20
    return bool(
        has_count_range and has_thin_tail and _compute_count_p_value(values) > _ACCEPT_P_VALUE
    )


def _compute_count_p_value(values: Floats) -> float:
    """Return the p-value of a G test against a count with the mean and variance of `values`."""
    maximum = values.max()
    observed = np.bincount(values.astype(np.int64))
    expected = -np.diff(
        [len(values), *_compute_expected_tail_rows(np.arange(1, maximum + 2), values)]
    )
    return float(chdtrc(max(maximum - 1, 1), 2 * rel_entr(observed, expected).sum()))


def _compute_expected_tail_rows(threshold: Floats | float, values: Floats) -> Floats:
    """Return the expected rows >= `threshold` for a count with the moments of `values`."""
    mean, variance = values.mean(), values.var()
    if variance > 1.001 * mean:
        probability = betainc(threshold, mean**2 / (variance - mean), 1 - mean / variance)
    else:
        probability = gammainc(threshold, mean)
    return np.asarray(len(values) * probability)


def check_not_identifier(column: Column) -> None:
    """Raise InputError if `column` contains integers that identify the rows."""
    name, values = column.name, column.values[~np.isnan(column.values)]
    row_count = len(values)
    if (
        row_count < 8
        or column.levels
        or (values != np.floor(values)).any()
        or len(distinct := np.unique(values)) < row_count
    ):
        return
    # Measurements with this density would contain ties.
    span = distinct[-1] - distinct[0] + 1
    is_dense = span == row_count or row_count**2 / (2 * span) > 10
    if is_dense or classify_name(name) is NameKind.IDENTIFIER:
        raise InputError(
            t"Column {name!r} looks like an identifier: it contains a different integer in every "
            t"row ({distinct[0]:.15g} to {distinct[-1]:.15g}). Remove it with "
            t"{Option('exclude', [name])}, or, for a measurement, pass "
            t"{Option('families', {name: 'gaussian'})}."
        )


def _format_ambiguity_message(columns: Sequence[Column], groups: Sequence[str] | None) -> str:
    distinct = {column.name: to_categorical(column).levels for column in columns}
    description = "; ".join(
        f"{name!r} has {len(levels):,} values, from {levels[0]!r} to {levels[-1]!r}"
        for name, levels in distinct.items()
    )
    # A grouping needs a label in every row, and most labels in several.
    repeated = [
        c.name
        for c in columns
        if 1.5 * len(distinct[c.name]) <= len(c.values) and not np.isnan(c.values).any()
    ]
    new_groups = [] if groups is None else repeated[: 2 - len(groups)]
    all_groups = [*(groups or ()), *new_groups]
    options = []
    if new_groups:
        options.append(Option("group", all_groups if len(all_groups) > 1 else all_groups[0]))
    if excluded := [name for name in distinct if name not in new_groups]:
        options.append(Option("exclude", excluded))
    lines = Message("\n    ").join(map(Message, options))
    return Message(
        t"Column {description}. These look like identifiers or codes, not quantities. For "
        t"identifiers of farms, subjects or other clusters, pass\n\n"
        t"    {lines}\n\n"
        t"Otherwise set the family in {Option('families')}: 'categorical' for up to "
        t"{CATEGORICAL.max_levels} codes, 'ordinal' for grades, 'negative_binomial' for a count, "
        t"or 'gaussian' for a measurement."
    )
