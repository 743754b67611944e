"""Detecting the nodes whose posterior a limit on parents changes."""

import numpy as np
lazy from scipy.special import expit, logsumexp

from bnppl.scores.local import LocalScores
from bnppl.structure.on_demand.masses import build_pilot, mark_non_descendants
from bnppl.structure.search.pool import list_neighbors
from bnppl.utils.typing import ParentSets

_CHECKED_DRAWS = 20
_MIN_EXCLUDED_MASS = 0.25


def find_limited_nodes(scores: LocalScores, dags: ParentSets) -> list[str]:
    """Return the nodes that would often take one more parent than `max_parents` allows.

    `dags` has dims (draw, node, slot). A limit of 0 declares a root, and is not reported.
    """
    constraints, score = scores.constraints, scores.screening or scores.log_evidence
    dags, limits = dags[:: len(dags) // _CHECKED_DRAWS + 1], constraints.max_parents
    is_at_limit = (dags >= 0).sum(axis=2) == limits
    is_at_limit &= (limits > 0) & (limits < constraints.allowed.sum(axis=0))
    pilot, limited = build_pilot(list(dags)), []
    for child in np.flatnonzero(is_at_limit.mean(axis=0) > _MIN_EXCLUDED_MASS).tolist():
        allowed = mark_non_descendants(pilot.parents, pilot.orders, child)
        excluded_mass = 0.0
        for draw in np.flatnonzero(is_at_limit[:, child]):
            base = pilot.parents[draw, child][None]
            options = np.flatnonzero(allowed[:, draw] & constraints.allowed[:, child])
            larger = list_neighbors(base, np.setdiff1d(options, base), limits[child] + 1)[0]
            weights = [
                score(child, sets) + scores.log_prior(child, sets) for sets in (larger, base)
            ]
            excluded_mass += expit(logsumexp(weights[0] - weights[1])) / len(dags)
        if excluded_mass > _MIN_EXCLUDED_MASS:
            limited.append(constraints.nodes[child])
    return limited
