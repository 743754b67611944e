"""Rejection of nodes that are computed from other columns, such as totals."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from bnppl.data.columns import parse_column
from bnppl.data.linear_dependence import LinearDependence, find_linear_dependences
from bnppl.nodes.model_data import Variable
from bnppl.utils.errors import ColumnsError
from bnppl.utils.messages import Option

_MAX_EXCLUDED_COLUMNS, _MAX_SHOWN_EQUATIONS = 50, 5


def check_derived_columns(nodes: Sequence[Variable], data: pd.DataFrame) -> None:
    """Raise if a numeric node is a linear function of others: its density would be unbounded."""
    if all(node.family.is_nominal or len(node.column.levels) == 2 for node in nodes):
        return
    # Binary and ordinal nodes are encoded as indices, and a total adds their original values.
    columns = [
        parse_column(node.name, data[node.name]) if node.column.levels else node.column
        for node in nodes
        if not node.family.is_nominal
    ]
    columns = [column for column in columns if len(column.levels) <= 2]
    found = find_linear_dependences([column.values for column in columns])
    if dependences := list(islice(found, _MAX_EXCLUDED_COLUMNS)):
        names = [column.name for column in columns]
        derived = [names[dependence.target] for dependence in dependences]
        equations = [_format_equation(d, names) for d in dependences[:_MAX_SHOWN_EQUATIONS]]
        raise ColumnsError(
            t"Some columns are computed from others, up to rounding: {'; '.join(equations)}. "
            t"Their edges would be certain, and would hide other edges. Leave out one column of "
            t"each equation, as with {Option('exclude', derived)}.",
            derived,
        )


def _format_equation(dependence: LinearDependence, names: Sequence[str]) -> str:
    terms = []
    for index, coefficient in zip(dependence.terms, dependence.coefficients, strict=True):
        factor = "" if np.isclose(abs(coefficient), 1, atol=0.01) else f"{abs(coefficient):.3g} * "
        terms.append(f"{'-' if coefficient < 0 else '+'} {factor}{names[index]!r}")
    if dependence.has_intercept:
        terms.append("+ a constant")
    return f"{names[dependence.target]!r} = {' '.join(terms).removeprefix('+ ')}"
