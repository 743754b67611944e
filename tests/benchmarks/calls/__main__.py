"""Print the table, in Markdown."""

import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from tests.benchmarks.calls.cases import CALL_PATTERN, CASES, SCRATCH_VARIABLE
from tests.benchmarks.calls.measure import measure_case
from tests.benchmarks.calls.rows import register_all_cases

HEADER = """\
| Call | First | Warm | Tenfold | GB | Peer's time over ours: warm, tenfold |
|---|--:|--:|--:|--:|---|"""


def print_table(filters):
    register_all_cases()
    print(HEADER, flush=True)
    failed = []
    for name in CASES:
        if not filters or any(substring in name for substring in filters):
            try:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    row = pool.submit(measure_case, name).result()
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                failed.append(name)
                continue
            times = [
                np.format_float_positional(row[column], 2, fractional=False, trim="-")
                for column in ("first", "warm", "tenfold")
            ]
            cells = (
                CALL_PATTERN.sub(r"`\g<0>`", name),
                *times,
                f"{row['GB']:.1f}",
                row.get("peer", ""),
            )
            print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(f"These rows failed: {failed}" if failed else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        os.environ.setdefault(SCRATCH_VARIABLE, scratch_directory)
        print_table(sys.argv[1:])
