"""Listing and counting the parent sets that constraints allow."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from math import comb

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.utils.typing import Bools, Ints, ParentSets


def pad_sets(sets: Sequence[Collection[int]]) -> ParentSets:
    """Convert sets of node indices to sorted rows, padded with -1.

    >>> pad_sets([(2, 0), ()]).tolist()
    [[0, 2], [-1, -1]]
    """
    width = max(map(len, sets), default=0)
    rows = [sorted(members) + [-1] * (width - len(members)) for members in sets]
    return np.array(rows, dtype=np.int16).reshape(len(sets), width)


def to_parent_lists(sets: ParentSets) -> list[list[int]]:
    """Convert padded rows to lists of node indices."""
    return [[parent for parent in row if parent >= 0] for row in sets.tolist()]


def pad_to_width(sets: ParentSets, width: int) -> ParentSets:
    """Pad or truncate `sets` to `width` slots."""
    if sets.shape[1] == width:
        return sets
    padded = np.full((len(sets), width), -1, np.int16)
    padded[:, : sets.shape[1]] = sets[:, :width]
    return padded


def sort_sets(sets: ParentSets) -> ParentSets:
    """Sort each row in ascending order, with the padding last."""
    return np.sort(sets.view(np.uint16), axis=-1).view(np.int16)


def list_subsets(
    sets: ParentSets, is_removed: Bools | None = None
) -> tuple[ParentSets, Ints, Ints]:
    """List each set without each member. Also return the set's row and the member.

    `is_removed` selects the slots to remove in turn. By default, all that hold a member.
    """
    rows, slots = np.nonzero(sets >= 0 if is_removed is None else is_removed)
    subsets = sets[rows]
    subsets[np.arange(len(rows)), slots] = -1
    return sort_sets(subsets), rows, sets[rows, slots].astype(np.int64)


def count_parent_sets(constraints: Constraints) -> list[int]:
    """Count each node's parent sets, without listing them."""
    required_counts = constraints.required.sum(axis=0)
    optional_counts = constraints.allowed.sum(axis=0) - required_counts
    capacities = constraints.max_parents - required_counts
    return [
        _count_subsets(candidate_count, max_size)
        for candidate_count, max_size in zip(
            optional_counts.tolist(), capacities.tolist(), strict=True
        )
    ]


@lru_cache(maxsize=1024)
def _count_subsets(candidate_count: int, max_size: int) -> int:
    return sum(comb(candidate_count, size) for size in range(max_size + 1))


def list_parent_sets(constraints: Constraints, child: int) -> ParentSets:
    """List a node's parent sets depth first, so that each follows a subset that is one smaller.

    Later nodes are added first, so that the sets without either of the last two both come before.
    """
    required = constraints.required[:, child]
    required_parents = required.nonzero()[0]
    optional_parents = (constraints.allowed[:, child] & ~required).nonzero()[0]
    subsets = _enumerate_subsets(
        len(optional_parents), int(constraints.max_parents[child]) - len(required_parents)
    )
    sets = np.full((len(subsets), constraints.max_parents.max()), -1, dtype=np.int16)
    sets[:, : subsets.shape[1]] = np.append(optional_parents, -1)[subsets]
    if not len(required_parents):
        return sets
    sets[:, -len(required_parents) :] = required_parents
    return sort_sets(sets)


@lru_cache(maxsize=8)
def _enumerate_subsets(candidate_count: int, max_size: int) -> ParentSets:
    layers = [np.full((1, max_size), -1, dtype=np.int16)]
    for size in range(max_size):
        last = layers[-1][:, size - 1] if size else np.array([-1])
        rows, members = np.nonzero(np.arange(candidate_count) > last[:, None])
        layers.append(layers[-1][rows])
        layers[-1][:, size] = members
    subsets = np.concatenate(layers)
    return (
        subsets[np.lexsort(np.where(subsets < 0, -candidate_count, -subsets).T[::-1])]
        if max_size
        else subsets
    )
