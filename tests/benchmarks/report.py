"""The report, `bnppl learn`, and the study of the abn paper as the manual prints it."""

import os
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import bnppl as bn
from tests.benchmarks.timing import measure_min_seconds, measure_seconds, print_timing, run_parts
from tests.shared_data import get_shared_path, read_shared_csv
from tests.test_docs import ROOT, extract_code


def make_python_job(*arguments):
    """Return a job that runs Python with `arguments` in a new process."""
    command = [sys.executable, *arguments]
    return partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def commands():
    learn = ("-m", "bnppl", "learn", "adg.csv", "--seed", "1", "--overwrite")
    for name, flag in (("adg", "--exclude"), ("adg with farms", "--group")):
        print_timing(
            f"bnppl learn, {name}", measure_min_seconds(make_python_job(*learn, flag, "farm"), 2)
        )
        measure_report(name, bn.load("bnppl-results"))
    report_job = make_python_job("-m", "bnppl", "report", "--overwrite")
    print_timing("bnppl report, adg with farms", measure_min_seconds(report_job, 2))


def first_run():
    print_timing("import bnppl", measure_min_seconds(make_python_job("-c", "import bnppl")))
    cold_environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("empty").resolve())}
    learn = make_python_job("-m", "bnppl", "learn", "adg.csv", "--exclude", "farm", "--overwrite")
    print_timing(
        "bnppl learn, adg, nothing compiled", measure_seconds(partial(learn, env=cold_environment))
    )


def measure_large_report():
    model = bn.Model(read_shared_csv("data/gsim.csv").head(500), max_parents=3)
    measure_report("100 nodes", bn.sample(model, random_seed=1))


def study():
    code = extract_code(ROOT / "docs/coming-from-abn.md", "py").strip()
    elapsed = measure_seconds(make_python_job("-c", code))
    print_timing("The adg study of the abn paper", elapsed, note=f"{len(code.splitlines())} lines")


def measure_report(name, idata):
    path = Path("timed.html")
    elapsed = measure_min_seconds(partial(bn.report, idata, path), 2)
    print_timing(f"bn.report, {name}", elapsed, note=f"{path.stat().st_size / 1000:,.0f} kB")


PARTS = (commands, first_run, measure_large_report, study)

if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        get_shared_path("data/adg.csv").copy_into(scratch)
        run_parts(PARTS)
