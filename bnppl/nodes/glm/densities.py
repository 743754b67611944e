"""A regression's posterior as NUTS and bridge sampling use it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import Design, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.posterior_draws import draw_laplace_posterior
from bnppl.nodes.glm.regression import get_regression
from bnppl.nodes.laplace.density import evaluate_log_posterior
from bnppl.nodes.laplace.problem import EVIDENCE
from bnppl.nodes.laplace.workspace import allocate_workspace
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.nodes.nuts.log_density import build_joint_density, convert_to_draws, run_leapfrog_step
from bnppl.nodes.nuts.reparameterization import count_dimensions, fit_coordinates
from bnppl.nodes.nuts.target import MarginalDensity, Target
from bnppl.utils.typing import Floats

_PILOT_DRAWS = 1000
_BRIDGE_TUNE = 60
_BLOCK_SIZE = 50


def build_nuts_target(design: Design, child: int, parents: Sequence[int]) -> Target:
    problem = get_regression(design, child).problem
    parameter_count = len(design.matrix) * problem.predictor_count
    pilot_count = max(_PILOT_DRAWS, 2 * parameter_count if problem.predictor_count > 1 else 0)
    pilot_draws = draw_laplace_posterior(
        design, child, parents, pilot_count, np.random.default_rng(0)
    )
    coordinates = fit_coordinates(design, pilot_draws)
    joint = build_joint_density(design, pilot_draws, problem.prior, coordinates)
    return Target(
        count_dimensions(coordinates),
        partial(run_leapfrog_step, joint),
        partial(convert_to_draws, joint, template=pilot_draws),
    )


def build_marginal_density(design: Design, child: int, parents: Sequence[int]) -> MarginalDensity:
    """Integrate out the inner random effects: bridge sampling over thousands is too noisy.

    Outer effects are divided by their SD.
    """
    regression, variable = get_regression(design, child), design.model_data.variables[child]
    problem = regression.problem._replace(objective=EVIDENCE)
    outer_count, parent_set = problem.outer_effect_count, pad_sets([parents])[0]
    column_count = len(get_column_indices(design, parents))

    def to_points(draws: NodeDraws) -> Floats:
        draw_count = len(draws.coefficients)
        outer = np.empty((draw_count, 0))
        if outer_count:
            codes = design.model_data.groupings[variable.grouping_indices[1]].codes
            effects = draws.random_effects[1][:, np.unique(select_likelihood_rows(variable, codes))]
            outer = effects.reshape(draw_count, -1) / draws.group_sds[:, 1:]
        coefficients = draws.coefficients.reshape(draw_count, -1)
        return np.hstack([np.log(draws.group_sds), outer, draws.auxiliary_parameters, coefficients])

    def compute_log_density(points: Floats) -> Floats:
        workspace = allocate_workspace(problem, column_count, len(parent_set))
        points, values = np.array(points, order="C"), np.empty(len(points))
        log_jacobian = outer_count * points[:, 1] if outer_count else 0.0
        points[:, 2 : 2 + outer_count] *= np.exp(points[:, 1:2])
        for start in range(0, len(points), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            evaluate_log_posterior(problem, workspace, parent_set, points[block], values[block])
        return np.asarray(values + log_jacobian + regression.constant)

    dimension = column_count * problem.predictor_count
    return MarginalDensity(to_points, compute_log_density, dimension, _BRIDGE_TUNE)
