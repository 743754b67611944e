"""A parent's group means as a term, which makes its slope the slope within groups.

References
----------
Mundlak (1978), Econometrica 46, 69-85.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.data.groups import compute_group_means, find_varying_group
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.utils.typing import Floats


@dataclass(frozen=True, slots=True)
class GroupMean:
    label: str
    parent: int
    grouping: int


def varies_within_groups(design: Design, index: int, grouping: int) -> bool:
    origin = design.origin or design
    values = origin.model_data.variables[index].column.values
    return origin.cache.get_or_build(
        (GroupMean, index, grouping),
        lambda: find_varying_group(values, origin.model_data.groupings[grouping]) is not None,
    )


def compute_residual_means(
    design: Design, child: int, parents: Sequence[int], term: GroupMean
) -> Floats:
    """Return the means with dims (column, group), less their regression on group-level inputs.

    Those inputs would otherwise be adjusted for a mean that they cause, which biases their slopes.
    """
    variable, grouping = (
        design.model_data.variables[child],
        design.model_data.groupings[term.grouping],
    )
    rows = select_likelihood_rows(variable, np.arange(design.model_data.row_count))
    groups, codes = np.unique(grouping.codes[rows], return_inverse=True)
    inputs = (*variable.covariates, *parents)
    constant = [i for i in inputs if not varies_within_groups(design, i, term.grouping)]
    means, predictors = (
        compute_group_means(design.matrix[columns][:, rows], codes).T
        for columns in (
            get_column_indices(design, [term.parent]),
            np.append(0, get_column_indices(design, constant)),
        )
    )
    residuals = np.zeros((means.shape[1], len(grouping.labels)))
    residuals[:, groups] = (means - predictors @ np.linalg.lstsq(predictors, means)[0]).T
    return residuals
