"""The systematic subsample of parent sets among which block moves choose."""

from typing import NamedTuple

import numpy as np

from bnppl.structure.sampling.parent_set_index import (
    INCLUSION_SCALE,
    HashedSets,
    Members,
    Target,
)
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    Weights,
    search_sorted,
    signed,
)
from bnppl.utils.jit import jit
from bnppl.utils.typing import Ints


class Subsample(NamedTuple):
    """The sets among which block moves choose: node `i` has entries `starts[i]:starts[i + 1]`."""

    starts: Ints
    rows: Ints
    members: Members
    weights: Weights
    masks: Ints


@jit(**NO_REFCOUNT, forceinline=True)
def draw_subsample(
    sets: HashedSets, target: Target, subsample: Subsample, rows: Ints, rng: np.random.Generator
) -> None:
    """Draw a systematic sample of each node's sets that includes its current one.

    Weights are divided by the inclusion probability, so the moves stay exact: nothing is pruned.
    """
    inclusion, entry = target.inclusion, 0
    for node in range(len(rows)):
        row, stop = sets.starts[node], sets.starts[node + 1]
        low, high = inclusion[rows[node]], inclusion[rows[node] + 1]
        offset = low + signed(rng.random() * (high - low))
        for point in range(
            inclusion[row] + (offset - inclusion[row]) % INCLUSION_SCALE,
            inclusion[stop],
            INCLUSION_SCALE,
        ):
            stride = 1
            while row + stride < stop and inclusion[row + stride] <= point:
                stride *= 4
            row = search_sorted(inclusion, row + 1, min(row + stride, stop) + 1, point) - 1
            subsample.rows[entry] = row
            subsample.weights.mantissa[entry] = target.weights.mantissa[row]
            subsample.weights.exponent[entry] = target.weights.exponent[row]
            for slot in range(sets.members.shape[1]):
                subsample.members[entry, slot] = sets.members[row, slot]
            entry += 1
            row += 1
        subsample.starts[node + 1] = entry
