"""Separation: parents that predict a level of a categorical child without error.

The likelihood then has no maximum, and only the prior bounds the coefficients.

References
----------
Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic regression
models, Biometrika 71.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
lazy from scipy import special

from bnppl.model import Model
from bnppl.nodes.design_matrix import get_column_indices
from bnppl.nodes.model_data import Variable, select_likelihood_rows
from bnppl.utils.typing import Bools, Floats, Ints

_SCREENING_ROWS = 100
_MAX_FALSE_POSITIVE_RATE = (
    1e-3  # of the predicted rows under independence: rare levels separate by chance
)
_NEWTON_STEPS = 20
_MIN_DIVERGENT_STEP = 0.5  # under separation, each step adds about 1 to some row's log odds


def find_separating_edges(model: Model) -> Iterator[tuple[str, str]]:
    """Yield the allowed edges whose parent alone separates the child, beyond chance."""
    nodes = model.spec.model_data.variables[: len(model.nodes)]
    if not any(_has_class_probabilities(node) for node in nodes):
        return
    blocks = [_encode_levels(node) for node in nodes]
    owners = np.repeat(np.arange(len(nodes)), [len(block) for block in blocks])
    terms = np.vstack(blocks)
    for child, node in enumerate(nodes):
        parents: set[int] = set()
        for rows, events in _iterate_events(node):
            candidates = np.flatnonzero(model.constraints.allowed[owners, child])
            for subset in (slice(None, None, 1 + len(rows) // _SCREENING_ROWS), slice(None)):
                values = terms[np.ix_(candidates, rows[subset])]
                candidates = candidates[_mark_disjoint_ranges(values, events[subset])]
            for term in candidates:
                if _compute_log_p_value(terms[term, rows], events) < np.log(
                    _MAX_FALSE_POSITIVE_RATE
                ):
                    parents.add(owners[term])
        yield from ((model.nodes[parent], node.name) for parent in sorted(parents))


def find_separating_parents(model: Model, child: int, parents: Sequence[int]) -> list[str]:
    """Return the `parents` that separate `child` alone, else all if they do jointly, else none."""
    design = model.design
    node = design.model_data.variables[child]

    def is_separated(parent_set: Sequence[int]) -> bool:
        terms = design.matrix[get_column_indices(design, parent_set)]
        return any(
            _has_infinite_estimate(terms[:, rows], events) for rows, events in _iterate_events(node)
        )

    if not parents or not _has_class_probabilities(node) or not is_separated(parents):
        return []
    return [model.nodes[p] for p in [p for p in parents if is_separated([p])] or parents]


def warn_of_separation(model: Model, parent_sets: Sequence[Sequence[int]]) -> None:
    """Warn, at the caller's call site, of each node that its parents separate."""
    for child, parents in enumerate(parent_sets):
        if names := find_separating_parents(model, child, parents):
            warnings.warn(describe_separation(names, model.nodes[child]), stacklevel=3)


def describe_separation(parents: Sequence[str], child: str) -> str:
    """Return the warning that `parents` separate `child`."""
    return (
        f"Separation: a level of {child!r} always or never occurs at some values of "
        f"{' and '.join(map(repr, parents))}. The data then bound the effect on one side only, "
        "and its size depends on the prior."
    )


def _has_class_probabilities(node: Variable) -> bool:
    return node.family.name in ("bernoulli", "categorical")


def _encode_levels(node: Variable) -> Floats:
    """Return an indicator for each level of a nominal node, or else its values, by row."""
    values, level_count = node.column.values, len(node.column.levels)
    if level_count <= 2 or node.column.ordered:
        return values[None]
    return np.where(np.isnan(values), np.nan, values == np.arange(level_count)[:, None])


def _iterate_events(node: Variable) -> Iterator[tuple[Ints, Bools]]:
    """Yield the observed rows and the indicator of each level; one suffices for two levels."""
    if _has_class_probabilities(node):
        values = node.column.values
        rows = select_likelihood_rows(node, np.arange(len(values)))
        rows = rows[~np.isnan(values[rows])]
        levels = np.unique(values[rows])
        for level in levels if len(levels) > 2 else levels[1:]:
            yield rows, values[rows] == level


def _mark_disjoint_ranges(terms: Floats, events: Bools) -> Bools:
    """Mark the terms whose ranges in the two classes share one value at most."""
    classes = terms[:, events], terms[:, ~events]
    lower = np.maximum(*(np.fmin.reduce(values, axis=1, initial=np.inf) for values in classes))
    upper = np.minimum(*(np.fmax.reduce(values, axis=1, initial=-np.inf) for values in classes))
    return np.asarray(lower >= upper)


def _compute_log_p_value(term: Floats, events: Bools) -> float:
    """Return the log probability, under independence, of the rows that `term` predicts."""
    term, events = term[~np.isnan(term)], events[~np.isnan(term)]
    predicted = events[~np.isin(term, np.intersect1d(term[events], term[~events]))]
    rate = events.sum() / max(len(events), 1)
    return float(np.log(np.where(predicted, rate, 1 - rate)).sum())


def _has_infinite_estimate(terms: Floats, events: Bools) -> bool:
    """Return whether Newton's method diverges in a logistic regression on the complete rows."""
    is_complete = ~np.isnan(terms).any(axis=0)
    matrix, events = np.vstack([np.ones(len(events)), terms]).T[is_complete], events[is_complete]
    if events.all() or not events.any():
        return False
    log_odds = np.zeros(len(events))
    for _ in range(_NEWTON_STEPS):
        fitted = special.expit(log_odds)
        hessian = matrix.T * (fitted * (1 - fitted)) @ matrix
        step = matrix @ np.linalg.lstsq(hessian, (events - fitted) @ matrix)[0]
        if np.abs(step).max() < _MIN_DIVERGENT_STEP:
            return False
        log_odds += step
    return True
