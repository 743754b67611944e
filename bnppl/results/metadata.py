"""The metadata of every result: its data, and one JSON attribute with its provenance."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.results.observed import decode_table, encode_table
from bnppl.utils.errors import InputError
from bnppl.utils.saved_settings import add_implied_settings
from bnppl.utils.typing import Seed
lazy from bnppl.families.registry import FAMILIES
lazy from bnppl.model import Model

METADATA_KEY = "bnppl"
FORMAT_VERSION = 2
CUSTOM_FAMILIES_KEY = "bnppl_families"
"""The key of a result's custom families in its `encoding`. Code is never written to a file."""
MESSAGE_KEY = "bnppl_message"
"""The key of the run's `Message` in a new result's `encoding`. The JSON has only its text."""

_SOURCES = {"dags": "bn.sample or bn.bootstrap", "fit": "bn.fit"}


def attach_metadata(
    tree: xr.DataTree,
    model: Model | None,
    *,
    kind: str,
    run: Mapping[str, object],
    random_seed: Seed = None,
) -> xr.DataTree:
    """Add the model's data as `observed_data` and the JSON attribute to `tree`, and return it.

    `kind` is the result type, such as "dags" or "fit". `run` is any JSON-serializable mapping.
    An integer `random_seed` is stored as `attrs["random_seed"]`; a generator is not recorded.
    """
    columns, learned = None, model and model.spec.network_score.learned
    if model is not None:
        tree["observed_data"], columns = encode_table(model.data, model.families)
        tree.encoding[CUSTOM_FAMILIES_KEY] = {
            node: family
            for node, family in model.families.items()
            if FAMILIES.get(family.name) is not family
        }
    metadata = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "settings": None if model is None else model.settings(),
        "learned_priors": asdict(learned) if learned else None,
        "run": dict(run),
        "columns": columns,
        "versions": _get_versions(),
    }
    tree.attrs[METADATA_KEY] = json.dumps(metadata, default=_serialize_numpy)
    tree.encoding[MESSAGE_KEY] = run.get("message", "")
    if isinstance(random_seed, int | np.integer):
        # Store as text, since netCDF integers are limited to 64 bits.
        tree.attrs["random_seed"] = str(int(random_seed))
    return tree


def record_of(idata: xr.DataTree, kind: str | None = None) -> dict[str, Any]:
    """Read the JSON attribute, and check that the result is of this `kind`, if one is given."""
    source = _SOURCES.get(kind or "", "bnppl")
    if not isinstance(idata, xr.DataTree) or METADATA_KEY not in idata.attrs:
        hint = " Open a saved result with bn.load." if isinstance(idata, str | Path) else ""
        raise InputError(
            f"Expected a complete result of {source}, but got a {type(idata).__name__}.{hint}"
        )
    metadata: dict[str, Any] = json.loads(idata.attrs[METADATA_KEY])
    if kind is not None and metadata["kind"] != kind:
        actual_source = _SOURCES.get(metadata["kind"], repr(metadata["kind"]))
        raise InputError(f"Expected a result of {source}, but this one comes from {actual_source}.")
    return metadata


def get_probability_label(idata: xr.DataTree) -> str:
    """Return the label for a proportion of draws: "support" for a bootstrap, else "probability"."""
    return "support" if record_of(idata)["run"].get("method") == "bootstrap" else "probability"


def get_settings(idata: xr.DataTree) -> dict[str, Any]:
    """Return the settings of a result's model, or {} if it came from a score table alone."""
    settings = record_of(idata)["settings"]
    return add_implied_settings(settings) if settings else {}


def data_of(idata: xr.DataTree) -> pd.DataFrame:
    """Return a result's data, with its original names, categories and missing values."""
    columns = record_of(idata)["columns"]
    if columns is None:
        raise InputError(
            "This result came from a bare score table, so it contains no data and no model. "
            "Sample from a bn.Model instead."
        )
    if "observed_data" not in idata.children:
        raise InputError("This result has no observed_data group. Pass the complete result.")
    return decode_table(idata["observed_data"].to_dataset(), columns)


def model_of(idata: xr.DataTree) -> Model:
    """Rebuild a result's model from its stored data and settings."""
    data = data_of(idata)
    return Model.from_settings(
        data, get_settings(idata), idata.encoding.get(CUSTOM_FAMILIES_KEY, {})
    )


@cache
def _get_versions() -> dict[str, str]:
    packages = ("bnppl", "numba", "numpy", "pandas", "pymc", "xarray")
    return {"python": python_version()} | {name: version(name) for name in packages}


def _serialize_numpy(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{value!r} is not JSON serializable")
