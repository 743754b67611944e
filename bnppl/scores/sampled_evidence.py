"""The NUTS estimate of a score that has optional terms or reordering."""

from dataclasses import replace
from functools import cache
from zlib import crc32

from bnppl.graphs.parent_sets import pad_sets
from bnppl.nodes.nuts.evidence import EvidenceEstimator, SampledEvidence, build_evidence_estimator
from bnppl.nodes.registry import get_node_model
from bnppl.scores.network_score import NetworkScorer
from bnppl.scores.node_scorer import is_regression


def build_corrected_estimator(scorer: NetworkScorer, seed: int) -> EvidenceEstimator:
    """Correct each Laplace score by the error that NUTS finds in the child's own regression.

    That regression has its most probable terms. NUTS is too slow for all the others in the score.
    """
    variables = scorer.design.model_data.variables

    @cache
    def estimate_evidence(child: int, parents: tuple[int, ...]) -> SampledEvidence:
        design, block, block_seed = scorer.design, parents, seed
        if is_regression(variables[child]):
            design = scorer.node_scorer.get_regression(child).build_probable_design(parents)
            names = repr((seed, sorted(variables[parent].name for parent in parents)))
            block, block_seed = (len(variables),), crc32(names.encode())
        estimate = build_evidence_estimator(design, block_seed)(child, block)
        error = get_node_model(design, child).score(pad_sets([block])) - estimate.log_evidence
        return replace(
            estimate, log_evidence=float((scorer(child, pad_sets([parents])) - error)[0])
        )

    return estimate_evidence
