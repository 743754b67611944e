"""A laid-out network as matplotlib artists."""

from collections.abc import Mapping

import networkx as nx
import numpy as np
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from bnppl.graphs.io import assign_family_shapes
from bnppl.plots import style
from bnppl.plots.edge_style import EdgeStyle
from bnppl.plots.layout import LABEL_SIZE, Edge, Layout
from bnppl.plots.scaled_artists import ScaledArtists
from bnppl.plots.style import DARK_GREY
from bnppl.utils.typing import Floats

_MARGIN = 10
_TIER_MARGIN = 16
DASHES = (0, (2.5, 1.5))
_FILLS = {
    "ellipse": style.SKY_BLUE,
    "box": style.ORANGE,
    "diamond": style.GREEN,
    "hexagon": style.GREEN,
    "parallelogram": style.PURPLE,
    "octagon": style.YELLOW,
}
_MAX_OPTIMIZED_LABELS = 150
_LABEL_CLEARANCE = 9


def get_family_colours(families: list[str]) -> dict[str, str]:
    """Return a light fill colour for each family, which is redundant with its shape."""
    shapes = assign_family_shapes(families)
    return {
        family: to_hex(tuple(0.72 + 0.28 * np.array(to_rgb(_FILLS.get(shape, style.GREY)))))
        for family, shape in shapes.items()
    }


def compute_bounds(layout: Layout) -> tuple[float, float, float, float]:
    """Return the left, bottom, right and top of the drawing."""
    left = -_MARGIN - _TIER_MARGIN * bool(layout.tier_bands)
    return left, -_MARGIN, layout.width + _MARGIN, layout.height + _MARGIN


def draw_network(
    artists: ScaledArtists,
    graph: nx.DiGraph[str],
    layout: Layout,
    edge_styles: Mapping[Edge, EdgeStyle],
    *,
    show_values: bool,
) -> None:
    """Draw tiers, edges and nodes in the layout's coordinates."""
    left, bottom, right, top = compute_bounds(layout)
    for index, (low, high) in enumerate(layout.tier_bands):
        low, high = low + 1.5 if low else bottom, high - 1.5 if index else top
        artists.add_patch(
            Rectangle((left, low), right - left, high - low, fc=style.LIGHT_GREY, zorder=0), 0
        )
        centre = np.array([left + _TIER_MARGIN / 2 + 1, (low + high) / 2])
        artists.add_text(f"Tier {index + 1}", centre, 8, rotation=90, color="#666666")

    for edge, edge_style in edge_styles.items():
        geometry, colour = layout.edges[edge], edge_style.colour
        codes = [Path.MOVETO] + [Path.CURVE4] * (len(geometry.curve) - 1)
        line_style = DASHES if edge_style.between_groups_only else "solid"
        artists.add_patch(
            PathPatch(Path(geometry.curve, codes), fill=False, ec=colour, ls=line_style),
            edge_style.width,
        )
        for arrowhead in geometry.arrowheads:
            artists.add_patch(Polygon(arrowhead, fc=colour, ec=colour, zorder=2), 0.9)

    labels = {
        edge: text
        for edge, edge_style in edge_styles.items()
        if (text := edge_style.format_label(show_value=show_values))
    }
    background = style.LIGHT_GREY if layout.tier_bands else "white"
    label_box = {"boxstyle": "round,pad=0.15", "fc": background, "ec": "none"}
    for edge, position in compute_label_positions(layout, list(labels)).items():
        artists.add_text(labels[edge], position, 8, color=edge_styles[edge].colour, bbox=label_box)

    families = nx.get_node_attributes(graph, "family")
    colours = get_family_colours(list(families.values()))
    for node, node_geometry in layout.nodes.items():
        fill = colours[families[node]] if node in families else "white"
        artists.add_patch(Polygon(node_geometry.outline, fc=fill, ec=DARK_GREY, zorder=4), 0.8)
        artists.add_text(
            node_geometry.label, node_geometry.centre, LABEL_SIZE, color="black", zorder=5
        )


def compute_label_positions(layout: Layout, labelled_edges: list[Edge]) -> dict[Edge, Floats]:
    """Position each label near its edge's midpoint, avoiding other edges, arrowheads and labels."""
    points = {edge: _sample_curve(geometry.curve) for edge, geometry in layout.edges.items()}
    if len(labelled_edges) > _MAX_OPTIMIZED_LABELS:
        return {edge: points[edge][len(points[edge]) // 2] for edge in labelled_edges}
    occupied = [node_geometry.outline for node_geometry in layout.nodes.values()]
    occupied += [*geometry.arrowheads for geometry in layout.edges.values()]
    positions: dict[Edge, Floats] = {}
    for edge in labelled_edges:
        obstacles = np.concatenate(
            occupied + [line for other_edge, line in points.items() if other_edge != edge]
        )
        # Labels are twice as wide as they are high.
        (edge_x, edge_y), (x, y) = (points[edge] / (2, 1)).T, (obstacles / (2, 1)).T
        is_near = (abs(x - edge_x.mean()) < np.ptp(edge_x) + _LABEL_CLEARANCE) & (
            abs(y - edge_y.mean()) < np.ptp(edge_y) + _LABEL_CLEARANCE
        )
        distances = np.maximum(abs(edge_x[:, None] - x[is_near]), abs(edge_y[:, None] - y[is_near]))
        clearances = distances.min(axis=1, initial=_LABEL_CLEARANCE)
        off_centre = np.abs(np.linspace(-1, 1, len(clearances)))
        positions[edge] = points[edge][np.argmax(clearances - 2 * off_centre)]
        occupied.append(
            positions[edge] + np.array([[-17, -5], [-17, 5], [17, -5], [17, 5], [0, 0]])
        )
    return positions


def _sample_curve(curve: Floats, point_count: int = 25) -> Floats:
    """Return `point_count` evenly spaced points on a piecewise cubic Bézier curve."""
    t = np.linspace(0, 1, 12)[:, None]
    weights = np.array([1, 3, 3, 1]) * t ** np.arange(4) * (1 - t) ** np.arange(3, -1, -1)
    points = np.concatenate([weights @ curve[i : i + 4] for i in range(0, len(curve) - 1, 3)])
    distance = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    targets = np.linspace(0, distance[-1], point_count)
    return np.column_stack([np.interp(targets, distance, axis) for axis in points.T])
