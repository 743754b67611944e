"""Draws of a regression's parameters from their posterior, without NUTS."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from bnppl.data.groups import sum_by_group
from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.design_matrix import Design, count_predictors, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.glm.conditional import evaluate_row_derivatives
from bnppl.nodes.glm.gaussian_posterior import draw_gaussian_posterior
from bnppl.nodes.glm.regression import get_regression, has_sufficient_statistics, solve_regression
from bnppl.nodes.laplace import group_sd_quadrature as grids
from bnppl.nodes.laplace.linalg import axpy, dot, solve_upper_triangular
from bnppl.nodes.laplace.newton import compute_log_posterior
from bnppl.nodes.laplace.problem import MODE_ONLY, Problem, Workspace
from bnppl.nodes.model_data import select_likelihood_rows
from bnppl.utils.jit import jit
from bnppl.utils.quasi_monte_carlo import draw_balanced_normal
from bnppl.utils.struct_pointer import get_struct_pointer
from bnppl.utils.typing import Floats, Ints

_STRATA = (24, 8)  # modes per grouping, with one and with two groupings
_COARSE_STRATA = (4, 2)
_SUBINTERVALS = 12
_METROPOLIS_STEPS, _METROPOLIS_STEPS_WITH_GROUPS = 8, 3
_EXTRA_DF = 4
_MAX_CORRECTED_ROWS = 2000
_GIBBS_TOLERANCE = 1e-3


def draw_posterior(
    design: Design,
    child: int,
    parents: Sequence[int],
    draw_count: int,
    rng: np.random.Generator,
    skip_random_effects: bool,
) -> NodeDraws:
    """Draw from the exact Gaussian posterior if available, else from the Laplace approximation."""
    arguments = (child, sorted(parents), draw_count, rng)
    if has_sufficient_statistics(design.model_data.variables[child]):
        prior = get_regression(design, child).problem.prior
        return draw_gaussian_posterior(
            design, prior, *arguments, skip_random_effects=skip_random_effects
        )
    draw_normal = partial(draw_balanced_normal, rng)
    return draw_laplace_posterior(design, *arguments, draw_normal, skip_random_effects)


def draw_laplace_posterior(
    design: Design,
    child: int,
    parents: Sequence[int],
    draw_count: int,
    rng: np.random.Generator,
    draw_normal: Callable[[tuple[int, int]], Floats] | None = None,
    skip_random_effects: bool = False,
) -> NodeDraws:
    """Draw random-effect SDs from their quadrature grid, and normal parameters given them.

    `draw_normal` replaces `rng.standard_normal` for coefficients and auxiliary parameters, with
    dims (parameter, draw). `skip_random_effects` also reduces the number of strata.
    """
    problem, parent_sets = get_regression(design, child).problem, pad_sets([parents])
    column_count = len(problem.fixed_columns) + len(get_column_indices(design, parents))
    dimension = problem.outer_effect_count + problem.auxiliary_count
    dimension += column_count * problem.predictor_count
    group_sds, parameters = np.zeros((draw_count, 2)), np.empty((draw_count, dimension))
    stratum_count = (_COARSE_STRATA if skip_random_effects else _STRATA)[problem.grouping_count - 1]

    def iterate_strata(
        draw_indices: Ints, grouping_count: int, median_sds: Floats
    ) -> Iterator[tuple[Ints, Workspace]]:
        """Draw the SDs, outer first, and yield each stratum's draw indices with its mode."""
        objective = problem.objective if grouping_count else MODE_ONLY
        restricted = problem._replace(grouping_count=grouping_count, objective=objective)
        _, workspace = solve_regression(design, child, restricted, parent_sets, median_sds.tolist())
        if not grouping_count:
            yield draw_indices, workspace
            return
        last = grouping_count - 1
        sds = _draw_group_sds(problem, workspace, last, len(draw_indices), rng)
        group_sds[draw_indices, last] = sds
        for stratum in np.array_split(draw_indices[np.argsort(sds)], min(stratum_count, len(sds))):
            median_sds[last] = np.median(group_sds[stratum, last])
            yield from iterate_strata(stratum, last, median_sds)

    effects = () if skip_random_effects else _draw_standard_effects(design, child, draw_count, rng)
    strata = iterate_strata(np.arange(draw_count), problem.grouping_count, np.zeros(2))
    for draw_indices, workspace in strata:
        mode = workspace.modes[len(parents), :dimension]
        noise = (draw_normal or rng.standard_normal)((dimension, len(draw_indices)))
        deviations = np.linalg.solve(np.triu(workspace.factor[:dimension, :dimension]), noise).T
        parameters[draw_indices] = mode + deviations
        for slot, values in enumerate(effects):
            values[draw_indices] *= group_sds[draw_indices, slot, None, None]
        if effects:
            observed = _draw_observed_effects(
                design, child, parents, workspace, mode, deviations, rng
            )
            for values, (groups, drawn) in zip(effects, observed, strict=True):
                values[np.ix_(draw_indices, groups)] = drawn
    return _to_node_draws(problem, child, parents, parameters, group_sds, effects)


