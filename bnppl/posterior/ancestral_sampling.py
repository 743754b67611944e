"""Ancestral sampling: each node given its parents, for many parameter draws and rows at once.

`propagate_particles` is the only loop over nodes. Simulation, g-computation and likelihood
weighting differ in which nodes it sets, weights or enumerates.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import networkx as nx
import numpy as np

from bnppl.data.groups import find_first_rows
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import ALL_ROWS, Design, Rows
from bnppl.nodes.draws import Conditional, NodeDraws
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.utils.quasi_monte_carlo import SobolGenerator
from bnppl.utils.typing import Floats, Ints

type Values = dict[int, Floats]
"""Variables by index, each with dims (row,) or (draw, row)."""

type RandomSource = np.random.Generator | SobolGenerator

NEW_GROUP = -1
CELLS_PER_BATCH = 2**17
_MAX_EXACT_STATES, _MAX_STOCHASTIC_STATES = 1024, 4
_MIN_ACCURATE_PROBABILITY = 1e-9  # a smaller one may be mostly the rounding error of 1 - p


@dataclass(frozen=True, slots=True, eq=False)
class SimulationGroups:
    """The groups of one grouping, among the rows to simulate."""

    codes: Rows  # each row's group
    first_row_indices: Rows  # each group's first row
    fitted_indices: Ints  # each group's index in the fitted data, or NEW_GROUP


@dataclass(frozen=True, slots=True, eq=False)
class SimulationRows:
    """Rows to simulate. `rows` selects the data rows that supply their offsets and trials."""

    rows: Rows
    groups: tuple[SimulationGroups, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Particles:
    """Simulated rows. Enumerating a node repeats all of them once for each of its levels."""

    simulation_rows: SimulationRows
    values: Values
    probabilities: Floats  # of the enumerated levels, with dims (draw or 1, particle or 1)
    log_likelihood: Floats  # of the evidence, with the same dims

    def assign_values(self, values: Values) -> Self:
        return replace(self, values=self.values | values)


def create_particles(rows: Ints, values: Values, group_indices: Iterable[Ints]) -> Particles:
    """Create independent particles. `group_indices` holds their groups in each grouping.

    Each particle in a `NEW_GROUP` draws its own random effects, which marginalizes them.
    """
    groups = tuple(SimulationGroups(ALL_ROWS, ALL_ROWS, indices) for indices in group_indices)
    return Particles(SimulationRows(rows, groups), values, np.ones((1, 1)), np.zeros((1, 1)))


def propagate_particles(
    design: Design,
    nodes: Iterable[NodeDraws],
    particles: Particles,
    rng: RandomSource,
    *,
    evidence: Collection[int] = (),
    enumerated: Collection[int] = (),
    intervention_values: Mapping[int, Floats] = frozendict(),
    clip: bool = False,
) -> Particles:
    """Add `nodes` to the particles in order. A node that already has values keeps them.

    `evidence` nodes weight the particles by the likelihood of their values. `enumerated` nodes take
    every level; both need the particles of `create_particles`. Any other node is sampled, on the
    rows where it has no `intervention_values` or these are NaN. `clip` applies the nodes'
    `lower_bound`, which suits simulated data but would bias a mean.
    """
    particles = particles.assign_values({})  # a copy, since arms continue from the same particles
    for node in nodes:
        child = node.child
        conditional = build_node_conditional(design, node, particles, rng)
        if child in evidence:
            log_density = conditional.log_density(particles.values[child])
            particles = replace(particles, log_likelihood=particles.log_likelihood + log_density)
        elif child in enumerated:
            probabilities = compute_level_probabilities(conditional, exact_tails=bool(evidence))
            particles = _enumerate_levels(particles, child, probabilities)
        elif child not in particles.values:
            values = draw_values(conditional, rng)
            if clip:
                values = np.maximum(values, design.model_data.variables[child].lower_bound)
            if (level := design.model_data.variables[child].measurement_level) is not None:
                values = values[:, particles.simulation_rows.groups[level].codes]
            if child in intervention_values:
                is_sampled = np.isnan(intervention_values[child])
                values = np.where(is_sampled, values, intervention_values[child])
            particles.values[child] = values
    return particles


def simulate_nodes(
    design: Design,
    nodes: Iterable[NodeDraws],
    simulation_rows: SimulationRows,
    values: Values,
    rng: np.random.Generator,
    intervention_values: Mapping[int, Floats] = frozendict(),
) -> Values:
    """Sample `nodes` in order, and return them with `values`, which holds their other inputs."""
    particles = Particles(simulation_rows, values, np.ones((1, 1)), np.zeros((1, 1)))
    with np.errstate(all="ignore"):
        return propagate_particles(
            design, nodes, particles, rng, intervention_values=intervention_values, clip=True
        ).values


def build_node_conditional(
    design: Design, node: NodeDraws, particles: Particles, rng: RandomSource
) -> Conditional:
    """Return a node's distribution given its parents: per row, or per group if group-level."""
    variable, simulation_rows = design.model_data.variables[node.child], particles.simulation_rows
    values, rows = particles.values, simulation_rows.rows
    effects = _draw_random_effects(variable, node, simulation_rows, rng)
    if variable.measurement_level is not None:
        first_rows = simulation_rows.groups[variable.measurement_level].first_row_indices
        values = {v: values[v][..., first_rows] for v in (*variable.covariates, *node.parents)}
        effects = effects[:, first_rows] if isinstance(effects, np.ndarray) else effects
        rows = np.arange(design.model_data.row_count)[rows][first_rows]
    return build_conditional_distribution(design, node, values, effects, rows)


