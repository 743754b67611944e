"""Entry points for structure sampling and search."""

import logging
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr
lazy import pandas as pd

from bnppl.graphs.conversion import build_graph, list_edges
from bnppl.model import Model, check_model, to_screening_model
from bnppl.scores.cost import SAMPLING_BUDGET, SEARCH_BUDGET, TableBudget, is_table_affordable
from bnppl.scores.local import LocalScores
from bnppl.scores.table import ScoreTable
from bnppl.structure.draws import DagDraws
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.parallel import check_executor
from bnppl.utils.random import create_rng, resolve_seed
from bnppl.utils.typing import Seed
lazy from bnppl.imputation.sampling import sample_with_imputation
lazy from bnppl.imputation.storage import IMPUTATIONS_GROUP
lazy from bnppl.imputation.structural_em import run_structural_em
lazy from bnppl.inference.between_group import estimate_between_group
lazy from bnppl.inference.nuts_table import refine_table
lazy from bnppl.results.layout import build_result
lazy from bnppl.structure.on_demand import grow_table, sample_on_demand
lazy from bnppl.structure.parent_limits import find_limited_nodes
lazy from bnppl.structure.sampling import exact_arc_probabilities, sample_table
lazy from bnppl.structure.sampling.exact import check_exact_size
lazy from bnppl.structure.sampling.sample import check_sample_options
lazy from bnppl.structure.search import check_search_options, find_best_dag, should_build_table

_NUTS_COVERAGE = 0.99
_MAX_NAMED_NODES = 10
_LOG = logging.getLogger("bnppl")


