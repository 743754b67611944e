"""Markov equivalence classes of DAGs: which edges are compelled, and which are reversible.

As an array, a partially directed graph is a matrix with parents in rows, in which both `[a, b]`
and `[b, a]` are set for an undirected link.

References
----------
Meek (1995), Causal inference and causal explanation with background knowledge, UAI 11.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

import networkx as nx
import numpy as np

from bnppl.graphs.constraints import build_constraints
from bnppl.graphs.formula import Edges
from bnppl.graphs.validation import check_dag
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools

type Edge = tuple[int, int]


def cpdag(
    dag: nx.DiGraph[str],
    *,
    ban: Edges | None = None,
    retain: Edges | None = None,
    tiers: Sequence[Sequence[str]] | None = None,
) -> nx.DiGraph[str]:
    """Find the equivalence class of a DAG: all DAGs with the same conditional independences.

    Parameters
    ----------
    dag : networkx.DiGraph
    ban, retain, tiers : optional
        Background knowledge, as for `Model`. Only DAGs that agree with it count.

    Returns
    -------
    networkx.DiGraph
        One edge where all those DAGs agree on the direction, and both where they do not.

    Examples
    --------
    >>> chain = nx.DiGraph([("a", "b"), ("b", "c")])
    >>> sorted(cpdag(chain).edges)
    [('a', 'b'), ('b', 'a'), ('b', 'c'), ('c', 'b')]
    >>> sorted(cpdag(chain, tiers=[["a"]]).edges)
    [('a', 'b'), ('b', 'c')]
    """
    check_dag(dag)
    nodes = list(dag)
    constraints = build_constraints(nodes, ban=ban, retain=retain, tiers=tiers)
    adjacency = nx.to_numpy_array(dag, weight=None).astype(bool)
    for p, c in np.argwhere(
        (adjacency & ~constraints.allowed) | (constraints.required & ~adjacency)
    ):
        raise InputError(
            f"The DAG {'has' if adjacency[p, c] else 'lacks'} the edge {nodes[p]!r} -> "
            f"{nodes[c]!r}, which violates ban, retain or tiers. Change the DAG or the constraint."
        )
    pattern = compute_cpdag_matrix(adjacency, known=constraints.required | ~constraints.allowed.T)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(dag.nodes(data=True))
    graph.add_edges_from((nodes[p], nodes[c]) for p, c in np.argwhere(pattern))
    return graph


def compute_cpdag_matrix(dag: Bools, known: Bools | None = None) -> Bools:
    """Return the equivalence class of `dag`. `known` marks edges that cannot be reversed."""
    pattern = dag.copy()
    for parent, child in find_reversible_edges(
        _list_edges(dag), () if known is None else _list_edges(dag & known)
    ):
        pattern[child, parent] = True
    return pattern


def apply_meek_rules(pdag: Bools, ambiguous: Bools | None = None) -> Bools:
    """Orient each undirected link whose reverse would create a cycle or a new collider.

    `ambiguous` marks unlinked pairs whose common neighbours may or may not be colliders.

    >>> pdag = np.array([[0, 1, 0], [0, 0, 1], [0, 1, 0]], dtype=bool)
    >>> np.argwhere(apply_meek_rules(pdag)).tolist()
    [[0, 1], [1, 2]]
    """
    closed = pdag.copy()
    for parent, child in _find_implied_edges(
        _list_edges(pdag & ~pdag.T),
        _list_edges(np.triu(pdag & pdag.T)),
        () if ambiguous is None else _list_edges(ambiguous),
    ):
        closed[child, parent] = False
    return closed


def find_reversible_edges(edges: Sequence[Edge], known: Collection[Edge] = ()) -> set[Edge]:
    """Return the `edges` of a DAG that are reversed in some equivalent DAG that keeps `known`."""
    edge_set = set(edges)
    parents: defaultdict[int, list[int]] = defaultdict(list)
    for parent, child in edges:
        parents[child].append(parent)
    compelled = set(known)
    for child, members in parents.items():
        for a, b in combinations(members, 2):
            if (a, b) not in edge_set and (b, a) not in edge_set:
                compelled |= {(a, child), (b, child)}
    undirected = edge_set - compelled
    return undirected - _find_implied_edges(compelled, sorted(undirected))


def _list_edges(matrix: Bools) -> list[Edge]:
    return [(row, column) for row, column in np.argwhere(matrix).tolist()]


def _find_implied_edges(
    edges: Collection[Edge], links: Sequence[Edge], ambiguous: Iterable[Edge] = ()
) -> set[Edge]:
    """Apply Meek's four rules to the undirected `links` until none applies."""
    parents: defaultdict[int, set[int]] = defaultdict(set)
    undirected: defaultdict[int, set[int]] = defaultdict(set)
    adjacent: defaultdict[int, set[int]] = defaultdict(set)
    for a, b in edges:
        parents[b].add(a)
    for a, b in links:
        undirected[a].add(b)
        undirected[b].add(a)
    for a, b in (*edges, *links, *ambiguous):
        adjacent[a].add(b)
        adjacent[b].add(a)

    def is_implied(a: int, b: int) -> bool:
        if not parents[a] <= adjacent[b] or any(a in parents[c] for c in parents[b]):
            return True
        intermediates = undirected[a] & parents[b]
        return any(d not in adjacent[c] for c, d in combinations(intermediates, 2)) or any(
            (parents[c] & undirected[a]) - adjacent[b] for c in parents[b] & adjacent[a]
        )

    implied: set[Edge] = set()
    stack = [*links, *((b, a) for a, b in links)]
    while stack:
        a, b = stack.pop()
        if b in undirected[a] and is_implied(a, b):
            implied.add((a, b))
            parents[b].add(a)
            undirected[a].remove(b)
            undirected[b].remove(a)
            # Each rule that uses the new edge orients a link at its head or at a neighbour of it.
            affected = sorted({b, *adjacent[b]})
            stack += [*((c, d), (d, c)) for c in affected for d in sorted(undirected[c])]
    return implied
