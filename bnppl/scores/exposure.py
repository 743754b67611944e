"""Keep a node's time at risk or number of trials from linking it to the nodes that vary with them.

A count reveals its exposure, and so does the precision of a rate. As a parent, it would predict any
node that is associated with the exposure. Only its own regression accounts for the exposure.
"""

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import Variable
from bnppl.nodes.terms.basis import compute_normal_scores
from bnppl.scores.structure_terms import build_robust_linear_columns
from bnppl.utils.typing import Bools, Floats

_MIN_Z = 3.0


def find_exposure_order(design: Design) -> Bools | None:
    """Return whether each row's node is associated with the exposure of each column's node.

    Rows of nodes that have an exposure are false, so there is no cycle. None means all false.
    """
    design = design.origin or design  # one result for all imputations
    nodes = design.model_data.variables[: design.model_data.node_count]
    exposures = {i: e for i, e in enumerate(map(_get_exposure, nodes)) if e.size and np.ptp(e)}
    if not exposures:
        return None
    scores = _standardize_rows(np.array([compute_normal_scores(e, e) for e in exposures.values()]))
    precedes = np.zeros((len(nodes), len(nodes)), bool)
    for index in set(range(len(nodes))) - exposures.keys():
        columns = _standardize_rows(build_robust_linear_columns(design, index))
        z = abs(columns @ scores.T) * np.sqrt(design.model_data.row_count)
        precedes[index, list(exposures)] = (z > _MIN_Z).any(axis=0)
    return precedes if precedes.any() else None


def _get_exposure(node: Variable) -> Floats:
    return node.auxiliary_column if node.family.auxiliary_kind == "trials" else node.offset


def _standardize_rows(columns: Floats) -> Floats:
    """Centre each row and scale it to norm 1. NaN becomes 0."""
    columns = np.nan_to_num(columns - np.nanmean(columns, axis=1, keepdims=True))
    return np.asarray(columns / np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-12))
