"""Which columns are nodes, which have another role, and which rows are used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnppl.data.columns import Column, check_table, parse_column, parse_labels
from bnppl.data.io.options import add_read_notes, get_read_notes
from bnppl.model.arguments import Arguments
from bnppl.model.auxiliary_columns import AUXILIARY_KINDS
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_names

MAX_NODES = 10_000
_MIN_ROWS = 3


@dataclass(frozen=True, slots=True, eq=False)
class ColumnRoles:
    """The input of `build_variables`. `columns` has all columns but the interventions column."""

    data: pd.DataFrame
    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    nested_labels: bool
    columns: Mapping[str, Column]


def assign_roles(data: pd.DataFrame, arguments: Arguments) -> ColumnRoles:
    check_table(data)
    data = data.set_axis([str(name) for name in data.columns], axis="columns")
    # pandas deep-copies `attrs` on each column access, so retain only the notes of `read`.
    notes, data.attrs = get_read_notes(data), {}
    add_read_notes(data, notes)
    groups, nested = parse_group_columns(arguments.group, data)
    role_by_column = _map_column_roles(arguments, groups, data)
    nodes = tuple(name for name in data.columns if name not in role_by_column)
    if not 1 <= len(nodes) <= MAX_NODES:
        raise InputError(
            f"The table leaves {len(nodes):,} columns as nodes, and a model takes 1 to "
            f"{MAX_NODES:,}. Change exclude."
        )
    if arguments.exclude:
        data = data.drop(columns=list(arguments.exclude))
    columns = _parse_columns(data, role_by_column)
    complete = ~np.logical_or.reduce([np.isnan(column.values) for column in columns.values()])
    if drops_rows := arguments.missing == "drop" and not complete.all():
        data = data[complete]
    if len(data) < _MIN_ROWS:
        cause = " once those with missing values are dropped" if drops_rows else ""
        raise InputError(f"The table has {len(data)} rows{cause}. Pass at least {_MIN_ROWS}.")
    if drops_rows:
        columns = _parse_columns(data, role_by_column)
    _check_missing_values(columns, role_by_column)
    return ColumnRoles(data, nodes, groups, nested, columns)


def parse_group_columns(group: tuple[str, ...], data: pd.DataFrame) -> tuple[tuple[str, ...], bool]:
    nested = len(group) == 1 and group[0] not in data and "/" in str(group[0])
    names = tuple(part.strip() for part in group[0].split("/")) if nested else group
    if len(names) > 2:
        raise InputError(f"group names {len(names)} columns: {list(names)}. Pass one or two.")
    return names, nested


def _map_column_roles(
    arguments: Arguments, groups: tuple[str, ...], data: pd.DataFrame
) -> dict[str, str]:
    columns_by_role = {
        "exclude": arguments.exclude,
        "group": groups,
        "adjust": arguments.adjust,
        "interventions": () if arguments.interventions is None else (arguments.interventions,),
        **{role: getattr(arguments, role).values() for role in AUXILIARY_KINDS},
    }
    valid_names = dict.fromkeys(data.columns)
    role_by_column: dict[str, str] = {}
    for role, names in columns_by_role.items():
        check_names(names, valid_names, where=role, kind="column")
        for name in names:
            previous_role = role_by_column.setdefault(name, role)
            if previous_role != role and not {previous_role, role} <= {"adjust", *AUXILIARY_KINDS}:
                raise InputError(
                    f"Column {name!r} is in both {previous_role} and {role}. Keep it in one."
                )
    return role_by_column


def _parse_columns(data: pd.DataFrame, role_by_column: Mapping[str, str]) -> dict[str, Column]:
    return {
        name: (parse_labels if role_by_column.get(name) == "group" else parse_column)(name, series)
        for name, series in zip(data.columns, (series for _, series in data.items()), strict=True)
        if role_by_column.get(name) != "interventions"
    }


def _check_missing_values(columns: Mapping[str, Column], role_by_column: Mapping[str, str]) -> None:
    for name, column in columns.items():
        missing_count = int(np.count_nonzero(np.isnan(column.values)))
        if missing_count == len(column.values):
            raise InputError(
                t"Column {name!r} is empty. Leave it out with {Option('exclude', [name])}."
            )
        if missing_count and name in role_by_column:
            raise InputError(
                t"Column {name!r}, used in {role_by_column[name]}, is missing in {missing_count} "
                t"of its rows, and only nodes can be imputed. Fill these in, or drop rows with "
                t"{Option('missing', 'drop')}."
            )
