"""Build a model's data and constraints from a DataFrame and settings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.data.groups import make_groupings
from bnppl.graphs.constraints import Constraints, build_constraints
from bnppl.graphs.formula import parse_edges
from bnppl.model.arguments import Arguments
from bnppl.model.censoring import check_censoring
from bnppl.model.column_roles import assign_roles
from bnppl.model.grouping import apply_groupings, find_cross_level_edges
from bnppl.model.interventions import apply_interventions
from bnppl.model.network_score import apply_terms, build_network_score, find_censored_edges
from bnppl.model.scoring import check_score
from bnppl.model.variables import build_variables
from bnppl.nodes.model_data import ModelData
from bnppl.scores.default_max_parents import apply_default_max_parents, apply_supported_max_parents
from bnppl.scores.graph_prior import SetPrior, build_density_prior, resolve_graph_prior
from bnppl.scores.network_score import NetworkScore
from bnppl.utils.typing import Floats


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """The whole state of a model: all that is resolved before any score is computed."""

    arguments: Arguments
    data: pd.DataFrame  # the rows and columns in use
    dropped_row_count: int
    model_data: ModelData  # `data`, encoded
    constraints: Constraints
    graph_prior: str | Floats | SetPrior
    seconds_per_set: Floats
    network_score: NetworkScore


def build_model_spec(data: pd.DataFrame, arguments: Arguments) -> ModelSpec:
    roles = assign_roles(data, arguments)
    group_columns = [roles.columns[name] for name in roles.groups]
    groupings = make_groupings(group_columns, nested=roles.nested_labels)
    variables = tuple(build_variables(roles, arguments))
    model_data = apply_groupings(
        ModelData(variables, len(roles.nodes), groupings, arguments.priors), arguments
    )
    model_data = apply_interventions(model_data, roles.data, arguments)
    model_data = apply_terms(model_data, arguments)
    check_score(model_data, arguments)
    requested_prior = resolve_graph_prior(arguments.graph_prior, roles.nodes)
    constraints = _build_constraints(model_data, roles.nodes, arguments, requested_prior)
    network_score = build_network_score(model_data, constraints, arguments)
    seconds = network_score.estimate_costs(model_data)
    graph_prior: str | Floats | SetPrior = requested_prior
    if isinstance(graph_prior, str) and graph_prior == "auto":
        learned = network_score.learned
        graph_prior = build_density_prior(learned.density, len(roles.nodes)) if learned else "size"
    limits = arguments.max_parents
    if limits is None or isinstance(limits, Mapping):
        unlimited = np.array([node not in (limits or ()) for node in roles.nodes])
        constraints = apply_supported_max_parents(constraints, unlimited, model_data.row_count)
        has_missing = any(np.isnan(v.column.values).any() for v in model_data.variables)
        if (
            has_missing and network_score.is_linear_evidence
        ):  # its chain scores every imputation exactly
            constraints = apply_default_max_parents(
                constraints, unlimited, seconds, model_data.row_count
            )
    return ModelSpec(
        arguments,
        roles.data,
        len(data) - len(roles.data),
        model_data,
        constraints,
        graph_prior,
        seconds,
        network_score,
    )


def check_new_model(spec: ModelSpec) -> None:
    """Apply the rules that a new model must meet. A saved result must open without them."""
    check_censoring(spec.data, vars(spec.arguments))
    spec.arguments.score.check_identifiability(spec.model_data)


def _build_constraints(
    model_data: ModelData, nodes: tuple[str, ...], arguments: Arguments, graph_prior: str | Floats
) -> Constraints:
    retain = parse_edges(arguments.retain, nodes, where="retain")
    impossible = arguments.score.find_impossible_edges(model_data)
    if model_data.groupings:
        reason = "the child is measured once for each group, and the parent varies within groups"
        impossible[reason] = find_cross_level_edges(model_data)
    if not isinstance(graph_prior, str):
        impossible["graph_prior gives it probability 0"] = graph_prior == 0
        retain += [(nodes[parent], nodes[child]) for parent, child in np.argwhere(graph_prior == 1)]
    impossible["the parent is a censored time"] = find_censored_edges(nodes, retain, arguments)
    return build_constraints(
        nodes,
        ban=arguments.ban,
        retain=retain,
        tiers=arguments.tiers,
        candidates=arguments.candidates,
        max_parents=arguments.max_parents,
        impossible=impossible,
    )
