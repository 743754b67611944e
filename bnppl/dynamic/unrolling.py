"""Translation of settings on variables into the `ModelSpec` of their unrolled network."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.columns import parse_column
from bnppl.dynamic.graph_priors import build_lagged_density_prior, build_size_prior
from bnppl.dynamic.lags import (
    PanelSpec,
    format_initial_name,
    format_lag_name,
    has_enough_subjects,
)
from bnppl.families.categorical import BERNOULLI, CATEGORICAL
from bnppl.families.continuous import GAUSSIAN
from bnppl.families.family import NodeFamily
from bnppl.families.registry import encode_for_family, find_family
from bnppl.graphs.formula import Edges, parse_edges
from bnppl.model.arguments import Arguments
from bnppl.model.auxiliary_columns import list_auxiliary_columns
from bnppl.model.spec import ModelSpec, build_model_spec
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_names


@dataclass(frozen=True, eq=False)
class UnrolledSpec(ModelSpec):
    """The spec of an unrolled network, with the inputs of `build_unrolled_spec`."""

    lagged_data: pd.DataFrame  # also has the columns that index the rows
    panel_spec: PanelSpec
    panel_arguments: Arguments


def build_unrolled_spec(
    table: pd.DataFrame, panel_spec: PanelSpec, arguments: Arguments
) -> UnrolledSpec:
    """Build the spec for a lagged `table`. `arguments` may come from an unrolled model."""
    nodes = [*panel_spec.varying, *panel_spec.fixed, *panel_spec.lagged_nodes]
    initial_columns = _find_initial_columns(table, panel_spec)
    _validate_arguments(table, panel_spec, arguments)
    group = arguments.group
    if panel_spec.subject and panel_spec.has_subject_effects:
        group = tuple(dict.fromkeys((panel_spec.subject, *group)))
    levels = (
        dict.fromkeys(
            [
                *panel_spec.varying,
                *panel_spec.lagged_nodes,
                *initial_columns,
                *panel_spec.predicted_effect_columns,
            ]
        )
        if group
        else {}
    )
    trials = {
        format_lag_name(name, lag): format_lag_name(column, lag)
        for name, column in arguments.trials.items()
        if name in panel_spec.varying
        for lag in range(1, panel_spec.lag_count + 1)
    }
    families = copy_to_lags(arguments.families, panel_spec)
    transforms = copy_to_lags(arguments.transforms, panel_spec)
    for column, name in initial_columns.items():
        families[column], transforms[column] = _get_covariate_family(name, arguments)
    unrolled = replace(
        arguments,
        families=families | dict.fromkeys(panel_spec.predicted_effect_columns, GAUSSIAN),
        transforms=transforms,
        group=group,
        group_nodes=tuple(panel_spec.varying)
        if group and arguments.group_nodes is None
        else arguments.group_nodes,
        levels={**arguments.levels, **levels},
        adjust=tuple(
            dict.fromkeys(
                [*arguments.adjust, *initial_columns, *panel_spec.predicted_effect_columns]
            )
        ),
        trials={**arguments.trials, **trials},
        ban=_expand_edges(arguments.ban, nodes, panel_spec, "ban"),
        retain=_expand_edges(arguments.retain, nodes, panel_spec, "retain"),
        tiers=_expand_tiers(arguments.tiers, panel_spec),
    )
    used = {*nodes, *unrolled.adjust, *group, *(part for g in group for part in g.split("/"))}
    used |= {name for _, name, _ in list_auxiliary_columns(unrolled)}
    columns = [name for name in table if name in used or name == arguments.interventions]
    candidates = _expand_candidates(arguments.candidates, nodes, panel_spec)
    spec = build_model_spec(table[columns], replace(unrolled, candidates=candidates))
    _check_named_terms(spec.model_data, panel_spec)
    model_data = _align_lag_levels(spec.model_data, table, panel_spec)
    prior_name = arguments.graph_prior if isinstance(arguments.graph_prior, str) else None
    if prior_name == "auto" and (learned := spec.network_score.learned):
        prior = build_lagged_density_prior(learned.density, spec.constraints)
        spec = replace(spec, graph_prior=prior)
    elif prior_name in ("auto", "size"):
        spec = replace(spec, graph_prior=build_size_prior(spec.constraints))
        unrolled = replace(unrolled, graph_prior="size")
    spec = replace(
        spec,
        arguments=unrolled,
        dropped_row_count=panel_spec.incomplete_row_count,
        model_data=_assign_covariates(model_data, panel_spec, initial_columns),
    )
    return UnrolledSpec(
        **vars(spec), lagged_data=table, panel_spec=panel_spec, panel_arguments=arguments
    )


def _validate_arguments(table: pd.DataFrame, panel_spec: PanelSpec, arguments: Arguments) -> None:
    check_names(
        arguments.group_nodes or (),
        panel_spec.varying,
        where="group_nodes",
        kind="time-varying column",
    )
    if arguments.tiers and not panel_spec.contemporaneous:
        raise InputError(
            t"tiers order the nodes within one time step. Add {Option('contemporaneous', True)}."
        )
    for name in panel_spec.varying:
        for lag in range(panel_spec.lag_count + 1):
            if table[format_lag_name(name, lag)].nunique() < 2:
                raise InputError(
                    t"Column {name!r} changes only in the first or last rows of a series, so "
                    t"{format_lag_name(name, lag)!r} is constant. Remove it with "
                    t"{Option('exclude', [name])}."
                )


def _check_named_terms(model_data: ModelData, panel_spec: PanelSpec) -> None:
    """Reject a term in a current value that cannot be a parent, since it would never be used."""
    for node in () if panel_spec.contemporaneous else model_data.variables:
        for term in node.named_terms:
            for name in {model_data.variables[i].name for i in term.inputs} & {*panel_spec.varying}:
                raise InputError(
                    t"terms[{node.name!r}] has {term.label!r}, but only lags of {name!r} can be "
                    t"parents. Write {format_lag_name(name, 1)}, or add "
                    t"{Option('contemporaneous', True)}."
                )


def _find_initial_columns(table: pd.DataFrame, panel_spec: PanelSpec) -> dict[str, str]:
    """Map the columns of initial values to their variables. Constant columns are omitted."""
    names = {
        format_initial_name(name, lag): name
        for lag in range(1, panel_spec.lag_count + 1)
        for name in panel_spec.varying
    }
    if not panel_spec.has_subject_effects:
        return {}
    return {c: name for c, name in names.items() if _has_variation(c, table[c])}


def _has_variation(name: str, series: pd.Series) -> bool:
    return len(np.unique(parse_column(name, series).values)) > 1


def copy_to_lags[T](setting: Mapping[str, T], panel_spec: PanelSpec) -> dict[str, T]:
    """Copy the setting of each time-varying variable to its lags."""
    sources = [name for name in panel_spec.varying if name in setting]
    return {**setting} | {
        lag: setting[name] for name in sources for lag in panel_spec.list_lags(name)
    }


def _get_covariate_family(name: str, arguments: Arguments) -> tuple[NodeFamily, str]:
    """Return the built-in family and the transform of a variable's initial-value covariate."""
    node_family = arguments.families[name]
    node_family = find_family(name, node_family) if isinstance(node_family, str) else node_family
    family = node_family if isinstance(node_family, NodeFamily) else GAUSSIAN
    if family.max_levels:
        return BERNOULLI if family.max_levels == 2 else CATEGORICAL, "identity"
    return GAUSSIAN, arguments.transforms.get(name, family.transform)


