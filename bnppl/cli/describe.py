"""`bnppl describe`: a summary and validation of a data file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from bnppl.cli import flags
from bnppl.cli.options import (
    DEFAULT_OPTIONS,
    OPTION_NAMES,
    ModelOptions,
    get_command_settings,
    get_model_settings,
    make_model,
    read_table,
)
from bnppl.cli.output import print_text
lazy from bnppl.reporting import describe

_DATA_GROUP = Parameter(group=Group("The data", sort_key=1), negative=())


def run_describe(
    data: Annotated[Path | None, _DATA_GROUP] = None,
    /,
    *,
    example: Annotated[bool, _DATA_GROUP] = False,
    options: ModelOptions = DEFAULT_OPTIONS,
) -> None:
    """Show each column's family and missing values, every error with a hint, and the cost.

    Parameters
    ----------
    data
        A CSV, TSV, Excel, Parquet, Stata, SPSS, SAS or R file, with a row for each subject.
    example
        Use the bundled herd study, grouped by farm, instead of a file.
    """
    get_command_settings(options, "describe")
    with flags.render_errors(OPTION_NAMES):
        if data is None or example:
            result = describe.describe(make_model(data, options, use_example=example))
        else:
            table = read_table(data, options)
            result = describe.describe(table, **get_model_settings(options, table.columns))
    problems, warnings, notes = (
        tuple(flags.render_message(text, OPTION_NAMES) for text in texts)
        for texts in (result.problems, result.warnings, result.notes)
    )
    print_text(replace(result, problems=problems, warnings=warnings, notes=notes))
