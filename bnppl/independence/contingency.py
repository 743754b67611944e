"""The G-squared statistic of two categorical columns, stratified by a conditioning set."""

from math import log

import numpy as np

from bnppl.nodes.conjugate.counts import Codes, cross_groups
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints, ParentSets


@jit
def compute_g_squared(
    codes: Codes,
    row_weights: Codes,
    level_counts: Ints,
    node: int,
    other_nodes: Ints,
    sets: ParentSets,
    set_rows: Ints,
) -> tuple[Floats, Floats]:
    """Return each test's statistic, and its degrees of freedom from the levels that occur."""
    row_count = len(row_weights)
    strata, node_cells, cells = (
        np.empty(row_count, np.uint32),
        np.empty(row_count, np.uint32),
        np.empty(row_count, np.uint32),
    )
    counts = np.empty(2 * row_count, np.uint32)
    node_levels, other_levels = (
        np.empty(2 * row_count, np.uint32),
        np.empty(2 * row_count, np.uint32),
    )
    statistics, dfs = np.empty(len(other_nodes)), np.empty(len(other_nodes))
    stratum_count = node_cell_count = 1
    null_loglik = 0.0
    for test in range(len(other_nodes)):
        if test == 0 or set_rows[test] != set_rows[test - 1]:
            stratum_count = 1
            for row in range(row_count):
                strata[row] = 0
            for member in sets[set_rows[test]]:
                stratum_count = cross_groups(
                    strata, stratum_count, codes[member], level_counts[member], strata
                )
            node_cell_count = cross_groups(
                strata, stratum_count, codes[node], level_counts[node], node_cells
            )
            null_loglik = -_sum_n_log_n(
                strata, stratum_count, row_weights, counts, strata, stratum_count, node_levels
            )
            null_loglik += _sum_n_log_n(
                node_cells, node_cell_count, row_weights, counts, strata, stratum_count, node_levels
            )
        other_node = other_nodes[test]
        cell_count = cross_groups(
            node_cells, node_cell_count, codes[other_node], level_counts[other_node], cells
        )
        full_loglik = _sum_n_log_n(
            cells, cell_count, row_weights, counts, strata, stratum_count, other_levels
        )
        cell_count = cross_groups(
            strata, stratum_count, codes[other_node], level_counts[other_node], cells
        )
        full_loglik -= _sum_n_log_n(
            cells, cell_count, row_weights, counts, strata, stratum_count, other_levels
        )
        statistics[test], dfs[test] = 2 * (full_loglik - null_loglik), 0.0
        for stratum in range(stratum_count):
            if node_levels[stratum]:
                dfs[test] += (node_levels[stratum] - 1.0) * (other_levels[stratum] - 1.0)
    return statistics, dfs


@jit
def _sum_n_log_n(
    cells: Codes,
    cell_count: int,
    row_weights: Codes,
    counts: Codes,
    strata: Codes,
    stratum_count: int,
    occupied: Codes,
) -> float:
    """Sum n log n over the cells, and count each stratum's non-empty cells in `occupied`."""
    for cell in range(cell_count):
        counts[cell] = 0
    for stratum in range(stratum_count):
        occupied[stratum] = 0
    for row in range(len(cells)):
        if not counts[cells[row]]:
            occupied[strata[row]] += 1
        counts[cells[row]] += row_weights[row]
    total = 0.0
    for cell in range(cell_count):
        if counts[cell] > 1:
            total += counts[cell] * log(counts[cell])
    return total
