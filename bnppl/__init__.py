"""Bayesian networks from a researcher's table.

Public names are imported lazily, so that `import bnppl` is fast.
"""

from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.saved_settings import MODEL_CLASS_LOADERS
lazy from bnppl import association, discrete, dynamic, modules, perturbation
lazy from bnppl.data.example import example, example_dag
lazy from bnppl.data.io.read import read
lazy from bnppl.families import submodels
lazy from bnppl.families.family import Family
lazy from bnppl.families.priors import Priors
lazy from bnppl.families.proportions import diagnostic_test
lazy from bnppl.families.submodels import Submodel
lazy from bnppl.graphs.compare import compare_dags
lazy from bnppl.graphs.edge_priors import prior_from_network, prior_from_pvalues
lazy from bnppl.graphs.equivalence import cpdag
lazy from bnppl.graphs.io import from_abn, to_abn, to_dot, to_graphml
lazy from bnppl.graphs.queries import (
    adjustment_sets,
    d_separated,
    graph_metrics,
    markov_blanket,
    random_dag,
)
lazy from bnppl.imputation import imputed_tables
lazy from bnppl.independence.ges import ges
lazy from bnppl.independence.information import entropy, link_strengths, mutual_information
lazy from bnppl.independence.pc import pc
lazy from bnppl.inference.fitting import fit
lazy from bnppl.inference.refinement import nuts_evidence, refine
lazy from bnppl.inference.structure_learning import exact_edge_probabilities, sample, search
lazy from bnppl.model import Model
lazy from bnppl.model.family_comparison import compare_families
lazy from bnppl.plots.comparison import plot_chains, plot_comparison
lazy from bnppl.plots.forest import plot_forest
lazy from bnppl.plots.heatmap import plot_heatmap
lazy from bnppl.plots.modules import plot_module
lazy from bnppl.plots.network import plot_network
lazy from bnppl.plots.parent_limit import plot_parent_limit
lazy from bnppl.plots.support import plot_support
lazy from bnppl.posterior.causal import causal_effect
lazy from bnppl.posterior.effects import effects
lazy from bnppl.posterior.generation import generate
lazy from bnppl.posterior.influence import row_contributions
lazy from bnppl.posterior.prediction import predict
lazy from bnppl.posterior.simulation import simulate
lazy from bnppl.reporting.describe import describe
lazy from bnppl.reporting.page import report
lazy from bnppl.resampling.bootstrap import bootstrap
lazy from bnppl.resampling.sensitivity import prior_sensitivity, score_by_parent_limit
lazy from bnppl.results.comparison import compare_edges, edge_curves, prune
lazy from bnppl.results.experiments import suggest_experiment
lazy from bnppl.results.features import feature_probabilities
lazy from bnppl.results.storage import load, save
lazy from bnppl.results.summaries import consensus, edge_probabilities, edge_summary, probability
lazy from bnppl.scores.conjugate import BDeu, BDs, BGe
lazy from bnppl.scores.jkl import read_jkl, write_jkl
lazy from bnppl.scores.table import ScoreTable

MODEL_CLASS_LOADERS["dynamic"] = lambda: dynamic.Model

__all__ = [
    "BDeu",
    "BDs",
    "BGe",
    "ConvergenceWarning",
    "Family",
    "InputError",
    "Model",
    "Priors",
    "ScoreTable",
    "Submodel",
    "adjustment_sets",
    "association",
    "bootstrap",
    "causal_effect",
    "compare_dags",
    "compare_edges",
    "compare_families",
    "consensus",
    "cpdag",
    "d_separated",
    "describe",
    "diagnostic_test",
    "discrete",
    "dynamic",
    "edge_curves",
    "edge_probabilities",
    "edge_summary",
    "effects",
    "entropy",
    "exact_edge_probabilities",
    "example",
    "example_dag",
    "feature_probabilities",
    "fit",
    "from_abn",
    "generate",
    "ges",
    "graph_metrics",
    "imputed_tables",
    "link_strengths",
    "load",
    "markov_blanket",
    "modules",
    "mutual_information",
    "nuts_evidence",
    "pc",
    "perturbation",
    "plot_chains",
    "plot_comparison",
    "plot_forest",
    "plot_heatmap",
    "plot_module",
    "plot_network",
    "plot_parent_limit",
    "plot_support",
    "predict",
    "prior_from_network",
    "prior_from_pvalues",
    "prior_sensitivity",
    "probability",
    "prune",
    "random_dag",
    "read",
    "read_jkl",
    "refine",
    "report",
    "row_contributions",
    "sample",
    "save",
    "score_by_parent_limit",
    "search",
    "simulate",
    "submodels",
    "suggest_experiment",
    "to_abn",
    "to_dot",
    "to_graphml",
    "write_jkl",
]
