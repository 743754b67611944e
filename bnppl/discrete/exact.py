"""Exact inference for one query, and its cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.discrete.elimination import (
    compute_expected_counts,
    compute_log_joints,
    fill_most_probable,
)
from bnppl.discrete.elimination_order import MAX_CELLS, EliminationPlan, build_plan
from bnppl.discrete.factors import Query, Scope, find_relevant_nodes, get_free_scope
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints

_SECONDS_PER_CELL = 2e-8
_PASSES_FOR_ALL_MARGINALS = 2
_MAX_EXACT_SECONDS = 1.5
_MIN_CELLS_TO_SPLIT = 10**6

type Subproblem = tuple[list[int], EliminationPlan]
"""The nodes whose tables are used, and the plan to eliminate them."""


@dataclass(frozen=True, slots=True)
class Cost:
    """The cost of exact inference: total cells, cells in the largest step, and estimated time."""

    cells: float
    largest: float
    seconds: float

    @property
    def is_within_budget(self) -> bool:
        """Whether `method="auto"` uses exact inference."""
        return self.seconds <= _MAX_EXACT_SECONDS and self.largest <= MAX_CELLS


def estimate_cost(subproblems: Sequence[Subproblem], *, all_marginals: bool = False) -> Cost:
    cell_count = sum([plan.cell_count for _, plan in subproblems])
    pass_count = _PASSES_FOR_ALL_MARGINALS if all_marginals else 1
    return Cost(
        cell_count,
        max([plan.max_step_cells for _, plan in subproblems]),
        cell_count * pass_count * _SECONDS_PER_CELL,
    )


def build_subproblem(query: Query, targets: Sequence[int], output_nodes: Scope = ()) -> Subproblem:
    nodes = find_relevant_nodes(query, targets)
    return nodes, build_plan(query.tables, nodes, query.fixed, output_nodes)


def build_marginal_subproblems(query: Query) -> list[Subproblem]:
    """Return one subproblem for the network, or one for each leaf's ancestors if cheaper."""
    full_problem = build_subproblem(query, query.order)
    if full_problem[1].cell_count < _MIN_CELLS_TO_SPLIT:
        return [full_problem]
    subproblems: list[Subproblem] = []
    covered = set(query.fixed)
    for node in reversed(full_problem[0]):
        if node not in covered:
            subproblems.append(build_subproblem(query, [node]))
            covered.update(subproblems[-1][0])
            cost = estimate_cost(subproblems)
            if cost.cells >= full_problem[1].cell_count or cost.largest > MAX_CELLS:
                return [full_problem]
    return subproblems or [full_problem]


def compute_joint(query: Query, plan: EliminationPlan) -> Floats:
    """Return the flat joint posterior of the plan's output nodes."""
    log_values = compute_log_joints(query.tables, plan, _build_level_array(query))[0]
    return np.asarray(
        np.exp(log_values - _check_evidence_possible(np.logaddexp.reduce(log_values)))
    )


def compute_marginals(query: Query, subproblems: Sequence[Subproblem]) -> dict[int, Floats]:
    """Return the marginal posterior of each node whose table is used."""
    posteriors, tables = {}, query.tables
    for nodes, plan in subproblems:
        log_values, counts = compute_expected_counts(
            tables, plan, _build_level_array(query), np.ones(1)
        )
        _check_evidence_possible(log_values[0])
        for node in nodes:
            posteriors[node] = (
                tables.get_table(node, counts).reshape(-1, tables.sizes[node]).sum(axis=0)
            )
    return posteriors


def find_most_probable(query: Query, plan: EliminationPlan) -> tuple[dict[int, int], float]:
    """Return the most probable joint levels of all free nodes, and their posterior probability."""
    levels = _build_level_array(query)
    log_evidence = _check_evidence_possible(compute_log_joints(query.tables, plan, levels)[0, 0])
    log_max = fill_most_probable(query.tables, plan, levels)[0]
    free_nodes = get_free_scope(range(levels.size), query.fixed)
    # A node with a single level is in no step.
    return {node: max(int(levels[0, node]), 0) for node in free_nodes}, np.exp(
        log_max - log_evidence
    )


def _build_level_array(query: Query) -> Ints:
    levels = np.full((1, len(query.order)), -1)
    for node, level in query.fixed.items():
        levels[0, node] = level
    return levels


def _check_evidence_possible(log_probability: float) -> float:
    if log_probability == -np.inf:
        raise InputError(
            "The evidence is impossible: its probability in the network is 0. Check it, or if the "
            "zeros come from a small sample, fit with prior=1."
        )
    return log_probability
