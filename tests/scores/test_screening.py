import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.graphs.parent_sets import list_parent_sets, pad_sets
from bnppl.scores.screening import ScreeningScorer


def build_scorer(**settings):
    rng = np.random.default_rng(0)
    farm = np.arange(300) % 10
    a, noise = rng.normal(size=(2, 300)) + 2 * rng.normal(size=10)[farm]
    b = a + rng.normal(size=300)
    kind = np.array(list("uvw"))[(b + rng.normal(size=300) > 0) * rng.integers(1, 3, 300)]
    data = pd.DataFrame({"a": a, "b": b, "kind": kind, "noise": noise, "farm": farm})
    model = bn.Model(data, **settings)
    return model, ScreeningScorer(model.design, 0.4)


def test_screening_scorer_matches_least_squares():
    model, scorer = build_scorer(exclude=["farm"])
    sets, data = list_parent_sets(model.constraints, 1), scorer.get_data(1)
    columns = np.split(data.columns, scorer.column_starts[1:-1])
    expected = []
    for row in sets:
        x = np.concatenate([np.ones((1, 300)), *(columns[parent] for parent in row[row >= 0])])
        variance = np.linalg.lstsq(x.T, columns[1][0])[1][0] / 300
        expected.append(-299 * np.log(variance) / 2 - (len(x) - 1) * np.log1p(299 * 0.16) / 2)
    np.testing.assert_allclose(scorer(1, sets), expected, rtol=2e-3, atol=0.05)


def test_screening_scorer_is_score_equivalent():
    scorer = build_scorer(group="farm")[1]
    forward = np.diff(scorer(2, pad_sets([(0,), (0, 1)])))
    assert forward == pytest.approx(np.diff(scorer(1, pad_sets([(0,), (0, 2)]))))


def test_screening_scorer_ignores_association_between_groups():
    sets = pad_sets([(), (0,)])
    assert np.diff(build_scorer(exclude=["farm"])[1](3, sets)) > 50
    assert np.diff(build_scorer(group="farm")[1](3, sets)) < 0
