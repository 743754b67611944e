from itertools import permutations

import networkx as nx
import numpy as np
import pytest

import bnppl as bn
from bnppl.scores.local import build_table
from bnppl.structure.search import find_best_dag, heuristics, on_demand, orders
from bnppl.structure.search.pruning import draw_tie_breakers, prune_candidates
from tests.shared_data import read_shared_csv
from tests.structure.search.checks import check_total_score, get_edges
from tests.structure.simulated import (
    build_local_scores,
    build_ragged_table,
    simulate_gaussian_network,
)

HEURISTICS = ["hill_climb", "tabu", "anneal"]


@pytest.mark.parametrize("seed", range(4))
def test_run_order_sweeps_selects_best_compatible_sets(seed):
    table, rng = build_ragged_table(20, 60, seed), np.random.default_rng(seed)
    tie_breakers = draw_tie_breakers(table.nodes, rng)
    state = heuristics.initialize_state(
        prune_candidates(table, tie_breakers), tie_breakers, rng, np.inf
    )
    set_index, profile = state.set_index, orders.allocate_profile(state.set_index)
    children = np.repeat(np.arange(20), np.diff(set_index.starts))
    for node in range(20):
        noise = rng.random((1, 20, 2))
        orders.run_order_sweeps(
            set_index,
            state.positions,
            state.selected,
            profile,
            np.array([2.0]),
            noise,
            state.visits,
        )
        if node % 2:
            order = np.argsort(state.positions)
            orders.optimize_neighborhood(
                set_index, state.positions, state.selected, order, node, profile
            )
        compatible = (
            np.append(state.positions, -1)[set_index.parents].max(axis=1)
            < state.positions[children]
        )
        assert state.selected.tolist() == [
            np.argmax(compatible & (children == c)) for c in range(20)
        ]


@pytest.mark.parametrize("method", HEURISTICS)
def test_find_best_dag_heuristics_are_near_optimal_and_report_no_bound(method):
    table = build_table(
        build_local_scores(simulate_gaussian_network(16, 300, seed=1)[0], max_parents=3)
    )
    best = find_best_dag(table, method=method)
    assert (best.optimal, best.gap, best.method) == (False, np.inf, method)
    regret = check_total_score(table, find_best_dag(table)) - check_total_score(table, best)
    assert -1e-5 < regret < (1 if method == "anneal" else 40)
    ragged = build_ragged_table(15, 5, seed=0)
    assert np.isfinite(check_total_score(ragged, find_best_dag(ragged, method=method)))


@pytest.mark.parametrize("method", HEURISTICS)
def test_find_best_dag_on_demand_returns_local_optimum(method, monkeypatch):
    monkeypatch.setattr(on_demand, "_SCREENED_NODE_COUNT", 3)
    data, _ = simulate_gaussian_network(14, 60, seed=2)
    model = bn.Model(data, score="bic-g", graph_prior="uniform", max_parents=13)
    best = find_best_dag(model.local_scores, method=method)
    edges = get_edges(model.nodes, best)
    assert model.score(list(edges)) == pytest.approx(best.log_evidence)
    for edge in permutations(model.nodes, 2):
        changed = (edges ^ {edge}) - {edge[::-1]}
        if nx.is_directed_acyclic_graph(nx.DiGraph(changed)):
            assert model.score(list(changed)) < best.log_evidence + 1e-5


def test_search_on_demand_usually_finds_global_optimum():
    regrets = []
    for seed in range(8):
        scores = build_local_scores(simulate_gaussian_network(18, 400, seed)[0], max_parents=4)
        table, rows = on_demand.search_on_demand(scores, "auto", np.random.default_rng(0))
        best = find_best_dag(scores)
        assert best.optimal
        score = (table.log_evidence + table.log_prior)[rows].sum()
        regrets.append(best.log_evidence + best.log_prior - score)
    assert min(regrets) > -1e-5
    assert np.median(regrets) < 1e-5
    assert np.mean(regrets) < 2


@pytest.mark.parametrize("seed", range(1, 17))
def test_search_reaches_best_known_gsim_score_from_any_seed(seed):
    model = bn.Model(read_shared_csv("data/gsim.csv"), graph_prior="uniform", score="bic-g")
    assert bn.search(model, random_seed=seed).graph["log_evidence"] >= -142_835.6


def test_find_best_dag_satisfies_constraints_and_is_reproducible():
    data, edges = simulate_gaussian_network(120, 300, seed=3)
    names = sorted(data)
    settings = {"ban": edges[:20], "retain": [tuple(names[:2]), tuple(names[1:3])]}
    settings["max_parents"] = dict.fromkeys(names, 4) | {names[5]: 0, names[1]: 1}
    best = find_best_dag(build_local_scores(data, **settings))
    learned = get_edges(data.columns, best)
    assert not best.optimal
    assert set(settings["retain"]) <= learned
    assert not learned & set(settings["ban"])
    assert all((best.parents >= 0).sum(1) <= [settings["max_parents"][name] for name in data])
    assert sum(edge in learned or edge[::-1] in learned for edge in edges[20:]) > 0.9 * len(
        edges[20:]
    )
    repeated = find_best_dag(build_local_scores(data[names], **settings))
    assert get_edges(names, repeated) == learned


def test_find_best_dag_returns_retained_edges_on_timeout():
    data, edges = simulate_gaussian_network(60, 50)
    best = find_best_dag(build_local_scores(data, retain=edges[:3]), time_limit=1e-6)
    assert get_edges(data.columns, best) == set(edges[:3])


@pytest.mark.parametrize(
    ("file", "settings", "min_evidence"),
    [
        ("alarm.csv.gz", {"score": "bdeu"}, -218_100),
        ("gsim.csv", {"score": "bic-g"}, -142_835.6),
        ("sachs.csv", {"score": bn.BDeu(10), "interventions": "target"}, -31_696.94),
    ],
)
def test_search_reaches_benchmark_scores_from_raw_data(file, settings, min_evidence):
    model = bn.Model(read_shared_csv(f"data/{file}"), graph_prior="uniform", **settings)
    dag = bn.search(model)
    assert dag.graph["log_evidence"] == pytest.approx(model.score(dag))
    assert dag.graph["log_evidence"] >= min_evidence


@pytest.mark.parametrize("method", ["auto", *HEURISTICS])
@pytest.mark.parametrize(("node_count", "max_parents"), [(1, 1), (2, 1), (30, 0)])
def test_find_best_dag_handles_trivial_search_spaces(node_count, max_parents, method):
    scores = build_local_scores(
        simulate_gaussian_network(node_count, 50, seed=2)[0], max_parents=max_parents
    )
    table = build_table(scores)
    result = find_best_dag(scores, method=method)
    assert result.log_evidence + result.log_prior == pytest.approx(
        check_total_score(table, find_best_dag(table, method=method))
    )
