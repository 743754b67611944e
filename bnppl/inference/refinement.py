"""Evidence estimation by NUTS, and refinement of DAG draws with it."""

from collections.abc import Iterable
from functools import partial
from numbers import Real

import xarray as xr

from bnppl.inference.structure_learning import finalize_sampling, sample_with_refinement
from bnppl.model import Model, check_model
from bnppl.nodes.nuts.evidence import SampledEvidence
from bnppl.results.layout import get_dag_draws
from bnppl.structure.sampling import sample_table
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng, resolve_seed
from bnppl.utils.typing import Seed


def nuts_evidence(
    model: Model, child: str, parents: Iterable[str] = (), *, random_seed: Seed = None
) -> SampledEvidence:
    """Estimate one local score from NUTS draws, by bridge sampling.

    Returns
    -------
    SampledEvidence
        With `log_evidence`, `standard_error` and `divergences`. Without a seed, it is the value
        that `score="nuts"` uses.
    """
    check_model(model)
    index, parent_set = model.positions(child, parents)
    evidence = model.sampled_evidence
    if random_seed is not None:
        evidence = model.spec.network_score.get_estimator(
            model.design, int(create_rng(random_seed).integers(2**62))
        )
    return evidence(index, parent_set)


def refine(
    model: Model,
    idata: xr.DataTree,
    *,
    coverage: float = 0.9,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Rescore by NUTS the parent sets with most posterior mass, and sample again.

    Parameters
    ----------
    model : Model
    idata : InferenceData
        From `sample(model)`.
    coverage : float
        The proportion of each node's posterior mass to score by NUTS.

    Returns
    -------
    InferenceData
        As from `sample`. `idata["refinement"].to_dataset().to_dataframe()` lists the scored sets,
        in decreasing order of the absolute error of the Laplace score.
    """
    check_model(model)
    if not isinstance(coverage, Real) or not 0.5 <= coverage < 1:
        raise InputError(f"coverage is {coverage!r}. Pass a proportion from 0.5 to below 1.")
    initial_draws, rng = get_dag_draws(idata), create_rng(seed := resolve_seed(random_seed))
    if list(initial_draws.nodes) != model.nodes:
        raise InputError("idata and model have different nodes. Pass bn.sample(model).")
    resample = partial(sample_table, random_seed=rng, progressbar=progressbar)
    _, dags, groups = sample_with_refinement(
        model, resample, float(coverage), progressbar, initial_draws
    )
    return finalize_sampling(model, dags, groups, seed=seed)
