"""`bnppl report`: an HTML report from a saved result."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bnppl.cli import flags
from bnppl.cli.output import print_text
from bnppl.utils.errors import InputError
lazy from bnppl.reporting import page
lazy from bnppl.results.storage import load


def run_report(
    result: Path = Path("bnppl-results"),
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")] = Path("report.html"),
    overwrite: Annotated[bool, Parameter(negative=())] = False,
    title: str | None = None,
    threshold: float | None = None,
) -> None:
    """Write a saved result as one HTML page, which works offline.

    Parameters
    ----------
    result
        A .nc file, or the output directory of learn, fit, bootstrap or dynamic.
    output
        The page to write.
    overwrite
        Replace that page if it exists.
    title
        The page's heading.
    threshold
        The initial value of the threshold slider. The default is 0.5.
    """
    if output.is_file() and not overwrite:
        raise InputError(
            f"{str(output)!r} exists. Choose another file with --output, or replace it with "
            "--overwrite."
        )
    with flags.render_errors(["threshold"]):
        page.report(load(result), output, title=title, threshold=threshold)
    print_text(f"Wrote {output}")
