"""A cheap, score-equivalent approximation to the scores of regressions of any family.

It treats the variables' normal scores and contrasts, centred within groups, as jointly normal. A
set of variables then has a penalised likelihood that needs only their correlation matrix, and a
child scores that of its family minus that of its parents.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import Variable, select_likelihood_rows
from bnppl.scores.structure_terms import build_robust_linear_columns, center_within_groups
from bnppl.utils.cache import Cache
from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints, ParentSets

_RIDGE = 0.05  # in rows; keeps collinear columns positive definite
_MIN_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ScreeningData:
    """Standardised `columns`, with dims (column, row), at a child's likelihood `rows`."""

    columns: Floats
    rows: Ints
    degrees_of_freedom: float

    @cached_property
    def correlations(self) -> Floats:
        gram = self.columns @ self.columns.T / len(self.rows)
        np.fill_diagonal(gram, 1 + _RIDGE / len(self.rows))
        return gram


@dataclass(frozen=True, eq=False)
class ScreeningScorer:
    """A `Scorer` for complete data. Only differences between one child's sets are meaningful.

    `slope` is the prior SD of a slope, in SDs of the child for one SD of the parent.
    """

    design: Design
    slope: float
    cache: Cache = field(default_factory=Cache, init=False)

    def __call__(self, child: int, parent_sets: ParentSets) -> Floats:
        data, variable = self.get_data(child), self.design.model_data.variables[child]
        return _score_sets(
            data.correlations,
            self.column_starts,
            np.array(variable.covariates, np.int64),
            child,
            np.array(parent_sets, np.int16, order="C"),
            data.degrees_of_freedom,
            math.log1p(data.degrees_of_freedom * self.slope**2) / 2,
        )

    def get_data(self, child: int) -> ScreeningData:
        """Return the columns of all variables, as the regressions of `child` see them."""
        variable = self.design.model_data.variables[child]
        key = (variable.grouping_indices, variable.rows_key)
        return self.cache.get_or_build(key, lambda: self._build_data(variable))

    @cached_property
    def blocks(self) -> list[Floats]:
        """The columns of each variable, before they are centred."""
        indices = range(len(self.design.model_data.variables))
        return [build_robust_linear_columns(self.design, index) for index in indices]

    @cached_property
    def column_starts(self) -> Ints:
        return np.cumsum([0, *map(len, self.blocks)])

    def _build_data(self, child: Variable) -> ScreeningData:
        model_data = replace(self.design.model_data, within_groupings=child.grouping_indices)
        rows = select_likelihood_rows(child, np.arange(model_data.row_count))
        columns = np.concatenate(
            [center_within_groups(model_data, child, *item) for item in enumerate(self.blocks)]
        )[:, rows]
        columns -= columns.mean(axis=1, keepdims=True)
        columns /= np.sqrt(np.maximum(columns.var(axis=1, keepdims=True), _MIN_VARIANCE))
        group_counts = [
            len(np.unique(model_data.groupings[index].codes[rows]))
            for index in child.grouping_indices
        ]
        return ScreeningData(columns, rows, max(len(rows) - max(group_counts, default=1), 1.0))


@jit
def _score_sets(
    correlations: Floats,
    column_starts: Ints,
    covariates: Ints,
    child: int,
    sets: ParentSets,
    degrees_of_freedom: float,
    penalty: float,
) -> Floats:
    """Factorise each family's matrix, with the child's columns last. `penalty` is for one slope."""
    max_width = 0
    for variable in range(len(column_starts) - 1):
        max_width = max(max_width, column_starts[variable + 1] - column_starts[variable])
    capacity = min(max_width * (len(covariates) + sets.shape[1] + 1), len(correlations))
    columns, factor = np.full(capacity, -1), np.empty((capacity, capacity))
    scores, width = np.empty(len(sets)), column_starts[child + 1] - column_starts[child]
    size = 0
    for row in range(len(sets)):
        previous_size, size, shared_count = size, 0, 0
        for slot in range(-len(covariates), sets.shape[1] + 1):
            if slot < 0:
                variable = covariates[slot]
            else:
                variable = sets[row, slot] if slot < sets.shape[1] else child
            if variable >= 0:
                for column in range(column_starts[variable], column_starts[variable + 1]):
                    # The factor's rows for a prefix shared with the previous set stay valid.
                    shared_count += shared_count == size < previous_size and columns[size] == column
                    columns[size] = column
                    size += 1
        for i in range(shared_count, size):
            for j in range(i + 1):
                value = correlations[columns[i], columns[j]]
                for k in range(j):
                    value -= factor[i, k] * factor[j, k]
                factor[i, j] = value * factor[j, j] if j < i else 1 / math.sqrt(value)
        log_precision = 0.0
        for i in range(size - width, size):
            log_precision += math.log(factor[i, i])
        scores[row] = degrees_of_freedom * log_precision - penalty * width * (size - width)
    return scores