def _expand_parent(parent: str, panel_spec: PanelSpec) -> list[str]:
    """Without contemporaneous edges, the name of a time-varying parent refers to its lags."""
    return (
        panel_spec.list_lags(parent)
        if parent in panel_spec.varying and not panel_spec.contemporaneous
        else [parent]
    )


def _expand_edges(
    edges: Edges | None, nodes: Sequence[str], panel_spec: PanelSpec, where: str
) -> list[tuple[str, str]]:
    pairs = parse_edges(edges, nodes, where=where)
    return [(node, child) for parent, child in pairs for node in _expand_parent(parent, panel_spec)]


def _expand_tiers(
    tiers: Sequence[Sequence[str]] | None, panel_spec: PanelSpec
) -> list[Sequence[str]] | None:
    if not tiers:
        return None
    first_tier = [*panel_spec.fixed, *panel_spec.lagged_nodes]
    later_tiers = [
        t if isinstance(t, str) else [n for n in t if n not in first_tier] for t in tiers
    ]
    return [first_tier, *(tier for tier in later_tiers if tier)]


def _expand_candidates(
    requested: Mapping[str, Iterable[str]] | nx.DiGraph[str] | None,
    nodes: Sequence[str],
    panel_spec: PanelSpec,
) -> dict[str, list[str]]:
    if isinstance(requested, nx.DiGraph):
        requested = {node: list(requested.predecessors(node)) for node in requested}
    requested = requested or {}
    check_names(requested, dict.fromkeys(nodes), where="candidates", kind="node")
    conditioned = [*panel_spec.fixed, *panel_spec.lagged_nodes]
    candidates: dict[str, list[str]] = {node: [] for node in conditioned}
    for child in panel_spec.varying:
        if child not in requested:
            candidates[child] = [
                *conditioned,
                *(panel_spec.varying if panel_spec.contemporaneous else ()),
            ]
            continue
        parents = [entry] if isinstance(entry := requested[child], str) else entry
        candidates[child] = [*_expand_parent(parent, panel_spec) for parent in parents]
    return candidates


