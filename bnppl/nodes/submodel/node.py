"""The `NodeModel` of a submodel.

In its `NodeDraws`, the auxiliary parameters are the submodel's unconstrained parameters, and
`coefficients` is zero, with a predictor for each column of the random effects.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.data.columns import Level
from bnppl.families.pytensor_utils import LOCK, UserCodeError, wrap_user_errors
from bnppl.nodes.design_matrix import Rows
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.model_data import ModelData, Variable, format_pymc_name, select_likelihood_rows
from bnppl.nodes.node_model import NamedParameters, NodeModel
from bnppl.nodes.nuts.target import MarginalDensity, Target
from bnppl.nodes.submodel import definition
from bnppl.nodes.submodel.approximation import Approximation, draw_points, integrate_density
from bnppl.nodes.submodel.comparisons import compute_average_differences
from bnppl.nodes.submodel.conditional import (
    build_submodel_conditional,
    pack_parameters,
    unpack_parameters,
)
from bnppl.nodes.submodel.definition import get_submodel
from bnppl.nodes.submodel.density import Density, build_density, build_submodel_graph
from bnppl.nodes.submodel.importance_sampling import estimate_log_correction
from bnppl.utils.messages import Message, Option
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets

_PILOT_DRAWS = 2000
_MAX_TREEDEPTH = 7  # submodel gradients are slow
_BRIDGE_TUNE = 120


class SubmodelNode(NodeModel):
    @classmethod
    def estimate_cost(cls, model_data: ModelData, variable: Variable) -> float:
        row_count = len(select_likelihood_rows(variable, variable.column.values))
        effect_count = len(variable.grouping_indices) + get_submodel(variable).group_slopes
        return float((0.02 + 4e-5 * row_count) * 5**effect_count)

    @classmethod
    def check_settings(cls, model_data: ModelData, variable: Variable, score_name: str) -> None:
        """Run the submodel's code once, so that its errors are raised before scoring starts."""
        submodel = get_submodel(variable)
        with LOCK, wrap_user_errors(definition.format_error_subject(variable)):
            if score_name not in ("laplace", "nuts"):
                raise UserCodeError(
                    Message(t"is scored by its evidence. Use {Option('score', 'laplace')}")
                )
            if variable.grouping_indices and not definition.has_effects_parameter(submodel):
                raise UserCodeError(
                    "takes no group effects. Add the parameter `effects` to its function and "
                    "effects[:, 0] to its predictor, or omit the node from group_nodes"
                )
            if submodel.group_slopes and not variable.grouping_indices:
                raise UserCodeError("has slopes that vary between groups. Set group for the node")
            build_submodel_graph(model_data, variable, with_effects=True)

    @classmethod
    def get_parent_lower_bound(cls, variable: Variable) -> float:
        return 0.0 if get_submodel(variable).parents == "nonnegative" else -np.inf

    @classmethod
    def find_unsupported_parents(cls, model_data: ModelData, variable: Variable) -> Bools:
        columns = [node.column for node in model_data.variables[: model_data.node_count]]
        if get_submodel(variable).parents == "labels":
            return np.array([not column.levels for column in columns])
        lower_bound = cls.get_parent_lower_bound(variable)
        return np.array([np.nanmin(column.values) < lower_bound for column in columns])

    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        return np.array([self._compute_evidence(row[row >= 0].tolist()) for row in parent_sets])

    def draw_parameters(
        self,
        parents: Sequence[int],
        draw_count: int,
        rng: np.random.Generator,
        *,
        skip_random_effects: bool = False,
    ) -> NodeDraws:
        density, approximation = self._approximate_posterior(sorted(parents))
        return self._to_draws(parents, density, draw_points(approximation, draw_count, rng))

    def build_conditional(
        self, draws: NodeDraws, values: Values, random_effects: Floats | float, rows: Rows
    ) -> Conditional:
        return build_submodel_conditional(self.design, draws, values, random_effects, rows)

    def compute_slopes(self, draws: NodeDraws) -> dict[int, Floats]:
        return compute_average_differences(self.design, draws)

    def to_named_parameters(self, draws: NodeDraws) -> NamedParameters:
        return {
            name: (values, {f"{name}_dim_{k}": range(n) for k, n in enumerate(values.shape[1:])})
            for name, values in unpack_parameters(self.design, draws).items()
        }

    def from_named_parameters(
        self, parents: tuple[int, ...], read_draws: Callable[..., Floats]
    ) -> NodeDraws:
        parameters = pack_parameters(self.design, self.child, parents, read_draws)
        coefficients = np.zeros((len(parameters), 1, self._count_effect_columns(parents)))
        return NodeDraws(self.child, parents, coefficients, parameters, parameters[:, :0], ())

    def build_effect_map(self, parents: Sequence[int]) -> tuple[Floats, Sequence[Level]]:
        column_count = self._count_effect_columns(parents)
        return np.eye(column_count), range(column_count if column_count > 1 else 0)

    def add_to_pymc(self, parents: Sequence[int], columns: Mapping[int, Any]) -> Any:
        """Run the user's code in a nested model, so that its names are scoped to this node."""
        model_data, variable = self.design.model_data, self.variable
        rows = select_likelihood_rows(variable, np.arange(model_data.row_count))
        X = definition.build_parent_matrix(self.design, self.child, parents, columns, rows, pt)
        y, name = variable.column.values[rows], format_pymc_name(variable.name)
        with pm.Model(name) as nested:
            effects = definition.add_random_effects(model_data, variable, X)
            observed = definition.call_build(model_data, variable, definition.CHILD, X, y, effects)
        for model in (nested, nested.parent):
            model.named_vars.pop(observed.name, None)
        observed.name = name
        nested.parent.add_named_variable(observed)
        return observed

    def build_nuts_target(self, parents: Sequence[int]) -> Target:
        density, approximation = self._approximate_posterior(parents)
        dimension = len(density.initial_point)
        pilot = draw_points(approximation, _PILOT_DRAWS + 4 * dimension, np.random.default_rng(0))
        mean, cholesky = pilot.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(pilot.T)))

        def run_step(state: Floats, step_size: float, new_state: Floats) -> tuple[float, float]:
            momentum = state[1] + step_size / 2 * state[2]
            new_state[0] = state[0] + step_size * momentum
            log_density, gradient = density.evaluate(mean + cholesky @ new_state[0])
            new_state[2] = gradient @ cholesky
            new_state[1] = momentum + step_size / 2 * new_state[2]
            return log_density, new_state[1] @ new_state[1] / 2 - log_density

        def to_draws(points: Floats) -> NodeDraws:
            return self._to_draws(parents, density, mean + points @ cholesky.T)

        return Target(dimension, run_step, to_draws, _MAX_TREEDEPTH)

    def build_marginal_density(self, parents: Sequence[int]) -> MarginalDensity:
        density = build_density(self.design, self.child, parents)

        def to_points(draws: NodeDraws) -> Floats:
            groupings = zip(draws.group_sds.T, draws.random_effects, strict=True)
            parts = [*(np.log(sd), u.reshape(len(sd), -1) / sd[:, None]) for sd, u in groupings]
            return np.column_stack([*parts, draws.auxiliary_parameters])

        def compute_log_density(points: Floats) -> Floats:
            return np.array([density.evaluate(point)[0] for point in points])

        dimension = len(density.initial_point)
        return MarginalDensity(to_points, compute_log_density, dimension, _BRIDGE_TUNE)

    def _approximate_posterior(self, parents: Sequence[int]) -> tuple[Density, Approximation]:
        density, variable = build_density(self.design, self.child, parents), self.variable
        with wrap_user_errors(definition.format_error_subject(variable)), np.errstate(all="ignore"):
            return density, integrate_density(density, bool(variable.grouping_indices))

    def _compute_evidence(self, parents: Sequence[int]) -> float:
        density, approximation = self._approximate_posterior(parents)
        mode, group_indices = approximation.innermost, self._get_group_indices(density)
        adapted_count = int(mode.free_mask[sum(indices.size for indices in group_indices) :].sum())
        with np.errstate(all="ignore"):
            correction = estimate_log_correction(density, mode, adapted_count)
        return approximation.log_evidence + correction

    def _to_draws(self, parents: Sequence[int], density: Density, points: Floats) -> NodeDraws:
        parents, group_indices = tuple(sorted(parents)), self._get_group_indices(density)
        sds = np.exp(points[:, [int(indices) for indices in group_indices[::2]]])
        effects = [sds[:, g, None, None] * points[:, z] for g, z in enumerate(group_indices[1::2])]
        coefficients = np.zeros((len(points), 1, self._count_effect_columns(parents)))
        parameters = points[:, sum(indices.size for indices in group_indices) :]
        return NodeDraws(self.child, parents, coefficients, parameters, sds, tuple(effects))

    def _get_group_indices(self, density: Density) -> list[Ints]:
        """Return the indices of the log SD, and of the effects, for each grouping in turn."""
        return density.variable_indices[: 2 * len(self.variable.grouping_indices)]

    def _count_effect_columns(self, parents: Sequence[int]) -> int:
        X = definition.build_data_matrix(self.design, self.child, parents)
        return int(definition.count_effect_columns(self.variable, X))
