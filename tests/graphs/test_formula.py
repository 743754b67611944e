import pytest

import bnppl as bn
from bnppl.graphs.formula import parse_edges

NODES = ["a", "b", "c", "x,y"]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("~a+b|a", [("a", "b")]),
        ("~ b|a + `x,y` + c|a:b", [("a", "b"), ("a", "c"), ("b", "c")]),
        ("~a + b", []),
        ("a->b", [("a", "b")]),
        ("a -> b, b -> c", [("a", "b"), ("b", "c")]),
        (".->a", [("b", "a"), ("c", "a"), ("x,y", "a")]),
        (["x,y->a", "~c|b", ("a", "b")], [("x,y", "a"), ("b", "c"), ("a", "b")]),
    ],
)
def test_parse_edges_reads_every_notation(edges, expected):
    assert parse_edges(edges, NODES, where="ban") == expected


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("a", "not an edge"),
        (("a", "b"), "not an edge"),
        ("~d + b|a", "'d'"),
        ("a->d", "'d'"),
        ("a->b->c", "join edges with commas"),
        ("~a:b", "child.parent"),
        ("~b|a +", "child.parent"),
    ],
)
def test_parse_edges_rejects_invalid_text(edges, message):
    with pytest.raises(bn.InputError, match=message):
        parse_edges(edges, NODES, where="ban")


def test_model_and_fit_accept_arrows():
    model = bn.Model(bn.example()[["age", "gain"]], ban=["gain->age"])
    assert model.constraints.allowed.tolist() == [[False, True], [False, False]]
    fit = bn.fit(model, "age->gain", "laplace", random_seed=1)
    assert bn.effects(fit).index.tolist() == [("gain", "age")]
