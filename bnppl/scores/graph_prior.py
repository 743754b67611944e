"""Priors over graphs, as a weight for each parent set."""

from collections.abc import Callable, Sequence
from functools import partial
from math import comb, log

import numpy as np
import pandas as pd

from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, ParentSets
from bnppl.utils.validation import check_names

type GraphPrior = str | pd.DataFrame | np.ndarray
type SetPrior = Callable[[int, ParentSets], Floats]

_CONCENTRATION = 4.0  # a gamma shape: nodes differ in their number of parents
_ODDS_FACTOR = 0.28


def resolve_graph_prior(prior: GraphPrior, nodes: Sequence[str]) -> str | Floats:
    """Return a prior's name, or its edge probabilities in the order of `nodes`, parents in rows."""
    if isinstance(prior, str):
        check_names([prior], ("auto", "size", "uniform"), where="graph_prior", kind="prior")
        return prior
    if isinstance(prior, pd.DataFrame):
        for labels in (prior.index, prior.columns):
            check_names(labels, dict.fromkeys(nodes), where="graph_prior", kind="node")
            for name in labels[labels.duplicated()]:
                raise InputError(f"graph_prior lists {name!r} twice. Keep one row and column.")
        prior = prior.reindex(index=list(nodes), columns=list(nodes))
    try:
        matrix = np.array(prior, dtype=np.float64)
    except TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.shape != (len(nodes), len(nodes)):
        raise InputError(
            f"graph_prior must be 'auto', 'size', 'uniform', or a {len(nodes)} by {len(nodes)} "
            "matrix of edge probabilities with parents in rows."
        )
    np.fill_diagonal(matrix, 0.0)
    for parent, child in np.argwhere(~((matrix >= 0) & (matrix <= 1))):
        raise InputError(
            f"graph_prior for {nodes[parent]!r} -> {nodes[child]!r} is "
            f"{matrix[parent, child]}. Every edge needs a probability from 0 to 1."
        )
    return matrix


def build_prior_scorer(prior: str | Floats | SetPrior, node_count: int) -> SetPrior:
    """Return a function that maps a child and its parent sets to their log prior weights."""
    if callable(prior):
        return prior
    if isinstance(prior, str):

        def score_by_size(child: int, sets: ParentSets) -> Floats:
            if prior == "uniform":
                return np.zeros(len(sets))
            sizes = range(min(sets.shape[1], node_count - 1) + 1)
            weights = np.array([-log(comb(node_count - 1, size)) for size in sizes])
            return np.asarray(weights[np.count_nonzero(sets >= 0, axis=1)])

        return score_by_size

    # Edges with probability 0 or 1 are constraints and have no weight.
    is_uncertain = (prior > 0) & (prior < 1)
    log_absent = np.log1p(-prior, where=is_uncertain, out=np.zeros_like(prior))
    log_present = np.log(prior, where=is_uncertain, out=np.zeros_like(prior))
    log_odds, empty_log_prior = (
        np.pad(log_present - log_absent, ((0, 1), (0, 0))),
        log_absent.sum(axis=0),
    )
    return lambda child, sets: empty_log_prior[child] + log_odds[sets, child].sum(axis=1)


def build_density_prior(density: float, node_count: int) -> SetPrior:
    """Return a beta-binomial prior on the number of parents, for this probability of a link."""
    # A link has two directions, of which acyclicity leaves fewer as the graph gets denser.
    return partial(_score_by_density, _ODDS_FACTOR * density / (1 - density) ** 2, node_count - 1)


def _score_by_density(odds: float, candidate_count: int, child: int, sets: ParentSets) -> Floats:
    sizes = np.arange(min(sets.shape[1], candidate_count))
    absent = _CONCENTRATION / odds + candidate_count - 1 - sizes
    weights = np.append(0, np.log((_CONCENTRATION + sizes) / absent).cumsum())
    return np.asarray(weights[np.count_nonzero(sets >= 0, axis=1)])