def draw_values(conditional: Conditional, rng: RandomSource) -> Floats:
    # `SobolGenerator` has the methods that families call, and raises AttributeError for any other.
    return conditional.draw(cast(np.random.Generator, rng))


def compute_level_probabilities(conditional: Conditional, *, exact_tails: bool = False) -> Floats:
    """Return probabilities with dims (draw, level, particle).

    Evidence can outweigh a tiny probability. `exact_tails` computes such ones from the density.
    """
    means = conditional.mean()
    probabilities = means.mT if means.ndim == 3 else np.stack([1 - means, means], axis=1)
    if exact_tails and (probabilities < _MIN_ACCURATE_PROBABILITY).any():
        levels = np.indices(probabilities.shape[1:], np.float64)[0]
        return np.exp(np.stack([conditional.log_density(level) for level in levels], axis=1))
    return probabilities


def select_enumerated_nodes(
    model_data: ModelData, unobserved: Sequence[int], *, is_stochastic: bool
) -> tuple[list[int], bool]:
    """Return the nodes to enumerate, in reverse order, and whether sampling is still needed."""
    level_counts = {
        node: len(model_data.variables[node].column.levels) for node in reversed(unobserved)
    }
    if not is_stochastic and 0 < math.prod(level_counts.values()) <= _MAX_EXACT_STATES:
        return list(level_counts), False
    selected: list[int] = []
    for node, level_count in level_counts.items():
        if level_count and (
            not selected
            or count_states(model_data, selected) * level_count <= _MAX_STOCHASTIC_STATES
        ):
            selected.append(node)
    return selected, True


def count_states(model_data: ModelData, nodes: Collection[int]) -> int:
    return math.prod(len(model_data.variables[node].column.levels) for node in nodes)


def sort_topologically(nodes: Sequence[NodeDraws]) -> list[NodeDraws]:
    """Sort nodes so that parents come first."""
    by_child = {node.child: node for node in nodes}
    order = nx.topological_sort(_build_graph({node.child: node.parents for node in nodes}))
    return [by_child[child] for child in order if child in by_child]


def find_ancestral_set(parents: Mapping[int, Sequence[int]], nodes: Sequence[int]) -> set[int]:
    """Return `nodes` and all their ancestors."""
    common_child = -1
    return nx.ancestors(_build_graph({**parents, common_child: nodes}), common_child)


def get_covariates(
    model_data: ModelData, rows: Rows = ALL_ROWS, zeroed_covariates: Iterable[int] = ()
) -> Values:
    """Return the covariates of `rows`, with zeros for those in `zeroed_covariates`."""
    indices = range(model_data.node_count, len(model_data.variables))
    result = {index: model_data.variables[index].column.values[rows] for index in indices}
    return result | {index: np.zeros_like(result[index]) for index in zeroed_covariates}


def build_simulation_rows(model_data: ModelData, *, new_groups: bool) -> SimulationRows:
    """Return the data's rows and groups. With `new_groups`, random effects are redrawn."""
    groups = []
    for grouping in model_data.groupings:
        group_indices = np.arange(len(grouping.labels))
        fitted_indices = np.full_like(group_indices, NEW_GROUP) if new_groups else group_indices
        groups.append(SimulationGroups(grouping.codes, find_first_rows(grouping), fitted_indices))
    return SimulationRows(ALL_ROWS, tuple(groups))


def _draw_random_effects(
    variable: Variable, node: NodeDraws, simulation_rows: SimulationRows, rng: RandomSource
) -> Floats | float:
    """Sum a node's random effects on each row: fitted for known groups, sampled for new ones."""
    total: Floats | float = 0.0
    for slot, index in enumerate(variable.grouping_indices):
        groups = simulation_rows.groups[index]
        if (is_fitted := groups.fitted_indices != NEW_GROUP).all():
            effects = node.random_effects[slot][:, groups.fitted_indices[groups.codes]]
        else:
            draw_count, _, predictor_count = node.coefficients.shape
            effects = rng.standard_normal((draw_count, len(is_fitted), predictor_count))
            effects *= node.group_sds[:, slot, None, None]
            if is_fitted.any():
                fitted_indices = groups.fitted_indices[is_fitted]
                effects[:, is_fitted] = node.random_effects[slot][:, fitted_indices]
            if not isinstance(groups.codes, slice):
                effects = effects.take(groups.codes, axis=1)
        total = total + effects if slot else effects
    return total


def _enumerate_levels(particles: Particles, child: int, probabilities: Floats) -> Particles:
    draw_count, level_count, particle_count = probabilities.shape

    def tile_particles(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array] * level_count, axis=-1)

    rows = particles.simulation_rows.rows
    assert not isinstance(rows, slice)
    values = {index: tile_particles(column) for index, column in particles.values.items()}
    values[child] = np.repeat(np.arange(float(level_count)), particle_count)
    groups = (tile_particles(group.fitted_indices) for group in particles.simulation_rows.groups)
    log_likelihood = particles.log_likelihood
    return replace(
        create_particles(tile_particles(rows), values, groups),
        probabilities=(probabilities * particles.probabilities[:, None]).reshape(draw_count, -1),
        log_likelihood=tile_particles(log_likelihood) if log_likelihood.any() else np.zeros((1, 1)),
    )


def _build_graph(parents: Mapping[int, Sequence[int]]) -> nx.DiGraph[int]:
    # The insertion order breaks ties in the topological order, which seeded results depend on.
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(node for child in parents for node in (child, *parents[child]))
    graph.add_edges_from((parent, child) for child in parents for parent in parents[child])
    return graph
