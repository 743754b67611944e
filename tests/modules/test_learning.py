import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import bnppl as bn
from bnppl.modules import learn, membership, search, simulate
from bnppl.plots.modules import plot_module


def compute_regulator_recall(network, true_network):
    """Return the proportion of true regulators that the best-matching learned module has."""
    recovered, learned = [], network.regulators
    for _, members in true_network.groupby("module"):
        match = network.assignment[members.index].mode()[0]
        recovered += [name in learned[match] for name in members["regulators"].iloc[0]]
    return np.mean(recovered)


@pytest.fixture(scope="module")
def small_network():
    data, true_network = simulate(80, 4, 120, random_seed=1)
    return data, true_network, learn(data, modules=4, random_seed=1)


@pytest.mark.parametrize("correlated", [True, False])
def test_learn_recovers_modules_and_regulators(correlated):
    data, true_network = simulate(random_seed=0)
    candidates = true_network.index[true_network["candidate"]]
    network = learn(data, candidates, 10, correlated=correlated, random_seed=0)
    assert adjusted_rand_score(true_network["module"], network.assignment) > 0.9
    assert compute_regulator_recall(network, true_network) >= 0.8
    assert set(network.splits["regulator"]) <= set(candidates)


@pytest.mark.parametrize("correlated", [True, False])
def test_iterate_steps_preserves_acyclicity_and_never_decreases_score(correlated):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(80, 4)) @ rng.normal(size=(4, 60)) + rng.normal(size=(80, 60))
    run = search.initialize_search(
        values, 8, search.SearchSettings(np.arange(60), 5, correlated, True), rng
    )
    state, scores = run.state, []
    for _ in search._iterate_steps(run):
        edges = [(state.assignment[v], module) for v, module in np.argwhere(state.regulates)]
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
        assert set(map(tuple, np.argwhere(state.edges))) == set(edges)
        scores.append(search._compute_score(run))
    assert edges and np.diff(scores).min() > -1e-7 and scores[-1] > scores[0]
    rebuilt = membership.make_module_state(state.values, state.assignment, correlated)
    rebuilt.leaves[:] = state.leaves
    for module in range(8):
        membership.update_evidence(rebuilt, module)
    np.testing.assert_allclose(rebuilt.evidence, state.evidence)


def test_learn_selects_no_regulators_for_latent_causes():
    rng = np.random.default_rng(3)
    genes = np.repeat(rng.normal(size=(100, 3)), 30, axis=1) + rng.normal(size=(100, 90))
    data = pd.DataFrame(np.hstack([rng.normal(size=(100, 20)), genes]))
    assert learn(data, range(20), 4, random_seed=1).splits.empty
    assert len(learn(data, range(20), 4, correlated=False, random_seed=1).splits) > 3


def test_learn_selects_module_count(small_network):
    network = learn(small_network[0], random_seed=1)
    # In a table this small, the unregulated variables may be split into two modules.
    assert len(network.modules) in (4, 5)
    is_regulated = small_network[1]["module"] > 0
    assert (
        adjusted_rand_score(
            small_network[1]["module"][is_regulated], network.assignment[is_regulated]
        )
        == 1
    )
    assert network.selection["loss"][3] > 5 * network.selection["se"][3]


def test_learn_is_reproducible_and_invariant_to_units(small_network):
    data, _, network = small_network
    rescaled = learn(data * 100 + 5, modules=4, random_seed=1)
    assert rescaled.assignment.equals(network.assignment)
    np.testing.assert_allclose(rescaled.splits["threshold"], network.splits["threshold"] * 100 + 5)
    assert pickle.loads(pickle.dumps(network)).regulators == network.regulators


def test_learn_separates_by_mean_without_standardising():
    data = pd.DataFrame(np.random.default_rng(4).normal(size=(40, 20)) + np.arange(20) % 2 * 3)
    assignment = learn(data, modules=2, standardise=False, random_seed=1).assignment
    assert adjusted_rand_score(np.arange(20) % 2, assignment) == 1


