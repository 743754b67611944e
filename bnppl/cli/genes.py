"""Input and output helpers for the gene network commands."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter
lazy import matplotlib
lazy import matplotlib.pyplot as plt
lazy import networkx as nx
lazy import pandas as pd

from bnppl.cli import flags
from bnppl.cli.options import DEFAULT_OPTIONS, ModelOptions, ReadOptions, get_read_settings
from bnppl.cli.output import (
    OutputDirectory,
    check_directory,
    print_text,
    write_csv,
    write_directory,
)
from bnppl.utils.errors import InputError
lazy from bnppl.data.io.options import get_read_notes
lazy from bnppl.data.io.read import read
lazy from bnppl.data.matrix import get_role_column
lazy from bnppl.plots.network import plot_network

_MAX_PLOTTED_EDGES = 300
_MAX_PRINTED_ROWS = 12
_DPI = 130

type FigureFactories = Mapping[str, Callable[[], Any]]


@Parameter(name="*", group=Group("Files", sort_key=2), negative=())
@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The input and output options.

    Parameters
    ----------
    output
        The output directory.
    overwrite
        Replace an earlier run's files in the output directory.
    index
        A column that names the rows.
    transpose
        Swap rows and columns, as for a file with a gene in each row and its name first.
    """

    output: Annotated[Path, Parameter(alias="-o")] = Path("bnppl-results")
    overwrite: bool = False
    index: str | None = None
    transpose: bool = False
    read_options: ReadOptions = DEFAULT_OPTIONS.read_options


DEFAULT_FILE_OPTIONS = FileOptions()


def prepare_directory(
    files: FileOptions, command: str, file_names: Collection[str]
) -> OutputDirectory:
    """Validate the output directory before any computation, and return it."""
    check_directory(
        output_directory := OutputDirectory(files.output, command, file_names, files.overwrite)
    )
    return output_directory


def read_matrix(path: Path, files: FileOptions, **defaults: Any) -> pd.DataFrame:
    """Read a table, and move its row names to the index."""
    settings = get_read_settings(ModelOptions(read_options=files.read_options))
    with flags.render_errors(list(vars(files.read_options))):
        table = read(path, **defaults | settings)
    for note in get_read_notes(table):
        print_text(note)
    index = files.index
    if files.transpose and index is None and not pd.api.types.is_numeric_dtype(table.iloc[:, 0]):
        index = str(table.columns[0])
    if index is not None:
        table = table.set_index(get_role_column(table, index, role="--index").name)
    return table.T if files.transpose else table


def read_names(path: Path | None) -> list[str] | None:
    """Read one name per line from a text file."""
    if path is None:
        return None
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {str(path)!r} ({error}). Pass a UTF-8 file with one name per line."
        ) from None
    return [line.strip() for line in lines if line.strip()]


def call_method[T](method: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """Call `method` with the `options` that are not None, and format its error hints as flags."""
    with flags.render_errors([*options, "index"]):
        return method(*arguments, **{k: v for k, v in options.items() if v is not None})


def print_table(table: pd.DataFrame) -> None:
    """Print the first rows of `table`."""
    if len(table):
        print_text(
            table.head(_MAX_PRINTED_ROWS).to_string(float_format="{:.3g}".format, sparsify=False)
        )
    if len(table) > _MAX_PRINTED_ROWS:
        print_text(f"... and {len(table) - _MAX_PRINTED_ROWS:,} more")


def tabulate_edges(graph: nx.DiGraph[Any]) -> pd.DataFrame:
    """Return a table of the graph's edges and their attributes."""
    rows = [{"source": a, "target": b, **attributes} for a, b, attributes in graph.edges(data=True)]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["source", "target"])
    return table.set_index(["source", "target"])


def prepare_figure(edge_count: int, build_graph: Callable[[], nx.DiGraph[Any]]) -> FigureFactories:
    """Return a figure factory for the linked nodes, unless the graph is empty or too large."""
    if edge_count > _MAX_PLOTTED_EDGES:
        print_text(f"The network has more than {_MAX_PLOTTED_EDGES} links, so it is not plotted.")
    if not 0 < edge_count <= _MAX_PLOTTED_EDGES:
        return {}
    graph = build_graph()
    return {"network.png": lambda: plot_network(graph, nodes=[n for n in graph if graph.degree(n)])}


def write_results(
    output_directory: OutputDirectory,
    tables: Mapping[str, pd.DataFrame],
    figures: FigureFactories = frozendict(),
) -> None:
    """Write the tables and figures atomically."""
    with (
        write_directory(output_directory) as staging_directory,
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        for name, table in tables.items():
            write_csv(table, staging_directory / name)
        for name, build_figure in figures.items():
            matplotlib.use("agg")
            (figure := build_figure()).savefig(staging_directory / name, dpi=_DPI)
            plt.close(figure)
    for warning in caught_warnings[:1]:
        print_text(f"Check the figures: {warning.message}")
    figure_names = list(figures) if len(figures) < 3 else [f"{len(figures)} figures"]
    print_text(f"Wrote to {output_directory.path}: {', '.join([*tables, *figure_names])}")
