"""Text and HTML representations of a model, including every inferred choice."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd

from bnppl.data.columns import Column
from bnppl.data.groups import is_nested_in
from bnppl.data.io.options import get_read_notes
from bnppl.graphs.constraints import to_list
from bnppl.graphs.parent_sets import count_parent_sets
from bnppl.model.arguments import Arguments, serialize_settings
from bnppl.model.censoring import find_censoring_indicator, format_event_count
from bnppl.model.spec import ModelSpec
from bnppl.nodes.model_data import ModelData
from bnppl.utils.messages import Message, Option

_MAX_LIST_ITEMS = 6
_MAX_DISPLAY_ROWS = 60


def build_summary_table(spec: ModelSpec) -> pd.DataFrame:
    model_data, limits = spec.model_data, spec.constraints.max_parents
    rows = [
        {
            "family": variable.family.name,
            "transform": variable.transform,
            "levels": format_levels(variable.column),
            "level": ""
            if variable.measurement_level is None
            else model_data.groupings[variable.measurement_level].name,
            "group_effects": ", ".join(
                model_data.groupings[g].name for g in variable.grouping_indices
            ),
            "missing": int(np.isnan(variable.column.values).sum()),
            "max_parents": int(limit),
        }
        for variable, limit in zip(model_data.variables, limits, strict=False)
    ]
    return pd.DataFrame(rows, index=pd.Index(spec.constraints.nodes, name="node"))


def _format_parent_limit(spec: ModelSpec) -> str:
    limits, requested = spec.constraints.max_parents, spec.arguments.max_parents
    is_limited = limits < spec.constraints.allowed.sum(axis=0)
    if requested is None and not is_limited.any():
        return "max_parents: no limit."
    if requested is None:
        return f"max_parents: {limits[is_limited].max()} (chosen from the table's shape)."
    set_count = sum(count_parent_sets(spec.constraints))
    sets = f" ({set_count:,} parent sets)" if set_count < 10**12 else ""
    return f"max_parents: {limits.max()}{sets}."


def format_notes(spec: ModelSpec) -> list[str]:
    """Return one line for each setting that the summary table does not show."""
    arguments, model_data, constraints = spec.arguments, spec.model_data, spec.constraints
    settings = serialize_settings(arguments, constraints.nodes)
    graph_prior = spec.graph_prior if isinstance(spec.graph_prior, str) else arguments.graph_prior
    graph_prior = graph_prior if isinstance(graph_prior, str) else "by edge"
    label = settings["priors"] if isinstance(settings["priors"], str) else arguments.priors
    priors = f", priors: {label}" if arguments.score.uses_priors else ""
    lines = get_read_notes(spec.data)
    lines += [f"Score: {arguments.score.name}{priors}, graph prior: {graph_prior}."]
    if learned := spec.network_score.learned:
        density = f", link density {learned.density:.2g}" * (graph_prior == "auto")
        lines.append(f"Learned priors: slope scale {learned.slope:.2g}{density}.")
    if arguments.is_bayesian:
        lines += _format_term_notes(arguments, bool(model_data.within_groupings))
    lines.append(_format_parent_limit(spec))
    lines += _format_group_notes(model_data)
    for variable in model_data.variables:
        if indicator := find_censoring_indicator(variable.name, spec.data, vars(arguments)):
            lines.append(format_event_count(variable, indicator))
    if covariates := model_data.variables[model_data.node_count :]:
        descriptions = [f"{c.name} ({format_levels(c.column) or c.transform})" for c in covariates]
        lines.append(f"Adjusted for: {_format_list(descriptions)}.")
    if arguments.tiers:
        lines.append(
            f"Tiers: {' < '.join(_format_list(list(tier)) for tier in arguments.tiers)} < the rest."
        )
    for name, label in (("ban", "Banned"), ("retain", "Retained")):
        if settings[name]:
            lines.append(f"{label}: {_format_list([f'{p} -> {c}' for p, c in settings[name]])}.")
    if arguments.interventions:
        lines.append(f"Interventions: in column {arguments.interventions}.")
    if dropped_count := spec.dropped_row_count:
        lines.append(
            f"Dropped {dropped_count:,} of {dropped_count + model_data.row_count:,} rows for "
            "missing values."
        )
    return lines


def render_text(spec: ModelSpec, notes: list[str]) -> str:
    table = _build_display_table(spec).to_string(max_rows=_MAX_DISPLAY_ROWS, index_names=False)
    return Message("\n").join([_format_title(spec), table, *notes])


def render_html(spec: ModelSpec, notes: list[str]) -> str:
    table = _build_display_table(spec).to_html(
        max_rows=_MAX_DISPLAY_ROWS, index_names=False, border=0
    )
    lines = "<br>".join(map(escape, notes))
    # The classes keep MathJax from reading dollar signs in names as formulas.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{_format_title(spec)}</b></p>{table}<p>{lines}</p></div>"
    )


def _format_title(spec: ModelSpec) -> str:
    return f"Model of {spec.model_data.node_count:,} nodes on {spec.model_data.row_count:,} rows"


def _build_display_table(spec: ModelSpec) -> pd.DataFrame:
    table = build_summary_table(spec).replace({"transform": {"identity": ""}})
    if spec.arguments.max_parents is None or table["max_parents"].nunique() == 1:
        table = table.drop(columns="max_parents")
    headings = {"transform": "as parent", "level": "measured per", "group_effects": "grouped by"}
    return table.loc[:, table.astype(bool).any()].rename(columns=headings)


def format_levels(column: Column) -> str:
    levels = [str(level) for level in column.levels]
    if len(levels) == 2:
        return f"event {levels[1]}, against {levels[0]}"
    return _format_list(levels)


def _format_term_notes(arguments: Arguments, is_within_groups: bool) -> list[str]:
    terms = "optional smooths and interactions, on a robust scale"
    terms += ", within groups" * is_within_groups
    lines = [f"Terms: {terms if arguments.has_terms else 'linear'}."]
    if isinstance(arguments.terms, Mapping):
        lines += [
            f"Terms of {node}: {_format_list(to_list(named_terms)) or 'linear'}."
            for node, named_terms in arguments.terms.items()
        ]
    if not arguments.is_equivalent:
        return [*lines, "Orientation: likelihood (the families' shapes also decide directions)."]
    lines.append("Orientation: equivalence (Markov-equivalent DAGs score alike).")
    if arguments.censored_times:
        times = _format_list(arguments.censored_times)
        lines.append(f"Censored times, which are parents only in retained edges: {times}.")
    return lines


def _format_group_notes(model_data: ModelData) -> list[str]:
    descriptions = []
    for grouping in model_data.groupings:
        sizes = np.bincount(grouping.codes)
        size_range = f"{sizes.min()}" + (f" to {sizes.max()}" if sizes.max() > sizes.min() else "")
        descriptions.append(f"{grouping.name} ({len(sizes):,} groups of {size_range} rows)")
    if len(descriptions) < 2:
        return [f"Grouped by {text}." for text in descriptions]
    inner, outer = model_data.groupings
    if is_nested_in(inner, outer):
        return [f"Grouped by {descriptions[0]}, nested in {descriptions[1]}."]
    hint = Message(
        t"If the inner labels repeat across outer groups, nest them, as in "
        t"{Option('group', 'farm/pen')}."
    )
    return [Message(t"Grouped by {descriptions[0]}, crossed with {descriptions[1]}. {hint}")]


def _format_list(items: list[str]) -> str:
    suffix = f" and {len(items) - _MAX_LIST_ITEMS} more" if len(items) > _MAX_LIST_ITEMS else ""
    return ", ".join(items[:_MAX_LIST_ITEMS]) + suffix
