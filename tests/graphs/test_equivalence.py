from collections import defaultdict
from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest

from bnppl import InputError
from bnppl.graphs.equivalence import apply_meek_rules, compute_cpdag_matrix, cpdag


def enumerate_classes(node_count, links):
    """Return all DAGs on `links`, grouped by their colliders."""
    classes = defaultdict(list)
    for directions in product([1, -1], repeat=len(links)):
        graph = nx.empty_graph(node_count, nx.DiGraph)
        graph.add_edges_from(
            link[::direction] for link, direction in zip(links, directions, strict=True)
        )
        if nx.is_directed_acyclic_graph(graph):
            colliders = frozenset(
                (min(a, b), c, max(a, b)) for a, c, b in nx.dag.v_structures(graph)
            )
            classes[colliders].append(nx.to_numpy_array(graph).astype(bool))
    return classes.values()


@pytest.mark.parametrize("seed", range(12))
def test_compute_cpdag_matrix_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    links = rng.permutation(list(combinations(range(5), 2)))[: rng.integers(5, 10)].tolist()
    for members in enumerate_classes(5, links):
        union = np.any(members, axis=0)
        for dag in members:
            np.testing.assert_array_equal(compute_cpdag_matrix(dag), union)
            known = dag & (rng.random(dag.shape) < 0.25)
            expected = np.any([member for member in members if member[known].all()], axis=0)
            np.testing.assert_array_equal(compute_cpdag_matrix(dag, known), expected)
            np.testing.assert_array_equal(apply_meek_rules(union & ~known.T), expected)


def test_cpdag_rejects_invalid_input():
    with pytest.raises(InputError, match="cycle"):
        cpdag(nx.DiGraph([("a", "b"), ("b", "a")]))
    with pytest.raises(InputError, match="has the edge 'a' -> 'b'"):
        cpdag(nx.DiGraph([("a", "b")]), tiers=[["b"]])
