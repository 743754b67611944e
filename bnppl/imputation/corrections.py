"""Offsets that turn the screening score of any imputation into the model's score.

A score with optional terms and reordering is too slow for every sweep. Its difference from the
screening score, a control variate, varies little between imputations, so a few estimate it.
"""

from dataclasses import replace

import numpy as np

from bnppl.graphs.parent_sets import to_parent_lists
from bnppl.imputation.gibbs import draw_thinned_imputations, estimate_mixing_time
from bnppl.imputation.missing_cells import MissingDataModel, average_local_scores
from bnppl.imputation.parent_set_subsampling import (
    ParentSetPool,
    build_pool,
    compute_frequencies,
    draw_tempered_dags,
)
from bnppl.nodes.design_matrix import Design
from bnppl.scores.cost import CORRECTION_BUDGET, estimate_scoring_seconds, is_table_affordable
from bnppl.scores.local import build_table
from bnppl.scores.table import ScoreTable
from bnppl.structure.on_demand import grow_table
from bnppl.utils.typing import ParentSets

_MIN_IMPUTATIONS, _MAX_IMPUTATIONS, _BUDGET_SECONDS = 3, 24, 6.0
_BURN_IN = 3  # in mixing times


def build_corrected_pool(
    missing_model: MissingDataModel, imputed: Design, rng: np.random.Generator, progressbar: bool
) -> tuple[ParentSetPool, Design, ParentSets]:
    """Return the pool with its corrections, the latest imputation, and overdispersed DAGs."""
    spec, mixing_time = missing_model.spec, estimate_mixing_time(missing_model)
    seconds = estimate_scoring_seconds(spec.constraints, spec.seconds_per_set)
    imputation_count = int(np.clip(_BUDGET_SECONDS / seconds, _MIN_IMPUTATIONS, _MAX_IMPUTATIONS))

    def score_imputations(designs: list[Design]) -> ScoreTable:
        scores = average_local_scores(missing_model, designs)
        if is_table_affordable(spec.constraints, spec.seconds_per_set, CORRECTION_BUDGET):
            return build_table(scores, progressbar=progressbar)
        return grow_table(scores, rng, progressbar=progressbar)

    designs, dags = [imputed], draw_tempered_dags(score_imputations([imputed]), rng)
    for dag in rng.choice(dags, _BURN_IN + imputation_count):
        arguments = (designs[-1], to_parent_lists(dag), 1, mixing_time, rng)
        designs += draw_thinned_imputations(missing_model, *arguments)
    table = score_imputations(designs := designs[-imputation_count:])
    sets_by_node = list(enumerate(np.split(table.parents, table.starts[1:-1])))
    screening = [
        np.concatenate([scorer(*node_sets) for node_sets in sets_by_node])
        for scorer in map(spec.network_score.build_screening_scorer, designs)
    ]
    pool, dags = build_pool(table), draw_tempered_dags(table, rng)
    pool = replace(
        pool,
        corrections=table.log_evidence - np.mean(screening, axis=0),
        probabilities=compute_frequencies(pool, dags),
    )
    return pool, designs[-1], dags