def test_learn_preserves_fixed_assignment_and_labels(small_network):
    data, true_network, _ = small_network
    labels = true_network["module"].map("set {}".format)
    network = learn(data, assignment=labels.iloc[::-1], random_seed=1)
    assert network.assignment.tolist() == labels.tolist()
    assert compute_regulator_recall(network, true_network) > 0.8
    assert nx.is_directed_acyclic_graph(network.graph)


def test_tree_matches_data(small_network):
    data, _, network = small_network
    module = network.splits["module"].iloc[0]
    tree = bn.modules.tree(network, module)
    root, (low, high) = tree.nodes[0], tree[0]
    is_high = data[root["regulator"]] > root["threshold"]
    assert tree.nodes[high]["rows"].tolist() == np.flatnonzero(is_high).tolist()
    profile = data.loc[:, network.assignment == module].apply(stats.zscore).mean(axis=1)
    assert tree.nodes[low]["mean"] == pytest.approx(profile[~is_high].mean())
    assert bn.modules.summary(network).loc[module, "explained"] > 0.8
    assert (
        root["regulator"] in bn.modules.candidates(network)[network.assignment.eq(module).idxmax()]
    )


@pytest.mark.parametrize("kind", ["leave_out", "bootstrap", "runs"])
def test_confidence_is_high_for_true_regulators_only(small_network, kind):
    _, true_network, network = small_network
    table = bn.modules.confidence(network, 6, kind=kind, random_seed=1)
    true_pairs = {
        (network.assignment[v], r) for v, names in true_network["regulators"].items() for r in names
    }
    is_true = table.index.isin(true_pairs)
    assert table["confidence"][is_true].mean() > 0.7
    assert (table["confidence"][~is_true] < 0.5).all()
    # Repeated rows favour larger trees, so the bootstrap selects many regulators at low frequency.
    assert table["confidence"][~is_true].sum() < (len(true_pairs) if kind == "bootstrap" else 1)


def test_enrichment_matches_fisher_exact_test():
    modules = pd.Series(np.arange(30) // 10, [f"g{k}" for k in range(30)])
    terms = {"x": ["g0", "g1", "g2", "g2", "g15", "absent"], "y": ["g29"]}
    top_row = bn.modules.enrichment(modules, terms).iloc[0]
    p_value = stats.fisher_exact([[3, 7], [1, 19]], alternative="greater").pvalue
    assert top_row[["module", "term", "overlap"]].tolist() == [0, "x", 3]
    assert top_row[["p_value", "q_value"]].tolist() == pytest.approx([p_value, 6 * p_value])
    with pytest.raises(bn.InputError, match="same identifiers"):
        bn.modules.enrichment(modules, {"x": ["absent"]})


def test_plot_module_shows_every_split_and_member_without_mathtext(small_network):
    data = small_network[0].rename(columns=r"$\{}_$".format)
    network = learn(data, modules=4, random_seed=1)
    for module in network.modules:
        figure = plot_module(network, module)
        ax = figure.axes[0]
        assert len(ax.texts) == (network.splits["module"] == module).sum()
        members = network.assignment.index[network.assignment == module]
        assert {label.get_text() for label in ax.get_yticklabels()} == set(members)
    figure.draw_without_rendering()
    with pytest.raises(bn.InputError, match="no module 9"):
        plot_module(network, 9)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"g2": 1.0}, {}, "'g2' is always 1"),
        ({"g2": np.nan}, {}, "'g2' has a missing value"),
        ({"g2": np.inf}, {}, "'g2' holds inf"),
        ({"g2": 1e200}, {}, "too extreme"),
        ({"g2": "G1"}, {}, "'G1', which is not a number"),
        ({}, {"regulators": ["G2"]}, "Did you mean 'g2'"),
        ({}, {"regulators": []}, "regulators is empty"),
        ({}, {"modules": 81}, "at most 80"),
        ({}, {"modules": 0}, "integer"),
        ({}, {"min_leaf": 61}, "122 or more rows"),
        ({}, {"assignment": {"g1": 0}}, "no module for 'g2'"),
        ({}, {"assignment": {"g1": 0}, "modules": 2}, "Leave modules out"),
    ],
)
def test_learn_rejects_invalid_input(small_network, change, options, message):
    with pytest.raises(bn.InputError, match=message):
        learn(small_network[0].assign(**change), **options)
