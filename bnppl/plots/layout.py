"""The Graphviz layout of nodes and edges, as renderer-independent coordinates.

Lengths are in points, with the origin at the bottom left. Graphviz receives indices, never names.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import Any

import networkx as nx
import numpy as np
import pygraphviz
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from bnppl.graphs.io import assign_family_shapes
from bnppl.plots.style import format_short_name
from bnppl.utils.typing import Floats

LABEL_SIZE = 10
"""The font size for which nodes are sized."""

MAX_ANNOTATED_EDGES = 30
"""Up to this many edges, each has space for a numeric label."""

# Nodes plus edges. Above the first, layered labels are tiny; above the second, splines are slow.
_MAX_LAYERED_SIZE, _MAX_SPLINE_SIZE = 180, 280
_PAGE_SIZE = (500, 600)
_NODES_PER_ROW = 8
# The width and height of each shape, relative to its label.
_SHAPE_SCALE = {
    "box": (1, 1),
    "ellipse": (1.2, 1.25),
    "octagon": (1.15, 1.15),
    "diamond": (1.5, 1.7),
}
_SHAPE_SCALE |= {"hexagon": (1.3, 1.1), "parallelogram": (1.4, 1)}
_DEFAULT_SHAPE_SCALE = (1.4, 1.4)

type Edge = tuple[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class NodeGeometry:
    """`label` is the wrapped name. `outline` has a row for each vertex of the shape."""

    label: str
    centre: Floats
    outline: Floats


@dataclass(frozen=True, slots=True, eq=False)
class EdgeGeometry:
    """`curve` holds a start point and then three points for each cubic Bézier segment.

    `arrowheads` holds the vertices of the arrowhead, or nothing for an undirected edge.
    """

    curve: Floats
    arrowheads: tuple[Floats, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """`tier_bands` holds the bottom and top of each tier, from the first tier down."""

    width: float
    height: float
    nodes: dict[str, NodeGeometry]
    edges: dict[Edge, EdgeGeometry]
    tier_bands: list[tuple[float, float]]


def compute_layout(graph: nx.DiGraph[str], tiers: Sequence[Sequence[str]] = ()) -> Layout:
    """Compute the layout of a graph, which may have cycles.

    A node's `family` sets its shape, and an edge with `undirected` gets no arrowhead. Edges with a
    `layout_weight` above 1 are kept shorter. Nodes that `tiers` does not list form the last tier.
    """
    layers = [[node for node in tier if node in graph] for tier in tiers]
    tiered_nodes = {*tier for tier in layers}
    layers = [tier for tier in (*layers, [n for n in graph if n not in tiered_nodes]) if tier]
    size = len(graph) + graph.number_of_edges()
    if len(layers) > 1:
        fast_options = (
            {"splines": "line", "nslimit": 0.2, "mclimit": 0.1} if size > _MAX_SPLINE_SIZE else {}
        )
        return _run_graphviz(graph, "dot", layers, newrank=True, ranksep=0.6, **fast_options)
    if size > _MAX_LAYERED_SIZE:
        return _run_graphviz(graph, "neato", [], mode="sgd", overlap="vpsc", sep="+9", pack=True)
    layouts = [_run_graphviz(graph, "dot", [], rankdir=direction) for direction in ("TB", "LR")]
    # Choose the direction that needs less downscaling to fit a page.
    return min(
        layouts,
        key=lambda layout: max(layout.width / _PAGE_SIZE[0], layout.height / _PAGE_SIZE[1], 1),
    )


def wrap_name(name: object) -> str:
    r"""Break a long name into lines, between words where it has any.

    >>> wrap_name("weight_at_second_visit")
    'weight_at_\nsecond_visit'
    """
    text = format_short_name(name, 64)
    width = max(14, len(text) // 3 + 1)
    lines = re.findall(rf".{{1,{width}}}(?:$|(?<=[ _/-]))|.{{{width}}}", text)
    return "\n".join(line.strip() for line in lines)


def measure_text_width(line: str, font_size: float) -> float:
    """Return the width of `line` in points, in matplotlib's current font."""
    return text_to_path.get_text_width_height_descent(line, FontProperties(size=font_size), False)[
        0
    ]


