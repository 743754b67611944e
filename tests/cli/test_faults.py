"""The command line under signals and write errors."""

import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import bnppl as bn
from bnppl.cli import main
from bnppl.utils.io import write_atomically

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

FLAGS = ["--seed", "1", "--pictures", "none"]
LEARN = ["learn", "herd.csv", "--draws", "50", *FLAGS]
BOOTSTRAP = ["bootstrap", "herd.csv", "--replicates", "60", "--checkpoint", "run.jsonl", *FLAGS]
SIGNAL_WHILE_WRITING = """
import signal
from bnppl.cli import main, runs

signal.signal(signal.SIGINT, signal.default_int_handler)
runs.write_csv = lambda *_: signal.raise_signal({})
main()
"""


@pytest.fixture(autouse=True)
def example_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(bn.__file__).parents[1]))
    bn.example()[["age", "pneumonia", "cough"]].to_csv("herd.csv", index=False)


def get_exit_status(arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    return exit_info.value.code


def run_until_signal(signal_number):
    code = SIGNAL_WHILE_WRITING.format(int(signal_number))
    return subprocess.run([sys.executable, "-c", code, *LEARN], capture_output=True, check=False)


def list_files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_main_removes_partial_output_on_signal(signal_number):
    result = run_until_signal(signal_number)
    assert result.returncode == 128 + signal_number
    assert b"Warning" not in result.stderr and b"Traceback" not in result.stderr
    assert list_files() == ["herd.csv"]


def test_main_removes_visible_partial_output_of_killed_run():
    assert run_until_signal(signal.SIGKILL).returncode == -signal.SIGKILL
    (result,) = Path().rglob("*.nc")
    assert result.parts[0].startswith("bnppl-partial-")
    assert get_exit_status(LEARN) == 0
    assert list_files() == ["bnppl-results", "herd.csv"]


@pytest.mark.parametrize(
    ("arguments", "name"), [(LEARN, "bnppl-results"), (BOOTSTRAP, "run.jsonl")]
)
def test_main_reports_write_error_and_succeeds_once_it_is_corrected(arguments, name, capsys):
    assert get_exit_status([*(a.replace("run.", "ref.") for a in arguments), "-o", "ref"]) == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        status = get_exit_status(arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    message = capsys.readouterr().err.splitlines()[-1]
    assert (status, name in message, "File too large" in message) == (2, True, True)
    assert not list(Path().glob("bnppl-*"))
    assert get_exit_status([*arguments, "--output", "other"]) == 0
    assert Path("other/arcs.csv").read_text() == Path("ref/arcs.csv").read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_main_reports_full_standard_output():
    with Path("/dev/full").open("w") as output:
        command = [sys.executable, "-m", "bnppl", "describe", "herd.csv"]
        result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 2
    assert result.stderr.endswith(b"No space left on device\n")


def test_write_atomically_stages_with_default_permissions():
    # Windows gives a directory of mode 0o700 an owner-only ACL, which its files keep when moved.
    Path("reference").mkdir()
    with write_atomically("file.txt") as path:
        path.touch()
        assert stat.S_IMODE(path.parent.stat().st_mode) == stat.S_IMODE(
            Path("reference").stat().st_mode
        )
