"""Bias correction for the nonparametric bootstrap: subtract 0.5 nats for each parameter.

References
----------
Steck and Jaakkola (2003), Bias-corrected bootstrap and model uncertainty, Advances in Neural
Information Processing Systems 16.
"""

from bnppl.nodes.design_matrix import Design
from bnppl.scores.score import Score
from bnppl.utils.typing import Scorer


def apply_bias_correction(scorer: Scorer, design: Design, score: Score) -> Scorer:
    """Return a scorer that subtracts 0.5 nats for each parameter that the parents add."""
    return lambda child, sets: (
        scorer(child, sets) - score.get_node_model(design, child).count_parameters(sets) / 2
    )
