"""The total causal effect of a hard intervention on the mean of an outcome."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bnppl.model import Model
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.encoding import encode_scalar
from bnppl.nodes.registry import get_node_model
from bnppl.posterior.ancestral_sampling import find_ancestral_set, sort_topologically
from bnppl.posterior.g_computation import has_ratio_measures
from bnppl.posterior.monte_carlo_error import DrawSubset, estimate_arm_means
from bnppl.posterior.result_readers import get_node_index, is_fit, read_dags, read_fit
from bnppl.results.metadata import attach_metadata
from bnppl.results.posterior_variables import SAMPLE_DIMS
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.parallel import map_parallel
from bnppl.utils.random import create_rng, resolve_seed
from bnppl.utils.typing import Floats, Ints, ParentSets, Seed
from bnppl.utils.validation import check_count

_DAG_DRAWS = 1000
_ERROR_WARNING_THRESHOLD = 0.35  # Monte Carlo error relative to the posterior dispersion


def causal_effect(
    fit_or_idata: xr.DataTree,
    treatment: str,
    outcome: str,
    values: Sequence[Any] | None = None,
    *,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Estimate the total effect of an intervention on one node on the mean of another.

    The mean is marginal over the other nodes, the data's covariates and new groups' random effects.

    Parameters
    ----------
    fit_or_idata : InferenceData
        From `bn.fit`, or DAG draws over which to average.
    treatment, outcome : str
    values : pair, optional
        The treatment's reference value and its new value. By default, a categorical treatment's
        first level and each other level, or a numeric treatment's median and the median plus 1.
    draws : int, optional
        By default, all draws of a fit, or 1,000 DAGs.

    Returns
    -------
    InferenceData
        `posterior` holds `difference`, the `mean` under each value, and `no_path`, which is 1
        where the DAG has no directed path to the outcome. Unless the outcome can be negative, it
        holds the marginal risk `ratio` and the population's `attributable_fraction` too.
        `attrs["no_path_probability"]` counts all DAGs.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example(), group="farm")
    >>> fitted = bn.fit(model, bn.example_dag(), "laplace", random_seed=1)
    >>> effect = bn.causal_effect(fitted, "pneumonia", "cough", random_seed=1)
    >>> round(float(effect["posterior"]["difference"].mean()), 1)
    0.5
    """
    rng = create_rng(seed := resolve_seed(random_seed))
    draws = None if draws is None else check_count(draws, name="draws")
    fitted = read_fit(fit_or_idata) if is_fit(fit_or_idata) else None
    model, datasets = read_dags(fit_or_idata, rng) if fitted is None else (fitted.model, [])
    treatment_index = get_node_index(model, treatment, where="treatment")
    outcome_index = get_node_index(model, outcome, where="outcome")
    if treatment_index == outcome_index:
        raise InputError(f"{outcome!r} is both treatment and outcome. Pass two different nodes.")
    treatment_values = _resolve_treatment_values(model, treatment_index, values)
    if fitted is None:
        subsets = _build_draw_subsets(datasets, outcome_index, draws or _DAG_DRAWS, rng)
        sample_coords = {"chain": np.arange(1), "draw": np.arange(draws or _DAG_DRAWS)}
        no_path = _compute_no_path_probability(
            np.concatenate([dags for _, dags in datasets]), treatment_index, outcome_index
        )
    else:
        chain_count, chain_length = map(len, fitted.sample_coords.values())
        retained_draws = np.arange(
            retained_count := min(chain_length, -(-(draws or fitted.draw_count) // chain_count))
        )
        retained_draws = retained_draws * chain_length // retained_count
        draw_indices = (np.arange(chain_count)[:, None] * chain_length + retained_draws).ravel()
        ancestors = find_ancestral_set(
            {node.child: node.parents for node in fitted.nodes}, [outcome_index]
        )
        nodes = [node[draw_indices] for node in fitted.nodes if node.child in ancestors]
        subsets = [DrawSubset(sort_topologically(nodes), np.arange(len(draw_indices)))]
        sample_coords = fitted.sample_coords | {
            "draw": fitted.sample_coords["draw"][retained_draws]
        }
        no_path = float(treatment_index not in ancestors)

    means, relative_error = estimate_arm_means(
        model, subsets, treatment_index, treatment_values, rng, progressbar
    )
    if overflow_count := np.count_nonzero(~np.isfinite(means).all(axis=(1, 2))):
        message = f"The mean of {outcome!r} overflowed in {overflow_count} of {len(means)} draws."
        warnings.warn(f"{message} Take log1p of counts, or narrow the priors.", RuntimeWarning, 2)
    if relative_error > _ERROR_WARNING_THRESHOLD:
        widening = np.hypot(1, relative_error) - 1
        message = f"Monte Carlo error widens this interval by about {widening:.0%}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    no_path_mask = np.empty(len(means), np.int8)
    for subset in subsets:
        no_path_mask[subset.draw_indices] = all(
            node.child != treatment_index for node in subset.nodes
        )
    posterior = _build_posterior(
        model, treatment_index, outcome_index, treatment_values, means, no_path_mask, sample_coords
    )
    tree = xr.DataTree.from_dict({"posterior": posterior})
    tree.attrs |= {"no_path_probability": no_path, "noise": relative_error}
    run = {"treatment": treatment, "outcome": outcome, "values": posterior["value"].values}
    return attach_metadata(tree, None, kind="causal_effect", run=run, random_seed=seed)


def _resolve_treatment_values(
    model: Model, treatment_index: int, values: Sequence[Any] | None
) -> list[float]:
    """Return the encoded treatment values, of which the first is the reference."""
    variable = model.design.model_data.variables[treatment_index]
    if values is None:
        if variable.column.levels:
            return [float(level) for level in range(len(variable.column.levels))]
        median = float(np.nanquantile(variable.column.values, 0.5, method="lower"))
        if not variable.family.support.contains(np.array([median + 1]))[0] or median + 1 == median:
            raise InputError(f"{variable.name!r} cannot increase by 1. Pass values=(from, to).")
        return [median, median + 1]
    if not isinstance(values, list | tuple | np.ndarray) or len(values) != 2:
        raise InputError(f"values is {values!r}. Pass two values of {variable.name!r}: from, to.")
    original = model.data[variable.name]
    encoded = [encode_scalar(variable, value, original, where="values") for value in values]
    if encoded[0] == encoded[1]:
        raise InputError(f"values contains {values[0]!r} twice. Pass two different values.")
    return encoded


def _build_draw_subsets(
    datasets: Sequence[tuple[Design, ParentSets]],
    outcome_index: int,
    draw_count: int,
    rng: np.random.Generator,
) -> list[DrawSubset]:
    """Select evenly spaced DAGs, and fit each regression once for all DAGs that contain it."""
    dags = [(design, dag) for design, stack in datasets for dag in stack]
    draws_by_subgraph: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for draw_index in range(draw_count):
        design, dag = dags[(2 * draw_index + 1) * len(dags) // (2 * draw_count)]
        parents = {child: tuple(p for p in row if p >= 0) for child, row in enumerate(dag.tolist())}
        ancestors = sorted(find_ancestral_set(parents, [outcome_index]))
        draws_by_subgraph[tuple((design, child, parents[child]) for child in ancestors)].append(
            draw_index
        )
    draw_counts: dict[tuple[Design, int, tuple[int, ...]], int] = defaultdict(int)
    for keys, draw_indices in draws_by_subgraph.items():
        for key in keys:
            draw_counts[key] += len(draw_indices)

    def fit_node(task: tuple[Any, np.random.Generator]) -> NodeDraws:
        (design, child, parents), task_rng = task
        size = draw_counts[task[0]]
        return get_node_model(design, child).draw_parameters(
            parents, size, task_rng, skip_random_effects=True
        )

    tasks = zip(draw_counts, rng.spawn(len(draw_counts)), strict=True)
    unused_draws = dict(zip(draw_counts, map_parallel(fit_node, tasks), strict=True))
    subsets = []
    for keys, draw_indices in draws_by_subgraph.items():
        nodes = sort_topologically([unused_draws[key][: len(draw_indices)] for key in keys])
        subsets.append(DrawSubset(nodes, np.array(draw_indices)))
        unused_draws |= {key: unused_draws[key][len(draw_indices) :] for key in keys}
    return subsets


def _compute_no_path_probability(
    dags: ParentSets, treatment_index: int, outcome_index: int
) -> float:
    # The padding index -1 refers to the last column, which is never reached.
    reached = np.zeros((len(dags), dags.shape[1] + 1), dtype=bool)
    reached[:, treatment_index] = True
    while True:
        frontier = reached[np.arange(len(dags))[:, None, None], dags].any(axis=2) & ~reached[:, :-1]
        if not frontier.any():
            return float(1 - reached[:, outcome_index].mean())
        reached[:, :-1] |= frontier


def _build_posterior(
    model: Model,
    treatment_index: int,
    outcome_index: int,
    treatment_values: Sequence[float],
    means: Floats,
    no_path_mask: np.ndarray,
    sample_coords: dict[str, Ints],
) -> xr.Dataset:
    treatment, outcome = (
        model.design.model_data.variables[node] for node in (treatment_index, outcome_index)
    )
    labels = treatment.column.levels
    names = (
        [str(labels[int(value)]) for value in treatment_values]
        if labels
        else list(treatment_values)
    )
    shape = tuple(map(len, sample_coords.values()))
    arms = xr.DataArray(
        means.reshape(*shape, *means.shape[1:]), sample_coords, (*SAMPLE_DIMS, "value", "level")
    )
    # Levels go first: az.summary mislabels rows unless variables agree on the order of dims.
    arms = arms.transpose(*SAMPLE_DIMS, "level", "value")
    if means.shape[2] > 1:
        arms["level"] = [str(level) for level in outcome.column.levels]
    else:
        arms = arms.squeeze("level")
    reference, untreated = arms.isel(value=0), arms.isel(value=-1)
    treated = arms.isel(value=slice(1, -1)).rename(value="treated")
    treated = (
        treated.assign_coords(treated=names[1:]) if len(names) > 2 else treated.squeeze("treated")
    )
    data_vars = {"difference": treated - reference}
    if has_ratio_measures(outcome):
        data_vars |= {
            "ratio": treated / reference,
            "attributable_fraction": 1 - reference / untreated,
        }
    data_vars["mean"] = arms.isel(value=slice(-1)).assign_coords(value=names)
    return xr.Dataset({**data_vars, "no_path": (SAMPLE_DIMS, no_path_mask.reshape(shape))})
