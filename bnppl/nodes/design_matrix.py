"""Design matrices and responses: data columns transformed, centred and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np

from bnppl.data.groups import find_first_rows
from bnppl.families.contrasts import build_contrasts
from bnppl.families.priors import AbnPriors, GammaPrior, get_group_sd_prior
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.utils.cache import Cache
from bnppl.utils.typing import Floats, Ints

type Rows = Ints | slice

ALL_ROWS = slice(None)
TRANSFORMS = ("identity", "log", "log1p")
_LOGISTIC_SD = 1.8


@dataclass(frozen=True, slots=True, eq=False)
class Standardization:
    """The affine standardisation of a variable, applied after its transform.

    As a parent: `(x - center) / scale`. As the response of a family that standardises it:
    `(y - response_location) / response_scale`.
    """

    center: Floats
    scale: float
    response_location: float
    response_scale: float


@dataclass(frozen=True, slots=True, eq=False)
class Design:
    """`matrix` has dims (column, row). Column 0 is the intercept, and the columns of variable `v`
    are `column_starts[v]:column_starts[v + 1]`.

    An imputation or a table of new rows has the design of the observed values as its `origin`,
    which sets its priors and spline bases.
    """

    model_data: ModelData
    standardizations: tuple[Standardization, ...]
    matrix: Floats
    column_starts: Ints
    origin: Design | None = None
    cache: Cache = field(default_factory=Cache, init=False)


def build_design(
    model_data: ModelData, standardizations: Sequence[Standardization] | None = None
) -> Design:
    """Encode all variables, reusing `standardizations` if given. Missing values become NaN."""
    standardizations = standardizations or [
        _fit_standardization(model_data, variable) for variable in model_data.variables
    ]
    starts = np.cumsum([1, *(len(standardization.center) for standardization in standardizations)])
    matrix = np.empty((starts[-1], model_data.row_count))
    matrix[0] = 1.0
    for variable, standardization, start in zip(
        model_data.variables, standardizations, starts, strict=False
    ):
        block = encode_parent(variable, standardization, variable.column.values)
        matrix[start : start + len(standardization.center)] = block.T
    return Design(model_data, tuple(standardizations), matrix, starts)


def encode_parent(
    variable: Variable,
    standardization: Standardization,
    values: Any,
    rows: Rows = ALL_ROWS,
    xp: ModuleType = np,
) -> Any:
    """Encode a parent's `values` at `rows`, with design columns along a new last axis.

    `xp` is NumPy or PyTensor's tensor module.
    """
    return (
        _build_raw_columns(variable, values, rows, xp) - standardization.center
    ) / standardization.scale


def append_columns(design: Design, blocks: Sequence[Floats]) -> Design:
    """Append each block of design columns as an extra candidate parent, after the variables."""
    ends = design.column_starts[-1] + np.cumsum([len(block) for block in blocks], dtype=np.int64)
    matrix = np.concatenate([design.matrix, *blocks])
    starts = np.append(design.column_starts, ends)
    return replace(design, matrix=matrix, column_starts=starts, origin=design.origin or design)


def get_column_indices(design: Design, variables: Sequence[int]) -> Ints:
    """Return the design-matrix column indices of `variables`, in order."""
    starts = design.column_starts
    return np.array([*range(starts[v], starts[v + 1]) for v in variables], dtype=np.int64)


def encode_response(variable: Variable, standardization: Standardization, values: Floats) -> Floats:
    """Encode `values` as the response that the family's kernel expects."""
    if not variable.family.standardize_response:
        return values
    return np.asarray(
        (apply_transform(values, variable.family.transform) - standardization.response_location)
        / standardization.response_scale
    )


def compute_log_jacobian(
    variable: Variable, standardization: Standardization, values: Floats
) -> Floats:
    """Return the log Jacobian that converts the encoded response's density to that of `values`."""
    if not variable.family.standardize_response:
        return np.zeros(values.shape)
    log_values = np.log(values) if variable.family.transform == "log" else np.zeros(values.shape)
    return np.asarray(-np.log(standardization.response_scale) - log_values)


def get_auxiliary_indices(variable: Variable) -> dict[str, range]:
    """Return the index range of each auxiliary parameter in the solver's parameter vector."""
    indices, start = {}, 0
    for name, parameter in variable.family.parameters.items():
        indices[name] = range(
            start,
            start + (len(variable.column.levels) - 2 if parameter.is_per_interior_level else 1),
        )
        start = indices[name].stop
    return indices


def count_predictors(variable: Variable) -> int:
    return len(variable.column.levels) - 1 if variable.family.is_nominal else 1


