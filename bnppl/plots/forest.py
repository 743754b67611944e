"""Effects with their intervals, as a forest plot."""

import re
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bnppl.graphs.constraints import to_list
from bnppl.plots.layout import measure_text_width
from bnppl.plots.style import (
    BLUE,
    DARK_GREY,
    FONT_SIZE,
    GREY,
    LITERAL_TEXT,
    finalize_figure,
    format_short_name,
    make_axes,
)
from bnppl.posterior.contrasts import shorten_label
from bnppl.posterior.effects import effects
from bnppl.results.summaries import check_threshold
from bnppl.utils.errors import InputError
from bnppl.utils.intervals import format_interval
from bnppl.utils.validation import check_names

MAX_ROWS = 200
_REQUIRED_COLUMNS = ("measure", "estimate", "lower", "upper", "comparison", "event")
_ROW_INCHES, _SPACING_INCHES, _PLOT_INCHES = 0.23, 0.58, 3.5
_LEVEL_PATTERN = re.compile(r"\[([^[]*)\]")
_MAX_RATIO = 1e4
_BOLD_WIDTH_FACTOR = 1.15  # relative to regular text


def plot_forest(
    result: xr.DataTree | pd.DataFrame,
    children: str | Sequence[str] | None = None,
    *,
    threshold: float = 0.5,
    ax: Axes | None = None,
) -> Figure:
    """Plot each edge's effect and interval, in a panel for each child.

    Parameters
    ----------
    result : InferenceData or DataFrame
        A fit, DAG draws, or rows of the table that `effects` returns for either.
    children : str or list of str, optional
        By default, all that have parents.
    threshold : float
        For DAG draws, the minimum probability of a plotted edge.
    ax : matplotlib.axes.Axes, optional
        Its area is divided among the panels.

    Returns
    -------
    matplotlib.figure.Figure
    """
    check_threshold(threshold)
    table = _select_rows(result if isinstance(result, pd.DataFrame) else effects(result), children)
    if "probability" in table:
        table = table[table["probability"] >= threshold]
    if table.empty:
        raise InputError(
            "There are no effects to draw. Pass a DAG with edges, or a lower threshold."
        )
    if len(table) > MAX_ROWS:
        raise InputError(
            f"There are {len(table)} effects, and the limit is {MAX_ROWS}. Select with children=."
        )
    table = table.assign(
        label=[
            _format_label(term, text)
            for (_, term), text in zip(table.index, table["comparison"], strict=True)
        ],
        numbers=[_format_estimate(row) for _, row in table.iterrows()],
        title=[
            _format_title(row) for _, row in table.fillna({"event": ""}).reset_index().iterrows()
        ],
    )
    panels = list(table.groupby(level="child", sort=False))
    heights = [len(rows) for _, rows in panels]
    axes = _create_panels(table, heights) if ax is None else _split_panels(ax, heights)
    for panel, (_, rows) in zip(axes, panels, strict=True):
        _draw_panel(panel, rows)
    interval = f"{100 * table.attrs['interval']:g}% " if "interval" in table.attrs else ""
    note = "\nP is the edge probability" if "probability" in table else ""
    axes[-1].set_xlabel(f"Posterior medians and {interval}intervals{note}", fontsize=FONT_SIZE)
    return finalize_figure(axes[0])


def _create_panels(table: pd.DataFrame, heights: list[int]) -> list[Axes]:
    """Create panels with margins from text widths. A layout engine takes seconds for many."""
    left, right, title = (
        max(measure_text_width(text, FONT_SIZE) for text in table[column].unique()) / 70 + 0.2
        for column in ("label", "numbers", "title")
    )
    right = max(right, _BOLD_WIDTH_FACTOR * title - _PLOT_INCHES)
    width = left + _PLOT_INCHES + right
    height = _ROW_INCHES * sum(heights) + _SPACING_INCHES * len(heights) + 0.45
    figure = plt.figure(figsize=(width, height), layout="none")
    margins = {
        "left": left / width,
        "right": 1 - right / width,
        "top": 1 - _SPACING_INCHES / 2 / height,
        "bottom": (_SPACING_INCHES / 2 + 0.45) / height,
        "hspace": _SPACING_INCHES / (_ROW_INCHES * np.mean(heights)),
    }
    panels = figure.subplots(
        len(heights), squeeze=False, height_ratios=heights, gridspec_kw=margins
    )
    return list(panels[:, 0])


