"""Each kind of move, alone, must preserve the posterior. Full-network blocks would hide errors."""

from dataclasses import replace

import numpy as np
import pytest

from bnppl.structure.sampling import advance, exact_arc_probabilities
from bnppl.structure.sampling.adaptation import build_proposal
from bnppl.structure.sampling.initialization import select_initial_rows
from bnppl.structure.sampling.mode_jumps import NO_MODE_JUMPS, append_mode_jumps
from bnppl.structure.sampling.moves import run_sweeps
from bnppl.structure.sampling.parent_set_index import INCLUSION_SCALE, build_target, index_table
from bnppl.utils.errors import InputError
from tests.structure.sampling.tables import (
    build_flat_table,
    build_score_table,
    compute_edge_frequencies,
    enumerate_dags,
    simulate_table,
)


@pytest.mark.parametrize(("size", "block_moves"), [(1, 0), (1, 12), (2, 6), (4, 3)])
def test_run_sweeps_preserves_posterior_under_any_subsample(size, block_moves):
    table, rng, draw_count = simulate_table(6, 12, seed=size), np.random.default_rng(1), 40_000
    sets, _, links = index_table(table)
    inclusion = np.append(
        0, rng.integers(INCLUSION_SCALE // 20, INCLUSION_SCALE, len(table)).cumsum()
    )
    proposal = build_proposal(build_target(sets, inclusion, 1.0), links, 0.5)
    proposal = proposal._replace(size_cdf=np.append(np.zeros(size), 1.0), block_moves=block_moves)
    rows, trace = (
        select_initial_rows(table, sets.scores, np.arange(6)),
        np.empty((draw_count, 6), np.int64),
    )
    thin = 1 if block_moves else 10
    run_sweeps(sets, proposal, rng, rows, draw_count * thin, thin, 0, trace)
    expected = exact_arc_probabilities(table)
    np.testing.assert_allclose(compute_edge_frequencies(table.parents[trace]), expected, atol=0.02)


@pytest.mark.parametrize("region", [[0, 1, 2, 3, 4, 5], [1, 2, 4, 5]])
def test_propose_mode_jump_preserves_posterior_under_any_orders(region):
    table, rng, draw_count = simulate_table(6, 12, seed=3), np.random.default_rng(1), 60_000
    sets, _, links = index_table(table)
    inclusion = np.append(
        0, rng.integers(INCLUSION_SCALE // 20, INCLUSION_SCALE, len(table)).cumsum()
    )
    # One mode's orders are similar, so DAGs are compatible with very different numbers of them.
    shape = NO_MODE_JUMPS.predecessors.shape[1] // 2, 6
    modes = np.arange(6) + rng.normal(size=shape), rng.normal(size=shape)
    jumps = append_mode_jumps(NO_MODE_JUMPS, [(np.array(region), *modes)], 6)._replace(
        attempt_count=10
    )
    proposal = build_proposal(build_target(sets, inclusion, 1.0), links, 0.5)
    proposal = proposal._replace(block_moves=0, jumps=jumps)
    rows, trace = (
        select_initial_rows(table, sets.scores, np.arange(6)),
        np.empty((draw_count, 6), np.int64),
    )
    run_sweeps(sets, proposal, rng, rows, draw_count * 2, 2, 0, trace)
    expected = exact_arc_probabilities(table)
    np.testing.assert_allclose(compute_edge_frequencies(table.parents[trace]), expected, atol=0.02)


def test_advance_preserves_joint_posterior_when_scores_change():
    # A Gibbs sampler over the DAG and a binary variable, which selects one of two tables.
    rng, flat = np.random.default_rng(1), build_flat_table(3)
    tables = [replace(flat, log_evidence=rng.normal(size=len(flat))) for _ in range(2)]
    dags, _ = enumerate_dags(flat)
    row_by_set = {(row // 4, bytes(members)): row for row, members in enumerate(flat.parents)}

    def get_weights(dag):
        rows = [row_by_set[node, bytes(members)] for node, members in enumerate(dag)]
        return np.exp([table.log_evidence[rows].sum() for table in tables])

    dag, sampled = advance(flat, None, rng, 0), []
    for _ in range(2500):
        dag = advance(
            tables[rng.choice(2, p=get_weights(dag) / get_weights(dag).sum())], dag, rng, 1
        )
        sampled.append(dag)
    expected = compute_edge_frequencies(dags, [get_weights(dag).sum() for dag in dags])
    np.testing.assert_allclose(compute_edge_frequencies(np.array(sampled)), expected, atol=0.04)


@pytest.mark.parametrize("parents", [[[1], [0]], [[-1], [-1]]])
def test_advance_rejects_invalid_initial_dag(parents):
    table = build_score_table([{(): 0.0, (1,): 0.0}, {(0,): 0.0}])
    with pytest.raises(InputError, match="cycle, or a set that the table lacks"):
        advance(table, np.array(parents, np.int16), np.random.default_rng(1), 1)
