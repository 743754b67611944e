"""A regression node as a problem for the compiled solver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numba import int64

from bnppl.families.priors import AbnPriors
from bnppl.nodes.design_matrix import (
    Design,
    build_group_sd_prior,
    compute_coefficient_scales,
    compute_intercept_prior_mean,
    compute_log_jacobian,
    compute_null_intercept,
    count_predictors,
    encode_response,
    get_auxiliary_indices,
    get_column_indices,
)
from bnppl.nodes.glm import row_layout
from bnppl.nodes.laplace import (
    clusters,
    group_sd_quadrature,
    laplace,
    nested_effects,
    rows,
    sufficient_statistics,
)
from bnppl.nodes.laplace.gauss_hermite import build_quadrature_rules
from bnppl.nodes.laplace.problem import (
    EVIDENCE,
    MAXIMUM_LIKELIHOOD,
    UNCORRECTED_LAPLACE,
    Groups,
    Prior,
    Problem,
    RowData,
    SufficientStatistics,
    Workspace,
    compute_prior_coefficients,
)
from bnppl.nodes.laplace.workspace import (
    get_kernel_address,
    get_prior_address,
    get_solver_address,
    solve_parent_sets,
)
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, ParentSets

_TOLERANCE = 1e-10
LOOSE_TOLERANCE = 1e-4  # also with groups, where quadrature error exceeds that of the mode
_MAX_LOG_GROUP_SD = 16.0
_ML_MAX_LOG_GROUP_SD = 3.0  # under separation, the likelihood is flat above this log SD
_ML_TOLERANCE = 1e-5  # if tighter, parameters such as Student's t's df diverge to infinity


@dataclass(frozen=True, slots=True, eq=False)
class Regression:
    """A node's solver problem, and the constant term of its log likelihood."""

    problem: Problem
    constant: float
    row_count: int


def get_regression(design: Design, child: int, *, maximize: bool = False) -> Regression:
    """Return the regression of `child`: for its evidence, or with `maximize` its likelihood."""
    return design.cache.get_or_build(
        (Regression, child, maximize), lambda: _build_regression(design, child, maximize)
    )


def solve_regression(
    design: Design,
    child: int,
    problem: Problem,
    parent_sets: ParentSets,
    group_sds: Sequence[float] = (0.0, 0.0),
) -> tuple[Floats, Workspace]:
    """Run `solve_parent_sets`, and raise `InputError` for a set that has no mode."""
    values, workspace = solve_parent_sets(problem, parent_sets, group_sds)
    check_modes(design.model_data, child, parent_sets, values)
    return values, workspace


def score_regression(
    design: Design, child: int, parent_sets: ParentSets, *, maximize: bool, low_precision: bool
) -> Floats:
    regression = get_regression(design, child, maximize=maximize)
    problem = regression.problem
    if low_precision and problem.rows.kernel:
        problem = problem._replace(tolerance=LOOSE_TOLERANCE)
    return solve_regression(design, child, problem, parent_sets)[0] + regression.constant


def _build_regression(design: Design, child: int, maximize: bool) -> Regression:
    variable, standardization = design.model_data.variables[child], design.standardizations[child]
    values, origin = variable.column.values, design.origin or design
    y = encode_response(variable, standardization, values)
    problem = origin.cache.get_or_build(
        (Problem, child, maximize), lambda: _build_template(origin, child, maximize)
    )._replace(column_starts=design.column_starts)

    def get_layout[L](build: Callable[[Design, Variable], L]) -> L:
        key = (build, variable.grouping_indices, variable.rows_key)
        return design.cache.get_or_build(key, lambda: build(design, variable))

    if has_sufficient_statistics(variable):
        statistics = row_layout.compute_response_moments(
            get_layout(row_layout.build_moment_layout), select_likelihood_rows(variable, y)
        )
        likelihood = get_solver_address(sufficient_statistics.compute_log_likelihood)
        problem = problem._replace(likelihood=likelihood, moments=statistics)
    else:
        problem = _add_row_data(problem, variable, y, get_layout(row_layout.build_row_layout))
    constants = variable.glm_family.compute_log_constant(y, variable.auxiliary_column)
    if not isinstance(design.model_data.priors, AbnPriors):
        constants = constants + compute_log_jacobian(variable, standardization, values)
    constants = select_likelihood_rows(variable, constants)
    return Regression(problem, float(constants.sum()), len(constants))


def estimate_regression_seconds(model_data: ModelData, variable: Variable) -> float:
    group_counts = [len(model_data.groupings[index].labels) for index in variable.grouping_indices]
    if has_sufficient_statistics(variable):
        return 2e-6 + (5e-5 + 4e-6 * group_counts[0] if group_counts else 0)
    row_count = len(select_likelihood_rows(variable, variable.column.values))
    auxiliary_factor = 1 + 1.5 * len(variable.family.parameters)
    if not variable.family.is_nominal:  # an ordinal node has a parameter for each level
        auxiliary_factor *= max(1.0, (len(variable.column.levels) + 1) / 4) ** 2.5
    predictors = count_predictors(variable)
    ungrouped = 2e-6 + 2.5e-8 * row_count * auxiliary_factor * predictors**1.7
    if not group_counts:
        return float(ungrouped)
    grouped = (80 * ungrouped + 2e-5 * group_counts[0] * auxiliary_factor) * min(
        4 ** (predictors - 1), 16
    )
    if len(group_counts) == 1:
        return float(grouped)
    return float(
        grouped * (2 if variable.glm_family.is_normal else 10) * (1 + group_counts[1] ** 2 / 10_000)
    )


