"""Attractors of a Boolean network, and their basins."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bnppl.perturbation.boolean import (
    BooleanNetwork,
    Rule,
    clamp_nodes,
    compute_next_states,
    compute_table_indices,
    enumerate_states,
)
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Bools, Seed
from bnppl.utils.validation import check_count

MAX_ENUMERATED_NODES = 20
_DEFAULT_START_COUNT = 1_000
_MAX_STEPS = 2**13

type Cycle = tuple[bytes, ...]
"""States in update order from the smallest, with a byte for each node."""


def attractors(
    network: BooleanNetwork,
    *,
    do: Mapping[str, bool | int] | None = None,
    starts: int | None = None,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Find the steady states and limit cycles of the network.

    Parameters
    ----------
    network : BooleanNetwork
    do : dict, optional
        Nodes to clamp at 0 or 1, from the initial state on.
    starts : int, optional
        The number of random initial states; attractors with small basins may be missed. The
        default is all states for up to 20 free nodes, and 1,000 above that.
    random_seed : int, optional

    Returns
    -------
    DataFrame
        A row for each state, indexed by `(attractor, basin, step)`. The basin is the proportion of
        initial states that reach the attractor, and the largest comes first.

    Examples
    --------
    >>> from bnppl.perturbation import boolean_network
    >>> switch = boolean_network({"a": "not b", "b": "not a"})
    >>> attractors(switch, do={"a": 0}).to_numpy()
    array([[0, 1]])
    """
    network = clamp_nodes(network, do)
    clamped_nodes = [network.nodes.index(node) for node in do or {}]
    free = tuple(node for node in range(len(network.nodes)) if node not in clamped_nodes)
    is_exhaustive = starts is None and len(free) <= MAX_ENUMERATED_NODES
    start_count = check_count(_DEFAULT_START_COUNT if starts is None else starts, name="starts")
    states = np.zeros(
        (2 ** len(free) if is_exhaustive else start_count, len(network.nodes)), dtype=bool
    )
    states[:, clamped_nodes] = list((do or {}).values())
    if is_exhaustive:
        states[:, free] = enumerate_states(len(free))
        basins = _compute_basin_sizes(network, states, free)
    else:
        states[:, free] = create_rng(random_seed).random((start_count, len(free))) < 0.5
        basins = Counter(find_attractors(network.logic, states, np.zeros_like(states)))
    ranked = sorted(basins.items(), key=lambda item: (-item[1], item[0]))
    index = [
        (rank, size / len(states), step)
        for rank, (cycle, size) in enumerate(ranked)
        for step in range(len(cycle))
    ]
    values = np.frombuffer(b"".join(b"".join(cycle) for cycle, _ in ranked), dtype=np.uint8)
    return pd.DataFrame(
        values.reshape(len(index), -1).astype(int),
        pd.MultiIndex.from_tuples(index, names=["attractor", "basin", "step"]),
        list(network.nodes),
    )


def _compute_basin_sizes(
    network: BooleanNetwork, states: Bools, free: tuple[int, ...]
) -> Counter[Cycle]:
    successors = compute_table_indices(compute_next_states(network.logic, states), free)
    # After k iterations, `ahead` is 2**k steps on, and `min_state` is the minimum along the path.
    ahead, min_state = successors, np.arange(len(states))
    for _ in free:
        ahead, min_state = ahead[ahead], np.minimum(min_state, min_state[ahead])
    basins: Counter[Cycle] = Counter()
    for first, size in zip(*np.unique(min_state[ahead], return_counts=True), strict=True):
        path = [first]
        while successors[path[-1]] != first:
            path.append(successors[path[-1]])
        basins[_normalize_cycle([states[state_index].tobytes() for state_index in path])] = int(
            size
        )
    return basins


def _normalize_cycle(path: list[bytes]) -> Cycle:
    first = path.index(min(path))
    return (*path[first:], *path[:first])


def find_attractors(logic: tuple[Rule, ...], states: Bools, is_clamped: Bools) -> list[Cycle]:
    """Return the attractor that each row reaches while its `is_clamped` nodes stay constant."""
    # Brent's algorithm: a row is on its cycle when it repeats the last power-of-two checkpoint.
    checkpoints, active, step_count = states.copy(), np.arange(len(states)), 0
    while len(active):
        if (step_count := step_count + 1) > _MAX_STEPS:
            raise InputError(
                f"The network has not repeated a state in {_MAX_STEPS:,} steps. It is chaotic, or "
                "has very long cycles: clamp some of its nodes with do=."
            )
        states = np.where(is_clamped[active], states, compute_next_states(logic, states))
        is_new = (states != checkpoints[active]).any(axis=1)
        active, states = active[is_new], states[is_new]
        if step_count.bit_count() == 1:
            checkpoints[active] = states
    starts, rows = np.unique(
        np.stack([checkpoints, is_clamped], axis=1), axis=0, return_inverse=True
    )
    checkpoints, is_clamped = starts[:, 0], starts[:, 1]
    paths: list[list[bytes]] = [[] for _ in checkpoints]
    active, states = np.arange(len(checkpoints)), checkpoints
    while len(active):
        for row, state in zip(active.tolist(), states, strict=True):
            paths[row].append(state.tobytes())
        states = np.where(is_clamped[active], states, compute_next_states(logic, states))
        is_new = (states != checkpoints[active]).any(axis=1)
        active, states = active[is_new], states[is_new]
    cycles = list(map(_normalize_cycle, paths))
    return [cycles[row] for row in rows]
