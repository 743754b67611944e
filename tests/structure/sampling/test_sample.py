import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling import exact_arc_probabilities, mcmc, sample_table
from bnppl.utils.errors import InputError
from tests.shared_data import load_reference_edges, load_reference_table
from tests.structure.sampling.tables import (
    build_bimodal_table,
    build_flat_table,
    build_ragged_table,
    build_score_table,
    compute_edge_frequencies,
    enumerate_dags,
    simulate_table,
)

parametrize_method = pytest.mark.parametrize("method", ["exact", "mcmc"])


@parametrize_method
def test_sample_table_is_uniform_for_flat_scores(method):
    result = sample_table(build_flat_table(4), method=method, random_seed=1)
    counts = Counter(dag.tobytes() for dag in result.parents.reshape(-1, 4, 3))
    assert len(counts) == 543
    assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("adg", "mcmc"),
        ("ex2", "mcmc"),
        ("asia", "exact"),
        ("pigs_vienna", "exact"),
        ("fcv", "auto"),
    ],
)
def test_sample_table_defaults_match_reference_edges(name, method):
    table = load_reference_table(name)
    result = sample_table(table, method=method, random_seed=2)
    expected_edges = load_reference_edges(name).loc[list(table.nodes), list(table.nodes)]
    assert result.run["converged"]
    np.testing.assert_allclose(
        compute_edge_frequencies(result.parents), expected_edges, atol=0.012, rtol=0
    )


@parametrize_method
@pytest.mark.parametrize(("seed", "score_range"), [(0, 0), (1, 3), (2, 5000)])
def test_sample_table_matches_enumeration_on_ragged_tables(method, seed, score_range):
    table = build_ragged_table(5, np.random.default_rng(seed), score_range)
    dags, probabilities = enumerate_dags(table)
    result = sample_table(table, 2000, method=method, random_seed=seed)
    expected_edges = compute_edge_frequencies(dags, probabilities)
    np.testing.assert_allclose(compute_edge_frequencies(result.parents), expected_edges, atol=0.025)
    log_probability = dict(zip(map(bytes, dags), np.log(probabilities + 1e-300), strict=True))
    expected = [log_probability[bytes(dag)] for dag in result.parents[0]]
    assert np.ptp(result.lp[0] - expected) < 1e-6


def test_sample_table_mcmc_finds_mode_of_concentrated_posterior():
    table = simulate_table(16, 20_000, seed=11, degree=2, max_parents=2, nonlinearity=0.5)
    result = sample_table(table, 1000, method="mcmc", random_seed=3)
    assert result.run["converged"]
    np.testing.assert_allclose(
        compute_edge_frequencies(result.parents), exact_arc_probabilities(table), atol=0.04
    )