def _align_lag_levels(
    model_data: ModelData, table: pd.DataFrame, panel_spec: PanelSpec
) -> ModelData:
    """Encode a variable and its lags together, since a level may occur in only some of them."""
    variables = {variable.name: variable for variable in model_data.variables}
    for name in panel_spec.varying:
        if (family := variables[name].family).max_levels:
            copies = [name, *panel_spec.list_lags(name)]
            combined = encode_for_family(
                parse_column(name, pd.concat([table[c] for c in copies])), family
            )
            for copy, values in zip(copies, np.split(combined.values, len(copies)), strict=True):
                column = replace(combined, name=copy, values=values)
                variables[copy] = replace(variables[copy], column=column)
    return replace(model_data, variables=tuple(variables.values()))


def _assign_covariates(
    model_data: ModelData, panel_spec: PanelSpec, initial_columns: Mapping[str, str]
) -> ModelData:
    """Assign the initial values and predicted random effects to the nodes with subject effects."""
    subjects = [
        i for i, grouping in enumerate(model_data.groupings) if grouping.name == panel_spec.subject
    ]
    include_all = any(
        has_enough_subjects(len(model_data.groupings[i].labels), len(initial_columns))
        for i in subjects
    )

    def is_included(node: Variable, covariate: str) -> bool:
        has_effects = any(index in node.grouping_indices for index in subjects)
        if covariate in panel_spec.predicted_effect_columns:
            return has_effects and panel_spec.predicted_effect_columns[covariate] == node.name
        if covariate in initial_columns:
            return has_effects and (include_all or initial_columns[covariate] == node.name)
        return node.name in panel_spec.varying

    names = [variable.name for variable in model_data.variables]
    variables = [
        replace(
            v,
            covariates=tuple(c for c in v.covariates if is_included(v, names[c])),
            is_term_input=v.name not in {*initial_columns, *panel_spec.predicted_effect_columns},
        )
        for v in model_data.variables
    ]
    # Centring a lag within a subject would bias its slope; the covariates take over that job.
    within = tuple(index for index in model_data.within_groupings if index not in subjects)
    return replace(model_data, variables=tuple(variables), within_groupings=within)
