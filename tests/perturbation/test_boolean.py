from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bnppl as bn
from bnppl.perturbation import (
    attractors,
    boolean_network,
    infer_boolean,
    next_experiment,
    random_boolean_network,
    step,
)


def tabulate_states(network):
    return pd.DataFrame(product((0, 1), repeat=len(network.nodes)), columns=network.nodes)


@pytest.mark.parametrize("row_count", [60, 1024])
def test_infer_boolean_recovers_random_networks(row_count):
    for seed in range(5):
        true_network = random_boolean_network(10, 2, random_seed=seed)
        states = tabulate_states(true_network).sample(row_count, random_state=seed)
        result = infer_boolean(states, step(true_network, states))
        assert result.rules == true_network.rules and result.noise == 0


def test_infer_boolean_estimates_noise_and_recovers_rules():
    true_network = random_boolean_network(10, 2, random_seed=1)
    states = tabulate_states(true_network).sample(200, random_state=1)
    following = step(true_network, states) ^ (np.random.default_rng(1).random((200, 10)) < 0.07)
    result = infer_boolean(states, following)
    assert result.rules == true_network.rules and result.noise == 0.07
    with pytest.raises(bn.InputError, match="No rule of up to 3"):
        infer_boolean(states, following, noise=0)


def test_boolean_network_round_trips_rules_with_python_semantics():
    network = random_boolean_network(6, 4, random_seed=2)
    assert boolean_network(network.rules) == network
    states = tabulate_states(network)
    for node, text in network.rules.items():
        assert states.astype(bool).eval(text).tolist() == step(network, states)[node].tolist()
    signs = boolean_network({"a": "a ^ b", "b": "a and not b or 0"}).graph.edges(data="effect_sign")
    assert set(signs) == {("a", "a", None), ("b", "a", None), ("a", "b", 1), ("b", "b", -1)}


@pytest.mark.parametrize("rule", ["a + a", "a(a)", "a and", "2", "c"])
def test_boolean_network_rejects_invalid_rules(rule):
    with pytest.raises(bn.InputError, match="rule"):
        boolean_network({"a": rule})


@pytest.mark.parametrize("do", [{}, {"g2": 1}])
def test_attractors_match_state_graph(do):
    for seed in range(6):
        network = random_boolean_network(7, 2, random_seed=seed)
        states = tabulate_states(network).assign(**do).drop_duplicates()
        pairs = (map(tuple, x.to_numpy()) for x in (states, step(network, states, do=do)))
        graph = nx.DiGraph(zip(*pairs, strict=True))
        expected = {
            frozenset(cycle): len(nx.ancestors(graph, min(cycle)) | cycle) / len(states)
            for cycle in nx.attracting_components(graph)
        }
        for starts, tolerance in ((None, 0), (3000, 0.04)):
            table = attractors(network, do=do, starts=starts, random_seed=1)
            cycles = table.groupby(["attractor", "basin"])
            result = {frozenset(map(tuple, x.to_numpy())): basin for (_, basin), x in cycles}
            assert result == pytest.approx(expected, abs=tolerance)


def test_next_experiment_outperforms_random_experiments():
    def count_wrong_rules(seed, is_adaptive):
        true_network = random_boolean_network(7, 2, random_seed=seed)
        states = tabulate_states(true_network).sample(13, random_state=seed)
        for observed_count in range(3, 13) if is_adaptive else ():
            fit = infer_boolean(
                states[:observed_count],
                step(true_network, states[:observed_count]),
                max_inputs=2,
                noise=0,
            )
            states.iloc[observed_count] = list(next_experiment(fit)["do"][0].values())
        fit = infer_boolean(states, step(true_network, states), max_inputs=2, noise=0)
        return sum(fit.rules[node] != rule for node, rule in true_network.rules.items())

    assert 2 * sum(count_wrong_rules(seed, True) for seed in range(4)) < sum(
        count_wrong_rules(seed, False) for seed in range(4)
    )


def test_next_experiment_selects_informative_knockout_from_steady_states():
    true_network = boolean_network({"a": "1", "b": "a", "c": "b"})

    def infer_from_experiments(experiments):
        rows = [attractors(true_network, do=do).assign(held="+".join(do)) for do in experiments]
        return infer_boolean(pd.concat(rows), target="held", noise=0)

    performed = [{}, {"a": 0}, {"c": 0}, {"c": 1, "a": 0}] * 3
    best = next_experiment(infer_from_experiments(performed), random_seed=1).iloc[0]
    assert best["do"] == {"b": 0} and best["bits"] > 0.8
    assert infer_from_experiments([*performed, best["do"]]).rules == true_network.rules
