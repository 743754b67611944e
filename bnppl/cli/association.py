"""`bnppl association`: links between the columns of an expression matrix."""

from inspect import signature
from pathlib import Path
from typing import Any, Literal

from bnppl.cli import genes
from bnppl.cli.output import print_text
from bnppl.cli.runs import resolve_seed
from bnppl.utils.errors import InputError
lazy from bnppl import association as methods

_FUNCTION_NAMES = frozendict(shrinkage="shrinkage_network", dependency="dependency_network")


def run_association(
    data: Path,
    /,
    *,
    method: Literal[
        "first-order",
        "coexpression",
        "differential",
        "shrinkage",
        "graphical-lasso",
        "dependency",
        "aracne",
    ] = "first-order",
    measure: Literal["pearson", "spearman", "mutual_information"] | None = None,
    fdr: float | None = None,
    permutations: int | None = None,
    seed: int | None = None,
    regulators: Path | None = None,
    lag: int | None = None,
    time: str | None = None,
    subject: str | None = None,
    condition: str | None = None,
    shrinkage: float | None = None,
    penalty: float | None = None,
    max_parents: int | None = None,
    interventions: str | None = None,
    tolerance: float | None = None,
    files: genes.FileOptions = genes.DEFAULT_FILE_OPTIONS,
) -> None:
    """Learn an association network: coexpression, partial correlations or ARACNe.

    Parameters
    ----------
    data
        A table of numbers, with a row for each sample and a column for each gene.
    method
        coexpression links all similar pairs, and differential those whose similarity differs by
        condition. The other methods keep only links that appear direct.
    measure
        The similarity measure. The default is spearman for first-order, and otherwise pearson.
    fdr
        The false discovery rate. The default is 0.05.
    permutations
        The number of permutations. By default, as many as the significance threshold needs.
    seed
        The random seed for the permutations. By default one is generated and printed.
    regulators
        For aracne and dependency: a file with a regulator's name on each line.
    lag
        For coexpression: compare each gene with the others this many rows later.
    time
        For coexpression: the column that orders the rows.
    subject
        For coexpression: the column that identifies each time series.
    condition
        For differential: the column with the two conditions.
    shrinkage
        For shrinkage: its intensity. By default it is estimated.
    penalty
        For graphical-lasso. By default, the penalty with the best extended BIC.
    max_parents
        For dependency: the maximum number of predictors per gene. The default is 10.
    interventions
        For dependency: the column that names the genes intervened on in each row.
    tolerance
        For aracne: the relative margin within which the weakest link of a triangle is retained.
    """
    options: dict[str, Any] = {
        name: value for name, value in locals().items() if name not in ("data", "method", "files")
    }
    function = getattr(methods, _FUNCTION_NAMES.get(method, method.replace("-", "_")))
    accepted_names = {name.removeprefix("random_") for name in signature(function).parameters}
    for name, value in options.items():
        if value is not None and name not in accepted_names:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to --method {method}. Remove it."
            )
    if method == "differential" and condition is None:
        raise InputError("--method differential compares two conditions. Pass --condition.")
    output_directory = genes.prepare_directory(files, "association", ["links.csv", "network.png"])
    table = genes.read_matrix(data, files)
    del options["seed"]
    options["regulators"] = genes.read_names(regulators)
    options["random_seed"] = resolve_seed(seed) if "seed" in accepted_names else None
    network = genes.call_method(function, table, **options)

    settings_text = ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in network.settings.items()
    )
    print_text(
        f"{len(network.links):,} links among {len(network.nodes):,} variables ({settings_text})"
    )
    genes.print_table(links := network.links.set_index(["source", "target"]))
    figures = genes.prepare_figure(len(links), lambda: network.graph)
    genes.write_results(output_directory, {"links.csv": links}, figures)
