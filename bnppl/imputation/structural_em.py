"""The highest-scoring DAG for data with missing values, by structural EM.

References
----------
Friedman (1998), The Bayesian structural EM algorithm, Uncertainty in Artificial Intelligence 14.
"""

from dataclasses import replace
from time import monotonic

import numpy as np

from bnppl.graphs.parent_sets import to_parent_lists
from bnppl.imputation.gibbs import draw_thinned_imputations, estimate_mixing_time
from bnppl.imputation.missing_cells import (
    average_local_scores,
    build_structure_missing_model,
    initialize_imputation,
)
from bnppl.imputation.parent_set_subsampling import (
    build_pool,
    compute_frequencies,
    compute_subsample_sizes,
    draw_tempered_dags,
    drop_infinite_scores,
    find_pool_rows,
    score_candidate_sets,
)
from bnppl.model.spec import ModelSpec
from bnppl.scores.cost import EM_ITERATION_BUDGET, is_table_affordable
from bnppl.scores.local import LocalScores, build_table
from bnppl.scores.table import ScoreTable
from bnppl.structure.search import BestDag, check_search_options, find_best_dag, should_build_table
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Ints, ParentSets

# The number of imputations averaged in each iteration. The first iterations are only coarse.
_IMPUTATION_COUNTS = (1, 1, 4, 8, 8, 8)
_COARSE_ITERATIONS = 2
_SUBSAMPLE_FACTOR = 2
_MIN_SECONDS = 1e-3


def run_structural_em(
    spec: ModelSpec,
    rng: np.random.Generator,
    *,
    method: str = "auto",
    time_limit: float | None = None,
    progressbar: bool = False,
) -> BestDag:
    """Alternate between imputing under a DAG and finding the DAG with the highest mean score.

    The result is a local optimum, and its `log_evidence` is the mean over the last imputations.
    """
    check_search_options(method, time_limit)
    deadline = monotonic() + (time_limit or np.inf)
    missing_model = build_structure_missing_model(spec)
    designs = [initialize_imputation(missing_model, rng)]
    scores = average_local_scores(missing_model, designs)
    is_fast = is_table_affordable(scores.constraints, scores.seconds_per_set, EM_ITERATION_BUDGET)
    use_table = is_fast or should_build_table(scores, method, time_limit)
    tie_seed, mixing_time = int(rng.integers(2**32)), estimate_mixing_time(missing_model)
    candidates: tuple[Ints, ParentSets] | None = None
    dag: list[list[int]] = []
    with create_progress_bar("Structural EM", len(_IMPUTATION_COUNTS), show=progressbar) as bar:
        for iteration, count in enumerate(_IMPUTATION_COUNTS):
            start_time = monotonic()
            if iteration:
                designs = draw_thinned_imputations(
                    missing_model, designs[-1], dag, 1, mixing_time, rng
                )
                designs += draw_thinned_imputations(
                    missing_model, designs[0], dag, count - 1, 1, rng
                )
                scores = average_local_scores(missing_model, designs)
            source: ScoreTable | LocalScores = scores
            if use_table:
                source = drop_infinite_scores(
                    score_candidate_sets(scores, *candidates) if candidates else build_table(scores)
                )
            # Half of the remaining time, so that the first and worst imputation is not the last.
            timeout = (
                None if time_limit is None else max((deadline - monotonic()) / 2, _MIN_SECONDS)
            )
            best = find_best_dag(source, method=method, time_limit=timeout, random_seed=tie_seed)
            if (
                isinstance(source, ScoreTable)
                and not is_fast
                and iteration == _COARSE_ITERATIONS - 1
            ):
                candidates = _select_candidate_sets(source, scores, best.parents, rng)
            previous_dag, dag = dag, to_parent_lists(best.parents)
            bar.update()
            is_converged = dag == previous_dag and iteration >= _COARSE_ITERATIONS
            if is_converged or 2 * monotonic() - start_time > deadline:
                break
    return replace(best, optimal=False, gap=np.inf, method="structural_em")


def _select_candidate_sets(
    table: ScoreTable, scores: LocalScores, best: ParentSets, rng: np.random.Generator
) -> tuple[Ints, ParentSets]:
    """Select the parent sets that may be optimal for another imputation: a full table is slow."""
    pool = build_pool(table)
    probabilities = compute_frequencies(pool, draw_tempered_dags(table, rng))
    probabilities[find_pool_rows(pool, best)] = np.inf
    lengths = (_SUBSAMPLE_FACTOR * compute_subsample_sizes(scores.seconds_per_set)).astype(np.int64)
    selected = [
        start + np.argsort(-probabilities[start:stop], kind="stable")[:length]
        for start, stop, length in zip(table.starts, table.starts[1:], lengths, strict=False)
    ]
    rows = np.sort(np.concatenate(selected))
    return np.searchsorted(rows, table.starts), table.parents[rows]
