"""A panel vector autoregression with correlated random effects and correlated innovations."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import linalg

from bnppl.data.groups import compute_group_means
from bnppl.data.matrix import standardize_columns
from bnppl.utils.typing import Floats, Ints

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-5
_RIDGE = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class PanelStatistics:
    """Sufficient statistics. Responses come before terms, and a constant is last.

    `within` holds their cross-products within subjects, and `between` those of the subjects'
    `means`, summed for each of `unique_sizes`. `deviations` holds the rows minus `means`.
    """

    response_count: int
    sizes: Ints
    means: Floats
    within: Floats
    unique_sizes: Ints
    size_counts: Ints
    between: Floats
    deviations: Floats
    subjects: Ints


@dataclass(frozen=True, slots=True, eq=False)
class PanelVarFit:
    """Responses and terms are standardised, and the log likelihood lacks its constant."""

    slopes: Floats  # (response, term)
    noise_cov: Floats  # of the innovations
    effect_cov: Floats  # of the subject random effects
    log_likelihood: float


def compute_panel_statistics(responses: Floats, terms: Floats, subjects: Ints) -> PanelStatistics:
    """Summarise arrays with dims (term, row). Subjects are numbered from 0."""
    values = standardize_columns(np.vstack([responses, terms]).T).T
    values = np.vstack([values, np.ones(len(subjects))])
    sizes, means = np.bincount(subjects), compute_group_means(values, subjects)
    values -= means[:, subjects]
    unique_sizes, size_counts = np.unique(sizes, return_counts=True)
    between = np.array([(block := means[:, sizes == size]) @ block.T for size in unique_sizes])
    within = values @ values.T + _RIDGE * np.eye(len(values))
    return PanelStatistics(
        len(responses), sizes, means, within, unique_sizes, size_counts, between, values, subjects
    )


def fit_panel_var(panel: PanelStatistics) -> PanelVarFit:
    """Maximise the likelihood."""
    response_count, gram = (
        panel.response_count,
        panel.within[panel.response_count :, panel.response_count :],
    )
    # The within estimator as the start avoids the spurious mode with zero random-effect variance.
    slopes = np.linalg.solve(gram, panel.within[response_count:, :response_count]).T
    invariant_means = panel.means[response_count:].T * (gram.diagonal() < 2 * _RIDGE)
    slopes += np.linalg.lstsq(invariant_means, compute_residual_means(panel, slopes).T)[0].T
    return _maximize_likelihood(
        panel, PanelVarFit(slopes, np.eye(response_count), np.eye(response_count), -np.inf), None
    )


def compute_likelihood_ratio(
    panel: PanelStatistics, full: PanelVarFit, responses: Ints, terms: Ints, *, robust: bool
) -> float:
    """Return the likelihood ratio statistic for zero slopes of `responses` on `terms`.

    If the model holds, the statistic estimates the variance of the log likelihood ratio. With
    `robust`, it is scaled down where the subjects' contributions show a larger variance.
    """
    slopes = full.slopes.copy()
    slopes[np.ix_(responses, terms)] = 0
    start = PanelVarFit(slopes, full.noise_cov, full.effect_cov, -np.inf)
    reduced = _maximize_likelihood(panel, start, (responses, terms))
    ratio = max(2 * (full.log_likelihood - reduced.log_likelihood), 0)
    if not robust or not ratio:
        return ratio
    contributions = _compute_log_likelihoods(panel, full) - _compute_log_likelihoods(panel, reduced)
    return ratio / max(float(len(contributions) * contributions.var(ddof=1)) / ratio, 1)


def _compute_log_likelihoods(panel: PanelStatistics, fit: PanelVarFit) -> Floats:
    """Return each subject's log likelihood, without its constant."""
    ratios, basis = linalg.eigh(fit.effect_cov, fit.noise_cov)
    residuals = basis.T @ np.hstack([np.eye(panel.response_count), -fit.slopes])
    variances = ratios[:, None] + 1 / panel.sizes
    deviances = np.bincount(panel.subjects, np.square(residuals @ panel.deviations).sum(axis=0))
    deviances = deviances + (
        np.square(residuals @ panel.means) / variances + np.log(variances)
    ).sum(0)
    return np.asarray(panel.sizes * np.linalg.slogdet(basis)[1] - deviances / 2)


def compute_residual_means(panel: PanelStatistics, slopes: Floats) -> Floats:
    """Return the mean residuals, with dims (response, subject)."""
    return np.asarray(
        panel.means[: panel.response_count] - slopes @ panel.means[panel.response_count :]
    )


