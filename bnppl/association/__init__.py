"""Association networks: marginal and conditional dependence among many variables."""

from bnppl.association.coexpression import coexpression, differential, similarity
from bnppl.association.lasso import graphical_lasso
from bnppl.association.network import Network, candidates
from bnppl.association.shrinkage import partial_correlations, shrinkage_network
lazy from bnppl.association.dependency import dependency_network
lazy from bnppl.association.indirect_links import aracne, first_order

__all__ = [
    "Network",
    "aracne",
    "candidates",
    "coexpression",
    "dependency_network",
    "differential",
    "first_order",
    "graphical_lasso",
    "partial_correlations",
    "shrinkage_network",
    "similarity",
]
