"""The data with every column's role resolved: the input of all scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bnppl.data.columns import Column
from bnppl.data.groups import Grouping
from bnppl.families.family import GlmFamily, NodeFamily
from bnppl.families.priors import Priors
from bnppl.nodes.laplace.problem import EMPTY_VECTOR
from bnppl.nodes.terms.formula import Term
from bnppl.utils.typing import Floats, Ints


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A node or a covariate. Arrays have an entry for each row of the table."""

    column: Column
    family: NodeFamily
    transform: str
    measurement_level: int | None = None  # the grouping within which it is constant
    grouping_indices: tuple[int, ...] = ()  # the groupings of its random effects, finest first
    covariates: tuple[int, ...] = ()  # the variables that are always in its regression
    likelihood_rows: Ints | None = None  # None means all rows
    offset: Floats = field(default_factory=EMPTY_VECTOR.copy)  # added to the linear predictor
    auxiliary_column: Floats = field(default_factory=EMPTY_VECTOR.copy)  # trials or censoring times
    has_optional_terms: bool = False  # as a child
    named_terms: tuple[Term, ...] = ()  # in its regression whenever their variables are
    lower_bound: float = -np.inf  # to which simulated and predicted values are clipped
    is_term_input: bool = True  # whether a child's optional terms may involve it
    is_indicator: bool = False  # of a soft intervention

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def rows_key(self) -> bytes | None:
        """A hashable value that is equal for variables with the same `likelihood_rows`."""
        return None if self.likelihood_rows is None else self.likelihood_rows.tobytes()

    @property
    def glm_family(self) -> GlmFamily:
        """The family of a node that is known to have a linear predictor."""
        assert isinstance(self.family, GlmFamily)
        return self.family


@dataclass(frozen=True, slots=True, eq=False)
class ModelData:
    """`variables` holds the nodes and then the covariates; `groupings` has the finest first."""

    variables: tuple[Variable, ...]
    node_count: int
    groupings: tuple[Grouping, ...]
    priors: Priors
    within_groupings: tuple[int, ...] = ()  # those within which an edge must hold

    @property
    def row_count(self) -> int:
        return len(self.variables[0].column.values)


def select_likelihood_rows(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Return `values` at the variable's `likelihood_rows`. An empty array is returned as is."""
    return (
        values
        if variable.likelihood_rows is None or not values.size
        else values[variable.likelihood_rows]
    )


def replace_values(model_data: ModelData, values: Sequence[Floats] | Floats) -> ModelData:
    """Return a copy in which the leading variables have simulated or imputed `values`."""
    updated = [
        replace(variable, column=replace(variable.column, values=new_values))
        for variable, new_values in zip(model_data.variables, values, strict=False)
    ]
    return replace(model_data, variables=(*updated, *model_data.variables[len(updated) :]))


def get_intervention_values(model_data: ModelData) -> dict[int, Floats]:
    """Return the values set by hard interventions, with NaN on the other rows."""
    result = {}
    for index, node in enumerate(model_data.variables[: model_data.node_count]):
        if node.likelihood_rows is None:
            continue
        rows = np.arange(model_data.row_count)
        units = (
            rows
            if node.measurement_level is None
            else model_data.groupings[node.measurement_level].codes
        )
        if not (is_observational := np.isin(units, units[node.likelihood_rows])).all():
            result[index] = np.where(is_observational, np.nan, node.column.values)
    return result


def format_pymc_name(node: str, parameter: str | None = None) -> str:
    """Return a name for a node or one of its parameters that is valid in PyMC and netCDF."""
    name = node if parameter is None else f"{node}|{parameter}"
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", "\N{PROPORTION}")
