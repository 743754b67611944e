"""User-defined families, whose row kernel PyTensor derives from the PyMC distribution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from hashlib import sha256
from typing import Any

import numba
import numpy as np
lazy import pymc as pm
lazy import pytensor
lazy import pytensor.tensor as pt
lazy from scipy.optimize import minimize

from bnppl.data.columns import Column
from bnppl.families import pytensor_utils
from bnppl.families.family import AuxiliaryParameter, Family, GlmFamily
from bnppl.families.kernels import KERNEL_ARGUMENTS
from bnppl.families.priors import PymcPrior, make_fixed_prior, unconstrain_value
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats

_LINK_MEASURES: Mapping[str, str] = frozendict(log="ratio of means", logit="odds ratio")


@dataclass(frozen=True, slots=True)
class DerivedKernel:
    """A placeholder for the kernel of a user-defined family, which is compiled on first use."""

    source: Family


def derive_family(source: Family, column: Column) -> GlmFamily:
    """Derive the remaining `Family` fields of `source`, or raise InputError with the cause."""
    with (
        pytensor_utils.LOCK,
        pytensor_utils.wrap_user_errors(f"The family {source.name!r} of {column.name!r}"),
    ):
        priors = _get_priors(source)
        y = column.values[~np.isnan(column.values)]
        for value in _find_unsupported_values(source, y):
            raise InputError(
                f"Column {column.name!r} contains {value:.15g}, at which the density of the family "
                f"{source.name!r} is not finite. Correct the value or the family."
            )
        start, is_location = _fit_null_model(source, y)
        _check_curvature(source, y, start)
        link = "identity" if is_location else _infer_link(source)
    is_named = is_location or "ratio" in source.measure
    return GlmFamily(
        source.name,
        source.distribution,
        {
            name: AuxiliaryParameter(make_fixed_prior(prior), initial_value=float(value))
            for (name, prior), value in zip(priors.items(), start[1:], strict=True)
        },
        is_location_family=is_location,
        link=link,
        measure=source.measure if is_named else _LINK_MEASURES.get(str(link), "coefficient"),
        is_built_in=False,
        kernel=DerivedKernel(source),
        compute_null_intercept=partial(_compute_null_intercept, source),
        mean=partial(_compute_mean, source, len(column.levels)),
        draw=partial(_draw_values, source),
        **pytensor_utils.infer_encoding_fields(column),
    )


@cache
def compile_kernel_callback(source: Family) -> Any:
    """Compile the kernel. It is cached permanently, since the solver stores only its address."""
    y, inputs = pt.vector(), [pt.vector() for _ in range(1 + len(source.parameters))]
    density = _build_log_density(source, y, inputs)
    gradients = [_compute_row_gradient(density, value) for value in inputs]
    negative_hessians = [
        -_compute_row_gradient(gradient, b)
        for a, gradient in enumerate(gradients)
        for b in inputs[: a + 1]
    ]
    return _compile_callback(y, inputs, [density, *gradients, *negative_hessians])


@cache
def compile_prior_callback(source: Family) -> Any:
    """Compile the prior as a kernel whose rows are the family's parameters."""
    auxiliary = pt.vector()
    priors = enumerate(_get_priors(source).values())
    density = pt.stack(
        [pytensor_utils.build_log_prior(prior, auxiliary[index]) for index, prior in priors]
    )
    gradient = _compute_row_gradient(density, auxiliary)
    return _compile_callback(
        auxiliary, [], [density, gradient, -_compute_row_gradient(gradient, auxiliary)]
    )


