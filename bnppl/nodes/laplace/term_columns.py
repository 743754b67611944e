"""The columns of one parent set's terms, copied or multiplied into the problem's design matrix.

Interactions are too many to store, so each thread builds those of its current set. A slot is a row
of that thread's `problem.rows.design_matrix`.
"""

from typing import NamedTuple

from bnppl.nodes.laplace.linalg import dot
from bnppl.nodes.laplace.problem import Problem
from bnppl.nodes.laplace.rows import sum_values
from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats, Ints, ParentSets

NO_BLOCK = -1
# The fields of a row of `TermWorkspace.table`. An interaction has two blocks.
BLOCK, SECOND_BLOCK, SLOT, WIDTH, PREREQUISITE, DEPENDENT, STATE, OFFSET = range(8)
EXCLUDED, INCLUDED, REJECTED = range(3)
_MAX_INTERACTION_PARAMETERS = 12


class TermSource(NamedTuple):
    """The blocks of columns from which a node's terms come, with rows in the solver's order.

    Of `n` variables, block `v` is the linear term of `v`, and block `n + v` is its factor in
    interactions.
    """

    matrix: Floats  # (column, row); column 0 is the intercept
    block_starts: Ints
    covariates: Ints
    optional_starts: Ints  # variable `v` has `optional_blocks[starts[v]:starts[v + 1]]`
    optional_blocks: Ints
    next_blocks: Ints  # for each block, the one that becomes a candidate once it is included
    required_blocks: Ints
    required_inputs: ParentSets  # the variables that each required block needs
    scale: float  # the prior SD of the other terms, relative to that of the linear terms
    max_optional_columns: int
    # For sufficient statistics: the response, and each group's first row. Else they are empty.
    response: Floats
    group_starts: Ints


class TermWorkspace(NamedTuple):
    """The terms of the current set, and scratch arrays for their selection."""

    inputs: Ints
    counts: Ints  # the numbers of terms, of used slots and of slots that are always included
    table: Ints
    log_odds: Floats  # (2, term): of inclusion given the other terms, latest and in the best model
    coefficients: Floats  # by slot and predictor
    matrix: Floats
    vector: Floats
    factor: Floats
    step: Floats


TERM_COUNT, SLOT_COUNT, BASE_COUNT = range(3)


@jit_internal
def load_terms(
    problem: Problem, source: TermSource, terms: TermWorkspace, parents: ParentSets
) -> None:
    """Fill the slots: first the terms that are always included, then the optional ones."""
    inputs, input_count = terms.inputs, 0
    for parent in parents:
        if parent >= 0:
            inputs[input_count] = parent
            input_count += 1
    for covariate in source.covariates:
        inputs[input_count] = covariate
        input_count += 1
    terms.counts[TERM_COUNT] = terms.counts[SLOT_COUNT] = 0
    _append_column(problem, source, terms, 0, 0, 1.0)
    for variable in inputs[:input_count]:
        _append_block(problem, source, terms, variable, NO_BLOCK, 1.0)
    for index in range(source.required_blocks.size):
        if _has_members(inputs[:input_count], source.required_inputs[index]):
            _append_block(problem, source, terms, source.required_blocks[index], NO_BLOCK, 1.0)
    terms.counts[BASE_COUNT] = terms.counts[SLOT_COUNT]
    for variable in inputs[:input_count]:
        for index in range(source.optional_starts[variable], source.optional_starts[variable + 1]):
            append_term(problem, source, terms, source.optional_blocks[index], NO_BLOCK)
    variable_count = source.optional_starts.size - 1
    for j in range(input_count):
        for i in range(j):
            first, second = variable_count + inputs[i], variable_count + inputs[j]
            append_term(problem, source, terms, first, second)


@jit_internal
def append_term(
    problem: Problem, source: TermSource, terms: TermWorkspace, block: int, second_block: int
) -> bool:
    """Add an optional term, unless it is empty or does not fit. Return whether it was added."""
    width, slot = _get_width(source, block), terms.counts[SLOT_COUNT]
    if second_block != NO_BLOCK:
        width *= _get_width(source, second_block)
        if width * problem.predictor_count > _MAX_INTERACTION_PARAMETERS:
            return False
    if not width or slot + width > terms.counts[BASE_COUNT] + source.max_optional_columns:
        return False
    term = terms.table[terms.counts[TERM_COUNT]]
    term[BLOCK], term[SECOND_BLOCK], term[SLOT], term[WIDTH] = block, second_block, slot, width
    term[PREREQUISITE], term[DEPENDENT], term[STATE] = -1, -1, EXCLUDED
    terms.counts[TERM_COUNT] += 1
    _append_block(problem, source, terms, block, second_block, source.scale)
    return True


@jit_internal
def _has_members(inputs: Ints, members: ParentSets) -> bool:
    missing_count = 0
    for member in members:
        missing_count += member >= 0
        for variable in inputs:
            missing_count -= variable == member
    return missing_count == 0


@jit_internal
def _get_width(source: TermSource, block: int) -> int:
    return int(source.block_starts[block + 1] - source.block_starts[block])


@jit_internal
def _append_block(
    problem: Problem,
    source: TermSource,
    terms: TermWorkspace,
    block: int,
    second_block: int,
    scale: float,
) -> None:
    first, last = 0, 1  # the intercept
    if second_block != NO_BLOCK:
        first, last = source.block_starts[second_block], source.block_starts[second_block + 1]
    for column in range(source.block_starts[block], source.block_starts[block + 1]):
        for second_column in range(first, last):
            _append_column(problem, source, terms, column, second_column, scale)


@jit_internal
def _append_column(
    problem: Problem,
    source: TermSource,
    terms: TermWorkspace,
    column: int,
    second_column: int,
    scale: float,
) -> None:
    slot = terms.counts[SLOT_COUNT]
    terms.counts[SLOT_COUNT] += 1
    target = problem.rows.design_matrix[slot]
    first, second = source.matrix[column], source.matrix[second_column]
    for i in range(target.size):
        target[i] = scale * first[i] * second[i]
    if source.response.size:
        _add_moments(problem, source, slot)


@jit_internal
def _add_moments(problem: Problem, source: TermSource, slot: int) -> None:
    """Centre a slot within groups, and add it to the sufficient statistics."""
    slots, moments, starts = problem.rows.design_matrix, problem.moments, source.group_starts
    column = slots[slot]
    for group in range(starts.size - 1):
        values = column[starts[group] : starts[group + 1]]
        moments.column_means[slot, group] = mean = sum_values(values) / values.size
        for i in range(values.size):
            values[i] -= mean
    moments.cross_products[slot] = dot(column, source.response)
    for other in range(slot + 1):
        moments.gram[slot, other] = moments.gram[other, slot] = dot(column, slots[other])
