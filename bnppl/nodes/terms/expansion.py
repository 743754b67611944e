"""A regression with terms as a linear one, whose extra parents are the columns of the terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bnppl.nodes.design_matrix import Design, append_columns, compute_link_scale, get_column_indices
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.terms.evaluation import standardize_term
from bnppl.nodes.terms.formula import Term
from bnppl.nodes.terms.group_means import GroupMean, compute_residual_means
from bnppl.nodes.terms.selection import Selection
from bnppl.utils.typing import Floats

# The prior SD of a term with a spline, in SDs of the child. Other terms have `Priors.slope`.
_SPLINE_SLOPE = 1.0


@dataclass(frozen=True, slots=True, eq=False)
class Expansion:
    """The regression on `inputs` in `design`. Its columns end with `terms`, then `group_means`."""

    design: Design
    inputs: tuple[int, ...]
    parents: tuple[int, ...]
    terms: tuple[Term, ...]
    # Maps its coefficients to those of `NodeDraws`, whose terms are not standardised.
    coefficient_map: Floats
    group_means: tuple[tuple[int, Floats], ...]  # a grouping slot, and values by (column, group)

    def restore_draws(self, draws: NodeDraws) -> NodeDraws:
        """Convert draws to the original design. Group means become part of the random effects,
        so that neither new rows nor interventions need them."""
        if self.inputs == self.parents:
            return draws
        start, offsets = len(self.coefficient_map), dict[int, Floats]()
        for slot, means in self.group_means:
            slopes = draws.coefficients[:, start : (start := start + len(means))]
            offsets[slot] = offsets.get(slot, 0.0) + means.T @ slopes
        group_sds = draws.group_sds.copy()
        for slot, offset in offsets.items():
            group_sds[:, slot] = np.sqrt(group_sds[:, slot] ** 2 + (offset**2).mean(axis=(1, 2)))
        return replace(
            draws,
            parents=self.parents,
            terms=self.terms,
            coefficients=self.coefficient_map @ draws.coefficients[:, : len(self.coefficient_map)],
            group_sds=group_sds,
            random_effects=tuple(
                effects + offsets.get(slot, 0.0)
                for slot, effects in enumerate(draws.random_effects)
            ),
        )


def expand_terms(
    design: Design, child: int, parents: Sequence[int], selection: Selection
) -> Expansion:
    model_data, variable = design.model_data, design.model_data.variables[child]
    parents, terms = tuple(sorted(parents)), tuple(t for t in selection if isinstance(t, Term))
    columns = [0, *get_column_indices(design, [*variable.covariates, *parents]).tolist()]
    coefficient_map, blocks, group_means = np.eye(len(columns)), [], []
    for term in terms:
        block, projection, sd = standardize_term(design, term)
        scale = 1.0
        if any(factor.kind == "spline" for factor in term.factors):
            scale = _SPLINE_SLOPE * compute_link_scale(variable) / model_data.priors.slope
        blocks.append(scale * block)
        width, linear = len(block), [0, *get_column_indices(design, term.inputs).tolist()]
        coefficient_map = np.pad(coefficient_map, (0, width))
        coefficient_map[-width:, -width:] = scale / sd * np.eye(width)
        coefficient_map[list(map(columns.index, linear)), -width:] = -scale / sd * projection
    for mean in (term for term in selection if isinstance(term, GroupMean)):
        means = compute_residual_means(design, child, parents, mean)
        blocks.append(means[:, model_data.groupings[mean.grouping].codes])
        group_means.append((variable.grouping_indices.index(mean.grouping), means))
    first = len(design.column_starts) - 1
    inputs = (*parents, *range(first, first + len(blocks)))
    expanded = append_columns(design, blocks) if blocks else design
    return Expansion(expanded, inputs, parents, terms, coefficient_map, tuple(group_means))