def _compile_callback(y: Any, inputs: Sequence[Any], expressions: Sequence[Any]) -> Any:
    eta, auxiliary = pt.vector(), pt.vector()
    values = [eta, *(pt.zeros_like(y) + auxiliary[m] for m in range(len(inputs) - 1))]
    stacked = pt.stack([output + pt.zeros_like(y) for output in expressions])
    stacked = pytensor_utils.replace_variables(stacked, dict(zip(inputs, values, strict=False)))
    evaluate = pytensor_utils.compile_numba_function(
        [y, eta, auxiliary], [_replace_trigamma(stacked)]
    )

    def evaluate_kernel(
        y: Floats, auxiliary_column: Floats, eta: Floats, auxiliary: Floats, out: Floats
    ) -> float:
        out[0, : y.size] = np.nan  # the result if PyTensor raises
        outputs = evaluate(y, eta[0, : y.size], auxiliary)[0]
        for output in range(outputs.shape[0]):
            for i in range(y.size):
                out[output, i] = outputs[output, i]
        return 0.0

    return numba.cfunc(numba.float64(*KERNEL_ARGUMENTS))(evaluate_kernel)


def _replace_trigamma(graph: Any) -> Any:
    """Replace each trigamma with its series, since PyTensor's op calls Python for every row."""
    for value in pytensor.graph.ancestors([graph]):
        if value.owner and getattr(value.owner.op, "scalar_op", None) == pt.tri_gamma.scalar_op:
            x = value.owner.inputs[0]
            inverse = 1 / (x + 8)
            tail = inverse + inverse**2 / 2 + inverse**3 / 6 - inverse**5 / 30 + inverse**7 / 42
            series = tail + sum(1 / (x + step) ** 2 for step in range(8))
            return _replace_trigamma(pytensor_utils.replace_variables(graph, {value: series}))
    return graph


def _compute_row_gradient(values: Any, variable: Any) -> Any:
    return pt.grad(values.sum(), variable, disconnected_inputs="ignore")


@lru_cache(maxsize=64)
def _get_priors(source: Family) -> dict[str, PymcPrior]:
    return {
        name: pytensor_utils.build_pymc_prior(name, dist)
        for name, dist in source.parameters.items()
    }


def _build_distribution(source: Family, eta: Any, values: Sequence[Any]) -> Any:
    return source.distribution(eta, **dict(zip(source.parameters, values, strict=True)))


def _build_log_density(source: Family, y: Any, inputs: Sequence[Any]) -> Any:
    """`inputs` are the linear predictor and the unconstrained parameters."""
    values = map(
        pytensor_utils.constrain_tensor, _get_priors(source).values(), inputs[1:], strict=True
    )
    distribution = _build_distribution(source, inputs[0], list(values))
    if not pytensor_utils.has_ancestor(distribution, inputs[0]):
        raise pytensor_utils.UserCodeError("does not use eta, so it cannot depend on parents")
    return pm.logp(distribution, y.astype(distribution.dtype))


@lru_cache(maxsize=64)
def _compile_null_density(source: Family) -> Callable[[Floats, Floats], list[Floats]]:
    """Compile a map from (y, point) to the row log densities, log posterior and its gradient."""
    y, point = pt.vector(), pt.vector()
    inputs = [point[index] + pt.zeros_like(y) for index in range(1 + len(source.parameters))]
    density = _build_log_density(source, y, inputs)
    priors = enumerate(_get_priors(source).values(), start=1)
    log_posterior = density.sum() + sum(
        pytensor_utils.build_log_prior(prior, point[index]) for index, prior in priors
    )
    return pytensor_utils.compile_numpy_function(
        [y, point], [density, log_posterior, pt.grad(log_posterior, point)]
    )


def _list_initial_points(source: Family, y: Floats) -> list[Floats]:
    auxiliary = [
        unconstrain_value(prior, np.array(prior.support_point))
        for prior in _get_priors(source).values()
    ]
    etas = (0.0, y.mean(), np.log(abs(y).mean() + 1e-9))
    return [np.array([eta, *auxiliary]) for eta in etas]


def _find_unsupported_values(source: Family, y: Floats) -> Floats:
    support_points = [prior.support_point for prior in _get_priors(source).values()]
    densities = [
        _compile_null_density(source)(y, start)[0] for start in _list_initial_points(source, y)
    ]
    is_discrete = "int" in _build_distribution(source, pt.vector(), support_points).dtype
    return np.asarray(y[~np.isfinite(densities).any(axis=0) | ((y != np.floor(y)) & is_discrete)])


