"""Markov chains on the joint posterior of the DAG and the missing values.

A sweep draws the parameters, then the missing values, and then, with the parameters marginalised,
several DAGs.

References
----------
Tanner and Wong (1987), Journal of the American Statistical Association 82, 528-540.
"""

from dataclasses import dataclass, replace
from itertools import cycle
from math import ceil

import numpy as np

from bnppl.graphs.parent_sets import count_parent_sets, pad_to_width, to_parent_lists
from bnppl.imputation.corrections import build_corrected_pool
from bnppl.imputation.gibbs import estimate_mixing_time, resample_missing_values
from bnppl.imputation.missing_cells import MissingDataModel, copy_node_values, initialize_imputation
from bnppl.imputation.parent_set_subsampling import (
    ParentProposalWeights,
    ParentSetPool,
    ParentSetSubsample,
    Subsampler,
    build_pool,
    build_proposal_weights,
    compute_frequencies,
    compute_oversampling,
    draw_tempered_dags,
    drop_infinite_scores,
)
from bnppl.imputation.scoring import (
    build_chain_scorer,
    build_reference_scores,
    estimate_seconds_per_set,
    has_sampled_group_sds,
)
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.node_model import GroupSdState
from bnppl.scores.cost import IMPUTATION_BUDGET, estimate_table_seconds, is_table_affordable
from bnppl.scores.local import build_table
from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling import moves
from bnppl.structure.sampling.adaptation import LARGE_BLOCK_DECAY, build_proposal
from bnppl.structure.sampling.parent_set_index import index_table
from bnppl.structure.search import find_best_dag
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints, ParentSets

_PILOT_SECONDS = 2.0
_MIN_TABLES, _MAX_TABLES = 2, 6
_GRAPH_SWEEPS = 64
_SD_REFRESH_PROBABILITY = 0.08


@dataclass(slots=True, eq=False)
class Chain:
    """An imputation, a DAG with dims (node, slot), and the chain's random generator.

    `log_group_sds` has dims (node, grouping), and is NaN where the chain samples no SD.
    """

    imputed: Design
    dag: ParentSets
    log_group_sds: Floats
    rng: np.random.Generator


def initialize_chains(
    missing_model: MissingDataModel,
    chain_count: int,
    rng: np.random.Generator,
    *,
    progressbar: bool,
) -> tuple[list[Chain], ParentSetPool | ParentProposalWeights]:
    """Initialise overdispersed chains, and estimate which parent sets are worth scoring."""
    imputed = initialize_imputation(missing_model, rng)
    constraints, set_seconds = (
        missing_model.spec.constraints,
        estimate_seconds_per_set(missing_model),
    )
    is_linear_evidence = missing_model.spec.network_score.is_linear_evidence
    if is_linear_evidence and not is_table_affordable(constraints, set_seconds, IMPUTATION_BUDGET):
        proposal_weights = build_proposal_weights(
            copy_node_values(missing_model.design), constraints
        )
        return [
            _initialize_by_search(missing_model, chain_args)
            for chain_args in rng.spawn(chain_count)
        ], proposal_weights
    build = _build_exact_pool if is_linear_evidence else build_corrected_pool
    pool, imputed, dags = build(missing_model, imputed, rng, progressbar)
    starts = zip(cycle(rng.permutation(dags)), rng.spawn(chain_count))
    return [_create_chain(imputed, *chain_args) for chain_args in starts], pool


def _build_exact_pool(
    missing_model: MissingDataModel, imputed: Design, rng: np.random.Generator, progressbar: bool
) -> tuple[ParentSetPool, Design, ParentSets]:
    """Return the pool of all sets, the latest imputation, and overdispersed DAGs."""
    set_seconds = estimate_seconds_per_set(missing_model)
    seconds = estimate_table_seconds(missing_model.spec.constraints, set_seconds)
    pilot_dags: list[ParentSets] = []
    for _ in range(int(np.clip(_PILOT_SECONDS / seconds, _MIN_TABLES, _MAX_TABLES))):
        for _ in range(estimate_mixing_time(missing_model) if pilot_dags else 0):
            imputed = resample_missing_values(
                missing_model, imputed, to_parent_lists(pilot_dags[-1][-1]), rng
            )
        table = build_table(build_reference_scores(missing_model, imputed), progressbar=progressbar)
        pilot_dags.append(draw_tempered_dags(table, rng))
    pool = build_pool(table)
    probabilities = compute_frequencies(pool, np.concatenate(pilot_dags))
    pool = replace(
        pool,
        cached_scores=_select_constant_scores(missing_model, table),
        probabilities=probabilities,
    )
    return pool, imputed, pilot_dags[-1]


def estimate_sweep_seconds(missing_model: MissingDataModel) -> float:
    """Estimate the processor time of one sweep, from the shape of the data alone."""
    spec, set_seconds = missing_model.spec, estimate_seconds_per_set(missing_model)
    set_counts = np.minimum(
        2 * compute_oversampling(set_seconds) ** 0.7, count_parent_sets(spec.constraints)
    )
    is_grouped, n = has_sampled_group_sds(missing_model), spec.model_data.node_count
    cell_count = sum(len(missing.rows) for missing in missing_model.missing_cells)
    overhead = (7e-4 + 3e-8 * spec.model_data.row_count) * (
        n + is_grouped.sum()
    ) + 1e-6 * cell_count
    return float((set_counts + 2 + 2 * is_grouped) @ set_seconds + overhead)


