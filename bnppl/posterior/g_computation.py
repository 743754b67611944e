"""G-computation: the mean of an outcome in each arm of a hard intervention on one node.

Non-descendants of the treatment are simulated once, and the arms continue from them with common
random numbers. Each particle draws its own random effects, as a member of new groups.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.model_data import ModelData, Variable
from bnppl.posterior.ancestral_sampling import (
    NEW_GROUP,
    Particles,
    build_node_conditional,
    compute_level_probabilities,
    count_states,
    create_particles,
    draw_values,
    get_covariates,
    propagate_particles,
    select_enumerated_nodes,
)
from bnppl.utils.quasi_monte_carlo import SobolGenerator, create_sobol_generator
from bnppl.utils.typing import Floats, Ints


@dataclass(frozen=True, slots=True)
class InterventionPlan:
    """The outcome and its ancestors, in simulation order."""

    non_descendants: list[int]  # of the treatment
    treatment: int | None  # None if it has no path to the outcome
    mediators: list[int]
    target: int
    enumerated: list[int]  # categorical nodes that are summed over instead of sampled
    is_stochastic: bool
    uses_data_rows: bool  # for covariates, offsets or trials
    state_count: int


def build_intervention_plan(
    model_data: ModelData, nodes: Sequence[NodeDraws], treatment: int
) -> InterventionPlan:
    """`nodes` holds the outcome's ancestors in topological order, followed by the outcome."""
    descendants = {treatment}
    for node in nodes:
        if not descendants.isdisjoint(node.parents):
            descendants.add(node.child)
    *ancestors, target = (node.child for node in nodes)
    variables = [model_data.variables[node] for node in (*ancestors, target)]
    sampled_variables = variables[: -1 if _has_closed_form_mean(variables[-1]) else None]
    uses_data_rows = any(
        v.covariates or v.offset.size or v.auxiliary_column.size for v in variables
    )
    has_variation = uses_data_rows or any(v.grouping_indices for v in sampled_variables)
    non_descendants = [node for node in ancestors if node not in descendants]
    mediators = [node for node in ancestors if node in descendants - {treatment}]
    enumerated, is_stochastic = select_enumerated_nodes(
        model_data, ancestors, is_stochastic=has_variation
    )
    if is_stochastic:
        # A sampled category differs between arms rarely but by a lot, which has high variance.
        enumerated, _ = select_enumerated_nodes(model_data, mediators, is_stochastic=True)
    total_states = count_states(model_data, set(enumerated) - {treatment})
    active_treatment = treatment if treatment in ancestors else None
    return InterventionPlan(
        non_descendants,
        active_treatment,
        mediators,
        target,
        enumerated,
        is_stochastic,
        uses_data_rows,
        total_states,
    )


def has_ratio_measures(outcome: Variable) -> bool:
    return bool(outcome.column.levels) or outcome.family.support.lower >= 0


def compute_arm_means(
    design: Design,
    nodes: Sequence[NodeDraws],
    plan: InterventionPlan,
    treatment_values: Sequence[float],
    zeroed_covariates: Collection[int],
    rows: Ints,
    seed: int,
) -> Floats:
    """Return means with dims (draw, arm, level): each treatment value, then no intervention.

    Each point takes its covariates from one of `rows`, with zeros for `zeroed_covariates`.
    """
    model_data, by_child = design.model_data, {node.child: node for node in nodes}
    rng = create_sobol_generator(seed, point_count := len(rows), len(nodes[0].coefficients))

    def propagate_nodes(
        children: Sequence[int], start: Particles, rng: SobolGenerator
    ) -> Particles:
        selected = [by_child[child] for child in children]
        return propagate_particles(design, selected, start, rng, enumerated=plan.enumerated)

    particles = create_particles(
        rows,
        get_covariates(model_data, rows, zeroed_covariates),
        (np.full(point_count, NEW_GROUP) for _ in model_data.groupings),
    )
    particles = propagate_nodes(plan.non_descendants, particles, rng)
    particle_count = point_count * count_states(
        model_data, set(plan.enumerated) & set(plan.non_descendants)
    )
    if plan.treatment is not None:
        natural = build_node_conditional(design, by_child[plan.treatment], particles, rng)
        level_count = len(model_data.variables[plan.treatment].column.levels)
        natural_values = 0.0 if level_count else draw_values(natural, rng)

    def compute_outcome_means(treatment_value: Floats | float) -> Floats:
        """Return the weighted outcome mean for each particle."""
        arm, arm_rng = particles, rng.copy_with_seed(seed + 1)
        if plan.treatment is not None:
            arm = arm.assign_values({plan.treatment: treatment_value + np.zeros(particle_count)})
        arm = propagate_nodes(plan.mediators, arm, arm_rng)
        means = _compute_target_means(design, by_child[plan.target], arm, arm_rng)
        weights = arm.probabilities[:, None]
        means = weights * (means if weights.all() else np.where(weights == 0, 0, means))
        return np.asarray(means.reshape(*means.shape[:2], -1, particle_count).sum(axis=2))

    if plan.treatment is None:
        return np.repeat(
            compute_outcome_means(0.0).sum(axis=2)[:, None] / point_count,
            len(treatment_values) + 1,
            axis=1,
        )
    arm_means = {
        treatment_value: compute_outcome_means(treatment_value)
        for treatment_value in treatment_values
    }
    if not has_ratio_measures(model_data.variables[plan.target]):
        untreated = arm_means[treatment_values[0]]  # only the attributable fraction needs it
    elif level_count:
        probabilities = compute_level_probabilities(natural)
        level_arms = [
            arm_means[level] if level in arm_means else compute_outcome_means(level)
            for level in range(level_count)
        ]
        untreated = np.sum(
            [probabilities[:, [index]] * arm for index, arm in enumerate(level_arms)], axis=0
        )
    else:
        untreated = compute_outcome_means(natural_values)
    totals = [arm.sum(axis=2) for arm in (*arm_means.values(), untreated)]
    return np.asarray(np.stack(totals, axis=1) / point_count)


def _has_closed_form_mean(variable: Variable) -> bool:
    """Return whether random effects integrate out in closed form: the link is identity or log."""
    return variable.family.link in ("identity", "log")


def _compute_target_means(
    design: Design, node: NodeDraws, particles: Particles, rng: SobolGenerator
) -> Floats:
    """Return means with dims (draw, level, particle). A binary node has only the event level."""
    variable = design.model_data.variables[node.child]
    if _has_closed_form_mean(variable):
        # Sampled random effects would give a mean that is dominated by a few extreme groups.
        half_variance = (
            design.standardizations[node.child].response_scale * (node.group_sds**2).sum(axis=1) / 2
        )
        shift = half_variance * (variable.family.link == "log")
        conditional = build_conditional_distribution(
            design, node, particles.values, shift[:, None, None], particles.simulation_rows.rows
        )
    else:
        conditional = build_node_conditional(design, node, particles, rng)
    if variable.column.levels:
        return compute_level_probabilities(conditional)[:, len(variable.column.levels) == 2 :]
    return conditional.mean()[:, None]