def _maximize_likelihood(
    panel: PanelStatistics, fit: PanelVarFit, zeros: tuple[Ints, Ints] | None
) -> PanelVarFit:
    """Alternate between the two covariances and generalised least squares.

    Both use the basis in which innovations have identity covariance and effects are independent.
    """
    slopes, previous = fit.slopes, -np.inf
    ratios, basis = linalg.eigh(fit.effect_cov, fit.noise_cov)
    if zeros is not None:
        slopes = _solve_gls(panel, ratios, basis, zeros)
    for _ in range(_MAX_ITERATIONS):
        residuals = basis.T @ np.hstack([np.eye(panel.response_count), -slopes])
        within, between = (residuals @ x @ residuals.T for x in (panel.within, panel.between))
        ratios, rotation = _update_covariances(panel, ratios, within, between)
        basis, variances = basis @ rotation, ratios + 1 / panel.unique_sizes[:, None]
        deviance = (rotation * (within @ rotation)).sum() + (
            rotation * (between @ rotation) / variances[:, None]
        ).sum()
        deviance += panel.size_counts @ np.log(variances).sum(axis=1)
        log_likelihood = panel.sizes.sum() * np.linalg.slogdet(basis)[1] - deviance / 2
        if abs(log_likelihood - previous) < _TOLERANCE:
            break
        previous, slopes = log_likelihood, _solve_gls(panel, ratios, basis, zeros)
    inverse = np.linalg.inv(basis)
    return PanelVarFit(
        slopes, inverse.T @ inverse, inverse.T * ratios @ inverse, float(log_likelihood)
    )


def _solve_gls(
    panel: PanelStatistics, ratios: Floats, basis: Floats, zeros: tuple[Ints, Ints] | None
) -> Floats:
    """Solve a regression for each basis vector. Lagrange multipliers constrain `zeros` to 0."""
    response_count, inverse = panel.response_count, np.linalg.inv(basis).T
    weights = 1 / (ratios[:, None] + 1 / panel.unique_sizes)
    products = panel.within + np.tensordot(weights, panel.between, 1)
    gram, cross = (
        products[:, response_count:, response_count:],
        products[:, response_count:, :response_count] @ basis.T[:, :, None],
    )
    if zeros is None:
        return np.asarray(inverse @ np.linalg.solve(gram, cross)[..., 0])
    responses, terms = zeros
    selector = np.broadcast_to(np.eye(gram.shape[1])[:, terms], (*gram.shape[:2], len(terms)))
    solved = np.linalg.solve(gram, np.concatenate([cross, selector], axis=2))
    unconstrained, sensitivities, loadings = solved[..., 0], solved[..., 1:], inverse[responses]
    violation = (loadings @ unconstrained[:, terms]).ravel()
    schur = np.einsum("ra,sa,atu->rtsu", loadings, loadings, sensitivities[:, terms]).reshape(
        len(violation), -1
    )
    multipliers = loadings.T @ np.linalg.solve(schur, violation).reshape(len(loadings), -1)
    return np.asarray(inverse @ (unconstrained - (sensitivities @ multipliers[:, :, None])[..., 0]))


def _update_covariances(
    panel: PanelStatistics, ratios: Floats, within: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """Take a Fisher scoring step for both covariances: a weighted regression for each entry.

    In a direction with a negative estimate of the random-effect variance, the two are pooled.
    """
    row_count, inverse_sizes = panel.sizes.sum(), 1 / panel.unique_sizes
    df, precisions = row_count - len(panel.sizes), 1 / (ratios + inverse_sizes[:, None])
    weights = precisions[:, :, None] * precisions[:, None]
    w0, w1, w2 = np.tensordot(
        panel.size_counts * inverse_sizes ** np.arange(3)[:, None], weights, 1
    )
    effect_rhs, noise_rhs = np.tensordot(
        inverse_sizes ** np.arange(2)[:, None], weights * between, 1
    )
    noise_cov = (w0 * (noise_rhs + within) - w1 * effect_rhs) / (w0 * (w2 + df) - w1**2)
    if np.linalg.eigvalsh(noise_cov)[0] <= 0:  # the step has overshot
        noise_cov = within / df
    ratios, rotation = linalg.eigh(
        (effect_rhs - w1 * noise_cov) / w0, noise_cov, check_finite=False
    )
    pooled = (rotation * ((within + np.tensordot(panel.unique_sizes, between, 1)) @ rotation)).sum(
        axis=0
    )
    return np.maximum(ratios, 0), rotation / np.sqrt(np.where(ratios > 0, 1, pooled / row_count))
