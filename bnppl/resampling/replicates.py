"""Run one replicate: generate its data, and search for the best DAG.

A replicate depends only on the configuration and its index, so it can run on any worker.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.graphs.parent_sets import to_parent_lists
from bnppl.model.spec import ModelSpec
from bnppl.nodes.design_matrix import Design, build_design
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.model_data import (
    ModelData,
    get_intervention_values,
    replace_values,
    select_likelihood_rows,
)
from bnppl.posterior.ancestral_sampling import (
    build_simulation_rows,
    get_covariates,
    simulate_nodes,
    sort_topologically,
)
from bnppl.resampling import cluster_resampling
from bnppl.resampling.bias_correction import apply_bias_correction
from bnppl.scores.graph_prior import build_prior_scorer
from bnppl.structure.search import BestDag, find_best_dag
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints, ParentSets
lazy from bnppl.imputation import run_structural_em
lazy from bnppl.imputation.gibbs import draw_thinned_imputations, estimate_mixing_time
lazy from bnppl.imputation.missing_cells import (
    average_local_scores,
    build_structure_missing_model,
    initialize_imputation,
)

MAX_ATTEMPTS = 50
_IMPUTATION_COUNT = 4
_MAX_VALUE = 1e100
_CELLS_PER_BATCH, _MAX_BATCH_SIZE = 2**17, 25
DATA_STREAM, PARAMETER_STREAM, ROUND_STREAM, SIMULATION_STREAM = range(4)

type Simulator = Callable[[int, int, np.random.Generator], ModelData]
"""Maps a replicate index, an attempt index and a generator to the replicate's data."""


@dataclass(frozen=True, slots=True, eq=False)
class BootstrapConfig:
    """The settings that all replicates share. It can be pickled."""

    spec: ModelSpec
    kind: str
    method: str
    entropy: int
    leave_out: int = 0
    parents: tuple[tuple[int, ...], ...] = ()  # of the DAG to simulate from
    conditioned: tuple[int, ...] = ()  # the nodes that keep their observed values


@dataclass(frozen=True, slots=True, eq=False)
class ParameterSource:
    """Complete data, and draws of the parameters given them."""

    design: Design
    nodes: tuple[NodeDraws, ...]


@dataclass(frozen=True, slots=True)
class ReplicateResult:
    """The result of one replicate, in JSON-serializable values."""

    index: int
    parents: list[list[int]]
    lp: float
    constant: list[int]  # nodes that did not vary
    overflows: int  # data sets that were drawn again
    failures: int  # the same, because a regression had no mode


def create_stream_rng(config: BootstrapConfig, stream_id: int, index: int) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(config.entropy, spawn_key=(stream_id, index))
    )


def run_batch(
    config: BootstrapConfig, source: ParameterSource | None, indices: Sequence[int]
) -> list[ReplicateResult]:
    """Run the replicates in `indices`, as one task of a thread or an executor."""
    simulate = None if source is None else _build_simulator(config, source)
    return [_run_replicate(config, simulate, index) for index in indices]


