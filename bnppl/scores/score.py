"""The interface of a score: how a model's nodes are compared with its data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from bnppl.data.columns import Column
from bnppl.families.detection import detect_families
from bnppl.families.family import NodeFamily
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import ModelData
from bnppl.nodes.node_model import NodeModel
from bnppl.nodes.registry import get_node_kind, get_node_model
from bnppl.utils.typing import Bools, Floats, Scorer


@dataclass(frozen=True, slots=True)
class Score:
    """By default, each node is scored by the `NodeModel` of its family.

    The fields of a subclass are the settings that users give and that results save.
    """

    name: ClassVar[str]
    # Whether it is the evidence under the model's `priors`, which NUTS can then estimate too.
    uses_priors: ClassVar[bool] = False
    # Whether it is so slow that `screening_score` must select the parent sets to score.
    is_sampled: ClassVar[bool] = False
    # Whether it replaces the nodes' regressions with conjugate models.
    is_closed_form: ClassVar[bool] = False
    # The settings of `Model` that it would ignore.
    unsupported_settings: ClassVar[tuple[str, ...]] = ()

    @property
    def screening_score(self) -> Score:
        return self

    def get_node_model(self, design: Design, child: int) -> NodeModel:
        return get_node_model(design, child)

    def build_scorer(self, design: Design, *, low_precision: bool = False) -> Scorer:
        """Return the function from a child and its parent sets to scores, for complete data."""
        return lambda child, sets: self.get_node_model(design, child).score(
            sets, low_precision=low_precision
        )

    def estimate_costs(self, model_data: ModelData) -> Floats:
        """Estimate each node's seconds for one parent set."""
        nodes = model_data.variables[: model_data.node_count]
        return np.array([get_node_kind(v.family).estimate_cost(model_data, v) for v in nodes])

    def detect_families(
        self, columns: Sequence[Column], table: Sequence[Column], groups: Sequence[str]
    ) -> Sequence[NodeFamily]:
        return detect_families(columns, table, groups)

    def check_family(self, column_name: str, family: NodeFamily) -> None:
        """Raise `InputError` for a family that the user gave and the score does not have."""

    def check_model(self, model_data: ModelData) -> None:
        """Raise `InputError` if a node cannot be scored."""
        for node in model_data.variables[: model_data.node_count]:
            get_node_kind(node.family).check_settings(model_data, node, self.name)

    def check_identifiability(self, model_data: ModelData) -> None:
        """As `check_model`, for new models only: a saved result opens regardless."""

    def find_impossible_edges(self, model_data: ModelData) -> dict[str, Bools]:
        """Return masks of the edges that cannot be scored, by reason."""
        nodes = model_data.variables[: model_data.node_count]
        mask = np.zeros((len(nodes), len(nodes)), dtype=bool)
        for child, node in enumerate(nodes):
            mask[:, child] = get_node_kind(node.family).find_unsupported_parents(model_data, node)
        return {"the child's submodel takes no such parent": mask} if mask.any() else {}

    def list_settings(self) -> list[str]:
        return [field.name for field in fields(self) if field.name not in ("name", "column_kind")]

    def serialize(self) -> str | dict[str, Any]:
        """Return JSON-serialisable values that `resolve_score` accepts."""
        return self.name
