"""PyMC and PyTensor utilities shared by user-defined families and submodels.

Only this module uses PyTensor's internals: the `vm` of a compiled function.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import Any

import numpy as np
lazy import pymc as pm
lazy import pytensor
lazy import pytensor.tensor as pt
lazy from pymc.distributions.distribution import support_point
lazy from pymc.distributions.moments.means import mean as exact_mean
lazy from pymc.distributions.shape_utils import change_dist_size
lazy from pymc.pytensorf import find_rng_nodes, reseed_rngs

from bnppl.data.columns import Column
from bnppl.families.contrasts import MAX_LEVELS
from bnppl.families.detection import detect_family
from bnppl.families.priors import GammaPrior, NormalPrior, PymcPrior, ScalarPrior, constrain_value
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats

LOCK = RLock()
"""Neither PyTensor compilation nor its compiled functions are thread-safe."""

NO_CURVATURE_MESSAGE = (
    "has a piecewise linear log density, as pm.Laplace has, but scoring requires its Hessian. "
    "Use a smooth distribution, such as pm.Logistic or pm.StudentT"
)

_MEAN_DRAW_COUNT = 100


class UserCodeError(Exception):
    """An error in user-defined code. The message is a predicate that follows a subject."""


@dataclass(frozen=True, slots=True)
class Simulators:
    draw: Callable[..., Floats]  # takes a generator and then the inputs
    mean: Callable[..., Floats]


@contextmanager
def wrap_user_errors(subject: str) -> Iterator[None]:
    """Convert any exception from user-defined PyMC code to an InputError about `subject`."""
    try:
        yield
    except InputError:
        raise
    except UserCodeError as user_error:
        raise InputError(t"{subject} {user_error}.") from None
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{subject} failed with {type(error).__name__}: {cause}") from error


def infer_encoding_fields(column: Column) -> dict[str, Any]:
    """Return the `Family` fields that encode `column` as a built-in family would."""
    if column.levels or np.isin(column.values[~np.isnan(column.values)], (0, 1)).all():
        return {"max_levels": MAX_LEVELS if len(column.levels) > 2 else 2}
    detected_family = detect_family(column)
    return {"transform": detected_family.transform if detected_family else "identity"}


def check_proper_prior(name: str, variable: Any) -> None:
    if isinstance(variable.owner.op, pm.Flat | pm.HalfFlat):
        raise UserCodeError(
            f"gives {name!r} an improper prior, so it has no evidence. Use a proper one"
        )
    if "float" not in variable.dtype:
        raise UserCodeError(
            f"has the discrete parameter {name!r}. Marginalise it, as pm.Mixture does"
        )


def build_pymc_prior(name: str, distribution: Any) -> PymcPrior:
    if getattr(distribution, "ndim", None) != 0 or getattr(distribution, "owner", None) is None:
        raise UserCodeError(
            f"needs the prior of {name!r} as a scalar .dist, such as pm.Exponential.dist(1)"
        )
    check_proper_prior(name, distribution)
    with pm.Model(model=None) as model:
        variable = model.register_rv(change_dist_size(distribution, ()), "value")
    limits = pt.as_tensor([-np.inf, np.inf])
    if (transform := model.rvs_to_transforms[variable]) is not None:
        limits = transform.backward(limits, *variable.owner.inputs)
    bounds, point = compile_numpy_function([], [limits, support_point(variable)])()
    return PymcPrior(distribution, float(bounds.min()), float(bounds.max()), float(point))


def add_parameter(name: str, prior: ScalarPrior, shape: tuple[int, ...] = ()) -> Any:
    """Add the parameter `name` with `prior` to the active PyMC model."""
    match prior:
        case PymcPrior(distribution):
            return pm.modelcontext(None).register_rv(change_dist_size(distribution, shape), name)
        case NormalPrior(mean, sd):
            return pm.Normal(name, mean, sd, shape=shape)
        case GammaPrior(1, rate, 1):
            return pm.Exponential(name, rate, shape=shape)
        case GammaPrior(alpha, rate, 1):
            return pm.Gamma(name, alpha, rate, shape=shape)
    power = pm.Gamma(f"{name}^{prior.power:g}", prior.shape, prior.rate, initval=1.0)
    return pm.Deterministic(name, power ** (1 / prior.power))


def constrain_tensor(prior: ScalarPrior, value: Any) -> Any:
    return constrain_value(prior, value, pt)


def build_log_prior(prior: PymcPrior, value: Any) -> Any:
    """Return the log density of the unconstrained `value`, including the Jacobian."""
    constrained_value = constrain_tensor(prior, value)
    return pm.logp(prior.distribution, constrained_value) + pt.log(
        abs(pt.grad(constrained_value, value))
    )


def has_ancestor(output: Any, variable: Any) -> bool:
    return variable in pytensor.graph.ancestors([output])


def replace_variables(outputs: Any, replacements: Mapping[Any, Any]) -> Any:
    return pytensor.graph.graph_replace(outputs, dict(replacements), strict=False)


def compile_numpy_function(inputs: Sequence[Any], outputs: Any) -> Callable[..., Any]:
    """Compile a function for the NumPy backend: quick to compile, and fast on long arrays."""
    function = pm.compile(list(inputs), outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    # A folded constant may be a writable view of a frozen array, which SciPy cannot broadcast.
    for variable, cell in function.vm.storage_map.items():
        if isinstance(variable, pt.TensorConstant):
            cell[0] = cell[0].copy()

    def call_function(*values: Any, rng: np.random.Generator | None = None) -> Any:
        with LOCK, np.errstate(all="ignore"):
            if rng is not None:
                reseed_rngs(generators, int(rng.integers(2**62)))
            return function(*values)

    generators = find_rng_nodes(outputs if isinstance(outputs, list) else [outputs])
    return call_function


def compile_numba_function(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """Compile a function that other numba code can call. It returns a tuple of `outputs`."""
    return pm.compile(list(inputs), list(outputs), mode="NUMBA", on_unused_input="ignore").vm.jit_fn


def build_simulators(inputs: Sequence[Any], distribution: Any, level_count: int) -> Simulators:
    """Build functions for draws and for the mean, or level probabilities if `level_count` > 2."""
    sample = compile_numpy_function(inputs, distribution.astype("float64"))

    def draw_values(rng: np.random.Generator, *values: Floats) -> Floats:
        return np.asarray(sample(*values, rng=rng))

    def estimate_mean(*values: Floats) -> Floats:
        rng = np.random.default_rng(0)
        return np.asarray(
            sum(draw_values(rng, *values) for _ in range(_MEAN_DRAW_COUNT)) / _MEAN_DRAW_COUNT
        )

    if level_count > 2:
        probabilities = [pt.exp(pm.logp(distribution, level)) for level in range(level_count)]
        return Simulators(
            draw_values, compile_numpy_function(inputs, pt.stack(probabilities, axis=-1))
        )
    try:
        return Simulators(draw_values, compile_numpy_function(inputs, exact_mean(distribution)))
    except NotImplementedError, pm.exceptions.UndefinedMomentException:
        return Simulators(draw_values, estimate_mean)
