"""One module of a module network: its tree above a heat map of its variables."""

from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.data.matrix import standardize_columns
from bnppl.modules.network import ModuleNetwork, get_module_index, tree
from bnppl.plots.style import (
    DARK_GREY,
    FONT_SIZE,
    LITERAL_TEXT,
    finalize_figure,
    format_short_name,
    make_axes,
)
from bnppl.utils.typing import Floats

_MAX_TICK_LABELS = 60
_COLOUR_LIMIT = 3  # standard deviations at which the colour map saturates
# Heights in inches, which are also the units of the vertical axis.
_LEVEL_HEIGHT, _BAR_HEIGHT, _ROW_HEIGHT, _WIDTH = 0.5, 0.11, 0.11, 9.0
_LABEL_OPTIONS: dict[str, Any] = LITERAL_TEXT | {
    "ha": "center",
    "va": "bottom",
    "bbox": {"facecolor": "white", "linewidth": 0, "pad": 0.5},
}


def plot_module(network: ModuleNetwork, module: Hashable, *, ax: Axes | None = None) -> Figure:
    """Draw a module's regression tree above a heat map of its variables.

    Samples are columns, sorted by leaf. Each split is a bar of its regulator's values, over the
    samples that reach it: those up to the threshold on the left, those above on the right.

    Parameters
    ----------
    network : ModuleNetwork
        The result of `bn.modules.learn`.
    module : int
        A value of ``network.assignment``. Its variables are labelled if there are 60 or fewer.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    module_index = get_module_index(network, module)
    state, names = network.search.state, network.matrix.names
    members = np.flatnonzero(state.assignment == module_index)
    graph, values = tree(network, module), state.values[members]
    profile = values.mean(axis=0)
    member_order = np.argsort(-values @ profile, kind="stable")
    leaves = [node for node in nx.dfs_preorder_nodes(graph, 0) if not graph[node]]
    blocks = [graph.nodes[leaf]["rows"] for leaf in leaves]
    order = np.concatenate([rows[np.argsort(profile[rows])] for rows in blocks])
    column_index, depths = np.argsort(order), nx.shortest_path_length(graph, 0)

    is_labelled = len(members) <= _MAX_TICK_LABELS
    height = max(_ROW_HEIGHT * len(members), 0.5) if is_labelled else 4.0
    top = -_LEVEL_HEIGHT * max(depths.values())
    ax = make_axes(ax, _WIDTH, height - top + 1.0)
    image = _draw_heatmap(ax, values[member_order][:, order], 0, 0, height)
    ax.figure.colorbar(
        image,
        cax=ax.inset_axes((1.02, 0, 0.015, min(1, 1.5 / (height - top)))),
        ticks=[-_COLOUR_LIMIT, 0, _COLOUR_LIMIT],
    ).set_label("SD", fontsize=FONT_SIZE)

    for node, attributes in graph.nodes(data=True):
        if not graph[node]:
            continue
        rows, y = attributes["rows"], top + _LEVEL_HEIGHT * depths[node] + 0.22
        left = int(column_index[rows].min())
        border = int(column_index[graph.nodes[max(graph[node])]["rows"]].min())
        regulator = standardize_columns(
            network.matrix.values[:, names.index(attributes["regulator"])]
        )
        _draw_heatmap(ax, regulator[None, order[left : left + len(rows)]], left, y, _BAR_HEIGHT)
        ax.vlines(border, y, height, color=DARK_GREY, linewidth=0.9)
        # A narrow node has space only for the name.
        text = format_short_name(attributes["regulator"], 16)
        if len(rows) > len(order) / 7:
            text += f" > {attributes['threshold']:.3g}"
        font_size = min(FONT_SIZE, max(5, 950 * len(rows) / len(order) / len(text)))
        ax.text(left + len(rows) / 2, y - 0.02, text, fontsize=font_size, **_LABEL_OPTIONS)

    labels = [format_short_name(names[member], 20) for member in members[member_order]]
    ticks = (np.arange(len(members)) + 0.5) * height / len(members)
    label_count = len(members) * is_labelled
    ax.set_yticks(ticks[:label_count], labels[:label_count], fontsize=7, **LITERAL_TEXT)
    ax.set(xlim=(0, len(order)), ylim=(height, top), xticks=[])
    ax.set_xlabel(f"{len(order):,} samples, sorted by leaf", fontsize=FONT_SIZE)
    count_text = f"{len(members):,} variable{'s' * (len(members) > 1)}"
    title = f"Module {format_short_name(module)}: {count_text}{'' if top else ', no regulators'}"
    ax.set_title(title, loc="left", fontsize=FONT_SIZE + 2, **LITERAL_TEXT)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return finalize_figure(ax)


def _draw_heatmap(ax: Axes, values: Floats, left: float, top: float, height: float) -> Any:
    extent = (left, left + values.shape[1], top + height, top)
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -_COLOUR_LIMIT, "vmax": _COLOUR_LIMIT}
    return ax.imshow(values, aspect="auto", extent=extent, interpolation="nearest", **colours)
