"""Each node's plain score on one data set: that of its own regression, before any equivalence."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from bnppl.families.family import GlmFamily
from bnppl.nodes.design_matrix import Design, compute_link_scale
from bnppl.nodes.model_data import Variable
from bnppl.nodes.registry import get_node_model
from bnppl.nodes.terms.evaluation import standardize_term
from bnppl.nodes.terms.formula import Term
from bnppl.nodes.terms.solver import (
    TermBlocks,
    TermRegression,
    VariableBlocks,
    build_term_regression,
)
from bnppl.scores.learned_priors import DEFAULT_SLOPE
from bnppl.scores.robust_scale import build_robust_design
from bnppl.scores.structure_terms import (
    CATEGORY_SCALE,
    build_robust_blocks,
    center_blocks,
    center_within_groups,
    get_linear_columns,
)
from bnppl.utils.cache import Cache
from bnppl.utils.typing import Floats, ParentSets

_TERM_RATIO = 0.58  # the prior SD of optional terms, relative to the learned slope scale


@dataclass(frozen=True, eq=False)
class NodeScorer:
    """Scores regressions with their terms. `slope` is the learned scale, if there is one."""

    design: Design
    is_robust: bool
    slope: float | None
    _cache: Cache = field(default_factory=Cache, init=False)

    def __call__(self, child: int, parent_sets: ParentSets, target: int | None = None) -> Floats:
        if is_regression(self.design.model_data.variables[child]):
            return self.get_regression(child, target).score(parent_sets)
        design = self._cache.get_or_build(
            (self.design, target), lambda: _apply_experiment(self.design, target)
        )
        return get_node_model(design, child).score(parent_sets)

    def get_regression(self, child: int, target: int | None = None) -> TermRegression:
        """With a `target`, regress `child` under the interventions on that node, not its own."""
        return self._cache.get_or_build(
            (child, target), lambda: self._build_regression(child, target)
        )

    @cached_property
    def _response_design(self) -> Design:
        if not self.is_robust:
            return self.design
        return build_robust_design(self.design.model_data)

    @cached_property
    def _variable_blocks(self) -> list[VariableBlocks]:
        blocks = []
        for index, variable in enumerate(self.design.model_data.variables):
            columns = get_linear_columns(self._response_design, index)
            if self.is_robust:
                blocks.append(build_robust_blocks(self.design, self._response_design, index))
            else:
                scale = CATEGORY_SCALE if self.slope and variable.column.levels else 1
                blocks.append(VariableBlocks(scale * columns, columns[:0]))
        return blocks

    def _build_regression(self, child: int, target: int | None) -> TermRegression:
        design = self._cache.get_or_build(
            (Design, target), lambda: _apply_experiment(self._response_design, target)
        )
        variable, priors = design.model_data.variables[child], design.model_data.priors
        key = (variable.grouping_indices, variable.rows_key, variable.has_optional_terms)
        blocks = self._cache.get_or_build(key, lambda: self._build_blocks(variable))
        link_scale = compute_link_scale(variable)
        return build_term_regression(
            design,
            child,
            blocks,
            slope=self.slope * link_scale if self.slope else priors.slope,
            term_slope=_TERM_RATIO * (self.slope or DEFAULT_SLOPE) * link_scale,
            required=[(t.inputs, self._build_columns(variable, t)) for t in variable.named_terms],
        )

    def _build_columns(self, child: Variable, term: Term) -> Floats:
        columns = standardize_term(self.design, term)[0]
        for index in term.inputs:
            columns = center_within_groups(self.design.model_data, child, index, columns)
        return columns

    def _build_blocks(self, child: Variable) -> TermBlocks:
        blocks = self._variable_blocks
        if not child.has_optional_terms:
            # The steep slope stays: it is the linear term in the variable's own scale.
            blocks = [VariableBlocks(b.linear, b.factor[:0], b.optional[:1]) for b in blocks]
        model_data = self.design.model_data
        return TermBlocks([center_blocks(model_data, child, *item) for item in enumerate(blocks)])


def is_regression(variable: Variable) -> bool:
    return isinstance(variable.family, GlmFamily)


def _apply_experiment(design: Design, target: int | None) -> Design:
    """Give every node the likelihood rows and the soft-intervention indicators of `target`."""
    if target is None:
        return design
    variables = design.model_data.variables
    indicators = [index for index in variables[target].covariates if variables[index].is_indicator]
    replaced = tuple(
        replace(
            variable,
            likelihood_rows=variables[target].likelihood_rows,
            covariates=(
                *(c for c in variable.covariates if not variables[c].is_indicator),
                *indicators,
            ),
        )
        for variable in variables
    )
    return replace(design, model_data=replace(design.model_data, variables=replaced), origin=None)
