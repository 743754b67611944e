"""Import and export of graphs: abn's matrices, DOT and GraphML."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from os import PathLike
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bnppl.graphs.validation import check_graph
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically

# The first three are abn's.
_SHAPES = {
    "gaussian": "ellipse",
    "bernoulli": "box",
    "poisson": "diamond",
    "negative_binomial": "hexagon",
    "lognormal": "parallelogram",
    "categorical": "octagon",
}
_FALLBACK_SHAPES = ("trapezium", "house", "invtrapezium", "invhouse", "pentagon")
_INVALID_XML_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def from_abn(
    matrix: pd.DataFrame | ArrayLike, nodes: Sequence[str] | None = None
) -> nx.DiGraph[str]:
    """Make a graph from a matrix of R's abn, which has children in rows and parents in columns.

    Parameters
    ----------
    matrix : pandas.DataFrame or array
        Zeros and ones. A DataFrame's columns name the nodes.
    nodes : list of str, optional
        The node names, if `matrix` is an array.

    Examples
    --------
    >>> list(from_abn([[0, 0], [1, 0]], ["age", "weight"]).edges)
    [('age', 'weight')]
    """
    if isinstance(matrix, pd.DataFrame) == (nodes is not None):
        raise InputError("Pass a DataFrame whose columns name the nodes, or an array and nodes=.")
    table = pd.DataFrame(matrix if isinstance(matrix, pd.DataFrame) else np.asarray(matrix))
    names = [str(name) for name in (table.columns if nodes is None else nodes)]
    if table.shape != (len(set(names)), len(names)):
        raise InputError(
            f"The matrix has {len(table)} rows, {table.shape[1]} columns and {len(set(names))} "
            "distinct names. Pass a square matrix, with any column of row names as its index."
        )
    if set(table.index) == set(table.columns):
        table = table.loc[table.columns]
    elif not table.index.astype(str).str.isdigit().all():  # numbered rows are accepted
        raise InputError("The matrix's rows and columns have different names. Use the same.")
    for value in table.to_numpy()[~table.isin([0, 1]).to_numpy()].tolist():
        raise InputError(f"The matrix contains {value!r}. Use 1 for an edge and 0 for none.")
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from((names[p], names[c]) for p, c in np.argwhere(table.to_numpy(bool).T))
    return graph


def to_abn(dag: nx.DiGraph[str]) -> pd.DataFrame:
    """Make a matrix for R's abn, with children in rows and parents in columns.

    Examples
    --------
    >>> to_abn(nx.DiGraph([("age", "weight")]))
            age  weight
    age       0       0
    weight    1       0
    """
    check_graph(dag)
    return pd.DataFrame(nx.to_numpy_array(dag, weight=None).T.astype(int), list(dag), list(dag))


def to_dot(dag: nx.DiGraph[str], path: str | PathLike[str] | None = None) -> str:
    """Write a graph in Graphviz's language, with shapes by family and widths by probability.

    Parameters
    ----------
    dag : networkx.DiGraph
    path : path, optional
        A file to which the text is also written.

    Examples
    --------
    >>> print(to_dot(nx.DiGraph([("a", "b")])))
    digraph {
      "a" [label="a"];
      "b" [label="b"];
      "a" -> "b" [];
    }
    """
    check_graph(dag)
    shapes = assign_family_shapes(nx.get_node_attributes(dag, "family").values())
    lines = []
    for node, values in dag.nodes(data=True):
        style = {"label": str(node).replace("&", "&amp;")}  # Graphviz reads entities in labels
        style |= {"shape": shapes[values["family"]]} if "family" in values else {}
        lines.append(f"{_format_id(node)} {_format_attributes(style | _filter_scalars(values))}")
    for parent, child, values in dag.edges(data=True):
        probability = values.get("link_probability", values.get("probability"))
        style = (
            {} if probability is None else {"penwidth": f"{compute_line_width(probability):.2f}"}
        )
        lines.append(
            f"{_format_id(parent)} -> {_format_id(child)} "
            f"{_format_attributes(style | _filter_scalars(values))}"
        )
    return _write_text("\n".join(["digraph {", *(f"  {line};" for line in lines), "}"]), path)


def to_graphml(dag: nx.DiGraph[str], path: str | PathLike[str] | None = None) -> str:
    """Write a graph as GraphML, for Cytoscape, Gephi or yEd, with its numbers and labels.

    Parameters
    ----------
    dag : networkx.DiGraph
    path : path, optional
        A file to which the text is also written.
    """
    check_graph(dag)
    for node in filter(_INVALID_XML_CHARACTERS.search, map(str, dag)):
        raise InputError(f"Node {node!r} has a control character, which XML forbids. Rename it.")
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.graph.update(_filter_scalars(dag.graph))
    graph.add_nodes_from((node, _filter_scalars(values)) for node, values in dag.nodes(data=True))
    graph.add_edges_from((a, b, _filter_scalars(values)) for a, b, values in dag.edges(data=True))
    return _write_text("\n".join(nx.generate_graphml(graph)), path)


def assign_family_shapes(families: Iterable[str]) -> dict[str, str]:
    """Choose a Graphviz shape for each family."""
    present = set(families)
    shapes = {family: shape for family, shape in _SHAPES.items() if family in present}
    return shapes | dict(zip(sorted(present - shapes.keys()), cycle(_FALLBACK_SHAPES)))


def compute_line_width(probability: float) -> float:
    """Return the width of an edge's line, in points."""
    return 0.3 + 2.3 * probability**2


def _filter_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that are scalar numbers or strings."""
    items = {key: v.item() if isinstance(v, np.generic) else v for key, v in values.items()}
    return {key: value for key, value in items.items() if isinstance(value, str | int | float)}


def _format_id(text: object) -> str:
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _format_attributes(values: Mapping[str, object]) -> str:
    # Other keys are user-defined, so they need quoting.
    keys = {
        key: key if key in ("label", "shape", "penwidth") else _format_id(key) for key in values
    }
    return (
        "[" + ", ".join(f"{keys[key]}={_format_id(value)}" for key, value in values.items()) + "]"
    )


def _write_text(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text + "\n", encoding="utf-8")
    return text
