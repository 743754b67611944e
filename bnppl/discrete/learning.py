"""Probability tables from data: by counting, or by EM where values are missing or hidden.

References
----------
Lauritzen (1995), The EM algorithm for graphical association models with missing data,
Comput. Stat. Data Anal. 19.
"""

import warnings
from collections.abc import Mapping, Sequence
from math import prod
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import xlogy

from bnppl.data.columns import Level
from bnppl.data.frames import to_pandas
from bnppl.discrete.batch_inference import build_batch_plan, run_e_step
from bnppl.discrete.elimination_order import check_table_size
from bnppl.discrete.encoding import (
    encode_column,
    get_codes,
    get_named_columns,
    parse_discrete_column,
)
from bnppl.discrete.factors import Scope, build_factors
from bnppl.discrete.network import Network
from bnppl.discrete.validation import validate_levels
from bnppl.graphs.constraints import get_dag_parents
from bnppl.graphs.formula import Edges
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names
lazy from bnppl.scores.conjugate import BDeu

type Prior = float | BDeu | Mapping[str, Any] | None

_TOLERANCE_PER_ROW = 1e-8
_START_COUNT = 8
_STEPS_PER_START = 30


def fit(
    data: pd.DataFrame,
    dag: Edges,
    *,
    prior: Prior = None,
    estimate: str = "mean",
    levels: Mapping[str, Sequence[Level]] | None = None,
    hidden: Mapping[str, int | Sequence[Level]] | None = None,
    max_steps: int = 2000,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Network:
    """Estimate the probability tables of a DAG.

    Missing values and hidden nodes are handled by EM, which assumes they are missing at random.

    Parameters
    ----------
    data : DataFrame
    dag : DiGraph, list of (parent, child), or formula
        The nodes are those of a DiGraph, and otherwise all columns.
    prior : float, BDeu or mapping, optional
        Dirichlet parameters: one for every cell, a total for each table, or by node a number, an
        array, or ``{level: number}``. The default is maximum likelihood.
    estimate : {"mean", "mode"}
        The posterior mean or mode. The mean is the predictive probability of the next row.
    levels : mapping, optional
        A column's levels, in order, if the data may lack some.
    hidden : mapping, optional
        For each node that has no column, its levels or their number.
    max_steps : int
        The maximum number of EM iterations.
    random_seed, progressbar : optional

    Examples
    --------
    >>> data = pd.DataFrame({"conserved": ["high"] * 75 + ["low"] * 25})
    >>> fit(data, []).tables["conserved"].tolist()
    [0.25, 0.75]
    >>> fit(data, [], prior=50).tables["conserved"].tolist()
    [0.375, 0.625]
    """
    data = to_pandas(data)
    check_names([estimate], ["mean", "mode"], where="estimate", kind="estimate")
    check_count(max_steps, name="max_steps")
    all_levels, codes = _encode_data(data, dag, levels or {}, hidden or {})
    return fit_codes(
        codes,
        all_levels,
        dag,
        prior=prior,
        use_mode=estimate == "mode",
        max_steps=max_steps,
        random_seed=random_seed,
        progressbar=progressbar,
    )


def fit_codes(
    codes: Ints,
    levels: Mapping[str, Sequence[Level]],
    dag: Edges,
    *,
    prior: Prior,
    use_mode: bool = False,
    max_steps: int = 2000,
    random_seed: Seed = 0,
    progressbar: bool = False,
) -> Network:
    """Fit tables to `codes` with dims (node, row), in which a missing value is -1."""
    nodes = list(levels)
    cardinalities = [len(indices) for indices in levels.values()]
    scopes = [(*indices, node) for node, indices in enumerate(get_dag_parents(dag, nodes))]
    for node, scope in zip(nodes, scopes, strict=True):
        check_table_size(
            prod(cardinalities[i] for i in scope), f"Reduce the parents or levels of {node!r}."
        )
    if isinstance(prior, Mapping):
        check_names(prior, levels, where="prior", kind="node")
    counts = [count_cells(codes, scope, cardinalities) for scope in scopes]
    pseudocounts = [
        _compute_pseudocounts(prior, node, levels[node], table.shape, use_mode)
        for node, table in zip(nodes, counts, strict=True)
    ]
    trace: list[float] = []
    if (codes < 0).any():
        initial_counts = _initialize_counts(codes, scopes, counts, create_rng(random_seed))
        counts, trace = _run_em(scopes, codes, initial_counts, pseudocounts, max_steps, progressbar)
    parents = {nodes[scope[-1]]: [nodes[i] for i in scope[:-1]] for scope in scopes}
    tables = dict(zip(nodes, _normalize_counts(counts, pseudocounts), strict=True))
    return Network(levels, parents, tables, trace)


def count_cells(codes: Ints, scope: Scope, cardinalities: Sequence[int]) -> Floats:
    """Cross-tabulate the rows in which every node of `scope` is observed."""
    shape, scope_codes = [cardinalities[node] for node in scope], codes[list(scope)]
    cells = np.ravel_multi_index(tuple(scope_codes[:, (scope_codes >= 0).all(axis=0)]), shape)
    return np.bincount(cells, minlength=prod(shape)).reshape(shape).astype(np.float64)


def _encode_data(
    data: pd.DataFrame,
    dag: Edges,
    declared_levels: Mapping[str, Sequence[Level]],
    hidden: Mapping[str, int | Sequence[Level]],
) -> tuple[dict[str, tuple[Level, ...]], Ints]:
    columns = get_named_columns(data)
    if isinstance(dag, nx.DiGraph) and len(dag):
        check_names(dag, columns | dict(hidden), where="the DAG (or pass hidden=)", kind="column")
        columns = {name: series for name, series in columns.items() if name in dag}
    check_names(declared_levels, columns, where="levels", kind="node")
    levels, codes = {}, []
    for name, series in columns.items():
        if name in hidden:
            if series.notna().any():
                raise InputError(
                    f"Hidden node {name!r} has values in the data. Use levels= for it."
                )
        elif name in declared_levels:
            levels[name] = validate_levels(name, declared_levels[name])
            codes.append(encode_column(name, series, levels[name]))
        else:
            column = parse_discrete_column(name, series)
            levels[name] = column.levels
            codes.append(get_codes(column))
    for name, level_spec in hidden.items():
        hidden_levels = (
            level_spec
            if isinstance(level_spec, Sequence)
            else range(check_count(level_spec, name=f"hidden[{name!r}]"))
        )
        levels[name] = validate_levels(name, hidden_levels)
        codes.append(np.full(len(data), -1))
    return levels, np.array(codes)


def _compute_pseudocounts(
    prior: Prior, node: str, levels: Sequence[Level], shape: tuple[int, ...], use_mode: bool
) -> Floats:
    """Return the Dirichlet pseudocounts for the posterior mean, or the mode if `use_mode`."""
    node_prior = prior.get(node) if isinstance(prior, Mapping) else prior
    if node_prior is None:
        return np.zeros(shape)
    if isinstance(node_prior, Mapping) and set(node_prior) == set(levels):
        node_prior = [node_prior[level] for level in levels]
    elif not isinstance(node_prior, Real) and isinstance(node_prior, BDeu):
        node_prior = node_prior.iss / prod(shape)
    try:
        parameters = np.broadcast_to(np.asarray(node_prior, dtype=np.float64), shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The prior of {node!r} is {node_prior!r}. Pass a number, bn.BDeu(iss), a number for "
            f"each level of {list(levels)}, or an array of shape {shape}."
        ) from error
    if not (np.isfinite(parameters) & (parameters >= use_mode)).all():
        raise InputError(
            f"The prior of {node!r} contains {parameters.min():g}. Pass non-negative numbers, and "
            "at least 1 for estimate='mode'."
        )
    return parameters - use_mode


def _normalize_counts(
    counts: Sequence[Floats], pseudocounts: Sequence[Floats | float]
) -> list[Floats]:
    """Normalise the tables. A row with a total count of 0 becomes uniform."""
    tables = []
    for table, pseudocount in zip(counts, pseudocounts, strict=True):
        total = table + pseudocount
        total += ~total.any(axis=-1, keepdims=True)
        tables.append(total / total.sum(axis=-1, keepdims=True))
    return tables


def _initialize_counts(
    codes: Ints, scopes: Sequence[Scope], counts: Sequence[Floats], rng: np.random.Generator
) -> list[list[Floats]]:
    """Return smoothed observed counts, or random counts for tables that involve a hidden node."""
    is_hidden = (codes < 0).all(axis=1)
    return [
        [
            rng.gamma(2, size=table.shape) if is_hidden[list(scope)].any() else table + 0.5
            for scope, table in zip(scopes, counts, strict=True)
        ]
        for _ in range(_START_COUNT if is_hidden.any() else 1)
    ]


def _run_em(
    scopes: Sequence[Scope],
    codes: Ints,
    initial_counts: list[list[Floats]],
    pseudocounts: Sequence[Floats],
    max_steps: int,
    progressbar: bool,
) -> tuple[list[Floats], list[float]]:
    """Run a few EM iterations from each start, and continue the best run to convergence."""
    unique_rows, frequencies = np.unique(codes, axis=1, return_counts=True)
    weights = frequencies.astype(np.float64)
    plan = build_batch_plan(build_factors(scopes, initial_counts[0]), unique_rows)
    tolerance = _TOLERANCE_PER_ROW * codes.shape[1]

    def has_converged(trace: list[float]) -> bool:
        return len(trace) > 1 and trace[-1] - trace[-2] < tolerance

    def iterate_em(
        counts: list[Floats], trace: list[float], step_limit: int
    ) -> tuple[list[Floats], list[float]]:
        while len(trace) < step_limit and not has_converged(trace):
            tables = _normalize_counts(counts, pseudocounts)
            factors = build_factors(scopes, tables)
            log_likelihood, expected_counts = run_e_step(factors, plan, unique_rows, weights)
            counts = [factors.get_table(node, expected_counts) for node in range(len(scopes))]
            log_prior = sum(xlogy(*pair).sum() for pair in zip(pseudocounts, tables, strict=True))
            trace.append(log_likelihood + float(log_prior))
            bar.update()
        return counts, trace

    with create_progress_bar("EM", None, show=progressbar) as bar:
        short_runs = (
            iterate_em(start, [], min(_STEPS_PER_START, max_steps)) for start in initial_counts
        )
        counts, trace = iterate_em(*max(short_runs, key=lambda run: run[1][-1]), max_steps)
    if not has_converged(trace):
        warnings.warn(
            f"EM did not converge in {max_steps} steps. Increase max_steps.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return counts, trace