def draw_at_group_sds(
    design: Design, child: int, parents: Sequence[int], group_sds: Floats, rng: np.random.Generator
) -> NodeDraws:
    """Return one draw, corrected for skewness by Metropolis-Hastings with Student's t proposals.

    `group_sds` holds the two random-effect standard deviations, or zeros.
    """
    regression = get_regression(design, child)
    problem = regression.problem._replace(
        objective=MODE_ONLY, grouping_count=0, outer_correction=0, tolerance=_GIBBS_TOLERANCE
    )
    _, workspace = solve_regression(design, child, problem, pad_sets([parents]), group_sds.tolist())
    mode = workspace.modes[len(parents)]
    step_count = _METROPOLIS_STEPS_WITH_GROUPS if workspace.effects.size else _METROPOLIS_STEPS
    step_count *= regression.row_count <= _MAX_CORRECTED_ROWS or not problem.rows.kernel
    df = len(mode) + _EXTRA_DF
    points = rng.standard_normal((1 + step_count, len(mode)))
    points[1:] /= np.sqrt(rng.chisquare(df, (step_count, 1)) / df)
    exponentials = rng.standard_exponential(step_count + 1)
    point = points[_run_metropolis(problem, workspace, mode, points, df, exponentials)]
    effects = _draw_standard_effects(design, child, 1, rng)
    if effects:
        observed = _draw_observed_effects(design, child, parents, workspace, point, None, rng)
        for values, sd, (groups, drawn) in zip(effects, group_sds, observed, strict=False):
            values *= sd
            values[:, groups] = drawn
    return _to_node_draws(regression.problem, child, parents, point[None], group_sds[None], effects)


def _to_node_draws(
    problem: Problem,
    child: int,
    parents: Sequence[int],
    parameters: Floats,
    group_sds: Floats,
    effects: tuple[Floats, ...],
) -> NodeDraws:
    start = problem.outer_effect_count + problem.auxiliary_count
    return NodeDraws(
        child,
        tuple(sorted(parents)),
        parameters[:, start:].reshape(len(parameters), -1, problem.predictor_count),
        parameters[:, problem.outer_effect_count : start],
        group_sds[:, : problem.grouping_count],
        effects,
    )


def _draw_group_sds(
    problem: Problem, workspace: Workspace, grouping: int, draw_count: int, rng: np.random.Generator
) -> Floats:
    node_count = int(workspace.node_counts[grouping])
    grid = workspace.grids[grouping, :node_count, : grids.MODE]
    knots = np.append(min(grid[1, grids.NODE] - 6, -7.0), grid[1:, grids.NODE])
    interval = np.repeat(
        np.arange(node_count - 1), [3 * _SUBINTERVALS] + [_SUBINTERVALS] * (node_count - 2)
    )
    widths = (np.diff(knots) / np.bincount(interval))[interval]
    edges = knots[0] + np.append(0, widths.cumsum())
    nodes = edges[:-1] + widths / 2
    interpolate = cast(Any, grids.interpolate_log_likelihood).py_func
    log_densities = np.array(
        [interpolate(grid, node_count, *point) for point in zip(interval, nodes, strict=True)]
    )
    _, linear, rate, power, _ = problem.prior.group_sd
    log_densities += linear * nodes - rate * np.exp(power * nodes)
    masses = np.append(0, (widths * np.exp(log_densities - log_densities.max())).cumsum())
    return np.asarray(np.exp(np.interp(rng.random(draw_count) * masses[-1], masses, edges)))


