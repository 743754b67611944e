"""Bridge sampling estimate of the marginal likelihood from posterior draws."""

from collections.abc import Callable

import numpy as np
lazy from arviz_stats.base import array_stats
lazy from scipy.optimize import brentq
lazy from scipy.special import expit
lazy from scipy.stats import multivariate_t

from bnppl.utils.typing import Floats

_PROPOSAL_DF = 12


def run_bridge_sampling(
    log_density: Callable[[Floats], Floats], draws: Floats, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the log integral of an unnormalised density, and its standard error.

    `draws` has dims (chain, draw, axis). The first third of each chain fits the proposal, and
    the remainder enters the estimate.

    References
    ----------
    Meng and Wong (1996), Statistica Sinica 6, 831-860. The error is that of Frühwirth-Schnatter
    (2004), Econometrics Journal 7, 143-167.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> draws = rng.normal(size=(2, 900, 2))
    >>> round(run_bridge_sampling(lambda x: -(x**2).sum(1) / 2, draws, rng)[0], 1)  # log(2 pi)
    1.8
    """
    chain_count, draw_count, dimension = draws.shape
    proposal_draws, estimation_draws = (
        part.reshape(-1, dimension) for part in np.split(draws, [draw_count // 3], axis=1)
    )
    mean, cholesky = (
        proposal_draws.mean(axis=0),
        np.linalg.cholesky(np.atleast_2d(np.cov(proposal_draws.T))),
    )
    standard_t = multivariate_t(np.zeros(dimension), df=_PROPOSAL_DF, seed=rng)

    def compute_log_ratios(points: Floats) -> Floats:
        proposal = standard_t.logpdf(np.linalg.solve(cholesky, (points - mean).T).T)
        ratios = log_density(points) - proposal + np.log(cholesky.diagonal()).sum()
        return np.asarray(np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf))

    posterior_ratios = compute_log_ratios(estimation_draws)
    proposal_ratios = compute_log_ratios(
        mean + standard_t.rvs(len(estimation_draws)).reshape(-1, dimension) @ cholesky.T
    )

    def compute_residual(log_integral: float) -> float:
        return float(
            expit(proposal_ratios - log_integral).mean()
            - expit(log_integral - posterior_ratios).mean()
        )

    log_integral = brentq(
        compute_residual, np.median(posterior_ratios) - 700, np.median(posterior_ratios) + 700
    )
    forward, backward = (
        expit(proposal_ratios - log_integral),
        expit(log_integral - posterior_ratios),
    )
    ess = array_stats.ess(backward.reshape(chain_count, -1), 0, 1, method="mean")
    variance = forward.var() / len(forward) + backward.var() / min(ess, len(backward))
    return float(log_integral), float(np.sqrt(variance) / forward.mean())
