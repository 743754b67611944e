"""Variable elimination in log space, so that large evidence sets cannot underflow.

`levels` has dims (row, node), and -1 where a node is free. A row may fix more nodes than the plan
does, and then costs less.

References
----------
Dechter (1999), Bucket elimination: a unifying framework for reasoning, Artif. Intell. 113.
"""

from math import exp, inf, log

import numpy as np

from bnppl.discrete.elimination_order import EliminationPlan
from bnppl.discrete.factors import MAX_SCOPE_SIZE, Factors
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints

CELLS_PER_BATCH = 10_000_000

# Operations on the levels of a node: two for the forward pass, and two for the backward pass.
_SUM, _MAXIMISE, _DISTRIBUTE, _ARGMAX = range(4)
_NO_WEIGHTS = np.empty(0)


def compute_log_joints(tables: Factors, plan: EliminationPlan, levels: Ints) -> Floats:
    """Return each row's flat log joint probabilities with the plan's output nodes."""
    return _run_elimination(tables, plan, levels, _SUM, _NO_WEIGHTS, backward=False)[0]


def compute_expected_counts(
    tables: Factors, plan: EliminationPlan, levels: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """Return each row's log probability, and the weighted expected count of each table cell."""
    log_joints, counts = _run_elimination(tables, plan, levels, _SUM, weights, backward=True)
    return log_joints[:, 0], counts[: len(tables.log_values)]


def fill_most_probable(tables: Factors, plan: EliminationPlan, levels: Ints) -> Floats:
    """Fill in each row's most probable `levels` in place, and return their log probability."""
    return _run_elimination(tables, plan, levels, _MAXIMISE, _NO_WEIGHTS, backward=True)[0][:, 0]


def _run_elimination(
    tables: Factors,
    plan: EliminationPlan,
    levels: Ints,
    operation: int,
    weights: Floats,
    *,
    backward: bool,
) -> tuple[Floats, Floats]:
    log_values = np.empty(plan.offsets[-1])
    log_values[: len(tables.log_values)] = tables.log_values
    counts = np.zeros(len(log_values) if len(weights) else 0)
    results = np.empty((len(levels), plan.offsets[-1] - plan.offsets[-2]))
    workspace = np.empty(
        (MAX_SCOPE_SIZE + 5, max(len(plan.scopes), MAX_SCOPE_SIZE) + 1), dtype=np.int64
    )
    terms = np.empty(max(tables.sizes.tolist()))
    visit_count = len(plan.eliminated) * (1 + backward)
    # A large plan runs one row at a time, and returns to Python after each step to allow Ctrl-C.
    chunk_size = 1 if plan.cell_count > CELLS_PER_BATCH and len(levels) == 1 else visit_count
    for visit in range(0, visit_count, chunk_size):
        _eliminate_rows(
            *plan[:5], tables.sizes, levels, weights, operation, visit, visit + chunk_size,
            log_values, counts, results, workspace, terms,
        )  # fmt: skip
    return results, counts


@jit
def _eliminate_rows(
    eliminated: Ints,
    scopes: Ints,
    offsets: Ints,
    first_factor: Ints,
    next_factor: Ints,
    sizes: Ints,
    levels: Ints,
    weights: Floats,
    forward_operation: int,
    first_visit: int,
    end_visit: int,
    log_values: Floats,
    counts: Floats,
    results: Floats,
    workspace: Ints,
    terms: Floats,
) -> None:
    """Run a range of visits for each row. Visits cover the plan's steps forward, then backward."""
    step_count = len(eliminated)
    for row in range(len(levels)):
        for visit in range(first_visit, end_visit):
            step = visit if visit < step_count else 2 * step_count - 1 - visit
            operation = forward_operation + (_DISTRIBUTE if visit >= step_count else 0)
            if operation == _DISTRIBUTE and visit == step_count:
                counts[offsets[-2]] = weights[row]
            node = eliminated[step]
            factor_count, axis_count = _align_factors(
                scopes, offsets, next_factor, sizes, levels[row], workspace,
                len(sizes) + step, first_factor[step], node,
            )  # fmt: skip
            is_free = node >= 0 and levels[row, node] < 0
            step_terms = terms[: sizes[node] if is_free else 1]
            best_level = _visit_cells(
                log_values, counts, workspace, step_terms, factor_count, axis_count, operation
            )
            if operation == _ARGMAX and is_free:
                levels[row, node] = best_level
        for cell in range(results.shape[1]):
            results[row, cell] = log_values[offsets[-2] + cell]


# Rows of `workspace`. The strides of each factor along each axis follow them.
_OFFSETS, _NODES, _LENGTHS, _COUNTERS, _STRIDES = range(5)


@jit(inline="always")
def _align_factors(
    scopes: Ints,
    offsets: Ints,
    next_factor: Ints,
    sizes: Ints,
    levels: Ints,
    workspace: Ints,
    result: int,
    first_input: int,
    eliminated: int,
) -> tuple[int, int]:
    """Compute a step's free axes, and each factor's offset and strides along them.

    Axis 0 is the eliminated node, and factor 0 is the step's result.
    """
    workspace[_NODES, 0] = eliminated
    axis_count = 1
    for node in scopes[result]:
        if node < 0:
            break
        if levels[node] < 0:
            (
                workspace[_NODES, axis_count],
                workspace[_LENGTHS, axis_count],
                workspace[_COUNTERS, axis_count],
            ) = node, sizes[node], 0
            axis_count += 1
    factor_count, factor = 0, result
    while factor >= 0:
        workspace[_OFFSETS, factor_count] = offsets[factor]
        for axis in range(axis_count):
            workspace[_STRIDES + axis, factor_count] = 0
        width, stride = 0, 1
        while scopes[factor, width] >= 0:
            width += 1
        for position in range(width - 1, -1, -1):
            node = scopes[factor, position]
            if levels[node] >= 0:
                workspace[_OFFSETS, factor_count] += levels[node] * stride
            else:
                for axis in range(axis_count):
                    if workspace[_NODES, axis] == node:
                        workspace[_STRIDES + axis, factor_count] = stride
            stride *= sizes[node]
        factor = next_factor[factor] if factor_count else first_input
        factor_count += 1
    return factor_count, axis_count


@jit(inline="always")
def _visit_cells(
    log_values: Floats,
    counts: Floats,
    workspace: Ints,
    terms: Floats,
    factor_count: int,
    axis_count: int,
    operation: int,
) -> int:
    """Apply `operation` to each cell of a step's result. Return the last cell's best level."""
    best_level, axis = 0, 1
    while axis:
        best_level = 0
        for level in range(len(terms)):
            term = 0.0
            for factor in range(1, factor_count):
                term += log_values[
                    workspace[_OFFSETS, factor] + level * workspace[_STRIDES, factor]
                ]
            terms[level] = term
            best_level = level if term > terms[best_level] else best_level
        cell, max_term = workspace[_OFFSETS, 0], terms[best_level]
        if operation < _DISTRIBUTE:
            if operation == _SUM and len(terms) > 1 and max_term > -inf:
                total = 0.0
                for term in terms:
                    total += exp(term - max_term)
                max_term += log(total)
            log_values[cell] = max_term
            if len(counts):
                counts[cell] = 0.0
        elif operation == _DISTRIBUTE and max_term > -inf:
            for level in range(len(terms)):
                count = counts[cell] * (
                    exp(terms[level] - log_values[cell]) if len(terms) > 1 else 1.0
                )
                for factor in range(1, factor_count):
                    counts[workspace[_OFFSETS, factor] + level * workspace[_STRIDES, factor]] += (
                        count
                    )

        axis = axis_count - 1
        while axis:
            wraps = workspace[_COUNTERS, axis] == workspace[_LENGTHS, axis] - 1
            delta = -workspace[_COUNTERS, axis] if wraps else 1
            workspace[_COUNTERS, axis] += delta
            for factor in range(factor_count):
                workspace[_OFFSETS, factor] += delta * workspace[_STRIDES + axis, factor]
            if not wraps:
                break
            axis -= 1
    return best_level
