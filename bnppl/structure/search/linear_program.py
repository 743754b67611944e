"""The linear relaxation for branch and cut, stored in HiGHS.

Each nondominated parent set is a nonnegative column, and a node's columns sum to 1. Cuts are
additional rows, with integer coefficients and an upper limit, that every DAG satisfies.
"""

from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import highspy
import numpy as np
from scipy.sparse import csr_array

from bnppl.structure.search.order_index import ParentSetIndex
from bnppl.utils.parallel import get_thread_count
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

_TIME_SLICE_SECONDS = 0.5
_MAX_INACTIVE_ROUNDS = 5
_DEVEX = 1


class Cuts(NamedTuple):
    """Constraints `coefficients @ values <= limits`."""

    coefficients: Floats
    limits: Floats


class Solution(NamedTuple):
    """The optimal objective, and the value and reduced cost of each column."""

    objective: float
    values: Floats
    reduced_costs: Floats


@dataclass(slots=True, eq=False)
class LinearProgram:
    """The columns, sorted by child, and the number of rounds for which each cut has been slack."""

    solver: highspy.Highs
    node_count: int
    children: Ints
    parents: ParentSets
    offset: float
    inactive_rounds: Ints


def build_program(set_index: ParentSetIndex, selected: Ints) -> LinearProgram:
    """Build a program without cuts. Costs are relative to `selected`, which keeps them small."""
    node_count, column_count = len(selected), len(set_index.weights)
    columns, children = (
        np.arange(column_count),
        np.repeat(np.arange(node_count), np.diff(set_index.starts)),
    )
    # HiGHS fails if an earlier use in this thread started its scheduler with another thread count.
    highspy.Highs.resetGlobalScheduler(True)
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", get_thread_count())
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("simplex_dual_edge_weight_strategy", _DEVEX)
    solver.addVars(column_count, np.zeros(column_count), np.full(column_count, np.inf))
    solver.changeColsCost(
        column_count, columns, set_index.weights[selected][children] - set_index.weights
    )
    ones = np.ones(node_count)
    solver.addRows(
        node_count, ones, ones, column_count, set_index.starts[:-1], columns, np.ones(column_count)
    )
    return LinearProgram(
        solver,
        node_count,
        children,
        set_index.parents,
        set_index.weights[selected].sum(),
        columns[:0],
    )


def solve_program(program: LinearProgram, cutoff: float, deadline: float) -> Solution | None:
    """Solve, stopping if the objective cannot exceed `cutoff`. None means timeout or failure."""
    solver, status = program.solver, highspy.HighsModelStatus
    solver.setOptionValue("objective_bound", float(program.offset - cutoff))
    restarted = False
    while (remaining := deadline - monotonic()) > 0:
        # HiGHS resumes where it stopped, and between calls Python can handle Ctrl-C.
        solver.setOptionValue(
            "time_limit", solver.getRunTime() + min(remaining, _TIME_SLICE_SECONDS)
        )
        solver.run()
        match solver.getModelStatus():
            case status.kOptimal:
                solution, objective = (
                    solver.getSolution(),
                    program.offset - solver.getObjectiveValue(),
                )
                return Solution(
                    objective, np.array(solution.col_value), np.array(solution.col_dual)
                )
            case status.kInfeasible | status.kObjectiveBound:
                return Solution(-np.inf, np.empty(0), np.empty(0))
            case status.kTimeLimit:
                continue
            case _ if restarted:
                break
            case _:
                solver.clearSolver()  # rounding errors have corrupted the basis
                restarted = True
    return None


def set_allowed_columns(program: LinearProgram, allowed: Bools) -> None:
    """Fix the columns that are not `allowed` at 0, until the next call."""
    column_count, upper = len(allowed), np.where(allowed, np.inf, 0.0)
    program.solver.changeColsBounds(
        column_count, np.arange(column_count), np.zeros(column_count), upper
    )


def select_columns(program: LinearProgram, retained: Bools) -> None:
    """Permanently drop the columns that are not `retained`."""
    dropped = np.flatnonzero(~retained)
    program.solver.deleteCols(len(dropped), dropped)
    program.children, program.parents = program.children[retained], program.parents[retained]


def reduce_nonzeros(program: LinearProgram, cuts: Cuts) -> Cuts:
    """Rewrite `cuts` with fewer nonzeros, using the fact that each node's columns sum to 1."""
    _, starts, counts = np.unique(program.children, return_index=True, return_counts=True)
    offsets = np.rint(np.add.reduceat(cuts.coefficients, starts, axis=1) / counts)
    return Cuts(
        cuts.coefficients - np.repeat(offsets, counts, axis=1), cuts.limits - offsets.sum(axis=1)
    )


def replace_cuts(program: LinearProgram, cuts: Cuts) -> None:
    """Add `cuts` to a program that was just solved, and drop those that have long been slack."""
    solver, node_count = program.solver, program.node_count
    basic = solver.getBasicVariables()[1]
    slack = np.zeros(len(basic), bool)
    slack[-1 - basic[basic < 0]] = True
    inactive_rounds = np.where(slack[node_count:], program.inactive_rounds + 1, 0)
    stale = np.flatnonzero(inactive_rounds > _MAX_INACTIVE_ROUNDS)
    solver.deleteRows(len(stale), node_count + stale)
    rows, cut_count = csr_array(cuts.coefficients), len(cuts.limits)
    lower = np.full(cut_count, -np.inf)
    solver.addRows(
        cut_count, lower, cuts.limits, rows.nnz, rows.indptr[:-1], rows.indices, rows.data
    )
    program.inactive_rounds = np.append(np.delete(inactive_rounds, stale), np.zeros(cut_count, int))


def find_rounding_cuts(
    program: LinearProgram, values: Floats, max_cuts: int, rng: np.random.Generator
) -> Cuts:
    """Return Chvátal-Gomory cuts from the rows of the basis whose values are fractional.

    Any nonnegative combination of rows, rounded down on both sides, holds for every DAG. So
    rounding errors in the basis can make a cut useless, but never invalid.
    """
    solver = program.solver
    basic = solver.getBasicVariables()[1]
    fractions = np.where(basic >= 0, values[np.maximum(basic, 0)], 0)
    source_rows = rng.permutation(np.flatnonzero(np.abs(fractions - 0.5) < 0.45))[:max_cuts]
    inverse = np.reshape(
        [solver.getBasisInverseRow(row)[1] for row in source_rows], (-1, len(basic))
    )
    # Of a row's multiples, one whose fraction is at least a half gives a deep cut.
    multiples = np.ceil(0.5 / fractions[source_rows] - 1e-6)[:, None] * inverse
    multipliers = np.maximum(multiples - np.floor(multiples + 1e-9), 0)
    rows = np.arange(len(basic))
    _, starts, columns, entries = solver.getRowsEntries(len(rows), rows)
    matrix = csr_array(
        (entries, columns, np.append(starts, len(entries))), (len(rows), len(values))
    )
    limits = solver.getRows(len(rows), rows)[3]
    return Cuts(np.floor(multipliers @ matrix + 1e-10), np.floor(multipliers @ limits + 1e-6))
