"""`bnppl fit`: from a data file or a saved result to a table of effects."""

import warnings
from pathlib import Path
from typing import Annotated, Literal, cast

from cyclopts import Group, Parameter
lazy import pandas as pd
lazy import xarray as xr

from bnppl.cli import flags
from bnppl.cli.options import (
    DEFAULT_OPTIONS,
    OPTION_NAMES,
    ModelOptions,
    get_command_settings,
)
from bnppl.cli.output import OutputDirectory, check_directory, print_text
from bnppl.cli.runs import choose_dag, open_source, parse_figure_formats, resolve_seed, write_run
from bnppl.utils.errors import ConvergenceWarning
lazy from bnppl.inference import fitting
lazy from bnppl.plots.forest import plot_forest
lazy from bnppl.posterior.contrasts import shorten_label
lazy from bnppl.posterior.effects import effects
lazy from bnppl.results.metadata import MESSAGE_KEY, record_of
lazy from bnppl.results.storage import RESULT_FILE
lazy from bnppl.utils.intervals import format_interval

_RUN_GROUP = Parameter(group=Group("The run", sort_key=1), negative=())
_FLAGS = (*OPTION_NAMES, "draws", "chains", "method", "target_accept")


def run_fit(
    source: Annotated[Path | None, _RUN_GROUP] = None,
    /,
    *,
    example: Annotated[bool, _RUN_GROUP] = False,
    dag: Annotated[list[str] | None, _RUN_GROUP, Parameter(json_list=False)] = None,
    output: Annotated[Path, _RUN_GROUP, Parameter(alias="-o")] = Path("bnppl-fit"),
    overwrite: Annotated[bool, _RUN_GROUP] = False,
    pictures: Annotated[str, _RUN_GROUP] = "png,svg",
    seed: Annotated[int | None, _RUN_GROUP, Parameter(alias="--random-seed")] = None,
    method: Annotated[Literal["nuts", "laplace"] | None, _RUN_GROUP] = None,
    draws: Annotated[int | None, _RUN_GROUP] = None,
    chains: Annotated[int | None, _RUN_GROUP] = None,
    target_accept: Annotated[float | None, _RUN_GROUP] = None,
    options: ModelOptions = DEFAULT_OPTIONS,
) -> None:
    """Fit the parameters of one DAG, and report odds ratios, rate ratios and differences.

    Parameters
    ----------
    source
        A data file, or a saved result (its .nc file or directory), which includes its model.
    example
        Use the bundled herd study, grouped by farm, instead of a file.
    dag
        Edges in quotes: 'a->b,b->c', or abn's '~b|a + c|b'. By default, the consensus of saved
        DAGs, the DAG of a saved fit, or the best DAG for a data file.
    output
        The output directory for the fit, the table of effects and the forest plot.
    overwrite
        Replace an earlier run's files in the output directory.
    pictures
        The figure formats: any of png, svg and pdf, or none.
    seed
        The random seed. By default one is generated and printed.
    method
        nuts (the default), or laplace for a fast approximation.
    draws
        The number of draws per chain. The default is 1,000.
    chains
        The default is 4.
    target_accept
        NUTS's acceptance rate. Raise it towards 1 if there are divergences.
    """
    formats = parse_figure_formats(pictures)
    file_names = [
        RESULT_FILE,
        "effects.csv",
        "summary.txt",
        *(f"forest.{extension}" for extension in formats),
    ]
    check_directory(output_directory := OutputDirectory(output, "fit", file_names, overwrite))
    arguments = {"method": method, "draws": draws, "chains": chains, "target_accept": target_accept}
    settings = get_command_settings(options, "fit", seed=seed, dag=dag, **arguments)
    seed = resolve_seed(settings.pop("seed", None))

    with flags.render_errors(_FLAGS):
        model, saved_result = open_source(source, options, example)
        print_text(model_text := flags.render_message(str(model), _FLAGS))
        edges, dag_origin = choose_dag(settings.pop("dag", None), model, saved_result, seed)
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("ignore", ConvergenceWarning)  # the run summary states it
            idata = fitting.fit(model, edges, random_seed=seed, **settings)
    table = effects(idata)
    sections = [_format_effects(table), _format_run_summary(idata, dag_origin, seed)]
    sections += [cast(Warning, warning.message).args[0] for warning in caught_warnings]
    print_text(result_text := "\n" + "\n\n".join(sections))

    plots = {"forest": lambda: plot_forest(table)}
    write_run(
        output_directory,
        idata,
        f"{model_text}\n{result_text}",
        {"effects.csv": table},
        plots,
        formats,
    )


def _format_effects(table: pd.DataFrame) -> str:
    if table.empty:
        return "The DAG has no edges."
    rows = [
        (
            f"{row.child} ({row.event})" if row.event else row.child,
            f"{shorten_label(row.term, row.comparison)}, {row.comparison}"
            if row.comparison
            else row.term,
            row.measure,
            format_interval(row.estimate, row.lower, row.upper),
        )
        for _, row in table.reset_index().iterrows()
    ]
    rows.insert(0, ("Child", "Term", "Measure", "Estimate (95% interval)"))
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def _format_run_summary(idata: xr.DataTree, dag_origin: str, seed: int) -> str:
    run_metadata, sizes = record_of(idata)["run"], idata["posterior"].sizes
    text = (
        f"Fitted {dag_origin} ({len(run_metadata['arcs'])} edges) with {sizes['chain']} x "
        f"{sizes['draw']:,} "
        f"draws ({run_metadata['method']}, --seed {seed}). The intervals are conditional on that "
        "DAG."
    )
    if terms := idata.attrs["terms"]:
        text += f"\nTerms beyond the linear ones: {terms}."
    if run_metadata["converged"]:
        return text
    return f"{text}\nWARNING: {flags.render_message(idata.encoding[MESSAGE_KEY], _FLAGS)}"
