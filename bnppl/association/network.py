"""The result that every method of association returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.matrix import Matrix, to_numeric_matrix
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_count

# Matrices of all pairs take 8 bytes a cell, and several are held at once.
MAX_VARIABLES = 25_000
MIN_ROWS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Links between variables.

    Attributes
    ----------
    nodes : tuple of str
    links : DataFrame
        `source`, `target`, `weight` and method-specific columns, strongest first.
    directed : bool
        If not, each link is listed once.
    settings : frozendict
        The method and the hyperparameters that it selected.
    graph : DiGraph
        The links as edges, in both directions unless `directed`.
    """

    nodes: tuple[str, ...]
    links: pd.DataFrame
    directed: bool
    settings: frozendict[str, Any]

    @cached_property
    def graph(self) -> nx.DiGraph[str]:
        graph: nx.DiGraph[str] = nx.DiGraph(**self.settings)
        graph.add_nodes_from(self.nodes)
        edges = _to_directed_edges(self)
        if self.settings.get("measure") != "mutual_information":
            edges = edges.assign(effect_sign=np.sign(edges["weight"]).astype(int))
        attributes = edges.drop(columns=["source", "target"]).to_dict("records")
        graph.add_edges_from(zip(edges["source"], edges["target"], attributes, strict=True))  # type: ignore[arg-type]
        return graph

    def __repr__(self) -> str:
        return (
            f"<Association network by {self.settings['method']}: "
            f"{len(self.nodes):,} variables, {len(self.links):,} links>"
        )


def _to_directed_edges(network: Network) -> pd.DataFrame:
    if network.directed:
        return network.links
    reversed_links = network.links.rename(columns={"source": "target", "target": "source"})
    return pd.concat([network.links, reversed_links]).sort_index(kind="stable")


def candidates(network: Network, most: int | None = 10) -> dict[str, list[str]]:
    """Return each variable's strongest neighbours, for `candidates` in a Model.

    Parameters
    ----------
    network : Network
    most : int or None
        The maximum number for each variable. None keeps all.
    """
    if not isinstance(network, Network):
        raise InputError(
            f"The network is a {type(network).__name__}. Pass the result of a function such as "
            "bn.association.shrinkage_network."
        )
    edges = _to_directed_edges(network)
    edges = edges[edges["source"] != edges["target"]]
    if most is not None:
        edges = edges.groupby("target").head(check_count(most, name="most"))
    parents: dict[str, list[str]] = {node: [] for node in network.nodes}
    for source, target in zip(edges["source"], edges["target"], strict=True):
        parents[target].append(source)
    return parents


def make_network(
    names: Sequence[str],
    pairs: tuple[Ints, ...],
    columns: dict[str, Floats],
    *,
    directed: bool = False,
    **settings: Any,
) -> Network:
    """Build a Network with links sorted by absolute weight. `columns` begins with `weight`."""
    order = np.argsort(-np.abs(columns["weight"]), kind="stable")
    labels = pd.Index(names)
    endpoints = {"source": labels[pairs[0][order]], "target": labels[pairs[1][order]]}
    links = pd.DataFrame(endpoints | {name: values[order] for name, values in columns.items()})
    return Network(tuple(names), links, directed, frozendict(settings))


def parse_measurements(data: pd.DataFrame, *role_columns: str | None) -> Matrix:
    """Return `data` as a numeric matrix, without `role_columns`."""
    matrix = to_numeric_matrix(data, exclude=role_columns, min_rows=MIN_ROWS, min_columns=2)
    if len(matrix.names) > MAX_VARIABLES:
        raise InputError(
            f"The table has {len(matrix.names):,} variables, and the limit is {MAX_VARIABLES:,}. "
            "Keep those that vary most. If genes are in rows, transpose it."
        )
    return matrix


def to_square_frame(values: Floats, names: Iterable[str]) -> pd.DataFrame:
    labels = list(names)
    return pd.DataFrame(values, labels, labels, copy=False)
