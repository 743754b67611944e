"""Coefficients as effect measures: differences, odds ratios, rate ratios and so on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws, concatenate_draws
from bnppl.nodes.model_data import Variable
from bnppl.nodes.registry import get_node_kind, get_node_model
from bnppl.posterior.clustering import compute_intraclass_correlations, fit_within_between
from bnppl.posterior.contrasts import compute_contrast, list_contrasts
from bnppl.posterior.mixtures import (
    MIXTURE_DRAWS,
    Mixture,
    build_dag_mixtures,
    build_fit_mixtures,
)
from bnppl.posterior.result_readers import is_fit
from bnppl.utils.errors import InputError
from bnppl.utils.intervals import compute_interval_quantiles
from bnppl.utils.parallel import map_parallel
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Seed

_COLUMNS = ("measure", "estimate", "lower", "upper", "probability", "comparison", "event")
_MIN_SPLIT_PROBABILITY = 0.5
_SPLIT_FIT_COUNT = 6

type Row = dict[str, Any]


def effects(
    fit_or_idata: xr.DataTree,
    *,
    interval: float = 0.95,
    split: bool | None = None,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Return each edge's effect, adjusted for the child's other parents, in the data's units.

    Parameters
    ----------
    fit_or_idata : InferenceData
        From `bn.fit`. Or DAG draws, for each edge's effect where it is present, averaged over the
        child's other parents.
    interval : float
        The probability between `lower` and `upper`.
    split : bool, optional
        Whether to add rows for the effects within and between groups. By default, where the
        interval of their difference excludes zero. Curves, interactions and time series have none.

    Returns
    -------
    DataFrame
        Indexed by `(child, term)`, with `measure`, `estimate` (the median), `lower`, `upper`, the
        `comparison` between values of the parent, and a categorical child's `event`. DAG draws add
        each edge's `probability`. Groups add the terms `sd(farm)` and `icc(farm)`. A curve
        has rows between the parent's quantiles, such as `age[20 to 35]`, and an interaction has
        rows at each value of the modifier, such as `dose (sex = male)`.

    Examples
    --------
    >>> import bnppl as bn
    >>> fitted = bn.fit(bn.Model(bn.example(), group="farm"), bn.example_dag(), "laplace")
    >>> bn.effects(fitted).loc[("cough", "pneumonia"), ["measure", "comparison"]].tolist()
    ['odds ratio', 'yes vs no']
    """
    quantile_levels = compute_interval_quantiles(interval)
    if split not in (None, True, False):
        raise InputError(f"split is {split!r}. Pass True, False or None.")
    rng = create_rng(random_seed)
    is_single_dag = is_fit(fit_or_idata)
    model, mixtures = (
        build_fit_mixtures(fit_or_idata) if is_single_dag else build_dag_mixtures(fit_or_idata, rng)
    )
    if split and not model.design.model_data.groupings:
        raise InputError("split requires a model with group. Omit split.")
    if model.conditioned:
        # A lag's group mean contains later values of the child (Nickell 1981).
        if split:
            raise InputError("split gives biased slopes in a time series. Omit split.")
        split = False

    def build_rows(task: tuple[Mixture, np.random.Generator]) -> list[Row]:
        mixture, task_rng = task
        with np.errstate(over="ignore"):
            return [
                *_build_edge_rows(model.design, mixture, quantile_levels, split, task_rng),
                *_build_group_rows(model.design, mixture, quantile_levels, task_rng),
            ]

    tasks = zip(mixtures, rng.spawn(len(mixtures)), strict=True)
    rows = [*child_rows for child_rows in map_parallel(build_rows, tasks)]
    table = pd.DataFrame(rows, columns=["child", "term", *_COLUMNS]).set_index(["child", "term"])
    table.attrs["interval"] = interval
    return table.drop(columns="probability") if is_single_dag else table


def _build_edge_rows(
    design: Design,
    mixture: Mixture,
    quantile_levels: Floats,
    split: bool | None,
    rng: np.random.Generator,
) -> Iterator[Row]:
    child = mixture.components[0][0].child
    variable, node_model = design.model_data.variables[child], get_node_model(design, child)
    slopes = {node: node_model.compute_slopes(node) for node, _ in mixture.components}
    components = {
        parent: [(node, weight) for node, weight in mixture.components if parent in slopes[node]]
        for parent in mixture.probabilities
    }
    contrasts = {
        parent: list_contrasts(design, parent, components[parent]) for parent in components
    }
    split_parents = [
        parent
        for parent, probability in mixture.probabilities.items()
        if probability >= _MIN_SPLIT_PROBABILITY and contrasts[parent][0].is_single_slope
    ]
    split_slopes = {}
    if split is not False and variable.grouping_indices and node_model.has_linear_predictor:
        split_slopes = _compute_split_slopes(design, mixture, split_parents, rng)
    for predictor, (name, event) in enumerate(_describe_predictors(variable)):
        for parent, probability in mixture.probabilities.items():
            counts = [len(slopes[node][parent]) for node, _ in components[parent]]
            weights = np.repeat(np.divide([w for _, w in components[parent]], counts), counts)
            for contrast in contrasts[parent]:
                values = np.concatenate(
                    [
                        compute_contrast(design, node, parent, slopes[node][parent], contrast)
                        for node, _ in components[parent]
                    ]
                )[:, predictor]
                variants = {contrast.label: _compute_quantiles(values, quantile_levels, weights)}
                parts = {
                    f"{contrast.label} ({k})": contrast.step * v[:, contrast.column, predictor]
                    for k, v in split_slopes.get(parent, {}).items()
                }
                if split or _has_slope_difference(list(parts.values()), quantile_levels):
                    variants |= {
                        k: _compute_quantiles(v, quantile_levels) for k, v in parts.items()
                    }
                for label, estimates in variants.items():
                    measure = variable.family.measure
                    estimates = np.exp(estimates) if "ratio" in measure else estimates
                    yield _build_row(
                        name, label, measure, estimates, probability, contrast.comparison, event
                    )


