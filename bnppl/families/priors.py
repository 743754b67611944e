"""Priors on the parameters of a node's regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_number


@dataclass(frozen=True, slots=True)
class Priors:
    """The scales of a node's priors.

    Parameters
    ----------
    slope, intercept : float
        Standard deviations of the normal priors on the coefficients.
    sigma, group_sigma, dispersion : float
        Means of the exponential priors on the residual standard deviation, on the random-effect
        standard deviation, and on a negative binomial's 1 / sqrt(size).
    autoscale : bool
        Centre and scale the columns, and centre the intercept's prior on the child's mean, so that
        units do not matter. If false, the prior does not depend on the data.

    Examples
    --------
    >>> Priors(slope=0.5).slope
    0.5
    """

    slope: float = 2.5
    intercept: float = 2.5
    sigma: float = 1.0
    group_sigma: float = 1.0
    dispersion: float = 1.0
    autoscale: bool = True

    def __post_init__(self) -> None:
        *scales, _ = fields(self)
        for name in (scale.name for scale in scales):
            value, label = getattr(self, name), f"The prior's {name}"
            value = check_number(value, name=label, minimum=1e-6, maximum=1e6, closed=True)
            object.__setattr__(self, name, value)
        if not isinstance(self.autoscale, bool):
            raise InputError(f"autoscale is {self.autoscale!r}. Pass True or False.")


@dataclass(frozen=True, slots=True)
class DefaultPriors(Priors):
    """`Priors()` for fits. Graphs are compared under a slope scale learned from the data."""


@dataclass(frozen=True, slots=True)
class AbnPriors(Priors):
    """The behaviour of the R package abn: vague priors, its scaling, and uncorrected Laplace."""

    slope: float = math.sqrt(1000)
    intercept: float = math.sqrt(1000)
    autoscale: bool = False


@dataclass(frozen=True, slots=True)
class GammaPrior:
    """A Gamma prior on a positive parameter raised to `power`. The solver uses the log scale."""

    shape: float
    rate: float
    power: float = 1.0


@dataclass(frozen=True, slots=True)
class NormalPrior:
    """A normal prior on an unconstrained parameter."""

    mean: float
    sd: float


@dataclass(frozen=True, slots=True, eq=False)
class PymcPrior:
    """A user-defined `.dist`, the bounds of its support, and a point in the interior."""

    distribution: Any
    lower: float
    upper: float
    support_point: float


type ScalarPrior = GammaPrior | NormalPrior | PymcPrior

_ABN_PRECISION = GammaPrior(shape=1, rate=5e-5, power=-2)


def constrain_value(prior: ScalarPrior, value: Any, xp: ModuleType = np) -> Any:
    """Map `value` from the solver's unconstrained scale to the support of `prior`, as PyMC does."""
    lower, upper = _get_support(prior)
    if math.isinf(lower):
        return value if math.isinf(upper) else upper - xp.exp(value)
    if math.isinf(upper):
        return lower + xp.exp(value)
    return lower + (upper - lower) / (1 + xp.exp(-value))


def unconstrain_value(prior: ScalarPrior, value: Floats) -> Floats:
    """Invert `constrain_value`."""
    lower, upper = _get_support(prior)
    if math.isinf(lower):
        return value if math.isinf(upper) else np.log(upper - value)
    return np.log(value - lower) - (0 if math.isinf(upper) else np.log(upper - value))


def _get_support(prior: ScalarPrior) -> tuple[float, float]:
    if isinstance(prior, PymcPrior):
        return prior.lower, prior.upper
    return 0.0 if isinstance(prior, GammaPrior) else -math.inf, math.inf


def make_fixed_prior(prior: ScalarPrior) -> Callable[[Priors], ScalarPrior]:
    """Return a function that ignores its `Priors` argument and returns `prior`."""
    return partial(_get_fixed_prior, prior)


def _get_fixed_prior(prior: ScalarPrior, priors: Priors) -> ScalarPrior:
    return prior


def get_residual_prior(priors: Priors) -> GammaPrior:
    return _ABN_PRECISION if isinstance(priors, AbnPriors) else GammaPrior(1, 1 / priors.sigma)


def get_group_sd_prior(priors: Priors) -> GammaPrior:
    is_abn = isinstance(priors, AbnPriors)
    return _ABN_PRECISION if is_abn else GammaPrior(1, 1 / priors.group_sigma)


def get_dispersion_prior(priors: Priors) -> GammaPrior:
    return GammaPrior(1, 1 / priors.dispersion)
