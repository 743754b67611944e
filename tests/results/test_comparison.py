import networkx as nx
import numpy as np
import pandas as pd
import pytest

from bnppl import InputError
from bnppl.graphs.queries import markov_blanket
from bnppl.results.comparison import compare_edges, edge_curves, prune
from bnppl.results.features import feature_probabilities
from bnppl.results.layout import build_result
from bnppl.results.summaries import probability
from tests.results.factories import make_random_draws, make_result

AB, BA, BC, CB, AC = (tuple(edge) for edge in ["ab", "ba", "bc", "cb", "ac"])
FEATURES = {
    "ancestor": lambda dag, a, b: a in nx.ancestors(dag, b),
    "markov_blanket": lambda dag, a, b: a in markov_blanket(dag, b),
    "link": lambda dag, a, b: dag.has_edge(a, b) or dag.has_edge(b, a),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_feature_probabilities_match_networkx(feature):
    idata = build_result(
        make_random_draws(6, draw_count=10, persistence=0.3, candidate_count=4), None
    )
    for (a, b), value in feature_probabilities(idata, feature).stack().items():
        predicate = FEATURES[feature]
        assert value == pytest.approx(probability(idata, lambda dag: predicate(dag, a, b)))  # noqa: B023


def test_compare_edges_sorts_by_difference():
    first = make_result("abc", [[AB, BC, AC]] * 3 + [[AB, AC]])
    second = make_result("cbad", [[BA, AC]] * 2 + [[AB, AC]] * 2)
    table = compare_edges(first, second)
    assert table["difference"].to_dict() == {BC: -0.75, AB: -0.5, BA: 0.5}
    assert table.index[0] == BC
    assert table.loc[AB, "link_difference"] == 0
    assert len(compare_edges(first, second, 0)) == 6
    assert compare_edges(first, first).empty


def test_compare_edges_lists_link_only_difference():
    table = compare_edges(make_result("ab", [[AB], [BA]]), make_result("ab", [[]]), 0.8)
    assert table["link_difference"].to_dict() == {AB: -1}


def test_prune_removes_unsupported_edges_from_copy():
    idata = make_result("abc", [[AB, BC], [AB, CB], [CB], [AC]])
    dag = nx.DiGraph([AB, BC, AC], log_evidence=-1.0)
    pruned = prune(dag, idata)
    assert list(pruned.edges(data="probability")) == [(*AB, 0.5)]
    assert (list(pruned), pruned.graph) == (list(dag), {})
    assert set(prune(dag, idata, directed=False).edges) == {AB, BC}
    assert (dag.number_of_edges(), dag.edges[AB]) == (3, {})
    assert dag.graph


def test_edge_curves_match_pair_counts():
    scores = pd.DataFrame([[9, 0.9, 0.5], [0.1, 9, 0.4], [0.2, 0.3, 9]], list("abc"), list("abc"))
    curves = edge_curves(scores[["c", "a", "b"]], nx.DiGraph([AB, BC]))
    assert curves.roc_area == pytest.approx(7 / 8)
    assert curves.average_precision == pytest.approx((1 + 2 / 3) / 2)
    assert edge_curves(scores, nx.DiGraph([AB, CB]), directed=False).roc_area == pytest.approx(0.75)


def test_comparison_functions_reject_invalid_input():
    idata = make_result("ab", [[AB]])
    with pytest.raises(InputError, match="Did you mean 'ancestor'"):
        feature_probabilities(idata, "ancestors")
    with pytest.raises(InputError, match="Unknown node 'c'"):
        prune(nx.DiGraph([BC]), idata)
    with pytest.raises(InputError, match="from 0 to 1"):
        compare_edges(idata, pd.DataFrame(np.full((2, 2), np.nan), list("ab"), list("ab")))
    with pytest.raises(InputError, match="adjacent and non-adjacent"):
        edge_curves(idata, nx.DiGraph())
