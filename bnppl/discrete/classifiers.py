"""Classifiers for scikit-learn, which differ only in the structure of their network.

References
----------
Friedman, Geiger and Goldszmidt (1997), Bayesian network classifiers, Machine Learning 29.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bnppl.data.categories import find_level
from bnppl.data.columns import Level, parse_column, parse_labels, to_categorical
from bnppl.data.frames import to_pandas
from bnppl.discrete.batch_inference import compute_row_log_joints
from bnppl.discrete.discretisation import (
    assign_bins,
    compute_mutual_information,
    compute_quantile_cuts,
    format_bin_labels,
)
from bnppl.discrete.encoding import get_codes, get_named_columns
from bnppl.discrete.learning import Prior, count_cells, fit_codes
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_count
lazy from bnppl.inference.structure_learning import search
lazy from bnppl.model import Model

_MAX_INTEGER_LEVELS = 10

type _Levels = Mapping[str, Sequence[Level]]


class _Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The class is the network's first node, and the features follow in their order."""

    def __init__(self, prior: Prior = 1.0, bins: int = 5) -> None:
        self.prior = prior
        self.bins = bins

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn_edges(self, codes: Ints, levels: _Levels) -> list[tuple[str, str]]:
        target, *features = levels
        return [(target, feature) for feature in features]

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the graph and its tables."""
        bins = check_count(self.bins, name="bins", minimum=2)
        columns = self._validate_columns(X, reset=True)
        target = name if isinstance(name := getattr(y, "name", None), str) else "class"
        while target in columns:
            target += "_"
        labels = column_or_1d(y, warn=True)
        check_consistent_length(labels, next(iter(columns.values())))
        if pd.isna(labels).any():
            raise InputError("Input y contains NaN. Drop the rows whose class is missing.")
        check_classification_targets(labels)
        self.classes_, class_codes = np.unique(labels, return_inverse=True)

        levels: dict[str, Sequence[Level]] = {target: self.classes_.tolist()}
        self.cuts_: dict[str, Floats] = {}
        for name, series in columns.items():
            parsed = parse_column(name, series)
            levels[name] = node_levels = to_categorical(parsed).levels
            is_integer = all(isinstance(level, int) for level in node_levels)
            if not node_levels:
                levels[name] = ["all"]
            elif not parsed.levels and (not is_integer or len(node_levels) > _MAX_INTEGER_LEVELS):
                self.cuts_[name] = compute_quantile_cuts(parsed.values, bins)
                levels[name] = format_bin_labels(self.cuts_[name])
        codes = self._encode_features(columns, levels)
        codes[0] = class_codes
        self.network_ = fit_codes(codes, levels, self._learn_edges(codes, levels), prior=self.prior)
        return self

    def predict_log_proba(self, X: Any) -> Floats:
        """Return each class's log probability. A level not seen in `fit` counts as missing."""
        check_is_fitted(self)
        codes = self._encode_features(self._validate_columns(X, reset=False), self.network_.levels)
        log_joints = compute_row_log_joints(self.network_.numbered, codes, output_nodes=(0,))
        for row in np.flatnonzero(np.isneginf(log_joints).all(axis=1)):
            raise InputError(f"Row {row} is impossible in every class. Fit with a prior above 0.")
        return np.asarray(log_softmax(log_joints, axis=1))

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """Return the most probable class."""
        class_indices = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _validate_columns(self, X: Any, *, reset: bool) -> dict[str, pd.Series]:
        frame = to_pandas(X)
        if not isinstance(frame, pd.DataFrame):
            array = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            if array.dtype == object and not all(isinstance(v, Hashable) for v in array.flat):
                raise TypeError("Each value of the argument must be a string or a number.")
            frame = pd.DataFrame(array).add_prefix("x")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return get_named_columns(frame)

    def _encode_features(self, columns: Mapping[str, pd.Series], levels: _Levels) -> Ints:
        codes = []
        for name, series in zip(list(levels)[1:], columns.values(), strict=True):
            if name in self.cuts_:
                column = parse_column(name, series)
                if column.levels:
                    raise InputError(f"Column {name!r} is categorical, but was numeric in fit.")
                codes.append(assign_bins(column.values, self.cuts_[name]))
            else:
                column = parse_labels(name, series)
                level_indices = [find_level(levels[name], level) for level in column.levels]
                codes.append(
                    get_codes(column, [-1 if index is None else index for index in level_indices])
                )
        return np.array([np.full(len(codes[0]), -1), *codes])


class NaiveBayes(_Classifier):
    """A classifier whose features are independent given the class.

    Features may be categorical or numeric, with missing values. Non-integer features, and integer
    features with more than ten distinct values, are binned at their quantiles.

    Parameters
    ----------
    prior : float or BDeu
        The Dirichlet prior of the tables, as for `fit`.
    bins : int
        The number of bins for numeric features.

    Attributes
    ----------
    network_ : Network
    classes_ : ndarray
    cuts_ : dict

    Examples
    --------
    >>> signs = pd.DataFrame({"cough": ["yes", "yes", "no", "no"]})
    >>> classifier = NaiveBayes().fit(signs, ["sick", "sick", "well", "well"])
    >>> classifier.predict_proba(signs[:1]).round(2).tolist()
    [[0.75, 0.25]]
    """


class TreeAugmentedBayes(_Classifier):
    """Naive Bayes with a maximum-likelihood tree over the features. See `NaiveBayes` for usage."""

    def _learn_edges(self, codes: Ints, levels: _Levels) -> list[tuple[str, str]]:
        names, cardinalities = list(levels), [len(node_levels) for node_levels in levels.values()]
        feature_graph: nx.Graph[int] = nx.Graph()
        feature_graph.add_node(1)
        for pair in combinations(range(1, len(names)), 2):
            feature_graph.add_edge(
                *pair,
                weight=compute_mutual_information(count_cells(codes, (0, *pair), cardinalities)),
            )
        tree = nx.bfs_edges(nx.maximum_spanning_tree(feature_graph), 1)
        return [*super()._learn_edges(codes, levels), *((names[a], names[b]) for a, b in tree)]


class NetworkClassifier(_Classifier):
    """A classifier on the DAG with the best BDeu score. See `NaiveBayes` for usage.

    Parameters
    ----------
    prior, bins : as for `NaiveBayes`
    max_parents : int
    random_state : int, optional
        The seed of the search.
    """

    def __init__(
        self, prior: Prior = 1.0, bins: int = 5, max_parents: int = 3, random_state: int | None = 0
    ) -> None:
        super().__init__(prior, bins)
        self.max_parents = max_parents
        self.random_state = random_state

    def _learn_edges(self, codes: Ints, levels: _Levels) -> list[tuple[str, str]]:
        # In the search only, missing values form an extra level, so that no row is dropped.
        nonconstant_columns = {
            name: pd.Categorical(node_codes)
            for name, node_codes in zip(levels, codes, strict=True)
            if len(np.unique(node_codes[node_codes >= 0])) > 1
        }
        if len(nonconstant_columns) < 2:
            return []
        model = Model(pd.DataFrame(nonconstant_columns), score="bdeu", max_parents=self.max_parents)
        return list(search(model, random_seed=self.random_state, progressbar=False).edges)
