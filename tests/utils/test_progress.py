import re
import sys
import time

from bnppl.utils import progress


def test_create_progress_bar_counts_steps_without_total(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    with progress.create_progress_bar("Sampling DAGs, sweeps", None, show=True) as bar:
        bar.update(8000)
        bar.refresh()
    assert re.search(r"Sampling DAGs, sweeps: 8,000 \[\d\d:\d\d\]", capsys.readouterr().err)


def test_create_progress_bar_is_silent_for_a_short_task_without_tty(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    with progress.create_progress_bar("Scoring", 10, show=True) as bar:
        bar.update(10)
    assert capsys.readouterr() == ("", "")


def test_create_progress_bar_logs_lines_only_for_a_long_piped_task(monkeypatch, capsys):
    def run_task():
        with progress.create_progress_bar("Scoring", 2, show=True) as bar:
            time.sleep(0.02)
            bar.update()
        return capsys.readouterr().err

    assert run_task() == ""
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    assert re.search(r"Scoring .* 50% \[00:00\]\n", run_task())
