"""Assign random effects and measurement levels to nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bnppl.data.groups import (
    Grouping,
    find_first_rows,
    find_varying_group,
    get_group_values,
    is_group_level,
    is_nested_in,
)
from bnppl.model.arguments import Arguments
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools
from bnppl.utils.validation import check_names

MAX_GROUPED_LEVELS = 12
MAX_OUTER_GROUPS = 1000


def apply_groupings(model_data: ModelData, arguments: Arguments) -> ModelData:
    """Resolve each variable's measurement level, and each node's groupings, covariates and rows."""
    names = [variable.name for variable in model_data.variables]
    if not model_data.groupings and (arguments.levels or arguments.group_nodes is not None):
        raise InputError("levels and group_nodes cannot be used without group. Set group.")
    check_names(arguments.levels, names, where="levels", kind="node")
    grouped_nodes = names if arguments.group_nodes is None else arguments.group_nodes
    check_names(
        arguments.group_nodes or (),
        names[: model_data.node_count],
        where="group_nodes",
        kind="node",
    )
    if len(model_data.groupings) == 2 and len(model_data.groupings[1].labels) > MAX_OUTER_GROUPS:
        raise InputError(
            f"Both grouping columns have over {MAX_OUTER_GROUPS:,} groups, which is the limit "
            f"for the coarser. Pass only one of them as group."
        )
    variables = [
        _assign_measurement_level(variable, model_data.groupings, arguments)
        for variable in model_data.variables
    ]
    covariates = range(model_data.node_count, len(variables))
    for index, node in enumerate(variables[: model_data.node_count]):
        constant = find_constant_levels(model_data.groupings, node.measurement_level)
        other_levels = [
            level for level in range(len(model_data.groupings)) if level != node.measurement_level
        ]
        variables[index] = replace(
            node,
            grouping_indices=tuple(
                g for g in other_levels if g in constant and node.name in grouped_nodes
            ),
            covariates=tuple(c for c in covariates if variables[c].measurement_level in constant),
        )
        _check_level_count(variables[index])
    return replace(model_data, variables=tuple(variables))


def find_constant_levels(groupings: Sequence[Grouping], level: int | None) -> set[int | None]:
    """Return the levels whose columns are constant within `level`. None is the row level."""
    if level is None:
        return {None, *range(len(groupings))}
    return {
        index
        for index, grouping in enumerate(groupings)
        if is_nested_in(groupings[level], grouping)
    }


def find_cross_level_edges(model_data: ModelData) -> Bools:
    """Return the mask of edges into group-level nodes from nodes that vary within the groups."""
    levels = [
        variable.measurement_level for variable in model_data.variables[: model_data.node_count]
    ]
    edge_mask = np.zeros((len(levels), len(levels)), dtype=bool)
    for child, level in enumerate(levels):
        if level is not None:
            constant = find_constant_levels(model_data.groupings, level)
            edge_mask[:, child] = [parent_level not in constant for parent_level in levels]
    return edge_mask


def check_levels(model_data: ModelData, child: int, parents: Iterable[int]) -> None:
    """Raise `InputError` if a parent varies within the groups of the child's measurement level."""
    node = model_data.variables[child]
    if node.measurement_level is None:
        return
    constant = find_constant_levels(model_data.groupings, node.measurement_level)
    for parent in (model_data.variables[index] for index in parents):
        if parent.measurement_level not in constant:
            raise InputError(
                t"{node.name!r} is measured once for each "
                t"{model_data.groupings[node.measurement_level].name!r}, so {parent.name!r}, which "
                t"varies within it, cannot be its parent. Remove the edge, or pass "
                t"{Option('levels', {node.name: None})}."
            )


def _assign_measurement_level(
    variable: Variable, groupings: Sequence[Grouping], arguments: Arguments
) -> Variable:
    name, values = variable.name, variable.column.values
    grouping_index = {grouping.name: index for index, grouping in enumerate(groupings)}
    if name not in arguments.levels:
        coarsest_first = reversed(grouping_index.values())
        level = next((g for g in coarsest_first if is_group_level(values, groupings[g])), None)
    elif (group_name := arguments.levels[name]) is None:
        level = None
    else:
        check_names([group_name], grouping_index, where=f"levels[{name!r}]", kind="group")
        level = grouping_index[group_name]
        if (label := find_varying_group(values, groupings[level])) is not None:
            raise InputError(
                f"levels states that {name!r} is measured once for each {group_name!r}, but it "
                f"varies within {label!r}. Correct the values, or remove it from levels."
            )
    if level is None:
        return variable
    grouping = groupings[level]
    # A value recorded in one row of a group applies to all of its rows.
    column = replace(variable.column, values=get_group_values(values, grouping)[grouping.codes])
    return replace(
        variable, column=column, measurement_level=level, likelihood_rows=find_first_rows(grouping)
    )


def _check_level_count(node: Variable) -> None:
    if (
        node.grouping_indices
        and node.family.is_nominal
        and len(node.column.levels) > MAX_GROUPED_LEVELS
    ):
        raise InputError(
            f"Column {node.name!r} has {len(node.column.levels)} levels, and with group effects "
            f"the limit is {MAX_GROUPED_LEVELS}. Merge levels, or omit it from group_nodes."
        )
