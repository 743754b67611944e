"""The forward, backward and Viterbi recursions of a hidden Markov model.

`log_emissions` has dims (row, state). The transition matrix into row `i` is
`transitions[lag_codes[i]]`. A first row has code 0, whose rows all hold the initial probabilities.
"""

import math

import numpy as np

from bnppl.utils.jit import jit
from bnppl.utils.typing import Floats, Ints


@jit
def run_forward_pass(
    log_emissions: Floats, transitions: Floats, lag_codes: Ints
) -> tuple[Floats, float]:
    """Return each row's filtered state probabilities, and the log likelihood."""
    row_count, state_count = log_emissions.shape
    filtered, log_likelihood = np.empty((row_count, state_count)), 0.0
    for row in range(row_count):
        maximum = -np.inf
        for state in range(state_count):
            predicted = transitions[lag_codes[row], 0, state]
            if lag_codes[row]:
                predicted = 0.0
                for previous in range(state_count):
                    predicted += (
                        filtered[row - 1, previous] * transitions[lag_codes[row], previous, state]
                    )
            filtered[row, state] = np.log(predicted) + log_emissions[row, state]
            maximum = max(maximum, filtered[row, state])
        normalizer = 0.0
        for state in range(state_count):
            filtered[row, state] = math.exp(filtered[row, state] - maximum)
            normalizer += filtered[row, state]
        for state in range(state_count):
            filtered[row, state] /= normalizer
        log_likelihood += maximum + np.log(normalizer)
    return filtered, log_likelihood


@jit
def run_backward_pass(
    filtered: Floats, transitions: Floats, lag_codes: Ints
) -> tuple[Floats, Floats]:
    """Return the smoothed state probabilities, and the expected transition counts by lag code."""
    row_count, state_count = filtered.shape
    smoothed, counts = filtered.copy(), np.zeros(transitions.shape)
    for row in range(row_count - 1, 0, -1):
        code = lag_codes[row]
        if not code:
            continue
        for previous in range(state_count):
            smoothed[row - 1, previous] = 0.0
        for state in range(state_count):
            predicted = 0.0
            for previous in range(state_count):
                predicted += filtered[row - 1, previous] * transitions[code, previous, state]
            for previous in range(state_count if predicted > 1e-300 else 0):
                weight = (
                    filtered[row - 1, previous] * transitions[code, previous, state] / predicted
                )
                smoothed[row - 1, previous] += weight * smoothed[row, state]
                counts[code, previous, state] += weight * smoothed[row, state]
    return smoothed, counts


@jit
def decode_viterbi(log_emissions: Floats, log_transitions: Floats, lag_codes: Ints) -> Ints:
    """Return the most probable sequence of states."""
    row_count, state_count = log_emissions.shape
    best, backpointers = (
        np.zeros((row_count + 1, state_count)),
        np.zeros((row_count, state_count), np.int64),
    )
    for row in range(row_count):
        for state in range(state_count):
            maximum = -np.inf
            for previous in range(state_count):
                score = best[row, previous] + log_transitions[lag_codes[row], previous, state]
                if score > maximum:
                    maximum, backpointers[row, state] = score, previous
            best[row + 1, state] = maximum + log_emissions[row, state]
    path, state = np.empty(row_count, np.int64), 0
    for candidate in range(state_count):
        if best[row_count, candidate] > best[row_count, state]:
            state = candidate
    for row in range(row_count - 1, -1, -1):
        path[row] = state
        state = backpointers[row, state]
    return path
