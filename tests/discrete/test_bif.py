import numpy as np
import pytest

from bnppl import InputError
from bnppl.discrete import Network, read_bif, write_bif
from tests.discrete.networks import generate_network

BIF_TEXT = """// A lamp
network "lamp" { property "version = 1; draft"; }
variable "mains" { type discrete[2] { "on" "off" }; property position = (1, 2); }
variable bulb { type discrete [ 3 ] { <5, 5-9, Old/Worn }; }
variable light { type discrete [ 2 ] { yes, no }; } /* no
semicolon follows */
probability ( "mains" ) { table 0.9 1e-1; }
probability ( bulb mains ) { table 0.1 0.2 0.3 0.3 0.6 0.5; }
probability ( light | bulb, mains ) { (<5, on) 0.99, 0.01; default 0, 1; }
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network.bif"


def test_read_bif_parses_syntax_variants(path):
    path.write_text(BIF_TEXT)
    network = read_bif(path)
    assert network.levels["bulb"] == ("<5", "5-9", "Old/Worn")
    assert network.table("bulb").sel(mains="off").values.tolist() == [0.2, 0.3, 0.5]
    assert network.query("light").sel(light="yes") == pytest.approx(0.9 * 0.1 * 0.99)


@pytest.mark.parametrize("name", ["a.bif", "a.bif.gz"])
def test_write_bif_round_trips(tmp_path, name):
    special_names = ['a "b"', "x,y", "//", "{", "é\n\\", "table", ")", ";"]
    special_network = Network(
        {"a|b": special_names, "}": special_names},
        {"}": ["a|b"]},
        {"a|b": [0.125] * 8, "}": np.eye(8)},
    )
    for network in [special_network, *map(generate_network, range(3))]:
        write_bif(network, tmp_path / name)
        restored = read_bif(tmp_path / name)
        assert (restored.levels, restored.parents) == (network.levels, network.parents)
        for node in network.nodes:
            np.testing.assert_array_equal(restored.tables[node], network.tables[node])


@pytest.mark.parametrize(
    "levels",
    [("very low", "very  high"), ("[0_10]", "_10_20]"), ("a;b", "c|d"), ('5" pipe', '6" pipe')],
)
@pytest.mark.parametrize("node", ["dose", "daily dose (mg)"])
def test_read_bif_reads_unquoted_names_as_bnlearn_writes_them(path, node, levels):
    low, high = levels
    path.write_text(
        "network unknown {\n}\n"
        f"variable {node} {{\n  type discrete [ 2 ] {{ {low}, {high} }};\n}}\n"
        "variable ill {\n  type discrete [ 2 ] { no, yes };\n}\n"
        f"probability ( {node} ) {{\n  table 0.3, 0.7;\n}}\n"
        f"probability ( ill | {node} ) {{\n  ({high}) 0.6, 0.4;\n  ({low}) 0.9, 0.1;\n}}\n"
    )
    network = read_bif(path)
    assert network.levels[node] == levels
    assert network.tables["ill"].tolist() == [[0.9, 0.1], [0.6, 0.4]]


def test_write_bif_writes_only_identifiers_that_bnlearn_and_pyagrum_parse(path):
    levels = ["<5", ">5", "a b", "a_b", "(-1.5, 2]", "1.5", -1, "type", "été", "中", "国"]
    write_bif(Network({"weight.kg": levels}, {}, {"weight.kg": np.full(11, 1 / 11)}), path)
    assert read_bif(path).levels == {"weight.kg": tuple(map(str, levels))}
    lines = [line for line in path.read_text().splitlines() if not line.startswith("//")]
    path.write_text("\n".join(lines))
    assert '"' not in path.read_text()
    expected = "lt5 gt5 a_b_2 a_b _-1.5_2_ _1.5 -1 _type ete _ __2"
    assert read_bif(path).levels == {"weight_kg": tuple(expected.split())}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("default 0, 1;", "", "'light' given.*nan"),
        ("0.9 1e-1", "0.9 0.3", "sum to 1"),
        ("(<5, on)", "(<6, on)", "is invalid"),
        ("(<5, on)", "(<5)", "is invalid"),
        ("0.6 0.5", "0.6", "is invalid"),
        ("[ 3 ]", "[ 4 ]", "n levels"),
        ("bulb mains", "bulb main", "Did you mean 'mains'"),
        ("variable light", "variable bulb", "duplicated"),
        ("default 0, 1; }", "default 0,", "missing"),
        (BIF_TEXT, "", "at least one node"),
    ],
)
def test_read_bif_rejects_malformed_files(path, old, new, message):
    path.write_text(BIF_TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_bif(path)


def test_read_bif_rejects_missing_file(path):
    with pytest.raises(InputError, match="No such file"):
        read_bif(path)