def _split_panels(ax: Axes, heights: list[int]) -> list[Axes]:
    """Divide the area of `ax` into panels, and reuse `ax` as the first."""
    ax = make_axes(ax, 0, 0)
    if len(heights) == 1:
        return [ax]
    if (subplot_spec := ax.get_subplotspec()) is None:
        raise InputError("Several children need an ax from plt.subplots(). Pass one, or one child.")
    # A layout engine reserves space for the titles.
    spacing = None if finalize_figure(ax).get_layout_engine() else 1.2
    grid = subplot_spec.subgridspec(len(heights), 1, height_ratios=heights, hspace=spacing)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[row]) for row in range(1, len(heights)))]


def _format_label(term: str, comparison: str) -> str:
    """Format a term and its comparison, without repeating the level.

    >>> _format_label("breed[Duroc]", "Duroc vs Landrace")
    'breed, Duroc vs Landrace'
    """
    name = _LEVEL_PATTERN.sub(
        lambda level: "" if comparison.startswith(f"{level[1]} vs ") else level[0],
        shorten_label(term, comparison),
    )
    return f"{format_short_name(name, 36)}, {format_short_name(comparison, 48)}"


def _select_rows(table: pd.DataFrame, children: str | Sequence[str] | None) -> pd.DataFrame:
    if list(table.index.names) != ["child", "term"] or not set(_REQUIRED_COLUMNS) <= set(
        table.columns
    ):
        raise InputError("This table is not from bn.effects. Keep its index and its columns.")
    table = table[table["comparison"].fillna("") != ""]
    if children is None:
        return table
    children = to_list(children)
    names = table.index.get_level_values("child")
    # A categorical child has a name for each level.
    nodes = names.str.replace(r"\[.*\]$", "", regex=True)
    check_names(children, dict.fromkeys([*nodes, *names]), where="children", kind="child")
    return table[names.isin(children) | nodes.isin(children)]


def _draw_panel(ax: Axes, rows: pd.DataFrame) -> None:
    measure, title = rows["measure"].iloc[0], rows["title"].iloc[0]
    y_positions, values = np.arange(len(rows)), rows[["estimate", "lower", "upper"]].to_numpy().T
    if measure == "difference":
        ax.axvline(0, color=GREY, linewidth=1)
        ax.xaxis.set_major_locator(MaxNLocator(5))
    else:
        _configure_ratio_axis(ax, values)
        values = values.clip(*np.multiply(ax.get_xlim(), [0.5, 2]))
    ax.hlines(y_positions, values[1], values[2], color=BLUE, linewidth=1.5)
    ax.plot(values[0], y_positions, "s", color=BLUE, markersize=4.5)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_yticks(y_positions, rows["label"], **LITERAL_TEXT)
    text_options: dict[str, Any] = {"va": "center_baseline", "fontsize": FONT_SIZE} | LITERAL_TEXT
    for y, text in enumerate(rows["numbers"]):
        ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), **text_options)
    ax.tick_params(axis="y", length=0, labelsize=FONT_SIZE)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(axis="x", labelsize=FONT_SIZE - 1)
    ax.set_title(
        title,
        loc="left",
        y=1,
        fontsize=FONT_SIZE,
        weight="bold",
        color=DARK_GREY,
        pad=3,
        **LITERAL_TEXT,
    )


def _configure_ratio_axis(ax: Axes, values: np.ndarray) -> None:
    low, high = np.log(
        np.clip([min(values.min(), 1), max(values.max(), 1)], 1 / _MAX_RATIO, _MAX_RATIO)
    )
    margin = 0.05 * (high - low) or 0.1
    ax.set(xscale="log", xlim=np.exp([low - margin, high + margin]))
    ax.axvline(1, color=GREY, linewidth=1)
    if high - low < np.log(4):
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high - low < 5 else (1,), numticks=9)
        )
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _format_title(row: pd.Series) -> str:
    event = f" ({format_short_name(row['event'], 24)})" if row["event"] else ""
    return f"{format_short_name(row['child'], 24)}{event}: {row['measure']}"


def _format_estimate(row: pd.Series) -> str:
    text = format_interval(row["estimate"], row["lower"], row["upper"])
    return f"{text}, P {row['probability']:.2f}" if "probability" in row else text
