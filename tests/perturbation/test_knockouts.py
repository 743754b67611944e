import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.perturbation import effect_graph, knockout_scores, transitive_reduction
from tests.perturbation.simulation import (
    compute_average_precisions,
    load_dream_screen,
    simulate_knockout_screen,
    simulate_null_screen,
)


@pytest.mark.parametrize(("gene_count", "baseline"), [(10, 0.596), (100, 0.494)])
def test_knockout_scores_outperform_z_scores_on_dream4(gene_count, baseline):
    precision, z_precision = compute_average_precisions(*load_dream_screen(gene_count))
    assert z_precision == pytest.approx(baseline, abs=5e-4)
    assert precision > baseline + 0.01


def test_knockout_scores_outperform_z_scores_in_simulation():
    precision, z_precision = np.mean(
        [compute_average_precisions(*simulate_knockout_screen(30, seed)) for seed in range(5)],
        axis=0,
    )
    assert precision > z_precision + 0.03


@pytest.fixture
def chain():
    """a activates b, which represses c. Three replicates of each knock-out and the wild type."""
    means = {"none": [1, 1, 1, 1], "a": [0, 0.3, 1.7, 1], "b": [1, 0, 2, 1], "c": [1, 1, 0, 1]}
    values = np.repeat([*means.values()], 3, axis=0) + np.random.default_rng(0).normal(
        0, 0.02, (12, 4)
    )
    return pd.DataFrame(values, columns=[*"abcd"]).assign(target=np.repeat([*means], 3))


def test_effect_graph_includes_indirect_effect_that_direct_scores_exclude(chain):
    graph = effect_graph(chain, "target", fdr=0.01)
    assert set(graph.edges(data="effect_sign")) == {("a", "b", 1), ("b", "c", -1), ("a", "c", -1)}
    assert set(transitive_reduction(graph).edges) == {("a", "b"), ("b", "c")}
    direct, total = (knockout_scores(chain, "target", direct=flag) for flag in (True, False))
    assert direct.loc["a", "c"] < 4
    assert min(total.loc["a", "c"], direct.loc["a", "b"]) > 20
    assert direct.index.tolist() == [*"abc"] and direct.loc["a", "a"] == 0


def test_knockout_scores_are_invariant_to_units_row_order_and_target_type(chain):
    reversed_rows = chain.iloc[::-1]
    result = knockout_scores(reversed_rows.drop(columns="target") * 1000, reversed_rows["target"])
    pd.testing.assert_frame_equal(result, knockout_scores(chain, "target"))


@pytest.mark.parametrize(
    ("knockout_count", "gene_count", "log_noise_sd"), [(20, 20, 0), (10, 100, 1), (10, 100, 2)]
)
def test_effect_graph_controls_fdr_under_null(knockout_count, gene_count, log_noise_sd):
    rng = np.random.default_rng(1)
    screens = (
        simulate_null_screen(rng, knockout_count, gene_count, log_noise_sd) for _ in range(25)
    )
    assert sum(len(effect_graph(data, "target").edges) > 0 for data in screens) <= 4


def test_effect_graph_detects_multiple_effects_on_one_gene():
    data = simulate_null_screen(np.random.default_rng(1), 10, 10, 0)
    data.loc[:2, "g9"] += [2, 2, -2]
    assert set(effect_graph(data, "target").pred["g9"]) == {"g0", "g1", "g2"}


def test_effect_graph_has_no_edge_into_gene_without_reference_strain(chain):
    data = chain.query("target in ['a', 'b']")
    assert {effect for _, effect in effect_graph(data, "target").edges} <= {"c", "d"}


def test_transitive_reduction_matches_networkx_and_preserves_signed_closure():
    def compute_signed_closure(graph):
        edges = graph.edges(data="effect_sign")
        lifted = nx.DiGraph([((a, s), (b, s * sign)) for a, b, sign in edges for s in (1, -1)])
        return set(nx.transitive_closure(lifted).edges)

    rng, removed_count = np.random.default_rng(2), 0
    for seed in range(30):
        graph = nx.gnp_random_graph(9, 0.2, seed=seed, directed=True)
        dag = nx.DiGraph(sorted(edge) for edge in graph.edges)
        assert set(transitive_reduction(dag).edges) == set(nx.transitive_reduction(dag).edges)
        nx.set_edge_attributes(
            graph, {edge: rng.choice([1, -1]) for edge in graph.edges}, "effect_sign"
        )
        reduced = transitive_reduction(graph)
        assert compute_signed_closure(reduced) == compute_signed_closure(graph)
        removed_count += len(graph.edges) - len(reduced.edges)
    assert removed_count > 5


@pytest.mark.parametrize(
    ("target", "message"), [("a+b", "several genes"), ("A", "Did you mean 'a'")]
)
def test_knockout_scores_rejects_invalid_targets(chain, target, message):
    chain.loc[0, "target"] = target
    with pytest.raises(bn.InputError, match=message):
        knockout_scores(chain, "target")
