"""Time one row in a new process."""

import logging
import resource
import time
import warnings
from contextlib import suppress

from tests.benchmarks.calls.cases import CASES, PeerComparison
from tests.benchmarks.calls.rows import register_all_cases
from tests.benchmarks.timing import measure_seconds

_TIME_BUDGET_SECONDS, _FAST_JOB_SECONDS, _MAX_REPEATS = 1.0, 0.2, 5


def measure_case(name):
    register_all_cases()
    small = CASES[name](1)
    row = {
        "first": measure_seconds(_get_bnppl_job(small)),
        "warm": _measure_min_time(_get_bnppl_job(small)),
    }
    large = CASES[name](10)
    if row["warm"] < _FAST_JOB_SECONDS:
        _get_bnppl_job(large)()  # a PyMC submodel is compiled for each table
    row["tenfold"] = _measure_min_time(_get_bnppl_job(large))
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    row["GB"] = max(resource.getrusage(who).ru_maxrss for who in processes) / 1e6
    if isinstance(small, PeerComparison):
        logging.disable()
        # Peer libraries are not dependencies, so they may be absent.
        with suppress(ModuleNotFoundError), warnings.catch_warnings(action="ignore"):
            small.peer_job()
            ratios = [
                _measure_min_time(comparison.peer_job) / row[column]
                for comparison, column in [(small, "warm"), (large, "tenfold")]
                if isinstance(comparison, PeerComparison)
            ]
            row["peer"] = f"{small.peer}: " + ", ".join(f"{ratio:.1f}" for ratio in ratios)
    return row


def _get_bnppl_job(job):
    return job.job if isinstance(job, PeerComparison) else job


def _measure_min_time(job):
    deadline, times = time.perf_counter() + _TIME_BUDGET_SECONDS, [measure_seconds(job)]
    while len(times) < _MAX_REPEATS and time.perf_counter() < deadline:
        times.append(measure_seconds(job))
    return min(times)
