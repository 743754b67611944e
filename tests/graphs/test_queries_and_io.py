from itertools import combinations
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pygraphviz
import pytest

from bnppl import InputError
from bnppl.graphs.compare import compare_dags
from bnppl.graphs.equivalence import cpdag
from bnppl.graphs.io import from_abn, to_abn, to_dot, to_graphml
from bnppl.graphs.queries import (
    adjustment_sets,
    d_separated,
    graph_metrics,
    markov_blanket,
    random_dag,
)

SPECIAL_NAMES = ["<script>", 'say "hi"', "back\\", "a&amp;b", "node", "x -> y; z", "\\N", "größe"]


def test_graph_metrics_of_published_pig_network():
    edges = "age>AR age>pneumS eggs>livdam adg>eggs AR>wormCount eggs>wormCount age>wormCount"
    edges += " adg>wormCount female>age age>adg"
    dag = nx.DiGraph(edge.split(">") for edge in edges.split())
    metrics = graph_metrics(dag)
    means = metrics[["mean_markov_blanket", "mean_neighbours", "mean_parents"]]
    assert means.tolist() == [2 * nx.moral_graph(dag).size() / 8, 2.5, 1.25] == [3.25, 2.5, 1.25]
    # The blanket size in the paper is that of the graph with every edge reversed.
    assert graph_metrics(dag.reverse())["mean_markov_blanket"] == 3.75


def test_markov_blanket_is_minimal_separator():
    dag = random_dag(9, 0.3, random_seed=2)
    for node in dag:
        others = set(dag) - {node}
        expected = {
            other for other in others if not d_separated(dag, node, other, others - {other})
        }
        assert markov_blanket(dag, node) == expected


def find_unbiased_sets(dag, treatment, outcome, options, rng):
    """Yield the sets with which regression recovers the total effect in a linear model exactly."""
    index_by_node = {node: index for index, node in enumerate(dag)}
    coefficients = nx.to_numpy_array(dag) * rng.uniform(0.5, 1.5, (len(dag), len(dag)))
    total = np.linalg.inv(np.eye(len(dag)) - coefficients)
    covariance = total.T @ np.diag(rng.uniform(0.5, 2, len(dag))) @ total
    for subset in [*combinations(options, size) for size in range(len(options) + 1)]:
        columns = [index_by_node[node] for node in (treatment, *subset)]
        fitted = np.linalg.solve(
            covariance[np.ix_(columns, columns)], covariance[columns, index_by_node[outcome]]
        )
        if abs(fitted[0] - total[index_by_node[treatment], index_by_node[outcome]]) < 1e-9:
            yield frozenset(subset)


@pytest.mark.parametrize("seed", range(8))
def test_adjustment_sets_are_minimal_unbiased_sets(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(8, 0.4, random_seed=rng)
    for _ in range(12):
        treatment, outcome, latent, *options = rng.permutation(list(dag)).tolist()
        unbiased = list(find_unbiased_sets(dag, treatment, outcome, options, rng))
        minimal = {nodes for nodes in unbiased if not any(other < nodes for other in unbiased)}
        actual = adjustment_sets(dag, treatment, outcome, unobserved=latent)
        assert sorted(map(sorted, actual)) == sorted(map(sorted, minimal))


def test_random_dag_respects_density_and_max_parents():
    dag = random_dag(100, 0.2, random_seed=1)
    assert nx.is_directed_acyclic_graph(dag)
    assert dag.number_of_edges() == pytest.approx(990, abs=90)
    assert list(dag.edges) == list(random_dag(100, 0.2, random_seed=1).edges)
    assert graph_metrics(random_dag(30, 0.9, max_parents=2))["max_parents"] == 2


def test_compare_dags_returns_confusion_counts_and_rates():
    truth = nx.DiGraph(["ab", "bc", "cd"])
    result = compare_dags(nx.DiGraph(["ab", "cb", "ad", "ac"]), truth)
    assert result.iloc[:4].tolist() == [1, 3, 2, 6]
    assert result.iloc[4:11].tolist() == pytest.approx(
        [1 / 3, 3 / 9, 1 / 4, 2 / 8, 7 / 12, (1 / 12) ** 0.5, 2 / 7]
    )
    assert result.iloc[11:].tolist() == [1, 2, 1, 4]
    assert compare_dags(cpdag(truth.reverse()), cpdag(truth))["structural_hamming_distance"] == 0
    assert np.isnan(compare_dags(nx.DiGraph(), truth)["positive_predictive_value"])


def test_to_abn_has_children_in_rows_and_round_trips():
    dag = random_dag(6, 0.5, random_seed=0)
    matrix = to_abn(dag)
    assert all(matrix.loc[child, parent] for parent, child in dag.edges)
    for variant in matrix, matrix.iloc[::-1], matrix.reset_index(drop=True):
        assert set(from_abn(variant).edges) == set(dag.edges)


def test_to_graphml_and_to_dot_escape_special_names(tmp_path):
    dag = nx.path_graph(SPECIAL_NAMES, nx.DiGraph)
    dag.graph["tiers"] = [["node"]]
    nx.set_node_attributes(dag, "poisson", "family")
    nx.set_edge_attributes(dag, np.float64(0.75), "probability")
    to_graphml(dag, tmp_path / "dag.graphml")
    restored = nx.read_graphml(tmp_path / "dag.graphml")
    assert list(restored.edges(data=True)) == list(dag.edges(data=True))
    svg = pygraphviz.AGraph(string=to_dot(dag)).draw(format="svg", prog="dot")
    assert [
        text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")
    ] == SPECIAL_NAMES


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: markov_blanket(nx.DiGraph([("age", "sex")]), "aeg"), "Did you mean 'age'"),
        (lambda: d_separated(nx.DiGraph(["ab"]), "a", "b", "a"), "both x and given"),
        (lambda: graph_metrics([("a", "b")]), "DiGraph"),
        (lambda: random_dag(5, 2), "density"),
        (lambda: from_abn([[0, 1], [0, 0]]), "nodes="),
        (lambda: from_abn([[0, 0.5], [0, 0]], ["a", "b"]), "contains 0.5"),
        (lambda: from_abn([[0, 1, 0], [0, 0, 0]], list("abc")), "square"),
        (lambda: compare_dags(nx.DiGraph(["ab"]), nx.DiGraph(["cd"])), "share no node"),
    ],
)
def test_graph_functions_reject_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
