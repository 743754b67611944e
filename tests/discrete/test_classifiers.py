import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import CategoricalNB
from sklearn.utils.estimator_checks import check_estimator

from bnppl.discrete import NaiveBayes, NetworkClassifier, TreeAugmentedBayes


@pytest.mark.parametrize("classifier_class", [NaiveBayes, TreeAugmentedBayes, NetworkClassifier])
def test_classifier_passes_estimator_checks(classifier_class):
    check_estimator(classifier_class(), on_skip=None)


def test_naive_bayes_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    X = (y[:, None] + rng.binomial(2, 0.3, (200, 4))) % 4
    reference = CategoricalNB(class_prior=(np.bincount(y) + 1) / 203).fit(X, y)
    np.testing.assert_allclose(NaiveBayes().fit(X, y).predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("classifier_class", [TreeAugmentedBayes, NetworkClassifier])
def test_fit_learns_edges_between_features(classifier_class):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((600, 3)) < [0.5, 0.3, 0.3], columns=["noise", "a", "b"])
    y = X["a"] ^ X["b"]
    assert classifier_class().fit(X, y).score(X, y) == 1
    assert NaiveBayes().fit(X, y).score(X, y) < 0.95


@pytest.mark.parametrize("classifier_class", [NaiveBayes, TreeAugmentedBayes, NetworkClassifier])
def test_predict_proba_marginalizes_missing_values_and_unseen_levels(classifier_class):
    X = pd.DataFrame(
        {"breed": ["duroc", "york", None, "york"] * 9, "weight": np.linspace(60, 90, 36)}
    )
    classifier = classifier_class().fit(
        X, pd.Series(["ill", "well", "ill", "well"] * 9, name="state")
    )
    new_rows = pd.DataFrame({"breed": ["Duroc", None, "saddleback"], "weight": np.nan})
    network = classifier.network_
    expected = [network.query("state", {"breed": "duroc"}), *[network.query("state")] * 2]
    np.testing.assert_allclose(classifier.predict_proba(new_rows), expected)
