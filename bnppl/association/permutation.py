"""Permutation tests of many pairs at once, with control of the false discovery rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.stats import false_discovery_control

from bnppl.utils.errors import InputError
from bnppl.utils.parallel import get_thread_count, map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Bools, Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_proportion

# Permute until this many null values are expected beyond the cutoff, for about 10% precision.
_NULL_VALUES_AT_CUTOFF = 100
_NULL_VALUE_BUDGET = 2e7
_VALUES_PER_TASK = 1e5
_MIN_FDR = 1e-4
_TIE_TOLERANCE = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class Discoveries:
    """The significant pairs, their `weight`, `p_value` and `q_value`, and the permutation count."""

    pairs: tuple[Ints, ...]
    columns: dict[str, Floats]
    permutations: int


@dataclass(frozen=True, slots=True)
class PermutationOptions:
    """The user's settings for a permutation test."""

    fdr: float
    permutations: int | None
    random_seed: Seed
    progressbar: bool

    def __post_init__(self) -> None:
        if check_proportion(self.fdr, name="fdr", closed=True) < _MIN_FDR:
            raise InputError(f"fdr is {self.fdr}. It must be at least {_MIN_FDR}.")
        if self.permutations is not None:
            check_count(self.permutations, name="permutations")


def run_permutation_test(
    observed: Floats,
    test_mask: Bools,
    sample_null: Callable[[np.random.Generator], Floats],
    options: PermutationOptions,
    *,
    min_permutations: int = 1,
) -> Discoveries:
    """Find the cells in `test_mask` whose `observed` magnitude is significant under the null.

    All pairs share one null distribution, which gives the p-value resolution that many tests need.
    """
    magnitudes = np.abs(observed[test_mask])
    order = np.argsort(magnitudes)
    magnitudes = magnitudes[order] - _TIE_TOLERANCE
    rng = create_rng(options.random_seed)

    def count_exceedances(job: tuple[int, np.random.Generator]) -> Ints:
        null = np.concatenate([np.abs(sample_null(job[1])[test_mask]) for _ in range(job[0])])
        null.sort()
        return len(null) - np.searchsorted(null, magnitudes)

    # With fewer permutations than 1 / fdr, a single true link could never be significant.
    max_permutations = max(
        math.ceil(2 / options.fdr), min_permutations, int(_NULL_VALUE_BUDGET / len(magnitudes))
    )
    per_task = max(1, min(50, int(_VALUES_PER_TASK / len(magnitudes))))
    exceedances = np.zeros(len(magnitudes), dtype=np.int64)
    completed, target = 0, options.permutations or max(min_permutations, 2)
    with create_progress_bar("Permuting", options.permutations, show=options.progressbar) as bar:
        while completed < target:
            counts = np.diff([*range(completed, target, per_task), target]).tolist()
            jobs = list(zip(counts, rng.spawn(len(counts)), strict=True))
            for start in range(0, len(jobs), get_thread_count()):
                batch = jobs[start : start + get_thread_count()]
                exceedances += sum(map_parallel(count_exceedances, batch))
                bar.update(sum(count for count, _ in batch))
            completed = target
            p_values = (exceedances + 1) / (completed * len(magnitudes) + 1)
            q_values = false_discovery_control(p_values)
            significant = np.flatnonzero(q_values <= options.fdr)
            if options.permutations is None:
                required = math.ceil(
                    _NULL_VALUES_AT_CUTOFF / (options.fdr * max(len(significant), 1))
                )
                target = min(required, max_permutations, 4 * completed)
    pairs = np.unravel_index(np.flatnonzero(test_mask)[order[significant]], test_mask.shape)
    columns = {
        "weight": observed[pairs],
        "p_value": p_values[significant],
        "q_value": q_values[significant],
    }
    return Discoveries(pairs, columns, completed)


def mask_upper_triangle(node_count: int) -> Bools:
    """Return a mask that selects each unordered pair once."""
    return ~np.tri(node_count, dtype=bool)
