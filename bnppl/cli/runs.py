"""Helpers for the commands that use a model: input source, DAG selection and output."""

import secrets
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy import matplotlib.pyplot as plt
lazy import pandas as pd
lazy import xarray as xr

from bnppl.cli.options import OPTION_NAMES, ModelOptions, make_model
from bnppl.cli.output import OutputDirectory, print_text, write_csv, write_directory
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_count, check_names
lazy from bnppl.graphs.formula import Edges
lazy from bnppl.inference.structure_learning import search
lazy from bnppl.model import Model
lazy from bnppl.results.metadata import model_of, record_of
lazy from bnppl.results.storage import RESULT_FILE, load, save
lazy from bnppl.results.summaries import consensus

_DPI = 200
_MAX_PIXELS = 3600


def open_source(
    source: Path | None, options: ModelOptions, example: bool
) -> tuple[Model, xr.DataTree | None]:
    if example or source is None or not (source.is_dir() or source.suffix.lower() == ".nc"):
        return make_model(source, options, use_example=example), None
    for name, value in (vars(options) | vars(options.read_options)).items():
        if value is not None and name in OPTION_NAMES:
            raise InputError(
                t"A saved result includes its model, so {Option(name)} has no use. Remove it, "
                t"or pass the data file."
            )
    saved_result = load(source)
    return model_of(saved_result), saved_result


def choose_dag(
    dag: str | list[str] | None, model: Model, saved_result: xr.DataTree | None, seed: int
) -> tuple[Edges, str]:
    if dag is not None:
        return dag, "the given DAG"
    if saved_result is None:
        return search(model, random_seed=seed), "the best DAG"
    if (metadata := record_of(saved_result))["kind"] == "fit":
        return [tuple(edge) for edge in metadata["run"]["arcs"]], "the saved fit's DAG"
    return consensus(saved_result), "the consensus DAG"


def resolve_seed(seed: int | None) -> int:
    """Validate `seed`, or generate one and print it so that the run can be reproduced."""
    if seed is None:
        print_text(f"Seed: {(seed := secrets.randbelow(10**6))}")
    return check_count(seed, name="seed", minimum=0)


def parse_figure_formats(text: str) -> list[str]:
    formats = [] if text == "none" else list(dict.fromkeys(text.split(",")))
    check_names(formats, ("png", "svg", "pdf"), where="--pictures", kind="format")
    return formats


def write_run(
    output_directory: OutputDirectory,
    idata: xr.DataTree,
    text: str,
    tables: Mapping[str, pd.DataFrame],
    plots: Mapping[str, Callable[[], Any]],
    formats: Collection[str],
    pages: Mapping[str, Callable[[Path], object]] = frozendict(),
) -> None:
    """Write a result, its summary text, its tables and its plots atomically."""
    with write_directory(output_directory) as staging_directory:
        save(idata, staging_directory / RESULT_FILE)
        (staging_directory / "summary.txt").write_text(f"{text}\n", encoding="utf-8")
        for name, table in tables.items():
            write_csv(table, staging_directory / name)
        for name, write in pages.items():
            write(staging_directory / name)
        with warnings.catch_warnings(record=True) as caught_warnings:
            for name, plot in plots.items() if formats else ():
                matplotlib.use("agg")
                try:
                    figure = plot()
                except InputError as error:
                    print_text(f"No {name} plot: {error}")
                    continue
                dpi = min(_DPI, _MAX_PIXELS / max(figure.get_size_inches()))
                for extension in formats:
                    figure.savefig(staging_directory / f"{name}.{extension}", dpi=dpi)
                plt.close(figure)
        written_names = [
            name for name in output_directory.file_names if (staging_directory / name).exists()
        ]
    # Print only the first warning: a font emits one for each missing glyph.
    for warning in caught_warnings[:1]:
        print_text(f"Check the figures: {warning.message}")
    print_text(f"Wrote to {output_directory.path}: {', '.join(written_names)}")
