"""Select the terms with which a node's parameters are drawn, in the data's units."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bnppl.nodes.design_matrix import Design, compute_link_scale, get_column_indices
from bnppl.nodes.model_data import replace_values, select_likelihood_rows
from bnppl.nodes.terms.basis import SMOOTHNESS_LEVELS
from bnppl.nodes.terms.evaluation import get_spline_basis
from bnppl.nodes.terms.formula import Factor, Term, quote_name
from bnppl.nodes.terms.group_means import GroupMean, compute_residual_means, varies_within_groups
from bnppl.nodes.terms.solver import TermBlocks, VariableBlocks, build_term_regression
from bnppl.utils.cache import Cache
from bnppl.utils.typing import Floats

type Selection = tuple[Term | GroupMean, ...]

_TERM_SLOPE = 0.35  # the prior SD under which terms are selected, in SDs of the child
_MIN_PROBABILITY = 0.5
_MIN_COMPLETE_ROWS = 20


def list_terms(design: Design, child: int, parents: Sequence[int]) -> Selection:
    """Return all terms that the regression can have: its named ones, or else its optional ones."""
    variable = design.model_data.variables[child]
    if variable.has_optional_terms:
        return tuple(_list_optional_terms(design, child, parents).values())
    inputs = {*variable.covariates, *parents}
    return tuple(term for term in variable.named_terms if inputs.issuperset(term.inputs))


def select_terms(designs: Sequence[Design], child: int, parents: Sequence[int]) -> Selection:
    """Return the named terms, or the optional ones that are probable on average over `designs`."""
    terms = list_terms(designs[0], child, parents)
    if not (terms and designs[0].model_data.variables[child].has_optional_terms):
        return terms
    probabilities = np.mean([_get_probabilities(d, child, parents) for d in designs], axis=0)
    return tuple(t for t, p in zip(terms, probabilities, strict=True) if p > _MIN_PROBABILITY)


def select_observed_terms(design: Design, child: int, parents: Sequence[int]) -> Selection:
    """Select once for all imputations, on the rows in which the regression is fully observed."""
    origin = design.origin or design
    variable = origin.model_data.variables[child]
    if not variable.has_optional_terms:
        return list_terms(origin, child, parents)

    def select() -> Selection:
        variables = list(origin.model_data.variables)
        rows = select_likelihood_rows(variable, np.arange(origin.model_data.row_count))
        for index in (child, *parents):
            rows = rows[~np.isnan(variables[index].column.values[rows])]
        if len(rows) < _MIN_COMPLETE_ROWS:
            return ()
        variables[child] = replace(variable, likelihood_rows=rows)
        # The values that replace NaN are in unused rows or columns.
        model_data = replace_values(
            replace(origin.model_data, variables=tuple(variables)),
            [np.nan_to_num(v.column.values, nan=np.nanmax(v.column.values)) for v in variables],
        )
        matrix = np.nan_to_num(origin.matrix)
        complete = replace(origin, model_data=model_data, matrix=matrix, origin=origin)
        return select_terms([complete], child, parents)

    return _get_or_build(origin, (select_observed_terms, child, *sorted(parents)), select)


def _get_or_build[T](design: Design, key: Hashable, build: Callable[[], T]) -> T:
    """Each key has its own lock, so that threads can select for several regressions at once."""
    return design.cache.get_or_build(key, Cache).get_or_build(key, build)


def _list_optional_terms(
    design: Design, child: int, parents: Sequence[int]
) -> dict[Hashable, Term | GroupMean]:
    """Return the terms by their key in `TermRegression.compute_term_probabilities`."""
    model_data, variables = design.model_data, design.model_data.variables
    names = {
        index: quote_name(variables[index].name)
        for index in sorted((*parents, *variables[child].covariates))
        if variables[index].is_term_input
    }
    terms: list[Term | GroupMean] = [
        Term(f"spline({name})", (Factor("spline", (index,)),))
        for index, name in names.items()
        if not variables[index].column.levels and get_spline_basis(design, index).values.size
    ]
    terms += [
        GroupMean(f"mean({name} | {quote_name(model_data.groupings[g].name)})", index, g)
        for index, name in names.items()
        for g in variables[child].grouping_indices
        if g in model_data.within_groupings
        and index in parents
        and varies_within_groups(design, index, g)
    ]
    by_key: dict[Hashable, Term | GroupMean] = {term: term for term in terms}
    for pair in combinations(names, 2):
        factors = tuple(Factor("linear", (index,)) for index in pair)
        by_key[pair] = Term(":".join(names[index] for index in pair), factors)
    return by_key


def _get_probabilities(design: Design, child: int, parents: Sequence[int]) -> list[float]:
    key = (select_terms, child, *sorted(parents))
    return _get_or_build(design, key, lambda: _compute_probabilities(design, child, parents))


def _compute_probabilities(design: Design, child: int, parents: Sequence[int]) -> list[float]:
    model_data, variable = design.model_data, design.model_data.variables[child]
    terms, empty = _list_optional_terms(design, child, parents), design.matrix[:0]
    blocks = [VariableBlocks(empty, empty)] * len(model_data.variables)
    for index in (*parents, *variable.covariates):
        linear = design.matrix[get_column_indices(design, [index])]
        factor = linear - linear.mean(axis=1, keepdims=True)
        sd = np.sqrt(np.square(factor).mean()) or 1.0
        optional: list[tuple[Hashable, Sequence[Floats]]] = []
        for term in terms.values():
            if isinstance(term, GroupMean) and term.parent == index:
                means = compute_residual_means(design, child, parents, term)
                optional.append((term, [means[:, model_data.groupings[term.grouping].codes] / sd]))
            elif isinstance(term, Term) and term.inputs == (index,):
                basis = get_spline_basis(design, index).evaluate(linear[0]).T
                levels = np.split(basis, np.cumsum(SMOOTHNESS_LEVELS))
                optional.append((term, [block for block in levels if len(block)]))
        is_input = model_data.variables[index].is_term_input
        blocks[index] = VariableBlocks(linear, factor / sd if is_input else empty, optional)
    probabilities = build_term_regression(
        design,
        child,
        TermBlocks(blocks),
        slope=model_data.priors.slope,
        term_slope=_TERM_SLOPE * compute_link_scale(variable),
    ).compute_term_probabilities(sorted(parents))
    return [probabilities.get(key, 0.0) for key in terms]