def _run_graphviz(
    graph: nx.DiGraph[str], program: str, tiers: list[list[str]], **options: object
) -> Layout:
    node_index = {node: index for index, node in enumerate(graph)}
    labels = {node: wrap_name(node) for node in graph}
    families = nx.get_node_attributes(graph, "family")
    shapes = assign_family_shapes(families.values())
    is_sparse = graph.number_of_edges() <= MAX_ANNOTATED_EDGES
    spacing = {"nodesep": 0.4 if is_sparse else 0.16, "ranksep": 0.6 if is_sparse else 0.4}
    agraph = pygraphviz.AGraph(directed=True, strict=False, **spacing | options)
    for node in graph:
        shape = shapes[families[node]] if node in families else "ellipse"
        width, height = _measure_label_inches(labels[node]) * _SHAPE_SCALE.get(
            shape, _DEFAULT_SHAPE_SCALE
        )
        size = {"width": max(width, 0.45), "height": height, "fixedsize": True}
        agraph.add_node(node_index[node], label="", shape=shape, **size)
    for index, (parent, child, attributes) in enumerate(graph.edges(data=True)):
        direction = "none" if attributes.get("undirected") else "forward"
        edge_options = {
            "id": index,
            "dir": direction,
            "arrowsize": 0.9,
            "weight": attributes.get("layout_weight", 1),
        }
        agraph.add_edge(node_index[parent], node_index[child], **edge_options)
    if tiers:
        _stack_tiers(agraph, graph, tiers, node_index)
    elif program == "dot":
        # Stack isolated nodes in columns, or they would all widen the first rank.
        isolates = [node_index[node] for node in nx.isolates(graph)]
        for column in batched(isolates, max(3, math.isqrt(2 * len(graph))), strict=False):
            agraph.add_edges_from(pairwise(column), style="invis")
    output = json.loads(agraph.draw(format="json", prog=program))
    objects = {item["name"]: item for item in output.get("objects", ())}
    nodes = {
        node: _parse_node_geometry(labels[node], objects[str(node_index[node])]) for node in graph
    }
    edge_items = {int(item["id"]): item for item in output.get("edges", ()) if item.get("id")}
    edges = {
        edge: _parse_edge_geometry(edge_items[index]) for index, edge in enumerate(graph.edges)
    }
    *_, width, height = map(float, output["bb"].split(","))
    heights = [np.concatenate([nodes[node].outline[:, 1] for node in tier]) for tier in tiers]
    borders = [(above.min() + below.max()) / 2 for above, below in pairwise(heights)]
    tier_bands = [(low, high) for high, low in pairwise([height, *borders, 0.0])] if tiers else []
    return Layout(width, height, nodes, edges, tier_bands)


def _stack_tiers(
    agraph: pygraphviz.AGraph,
    graph: nx.DiGraph[str],
    tiers: list[list[str]],
    node_index: Mapping[str, int],
) -> None:
    """Assign separate ranks to each tier, and order them by a chain of invisible nodes."""
    rows: list[tuple[int, ...]] = []
    for tier in tiers:
        components = nx.condensation(graph.subgraph(tier))
        for generation in nx.topological_generations(components):
            members = sorted(
                node_index[n]
                for component in generation
                for n in components.nodes[component]["members"]
            )
            rows += batched(members, _NODES_PER_ROW, strict=False)
    for index, row in enumerate(rows):
        agraph.add_node(f"row{index}", label="", style="invis", width=0.01, height=0.01)
        agraph.add_subgraph([f"row{index}", *row], name=f"rank{index}", rank="same")
        if index:
            agraph.add_edge(f"row{index - 1}", f"row{index}", style="invis")
    row_index = {str(node): index for index, row in enumerate(rows) for node in row}
    for edge in agraph.edges():
        if row_index.get(edge[0], 0) > row_index.get(edge[1], 0):
            edge.attr["constraint"] = False


def _measure_label_inches(label: str) -> Floats:
    lines = label.split("\n")
    width = max(measure_text_width(line, LABEL_SIZE) for line in lines)
    return np.array([(width + 12) / 72, (1.2 * LABEL_SIZE * len(lines) + 10) / 72])


def _parse_node_geometry(label: str, item: Mapping[str, Any]) -> NodeGeometry:
    centre = np.array(item["pos"].split(","), dtype=float)
    operation = item["_draw_"][-1]
    if "points" in operation:
        return NodeGeometry(label, centre, np.array(operation["points"]))
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return NodeGeometry(label, centre, centre + circle * operation["rect"][2:])


def _parse_edge_geometry(item: Mapping[str, Any]) -> EdgeGeometry:
    arrowheads = [np.array(item["_hdraw_"][-1]["points"])] if "_hdraw_" in item else []
    return EdgeGeometry(np.array(item["_draw_"][-1]["points"]), tuple(arrowheads))
