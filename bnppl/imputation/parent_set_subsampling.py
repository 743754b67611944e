"""DAG updates under a new imputation that score only a subsample of the parent sets.

A random subsample contains each node's current set. Given the subsamples, the posterior over the
DAGs within them is exact, and any move that leaves it invariant does so for the full posterior too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
import pandas as pd

from bnppl.graphs.constraints import Constraints
from bnppl.graphs.parent_sets import pad_to_width, sort_sets, to_parent_lists
from bnppl.results.edge_counts import compute_edge_frequencies
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling import sample_table
from bnppl.structure.search.hash_set import Keys, hash_parent_sets
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints, ParentSets

_SECONDS_PER_NODE = 1e-3
_MIN_SETS, _MAX_SETS = 8, 200
_OVERSAMPLING_SQUARED, _FULL_OVERSAMPLING_NODES = 2.0, 18
_UNIFORM_WEIGHT = 0.05
_UNIFORM_SETS, _UNIFORM_FRACTION = 0.4, 0.01  # included regardless of the estimated probabilities
_TEMPERATURE = 1.5  # scores differ by a few nats between imputations
_PILOT_DRAWS = 4000
_MAX_EXACT_NODES = 19
_CACHED_SET_FACTOR = 4
_FIXED_POINT_ONE = 2**30  # integers keep the inclusion probabilities exact


@dataclass(frozen=True, slots=True, eq=False)
class ParentSetPool:
    """All parent sets, in the layout of a `ScoreTable`, with estimated posterior probabilities.

    `cached_scores` holds the scores that do not depend on the imputation, and NaN for the others.
    `corrections` are added to the scores that a chain computes.
    """

    starts: Ints
    parents: ParentSets
    keys: Keys  # in ascending order
    key_rows: Ints
    log_prior: Floats
    cached_scores: Floats
    corrections: Floats
    probabilities: Floats


@dataclass(frozen=True, slots=True, eq=False)
class ParentProposalWeights:
    """The weight with which each node proposes each other, if sets are too many to enumerate."""

    probabilities: Floats


@dataclass(frozen=True, slots=True, eq=False)
class ParentSetSubsample:
    """Sets in the layout of a pool, with the log inclusion probability of each if not current.

    `current_rows` holds the rows of the current DAG.
    """

    starts: Ints
    parents: ParentSets
    log_prior: Floats
    cached_scores: Floats
    corrections: Floats
    log_inclusion: Floats
    current_rows: Ints


type Subsampler = Callable[[ParentSets, np.random.Generator], ParentSetSubsample]


def compute_subsample_sizes(seconds_per_set: Floats) -> Floats:
    """Return the number of sets that each node can score per imputation within its time budget."""
    return np.clip(_SECONDS_PER_NODE / seconds_per_set, _MIN_SETS, _MAX_SETS)


def compute_oversampling(seconds_per_set: Floats) -> Floats:
    """Return for each node the reciprocal of the probability above which a set is always included.

    Larger networks have modes that differ in many sets at once, which must be included together.
    """
    scale = min(len(seconds_per_set) / _FULL_OVERSAMPLING_NODES, 1) ** 2
    return np.maximum(scale * np.sqrt(_OVERSAMPLING_SQUARED / seconds_per_set), _MIN_SETS)


def _hash_nodes(children: Ints, sets: ParentSets) -> Keys:
    """Hash each child with its parent set."""
    rows = np.array(sets, np.int16, order="C").reshape(prod(sets.shape[:-1]), sets.shape[-1])
    return hash_parent_sets(rows).reshape(sets.shape[:-1]) + children.astype(np.uint64)


def build_pool(table: ScoreTable) -> ParentSetPool:
    children = np.repeat(np.arange(len(table.nodes)), np.diff(table.starts))
    keys, rows = np.unique(_hash_nodes(children, table.parents), return_index=True)
    assert len(keys) == len(table)
    cached_scores, zeros = np.full(len(table), np.nan), np.zeros(len(table))
    return ParentSetPool(
        table.starts, table.parents, keys, rows, table.log_prior, cached_scores, zeros, zeros
    )


def find_pool_rows(pool: ParentSetPool, dags: ParentSets) -> Ints:
    return pool.key_rows[np.searchsorted(pool.keys, _hash_nodes(np.arange(dags.shape[-2]), dags))]


def compute_frequencies(source: ParentSetPool | ParentProposalWeights, dags: ParentSets) -> Floats:
    """Return the frequencies in `dags`, with dims (draw, node, slot), as `source.probabilities`."""
    if isinstance(source, ParentSetPool):
        return np.bincount(
            find_pool_rows(source, dags).ravel(), minlength=len(source.probabilities)
        ) / len(dags)
    edge_counts = compute_edge_frequencies(dags[None]) * len(dags)
    links = np.sqrt(edge_counts + edge_counts.T)
    return np.asarray(links / np.maximum(links.sum(axis=1, keepdims=True), 1))


def draw_tempered_dags(table: ScoreTable, rng: np.random.Generator) -> ParentSets:
    """Draw DAGs from the tempered posterior of one imputation."""
    tempered = drop_infinite_scores(replace(table, log_evidence=table.log_evidence / _TEMPERATURE))
    method = "exact" if len(table.nodes) <= _MAX_EXACT_NODES else "mcmc"
    draws = sample_table(tempered, _PILOT_DRAWS // 2, chains=2, method=method, random_seed=rng)
    return np.concatenate(draws.parents)


def build_proposal_weights(values: Floats, constraints: Constraints) -> ParentProposalWeights:
    """Weight nodes by the rank correlation of `values`, which has dims (node, row)."""
    correlations = (
        pd.DataFrame(values[: len(constraints.nodes)].T).rank().corr().abs().fillna(0).to_numpy()
    )
    is_optional = constraints.allowed & ~constraints.required
    is_optional = is_optional | is_optional.T
    weights = (
        is_optional / (1 + np.argsort(np.argsort(np.where(is_optional, -correlations, 1)))) ** 1.5
    )
    return ParentProposalWeights(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1))


def build_subsampler(
    source: ParentSetPool | ParentProposalWeights, scores: LocalScores
) -> Subsampler:
    """Build the function that draws a subsample containing a given DAG."""
    if isinstance(source, ParentProposalWeights):
        return partial(
            _subsample_by_toggling, source, scores, compute_subsample_sizes(scores.seconds_per_set)
        )
    sizes, oversampling = np.diff(source.starts), compute_oversampling(scores.seconds_per_set)
    inclusion = np.repeat(oversampling, sizes) * source.probabilities
    inclusion += np.repeat((_UNIFORM_SETS + _UNIFORM_FRACTION * oversampling) / sizes, sizes)
    inclusion[~np.isnan(source.cached_scores)] *= _CACHED_SET_FACTOR
    widths = np.ceil(np.minimum(inclusion, 1) * _FIXED_POINT_ONE).astype(np.int64)
    return partial(_subsample_pool, source, np.append(0, widths.cumsum()))


def _subsample_pool(
    pool: ParentSetPool, cumulative: Ints, dag: ParentSets, rng: np.random.Generator
) -> ParentSetSubsample:
    """Draw a systematic sample of each node's sets that contains its current set."""
    current_rows, bounds = find_pool_rows(pool, dag), cumulative[pool.starts]
    current_points = rng.integers(cumulative[current_rows], cumulative[current_rows + 1])
    first_points = bounds[:-1] + (current_points - bounds[:-1]) % _FIXED_POINT_ONE
    points = [
        np.arange(*span, _FIXED_POINT_ONE) for span in zip(first_points, bounds[1:], strict=True)
    ]
    rows = np.searchsorted(cumulative, np.concatenate(points), side="right") - 1
    return ParentSetSubsample(
        np.searchsorted(rows, pool.starts),
        pool.parents[rows],
        pool.log_prior[rows],
        pool.cached_scores[rows],
        pool.corrections[rows],
        np.log((cumulative[rows + 1] - cumulative[rows]) / _FIXED_POINT_ONE),
        np.searchsorted(rows, current_rows),
    )


