"""The best DAG by integer programming: branch and cut, with HiGHS solving the linear programs.

HiGHS's own branching does not support lazy constraints, and the acyclicity constraints are too
many to list. Here each branch fixes one edge as present or absent, and adds the violated cuts.

References
----------
Cussens (2011), Uncertainty in Artificial Intelligence 27, 153-160.
"""

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

import numpy as np

from bnppl.structure.search.cluster_cuts import find_cluster_cuts
from bnppl.structure.search.heuristics import (
    SearchState,
    accept_if_better,
    create_state,
    run_hill_climbing,
)
from bnppl.structure.search.linear_program import (
    Cuts,
    LinearProgram,
    build_program,
    find_rounding_cuts,
    reduce_nonzeros,
    replace_cuts,
    select_columns,
    set_allowed_columns,
    solve_program,
)
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats

TOLERANCE = 1e-4
"""A DAG counts as optimal once the optimality gap is at most this many nats."""

_MAX_COEFFICIENTS = 10_000_000  # in one round of cuts, zeros included
_ROUNDING_ATTEMPTS, _MAX_ROUNDING_CUTS = 60, 15
_MAX_NONZEROS = 1500  # a denser rounding cut slows the solver by more than it gains
# Branch after this many consecutive rounds of cuts that each close under this fraction of the gap.
_STALL_FRACTION, _MAX_ROOT_STALLS, _MAX_BRANCH_STALLS = 0.01, 8, 1


class Branch(NamedTuple):
    """Fixed edges as (parent, child, present), and the change in the last one's relaxed value."""

    fixed_edges: tuple[tuple[int, int, bool], ...] = ()
    shift: float = 0.0


@dataclass(slots=True, eq=False)
class BranchAndCut:
    """Branch-and-cut state. `upper_bounds[j]` bounds the score of any DAG that uses parent set `j`.

    `bound_drops` and `shifts`, with dims (present, parent, child), accumulate the effects of fixing
    an edge on the bound and on its relaxed value. Their ratio is the pseudocost.
    """

    state: SearchState
    program: LinearProgram
    upper_bounds: Floats
    bound_drops: Floats
    shifts: Floats


def run_branch_and_cut(state: SearchState, *, progressbar: bool = False) -> float:
    """Improve `state` until it is optimal or its deadline passes, and return the optimality gap."""
    pseudocosts = np.zeros((2, 2, len(state.positions), len(state.positions)))
    upper_bounds = np.full(len(state.set_index.weights), np.inf)
    search = BranchAndCut(
        state, build_program(state.set_index, state.selected), upper_bounds, *pseudocosts
    )
    counter = count(1)
    branches = [(-state.upper_bound, 0, Branch())]
    with create_progress_bar("Proving the best DAG, branch", None, show=progressbar) as bar:
        while branches and (gap := -branches[0][0] - state.score) > TOLERANCE:
            bar.set_postfix_str(f"gap {gap:.3g}", refresh=False)
            bar.update()
            negated_bound, _, branch = heappop(branches)
            bound, edge_values = _compute_bound(search, branch, -negated_bound)
            if bound <= state.score + TOLERANCE:
                continue
            if edge_values is None:
                return max([bound, *(-entry[0] for entry in branches[:1])]) - state.score
            _apply_rounding_heuristic(state, edge_values)
            for subbranch in _split_branch(search, branch, edge_values):
                heappush(branches, (-bound, -next(counter), subbranch))
    return 0.0


def _compute_bound(
    search: BranchAndCut, branch: Branch, bound: float
) -> tuple[float, Floats | None]:
    """Tighten `bound` by cuts. Return it and the relaxed edge values, or None on an early exit."""
    state, program = search.state, search.program
    cutoff, stall_count = state.score + TOLERANCE, 0
    _set_branch_columns(search, branch)
    for iteration in count():
        if (solution := solve_program(program, cutoff, state.deadline)) is None:
            return bound, None
        bound_drop = max(bound - max(solution.objective, cutoff), 0)
        if branch.fixed_edges and not iteration:
            parent, child, present = branch.fixed_edges[-1]
            search.bound_drops[int(present), parent, child] += bound_drop
            search.shifts[int(present), parent, child] += branch.shift
        if (bound := min(bound, solution.objective)) <= cutoff:
            return bound, None
        if not branch.fixed_edges:
            search.upper_bounds = np.minimum(
                search.upper_bounds, solution.objective - solution.reduced_costs
            )
        stall_count = stall_count + 1 if bound_drop < _STALL_FRACTION * (bound - state.score) else 0
        edge_values = _compute_edge_values(program, solution.values)
        stalled = stall_count >= (_MAX_BRANCH_STALLS if branch.fixed_edges else _MAX_ROOT_STALLS)
        if stalled and _mark_fractional(edge_values).any():
            break
        cuts = _find_cuts(search, solution.values, edge_values, rounding=not branch.fixed_edges)
        if not len(cuts.limits):
            break
        replace_cuts(program, cuts)
    return bound, edge_values


