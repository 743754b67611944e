"""A closed-form score bound to the columns of a table."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache, partial
from math import log
from threading import Lock
from typing import Protocol

import numpy as np

from bnppl.data.columns import Column
from bnppl.nodes.conjugate import counts, gaussian
from bnppl.nodes.model_data import ModelData, select_likelihood_rows
from bnppl.utils.typing import Bools, Floats, Ints, ParentSets, Scorer

_CACHE_BYTES = 400_000_000


class ClosedForm(Hashable, Protocol):
    """What a conjugate node needs to know of its score."""

    @property
    def name(self) -> str: ...

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        """Return a prior kind from `counts`, and its strength or the penalty per parameter."""

    def get_wishart_df(self, node_count: int) -> float | None:
        """Return the Wishart prior's degrees of freedom minus `node_count`, if there is one."""


def build_conjugate_scorer(
    record: ClosedForm,
    columns: Sequence[Column],
    rows: Bools | None = None,
    regimes: Ints | None = None,
) -> Scorer:
    """Build a scorer of parent sets. Sufficient statistics are computed on first use.

    Parameters
    ----------
    record : ClosedForm
    columns : sequence of Column
        Without missing values. A column with levels is discrete, and one without is continuous.
    rows : ndarray of bool, shape (child, row), optional
        The rows in each child's likelihood.
    regimes : ndarray of int, shape (child, row), optional
        The rows of each of a child's regimes are scored as a separate table.
    """
    level_counts = np.array([len(column.levels) for column in columns])
    row_count = len(columns[0].values)
    # Children with the same row mask share the cached statistics.
    cache_size = max(_CACHE_BYTES // (12 * len(columns) * (row_count + len(columns))), 4)
    lock = Lock()

    @lru_cache(maxsize=cache_size)
    def get_score_function(packed_mask: bytes) -> Scorer:
        row_mask = np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=row_count).view(bool)
        return _build_score_function(
            record, np.array([column.values[row_mask] for column in columns]), level_counts
        )

    @cache
    def list_row_masks(child: int) -> list[bytes]:
        row_mask = np.ones(row_count, bool) if rows is None else rows[child]
        regime = np.zeros(row_count, int) if regimes is None else regimes[child]
        return [
            np.packbits(row_mask & (regime == code)).tobytes()
            for code in np.unique(regime[row_mask])
        ]

    def compute_log_evidence(child: int, sets: ParentSets) -> Floats:
        sets = np.array(sets, dtype=np.int16, order="C")
        total = np.zeros(len(sets))
        for packed_mask in list_row_masks(child):
            with lock:
                score_function = get_score_function(packed_mask)
            total += score_function(int(child), sets)
        if record.name.startswith("mdl"):
            total -= log(len(columns)) * (1 + (sets >= 0).sum(axis=1))
        return total

    return compute_log_evidence


def _build_score_function(record: ClosedForm, values: Floats, level_counts: Ints) -> Scorer:
    """Return the function that scores one block of rows, from `values` with dims (column, row)."""
    prior_kind, strength = record.get_prior_or_penalty(values.shape[1])
    if not level_counts.any():
        centered, products = gaussian.center_columns(values)
        if (residual_df := record.get_wishart_df(len(level_counts))) is not None:
            return partial(
                gaussian.compute_bge_scores,
                centered,
                products,
                iss_mu=strength,
                residual_df=residual_df,
            )
        return partial(
            gaussian.compute_regression_scores, centered, products, parameter_cost=strength
        )
    codes = np.where(level_counts[:, None] > 0, values, 0).astype(np.uint32)
    distinct, frequencies = counts.merge_rows(codes)

    def score_parent_sets(child: int, sets: ParentSets) -> Floats:
        if not level_counts[child]:
            return gaussian.compute_conditional_scores(
                values, codes, level_counts, child, sets, strength
            )
        # Sets with a continuous parent are scored as if it were constant, and then set to -inf.
        sizes = np.maximum(level_counts, 1)
        scores = counts.compute_table_scores(
            distinct, frequencies, sizes, child, sets, prior_kind, strength
        )
        if not level_counts.all():
            scores[(np.append(level_counts, 1)[sets] == 0).any(axis=1)] = -np.inf
        return scores

    return score_parent_sets


def bind_closed_form(model_data: ModelData, score: ClosedForm) -> Scorer:
    nodes = model_data.variables[: model_data.node_count]
    rows = regimes = None
    if any(node.likelihood_rows is not None or node.covariates for node in nodes):
        rows = np.zeros((len(nodes), model_data.row_count), dtype=bool)
        regimes = np.zeros(rows.shape, dtype=np.int64)
        for child, node in enumerate(nodes):
            rows[child, select_likelihood_rows(node, np.arange(model_data.row_count))] = True
            for indicator in node.covariates:
                regimes[child] = model_data.variables[indicator].column.values
    return build_conjugate_scorer(score, [node.column for node in nodes], rows, regimes)
