"""Validation, normalisation and serialisation of a model's settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import networkx as nx
import numpy as np

from bnppl.families.family import Family, NodeFamily
from bnppl.families.priors import AbnPriors, DefaultPriors, Priors
from bnppl.families.submodels import Submodel, is_known_name
from bnppl.graphs.constraints import Candidates
from bnppl.graphs.formula import Edges, parse_edges
from bnppl.scores.graph_prior import GraphPrior, resolve_graph_prior
from bnppl.scores.registry import resolve_score
from bnppl.scores.regression import Laplace
from bnppl.scores.score import Score
from bnppl.utils.errors import InputError
from bnppl.utils.saved_settings import add_implied_settings
from bnppl.utils.validation import check_names

type Names = str | Iterable[str] | None
type Terms = str | Mapping[str, str | Sequence[str]]
type AnyFamily = str | Family | Submodel


@dataclass(frozen=True, eq=False)
class Arguments:
    """The settings of a `Model`. Lists of names are tuples, and an omitted mapping is empty.

    A new setting takes a field here, a parameter of `Model`, and an entry in `IMPLIED_SETTINGS`.
    """

    families: Mapping[str, AnyFamily] = frozendict()
    exclude: tuple[str, ...] = ()
    transforms: Mapping[str, str] = frozendict()
    group: tuple[str, ...] = ()
    group_nodes: tuple[str, ...] | None = None
    levels: Mapping[str, str | None] = frozendict()
    max_parents: int | Mapping[str, int] | None = None
    candidates: Candidates | None = None
    ban: Edges | None = None
    retain: Edges | None = None
    tiers: Sequence[Sequence[str]] | None = None
    adjust: tuple[str, ...] = ()
    offsets: Mapping[str, str] = frozendict()
    trials: Mapping[str, str] = frozendict()
    censored: Mapping[str, str] = frozendict()
    events: Mapping[str, str] = frozendict()
    terms: Terms = "auto"
    orientation: str = "equivalence"
    priors: Priors = field(default_factory=DefaultPriors)
    graph_prior: GraphPrior = "auto"
    score: Score = field(default_factory=Laplace)
    missing: str = "impute"
    interventions: str | None = None
    soft: tuple[str, ...] = ()

    @property
    def is_bayesian(self) -> bool:
        """Whether `terms` and `orientation` apply. The other scores have fixed definitions."""
        return self.score.uses_priors and not isinstance(self.priors, AbnPriors)

    @property
    def has_terms(self) -> bool:
        return self.is_bayesian and self.terms != "linear"

    @property
    def is_equivalent(self) -> bool:
        return self.is_bayesian and self.orientation == "equivalence"

    @property
    def censored_times(self) -> list[str]:
        return [*self.censored, *self.events]

    @property
    def learns_priors(self) -> bool:
        return self.is_bayesian and isinstance(self.priors, DefaultPriors)


_NAME_LISTS = {"group_nodes", *(f.name for f in fields(Arguments) if f.default == ())}
_MAPPINGS = {f.name for f in fields(Arguments) if f.default == frozendict()}


def normalize_arguments(arguments: Mapping[str, Any]) -> Arguments:
    """Validate the type of each setting, and copy it so that the caller cannot mutate it later."""
    check_names(arguments, [f.name for f in fields(Arguments)], where="Model", kind="setting")
    normalized = {
        name: _copy_value(value) for name, value in arguments.items() if value is not None
    }
    for name in normalized.keys() & _NAME_LISTS:
        value = normalized[name]
        normalized[name] = tuple(dict.fromkeys(value)) if isinstance(value, tuple) else (value,)
    for name in normalized.keys() & _MAPPINGS:
        if not isinstance(normalized[name], Mapping):
            raise InputError(
                f"{name} is {arguments[name]!r}. Pass a dict with columns as its keys."
            )
    if not isinstance(normalized.get("tiers", ()), tuple):
        raise InputError(
            f"tiers is {arguments['tiers']!r}. Pass lists of nodes, as in [['a'], ['b']]."
        )
    check_names(
        [normalized.get("missing", "drop")], ("impute", "drop"), where="missing", kind="choice"
    )
    if not isinstance(terms := normalized.get("terms", "auto"), Mapping):
        check_names([terms], ("auto", "linear"), where="terms", kind="choice")
    orientation = normalized.get("orientation", "likelihood")
    check_names([orientation], ("equivalence", "likelihood"), where="orientation", kind="choice")
    normalized["priors"] = _resolve_priors(normalized.get("priors", "default"))
    normalized["score"] = resolve_score(normalized.get("score", "laplace"))
    return Arguments(**normalized)


def _copy_value(value: Any) -> Any:
    if isinstance(value, nx.Graph):
        return nx.freeze(nx.DiGraph(value))
    if isinstance(value, Mapping):
        return frozendict((key, _copy_value(item)) for key, item in value.items())
    if getattr(value, "ndim", 1) == 2 and np.asarray(value).dtype.kind in "biuf":
        return value.copy()
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(_copy_value, value)) if is_collection else value


def _resolve_priors(priors: object) -> Priors:
    if isinstance(priors, Priors):
        return priors
    if isinstance(priors, Mapping):
        check_names(priors, [f.name for f in fields(Priors)], where="priors", kind="scale")
        return Priors(**priors)
    check_names([priors], ("default", "abn"), where="priors", kind="priors")
    return AbnPriors() if priors == "abn" else DefaultPriors()


def serialize_settings(arguments: Arguments, nodes: Sequence[str]) -> dict[str, Any]:
    """Return the settings as JSON-serialisable values that `normalize_arguments` accepts."""
    settings = dict(vars(arguments))
    settings["families"] = {
        column: _serialize_family(f) for column, f in arguments.families.items()
    }
    for name in ("ban", "retain"):
        settings[name] = parse_edges(settings[name], nodes, where=name)
    if isinstance(graph := arguments.candidates, nx.DiGraph):
        settings["candidates"] = {node: list(graph.predecessors(node)) for node in graph}
    if isinstance(arguments.priors, AbnPriors):
        settings["priors"] = "abn"
    else:
        settings["priors"] = (
            "default" if arguments.priors == DefaultPriors() else asdict(arguments.priors)
        )
    settings["score"] = arguments.score.serialize()
    settings["graph_prior"] = resolve_graph_prior(arguments.graph_prior, nodes)
    return {name: _to_json_value(value) for name, value in settings.items()}


def deserialize_settings(
    settings: Mapping[str, Any], families: Mapping[str, AnyFamily]
) -> Arguments:
    """Invert `serialize_settings`. `families` supplies those that are not built in."""
    merged_families = {**settings["families"], **families}
    for node, family in merged_families.items():
        if isinstance(family, str) and not is_known_name(family):
            raise InputError(
                f"Node {node!r} used the custom family {family!r}, whose code is not saved. "
                f"Supply it: bn.load(path, families={{{node!r}: ...}})."
            )
    return normalize_arguments(add_implied_settings(settings) | {"families": merged_families})


def _serialize_family(family: AnyFamily) -> str:
    """Return a family's saved name, prefixed if a custom family has the name of a built-in one."""
    if isinstance(family, str):
        return family
    is_custom = isinstance(family, NodeFamily) and not family.is_built_in
    return f"own {family.name}" if is_custom and is_known_name(family.name) else family.name


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_to_json_value, value)) if isinstance(value, list | tuple) else value


def add_linear_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Default to linear terms and fixed priors, for methods that take tables of any width."""
    defaults: dict[str, Any] = {"terms": "linear", "orientation": "likelihood"}
    if resolve_score(options.get("score") or "laplace").uses_priors:
        defaults["priors"] = Priors()
    return defaults | {**options}
