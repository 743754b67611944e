"""Module networks: groups of variables that share their regulators and one regression tree."""

from bnppl.modules.assessment import confidence, enrichment
from bnppl.modules.learning import learn
from bnppl.modules.network import ModuleNetwork, candidates, log_likelihood, summary, tree
from bnppl.modules.node import regression_tree
from bnppl.modules.simulation import simulate

__all__ = [
    "ModuleNetwork",
    "candidates",
    "confidence",
    "enrichment",
    "learn",
    "log_likelihood",
    "regression_tree",
    "simulate",
    "summary",
    "tree",
]
