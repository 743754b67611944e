"""The scale on which graphs are compared, where a column's shape and outliers have no effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from bnppl.families.continuous import GAUSSIAN
from bnppl.families.family import GlmFamily
from bnppl.nodes.design_matrix import Design, build_design
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.nodes.terms.basis import compute_normal_scores
from bnppl.utils.typing import Floats, Ints

_TAIL_PROBABILITY = 0.01
_MIN_TAIL_ROWS = 2
_MAX_BINOMIAL_DISPERSION = 1.2


def to_robust_scale(model_data: ModelData, unchanged: Sequence[int] | Ints = ()) -> ModelData:
    """Replace normal nodes by their normal scores, and cap the outliers of log-link nodes."""
    variables = [
        variable if index in unchanged or index >= model_data.node_count else _transform(variable)
        for index, variable in enumerate(model_data.variables)
    ]
    priors = replace(model_data.priors, autoscale=True)
    return replace(model_data, variables=tuple(variables), priors=priors)


def build_robust_design(model_data: ModelData) -> Design:
    """Return the design whose responses are scored, for complete data."""
    robust = to_robust_scale(model_data)
    return build_design(replace(robust, variables=tuple(map(_to_residuals, robust.variables))))


def restore_values(original: Variable, drawn: Variable, values: Floats) -> Floats:
    """Fill the missing cells of `original` from `values`, which are on the scale of `drawn`."""
    restored = original.column.values.copy()
    is_missing = np.isnan(restored)
    observed, imputed = restored[~is_missing], values[is_missing]
    if drawn is not original and _is_normal(original):
        is_log = original.family.transform == "log"
        imputed = _invert_normal_scores(imputed, np.log(observed) if is_log else observed)
        imputed = np.exp(imputed) if is_log else imputed
    restored[is_missing] = imputed.clip(0) if observed.min() >= 0 else imputed
    return restored


def _invert_normal_scores(scores: Floats, sample: Floats) -> Floats:
    """Return quantiles of `sample`, with linear tails: missing values may lie beyond it."""
    limit = -ndtri(0.5 / len(sample))
    inner = scores.clip(-limit, limit)
    clipped = clip_outliers(sample)
    # A tail that ends in a tie, such as a detection limit, is a bound.
    lower, upper = (
        (clipped == end).sum() <= _TAIL_PROBABILITY * len(sample) + _MIN_TAIL_ROWS
        for end in (clipped.min(), clipped.max())
    )
    slopes = clipped.std() * np.where(scores < 0, lower, upper)
    return np.asarray(np.quantile(clipped, ndtr(inner), method="hazen") + slopes * (scores - inner))


def clip_outliers(values: Floats) -> Floats:
    """Clip at twice the distance from the median to the 1st and the 99th percentile."""
    ordered = np.sort(values[~np.isnan(values)])
    tail = min(max(int(_TAIL_PROBABILITY * len(ordered)), _MIN_TAIL_ROWS), len(ordered) // 4)
    low, median, high = ordered[[tail, len(ordered) // 2, -1 - tail]]
    return values.clip(2 * low - median, 2 * high - median) if low < high else values


def _is_normal(variable: Variable) -> bool:
    return isinstance(variable.family, GlmFamily) and variable.family.is_normal


def _to_residuals(variable: Variable) -> Variable:
    """Replace overdispersed events out of trials by their beta-binomial Pearson residuals.

    A binomial likelihood would count the extra variance as evidence for any parent.
    """
    if variable.family.auxiliary_kind != "trials":
        return variable
    events, trials = variable.column.values, variable.auxiliary_column
    observed, totals = (select_likelihood_rows(variable, values) for values in (events, trials))
    if not 0 < (proportion := observed.sum() / totals.sum()) < 1 or totals.mean() <= 1:
        return variable
    variances = trials.clip(1) * proportion * (1 - proportion)
    residuals = (events - proportion * trials) / np.sqrt(variances)
    dispersion = np.square(select_likelihood_rows(variable, residuals)).mean()
    if dispersion <= _MAX_BINOMIAL_DISPERSION:
        return variable
    correlation = min((dispersion - 1) / (totals.mean() - 1), 1)
    residuals = clip_outliers(residuals / np.sqrt(1 + (trials.clip(1) - 1) * correlation))
    return replace(
        variable,
        column=replace(variable.column, values=residuals),
        family=GAUSSIAN,
        transform="identity",
        auxiliary_column=trials[:0],
    )


def _transform(variable: Variable) -> Variable:
    family, values = variable.family, variable.column.values
    if _is_normal(variable):
        column = replace(variable.column, values=compute_normal_scores(values, values))
        return replace(variable, column=column, family=GAUSSIAN, transform="identity")
    if family.link != "log" or np.isfinite(variable.auxiliary_column).any():
        return variable
    exposure = np.exp(variable.offset) if variable.offset.size else 1.0
    limits = np.nanmax(clip_outliers(values / exposure)) * exposure
    capped = np.minimum(values, np.ceil(limits) + 1 if family.support.is_integer else limits)
    return replace(variable, column=replace(variable.column, values=capped))
