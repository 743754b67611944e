import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import bnppl as bn
from bnppl.model.separation import find_separating_edges, find_separating_parents

VALUES = np.linspace(-2, 2, 60)
LABELS = np.resize(list("pqr"), 60)
COIN = np.arange(60) % 2 == 0


@pytest.mark.parametrize(
    ("exposure", "disease"),
    [
        (VALUES, VALUES > 0),
        (VALUES.round(), (VALUES.round() > 0) | ((VALUES.round() == 0) & COIN)),
        (LABELS, (LABELS != "p") & COIN | (LABELS == "q")),
        (VALUES, np.where(VALUES > 1, "c", np.where(COIN, "a", "b"))),
        (np.where(np.arange(60) == 7, np.nan, VALUES), VALUES < 0),
    ],
    ids=["complete", "tied", "empty cell", "three levels", "missing value"],
)
def test_describe_and_fit_name_separation(exposure, disease):
    data = pd.DataFrame({"exposure": exposure, "disease": disease})
    families = {} if exposure is LABELS else {"exposure": "gaussian"}
    model = bn.Model(data, families=families, ban="disease->exposure")
    (warning,) = [text for text in bn.describe(model).warnings if text.startswith("Separation")]
    assert "level of 'disease'" in warning and "values of 'exposure'" in warning
    with pytest.warns(UserWarning, match="Separation.*'disease'.*'exposure'"):
        bn.fit(model, "exposure->disease", "laplace", draws=10, random_seed=1)


def test_find_separating_edges_omits_banned_edges_and_overlapping_classes():
    data = pd.DataFrame({"x": VALUES, "y": VALUES > 0})
    assert not list(find_separating_edges(bn.Model(data, ban="x->y")))
    data.loc[25, "y"] = True
    assert not list(find_separating_edges(bn.Model(data)))


def test_find_separating_parents_matches_linear_program():
    expected, actual = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        terms = rng.normal(size=(30, 2))
        events = 5 * terms.sum(axis=1) > rng.logistic(size=30)
        signed = np.column_stack([np.ones(30), terms]) * (2 * events - 1)[:, None]
        expected.append(
            linprog(-signed.sum(axis=0), -signed, np.zeros(30), bounds=(-1, 1)).fun < -1e-6
        )
        model = bn.Model(pd.DataFrame(terms, columns=["a", "b"]).assign(y=events))
        actual.append(bool(find_separating_parents(model, 2, (0, 1))))
    assert actual == expected
    assert 5 < sum(expected) < 35
