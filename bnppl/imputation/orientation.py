"""Select, among equivalent DAGs, one whose regressions describe the data.

Equivalent DAGs score alike, but do not impute alike: if y is a parabola in x, the regression of x
on y carries none of their dependence.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.scores.equivalence import PairGains
from bnppl.scores.network_score import NetworkScorer, label_experiments
from bnppl.utils.typing import Bools

type Dag = Sequence[Sequence[int]]
type Orienter = Callable[[Dag, np.random.Generator], Dag]

_STEPS_PER_EDGE = 8


def keep_orientation(dag: Dag, rng: np.random.Generator) -> Dag:
    return dag


def build_orienter(scorer: NetworkScorer, constraints: Constraints) -> Orienter:
    components = scorer.settings.components
    assert components is not None
    labels = np.array([components, label_experiments(scorer.design.model_data)])
    is_reversible = (labels[:, :, None] == labels[:, None]).all(axis=0) & constraints.allowed.T
    gains = PairGains(scorer.node_scorer, len(components))
    return partial(_reverse_covered_edges, gains, is_reversible & ~constraints.required)


def _reverse_covered_edges(
    gains: PairGains, is_reversible: Bools, dag: Dag, rng: np.random.Generator
) -> Dag:
    """Run Metropolis steps in which each edge has the direction odds of its pair alone."""
    parents = [set(parent_set) for parent_set in dag]
    edges = [
        (p, child) for child, members in enumerate(dag) for p in members if is_reversible[p, child]
    ]
    if not edges:
        return dag
    log_odds, step_count = gains.compare(*np.array(edges).T).tolist(), _STEPS_PER_EDGE * len(edges)
    steps = rng.integers(len(edges), size=step_count), rng.logistic(size=step_count)
    for index, threshold in zip(*(values.tolist() for values in steps), strict=True):
        parent, child = edges[index]
        if log_odds[index] < threshold and parents[child] == parents[parent] | {parent}:
            parents[child].remove(parent)
            parents[parent].add(child)
            edges[index], log_odds[index] = (child, parent), -log_odds[index]
    return [sorted(members) for members in parents]
