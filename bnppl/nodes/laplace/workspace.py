"""The solver's Python interface: compiling its functions and allocating its workspace."""

from collections.abc import Sequence
from functools import cache
from threading import Lock

import numba
import numpy as np

from bnppl.families import pytensor_utils
from bnppl.families.autodiff import DerivedKernel, compile_kernel_callback, compile_prior_callback
from bnppl.families.kernels import KERNEL_ARGUMENTS, MIN_BLOCK_WIDTH, count_kernel_rows
from bnppl.nodes.laplace.evidence import score_parent_sets
from bnppl.nodes.laplace.group_sd_quadrature import MODE
from bnppl.nodes.laplace.nested_effects import OUTER_ROW_COUNT
from bnppl.nodes.laplace.problem import (
    DIRECTIONS,
    EMPTY_INDICES,
    EMPTY_MATRIX,
    EMPTY_VECTOR,
    MAX_GROUP_SD_NODES,
    BlockWorkspace,
    Groups,
    Prior,
    Problem,
    RowData,
    SufficientStatistics,
    Workspace,
)
from bnppl.utils.jit import compile_to_address
from bnppl.utils.struct_pointer import StructPointer
from bnppl.utils.typing import Floats, ParentSets

BLOCK_ROWS = 496  # not a power of two, which would cause cache conflict misses
_MAX_MODE_SHIFT_NODES = 200  # larger networks have no full table
_COMPILE_LOCK = Lock()


def solve_parent_sets(
    problem: Problem, parent_sets: ParentSets, group_sds: Sequence[float] = (0.0, 0.0)
) -> tuple[Floats, Workspace]:
    """Return the scores, with NaN where no mode was found, and the last parent set's workspace.

    `group_sds` applies to groupings from `problem.grouping_count` on, which are not integrated.
    """
    parent_sets = np.array(parent_sets, dtype=np.int16, order="C")
    column_counts = np.append(np.diff(problem.column_starts), 0)
    workspace = allocate_workspace(
        problem, int(column_counts[parent_sets].sum(axis=1).max(initial=0)), parent_sets.shape[1]
    )
    workspace.group_sds[:] = group_sds
    scores = np.empty(len(parent_sets))
    score_parent_sets(problem, workspace, parent_sets, scores)
    return scores, workspace


def allocate_workspace(problem: Problem, max_parent_columns: int, max_parents: int) -> Workspace:
    """Allocate for sets of up to `max_parents` parents with `max_parent_columns` columns in all."""
    predictor_count, groups = problem.predictor_count, problem.groups
    column_count = len(problem.fixed_columns) + max_parent_columns
    size = problem.outer_effect_count + problem.auxiliary_count + column_count * predictor_count
    row_count, node_count, block = min(len(problem.rows.response), BLOCK_ROWS), 0, _EMPTY_BLOCK
    if len(groups.starts):
        row_count = int(np.diff(groups.starts[groups.block_starts]).max())
        node_count = int(np.diff(groups.rule_starts).max())
        level_count = int(np.diff(groups.outer_starts).max(initial=0))
        local_count = size - problem.outer_effect_count + level_count * predictor_count
        block = _allocate_block(
            int(np.diff(groups.block_starts).max()), predictor_count, node_count, local_count
        )
    candidate_count = len(problem.column_starts)
    width = max(-(-row_count // 8) * 8, MIN_BLOCK_WIDTH)
    return Workspace(
        active_columns=np.empty(column_count, dtype=np.int64),
        group_sds=np.zeros(2),
        gradient=np.empty(size),
        hessian=np.empty((size, size)),
        factor=np.empty((size, size)),
        whitened=np.empty((2, size, size)),
        vectors=np.empty((DIRECTIONS + problem.auxiliary_count, size)),
        modes=np.empty((max_parents + 1, size)),
        mode_shifts=np.zeros(
            (max_parents, candidate_count if candidate_count <= _MAX_MODE_SHIFT_NODES else 0, size)
        ),
        grids=np.empty((problem.grouping_count, MAX_GROUP_SD_NODES, MODE + size)),
        node_counts=np.zeros(2, dtype=np.int64),
        eta=np.empty((2, predictor_count, width)),
        out=np.empty(
            (node_count + 1, count_kernel_rows(predictor_count + problem.auxiliary_count), width)
        ),
        effects=np.zeros((max(len(groups.starts) - 1, 0), predictor_count)),
        block=block,
        outer_values=np.empty((OUTER_ROW_COUNT, problem.outer_effect_count // predictor_count)),
    )


def _allocate_block(
    group_count: int, predictor_count: int, node_count: int, local_parameter_count: int
) -> BlockWorkspace:
    value_count = (predictor_count + 1 + node_count) * group_count
    return BlockWorkspace(
        scalars=np.empty((3, group_count)),
        vectors=np.empty((3, predictor_count * group_count)),
        factors=np.empty((predictor_count, predictor_count, group_count)),
        node_effects=np.empty(node_count * predictor_count * group_count),
        node_weights=np.empty(node_count * group_count),
        gradients=np.empty((local_parameter_count + 1, value_count)),
        slot_weights=np.empty(value_count),
    )


_EMPTY_BLOCK = _allocate_block(0, 0, 0, 0)


def get_kernel_address(kernel: object) -> int:
    if isinstance(kernel, DerivedKernel):
        with (
            pytensor_utils.LOCK,
            pytensor_utils.wrap_user_errors(f"The family {kernel.source.name!r}"),
        ):
            return int(compile_kernel_callback(kernel.source).address)
    with _COMPILE_LOCK:
        return compile_to_address(kernel, KERNEL_ARGUMENTS)


def get_prior_address(kernel: object) -> int:
    """Return the address for `Prior.density`: that of user-defined priors, or 0 if none."""
    if not isinstance(kernel, DerivedKernel) or not kernel.source.parameters:
        return 0
    with pytensor_utils.LOCK, pytensor_utils.wrap_user_errors(f"The family {kernel.source.name!r}"):
        return int(compile_prior_callback(kernel.source).address)


def get_solver_address(function: object, *extra_types: object) -> int:
    """Compile a function of (problem, workspace, parameters, *extra), and return its address."""
    with _COMPILE_LOCK:
        return compile_to_address(function, (*_get_solver_argument_types(), *extra_types))


@cache
def _get_solver_argument_types() -> tuple[object, ...]:
    prior = Prior(EMPTY_VECTOR, 1.0, 1.0, EMPTY_MATRIX, EMPTY_VECTOR, 0.0)
    arrays = (
        EMPTY_INDICES,
        EMPTY_INDICES,
        EMPTY_VECTOR,
        prior,
        RowData(),
        Groups(),
        SufficientStatistics(),
    )
    problem = Problem(0, 0, 0, 0, 0, 0.0, 1, 0, 0, 0, *arrays)
    records = (
        StructPointer(numba.typeof(record))
        for record in (problem, allocate_workspace(problem, 0, 0))
    )
    return *records, numba.typeof(EMPTY_VECTOR)
