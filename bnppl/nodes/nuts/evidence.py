"""Local scores from NUTS draws, by bridge sampling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from bnppl.nodes.design_matrix import Design
from bnppl.nodes.nuts.bridge_sampling import run_bridge_sampling
from bnppl.nodes.registry import get_node_model
lazy from bnppl.nodes.nuts import sampling

_CHAINS, _DRAWS = 2, 300
_DRAWS_PER_AXIS = 15  # enough to estimate the proposal's covariance
_ACCEPT, _RETRY_ACCEPT, _FINAL_ACCEPT = 0.8, 0.95, 0.99
_TARGET_ERROR = 0.04
_MAX_DRAWS = 2400


@dataclass(frozen=True, slots=True)
class SampledEvidence:
    """A log evidence, its Monte Carlo standard error, and the number of divergences."""

    log_evidence: float
    standard_error: float
    divergences: int


type EvidenceEstimator = Callable[[int, tuple[int, ...]], SampledEvidence]


def build_evidence_estimator(design: Design, seed: int = 0) -> EvidenceEstimator:
    """Return a cached function from a child and its sorted parents to their evidence.

    Each parent set has its own random stream, so its score does not depend on the call order.
    """

    @cache
    def estimate_evidence(child: int, parents: tuple[int, ...]) -> SampledEvidence:
        variables = design.model_data.variables
        names = (
            variables[child].name,
            sorted(variables[parent].name for parent in parents if parent < len(variables)),
        )
        rng = np.random.default_rng([seed, crc32(repr(names).encode())])
        density = get_node_model(design, child).build_marginal_density(parents)

        def run_estimation(draw_count: int, target_accept: float) -> SampledEvidence:
            chains = sampling.sample_node(
                child, parents, [design] * _CHAINS, draw_count, density.tune, target_accept, rng
            )
            points = density.to_points(chains.node).reshape(_CHAINS, draw_count, -1)
            estimate = run_bridge_sampling(density.log_density, points, rng)
            return SampledEvidence(*estimate, int(chains.diverging.sum()))

        draws = max(_DRAWS, _DRAWS_PER_AXIS * density.dimension)
        with np.errstate(all="ignore"):
            estimate = run_estimation(draws, _ACCEPT)
            if estimate.standard_error > _TARGET_ERROR or estimate.divergences:
                draw_factor = np.clip(1.5 * (estimate.standard_error / _TARGET_ERROR) ** 2, 1, None)
                estimate = run_estimation(
                    max(draws, min(int(draws * draw_factor), _MAX_DRAWS)),
                    _RETRY_ACCEPT if estimate.divergences else _ACCEPT,
                )
            # A chain that sticks in a funnel's neck biases the estimate.
            if estimate.divergences and estimate.standard_error > 2 * _TARGET_ERROR:
                estimate = run_estimation(max(draws, _MAX_DRAWS // 2), _FINAL_ACCEPT)
        return estimate

    return estimate_evidence