def run_sweep(
    missing_model: MissingDataModel, subsampler: Subsampler, draw_count: int, chain: Chain
) -> tuple[ParentSets, Floats]:
    """Advance `chain` by one imputation. Return the DAGs drawn under it, and their scores."""
    dag, rng = to_parent_lists(chain.dag), chain.rng
    drawn_sds = chain.log_group_sds.copy()
    imputed = resample_missing_values(missing_model, chain.imputed, dag, rng, drawn_sds)
    subsample = subsampler(chain.dag, rng)
    evidence, log_group_sds = _score_subsample(missing_model, imputed, subsample, chain)
    if np.isfinite(evidence[subsample.current_rows]).all():
        chain.imputed = imputed
    else:
        # A criterion is undefined if a cell has too few rows, so the imputation is rejected.
        evidence, log_group_sds = _score_subsample(missing_model, chain.imputed, subsample, chain)
    nodes, weights = (
        missing_model.spec.constraints.nodes,
        subsample.log_prior - subsample.log_inclusion,
    )
    table = drop_infinite_scores(
        ScoreTable(nodes, subsample.starts, subsample.parents, evidence, weights)
    )
    finite_rows = np.flatnonzero(np.isfinite(evidence))
    rows = finite_rows[
        _draw_dag_rows(table, np.searchsorted(finite_rows, subsample.current_rows), draw_count, rng)
    ]
    chain.dag, chain.log_group_sds = subsample.parents[rows[-1]], log_group_sds[rows[-1]]
    if not missing_model.spec.network_score.is_linear_evidence:
        # Its scores do not depend on the SDs, which cost most of a sweep to draw afresh.
        is_stale = rng.random((len(dag), 1)) < _SD_REFRESH_PROBABILITY
        chain.log_group_sds = np.where(is_stale, np.nan, drawn_sds)
    return subsample.parents[rows], (evidence + subsample.log_prior)[rows].sum(axis=1)


def _score_subsample(
    missing_model: MissingDataModel,
    imputed: Design,
    subsample: ParentSetSubsample,
    chain: Chain,
) -> tuple[Floats, Floats]:
    """Return the log evidence of each set in `subsample`, and its log random-effect SDs."""
    scorer = build_chain_scorer(missing_model, imputed)
    grouped_nodes = np.flatnonzero(has_sampled_group_sds(missing_model))
    evidence, log_group_sds = (
        subsample.cached_scores.copy(),
        np.full((len(subsample.cached_scores), 2), np.nan),
    )
    states = {
        child: GroupSdState(
            subsample.current_rows[child] - subsample.starts[child], chain.log_group_sds[child], rng
        )
        for child, rng in zip(
            grouped_nodes.tolist(), chain.rng.spawn(len(grouped_nodes)), strict=True
        )
    }
    unscored = np.flatnonzero(np.isnan(evidence))
    offsets = np.searchsorted(unscored, subsample.starts).tolist()

    def score_node(child: int) -> None:
        if len(rows := unscored[offsets[child] : offsets[child + 1]]):
            evidence[rows], log_group_sds[rows] = scorer(
                child, subsample.parents[rows], states.get(child)
            )

    list(map_parallel(score_node, range(len(chain.dag))))
    return evidence + subsample.corrections, log_group_sds


def _draw_dag_rows(
    table: ScoreTable, rows: Ints, draw_count: int, rng: np.random.Generator
) -> Ints:
    """Run MCMC from the DAG `rows`. Return DAGs as rows of `table`, with dims (draw, node)."""
    sets, target, links = index_table(table)
    proposal, thin = (
        build_proposal(target, links, LARGE_BLOCK_DECAY),
        ceil(_GRAPH_SWEEPS / draw_count),
    )
    dag_rows = np.empty((draw_count, len(rows)), np.int64)
    moves.run_sweeps(sets, proposal, rng, rows, draw_count * thin, thin, 0, dag_rows)
    return dag_rows


def _select_constant_scores(missing_model: MissingDataModel, table: ScoreTable) -> Floats:
    """Return the scores that depend on no missing value or sampled SD, and NaN for the others."""
    has_missing = np.zeros(len(table.nodes) + 1, dtype=bool)
    has_missing[[cells.node for cells in missing_model.missing_cells]] = True
    is_variable = np.repeat(
        has_missing[:-1] | has_sampled_group_sds(missing_model), np.diff(table.starts)
    )
    return np.where(
        is_variable | has_missing[table.parents].any(axis=1), np.nan, table.log_evidence
    )


def _create_chain(imputed: Design, dag: ParentSets, rng: np.random.Generator) -> Chain:
    return Chain(imputed, dag, np.full((len(dag), 2), np.nan), rng)


def _initialize_by_search(missing_model: MissingDataModel, rng: np.random.Generator) -> Chain:
    """Initialise a chain with a new imputation and the DAG that hill climbing finds for it."""
    imputed = initialize_imputation(missing_model, rng)
    best = find_best_dag(
        build_reference_scores(missing_model, imputed), method="hill_climb", random_seed=rng
    )
    width = int(missing_model.spec.constraints.max_parents.max())
    return _create_chain(imputed, pad_to_width(best.parents, width), rng)
