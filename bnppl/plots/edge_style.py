"""The line, arrowhead and label of an edge, derived from its attributes."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import pandas as pd

from bnppl.graphs.io import compute_line_width
from bnppl.plots.layout import Edge
from bnppl.plots.style import BLUE, DARK_GREY, GREY, VERMILION
from bnppl.posterior.contrasts import shorten_label
from bnppl.results.directions import is_direction_open
from bnppl.utils.errors import InputError

SIGN_COLOURS = {1: BLUE, -1: VERMILION, 0: DARK_GREY}
SIGN_SYMBOLS = {1: "+", -1: "\N{MINUS SIGN}", 0: ""}
_DEFAULT_WIDTH = 1.2
_GROUP_SUFFIX = re.compile(r"(.*) \(((?:within|between) .*)\)", re.DOTALL)

type Effect = Mapping[Any, Any]
"""A row of the table of effects."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EdgeStyle:
    """`probability` is the link probability if known. `sign` is 0 if the sign is undetermined."""

    probability: float | None
    sign: int
    open_direction: bool
    between_groups_only: bool

    @property
    def width(self) -> float:
        """The line width, in points."""
        return _DEFAULT_WIDTH if self.probability is None else compute_line_width(self.probability)

    @property
    def colour(self) -> str:
        return GREY if self.between_groups_only else SIGN_COLOURS[self.sign]

    def format_label(self, *, show_value: bool) -> str:
        """Format the probability and the sign."""
        number = f"{self.probability:.2f}" if show_value and self.probability is not None else ""
        sign = SIGN_SYMBOLS[self.sign]
        # A bare sign would make the number look like a coefficient, and a line look dashed.
        return f"{number} ({sign})".strip() if sign else number


def build_edge_style(attributes: Mapping[str, Any]) -> EdgeStyle:
    """Build the style of an edge from its `attributes`."""
    is_between = attributes.get("between_groups_only", False)
    is_open = attributes.get("undirected", False) or is_direction_open(attributes)
    return EdgeStyle(
        probability=attributes.get("link_probability", attributes.get("probability")),
        sign=attributes.get("effect_sign", 0),
        open_direction=is_open and not is_between,
        between_groups_only=is_between,
    )


def mark_open_directions(graph: nx.DiGraph[str]) -> None:
    """Set `undirected` on each edge whose direction is open, so that it gets no arrowhead."""
    for *_, attributes in graph.edges(data=True):
        if is_direction_open(attributes):
            attributes["undirected"] = True


def add_between_group_lines(graph: nx.DiGraph[str], pairs: Mapping[Edge, float]) -> None:
    """Join the first of `pairs` that have no edge, at most as many as there are nodes."""
    unlinked = [(a, b) for a, b in pairs if not graph.has_edge(a, b) and not graph.has_edge(b, a)]
    for pair in [pair for pair in unlinked if all(node in graph for node in pair)][: len(graph)]:
        graph.add_edge(*pair, between_groups_only=True, undirected=True)


def merge_two_way_edges(graph: nx.DiGraph[str]) -> None:
    """Merge each pair of opposite edges that have the same style into one undirected edge."""
    for parent, child, attributes in list(graph.edges(data=True)):
        if parent != child and graph.has_edge(parent, child) and graph.has_edge(child, parent):
            style = build_edge_style(attributes)
            # Opposite lagged edges are a feedback loop, not an open direction.
            if "lags" not in attributes and style == build_edge_style(graph.edges[child, parent]):
                graph.remove_edge(child, parent)
                attributes["undirected"] = True


def add_effect_signs(graph: nx.DiGraph[str], effects: pd.DataFrame) -> None:
    """Set `effect_sign` on each edge whose intervals all lie on one side of the null value."""
    required = {"measure", "lower", "upper"}
    if not isinstance(effects, pd.DataFrame) or effects.index.nlevels != 2 or required - {*effects}:
        raise InputError("effects must be a table from bn.effects, indexed by (child, term).")
    edge_effects = group_effects_by_edge(effects, graph.nodes)
    plotted_edges = edge_effects.keys() & graph.edges
    if graph.number_of_edges() and not plotted_edges:
        raise InputError("effects contains no edge of this graph. Fit the graph that you plot.")
    for edge in plotted_edges:
        graph.edges[edge]["effect_sign"] = get_common_sign(edge_effects[edge])


def group_effects_by_edge(
    effects: pd.DataFrame, nodes: Collection[str]
) -> dict[Edge, list[Effect]]:
    """Group the rows of `effects` by edge, omitting those for groups and covariates.

    Each row gains `part`, which is "within <group>", "between <group>" or empty.
    """
    edge_effects: dict[Edge, list[Effect]] = {}
    for (child, term), row in zip(effects.index, effects.to_dict("records"), strict=True):
        match = None if term in nodes else _GROUP_SUFFIX.fullmatch(str(term))
        base_term, part = match.groups() if match else (term, "")
        base_term = shorten_label(str(base_term), str(row.get("comparison")))
        edge = _get_term_node(base_term, nodes), _get_term_node(str(child), nodes)
        if all(node in nodes for node in edge):
            edge_effects.setdefault(edge, []).append({"part": part} | row)
    return edge_effects


def get_null_value(effect: Effect) -> int:
    """Return the value for no effect: 1 for a ratio, and otherwise 0."""
    return int("ratio" in effect["measure"].lower())


def get_common_sign(effects: Iterable[Effect]) -> int:
    """Return 1 or -1 if all intervals lie above or below the null value, and otherwise 0."""
    signs = {
        (effect["lower"] > get_null_value(effect)) - (effect["upper"] < get_null_value(effect))
        for effect in effects
        if not effect["part"]
    }
    return signs.pop() if len(signs) == 1 else 0


def _get_term_node(term: str, nodes: Collection[str]) -> str:
    """Return the node of `node[level]`. Both node and level may contain brackets."""
    while term not in nodes and "[" in term:
        term = term.rpartition("[")[0]
    return term
