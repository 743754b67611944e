"""Emission distributions: log densities and weighted maximum likelihood estimators."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, stats

from bnppl.data.columns import Column
from bnppl.utils.typing import Floats

# Without a minimum SD, a state can collapse onto one value and the likelihood is unbounded.
_MIN_RELATIVE_SD = 1e-2
_LOG_SIZE_BOUNDS = (-7.0, 14.0)


@dataclass(frozen=True, slots=True)
class Emission:
    """`estimate` takes a column without missing values, and weights with dims (row, state) that
    sum to 1 for each state. It returns a table of parameters with a row for each state.
    `log_density` takes values with dims (row, 1) and such a table."""

    estimate: Callable[[Column, Floats], pd.DataFrame]
    log_density: Callable[[Floats, pd.DataFrame], Floats]


def _fit_normal(column: Column, weights: Floats) -> pd.DataFrame:
    mean = column.values @ weights
    sd = np.sqrt((weights * (column.values[:, None] - mean) ** 2).sum(axis=0))
    min_sd = max(
        _MIN_RELATIVE_SD * column.values.std(), np.diff(np.unique(column.values)).min() / 2
    )
    return pd.DataFrame({"mean": mean, "sd": np.maximum(sd, min_sd)})


def _evaluate_normal(values: Floats, table: pd.DataFrame) -> Floats:
    mean, sd = table.to_numpy().T
    return np.asarray(stats.norm.logpdf(values, mean, sd))


def _fit_lognormal(column: Column, weights: Floats) -> pd.DataFrame:
    return _fit_normal(replace(column, values=np.log(column.values)), weights).add_prefix("log_")


def _evaluate_lognormal(values: Floats, table: pd.DataFrame) -> Floats:
    return _evaluate_normal(np.log(values), table) - np.log(values)


def _fit_poisson(column: Column, weights: Floats) -> pd.DataFrame:
    return pd.DataFrame({"mean": column.values @ weights})


def _evaluate_poisson(values: Floats, table: pd.DataFrame) -> Floats:
    return np.asarray(stats.poisson.logpmf(values, table["mean"].to_numpy()))


def _fit_negative_binomial(column: Column, weights: Floats) -> pd.DataFrame:
    counts, indices = np.unique(column.values, return_inverse=True)
    table = _fit_poisson(column, weights)

    def compute_loss(mean: float, frequencies: Floats, log_size: float) -> float:
        return -float(frequencies @ _compute_nbinom_logpmf(counts, mean, np.exp(log_size)))

    objectives = (
        partial(compute_loss, mean, np.bincount(indices, state_weights))
        for mean, state_weights in zip(table["mean"], weights.T, strict=True)
    )
    log_sizes = [
        optimize.minimize_scalar(objective, bounds=_LOG_SIZE_BOUNDS).x for objective in objectives
    ]
    return table.assign(dispersion=np.exp(-np.array(log_sizes) / 2))


def _evaluate_negative_binomial(values: Floats, table: pd.DataFrame) -> Floats:
    mean, dispersion = table.to_numpy().T
    return _compute_nbinom_logpmf(values, mean, dispersion**-2)


def _compute_nbinom_logpmf(counts: Floats, mean: Floats | float, size: Floats | float) -> Floats:
    return np.asarray(stats.nbinom.logpmf(counts, size, size / (size + mean)))


def _fit_categorical(column: Column, weights: Floats) -> pd.DataFrame:
    codes, level_count = column.values.astype(np.int64), len(column.levels)
    probabilities = [np.bincount(codes, state_weights, level_count) for state_weights in weights.T]
    return pd.DataFrame(probabilities, columns=pd.Index(column.levels))


def _evaluate_categorical(values: Floats, table: pd.DataFrame) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(table.to_numpy().T)[values[:, 0].astype(np.int64)])


CATEGORICAL_EMISSION = Emission(_fit_categorical, _evaluate_categorical)
EMISSIONS = frozendict(
    gaussian=Emission(_fit_normal, _evaluate_normal),
    lognormal=Emission(_fit_lognormal, _evaluate_lognormal),
    poisson=Emission(_fit_poisson, _evaluate_poisson),
    negative_binomial=Emission(_fit_negative_binomial, _evaluate_negative_binomial),
    bernoulli=CATEGORICAL_EMISSION,
    categorical=CATEGORICAL_EMISSION,
    ordinal=CATEGORICAL_EMISSION,
)
