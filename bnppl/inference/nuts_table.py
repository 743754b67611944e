"""Replace Laplace scores by NUTS scores for the parent sets with most posterior mass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from bnppl.nodes.nuts.evidence import EvidenceEstimator, SampledEvidence
from bnppl.scores.table import ScoreTable
from bnppl.structure.draws import DagDraws
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats

_MAX_ROUNDS = 20


def refine_table(
    table: ScoreTable,
    initial_draws: DagDraws,
    resample: Callable[[ScoreTable], DagDraws],
    evidence: EvidenceEstimator,
    coverage: float,
    progressbar: bool,
) -> tuple[ScoreTable, DagDraws, pd.DataFrame]:
    """Alternate scoring and sampling until scored sets cover `coverage` of each node's posterior.

    The other sets keep their Laplace score, plus the mean correction of their node.
    """
    scored: dict[int, SampledEvidence] = {}
    children = np.repeat(np.arange(len(table.nodes)), np.diff(table.starts))
    refined, dags = table, initial_draws
    for _ in range(_MAX_ROUNDS):
        probabilities = _compute_set_probabilities(table, dags)
        # Later rounds tolerate 1.5 times the unscored mass, to allow for Monte Carlo error.
        selected_rows = _select_rows(table, probabilities, scored, 1 - coverage)
        if scored and not _select_rows(table, probabilities, scored, 1.5 * (1 - coverage)):
            break
        with create_progress_bar("Scoring by NUTS", len(selected_rows), show=progressbar) as bar:
            for row in selected_rows:
                scored[row] = evidence(int(children[row]), _get_parents(table, row))
                bar.update()
        rows = np.array(list(scored))
        differences = (
            np.array([estimate.log_evidence for estimate in scored.values()])
            - table.log_evidence[rows]
        )
        corrections = (np.bincount(children[rows], differences) / np.bincount(children[rows]))[
            children
        ]
        corrections[rows] = differences
        refined = replace(table, log_evidence=table.log_evidence + corrections)
        dags = resample(refined)
    probabilities = _compute_set_probabilities(table, dags)
    report = pd.DataFrame(
        {
            "node": table.nodes[children[row]],
            "parent_set": ", ".join(table.nodes[parent] for parent in _get_parents(table, row)),
            "probability": probabilities[row],
            "laplace": table.log_evidence[row],
            "nuts": estimate.log_evidence,
            "difference": estimate.log_evidence - table.log_evidence[row],
            "standard_error": estimate.standard_error,
            "divergences": estimate.divergences,
        }
        for row, estimate in scored.items()
    )
    return (
        refined,
        dags,
        report.sort_values("difference", key=abs, ascending=False, ignore_index=True),
    )


def _get_parents(table: ScoreTable, row: int) -> tuple[int, ...]:
    return tuple(parent for parent in table.parents[row].tolist() if parent >= 0)


def _compute_set_probabilities(table: ScoreTable, dags: DagDraws) -> Floats:
    """Return the proportion of the draws that contain each row of `table`."""
    probabilities = np.zeros(len(table))
    draws = np.concatenate(dags.parents)
    for child in range(len(table.nodes)):
        rows = {_get_parents(table, row): row for row in range(*table.starts[child : child + 2])}
        for members, count in zip(
            *np.unique(draws[:, child], axis=0, return_counts=True), strict=True
        ):
            if (key := tuple(members[members >= 0].tolist())) in rows:
                probabilities[rows[key]] = count / len(draws)
    return probabilities


def _select_rows(
    table: ScoreTable,
    probabilities: Floats,
    scored: dict[int, SampledEvidence],
    max_unscored_mass: float,
) -> list[int]:
    """Select each node's most probable sets, leaving at most `max_unscored_mass` unscored."""
    unscored = probabilities.copy()
    unscored[list(scored)] = 0.0
    selected_rows = []
    for start, stop in zip(table.starts, table.starts[1:], strict=False):
        ascending = start + np.argsort(unscored[start:stop], kind="stable")
        selected_rows += ascending[unscored[ascending].cumsum() > max_unscored_mass][::-1].tolist()
    return selected_rows
