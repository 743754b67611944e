import warnings

import arviz as az
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl import InputError
from bnppl.results.layout import build_result
from bnppl.results.summaries import consensus, edge_probabilities, edge_summary, probability
from tests.results.factories import make_random_draws, make_result

AB, BA, BC, CB, CA, AC = (tuple(edge) for edge in ["ab", "ba", "bc", "cb", "ca", "ac"])


def test_edge_probabilities_equal_proportions_of_draws():
    idata = make_result("abc", [[AB, BC], [AB], [BA], [AB, CB]])
    assert edge_probabilities(idata).loc["a", "b"] == 0.75
    summary = edge_summary(idata)
    assert summary.index[0] == AB
    assert summary.loc[BC, ["probability", "link_probability"]].tolist() == [0.25, 0.5]
    assert len(summary) == 6
    assert probability(idata, lambda dag: nx.has_path(dag, "a", "c")) == 0.25


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({}, set()),
        ({"ban": "a->b"}, {AB}),
        ({"tiers": [["a"]]}, {BA, CA}),
        ({"max_parents": {"c": 0}}, {AC, BC}),
        ({"retain": "a->b, b->c"}, {BA, CB, CA}),
        ({"retain": "a->c", "max_parents": 1}, {CA, BC}),
    ],
)
def test_edge_summary_marks_edges_that_constraints_exclude(constraints, expected):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(50, 3)), columns=list("abc"))
    allowed = edge_summary(bn.sample(bn.Model(data, **constraints), 50, random_seed=1))["allowed"]
    assert set(allowed.index[~allowed]) == expected


@pytest.mark.parametrize(("persistence", "draw_count"), [(0, 200), (0.9, 301), (0.995, 100)])
def test_edge_summary_diagnostics_match_arviz(persistence, draw_count):
    idata = build_result(make_random_draws(7, draw_count, persistence=persistence), None)
    actual = edge_summary(idata).query("0 < probability < 1 and probability != 0.5")
    with warnings.catch_warnings(action="ignore"):
        for name, function in {"ess": az.ess, "r_hat": az.rhat, "mcse": az.mcse}.items():
            expected = function(idata, var_names=["edge"])["edge"].to_series()[actual.index]
            np.testing.assert_allclose(
                actual[name], expected.mask(expected > 1e12, np.inf), rtol=0.005
            )


@pytest.mark.filterwarnings("error")
def test_edge_summary_distinguishes_constant_edges_from_stuck_chains():
    summary = edge_summary(make_result("abc", [[AB, BC]] * 20 + [[AB]] * 20, chains=2))
    assert summary.loc[AB, ["mcse", "ess", "r_hat"]].tolist() == [0, 40, 1]
    assert summary.loc[BC, "r_hat"] == np.inf


def test_consensus_keeps_links_of_unknown_direction():
    dag = consensus(make_result("abc", [[AB]] * 4 + [[BA]] * 3 + [[BC]] * 3))
    assert list(dag.edges(data="probability")) == [(*AB, 0.4)]
    assert dag.edges[AB]["link_probability"] == 0.7
    assert dag.nodes["c"] == {"family": "gaussian"}


def test_consensus_reverses_weakest_edge_of_cycle():
    dags = [[AB, BC, AC]] * 4 + [[BC, CA, BA]] * 3 + [[CA, AB, CB]] * 3
    assert set(consensus(make_result("abc", dags)).edges) == {AB, BC, AC}


def test_consensus_does_not_reverse_into_banned_edge():
    dags = [[AB, BC, AC]] * 4 + [[BC, CA, BA]] * 3 + [[CA, AB, CB]] * 3
    dags = [[edge for edge in dag if edge != AC] for dag in dags] + [[AB, BC]]
    dag = consensus(make_result("abc", dags, ban=[AC]))
    assert dag.has_edge(*CA)
    assert nx.is_directed_acyclic_graph(dag)


def test_edge_summary_and_consensus_include_between_group():
    between = np.array([[np.nan, 0.25], [0.25, np.nan]])
    idata = make_result("ab", [[AB], [AB], [BA]], between_group=between)
    assert edge_summary(idata)["between_group"].tolist() == [0.25, 0.25]
    assert consensus(idata).edges[AB]["between_group"] == 0.25


def test_consensus_and_probability_reject_invalid_arguments():
    idata = make_result("ab", [[AB]])
    with pytest.raises(InputError, match="from 0 to 1"):
        consensus(idata, 50)
    with pytest.raises(InputError, match="function of a DAG"):
        probability(idata, "ancestor")
