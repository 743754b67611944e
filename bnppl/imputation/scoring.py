"""The local scores of one imputation, for use in a chain."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnppl.imputation.missing_cells import MissingDataModel
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.node_model import GroupSdState
from bnppl.scores.graph_prior import build_prior_scorer
from bnppl.scores.local import LocalScores
from bnppl.utils.typing import Bools, Floats, ParentSets

_SPEEDUP = (1.0, 5.0, 25.0)  # from conditioning on the random-effect SDs, by number of groupings
_SCREENING_SECONDS = 1e-5  # with the cost of moves among the sets

type ChainScorer = Callable[[int, ParentSets, GroupSdState | None], tuple[Floats, Floats | float]]
"""As `NodeModel.score_in_chain`, for any child."""


def has_sampled_group_sds(missing_model: MissingDataModel) -> Bools:
    """Return whether each node is scored at sampled SDs. Criteria maximise over them instead."""
    model_data = missing_model.design.model_data
    has_groups = [
        bool(node.grouping_indices) for node in model_data.variables[: model_data.node_count]
    ]
    return np.asarray(_has_conditional_score(missing_model) & has_groups)


def estimate_seconds_per_set(missing_model: MissingDataModel) -> Floats:
    """Estimate each node's cost in a chain, from the shape of the data alone."""
    model_data, seconds = missing_model.design.model_data, missing_model.spec.seconds_per_set.copy()
    if not missing_model.spec.network_score.is_linear_evidence:
        return np.full(len(seconds), _SCREENING_SECONDS)
    for child in np.flatnonzero(_has_conditional_score(missing_model)):
        node = model_data.variables[child]
        seconds[child] /= _SPEEDUP[len(node.grouping_indices)]
        # Each cutpoint increment is integrated separately, and also adds a kernel input.
        if any(parameter.is_per_interior_level for parameter in node.family.parameters.values()):
            seconds[child] *= 2 * (len(node.column.levels) - 2) ** 2
    return seconds


def build_chain_scorer(missing_model: MissingDataModel, design: Design) -> ChainScorer:
    """Return the plain model's exact scores, or else screening scores: see `corrections`."""
    if missing_model.spec.network_score.is_linear_evidence:
        get_model = partial(missing_model.spec.arguments.score.get_node_model, design)
        return lambda child, sets, state: get_model(child).score_in_chain(sets, state)
    scorer = missing_model.spec.network_score.build_screening_scorer(design)
    return lambda child, sets, state: (scorer(child, sets), np.nan)


def build_reference_scores(missing_model: MissingDataModel, design: Design) -> LocalScores:
    """Return scores at the reference random-effect SDs, which suffice for initialisation."""
    spec, scorer = missing_model.spec, build_chain_scorer(missing_model, design)
    return LocalScores(
        spec.constraints,
        lambda child, sets: scorer(child, sets, None)[0],
        build_prior_scorer(spec.graph_prior, spec.model_data.node_count),
        estimate_seconds_per_set(missing_model),
    )


def _has_conditional_score(missing_model: MissingDataModel) -> Bools:
    design, score = missing_model.design, missing_model.spec.arguments.score
    children = range(design.model_data.node_count)
    if not missing_model.spec.network_score.is_linear_evidence:
        return np.zeros(len(children), dtype=bool)
    return np.array([score.get_node_model(design, c).has_conditional_score for c in children])
