"""The score that compares graphs: a `Score` with a model's terms, orientation and priors."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from bnppl.graphs.constraints import Constraints
from bnppl.graphs.parent_sets import to_parent_lists
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import ModelData
from bnppl.scores.cost import estimate_term_seconds
from bnppl.scores.equivalence import EquivalentScorer, PairGains
from bnppl.scores.exposure import find_exposure_order
from bnppl.scores.learned_priors import LearnedPriors
from bnppl.scores.local import LocalScores
from bnppl.scores.node_scorer import NodeScorer, is_regression
from bnppl.scores.score import Score
from bnppl.scores.screening import ScreeningScorer
from bnppl.utils.cache import Cache
from bnppl.utils.typing import Floats, Ints, ParentSets, Scorer
lazy from bnppl.nodes.nuts.evidence import EvidenceEstimator, build_evidence_estimator
lazy from bnppl.scores.sampled_evidence import build_corrected_estimator

_MIN_SCREENED_SECONDS = 1e-5


@dataclass(frozen=True, slots=True, eq=False)
class NetworkScore:
    """Nodes with the same label in `components` are reordered by `scores.equivalence`."""

    score: Score
    is_robust: bool = False
    learned: LearnedPriors | None = None
    components: Ints | None = None

    @property
    def is_linear_evidence(self) -> bool:
        """Whether a DAG's score is the evidence of the linear model that `fit` samples."""
        return not self.is_robust and self.learned is None and self.components is None

    def build_scorer(self, design: Design, *, low_precision: bool = False) -> Scorer:
        """Return the function from a child and its parent sets to scores, for complete data."""
        if self.score.is_sampled:
            estimate = self.get_estimator(design)
            return lambda child, sets: np.array(
                [
                    estimate(int(child), (*parents,)).log_evidence
                    for parents in to_parent_lists(sets)
                ]
            )
        if self.is_linear_evidence:
            return self.score.build_scorer(design, low_precision=low_precision)
        return NetworkScorer(self, design)

    def get_estimator(self, design: Design, seed: int = 0) -> EvidenceEstimator:
        """Return the NUTS estimator of the scores, whose results are kept with `design`."""

        def build_estimator() -> EvidenceEstimator:
            if self.is_linear_evidence:
                return build_evidence_estimator(design, seed)
            return build_corrected_estimator(NetworkScorer(self, design), seed)

        return design.cache.get_or_build((self, seed), build_estimator)

    def build_screening_scorer(self, design: Design) -> ScreeningScorer:
        """Return a cheap approximation to the scores of regressions, for complete data."""
        slope = self.learned.slope if self.learned else design.model_data.priors.slope
        return ScreeningScorer(design, slope)

    def build_local_scores(
        self,
        design: Design,
        constraints: Constraints,
        log_prior: Scorer,
        *,
        low_precision: bool = False,
    ) -> LocalScores:
        """Return the scores of complete data, with a screening score unless they are as cheap."""
        seconds = self.estimate_costs(design.model_data)
        is_cheap = self.score.is_closed_form or seconds.max() < _MIN_SCREENED_SECONDS
        return LocalScores(
            constraints,
            self.build_scorer(design, low_precision=low_precision),
            log_prior,
            np.ones(len(seconds)) if self.score.is_sampled else seconds,
            None if is_cheap else self.build_screening_scorer(design),
            self.components is not None and bool(np.bincount(self.components).max() > 1),
        )

    def estimate_costs(self, model_data: ModelData) -> Floats:
        """Estimate each node's seconds for one parent set of a full table."""
        seconds = self.score.estimate_costs(model_data)
        if not self.is_linear_evidence:
            for child, node in enumerate(model_data.variables[: model_data.node_count]):
                if is_regression(node):
                    seconds[child] = estimate_term_seconds(model_data, node, seconds[child])
        return seconds


@dataclass(frozen=True, eq=False)
class NetworkScorer:
    """A `Scorer` for one complete data set."""

    settings: NetworkScore
    design: Design

    def __call__(self, child: int, parent_sets: ParentSets) -> Floats:
        return self._cache.get_or_build(child, lambda: self._build_child_scorer(child))(
            child, parent_sets
        )

    @cached_property
    def node_scorer(self) -> NodeScorer:
        learned = self.settings.learned
        return NodeScorer(self.design, self.settings.is_robust, learned.slope if learned else None)

    @cached_property
    def _experiments(self) -> Ints:
        return label_experiments(self.design.model_data)

    @cached_property
    def _cache(self) -> Cache:
        return Cache()

    def _build_child_scorer(self, child: int) -> Scorer:
        model_data, components = self.design.model_data, self.settings.components
        variable = model_data.variables[child]
        if components is None or (is_member := components == components[child]).sum() == 1:
            return self.node_scorer
        if (rows := variable.likelihood_rows) is not None:
            # A node that is constant in these rows has no regression, so it is conditioned on.
            nodes = model_data.variables[: model_data.node_count]
            is_member &= [np.unique(node.column.values[rows]).size > 1 for node in nodes]
            if not is_member[child]:
                return self.node_scorer
        # An experiment on the child tells its parents from its children. Reordering keeps that,
        # since all members are regressed under this one experiment.
        experiments = np.where(is_member, self._experiments, -1)
        target = int(np.argmax(experiments == experiments[child]))
        is_shared = (experiments[is_member] == experiments[child]).all()
        score_directed = partial(self.node_scorer, target=None if is_shared else target)
        return self._cache.get_or_build(
            (EquivalentScorer, target),
            lambda: EquivalentScorer(
                score_directed,
                np.append(is_member, False),
                PairGains(score_directed, len(is_member)),
                find_exposure_order(self.design),
            ),
        )


def find_components(model_data: ModelData, constraints: Constraints) -> Ints:
    """Label the nodes that the constraints allow to be ancestors of one another.

    A submodel may need particular parents, so it is left out unless it takes any set of the others.
    """
    allowed, limits = constraints.allowed, constraints.max_parents
    labels = connected_components(allowed, connection="strong")[1]
    is_reordered = np.ones(len(allowed), dtype=bool)
    for index, node in enumerate(model_data.variables[: model_data.node_count]):
        if not is_regression(node):
            members = labels == labels[index]
            inputs = allowed[:, members].any(axis=1) & (np.arange(len(allowed)) != index)
            is_reordered[index] = (
                allowed[inputs, index].all()
                and not constraints.required[:, index].any()
                and limits[index] >= limits[members].max()
            )
    edges = allowed & np.outer(is_reordered, is_reordered)
    return np.asarray(connected_components(edges, connection="strong")[1], np.int64)


def label_experiments(model_data: ModelData) -> Ints:
    """Give the same label to nodes with the same likelihood rows and soft interventions."""
    labels: dict[tuple[object, ...], int] = {}
    result = []
    for node in model_data.variables[: model_data.node_count]:
        covariates = (model_data.variables[index] for index in node.covariates)
        key = (
            node.rows_key,
            *(c.column.values.tobytes() for c in covariates if c.is_indicator),
        )
        result.append(labels.setdefault(key, len(labels)))
    return np.array(result)
