"""The PyMC submodel of a node, which is its definition.

Parameters are named `node|intercept`, `node|slopes`, `node|sigma` and the like, and `node|farm_sd`
and `node|farm_z` for a grouping called farm. They are on the standardised scale.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.data.groups import find_first_rows
from bnppl.nodes.design_matrix import (
    Design,
)
from bnppl.nodes.model_data import Variable, select_likelihood_rows
from bnppl.nodes.registry import get_node_model


def build_pymc_model(design: Design, parents: Sequence[Sequence[int]]) -> pm.Model:
    """Build every node's submodel. Children depend on parents' variables, so `pm.do` works."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(parents)))
    graph.add_edges_from((p, child) for child, parent_set in enumerate(parents) for p in parent_set)
    columns: dict[int, Any] = {}
    with pm.Model() as model:
        for child in nx.lexicographical_topological_sort(graph):
            observed = add_node(design, child, parents[child], columns)
            columns[child] = _expand_to_all_rows(
                design, design.model_data.variables[child], observed
            )
    return model


def add_node(
    design: Design, child: int, parents: Sequence[int], columns: Mapping[int, Any] = frozendict()
) -> Any:
    """Add a node to the active PyMC model, and return its observed variable.

    `columns` maps parent indices to tensors that replace their data.
    """
    variables = design.model_data.variables
    rows = select_likelihood_rows(variables[child], np.arange(design.model_data.row_count))
    inputs = {
        v: pt.as_tensor(columns.get(v, variables[v].column.values)).astype("float64")[rows]
        for v in (*variables[child].covariates, *parents)
    }
    return get_node_model(design, child).add_to_pymc(parents, inputs)


def _expand_to_all_rows(design: Design, variable: Variable, observed: Any) -> Any:
    """Extend `observed` to the rows outside its likelihood: group members and intervened rows."""
    if variable.likelihood_rows is None:
        return observed
    values = pt.as_tensor(variable.column.values)[variable.likelihood_rows].set(observed)
    if variable.measurement_level is None:
        return values
    grouping = design.model_data.groupings[variable.measurement_level]
    return values[find_first_rows(grouping)[grouping.codes]]
