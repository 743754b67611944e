"""Draws of a node's parameters, and the distributions that they imply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bnppl.nodes.design_matrix import ALL_ROWS, Design, Rows
from bnppl.nodes.terms.formula import Term
from bnppl.utils.typing import Floats, Ints

type Values = Mapping[int, Floats] | Sequence[Floats] | Floats
"""Variables by index, each with dims (row,) or (draw, row)."""


@dataclass(frozen=True, slots=True, eq=False)
class NodeDraws:
    """Draws of one node's parameters, on the standardised scale.

    The design columns are the intercept, then those of the covariates, `parents` and `terms`.
    Groupings are in the order of the node's `grouping_indices`.
    """

    child: int
    parents: tuple[int, ...]
    coefficients: Floats  # (draw, column, predictor)
    auxiliary_parameters: Floats  # (draw, parameter), unconstrained
    group_sds: Floats  # (draw, grouping): the random-effect SDs
    random_effects: tuple[Floats, ...]  # for each grouping, (draw, group, predictor)
    # Builds the conditional distribution, if a model other than that of the family drew these.
    build_conditional: Callable[..., Conditional] | None = None
    terms: tuple[Term, ...] = ()

    def __getitem__(self, draws: Ints | slice) -> Self:
        return replace(
            self,
            coefficients=self.coefficients[draws],
            auxiliary_parameters=self.auxiliary_parameters[draws],
            group_sds=self.group_sds[draws],
            random_effects=tuple(random_effects[draws] for random_effects in self.random_effects),
        )


def concatenate_draws(parts: Sequence[NodeDraws]) -> NodeDraws:
    """Concatenate draws of one node with the same parents and terms along the draw axis."""
    return replace(
        parts[0],
        coefficients=np.concatenate([part.coefficients for part in parts]),
        auxiliary_parameters=np.concatenate([part.auxiliary_parameters for part in parts]),
        group_sds=np.concatenate([part.group_sds for part in parts]),
        random_effects=tuple(
            map(np.concatenate, zip(*(part.random_effects for part in parts), strict=True))
        ),
    )


@dataclass(frozen=True, slots=True)
class Conditional:
    """Each function returns an array with dims (draw, row), in the units of the column.

    Categories are level indices. For a column with over two levels, `mean` returns the probability
    of each level along a last axis. A draw that overflows is infinite.
    """

    draw: Callable[[np.random.Generator], Floats]
    mean: Callable[[], Floats]
    log_density: Callable[[Floats], Floats]


def sum_random_effects(design: Design, node: NodeDraws, rows: Rows = ALL_ROWS) -> Floats | float:
    """Sum the random effects of the groups to which `rows` belong."""
    groupings = [
        design.model_data.groupings[g]
        for g in design.model_data.variables[node.child].grouping_indices
    ]
    pairs = zip(node.random_effects, groupings, strict=True)
    return sum(
        (random_effects[:, grouping.codes[rows]] for random_effects, grouping in pairs), start=0.0
    )
