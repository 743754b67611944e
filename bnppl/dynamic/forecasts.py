"""Forecasts of each subject's series, by forward simulation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.data.columns import parse_labels
from bnppl.data.groups import Grouping
from bnppl.dynamic.lags import format_initial_name, format_lag_name
from bnppl.dynamic.model import Model
from bnppl.dynamic.summary_graph import read_panel_spec
from bnppl.dynamic.time_index import add_steps
from bnppl.imputation.storage import read_fit_imputations
from bnppl.model.auxiliary_columns import get_trial_counts
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.encoding import encode_scalar
from bnppl.nodes.model_data import Variable
from bnppl.nodes.registry import get_node_model
from bnppl.posterior.ancestral_sampling import (
    SimulationGroups,
    SimulationRows,
    Values,
    simulate_nodes,
    sort_topologically,
)
from bnppl.posterior.result_readers import is_fit, read_dags, read_fit
from bnppl.utils.errors import InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names, check_proportion

MAX_STEPS = 10_000
_BATCH_CELLS = 2**22
_AVERAGED_DAG_COUNT = 100


@dataclass(frozen=True, slots=True, eq=False)
class NetworkDraws:
    """Parameter draws of one DAG in topological order, and the imputed design they belong to."""

    design: Design
    nodes: list[NodeDraws]


def forecast(
    result: xr.DataTree,
    steps: int = 1,
    *,
    future: Mapping[str, Any] | None = None,
    interval: float = 0.95,
    draws: int = 2000,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Forecast each subject's series from its last row, with the subject's random effects.

    Parameters
    ----------
    result : xarray.DataTree
        Of a `dynamic.Model`: from `fit` for one DAG, or from `sample` to average over DAGs.
    steps : int
    future : dict, optional
        `{column: a value, or one for each step}`. It sets a node, as by an intervention, or a
        time-varying covariate. Offsets and trials stay as in the last row.
    interval : float
        The coverage probability of the prediction interval.
    draws : int
        Paths to simulate for each subject.

    Returns
    -------
    DataFrame
        Indexed by `(subject, step, node)`, without the first for a single series: the `time`, and
        the `mean`, `median`, `lower` and `upper` of the value. A binary node is 1 for its event,
        so that its mean is a probability. Other categorical nodes have a row per `node[level]`.

    Examples
    --------
    >>> import bnppl as bn
    >>> walk = np.random.default_rng(1).normal(size=200).cumsum()
    >>> model = Model(pd.DataFrame({"day": range(200), "x": walk}), time="day")
    >>> result = forecast(bn.fit(model, [("x[t-1]", "x")], "laplace"), 2)
    >>> result["time"].tolist(), (result["upper"] - result["lower"]).is_monotonic_increasing
    ([200, 201], True)
    """
    panel_spec = read_panel_spec(result)
    steps, draws = check_count(steps, name="steps"), check_count(draws, name="draws")
    if steps > MAX_STEPS or draws * len(panel_spec.lagged_nodes) > 16 * _BATCH_CELLS:
        raise InputError(
            f"A forecast takes up to {MAX_STEPS:,} steps, and draws times lagged nodes up to "
            f"{16 * _BATCH_CELLS:,}. Lower steps or draws."
        )
    check_proportion(interval, name="interval")
    rng = create_rng(random_seed)
    model, networks = _draw_networks(result, draws, rng)
    table = model.data
    subjects = table[panel_spec.subject] if panel_spec.subject else pd.Series(0, table.index)
    codes = parse_labels("subject", subjects).values
    last_rows = np.flatnonzero(np.diff(codes, append=-1))
    times = [
        add_steps(table[panel_spec.time].iloc[last_rows], panel_spec.step, n + 1)
        for n in range(steps)
    ]
    future_values = _encode_future_values(model, future or {}, steps, times)
    variables = {variable.name: variable for variable in model.spec.model_data.variables}
    quantile_levels = [0.5, (1 - interval) / 2, (1 + interval) / 2]
    batch_size = max(_BATCH_CELLS // (draws * len(model.nodes)), 1)
    blocks: dict[tuple[int, str], list[Floats]] = {}
    with create_progress_bar("Forecasting", len(last_rows) * steps, show=progressbar) as bar:
        for batch in map(list, batched(range(len(last_rows)), batch_size, strict=False)):
            batch_future = [
                {v: values[batch] for v, values in step_values.items()}
                for step_values in future_values
            ]
            paths = [
                _simulate_paths(model, network, last_rows[batch], batch_future, rng)
                for network in networks
            ]
            for step, parts in enumerate(zip(*paths, strict=True), start=1):
                for name in panel_spec.varying:
                    values = np.concatenate([part[name] for part in parts])
                    for label, numeric in _expand_indicators(variables[name], values):
                        # A path that has overflowed stays infinite.
                        numeric = np.where(np.isnan(numeric), np.inf, numeric)
                        quantiles = np.quantile(
                            numeric, quantile_levels, axis=0, method="inverted_cdf"
                        )
                        summary = np.column_stack([numeric.mean(axis=0), *quantiles])
                        blocks.setdefault((step, label), []).append(summary)
                bar.update(len(batch))
    labels = list(dict.fromkeys(label for _, label in blocks))
    index = pd.MultiIndex.from_product(
        [subjects.iloc[last_rows], range(1, steps + 1), labels],
        names=[panel_spec.subject, "step", "node"],
    )
    summaries = np.stack([np.concatenate(parts) for parts in blocks.values()], axis=1)
    forecasts = pd.DataFrame(summaries.reshape(-1, 4), index, ["mean", "median", "lower", "upper"])
    order = np.arange(steps * len(last_rows)).reshape(steps, -1).T.repeat(len(labels))
    forecasts.insert(0, "time", pd.concat(times).array.take(order))
    return forecasts if panel_spec.subject else forecasts.droplevel(0)


def _draw_networks(
    result: xr.DataTree, draws: int, rng: np.random.Generator
) -> tuple[Model, list[NetworkDraws]]:
    if not is_fit(result):
        return _draw_averaged_networks(result, draws, rng)
    fitted = read_fit(result)
    model = fitted.model
    assert isinstance(model, Model)
    nodes = sort_topologically(
        [n for n in fitted.nodes if model.nodes[n.child] in model.panel_spec.varying]
    )
    designs, draw_indices = read_fit_imputations(result, model), rng.permutation(fitted.draw_count)
    draw_indices = np.resize(draw_indices, draws)
    draws_by_design = [
        draw_indices[draw_indices % len(designs) == index] for index in range(len(designs))
    ]
    return model, [
        NetworkDraws(design, [node[rows] for node in nodes])
        for design, rows in zip(designs, draws_by_design, strict=True)
        if rows.size
    ]


def _draw_averaged_networks(
    result: xr.DataTree, draws: int, rng: np.random.Generator
) -> tuple[Model, list[NetworkDraws]]:
    model, groups = read_dags(result, rng)
    assert isinstance(model, Model)
    children = [model.nodes.index(name) for name in model.panel_spec.varying]
    dag_count = min(max(_AVERAGED_DAG_COUNT // len(groups), 1), draws)
    per_dag, networks = -(-draws // (dag_count * len(groups))), []
    for design, dags in groups:
        selected = dags[np.linspace(0, len(dags) - 1, dag_count).astype(int)]
        by_dag: list[list[NodeDraws]] = [[] for _ in selected]
        for child in children:
            sets, set_indices = np.unique(selected[:, child], axis=0, return_inverse=True)
            for index, parent_set in enumerate(sets):
                dag_indices, parents = (
                    np.flatnonzero(set_indices == index),
                    parent_set[parent_set >= 0].tolist(),
                )
                node = get_node_model(design, child).draw_parameters(
                    parents, per_dag * len(dag_indices), rng
                )
                for offset, dag_index in enumerate(dag_indices):
                    by_dag[dag_index].append(node[offset * per_dag : (offset + 1) * per_dag])
        networks += [NetworkDraws(design, sort_topologically(nodes)) for nodes in by_dag]
    return model, networks


def _encode_future_values(
    model: Model, future: Mapping[str, Any], steps: int, times: Sequence[pd.Series]
) -> list[Values]:
    """Return, for each step, the values that are known in advance, with one for each subject."""
    panel_spec, model_data, table = model.panel_spec, model.spec.model_data, model.data
    initial_columns = {
        format_initial_name(name, lag)
        for name in panel_spec.varying
        for lag in range(1, panel_spec.lag_count + 1)
    }
    covariates = [name for name in model.spec.arguments.adjust if name not in initial_columns]
    if not isinstance(future, Mapping):
        raise InputError(f"future is {future!r}. Pass a dict with columns as its keys.")
    check_names(
        future, [*panel_spec.varying, *covariates], where="future", kind="time-varying column"
    )
    future_values: list[Values] = [{} for _ in range(steps)]
    for index, variable in enumerate(model_data.variables):
        if (name := variable.name) in future:
            inputs = future[name]
            inputs = [inputs] * steps if pd.api.types.is_scalar(inputs) else list(inputs)
            if len(inputs) != steps:
                raise InputError(f"future[{name!r}] has {len(inputs)} values. Pass 1 or {steps}.")
            for step_values, value in zip(future_values, inputs, strict=True):
                encoded = encode_scalar(variable, value, table[name], where="future")
                step_values[index] = np.full(len(times[0]), encoded)
        elif name == panel_spec.time and not variable.column.levels:
            for step_values, time in zip(future_values, times, strict=True):
                step_values[index] = time.to_numpy(np.float64)
        elif name in covariates:
            subjects = (
                table[panel_spec.subject].to_numpy() if panel_spec.subject else np.zeros(len(table))
            )
            if (pd.Series(variable.column.values).groupby(subjects).nunique() > 1).any():
                raise InputError(
                    f"The covariate {name!r} changes over time. Pass its future values, as in "
                    f"future={{{name!r}: [...]}}."
                )
        elif index >= model_data.node_count + len(model.spec.arguments.adjust):
            # Soft-intervention indicators are 0 in the future.
            for step_values in future_values:
                step_values[index] = np.zeros(len(times[0]))
    return future_values


def _simulate_paths(
    model: Model,
    network: NetworkDraws,
    rows: Ints,
    future_values: Sequence[Values],
    rng: np.random.Generator,
) -> Iterator[dict[str, Floats]]:
    """Yield each step's values of the time-varying nodes, with dims (draw, subject)."""
    panel_spec, model_data = model.panel_spec, network.design.model_data
    index_by_name = {variable.name: index for index, variable in enumerate(model_data.variables)}
    simulation_rows = SimulationRows(
        rows, tuple(_select_groups(grouping, rows) for grouping in model_data.groupings)
    )
    values = {index: v.column.values[rows] for index, v in enumerate(model_data.variables)}
    for step_values in future_values:
        for name in panel_spec.varying:
            for lag in range(panel_spec.lag_count, 0, -1):
                newer, older = (index_by_name[format_lag_name(name, n)] for n in (lag - 1, lag))
                values[older] = _propagate_to_next_lag(
                    model_data.variables, values, newer, older, rows
                )
        for name in panel_spec.varying:
            del values[index_by_name[name]]
        values = simulate_nodes(
            network.design, network.nodes, simulation_rows, values | step_values, rng
        )
        shape = (len(network.nodes[0].coefficients), len(rows))
        yield {
            name: np.broadcast_to(values[index_by_name[name]], shape) for name in panel_spec.varying
        }


def _propagate_to_next_lag(
    variables: Sequence[Variable], values: Values, newer: int, older: int, rows: Ints
) -> Floats:
    """Return the values for the next lag. Successes are rescaled to that lag's number of trials."""
    older_trials, newer_trials = (get_trial_counts(variables[v], rows, 1) for v in (older, newer))
    return values[newer] * older_trials / newer_trials


def _select_groups(grouping: Grouping, rows: Ints) -> SimulationGroups:
    group_indices, first_rows, codes = np.unique(
        grouping.codes[rows], return_index=True, return_inverse=True
    )
    return SimulationGroups(codes, first_rows, group_indices)


def _expand_indicators(variable: Variable, values: Floats) -> list[tuple[str, Floats]]:
    if len(levels := variable.column.levels) <= 2:
        return [(variable.name, values)]
    return [
        (f"{variable.name}[{level}]", 1.0 * (values == code)) for code, level in enumerate(levels)
    ]
