"""Assignment of variables to modules: initialization, and moves of one variable at a time."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from bnppl.modules.leaves import compute_module_evidence
from bnppl.utils.jit import jit
from bnppl.utils.typing import Bools, Floats, Ints

MIN_GAIN = 1e-6  # above rounding error, so that tied moves do not loop indefinitely
_CLUSTERS_PER_MODULE = 3


class ModuleState(NamedTuple):
    """The state of a search. Moves change it in place."""

    values: Floats  # (variable, row)
    assignment: Ints
    sizes: Ints
    totals: Floats  # (module, row), over its variables
    squares: Floats
    leaves: Ints  # (module, row), numbered from 0
    evidence: Floats  # of each module
    regulates: Bools  # (variable, module)
    edges: Ints  # (parent, child): the number of the parent's variables that regulate the child
    correlated: bool
    workspace: Floats  # (5, row)


def make_module_state(values: Floats, assignment: Ints, correlated: bool) -> ModuleState:
    """Return the state for `assignment`, with no regulators."""
    sizes = np.bincount(assignment)
    totals, squares = np.zeros((2, len(sizes), values.shape[1]))
    np.add.at(totals, assignment, values)
    np.add.at(squares, assignment, values**2)
    state = ModuleState(
        values,
        assignment.astype(np.int64),
        sizes,
        totals,
        squares,
        np.zeros(totals.shape, dtype=np.int64),
        np.zeros(len(sizes)),
        np.zeros((len(values), len(sizes)), dtype=bool),
        np.zeros((len(sizes), len(sizes)), dtype=np.int64),
        correlated,
        np.empty((5, values.shape[1])),
    )
    for module in range(len(sizes)):
        update_evidence(state, module)
    return state


def update_evidence(state: ModuleState, module: int) -> None:
    """Recompute the evidence of `module` from its leaves."""
    state.evidence[module] = _compute_evidence_with(state, module, 0, 0)


def initialize_assignment(values: Floats, module_count: int, rng: np.random.Generator) -> Ints:
    """Split the variables into an excess of k-means clusters, and merge greedily by evidence.

    Without merging, k-means splits the unregulated variables, and joins distinct true modules.
    """
    if module_count == len(values):
        return np.arange(module_count)
    cluster_count = min(len(values), _CLUSTERS_PER_MODULE * module_count + 10)
    labels = np.arange(len(values))
    if cluster_count < len(values):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicates
            kmeans = KMeans(cluster_count, n_init=1, max_iter=20, random_state=rng.integers(2**31))
            labels = np.unique(kmeans.fit_predict(values), return_inverse=True)[1]
    state = make_module_state(values, labels, True)
    gains = np.full((len(state.sizes),) * 2, -np.inf)
    for cluster in range(len(gains)):
        _compute_merge_gains(state, cluster, gains)
    for _ in range(len(gains) - module_count):
        target, source = divmod(int(gains.argmax()), len(gains))
        state.assignment[state.assignment == source] = target
        for sums in (state.sizes, state.totals, state.squares):
            sums[target] += sums[source]
        state.sizes[source], gains[source], gains[:, source] = 0, -np.inf, -np.inf
        update_evidence(state, target)
        _compute_merge_gains(state, target, gains)
    return np.unique(state.assignment, return_inverse=True)[1]


@jit
def _compute_merge_gains(state: ModuleState, cluster: int, gains: Floats) -> None:
    totals, squares, leaves = state.workspace[3], state.workspace[4], state.leaves[cluster]
    for partner in range(len(gains)):
        if partner == cluster or state.sizes[partner] == 0:
            continue
        for row in range(len(totals)):
            totals[row] = state.totals[cluster, row] + state.totals[partner, row]
            squares[row] = state.squares[cluster, row] + state.squares[partner, row]
        size = float(state.sizes[cluster] + state.sizes[partner])
        merged = compute_module_evidence(
            totals, squares, leaves, size, state.correlated, state.workspace
        )
        gains[cluster, partner] = merged - state.evidence[cluster] - state.evidence[partner]
        gains[partner, cluster] = gains[cluster, partner]


@jit
def _compute_evidence_with(state: ModuleState, module: int, variable: int, sign: int) -> float:
    """Return the evidence with `variable` added (`sign` 1), removed (-1) or unchanged (0)."""
    totals, squares, values = state.workspace[3], state.workspace[4], state.values[variable]
    for row in range(len(values)):
        totals[row] = state.totals[module, row] + sign * values[row]
        squares[row] = state.squares[module, row] + sign * values[row] ** 2
    size, leaves = float(state.sizes[module] + sign), state.leaves[module]
    return compute_module_evidence(totals, squares, leaves, size, state.correlated, state.workspace)


@jit
def mark_descendants(edges: Ints, marked: Bools) -> None:
    """Mark every descendant of a marked module."""
    stack, stack_size = np.empty(len(marked), dtype=np.int64), 0
    for module in range(len(marked)):
        stack[stack_size] = module
        stack_size += marked[module]
    while stack_size > 0:
        stack_size -= 1
        parent = stack[stack_size]
        for child in range(len(marked)):
            if edges[parent, child] > 0 and not marked[child]:
                marked[child], stack[stack_size] = True, child
                stack_size += 1


@jit
def compute_move_gains(state: ModuleState, variable: int, gains: Floats) -> None:
    """Fill `gains` for moving `variable` to each module, ignoring cycles. None may become empty."""
    current = state.assignment[variable]
    removal_gain = -np.inf
    if state.sizes[current] > 1:
        removal_gain = (
            _compute_evidence_with(state, current, variable, -1) - state.evidence[current]
        )
    for module in range(len(gains)):
        new_evidence = _compute_evidence_with(state, module, variable, 1)
        gains[module] = (
            0.0 if module == current else removal_gain + new_evidence - state.evidence[module]
        )


@jit
def move_variable(state: ModuleState, variable: int, module: int) -> None:
    """Move `variable` to `module`, and update the sufficient statistics."""
    for changed, sign in ((state.assignment[variable], -1), (module, 1)):
        state.evidence[changed] = _compute_evidence_with(state, changed, variable, sign)
        state.sizes[changed] += sign
        for row in range(state.values.shape[1]):
            state.totals[changed, row] += sign * state.values[variable, row]
            state.squares[changed, row] += sign * state.values[variable, row] ** 2
        for child in range(len(state.sizes)):
            state.edges[changed, child] += sign * state.regulates[variable, child]
    state.assignment[variable] = module


@jit
def reassign_variables(state: ModuleState, variables: Ints) -> None:
    """Move each variable in turn to its best module, among those that create no cycle."""
    gains = np.empty(len(state.sizes))
    forbidden = np.empty(len(state.sizes), dtype=np.bool_)
    for variable in variables:
        for module in range(len(gains)):
            forbidden[module] = state.regulates[variable, module]
        mark_descendants(state.edges, forbidden)
        compute_move_gains(state, variable, gains)
        best_gain, best_module = MIN_GAIN, -1
        for module in range(len(gains)):
            if gains[module] > best_gain and not forbidden[module]:
                best_gain, best_module = gains[module], module
        if best_module >= 0:
            move_variable(state, variable, best_module)
