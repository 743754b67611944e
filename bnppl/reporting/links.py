"""The links that a report shows, each with its probabilities and effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr

from bnppl.plots.edge_style import (
    EdgeStyle,
    Effect,
    build_edge_style,
    get_common_sign,
    get_null_value,
    group_effects_by_edge,
)
from bnppl.plots.layout import Edge
from bnppl.posterior.effects import effects
from bnppl.results.edge_counts import compute_edge_frequencies
from bnppl.results.layout import get_dag_draws
from bnppl.results.metadata import get_settings, record_of
from bnppl.results.summaries import annotate_graph
from bnppl.utils.errors import InputError
from bnppl.utils.intervals import format_interval

MAX_LINKS = 3000
_MIN_PROBABILITY = 0.05
_WEAK_LINKS_PER_NODE = 1.5
_MAX_UNTHINNED_NODES, _THINNED_DRAWS = 40, 200
_MAX_LOG_RATIO = 9.0


@dataclass(frozen=True, slots=True)
class Estimate:
    """A formatted effect. `bar` holds the positions of the null, lower, median and upper values."""

    measure: str
    interval: str
    comparison: str
    event: str
    part: str
    bar: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Direction:
    """One orientation of a link. The edges of a fitted DAG have no `probability`."""

    parent: str
    child: str
    probability: float | None
    estimates: list[Estimate]


@dataclass(frozen=True, slots=True)
class Link:
    """Two adjacent nodes. `directions` holds the more probable one, then the reverse if sampled."""

    directions: list[Direction]
    style: EdgeStyle

    @property
    def edge(self) -> Edge:
        return self.directions[0].parent, self.directions[0].child


def build_link_graph(idata: xr.DataTree, threshold: float) -> tuple[nx.DiGraph[str], float]:
    """Return the graph of links, each in its more probable direction, and their probability cutoff.

    Links below `threshold` are included only up to a number that keeps the figure legible.
    """
    graph: nx.DiGraph[str] = nx.DiGraph()
    metadata = record_of(idata)
    if metadata["kind"] == "fit":
        settings = get_settings(idata)
        graph.add_nodes_from(settings["max_parents"])
        graph.add_edges_from(metadata["run"]["arcs"])
        nx.set_node_attributes(graph, settings["families"], "family")
        return graph, 0.0
    draws = get_dag_draws(idata)
    probabilities = compute_edge_frequencies(draws.parents)
    links = np.triu(probabilities + probabilities.T).round(12)
    likely_count = int((links > threshold).sum())
    link_limit = min(likely_count + int(_WEAK_LINKS_PER_NODE * len(links)), MAX_LINKS)
    ranked = np.append(np.sort(links[links > 0])[::-1], np.zeros(link_limit + 1))
    # Round up to the slider's step, and cap at 0.99 so that links of probability 1 remain.
    cutoff = min(np.ceil(100 * max(ranked[link_limit], _MIN_PROBABILITY) - 1e-9) / 100, 0.99)
    cutoff = min(cutoff, threshold) if link_limit < MAX_LINKS else cutoff
    graph.add_nodes_from(draws.nodes)
    for a, b in np.argwhere(links > cutoff).tolist():
        edge = (a, b) if probabilities[a, b] >= probabilities[b, a] else (b, a)
        graph.add_edge(*(draws.nodes[index] for index in edge))
    return annotate_graph(graph, idata, draws, probabilities), float(cutoff)


def compute_edge_effects(
    idata: xr.DataTree, graph: nx.DiGraph[str]
) -> tuple[dict[Edge, list[Effect]], str]:
    """Return the effects of each edge, and an error message if they are unavailable."""
    if len(graph) > _MAX_UNTHINNED_NODES and record_of(idata)["kind"] == "dags":
        # Thin the draws: most of the cost is for thousands of edges that are too rare to display.
        sizes = idata["posterior"].sizes
        step = sizes.get("chain", 1) * sizes.get("draw", 1) // _THINNED_DRAWS
        if step > 1 and "imputations" not in idata.children:
            idata = idata.isel(draw=slice(None, None, step))
    try:
        return group_effects_by_edge(effects(idata), graph.nodes), ""
    except InputError as error:
        return {}, str(error)


def build_links(graph: nx.DiGraph[str], edge_effects: Mapping[Edge, list[Effect]]) -> list[Link]:
    """Return the links of `graph` in order of decreasing probability."""
    links = [
        _build_link(parent, child, attributes, edge_effects)
        for parent, child, attributes in graph.edges.data()
    ]
    return sorted(links, key=lambda link: -round(link.style.probability or 1, 2))


def _build_link(
    parent: str,
    child: str,
    attributes: Mapping[str, Any],
    edge_effects: Mapping[Edge, list[Effect]],
) -> Link:
    probabilities = {(parent, child): attributes.get("probability")}
    if (
        reverse := attributes.get("link_probability", 0) - attributes.get("probability", 0)
    ) >= 0.005:
        probabilities[child, parent] = reverse
    directions = [
        Direction(
            *edge, probability, [_format_estimate(effect) for effect in edge_effects.get(edge, ())]
        )
        for edge, probability in probabilities.items()
    ]
    style = build_edge_style(
        {**attributes, "effect_sign": get_common_sign(edge_effects.get((parent, child), ()))}
    )
    return Link(directions, style)


def _format_estimate(effect: Effect) -> Estimate:
    points = np.array(
        [get_null_value(effect), effect["lower"], effect["estimate"], effect["upper"]]
    )
    if get_null_value(effect):
        points = np.log(points.clip(*np.exp([-_MAX_LOG_RATIO, _MAX_LOG_RATIO])))
    # The null value is at the centre, so that the side of a bar shows its sign.
    bar = 50 + 47 * points / (abs(points).max() or 1)
    return Estimate(
        effect["measure"],
        format_interval(effect["estimate"], effect["lower"], effect["upper"]),
        effect["comparison"],
        effect["event"],
        effect["part"],
        tuple(bar.round(1).tolist()),
    )