def _set_branch_columns(search: BranchAndCut, branch: Branch) -> None:
    """Drop the columns that no better DAG can use, and fix at 0 those that `branch` excludes."""
    program = search.program
    retained = search.upper_bounds > search.state.score - TOLERANCE
    if not retained.all():
        select_columns(program, retained)
        search.upper_bounds = search.upper_bounds[retained]
    allowed = np.ones(len(search.upper_bounds), bool)
    for parent, child, present in branch.fixed_edges:
        node_columns = slice(*np.searchsorted(program.children, [child, child + 1]))
        allowed[node_columns] &= (program.parents[node_columns] == parent).any(axis=1) == present
    set_allowed_columns(program, allowed)


def _find_cuts(
    search: BranchAndCut, values: Floats, edge_values: Floats, *, rounding: bool
) -> Cuts:
    program, rng = search.program, search.state.rng
    max_cuts = _MAX_COEFFICIENTS // len(values) + 1
    cuts = reduce_nonzeros(program, find_cluster_cuts(program, values, edge_values, max_cuts, rng))
    if not rounding or len(cuts.limits) > program.node_count // 2:
        return cuts
    coefficients, limits = reduce_nonzeros(
        program, find_rounding_cuts(program, values, min(max_cuts, _ROUNDING_ATTEMPTS), rng)
    )
    depths = (coefficients @ values - limits - 0.01) / (np.linalg.norm(coefficients, axis=1) + 1)
    depths[np.count_nonzero(coefficients, axis=1) > _MAX_NONZEROS] = 0
    unique_depths, rows = np.unique(depths.round(9), return_index=True)
    deepest = rows[unique_depths > 0][-_MAX_ROUNDING_CUTS:]
    return Cuts(
        np.vstack([cuts.coefficients, coefficients[deepest]]),
        np.append(cuts.limits, limits[deepest]),
    )


def _compute_edge_values(program: LinearProgram, values: Floats) -> Floats:
    nonzero = np.flatnonzero(values > 1e-9)
    rows, slots = np.nonzero(program.parents[nonzero] >= 0)
    edge_values, columns = np.zeros((program.node_count,) * 2), nonzero[rows]
    np.add.at(
        edge_values, (program.parents[columns, slots], program.children[columns]), values[columns]
    )
    return edge_values


def _mark_fractional(edge_values: Floats) -> Bools:
    return np.less(np.abs(edge_values - 0.5), 0.5 - 1e-6)


def _split_branch(search: BranchAndCut, branch: Branch, edge_values: Floats) -> list[Branch]:
    """Branch on the fractional edge with the largest product of pseudocost estimates."""
    parents, children = np.nonzero(_mark_fractional(edge_values))
    if not len(parents):  # the branch's optimum is a DAG
        return []
    shifts = np.array([edge_values[parents, children], 1 - edge_values[parents, children]])
    mean_rate = (search.bound_drops.sum() + 1e-3) / (search.shifts.sum() + 1e-3)
    rates = (search.bound_drops[:, parents, children] + 0.2 * mean_rate) / (
        search.shifts[:, parents, children] + 0.2
    )
    best = (rates * shifts).prod(axis=0).argmax()
    edge = int(parents[best]), int(children[best])
    return [
        Branch((*branch.fixed_edges, (*edge, bool(present))), shifts[present, best])
        for present in (0, 1)
    ]


def _apply_rounding_heuristic(state: SearchState, edge_values: Floats) -> None:
    """Hill-climb from the order that repeatedly takes the node with the least incoming weight."""
    in_weights, positions = edge_values.sum(axis=0), np.empty(len(edge_values))
    for position in range(len(edge_values)):
        node = in_weights.argmin()
        positions[node], in_weights[node] = position + 0.5, np.inf
        in_weights -= edge_values[node]
    trial = create_state(state.set_index, positions, state.rng, np.inf)
    if trial.selected.min() >= 0:
        run_hill_climbing(trial)
        accept_if_better(state, trial)
