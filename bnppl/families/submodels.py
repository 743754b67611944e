"""Nodes that are not generalised linear models: user-defined and built-in PyMC submodels."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor.tensor as pt

from bnppl.data.columns import Column
from bnppl.families.family import NodeFamily
from bnppl.families.priors import Priors
from bnppl.families.pytensor_utils import UserCodeError, add_parameter, infer_encoding_fields
from bnppl.families.registry import FAMILIES, is_built_in
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_names

__all__ = ["interactions", "michaelis_menten", "noisy_or", "random_slopes", "spline"]

_KNOTS = np.array([-1.65, -0.65, 0.0, 0.65, 1.65])  # in standard deviations
_SUPPORTED_FAMILIES = [
    name
    for name, family in FAMILIES.items()
    if family.max_levels <= 2 and family.auxiliary_kind in (None, "offsets")
]


@dataclass(frozen=True, slots=True, eq=False)
class Submodel:
    """A node defined by a function that builds a PyMC model. Pass it in `families`.

    Parameters
    ----------
    build : callable
        `build(name, X, y)` adds priors to the active PyMC model, and one variable `name` with
        `observed=y`. `X` is a tensor with a row for each of `y`, and a centred and scaled column
        for each parent term; its width is not fixed, and may be 0. For random effects, add the
        parameter `effects`: a matrix with a row for each of `y`, and one column. A parameter
        `priors` receives the model's `Priors`.
    name : str, optional
        Displayed as the family name. Defaults to the name of `build`.
    centred : bool
        If false, `X` has 0/1 indicators for categories, and numbers divided by their SD.
    parents : {"any", "labels", "nonnegative"}
        The nodes that may be its parents.
    group_slopes : bool
        Add one column to `effects` for each column of `X`.

    Examples
    --------
    >>> def saturating(name, X, y):
    ...     slopes = pm.Normal("slopes", 0, 1, shape=X.shape[1])
    ...     mean = pm.Normal("intercept", 0, 1) + pm.math.tanh(X) @ slopes
    ...     pm.Normal(name, mean, pm.Exponential("sigma", 1), observed=y)
    >>> Submodel(saturating).name
    'saturating'
    """

    build: Callable[..., object]
    name: str = ""
    _: KW_ONLY
    centred: bool = True
    parents: str = "any"
    group_slopes: bool = False

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise InputError(f"Submodel takes a function build(name, X, y), not {self.build!r}.")
        check_names([self.parents], ("any", "labels", "nonnegative"), where="parents", kind="kind")
        object.__setattr__(self, "name", self.name or getattr(self.build, "__name__", "submodel"))


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class SubmodelFamily(NodeFamily):
    """A `Submodel` with the encoding of one column."""

    submodel: Submodel


def bind_submodel(submodel: Submodel, column: Column) -> SubmodelFamily:
    return SubmodelFamily(
        submodel.name,
        submodel.build,
        measure="average difference",
        link=None,
        is_built_in=getattr(submodel.build, "func", submodel.build).__module__ == __name__,
        submodel=submodel,
        **infer_encoding_fields(column),
    )


def spline(family: str = "gaussian") -> Submodel:
    """A regression on a natural cubic spline of each parent, which finds U shapes and plateaus."""
    return _make_regression_submodel("spline", _build_spline_term, family)


def interactions(family: str = "gaussian") -> Submodel:
    """A regression on the parents and on the product of each pair of their terms."""
    return _make_regression_submodel("interactions", _build_interaction_term, family)


def random_slopes(family: str = "gaussian") -> Submodel:
    """A regression whose intercept and slopes all vary between groups."""
    return _make_regression_submodel(
        "random_slopes", _build_random_slope_term, family, group_slopes=True
    )


def noisy_or() -> Submodel:
    """A binary node that each present parent, or a leak, may activate independently."""
    return Submodel(_build_noisy_or, "noisy_or", centred=False, parents="labels")


def michaelis_menten() -> Submodel:
    """A positive rate that each parent raises or lowers as it saturates its binding site."""
    return Submodel(
        _build_michaelis_menten, "michaelis_menten", centred=False, parents="nonnegative"
    )


def find_submodel(name: object) -> Submodel | None:
    """Return the built-in submodel `name`, such as `spline` or `spline(bernoulli)`, or None."""
    kind, _, family = str(name).removesuffix(")").partition("(")
    if kind not in __all__ or (family and kind in ("noisy_or", "michaelis_menten")):
        return None
    submodel: Submodel = globals()[kind](*[family.strip()] if family else [])
    return submodel


def is_known_name(name: str) -> bool:
    """Return whether `name` denotes a built-in family or a built-in submodel."""
    return is_built_in(name) or find_submodel(name) is not None


def _make_regression_submodel(
    kind: str, build_term: Callable[..., Any], family: str, **options: Any
) -> Submodel:
    check_names([family], _SUPPORTED_FAMILIES, where=kind, kind="family")
    name = kind if family == "gaussian" else f"{kind}({family})"
    return Submodel(partial(_build_regression, build_term, family), name, **options)


def _build_regression(
    build_term: Callable[..., Any],
    family_name: str,
    name: str,
    X: Any,
    y: Floats,
    effects: Any,
    priors: Priors,
) -> None:
    """Add a built-in family, with its default priors, whose predictor includes `build_term`."""
    family, empty = FAMILIES[family_name], np.empty(0)
    if (invalid := y[~family.support.contains(y) | (y > 1) & (family.max_levels == 2)]).size:
        raise UserCodeError(f"requires {family.support}, but the column contains {invalid[0]:.15g}")
    location, scale = family.compute_null_intercept(y, empty, empty)[0], 1.0
    if family.standardize_response:
        values = np.log(y) if family.transform == "log" else y
        location, scale = values.mean(), values.std(ddof=1)
    slopes = pm.Normal("slopes", 0, priors.slope, shape=X.shape[1])
    eta = pm.Normal("intercept", 0, priors.intercept) + X @ slopes + effects[:, 0]
    auxiliary = {
        parameter_name: add_parameter(parameter_name, parameter.prior(priors))
        * (scale if parameter.has_response_units else 1)
        for parameter_name, parameter in family.parameters.items()
    }
    distribution = family.distribution(
        location + scale * (eta + build_term(X, effects)), **auxiliary
    )
    pm.modelcontext(None).register_rv(distribution, name, observed=y.astype(distribution.dtype))


def _build_spline_term(X: Any, effects: Any) -> Any:
    coefficients = pm.Normal("bends", 0, 1, shape=(X.shape[1], len(_KNOTS) - 2))
    weights = coefficients @ _compute_spline_basis().T
    return (_compute_truncated_powers(X, pt) * weights).sum(axis=(1, 2))


def _compute_truncated_powers(x: Any, xp: Any) -> Any:
    x = x[..., None]
    return xp.concatenate([xp.ones_like(x), x, xp.maximum(x - _KNOTS, 0) ** 3], axis=-1)


@cache
def _compute_spline_basis() -> Floats:
    """Map truncated powers to natural splines, orthonormal to a line and to each other."""
    x, weights = np.polynomial.hermite_e.hermegauss(60)
    natural_basis = np.linalg.svd(np.vander(_KNOTS, 2).T)[2][2:].T
    transform = np.block(
        [[np.eye(2), np.zeros((2, len(_KNOTS) - 2))], [np.zeros((len(_KNOTS), 2)), natural_basis]]
    )
    curves = np.sqrt(weights / weights.sum())[:, None] * (
        _compute_truncated_powers(x, np) @ transform
    )
    return np.asarray(transform @ np.linalg.inv(np.linalg.qr(curves, mode="r")))[:, 2:]


def _build_interaction_term(X: Any, effects: Any) -> Any:
    column_count = X.shape[1]
    first, second = pt.nonzero(pt.arange(column_count)[:, None] < pt.arange(column_count))
    return (X[:, first] * X[:, second]) @ pm.Normal(
        "pairs", 0, 1, shape=column_count * (column_count - 1) // 2
    )


def _build_random_slope_term(X: Any, effects: Any) -> Any:
    # The random effects share one SD, so the slopes' SD is a multiple of the intercept's.
    return pm.LogNormal("slope_spread", -0.5, 1) * (X * effects[:, 1:]).sum(axis=1)


def _build_noisy_or(name: str, X: Any, y: Floats, effects: Any) -> None:
    leak, strengths = pm.Beta("leak", 1, 1), pm.Beta("strengths", 1, 1, shape=X.shape[1])
    log_inactive = (pt.log1p(-leak) + X @ pt.log1p(-strengths)) * pt.exp(effects[:, 0])
    pm.Bernoulli(name, logit_p=pt.log1mexp(log_inactive) - log_inactive, observed=y)


def _build_michaelis_menten(name: str, X: Any, y: Floats, effects: Any, priors: Priors) -> None:
    if (invalid := y[y <= 0]).size:
        raise UserCodeError(f"requires numbers above 0, but the column contains {invalid[0]:.15g}")
    relative_level = X / pm.LogNormal("half_saturation", 0, 1, shape=X.shape[1])
    fold_change = pm.LogNormal("fold_change", 0, priors.slope, shape=X.shape[1])
    log_change = pt.log1p(fold_change * relative_level) - pt.log1p(relative_level)
    log_y, sigma = np.log(y), pm.Exponential("sigma", scale=priors.sigma)
    # Centring at half saturation decorrelates the intercept from the fold change.
    mean = log_y.mean() + (log_change - pt.log((1 + fold_change) / 2)).sum(axis=1)
    mean += log_y.std() * (pm.Normal("intercept", 0, priors.intercept) + effects[:, 0])
    pm.LogNormal(name, mean, log_y.std() * sigma, observed=y)
