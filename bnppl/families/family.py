"""The records that describe a family."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bnppl.families.priors import GammaPrior, Priors, ScalarPrior
from bnppl.utils.typing import Bools, Floats

type Kernel = Callable[[Floats, Floats, Floats, Floats, Floats], float]

_MAX_UNSCALED_GAPS = 10


@dataclass(frozen=True, slots=True)
class AuxiliaryParameter:
    """A parameter that is the same for all rows, such as a residual standard deviation."""

    prior: Callable[[Priors], ScalarPrior]
    initial_value: float = 0.0  # unconstrained, for the solver
    has_response_units: bool = False  # scales with the units of the column
    is_per_interior_level: bool = False  # one entry for each level but the first and last

    def get_prior(self, priors: Priors, level_count: int) -> ScalarPrior:
        """Return the prior. Gaps between many levels are narrower, so that their sum is bounded."""
        prior = self.prior(priors)
        if self.is_per_interior_level and isinstance(prior, GammaPrior):
            return replace(prior, rate=prior.rate * max(1, (level_count - 2) / _MAX_UNSCALED_GAPS))
        return prior


def get_unchanged_data(y: Floats, auxiliary_column: Floats) -> tuple[Floats, Floats]:
    return y, auxiliary_column


def get_zero_constant(y: Floats, auxiliary_column: Floats) -> Floats:
    return np.zeros(y.shape)


def get_zero_intercept(y: Floats, auxiliary_column: Floats, offset: Floats) -> Floats:
    return np.zeros(1)


@dataclass(frozen=True, slots=True)
class Support:
    """The values that a family allows. The bounds are inclusive only for integers."""

    description: str
    lower: float = -np.inf
    upper: float = np.inf
    is_integer: bool = False

    def __str__(self) -> str:
        return self.description

    def contains(self, y: Floats) -> Bools:
        if self.is_integer:
            return np.asarray((y >= self.lower) & (y <= self.upper) & (y == np.floor(y)))
        return (y > self.lower) & (y < self.upper)


REAL = Support("finite numbers")
POSITIVE = Support("numbers above 0", lower=0)
COUNTS = Support("integers from 0 to 1e12", 0, 1e12, is_integer=True)


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False, repr=False)
class Family:
    """The distribution of a node given its linear predictor.

    Parameters
    ----------
    name : str
    distribution : callable
        `distribution(eta, **parameters)` returns a PyMC `.dist`.
    parameters : mapping
        The prior of each parameter other than `eta`, as a scalar PyMC `.dist`.
    measure : str
        What `effects` calls a coefficient. One that contains "ratio" is exponentiated. By default
        it is inferred from the link.

    Examples
    --------
    >>> import pymc as pm
    >>> def probit(eta):
    ...     return pm.Bernoulli.dist(p=pm.math.invprobit(eta))
    >>> Family("probit", probit)
    <Family probit>
    """

    name: str
    distribution: Callable[..., Any]
    parameters: Mapping[str, Any] = frozendict()
    _: KW_ONLY
    measure: str = "difference"

    def __repr__(self) -> str:
        return f"<Family {self.name}>"


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class NodeFamily(Family):
    """A family as a model holds it. `nodes.registry` maps each subclass to its `NodeModel`."""

    # "identity", "log" or "logit". None if it is another function, or there is no linear predictor.
    link: str | None
    support: Support = REAL
    # The maximum number of levels of a categorical column; 0 for a numeric column.
    max_levels: int = 0
    # Whether there is one linear predictor for each contrast between levels.
    is_nominal: bool = False
    # The auxiliary column: "offsets", "trials" or "censored". The last two are passed to the
    # family's functions as a keyword of that name, or as `auxiliary_column`.
    auxiliary_kind: str | None = None
    # The transform applied to the column when it is a parent.
    transform: str = "identity"
    # The node models a location of the transformed column, which is then standardised.
    standardize_response: bool = False
    # Whether its name alone restores it when a saved result is loaded.
    is_built_in: bool = True


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class GlmFamily(NodeFamily):
    """A family with a linear predictor, and a row kernel for the solver."""

    # See `bnppl.families.kernels`. The kernel's inputs are the output of `prepare_data`, and
    # `compute_log_constant` returns the term of each row's log density that the kernel omits.
    kernel: object
    prepare_data: Callable[[Floats, Floats], tuple[Floats, Floats]] = get_unchanged_data
    compute_log_constant: Callable[[Floats, Floats], Floats] = get_zero_constant
    # The linear predictor that fits the column's mean.
    compute_null_intercept: Callable[[Floats, Floats, Floats], Floats] = get_zero_intercept
    # `mean(eta, **parameters)` and `draw(rng, eta, **parameters)`, in NumPy.
    mean: Callable[..., Floats]
    draw: Callable[..., Floats]
    # The linear predictor is a location in the column's units, and the priors are scaled to match.
    is_location_family: bool = False
    # The transformed column is normal, so sums of squares are sufficient statistics.
    is_normal: bool = False
    # Row likelihoods have a positive lower bound, so small samples have many modes, some infinite.
    has_likelihood_lower_bound: bool = False
