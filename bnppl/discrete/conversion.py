"""A network of probability tables as a PyMC model."""

import networkx as nx
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.discrete.network import Network
from bnppl.nodes.model_data import format_pymc_name


def to_pymc(network: Network) -> pm.Model:
    """Convert each node to a `pm.Categorical` of the same name, whose value is a level index.

    Condition it with `pm.observe`, intervene with `pm.do`, or add variables of your own.
    """
    with pm.Model() as model:
        for node in nx.topological_sort(network.dag):
            row = tuple(model[format_pymc_name(parent)] for parent in network.parents[node])
            pm.Categorical(format_pymc_name(node), p=pt.constant(network.tables[node])[row])
    return model
