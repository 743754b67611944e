"""Ranking experiments by their expected information about an inferred Boolean network."""

import math
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
lazy from scipy import special

from bnppl.perturbation.attractor_search import Cycle, find_attractors
from bnppl.perturbation.boolean import Rule, compute_table_indices, enumerate_states
from bnppl.perturbation.boolean_inference import CandidateRule, InferredNetwork
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Bools, Floats, Seed
from bnppl.utils.validation import check_count

_NETWORK_DRAWS = 200
_MAX_EXPERIMENTS = 4096


def next_experiment(
    network: InferredNetwork, *, most_held: int | None = None, random_seed: Seed = None
) -> pd.DataFrame:
    """Rank experiments by their expected information gain about the network.

    For a network from transitions, an experiment sets every node and observes the next state. For
    one from steady states, it clamps a few nodes of the wild type and observes the attractor.

    Parameters
    ----------
    network : InferredNetwork
        The result of `infer_boolean`.
    most_held : int, optional
        For steady states, the maximum number of nodes clamped in one experiment. The default is 1.
    random_seed : int, optional
        Above 4,096 experiments a sample is ranked, and steady states use a sample of networks.

    Returns
    -------
    DataFrame
        Best first: `do`, the nodes to set as ``{node: 0 or 1}``, and the expected `bits`.

    References
    ----------
    Ideker, Thorsson and Karp (2000). Discovery of regulatory interactions through perturbation:
    inference and experimental design. Pacific Symposium on Biocomputing 5.
    """
    if not isinstance(network, InferredNetwork):
        raise InputError(
            "network has no posterior distribution over rules. Pass the result of infer_boolean."
        )
    rng, node_count = create_rng(random_seed), len(network.nodes)
    if network.is_steady:
        max_clamped = check_count(1 if most_held is None else most_held, name="most_held")
        clamped, states = _list_perturbations(network, min(max_clamped, node_count), rng)
        bits = _compute_attractor_entropy(network, clamped, states, rng)
    elif most_held is not None:
        raise InputError("most_held applies only to networks from steady states. Omit it.")
    else:
        is_enumerable = 2**node_count <= _MAX_EXPERIMENTS
        states = (
            enumerate_states(node_count)
            if is_enumerable
            else rng.random((_MAX_EXPERIMENTS, node_count)) < 0.5
        )
        clamped, bits = np.ones_like(states), _compute_transition_information(network, states)
    experiments = [
        {network.nodes[node]: int(state[node]) for node in np.flatnonzero(mask)}
        for mask, state in zip(clamped, states, strict=True)
    ]
    table = pd.DataFrame({"do": experiments, "bits": bits})
    return table.sort_values("bits", ascending=False, kind="stable", ignore_index=True)


def _compute_entropy(*probabilities: Floats | float) -> Floats:
    return np.asarray(sum(special.entr(probability) for probability in probabilities) / np.log(2))


def _compute_transition_information(network: InferredNetwork, states: Bools) -> Floats:
    """Return the information in bits, summed over nodes: their rules are independent given data."""
    noise, total = network.noise, np.zeros(len(states))
    for candidates in network.guesses:
        true_on = np.average(
            [
                candidate.on_probabilities[compute_table_indices(states, candidate.inputs)]
                for candidate in candidates
            ],
            weights=[candidate.probability for candidate in candidates],
            axis=0,
        )
        observed_on = np.clip(noise + true_on * (1 - 2 * noise), 0, 1)
        total += _compute_entropy(observed_on, 1 - observed_on) - _compute_entropy(noise, 1 - noise)
    return np.maximum(total, 0)


def _list_perturbations(
    network: InferredNetwork, max_clamped: int, rng: np.random.Generator
) -> tuple[Bools, Bools]:
    """Return each experiment's mask of clamped nodes, and its initial state."""
    node_count = len(network.nodes)
    clamps = list(product(range(node_count), (False, True)))
    if math.comb(len(clamps), max_clamped) <= _MAX_EXPERIMENTS or max_clamped == 1:
        experiments = [
            dict(experiment)
            for size in range(max_clamped)
            for experiment in combinations(clamps, size + 1)
        ]
    else:
        draws = rng.integers(len(clamps), size=(_MAX_EXPERIMENTS, max_clamped))
        experiments = [dict([clamp]) for clamp in clamps]
        experiments += [dict(clamps[index] for index in row) for row in draws]
    experiments = list(
        {frozenset(experiment.items()): experiment for experiment in experiments}.values()
    )
    wild_type = network.states[network.held.sum(axis=1).argmin()]
    clamped, states = (
        np.zeros((len(experiments), node_count), dtype=bool),
        np.tile(wild_type, (len(experiments), 1)),
    )
    for row, experiment in enumerate(experiments):
        clamped[row, list(experiment)], states[row, list(experiment)] = (
            True,
            list(experiment.values()),
        )
    return clamped, states


def _compute_attractor_entropy(
    network: InferredNetwork, clamped: Bools, states: Bools, rng: np.random.Generator
) -> Floats:
    """Return the entropy in bits of each experiment's attractor, over posterior network draws."""
    counters: list[Counter[Cycle]] = [Counter() for _ in states]
    for _ in range(_NETWORK_DRAWS):
        logic = tuple(_draw_rule(candidates, rng) for candidates in network.guesses)
        for counter, attractor in zip(
            counters, find_attractors(logic, states, clamped), strict=True
        ):
            counter[attractor] += 1
    return np.array(
        [
            _compute_entropy(np.array([*counter.values()]) / _NETWORK_DRAWS).sum()
            for counter in counters
        ]
    )


def _draw_rule(candidates: tuple[CandidateRule, ...], rng: np.random.Generator) -> Rule:
    probabilities = np.array([candidate.probability for candidate in candidates])
    candidate = candidates[rng.choice(len(candidates), p=probabilities / probabilities.sum())]
    return Rule(
        candidate.inputs,
        tuple((rng.random(len(candidate.on_probabilities)) < candidate.on_probabilities).tolist()),
    )
