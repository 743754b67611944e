from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.graphs.parent_sets import pad_sets
from bnppl.inference import structure_learning
from bnppl.results.layout import get_dag_draws
from bnppl.scores import distributed as scoring_worker
from bnppl.scores.cost import TableBudget
from bnppl.structure.on_demand import grow_table
from bnppl.structure.on_demand.corrections import Corrections, add_exact_scores, correct_scores
from bnppl.structure.on_demand.search import search_with_screening
from bnppl.structure.sampling import exact_arc_probabilities
from bnppl.structure.search import find_best_dag
from bnppl.structure.search.pool import Pool


def simulate_nonlinear_data(node_count):
    """x1 is a curve in x0, x4 an interaction of x2 and x3, and the binary x6 has two parents."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(node_count, 200))
    x[1] += 0.7 * x[0] ** 2
    x[4] += 0.8 * x[2] * x[3]
    x[6] = x[6] + 0.5 * x[5] + 0.3 * x[0] > 0
    return pd.DataFrame(x.T).add_prefix("x")


@pytest.fixture(scope="module")
def model():
    return bn.Model(simulate_nonlinear_data(10))


def test_grow_table_matches_full_table_with_few_exact_scores(model):
    scores, counts = model.local_scores, []

    def count_sets(child, sets):
        counts.append(len(sets))
        return scores.log_evidence(child, sets)

    table = grow_table(replace(scores, log_evidence=count_sets), np.random.default_rng(0))
    actual, expected = exact_arc_probabilities(table), exact_arc_probabilities(model.score_table())
    assert np.abs(actual - expected).max() < 0.015
    assert sum(counts) < len(model.score_table()) / 3


def test_search_with_screening_finds_optimum_and_reports_exact_score(model):
    rng = np.random.default_rng(0)
    table, rows = search_with_screening(model.local_scores, "auto", rng, np.inf, progressbar=False)
    expected = find_best_dag(model.score_table())
    assert table.log_evidence[rows].sum() == pytest.approx(expected.log_evidence)


def test_search_finds_curve_and_interaction_in_wide_data():
    dag = bn.search(bn.Model(simulate_nonlinear_data(60))).to_undirected()
    assert dag.has_edge("x0", "x1")
    # The score does not identify which of three independent variables is the collider.
    assert dag.subgraph(["x2", "x3", "x4"]).number_of_edges() == 2


def test_correct_scores_adds_known_increments_to_core(model):
    scores, corrections = model.local_scores, Corrections(Pool(1))
    exact_sets = pad_sets([(), (0,), (0, 7), (0, 8)])
    add_exact_scores(corrections, scores, exact_sets)
    exact = scores.log_evidence(1, exact_sets)
    np.testing.assert_allclose(correct_scores(corrections, scores, exact_sets)[0], exact)
    differences, larger = exact - scores.screening(1, exact_sets), pad_sets([(0, 7, 8)])
    actual, errors = correct_scores(corrections, scores, larger)
    assert actual == pytest.approx(scores.screening(1, larger) + differences @ [0, -1, 1, 1])
    assert (errors > 0).tolist() == [[False, True, True]]


@pytest.mark.parametrize("max_parents", [None, 3, 5])
def test_sample_finds_five_causes_or_names_limited_node(max_parents):
    x = np.random.default_rng(1).normal(size=(12, 300))
    x[5] += 0.6 * x[:5].sum(axis=0)
    data = pd.DataFrame(x.T).add_prefix("x")
    model = bn.Model(data, tiers=[list(data)[:5], list(data)[5:]], max_parents=max_parents)
    idata = bn.sample(model, 200, random_seed=0)
    message = get_dag_draws(idata).run["message"]
    assert ("excludes probable parents of 'x5'" in message) == (max_parents == 3)
    assert (bn.edge_probabilities(idata)["x5"].iloc[:5].min() > 0.95) == (max_parents != 3)


def test_sample_and_score_table_are_invariant_to_dask_executor(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(structure_learning, "SAMPLING_BUDGET", TableBudget(frozendict()))
    data = simulate_nonlinear_data(7).iloc[:, :5]
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        executor = client.get_executor()
        actual = bn.sample(bn.Model(data), 100, executor=executor, random_seed=0)
        table = bn.Model(data).score_table(executor=executor)
        assert client.run(lambda: scoring_worker._load_scorer.cache_info().hits).popitem()[1]
    expected = bn.sample(bn.Model(data), 100, random_seed=0)
    np.testing.assert_array_equal(actual["sample_stats"]["lp"], expected["sample_stats"]["lp"])
    np.testing.assert_array_equal(table.log_evidence, bn.Model(data).score_table().log_evidence)
