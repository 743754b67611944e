"""The methods paragraph of a report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import xarray as xr

from bnppl.families.priors import Priors
from bnppl.graphs.constraints import to_list
from bnppl.model.auxiliary_columns import AUXILIARY_KINDS
from bnppl.reporting.variables import DataSummary, format_family_name
from bnppl.results.metadata import get_settings, record_of
from bnppl.scores.between_group import PRIOR_PROBABILITY
from bnppl.scores.registry import resolve_score

_MAX_LIST_ITEMS = 12
_SCORES = frozendict(
    laplace="its marginal likelihood, approximated by Laplace's method",
    nuts="its marginal likelihood, first approximated by Laplace's method",
    bic="the Bayesian information criterion",
    aic="Akaike's information criterion",
)
_BETWEEN_GROUP = (
    "An association between two variables' group means was tested by the Bayes factor of adding "
    "the means of one to the regression of the other, in the less favourable direction, with a "
    f"prior probability of {PRIOR_PROBABILITY}."
)
_GRAPH_PRIORS = frozendict(
    auto="The prior on each node's number of parents was beta-binomial, with the probability of a "
    "link estimated from the data as {0[density]:.2g}.",
    size="The prior on graphs gave each number of parents of a node the same total weight.",
    uniform="All allowed graphs had the same prior probability.",
    learned="The prior on graphs was estimated from the data (empirical Bayes): the edge density, "
    "and its heterogeneity among parents and among children.",
)
_REPLICATES = frozendict(
    parametric="simulated from a given graph (a parametric bootstrap)",
    nonparametric="of {} drawn with replacement (a nonparametric bootstrap)",
    leave_out="with some {} left out",
)

type Settings = Mapping[str, Any]


def format_methods(idata: xr.DataTree, data: DataSummary | None, *, has_effects: bool) -> str:
    """Return a paragraph that describes the model, the run and the software versions."""
    metadata = record_of(idata)
    settings, sentences = get_settings(idata), []
    if data is None:
        sentences.append("The network was learned from a table of local scores.")
    else:
        sentences += [
            *_describe_nodes(settings, data),
            *_describe_priors(settings, metadata),
            *_describe_missing_values(settings, data),
        ]
        if metadata["kind"] == "dags":
            sentences += _describe_graph_model(settings, metadata)
            if "arcs" in idata.children and "between_group" in idata["arcs"].data_vars:
                sentences.append(_BETWEEN_GROUP)
    sentences += _describe_run(idata, metadata, data)
    if has_effects:
        if resolve_score(settings["score"]).is_closed_form:
            sentences.append("For effects, each variable was refitted as an additive regression.")
        averaged = ", and averaged over the graphs that contain the edge" * (
            metadata["kind"] == "dags"
        )
        sentences.append(
            "Effects are posterior medians with 95% credible intervals, adjusted for the child's "
            f"other parents{averaged}."
        )
    versions = dict(metadata["versions"])
    bnppl_version = versions.pop("bnppl")
    dependencies = ", ".join(f"{name} {version}" for name, version in versions.items())
    return " ".join([*sentences, f"The analysis used bnppl {bnppl_version} ({dependencies})."])


def _describe_nodes(settings: Settings, data: DataSummary) -> Iterator[str]:
    nodes = settings["max_parents"]
    is_regression = not resolve_score(settings["score"]).is_closed_form
    kind = "an additive" if is_regression else "a"
    size = f"{len(nodes):,} variables on {data.row_count:,} rows"
    yield f"We modelled {size} as {kind} Bayesian network."
    if panel := settings.get("dynamic"):
        within = "and also" if panel["contemporaneous"] else "but not"
        yield (
            f"Rows were ordered by {panel['time']}, and parents could lie up to "
            f"{_format_count(panel['lags'], 'step')} back, {within} at the same time."
        )
    if is_regression:
        counts = Counter(format_family_name(settings["families"][node]) for node in nodes)
        families = _format_list(f"{count} {family}" for family, count in counts.most_common())
        yield f"Each variable was a regression on its parents ({families})."
    if transformed := [
        f"{_format_list(names)} entered {phrase}"
        for transform, phrase in (("log", "on the log scale"), ("log1p", "as log(1 + x)"))
        if (names := [name for name, value in settings["transforms"].items() if value == transform])
    ]:
        yield f"As parents, {', and '.join(transformed)}."
    if data.group_counts:
        groups = _format_list(
            f"{name} ({count:,} groups)" for name, count in data.group_counts.items()
        )
        group_nodes = settings["group_nodes"]
        targets = (
            "each variable that varies within them"
            if group_nodes is None
            else _format_list(group_nodes)
        )
        yield f"Random intercepts for {groups} were given to {targets or 'no variable'}."
    if settings["adjust"]:
        yield f"All regressions were adjusted for {_format_list(settings['adjust'])}."
    for role, auxiliary_kind in AUXILIARY_KINDS.items():
        for node, column in settings[role].items():
            yield f"The {auxiliary_kind.description} of {node} was given by {column}."
    if settings["interventions"]:
        yield f"The interventions in each row were given by {settings['interventions']}."


def _describe_priors(settings: Settings, metadata: Settings) -> Iterator[str]:
    if not resolve_score(settings["score"]).uses_priors:
        return
    if settings["priors"] == "abn":
        yield (
            "Priors were those of the R package abn: normal with variance 1000 on coefficients, "
            "and Gamma(1, 0.00005) on precisions."
        )
        return
    priors = asdict(Priors()) if settings["priors"] == "default" else settings["priors"]
    sd_priors = [f"{priors['sigma']:g} on residual standard deviations"]
    sd_priors += [f"{priors['group_sigma']:g} on those of groups"] * bool(settings["group"])
    scaling = "with predictors centred and continuous variables standardised" * priors["autoscale"]
    is_learned = metadata["kind"] == "dags" and metadata.get("learned_priors")
    yield (
        f"{'For effects, priors' if is_learned else 'Priors'} were normal on slopes "
        f"(standard deviation {priors['slope']:g}) and intercepts "
        f"({priors['intercept']:g}), and exponential with mean {_format_list(sd_priors)}, "
        f"{scaling or 'in the units of the data'}."
    )


def _describe_missing_values(settings: Settings, data: DataSummary) -> Iterator[str]:
    if dropped := settings["dropped_rows"]:
        yield f"We excluded {_format_count(dropped, 'further row')} with missing values."
    if data.missing_count:
        yield (
            f"We imputed {_format_count(data.missing_count, 'missing value')} under the model, "
            "assuming that values were missing at random."
        )


def _describe_graph_model(settings: Settings, metadata: Settings) -> Iterator[str]:
    score, method = settings["score"], metadata["run"]["method"]
    if isinstance(score, Mapping):
        arguments = ", ".join(
            f"{k} = {v}" for k, v in score.items() if k != "name" and v is not None
        )
        suffix = f" ({arguments})" if arguments else ""
        yield f"Graphs were compared by the {score['name']} score{suffix}."
    else:
        yield f"Each graph was scored by {_SCORES.get(score, score)}."
    yield from _describe_terms(settings)
    if learned := metadata.get("learned_priors"):
        yield (
            "In these scores the prior standard deviation of standardised slopes was estimated "
            f"from the data (empirical Bayes) as {learned['slope']:.2g}."
        )
    is_learned = settings.get("dynamic", {}).get("learns_prior") and method != "bootstrap"
    prior = "learned" if is_learned else settings["graph_prior"]
    is_named = isinstance(prior, str)
    yield (_GRAPH_PRIORS[prior] if is_named else "Edge priors were user-specified.").format(learned)
    max_parents = max(settings["max_parents"].values())
    if max_parents < len(settings["max_parents"]) - 1:
        yield f"A node could have at most {_format_count(max_parents, 'parent')}."
    if settings["tiers"]:
        tiers = [_format_list(tier) for tier in settings["tiers"]]
        tiers += ["the rest"] * bool(
            settings["max_parents"].keys() - {*t for t in settings["tiers"]}
        )
        yield f"No edge could point backward in this order: {'; then '.join(tiers)}."
    if settings["candidates"]:
        yield "Parents were restricted to specified candidates."
    for name, verb in (("ban", "banned"), ("retain", "required")):
        if edges := settings[name]:
            yield f"We {verb} {_format_list(f'{parent} → {child}' for parent, child in edges)}."


def _describe_terms(settings: Settings) -> Iterator[str]:
    if settings["terms"] != "linear":
        yield (
            "Graphs were compared on a robust scale: numeric parents and normal or lognormal "
            "responses were replaced by their normal scores, and extreme counts were capped. Each "
            "regression's evidence was averaged over optional smooth terms and pairwise "
            "interactions."
        )
        if {*settings["group"]} - {settings.get("dynamic", {}).get("subject")}:
            yield "Parents were centred within groups, so that edges hold within groups."
    if isinstance(settings["terms"], Mapping):
        for node, terms in settings["terms"].items():
            yield f"The terms of {node} were fixed as {_format_list(to_list(terms)) or 'linear'}."
    if settings["orientation"] == "equivalence":
        yield (
            "Markov-equivalent graphs were given the same evidence, so that no direction depends "
            "on the shape of a variable's distribution."
        )
        if settings["censored"] or settings["events"]:
            yield "A censored time could be a parent only in a required edge."


def _describe_run(
    idata: xr.DataTree, metadata: Settings, data: DataSummary | None
) -> Iterator[str]:
    run, sizes = metadata["run"], idata["posterior"].sizes
    chain_count, draw_count = sizes.get("chain", 1), sizes.get("draw", 1)
    sample_size = f"{_format_count(chain_count, 'chain')} of {_format_count(draw_count, 'draw')}"
    if metadata["kind"] == "fit":
        algorithm = "NUTS" if run["method"] == "nuts" else "a Laplace approximation"
        yield (
            f"The graph was taken as known, and its parameters were drawn by {algorithm} "
            f"({sample_size})."
        )
    elif run["method"] == "bootstrap":
        units = "whole groups" if data and data.group_counts else "rows"
        yield (
            f"The best graph was sought ({run['search']} search) in each of {draw_count:,} data "
            "sets "
            f"{_REPLICATES[run['kind']].format(units)}. A link's support is the proportion of "
            "these graphs that contain it in either direction."
        )
    else:
        algorithm = (
            "exactly and independently" if run["method"] == "exact" else f"by MCMC ({sample_size})"
        )
        yield (
            f"We drew {_format_count(chain_count * draw_count, 'graph')} from the posterior "
            f"{algorithm}. A link's "
            "probability is the proportion of them that contain it in either direction."
        )
    if "refinement" in idata.children:
        count = idata["refinement"].sizes["set"]
        yield f"The {count:,} most probable parent sets were scored by NUTS and bridge sampling."
    if "random_seed" in idata.attrs:
        yield f"The random seed was {idata.attrs['random_seed']}."
    if not run["converged"]:
        yield "The run did not pass its convergence checks."


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _format_list(items: Iterable[str]) -> str:
    names = list(items)
    if len(names) > _MAX_LIST_ITEMS + 1:
        names[_MAX_LIST_ITEMS:] = [f"{len(names) - _MAX_LIST_ITEMS:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
