"""`bnppl modules`: a module network from an expression matrix."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import pandas as pd

from bnppl.cli import genes
from bnppl.cli.output import print_text
from bnppl.cli.runs import resolve_seed
from bnppl.utils.validation import check_count
lazy from bnppl.data.io.read import read
lazy from bnppl.modules import confidence, enrichment, learn, summary
lazy from bnppl.plots.modules import plot_module


def run_modules(
    data: Path,
    /,
    *,
    regulators: Path | None = None,
    modules: int | None = None,
    annotations: Path | None = None,
    replicates: int | None = None,
    correlated: bool = True,
    standardise: bool = True,
    min_leaf: int | None = None,
    runs: int | None = None,
    pictures: bool = True,
    seed: Annotated[int | None, Parameter(alias="--random-seed")] = None,
    files: genes.FileOptions = genes.DEFAULT_FILE_OPTIONS,
) -> None:
    """Group genes into modules, and find the regulators of each.

    Parameters
    ----------
    data
        A table of numbers, with a row for each sample and a column for each gene.
    regulators
        A file with one candidate regulator per line. By default, all genes are candidates.
    modules
        The number of modules. By default it is selected by held-out likelihood.
    annotations
        A table of two columns, a gene and one of its terms, in which to test for enrichment.
    replicates
        The number of subsampled refits, from which confidence in the regulators is estimated.
    correlated
        Allow residual correlation among the genes of a module, given its tree.
    standardise
        Centre and scale each gene separately.
    min_leaf
        The minimum number of samples per leaf. The default is 5.
    runs
        The number of search restarts, of which the best is returned. The default is 2.
    pictures
        Plot each module's tree above its heat map.
    seed
        The random seed. By default one is generated and printed.
    """
    output_directory = genes.prepare_directory(
        files, "modules", ["assignment.csv", "modules.csv", "splits.csv"]
    )
    table, seed = genes.read_matrix(data, files), resolve_seed(seed)
    # Validate the post-processing arguments before the slow search.
    if replicates is not None:
        check_count(replicates, name="replicates")
    if (terms := None if annotations is None else read(annotations)) is not None:
        enrichment(pd.Series(0, table.columns), terms)
    network = genes.call_method(
        learn,
        table,
        regulators=genes.read_names(regulators),
        modules=modules,
        correlated=correlated,
        standardise=standardise,
        min_leaf=min_leaf,
        runs=runs,
        random_seed=seed,
    )
    module_table = summary(network)
    module_table["regulators"] = module_table["regulators"].str.join(", ")
    print_text(repr(network).strip("<>"))
    genes.print_table(module_table)
    tables = {
        "assignment.csv": network.assignment.to_frame(),
        "modules.csv": module_table,
        "splits.csv": network.splits.set_index("module"),
    }
    if network.selection is not None:
        tables["selection.csv"] = network.selection
    if replicates is not None:
        tables["confidence.csv"] = confidence(network, replicates, random_seed=seed)
    if terms is not None:
        tables["enrichment.csv"] = enrichment(network, terms).set_index("module")
    figures = {
        f"module-{module}.png": partial(plot_module, network, module) for module in network.modules
    }
    genes.write_results(output_directory, tables, figures if pictures else {})