def _draw_standard_effects(
    design: Design, child: int, draw_count: int, rng: np.random.Generator
) -> tuple[Floats, ...]:
    """Draw random effects from the prior at SD 1, for the groups that have no likelihood rows."""
    variable, groupings = design.model_data.variables[child], design.model_data.groupings
    return tuple(
        rng.standard_normal((draw_count, len(groupings[index].labels), count_predictors(variable)))
        for index in variable.grouping_indices
    )


def _draw_observed_effects(
    design: Design,
    child: int,
    parents: Sequence[int],
    workspace: Workspace,
    point: Floats,
    deviations: Floats | None,
    rng: np.random.Generator,
) -> list[tuple[Ints, Floats]]:
    """Return each grouping's observed groups, and their effects given `point + deviations`.

    `workspace` holds the inner effects' mode at `point`. That mode is linear in the deviations.
    """
    variable, problem = design.model_data.variables[child], get_regression(design, child).problem
    predictor_count, outer_count = problem.predictor_count, problem.outer_effect_count
    (groups, codes), *outer = [
        np.unique(
            select_likelihood_rows(variable, design.model_data.groupings[index].codes),
            return_inverse=True,
        )
        for index in variable.grouping_indices
    ]
    mode = workspace.effects if workspace.effects.size else np.zeros((len(groups), predictor_count))
    row_effects = mode[codes]
    for _, outer_codes in outer:
        row_effects += point[:outer_count].reshape(-1, predictor_count)[outer_codes]
    draw = _to_node_draws(problem, child, parents, point[None], np.zeros((1, 2)), ())
    gradients, hessians = evaluate_row_derivatives(design, draw, row_effects)
    weights, precision = hessians[..., :predictor_count], workspace.group_sds[0] ** -2
    gradient = (sum_by_group(gradients, codes) - precision * mode)[None]
    if deviations is not None:
        start = outer_count + problem.auxiliary_count
        columns = design.matrix[[*problem.fixed_columns, *get_column_indices(design, draw.parents)]]
        products = np.einsum("ikj,it->iktj", weights, select_likelihood_rows(variable, columns.T))
        coupling = np.zeros((len(groups), predictor_count, len(point)))
        coupling[..., outer_count:start] = sum_by_group(hessians[..., predictor_count:], codes)
        coupling[..., start:] = sum_by_group(products, codes).reshape(*coupling.shape[:2], -1)
        for _, outer_codes in outer:
            predictors = np.arange(predictor_count)
            slots = outer_codes[:, None, None] * predictor_count + predictors
            np.add.at(coupling, (codes[:, None, None], predictors[:, None], slots), weights)
        gradient = gradient - np.einsum("gkp,dp->dgk", coupling, deviations, optimize=True)
    eigenvalues, eigenvectors = np.linalg.eigh(sum_by_group(weights, codes))
    roots = eigenvectors / np.sqrt(np.maximum(eigenvalues + precision, precision / 2))[:, None]
    whitened = np.einsum("gkj,dgk->dgj", roots, gradient) + rng.standard_normal(gradient.shape)
    points = point[None] if deviations is None else point + deviations
    return [(groups, mode + np.einsum("gkj,dgj->dgk", roots, whitened))] + [
        (outer_groups, points[:, :outer_count].reshape(len(points), -1, predictor_count))
        for outer_groups, _ in outer
    ]


@jit(_nrt=False)
def _run_metropolis(
    problem: Problem,
    workspace: Workspace,
    mode: Floats,
    points: Floats,
    df: int,
    exponentials: Floats,
) -> int:
    """Transform the noise in `points` to proposals, and return the index of the last accepted."""
    problem_ptr, workspace_ptr = get_struct_pointer(problem), get_struct_pointer(workspace)
    accepted, accepted_weight = 0, -math.inf
    for step in range(len(points)):
        point = points[step]
        weight = (df + mode.size) / 2 * math.log1p(dot(point, point) / df)
        solve_upper_triangular(workspace.factor, point)
        axpy(1.0, mode, point)
        if len(points) > 1:
            weight += compute_log_posterior(problem_ptr, workspace_ptr, point)
        if math.isfinite(weight) and weight + exponentials[step] > accepted_weight:
            accepted, accepted_weight = step, weight
    if workspace.effects.size:
        # This sets the random effects to their modes.
        compute_log_posterior(problem_ptr, workspace_ptr, points[accepted])
    return accepted
