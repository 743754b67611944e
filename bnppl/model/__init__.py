"""The model: a table, with each column's family and the constraints on the graph."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
lazy import pymc as pm

from bnppl.data.frames import to_pandas
from bnppl.families.family import NodeFamily
from bnppl.families.priors import Priors
from bnppl.graphs.constraints import Candidates, Constraints, get_dag_parents, to_list
from bnppl.graphs.formula import Edges
from bnppl.graphs.parent_sets import pad_sets
from bnppl.model import display
from bnppl.model.arguments import (
    AnyFamily,
    Names,
    Terms,
    deserialize_settings,
    normalize_arguments,
    serialize_settings,
)
from bnppl.model.derived_columns import check_derived_columns
from bnppl.model.grouping import check_levels
from bnppl.model.scoring import check_nuts_support
from bnppl.model.spec import ModelSpec, build_model_spec, check_new_model
from bnppl.nodes.design_matrix import Design, build_design
from bnppl.nodes.pymc_model import build_pymc_model
from bnppl.nodes.registry import get_node_kind
from bnppl.scores.distributed import distribute_scores
from bnppl.scores.graph_prior import GraphPrior, build_prior_scorer
from bnppl.scores.local import LocalScores, build_table
from bnppl.scores.score import Score
from bnppl.scores.table import ScoreTable
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.saved_settings import MODEL_CLASS_LOADERS
from bnppl.utils.validation import check_names
lazy from bnppl.nodes.nuts.evidence import (
    EvidenceEstimator,
)


class Model:
    """A table whose columns are the nodes of a network, each a regression on its parents.

    A model is immutable and cheap to create. Print it to see the inferred families.

    Parameters
    ----------
    data : DataFrame of pandas or polars, or Arrow table
        Every column is a node, unless another argument assigns it a role.
    families : dict, optional
        `{column: name or Family}`. Other families are inferred from the values.
    exclude : list of str, optional
        Columns to ignore.
    transforms : dict, optional
        `{column: "identity", "log" or "log1p"}`: the transform applied to it as a parent.
    group : str or list of two str, optional
        Columns that cluster the rows. Write `"farm/pen"` if pen labels repeat across farms.
    group_nodes : list of str, optional
        The nodes that get random intercepts. By default, all.
    levels : dict, optional
        `{column: group or None}`: the grouping in which a column is measured once per group.
    max_parents : int or dict, optional
        By default there is no limit, unless a node has few rows for its candidate parents.
    candidates : dict or DiGraph, optional
        `{node: its possible parents}`.
    ban, retain : list of (parent, child), DiGraph or str, optional
        Edges to forbid, or to require. A formula is as in abn: `"~child|parent1:parent2"`.
    tiers : list of lists of str, optional
        Nodes in time order. No edge points to an earlier tier; nodes not listed form the last.
    adjust : list of str, optional
        Covariates of every node, which are not nodes themselves.
    offsets, trials, censored, events : dict, optional
        `{node: column}`: a count's time at risk; a binomial's denominator; true where a time is
        right-censored; true where a time ended in the event.
    terms : "auto", "linear" or dict
        "auto" averages over optional smooths and interactions, on a scale that is robust to
        outliers and skewness, and within groups. `{node: ["spline(age)", "sex:dose"]}` fixes the
        terms of some nodes.
    orientation : "equivalence" or "likelihood"
        "equivalence" scores Markov-equivalent DAGs alike. "likelihood" lets the families' shapes
        decide directions too.
    priors : "default", "abn" or Priors
        "default" learns the slopes' scale. "abn", like any score but "laplace" and "nuts", implies
        linear terms and `orientation="likelihood"`.
    graph_prior : "auto", "size", "uniform", or a matrix of edge probabilities with parents in rows
        "auto" learns the graph's density under the default priors, and is "size" under others.
    score : str or BDeu
        `"laplace"`, `"nuts"`, `"bic"` or `"aic"` for regression nodes, or a conjugate score.
    missing : "impute" or "drop"
    interventions : str, optional
        A column that names, for each row, the nodes that were intervened on.
    soft : list of str, optional
        The nodes whose interventions are soft: they shift the node instead of setting it.

    Examples
    --------
    >>> import bnppl as bn
    >>> model = bn.Model(bn.example(), group="farm")
    >>> model.families["worms"].name
    'negative_binomial'
    """

    spec: ModelSpec

    def __init__(
        self,
        data: pd.DataFrame,
        families: Mapping[str, AnyFamily] | None = None,
        *,
        exclude: Names = None,
        transforms: Mapping[str, str] | None = None,
        group: Names = None,
        group_nodes: Names = None,
        levels: Mapping[str, str | None] | None = None,
        max_parents: int | Mapping[str, int] | None = None,
        candidates: Candidates | None = None,
        ban: Edges | None = None,
        retain: Edges | None = None,
        tiers: Sequence[Sequence[str]] | None = None,
        adjust: Names = None,
        offsets: Mapping[str, str] | None = None,
        trials: Mapping[str, str] | None = None,
        censored: Mapping[str, str] | None = None,
        events: Mapping[str, str] | None = None,
        terms: Terms = "auto",
        orientation: str = "equivalence",
        priors: str | Priors = "default",
        graph_prior: GraphPrior = "auto",
        score: str | Score = "laplace",
        missing: str = "impute",
        interventions: str | None = None,
        soft: Names = None,
    ) -> None:
        data = to_pandas(data)
        arguments = {
            name: value for name, value in locals().items() if name not in ("self", "data")
        }
        self._initialize(spec := build_model_spec(data, normalize_arguments(arguments)))
        check_derived_columns(spec.model_data.variables[: spec.model_data.node_count], spec.data)

    def _initialize(self, spec: ModelSpec, *, is_new: bool = True) -> Self:
        """Set the state of the model. Every way to create one ends here."""
        if is_new:
            check_new_model(spec)
        vars(self)["spec"] = spec
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Model is immutable. Use model.replace({name}=...).")

    def __getstate__(self) -> dict[str, Any]:
        # Cached scorers hold addresses of compiled code, which are invalid in another process.
        return {"spec": self.spec}

    def __repr__(self) -> str:
        return display.render_text(self.spec, self._format_notes())

    def _repr_html_(self) -> str:
        return display.render_html(self.spec, self._format_notes())

    def _format_notes(self) -> list[str]:
        return display.format_notes(self.spec)

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes, in column order."""
        return list(self.spec.constraints.nodes)

    @property
    def families(self) -> dict[str, NodeFamily]:
        """Each node's family."""
        model_data = self.spec.model_data
        return {node.name: node.family for node in model_data.variables[: model_data.node_count]}

    @property
    def data(self) -> pd.DataFrame:
        """The rows and columns in use."""
        return self.spec.data.copy(deep=False)

    @property
    def conditioned(self) -> list[str]:
        """The nodes that are conditioned on and not modelled, such as lagged variables."""
        return []

    @property
    def constraints(self) -> Constraints:
        return self.spec.constraints

    @cached_property
    def design(self) -> Design:
        return build_design(self.spec.model_data)

    @cached_property
    def holes(self) -> dict[str, int]:
        """The number of missing values of each node that has any."""
        variables = self.spec.model_data.variables
        counts = {v.name: int(np.count_nonzero(np.isnan(v.column.values))) for v in variables}
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def local_scores(self) -> LocalScores:
        """The scores of any parent sets, on demand."""
        self._require_complete_data()
        spec = self.spec
        log_prior = build_prior_scorer(spec.graph_prior, spec.model_data.node_count)
        return spec.network_score.build_local_scores(self.design, spec.constraints, log_prior)

    @cached_property
    def sampled_evidence(self) -> EvidenceEstimator:
        """The cached NUTS estimator of the evidence of any parent set."""
        self._require_complete_data()
        check_nuts_support(self.spec.model_data, self.spec.arguments.score)
        return self.spec.network_score.get_estimator(self.design)

    def summary(self) -> pd.DataFrame:
        """Return each node's family, transform, levels, grouping, missing count and max_parents."""
        return display.build_summary_table(self.spec)

    def local_score(self, child: str, parents: Iterable[str] = ()) -> float:
        """Return the log evidence of `child` given `parents`, ignoring the constraints."""
        return self._score_parent_set(*self.positions(child, parents))

    def positions(self, child: str, parents: Iterable[str]) -> tuple[int, tuple[int, ...]]:
        """Validate `child` and `parents`, and return their node indices."""
        parents = to_list(parents)
        node_index = {node: index for index, node in enumerate(self.nodes)}
        check_names([child, *parents], node_index, where="the parent set", kind="node")
        if child in parents:
            raise InputError(f"{child!r} cannot be its own parent. Remove it from the parents.")
        parent_set = tuple(sorted({node_index[parent] for parent in parents}))
        check_levels(self.spec.model_data, node_index[child], parent_set)
        return node_index[child], parent_set

    def score(self, dag: Edges) -> float:
        """Return the log evidence of a DAG, without the graph prior."""
        return sum(
            self._score_parent_set(*node) for node in enumerate(get_dag_parents(dag, self.nodes))
        )

    def distribute_scores(self, executor: Executor | None) -> LocalScores:
        spec = self.spec
        return distribute_scores(self.local_scores, spec.network_score, spec.model_data, executor)

    def score_table(
        self, *, executor: Executor | None = None, progressbar: bool = True
    ) -> ScoreTable:
        """Score every parent set that the constraints allow. The table is cached."""
        scores = self.distribute_scores(executor)
        if "_table" not in vars(self):
            vars(self)["_table"] = build_table(scores, progressbar=progressbar)
        table: ScoreTable = vars(self)["_table"]
        return table

    def to_pymc(self, dag: Edges) -> pm.Model:
        """Build the PyMC model of a DAG, with each node as an observed variable of that name."""
        self._require_complete_data()
        parents = get_dag_parents(dag, self.nodes)
        for child, parent_set in enumerate(parents):
            check_levels(self.spec.model_data, child, parent_set)
        return build_pymc_model(self.design, parents)

    def replace(self, **changes: Any) -> Self:
        """Return a model of the same data with `changes` applied to the settings."""
        return object.__new__(type(self))._initialize(self._replace_spec(changes))

    def _replace_spec(self, changes: Mapping[str, Any]) -> ModelSpec:
        data, current = self.data, vars(replace(self.spec.arguments, exclude=()))
        for name in ("families", "transforms"):
            current[name] = {c: value for c, value in current[name].items() if c in data}
        spec = build_model_spec(data, normalize_arguments(current | {**changes}))
        # Rows that this model dropped stay dropped, so the new model must report them too.
        return replace(spec, dropped_row_count=spec.dropped_row_count + self.spec.dropped_row_count)

    def settings(self) -> dict[str, Any]:
        """Return the settings, including every inferred choice, as JSON-serialisable values."""
        spec = self.spec
        model_data, limits = spec.model_data, spec.constraints.max_parents.tolist()
        variables = model_data.variables[: model_data.node_count + len(spec.arguments.adjust)]
        names: dict[int | None, str] = {
            g: grouping.name for g, grouping in enumerate(model_data.groupings)
        }
        is_regression = "transforms" not in spec.arguments.score.unsupported_settings
        resolved = replace(
            spec.arguments,
            families={v.name: v.family for v in variables},
            transforms={v.name: v.transform for v in variables if is_regression},
            levels={v.name: names.get(v.measurement_level) for v in variables if names},
            max_parents=dict(zip(self.nodes, limits, strict=True)),
            exclude=(),
            terms=spec.arguments.terms if spec.arguments.has_terms else "linear",
            orientation="equivalence" if spec.arguments.is_equivalent else "likelihood",
        )
        if isinstance(spec.graph_prior, str):
            resolved = replace(resolved, graph_prior=spec.graph_prior)
        return serialize_settings(resolved, self.nodes) | {"dropped_rows": spec.dropped_row_count}

    @classmethod
    def from_settings(
        cls,
        data: pd.DataFrame,
        settings: Mapping[str, Any],
        families: Mapping[str, AnyFamily] = frozendict(),
    ) -> Self:
        """Rebuild a model from its `data` and `settings`. `families` supplies custom families."""
        data = to_pandas(data)
        subclasses = (load() for key, load in MODEL_CLASS_LOADERS.items() if key in settings)
        model_class: type[Self] = next(subclasses, cls)
        settings = {name: value for name, value in settings.items() if name != "dropped_rows"}
        spec = model_class._restore_spec(data, settings, families)
        return object.__new__(model_class)._initialize(spec, is_new=False)

    @staticmethod
    def _restore_spec(
        data: pd.DataFrame, settings: Mapping[str, Any], families: Mapping[str, AnyFamily]
    ) -> ModelSpec:
        return build_model_spec(data, deserialize_settings(settings, families))

    def _score_parent_set(self, child: int, parents: Iterable[int]) -> float:
        check_levels(self.spec.model_data, child, parents)
        return float(self.local_scores.log_evidence(child, pad_sets([list(parents)]))[0])

    def _require_complete_data(self) -> None:
        for name, count in self.holes.items():
            raise InputError(
                t"Column {name!r} has {count} missing values, and this needs one fixed table of "
                t"scores. Use bn.sample or bn.search, which impute them, or drop incomplete rows "
                t"with {Option('missing', 'drop')}."
            )


def check_model(model: object, expected: str = "a Model") -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"Expected {expected}, not a {type(model).__name__}. Wrap a table in bn.Model(data)."
        )


def check_parametric(model: Model) -> None:
    for node, family in model.families.items():
        if not get_node_kind(family).has_parameters:
            raise InputError(
                f"Node {node!r} has the family {family.name!r}, which gives scores but has no "
                f"parameters. Use another family, as in model.replace(families={{{node!r}: ...}})."
            )


def to_screening_model(model: Model) -> Model:
    """Replace a sampled score by its approximation, for tasks that need many scores."""
    score = model.spec.arguments.score
    return model.replace(score=score.screening_score) if score.is_sampled else model


def to_linear_model(model: Model) -> Model:
    """Return the model whose local scores are the evidence of linear regressions on raw columns."""
    if model.spec.network_score.is_linear_evidence:
        return model
    priors = Priors() if model.spec.arguments.learns_priors else model.spec.arguments.priors
    return model.replace(terms="linear", orientation="likelihood", priors=priors)
