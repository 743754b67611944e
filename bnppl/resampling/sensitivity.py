"""Sensitivity of the learned graph to the limit on parents, and to the prior's scale."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from bnppl.families.priors import AbnPriors, Priors
from bnppl.inference.structure_learning import exact_edge_probabilities, sample, search
from bnppl.model import Model, check_model
from bnppl.nodes.design_matrix import get_auxiliary_indices
from bnppl.results.edge_counts import build_edge_index
from bnppl.results.summaries import edge_probabilities
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count, check_names

_MAX_EXACT_NODES = 15
_SCALE_FACTORS = (0.25, 0.5, 1, 2, 4)


def score_by_parent_limit(
    model: Model, limits: Iterable[int] | None = None, *, progressbar: bool = True
) -> pd.DataFrame:
    """Find the best DAG under each limit on the number of parents.

    Parameters
    ----------
    model : Model
    limits : list of int, optional
        By default, from 0 up to one more parent than the best DAG needs, within the model's limit.
        Retained parents, and lower limits that were set for single nodes, apply throughout.

    Returns
    -------
    DataFrame
        Indexed by `max_parents`: the best DAG's `score`, which is its `log_evidence` plus its
        `log_prior`; its number of edges, `arcs`; its maximum in-degree, `most_parents`; and whether
        it is proved `optimal`.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example()[["age", "pneumonia", "cough"]])
    >>> bn.score_by_parent_limit(model)["arcs"].tolist()
    [0, 2, 2]
    """
    check_model(model)
    if model.holes:
        raise InputError(
            f"Column {next(iter(model.holes))!r} has missing values, and the scores of searches "
            "with different imputations are not comparable. Use missing='drop'."
        )
    if limits is None:
        best = search(model, progressbar=progressbar)
        max_limit = max(len(best.pred[node]) for node in best) + 1
        limits = range(min(max_limit, int(model.constraints.max_parents.max())) + 1)
    unique_limits = {
        check_count(limit, name="A limit", minimum=0) for limit in _coerce_list(limits, "limits")
    }
    node_limits = model.spec.arguments.max_parents
    node_limits = node_limits if isinstance(node_limits, Mapping) else {}
    retained = dict(zip(model.nodes, model.constraints.required.sum(axis=0).tolist(), strict=True))
    rows = {}
    for limit in sorted(unique_limits):
        max_parents = {
            node: max(min(node_limits.get(node, limit), limit), n) for node, n in retained.items()
        }
        dag = search(model.replace(max_parents=max_parents), progressbar=progressbar)
        rows[limit] = {
            "score": dag.graph["log_evidence"] + dag.graph["log_prior"],
            "log_evidence": dag.graph["log_evidence"],
            "log_prior": dag.graph["log_prior"],
            "arcs": dag.number_of_edges(),
            "most_parents": max(count for _, count in dag.in_degree),
            "optimal": dag.graph["optimal"],
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("max_parents")


def prior_sensitivity(
    model: Model,
    scales: Iterable[float] | None = None,
    *,
    prior: str | None = None,
    directed: bool = True,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Return each edge's probability under several scales of one prior.

    Parameters
    ----------
    model : Model
    scales : list of float, optional
        By default, from a quarter of the model's scale to four times it.
    prior : str, optional
        A scale of `Priors`, by default "slope"; or of a closed-form score, by default its first.
    directed : bool
        If False, return the probability of each link, in either direction.
    random_seed : optional
        Used above 15 nodes or with missing values. Otherwise the probabilities are exact.

    Returns
    -------
    DataFrame
        Indexed by `(parent, child)`, with a column for each scale and their `range`. The most
        sensitive edges come first.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example()[["sex", "pneumonia", "cough"]])
    >>> table = bn.prior_sensitivity(model, [1, 10], directed=False)
    >>> table.loc["pneumonia", "cough"].round(2).tolist()
    [1.0, 1.0, 0.0]
    """
    check_model(model)
    setting, names = _find_active_scales(model)
    prior = names[0] if prior is None else prior
    check_names([prior], names, where="prior", kind="scale of this model")
    record = getattr(model.spec.arguments, setting)
    if learned := model.spec.network_score.learned:
        record = Priors(slope=learned.slope)  # learned priors would ignore the varied scale
    if scales is None:
        scales = [getattr(record, prior) * factor for factor in _SCALE_FACTORS]
    records = {scale: replace(record, **{prior: scale}) for scale in _coerce_list(scales, "scales")}
    rng, columns = create_rng(random_seed), {}
    edge_mask = model.constraints.allowed
    if not directed:
        edge_mask = edge_mask & ~np.tril(edge_mask.T)
    for scale, scaled_record in records.items():
        variant = model.replace(**{setting: scaled_record})
        if len(model.nodes) <= _MAX_EXACT_NODES and not model.holes:
            probabilities = exact_edge_probabilities(variant, progressbar=progressbar)
        else:
            probabilities = edge_probabilities(
                sample(variant, random_seed=rng, progressbar=progressbar)
            )
        columns[float(scale)] = (
            probabilities if directed else probabilities + probabilities.T
        ).to_numpy()[edge_mask]
    table = pd.DataFrame(columns, build_edge_index(tuple(model.nodes), edge_mask))
    table["range"] = table.max(axis=1) - table.min(axis=1)
    return table.rename_axis(columns=prior).sort_values("range", ascending=False, kind="stable")


def _find_active_scales(model: Model) -> tuple[str, list[str]]:
    """Return the name of the setting that holds the priors, and its scales that have an effect."""
    arguments, model_data = model.spec.arguments, model.spec.model_data
    score, priors = arguments.score, arguments.priors
    if settings := score.list_settings():
        return "score", settings[:1]
    if score.uses_priors:
        auxiliaries = [
            v.family.parameters[name]
            for v in model_data.variables
            for name in get_auxiliary_indices(v)
        ]
        names = ["slope", "intercept"]
        for name in ("sigma", "dispersion"):
            perturbed = replace(priors, **{name: 1 if getattr(priors, name) != 1 else 2})  # type: ignore[arg-type]
            names += [name] * any(
                auxiliary.prior(perturbed) != auxiliary.prior(priors) for auxiliary in auxiliaries
            )
        is_grouped = any(variable.grouping_indices for variable in model_data.variables)
        return "priors", names + ["group_sigma"] * (
            is_grouped and not isinstance(priors, AbnPriors)
        )
    raise InputError(
        f"score={score.name!r} has no prior with a scale to vary. "
        "Use score='laplace', 'bdeu', 'bds' or 'bge'."
    )


def _coerce_list[T](values: Iterable[T], name: str) -> list[T]:
    if isinstance(values, Real | str) or not (items := list(values)):
        raise InputError(f"{name} is {values!r}. Pass a list of numbers, such as [1, 2, 4].")
    return items
