"""The cost model: estimates of processor time, and the budgets that select an algorithm.

Estimates depend only on the shape of the data, never on a clock, so that seeds reproduce.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.graphs.parent_sets import count_parent_sets
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.utils.typing import Floats, Ints

MAX_PARENT_SETS = 20_000_000
"""The largest table that fits in memory."""
MAX_SMALL_NODES = 25

# The node counts up to which an exact algorithm is selected.
MAX_DP_NODES = 25  # search by dynamic programming
MAX_FAST_DP_NODES = 20  # the same, regardless of a time limit
MAX_AUTO_EXACT_NODES = 18  # independent draws instead of MCMC

_SETS_PER_CANDIDATE, _SEARCHED_SETS_PER_CANDIDATE = 40, 8  # of each node, when scored on demand
_SAMPLING_SECONDS_PER_PAIR = 8e-3
_SECONDS_PER_NODE = 4e-4
_SECONDS_PER_SUBSET = 1e-7


@dataclass(frozen=True, slots=True)
class TableBudget:
    """`seconds` maps ascending maximum node counts to seconds. Larger networks get no table."""

    seconds: frozendict[float, float]
    max_sets: int = MAX_PARENT_SETS


SAMPLING_BUDGET = TableBudget(frozendict({40: 2.0}))
# A search or sum over the full table is exact, which is worth more time.
SEARCH_BUDGET = TableBudget(frozendict({inf: 10.0}))
BOOTSTRAP_BUDGET = TableBudget(frozendict({MAX_DP_NODES: 0.3}))
IMPUTATION_BUDGET = TableBudget(frozendict({40: 200.0}), max_sets=1_000_000)
CORRECTION_BUDGET = TableBudget(frozendict({40: 1.0}))  # for each of several imputations
EM_ITERATION_BUDGET = TableBudget(frozendict({inf: 0.05}))
# For the default `max_parents`: to reach its preferred minimum, and to exceed that.
MIN_PARENTS_BUDGET = TableBudget(frozendict({MAX_SMALL_NODES: 150.0, inf: 3.0}), max_sets=300_000)
MORE_PARENTS_BUDGET = TableBudget(frozendict({inf: 10.0}), max_sets=300_000)


def is_table_affordable(
    constraints: Constraints, seconds_per_set: Floats, budget: TableBudget
) -> bool:
    """Return whether the full table fits `budget`. If not, parent sets are scored on demand."""
    node_count = len(constraints.nodes)
    limit = next((limit for size, limit in budget.seconds.items() if node_count <= size), -inf)
    return (
        sum(count_parent_sets(constraints)) <= budget.max_sets
        and estimate_table_seconds(constraints, seconds_per_set) <= limit
    )


def estimate_term_seconds(model_data: ModelData, node: Variable, linear_seconds: float) -> float:
    """Estimate the time of one regression that scans optional terms and has no warm start."""
    row_count = len(select_likelihood_rows(node, np.arange(model_data.row_count)))
    scan_seconds = 2e-5 + (1.2e-7 if node.has_optional_terms else 2e-8) * row_count
    return scan_seconds + linear_seconds * (0.6 if node.grouping_indices else 4)


def estimate_table_seconds(constraints: Constraints, seconds_per_set: Floats) -> float:
    """Estimate the time to score every parent set."""
    return float(np.array(count_parent_sets(constraints), dtype=np.float64) @ seconds_per_set)


def estimate_regression_counts(reordered_counts: Ints) -> Floats:
    """Estimate the new regressions for sets with this many parents that may also be children."""
    family_sizes = np.minimum(reordered_counts + 1, 6)
    return np.asarray(np.maximum(family_sizes * 2.0 ** (family_sizes - 2), 1))


def estimate_sampling_seconds(constraints: Constraints, seconds_per_set: Floats) -> float:
    """Estimate the time to score the parent sets that matter and to draw DAGs."""
    scoring_seconds = estimate_scoring_seconds(constraints, seconds_per_set)
    return scoring_seconds + _SAMPLING_SECONDS_PER_PAIR * float(constraints.allowed.sum())


def estimate_search_seconds(constraints: Constraints, seconds_per_set: Floats) -> float:
    """Estimate the time to score the parent sets that matter and to search them."""
    node_count = len(constraints.nodes)
    return (
        estimate_scoring_seconds(constraints, seconds_per_set, _SEARCHED_SETS_PER_CANDIDATE)
        + _SECONDS_PER_SUBSET * 2.0 ** min(node_count, MAX_FAST_DP_NODES)
        + _SECONDS_PER_NODE * node_count
    )


def estimate_scoring_seconds(
    constraints: Constraints, seconds_per_set: Floats, sets_per_candidate: int = _SETS_PER_CANDIDATE
) -> float:
    """Estimate the time to score the parent sets that matter."""
    limits = sets_per_candidate * (np.minimum(constraints.allowed.sum(axis=0), 40) + 1)
    counts = list(map(min, count_parent_sets(constraints), limits.tolist(), strict=True))
    return float(seconds_per_set @ counts)
