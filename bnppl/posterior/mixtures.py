"""Each child's parameters in a result: those of a fit, or a mixture over DAG draws."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.imputation.storage import has_missing_values, read_fit_imputations
from bnppl.model import Model
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.registry import get_node_model
from bnppl.posterior.result_readers import (
    read_dags,
    read_fit,
)
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import ParentSets

MIXTURE_DRAWS = 2000

_SETS_FOR_RARE_EDGE, _SETS_FOR_CERTAIN_EDGE = 2, 24
_MIN_DRAWS = 200

type WeightedParentSet = tuple[Design, tuple[int, ...], float]
"""A design matrix, a child's parents, and their weight."""


@dataclass(frozen=True, slots=True, eq=False)
class Mixture:
    """A child's posterior, as weighted draws under one or more parent sets."""

    components: list[tuple[NodeDraws, float]]
    parent_sets: list[WeightedParentSet]
    probabilities: dict[int, float]  # of its parents and covariates


def build_fit_mixtures(result: xr.DataTree) -> tuple[Model, list[Mixture]]:
    fitted = read_fit(result)
    model, designs, mixtures = fitted.model, read_fit_imputations(result, fitted.model), []
    for node, variable in zip(fitted.nodes, model.design.model_data.variables, strict=False):
        node_designs = (
            designs if has_missing_values(model, node.child, node.parents) else designs[:1]
        )
        parent_sets = [(design, node.parents, 1 / len(node_designs)) for design in node_designs]
        inputs = dict.fromkeys((*node.parents, *variable.covariates), 1.0)
        mixtures.append(Mixture([(node, 1.0)], parent_sets, inputs))
    return model, mixtures


def build_dag_mixtures(
    result: xr.DataTree, rng: np.random.Generator
) -> tuple[Model, list[Mixture]]:
    model, datasets = read_dags(result, rng)

    def build_mixture(task: tuple[int, np.random.Generator]) -> Mixture:
        child, task_rng = task
        parent_sets, probabilities = _tabulate_parent_sets(model, datasets, child)
        components = []
        for design, parents, weight in _subsample_parent_sets(parent_sets, probabilities, task_rng):
            draw_count = _MIN_DRAWS + 2 * round(MIXTURE_DRAWS * weight / 2)
            node = get_node_model(design, child).draw_parameters(
                parents, draw_count, task_rng, skip_random_effects=True
            )
            components.append((node, weight))
        covariate_probabilities = dict.fromkeys(
            model.design.model_data.variables[child].covariates, 1.0
        )
        return Mixture(components, parent_sets, probabilities | covariate_probabilities)

    return model, list(map_parallel(build_mixture, enumerate(rng.spawn(len(model.nodes)))))


def _tabulate_parent_sets(
    model: Model, datasets: Sequence[tuple[Design, ParentSets]], child: int
) -> tuple[list[WeightedParentSet], dict[int, float]]:
    """Return a child's distinct regressions, and its parents' probabilities in decreasing order."""
    dag_count = sum(len(dags) for _, dags in datasets)
    counts: dict[tuple[tuple[int, ...], int], int] = defaultdict(int)
    edge_counts: dict[int, int] = defaultdict(int)
    for dataset_index, (_, dags) in enumerate(datasets):
        for parent_set, count in pd.DataFrame(dags[:, child]).value_counts(sort=False).items():
            parents = tuple(int(p) for p in np.atleast_1d(np.array(parent_set)) if p >= 0)
            counts[parents, dataset_index * has_missing_values(model, child, parents)] += count
            for parent in parents:
                edge_counts[parent] += count
    parent_sets = [
        (datasets[index][0], parent_set, n / dag_count)
        for (parent_set, index), n in sorted(counts.items())
    ]
    return parent_sets, {
        p: edge_counts[p] / dag_count
        for p in sorted(edge_counts, key=lambda p: (-edge_counts[p], p))
    }


def _subsample_parent_sets(
    parent_sets: Sequence[WeightedParentSet],
    probabilities: dict[int, float],
    rng: np.random.Generator,
) -> list[WeightedParentSet]:
    """Subsample parent sets systematically, with some for every edge and more for probable ones.

    Weights are divided by the inclusion probability, so that averages stay unbiased.
    """
    weights = np.array([weight for _, _, weight in parent_sets])
    inclusion = weights * _SETS_FOR_CERTAIN_EDGE
    for parent, probability in probabilities.items():
        conditional_weights = (
            weights * [parent in parents for _, parents, _ in parent_sets] / probability
        )
        target_count = (
            _SETS_FOR_RARE_EDGE + (_SETS_FOR_CERTAIN_EDGE - _SETS_FOR_RARE_EDGE) * probability
        )
        inclusion = np.maximum(inclusion, conditional_weights * target_count)
        inclusion[conditional_weights.argmax()] = 1
    inclusion = np.minimum(inclusion, 1)
    cumulative_counts = np.floor(
        np.append(0, np.where(inclusion < 1, inclusion, 0).cumsum()) + rng.random()
    )
    selected = np.flatnonzero((inclusion == 1) | (np.diff(cumulative_counts) > 0))
    return [
        (*parent_sets[index][:2], weights[index] / inclusion[index]) for index in selected.tolist()
    ]
