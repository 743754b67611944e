"""The network plot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.graphs.constraints import build_constraints, to_list
from bnppl.plots.drawing import compute_bounds, draw_network
from bnppl.plots.edge_style import (
    add_between_group_lines,
    add_effect_signs,
    build_edge_style,
    mark_open_directions,
    merge_two_way_edges,
)
from bnppl.plots.layout import MAX_ANNOTATED_EDGES, Layout, compute_layout
from bnppl.plots.legend import build_legend_entries, compute_legend_layout, draw_legend
from bnppl.plots.scaled_artists import ScaledArtists
from bnppl.plots.style import finalize_figure, make_axes
from bnppl.results.metadata import get_settings
from bnppl.results.summaries import consensus, list_between_group_pairs
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

MAX_PLOTTED_NODES = 1000
_MAX_INCHES = 24
_MIN_WIDTH, _MAX_LEGEND_WIDTH = 380, 700  # points


def plot_network(
    network: xr.DataTree | nx.DiGraph[str],
    threshold: float | None = None,
    *,
    effects: pd.DataFrame | None = None,
    tiers: Sequence[Sequence[str]] | None = None,
    families: Mapping[str, Any] | None = None,
    nodes: Iterable[str] | None = None,
    numbers: bool | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Draw a network, with shapes by family and widths by probability.

    A link whose direction is open has no arrowhead. A dashed grey line joins two nodes that have no
    link, but whose group means are associated: their `between_group` is above `threshold`.

    Parameters
    ----------
    network : xarray.DataTree or networkx.DiGraph
        DAG draws, whose `consensus` is drawn, or any directed graph, even one with cycles.
    threshold : float, optional
        For draws: links above this probability are drawn. The default is 0.5.
    effects : pandas.DataFrame, optional
        From `effects`. An edge whose interval excludes the null value gets a sign and a colour.
    tiers : list of lists of str, optional
        Drawn as bands from the top down. The default is the model's; `[]` draws none.
    families : dict, optional
        `{node: family}`, such as `model.families`, for a graph whose nodes carry none.
    nodes : list of str, optional
        Draw only these, and the edges among them.
    numbers : bool, optional
        Whether to label each link with its probability. The default is True for up to 30 edges.
    legend : bool
    ax : matplotlib.axes.Axes, optional
        The drawing, with its text, is scaled to fit.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(network, nx.DiGraph):
        graph = consensus(network, threshold := 0.5 if threshold is None else threshold)
        between_pairs = list_between_group_pairs(network, threshold)
        model_tiers = get_settings(network).get("tiers") or ()
    elif threshold is None:
        graph, model_tiers, between_pairs = nx.DiGraph(network), (), {}
    else:
        raise InputError("threshold applies to draws, not to one graph. Use bn.prune on a graph.")
    if tiers:
        build_constraints(list(graph), tiers=tiers)  # validates tiers as Model does
    check_names(families or (), graph.nodes, where="families", kind="node")
    for node, family in (families or {}).items():
        graph.nodes[node]["family"] = getattr(family, "name", family)
    if effects is not None:
        add_effect_signs(graph, effects)
    _filter_nodes(graph, nodes)
    merge_two_way_edges(graph)
    mark_open_directions(graph)
    add_between_group_lines(graph, between_pairs)

    if numbers is None:
        numbers = graph.number_of_edges() <= MAX_ANNOTATED_EDGES
    return _render_figure(
        graph, compute_layout(graph, model_tiers if tiers is None else tiers), numbers, legend, ax
    )


def _render_figure(
    graph: nx.DiGraph[str], layout: Layout, show_values: bool, show_legend: bool, ax: Axes | None
) -> Figure:
    styles = {(a, b): build_edge_style(attributes) for a, b, attributes in graph.edges(data=True)}
    entries = build_legend_entries(graph, layout, list(styles.values())) if show_legend else []
    left, bottom, right, top = compute_bounds(layout)
    width, centre = max(right - left, _MIN_WIDTH if entries else 0), (left + right) / 2
    legend_scale = max(1, width / _MAX_LEGEND_WIDTH)
    positions, legend_height = compute_legend_layout(entries, width / legend_scale)
    y_min = bottom - legend_scale * legend_height
    inches = np.array([width, top - y_min]) / 72
    ax = make_axes(ax, *(inches * min(1, _MAX_INCHES / inches.max()) + 0.1))
    artists = ScaledArtists(ax)
    draw_network(artists, graph, layout, styles, show_values=show_values)
    draw_legend(artists, entries, legend_scale * positions + (centre, bottom), legend_scale)
    ax.set(xlim=(centre - width / 2, centre + width / 2), ylim=(y_min, top), aspect="equal")
    ax.set_axis_off()
    return finalize_figure(ax)


def _filter_nodes(graph: nx.DiGraph[str], nodes: Iterable[str] | None) -> None:
    if nodes is not None:
        check_names(subset := to_list(nodes), graph.nodes, where="nodes", kind="node")
        graph.remove_nodes_from(set(graph) - set(subset))
    if not 0 < len(graph) <= MAX_PLOTTED_NODES:
        raise InputError(
            f"The graph has {len(graph):,} nodes, and a plot supports from 1 to "
            f"{MAX_PLOTTED_NODES:,}. Select a subset with nodes=."
        )
