"""Drawing DAGs from a table of local scores, exactly or by MCMC."""

from functools import partial
from math import ceil

import numpy as np

from bnppl.scores.cost import MAX_AUTO_EXACT_NODES
from bnppl.scores.table import ScoreTable
from bnppl.structure.draws import DagDraws
from bnppl.structure.sampling.convergence import MAX_MCSE, MORE_DRAWS_HINT, judge_convergence
from bnppl.structure.sampling.exact import MAX_EXACT_NODES, draw_exact_rows
from bnppl.structure.sampling.independent import draw_independent_rows, is_always_acyclic
from bnppl.structure.sampling.mcmc import draw_mcmc_rows
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count, check_names

METHODS = ("auto", "mcmc", "exact")
MIN_CHAINS = 4
"""Fewer chains could not detect non-convergence, so this many run even if fewer are retained."""

_MAX_DRAWN_SETS = 10**8
# Estimated standard errors are noisy, and the maximum of many is biased upwards.
_DRAW_MARGIN = 1.15
_MIN_DEFAULT_DRAWS = 500
_FEWER_GRAPHS_HINT = Message(
    t"More steps are unlikely to help. Use {Option('method', 'exact')} (up to 22 nodes), or leave "
    t"fewer graphs to explore, with tiers, ban or a lower max_parents."
)


def get_target_mcse(n: int) -> float:
    """Return the standard error at which sampling stops. Large networks' draws take more memory."""
    return float(np.clip(0.003 * n / 50, 0.003, 0.01))


def sample_table(
    table: ScoreTable,
    draws: int | None = None,
    *,
    chains: int = 4,
    method: str = "auto",
    random_seed: Seed = None,
    progressbar: bool = False,
) -> DagDraws:
    """Draw DAGs from the posterior that a table of local scores defines.

    Parameters
    ----------
    table : ScoreTable
        The local scores.
    draws : int, optional
        Draws in each chain. By default, enough that no edge's probability has a standard error
        above 0.003 (rising to 0.01 from 50 to 167 nodes), within a limit of steps.
    chains : int
        The number of chains.
    method : {"auto", "mcmc", "exact"}
        "exact" gives independent draws, for at most 22 nodes. "auto" picks it up to 18 nodes,
        and beyond that where MCMC fails to converge, or where no edges could form a cycle.
    random_seed : int or numpy.random.Generator, optional
        One seed gives the same draws on any number of threads.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    DagDraws
        Its `run` reports whether the draws have converged, and if not, what to do.

    Examples
    --------
    >>> import pandas as pd
    >>> sets = {"child": ["a", "a", "b", "b"], "parents": [(), ("b",), (), ("a",)]}
    >>> table = ScoreTable.from_frame(pd.DataFrame(sets).assign(log_evidence=0.0))
    >>> drawn = sample_table(table, 100, random_seed=1)
    >>> drawn.parents.shape, drawn.run["method"], drawn.run["converged"]
    ((4, 100, 2, 1), 'exact', True)
    """
    n = len(table.nodes)
    draws, chains = check_sample_options(n, draws, chains, method)
    tolerance = get_target_mcse(n) if draws is None else None
    draws = draws or _get_default_draws(n, chains)
    draw_dags = partial(
        _draw_dags, table, draws, chains, tolerance, create_rng(random_seed), progressbar
    )
    if method != "auto":
        return draw_dags(method)
    result = draw_dags("exact" if n <= MAX_AUTO_EXACT_NODES or is_always_acyclic(table) else "mcmc")
    if tolerance and not result.run["converged"] and n <= MAX_EXACT_NODES:
        return draw_dags("exact")
    return result


def _draw_dags(
    table: ScoreTable,
    draws: int,
    chains: int,
    tolerance: float | None,
    rng: np.random.Generator,
    progressbar: bool,
    method: str,
) -> DagDraws:
    if method == "exact":
        if is_always_acyclic(table):
            rows = draw_independent_rows(table, chains * draws, rng)
        else:
            rows = draw_exact_rows(table, chains * draws, rng, progressbar=progressbar)
        rows = rows.reshape(chains, draws, -1)
        run: dict[str, object] = {
            "converged": True,
            "message": "The draws are exact and independent, so there is nothing to converge.",
        }
    else:
        active_count = max(chains, MIN_CHAINS)
        # The chains that are dropped must not count towards the precision of those retained.
        pooled_tolerance = tolerance and tolerance * (chains / active_count) ** 0.5
        rows, run = draw_mcmc_rows(
            table, draws, active_count, pooled_tolerance, rng, progressbar=progressbar
        )
    parents = table.parents.take(rows, axis=0)
    lp = (table.log_evidence + table.log_prior)[rows].sum(axis=-1)
    report = judge_convergence(
        parents,
        lp,
        tolerance=tolerance or MAX_MCSE,
        hint=_FEWER_GRAPHS_HINT if tolerance else MORE_DRAWS_HINT,
        retained_chains=chains,
    )
    return DagDraws(table.nodes, parents[:chains], lp[:chains], {"method": method} | report | run)


def check_sample_options(
    n: int, draws: int | None, chains: int, method: str = "auto"
) -> tuple[int | None, int]:
    """Validate the options for `n` nodes, and return `draws` and `chains` as ints."""
    check_names([method], METHODS, where="sample", kind="method")
    chains = check_count(chains, name="chains")
    draws = None if draws is None else check_count(draws, name="draws")
    if chains * (length := draws or _get_default_draws(n, chains)) * n > _MAX_DRAWN_SETS:
        raise InputError(
            f"{chains:,} chains of {length:,} draws on {n} nodes would not fit in memory: their "
            f"product may be at most {_MAX_DRAWN_SETS:,}. Ask for fewer draws or chains."
        )
    return draws, chains


def _get_default_draws(n: int, chains: int) -> int:
    return max(ceil(_DRAW_MARGIN * 0.25 / get_target_mcse(n) ** 2 / chains), _MIN_DEFAULT_DRAWS)
