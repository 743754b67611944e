"""Run the compiled solver on a regression that has optional terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import Design, append_columns, encode_response
from bnppl.nodes.glm.regression import check_modes, get_regression
from bnppl.nodes.glm.row_layout import order_rows
from bnppl.nodes.laplace import term_columns
from bnppl.nodes.laplace.problem import EMPTY_INDICES, EMPTY_VECTOR, Problem
from bnppl.nodes.laplace.term_columns import NO_BLOCK, TermSource, TermWorkspace
from bnppl.nodes.laplace.term_selection import BEST, score_with_terms
from bnppl.nodes.laplace.workspace import allocate_workspace
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.utils.cache import Cache
from bnppl.utils.typing import Floats, Ints, ParentSets

_TOLERANCE = 1e-5
# With groups, these change differences between scores by about 0.01 nats, at a third of the cost.
_GROUPED_TOLERANCE, _QUADRATURE_COARSENING = 0.1, 2.5
_MAX_OPTIONAL_PARAMETERS = 120
_MIN_OPTIONAL_COLUMNS = 12


@dataclass(frozen=True, slots=True, eq=False)
class VariableBlocks:
    """What one variable contributes to a regression. Arrays have dims (column, row).

    Each optional term is a sequence of blocks, in which a block requires those before it.
    """

    linear: Floats
    factor: Floats  # in interactions
    optional: Sequence[tuple[Hashable, Sequence[Floats]]] = ()  # each with a key that names it
    curved_factor: Floats | None = None  # replaces `factor` in the next level of an interaction


@dataclass(frozen=True, eq=False)
class TermBlocks:
    """The blocks of all variables. They serve any child with the same rows and groupings."""

    variables: Sequence[VariableBlocks]

    @cached_property
    def cache(self) -> Cache:
        return Cache()

    @cached_property
    def optional(self) -> list[tuple[int, Hashable, int, Floats]]:
        """The variable, key, index within its term, and columns of each optional block."""
        return [
            (variable, key, level, block)
            for variable, blocks in enumerate(self.variables)
            for key, levels in blocks.optional
            for level, block in enumerate(levels)
        ]


@dataclass(frozen=True, slots=True, eq=False)
class TermRegression:
    """A child's regression on blocks of columns, which replace those of its design."""

    design: Design
    child: int
    blocks: TermBlocks
    problem: Problem
    source: TermSource
    required: Sequence[tuple[Sequence[int], Floats]]
    ranks: Ints  # see `_rank_variables`

    def score(self, parent_sets: ParentSets) -> Floats:
        """Return each set's log evidence, averaged over its optional terms."""
        return self._solve(parent_sets)[0] + get_regression(self.design, self.child).constant

    def compute_term_probabilities(self, parents: Sequence[int]) -> dict[Hashable, float]:
        """Return the probability of each optional term, given the most probable of the others.

        The key of an interaction is the sorted pair of its variables.
        """
        terms, count = self._solve(pad_sets([parents]))[1], len(self.blocks.variables)
        probabilities: dict[Hashable, float] = {}
        for index, row in enumerate(terms.table[: terms.counts[term_columns.TERM_COUNT]].tolist()):
            first, second = row[term_columns.BLOCK], row[term_columns.SECOND_BLOCK]
            key = (
                self.blocks.optional[first - 3 * count][1]
                if second == NO_BLOCK
                else (min(first, second) % count, max(first, second) % count)
            )
            probabilities.setdefault(key, float(expit(terms.log_odds[BEST, index])))
        return probabilities

    def build_probable_design(self, parents: Sequence[int]) -> Design:
        """Return a design in which the regression with its probable terms is a linear one.

        The child then has no covariates, and all terms are in one block after the variables.
        """
        terms, model_data = self._solve(pad_sets([parents]))[1], self.design.model_data
        blocks, inputs = _list_blocks(self.blocks), [*parents, *self.source.covariates]
        columns = [*blocks[index] for index in inputs]
        columns += [*block for members, block in self.required if {*members} <= {*inputs}]
        for index, row in enumerate(terms.table[: terms.counts[term_columns.TERM_COUNT]].tolist()):
            first, second = row[term_columns.BLOCK], row[term_columns.SECOND_BLOCK]
            if terms.log_odds[BEST, index] > 0:
                factors = [1.0] if second == NO_BLOCK else blocks[second]
                columns += [self.source.scale * a * b for a in blocks[first] for b in factors]
        variables = list(model_data.variables)
        variables[self.child] = replace(
            variables[self.child], covariates=(), has_optional_terms=False, named_terms=()
        )
        ratio = (
            self.problem.prior.slope_sd
            / get_regression(self.design, self.child).problem.prior.slope_sd
        )
        model_data = replace(model_data, variables=tuple(variables))
        block = ratio * np.array(columns).reshape(-1, model_data.row_count)
        return append_columns(replace(self.design, model_data=model_data, origin=None), [block])

    def _solve(self, parent_sets: ParentSets) -> tuple[Floats, TermWorkspace]:
        order, source = self.ranks[parent_sets].argsort(axis=1), self.source
        parent_sets = np.ascontiguousarray(np.take_along_axis(parent_sets, order, 1), np.int16)
        widths = np.append(np.diff(source.block_starts), 0)
        slot_count = 1 + int(
            widths[parent_sets].sum(axis=1).max(initial=0)
            + widths[source.covariates].sum()
            + widths[source.required_blocks].sum()
            + source.max_optional_columns
        )
        problem = _add_slots(self.problem, slot_count, source.matrix.shape[1])
        size = source.max_optional_columns * problem.predictor_count
        terms = TermWorkspace(
            inputs=np.empty(parent_sets.shape[1] + len(source.covariates), np.int64),
            counts=np.zeros(3, np.int64),
            table=np.empty((source.max_optional_columns, term_columns.OFFSET + 1), np.int64),
            log_odds=np.empty((2, source.max_optional_columns)),
            coefficients=np.empty(slot_count * problem.predictor_count),
            matrix=np.empty((size, size)),
            vector=np.empty(size),
            factor=np.empty((size, size)),
            step=np.empty(size),
        )
        scores, workspace = np.empty(len(parent_sets)), allocate_workspace(problem, slot_count, 0)
        score_with_terms(problem, workspace, source, terms, parent_sets, scores)
        check_modes(self.design.model_data, self.child, parent_sets, scores)
        return scores, terms


