"""Plots of the disagreement between two results, or between the chains of one."""

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.plots import style
from bnppl.results.comparison import EdgeWeights, compare_edges
from bnppl.results.edge_counts import compute_edge_frequencies
from bnppl.results.layout import get_dag_draws
from bnppl.results.metadata import get_probability_label
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_count

_COLOURS = (
    style.BLUE,
    style.VERMILION,
    style.GREEN,
    style.PURPLE,
    style.ORANGE,
    style.SKY_BLUE,
)
_MAX_VECTOR_POINTS = 2000


def plot_comparison(
    a: EdgeWeights,
    b: EdgeWeights,
    threshold: float = 0.1,
    *,
    names: tuple[str, str] = ("first", "second"),
    most: int = 40,
    ax: Axes | None = None,
) -> Figure:
    """Plot the edges on which two results disagree, with their probability in each.

    Parameters
    ----------
    a, b, threshold
        As for `compare_edges`.
    names : pair of str
        The legend labels of the two results.
    most : int
        The maximum number of edges to draw, in order of decreasing difference.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(names, str) or len(names) != 2:
        raise InputError(f"names is {names!r}. Pass two names, one for each result.")
    table = compare_edges(a, b, threshold)
    displayed = table.head(check_count(most, name="most"))
    ax = style.make_edge_axes(ax, list(displayed.index))
    rows, first, second = (
        range(len(displayed)),
        displayed["probability_a"],
        displayed["probability_b"],
    )
    ax.hlines(rows, first, second, color=style.GREY, linewidth=1.2)
    (dots,) = ax.plot(first, rows, "o", color=style.VERMILION, markerfacecolor="white")
    (squares,) = ax.plot(second, rows, "s", color=style.BLUE, markersize=5)
    style.add_top_legend(ax, [dots, squares], names)
    suffix = (
        f" ({len(displayed)} of {len(table)} that differ)" if len(displayed) < len(table) else ""
    )
    ax.set(xlim=(-0.03, 1.03), xlabel=f"Edge probability{suffix}")
    if displayed.empty:
        ax.text(0.5, 0, f"No edge differs by {threshold:g} or more", ha="center", va="center")
    return style.finalize_figure(ax)


def plot_chains(idata: xr.DataTree, *, ax: Axes | None = None) -> Figure:
    """Plot each edge's probability in each chain against its pooled probability.

    Converged chains lie on the diagonal. The edge with the largest difference is labelled.

    Parameters
    ----------
    idata : xarray.DataTree
        DAG draws. With a single chain, its two halves are compared.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    draws = get_dag_draws(idata)
    chains = np.atleast_1d(idata["posterior"].coords["chain"].values)
    subsets = {f"chain {name}": subset for name, subset in zip(chains, draws.parents, strict=True)}
    if len(subsets) == 1:
        if draws.lp.size < 2:
            raise InputError("This result has one draw, so there is nothing to compare.")
        halves = np.array_split(draws.parents[0], 2)
        subsets = dict(zip(("first half", "second half"), halves, strict=True))
    unit = "chain" if len(chains) > 1 else "half"
    pooled = compute_edge_frequencies(draws.parents)
    is_sampled = pooled > 0
    probabilities = np.array(
        [compute_edge_frequencies(subset)[is_sampled] for subset in subsets.values()]
    )

    ax = style.make_axes(ax, 4.8, 5)
    ax.axline((0, 0), (1, 1), color=style.GREY, linewidth=0.8)
    marker_options: dict[str, Any] = {
        "linestyle": "none",
        "markerfacecolor": "none",
        "markersize": 5,
    }
    marker_options["rasterized"] = is_sampled.sum() > _MAX_VECTOR_POINTS
    points = [
        ax.plot(pooled[is_sampled], chain_values, color=colour, marker=marker, **marker_options)[0]
        for chain_values, colour, marker in zip(probabilities, cycle(_COLOURS), cycle("os^Dv"))
    ]
    style.add_top_legend(ax, points, list(subsets))
    if is_sampled.any():
        ranges = np.ptp(probabilities, axis=0)
        worst_edge = np.argwhere(is_sampled)[ranges.argmax()]
        parent, child = (style.format_short_name(draws.nodes[node], 22) for node in worst_edge)
        note = f"Largest difference: {ranges.max():.2f}, for\n{parent} → {child}"
        ax.text(0, 1, note, va="top", fontsize=style.FONT_SIZE, **style.LITERAL_TEXT)
    quantity = get_probability_label(idata).capitalize()
    ax.set(xlabel=f"{quantity} of the edge in all draws", ylabel=f"{quantity} in one {unit}")
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), aspect="equal")
    ax.spines[["top", "right"]].set_visible(False)
    return style.finalize_figure(ax)
