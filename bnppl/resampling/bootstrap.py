"""Bootstraps of the search for the best DAG."""

import hashlib
import json
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import replace
from itertools import batched, groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bnppl.graphs.formula import Edges
from bnppl.graphs.parent_sets import pad_sets
from bnppl.model import Model
from bnppl.resampling.checkpoint import append_checkpoint, open_checkpoint
from bnppl.resampling.config import (
    build_bootstrap_config,
    draw_parameter_source,
    estimate_replicate_seconds,
    get_block_size,
)
from bnppl.resampling.replicates import (
    BootstrapConfig,
    ParameterSource,
    ReplicateResult,
    run_batch,
    select_omitted_units,
)
from bnppl.results.layout import build_result
from bnppl.structure.draws import DagDraws
from bnppl.utils.errors import ConvergenceWarning, InputError
from bnppl.utils.parallel import check_executor, map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng, resolve_seed
from bnppl.utils.saved_settings import remove_implied_settings
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count

MAX_REPLICATES = 1_000_000
_THREAD_SECONDS, _EXECUTOR_SECONDS = 0.3, 1.0  # target duration of a batch
_MIN_BATCHES = 16
_MAX_REDRAWN_FRACTION = 0.1
_MAX_RECORDED_LEAVE_OUT = 100

type Batch = tuple[ParameterSource | None, Sequence[int]]


