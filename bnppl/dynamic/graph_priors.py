"""Parent-set priors of time-varying nodes: by set size, or by empirical Bayes.

All assign prior odds of 1 to a node's first lag. Most series are autocorrelated, and a correlated
variable must not be a proxy for that lag at a lower prior penalty.

References
----------
Scott and Berger (2010), Bayes and empirical-Bayes multiplicity adjustment in the variable-selection
problem, Annals of Statistics 38.
"""

from functools import partial
from math import comb, log

import numpy as np
lazy from scipy.special import softmax

from bnppl.dynamic.lags import format_lag_name
from bnppl.graphs.constraints import Constraints
from bnppl.scores.graph_prior import SetPrior, build_density_prior
from bnppl.scores.local import LocalScores
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Bools, Floats, ParentSets
lazy from bnppl.structure.search.pool import Pool, add_sets, list_neighbors

# Wide priors on slopes mask weak edges, so the unconstrained estimate would be too low.
_MIN_MEAN_PARENTS = 2
_EXTRA_BEAM_WIDTH = 2
_ITERATIONS = 20


def build_size_prior(constraints: Constraints) -> SetPrior:
    """Return a prior that is uniform over set sizes, and over the candidate sets of each size."""
    return partial(_evaluate_size_prior, _mask_penalized(constraints))


def build_lagged_density_prior(density: float, constraints: Constraints) -> SetPrior:
    """Adapt `build_density_prior` to links that have one possible direction, at twice the odds."""
    prior = build_density_prior(density, len(constraints.nodes))
    return partial(_evaluate_density_prior, _mask_penalized(constraints), prior)


def learn_graph_prior(scores: LocalScores) -> SetPrior:
    """Estimate the edge density, and the overdispersion of out-degrees and of in-degrees.

    Each node has a gamma weight as a parent and another as a child. So a variable with many
    children is a more probable parent of another node, unless out-degrees are homogeneous.
    """
    penalized = _mask_penalized(scores.constraints) & ~scores.constraints.required.T
    prior, children = scores.log_prior, np.flatnonzero(penalized.any(axis=1)).tolist()
    pools = list(map_parallel(partial(_find_probable_sets, scores), children))
    min_density = min(_MIN_MEAN_PARENTS * len(children) / (penalized.sum() or 1), 0.5)
    for _ in range(_ITERATIONS):
        edge_probs, pair_count = np.zeros(penalized.shape), 0.0
        for pool in pools:
            set_probs = softmax(pool.log_evidence + prior(pool.child, pool.sets))
            is_member = _mask_members(penalized[pool.child], pool.sets)
            edge_probs[pool.child] = np.bincount(
                pool.sets[is_member], set_probs[is_member.nonzero()[0]], len(penalized)
            )
            pair_count += float(set_probs @ (is_member.sum(axis=1) * (is_member.sum(axis=1) - 1)))
        estimate = (edge_probs.sum() + 1) / (penalized.sum() + 2)
        density = max(estimate, min_density)
        odds = density / (1 - density) * _estimate_parent_weights(edge_probs, estimate * penalized)
        variance = max(pair_count / (np.square(estimate * penalized.sum(axis=1)).sum() or 1) - 1, 0)
        prior = partial(_evaluate_weighted_prior, penalized, odds, variance)
    return prior


def _mask_penalized(constraints: Constraints) -> Bools:
    """Mark each node's candidate parents except its first lag, with dims (child, parent)."""
    first_lags = np.array([format_lag_name(node, 1) for node in constraints.nodes])
    return np.asarray(constraints.allowed.T & (first_lags[:, None] != np.array(constraints.nodes)))


def _mask_members(penalized: Bools, sets: ParentSets) -> Bools:
    return np.asarray(penalized[sets] & (sets >= 0))


def _evaluate_size_prior(penalized: Bools, child: int, sets: ParentSets) -> Floats:
    candidate_count = int(penalized[child].sum())
    weights = [-log(comb(candidate_count, size) or 1) for size in range(sets.shape[1] + 1)]
    return np.asarray(np.take(weights, _mask_members(penalized[child], sets).sum(axis=1)))


def _evaluate_density_prior(
    penalized: Bools, prior: SetPrior, child: int, sets: ParentSets
) -> Floats:
    is_member = _mask_members(penalized[child], sets)
    return np.asarray(prior(child, np.where(is_member, sets, -1)) + log(2) * is_member.sum(axis=1))


def _evaluate_weighted_prior(
    penalized: Bools, odds: Floats, variance: float, child: int, sets: ParentSets
) -> Floats:
    """Return the log prior, with the child's gamma weight of this `variance` integrated out."""
    is_member, mean_size = _mask_members(penalized[child], sets), odds[child] @ penalized[child]
    steps = np.log1p(variance * np.arange(sets.shape[1])) - np.log1p(variance * mean_size)
    size_terms = np.append(0, steps.cumsum())[is_member.sum(axis=1)]
    return np.asarray(size_terms + np.log(odds[child])[sets].sum(axis=1, where=is_member))


def _estimate_parent_weights(edge_probs: Floats, expected: Floats) -> Floats:
    """Return posterior means given the other children, so that no child's data count twice."""
    degrees, mean_degrees = edge_probs.sum(axis=0), expected.sum(axis=0)
    excess = np.square(degrees - mean_degrees).sum() - np.square(edge_probs - expected).sum()
    variance = max(excess, 0) / (np.square(mean_degrees).sum() or 1)
    return np.asarray(
        (1 + variance * (degrees - edge_probs)) / (1 + variance * (mean_degrees - expected))
    )


def _find_probable_sets(scores: LocalScores, child: int) -> Pool:
    """Score the neighbours of each set visited by hill climbing, and of the next best few."""
    constraints, pool = scores.constraints, Pool(child)
    required = constraints.required[:, child]
    candidates = np.flatnonzero(constraints.allowed[:, child] & ~required)
    add_sets(pool, scores, np.flatnonzero(required).astype(np.int16)[None])
    expanded: list[int] = []
    while True:
        top_rows = np.argsort(-pool.log_evidence - pool.log_prior)[: 1 + _EXTRA_BEAM_WIDTH].tolist()
        if not (queue := [row for row in top_rows if row not in expanded]):
            return pool
        expanded.append(queue[0])
        base = pool.sets[queue[:1]]
        add_sets(pool, scores, list_neighbors(base, candidates, constraints.max_parents[child])[0])
