"""Every pair of features, through every call.

`python -m tests.benchmarks.crossed` runs the full design, prints each failure, and exits nonzero
if there is one. Arguments such as `10:20` or `7` select cases by index.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import pytest

from tests.benchmarks.timing import print_timing
from tests.crossed_cases import build_pairwise_design
from tests.crossed_steps import CaseRun, list_steps, raise_on_warnings

# Later steps depend on the results of these.
_PREREQUISITE_STEPS = ("check_model", "check_sample", "check_fit", "check_save_and_load")


def collect_failures(case, seconds):
    """Run a case's steps, and add the processor time of each to `seconds`."""
    with tempfile.TemporaryDirectory() as directory, raise_on_warnings():
        run = CaseRun(case, Path(directory))
        for step in list_steps(case):
            start = time.process_time()
            try:
                step(run)
            except (Exception, pytest.fail.Exception) as error:  # noqa: BLE001
                lines = traceback.format_exception(error, limit=-3, chain=False)
                yield f"  {step.__name__}: {''.join(lines)}"
                if step.__name__ in _PREREQUISITE_STEPS:
                    return
            finally:
                seconds[step.__name__] += time.process_time() - start


def run_cases(spans=()):
    """Run every case, or those of spans such as `96` and `10:20`."""
    cases = [*part for part in build_pairwise_design()]
    spans = [list(map(int, span.split(":"))) for span in spans] or [[0, len(cases)]]
    seconds, failed_count = Counter(), 0
    for index in [*(range(*span) if span[1:] else span) for span in spans]:
        before = seconds.total()
        failures = list(collect_failures(cases[index], seconds))
        failed_count += bool(failures)
        print_timing(
            f"{index} {cases[index]}", seconds.total() - before, note="FAILED" * bool(failures)
        )
        print(*failures, sep="", end="", flush=True)
    for step, elapsed in seconds.items():
        print_timing(f"{step}, processor time", elapsed)
    sys.exit(f"{failed_count} cases failed." if failed_count else 0)


PARTS = (run_cases,)

if __name__ == "__main__":
    run_cases([span for span in sys.argv[1:] if span != "run_cases"])
