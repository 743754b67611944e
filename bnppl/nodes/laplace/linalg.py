"""Linear algebra for matrices so small that LAPACK's call overhead would dominate."""

import math

from bnppl.utils.jit import jit_internal
from bnppl.utils.typing import Floats

_ROUNDING_TOLERANCE = 1e-13


@jit_internal
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@jit_internal
def copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] = source[i]


@jit_internal
def fill(target: Floats, value: float) -> None:
    for i in range(target.size):
        target[i] = value


@jit_internal
def axpy(scale: float, source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] += scale * source[i]


@jit_internal
def add_product(scale: float, left: Floats, right: Floats, target: Floats) -> None:
    for i in range(left.size):
        target[i] += scale * left[i] * right[i]


@jit_internal
def multiply(target: Floats, scales: Floats) -> None:
    for i in range(target.size):
        target[i] *= scales[i]


@jit_internal
def factorize_cholesky(matrix: Floats, size: int) -> bool:
    """Replace an upper triangle with its Cholesky factor. Return whether it is positive definite.

    Zeros are skipped, so a leading diagonal block has negligible cost. A pivot that collinear
    columns have reduced to rounding error is clipped at that level.
    """
    for j in range(size):
        pivot = matrix[j, j]
        rounding_error = _ROUNDING_TOLERANCE * abs(pivot)
        for k in range(j):
            entry = matrix[k, j]
            if entry != 0:
                for i in range(j, size):
                    matrix[j, i] -= entry * matrix[k, i]
        if not matrix[j, j] > -10 * rounding_error:
            return False
        root = math.sqrt(max(matrix[j, j], rounding_error))
        for i in range(j + 1, size):
            matrix[j, i] /= root
        matrix[j, j] = root
    return True


@jit_internal
def solve_lower_triangular(factor: Floats, vector: Floats) -> None:
    """Solve `factor.T @ x = vector` in place."""
    for j in range(vector.size):
        vector[j] /= factor[j, j]
        for i in range(j + 1, vector.size):
            vector[i] -= factor[j, i] * vector[j]


@jit_internal
def solve_upper_triangular(factor: Floats, vector: Floats) -> None:
    """Solve `factor @ x = vector` in place: the second half of a Cholesky solve."""
    for j in range(vector.size - 1, -1, -1):
        for i in range(j + 1, vector.size):
            vector[j] -= factor[j, i] * vector[i]
        vector[j] /= factor[j, j]


@jit_internal
def sum_log_diagonal(factor: Floats, size: int) -> float:
    """Return half the log determinant of the leading `size` rows and columns, from `factor`."""
    total, product = 0.0, 1.0
    for j in range(size):
        product *= factor[j, j]
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)