def bootstrap(
    model: Model,
    dag: Edges | None = None,
    replicates: int = 1000,
    *,
    kind: str = "parametric",
    leave_out: int | None = None,
    method: str = "auto",
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Search many replicates of the data, to estimate how often each edge is recovered.

    Parameters
    ----------
    model : Model
    dag : DiGraph, optional
        The DAG from which a parametric bootstrap simulates. By default, the best DAG.
    replicates : int
    kind : {"parametric", "nonparametric", "leave_out"}
        Simulate from the DAG with parameters drawn from their posterior; draw units with
        replacement; or leave some out. A unit is a row, or an entire group if there are groups.
    leave_out : int, optional
        The number of units to leave out of each replicate. By default, a tenth.
    method : str
        The method of each `search`. "auto" is exact where the full score table is cheap.
    executor : concurrent.futures.Executor, optional
        Where to run the replicates. By default, on this machine's cores. It changes no result.
    checkpoint : path, optional
        A file that stores finished replicates. The same call resumes from it, and so does one
        that requests more replicates.

    Returns
    -------
    InferenceData
        One DAG for each replicate, laid out as by `sample`. `sample_stats` counts, for each, the
        `constant_columns`, and the data sets drawn again for `overflows` or `failed_fits`.
        `int(attrs["random_seed"])` reproduces the run.

    Warns
    -----
    ConvergenceWarning
        If over a tenth of the replicates had to be drawn again.

    References
    ----------
    Friedman, Goldszmidt and Wyner (1999), Data analysis with Bayesian networks: a bootstrap
    approach, Uncertainty in Artificial Intelligence 15.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example()[["sex", "pneumonia", "cough"]])
    >>> dag = bn.search(model)
    >>> idata = bn.bootstrap(model, dag, replicates=20, random_seed=1)
    >>> bn.prune(dag, idata, directed=False).number_of_edges()
    1
    """
    replicates = check_count(replicates, name="replicates")
    if replicates > MAX_REPLICATES:
        raise InputError(f"replicates is {replicates:,}, and the limit is {MAX_REPLICATES:,}.")
    check_executor(executor)
    entropy = int(create_rng(seed := resolve_seed(random_seed)).integers(2**63))
    config = build_bootstrap_config(
        model, dag, kind, leave_out, method, entropy, progressbar=progressbar
    )
    completed: dict[int, ReplicateResult] = {}
    if path := None if checkpoint is None else Path(checkpoint).expanduser():
        entropy, seed, completed = open_checkpoint(
            path, _compute_digests(model, config), entropy, seed, is_seeded=random_seed is not None
        )
        config = replace(config, entropy=entropy)
    pending = [index for index in range(replicates) if index not in completed]
    with (
        create_progress_bar("Bootstrapping", len(pending), show=progressbar) as bar,
        closing(_run_batches(model, config, pending, executor)) as batches,
    ):
        for results in batches:
            if path:
                append_checkpoint(path, results)
            completed |= {result.index: result for result in results}
            bar.update(len(results))
    return _build_inference_data(
        model, config, [completed[index] for index in range(replicates)], seed
    )


def _run_batches(
    model: Model, config: BootstrapConfig, pending: list[int], executor: Executor | None
) -> Generator[list[ReplicateResult]]:
    seconds = estimate_replicate_seconds(model)
    batch_size = (_THREAD_SECONDS if executor is None else _EXECUTOR_SECONDS) / seconds
    batch_size = max(int(min(batch_size, len(pending) / _MIN_BATCHES)), 1)
    blocks = _generate_blocks(model, config, pending, batch_size)
    if executor is None:
        # Slow replicates run serially: each parallelizes its scoring, and Ctrl-C stays responsive.
        map_batches = map_parallel if seconds < _THREAD_SECONDS else map
        for block in blocks:
            yield from map_batches(lambda batch: run_batch(config, *batch), block)
        return
    futures = []
    try:
        for block in blocks:
            futures += [executor.submit(run_batch, config, *batch) for batch in block]
        for future in as_completed(futures):
            yield future.result()
    finally:
        for future in futures:
            future.cancel()


def _generate_blocks(
    model: Model, config: BootstrapConfig, pending: list[int], batch_size: int
) -> Iterator[list[Batch]]:
    """Split the replicates into blocks with one parameter source, and each block into batches."""
    block_size = get_block_size(model)
    for block, indices in groupby(pending, lambda index: index // block_size):
        source = (
            draw_parameter_source(model, config, block) if config.kind == "parametric" else None
        )
        yield [(source, batch) for batch in batched(indices, batch_size, strict=False)]


def _compute_digests(model: Model, config: BootstrapConfig) -> dict[str, str]:
    model_data = config.spec.model_data
    arrays = [
        *(*(v.column.values, v.offset, v.auxiliary_column) for v in model_data.variables),
        *(v.likelihood_rows for v in model_data.variables if v.likelihood_rows is not None),
        *(grouping.codes for grouping in model_data.groupings),
    ]
    settings = remove_implied_settings(model.settings())
    contents = {
        "table of data": b"".join(array.tobytes() for array in arrays),
        "model": json.dumps([model.nodes, settings], sort_keys=True).encode(),
        "kind, leave_out or method": repr((config.kind, config.leave_out, config.method)).encode(),
        "DAG": repr(config.parents if config.kind == "parametric" else ()).encode(),
    }
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _build_inference_data(
    model: Model, config: BootstrapConfig, results: list[ReplicateResult], seed: Seed
) -> xr.DataTree:
    nodes = tuple(model.nodes)
    parents = pad_sets([*result.parents for result in results])
    parents = np.pad(parents, ((0, 0), (0, int(not parents.size))), constant_values=-1)
    constant = np.bincount([*r.constant for r in results], minlength=len(nodes))
    run: dict[str, Any] = {
        "method": "bootstrap",
        "kind": config.kind,
        "search": config.method,
        "leave_out": config.leave_out,
        "dag": [
            (nodes[p], nodes[c]) for c, parent_set in enumerate(config.parents) for p in parent_set
        ],
        "constant": {node: int(n) for node, n in zip(nodes, constant, strict=True) if n},
        "redrawn": sum(bool(r.overflows or r.failures) for r in results),
    }
    run["converged"] = run["redrawn"] <= _MAX_REDRAWN_FRACTION * len(results)
    run["message"] = _format_run_summary(run, results)
    if not run["converged"]:
        warnings.warn(run["message"], ConvergenceWarning, stacklevel=3)
    lp = np.array([[result.lp for result in results]])
    draws = DagDraws(nodes, parents.reshape(1, len(results), len(nodes), -1), lp, run)
    idata = build_result(draws, model, random_seed=seed)
    counts = np.array([(len(r.constant), r.overflows, r.failures) for r in results])
    for name, row in zip(("constant_columns", "overflows", "failed_fits"), counts.T, strict=True):
        idata["sample_stats"][name] = xr.Variable(("chain", "draw"), row[None])
    if 0 < config.leave_out <= _MAX_RECORDED_LEAVE_OUT:
        groupings = config.spec.model_data.groupings
        labels = groupings[-1].labels if groupings else config.spec.data.index
        units = np.array([[select_omitted_units(config, result.index) for result in results]])
        unit_labels = np.array([str(label) for label in labels])[units]
        idata["sample_stats"]["left_out"] = xr.Variable(("chain", "draw", "unit"), unit_labels)
    return idata


def _format_run_summary(run: dict[str, Any], results: list[ReplicateResult]) -> str:
    edge_count = np.mean([sum(map(len, result.parents)) for result in results])
    sentences = [f"The {len(results):,} replicates have {edge_count:.1f} edges on average."]
    if run["constant"]:
        column_counts = ", ".join(
            f"{node!r} in {count:,}" for node, count in run["constant"].items()
        )
        sentences.append(f"Constant columns were left without edges: {column_counts}.")
    if run["redrawn"]:
        sentences.append(
            f"{run['redrawn']:,} were drawn again, because values overflowed or a fit failed."
        )
    if not run["converged"]:
        sentences.append("This may bias the support. Use narrower priors, or another kind.")
    return " ".join(sentences)
