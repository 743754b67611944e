"""Results as netCDF files."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from bnppl.results.metadata import (
    CUSTOM_FAMILIES_KEY,
    FORMAT_VERSION,
    METADATA_KEY,
    get_settings,
    record_of,
)
from bnppl.results.sparse_edges import (
    SparseEdgeTree,
    add_lazy_edge,
    drop_lazy_edge,
    has_sparse_edges,
)
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically
from bnppl.utils.validation import check_names

RESULT_FILE = "result.nc"


def save(idata: xr.DataTree, path: str | PathLike[str]) -> None:
    """Write a result as netCDF, atomically.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample`, `bootstrap` or `fit`.
    path : path
        The file to write. An existing file is replaced only once the new one is complete.
    """
    record_of(idata)
    # netCDF4 gets no path: on Windows it cannot open one with a non-ASCII directory, and it reports
    # a full disk only as "HDF error".
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            _strip_padding(drop_lazy_edge(idata).to_netcdf(engine="netcdf4"))
        )


def load(path: str | PathLike[str], *, families: Mapping[str, Any] | None = None) -> xr.DataTree:
    """Read a result that `save` or `to_netcdf` wrote. Nothing in the file is run or unpickled.

    Parameters
    ----------
    path : path
        The netCDF file, or an output directory that contains it as `result.nc`.
    families : dict, optional
        `{node: Family or Submodel}` for custom families, whose code is not saved. Only calls that
        rebuild the model need them; summaries and plots do not.

    Returns
    -------
    xarray.DataTree
        The result, in memory. The file is closed again.
    """
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        file /= RESULT_FILE
    if not file.is_file():
        raise InputError(f"There is no file {str(file)!r}. Check the name and the directory.")
    try:
        content = memoryview(file.read_bytes())  # netCDF4 gets no path, as in `save`
        with xr.open_datatree(content, engine="netcdf4", decode_times=False) as opened:
            _check_format(opened, path)
            tree = opened.load()
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot read {str(path)!r}: it is not a netCDF file, or it is corrupt or truncated "
            f"({error}). Pass a result that bnppl saved; for a table of data, use bn.read."
        ) from error
    if "posterior" in tree.children and has_sparse_edges(tree["posterior"].dataset):
        posterior = add_lazy_edge(tree["posterior"].to_dataset())
        tree = SparseEdgeTree.from_dict(tree.to_dict() | {"/posterior": posterior})
    if families:
        check_names(families, get_settings(tree).get("families", ()), where="families", kind="node")
        tree.encoding[CUSTOM_FAMILIES_KEY] = dict(families)
    return tree


def _strip_padding(image: memoryview) -> memoryview:
    """Cut an in-memory HDF5 file at the end-of-file address in its version 2 superblock."""
    return image[: int.from_bytes(image[28:36], "little")] if image[8] == 2 else image


def _check_format(tree: xr.DataTree, path: str | PathLike[str]) -> None:
    try:
        format_version = int(json.loads(tree.attrs[METADATA_KEY])["format_version"])
    except KeyError, TypeError, ValueError:
        raise InputError(
            f"{str(path)!r} is a netCDF file, but not a bnppl result. "
            "Open it with xarray.open_datatree instead."
        ) from None
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format {format_version}, but this version of bnppl reads formats "
            f"up to {FORMAT_VERSION}. Upgrade bnppl."
        )
