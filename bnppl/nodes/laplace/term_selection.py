"""The evidence of a parent set, averaged over the subsets of its optional terms.

The solver fits only the most probable subset. One Hessian that includes all candidates gives the
odds of adding or removing each term, and those odds sum the neighbouring subsets.

References
----------
Rossell, Abril and Bhattacharya (2021), Approximate Laplace approximations for scalable model
selection, Journal of the Royal Statistical Society B 83.
Goodnight (1979), A tutorial on the SWEEP operator, The American Statistician 33.
"""

import math

from bnppl.nodes.laplace.evidence import reset_parameters
from bnppl.nodes.laplace.group_sd_quadrature import compute_evidence, interpolate_mode
from bnppl.nodes.laplace.linalg import (
    axpy,
    copy,
    dot,
    factorize_cholesky,
    fill,
    solve_lower_triangular,
    sum_log_diagonal,
)
from bnppl.nodes.laplace.newton import compute_log_posterior
from bnppl.nodes.laplace.problem import CURRENT, Problem, Workspace
from bnppl.nodes.laplace.term_columns import (
    BASE_COUNT,
    BLOCK,
    DEPENDENT,
    INCLUDED,
    NO_BLOCK,
    OFFSET,
    PREREQUISITE,
    REJECTED,
    SECOND_BLOCK,
    SLOT,
    STATE,
    TERM_COUNT,
    WIDTH,
    TermSource,
    TermWorkspace,
    append_term,
    load_terms,
)
from bnppl.utils.jit import jit, jit_internal
from bnppl.utils.struct_pointer import get_struct_pointer
from bnppl.utils.typing import Floats, ParentSets

TERM_PROBABILITY = 0.2
"""The prior probability of each optional term, given its prerequisite."""
LATEST, BEST = range(2)

_LOG_ABSENT = math.log1p(-TERM_PROBABILITY)
_LOG_PRIOR_ODDS = math.log(TERM_PROBABILITY) - _LOG_ABSENT
_MAX_FITS = 6


@jit(_nrt=False)
def score_with_terms(
    problem: Problem,
    workspace: Workspace,
    source: TermSource,
    terms: TermWorkspace,
    parent_sets: ParentSets,
    scores: Floats,
) -> None:
    """Write each set's score, or NaN. There are no warm starts, so it depends on no other set."""
    problem_ptr, workspace_ptr = get_struct_pointer(problem), get_struct_pointer(workspace)
    source_ptr, terms_ptr = get_struct_pointer(source), get_struct_pointer(terms)
    for row in range(len(parent_sets)):
        load_terms(problem_ptr, source_ptr, terms_ptr, parent_sets[row])
        scores[row] = _average_subsets(problem_ptr, workspace_ptr, source_ptr, terms_ptr)


@jit_internal
def _average_subsets(
    problem: Problem, workspace: Workspace, source: TermSource, terms: TermWorkspace
) -> float:
    parameters, best = workspace.vectors[CURRENT], math.nan
    reset_parameters(problem, workspace, parameters)
    fill(terms.coefficients, 0.0)
    fill(terms.log_odds[BEST], -math.inf)
    for _ in range(_MAX_FITS):
        base_size, size, full_size = _arrange_columns(problem, workspace, terms, parameters)
        total = compute_evidence(problem, workspace, parameters[:size], problem.grouping_count)
        if math.isnan(total) or full_size == base_size:
            return total if math.isnan(best) else best
        if problem.grouping_count:
            log_sd = math.log(workspace.group_sds[0])
            interpolate_mode(
                workspace.grids[0], workspace.node_counts[0], log_sd, parameters[:size]
            )
            compute_evidence(problem, workspace, parameters[:size], 0)
        compute_log_posterior(problem, workspace, parameters[:full_size])
        _build_quadratic(problem, workspace, terms, parameters[base_size:full_size], base_size)
        term_count, flip_count = terms.counts[TERM_COUNT], 0
        term = _find_best_flip(problem, terms)
        for index in range(term_count):
            log_odds, row = terms.log_odds[LATEST, index], terms.table[index]
            is_included = row[STATE] == INCLUDED
            total += _LOG_ABSENT + _LOG_PRIOR_ODDS * is_included
            total += math.log1p(math.exp(min(-log_odds if is_included else log_odds, 0.0)))
            start, count = row[SLOT] * problem.predictor_count, row[WIDTH] * problem.predictor_count
            first = base_size + row[OFFSET]
            copy(parameters[first : first + count], terms.coefficients[start:])
        if not total <= best:
            best = total
            copy(terms.log_odds[LATEST, :term_count], terms.log_odds[BEST])
        while term >= 0:
            _sweep_term(problem, terms, term, full_size - base_size)
            row = terms.table[term]
            row[STATE] = REJECTED if row[STATE] == INCLUDED else INCLUDED  # rejection ends cycles
            term, flip_count = _find_best_flip(problem, terms), flip_count + 1
        if not flip_count:
            break
        _append_dependents(problem, source, terms)
    return best


