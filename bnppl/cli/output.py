"""Command output: atomic writes to the output directory, and spreadsheet-safe CSV files."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy import pandas as pd

from bnppl.utils.errors import InputError
from bnppl.utils.io import create_staging_directory

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL_CHARACTER = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f]")


@dataclass(frozen=True, slots=True)
class OutputDirectory:
    """The directory to which a command will write `file_names`.

    A hidden manifest lists the files that the command wrote. No other file is ever replaced.
    """

    path: Path
    command: str
    file_names: Collection[str]
    overwrite: bool = False

    @property
    def manifest(self) -> Path:
        """The path of the manifest."""
        return self.path / f".bnppl-{self.command}"


def check_directory(directory: OutputDirectory) -> None:
    """Raise if the directory is not writable or has conflicting files. Call before computing."""
    with _stage_output(directory):
        _check_conflicts(directory, directory.file_names)


@contextmanager
def write_directory(directory: OutputDirectory) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `directory` if the block succeeds."""
    with _stage_output(directory) as staging:
        yield staging
        names = sorted(file.name for file in staging.iterdir())
        _check_conflicts(directory, names)
        (staging / directory.manifest.name).write_text("\n".join(names) + "\n", encoding="utf-8")
        if not directory.path.exists():
            directory.path.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(directory.path)
            return
        # Remove stale files, so that the outputs of two runs are never mixed.
        for name in _list_previous_files(directory).difference(names):
            (directory.path / name).unlink()
        for name in (directory.manifest.name, *names):
            (staging / name).replace(directory.path / name)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table with its index. Formula-like text is prefixed with an apostrophe."""
    flat = table.reset_index()
    flat = flat.rename(columns=_escape_formula).apply(
        lambda column: (
            column if pd.api.types.is_numeric_dtype(column) else column.map(_escape_formula)
        )
    )
    text = flat.to_csv(index=False, float_format="%.6g")
    # Excel needs a byte-order mark to detect UTF-8. Omit it for ASCII, as other readers prefer.
    path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig", newline="")


def print_text(text: object = "") -> None:
    """Print and flush `text`, replacing the control characters that column names may contain."""
    print(_CONTROL_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", str(text)), flush=True)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def _list_previous_files(directory: OutputDirectory) -> set[str]:
    if not directory.manifest.is_file():
        return set()
    manifest_names = directory.manifest.read_text(encoding="utf-8", errors="replace").splitlines()
    return {
        file.name
        for file in directory.path.iterdir()
        if file.name in manifest_names and file.is_file()
    }


def _check_conflicts(directory: OutputDirectory, names: Collection[str]) -> None:
    previous_files = _list_previous_files(directory)
    for name in names:
        if name not in previous_files and (directory.path / name).exists(follow_symlinks=False):
            raise InputError(
                f"{str(directory.path / name)!r} exists, and bnppl {directory.command} did not "
                "write it. Move it, or choose another directory with --output."
            )
    if previous_files and not directory.overwrite:
        raise InputError(
            f"{str(directory.path)!r} already contains results. Choose another directory with "
            "--output, or replace them with --overwrite."
        )


@contextmanager
def _stage_output(directory: OutputDirectory) -> Iterator[Path]:
    """Yield an empty directory on the file system of `directory`, so that renames are atomic."""
    try:
        ancestors = directory.manifest.absolute().parents
        nearest = next(ancestor for ancestor in ancestors if ancestor.exists(follow_symlinks=False))
        with create_staging_directory(nearest, directory.manifest) as staging:
            yield staging
    except OSError as error:
        raise InputError(
            f"Cannot write to the directory {str(directory.path)!r}: {error.strerror or error}. "
            "Choose another with --output."
        ) from error
