"""The interface through which every other package uses a node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bnppl.data.columns import Level
from bnppl.nodes.design_matrix import Design, Rows, count_predictors
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.nodes.nuts.target import MarginalDensity, Target
from bnppl.nodes.terms.selection import Selection
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Floats, ParentSets

type NamedParameters = dict[str, tuple[Floats, dict[str, Sequence[Level]]]]
"""Draws by parameter name, in the data's units, with the labels of each axis after the first."""


class GroupSdState(NamedTuple):
    """The index of a node's current parent set, and its two log SDs, which are initially NaN."""

    current: int
    log_group_sds: Floats
    rng: np.random.Generator


@dataclass(frozen=True, slots=True, eq=False)
class NodeModel(ABC):
    """The distribution of node `child` given any set of parents, on the data of `design`.

    A kind of node implements `estimate_cost` and `score`. With parameters, it also implements
    `draw_parameters` and `build_conditional`, which simulation and imputation need. The other
    methods serve `fit`, `effects` and `to_pymc`. What a kind omits raises `InputError`.
    """

    design: Design
    child: int
    # The terms of its parameter draws. By default they are selected on `design`.
    terms: Selection | None = field(default=None, kw_only=True)

    has_parameters: ClassVar[bool] = True
    has_linear_predictor: ClassVar[bool] = False
    # Whether `score_in_chain` applies: an imputation chain then samples its random-effect SDs.
    has_conditional_score: ClassVar[bool] = False

    @property
    def variable(self) -> Variable:
        return self.design.model_data.variables[self.child]

    @classmethod
    @abstractmethod
    def estimate_cost(cls, model_data: ModelData, variable: Variable) -> float:
        """Estimate the seconds to score one parent set, from the shape of the data alone."""

    @classmethod
    def check_settings(cls, model_data: ModelData, variable: Variable, score_name: str) -> None:
        """Raise `InputError` if the node cannot be scored as configured."""
        return

    @classmethod
    def get_parent_lower_bound(cls, variable: Variable) -> float:
        """Return the lowest value that a parent may have."""
        return -np.inf

    @classmethod
    def find_unsupported_parents(cls, model_data: ModelData, variable: Variable) -> Bools | bool:
        """Return the mask of the nodes that cannot be parents, or False if all can."""
        return False

    @abstractmethod
    def score(self, parent_sets: ParentSets, *, low_precision: bool = False) -> Floats:
        """Return each set's log evidence. `low_precision` allows an error of 0.001 nats."""

    def score_in_chain(
        self, parent_sets: ParentSets, state: GroupSdState | None
    ) -> tuple[Floats, Floats | float]:
        """Return scores, and the log random-effect SDs that they condition on or else NaN."""
        return self.score(parent_sets), np.nan

    def count_parameters(self, parent_sets: ParentSets) -> Floats:
        """Return the number of parameters that each parent set adds."""
        widths = np.append(np.diff(self.design.column_starts), 0).astype(np.float64)
        return np.asarray(widths[parent_sets].sum(axis=1) * count_predictors(self.variable))

    def draw_parameters(
        self,
        parents: Sequence[int],
        draw_count: int,
        rng: np.random.Generator,
        *,
        skip_random_effects: bool = False,
    ) -> NodeDraws:
        """Return independent draws from the posterior, or from a fast approximation to it."""
        raise self.build_unsupported_error()

    def draw_gibbs_parameters(
        self, parents: Sequence[int], group_sds: Floats, rng: np.random.Generator
    ) -> NodeDraws:
        """Return one draw for a Gibbs sweep, given the two `group_sds` unless they are NaN."""
        return self.draw_parameters(parents, 1, rng)

    def build_conditional(
        self, draws: NodeDraws, values: Values, random_effects: Floats | float, rows: Rows
    ) -> Conditional:
        """See `build_conditional_distribution`."""
        raise self.build_unsupported_error()

    def compute_slopes(self, draws: NodeDraws) -> dict[int, Floats]:
        """Return each input's effect in the data's units, with dims (draw, term, predictor)."""
        raise self.build_unsupported_error()

    def to_named_parameters(self, draws: NodeDraws) -> NamedParameters:
        """Return the parameters other than random effects."""
        raise self.build_unsupported_error()

    def from_named_parameters(
        self, parents: tuple[int, ...], read_draws: Callable[..., Floats]
    ) -> NodeDraws:
        """Invert `to_named_parameters`. `read_draws(name, *shape)` returns one parameter."""
        raise self.build_unsupported_error()

    def build_effect_map(self, parents: Sequence[int]) -> tuple[Floats, Sequence[Level]]:
        """Return the matrix that converts rows of random effects to the data's units, and the
        labels of its columns if they form an axis."""
        raise self.build_unsupported_error()

    def add_to_pymc(self, parents: Sequence[int], columns: Mapping[int, Any]) -> Any:
        """Add the node to the active PyMC model, and return its observed variable.

        `columns` maps each covariate and parent to a tensor of its values in the likelihood rows.
        """
        raise self.build_unsupported_error()

    def build_nuts_target(self, parents: Sequence[int]) -> Target:
        raise self.build_unsupported_error()

    def build_marginal_density(self, parents: Sequence[int]) -> MarginalDensity:
        raise self.build_unsupported_error()

    def build_unsupported_error(self) -> InputError:
        name, family = self.variable.name, self.variable.family
        return InputError(
            f"Node {name!r} has the family {family.name!r}, which has a score but no parameters. "
            f"Use another family, as in model.replace(families={{{name!r}: ...}})."
        )
