"""The pointwise log likelihood and the posterior predictive draws of a fit."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.model import Model
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import Conditional, NodeDraws, sum_random_effects
from bnppl.nodes.encoding import find_level_rows
from bnppl.nodes.model_data import Variable, get_intervention_values, select_likelihood_rows
from bnppl.results.observed import encode_table
from bnppl.results.posterior_variables import SAMPLE_DIMS
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints

MAX_CELLS = 2**25  # of each of the two groups
_MAX_PREDICTIVE_DRAWS = 1000
_CELLS_PER_BATCH = 2**16


def build_pointwise_groups(
    model: Model,
    designs: Sequence[Design],
    nodes: Sequence[NodeDraws],
    chain_count: int,
    rng: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """Build `log_likelihood` and `posterior_predictive`, each thinned to at most `MAX_CELLS`.

    Draws cycle through `designs`.
    """
    observed, columns = encode_table(model.data, model.families)
    row_count, chain_length = (
        model.design.model_data.row_count,
        len(nodes[0].coefficients) // chain_count,
    )

    def select_draws(max_draws: int) -> tuple[Ints, dict[str, np.ndarray]]:
        retained_count = min(max_draws // chain_count, chain_length)
        retained_draws = np.arange(retained_count) * chain_length // max(retained_count, 1)
        coords = {
            "chain": np.arange(chain_count),
            "draw": retained_draws,
            "row": observed["row"].values,
        }
        return (np.arange(chain_count)[:, None] * chain_length + retained_draws).ravel(), coords

    def add_dims(values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        return (*SAMPLE_DIMS, "row"), values.reshape(chain_count, -1, row_count)

    groups = {}
    draw_indices, coords = select_draws(MAX_CELLS // row_count)
    if draw_indices.size:
        total = _compute_log_likelihood(model.design, designs, nodes, draw_indices)
        groups["log_likelihood"] = xr.Dataset({"rows": add_dims(total)}, coords)
    draw_indices, coords = select_draws(
        min(MAX_CELLS // row_count // len(columns), _MAX_PREDICTIVE_DRAWS)
    )
    if draw_indices.size:
        variable_names = pd.Series({column["name"]: column["variable"] for column in columns})
        # ArviZ's plots look for every observed column, so groups and covariates are repeated.
        variables = {
            name: add_dims(np.tile(column.values, len(draw_indices)))
            for name, column in observed.items()
        }
        for node in nodes:
            variable = model.design.model_data.variables[node.child]
            replicates = _draw_replicates(designs, node, draw_indices, rng)
            name = variable_names[variable.name]
            variables[name] = add_dims(
                _encode_as_observed(variable, replicates, observed[name].values)
            )
        groups["posterior_predictive"] = xr.Dataset(variables, coords)
    return groups


def _compute_log_likelihood(
    original: Design, designs: Sequence[Design], nodes: Sequence[NodeDraws], draw_indices: Ints
) -> Floats:
    """Sum by row, skipping missing values. A group-level term is divided among the group's rows."""
    intervention_values = get_intervention_values(original.model_data)

    def sum_log_densities(design: Design, draws: Ints, _: np.random.Generator) -> Floats:
        total = np.zeros((len(draws), design.model_data.row_count))
        for node in nodes:
            variable = design.model_data.variables[node.child]
            terms = _condition_on_data(design, node[draws]).log_density(variable.column.values)
            is_excluded = np.isnan(original.model_data.variables[node.child].column.values)
            if node.child in intervention_values:
                is_excluded |= ~np.isnan(intervention_values[node.child])
            if variable.measurement_level is not None:
                codes = design.model_data.groupings[variable.measurement_level].codes
                terms = terms / np.bincount(codes)[codes]
            total += np.where(is_excluded, 0, terms) if is_excluded.any() else terms
        return total

    return _compute_in_batches(sum_log_densities, designs, draw_indices, np.random.default_rng(0))


def _draw_replicates(
    designs: Sequence[Design], node: NodeDraws, draw_indices: Ints, rng: np.random.Generator
) -> Floats:
    """Draw replicates of a node, given its observed parents and its fitted random effects."""

    def draw_batch(design: Design, draws: Ints, rng: np.random.Generator) -> Floats:
        variable = design.model_data.variables[node.child]
        values = np.maximum(_condition_on_data(design, node[draws]).draw(rng), variable.lower_bound)
        if variable.likelihood_rows is None:
            return values
        units = np.arange(design.model_data.row_count)
        if variable.measurement_level is not None:
            units = design.model_data.groupings[variable.measurement_level].codes
        source = np.full(units.max() + 1, -1)
        source[select_likelihood_rows(variable, units)] = variable.likelihood_rows
        return np.where(source[units] < 0, variable.column.values, values[:, source[units]])

    return _compute_in_batches(draw_batch, designs, draw_indices, rng)


def _condition_on_data(design: Design, node: NodeDraws) -> Conditional:
    values = [variable.column.values for variable in design.model_data.variables]
    return build_conditional_distribution(design, node, values, sum_random_effects(design, node))


def _compute_in_batches(
    compute: Callable[[Design, Ints, np.random.Generator], Floats],
    designs: Sequence[Design],
    draw_indices: Ints,
    rng: np.random.Generator,
) -> Floats:
    row_count = designs[0].model_data.row_count
    result, batch_size = (
        np.empty((len(draw_indices), row_count)),
        max(_CELLS_PER_BATCH // row_count, 1),
    )
    batches = []
    for design_index, design in enumerate(designs):
        indices = np.flatnonzero(draw_indices % len(designs) == design_index)
        batches += [
            (design, indices[start : start + batch_size])
            for start in range(0, len(indices), batch_size)
        ]

    def fill_batch(task: tuple[tuple[Design, Ints], np.random.Generator]) -> None:
        (design, indices), task_rng = task
        result[indices] = compute(design, draw_indices[indices], task_rng)

    list(map_parallel(fill_batch, zip(batches, rng.spawn(len(batches)), strict=True)))
    return result


def _encode_as_observed(variable: Variable, replicates: Floats, observed: np.ndarray) -> np.ndarray:
    """Encode replicates as in `observed_data`, with counts as integers, which ArviZ expects."""
    if variable.column.levels:
        replicates = observed[find_level_rows(variable)][replicates.astype(np.int64)]
    elif not variable.family.support.is_integer:
        return replicates
    max_magnitude = np.abs(replicates).max()
    if max_magnitude < 2**63 and (replicates == np.floor(replicates)).all():
        return replicates.astype(np.int32 if max_magnitude < 2**31 else np.int64)
    return replicates