def sample(
    model_or_table: Model | ScoreTable,
    draws: int | None = None,
    *,
    chains: int = 4,
    method: str = "auto",
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw DAGs from their posterior.

    Missing values are drawn along with the graph, assuming that they are missing at random.

    Parameters
    ----------
    model_or_table : Model or ScoreTable
    draws : int, optional
        Draws per chain. By default, as many as convergence requires, up to a maximum.
    chains : int
    method : {"auto", "mcmc", "exact"}
        "exact" returns independent draws, for small networks with no missing values. "auto"
        selects the faster method.
    executor : concurrent.futures.Executor, optional
        Runs the regressions of complete data, with the same result. For Dask, pass
        `client.get_executor()`.

    Returns
    -------
    InferenceData
        With `posterior["edge"]`, `posterior["n_edges"]` and `sample_stats["lp"]`. Draws of
        missing values are in `imputations`; `attrs["dropped_rows"]` counts what `missing="drop"`
        removed, and `int(attrs["random_seed"])` reproduces the run.

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged.

    Examples
    --------
    >>> import bnppl as bn
    >>> idata = bn.sample(bn.Model(bn.example()[["age", "pneumonia", "cough"]]), random_seed=1)
    >>> round(float(bn.edge_summary(idata)["link_probability"]["pneumonia", "cough"]), 2)
    1.0
    """
    model = _get_model(model_or_table)
    draws, chains = check_sample_options(len(model_or_table.nodes), draws, chains, method)
    check_executor(executor)
    if method == "exact":
        _check_exact(model_or_table)
    rng = create_rng(seed := resolve_seed(random_seed))
    report_dropped_rows(model, progressbar)

    if model is not None and model.holes:
        dags, imputed = sample_with_imputation(model, draws, chains, rng, progressbar=progressbar)
        return finalize_sampling(model, dags, {IMPUTATIONS_GROUP: imputed}, seed=seed)
    options: dict[str, Any] = {"chains": chains, "random_seed": rng, "progressbar": progressbar}

    def sample_dags(table: ScoreTable) -> DagDraws:
        return sample_table(table, draws, method=method, **options)

    if model is not None and model.spec.arguments.score.is_sampled:
        _, dags, groups = sample_with_refinement(model, sample_dags, _NUTS_COVERAGE, progressbar)
        return finalize_sampling(model, dags, groups, seed=seed)
    source = _get_scores(model_or_table, SAMPLING_BUDGET, progressbar, executor)
    if isinstance(source, ScoreTable):
        dags = sample_dags(source)
    else:
        dags = sample_on_demand(source, draws, method=method, **options)
    if model is not None:
        dags = _report_limited_nodes(model.local_scores, dags, progressbar)
    return finalize_sampling(model, dags, seed=seed)


def _report_limited_nodes(scores: LocalScores, dags: DagDraws, verbose: bool) -> DagDraws:
    """Add to the run's message the nodes for which `max_parents` binds, and log them."""
    if not (nodes := find_limited_nodes(scores, dags.parents[0])):
        return dags
    names = ", ".join(map(repr, nodes[:_MAX_NAMED_NODES]))
    if len(nodes) > _MAX_NAMED_NODES:
        names += f" and {len(nodes) - _MAX_NAMED_NODES} more nodes"
    note = f"max_parents excludes probable parents of {names}."
    if verbose:
        _LOG.warning(note)
    message = Message(t"{dags.run['message']} {note}")
    return replace(dags, run={**dags.run, "message": message})


def finalize_sampling(
    model: Model | None,
    dags: DagDraws,
    groups: Mapping[str, xr.Dataset] = frozendict(),
    *,
    seed: Seed = None,
) -> xr.DataTree:
    """Warn if the draws have not converged, and build the InferenceData."""
    if not dags.run["converged"]:
        warnings.warn(str(dags.run["message"]), ConvergenceWarning, stacklevel=3)
    between = estimate_between_group(model, dags, groups.get(IMPUTATIONS_GROUP)) if model else None
    result = build_result(dags, model, between_group=between, extra_groups=groups, random_seed=seed)
    result.attrs |= report_dropped_rows(model, verbose=False)
    return result


def sample_with_refinement(
    model: Model,
    resample: Callable[[ScoreTable], DagDraws],
    coverage: float,
    progressbar: bool,
    initial_draws: DagDraws | None = None,
) -> tuple[ScoreTable, DagDraws, dict[str, xr.Dataset]]:
    """Sample with NUTS scores. The Laplace table determines which parent sets are rescored."""
    evidence = model.sampled_evidence
    table = _get_table(to_screening_model(model), progressbar)
    table, dags, report = refine_table(
        table, initial_draws or resample(table), resample, evidence, coverage, progressbar
    )
    worst = report.iloc[0]
    message = Message(
        t"{dags.run['message']} NUTS scored {len(report)} parent sets. The largest Laplace "
        t"error was for {worst['node']} given {worst['parent_set'] or 'no parents'}: "
        t"{abs(worst['difference']):.2f} nats (standard error {worst['standard_error']:.2f})."
    )
    dags = replace(dags, run={**dags.run, "message": message})
    return table, dags, {"refinement": report.rename_axis("set").to_xarray()}


def search(
    model_or_table: Model | ScoreTable,
    *,
    method: str = "auto",
    time_limit: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> nx.DiGraph[str]:
    """Find the DAG with the highest evidence plus graph prior.

    Parameters
    ----------
    model_or_table : Model or ScoreTable
    method : {"auto", "exact", "hill_climb", "tabu", "anneal"}
    time_limit : float, optional
        Seconds after which the best DAG so far is returned.

    Returns
    -------
    DiGraph
        `dag.graph` holds `log_evidence`, `log_prior`, `optimal` (whether that is proved), and
        `gap`, an upper bound in nats on any improvement. With missing values the search uses
        structural EM: optimality is not proved, and `log_evidence` is the mean score of data sets
        imputed under the DAG.

    Examples
    --------
    >>> import bnppl as bn
    >>> bn.search(bn.Model(bn.example()[["age", "pneumonia", "cough"]])).graph["optimal"]
    True
    """
    model = _get_model(model_or_table)
    check_search_options(method, time_limit)
    rng = create_rng(0 if random_seed is None else random_seed)
    dropped_attrs = report_dropped_rows(model, progressbar)

    options: dict[str, Any] = {
        "method": method,
        "time_limit": time_limit,
        "progressbar": progressbar,
    }
    if model is not None and model.holes:
        best = run_structural_em(model.spec, rng, **options)
    elif model is not None and model.spec.arguments.score.is_sampled:
        sample_dags = partial(sample_table, random_seed=rng, progressbar=progressbar)
        table, _, _ = sample_with_refinement(model, sample_dags, _NUTS_COVERAGE, progressbar)
        best = replace(find_best_dag(table, random_seed=rng, **options), optimal=False, gap=np.inf)
    else:
        if model and time_limit and not should_build_table(model.local_scores, method, time_limit):
            source: ScoreTable | LocalScores = model.local_scores
        else:
            source = _get_scores(model_or_table, SAMPLING_BUDGET, progressbar)
        best = find_best_dag(source, random_seed=rng, **options)
    attributes = ("log_evidence", "log_prior", "optimal", "gap", "method")
    dag = build_graph(list_edges(best.parents), model_or_table.nodes)
    dag.graph |= {name: getattr(best, name) for name in attributes} | dropped_attrs
    if model is not None:
        names = {node: family.name for node, family in model.families.items()}
        nx.set_node_attributes(dag, names, "family")
    return dag


def exact_edge_probabilities(
    model_or_table: Model | ScoreTable, *, progressbar: bool = True
) -> pd.DataFrame:
    """Sum over all DAGs for the posterior probability of each edge, with parents in rows.

    If a model's full table would be slow, the sum is over the parent sets that carry posterior
    mass, as in `sample`. Pass `model.score_table()` to sum over all of them.
    """
    report_dropped_rows(_get_model(model_or_table), progressbar)
    _check_exact(model_or_table)
    table = _get_table(model_or_table, progressbar)
    return pd.DataFrame(
        exact_arc_probabilities(table, progressbar=progressbar),
        index=pd.Index(table.nodes, name="parent"),
        columns=pd.Index(table.nodes, name="child"),
    )


def _get_model(source: object) -> Model | None:
    """Return `source` if it is a `Model`, or None if it is a `ScoreTable`."""
    if not isinstance(source, ScoreTable):
        check_model(source, expected="a Model or a ScoreTable")
    return source if isinstance(source, Model) else None


def _check_exact(source: Model | ScoreTable) -> None:
    check_exact_size(len(source.nodes))
    for name, count in source.holes.items() if isinstance(source, Model) else ():
        raise InputError(
            t"Column {name!r} has {count} missing values, and an exact posterior needs one fixed "
            t"table of scores. Sample with {Option('method', 'auto')}, which imputes them, or drop "
            t"incomplete rows with {Option('missing', 'drop')}."
        )


def report_dropped_rows(model: Model | None, verbose: bool) -> dict[str, int]:
    """Return the dropped row count as result attributes, and log it if `verbose`."""
    if model is None or not (dropped_count := model.spec.dropped_row_count):
        return {}
    if verbose:
        row_count = dropped_count + len(model.data)
        _LOG.warning(f"Dropped {dropped_count:,} of {row_count:,} rows for missing values.")
    return {"dropped_rows": dropped_count}


def _get_scores(
    source: Model | ScoreTable,
    budget: TableBudget,
    progressbar: bool,
    executor: Executor | None = None,
) -> ScoreTable | LocalScores:
    """Return the full table if it fits `budget`, else on-demand scores."""
    if isinstance(source, ScoreTable):
        return source
    scores = source.distribute_scores(executor)
    if is_table_affordable(scores.constraints, scores.seconds_per_set, budget):
        return source.score_table(executor=executor, progressbar=progressbar)
    return scores


def _get_table(source: Model | ScoreTable, progressbar: bool) -> ScoreTable:
    """Return the full table if it is cheap, else that of the sets that carry posterior mass."""
    scores = _get_scores(source, SEARCH_BUDGET, progressbar)
    if isinstance(scores, ScoreTable):
        return scores
    return grow_table(scores, create_rng(0), progressbar=progressbar)