def _compute_split_slopes(
    design: Design,
    mixture: Mixture,
    requested_parents: Sequence[int],
    rng: np.random.Generator,
) -> dict[int, dict[str, Floats]]:
    """Return within- and between-group slopes by parent, from a subsample of the parent sets."""
    modal_node, parent_sets = max(mixture.components, key=itemgetter(1))[0], mixture.parent_sets
    child, covariates = modal_node.child, design.model_data.variables[modal_node.child].covariates
    cumulative_weights = np.cumsum([weight for _, _, weight in parent_sets])
    thresholds = (np.arange(_SPLIT_FIT_COUNT) + 0.5) / _SPLIT_FIT_COUNT * cumulative_weights[-1]
    slopes: dict[int, dict[str, list[Floats]]] = defaultdict(lambda: defaultdict(list))
    for index, multiplicity in zip(
        *np.unique(cumulative_weights.searchsorted(thresholds), return_counts=True), strict=True
    ):
        imputed_design, parents, _ = parent_sets[index]
        if not set(parents) & set(requested_parents):
            continue
        draw_count = MIXTURE_DRAWS * int(multiplicity) // _SPLIT_FIT_COUNT
        inputs = {*parents, *covariates} - set(requested_parents)
        terms = tuple(term for term in modal_node.terms if inputs.issuperset(term.inputs))
        for (parent, name), node in fit_within_between(
            imputed_design, child, parents, terms, draw_count, rng
        ).items():
            if parent in requested_parents:
                slopes[parent][name].append(
                    get_node_model(design, child).compute_slopes(node)[parent]
                )
    return {p: {k: np.concatenate(v) for k, v in parts.items()} for p, parts in slopes.items()}


def _has_slope_difference(variants: Sequence[Floats], quantile_levels: Floats) -> bool:
    limits = [np.quantile(variant - variants[0], quantile_levels[1:]) for variant in variants[1:]]
    return any(lower > 0 or upper < 0 for lower, upper in limits)


def _build_group_rows(
    design: Design, mixture: Mixture, quantile_levels: Floats, rng: np.random.Generator
) -> Iterator[Row]:
    child = mixture.components[0][0].child
    variable, response_scale = (
        design.model_data.variables[child],
        design.standardizations[child].response_scale,
    )
    if not variable.grouping_indices:
        return
    # Pool the parameters that all parent sets have in common.
    auxiliary_slice = slice(None if get_node_kind(variable.family).has_linear_predictor else 0)
    pooled = concatenate_draws(
        [
            NodeDraws(
                child,
                (),
                node.coefficients[:, :1, :1],
                node.auxiliary_parameters[:, auxiliary_slice],
                node.group_sds,
                (),
            )
            for node, _ in mixture.components
        ]
    )
    if len(mixture.components) > 1:
        weights = np.concatenate(
            [
                np.full(len(n.auxiliary_parameters), w / len(n.auxiliary_parameters))
                for n, w in mixture.components
            ]
        )
        thresholds = (np.arange(MIXTURE_DRAWS) + 0.5) / MIXTURE_DRAWS * weights.sum()
        pooled = pooled[weights.cumsum().searchsorted(thresholds)]
    correlations = compute_intraclass_correlations(design, pooled, rng)
    for slot, index in enumerate(variable.grouping_indices):
        group = design.model_data.groupings[index].name
        sd_quantiles = _compute_quantiles(
            pooled.group_sds[:, slot] * response_scale, quantile_levels
        )
        yield _build_row(variable.name, f"sd({group})", "standard deviation", sd_quantiles)
        if correlations is not None:
            icc_quantiles = _compute_quantiles(correlations[:, slot], quantile_levels)
            yield _build_row(
                variable.name, f"icc({group})", "intraclass correlation", icc_quantiles
            )


def _build_row(
    child: str,
    term: str,
    measure: str,
    estimates: Floats,
    probability: float = np.nan,
    comparison: str = "",
    event: str = "",
) -> Row:
    cells = (measure, *estimates.tolist(), probability, comparison, event)
    return {"child": child, "term": term} | dict(zip(_COLUMNS, cells, strict=True))


def _compute_quantiles(
    values: Floats, quantile_levels: Floats, weights: Floats | None = None
) -> Floats:
    if weights is None or weights.min() == weights.max():
        return np.quantile(values, quantile_levels)
    return np.quantile(values, quantile_levels, weights=weights, method="inverted_cdf")


def _describe_predictors(variable: Variable) -> list[tuple[str, str]]:
    """Return the child's name in the table and the modelled event, for each linear predictor."""
    levels = variable.column.levels
    if variable.family.is_nominal:
        return [(f"{variable.name}[{level}]", f"{level} vs {levels[0]}") for level in levels[1:]]
    if len(levels) > 2:
        return [(variable.name, f"higher, of {' < '.join(map(str, levels))}")]
    return [(variable.name, f"{levels[1]} vs {levels[0]}" if levels else "")]