@jit_internal
def _append_dependents(problem: Problem, source: TermSource, terms: TermWorkspace) -> None:
    for index in range(terms.counts[TERM_COUNT]):
        row = terms.table[index]
        if row[STATE] == INCLUDED and row[DEPENDENT] < 0:
            block, dependent = source.next_blocks[row[BLOCK]], terms.counts[TERM_COUNT]
            second = NO_BLOCK if row[SECOND_BLOCK] < 0 else source.next_blocks[row[SECOND_BLOCK]]
            if block != NO_BLOCK and append_term(problem, source, terms, block, second):
                row[DEPENDENT], terms.table[dependent, PREREQUISITE] = dependent, index


@jit_internal
def _arrange_columns(
    problem: Problem, workspace: Workspace, terms: TermWorkspace, parameters: Floats
) -> tuple[int, int, int]:
    """Order the columns: fixed, included, excluded. Return the parameter count after each part."""
    predictor_count, column_count = problem.predictor_count, terms.counts[BASE_COUNT]
    for slot in range(column_count):
        workspace.active_columns[slot] = slot
    base_size = problem.outer_effect_count + problem.auxiliary_count
    base_size += column_count * predictor_count
    size = included_size = base_size
    for part in range(2):
        included_size = size
        for index in range(terms.counts[TERM_COUNT]):
            row = terms.table[index]
            if (row[STATE] == INCLUDED) == (part == 0):
                row[OFFSET] = size - base_size
                for slot in range(row[SLOT], row[SLOT] + row[WIDTH]):
                    workspace.active_columns[column_count] = slot
                    column_count += 1
                    for k in range(slot * predictor_count, (slot + 1) * predictor_count):
                        parameters[size] = 0.0 if part else terms.coefficients[k]
                        size += 1
    return base_size, included_size, size


@jit_internal
def _build_quadratic(
    problem: Problem, workspace: Workspace, terms: TermWorkspace, optional: Floats, base_size: int
) -> None:
    """Expand the log posterior in the `optional` coefficients, and sweep in the included ones.

    The fixed coefficients are integrated out. Auxiliary parameters are held constant, since the
    Hessian in them is indefinite while a strong term is excluded.
    """
    hessian, gradient, size = workspace.hessian, workspace.gradient, base_size + optional.size
    for j in range(base_size):
        if not 0 <= j - problem.outer_effect_count < problem.auxiliary_count:
            for i in range(j + 1, size):
                if hessian[j, i] != 0:
                    ratio = hessian[j, i] / hessian[j, j]
                    axpy(-ratio, hessian[j, i:size], hessian[i, i:size])
                    gradient[i] -= ratio * gradient[j]
    for j in range(optional.size):
        for i in range(j, optional.size):
            terms.matrix[j, i] = terms.matrix[i, j] = hessian[base_size + j, base_size + i]
        terms.vector[j] = gradient[base_size + j] + dot(optional, terms.matrix[j])
    for index in range(terms.counts[TERM_COUNT]):
        if terms.table[index, STATE] == INCLUDED:
            _sweep_term(problem, terms, index, optional.size)


@jit_internal
def _sweep_term(problem: Problem, terms: TermWorkspace, index: int, size: int) -> None:
    """Move a term in or out. For included terms, `matrix` then holds the negated covariance and
    `vector` the mode; for the others, the precision and the gradient given the included ones."""
    matrix, vector, start = terms.matrix, terms.vector, terms.table[index, OFFSET]
    for j in range(start, start + terms.table[index, WIDTH] * problem.predictor_count):
        pivot, pivot_row = matrix[j, j], matrix[j, :size]
        for i in range(size):
            if i != j:
                ratio = pivot_row[i] / pivot
                axpy(-ratio, pivot_row, matrix[i])
                vector[i] -= ratio * vector[j]
        for i in range(size):
            matrix[i, j] = matrix[j, i] = pivot_row[i] / abs(pivot)
        matrix[j, j], vector[j] = -1 / pivot, vector[j] / abs(pivot)


@jit_internal
def _find_best_flip(problem: Problem, terms: TermWorkspace) -> int:
    """Update the latest odds. Return the term whose flip gains most, or -1 if none gains."""
    best_index, best_gain = -1, 0.0
    for index in range(terms.counts[TERM_COUNT]):
        row = terms.table[index]
        is_included = row[STATE] == INCLUDED
        sign, relative = (-1.0, row[DEPENDENT]) if is_included else (1.0, row[PREREQUISITE])
        gain, start, count = -math.inf, row[OFFSET], row[WIDTH] * problem.predictor_count
        for j in range(count):
            terms.step[j] = terms.vector[start + j]
            for i in range(j, count):
                terms.factor[j, i] = sign * terms.matrix[start + j, start + i]
        is_allowed = relative < 0 or (terms.table[relative, STATE] == INCLUDED) != is_included
        if is_allowed and factorize_cholesky(terms.factor, count):
            step = terms.step[:count]
            solve_lower_triangular(terms.factor, step)
            log_prior = _LOG_PRIOR_ODDS - count * math.log(problem.prior.slope_sd)
            gain = sign * (dot(step, step) / 2 + log_prior) - sum_log_diagonal(terms.factor, count)
        terms.log_odds[LATEST, index] = sign * gain
        if gain > best_gain and row[STATE] != REJECTED:
            best_index, best_gain = index, gain
    return best_index
