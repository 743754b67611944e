"""Networks from experiments that knock genes out or down."""

from bnppl.perturbation.attractor_search import attractors
from bnppl.perturbation.boolean import (
    BooleanNetwork,
    boolean_network,
    random_boolean_network,
    step,
)
from bnppl.perturbation.boolean_inference import InferredNetwork, infer_boolean
from bnppl.perturbation.experiment_design import next_experiment
from bnppl.perturbation.interactions import epistasis, genetic_interactions
from bnppl.perturbation.knockouts import effect_graph, knockout_scores
from bnppl.perturbation.nested import nested_effects, rank_hierarchies
from bnppl.perturbation.reduction import transitive_reduction

__all__ = [
    "BooleanNetwork",
    "InferredNetwork",
    "attractors",
    "boolean_network",
    "effect_graph",
    "epistasis",
    "genetic_interactions",
    "infer_boolean",
    "knockout_scores",
    "nested_effects",
    "next_experiment",
    "random_boolean_network",
    "rank_hierarchies",
    "step",
    "transitive_reduction",
]
