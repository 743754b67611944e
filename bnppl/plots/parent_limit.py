"""The best DAG's score against the limit on parents."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bnppl.plots.style import BLUE, FONT_SIZE, GREY, VERMILION, finalize_figure, make_axes
from bnppl.utils.errors import InputError

_SCORE_TOLERANCE = 1e-4


def plot_parent_limit(scores: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot the best score under each parent limit, and mark the lowest limit with the maximum.

    Parameters
    ----------
    scores : pandas.DataFrame
        From `score_by_parent_limit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not isinstance(scores, pd.DataFrame) or scores.empty or {"score", "arcs"} - {*scores}:
        raise InputError("scores must be the table that bn.score_by_parent_limit(model) returns.")
    ax = make_axes(ax, 5.5, 3.6)
    score = scores["score"]
    best_limit = score.index[score >= score.max() - _SCORE_TOLERANCE][0]
    ax.axhline(score.max(), color=GREY, linestyle="--", linewidth=1)
    ax.plot(score.index, score, "o-", color=BLUE)
    ax.plot(best_limit, score[best_limit], "o", color=VERMILION, markersize=9)
    for limit, value, edge_count in zip(scores.index, score, scores["arcs"], strict=True):
        label = f"{edge_count} edge{'s' * (edge_count != 1)}"
        ax.annotate(label, (limit, value), (4, -13), textcoords="offset points", size=FONT_SIZE)
    ax.set(xlabel="Maximum number of parents", ylabel="Score of the best DAG", xticks=scores.index)
    ax.margins(0.12)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    ax.spines[["top", "right"]].set_visible(False)
    return finalize_figure(ax)
