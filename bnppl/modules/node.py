"""The regression tree as the distribution of one node of an ordinary network."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bnppl.families.scored import ScoredFamily
from bnppl.modules.trees import SplitCandidates, fit_tree, make_candidates
from bnppl.utils.typing import Floats, Ints, ParentSets
from bnppl.utils.validation import check_count


def regression_tree(min_leaf: int = 5) -> ScoredFamily:
    """Return a family whose node is Gaussian in each leaf of a tree on its parents.

    It finds thresholds and interactions that a linear node misses. A parent set's score is that
    of the best tree found that splits on every parent, including the tree's prior.

    Parameters
    ----------
    min_leaf : int
        The minimum number of rows in a leaf.

    Returns
    -------
    ScoredFamily
        For use in ``families={node: ...}``.

    Examples
    --------
    >>> regression_tree().name
    'regression_tree'
    """
    make_scorer = partial(_make_scorer, check_count(min_leaf, name="min_leaf"))
    return ScoredFamily("regression_tree", make_scorer, seconds_per_row=5e-7)


def _make_scorer(
    min_leaf: int, response: Floats, terms: Floats, term_starts: Ints
) -> Callable[[ParentSets], Floats]:
    all_candidates = make_candidates(terms)
    squares = response**2
    # The approximate gain of an uninformative split, for a parent that no leaf can be split on.
    min_gain = -3 * math.log(len(response))

    def score_parent_set(parents: list[int]) -> float:
        spans = [range(term_starts[parent], term_starts[parent + 1]) for parent in parents]
        columns = [*span for span in spans]
        candidates = SplitCandidates(all_candidates.values[columns], all_candidates.order[columns])
        penalties = np.zeros(len(columns))
        tree, total, split_gains = fit_tree(
            candidates,
            response,
            squares,
            1,
            penalties=penalties,
            min_leaf=min_leaf,
            correlated=False,
        )
        # Penalize parents that the tree ignores; otherwise their edges would not affect the score.
        split_gains[tree.feature[tree.feature >= 0]] = 0
        ends = np.cumsum([len(span) for span in spans], dtype=np.int64)
        return total + sum(
            min(part.max(initial=min_gain), 0) for part in np.split(split_gains, ends)[:-1]
        )

    return lambda sets: np.array([score_parent_set(row[row >= 0].tolist()) for row in sets])
