"""Average predictive comparisons: the effects of a submodel, which has no slopes."""

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws, sum_random_effects
from bnppl.nodes.submodel.conditional import build_submodel_conditional
from bnppl.utils.typing import Floats

_MAX_DRAWS = 200
_FINITE_DIFFERENCE_STEP = 1e-3  # in standard deviations


def compute_average_differences(design: Design, node: NodeDraws) -> dict[int, Floats]:
    """Change one input on every row, and average the change in the child's mean.

    Each result has the dims of slopes, (draw, term, 1): each level against the first level, or
    for a numeric input the change per unit after its transform.

    References
    ----------
    Gelman and Pardoe (2007), Sociological Methodology 37, 23-51.
    """
    variables, draw_count = design.model_data.variables, len(node.auxiliary_parameters)
    node = node[:: -(-draw_count // _MAX_DRAWS)]
    values = [variable.column.values for variable in variables]
    inputs = (*variables[node.child].covariates, *node.parents)
    if not inputs:
        return {}
    rows = np.flatnonzero(~np.isnan([values[index] for index in inputs]).any(axis=0))
    random_effects = sum_random_effects(design, node, rows)

    def compute_mean(index: int, input_values: Floats) -> Floats:
        columns = {key: values[key][rows] for key in inputs} | {index: input_values}
        means = build_submodel_conditional(design, node, columns, random_effects, rows).mean()
        # A child with more than two levels is summarized by its expected level index.
        return np.asarray((means @ np.arange(means.shape[2]) if means.ndim == 3 else means).mean(1))

    differences = {}
    for index in inputs:
        source, observed = variables[index], values[index][rows]
        if source.column.levels:
            reference, *level_means = (
                compute_mean(index, 0 * observed + n) for n in range(len(source.column.levels))
            )
            changes = np.array(level_means) - reference
        else:
            step = _FINITE_DIFFERENCE_STEP * design.standardizations[index].scale
            jacobian = {"identity": np.ones(len(observed)), "log": observed, "log1p": 1 + observed}[
                source.transform
            ]
            trials = (
                source.auxiliary_column[rows] if source.family.auxiliary_kind == "trials" else 1.0
            )
            perturbed = observed + step * jacobian * trials
            changes = (compute_mean(index, perturbed) - compute_mean(index, observed))[None] / step
        differences[index] = changes.T[..., None]
    return differences
