"""A laid-out network in SVG's coordinates, whose origin is at the top."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from bnppl.plots.drawing import compute_bounds, compute_label_positions, get_family_colours
from bnppl.plots.edge_style import mark_open_directions
from bnppl.plots.layout import MAX_ANNOTATED_EDGES, compute_layout
from bnppl.plots.network import MAX_PLOTTED_NODES
from bnppl.reporting.links import Link
from bnppl.utils.typing import Floats

_LIKELY_EDGE_WEIGHT = 8
_LABEL_MARGIN = 14
_LEGEND_HANDLE_SIZE = (10, 6)


@dataclass(frozen=True, slots=True)
class NodeShape:
    lines: list[str]
    centre: list[float]
    outline: str
    fill: str


@dataclass(frozen=True, slots=True)
class EdgeShape:
    path: str
    arrowhead: str
    label: str
    label_position: list[float]


@dataclass(frozen=True, slots=True)
class SvgFigure:
    """`nodes` and `edges` are in the order of the graph and of the links.

    `view_box` holds the left, top, width and height; `tier_bands`, each tier's top and height; and
    `legend`, each family's outline and fill.
    """

    view_box: list[float]
    tier_bands: list[tuple[float, float]]
    nodes: list[NodeShape]
    edges: list[EdgeShape]
    legend: dict[str, tuple[str, str]]


def build_svg_figure(
    graph: nx.DiGraph[str], links: Sequence[Link], tiers: Sequence[Sequence[str]], threshold: float
) -> SvgFigure | None:
    """Lay out all links once, so that the slider moves nothing. Return None if too large."""
    if len(graph) > MAX_PLOTTED_NODES:
        return None
    likely_edges = [link.edge for link in links if (link.style.probability or 1) > threshold]
    mark_open_directions(graph := nx.DiGraph(graph))
    nx.set_edge_attributes(graph, dict.fromkeys(likely_edges, _LIKELY_EDGE_WEIGHT), "layout_weight")
    layout = compute_layout(graph, tiers)
    left, bottom, right, top = compute_bounds(layout)
    left, right = left - _LABEL_MARGIN, right + _LABEL_MARGIN

    def to_svg(points: Floats) -> Floats:
        return np.asarray(points * (1, -1) + (0, top)).round(1)

    show_values = len(likely_edges) <= MAX_ANNOTATED_EDGES
    positions = compute_label_positions(layout, [link.edge for link in links])
    edges = []
    for link in links:
        geometry = layout.edges[link.edge]
        curve = to_svg(geometry.curve)
        edges.append(
            EdgeShape(
                f"M{_format_points(curve[:1])}C{_format_points(curve[1:])}",
                "".join(_format_points(to_svg(head)) for head in geometry.arrowheads),
                link.style.format_label(show_value=show_values),
                to_svg(positions[link.edge]).tolist(),
            )
        )
    families = nx.get_node_attributes(graph, "family")
    fills = get_family_colours(list(families.values()))
    nodes, legend = [], {}
    for node, node_geometry in layout.nodes.items():
        fill = fills[families[node]] if node in families else "white"
        outline = _format_points(to_svg(node_geometry.outline))
        nodes.append(
            NodeShape(
                node_geometry.label.split("\n"),
                to_svg(node_geometry.centre).tolist(),
                outline,
                fill,
            )
        )
        if node in families:
            vertices = (node_geometry.outline - node_geometry.centre) * (1, -1)
            legend[families[node]] = (
                _format_points(vertices * _LEGEND_HANDLE_SIZE / abs(vertices).max(axis=0)),
                fill,
            )
    tier_bands = [(round(top - high, 1), round(high - low, 1)) for low, high in layout.tier_bands]
    return SvgFigure(
        [left, 0, round(right - left), round(top - bottom)], tier_bands, nodes, edges, legend
    )


def _format_points(points: Floats) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points.round(1).tolist())
