from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bnppl as bn
from bnppl.independence import skeleton
from bnppl.independence.p_values import build_g_squared_test, build_regression_test
from tests.independence.datasets import draw_constraints, simulate_gaussian_data


def build_oracle(dag):
    return lambda x, y, conditioning_set: nx.is_d_separator(dag, x, y, set(conditioning_set))


def test_pc_with_oracle_recovers_true_cpdag():
    for seed in range(200):
        dag = bn.random_dag(4 + seed % 5, 0.2 + 0.1 * (seed % 4), random_seed=seed)
        assert bn.pc(list(dag), test=build_oracle(dag)).edges == bn.cpdag(dag).edges, seed


def test_pc_with_oracle_recovers_true_cpdag_under_constraints():
    for seed in range(80):
        dag = bn.random_dag(7, 0.35, random_seed=seed)
        constraints = draw_constraints(dag, seed)
        result = bn.pc(list(dag), test=build_oracle(dag), **constraints)
        assert result.edges == bn.cpdag(dag, **constraints).edges, seed


@pytest.mark.parametrize("banned_fraction", [0.6, 1])
def test_pc_with_oracle_recovers_true_cpdag_when_absent_pairs_are_banned(banned_fraction):
    for seed in range(60):
        dag, rng = bn.random_dag(7, 0.5, random_seed=seed), np.random.default_rng(seed)
        absent = sorted(map(sorted, nx.non_edges(dag.to_undirected())))
        ban = [*((a, b), (b, a)) for a, b in absent if rng.random() < banned_fraction]
        assert bn.pc(list(dag), test=build_oracle(dag), ban=ban).edges == bn.cpdag(dag).edges, seed


def test_pc_leaves_triple_unoriented_if_no_set_separates_banned_pair():
    dag = nx.DiGraph([("a", "b"), ("a", "c"), ("c", "b")])
    ban = [("a", "c"), ("c", "a"), ("b", "a")]
    result = bn.pc(list(dag), test=build_oracle(dag), ban=ban)
    assert set(result.edges) == {("a", "b"), ("b", "c"), ("c", "b")}


@pytest.mark.parametrize("seed", range(6))
def test_pc_is_invariant_to_column_order(seed):
    data = simulate_gaussian_data(bn.random_dag(12, 0.35, random_seed=seed), 60, seed)
    result = bn.pc(data, alpha=0.1)
    assert result.edges == bn.pc(data.iloc[:, ::-1], alpha=0.1).edges
    directed = nx.DiGraph([(a, b) for a, b in result.edges if not result.has_edge(b, a)])
    assert nx.is_directed_acyclic_graph(directed)


def compute_p_value(make_test, data, child, other_node, conditioning_set, **options):
    model = bn.Model(data[[child, other_node, *conditioning_set]], **options)
    sets = np.arange(2, 2 + len(conditioning_set), dtype=np.int16)[None]
    return make_test(model)(0, np.array([1]), sets, np.array([0])).item()


def test_independence_tests_match_statsmodels_and_scipy():
    data = bn.example().assign(ill=lambda d: (d["cough"] == "yes") * 1)
    regression = partial(compute_p_value, build_regression_test, data, score="aic")
    reduced, full = (
        smf.ols(f"age ~ sex{extra_term}", data).fit() for extra_term in ["", " + breed"]
    )
    assert regression("age", "breed", ["sex"]) == pytest.approx(full.compare_f_test(reduced)[1])
    reduced, full = (
        smf.logit(f"ill ~ age{extra_term}", data).fit(disp=0) for extra_term in ["", " + breed"]
    )
    expected = stats.chi2.sf(2 * (full.llf - reduced.llf), 2)
    assert regression("ill", "breed", ["age"]) == pytest.approx(expected, rel=1e-3)
    deviance = sum(
        stats.chi2_contingency(pd.crosstab(stratum["cough"], stratum["breed"]), False, 0).statistic
        for _, stratum in data.groupby("sex")
    )
    result = compute_p_value(
        build_g_squared_test, data, "cough", "breed", ["sex"], score="aic-table"
    )
    assert result == pytest.approx(stats.chi2.sf(deviance, 4))


def test_build_g_squared_test_counts_only_observed_levels():
    data = pd.DataFrame(np.random.default_rng(0).integers(6, size=(120, 5)), columns=list("abcde"))
    tables = [
        pd.crosstab(stratum["a"], stratum["b"]) for _, stratum in data.groupby(["c", "d", "e"])
    ]
    results = [stats.chi2_contingency(table, False, 0) for table in tables]
    expected = stats.chi2.sf(sum(r.statistic for r in results), sum(r.dof for r in results))
    result = compute_p_value(
        build_g_squared_test, data, "a", "b", ["c", "d", "e"], score="aic-table"
    )
    assert result == pytest.approx(expected)


@pytest.mark.parametrize("test", ["auto", "discrete", "glm"])
def test_pc_orients_categorical_collider(test):
    rng = np.random.default_rng(0)
    a, b, noise = rng.random((3, 2000)) < [[0.5], [0.5], [0.1]]
    data = pd.DataFrame({"a": a, "b": b, "c": a | b})
    data["c"] ^= rng.random(2000) < 0.05
    data["d"] = data["c"] ^ noise
    result = bn.pc(data, test=test)
    assert set(result.edges) == {("a", "c"), ("b", "c"), ("c", "d")}
    assert result.graph["separating_sets"]["a", "b"] == []


def test_pc_with_random_effects_removes_false_links():
    rng = np.random.default_rng(0)
    farm = np.repeat(np.arange(40), 25)
    data = pd.DataFrame(rng.normal(size=(40, 4))[farm] + rng.normal(size=(1000, 4)) / 2)
    assert len(bn.pc(data, test="gaussian").to_undirected().edges) >= 2
    assert not bn.pc(data.assign(farm=farm), group="farm").edges


def test_pc_enforces_constraints_that_contradict_data():
    data = bn.example()
    constraints = {"ban": "~cough|pneumonia + pneumonia|cough", "retain": [("sex", "breed")]}
    result = bn.pc(bn.Model(data, exclude="farm", tiers=[["sex", "age"]], **constraints))
    assert not result.to_undirected().has_edge("cough", "pneumonia")
    assert result.has_edge("sex", "breed") and not result.has_edge("breed", "sex")
    assert set(result.pred["age"]) <= {"sex"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "above 0 and below 1"),
        ({"test": "gauss"}, "Did you mean 'gaussian'"),
        ({"test": "gaussian"}, "'sex'"),
        ({"test": lambda *_: None}, "p-value"),
        ({"score": "bic"}, "not used"),
    ],
)
def test_pc_rejects_invalid_arguments(options, message):
    with pytest.raises(bn.InputError, match=message):
        bn.pc(bn.example()[["sex", "age"]], **options)


def test_pc_enforces_max_tests(monkeypatch):
    monkeypatch.setattr(skeleton, "MAX_TESTS", 200)
    with pytest.raises(bn.InputError, match="max_parents=1"):
        bn.pc(list("abcdef"), test=lambda *_: False)
    assert len(bn.pc(list("abcdef"), test=lambda *_: False, max_parents=1).edges) == 30
