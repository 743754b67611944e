import pytest

from bnppl.cli import main
from bnppl.discrete import Network, write_bif


@pytest.fixture
def run_query(tmp_path, capsys):
    levels = {"sick": ["no", "yes"], "titre": ["<=1,5", "high"]}
    tables = {"sick": [0.8, 0.2], "titre": [[0.9, 0.1], [0.4, 0.6]]}
    write_bif(Network(levels, {"titre": ["sick"]}, tables), path := tmp_path / "a.bif")

    def run_query(arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["query", str(path), *arguments.split()])
        return exit_info.value.code, " ".join("".join(capsys.readouterr()).split())

    return run_query


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_text"),
    [
        ("sick -e titre=high", 0, "no 0.4 yes 0.6"),
        ("sick --evidence titre=<=1,5", 0, "no 0.9 yes 0.1"),
        ("sick --do titre=high", 0, "no 0.8 yes 0.2"),
        ("sick titre", 0, "yes high 0.12"),
        ("", 0, "titre high 0.2"),
        ("--most-probable -e titre=high", 0, "sick = yes Together these have probability 0.6."),
        ("--cost", 0, "cells"),
        ("sick --method gibbs --draws 20000 --seed 1", 0, "standard_error"),
        ("-e sick", 2, "NODE=LEVEL"),
        ("-e sick=yes,sick=no", 2, "two levels"),
        ("-e sik=yes", 2, "Did you mean 'sick'"),
        ("--cost --draws 5", 2, "Keep one"),
    ],
)
def test_query_command_output_and_exit_code(run_query, arguments, expected_code, expected_text):
    exit_code, output = run_query(arguments)
    assert expected_text in output
    assert (exit_code or 0) == expected_code
