"""Parent sets as 64-bit keys, and an open-addressing hash set of keys."""

import numpy as np
from numpy.typing import NDArray

from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.typing import Bools, Ints, ParentSets

type Keys = NDArray[np.uint64]
type HashSet = NDArray[np.uint64]
"""A power of two of slots, each a key or 0, and then the count of keys."""


def create_hash_set() -> HashSet:
    return np.zeros(257, np.uint64)


@jit
def hash_parent_sets(sets: ParentSets) -> Keys:
    """Hash sets to 64 bits, independently of their padding."""
    keys = np.empty(len(sets), np.uint64)
    for row in range(len(sets)):
        key = np.uint64(2**63)
        for slot in range(sets.shape[1]):
            if sets[row, slot] >= 0:
                key = (key + np.uint64(sets[row, slot] + 1)) * np.uint64(0x9E3779B97F4A7C15)
                key = (key ^ key >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
                key ^= key >> np.uint64(29)
        keys[row] = key
    return keys


@jit
def insert_keys(hash_set: HashSet, keys: Keys, max_new: int) -> tuple[HashSet, Ints]:
    """Insert up to `max_new` new keys. Return the set, possibly reallocated, and their indices.

    >>> insert_keys(create_hash_set(), np.array([7, 9, 7], dtype=np.uint64), 3)[1].tolist()
    [0, 1]
    """
    hash_set = _ensure_capacity(hash_set, min(len(keys), max_new))
    rows, new_count = np.empty(len(keys), np.int64), 0
    for row, key in enumerate(keys):
        slot = _find_slot(hash_set, key)
        if new_count < max_new and not hash_set[slot]:
            hash_set[slot], rows[new_count] = key, row
            new_count += 1
    hash_set[-1] += np.uint64(new_count)
    return hash_set, rows[:new_count]


@jit
def contains_keys(keys: Keys, hash_set: HashSet) -> Bools:
    """Return a mask of the `keys` that are in `hash_set`."""
    is_present = np.empty(len(keys), np.bool_)
    for row, key in enumerate(keys):
        is_present[row] = hash_set[_find_slot(hash_set, key)] != 0
    return is_present


@jit
def _ensure_capacity(hash_set: HashSet, new_count: int) -> HashSet:
    capacity = len(hash_set) - 1
    while 2 * capacity < 3 * (np.int64(hash_set[-1]) + new_count):
        capacity *= 2
    if capacity < len(hash_set):
        return hash_set
    resized = np.zeros(capacity + 1, np.uint64)
    for key in hash_set[:-1]:
        if key:
            resized[_find_slot(resized, key)] = key
    resized[-1] = hash_set[-1]
    return resized


@jit_internal
def _find_slot(hash_set: HashSet, key: np.uint64) -> int:
    mask = len(hash_set) - 2
    slot = np.int64(key) & mask
    while hash_set[slot] and hash_set[slot] != key:
        slot = (slot + 1) & mask
    return int(slot)
