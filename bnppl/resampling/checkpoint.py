"""The file from which an interrupted bootstrap resumes.

Each line is JSON. The first identifies the run, and each later line is a finished replicate.
The file is append-only, so an interrupted write can corrupt only the last line.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from bnppl.resampling.replicates import ReplicateResult
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically
from bnppl.utils.typing import Seed

_FORMAT = "bnppl checkpoint 1"
_MAX_HEADER_BYTES = 4096


def open_checkpoint(
    path: Path, digests: dict[str, str], entropy: int, seed: Seed, *, is_seeded: bool
) -> tuple[int, Seed, dict[int, ReplicateResult]]:
    """Create or read the file, and return the run's entropy, seed and finished replicates.

    `digests` maps the name of each input to its hash. An unseeded run adopts the file's seed.
    """
    with _report_os_errors(path):
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            with write_atomically(path) as temporary_path:
                integer_seed = int(seed) if isinstance(seed, int | np.integer) else None
                metadata = {"format": _FORMAT, "entropy": entropy, "seed": integer_seed}
                temporary_path.write_text(json.dumps(metadata | digests))
        with path.open("rb") as file:
            header = _parse_header(path, file.readline(_MAX_HEADER_BYTES), digests)
            if is_seeded and header["entropy"] != entropy:
                raise _build_mismatch_error(path, "random_seed")
            completed = {result.index: result for result in _parse_results(file)}
            return header["entropy"], seed if is_seeded else header.get("seed"), completed


def append_checkpoint(path: Path, results: Iterable[ReplicateResult]) -> None:
    # The newline comes first, to terminate a line that an interrupted write truncated.
    text = "".join(f"\n{json.dumps(astuple(r), separators=(',', ':'))}" for r in results)
    with _report_os_errors(path), path.open("ab") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _report_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot use {str(path)!r} as a checkpoint: {error.strerror}. Pass another path, or "
            "correct the cause and run again, which resumes from the saved replicates."
        ) from error


def _parse_header(path: Path, line: bytes, digests: dict[str, str]) -> dict[str, int]:
    header = None
    with suppress(ValueError):
        header = json.loads(line)
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise InputError(f"{str(path)!r} exists and is not a checkpoint. Pass another path.")
    for name, digest in digests.items():
        if header.get(name) != digest:
            raise _build_mismatch_error(path, name)
    return header


def _build_mismatch_error(path: Path, name: str) -> InputError:
    return InputError(
        f"The checkpoint {str(path)!r} belongs to a run with another {name}. "
        "Pass a new path, or delete this file to restart."
    )


def _parse_results(lines: Iterable[bytes]) -> Iterable[ReplicateResult]:
    for line in lines:
        with suppress(ValueError, TypeError):
            yield ReplicateResult(*json.loads(line))
