"""Sample the parameter posterior of one DAG."""

import math
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr
lazy import arviz_stats.base as arviz_arrays

from bnppl.graphs.constraints import get_dag_parents
from bnppl.graphs.formula import Edges
from bnppl.imputation.storage import (
    IMPUTATIONS_GROUP,
    build_imputations_group,
    has_missing_values,
    impute_designs,
    select_imputed_values,
)
from bnppl.inference.pointwise import build_pointwise_groups
from bnppl.model import Model, check_model, check_parametric
from bnppl.model.grouping import check_levels
from bnppl.model.separation import warn_of_separation
from bnppl.nodes.design_matrix import Design, count_predictors
from bnppl.nodes.draws import NodeDraws, concatenate_draws
from bnppl.nodes.nuts import sampling
from bnppl.nodes.registry import get_node_model
from bnppl.nodes.terms.selection import Selection, select_terms
from bnppl.results.metadata import attach_metadata
from bnppl.results.posterior_variables import SAMPLE_DIMS, to_posterior_variables
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng, resolve_seed
from bnppl.utils.typing import Floats, Seed
from bnppl.utils.validation import check_count, check_names, check_proportion

MAX_VALUES = 2**28
_RETRY_TARGET_ACCEPT = 0.98
_MAX_R_HAT, _MIN_ESS_PER_CHAIN = 1.01, 100
_MIN_DRAWS = 10
_DIAGNOSTIC_NAMES = ("divergences", "r_hat", "ess_bulk", "ess_tail")


