"""`bnppl perturbation`: networks from experiments that knock genes out or down."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter
lazy import pandas as pd

from bnppl.cli import flags
from bnppl.cli import genes as shared
from bnppl.cli.output import print_text
from bnppl.cli.runs import resolve_seed
from bnppl.utils.errors import InputError
lazy from bnppl import perturbation as methods

run_perturbation = App(name="perturbation", help="Learn networks from knock-outs and knock-downs.")


@run_perturbation.command(name="knockouts")
def run_knockouts(
    data: Path,
    /,
    *,
    target: str = "target",
    fdr: float = 0.05,
    files: shared.FileOptions = shared.DEFAULT_FILE_OPTIONS,
) -> None:
    """Find what each knocked-out gene changes, and which changes are direct.

    Parameters
    ----------
    data
        A row for each experiment, and a column for each gene.
    target
        The column that names each row's knocked-out gene, or none for the wild type.
    fdr
        The false discovery rate.
    """
    file_names = ["scores.csv", "effects.csv", "network.png"]
    output_directory, table = (
        shared.prepare_directory(files, "knockouts", file_names),
        shared.read_matrix(data, files),
    )
    graph = shared.call_method(methods.effect_graph, table, target, fdr=fdr)
    reduced = methods.transitive_reduction(graph)
    scores = methods.knockout_scores(table, target)
    effects = shared.tabulate_edges(graph)
    effects["direct_score"] = [scores.loc[edge] for edge in effects.index]
    effects["in_reduction"] = [reduced.has_edge(*edge) for edge in effects.index]
    effects = effects.sort_values("direct_score", ascending=False)
    print_text(
        f"{len(effects):,} effects, {len(reduced.edges):,} of them in the transitive reduction"
    )
    shared.print_table(effects)
    figures = shared.prepare_figure(len(reduced.edges), lambda: reduced)
    shared.write_results(output_directory, {"scores.csv": scores, "effects.csv": effects}, figures)


@run_perturbation.command(name="nested")
def run_nested(
    data: Path,
    /,
    *,
    genes: Annotated[list[str] | None, Parameter(negative=())] = None,
    false_positive: float | None = None,
    false_negative: float | None = None,
    method: Literal["auto", "exhaustive", "pairs", "triples", "greedy"] = "auto",
    files: shared.FileOptions = shared.DEFAULT_FILE_OPTIONS,
) -> None:
    """Order a pathway's genes by how the effects of their knock-downs are nested.

    Parameters
    ----------
    data
        0 or 1, with a row for each reporter and a column for each experiment, named after its gene.
    genes
        The genes whose columns to use, as in rel,key,tak. By default, all.
    false_positive
        The false positive rate of the effects. By default it is estimated.
    false_negative
        The false negative rate of the effects. By default it is estimated.
    method
        auto is exhaustive for up to 6 genes, and otherwise greedy.
    """
    output_directory = shared.prepare_directory(
        files, "nested", ["arcs.csv", "attachment.csv", "network.png"]
    )
    table = shared.read_matrix(data, files, **_deduplicate_header(data, files))
    graph = shared.call_method(
        methods.nested_effects,
        table,
        genes=genes and flags.parse_option("exclude", genes, table.columns),
        false_positive=false_positive,
        false_negative=false_negative,
        method=method,
    )
    print_text(
        "Log evidence {log_evidence:.3f}, with false positives {false_positive:.3f} and false "
        "negatives {false_negative:.3f}".format(**graph.graph)
    )
    reduced = methods.transitive_reduction(graph)
    edges = shared.tabulate_edges(graph)
    edges["in_reduction"] = [reduced.has_edge(*edge) for edge in edges.index]
    shared.print_table(edges)
    tables = {"arcs.csv": edges, "attachment.csv": graph.graph["attachment"]}
    shared.write_results(
        output_directory, tables, shared.prepare_figure(len(reduced.edges), lambda: reduced)
    )


def _deduplicate_header(data: Path, files: shared.FileOptions) -> dict[str, Any]:
    """Return `read` options with numbered column names if replicates duplicate a header name."""
    options = files.read_options
    if options.names is None and options.skip is None and data.is_file():
        with suppress(ValueError, csv.Error):
            table = pd.read_csv(
                data.absolute(),
                sep=options.sep,
                encoding=options.encoding,
                engine="python",
                nrows=0,
            )
            if any(
                name.removesuffix(".1") in table and name[-2:] == ".1" for name in table.columns
            ):
                names = ["" if name == "Unnamed: 0" else name for name in table.columns]
                return {"names": names, "skip": 1}
    return {}


@run_perturbation.command(name="interactions")
def run_interactions(
    data: Path,
    /,
    *,
    target: str = "target",
    phenotype: str | None = None,
    expected: Literal["multiplicative", "additive"] = "multiplicative",
    noise: float | None = None,
    files: shared.FileOptions = shared.DEFAULT_FILE_OPTIONS,
) -> None:
    """Compare each double mutant's phenotype with what its single mutants predict.

    Parameters
    ----------
    data
        A row for each replicate of the wild type, and of the single and double mutants.
    target
        The column that names each row's mutations, as in none, a and a+b.
    phenotype
        The measured column, if there are several.
    expected
        How independent mutations combine: fitness multiplies, and logs add.
    noise
        The standard deviation of one measurement. By default, pooled over the replicates.
    """
    output_directory = shared.prepare_directory(files, "interactions", ["interactions.csv"])
    options = {"phenotype": phenotype, "expected": expected, "noise": noise}
    result = shared.call_method(
        methods.genetic_interactions, shared.read_matrix(data, files), target, **options
    )
    shared.print_table(result[["interaction", "se", "q_value", "mode", "masks"]].fillna(""))
    shared.write_results(output_directory, {"interactions.csv": result})


@run_perturbation.command(name="epistasis")
def run_epistasis(
    data: Path,
    /,
    *,
    target: str = "target",
    files: shared.FileOptions = shared.DEFAULT_FILE_OPTIONS,
) -> None:
    """Find which single mutant each double mutant resembles, over a profile of phenotypes.

    Parameters
    ----------
    data
        A row for each replicate, and a column for each phenotype.
    target
        The column that names each row's mutations, as in none, a and a+b.
    """
    output_directory = shared.prepare_directory(files, "epistasis", ["epistasis.csv"])
    result = shared.call_method(methods.epistasis, shared.read_matrix(data, files), target)
    shared.print_table(result.fillna({"masks": ""}))
    shared.write_results(output_directory, {"epistasis.csv": result})


@run_perturbation.command(name="boolean")
def run_boolean(
    states: Path,
    following: Path | None = None,
    /,
    *,
    target: str | None = None,
    regulators: Path | None = None,
    max_inputs: int = 3,
    noise: float | None = None,
    seed: Annotated[int | None, Parameter(alias="--random-seed")] = None,
    files: shared.FileOptions = shared.DEFAULT_FILE_OPTIONS,
) -> None:
    """Infer a Boolean network, its attractors, and the experiment to do next.

    Parameters
    ----------
    states
        0 or 1, with a row for each observation and a column for each node.
    following
        The state one step after each row. Without it, the rows are steady states.
    target
        The column that names the nodes clamped in each row's experiment.
    regulators
        A file with one candidate input per line. By default, all nodes are candidates.
    max_inputs
        The maximum number of inputs per node.
    noise
        The proportion of erroneous values. By default it is estimated.
    seed
        The random seed. By default one is generated and printed.
    """
    file_names = ["rules.csv", "attractors.csv", "experiments.csv", "network.png"]
    output_directory, seed = (
        shared.prepare_directory(files, "boolean", file_names),
        resolve_seed(seed),
    )
    network = shared.call_method(
        methods.infer_boolean,
        *(shared.read_matrix(path, files) for path in (states, following) if path is not None),
        target=target,
        regulators=shared.read_names(regulators),
        max_inputs=max_inputs,
        noise=noise,
    )
    shared.print_table(network.summary)
    tables = {"rules.csv": network.summary}
    try:
        tables["attractors.csv"] = methods.attractors(network, random_seed=seed)
        ranking = methods.next_experiment(network, random_seed=seed).head(100)
    except InputError as error:  # still write the rules if an attractor's cycle is too long
        print_text(error)
    else:
        ranking["do"] = [
            ",".join(f"{node}={value}" for node, value in do.items()) for do in ranking["do"]
        ]
        tables["experiments.csv"] = ranking.set_index("do")
        print_text("Next experiment: {do} ({bits:.2f} bits)".format(**ranking.iloc[0]))
    graph = network.graph
    shared.write_results(
        output_directory, tables, shared.prepare_figure(len(graph.edges), lambda: graph)
    )
