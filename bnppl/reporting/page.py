"""Rendering of the report page."""

import base64
import hashlib
import json
from importlib.resources import files
from os import PathLike
from pathlib import Path

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from bnppl.plots.edge_style import SIGN_COLOURS
from bnppl.reporting.links import build_link_graph, build_links, compute_edge_effects
from bnppl.reporting.methods import format_methods
from bnppl.reporting.svg import build_svg_figure
from bnppl.reporting.variables import format_family_name, summarize_data
from bnppl.results.metadata import get_probability_label, get_settings, record_of
from bnppl.results.summaries import check_threshold, list_between_group_pairs
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically

_MAX_SETTING_LENGTH = 4000


def report(
    idata: xr.DataTree,
    path: str | PathLike[str] = "report.html",
    *,
    title: str | None = None,
    threshold: float | None = None,
) -> Path:
    """Write a result as one HTML page, which works offline and contains no row of the data.

    It has the network with a slider, each edge's effect, a sortable table, convergence checks,
    a summary of the data, and a paragraph on methods.

    Parameters
    ----------
    idata : InferenceData
        From `sample`, `bootstrap` or `fit`.
    path : path
        A file ending in `.html`. An existing file is replaced atomically.
    title : str, optional
    threshold : float, optional
        The initial value of the slider, to two decimals. The default is 0.5.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import bnppl as bn
    >>> idata = bn.sample(bn.Model(bn.example()[["age", "pneumonia", "cough"]]), 100)
    >>> bn.report(idata, getfixture("tmp_path") / "pigs.html", title="Finishing pigs").name
    'pigs.html'
    """
    if record_of(idata)["kind"] == "fit" and threshold is not None:
        raise InputError("threshold applies to DAG draws, and a fit has one DAG. Omit it.")
    check_threshold(threshold := 0.5 if threshold is None else threshold)
    threshold = min(round(float(threshold), 2), 0.99)  # the slider's steps
    output_path = Path(path).expanduser()
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write a report to {str(path)!r}. Pass a path ending in .html.")
    try:
        with write_atomically(output_path) as temporary_path:
            text = _render_page(idata, title or "Bayesian network report", threshold)
            temporary_path.write_text(text, "utf-8", errors="replace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
    return output_path


def _render_page(idata: xr.DataTree, title: str, threshold: float) -> str:
    metadata, settings = record_of(idata), get_settings(idata)
    graph, cutoff = build_link_graph(idata, threshold)
    edge_effects, effects_error = compute_edge_effects(idata, graph)
    links, data = build_links(graph, edge_effects), summarize_data(idata)
    script = (files(__package__) / "templates/page.js").read_text("utf-8")
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "probability": "{:.2f}".format,
        "family": format_family_name,
        "thousands": "{:,}".format,
    }
    return environment.get_template("page.html").render(
        title=title,
        run=metadata["run"],
        source="fit" if metadata["kind"] == "fit" else metadata["run"]["method"],
        threshold=max(threshold, cutoff),
        cutoff=cutoff,
        quantity=get_probability_label(idata),
        node_index={node: index for index, node in enumerate(graph)},
        links=links,
        between_pairs=list_between_group_pairs(idata) if metadata["kind"] == "dags" else {},
        figure=build_svg_figure(graph, links, settings.get("tiers") or (), threshold),
        colours=SIGN_COLOURS,
        effects_error=effects_error,
        data=data,
        methods=format_methods(idata, data, has_effects=bool(edge_effects)),
        settings={name: _format_setting(value) for name, value in settings.items() if value},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _format_setting(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SETTING_LENGTH else f"{text[:_MAX_SETTING_LENGTH]}…"
