"""A heat map of edge probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.graphs.constraints import to_list
from bnppl.plots.style import (
    FONT_SIZE,
    GREY,
    LITERAL_TEXT,
    finalize_figure,
    format_short_name,
    make_axes,
)
from bnppl.results.comparison import EdgeWeights, to_probability_matrix
from bnppl.results.metadata import get_probability_label
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

_MAX_ANNOTATED_NODES = 20
_MAX_TICK_LABELS = 100
_MIN_ANNOTATED_VALUE = 0.05


def plot_heatmap(
    weights: EdgeWeights, *, nodes: Sequence[str] | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the probability of every edge, with parents in rows and children in columns.

    Parameters
    ----------
    weights : xarray.DataTree or pandas.DataFrame
        DAG draws, or a square matrix of probabilities, such as that of `feature_probabilities`.
    nodes : list of str, optional
        Draw only these, in this order. Above 100 nodes, only some are labelled.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    matrix = to_probability_matrix(weights)
    if nodes is not None:
        check_names(
            subset := to_list(nodes), dict.fromkeys(matrix.index), where="nodes", kind="node"
        )
        matrix = matrix.loc[subset, subset]
    if not (node_count := len(matrix)):
        raise InputError("There are no nodes to draw. Pass at least one.")
    ticks = range(0, node_count, -(-node_count // _MAX_TICK_LABELS))
    names = [format_short_name(matrix.index[tick]) for tick in ticks]
    is_annotated = node_count <= _MAX_ANNOTATED_NODES
    side_inches = max(2.5, (0.36 if is_annotated else 0.15) * len(names))
    margin = 0.5 + 0.075 * max(map(len, names))
    ax = make_axes(ax, side_inches + margin + 0.9, side_inches + margin)

    values = matrix.to_numpy()
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    quantity = get_probability_label(weights) if isinstance(weights, xr.DataTree) else "probability"
    colorbar_axes = ax.inset_axes((1.03, 0.2, 0.1 / side_inches, 0.6))
    ax.figure.colorbar(image, cax=colorbar_axes, label=quantity.capitalize())
    cell_points = 72 * min(ax.bbox.size) / ax.figure.dpi / len(names)
    text_options: dict[str, Any] = LITERAL_TEXT | {"fontsize": min(FONT_SIZE, 1.2 * cell_points)}
    ax.set_xticks(ticks, names, rotation=90, **text_options)
    ax.set_yticks(ticks, names, **text_options)
    ax.set_xlabel(str(matrix.columns.name or "child").capitalize(), **LITERAL_TEXT)
    ax.set_ylabel(str(matrix.index.name or "parent").capitalize(), **LITERAL_TEXT)
    ax.tick_params(length=0)
    ax.spines[:].set_color(GREY)
    if node_count <= _MAX_TICK_LABELS:
        borders, limits = np.arange(node_count - 1) + 0.5, (-0.5, node_count - 0.5)
        ax.hlines(borders, *limits, color="#DDDDDD", linewidth=0.4)
        ax.vlines(borders, *limits, color="#DDDDDD", linewidth=0.4)
    text_options = {"fontsize": min(8, 0.42 * cell_points), "ha": "center", "va": "center"}
    for row, column in np.argwhere(is_annotated & (values >= _MIN_ANNOTATED_VALUE)):
        value = values[row, column]
        ax.text(
            column, row, f"{value:.2f}", color="white" if value > 0.6 else "black", **text_options
        )
    return finalize_figure(ax)
