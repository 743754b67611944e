"""The `between_group` matrix of a result, from its DAG draws and imputations."""

import numpy as np
import xarray as xr

from bnppl.model import Model
from bnppl.structure.draws import DagDraws
from bnppl.utils.typing import Floats
lazy from bnppl.imputation.storage import build_stored_designs
lazy from bnppl.scores.between_group import compute_between_group_probabilities

_MAX_DRAWS, _MAX_IMPUTATIONS = 500, 5


def estimate_between_group(
    model: Model, dags: DagDraws, imputations: xr.Dataset | None
) -> Floats | None:
    """Return the probability of an association between group means, or None without groups.

    A time series gets None too: its covariates for subject effects absorb such associations.
    """
    if not model.spec.model_data.groupings or model.conditioned:
        return None
    draws = np.concatenate(dags.parents)
    parents = []
    for parent_sets in draws[:: len(draws) // _MAX_DRAWS + 1].swapaxes(0, 1):
        distinct_sets, counts = np.unique(parent_sets, axis=0, return_counts=True)
        parents.append([node for node in distinct_sets[counts.argmax()].tolist() if node >= 0])
    designs = [model.design]
    if imputations is not None:
        step = -(-imputations.sizes["imputation"] // _MAX_IMPUTATIONS)
        designs = build_stored_designs(model, imputations.isel(imputation=slice(None, None, step)))
    matrices = [compute_between_group_probabilities(design, parents) for design in designs]
    return np.asarray(np.mean(matrices, axis=0))
