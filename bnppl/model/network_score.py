"""Resolve the `terms`, `orientation` and `priors` settings into the score that compares graphs."""

from dataclasses import replace

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.model.arguments import Arguments
from bnppl.model.named_terms import resolve_named_terms
from bnppl.nodes.design_matrix import build_design
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.scores.learned_priors import learn_priors
from bnppl.scores.network_score import NetworkScore, find_components
from bnppl.scores.node_scorer import is_regression
from bnppl.utils.typing import Bools


def apply_terms(model_data: ModelData, arguments: Arguments) -> ModelData:
    """Give the regressions their terms and bounds, and require that edges hold within groups."""
    named_terms = resolve_named_terms(model_data, arguments)
    if not arguments.has_terms:
        return model_data
    variables = tuple(
        replace(
            variable,
            has_optional_terms=is_regression(variable) and variable.name not in named_terms,
            named_terms=named_terms.get(variable.name, ()),
            lower_bound=_find_lower_bound(variable),
        )
        for variable in model_data.variables
    )
    groupings = tuple(range(len(model_data.groupings)))
    return replace(model_data, variables=variables, within_groupings=groupings)


def _find_lower_bound(variable: Variable) -> float:
    """Return 0 for a non-negative column that its family allows to be negative, else -inf."""
    minimum = float(np.nanmin(variable.column.values))
    if variable.column.levels or minimum < 0 or variable.family.support.lower >= 0:
        return -np.inf
    return minimum if variable.transform == "log" else 0.0


def find_censored_edges(
    nodes: tuple[str, ...], retain: list[tuple[str, str]], arguments: Arguments
) -> Bools:
    """Return the mask of edges from censored times, whose values also reflect the follow-up."""
    mask = np.zeros((len(nodes), len(nodes)), dtype=bool)
    mask[[node in arguments.censored_times for node in nodes]] = arguments.is_equivalent
    for parent, child in retain:
        mask[nodes.index(parent), nodes.index(child)] = False
    return mask


def build_network_score(
    model_data: ModelData, constraints: Constraints, arguments: Arguments
) -> NetworkScore:
    return NetworkScore(
        arguments.score,
        arguments.has_terms,
        learn_priors(build_design(model_data), constraints) if arguments.learns_priors else None,
        find_components(model_data, constraints) if arguments.is_equivalent else None,
    )