@lru_cache(maxsize=64)
def _get_null_fit_entry(source: Family, column_digest: bytes) -> list[tuple[Floats, bool]]:
    """Return the cache entry of a column. The key is a digest, so the cache retains no data."""
    return []


def _fit_null_model(source: Family, y: Floats) -> tuple[Floats, bool]:
    """Find the mode of the linear predictor and the parameters, without parents.

    Also return whether the density is invariant to shifting both the column and the predictor.
    """
    if entry := _get_null_fit_entry(source, sha256(y.tobytes()).digest()):
        return entry[0]
    density = _compile_null_density(source)

    def compute_loss(point: Floats) -> tuple[float, Floats]:
        _, log_posterior, gradient = density(y, point)
        if not np.isfinite(log_posterior):
            return 1e300, 0 * point
        return -float(log_posterior) / len(y), -gradient / len(y)

    start = min(_list_initial_points(source, y), key=lambda point: compute_loss(point)[0])
    mode = minimize(compute_loss, start, jac=True, method="BFGS", options={"gtol": 1e-8}).x
    shifted_mode = mode + np.eye(len(mode))[0]
    entry.append((mode, bool(np.allclose(density(y, mode)[0], density(y + 1, shifted_mode)[0]))))
    return entry[0]


def _check_curvature(source: Family, y: Floats, mode: Floats) -> None:
    """Raise if the gradient in the linear predictor is piecewise constant."""
    direction = np.eye(len(mode))[0] * (1 + abs(mode[0]))
    gradients = [
        _compile_null_density(source)(y, mode + shift * direction)[2][0]
        for shift in (0.1234567, 0.1234568)
    ]
    if gradients[0] == gradients[1] != 0 and np.isfinite(gradients[0]):
        raise pytensor_utils.UserCodeError(pytensor_utils.NO_CURVATURE_MESSAGE)


def _compute_null_intercept(
    source: Family, y: Floats, auxiliary_column: Floats, offset: Floats
) -> Floats:
    return _fit_null_model(source, y)[0][:1]


@lru_cache(maxsize=64)
def _infer_link(source: Family) -> str | None:
    """Return "log" or "logit" if that function of the mean has the predictor's slope."""
    eta = np.array([-1.0, 0.0, 1.0])
    means = _compute_mean(
        source, 0, eta, **{n: np.array(p.support_point) for n, p in _get_priors(source).items()}
    )
    with np.errstate(all="ignore"):
        links = {"log": np.log(means), "logit": np.log(means / (1 - means))}
    return next((name for name, values in links.items() if np.allclose(np.diff(values), 1)), None)


@lru_cache(maxsize=64)
def _get_simulators(source: Family, level_count: int) -> pytensor_utils.Simulators:
    inputs = [pt.vector() for _ in range(1 + len(source.parameters))]
    return pytensor_utils.build_simulators(
        inputs, _build_distribution(source, inputs[0], inputs[1:]), level_count
    )


def _flatten_inputs(eta: Floats, parameters: dict[str, Floats]) -> list[Floats]:
    return [np.ravel(values) for values in np.broadcast_arrays(eta, *parameters.values())]


def _compute_mean(source: Family, level_count: int, eta: Floats, **parameters: Floats) -> Floats:
    with pytensor_utils.LOCK:
        means = _get_simulators(source, level_count).mean(*_flatten_inputs(eta, parameters))
    return means.reshape(*eta.shape, *means.shape[1:])


def _draw_values(
    source: Family, rng: np.random.Generator, eta: Floats, **parameters: Floats
) -> Floats:
    with pytensor_utils.LOCK:
        return (
            _get_simulators(source, 0)
            .draw(rng, *_flatten_inputs(eta, parameters))
            .reshape(eta.shape)
        )
