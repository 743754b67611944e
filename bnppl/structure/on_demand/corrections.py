"""A screening score, corrected by the exact scores that are known.

The core of a parent set is its most probable subset with an exact score. The set takes the
correction of its core, plus an increment for each other member: the exact one at the core if that
is known, and otherwise the member's mean increment.
"""

from dataclasses import dataclass, field

import numpy as np

from bnppl.graphs.parent_sets import list_subsets
from bnppl.scores.local import LocalScores
from bnppl.structure.search.hash_set import contains_keys, hash_parent_sets
from bnppl.structure.search.pool import Pool, add_sets, find_rows
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, ParentSets

# The typical relative error of a set's weight, by how a member's increment is obtained.
_MEAN_INCREMENT_ERROR, _KNOWN_INCREMENT_ERROR = 0.5, 0.15
_MAX_WEAK_GAIN = 3.0  # nats; the error of the screening score grows with a parent's strength


@dataclass(slots=True, eq=False)
class Corrections:
    """One child's exact scores, in `pool`. `sets` has the same rows, by decreasing weight.

    `differences` is their exact minus their screening score. By parent, `increments` is its mean
    effect on that difference where it is weak, and `max_increments` its largest effect.
    """

    pool: Pool
    sets: ParentSets = field(init=False)
    differences: Floats = field(init=False)
    increments: Floats = field(init=False)
    max_increments: Floats = field(init=False)


def add_exact_scores(corrections: Corrections, scores: LocalScores, sets: ParentSets) -> bool:
    """Score those of `sets` that are new, and return whether there were any."""
    pool, node_count = corrections.pool, len(scores.constraints.nodes)
    if not len(add_sets(pool, scores, sets)):
        return False
    assert scores.screening
    screened = scores.screening(pool.child, pool.sets)
    differences = pool.log_evidence - screened
    order = np.argsort(-pool.log_evidence - pool.log_prior, kind="stable")
    corrections.sets, corrections.differences = pool.sets[order], differences[order]

    subsets, rows, members = list_subsets(pool.sets)
    is_known = mark_exact_sets(corrections, subsets)
    rows, members, subset_rows = (
        rows[is_known],
        members[is_known],
        find_rows(pool, subsets[is_known]),
    )
    increments = differences[rows] - differences[subset_rows]
    gains = screened[rows] - screened[subset_rows]
    is_weak = np.maximum(gains, gains + increments) < _MAX_WEAK_GAIN
    # Each parent's mean is shrunk towards the median of all parents.
    totals = np.bincount(members, increments * is_weak, node_count)
    median = np.median(increments[is_weak]) if is_weak.any() else 0.0
    corrections.increments = (totals + median) / (np.bincount(members, is_weak, node_count) + 1)
    corrections.max_increments = corrections.increments.copy()
    np.maximum.at(corrections.max_increments, members, increments * (gains < _MAX_WEAK_GAIN))
    return True


def mark_exact_sets(corrections: Corrections, sets: ParentSets) -> Bools:
    return contains_keys(hash_parent_sets(sets), corrections.pool.scored_keys)


def correct_scores(
    corrections: Corrections, scores: LocalScores, sets: ParentSets
) -> tuple[Floats, Floats]:
    """Return the corrected scores, and the relative error due to each slot of `sets`."""
    assert scores.screening
    sets = np.array(sets, np.int16, order="C")
    differences, errors = _predict_differences(
        sets, corrections.sets, corrections.differences, corrections.increments
    )
    return scores.screening(corrections.pool.child, sets) + differences, errors


@jit
def _predict_differences(
    sets: ParentSets, exact_sets: ParentSets, exact_differences: Floats, increments: Floats
) -> tuple[Floats, Floats]:
    # Masks of the members modulo 64 reject most non-subsets in one operation.
    masks, sizes = np.full(len(exact_sets), 0), np.full(len(exact_sets), 0)
    for exact in range(len(exact_sets)):
        for member in exact_sets[exact]:
            if member >= 0:
                masks[exact] |= 1 << (member & 63)
                sizes[exact] += 1
    differences, errors = np.zeros(len(sets)), np.zeros(sets.shape)
    slots, is_in_core = np.full(len(increments), -1), np.zeros(sets.shape[1], np.bool_)
    for row in range(len(sets)):
        mask, size, core = 0, 0, -1
        while size < sets.shape[1] and sets[row, size] >= 0:
            mask |= 1 << (sets[row, size] & 63)
            slots[sets[row, size]], is_in_core[size] = size, False
            differences[row] += increments[sets[row, size]]
            errors[row, size] = _MEAN_INCREMENT_ERROR
            size += 1
        for exact in range(len(exact_sets)):
            if masks[exact] & ~mask:
                continue
            member_count, outside_count, outside_slot = 0, 0, 0
            for index in range(sizes[exact]):
                slot = slots[exact_sets[exact, index]]
                member_count += slot >= 0
                if slot >= 0 and not is_in_core[slot]:
                    outside_count, outside_slot = outside_count + 1, slot
            if member_count < sizes[exact]:
                continue
            if member_count == size:
                differences[row] = exact_differences[exact]
                for slot in range(size):
                    errors[row, slot] = 0.0
                break
            if core < 0:
                core = exact
                differences[row] += exact_differences[core]
                for index in range(sizes[core]):
                    slot = slots[exact_sets[core, index]]
                    differences[row] -= increments[sets[row, slot]]
                    errors[row, slot], is_in_core[slot] = 0.0, True
            elif outside_count == 1 and sizes[exact] == sizes[core] + 1:
                differences[row] += exact_differences[exact] - exact_differences[core]
                differences[row] -= increments[sets[row, outside_slot]]
                errors[row, outside_slot] = _KNOWN_INCREMENT_ERROR
        for slot in range(size):
            slots[sets[row, slot]] = -1
    return differences, errors
