"""Compiled draws from categorical distributions."""

import numpy as np

from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints


def sample_categorical(log_weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a row index for each column in proportion to its finite weights, or -1 if none."""
    return _sample_inverse_cdf(
        np.ascontiguousarray(log_weights), rng.random(size=log_weights.shape[1:])
    )


# This call is so short that releasing the GIL would cost more than it saves.
@jit(nogil=False)
def _sample_inverse_cdf(log_weights: Floats, uniforms: Floats) -> Ints:
    row_count, column_count = log_weights.shape
    selected, cumulative = np.empty(column_count, np.int64), np.empty(row_count)
    for column in range(column_count):
        maximum, total = -np.inf, 0.0
        for row in range(row_count):
            if maximum < log_weights[row, column] < np.inf:
                maximum = log_weights[row, column]
        for row in range(row_count):
            if -np.inf < log_weights[row, column] < np.inf:
                total += np.exp(log_weights[row, column] - maximum)
            cumulative[row] = total
        selected[column] = -1
        for row in range(row_count - 1, -1, -1):
            if cumulative[row] > uniforms[column] * total:
                selected[column] = row
    return selected
