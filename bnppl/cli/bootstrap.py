"""`bnppl bootstrap`: the bootstrap support of a DAG's edges."""

import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter
lazy import networkx as nx

from bnppl.cli import flags
from bnppl.cli.options import DEFAULT_OPTIONS, OPTION_NAMES, ModelOptions, get_command_settings
from bnppl.cli.output import OutputDirectory, check_directory, print_text
from bnppl.cli.runs import choose_dag, open_source, parse_figure_formats, resolve_seed, write_run
from bnppl.utils.errors import ConvergenceWarning
lazy from bnppl.graphs.formula import parse_edges
lazy from bnppl.plots.support import plot_support
lazy from bnppl.resampling.bootstrap import bootstrap as bootstrap_dags
lazy from bnppl.results.metadata import record_of
lazy from bnppl.results.storage import RESULT_FILE
lazy from bnppl.results.summaries import check_threshold, edge_summary

_RUN_GROUP = Parameter(group=Group("The run", sort_key=1), negative=())
_FLAGS = (*OPTION_NAMES, "replicates", "kind", "leave_out", "method")


def run_bootstrap(
    source: Annotated[Path | None, _RUN_GROUP] = None,
    /,
    *,
    example: Annotated[bool, _RUN_GROUP] = False,
    dag: Annotated[list[str] | None, _RUN_GROUP, Parameter(json_list=False)] = None,
    replicates: Annotated[int | None, _RUN_GROUP] = None,
    kind: Annotated[Literal["parametric", "nonparametric", "leave_out"] | None, _RUN_GROUP] = None,
    leave_out: Annotated[int | None, _RUN_GROUP] = None,
    method: Annotated[str | None, _RUN_GROUP] = None,
    threshold: Annotated[float | None, _RUN_GROUP] = None,
    checkpoint: Annotated[Path | None, _RUN_GROUP] = None,
    output: Annotated[Path, _RUN_GROUP, Parameter(alias="-o")] = Path("bnppl-bootstrap"),
    overwrite: Annotated[bool, _RUN_GROUP] = False,
    pictures: Annotated[str, _RUN_GROUP] = "png,svg",
    seed: Annotated[int | None, _RUN_GROUP, Parameter(alias="--random-seed")] = None,
    options: ModelOptions = DEFAULT_OPTIONS,
) -> None:
    """Search bootstrap replicates of the data, and report the support of each edge of a DAG.

    Parameters
    ----------
    source
        A data file, or a saved result (its .nc file or directory), which includes its model.
    example
        Use the bundled herd study, grouped by farm, instead of a file.
    dag
        Edges in quotes: 'a->b,b->c', or abn's '~b|a + c|b'. By default, the consensus of saved
        DAGs, the DAG of a saved fit, or the best DAG for a data file.
    replicates
        The default is 1,000.
    kind
        Simulate from the DAG (the default), resample rows or groups, or leave some out.
    leave_out
        How many rows or groups to leave out. By default, a tenth.
    method
        The search method: auto, exact, hill_climb, tabu or anneal.
    threshold
        The minimum support for an edge to be retained. The default is 0.5.
    checkpoint
        A file that stores completed replicates. The same command resumes from it.
    output
        The output directory for the result, the support tables and the plot.
    overwrite
        Replace an earlier run's files in the output directory.
    pictures
        The figure formats: any of png, svg and pdf, or none.
    seed
        The random seed. By default one is generated, and printed or stored in the checkpoint.
    """
    formats = parse_figure_formats(pictures)
    file_names = [RESULT_FILE, "support.csv", "arcs.csv", "summary.txt"]
    file_names += [f"support.{extension}" for extension in formats]
    check_directory(output_directory := OutputDirectory(output, "bootstrap", file_names, overwrite))
    arguments = {"replicates": replicates, "kind": kind, "leave_out": leave_out, "method": method}
    settings = get_command_settings(
        options, "bootstrap", seed=seed, dag=dag, threshold=threshold, **arguments
    )
    check_threshold(min_support := settings.pop("threshold", 0.5))
    seed = settings.pop("seed", None)
    if checkpoint is None or seed is not None:
        seed = resolve_seed(seed)

    with flags.render_errors(_FLAGS):
        model, saved_result = open_source(source, options, example)
        print_text(model_text := flags.render_message(str(model), _FLAGS))
        # A constant search seed, so that a resumed run selects the same DAG among ties.
        selected_dag, dag_origin = choose_dag(settings.pop("dag", None), model, saved_result, 0)
        edges = parse_edges(selected_dag, model.nodes, where="--dag")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            idata = bootstrap_dags(
                model, edges, checkpoint=checkpoint, random_seed=seed, **settings
            )
    summary = edge_summary(idata)
    support = summary[["probability", "link_probability"]].reindex(edges, fill_value=0.0)
    support = support.set_axis(["support", "either_way"], axis="columns")
    support = support.sort_values("support", ascending=False, kind="stable")
    support["kept"] = support["support"].round(12) >= min_support
    run_metadata = record_of(idata)["run"]
    table = (
        support.to_string(float_format="{:.2f}".format, sparsify=False) if edges else "No edges."
    )
    convergence_text = ("" if run_metadata["converged"] else "WARNING: ") + run_metadata["message"]
    seed_text = f", --seed {idata.attrs['random_seed']}" if "random_seed" in idata.attrs else ""
    title = f"Support for {dag_origin} ({run_metadata['kind']}{seed_text}):"
    print_text(result_text := f"\n{title}\n{table}\n\n{convergence_text}")

    plots = (
        {"support": lambda: plot_support(nx.DiGraph(edges), idata, min_support)} if edges else {}
    )
    tables = {"support.csv": support, "arcs.csv": summary}
    write_run(output_directory, idata, f"{model_text}\n{result_text}", tables, plots, formats)
