"""Make local scores score-equivalent: Markov-equivalent DAGs then have the same sum.

Let f(S) be the log of the mean, over the orderings of S, of the evidence of the complete DAG on S.
A child scores f(parents + child) - f(parents). Only nodes that the constraints allow on either side
of the child are reordered; its other parents are conditioned on.
"""

from dataclasses import dataclass, field

import numpy as np

from bnppl.graphs.parent_sets import list_subsets, sort_sets
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets, Scorer

MAX_ORDERED_NODES = 6
"""A larger set has too many orderings. The member that its pairs favour as a child comes last."""

_SETS_PER_TASK = 256


class PairGains:
    """The plain score that each single parent adds, computed when it is first needed."""

    def __init__(self, score_directed: Scorer, node_count: int) -> None:
        self._score_directed = score_directed
        self._gains = np.where(np.eye(node_count, dtype=bool), 0.0, np.nan)

    def compare(self, parents: ParentSets | Ints, children: ParentSets | Ints) -> Floats:
        """Return the log Bayes factor of each parent -> child against the reversed edge."""
        pairs = np.stack(np.broadcast_arrays(parents, children)).reshape(2, -1).astype(np.int16)
        pairs = np.hstack([pairs, pairs[::-1]])
        if (is_new := np.isnan(self._gains[*pairs])).any():
            sources, targets = np.unique(pairs[:, is_new], axis=1)
            sets = np.append(sources, np.full_like(sources, -1))[:, None]
            scores = score_batches(self._score_directed, np.tile(targets, 2), sets)
            self._gains[sources, targets] = np.subtract(*scores.reshape(2, -1))
        return np.asarray(self._gains[parents, children] - self._gains[children, parents])


@dataclass(frozen=True, slots=True, eq=False)
class EquivalentScorer:
    """Scores for the children among `is_member`, a mask of nodes with a last entry for padding.

    Calls from several threads give the same values, provided that `score_directed` does not depend
    on how sets are batched. Only orderings that agree with `precedes` are averaged. It is the
    adjacency matrix of a DAG.
    """

    score_directed: Scorer
    is_member: Bools
    pair_gains: PairGains
    precedes: Bools | None = None
    _joint_scores: dict[bytes, float] = field(default_factory=dict)

    def __call__(self, child: int, parent_sets: ParentSets) -> Floats:
        parent_sets = np.asarray(parent_sets, np.int16)
        padded = np.pad(parent_sets, ((0, 0), (0, 1)), constant_values=-1)
        families = padded.copy()
        families[:, -1] = child
        joint = self._compute_joint_scores(sort_sets(np.concatenate([families, padded])))
        return np.asarray(joint[: len(padded)] - joint[len(padded) :])

    def _compute_joint_scores(self, sets: ParentSets) -> Floats:
        keys, member_counts = _build_keys(sets), self.is_member[sets].sum(axis=1)
        # Descend to find the sets that are not cached. A set's subsets have one member less.
        layers, subsets = [], sets[:0]
        for member_count in range(member_counts.max(initial=0), 0, -1):
            candidates = np.concatenate([sets[member_counts == member_count], subsets])
            rows = {key: row for row, key in enumerate(_build_keys(candidates))}
            new_keys = [key for key in rows if key not in self._joint_scores]
            last_nodes, subsets = self._split_sets(
                candidates[[rows[key] for key in new_keys]], member_count
            )
            layers.append((new_keys, last_nodes, subsets))
        layers = [layer for layer in layers if layer[0]]
        directed_scores = score_batches(
            self.score_directed,
            np.concatenate([sets[:0, 0], *(last_nodes.ravel() for _, last_nodes, _ in layers)]),
            np.concatenate([sets[:0], *(subsets for *_, subsets in layers)]),
        )
        for new_keys, last_nodes, subsets in reversed(layers):
            directed_scores, terms = np.split(
                directed_scores, [len(directed_scores) - len(subsets)]
            )
            terms = (terms + self._read_cache(_build_keys(subsets))).reshape(last_nodes.shape)
            is_last = self._find_last_nodes(last_nodes)
            means = np.logaddexp.reduce(np.where(is_last, terms, -np.inf), axis=1)
            means -= np.log(is_last.sum(axis=1))
            self._joint_scores.update(zip(new_keys, means.tolist(), strict=True))
        return self._read_cache(keys)

    def _read_cache(self, keys: list[bytes]) -> Floats:
        """A set without members is not cached, and has f = 0."""
        return np.array([self._joint_scores.get(key, 0.0) for key in keys])

    def _find_last_nodes(self, members: ParentSets) -> Bools:
        """Return which members precede no other in their row."""
        if self.precedes is None:
            return np.ones(members.shape, bool)
        return np.asarray(~self.precedes[members[:, :, None], members[:, None]].any(axis=2))

    def _split_sets(self, sets: ParentSets, member_count: int) -> tuple[ParentSets, ParentSets]:
        """Return the members that may be last, with dims (set, member), and the sets without."""
        is_last = self.is_member[sets]
        if member_count > MAX_ORDERED_NODES and len(sets):
            members = sets[is_last].reshape(len(sets), member_count)
            preferences = self.pair_gains.compare(members[:, :, None], members[:, None])
            totals = np.where(self._find_last_nodes(members), preferences.sum(axis=1), -np.inf)
            is_last = sets == np.take_along_axis(members, totals.argmax(axis=1)[:, None], 1)
        subsets, _, last_nodes = list_subsets(sets, is_last)
        return last_nodes.astype(np.int16).reshape(len(sets), -1 if len(sets) else 0), subsets


def score_batches(scorer: Scorer, children: ParentSets, sets: ParentSets) -> Floats:
    """Score each of `sets` for the child in the same row of `children`, on all cores."""
    order = np.argsort(children, kind="stable")
    is_start = np.diff(children[order], prepend=-1) != 0
    is_start[::_SETS_PER_TASK] = True
    tasks, scores = np.split(order, np.flatnonzero(is_start))[1:], np.empty(len(sets))
    results = map_parallel(lambda rows: scorer(int(children[rows[0]]), sets[rows]), tasks)
    for rows, values in zip(tasks, results, strict=True):
        scores[rows] = values
    return scores


def _build_keys(sets: ParentSets) -> list[bytes]:
    """Return each sorted set as bytes, which NumPy strips of the padding's trailing zeros."""
    keys: list[bytes] = np.ascontiguousarray(sets + 1).view(f"S{2 * sets.shape[1]}")[:, 0].tolist()
    return keys
