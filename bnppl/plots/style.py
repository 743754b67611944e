"""Shared figure styling: colours, literal text, and single display in notebooks."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.utils.errors import InputError

# The Okabe-Ito palette, which is distinguishable under common colour vision deficiencies.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
SKY_BLUE, PURPLE, YELLOW = "#56B4E9", "#CC79A7", "#F0E442"
DARK_GREY, GREY, LIGHT_GREY = "#333333", "#999999", "#F2F2F2"

FONT_SIZE = 9
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options for matplotlib that render `$` and `\\` in a name literally."""


def make_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return `ax`, or if it is None, the axes of a new figure of this size in inches."""
    if ax is None:
        figure = plt.figure(figsize=(width, height), layout="constrained")
        return figure.add_subplot()
    if not isinstance(ax, Axes):
        raise InputError(f"ax is a {type(ax).__name__}. Pass one Axes, as from plt.subplots().")
    return ax


def finalize_figure(ax: Axes) -> Figure:
    """Return the figure of `ax`, which a notebook displays once even as a cell's last value."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    vars(figure)["_repr_mimebundle_"] = partial(_close_inline_figure, figure)
    return figure


def _close_inline_figure(figure: Figure, **_: object) -> None:
    """Close the figure when IPython displays it, since it also displays open ones at cell end."""
    if "inline" in plt.get_backend():
        plt.close(figure)


def format_short_name(name: object, max_length: int = 32) -> str:
    """Collapse whitespace in `name`, and elide its middle if it exceeds `max_length`.

    >>> format_short_name("weight at the second visit", 15)
    'weight …d visit'
    """
    text = re.sub(r"[\s\0-\x1f\x7f-\x9f]+", " ", str(name))
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[half - max_length + 1 :]}"


def make_edge_axes(ax: Axes | None, edges: list[tuple[str, str]]) -> Axes:
    """Return axes with a labelled row for each edge from the top down, sized to fit if new."""
    names = [
        f"{format_short_name(parent, 28)} → {format_short_name(child, 28)}"
        for parent, child in edges
    ]
    max_length = max(map(len, names), default=0)
    ax = make_axes(ax, 4.4 + 0.075 * max_length, min(1.4 + 0.22 * len(edges), 100))
    ax.set_yticks(range(len(edges)), names, fontsize=FONT_SIZE, **LITERAL_TEXT)
    ax.set_ylim(max(len(edges), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_top_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Add a legend above the axes, where it covers no data."""
    legend = ax.legend(
        handles,
        [format_short_name(name) for name in names],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=min(len(names), 4),
        columnspacing=1,
        handletextpad=0.4,
        frameon=False,
        fontsize=FONT_SIZE,
    )
    plt.setp(legend.get_texts(), **LITERAL_TEXT)
