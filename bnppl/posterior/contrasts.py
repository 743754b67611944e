"""The comparisons that describe a parent's effect: a slope, or several where terms make it vary."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bnppl.nodes.design_matrix import Design, apply_transform, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.data_units import build_predictor_map, get_term_names
from bnppl.nodes.model_data import Variable
from bnppl.nodes.terms.evaluation import compute_term_columns, count_term_columns
from bnppl.utils.typing import Floats

_CURVE_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_MODIFIER_QUANTILES = (0.1, 0.5, 0.9)
_MAX_ROUNDING_ERROR = 0.05  # relative to the smallest gap between quantiles


@dataclass(frozen=True, slots=True)
class Contrast:
    """The effect of a change by `step` in one of a parent's linear terms, number `column`.

    For other terms it is `fraction` of the change from `values[0]` to `values[1]`, at the value of
    any modifier in `conditions`. Values are level indices, or proportions if there are trials.
    """

    label: str
    comparison: str
    column: int
    step: float
    values: tuple[float, float]
    fraction: float = 1.0
    conditions: Mapping[int, float] = frozendict()
    is_single_slope: bool = True


def list_contrasts(
    design: Design, parent: int, components: Sequence[tuple[NodeDraws, float]]
) -> list[Contrast]:
    """Follow the curve and the modifiers that over half the weight of `components` has."""
    variables, total = design.model_data.variables, sum(weight for _, weight in components)
    source = variables[parent]
    shares: dict[int, float] = defaultdict(float)  # the parent's own share is that of its curve
    for node, weight in components:
        terms = [term for term in node.terms if parent in term.inputs]
        inputs = {*term.inputs for term in terms} - {parent}
        inputs |= {*f.inputs for term in terms for f in term.factors if f.kind != "linear"}
        for index in inputs:
            shares[index] += weight / total
    if shares.get(parent, 0) > 0.5:
        contrasts = _list_curve_contrasts(source)
    else:
        contrasts = _list_slope_contrasts(source, has_terms=bool(shares))
    return [
        replace(
            contrast,
            label=f"{contrast.label} ({variables[index].name} = {text})",
            comparison=f"{contrast.comparison}, at {variables[index].name} = {text}",
            conditions={index: value},
            is_single_slope=False,
        )
        for index in sorted(shares)
        if index != parent and shares[index] > 0.5
        for value, text in _list_values(variables[index], _MODIFIER_QUANTILES).items()
        for contrast in contrasts
    ] or contrasts


def compute_contrast(
    design: Design, node: NodeDraws, parent: int, slopes: Floats, contrast: Contrast
) -> Floats:
    """Return the change in the predictors, in the data's units, with dims (draw, predictor).

    `slopes` are those of the parent's linear terms. Other inputs are averaged over the data.
    """
    variables, change = design.model_data.variables, contrast.step * slopes[:, contrast.column]
    start = 1 + len(get_column_indices(design, [*variables[node.child].covariates, *node.parents]))
    for term in node.terms:
        block = node.coefficients[:, start : (start := start + count_term_columns(design, term))]
        if parent not in term.inputs:
            continue
        columns = []
        for value in contrast.values:
            fixed = {**contrast.conditions, parent: value}
            values = {
                i: fixed[i] * _get_denominators(variables[i])
                if i in fixed
                else variables[i].column.values
                for i in term.inputs
            }
            columns.append(compute_term_columns(design, term, values))
        is_observed = ~np.isnan([values[i] for i in term.inputs]).any(axis=0)
        difference = contrast.fraction * np.nanmean((columns[1] - columns[0])[is_observed], axis=0)
        change = change + difference @ block @ build_predictor_map(design, node.child)
    return np.asarray(change)


def shorten_label(label: str, comparison: str) -> str:
    """Remove from a contrast's label the quantiles and the modifier that `comparison` repeats.

    >>> shorten_label("age[20 to 35] (sex = male)", "35 vs 20, at sex = male")
    'age'
    """
    values, _, condition = comparison.partition(", at ")
    high, _, low = values.partition(" vs ")
    return label.removesuffix(f" ({condition})").removesuffix(f"[{low} to {high}]")


def _list_slope_contrasts(source: Variable, *, has_terms: bool) -> list[Contrast]:
    if levels := source.column.levels:
        return [
            Contrast(label, f"{levels[column + 1]} vs {levels[0]}", column, 1.0, (0, column + 1))
            for column, label in enumerate(get_term_names(source))
        ]
    comparison, step = _describe_step(source)
    if not has_terms:
        return [Contrast(source.name, comparison, 0, step, (0, 0))]
    low, *_, high = _list_values(source, _MODIFIER_QUANTILES)
    fraction = step / _compute_distance(source, low, high)
    return [Contrast(source.name, comparison, 0, step, (low, high), fraction)]


def _list_curve_contrasts(source: Variable) -> list[Contrast]:
    return [
        Contrast(
            f"{source.name}[{low_text} to {high_text}]",
            f"{high_text} vs {low_text}",
            0,
            _compute_distance(source, low, high),
            (low, high),
            is_single_slope=False,
        )
        for (low, low_text), (high, high_text) in pairwise(
            _list_values(source, _CURVE_QUANTILES).items()
        )
    ]


def _describe_step(source: Variable) -> tuple[str, float]:
    """Return a description of a numeric parent's compared values, and their distance."""
    quantity = source.name
    if source.family.auxiliary_kind == "trials":
        quantity = f"the proportion of {source.name}"
        if source.transform == "identity":
            return "per 10 percentage points", 0.1
    if source.transform == "identity":
        return "per unit", 1.0
    return f"per doubling of {'1 + ' * (source.transform == 'log1p')}{quantity}", float(np.log(2))


def _compute_distance(source: Variable, low: float, high: float) -> float:
    return float(np.diff(apply_transform(np.array([low, high]), source.transform))[0])


def _get_denominators(variable: Variable) -> Floats:
    if variable.family.auxiliary_kind == "trials":
        return variable.auxiliary_column
    return np.ones(len(variable.column.values))


def _list_values(variable: Variable, probabilities: Sequence[float]) -> dict[float, str]:
    """Return a variable's levels, or its distinct rounded quantiles, each with its text."""
    if variable.column.levels:
        return {index: str(level) for index, level in enumerate(variable.column.levels)}
    sample = variable.column.values / _get_denominators(variable)
    sample = sample[~np.isnan(sample)]
    quantiles = np.unique(np.quantile(sample, probabilities, method="inverted_cdf"))
    if len(quantiles) < 3:  # most values are equal
        others = np.quantile(np.unique(sample), probabilities, method="inverted_cdf")
        quantiles = np.union1d(quantiles, others)
    tolerance = _MAX_ROUNDING_ERROR * np.diff(quantiles).min(initial=np.ptp(quantiles))
    for digits in range(2, 18):
        rounded = [float(f"{value:.{digits}g}") for value in quantiles]
        if np.abs(rounded - quantiles).max() <= tolerance:
            break
    return {value: f"{value:.15g}" for value in rounded}
