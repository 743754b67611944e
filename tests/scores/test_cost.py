from math import comb

import numpy as np
import pytest

from bnppl.graphs.constraints import build_constraints
from bnppl.scores import cost


def build_limited_constraints(node_count, max_parents):
    return build_constraints([f"x{index}" for index in range(node_count)], max_parents=max_parents)


def test_estimate_table_seconds_weights_each_node_by_its_cost():
    constraints = build_limited_constraints(3, 1)
    assert cost.estimate_table_seconds(constraints, np.array([1.0, 10, 100])) == 333


@pytest.mark.parametrize(
    ("budget", "node_count", "max_parents", "seconds", "expected"),
    [
        (cost.SAMPLING_BUDGET, 12, 2, 1.9, True),
        (cost.SAMPLING_BUDGET, 12, 2, 2.1, False),
        (cost.SAMPLING_BUDGET, 40, 6, 1, False),  # too large for memory
        (cost.SAMPLING_BUDGET, 41, 1, 1, False),
        (cost.SEARCH_BUDGET, 12, 2, 11, False),
        (cost.SEARCH_BUDGET, 100, 2, 9, True),
        (cost.IMPUTATION_BUDGET, 40, 3, 199, True),
        (cost.IMPUTATION_BUDGET, 40, 4, 1, False),
        (cost.BOOTSTRAP_BUDGET, 26, 1, 1, False),
    ],
)
def test_is_table_affordable_limits_nodes_sets_and_seconds(
    budget, node_count, max_parents, seconds, expected
):
    set_count = node_count * sum(comb(node_count - 1, size) for size in range(max_parents + 1))
    constraints = build_limited_constraints(node_count, max_parents)
    seconds_per_set = np.full(node_count, seconds / set_count)
    assert cost.is_table_affordable(constraints, seconds_per_set, budget) == expected
