"""Common benchmark utilities: timing, the baseline, and the format of a printed row."""

import importlib.util
import resource
import sys
import time
from functools import cache

from tests.shared_data import get_shared_path


def measure_min_seconds(job, repeats=3):
    """Return the minimum wall time of `repeats` runs, after one warm-up run."""
    job()
    return min(measure_seconds(job) for _ in range(repeats))


def measure_seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


@cache
def load_baseline():
    """Load the NumPy baseline, which is about as fast as abn."""
    spec = importlib.util.spec_from_file_location("baseline", get_shared_path("baseline.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def print_timing(label, elapsed, peer_seconds=None, note=""):
    """Print one row: `elapsed` seconds and, if given, `peer_seconds` and their ratio."""
    comparison = (
        f"{peer_seconds:9.3f} s {peer_seconds / elapsed:7.1f}x" if peer_seconds else " " * 20
    )
    print(f"{label:<58} {elapsed:9.4f} s {comparison}  {note}", flush=True)


def run_parts(parts):
    """Run the parts named on the command line, or all, and print the peak memory."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"(peak memory {peak:.2f} GB)", flush=True)
