import time
from dataclasses import replace
from itertools import permutations

import highspy
import numba
import numpy as np
import pandas as pd
import pytest

from bnppl.scores.local import build_table
from bnppl.scores.table import ScoreTable
from bnppl.structure.search import METHODS, branch_and_cut, find_best_dag
from bnppl.structure.search.heuristics import initialize_state
from bnppl.structure.search.pruning import (
    draw_tie_breakers,
    find_nondominated_sets,
    prune_candidates,
)
from bnppl.utils.errors import InputError
from tests.shared_data import load_reference_model, load_reference_table
from tests.structure.search.checks import check_total_score, get_edges
from tests.structure.simulated import (
    build_local_scores,
    build_ragged_table,
    simulate_gaussian_network,
)


def maximize_over_orders(table):
    options = {
        child: list(zip(map(set, rows.parents), rows.log_evidence + rows.log_prior, strict=True))
        for child, rows in table.to_frame().groupby("child")
    }
    return max(
        sum(
            max((w for s, w in options[node] if s <= set(order[:position])), default=-np.inf)
            for position, node in enumerate(order)
        )
        for order in permutations(table.nodes)
    )


def build_initial_state(table, deadline=np.inf):
    rng = np.random.default_rng(0)
    tie_breakers = draw_tie_breakers(table.nodes, rng)
    return initialize_state(prune_candidates(table, tie_breakers), tie_breakers, rng, deadline)


@pytest.mark.parametrize("seed", range(12))
def test_find_best_dag_matches_enumeration(seed):
    table = build_ragged_table(1 + seed % 6, 6, seed)
    best = find_best_dag(table)
    assert (best.optimal, best.gap, best.method) == (True, 0, "exact")
    assert check_total_score(table, best) == pytest.approx(maximize_over_orders(table))


@pytest.mark.parametrize(
    ("name", "evidence", "edge_count"),
    [
        ("adg", -2709.253, 10),
        ("asia", -11151.13, 7),
        ("fcv", -2871.43, 15),
        ("pigs_vienna", -44684.64, 12),
        ("ex2", -195113.86, 28),
        ("var33", -8006.17, 32),
    ],
)
def test_find_best_dag_matches_reference_optima(name, evidence, edge_count):
    best = find_best_dag(
        load_reference_model(name).score_table() if name == "var33" else load_reference_table(name)
    )
    assert best.optimal
    assert best.log_evidence == pytest.approx(evidence, abs=0.01)
    assert (best.parents >= 0).sum() == edge_count


