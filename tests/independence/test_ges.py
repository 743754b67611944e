import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from tests.independence.datasets import draw_constraints, simulate_gaussian_data


def simulate_exact_covariance(dag, seed):
    """Return rows whose sample covariance equals the network's population covariance."""
    rng = np.random.default_rng(seed)
    slopes = nx.to_numpy_array(dag) * rng.uniform(0.5, 1, (len(dag),) * 2)
    noise = rng.normal(size=(50_000, len(dag)))
    whitened = np.linalg.qr(noise - noise.mean(axis=0)).Q
    return pd.DataFrame(whitened @ np.linalg.inv(np.eye(len(dag)) - slopes), columns=list(dag))


def test_ges_recovers_true_cpdag_from_large_sample():
    exception_count = 0
    for seed in range(25):
        dag = bn.random_dag(7, 0.35, random_seed=seed)
        model = bn.Model(simulate_exact_covariance(dag, seed), score="bic", graph_prior="uniform")
        result = bn.ges(model)
        # Where paths nearly cancel, a smaller graph scores higher than the true one.
        is_better = result.graph["log_evidence"] > model.score(dag) + 1e-3
        assert is_better or result.edges == bn.cpdag(dag).edges, seed
        exception_count += is_better
    assert exception_count <= 3


@pytest.mark.parametrize("seed", range(12))
def test_ges_enforces_constraints_that_contradict_data(seed):
    data = simulate_gaussian_data(bn.random_dag(8, 0.5, random_seed=seed), 300, seed)
    constraints = draw_constraints(bn.random_dag(8, 0.3, random_seed=seed + 99), seed)
    model = bn.Model(data, score="bic", max_parents=3, **constraints)
    result = bn.ges(model)
    dag = result.graph["dag"]
    # `bn.cpdag` rejects a DAG that violates a constraint.
    assert result.edges == bn.cpdag(dag, **constraints).edges
    assert max(degree for _, degree in dag.in_degree) <= 3


@pytest.mark.parametrize("seed", range(5))
def test_ges_result_is_local_optimum(seed):
    data = simulate_gaussian_data(bn.random_dag(7, 0.5, random_seed=seed), 200, seed)
    model = bn.Model(data, score="bic", graph_prior="uniform")
    result = bn.ges(model)
    edges = set(result.graph["dag"].edges)
    for edge in nx.complete_graph(model.nodes, nx.DiGraph).edges:
        if nx.is_directed_acyclic_graph(neighbor := nx.DiGraph(list(edges ^ {edge}))):
            assert model.score(neighbor) <= result.graph["log_evidence"] + 1e-6


def test_ges_supports_mixed_families():
    result = bn.ges(bn.example(), exclude="farm")
    assert result.graph["score"] == "laplace"
    assert {("pneumonia", "cough"), ("pneumonia", "gain")} <= set(result.edges)
    assert result.to_undirected().has_edge("worms", "gain")
    assert not result.to_undirected().has_edge("sex", "breed")


def test_ges_and_pc_reject_missing_values_with_hint():
    data = bn.example()[["age", "gain"]].astype(float)
    data.iloc[0, 0] = np.nan
    for learn in (bn.ges, bn.pc):
        with pytest.raises(bn.InputError, match="missing='drop'"):
            learn(data)


def test_ges_limits_parents_with_more_columns_than_rows():
    result = bn.ges(
        simulate_gaussian_data(bn.random_dag(20, 0.2, random_seed=0), 8, 0), score="bic"
    )
    assert max(degree for _, degree in result.graph["dag"].in_degree) == 2
