"""Evidence on whether the values of an integer column are ordered, from the rest of its table.

If they are, the means of other columns change gradually with them. If they are codes, those means
are exchangeable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
lazy from scipy.optimize import isotonic_regression
lazy from scipy.special import chdtrc, fdtrc

from bnppl.data.columns import Column
from bnppl.utils.typing import Floats

_MAX_COVARIATES, _MAX_INDICATORS = 60, 6
_SIGNIFICANCE_LEVEL = 1e-3
_MIN_NON_MONOTONE_PROPORTION = 0.2
_MIN_DEGREE, _MAX_DEGREE = 3, 8


@dataclass(frozen=True, slots=True, eq=False)
class LevelMeans:
    """The means of one covariate at each observed level, in the order of the levels."""

    means: Floats
    counts: Floats
    within_variance: float

    def compute_deviance(self, fitted: Floats | float) -> float:
        return float(self.counts @ (self.means - fitted) ** 2 / max(self.within_variance, 1e-9))

    @property
    def is_constant_within_levels(self) -> bool:
        return self.within_variance < 1e-9

    @property
    def is_cluster_property(self) -> bool:
        """Whether it is constant within levels, and no smooth function of them such as a square."""
        steps = np.sign(np.diff(self.means.round(9)))
        is_smooth = steps.all() and np.count_nonzero(np.diff(steps)) <= 1
        return self.is_constant_within_levels and not is_smooth

    @property
    def null_deviance(self) -> float:
        return self.compute_deviance(np.average(self.means, weights=self.counts))


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns of a table, as ranks or as indicators of their most frequent levels."""

    columns: Sequence[Column]

    @cached_property
    def _encoded(self) -> list[tuple[str, Floats]]:
        # Sorted, so that the selection does not depend on the order of the columns.
        columns = sorted(self.columns, key=lambda column: column.name)
        encoded = ((c.name, values) for c in columns for values in _encode_covariate(c))
        return list(islice(encoded, _MAX_COVARIATES))

    def compute_level_means(self, column: Column) -> list[LevelMeans]:
        """Return the means of every other column at the levels of `column`."""
        codes = pd.factorize(column.values, sort=True)[0]
        result = []
        for name, values in self._encoded:
            is_observed = (codes >= 0) & ~np.isnan(values)
            row_codes, observed = codes[is_observed], values[is_observed]
            counts = np.bincount(row_codes).astype(np.float64)
            level_count = np.count_nonzero(counts)
            if name == column.name or not 3 <= level_count <= len(observed) - 10:
                continue
            means = np.bincount(row_codes, observed) / np.maximum(counts, 1)
            variance = np.square(observed - means[row_codes]).sum() / (len(observed) - level_count)
            if np.ptp(observed):
                result.append(LevelMeans(means[counts > 0], counts[counts > 0], float(variance)))
        return result


def _encode_covariate(column: Column) -> Iterator[Floats]:
    series = pd.Series(column.values)
    if len(column.levels) <= 2 or column.ordered:
        yield np.asarray(series.rank(pct=True), dtype=np.float64)
        return
    for level in series.value_counts().sort_index().nlargest(_MAX_INDICATORS).index:
        yield (series == level).astype(np.float64).mask(series.isna()).to_numpy(np.float64)


def is_non_monotone(covariates: Sequence[LevelMeans]) -> bool:
    """Return whether monotone fits miss a significant and sizeable part of the associations."""
    # A recoding of the column, such as an indicator of one level, is no evidence about its order.
    associated = [c for c in _select_associated(covariates) if not c.is_constant_within_levels]
    deviances = [
        min(
            c.compute_deviance(isotonic_regression(c.means, weights=c.counts, increasing=sign).x)
            for sign in (True, False)
        )
        for c in associated
    ]
    unexplained = sum(
        deviance
        for deviance, c in zip(deviances, associated, strict=True)
        if _is_significant(deviance, c, len(covariates))
    )
    return unexplained > _MIN_NON_MONOTONE_PROPORTION * sum(c.null_deviance for c in associated)


def has_level_effects(covariates: Sequence[LevelMeans]) -> bool:
    """Return whether the means of any covariate differ between the levels."""
    return bool(_select_associated(covariates))


def compute_trend_proportion(covariates: Sequence[LevelMeans]) -> float:
    """Return the mean proportion of the variance between levels that smooth trends explain.

    It is adjusted for sampling error and for the degree of the trend: about 0 for codes, and about
    1 for a quantity.
    """
    proportions = []
    for covariate in _select_associated(covariates):
        fitted, degree = _fit_trend(covariate.means, covariate.counts)
        null_df = len(fitted) - 1
        residual = covariate.compute_deviance(fitted) * null_df / (null_df - degree) - null_df
        proportions.append(1 - residual / (covariate.null_deviance - null_df))
    return float(np.mean(proportions))


def has_frequency_trend(counts: Floats) -> bool:
    """Return whether an F test prefers a smooth histogram to exchangeable `counts`."""
    if not np.ptp(log_counts := np.log(counts)):
        return False
    fitted, degree = _fit_trend(log_counts, np.ones(len(counts)))
    residual_df = len(counts) - degree - 1
    ratio = fitted.var() / max((log_counts - fitted).var(), 1e-12)
    p_value = fdtrc(degree, residual_df, ratio * residual_df / degree)
    return bool(ratio > 1 and p_value < _SIGNIFICANCE_LEVEL)


def _select_associated(covariates: Sequence[LevelMeans]) -> list[LevelMeans]:
    return [c for c in covariates if _is_significant(c.null_deviance, c, len(covariates))]


def _is_significant(deviance: float, covariate: LevelMeans, test_count: int) -> bool:
    return bool(test_count * chdtrc(len(covariate.means) - 1, deviance) < _SIGNIFICANCE_LEVEL)


def _fit_trend(values: Floats, weights: Floats) -> tuple[Floats, int]:
    """Return the fitted values of a polynomial in the rank of the level, and its degree."""
    ranks = np.arange(len(values))
    degree = min(int(np.clip(len(values) // 6, _MIN_DEGREE, _MAX_DEGREE)), len(values) - 2)
    return np.polynomial.Legendre.fit(ranks, values, degree, w=np.sqrt(weights))(ranks), degree