def test_sample_table_mcmc_is_correct_above_64_nodes():
    # In a path of equivalent edges, each of the n nodes is the root of a fifth of the DAGs.
    n, path_count = 5, 14
    scores = [
        {(): -500.0} | {(p,): 0.0 for p in (i - 1, i + 1) if p // n == i // n}
        for i in range(n * path_count)
    ]
    result = sample_table(build_score_table(scores), 500, random_seed=1)
    forward = np.append(np.diag(compute_edge_frequencies(result.parents), 1), 0).reshape(
        path_count, n
    )
    assert result.run["method"] == "mcmc"
    np.testing.assert_allclose(
        forward, np.tile([0.2, 0.4, 0.6, 0.8, 0], (path_count, 1)), atol=0.05
    )


@pytest.mark.parametrize("backward", [0.0, 1.5])
def test_sample_table_weights_distant_modes_correctly(backward):
    result = sample_table(build_bimodal_table(30, backward), 1000, random_seed=1)
    assert result.run["converged"]
    assert compute_edge_frequencies(result.parents)[1, 0] == pytest.approx(
        1 / (1 + np.exp(-backward)), abs=0.03
    )


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("draws", [None, 200])
def test_sample_table_reports_chains_that_cannot_mix(monkeypatch, chains, draws):
    monkeypatch.setattr(mcmc, "get_max_sweeps", lambda n: 1000)
    monkeypatch.setattr("bnppl.structure.sampling.sample.get_target_mcse", lambda n: 0.03)
    result = sample_table(build_bimodal_table(70), draws, chains=chains, random_seed=chains)
    assert len(result.parents) == chains
    assert result.run["converged"] is False
    assert "disagree" in result.run["message"]


def test_sample_table_falls_back_to_exact_if_chains_cannot_mix(monkeypatch):
    monkeypatch.setattr(mcmc, "get_max_sweeps", lambda n: 1000)
    monkeypatch.setattr("bnppl.structure.sampling.sample.get_target_mcse", lambda n: 0.02)
    monkeypatch.setattr("bnppl.structure.sampling.sample.MAX_AUTO_EXACT_NODES", 15)
    monkeypatch.setattr("bnppl.structure.sampling.chains.add_mode_jumps", lambda old, *_: old)
    result = sample_table(build_bimodal_table(16), random_seed=1)
    assert (result.run["method"], result.run["converged"]) == ("exact", True)


@parametrize_method
@pytest.mark.parametrize(
    ("scores", "edges"),
    [
        ([{(): -3.0}], [[0]]),
        ([{(): 0.0}, {(): 0.0}], [[0, 0], [0, 0]]),
        ([{(): 0.0, (1,): 9000.0}, {(0,): 0.0}], [[0, 1], [0, 0]]),
    ],
)
def test_sample_table_handles_tables_with_one_dag(method, scores, edges):
    result = sample_table(build_score_table(scores), 50, method=method, random_seed=1)
    assert compute_edge_frequencies(result.parents).tolist() == edges
    assert result.run["converged"] is True
    json.dumps(result.run, allow_nan=False)


@parametrize_method
def test_sample_table_single_draw_converges_only_if_exact(method):
    result = sample_table(build_flat_table(3), 1, chains=2, method=method, random_seed=1)
    assert result.parents.shape == (2, 1, 3, 2)
    assert result.run["converged"] is (method == "exact")


@parametrize_method
def test_sample_table_rejects_table_without_dag(method):
    with pytest.raises(InputError, match=r"admit no DAG.*'x1', 'x2'"):
        sample_table(build_score_table([{(): 0.0}, {(2,): 0.0}, {(0, 1): 0.0}]), method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws is 0"),
        ({"draws": 2.5}, "draws is 2.5"),
        ({"draws": 10**9}, "fewer draws"),
        ({"chains": 0}, "chains is 0"),
        ({"method": "mcm"}, "Did you mean 'mcmc'"),
    ],
)
def test_sample_table_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        sample_table(build_flat_table(2), **options)


@parametrize_method
def test_sample_table_accepts_minus_infinity_and_rejects_nan(method):
    table = build_flat_table(2)
    result = sample_table(
        replace(table, log_prior=np.array([0, -np.inf, 0, 0])), 50, method=method, random_seed=1
    )
    assert (
        compute_edge_frequencies(result.parents)[1, 0]
        == 0
        < compute_edge_frequencies(result.parents)[0, 1]
    )
    with pytest.raises(InputError, match="'x0' is nan"):
        sample_table(replace(table, log_prior=np.array([0, np.nan, 0, 0])), method=method)


def hash_draws(seed):
    table = simulate_table(12, 200, seed=1, max_parents=2)
    runs = [sample_table(table, 100, method=m, random_seed=seed) for m in ("exact", "mcmc")]
    return hashlib.sha256(b"".join(run.parents.tobytes() for run in runs)).hexdigest()


def test_sample_table_is_reproducible_across_processes_and_thread_counts():
    code = "from tests.structure.sampling.test_sample import hash_draws; print(hash_draws(5))"
    process = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"NUMBA_NUM_THREADS": "1"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout.strip() == hash_draws(5) != hash_draws(6)


def test_sample_table_is_exact_for_large_acyclic_table():
    gains = np.linspace(-3, 3, 39)
    rows = [(f"x{i}", (), 0.0) for i in range(40)]
    rows += [(f"x{i + 1}", (f"x{i}",), gain) for i, gain in enumerate(gains)]
    table = ScoreTable.from_frame(pd.DataFrame(rows, columns=["child", "parents", "log_evidence"]))
    result = sample_table(table, random_seed=0)
    assert result.run["method"] == "exact"
    frequencies = (result.parents[:, :, 1:, 0] >= 0).mean(axis=(0, 1))
    np.testing.assert_allclose(frequencies, 1 / (1 + np.exp(-gains)), atol=0.012)