def build_term_regression(
    design: Design,
    child: int,
    blocks: TermBlocks,
    *,
    slope: float,
    term_slope: float,
    required: Sequence[tuple[Sequence[int], Floats]] = (),
) -> TermRegression:
    """`required` holds the variables and columns of terms that are in any set that has them all.

    For them and the linear terms, `slope` replaces `Priors.slope`; for the others, `term_slope`.
    """
    variable, problem = design.model_data.variables[child], get_regression(design, child).problem
    rows, _, groups = order_rows(design, variable)
    matrix, starts = blocks.cache.get_or_build(rows.tobytes(), lambda: _stack_blocks(blocks, rows))
    if required:
        matrix = np.concatenate([matrix, *(columns[:, rows] for _, columns in required)])
        starts = np.append(starts, starts[-1] + np.cumsum([len(c) for _, c in required]))
    count, levels = len(blocks.variables), [level for _, _, level, _ in blocks.optional]
    first_optional = 3 * count
    next_blocks = np.full(len(starts) - 1, NO_BLOCK)
    dependents = first_optional + np.flatnonzero(levels)
    next_blocks[dependents - 1] = dependents
    next_blocks[count : 2 * count] = np.arange(2 * count, 3 * count)
    owners = [variable for variable, _, level, _ in blocks.optional if not level]
    y = encode_response(variable, design.standardizations[child], variable.column.values)
    has_moments = bool(problem.moments.sizes.size)
    row_count = len(select_likelihood_rows(variable, y))
    ranks = blocks.cache.get_or_build(_rank_variables, lambda: _rank_variables(design, count))
    source = TermSource(
        matrix=matrix,
        block_starts=starts,
        covariates=np.array(sorted(variable.covariates, key=ranks.item), np.int64),
        optional_starts=np.searchsorted(owners, np.arange(len(blocks.variables) + 1)),
        optional_blocks=first_optional + np.flatnonzero(np.equal(levels, 0)),
        next_blocks=next_blocks,
        required_blocks=first_optional + len(levels) + np.arange(len(required)),
        required_inputs=pad_sets([inputs for inputs, _ in required]),
        scale=term_slope / slope,
        max_optional_columns=min(
            max(_MAX_OPTIONAL_PARAMETERS // problem.predictor_count, _MIN_OPTIONAL_COLUMNS),
            row_count // 2,  # so that no subset fits the rows exactly
        ),
        response=y[rows] if has_moments else EMPTY_VECTOR,
        group_starts=(groups.starts if groups.starts.size else np.array([0, len(rows)]))
        if has_moments
        else EMPTY_INDICES,
    )
    problem = problem._replace(
        tolerance=_GROUPED_TOLERANCE if problem.grouping_count else _TOLERANCE,
        groups=problem.groups._replace(
            rule_max_sds=_QUADRATURE_COARSENING * problem.groups.rule_max_sds
        ),
        prior=problem.prior._replace(
            slope_sd=problem.prior.slope_sd * slope / design.model_data.priors.slope
        ),
    )
    return TermRegression(design, child, blocks, problem, source, required, ranks)


def _rank_variables(design: Design, count: int) -> Ints:
    """Rank `count` variables by name, then the padding of parent sets.

    Terms are added in this order until `max_optional_columns` is reached, so that the order of the
    table's columns has no effect.
    """
    names = [variable.name for variable in design.model_data.variables]
    return np.append(np.argsort(names).argsort(), np.arange(len(names), count + 1))


def _list_blocks(blocks: TermBlocks) -> list[Floats]:
    return [
        *(variable.linear for variable in blocks.variables),
        *(variable.factor for variable in blocks.variables),
        *(v.factor[:0] if v.curved_factor is None else v.curved_factor for v in blocks.variables),
        *(columns for *_, columns in blocks.optional),
    ]


def _stack_blocks(blocks: TermBlocks, rows: Ints) -> tuple[Floats, Ints]:
    parts = _list_blocks(blocks)
    matrix = np.concatenate([np.ones((1, parts[0].shape[1])), *parts])
    return np.ascontiguousarray(matrix[:, rows]), np.cumsum([1, *map(len, parts)])


def _add_slots(problem: Problem, slot_count: int, row_count: int) -> Problem:
    """Return the problem with its own design matrix and moments, for the solver to fill."""
    moment_count = slot_count if problem.moments.sizes.size else 0
    return problem._replace(
        rows=problem.rows._replace(design_matrix=np.empty((slot_count, row_count))),
        moments=problem.moments._replace(
            gram=np.empty((moment_count, moment_count)),
            cross_products=np.empty(moment_count),
            column_means=np.empty((moment_count, problem.moments.sizes.size)),
        ),
    )
