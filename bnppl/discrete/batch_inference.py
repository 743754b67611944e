"""Exact inference for many rows. `codes` has dims (node, row), and -1 for a missing value."""

import numpy as np

from bnppl.discrete.elimination import CELLS_PER_BATCH, compute_expected_counts, compute_log_joints
from bnppl.discrete.elimination_order import EliminationPlan, build_plan, check_table_size
from bnppl.discrete.factors import Factors, Scope
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints

_OVERHEAD_CELLS_PER_NODE = 20


def build_batch_plan(tables: Factors, codes: Ints, output_nodes: Scope = ()) -> EliminationPlan:
    """Build one plan for all rows, in which only the nodes with missing values are free."""
    complete_nodes = set(np.flatnonzero((codes >= 0).all(axis=1)).tolist())
    plan = build_plan(tables, range(len(codes)), complete_nodes, output_nodes)
    check_table_size(
        plan.max_step_cells, "Use fewer edges, or drop the columns with most missing values."
    )
    return plan


def compute_row_log_joints(tables: Factors, codes: Ints, output_nodes: Scope = ()) -> Floats:
    """Return the log joint probability of each row and the unobserved `output_nodes`."""
    plan = build_batch_plan(tables, codes, output_nodes)
    results = map_parallel(
        lambda rows: compute_log_joints(tables, plan, codes.T[rows].copy()),
        _split_batches(plan, codes),
    )
    return np.concatenate(list(results))


def run_e_step(
    tables: Factors, plan: EliminationPlan, codes: Ints, weights: Floats
) -> tuple[float, Floats]:
    """Return the log likelihood of weighted rows, and the expected count of each table cell."""

    def run_batch(rows: slice) -> tuple[float, Floats]:
        log_joints, counts = compute_expected_counts(
            tables, plan, codes.T[rows].copy(), weights[rows]
        )
        return float(log_joints @ weights[rows]), counts

    log_likelihood, totals = 0.0, np.zeros(len(tables.log_values))
    for batch_log_likelihood, counts in map_parallel(run_batch, _split_batches(plan, codes)):
        log_likelihood += batch_log_likelihood
        totals += counts
    return log_likelihood, totals


def _split_batches(plan: EliminationPlan, codes: Ints) -> list[slice]:
    batch_size = max(
        int(CELLS_PER_BATCH / 4 / (plan.cell_count + _OVERHEAD_CELLS_PER_NODE * len(codes))), 1
    )
    return [slice(start, start + batch_size) for start in range(0, codes.shape[1], batch_size)]