def fit(
    model: Model,
    dag: Edges,
    method: str = "nuts",
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw the parameters of a DAG from their posterior.

    Parameters
    ----------
    model : Model
    dag : networkx.DiGraph, list of (parent, child) or str
    method : {"nuts", "laplace"}
        NUTS on each node's PyMC submodel, or a fast approximation with the same variable names.
    draws : int
        For each chain.
    chains : int
    tune : int, optional
        NUTS warm-up steps for each chain, by default 120.
    target_accept : float, optional
        The NUTS target acceptance rate. By default 0.85, and 0.98 for a node that then diverges.

    Returns
    -------
    InferenceData
        `posterior` holds `node|intercept`, `node|slopes`, `node|sigma` and so on, and
        `node|farm_sd` and `node|farm_effect`, in the data's units. There are also
        `log_likelihood`, `posterior_predictive` and, from NUTS, `diagnostics` by node.
        `attrs["terms"]` lists the terms beyond the linear ones, which are in `node|coefficients`.
        `int(attrs["random_seed"])` reproduces the run.

    Warns
    -----
    ConvergenceWarning
        Names the nodes that diverged or mixed poorly.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example(), group="farm")
    >>> fitted = bn.fit(model, bn.example_dag(), "laplace", random_seed=1)
    >>> fitted["posterior"]["gain|term"].values.tolist()
    ['sex', 'breed[Landrace]', 'breed[Pietrain]', 'pneumonia', 'log1p(worms)']
    """
    check_model(model)
    check_parametric(model)
    check_names([method], ("nuts", "laplace"), where="method", kind="method")
    chains = check_count(chains, name="chains")
    draws = check_count(draws, name="draws", minimum=_MIN_DRAWS if method == "nuts" else 1)
    _check_tuning(method, tune, target_accept)
    parents = get_dag_parents(dag, model.nodes)
    for child, parent_set in enumerate(parents):
        check_levels(model.spec.model_data, child, parent_set)
    _check_size(model.design, parents, chains * draws)
    warn_of_separation(model, parents)

    rng = create_rng(seed := resolve_seed(random_seed))
    designs = impute_designs(model, parents, rng)
    designs_by_node = [
        designs if has_missing_values(model, child, parent_set) else designs[:1]
        for child, parent_set in enumerate(parents)
    ]
    edges = [
        (model.nodes[p], model.nodes[c]) for c, parent_set in enumerate(parents) for p in parent_set
    ]
    terms = list(
        map_parallel(lambda c: select_terms(designs_by_node[c], c, parents[c]), range(len(parents)))
    )
    labels = {n: [t.label for t in ts] for n, ts in zip(model.nodes, terms, strict=True) if ts}
    run = {"method": method, "arcs": edges, "terms": labels, "converged": True, "message": ""}
    if method == "nuts":
        nodes, groups = _fit_nuts(
            model,
            designs_by_node,
            parents,
            terms,
            (chains, draws),
            tune,
            target_accept,
            rng,
            progressbar,
        )
        message = _format_convergence_warning(groups["diagnostics"], chains)
        run |= {"converged": not message, "message": message}
    else:
        nodes, groups = _fit_laplace(designs_by_node, parents, terms, chains * draws, rng), {}
    variables = [to_posterior_variables(model.design, node, chains) for node in nodes]
    sample_coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    posterior = xr.Dataset({**part.data_vars for part in variables}, sample_coords)
    groups = (
        {"posterior": posterior}
        | groups
        | build_pointwise_groups(model, designs, nodes, chains, rng)
    )
    if model.holes:
        imputed_values = select_imputed_values(model, designs)
        groups[IMPUTATIONS_GROUP] = build_imputations_group(model, imputed_values)
    if run["message"]:
        warnings.warn(str(run["message"]), ConvergenceWarning, stacklevel=2)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs["terms"] = "; ".join(f"{node}: {', '.join(ts)}" for node, ts in labels.items())
    return attach_metadata(tree, model, kind="fit", run=run, random_seed=seed)


def _fit_laplace(
    designs_by_node: Sequence[Sequence[Design]],
    parents: Sequence[tuple[int, ...]],
    terms: Sequence[Selection],
    total_draws: int,
    rng: np.random.Generator,
) -> list[NodeDraws]:
    def fit_node(task: tuple[int, np.random.Generator]) -> NodeDraws:
        child, task_rng = task
        designs = designs_by_node[child]
        draws_per_design = -(-total_draws // len(designs))
        parts = [
            get_node_model(design, child, terms[child]).draw_parameters(
                parents[child],
                draws_per_design,
                task_rng,
            )
            for design in designs
        ]
        return concatenate_draws(parts)[_compute_interleaved_indices(total_draws, len(designs))]

    return list(map_parallel(fit_node, enumerate(rng.spawn(len(parents)))))


def _fit_nuts(
    model: Model,
    designs_by_node: Sequence[Sequence[Design]],
    parents: Sequence[tuple[int, ...]],
    terms: Sequence[Selection],
    shape: tuple[int, int],
    tune: int | None,
    target_accept: float | None,
    rng: np.random.Generator,
    progressbar: bool,
) -> tuple[list[NodeDraws], dict[str, xr.Dataset]]:
    """Nodes are independent given complete data, so each has its own chains and step size."""
    (chain_count, draw_count), total_draws = shape, shape[0] * shape[1]
    tune = sampling.TUNE if tune is None else tune
    nodes, diverging, diagnostics = [], [], []
    with create_progress_bar("Fitting", len(parents), show=progressbar) as bar:
        for child, designs in enumerate(designs_by_node):
            bar.set_postfix_str(model.nodes[child], refresh=False)
            is_pooled = len(designs) > 1
            run_designs = designs if is_pooled else [designs[0]] * chain_count
            run_length = max(-(-total_draws // len(run_designs)), _MIN_DRAWS)
            sample = partial(
                sampling.sample_node,
                child,
                parents[child],
                run_designs,
                run_length,
                tune,
                terms=terms[child],
            )
            progress_step = 1 / (len(run_designs) * (run_length + tune))
            acceptance_rate = target_accept or sampling.TARGET_ACCEPT
            run = sample(acceptance_rate, rng, partial(bar.update, progress_step))
            if run.diverging.any() and target_accept is None:
                run = sample(_RETRY_TARGET_ACCEPT, rng)
            order = (
                _compute_interleaved_indices(total_draws, len(run_designs), run_length)
                if is_pooled
                else np.arange(total_draws)
            )
            nodes.append(run.node[order])
            diverging.append(run.diverging.ravel()[order].reshape(chain_count, draw_count))
            if is_pooled:
                # Runs on different imputations agree only in sampler coordinates. They are
                # merged into up to 4 chains, since the r_hat of a short run exceeds 1.01 at random.
                flat_draws = run.points.reshape(
                    math.gcd(len(run_designs), 4), -1, run.points.shape[2]
                )
            else:
                variables = to_posterior_variables(model.design, nodes[-1], chain_count).values()
                flat_draws = np.dstack(
                    [values.values.reshape(chain_count, draw_count, -1) for values in variables]
                )
            diagnostics.append((diverging[-1].sum(), *_compute_mixing_diagnostics(flat_draws)))
    sample_coords = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    columns = zip(_DIAGNOSTIC_NAMES, zip(*diagnostics, strict=True), strict=True)
    return nodes, {
        "sample_stats": xr.Dataset(
            {"diverging": (SAMPLE_DIMS, np.any(diverging, axis=0))}, sample_coords
        ),
        "diagnostics": xr.Dataset(
            {name: ("node", list(column)) for name, column in columns}, {"node": model.nodes}
        ),
    }


def _compute_interleaved_indices(
    total_draws: int, part_count: int, part_length: int | None = None
) -> np.ndarray:
    """Return indices that interleave `part_count` concatenated parts in round-robin order."""
    offsets, part_indices = np.divmod(np.arange(total_draws), part_count)
    return np.asarray(part_indices * (part_length or -(-total_draws // part_count)) + offsets)


@np.errstate(divide="ignore", invalid="ignore")  # a stuck chain has no variance
def _compute_mixing_diagnostics(values: Floats) -> tuple[float, float, float]:
    """Return the worst r_hat, bulk ESS and tail ESS of draws with dims (chain, draw, parameter)."""
    stats, axes = arviz_arrays.array_stats, {"chain_axis": 0, "draw_axis": 1}
    halves = values[:, : values.shape[1] // 2 * 2].reshape(2, -1, values.shape[2])
    return (
        float(stats.rhat(values if len(values) > 1 else halves, **axes).max()),
        float(stats.ess(values, method="bulk", **axes).min()),
        float(stats.ess(values, method="tail", prob=(0.05, 0.95), **axes).min()),
    )


def _format_convergence_warning(diagnostics: xr.Dataset, chain_count: int) -> str:
    node_reports = []
    hints: dict[str, None] = {}
    for node, row in diagnostics.to_dataframe().iterrows():
        ess, problems = min(row["ess_bulk"], row["ess_tail"]), []
        if row["divergences"]:
            problems.append(f"divergences: {row['divergences']:.0f}")
            hints[Message(t"Try {Option('target_accept', 0.995)}, or narrower priors.")] = None
        if not (row["r_hat"] <= _MAX_R_HAT and ess >= _MIN_ESS_PER_CHAIN * chain_count):
            problems.append(f"r_hat {row['r_hat']:.3f}, ESS {ess:.0f}")
            hints["Increase draws."] = None
        if problems:
            node_reports.append(f"{node!r} ({', '.join(problems)})")
    return (
        Message(t"NUTS did not converge for {', '.join(node_reports)}. {Message(' ').join(hints)}")
        if node_reports
        else ""
    )


def _check_tuning(method: str, tune: int | None, target_accept: float | None) -> None:
    if method != "nuts" and (tune, target_accept) != (None, None):
        raise InputError(t"tune and target_accept require {Option('method', 'nuts')}. Omit them.")
    if tune is not None:
        check_count(tune, name="tune", minimum=0)
    if target_accept is not None:
        check_proportion(target_accept, name="target_accept")


def _check_size(design: Design, parents: Sequence[tuple[int, ...]], total_draws: int) -> None:
    model_data, parameter_count = design.model_data, 0
    for node, parent_set in zip(model_data.variables, parents, strict=False):
        term_count = sum(
            len(design.standardizations[index].center) for index in (*node.covariates, *parent_set)
        )
        group_count = sum(
            len(model_data.groupings[index].labels) for index in node.grouping_indices
        )
        parameter_count += (1 + term_count + group_count) * count_predictors(node)
    if parameter_count * total_draws > MAX_VALUES:
        raise InputError(
            f"{total_draws:,} draws of {parameter_count:,} parameters exceed the limit of "
            f"{MAX_VALUES:,} values. Reduce draws or chains."
        )
