"""Row kernels: the log density of each row, with its gradient and negative Hessian.

A kernel is called as `kernel(y, auxiliary_column, eta, auxiliary, out)` on a block of rows. Only
some families use `auxiliary_column`; `eta` has a row for each linear predictor; `auxiliary` has the
other parameters, unconstrained. The inputs are the predictors and then the auxiliary parameters.
It writes, to the rows of `out`: the log density up to a constant; the derivative in each input;
and the negative second derivatives, as a row-major lower triangle. It returns 0.
"""

from functools import cache

import numba
import numpy as np

from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Ints

_VECTOR, _MATRIX = numba.float64[::1], numba.float64[:, ::1]
KERNEL_ARGUMENTS = (_VECTOR, _VECTOR, _MATRIX, _VECTOR, _MATRIX)
MIN_BLOCK_WIDTH = 64  # minimum number of columns of `out`, for any row count


@jit_internal
def get_hessian_row(input_count: int, first: int, second: int) -> int:
    """Return the row of `out` for the negative second derivative in inputs `first` and `second`."""
    high, low = max(first, second), min(first, second)
    return 1 + input_count + high * (high + 1) // 2 + low


def count_kernel_rows(input_count: int) -> int:
    """Return the number of rows that `out` needs: the outputs, and three for scratch."""
    return 1 + input_count + input_count * (input_count + 1) // 2 + 3


@cache
def list_hessian_rows(input_count: int) -> Ints:
    """Return `get_hessian_row` for every pair of inputs."""
    rows, lower = np.empty((input_count, input_count), np.int64), np.tril_indices(input_count)
    rows[lower] = rows.T[lower] = 1 + input_count + np.arange(len(lower[0]))
    return rows
