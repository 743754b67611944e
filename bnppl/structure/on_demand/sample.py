"""Sampling from a table of only the parent sets with non-negligible posterior mass."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.draws import DagDraws
from bnppl.structure.on_demand.growth import (
    complete_pools,
    compute_spent_budget,
    count_exact_sets,
    estimate_unaccounted_mass,
    explore_posterior,
    is_refinement_exhausted,
)
from bnppl.structure.on_demand.masses import build_pilot
from bnppl.structure.sampling import sample_table
from bnppl.structure.sampling.sample import check_sample_options
from bnppl.utils.messages import Message
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Seed

# The maximum unaccounted mass, of one node's posterior and of one edge's, in a converged run.
_MAX_UNACCOUNTED = (1 / 3, 0.02)
_MAX_RUNS, _RETRY_BUDGET_RATIO = 3, 1.3
_CHECKED_DRAWS = 400


def sample_on_demand(
    scores: LocalScores,
    draws: int | None = None,
    *,
    chains: int = 4,
    method: str = "auto",
    random_seed: Seed = None,
    progressbar: bool = False,
) -> DagDraws:
    """Draw DAGs from their posterior without scoring every parent set.

    Each node's pool is extended from a search's, the most probable sets first, until the omitted
    posterior mass is small. The draws come from the table of the sets that were scored.

    Parameters
    ----------
    scores : LocalScores
    draws : int, optional
        For each chain. By default, as many as convergence requires.
    chains : int
    method : {"auto", "mcmc", "exact"}
    random_seed : optional
    progressbar : bool

    Returns
    -------
    DagDraws
        `run` also contains `parent_sets`, the number scored, and the maxima of two estimates of
        the unaccounted probability: `left_out_of_node` and `left_out_of_arc`.
    """
    draws, chains = check_sample_options(len(scores.constraints.nodes), draws, chains, method)
    rng = create_rng(random_seed)
    growth = explore_posterior(scores, rng, progressbar)
    for run_count in range(1, _MAX_RUNS + 1):
        table = growth.join_pools()
        dags = sample_table(
            table, draws, chains=chains, method=method, random_seed=rng, progressbar=progressbar
        )
        pooled = dags.parents.reshape(dags.lp.size, *dags.parents.shape[2:])
        checked = list(pooled[:: len(pooled) // _CHECKED_DRAWS + 1].copy())
        unaccounted = estimate_unaccounted_mass(growth, build_pilot(checked))
        is_exhausted = compute_spent_budget(growth) >= growth.budget or (
            growth.refinement and is_refinement_exhausted(growth)
        )
        if (unaccounted <= _MAX_UNACCOUNTED).all() or is_exhausted or run_count == _MAX_RUNS:
            break
        # The long chains have found a mode that the pilots missed.
        growth.visited, growth.budget = (
            growth.visited + checked,
            _RETRY_BUDGET_RATIO * growth.budget,
        )
        complete_pools(growth, progressbar)
    exact_count = count_exact_sets(growth) or len(table)
    return replace(dags, run=_build_report(dags.run, unaccounted, table, exact_count))


def _build_report(
    run: Mapping[str, object], unaccounted: Floats, table: ScoreTable, exact_count: int
) -> dict[str, object]:
    node_mass, edge_mass = unaccounted.max(axis=0).tolist()
    excess = (unaccounted / _MAX_UNACCOUNTED).max(axis=1)
    message: str = Message(
        t"{run['message']} Only the {exact_count:,} likeliest parent sets were scored exactly; "
        t"the rest would change an edge's probability by about {edge_mass:.3f} at most."
    )
    if incomplete_count := np.count_nonzero(excess > 1):
        message = (
            f"Not converged: the posterior is spread over more parent sets than the "
            f"{exact_count:,} that were scored, for {incomplete_count} of {len(excess)} nodes and "
            f"most of all for {table.nodes[excess.argmax()]!r}. Up to {edge_mass:.2f} of an edge's "
            "probability is unaccounted for. Set max_parents, or restrict edges with tiers or "
            "candidates. A uniform graph_prior spreads the posterior further than the default."
        )
    return {
        **run,
        "converged": bool(run["converged"]) and not incomplete_count,
        "message": message,
        "parent_sets": exact_count,
        "left_out_of_node": node_mass,
        "left_out_of_arc": edge_mass,
    }