@pytest.mark.parametrize("rounding", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_run_branch_and_cut_matches_dynamic_programming(seed, rounding, monkeypatch):
    if not rounding:  # so that more is left to branching
        monkeypatch.setattr(branch_and_cut, "_ROUNDING_ATTEMPTS", 0)
    if seed % 2:
        table = build_ragged_table(10 + seed, 25, seed)
    else:
        table = build_table(
            build_local_scores(simulate_gaussian_network(13, 80, seed)[0], max_parents=2)
        )
    state = build_initial_state(table)
    assert branch_and_cut.run_branch_and_cut(state) == 0
    assert state.score == pytest.approx(check_total_score(table, find_best_dag(table)), abs=2e-4)


def test_run_branch_and_cut_limits_threads_after_another_use_of_highs(monkeypatch):
    state = build_initial_state(build_ragged_table(14, 30, 0))
    highspy.Highs.resetGlobalScheduler(True)
    other_solver = highspy.Highs()
    other_solver.setOptionValue("threads", 3)
    other_solver.run()
    thread_counts, run = set(), highspy.Highs.run

    def record_thread_count(solver):
        thread_counts.add(solver.getOptions().threads)
        assert run(solver) != highspy.HighsStatus.kError

    monkeypatch.setattr(highspy.Highs, "run", record_thread_count)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    assert branch_and_cut.run_branch_and_cut(state) == 0
    assert thread_counts == {1}


def test_run_branch_and_cut_finds_optimum_without_heuristics(monkeypatch):
    # With a rounding that accepts only what is already a DAG, a wrong cut would lose the optimum.
    rounding = branch_and_cut._apply_rounding_heuristic

    def round_if_integral(state, edges):
        return branch_and_cut._mark_fractional(edges).any() or rounding(state, edges)

    monkeypatch.setattr(branch_and_cut, "_apply_rounding_heuristic", round_if_integral)
    monkeypatch.setattr(branch_and_cut, "run_hill_climbing", lambda state: None)
    for seed in range(6):
        table = build_ragged_table(14, 30, seed)
        state = build_initial_state(table)
        assert branch_and_cut.run_branch_and_cut(state) == 0
        assert state.score == pytest.approx(
            check_total_score(table, find_best_dag(table)), abs=2e-4
        )


@pytest.mark.parametrize("seconds", [0, 0.02, 0.1])
def test_run_branch_and_cut_returns_valid_gap_on_timeout(seconds):
    table = build_ragged_table(18, 300, seed=0)
    state = build_initial_state(table, time.monotonic() + seconds)
    gap, optimum = (
        branch_and_cut.run_branch_and_cut(state),
        check_total_score(table, find_best_dag(table)),
    )
    assert state.score - 1e-3 <= optimum <= state.score + gap + 1e-3 < np.inf


@pytest.mark.parametrize("node_count", [24, 60])
def test_find_best_dag_is_not_reported_optimal_on_timeout(node_count):
    table = build_ragged_table(node_count, 200, seed=1)
    best = find_best_dag(table, method="exact", time_limit=1e-3)
    assert np.isfinite(check_total_score(table, best))
    assert not best.optimal
    assert 0 < best.gap < np.inf


def test_find_nondominated_sets_matches_brute_force():
    table = build_ragged_table(7, 40, seed=2)
    node_rows = slice(table.starts[3], table.starts[4])
    sets, weights = table.parents[node_rows].copy(), table.log_evidence[node_rows].copy()
    members = [set(row[row >= 0]) for row in sets]
    dominated = [
        any(t < s and v > w for t, v in zip(members, weights, strict=True))
        for s, w in zip(members, weights, strict=True)
    ]
    assert find_nondominated_sets(sets, weights, 7).tolist() == [
        r for r in np.argsort(-weights) if not dominated[r]
    ]


@pytest.mark.parametrize("method", ["auto", "anneal"])
def test_find_best_dag_ties_ignore_rounding_and_column_order(method):
    data, _ = simulate_gaussian_network(9, 200, seed=3)
    rng, edge_sets = np.random.default_rng(0), set()
    for _ in range(4):
        table = build_table(
            build_local_scores(data[rng.permutation(data.columns)], "bge", "uniform")
        )
        table = replace(table, log_evidence=table.log_evidence + rng.normal(0, 1e-11, len(table)))
        edge_sets.add(frozenset(get_edges(table.nodes, find_best_dag(table, method=method))))
    assert len(edge_sets) == 1


def test_find_best_dag_breaks_ties_evenly_across_seeds():
    rows = [("a", (), -2), ("a", ("b",), -1), ("b", (), -2), ("b", ("a",), -1)]
    table = ScoreTable.from_frame(pd.DataFrame(rows, columns=["child", "parents", "log_evidence"]))
    forward = sum(find_best_dag(table, random_seed=seed).parents[1, 0] == 0 for seed in range(200))
    assert 70 < forward < 130


@pytest.mark.parametrize("method", METHODS)
def test_find_best_dag_rejects_table_without_dag(method):
    frame = pd.DataFrame({"child": ["a", "b"], "parents": [("b",), ("a",)], "log_evidence": 0})
    with pytest.raises(InputError, match="No DAG"):
        find_best_dag(ScoreTable.from_frame(frame), method=method)


def test_find_best_dag_rejects_invalid_options():
    table = build_ragged_table(3, 2, seed=0)
    with pytest.raises(InputError, match="Did you mean 'tabu'"):
        find_best_dag(table, method="taboo")
    for limit in (0, -1, np.nan, "5", True):
        with pytest.raises(InputError, match="time_limit"):
            find_best_dag(table, time_limit=limit)
    with pytest.raises(InputError, match="parent sets"):
        find_best_dag(build_local_scores(simulate_gaussian_network(60, 50)[0]), method="exact")
