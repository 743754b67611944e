"""`bnppl dynamic`: lagged edges, feedback loops and forecasts from repeated measures."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter
lazy import networkx as nx
lazy import pandas as pd

from bnppl.cli import flags
from bnppl.cli.options import (
    DEFAULT_OPTIONS,
    OPTION_NAMES,
    ModelOptions,
    get_command_settings,
    get_model_settings,
    read_table,
)
from bnppl.cli.output import OutputDirectory, check_directory, print_text
from bnppl.cli.runs import parse_figure_formats, resolve_seed, write_run
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.validation import check_count
lazy from bnppl import dynamic as series
lazy from bnppl.inference.structure_learning import sample
lazy from bnppl.plots.network import MAX_PLOTTED_NODES, plot_network
lazy from bnppl.results.metadata import MESSAGE_KEY, record_of
lazy from bnppl.results.storage import RESULT_FILE
lazy from bnppl.results.summaries import edge_summary

_TIME_GROUP = Parameter(group=Group("Time", sort_key=0), negative=())
_RUN_GROUP = Parameter(group=Group("The run", sort_key=1), negative=())
_TIME_NAMES = ("time", "subject", "lags", "step", "fixed", "contemporaneous", "subject_effects")
_FLAGS = (*OPTION_NAMES, *_TIME_NAMES, "draws", "chains")
_MIN_PROBABILITY, _MAX_PRINTED_ROWS = 0.2, 40


def run_dynamic(
    data: Annotated[Path, _RUN_GROUP],
    /,
    *,
    time: Annotated[str | None, _TIME_GROUP] = None,
    subject: Annotated[str | None, _TIME_GROUP] = None,
    lags: Annotated[int | None, _TIME_GROUP] = None,
    step: Annotated[str | None, _TIME_GROUP] = None,
    fixed: Annotated[list[str] | None, _TIME_GROUP, Parameter(json_list=False)] = None,
    contemporaneous: Annotated[bool | None, _TIME_GROUP] = None,
    subject_effects: Annotated[
        bool | None, _TIME_GROUP, Parameter(negative="--no-subject-effects")
    ] = None,
    forecast: Annotated[int | None, _RUN_GROUP] = None,
    granger: Annotated[bool | None, _RUN_GROUP] = None,
    output: Annotated[Path, _RUN_GROUP, Parameter(alias="-o")] = Path("bnppl-dynamic"),
    overwrite: Annotated[bool, _RUN_GROUP] = False,
    pictures: Annotated[str, _RUN_GROUP] = "png,svg",
    seed: Annotated[int | None, _RUN_GROUP, Parameter(alias="--random-seed")] = None,
    draws: Annotated[int | None, _RUN_GROUP] = None,
    chains: Annotated[int | None, _RUN_GROUP] = None,
    options: ModelOptions = DEFAULT_OPTIONS,
) -> None:
    """Learn a dynamic network from time series, and find feedback loops.

    Parameters
    ----------
    data
        A file with a row for each subject at each time.
    time
        The column of times: numbers, or dates as in 2024-03-31.
    subject
        The column that identifies each series.
    lags
        The maximum lag of a parent. The default is 1.
    step
        The length of one lag: a number, or for dates a duration such as 7D. By default, inferred.
    fixed
        Columns that must not change within a subject.
    contemporaneous
        Allow edges within one time step.
    subject_effects
        Random intercepts for the subjects. By default they are on where possible.
    forecast
        Forecast this many steps ahead, averaged over the DAGs.
    granger
        Also write pairwise Granger tests.
    output
        The output directory for the result, the tables and the figure.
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
    """
    time_values = (time, subject, lags, step, fixed, contemporaneous, subject_effects)
    arguments = dict(zip(_TIME_NAMES, time_values, strict=True))
    arguments |= {"forecast": forecast, "granger": granger, "draws": draws, "chains": chains}
    run_settings = get_command_settings(options, "dynamic", seed=seed, **arguments)
    if "time" not in run_settings:
        raise InputError("No time column is specified. Pass --time.")
    horizon = check_count(run_settings.pop("forecast", 0), name="--forecast", minimum=0)
    use_granger, formats = run_settings.pop("granger", False), parse_figure_formats(pictures)
    file_names = [RESULT_FILE, "rolled.csv", "arcs.csv", "summary.txt"]
    file_names += ["forecast.csv"] * bool(horizon) + ["granger.csv"] * bool(use_granger)
    file_names += [f"network.{extension}" for extension in formats]
    check_directory(output_directory := OutputDirectory(output, "dynamic", file_names, overwrite))
    seed = resolve_seed(run_settings.pop("seed", None))

    with flags.render_errors(_FLAGS):
        table = read_table(data, options)
        settings = {name: run_settings.pop(name) for name in _TIME_NAMES if name in run_settings}
        if fixed is not None:
            settings["fixed"] = flags.parse_option("exclude", fixed, list(table.columns))
        with suppress(KeyError, ValueError):
            settings["step"] = float(settings["step"])
        model = series.Model(table, **settings, **get_model_settings(options, table.columns))
        print_text(model_text := flags.render_message(str(model), _FLAGS))
        tables = {"granger.csv": series.granger(model)} if use_granger else {}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            idata = sample(model, random_seed=seed, **run_settings)
        if horizon:
            tables["forecast.csv"] = series.forecast(idata, horizon, random_seed=seed)
    summary_edges = _tabulate_edges(series.roll_up(idata, 0, own_past=True))
    run_metadata = record_of(idata)["run"]
    warning = "" if run_metadata["converged"] else "WARNING: do not rely on these results. "
    convergence_text = warning + flags.render_message(idata.encoding[MESSAGE_KEY], _FLAGS)
    graph = series.roll_up(idata)
    loops = series.feedback_loops(idata).head(_MAX_PRINTED_ROWS)
    lines = [f"Feedback loop: {loop} ({probability:.2f})" for loop, probability in loops.items()]
    print_text(
        result_text := "\n".join(
            ["", _format_edges(summary_edges), *lines, "", f"{convergence_text} (--seed {seed})"]
        )
    )

    tables |= {
        "rolled.csv": summary_edges,
        "arcs.csv": edge_summary(idata).query("probability > 0"),
    }
    plots = {"network": lambda: plot_network(graph)} if len(graph) <= MAX_PLOTTED_NODES else {}
    write_run(output_directory, idata, f"{model_text}\n{result_text}", tables, plots, formats)


def _tabulate_edges(graph: nx.DiGraph[str]) -> pd.DataFrame:
    rows = [
        (parent, child, values["probability"], " ".join(map(str, values["lags"])))
        for parent, child, values in graph.edges(data=True)
    ]
    table = pd.DataFrame(rows, columns=["parent", "child", "probability", "lags"])
    return table.set_index(["parent", "child"]).sort_values(
        "probability", ascending=False, kind="stable"
    )


def _format_edges(summary_edges: pd.DataFrame) -> str:
    top_edges = summary_edges.query(f"probability >= {_MIN_PROBABILITY} and parent != child").head(
        _MAX_PRINTED_ROWS
    )
    if top_edges.empty:
        return f"No edge between variables has a probability of {_MIN_PROBABILITY} or more."
    return top_edges.to_string(float_format="{:.2f}".format, sparsify=False)
