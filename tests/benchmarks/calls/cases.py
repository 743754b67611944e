"""Registration of benchmark cases, one for each row of the table."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

CASES = {}
CALL_PATTERN = re.compile(r"bnppl [a-z]+|\w+(\.\w+)+")  # a command or function in a row's name
SCRATCH_VARIABLE = (
    "BNPPL_BENCHMARK_SCRATCH"  # environment variable: the temporary directory of one run
)


@dataclass(frozen=True)
class PeerComparison:
    """A bnppl job, and the same job in the `peer` library."""

    job: Callable
    peer: str
    peer_job: Callable


def register_case(name):
    """Register a function from the scale, 1 or 10, to a job (a callable) or a `PeerComparison`.

    Only the job is timed. A name starts with the public name, as in `bn.fit, by NUTS`.
    """

    def register_setup(setup):
        assert name not in CASES, name
        CASES[name] = setup
        return setup

    return register_setup


def get_scratch_path(name):
    return Path(os.environ[SCRATCH_VARIABLE]) / name


def cache_on_disk(factory):
    """Build an input once, in a subprocess, so that it affects neither warm-up nor peak memory."""

    @wraps(factory)
    def load_cached(*arguments):
        path = get_scratch_path(
            "-".join(map(str, [factory.__module__, factory.__name__, *arguments]))
        )
        if not path.exists():
            with ProcessPoolExecutor(1) as pool:
                path.write_bytes(pool.submit(_serialize_result, load_cached, arguments).result())
        return pickle.loads(path.read_bytes())

    return load_cached


def _serialize_result(load_cached, arguments):
    return pickle.dumps(load_cached.__wrapped__(*arguments))


def make_command_job(*arguments):
    """Return a job that runs `bnppl` in an empty directory, with an initially empty JIT cache."""
    cache_directory = get_scratch_path(f"compiled-{os.getpid()}")

    def run_command():
        subprocess.run(
            [sys.executable, "-m", "bnppl", *map(str, arguments)],
            cwd=tempfile.mkdtemp(dir=get_scratch_path("")),
            env=os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    return run_command
