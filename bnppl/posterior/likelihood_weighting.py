"""Likelihood weighting: the mean of one node, with other nodes marginalized or observed.

Each case has many particles. Categorical nodes are enumerated up to a limit on states, the others
are sampled from quasi-Monte Carlo points, and particles are weighted by the evidence's likelihood.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bnppl.nodes.draws import NodeDraws
from bnppl.posterior import ancestral_sampling
from bnppl.posterior.new_data import NewRows
from bnppl.utils.quasi_monte_carlo import create_sobol_generator
from bnppl.utils.typing import Floats, Ints


@dataclass(frozen=True, slots=True, eq=False)
class WeightedTarget:
    """A node's posterior for each case. A case's weights sum to one in each draw."""

    means: Floats  # (draw, case, level), with one level unless the node has over two
    weights: Floats  # (draw, state, case, point)
    samples: Floats | None  # like `weights`; None for a categorical node


def run_likelihood_weighting(
    new_rows: NewRows,
    case_rows: Ints,
    nodes: Sequence[NodeDraws],
    target: int,
    inputs: Collection[int],
    enumerated: Collection[int],
    point_count: int,
    seed: int,
) -> WeightedTarget:
    """Simulate `nodes` in order, given the variables `inputs` on each of `case_rows`."""
    design, rows = new_rows.design, case_rows.repeat(point_count)
    variables, rng = design.model_data.variables, create_sobol_generator(seed, point_count)
    level_count, is_last = len(variables[target].column.levels), nodes[-1].child == target
    with np.errstate(all="ignore"):
        particles = ancestral_sampling.create_particles(
            rows,
            {index: variables[index].column.values[rows] for index in inputs},
            (group_indices[rows] for group_indices in new_rows.group_indices),
        )
        particles = ancestral_sampling.propagate_particles(
            design,
            nodes[:-1] if is_last else nodes,
            particles,
            rng,
            evidence={node.child for node in nodes if node.child in inputs},
            enumerated=enumerated,
        )
        state_count = ancestral_sampling.count_states(design.model_data, enumerated)
        flat_shape = (len(nodes[0].coefficients), state_count * len(rows))
        shape = (flat_shape[0], state_count, len(case_rows), point_count)
        if is_last:
            # The conditional mean has less Monte Carlo error than the sampled values.
            conditional = ancestral_sampling.build_node_conditional(
                design, nodes[-1], particles, rng
            )
            means = conditional.mean()
            samples = None if level_count else ancestral_sampling.draw_values(conditional, rng)
        else:
            values = np.broadcast_to(particles.values[target], flat_shape)
            means = values[..., None] == np.arange(level_count) if level_count > 2 else values
            samples = None if level_count else values
        log_weights = np.log(particles.probabilities) + particles.log_likelihood
        log_weights = np.broadcast_to(np.fmax(log_weights, -np.inf), flat_shape).reshape(shape)
        weights = np.exp(log_weights - log_weights.max(axis=1).max(axis=2)[:, None, :, None])
        weights /= weights.sum(axis=1).sum(axis=2)[:, None, :, None]
        means = means.reshape(*shape, -1)[..., -1 if level_count == 2 else 0 :]
        terms = np.where(weights[..., None] == 0, 0, weights[..., None] * means)
    return WeightedTarget(
        terms.sum(axis=1).sum(axis=2), weights, None if samples is None else samples.reshape(shape)
    )
