from dataclasses import replace

import numpy as np
import pytest

from bnppl.scores.jkl import read_jkl, write_jkl
from bnppl.utils.errors import InputError
from tests.structure.simulated import build_ragged_table


@pytest.mark.parametrize("names", [True, False])
def test_write_jkl_round_trips_with_prior_added(tmp_path, names):
    nodes = ("weight gain", "100%20", "süß\n", "#x", "2")
    table = replace(build_ragged_table(5, 8, seed=0), nodes=nodes)
    write_jkl(table, tmp_path / "scores.jkl", names=names)
    loaded = read_jkl(tmp_path / "scores.jkl")
    assert loaded.nodes == (nodes if names else tuple("01234"))
    np.testing.assert_array_equal(loaded.parents, table.parents)
    np.testing.assert_array_equal(loaded.starts, table.starts)
    np.testing.assert_array_equal(loaded.log_evidence, table.log_evidence + table.log_prior)
    assert not loaded.log_prior.any()


def test_write_jkl_uses_standard_format_and_omits_impossible_sets(tmp_path):
    path = tmp_path / "scores.jkl"
    path.write_bytes(b"2\r\n\r\n0  2\r\n-1.5\t0\r\n-1e0 1 1 \r\n1 2\r\n-2.5 0\r\n-3 1 0")
    table = read_jkl(path)
    write_jkl(replace(table, log_prior=np.array([0, 0, 0, -np.inf])), path)
    assert path.read_text() == "2\n0 2\n-1.5 0\n-1.0 1 1\n1 1\n-2.5 0\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "number of nodes"),
        ("a,b\n1,2\n", "line 1: expected the number of nodes"),
        ("2\na 1\n-1 0\n", "line 3: expected a node's name"),
        ("1\na 2\n-1 0\n", "expected a score"),
        ("1\na 0\n", "line 2"),
        ("2\na 1\n-1 2 b\nb 1\n-1 0\n", "line 3: expected a score"),
        ("2\na 1\n-1 2 b b\nb 1\n-1 0\n", "line 3: expected a score"),
        ("1\na 1\nhigh 0\n", "line 3.*'high'"),
        ("1\na 1\nnan 0\n", "not a number"),
        ("1\na 1\n-1 1 b\n", "Unknown node 'b'"),
        ("2\na 1\n-1 0\na 1\n-1 0\n", "listed twice"),
        ("1\na 1\n-1 0\n-2 0\n", "line 4: unexpected content"),
    ],
)
def test_read_jkl_rejects_malformed_file(tmp_path, text, message):
    (tmp_path / "broken.jkl").write_text(text)
    with pytest.raises(InputError, match=message):
        read_jkl(tmp_path / "broken.jkl")


def test_read_jkl_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_jkl(tmp_path / "absent.jkl")
