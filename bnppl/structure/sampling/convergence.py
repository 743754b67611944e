"""The convergence check for chains of DAGs."""

import sys

from bnppl.structure.diagnostics import compute_diagnostics
from bnppl.utils.messages import Message
from bnppl.utils.typing import Floats, ParentSets

MAX_R_HAT = 1.01
MAX_MCSE = 0.02
MORE_DRAWS_HINT = "Ask for more draws, or leave draws unset."

_MIN_DRAWS = 20


def judge_convergence(
    parents: ParentSets,
    lp: Floats,
    *,
    tolerance: float = MAX_MCSE,
    hint: str = MORE_DRAWS_HINT,
    retained_chains: int | None = None,
) -> dict[str, object]:
    """Report whether chains of DAGs have converged.

    They have if split r_hat is at most 1.01 for `lp` and for every edge, and the Monte Carlo
    standard error of every edge's probability is at most `tolerance`. The statistics of the edges
    are those of `edge_summary`.

    Parameters
    ----------
    parents : ndarray, shape (chain, draw, node, slot)
        Each node's parents, padded with -1.
    lp : ndarray, shape (chain, draw)
        The log posterior of each draw.
    tolerance : float
        The largest standard error that passes.
    hint : str
        The advice in the message if the chains have not converged.
    retained_chains : int, optional
        How many of the chains will be used, if not all. The standard error refers to those.

    Returns
    -------
    dict
        `converged`, `message`, and the worst `r_hat` and `mcse` (None if the chains are too short).

    Examples
    --------
    >>> import numpy as np
    >>> parents = np.full((2, 100, 2, 1), -1, dtype=np.int16)
    >>> parents[0, :, 1] = 0  # an edge is always present in one chain, and never in the other
    >>> judge_convergence(parents, np.zeros((2, 100)))["converged"]
    False
    """
    chain_count, draw_count = lp.shape
    if draw_count < _MIN_DRAWS:
        message = Message(
            t"Not converged: {draw_count} draws in a chain are too few to judge. {hint}"
        )
        return {"converged": False, "message": message, "r_hat": None, "mcse": None}
    diagnostics = compute_diagnostics(parents, lp)
    r_hat, mcse = (
        diagnostics.max_r_hat,
        diagnostics.max_mcse * (chain_count / (retained_chains or chain_count)) ** 0.5,
    )
    if r_hat > MAX_R_HAT:
        message = Message(
            t"Not converged: the chains disagree (r_hat is {r_hat:#.4g}, above {MAX_R_HAT}), "
            t"so edge probabilities may be inaccurate. {hint}"
        )
    elif mcse > tolerance:
        message = Message(
            t"Not converged: an edge's probability has a standard error of {mcse:.4f}, "
            t"above {tolerance:.2g}. {hint}"
        )
    else:
        message = Message(
            t"Converged: the chains agree, and no edge's probability has a standard error "
            t"above {mcse:.4f}."
        )
    converged = r_hat <= MAX_R_HAT and mcse <= tolerance
    r_hat = min(r_hat, sys.float_info.max)  # JSON has no infinity
    return {"converged": converged, "message": message, "r_hat": r_hat, "mcse": mcse}
