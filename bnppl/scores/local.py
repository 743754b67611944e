"""Local scores on demand, and the full table made from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.graphs.parent_sets import count_parent_sets, list_parent_sets
from bnppl.scores.cost import MAX_PARENT_SETS
from bnppl.scores.screening import ScreeningScorer
from bnppl.scores.table import ScoreTable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, ParentSets

type Batch = tuple[int, ParentSets]

_TASK_SECONDS = 0.1


@dataclass(frozen=True, slots=True, eq=False)
class LocalScores:
    """The interface of a model to structure learning when there is no full table.

    Both functions take a child and its parent sets as rows, and return one value per row. They
    are thread-safe, and fastest on many sets in depth-first order. `seconds_per_set` is a cost
    estimate for each child that depends only on the shape of the data. `screening` is a cheap
    approximation to `log_evidence`, which selects the sets to score if that is slow. With
    `is_parallel`, children share regressions, which concurrent calls would repeat.
    """

    constraints: Constraints
    log_evidence: Callable[[int, ParentSets], Floats]
    log_prior: Callable[[int, ParentSets], Floats]
    seconds_per_set: Floats
    screening: ScreeningScorer | None = None
    is_parallel: bool = False  # whether one call to `log_evidence` uses all cores
    map_remotely: Callable[[Sequence[Batch]], Iterator[Floats]] | None = None


def evaluate_batches(scores: LocalScores, batches: Sequence[Batch]) -> Iterator[Floats]:
    """Yield each batch's log evidence."""
    if scores.map_remotely:
        return scores.map_remotely(batches)
    if scores.is_parallel:
        return (scores.log_evidence(*batch) for batch in batches)
    return map_parallel(lambda batch: scores.log_evidence(*batch), batches)


def build_table(scores: LocalScores, *, progressbar: bool = False) -> ScoreTable:
    """Score every parent set that the constraints allow, on all cores."""
    constraints = scores.constraints
    check_table_size(constraints)
    sets = [list_parent_sets(constraints, child) for child in range(len(constraints.nodes))]
    # Chunks do not depend on the thread count, so neither does floating-point rounding.
    chunks = [
        (child, sets[child][start : start + size])
        for child, size in enumerate(np.ceil(_TASK_SECONDS / scores.seconds_per_set).astype(int))
        for start in range(0, len(sets[child]), size)
    ]
    starts = np.cumsum([0, *map(len, sets)])
    evidence = []
    with create_progress_bar("Scoring parent sets", starts[-1], show=progressbar) as bar:
        for values in evaluate_batches(scores, chunks):
            evidence.append(values)
            bar.update(len(values))
    priors = [scores.log_prior(child, rows) for child, rows in enumerate(sets)]
    return ScoreTable(
        constraints.nodes,
        starts,
        np.concatenate(sets),
        np.concatenate(evidence),
        np.concatenate(priors),
    )


def check_table_size(constraints: Constraints) -> None:
    """Raise `InputError` if there are more than `MAX_PARENT_SETS` parent sets."""
    if (total := sum(count_parent_sets(constraints))) > MAX_PARENT_SETS:
        raise InputError(
            t"With {len(constraints.nodes)} nodes and up to {constraints.max_parents.max()} "
            t"parents there are {Decimal(total):.3g} parent sets, and the limit in memory is "
            t"{MAX_PARENT_SETS:,}. Set a limit such as {Option('max_parents', 3)}, exclude "
            t"columns, or restrict the edges with tiers or candidates. By default, sampling and "
            t"search need no full table."
        )
