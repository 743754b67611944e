"""Predict one node from any subset of the others, ancestors or descendants."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bnppl.data.frames import to_pandas
from bnppl.model import Model
from bnppl.model.auxiliary_columns import list_auxiliary_columns
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.encoding import decode_values
from bnppl.posterior.ancestral_sampling import (
    CELLS_PER_BATCH,
    NEW_GROUP,
    count_states,
    find_ancestral_set,
    select_enumerated_nodes,
    sort_topologically,
)
from bnppl.posterior.likelihood_weighting import run_likelihood_weighting
from bnppl.posterior.new_data import NewRows, read_rows
from bnppl.posterior.result_readers import get_node_index, read_fit
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.intervals import compute_interval_quantiles
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Bools, Floats, Ints, Seed
from bnppl.utils.validation import check_count

_DIRECT_POINTS, _POINT_SCHEDULE = 16, (128, 512, 2048, 8192)
_MIN_ESS, _WARNING_ESS = 48, 10
_DRAWS_PER_BATCH = 25
_MAX_QUANTILE_SAMPLES = 8192


@dataclass(frozen=True, slots=True, eq=False)
class QueryPlan:
    """The nodes to simulate and the variables to read, for rows with one missingness pattern."""

    nodes: list[NodeDraws]
    inputs: list[int]
    enumerated: list[int]
    point_counts: Sequence[int]  # tried in order until the effective sample size suffices


def predict(
    fit: xr.DataTree,
    data: pd.DataFrame | None,
    target: str,
    *,
    new_groups: bool = False,
    interval: float = 0.95,
    draws: int = 400,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Predict a node from the other values in each row: its ancestors, descendants or both.

    Parameters
    ----------
    fit : InferenceData
        From `bn.fit`.
    data : DataFrame or None
        Any node may be absent or have missing values. The target's column is ignored. With None,
        the fitted table.
    target : str
    new_groups : bool
        Treat every group as new. Otherwise fitted groups keep their random effects, and only other
        groups, and rows without a group, are averaged over the random-effect distribution.
    interval : float
    draws : int
        The maximum number of parameter draws to use.

    Returns
    -------
    DataFrame
        With the index of `data`: the `mean`, which for two levels is the event probability, and
        its `lower` and `upper` limits. More levels have these three each, as in `mean[level]`.
        A categorical target adds the most probable level as `prediction`. A numeric target adds
        `value_lower` and `value_upper`, the prediction interval for the row's value.

    Examples
    --------
    >>> import bnppl as bn
    >>> fitted = bn.fit(bn.Model(bn.example(), group="farm"), bn.example_dag(), "laplace")
    >>> pigs = pd.DataFrame({"cough": ["yes", "no"], "haptoglobin": [3.0, 0.5]})
    >>> bn.predict(fitted, pigs, "pneumonia")["prediction"].tolist()
    ['yes', 'no']
    """
    data = to_pandas(data)
    fitted, rng = read_fit(fit), create_rng(random_seed)
    model, quantile_levels = fitted.model, compute_interval_quantiles(interval)[1:]
    node = get_node_index(model, target, where="target")
    if new_groups and not model.design.model_data.groupings:
        raise InputError("new_groups requires a model with group. Omit new_groups.")
    data = model.data if data is None else data
    new_rows = read_rows(model, data, node, new_groups=new_groups)
    draw_indices = rng.permutation(fitted.draw_count)[: check_count(draws, name="draws")]
    nodes = sort_topologically([node_draws[draw_indices] for node_draws in fitted.nodes])

    model_data = new_rows.design.model_data
    is_observed = ~np.isnan(
        [variable.column.values for variable in model_data.variables[: model_data.node_count]]
    )
    is_new = [group_indices == NEW_GROUP for group_indices in new_rows.group_indices]
    patterns, pattern_indices = np.unique(
        np.vstack([is_observed, new_rows.is_intervened, *is_new]), axis=1, return_inverse=True
    )
    tasks, representative = [], np.empty(len(data), np.int64)
    for pattern_index, pattern in enumerate(patterns.T):
        plan = _build_query_plan(
            new_rows, nodes, node, *np.split(pattern, [len(is_observed), 2 * len(is_observed)])
        )
        row_indices = np.flatnonzero(pattern_indices == pattern_index)
        _, unique_rows, inverse = np.unique(
            _collect_inputs(model, new_rows, plan, row_indices),
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        representative[row_indices] = row_indices[unique_rows][inverse]
        cell_count = (
            _DRAWS_PER_BATCH * count_states(model_data, plan.enumerated) * plan.point_counts[0]
        )
        batch_size = max(CELLS_PER_BATCH // cell_count, 1)
        tasks += [
            (plan, row_indices[unique_rows[start : start + batch_size]])
            for start in range(0, len(unique_rows), batch_size)
        ]

    def run_task(task: tuple[tuple[QueryPlan, Ints], np.random.Generator]) -> Floats:
        return _predict_rows(new_rows, node, *task[0], quantile_levels, task[1])

    results = []
    with create_progress_bar("Predicting", len(tasks), show=progressbar) as bar:
        for result in map_parallel(run_task, zip(tasks, rng.spawn(len(tasks)), strict=True)):
            results.append(result)
            bar.update()
    table = np.empty((len(data), results[0].shape[1]))
    table[np.concatenate([row_indices for _, row_indices in tasks])] = np.vstack(results)
    table, ess = table[representative, :-1], table[representative, -1]
    if (low_ess := ~(ess >= _WARNING_ESS)).any():
        message = (
            f"The values of {low_ess.sum()} rows, such as {data.index[low_ess.argmax()]!r}, are so "
            "unlikely under the model that their predictions are imprecise. Check them for errors."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return _build_prediction_table(model, node, table).set_axis(data.index)


def _build_query_plan(
    new_rows: NewRows,
    nodes: Sequence[NodeDraws],
    target: int,
    is_observed: Bools,
    is_intervened: Bools,
    is_new: Bools,
) -> QueryPlan:
    """Select the nodes connected to `target` through unobserved nodes. Other factors cancel."""
    model_data = new_rows.design.model_data
    parents = {node.child: () if is_intervened[node.child] else node.parents for node in nodes}
    ancestors = find_ancestral_set(parents, [target, *np.flatnonzero(is_observed).tolist()])
    unobserved, stack, required = {target}, [target], set()
    while stack:
        current = stack.pop()
        for child in (c for c in ancestors if current in (c, *parents[c])):
            required.add(child)
            unvisited = {v for v in (child, *parents[child]) if not is_observed[v]} - unobserved
            unobserved |= unvisited
            stack += unvisited
    is_last = all(target not in parents[child] for child in required)
    retained = [node for node in nodes if node.child in required]
    retained.sort(key=lambda node: is_last and node.child == target)
    inputs = {
        *(n.child, *n.parents, *model_data.variables[n.child].covariates) for n in retained
    } - unobserved
    latent = [node.child for node in retained if node.child in unobserved - {target}]
    is_stochastic = any(
        is_new[g] for node in retained for g in model_data.variables[node.child].grouping_indices
    )
    enumerated, is_stochastic = select_enumerated_nodes(
        model_data, latent if is_last else [*latent, target], is_stochastic=is_stochastic
    )
    point_count = 1 if model_data.variables[target].column.levels else _DIRECT_POINTS
    return QueryPlan(
        retained, sorted(inputs), enumerated, _POINT_SCHEDULE if is_stochastic else (point_count,)
    )


def _collect_inputs(model: Model, new_rows: NewRows, plan: QueryPlan, row_indices: Ints) -> Floats:
    """Return the values that determine the predictions of `row_indices`, with dims (row, input)."""
    variables, arguments = new_rows.design.model_data.variables, model.spec.arguments
    inputs = [(variables[index].name, variables[index].column.values) for index in plan.inputs]
    for node_name, name, kind in list_auxiliary_columns(arguments):
        index = model.nodes.index(node_name)
        is_simulated = any(node.child == index for node in plan.nodes)
        if is_simulated or (kind.is_denominator and index in plan.inputs):
            inputs.append((name, getattr(variables[index], kind.field_name)))
    for name, values in inputs:
        if missing_count := np.count_nonzero(np.isnan(values[row_indices])):
            raise InputError(
                f"The prediction needs {name!r}, which is not a node and cannot be marginalized, "
                f"but it is missing in {missing_count} rows. Supply its values."
            )
    columns = [
        np.zeros(new_rows.design.model_data.row_count),
        *(values for _, values in inputs),
        *new_rows.group_indices,
    ]
    return np.column_stack([column[row_indices] for column in columns])


def _predict_rows(
    new_rows: NewRows,
    target: int,
    plan: QueryPlan,
    row_indices: Ints,
    quantile_levels: Floats,
    rng: np.random.Generator,
    attempt: int = 0,
) -> Floats:
    """Return for each row the means, their limits, any prediction limits, and the ESS."""
    model_data, point_count = new_rows.design.model_data, plan.point_counts[attempt]
    draw_count, particle_count = (
        len(plan.nodes[0].auxiliary_parameters),
        point_count * count_states(model_data, plan.enumerated),
    )
    batch_size = min(
        max(CELLS_PER_BATCH // (len(row_indices) * particle_count), 1), _DRAWS_PER_BATCH
    )
    stride = max(draw_count * point_count // _MAX_QUANTILE_SAMPLES, 1)
    means, ess, quantile_samples = [], [], []
    for start in range(0, draw_count, batch_size):
        nodes = [node[start : start + batch_size] for node in plan.nodes]
        seed = int(rng.integers(2**62))
        run = run_likelihood_weighting(
            new_rows, row_indices, nodes, target, plan.inputs, plan.enumerated, point_count, seed
        )
        means.append(run.means)
        ess.append(1 / np.square(run.weights.sum(axis=1)).sum(axis=2))
        if run.samples is not None:
            quantile_samples.append(
                np.stack([run.samples, run.weights])[:, -start % stride :: stride]
            )
        if not start and attempt + 1 < len(plan.point_counts):
            low_ess = ~(ess[0].mean(axis=0) >= _MIN_ESS)
            if low_ess.any():
                parts = [(np.flatnonzero(~low_ess), attempt)] * (not low_ess.all())
                parts += [(np.array([row]), attempt + 1) for row in np.flatnonzero(low_ess)]
                results = [
                    _predict_rows(new_rows, target, plan, row_indices[p], quantile_levels, rng, a)
                    for p, a in parts
                ]
                return np.vstack(results)[np.concatenate([p for p, _ in parts]).argsort()]
    with np.errstate(invalid="ignore"):
        by_draw = np.concatenate(means)
        columns = [by_draw.mean(axis=0), *np.quantile(by_draw, quantile_levels, axis=0)]
    if quantile_samples:
        samples, weights = np.concatenate(quantile_samples, axis=1)
        weights = np.nan_to_num(weights, nan=1.0)
        limits = np.quantile(
            samples, quantile_levels, axis=(0, 1, 3), weights=weights, method="inverted_cdf"
        )
        columns.append(limits.T)
    # If no node is sampled, the result is exact and its effective sample size is infinite.
    mean_ess = np.concatenate(ess).mean(axis=0) * (1 if len(plan.point_counts) > 1 else np.inf)
    return np.column_stack([*columns, mean_ess])


def _build_prediction_table(model: Model, target: int, table: Floats) -> pd.DataFrame:
    variable, names = model.design.model_data.variables[target], ["mean", "lower", "upper"]
    labels = variable.column.levels
    if not labels:
        return pd.DataFrame(
            np.maximum(table, variable.lower_bound), columns=[*names, "value_lower", "value_upper"]
        )
    mode: np.ndarray = table[:, 0] > 0.5
    if len(labels) > 2:
        names = [f"{name}[{label}]" for name in names for label in labels]
        mode = table[:, : len(labels)].argmax(axis=1)
    prediction = decode_values(variable, mode.astype(np.float64), model.data[variable.name])
    return pd.DataFrame(table, columns=names).assign(prediction=prediction)
