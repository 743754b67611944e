"""Atomic file writes."""

import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fsencode
from pathlib import Path

from bnppl.utils.errors import InputError


@contextmanager
def write_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: it is a directory. Pass a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {str(target)!r}: its directory does not exist. Create it.")
    with create_staging_directory(target.parent, target) as directory:
        temporary_path = directory / target.name
        yield temporary_path
        temporary_path.replace(target)


@contextmanager
def create_staging_directory(parent: Path, target: Path) -> Iterator[Path]:
    """Yield an empty directory in `parent`, in which to write what will become `target`.

    It may hold a copy of the data. So it is not hidden, and on exit it is removed together with
    those that killed processes left for the same `target`.
    """
    relative_target = target.absolute().relative_to(parent.absolute())
    prefix = f"bnppl-partial-{zlib.crc32(fsencode(relative_target)):08x}-"
    directory = parent / f"{prefix}{secrets.token_hex(4)}"
    try:
        # Not `tempfile`: on Windows, files moved out of its directories keep an owner-only ACL.
        directory.mkdir()
        yield directory
    finally:
        for path in parent.glob(f"{prefix}*"):
            shutil.rmtree(path, ignore_errors=True)