def score_candidate_sets(scores: LocalScores, starts: Ints, parents: ParentSets) -> ScoreTable:
    sets_by_node = list(enumerate(np.split(parents, starts[1:-1])))
    evidence = np.concatenate(
        list(map_parallel(lambda node_sets: scores.log_evidence(*node_sets), sets_by_node))
    )
    prior = np.concatenate([scores.log_prior(*node_sets) for node_sets in sets_by_node])
    return ScoreTable(scores.constraints.nodes, starts, parents, evidence, prior)


def drop_infinite_scores(table: ScoreTable) -> ScoreTable:
    """Drop the sets whose score is not finite under the imputation."""
    rows = np.flatnonzero(np.isfinite(table.log_evidence))
    if len(rows) == len(table):
        return table
    columns = (table.parents[rows], table.log_evidence[rows], table.log_prior[rows])
    return ScoreTable(table.nodes, np.searchsorted(rows, table.starts), *columns)


def _subsample_by_toggling(
    weights: ParentProposalWeights,
    scores: LocalScores,
    sizes: Floats,
    dag: ParentSets,
    rng: np.random.Generator,
) -> ParentSetSubsample:
    """List the sets that differ from the current in a few nodes, chosen independently of `dag`."""
    n, constraints = len(dag), scores.constraints
    max_toggles = np.log2(sizes).astype(np.int64)
    cumulative = (weights.probabilities + _UNIFORM_WEIGHT / n).cumsum(axis=1)
    toggles: list[set[int]] = [set() for _ in range(n)]
    for node in rng.permutation(np.repeat(np.arange(n), max_toggles // 2)).tolist():
        neighbor = int(np.searchsorted(cumulative[node], rng.random() * cumulative[node, -1]))
        # Both directions, so that the edge can be reversed.
        for parent, child in ((node, neighbor), (neighbor, node)):
            is_optional = (
                constraints.allowed[parent, child] and not constraints.required[parent, child]
            )
            if is_optional and len(toggles[child]) < max_toggles[child]:
                toggles[child].add(parent)
    sets_by_node = [
        _enumerate_toggled_sets(
            parent_set, sorted(toggles[child]), constraints.max_parents[child], dag.shape[1]
        )
        for child, parent_set in enumerate(to_parent_lists(dag))
    ]
    starts = np.cumsum([0, *map(len, sets_by_node)])
    log_prior = np.concatenate(
        [scores.log_prior(*node_sets) for node_sets in enumerate(sets_by_node)]
    )
    indices = [
        (node_sets == parent_set).all(axis=1).argmax()
        for node_sets, parent_set in zip(sets_by_node, dag, strict=True)
    ]
    cached_scores, zeros = np.full(starts[-1], np.nan), np.zeros(starts[-1])
    parents = np.concatenate(sets_by_node)
    return ParentSetSubsample(
        starts, parents, log_prior, cached_scores, zeros, zeros, starts[:-1] + indices
    )


def _enumerate_toggled_sets(
    parent_set: Sequence[int], toggles: list[int], max_parents: int, width: int
) -> ParentSets:
    fixed_parents = [parent for parent in parent_set if parent not in toggles]
    toggle_masks = np.arange(1 << len(toggles))[:, None] >> np.arange(len(toggles)) & 1
    toggle_masks = toggle_masks[toggle_masks.sum(axis=1) + len(fixed_parents) <= max_parents]
    sets = np.hstack(
        [np.tile(fixed_parents, (len(toggle_masks), 1)), np.where(toggle_masks, toggles, -1)]
    )
    return pad_to_width(sort_sets(sets.astype(np.int16)), width)
