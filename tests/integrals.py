"""Evidence by importance sampling of PyMC's densities, with none of the solver's kernels.

The solver's draws only define the proposal. Random effects are integrated on a fine grid.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import logsumexp

from bnppl.families.contrasts import build_contrasts
from bnppl.families.priors import GammaPrior, get_group_sd_prior
from bnppl.nodes.design_matrix import (
    compute_intercept_prior_mean,
    get_auxiliary_indices,
    get_column_indices,
)
from bnppl.nodes.glm.posterior_draws import draw_laplace_posterior


@cache
def compile_pymc_density(family):
    """Compile the log density of rows, from (y, eta, auxiliary_column, *parameters)."""
    y, auxiliary_column = pt.vector(), pt.vector()
    eta = pt.matrix() if family.is_nominal else pt.vector()
    auxiliary = {
        n: pt.vector() if s.is_per_interior_level else pt.scalar()
        for n, s in family.parameters.items()
    }
    column_arguments = (
        {family.auxiliary_kind: auxiliary_column}
        if family.auxiliary_kind in ("trials", "censored")
        else {}
    )
    distribution = family.distribution(eta, **auxiliary, **column_arguments)
    density = pm.logp(distribution, y.astype(distribution.dtype))
    inputs = [y, eta, auxiliary_column, *auxiliary.values()]
    return pm.compile(inputs, density, mode="FAST_COMPILE", on_unused_input="ignore")


def compute_scalar_log_prior(prior, value):
    if not isinstance(prior, GammaPrior):
        return stats.norm.logpdf(value, prior.mean, prior.sd)
    powered = np.exp(prior.power * value)
    jacobian = np.log(abs(prior.power) * powered)
    return stats.gamma.logpdf(powered, prior.shape, scale=1 / prior.rate) + jacobian


def compute_row_log_densities(design, child, auxiliary, eta):
    """Return each row's log density, for standardised `eta` with dims (point, row, predictor)."""
    node, standardization = design.model_data.variables[child], design.standardizations[child]
    constrained_values = []
    for name, indices in get_auxiliary_indices(node).items():
        parameter = node.family.parameters[name]
        value = auxiliary[indices] if parameter.is_per_interior_level else auxiliary[indices.start]
        is_log_scale = isinstance(parameter.prior(design.model_data.priors), GammaPrior)
        constrained_values.append(
            (np.exp(value) if is_log_scale else value)
            * standardization.response_scale**parameter.has_response_units
        )
    point_count, row_count, _ = eta.shape
    eta = (
        standardization.response_location
        + standardization.response_scale * eta
        + (node.offset[:, None] if node.offset.size else 0)
    )
    eta = eta.reshape(point_count * row_count, -1)
    eta = eta @ build_contrasts(eta.shape[1] + 1).T if node.family.is_nominal else eta[:, 0]
    y, auxiliary_column = (
        np.tile(node.column.values, point_count),
        np.tile(node.auxiliary_column, point_count),
    )
    with np.errstate(all="ignore"):
        values = compile_pymc_density(node.family)(y, eta, auxiliary_column, *constrained_values)
    return np.nan_to_num(values, nan=-1e30, neginf=-1e30).reshape(point_count, row_count)


def integrate_random_effects(compute_densities, eta, codes, group_sd):
    """Integrate each group's random effect by the trapezoid rule, on an adaptive grid."""
    predictor_count, group_count = eta.shape[-1], codes.max() + 1
    axis = np.linspace(-6, 6, 25 if predictor_count == 1 else 13)
    grid = np.stack(np.meshgrid(*[axis] * predictor_count), axis=-1).reshape(-1, 1, predictor_count)
    center, width = (
        np.zeros((group_count, predictor_count)),
        np.full((group_count, predictor_count), group_sd),
    )
    membership = np.eye(group_count)[codes]
    while True:
        effects = center + width * grid
        log_densities = compute_densities(eta + effects[:, codes]) @ membership
        log_densities += stats.norm.logpdf(effects, 0, group_sd).sum(axis=-1)
        totals = logsumexp(log_densities, axis=0)
        weights = np.exp(log_densities - totals)[..., None]
        mean = (weights * effects).sum(axis=0)
        sd = np.sqrt((weights * (effects - mean) ** 2).sum(axis=0))
        step = width * (axis[1] - axis[0])
        if (sd > 0.7 * step).all() or width.min() < 1e-6 * group_sd:
            return totals + np.log(step).sum(axis=1)
        center, width = mean, np.maximum(1.2 * sd, width / 4)


