"""Encode new rows with the categories and standardization of a fitted model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bnppl.data.categories import normalize_level
from bnppl.data.columns import check_table, parse_column
from bnppl.data.groups import Grouping, find_first_rows
from bnppl.data.targets import parse_targets
from bnppl.model import Model
from bnppl.model.auxiliary_columns import AUXILIARY_KINDS
from bnppl.model.censoring import find_censoring_indicator
from bnppl.model.column_roles import parse_group_columns
from bnppl.nodes.design_matrix import Design, build_design
from bnppl.nodes.encoding import encode_values
from bnppl.nodes.model_data import Variable
from bnppl.posterior.ancestral_sampling import NEW_GROUP
from bnppl.posterior.result_readers import get_soft_intervention_indices
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools, Ints


@dataclass(frozen=True, slots=True, eq=False)
class NewRows:
    """`design` has the model's standardization, and NaN for every value that is not supplied."""

    design: Design
    group_indices: tuple[Ints, ...]  # for each grouping, each row's fitted group or NEW_GROUP
    is_intervened: Bools  # (node, row): a hard intervention set the value


def read_rows(model: Model, data: pd.DataFrame, target: int, *, new_groups: bool) -> NewRows:
    """Read a table in which any node may be absent or have missing values. Ignore `target`."""
    check_table(data)
    data = data.set_axis([str(name) for name in data.columns], axis="columns")
    model_data, arguments, original = model.design.model_data, model.spec.arguments, model.data
    if not set(data.columns) & set(original.columns):
        raise InputError(f"The data has none of the model's columns, such as {model.nodes[0]!r}.")
    group_indices = tuple(
        np.full(len(data), NEW_GROUP) if new_groups else _match_groups(model, grouping, data)
        for grouping in model_data.groupings
    )
    is_intervened = np.zeros((model_data.node_count, len(data)), dtype=bool)
    if arguments.interventions in data:
        is_intervened = parse_targets(data[arguments.interventions], model.nodes)[1].T
    soft_targets = {
        c: node
        for node, v in enumerate(model_data.variables)
        for c in v.covariates
        if c in get_soft_intervention_indices(model)
    }
    variables = []
    for index, variable in enumerate(model_data.variables):
        name, values = variable.name, np.full(len(data), np.nan)
        if index in soft_targets:
            values = is_intervened[soft_targets[index]] * 1.0
        elif name in data and index != target:
            values = encode_values(variable, data[name], original[name], where="the data")
        if variable.measurement_level is not None and index != target:
            # A group-level variable of a fitted group takes its value from the fitted data.
            groups = group_indices[variable.measurement_level]
            group_values = variable.column.values[
                find_first_rows(model_data.groupings[variable.measurement_level])
            ][groups]
            values = np.where(np.isnan(values) & (groups != NEW_GROUP), group_values, values)
        column = replace(variable.column, values=values)
        variables.append(
            _add_auxiliary_column(
                model, replace(variable, column=column, likelihood_rows=None), data
            )
        )
    is_intervened[[model.nodes.index(name) for name in arguments.soft] + [target]] = False
    is_intervened &= ~np.isnan(
        [variable.column.values for variable in variables[: model_data.node_count]]
    )
    design = build_design(
        replace(model_data, variables=tuple(variables)), model.design.standardizations
    )
    design = replace(design, origin=model.design)
    return NewRows(design, group_indices, is_intervened)


def _match_groups(model: Model, grouping: Grouping, data: pd.DataFrame) -> Ints:
    names, is_nested = parse_group_columns(model.spec.arguments.group, model.spec.data)
    columns = list(names) if is_nested and grouping.name == names[1] else [grouping.name]
    if not set(columns) <= set(data.columns):
        return np.full(len(data), NEW_GROUP)

    def build_keys(table: pd.DataFrame) -> list[tuple[str, ...]]:
        normalized = [
            table[name].map({v: normalize_level(v) for v in table[name].unique()})
            for name in columns
        ]
        return list(zip(*normalized, strict=True))

    index_by_key = dict(zip(build_keys(model.data), grouping.codes.tolist(), strict=True))
    return np.array([index_by_key.get(key, NEW_GROUP) for key in build_keys(data)])


def _add_auxiliary_column(model: Model, variable: Variable, data: pd.DataFrame) -> Variable:
    """Attach the exposure, trials or censoring times in `data`. By default no row is censored."""
    if (setting := variable.family.auxiliary_kind) is None:
        return variable
    arguments, kind = model.spec.arguments, AUXILIARY_KINDS[setting]
    indicator = find_censoring_indicator(variable.name, model.data, vars(arguments))
    name = indicator.variable.name if indicator else getattr(arguments, setting).get(variable.name)
    if name not in data:
        is_unknown = name is not None and not kind.is_indicator
        values = np.full(len(data), np.nan) if is_unknown else kind.get_default(variable)
    elif indicator:
        times = variable.column.values
        flags = encode_values(indicator.variable, data[name], model.data[name], where="the data")
        values = np.where((flags == indicator.censored_code) & ~np.isnan(times), times, np.inf)
    else:
        values = kind.parse(variable, parse_column(name, data[name]))
    return kind.attach_values(variable, values)
