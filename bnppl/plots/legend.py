"""The legend of a network plot, which lists only the styles that the plot uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import networkx as nx
import numpy as np
from matplotlib.patches import Polygon

from bnppl.graphs.io import compute_line_width
from bnppl.plots.drawing import DASHES, get_family_colours
from bnppl.plots.edge_style import SIGN_COLOURS, SIGN_SYMBOLS, EdgeStyle
from bnppl.plots.layout import Layout, measure_text_width
from bnppl.plots.scaled_artists import ScaledArtists
from bnppl.plots.style import DARK_GREY, GREY, format_short_name
from bnppl.utils.typing import Floats

_FONT_SIZE = 8
_ROW_HEIGHT, _HANDLE_WIDTH, _COLUMN_SPACING = 14, 25, 12
_LINE = np.array([[-9.0, 0], [9, 0]])


@dataclass(frozen=True, slots=True, eq=False)
class LegendEntry:
    """A label and its handle: a shape with a `fill`, or a line without."""

    label: str
    points: Floats
    fill: str | None = None
    colour: str = DARK_GREY
    width: float = 1.2
    dashed: bool = False


def build_legend_entries(
    graph: nx.DiGraph[str], layout: Layout, styles: Sequence[EdgeStyle]
) -> list[LegendEntry]:
    """Build an entry for each node shape and each edge style in the plot."""
    example_nodes = {
        family: node for node, family in nx.get_node_attributes(graph, "family").items()
    }
    entries = []
    for family, fill in get_family_colours(list(example_nodes)).items():
        geometry = layout.nodes[example_nodes[family]]
        vertices = geometry.outline - geometry.centre
        vertices *= np.array([9, 5]) / abs(vertices).max(axis=0)
        entries.append(
            LegendEntry(format_short_name(family).replace("_", " "), vertices, fill, width=0.7)
        )
    if probabilities := [style.probability for style in styles if style.probability is not None]:
        low = min(max(math.floor(10 * min(probabilities)) / 10, 0.1), 0.5)
        label = graph.graph.get("share_word", "probability")
        entries += [
            LegendEntry(f"link {label} {p:g}", _LINE, width=compute_line_width(p)) for p in (low, 1)
        ]
    for sign, label in ((1, "raises"), (-1, "lowers")):
        if any(style.sign == sign for style in styles):
            entries.append(
                LegendEntry(f"{SIGN_SYMBOLS[sign]} {label}", _LINE, None, SIGN_COLOURS[sign])
            )
    if any(style.between_groups_only for style in styles):
        entries.append(LegendEntry("between groups only", _LINE, None, GREY, dashed=True))
    if any(style.open_direction for style in styles):
        entries.append(LegendEntry("no arrowhead: direction open", _LINE))
    return entries


def compute_legend_layout(entries: Sequence[LegendEntry], width: float) -> tuple[Floats, float]:
    """Arrange entries in centred columns below the origin. Return handle positions and height."""
    widths = [
        _HANDLE_WIDTH + measure_text_width(entry.label, _FONT_SIZE) + _COLUMN_SPACING
        for entry in entries
    ]
    for row_count in range(1, len(entries) + 1):
        columns = [max(column) for column in batched(widths, row_count, strict=False)]
        if sum(columns) <= width or len(columns) == 1:
            starts = np.cumsum([0, *columns]) - (sum(columns) - _COLUMN_SPACING) / 2 + 9
            column, row = np.divmod(np.arange(len(entries)), row_count)
            return np.column_stack([starts[column], -_ROW_HEIGHT * (row + 0.9)]), _ROW_HEIGHT * (
                row_count + 0.6
            )
    return np.empty((0, 2)), 0


def draw_legend(
    artists: ScaledArtists, entries: Sequence[LegendEntry], positions: Floats, scale: float
) -> None:
    """Draw each entry at its position, scaled by `scale`."""
    for entry, position in zip(entries, positions, strict=True):
        handle = Polygon(
            position + scale * entry.points,
            closed=entry.fill is not None,
            fc=entry.fill or "none",
            ec=entry.colour,
            ls=DASHES if entry.dashed else "solid",
        )
        artists.add_patch(handle, entry.width)
        label_position = position + np.array([scale * (_HANDLE_WIDTH - 9), 0])
        artists.add_text(entry.label, label_position, _FONT_SIZE * scale, ha="left", color="black")