def estimate_evidence(model, child, parents, draw_count=1500, seed=0):
    """Return the log evidence and its standard error. Outer random effects are also sampled."""
    design, rng = model.design, np.random.default_rng(seed)
    child, parents = model.nodes.index(child), sorted(map(model.nodes.index, parents))
    node, priors = design.model_data.variables[child], design.model_data.priors
    codes = [design.model_data.groupings[g].codes for g in node.grouping_indices]
    columns = design.matrix[
        np.append(0, get_column_indices(design, [*node.covariates, *parents]))
    ].T
    pilot_draws = draw_laplace_posterior(design, child, parents, 2000, rng)
    outer = [
        (e / pilot_draws.group_sds[:, 1, None, None]).reshape(2000, -1)
        for e in pilot_draws.random_effects[1:]
    ]
    parts = [
        pilot_draws.coefficients.reshape(2000, -1),
        pilot_draws.auxiliary_parameters,
        np.log(pilot_draws.group_sds),
        *outer,
    ]
    split_indices = np.cumsum([part.shape[1] for part in parts[:3]])
    auxiliary_priors = [
        node.family.parameters[name].prior(priors)
        for name, indices in get_auxiliary_indices(node).items()
        for _ in indices
    ]

    def compute_log_likelihood(point):
        coefficients, auxiliary, log_group_sds, outer = np.split(point, split_indices)
        eta = columns @ coefficients.reshape(columns.shape[1], -1)
        if not codes:
            return compute_row_log_densities(design, child, auxiliary, eta[None]).sum()
        if len(codes) == 2:
            eta += np.exp(log_group_sds[1]) * outer.reshape(-1, eta.shape[1])[codes[1]]
        return integrate_random_effects(
            lambda shifted: compute_row_log_densities(design, child, auxiliary, shifted),
            eta,
            codes[0],
            np.exp(log_group_sds[0]),
        ).sum()

    def compute_log_prior(points):
        coefficients, auxiliary, log_group_sds, outer = np.split(points, split_indices, axis=1)
        center = compute_intercept_prior_mean(design, child)
        return (
            stats.norm.logpdf(coefficients[:, : len(center)], center, priors.intercept).sum(axis=1)
            + stats.norm.logpdf(coefficients[:, len(center) :], 0, priors.slope).sum(axis=1)
            + sum(map(compute_scalar_log_prior, auxiliary_priors, auxiliary.T, strict=True))
            + compute_scalar_log_prior(get_group_sd_prior(priors), log_group_sds).sum(axis=1)
            + stats.norm.logpdf(outer).sum(axis=1)
        )

    sample = np.hstack(parts)
    proposal = stats.multivariate_t(sample.mean(axis=0), 1.1 * np.cov(sample.T), df=6, seed=rng)
    points = proposal.rvs(draw_count).reshape(draw_count, -1)
    log_weights = compute_log_prior(points) - proposal.logpdf(points)
    is_retained = log_weights > np.median(log_weights) - 60
    log_weights[is_retained] += list(map(compute_log_likelihood, points[is_retained]))
    log_weights[~is_retained] = -np.inf
    ratios = np.exp(log_weights - log_weights.max())
    return logsumexp(log_weights) - np.log(draw_count), ratios.std() / ratios.mean() / np.sqrt(
        draw_count
    )
