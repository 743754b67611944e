"""Contrasts for a categorical column, with no reference level."""

from functools import cache

import numpy as np

from bnppl.utils.typing import Floats

MAX_LEVELS = 50


@cache
def build_contrasts(level_count: int) -> Floats:
    """Return a row for each level. The rows sum to zero, and all pairwise distances are 1.

    Independent Normal(0, s) coefficients thus make each difference between levels Normal(0, s),
    as it is for a binary column.

    >>> build_contrasts(2).tolist()
    [[-0.5], [0.5]]
    """
    steps = np.arange(1, level_count)
    level = np.arange(level_count)[:, None]
    helmert = np.where(level == steps, steps, np.where(level < steps, -1, 0))
    matrix: Floats = helmert / np.sqrt(2 * steps * (steps + 1))
    matrix.flags.writeable = False
    return matrix
