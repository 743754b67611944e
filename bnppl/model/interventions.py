"""Hard and soft interventions on nodes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bnppl.data.columns import Column
from bnppl.data.groups import find_varying_group
from bnppl.data.targets import parse_targets
from bnppl.families.categorical import BERNOULLI
from bnppl.model.arguments import Arguments
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools
from bnppl.utils.validation import check_names


def apply_interventions(
    model_data: ModelData, data: pd.DataFrame, arguments: Arguments
) -> ModelData:
    """Drop a node's rows under hard interventions; add an indicator covariate for soft ones."""
    nodes = [variable.name for variable in model_data.variables[: model_data.node_count]]
    if arguments.interventions is None:
        if arguments.soft:
            raise InputError("soft requires interventions. Set interventions to a column name.")
        return model_data
    check_names(arguments.soft, nodes, where="soft", kind="node")
    variables = list(model_data.variables)
    for index, is_target in enumerate(parse_targets(data[arguments.interventions], nodes)[1].T):
        node = variables[index]
        if not is_target.any():
            continue
        _check_target_rows(model_data, node, is_target, arguments.interventions)
        if node.name in arguments.soft:
            indicator = Column(
                f"{arguments.interventions}[{node.name}]", is_target * 1.0, (False, True)
            )
            variables[index] = replace(node, covariates=(*node.covariates, len(variables)))
            variables.append(
                Variable(
                    indicator, BERNOULLI, "identity", node.measurement_level, is_indicator=True
                )
            )
        else:
            rows = select_likelihood_rows(node, np.arange(len(is_target)))
            variables[index] = replace(node, likelihood_rows=rows[~is_target[rows]])
    return replace(model_data, variables=tuple(variables))


def _check_target_rows(
    model_data: ModelData, node: Variable, is_target: Bools, column: str
) -> None:
    if is_target.all():
        raise InputError(
            f"Column {column!r} names {node.name!r} in every row, so no rows remain to learn its "
            f"parents from. Remove it from that column, and ban edges into it instead."
        )
    if node.measurement_level is not None:
        label = find_varying_group(
            is_target.astype(np.float64), model_data.groupings[node.measurement_level]
        )
        if label is not None:
            raise InputError(
                f"{node.name!r} is measured once for each group, but column {column!r} names it "
                f"in only some rows of {label!r}. Name it in all of a group's rows or in none."
            )