def compute_null_intercept(design: Design, child: int) -> Floats:
    """Return the linear predictors that fit the mean of `child`."""
    variable = design.model_data.variables[child]
    y, auxiliary, offset = (
        select_likelihood_rows(variable, values)
        for values in (variable.column.values, variable.auxiliary_column, variable.offset)
    )
    if np.isnan(y).any():
        y, auxiliary, offset = (v[~np.isnan(y)] if v.size else v for v in (y, auxiliary, offset))
    if variable.family.is_nominal:
        counts = np.bincount(y.astype(np.int64), minlength=len(variable.column.levels))
        return np.asarray(2 * np.log(np.maximum(counts, 0.5)) @ build_contrasts(len(counts)))
    return variable.glm_family.compute_null_intercept(
        encode_response(variable, design.standardizations[child], y), auxiliary, offset
    )


def compute_intercept_prior_mean(design: Design, child: int) -> Floats:
    """Return the mean of the intercept's prior."""
    if design.model_data.priors.autoscale:
        return compute_null_intercept(design, child)
    return np.zeros(count_predictors(design.model_data.variables[child]))


def compute_coefficient_scales(design: Design, child: int) -> tuple[float, float]:
    """Return the prior standard deviations of the intercept and of the slopes."""
    variable, priors = design.model_data.variables[child], design.model_data.priors
    is_rescaled = variable.glm_family.is_location_family and priors.autoscale
    response_scale = (
        _compute_sd(_drop_missing(select_likelihood_rows(variable, variable.column.values)))
        if is_rescaled
        else 1.0
    )
    return response_scale * priors.intercept, response_scale * priors.slope


def compute_link_scale(variable: Variable) -> float:
    """Return the size of one standard deviation of the node, on the scale of its predictor."""
    family, values = variable.glm_family, select_likelihood_rows(variable, variable.column.values)
    if family.standardize_response or family.is_location_family:
        return 1.0
    if family.link == "log" and np.nanmean(values) > 0:
        variation = np.nanstd(values) / np.nanmean(values)
        return float(np.sqrt(np.log1p(variation**2)).clip(0.05, _LOGISTIC_SD))
    return _LOGISTIC_SD


def build_group_sd_prior(design: Design, child: int) -> GammaPrior:
    """Return the prior on the random-effect SD of `child`."""
    priors = design.model_data.priors
    prior, response_scale = (
        get_group_sd_prior(priors),
        compute_coefficient_scales(design, child)[1] / priors.slope,
    )
    return replace(prior, rate=prior.rate / response_scale**prior.power)


def apply_transform(values: Any, transform: str, xp: ModuleType = np) -> Any:
    return values if transform == "identity" else getattr(xp, transform)(values)


def has_contrasts(variable: Variable) -> bool:
    """Return whether a parent has one design column for each contrast between its levels."""
    return variable.family.max_levels > 2


def _build_raw_columns(variable: Variable, values: Any, rows: Rows, xp: ModuleType) -> Any:
    if variable.family.auxiliary_kind == "trials":
        values = values / variable.auxiliary_column[rows]
    if not has_contrasts(variable):
        return apply_transform(values, variable.transform, xp)[..., None]
    # Adding `0.0 * values` propagates NaN.
    level_count = len(variable.column.levels)
    indicators = (abs(values[..., None] - np.arange(level_count)) < 0.5) + 0.0 * values[..., None]
    return xp.dot(indicators, build_contrasts(level_count))


def _fit_standardization(model_data: ModelData, variable: Variable) -> Standardization:
    family, values = variable.family, variable.column.values
    if not (
        model_data.priors.autoscale
        or (isinstance(model_data.priors, AbnPriors) and family.standardize_response)
    ):
        column_count = len(variable.column.levels) - 1 if has_contrasts(variable) else 1
        return Standardization(np.zeros(column_count), 1.0, 0.0, 1.0)
    rows = (
        ALL_ROWS
        if variable.measurement_level is None
        else find_first_rows(model_data.groupings[variable.measurement_level])
    )
    raw = _build_raw_columns(variable, values[rows], rows, np)
    raw = raw[~np.isnan(raw[:, 0])]
    is_categorical = bool(variable.column.levels)
    center, scale = raw.mean(axis=0), 1.0 if is_categorical else _compute_sd(raw[:, 0])
    if not family.standardize_response:
        return Standardization(center, scale, 0.0, 1.0)
    responses = apply_transform(
        _drop_missing(select_likelihood_rows(variable, values)), family.transform
    )
    return Standardization(
        center, scale, float(responses.sum() / len(responses)), _compute_sd(responses)
    )


def _drop_missing(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _compute_sd(values: Floats) -> float:
    """Return the standard deviation, or 1 for constant `values` (possible in a bootstrap)."""
    deviations = values - values.sum() / len(values)
    varies = values.max() > values.min()
    return float(np.sqrt(np.square(deviations).sum() / (len(values) - 1))) if varies else 1.0
