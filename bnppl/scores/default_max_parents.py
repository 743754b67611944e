"""The default value of `max_parents`."""

from dataclasses import replace
from functools import partial

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.scores.cost import (
    MAX_SMALL_NODES,
    MIN_PARENTS_BUDGET,
    MORE_PARENTS_BUDGET,
    TableBudget,
    is_table_affordable,
)
from bnppl.utils.typing import Bools, Floats

# A lower limit misses too many edges, so small networks get a larger time budget to reach it.
_PREFERRED_MIN_PARENTS = 3
_ON_DEMAND_MAX_PARENTS = 8
_ROWS_PER_PARENT, _ROWS_PER_CANDIDATE = 10, 3
_REFERENCE_PARENTS = 4  # the parent count that `seconds_per_set` assumes


def apply_supported_max_parents(
    constraints: Constraints, unlimited: Bools, row_count: int
) -> Constraints:
    """Limit those `unlimited` nodes that have so many candidates that they could fit the noise."""
    is_wide = constraints.allowed.sum(axis=0) > row_count // _ROWS_PER_CANDIDATE
    return _apply_limit(constraints, unlimited & is_wide, _count_supported_parents(row_count))


def _count_supported_parents(row_count: int) -> int:
    return max(row_count // _ROWS_PER_PARENT, min(_PREFERRED_MIN_PARENTS, row_count // 4), 1)


def _apply_limit(constraints: Constraints, is_limited: Bools, limit: int) -> Constraints:
    lowered = np.minimum(
        constraints.max_parents, np.maximum(limit, constraints.required.sum(axis=0))
    )
    return replace(constraints, max_parents=np.where(is_limited, lowered, constraints.max_parents))


def apply_default_max_parents(
    constraints: Constraints, unlimited: Bools, seconds_per_set: Floats, row_count: int
) -> Constraints:
    """Set the `unlimited` nodes to the highest common limit whose full table fits the time budget.

    A network too large for a full table is scored on demand, with `_ON_DEMAND_MAX_PARENTS`.
    """
    apply_limit = partial(_apply_limit, constraints, unlimited)

    def is_within_budget(limit: int, budget: TableBudget) -> bool:
        cost_factor = max(1, limit / _REFERENCE_PARENTS) ** 1.5
        return is_table_affordable(apply_limit(limit), cost_factor * seconds_per_set, budget)

    upper_bound = min(int(constraints.max_parents.max()), _count_supported_parents(row_count))
    limit = min(_PREFERRED_MIN_PARENTS, upper_bound)
    if not is_within_budget(limit, MIN_PARENTS_BUDGET):
        is_small = len(constraints.nodes) <= MAX_SMALL_NODES
        return apply_limit(
            min(_PREFERRED_MIN_PARENTS - 1 if is_small else _ON_DEMAND_MAX_PARENTS, upper_bound)
        )
    while limit < upper_bound and is_within_budget(limit + 1, MORE_PARENTS_BUDGET):
        limit += 1
    return apply_limit(limit)
