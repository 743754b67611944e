"""Auxiliary columns of a family: time at risk, trials, or censoring."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
lazy from scipy import stats

from bnppl.data.columns import Column
from bnppl.families.counts import NEGATIVE_BINOMIAL
from bnppl.families.family import COUNTS, NodeFamily
from bnppl.families.positive import WEIBULL
from bnppl.families.proportions import BINOMIAL
from bnppl.families.registry import FAMILIES
from bnppl.model.arguments import Arguments
from bnppl.model.censoring import parse_censoring_indicator
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats, Ints
from bnppl.utils.validation import check_names


@dataclass(frozen=True, slots=True, kw_only=True)
class AuxiliaryKind:
    """What differs between the settings that name an auxiliary column."""

    description: str
    default_family: NodeFamily
    # Validates the column, and returns the values for the field `field_name` of the `Variable`.
    parse: Callable[[Variable, Column], Floats]
    field_name: str = "auxiliary_column"
    # The values for a node that the setting does not name.
    get_default: Callable[[Variable], Floats]
    # A column of flags, where the others hold quantities that new rows must supply.
    is_indicator: bool = False
    # The column divides the node's values when the node is a parent.
    is_denominator: bool = False

    def attach_values(self, variable: Variable, values: Any) -> Variable:
        return replace(variable, **{self.field_name: values})


def _parse_offsets(variable: Variable, column: Column) -> Floats:
    is_valid = (column.values > 0) & (not column.levels)
    _check_values(column, is_valid, "offsets takes the time at risk, above 0 and not logged")
    return np.log(column.values)


def _parse_trials(variable: Variable, column: Column) -> Floats:
    trials = column.values
    is_valid = COUNTS.contains(trials) & (trials >= 1) & ~(trials < variable.column.values)
    requirement = f"trials takes positive integers, at least the counts in {variable.name!r}"
    _check_values(column, is_valid & (not column.levels), requirement)
    return trials


def _require_trials(variable: Variable) -> NoReturn:
    raise InputError(
        t"The binomial node {variable.name!r} needs "
        t"{Option('trials', {variable.name: 'its column'})}. For a column of two values, write "
        t"'bernoulli'."
    )


def _parse_censoring(setting: str, variable: Variable, column: Column) -> Floats:
    times, indicator = variable.column.values, parse_censoring_indicator(column, setting)
    return _impute_censoring_times(times, indicator.is_censored & ~np.isnan(times))


_CENSORED = AuxiliaryKind(
    description="censoring",
    default_family=WEIBULL,
    parse=partial(_parse_censoring, "censored"),
    get_default=lambda variable: np.full(len(variable.column.values), np.inf),
    is_indicator=True,
)

AUXILIARY_KINDS = frozendict(
    offsets=AuxiliaryKind(
        description="time at risk",
        default_family=NEGATIVE_BINOMIAL,
        parse=_parse_offsets,
        field_name="offset",
        get_default=lambda variable: variable.offset,
    ),
    trials=AuxiliaryKind(
        description="number of trials",
        default_family=BINOMIAL,
        parse=_parse_trials,
        get_default=_require_trials,
        is_denominator=True,
    ),
    censored=_CENSORED,
    events=replace(
        _CENSORED, description="event status", parse=partial(_parse_censoring, "events")
    ),
)
"""Each kind by its setting. A family's `auxiliary_kind` is the first setting that it takes."""


def list_auxiliary_columns(arguments: Arguments) -> list[tuple[str, str, AuxiliaryKind]]:
    """Return the node, the column name and the kind of each auxiliary column."""
    return [
        (node, name, kind)
        for setting, kind in AUXILIARY_KINDS.items()
        for node, name in getattr(arguments, setting).items()
    ]


def get_trial_counts(variable: Variable, rows: Ints, default: float) -> Floats | float:
    """Return the number of trials in `rows`, or `default` if the family has no trials."""
    kind = AUXILIARY_KINDS.get(variable.family.auxiliary_kind or "")
    return variable.auxiliary_column[rows] if kind and kind.is_denominator else default


def infer_auxiliary_families(nodes: Sequence[str], arguments: Arguments) -> dict[str, NodeFamily]:
    """Return the default family of each node that has an auxiliary column."""
    for setting in AUXILIARY_KINDS:
        check_names(getattr(arguments, setting), nodes, where=setting, kind="node")
    return {node: kind.default_family for node, _, kind in list_auxiliary_columns(arguments)}


def add_auxiliary_column(
    variable: Variable, columns: Mapping[str, Column], arguments: Arguments
) -> Variable:
    node, family = variable.name, variable.family
    settings = [setting for setting in AUXILIARY_KINDS if node in getattr(arguments, setting)]
    for setting in settings:
        required_kind = AUXILIARY_KINDS[setting].default_family.auxiliary_kind
        if family.auxiliary_kind != required_kind:
            supported = [
                repr(f.name) for f in FAMILIES.values() if f.auxiliary_kind == required_kind
            ]
            raise InputError(
                f"{setting} names {node!r}, whose {family.name} family takes no such column. "
                f"Remove it from {setting}, or use one of the families {', '.join(supported)}."
            )
    if len(settings) > 1:
        raise InputError(f"Both {' and '.join(settings)} name {node!r}. Keep it in one.")
    if settings:
        kind, name = AUXILIARY_KINDS[settings[0]], getattr(arguments, settings[0])[node]
        return kind.attach_values(variable, kind.parse(variable, columns[name]))
    if family.auxiliary_kind is None:
        return variable
    kind = AUXILIARY_KINDS[family.auxiliary_kind]
    return kind.attach_values(variable, kind.get_default(variable))


def _impute_censoring_times(times: Floats, is_censored: Bools) -> Floats:
    """Return a censoring time for every row, for use in simulation.

    A row with an event gets a later time, drawn from the Kaplan-Meier estimate of the censoring
    distribution. This does not change its likelihood.
    """
    is_observed, censoring_times = ~np.isnan(times), np.unique(times[is_censored])
    # For the censoring distribution, it is an event that censors the observation.
    sample = stats.CensoredData.right_censored(times[is_observed], ~is_censored[is_observed])
    survival = np.append(1, stats.ecdf(sample).sf.evaluate(censoring_times))
    elapsed_counts = np.where(
        np.isnan(times), len(censoring_times), censoring_times.searchsorted(times, side="right")
    )
    uniforms = survival[elapsed_counts] * np.random.default_rng(0).random(len(times))
    indices = np.maximum(np.searchsorted(-survival[1:], -uniforms), elapsed_counts)
    return np.where(is_censored, times, np.append(censoring_times, np.inf)[indices])


def _check_values(column: Column, is_valid: Bools, requirement: str) -> None:
    for value in column.values[~is_valid]:
        value_text = repr(column.levels[int(value)]) if column.levels else f"{value:.15g}"
        raise InputError(
            f"Column {column.name!r} holds {value_text}, but {requirement}. Correct the column."
        )
