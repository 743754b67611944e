import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.imputation import structural_em
from bnppl.scores.cost import TableBudget
from tests.imputation.datasets import simulate_binary_chain


@pytest.fixture
def collider():
    rng = np.random.default_rng(0)
    a, b, unrelated = rng.normal(size=(3, 300))
    data = pd.DataFrame({"a": a, "b": b, "c": a + b + rng.normal(size=300), "other": unrelated})
    return data, data.mask(rng.random(data.shape) < 0.2)


@pytest.mark.parametrize(("method", "fast_seconds"), [("auto", 1), ("auto", 0), ("tabu", 0)])
def test_search_with_missing_values_finds_complete_data_dag(
    collider, method, fast_seconds, monkeypatch
):
    budget = TableBudget(frozendict({np.inf: fast_seconds}))
    monkeypatch.setattr(structural_em, "EM_ITERATION_BUDGET", budget)
    complete, incomplete = map(bn.Model, collider)
    dag = bn.search(incomplete, method=method)
    assert set(dag.edges) == {("a", "c"), ("b", "c")}
    assert dag.graph["optimal"] is False
    assert dag.graph["log_evidence"] == pytest.approx(complete.score(dag), rel=0.03)
    assert bn.search(incomplete, method=method).graph == dag.graph


def test_search_returns_dag_under_short_time_limit(collider):
    assert len(bn.search(bn.Model(collider[1]), time_limit=1e-3)) == 4


@pytest.mark.parametrize("missing_count", [0, 3])
@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (bn.sample, {"method": "gibbs"}),
        (bn.sample, {"draws": 0}),
        (bn.sample, {"draws": 10**9}),
        (bn.sample, {"chains": 1.5}),
        (bn.sample, {"random_seed": "one"}),
        (bn.sample, {"method": "exact"}),
        (bn.exact_edge_probabilities, {}),
        (bn.search, {"method": "gibbs"}),
        (bn.search, {"time_limit": -1}),
    ],
)
def test_inference_rejects_bad_arguments_before_scoring(
    call, arguments, missing_count, monkeypatch
):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 23))).add_prefix("x")
    data.iloc[:missing_count, 0] = np.nan
    monkeypatch.setattr(
        "bnppl.nodes.glm.regression.solve_parent_sets", lambda *_: pytest.fail("scored")
    )
    with pytest.raises(bn.InputError):
        call(bn.Model(data), **arguments)


def test_exact_methods_reject_missing_values_with_hint():
    model = bn.Model(simulate_binary_chain(30, 3, 0))
    for call in (bn.exact_edge_probabilities, lambda model: bn.sample(model, method="exact")):
        with pytest.raises(bn.InputError, match="missing='drop'"):
            call(model)


def test_sample_and_search_report_dropped_rows(caplog, tmp_path):
    data = simulate_binary_chain(30, 5, 0)
    dropped_count, model = int(data.isna().any(axis=1).sum()), bn.Model(data, missing="drop")
    bn.save(bn.sample(model, 10), tmp_path / "result.nc")
    assert f"Dropped {dropped_count} of 30 rows" in caplog.text
    assert bn.load(tmp_path / "result.nc").attrs["dropped_rows"] == dropped_count
    assert bn.search(model).graph["dropped_rows"] == dropped_count
