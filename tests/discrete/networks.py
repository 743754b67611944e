"""Random networks, and their joint distribution by enumeration."""

import numpy as np

from bnppl.discrete import Network


def generate_network(
    seed, node_count=7, density=0.45, max_parents=4, zero_probability=0.0, concentration=1.0
):
    rng = np.random.default_rng(seed)
    names = [f"n{i}" for i in rng.permutation(node_count)]
    levels = {name: list("abcd"[: rng.integers(2, 5)]) for name in sorted(names)}
    parents, tables = {}, {}
    for index, name in enumerate(names):
        candidates = [names[i] for i in rng.permutation(index) if rng.random() < density]
        parents[name] = candidates[:max_parents]
        shape = [len(levels[parent]) for parent in parents[name]]
        table = rng.dirichlet([concentration] * len(levels[name]), shape)
        table[
            (rng.random(table.shape) < zero_probability) & (table < table.max(-1, keepdims=True))
        ] = 0
        tables[name] = table / table.sum(-1, keepdims=True)
    return Network(levels, parents, tables)


def enumerate_joint(network, evidence=(), do=()):
    """Return each joint state's probability, or 0 where it contradicts `evidence` or `do`."""
    axis = {node: index for index, node in enumerate(network.nodes)}
    terms = []
    for node in network.nodes:
        if node not in do:
            terms += [network.tables[node], [axis[n] for n in [*network.parents[node], node]]]
    for node, level in (dict(evidence) | dict(do)).items():
        terms += [np.array(network.levels[node]) == level, [axis[node]]]
    return np.einsum(*terms, list(axis.values()))


def marginalize_joint(network, joint, names):
    axes = [network.nodes.index(name) for name in names]
    return np.einsum(joint, list(range(joint.ndim)), axes) / joint.sum()


def generate_query(network, seed):
    """Return two variables, evidence of positive probability, and an intervention."""
    rng = np.random.default_rng(seed)
    nodes = rng.permutation(network.nodes).tolist()
    do = {node: network.levels[node][0] for node in nodes[: rng.integers(3)]}
    row = network.simulate(1, do=do, random_seed=seed).iloc[0]
    evidence = {node: row[node] for node in nodes[2 : 2 + rng.integers(4)]}
    return rng.permutation(nodes)[:2].tolist(), evidence, do
