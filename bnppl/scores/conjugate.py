"""The closed-form scores."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import inf
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from bnppl.data.columns import Column
from bnppl.families.categorical import BERNOULLI, CATEGORICAL
from bnppl.families.continuous import GAUSSIAN
from bnppl.families.detection import check_not_identifier, detect_families
from bnppl.families.family import NodeFamily
from bnppl.nodes.conjugate import counts
from bnppl.nodes.conjugate.node import ConjugateNode
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import ModelData
from bnppl.nodes.node_model import NodeModel
from bnppl.scores.score import Score
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Message, Option
from bnppl.utils.typing import Bools, Floats


@dataclass(frozen=True, slots=True)
class ConjugateScore(Score):
    column_kind: ClassVar[str] = "discrete"  # or "continuous" or "mixed"
    is_closed_form = True
    unsupported_settings = (
        "group",
        "adjust",
        "transforms",
        "offsets",
        "trials",
        "censored",
        "events",
        "priors",
    )

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        raise NotImplementedError

    def get_wishart_df(self, node_count: int) -> float | None:
        return None

    def get_node_model(self, design: Design, child: int) -> NodeModel:
        return ConjugateNode(design, child, self)

    def estimate_costs(self, model_data: ModelData) -> Floats:
        nodes = model_data.variables[: model_data.node_count]
        if self.column_kind == "mixed":
            return np.full(len(nodes), 5e-6 + 1e-8 * model_data.row_count)
        return np.array([ConjugateNode.estimate_cost(model_data, node) for node in nodes])

    def detect_families(
        self, columns: Sequence[Column], table: Sequence[Column], groups: Sequence[str]
    ) -> list[NodeFamily]:
        return [_detect_family(column, self) for column in columns]

    def check_family(self, column_name: str, family: NodeFamily) -> None:
        if family.name not in (GAUSSIAN.name, BERNOULLI.name, CATEGORICAL.name):
            raise InputError(
                t"{Option('score', self.name)} has no {family.name} family for {column_name!r}. "
                t"Use 'gaussian' or 'categorical' for it, or use {Option('score', 'laplace')}."
            )

    def check_model(self, model_data: ModelData) -> None:
        for node in model_data.variables[: model_data.node_count]:
            if self.column_kind == ("continuous" if node.column.levels else "discrete"):
                raise InputError(
                    t"{Option('score', self.name)} takes only {self.column_kind} columns, and "
                    t"{node.name!r} is not one. Exclude it, or use {Option('score', 'bic-cg')}."
                )
        self.get_wishart_df(model_data.node_count)
        Score.check_model(self, model_data)

    def find_impossible_edges(self, model_data: ModelData) -> dict[str, Bools]:
        nodes = model_data.variables[: model_data.node_count]
        is_discrete = np.array([bool(node.column.levels) for node in nodes])
        reason: str = Message(
            t"under {Option('score', self.name)} a discrete node has no continuous parent"
        )
        return {reason: np.outer(~is_discrete, is_discrete)} if self.column_kind == "mixed" else {}

    def serialize(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


def _detect_family(column: Column, score: ConjugateScore) -> NodeFamily:
    kind = score.column_kind
    if not column.levels and kind == "continuous":
        check_not_identifier(column)
        return GAUSSIAN
    distinct_count = len(column.levels) or len(np.unique(column.values[~np.isnan(column.values)]))
    if distinct_count == 2:
        return BERNOULLI
    if column.levels:
        return CATEGORICAL
    if kind == "mixed":
        return CATEGORICAL if detect_families([column], (), None)[0].max_levels else GAUSSIAN
    check_not_identifier(column)
    if distinct_count > min(CATEGORICAL.max_levels, len(column.values) / 2):
        raise InputError(
            t"{Option('score', score.name)} takes only discrete columns, and {column.name!r} holds "
            t"{distinct_count} different numbers. Discretise it, exclude it, or use "
            t"{Option('score', 'bic-cg')}."
        )
    return CATEGORICAL


def _check_positive(record: object, setting: str) -> None:
    value = getattr(record, setting)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
        raise InputError(
            f"{setting} of {type(record).__name__} is {value!r}. Pass a number above 0."
        )
    object.__setattr__(record, setting, float(value))


@dataclass(frozen=True, slots=True)
class BDeu(ConjugateScore):
    """The Dirichlet score of a full probability table, equal for Markov-equivalent DAGs.

    Parameters
    ----------
    iss : float
        The equivalent sample size, distributed uniformly over the table's cells.

    References
    ----------
    Heckerman, Geiger and Chickering (1995), Machine Learning 20, 197-243.

    Examples
    --------
    >>> BDeu(iss=10)
    BDeu(iss=10.0)
    """

    name = "bdeu"
    iss: float = 1.0

    def __post_init__(self) -> None:
        _check_positive(self, "iss")

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.ALL_CONFIGURATIONS, self.iss


@dataclass(frozen=True, slots=True)
class BDs(ConjugateScore):
    """The Dirichlet score for sparse tables.

    Parameters
    ----------
    iss : float
        The equivalent sample size, distributed over the observed parent configurations.

    References
    ----------
    Scutari (2016), Proceedings of Machine Learning Research 52, 438-448.
    """

    name = "bds"
    iss: float = 1.0

    def __post_init__(self) -> None:
        _check_positive(self, "iss")

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.OBSERVED_CONFIGURATIONS, self.iss


@dataclass(frozen=True, slots=True)
class K2(ConjugateScore):
    """The Dirichlet score with a pseudocount of 1 in each cell (Cooper and Herskovits 1992)."""

    name = "k2"

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.PER_CELL, 1.0


@dataclass(frozen=True, slots=True)
class BGe(ConjugateScore):
    """The normal-Wishart score of a linear Gaussian network, centred on the columns' means.

    Parameters
    ----------
    iss_mu : float
        The equivalent sample size of the prior on the means.
    iss_w : float, optional
        The Wishart's degrees of freedom: above the number of nodes plus 1, and by default that
        number plus 2.

    References
    ----------
    Kuipers, Moffa and Heckerman (2014), Annals of Statistics 42, 1689-1691.
    """

    name = "bge"
    column_kind = "continuous"
    iss_mu: float = 1.0
    iss_w: float | None = None

    def __post_init__(self) -> None:
        _check_positive(self, "iss_mu")
        if self.iss_w is not None:
            _check_positive(self, "iss_w")

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.ALL_CONFIGURATIONS, self.iss_mu

    def get_wishart_df(self, node_count: int) -> float:
        if self.iss_w is not None and self.iss_w <= node_count + 1:
            raise InputError(
                f"iss_w of BGe is {self.iss_w:g}. With {node_count} nodes, pass a number above "
                f"{node_count + 1}."
            )
        return 2.0 if self.iss_w is None else self.iss_w - node_count


@dataclass(frozen=True, slots=True)
class Criterion(ConjugateScore):
    """A maximised log likelihood minus a penalty. `name` specifies the penalty and the model."""

    name: str  # type: ignore[misc]
    column_kind: str = field()  # type: ignore[misc]

    def get_prior_or_penalty(self, row_count: int) -> tuple[int, float]:
        return counts.NO_PRIOR, 1.0 if self.name.startswith("aic") else math.log(row_count) / 2

    def serialize(self) -> dict[str, Any]:
        return {"name": self.name}


CRITERIA = [
    Criterion(f"{rule}-{suffix}", column_kind)
    for suffix, column_kind in (("table", "discrete"), ("g", "continuous"), ("cg", "mixed"))
    for rule in ("bic", "aic", "mdl")
]
