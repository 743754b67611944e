"""The bootstrap support for the edges of one DAG."""

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bnppl.plots.style import (
    BLUE,
    DARK_GREY,
    SKY_BLUE,
    add_top_legend,
    finalize_figure,
    make_edge_axes,
)
from bnppl.results.comparison import prune
from bnppl.results.summaries import check_threshold
from bnppl.utils.errors import InputError


def plot_support(
    dag: nx.DiGraph[str], idata: xr.DataTree, threshold: float = 0.5, *, ax: Axes | None = None
) -> Figure:
    """Plot, for each edge of a DAG, the proportion of draws that contain it or its reverse.

    Parameters
    ----------
    dag : networkx.DiGraph
    idata : xarray.DataTree
        DAG draws, usually from `bootstrap`.
    threshold : float
        Drawn as a line. `prune` removes the edges whose dark bar is below it.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_threshold(threshold)
    annotated = prune(dag, idata, 0)
    support = nx.get_edge_attributes(annotated, "probability")
    if not support:
        raise InputError("The DAG has no edges, so there is no support to draw.")
    edges = sorted(support, key=lambda edge: -support[edge])
    forward = np.array([support[edge] for edge in edges])
    reverse = np.array([annotated.edges[edge]["link_probability"] for edge in edges]) - forward
    ax = make_edge_axes(ax, edges)
    rows = range(len(edges))
    handles = [
        ax.barh(rows, forward, 0.7, color=BLUE),
        ax.barh(rows, reverse, 0.7, forward, color=SKY_BLUE, alpha=0.55),
        ax.axvline(threshold, color=DARK_GREY, linestyle="--", linewidth=1),
    ]
    add_top_legend(ax, handles, ["this direction", "reversed", "threshold"])
    ax.set(xlim=(0, 1), xlabel="Support")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return finalize_figure(ax)