def has_sufficient_statistics(variable: Variable) -> bool:
    return variable.glm_family.is_normal and len(variable.grouping_indices) < 2


def _build_template(design: Design, child: int, maximize: bool) -> Problem:
    """Return the problem template of `child`: priors and initial values, without data."""
    variable, priors = design.model_data.variables[child], design.model_data.priors
    y = encode_response(variable, design.standardizations[child], variable.column.values)
    y = select_likelihood_rows(variable, y)
    y, indices = y[~np.isnan(y)], get_auxiliary_indices(variable)
    parameters = [
        parameter for name, parameter in variable.family.parameters.items() for _ in indices[name]
    ]
    if maximize:
        goal = MAXIMUM_LIKELIHOOD
    elif (
        isinstance(priors, AbnPriors)
        and not variable.grouping_indices
        and (variable.glm_family.is_normal or not parameters)
    ):
        goal = UNCORRECTED_LAPLACE
    else:
        goal = EVIDENCE
    is_raw = variable.family.standardize_response and not priors.autoscale
    log_scale = np.log(y.std() or 1.0) if is_raw else 0.0
    intercept_sd, slope_sd = compute_coefficient_scales(design, child)
    prior = Prior(
        intercept_mean=compute_intercept_prior_mean(design, child),
        intercept_sd=intercept_sd,
        slope_sd=slope_sd,
        density=get_prior_address(variable.glm_family.kernel),
        auxiliary=np.array(
            [
                compute_prior_coefficients(p.get_prior(priors, len(variable.column.levels)))
                for p in parameters
            ]
        ).reshape(-1, 5),
        group_sd=np.array(compute_prior_coefficients(build_group_sd_prior(design, child)))
        * (goal != MAXIMUM_LIKELIHOOD),
        max_log_group_sd=_MAX_LOG_GROUP_SD
        if goal != MAXIMUM_LIKELIHOOD
        else _ML_MAX_LOG_GROUP_SD + float(np.log(max(y.std(), 1.0))),
    )
    intercept = prior.intercept_mean if priors.autoscale else compute_null_intercept(design, child)
    return Problem(
        likelihood=0,
        conditional_evidence=get_solver_address(laplace.compute_conditional_evidence),
        sd_quadrature=get_solver_address(group_sd_quadrature.integrate_group_sd, int64)
        if variable.grouping_indices
        else 0,
        outer_correction=0,
        objective=goal,
        tolerance=_ML_TOLERANCE if goal == MAXIMUM_LIKELIHOOD else _TOLERANCE,
        predictor_count=count_predictors(variable),
        auxiliary_count=len(parameters),
        grouping_count=len(variable.grouping_indices),
        outer_effect_count=0,
        fixed_columns=np.append(0, get_column_indices(design, variable.covariates)),
        column_starts=design.column_starts,
        initial_values=np.append(
            [
                parameter.initial_value + log_scale * parameter.has_response_units
                for parameter in parameters
            ],
            intercept,
        ),
        prior=prior,
        rows=RowData(),
        groups=Groups(),
        moments=SufficientStatistics(),
    )


def _add_row_data(
    problem: Problem, variable: Variable, y: Floats, layout: row_layout.RowLayout
) -> Problem:
    # Copies, since numba would compile again for a read-only array.
    columns = (
        np.array(values[layout.rows] if values.size else values, dtype=np.float64)
        for values in (
            *variable.glm_family.prepare_data(y, variable.auxiliary_column),
            variable.offset,
        )
    )
    data = RowData(get_kernel_address(variable.glm_family.kernel), layout.matrix, *columns)
    problem = problem._replace(rows=data._replace(weights=layout.weights))
    if not variable.grouping_indices:
        return problem._replace(likelihood=get_solver_address(rows.compute_log_likelihood))
    is_normal = variable.glm_family.is_normal  # then the coarsest quadrature rule is exact
    groups = Groups(
        *layout.groups[:5], *build_quadrature_rules(problem.predictor_count, coarsest=is_normal)
    )
    if len(groups.outer_levels) == len(groups.starts) - 1 and not is_normal:
        problem = problem._replace(
            outer_correction=get_solver_address(nested_effects.compute_outer_correction)
        )
    return problem._replace(
        likelihood=get_solver_address(clusters.compute_log_likelihood),
        tolerance=max(problem.tolerance, LOOSE_TOLERANCE),
        groups=groups,
        outer_effect_count=int(groups.outer_levels.max(initial=-1) + 1) * problem.predictor_count,
    )


def check_modes(model_data: ModelData, child: int, parent_sets: ParentSets, scores: Floats) -> None:
    """Raise `InputError` for the first parent set whose score is not finite."""
    if np.isfinite(scores).all():
        return
    variables, parent_set = model_data.variables, parent_sets[np.isfinite(scores).argmin()]
    parents = [variables[p].name for p in parent_set if 0 <= p < len(variables)]
    raise InputError(
        f"No posterior mode was found for the {variables[child].family.name} regression of "
        f"{variables[child].name!r} on {parents}. Check these columns for extreme values, "
        "or choose another family or narrower priors."
    )