def select_omitted_units(config: BootstrapConfig, index: int) -> Ints:
    """Return the units to leave out. Shuffled rounds omit each unit about equally often."""
    total_units = cluster_resampling.count_units(config.spec.model_data)
    round_index, fold = divmod(index, total_units // config.leave_out)
    order = create_stream_rng(config, ROUND_STREAM, round_index).permutation(total_units)
    return np.sort(order[fold * config.leave_out : (fold + 1) * config.leave_out])


def _run_replicate(
    config: BootstrapConfig, simulate: Simulator | None, index: int
) -> ReplicateResult:
    rng = create_stream_rng(config, DATA_STREAM, index)
    overflows = failures = 0
    cause = "the simulated values overflowed"
    for attempt in range(MAX_ATTEMPTS):
        model_data = _generate_replicate_data(config, simulate, index, attempt, rng)
        if model_data is None:
            overflows += 1
            continue
        constant = _find_constant_nodes(model_data)
        try:
            best = _search_replicate(config, model_data, constant, rng)
        except InputError as error:
            if config.kind == "leave_out":
                raise
            failures, cause = failures + 1, f"no score could be found. {error}"
            continue
        lp = best.log_evidence + best.log_prior
        return ReplicateResult(
            index, to_parent_lists(best.parents), lp, constant, overflows, failures
        )
    raise InputError(
        f"Replicate {index} failed in all {MAX_ATTEMPTS} attempts: {cause.rstrip('.')}. "
        "Use narrower priors, or another kind of bootstrap."
    )


def _generate_replicate_data(
    config: BootstrapConfig,
    simulate: Simulator | None,
    index: int,
    attempt: int,
    rng: np.random.Generator,
) -> ModelData | None:
    """Return a replicate's data, or None if it overflows."""
    model_data = config.spec.model_data
    if config.kind == "leave_out":
        return cluster_resampling.drop_units(model_data, select_omitted_units(config, index))
    if simulate is None:
        return cluster_resampling.resample_units(model_data, rng)
    simulated = simulate(index, attempt, rng)
    nodes = simulated.variables[: model_data.node_count]
    for node in nodes:
        values = node.column.values
        underflows = "log" in (node.transform, node.family.transform) and values.min() <= 0
        if underflows or not np.abs(values).max() < _MAX_VALUE:
            return None
    # Copy the data's missingness pattern, or the replicate would be more informative than the data.
    for node, original in zip(nodes, model_data.variables, strict=False):
        if (missing_mask := np.isnan(original.column.values)).any():
            node.column.values[missing_mask] = np.nan
    return simulated


def _build_simulator(config: BootstrapConfig, source: ParameterSource) -> Simulator:
    model_data = source.design.model_data
    observed = get_covariates(model_data) | {
        v: model_data.variables[v].column.values for v in config.conditioned
    }
    nodes, simulation_rows = (
        sort_topologically(source.nodes),
        build_simulation_rows(model_data, new_groups=True),
    )
    draw_count = len(nodes[0].coefficients)
    # Simulating a batch of small tables costs little more than simulating one.
    batch_size = min(
        max(_CELLS_PER_BATCH // (model_data.row_count * model_data.node_count), 1), _MAX_BATCH_SIZE
    )

    def simulate_batch(start: int, table_count: int, rng: np.random.Generator) -> Floats:
        batch_nodes = [node[start : start + table_count] for node in nodes]
        values = simulate_nodes(
            source.design,
            batch_nodes,
            simulation_rows,
            observed,
            rng,
            get_intervention_values(model_data),
        )
        return np.stack(
            np.broadcast_arrays(*(values[v] for v in range(model_data.node_count))), axis=1
        )

    @lru_cache(maxsize=1)
    def simulate_first_attempts(index: int) -> Floats:
        return simulate_batch(
            index % draw_count, batch_size, create_stream_rng(config, SIMULATION_STREAM, index)
        )

    def simulate_replicate(index: int, attempt: int, rng: np.random.Generator) -> ModelData:
        if attempt:
            return replace_values(
                model_data, simulate_batch(int(rng.integers(draw_count)), 1, rng)[0]
            )
        offset = index % draw_count % batch_size
        return replace_values(model_data, simulate_first_attempts(index - offset)[offset])

    return simulate_replicate


def _find_constant_nodes(model_data: ModelData) -> list[int]:
    nodes = model_data.variables[: model_data.node_count]
    return [index for index, node in enumerate(nodes) if not _has_variation(node.column.values)]


def _has_variation(values: Floats) -> bool:
    return bool(values.size and np.fmin.reduce(values) < np.fmax.reduce(values))


def _search_replicate(
    config: BootstrapConfig, model_data: ModelData, constant: list[int], rng: np.random.Generator
) -> BestDag:
    spec, score = config.spec, config.spec.arguments.score
    # A node may also vary only on the rows where an intervention set it.
    degenerate = constant + [
        index
        for index, node in enumerate(model_data.variables[: model_data.node_count])
        if node.likelihood_rows is not None
        and not _has_variation(select_likelihood_rows(node, node.column.values))
    ]
    constraints = _remove_allowed_edges(spec.constraints, constant, degenerate)
    prior = build_prior_scorer(spec.graph_prior, model_data.node_count)
    if any(np.isnan(variable.column.values).any() for variable in model_data.variables):
        model_data = _fill_constant_nodes(model_data, spec.model_data, degenerate)
        replicate = replace(spec, model_data=model_data, constraints=constraints)
        best = run_structural_em(replicate, rng, method=config.method)
        if config.kind != "nonparametric":
            return best
        # One last search applies the bias correction.
        missing_model, dag = build_structure_missing_model(replicate), to_parent_lists(best.parents)
        start, spacing = (
            initialize_imputation(missing_model, rng),
            estimate_mixing_time(missing_model),
        )
        designs = draw_thinned_imputations(
            missing_model, start, dag, 2 * _IMPUTATION_COUNT, spacing, rng
        )
        design = designs[-1]
        scores = average_local_scores(missing_model, designs[_IMPUTATION_COUNT:])
    else:
        design = build_design(model_data)
        scores = spec.network_score.build_local_scores(
            design, constraints, prior, low_precision=True
        )
    scorer = scores.log_evidence
    if config.kind == "nonparametric":
        scorer = apply_bias_correction(scorer, design, score)

    def compute_log_evidence(child: int, sets: ParentSets) -> Floats:
        return np.zeros(len(sets)) if child in degenerate else scorer(child, sets)

    scores = replace(scores, log_evidence=compute_log_evidence)
    return find_best_dag(scores, method=config.method, random_seed=rng)


def _fill_constant_nodes(model_data: ModelData, original: ModelData, nodes: list[int]) -> ModelData:
    """Fill the missing values of constant nodes, which cannot be imputed by regression."""
    values = [variable.column.values for variable in model_data.variables]
    for node in nodes:
        observed = np.append(values[node], original.variables[node].column.values)
        values[node] = np.nan_to_num(values[node], nan=observed[~np.isnan(observed)][0])
    return replace_values(model_data, values)


def _remove_allowed_edges(
    constraints: Constraints, parents: list[int], children: list[int]
) -> Constraints:
    """Ban the edges from `parents` and into `children`, unless they are retained."""
    if not children:
        return constraints
    allowed = constraints.allowed.copy()
    allowed[parents] = allowed[:, children] = False
    allowed |= constraints.required
    limits = np.minimum(constraints.max_parents, allowed.sum(axis=0))
    return replace(constraints, allowed=allowed, max_parents=limits)
