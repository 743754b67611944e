"""The `NodeModel` of a regression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bnppl.data.columns import Level
from bnppl.nodes.design_matrix import Rows
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.glm import data_units
from bnppl.nodes.glm.conditional import build_glm_conditional
from bnppl.nodes.glm.posterior_draws import (
    draw_at_group_sds,
    draw_laplace_posterior,
    draw_posterior,
)
from bnppl.nodes.glm.pymc_node import add_glm
from bnppl.nodes.glm.regression import (
    LOOSE_TOLERANCE,
    check_modes,
    estimate_regression_seconds,
    get_regression,
    score_regression,
)
from bnppl.nodes.laplace.workspace import solve_parent_sets
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.nodes.node_model import GroupSdState, NamedParameters, NodeModel
from bnppl.nodes.nuts.target import MarginalDensity, Target
from bnppl.nodes.terms.expansion import Expansion, expand_terms
from bnppl.nodes.terms.formula import Term
from bnppl.nodes.terms.selection import select_observed_terms, select_terms
from bnppl.utils.typing import Floats, ParentSets
lazy from bnppl.nodes.glm import densities
lazy from bnppl.nodes.glm.group_sd import score_at_group_sds


class GlmNode(NodeModel):
    has_linear_predictor = has_conditional_score = True

    @classmethod
    def estimate_cost(cls, model_data: ModelData, variable: Variable) -> float:
        return estimate_regression_seconds(model_data, variable)

    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        return score_regression(
            self.design, self.child, parent_sets, maximize=False, low_precision=low_precision
        )

    def score_in_chain(
        self, parent_sets: ParentSets, state: GroupSdState | None
    ) -> tuple[Floats, Floats | float]:
        if not self.has_conditional_score:
            return super().score_in_chain(parent_sets, state)
        regression, model_data = get_regression(self.design, self.child), self.design.model_data
        problem = regression.problem._replace(tolerance=LOOSE_TOLERANCE)
        log_group_sds: Floats | float = np.nan
        if problem.grouping_count:
            prior_scale = problem.prior.slope_sd / model_data.priors.slope
            values, log_group_sds = score_at_group_sds(problem, prior_scale, parent_sets, state)
        else:
            values, _ = solve_parent_sets(problem, parent_sets)
        check_modes(model_data, self.child, parent_sets, values)
        return values + regression.constant, log_group_sds

    def draw_parameters(
        self,
        parents: Sequence[int],
        draw_count: int,
        rng: np.random.Generator,
        *,
        skip_random_effects: bool = False,
    ) -> NodeDraws:
        expansion = self._expand_terms(parents)
        draws = draw_posterior(
            expansion.design, self.child, expansion.inputs, draw_count, rng, skip_random_effects
        )
        return expansion.restore_draws(draws)

    def draw_gibbs_parameters(
        self, parents: Sequence[int], group_sds: Floats, rng: np.random.Generator
    ) -> NodeDraws:
        terms = select_observed_terms(self.design, self.child, parents)
        expansion = expand_terms(self.design, self.child, parents, terms)
        regression = (expansion.design, self.child, expansion.inputs)
        return expansion.restore_draws(
            draw_laplace_posterior(*regression, 1, rng)
            if np.isnan(group_sds[0])
            else draw_at_group_sds(*regression, group_sds, rng)
        )

    def build_conditional(
        self, draws: NodeDraws, values: Values, random_effects: Floats | float, rows: Rows
    ) -> Conditional:
        return build_glm_conditional(self.design, draws, values, random_effects, rows)

    def compute_slopes(self, draws: NodeDraws) -> dict[int, Floats]:
        inputs = (*self.variable.covariates, *draws.parents)
        ends = np.cumsum([1, *np.diff(self.design.column_starts)[list(inputs)]])
        blocks = np.split(data_units.convert_to_data_units(self.design, draws), ends, axis=1)
        return dict(zip(inputs, blocks[1:], strict=False))

    def to_named_parameters(self, draws: NodeDraws) -> NamedParameters:
        return data_units.to_named_parameters(self.design, draws)

    def from_named_parameters(
        self, parents: tuple[int, ...], read_draws: Callable[..., Floats]
    ) -> NodeDraws:
        terms = tuple(term for term in self.terms or () if isinstance(term, Term))
        return data_units.from_named_parameters(self.design, self.child, parents, terms, read_draws)

    def build_effect_map(self, parents: Sequence[int]) -> tuple[Floats, Sequence[Level]]:
        levels = self.variable.column.levels[1:] if self.variable.family.is_nominal else ()
        return data_units.build_predictor_map(self.design, self.child), levels

    def add_to_pymc(self, parents: Sequence[int], columns: Mapping[int, Any]) -> Any:
        return add_glm(self._expand_terms(parents), self.child, columns)

    def build_nuts_target(self, parents: Sequence[int]) -> Target:
        expansion = self._expand_terms(parents)
        target = densities.build_nuts_target(expansion.design, self.child, expansion.inputs)
        return replace(target, to_draws=lambda x: expansion.restore_draws(target.to_draws(x)))

    def build_marginal_density(self, parents: Sequence[int]) -> MarginalDensity:
        return densities.build_marginal_density(self.design, self.child, parents)

    def _expand_terms(self, parents: Sequence[int]) -> Expansion:
        if (terms := self.terms) is None:
            terms = select_terms([self.design], self.child, parents)
        return expand_terms(self.design, self.child, parents, terms)


@dataclass(frozen=True, slots=True, eq=False)
class PenalizedGlmNode(GlmNode):
    """Scored by its maximum likelihood, less `get_penalty(row_count)` for each parameter."""

    get_penalty: Callable[[int], float]

    has_conditional_score = False

    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        log_likelihoods = score_regression(
            self.design, self.child, parent_sets, maximize=True, low_precision=low_precision
        )
        regression = get_regression(self.design, self.child, maximize=True)
        problem = regression.problem
        fixed_count = len(problem.fixed_columns) * problem.predictor_count
        fixed_count += problem.auxiliary_count + problem.grouping_count
        parameter_counts = fixed_count + self.count_parameters(parent_sets)
        return log_likelihoods - parameter_counts * self.get_penalty(regression.row_count)
