"""Batched tests of conditional independence."""

from collections.abc import Callable, Sequence
from functools import cache
from numbers import Real

import numpy as np
from scipy.special import chdtrc, fdtrc

from bnppl.graphs.parent_sets import sort_sets
from bnppl.independence.contingency import compute_g_squared
from bnppl.model import Model
from bnppl.nodes.conjugate.counts import merge_rows
from bnppl.nodes.design_matrix import count_predictors
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints, ParentSets

type IndependenceTest = Callable[[int, Ints, ParentSets, Ints], Floats]
"""Takes a node, other nodes, sets of one size, and for each other node the row of its set."""
type UserTest = Callable[[str, str, list[str]], float | bool]


def build_g_squared_test(model: Model) -> IndependenceTest:
    """Build the G-squared test, for a categorical model without missing values."""
    columns = [node.column for node in model.spec.model_data.variables]
    level_counts = np.array([len(column.levels) for column in columns])
    codes, row_weights = merge_rows(
        np.array([column.values for column in columns]).astype(np.uint32)
    )

    def compute_p_values(node: int, other_nodes: Ints, sets: ParentSets, set_rows: Ints) -> Floats:
        statistics, dfs = compute_g_squared(
            codes, row_weights, level_counts, node, other_nodes, sets, set_rows.copy()
        )
        # If the set determines either node, df is 0 and the link is retained.
        return np.where(dfs > 0, chdtrc(dfs, np.maximum(statistics, 0)), 0.0)

    return compute_p_values


def build_regression_test(model: Model) -> IndependenceTest:
    """Build the likelihood ratio test, or the F test where it is exact. The score must be "aic"."""
    model_data, widths = model.spec.model_data, np.diff(model.design.column_starts)
    compute_gains = _build_gain_function(model)

    def compute_p_values(node: int, other_nodes: Ints, sets: ParentSets, set_rows: Ints) -> Floats:
        child = model_data.variables[node]
        df = widths[other_nodes] * count_predictors(child)
        deviance = np.maximum(2 * (compute_gains(node, other_nodes, sets, set_rows) + df), 0)
        if not child.glm_family.is_normal or child.grouping_indices:
            return np.asarray(chdtrc(df, deviance))
        row_count = (
            model_data.row_count if child.likelihood_rows is None else len(child.likelihood_rows)
        )
        term_count = (
            1 + widths[list(child.covariates)].sum() + widths[sets].sum(axis=1)[set_rows] + df
        )
        residual_df = row_count - term_count
        return np.asarray(fdtrc(df, residual_df, np.expm1(deviance / row_count) * residual_df / df))

    return compute_p_values


def wrap_user_test(function: UserTest, nodes: Sequence[str]) -> IndependenceTest:
    """Wrap a user's function, which is called once for each pair and set."""

    @cache
    def call_test(x: str, y: str, conditioning_set: tuple[str, ...]) -> float:
        result = function(x, y, list(conditioning_set))
        if not isinstance(result, Real | np.bool_) or not 0 <= float(result) <= 1:
            raise InputError(
                f"The test returned {result!r} for {x!r} and {y!r} given {list(conditioning_set)}. "
                "It must return a p-value, or True if they are independent."
            )
        return float(result)

    def compute_p_values(node: int, other_nodes: Ints, sets: ParentSets, set_rows: Ints) -> Floats:
        name_sets = [
            tuple(sorted(nodes[member] for member in members)) for members in sets.tolist()
        ]
        pairs = (sorted([nodes[node], nodes[y]]) for y in other_nodes)
        return np.array(
            [call_test(*pair, name_sets[row]) for pair, row in zip(pairs, set_rows, strict=True)]
        )

    return compute_p_values


def _build_gain_function(model: Model) -> IndependenceTest:
    """Build a function that returns the score gain from adding each other node to its set."""
    score = model.local_scores.log_evidence

    def compute_gains(node: int, other_nodes: Ints, sets: ParentSets, set_rows: Ints) -> Floats:
        extended = sort_sets(np.column_stack([sets[set_rows], other_nodes.astype(np.int16)]))
        # The same set is reached from each of its subsets, and is scored once.
        order = np.lexsort(extended.T[::-1])
        is_new = np.append(True, np.diff(extended[order], axis=0).any(axis=1))
        scores = np.empty(len(extended))
        scores[order] = score(node, extended[order[is_new]])[is_new.cumsum() - 1]
        return np.asarray(scores - score(node, sort_sets(sets))[set_rows])

    return compute_gains
