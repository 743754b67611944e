"""The node model of each kind of family."""

from collections.abc import Mapping

from bnppl.families.family import GlmFamily, NodeFamily
from bnppl.families.scored import ScoredFamily
from bnppl.families.submodels import SubmodelFamily
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.glm.node import GlmNode
from bnppl.nodes.node_model import NodeModel
from bnppl.nodes.scored import ScoredNode
from bnppl.nodes.submodel.node import SubmodelNode
from bnppl.nodes.terms.selection import Selection

_NODE_MODELS: Mapping[type[NodeFamily], type[NodeModel]] = frozendict(
    {GlmFamily: GlmNode, SubmodelFamily: SubmodelNode, ScoredFamily: ScoredNode}
)


def get_node_kind(family: NodeFamily) -> type[NodeModel]:
    return _NODE_MODELS[type(family)]


def get_node_model(design: Design, child: int, terms: Selection | None = None) -> NodeModel:
    return get_node_kind(design.model_data.variables[child].family)(design, child, terms=terms)
