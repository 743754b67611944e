"""Row layouts for the solver: deduplicated, sorted by group, or reduced to sufficient statistics.

Nodes with the same likelihood rows and groupings share one layout.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.data.groups import compute_group_means
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.laplace.problem import EMPTY_INDICES, EMPTY_VECTOR, Groups, SufficientStatistics
from bnppl.nodes.laplace.workspace import BLOCK_ROWS
from bnppl.nodes.model_data import Variable, select_likelihood_rows
from bnppl.utils.typing import Floats, Ints

_MAX_DISTINCT_FRACTION = 0.8
# Noise of this variance, relative to the child's, keeps the score of an exact copy finite.
_NOISE_FLOOR = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class RowLayout:
    """The ordered row indices, with the number of duplicates of each row as its weight."""

    rows: Ints | slice
    weights: Floats
    matrix: Floats
    groups: Groups


@dataclass(frozen=True, slots=True, eq=False)
class MomentLayout:
    """Group-centred design columns, and the sufficient statistics shared by normal children."""

    codes: Ints
    deviations: Floats
    moments: SufficientStatistics


def build_row_layout(design: Design, variable: Variable) -> RowLayout:
    rows, weights, groups = order_rows(design, variable)
    is_unchanged = len(rows) == design.model_data.row_count and not variable.grouping_indices
    selection = slice(None) if is_unchanged else rows
    return RowLayout(selection, weights, np.ascontiguousarray(design.matrix[:, selection]), groups)


def order_rows(design: Design, variable: Variable) -> tuple[Ints, Floats, Groups]:
    """Return the distinct likelihood rows sorted by group, their weights, and the groups."""
    rows = select_likelihood_rows(variable, np.arange(design.model_data.row_count))
    groupings = [design.model_data.groupings[index] for index in variable.grouping_indices]
    rows, weights = _merge_equal_rows(design, rows, [grouping.codes for grouping in groupings])
    if not groupings:
        return rows, weights, Groups()
    order = np.argsort(groupings[0].codes[rows], kind="stable")
    rows, weights = rows[order], weights[order] if weights.size else weights
    groups = _build_groups(*(np.unique(g.codes[rows], return_inverse=True)[1] for g in groupings))
    return rows, weights, groups


def build_moment_layout(design: Design, variable: Variable) -> MomentLayout:
    matrix = (
        design.matrix
        if variable.likelihood_rows is None
        else design.matrix[:, variable.likelihood_rows]
    )
    if variable.grouping_indices:
        labels = select_likelihood_rows(
            variable, design.model_data.groupings[variable.grouping_indices[0]].codes
        )
        codes = np.unique(labels, return_inverse=True)[1]
        means = compute_group_means(matrix, codes)
        deviations = matrix - means[:, codes]
    else:
        codes, means = np.zeros(matrix.shape[1], dtype=np.int64), matrix.mean(axis=1, keepdims=True)
        deviations = matrix - means
    sizes = np.bincount(codes).astype(np.float64)
    moments = SufficientStatistics(gram=deviations @ deviations.T, column_means=means, sizes=sizes)
    return MomentLayout(codes, deviations, moments)


def compute_response_moments(layout: MomentLayout, y: Floats) -> SufficientStatistics:
    means = np.bincount(layout.codes, y) / layout.moments.sizes
    deviations = y - means[layout.codes]
    floor = _NOISE_FLOOR * (np.square(y - y.sum() / len(y)).sum() or len(y))
    return layout.moments._replace(
        cross_products=layout.deviations @ deviations,
        sum_of_squares=float(np.square(deviations).sum() + floor),
        response_means=means,
    )


def _merge_equal_rows(design: Design, rows: Ints, groups: list[Ints]) -> tuple[Ints, Floats]:
    variables = design.model_data.variables
    if any(variable.family.standardize_response for variable in variables):
        return rows, EMPTY_VECTOR
    auxiliary_columns = [
        column for v in variables for column in (v.offset, v.auxiliary_column) if column.size
    ]
    keys, key_range = np.zeros(len(rows), dtype=np.int64), 1
    for values in (*(v.column.values for v in variables), *auxiliary_columns, *groups):
        codes, distinct = pd.factorize(values[rows])
        if key_range * len(distinct) > 2**62:
            keys, key_range = pd.factorize(keys)[0], len(rows)
        keys, key_range = keys * len(distinct) + codes, key_range * len(distinct)
    keys, distinct = pd.factorize(keys)
    if len(distinct) > _MAX_DISTINCT_FRACTION * len(rows):
        return rows, EMPTY_VECTOR
    representatives = np.empty(len(distinct), dtype=np.int64)
    representatives[keys] = rows
    return representatives, np.bincount(keys).astype(np.float64)


def _build_groups(inner: Ints, outer: Ints = EMPTY_INDICES) -> Groups:
    starts = np.append(0, np.cumsum(np.bincount(inner)))
    blocks = np.flatnonzero(np.diff(starts[:-1] // (BLOCK_ROWS // 2), prepend=-1, append=-1))
    if not outer.size:
        return Groups(starts, blocks)
    outer_count = outer.max() + 1
    pairs, pair_indices = np.unique(inner * outer_count + outer, return_inverse=True)
    pair_starts = np.searchsorted(pairs // outer_count, np.arange(len(starts)))
    return Groups(
        starts, blocks, pair_starts, pairs % outer_count, pair_indices - pair_starts[inner]
    )
