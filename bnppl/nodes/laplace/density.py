"""The log posterior at fixed parameters, with only the inner random effects marginalised."""

import math

from bnppl.nodes.laplace.evidence import select_columns
from bnppl.nodes.laplace.newton import compute_log_posterior
from bnppl.nodes.laplace.problem import Problem, Workspace, evaluate_log_prior
from bnppl.utils.jit import jit
from bnppl.utils.struct_pointer import get_struct_pointer
from bnppl.utils.typing import Floats, ParentSets


@jit(_nrt=False)
def evaluate_log_posterior(
    problem: Problem, workspace: Workspace, parents: ParentSets, points: Floats, values: Floats
) -> None:
    """Each row of `points` contains the log random-effect SDs, then the solver's parameters."""
    problem_pointer, workspace_pointer = get_struct_pointer(problem), get_struct_pointer(workspace)
    _, parameter_count = select_columns(problem_pointer, workspace_pointer, parents)
    for row in range(values.size):
        total = -(parameter_count - problem.auxiliary_count) * math.log(math.tau) / 2
        for grouping in range(problem.grouping_count):
            workspace.group_sds[grouping] = math.exp(points[row, grouping])
            total += evaluate_log_prior(problem.prior.group_sd, points[row, grouping])[0]
        values[row] = total + compute_log_posterior(
            problem_pointer, workspace_pointer, points[row, problem.grouping_count :]
        )
