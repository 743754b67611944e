"""A node's conditional distribution given its parents, for each parameter draw, in NumPy."""

from bnppl.nodes.design_matrix import ALL_ROWS, Design, Rows
from bnppl.nodes.draws import Conditional, NodeDraws, Values
from bnppl.nodes.registry import get_node_model
from bnppl.utils.typing import Floats


def build_conditional_distribution(
    design: Design,
    node: NodeDraws,
    values: Values,
    random_effects: Floats | float = 0.0,
    rows: Rows = ALL_ROWS,
) -> Conditional:
    """Condition a node on its covariates and parents.

    `values[v]` holds variable `v`, with dims (row,) or (draw, row). `random_effects` are summed
    over groupings, with dims (draw, row, predictor). `rows` indexes the offsets, trials and
    censoring times of the data, and may contain duplicates.
    """
    build = node.build_conditional or get_node_model(design, node.child).build_conditional
    return build(node, values, random_effects, rows)
