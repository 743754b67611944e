"""The posterior over DAGs for data with missing values: running the chains to convergence."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from math import ceil
from typing import NamedTuple, NoReturn

import numpy as np
import xarray as xr
from tqdm import tqdm

from bnppl.imputation.chains import Chain, estimate_sweep_seconds, initialize_chains, run_sweep
from bnppl.imputation.gibbs import estimate_mixing_time
from bnppl.imputation.missing_cells import (
    MissingDataModel,
    build_imputed_design,
    build_structure_missing_model,
    copy_node_values,
    restore_design,
)
from bnppl.imputation.parent_set_subsampling import (
    ParentProposalWeights,
    ParentSetPool,
    build_subsampler,
    compute_frequencies,
)
from bnppl.imputation.scoring import build_reference_scores
from bnppl.imputation.storage import build_imputations_group
from bnppl.model import Model
from bnppl.structure.draws import DagDraws
from bnppl.structure.sampling import judge_convergence
from bnppl.structure.sampling.convergence import MAX_MCSE, MORE_DRAWS_HINT
from bnppl.structure.sampling.sample import MIN_CHAINS
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, Ints, ParentSets

MAX_SWEEPS = 10_000
"""By default a chain stops after this many sweeps, or at about `MAX_SECONDS` of processor time."""
MAX_SECONDS = 600.0
MAX_IMPUTATIONS = 100

_DRAWS_PER_SWEEP, _DRAWS_PER_SWEEP_IF_FIXED = 8, 4
_MIN_WARM_UP, _INITIAL_SWEEPS = 10, 60
_GROWTH_RATE = 0.15
_MIN_MCSE, _MIN_MCSE_SECONDS = 0.004, 5.0
_PILOT_WEIGHT = 200  # in sweeps
_MAX_STORED_VALUES = 25_000_000
_TASK_SECONDS, _LONG_SWEEP_SECONDS = 0.1, 0.5
_CONVERGENCE_HINT = (
    "Many missing values slow the mixing: exclude the columns that are mostly missing, restrict "
    "the edges with tiers or max_parents, or increase draws."
)


class SamplingResult(NamedTuple):
    """The DAG draws and imputations that a result stores."""

    dags: DagDraws
    imputations: xr.Dataset


@dataclass(slots=True, eq=False)
class Trace:
    """DAGs and scores by chain for each sweep, and imputed values by chain every `thin` sweeps."""

    capacity: int
    dags: list[ParentSets] = field(default_factory=list)
    lp: list[Floats] = field(default_factory=list)
    imputations: list[Floats] = field(default_factory=list)
    thin: int = 1


@dataclass(slots=True, eq=False)
class SamplerState:
    """Running chains. `sweep_count` is the number of sweeps averaged in `source.probabilities`."""

    missing_model: MissingDataModel
    chains: list[Chain]
    source: ParentSetPool | ParentProposalWeights
    draws_per_sweep: int
    bar: tqdm[NoReturn]
    sweep_count: int = _PILOT_WEIGHT


def sample_with_imputation(
    model: Model, draws: int | None, chains: int, rng: np.random.Generator, *, progressbar: bool
) -> SamplingResult:
    """Draw DAGs and missing values. If `draws` is None, run until convergence or a limit."""
    missing_model = build_structure_missing_model(model.spec, model.design)
    per_sweep = _DRAWS_PER_SWEEP if draws is None else _DRAWS_PER_SWEEP_IF_FIXED
    stored_count = min(MAX_IMPUTATIONS, _MAX_STORED_VALUES // sum(model.holes.values()))
    trace = Trace(capacity=max(stored_count // chains, 1))
    warm_up = max(_MIN_WARM_UP, 3 * estimate_mixing_time(missing_model))
    initial_state = initialize_chains(
        missing_model, max(chains, MIN_CHAINS), rng, progressbar=progressbar
    )
    with create_progress_bar(
        "Sampling imputations and DAGs, sweeps", None, show=progressbar
    ) as bar:
        sampler = SamplerState(missing_model, *initial_state, per_sweep, bar)
        for _ in range(2):
            _extend_chains(sampler, Trace(capacity=1), warm_up)
        _extend_chains(
            sampler, trace, _INITIAL_SWEEPS if draws is None else ceil(draws / per_sweep)
        )
        if draws is None:
            _extend_until_converged(sampler, trace, chains)
    parents, lp = _concatenate_draws(trace, draws)
    hint = MORE_DRAWS_HINT if draws else _CONVERGENCE_HINT
    run_metadata = {"method": "mcmc", "sweeps": len(trace.dags), "warm_up_sweeps": 2 * warm_up}
    convergence = judge_convergence(parents, lp, hint=hint, retained_chains=chains)
    dags = DagDraws(tuple(model.nodes), parents[:chains], lp[:chains], run_metadata | convergence)
    values, draw_ranges = _select_imputations(trace, chains, per_sweep, lp.shape[1])
    values = np.array([_restore_imputation(missing_model, row) for row in values])
    return SamplingResult(dags, build_imputations_group(model, values, draw_ranges))


def _extend_until_converged(sampler: SamplerState, trace: Trace, retained_chains: int) -> None:
    seconds = estimate_sweep_seconds(sampler.missing_model) * len(sampler.chains)
    max_sweeps = min(MAX_SWEEPS, int(MAX_SECONDS / seconds))
    while (sweep_count := len(trace.dags)) < max_sweeps:
        target_mcse = _compute_target_mcse(sweep_count * seconds)
        if judge_convergence(
            *_concatenate_draws(trace), tolerance=target_mcse, retained_chains=retained_chains
        )["converged"]:
            return
        _extend_chains(
            sampler, trace, min(ceil(_GROWTH_RATE * sweep_count), max_sweeps - sweep_count)
        )


def _extend_chains(sampler: SamplerState, trace: Trace, sweep_count: int) -> None:
    """Sweep all chains, then adapt the subsampler to their draws, with diminishing steps."""
    missing_model, seconds = sampler.missing_model, estimate_sweep_seconds(sampler.missing_model)
    subsampler = build_subsampler(
        sampler.source, build_reference_scores(missing_model, sampler.chains[0].imputed)
    )
    missing_mask = np.isnan(copy_node_values(missing_model.design))

    def run_sweeps(count: int, chain: Chain) -> list[tuple[ParentSets, Floats, Floats]]:
        steps = (
            run_sweep(missing_model, subsampler, sampler.draws_per_sweep, chain)
            for _ in range(count)
        )
        return [(*results, copy_node_values(chain.imputed)[missing_mask]) for results in steps]

    # A long sweep is parallelised by node instead, so that Ctrl-C need not wait for it.
    map_chains = map if seconds > _LONG_SWEEP_SECONDS else map_parallel
    for batch in batched(range(sweep_count), ceil(_TASK_SECONDS / seconds), strict=False):
        for results in zip(
            *map_chains(partial(run_sweeps, len(batch)), sampler.chains), strict=True
        ):
            _record_sweep(trace, *map(np.array, zip(*results, strict=True)))
        sampler.bar.update(len(batch))
    latest = np.concatenate(trace.dags[-sweep_count:])
    sampler.sweep_count += len(latest)
    change = (
        compute_frequencies(sampler.source, np.concatenate(latest)) - sampler.source.probabilities
    )
    sampler.source = replace(
        sampler.source,
        probabilities=sampler.source.probabilities + change * len(latest) / sampler.sweep_count,
    )


def _record_sweep(trace: Trace, dags: ParentSets, lp: Floats, imputations: Floats) -> None:
    if len(trace.dags) % trace.thin == 0:
        trace.imputations.append(imputations)
    if len(trace.imputations) > 2 * trace.capacity:
        trace.imputations, trace.thin = trace.imputations[::2], 2 * trace.thin
    trace.dags.append(dags)
    trace.lp.append(lp)


def _concatenate_draws(trace: Trace, draws: int | None = None) -> tuple[ParentSets, Floats]:
    return np.hstack(trace.dags)[:, :draws], np.hstack(trace.lp)[:, :draws]


def _compute_target_mcse(seconds: float) -> float:
    """Return the standard error at which to stop. It increases with the run time `seconds`."""
    return float(np.clip(_MIN_MCSE * seconds / _MIN_MCSE_SECONDS, _MIN_MCSE, MAX_MCSE))


def _select_imputations(
    trace: Trace, chain_count: int, per_sweep: int, draw_count: int
) -> tuple[Floats, Ints]:
    """Return evenly spaced imputations, and the chain, first draw and last draw of each."""
    indices = np.linspace(
        len(trace.imputations) - 1, 0, min(trace.capacity, len(trace.imputations))
    ).round()
    selected = [(chain, int(index)) for chain in range(chain_count) for index in indices[::-1]]
    first = np.array([index for _, index in selected]) * trace.thin * per_sweep
    last = np.minimum(first + per_sweep, draw_count) - 1
    draw_ranges = np.column_stack([[chain for chain, _ in selected], first, last])
    return np.array([trace.imputations[index][chain] for chain, index in selected]), draw_ranges


def _restore_imputation(missing_model: MissingDataModel, imputed: Floats) -> Floats:
    """Convert the values of the missing cells to the data's units."""
    values = copy_node_values(missing_model.design)
    values[missing_mask := np.isnan(values)] = imputed
    design = restore_design(missing_model, build_imputed_design(missing_model, values))
    return copy_node_values(design)[missing_mask]
