"""`bnppl learn`: edge probabilities, figures and a report from a data file."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter
lazy import pandas as pd
lazy import xarray as xr

from bnppl.cli import flags
from bnppl.cli.options import (
    DEFAULT_OPTIONS,
    OPTION_NAMES,
    ModelOptions,
    get_command_settings,
    make_model,
)
from bnppl.cli.output import OutputDirectory, check_directory, print_text
from bnppl.cli.runs import parse_figure_formats, resolve_seed, write_run
from bnppl.utils.errors import ConvergenceWarning
lazy from bnppl.inference.structure_learning import sample
lazy from bnppl.model import Model
lazy from bnppl.plots.heatmap import plot_heatmap
lazy from bnppl.plots.network import plot_network
lazy from bnppl.reporting.describe.data_warnings import collect_warnings
lazy from bnppl.reporting.describe.display import format_section
lazy from bnppl.reporting.page import report
lazy from bnppl.results.directions import is_direction_open
lazy from bnppl.results.metadata import MESSAGE_KEY, record_of
lazy from bnppl.results.storage import RESULT_FILE
lazy from bnppl.results.summaries import edge_summary, list_between_group_pairs

_RUN_GROUP = Parameter(group=Group("The run", sort_key=1), negative=())
_FLAGS = (*OPTION_NAMES, "draws", "chains", "method")
_MIN_PROBABILITY, _MAX_PRINTED_LINKS = 0.2, 40


def run_learn(
    data: Annotated[Path | None, _RUN_GROUP] = None,
    /,
    *,
    example: Annotated[bool, _RUN_GROUP] = False,
    output: Annotated[Path, _RUN_GROUP, Parameter(alias="-o")] = Path("bnppl-results"),
    overwrite: Annotated[bool, _RUN_GROUP] = False,
    pictures: Annotated[str, _RUN_GROUP] = "png,svg",
    seed: Annotated[int | None, _RUN_GROUP, Parameter(alias="--random-seed")] = None,
    draws: Annotated[int | None, _RUN_GROUP] = None,
    chains: Annotated[int | None, _RUN_GROUP] = None,
    method: Annotated[Literal["auto", "mcmc", "exact"] | None, _RUN_GROUP] = None,
    options: ModelOptions = DEFAULT_OPTIONS,
) -> None:
    """Estimate the probability of every edge from a table, plot the network and write a report.

    Parameters
    ----------
    data
        A CSV, TSV, Excel, Parquet, Stata, SPSS, SAS or R file, with a row for each subject.
    example
        Use the bundled herd study, grouped by farm, instead of a file.
    output
        The output directory for the report, the result, the table of edges and the figures.
    overwrite
        Replace an earlier run's files in the output directory.
    pictures
        The figure formats: any of png, svg and pdf, or none.
    seed
        The random seed. By default one is generated and printed.
    draws
        The number of DAG draws per chain. By default, as many as convergence needs.
    chains
        The default is 4.
    method
        exact gives independent draws, for small networks. The default, auto, selects the faster.
    """
    formats = parse_figure_formats(pictures)
    figure_names = [
        f"{plot}.{extension}" for plot in ("network", "heatmap") for extension in formats
    ]
    file_names = ["report.html", RESULT_FILE, "arcs.csv", "summary.txt", *figure_names]
    check_directory(output_directory := OutputDirectory(output, "learn", file_names, overwrite))
    settings = get_command_settings(
        options, "learn", seed=seed, draws=draws, chains=chains, method=method
    )
    seed = resolve_seed(settings.pop("seed", None))

    with flags.render_errors(_FLAGS):
        model = make_model(data, options, use_example=example)
        print_text(model_text := _format_model(model))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            idata = sample(model, random_seed=seed, **settings)
    edges = edge_summary(idata)
    sections = [format_links(edges), _format_between_group(idata), _format_run_summary(idata, seed)]
    print_text(result_text := "\n" + "\n\n".join(filter(None, sections)))

    title = f"Network of {data.name if data else 'the example herds'}"
    write_run(
        output_directory,
        idata,
        f"{model_text}\n{result_text}",
        {"arcs.csv": edges},
        {"network": lambda: plot_network(idata), "heatmap": lambda: plot_heatmap(idata)},
        formats,
        {"report.html": lambda path: report(idata, path, title=title)},
    )


def _format_model(model: Model) -> str:
    columns = [variable.column for variable in model.spec.model_data.variables]
    messages = [
        flags.render_message(warning, _FLAGS)
        for warning in collect_warnings(columns, model.data.index, model)
    ]
    return "\n\n".join(
        [
            flags.render_message(str(model), _FLAGS),
            *[format_section("Data warnings", messages)] * bool(messages),
        ]
    )


def format_links(edges: pd.DataFrame) -> str:
    """Format the probable links of an `edge_summary`, each once in its more probable direction."""
    top_edges = edges[edges["link_probability"] >= _MIN_PROBABILITY]
    links = top_edges[~pd.Index([frozenset(edge) for edge in top_edges.index]).duplicated()]
    if links.empty:
        return f"No link has a probability of {_MIN_PROBABILITY} or more."
    order = links["link_probability"].round(2).to_numpy()
    top_links = links.iloc[(-order).argsort(kind="stable")[:_MAX_PRINTED_LINKS]]
    endpoints = [[" ".join(name.split()) for name in edge] for edge in top_links.index]
    indent = max(len(parent) for parent, _ in endpoints)
    columns = {
        "": [f"{parent:>{indent}} -> {child}" for parent, child in endpoints],
        "P(link)": [f"{value:7.2f}" for value in top_links["link_probability"]],
        "P(edge)": [f"{value:7.2f}" for value in top_links["probability"]],
    }
    is_open = pd.Series(map(is_direction_open, links.to_dict("records")), links.index)
    columns["Direction"] = ["open" if is_open[edge] else "" for edge in top_links.index]
    cells = [[heading, *column] for heading, column in columns.items()]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    title = (
        f"The top {len(top_links)} of {len(links):,} links"
        if len(top_links) < len(links)
        else "Links"
    )
    if (probable := is_open[links["link_probability"] > 0.5]).any():
        lines.append(
            f"\nThe direction is open for {probable.sum():,} of {len(probable):,} links above 0.5. "
            "If you know which columns come first in time, --tiers can settle it."
        )
    return "\n".join([f"{title} with a probability of {_MIN_PROBABILITY} or more:", *lines])


def _format_between_group(idata: xr.DataTree) -> str:
    pairs = list_between_group_pairs(idata)
    lines = [f"{p:.2f}  {' '.join(f'{a} and {b}'.split())}" for (a, b), p in pairs.items()]
    if len(lines) > _MAX_PRINTED_LINKS:
        lines[_MAX_PRINTED_LINKS:] = [f"and {len(lines) - _MAX_PRINTED_LINKS:,} more in arcs.csv"]
    title = "Probability that group means are associated, beyond what the edges explain:"
    return "\n".join([title, *lines]) if lines else ""


def _format_run_summary(idata: xr.DataTree, seed: int) -> str:
    run_metadata: dict[str, Any] = record_of(idata)["run"]
    sizes = idata["posterior"].sizes
    draws_text = (
        f"{sizes['chain']} x {sizes['draw']:,} DAGs ({run_metadata['method']}, --seed {seed})."
    )
    message = flags.render_message(idata.encoding[MESSAGE_KEY], _FLAGS)
    if run_metadata["converged"]:
        return f"Drew {draws_text} {message}"
    return f"Drew {draws_text}\nWARNING: do not rely on these results. {message}"
