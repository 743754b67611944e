"""Graphical queries on a DAG, and random DAGs."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice

import networkx as nx
import pandas as pd

from bnppl.graphs.constraints import to_list
from bnppl.graphs.validation import check_dag
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count, check_names, check_proportion

type Nodes = str | Iterable[str]

_MAX_ADJUSTMENT_SETS = 10_000


def markov_blanket(dag: nx.DiGraph[str], node: str) -> set[str]:
    """Find a node's parents, children and children's other parents.

    Given these, the node is independent of all other nodes.

    Examples
    --------
    >>> sorted(markov_blanket(nx.DiGraph([("a", "c"), ("b", "c"), ("c", "d")]), "a"))
    ['b', 'c']
    """
    check_dag(dag)
    check_names([node], dag.nodes, where="markov_blanket", kind="node")
    return _find_markov_blanket(dag, node)


def d_separated(dag: nx.DiGraph[str], x: Nodes, y: Nodes, given: Nodes = ()) -> bool:
    """Return whether the DAG makes `x` independent of `y`, conditional on `given`.

    Parameters
    ----------
    dag : networkx.DiGraph
    x, y, given : str or list of str
        No node may be in two of them.

    Examples
    --------
    >>> collider = nx.DiGraph([("a", "c"), ("b", "c")])
    >>> d_separated(collider, "a", "b"), d_separated(collider, "a", "b", given="c")
    (True, False)
    """
    check_dag(dag)
    return nx.is_d_separator(dag, *_validate_disjoint_sets(dag, x=x, y=y, given=given))


def graph_metrics(dag: nx.DiGraph[str]) -> pd.Series:
    """Count a DAG's nodes and edges, and average its blankets, neighbours, parents and children.

    Examples
    --------
    >>> metrics = graph_metrics(nx.DiGraph([("a", "c"), ("b", "c"), ("c", "d")]))
    >>> metrics["mean_markov_blanket"], metrics["mean_neighbours"]
    (2.0, 1.5)
    """
    check_dag(dag)
    node_count, edge_count = max(len(dag), 1), dag.number_of_edges()
    metrics = {
        "nodes": len(dag),
        "arcs": edge_count,
        "mean_markov_blanket": sum(len(_find_markov_blanket(dag, node)) for node in dag)
        / node_count,
        "mean_neighbours": 2 * edge_count / node_count,
        "mean_parents": edge_count / node_count,
        "mean_children": edge_count / node_count,
        "max_parents": max((len(parents) for parents in dag.pred.values()), default=0),
    }
    return pd.Series(metrics, dtype=object)


def adjustment_sets(
    dag: nx.DiGraph[str], treatment: str, outcome: str, *, unobserved: Nodes = ()
) -> list[set[str]]:
    """List the minimal sets of nodes to adjust for, to estimate a total causal effect.

    Parameters
    ----------
    dag : networkx.DiGraph
        Taken as causal, with every common cause in it.
    treatment, outcome : str
    unobserved : list of str, optional
        Nodes that cannot be adjusted for.

    Returns
    -------
    list of set
        The smallest first. `[set()]` means that no adjustment is needed, `[]` that none is valid.

    References
    ----------
    van der Zander, Liśkiewicz and Textor (2014), Constructing separators and adjustment sets in
    ancestral graphs, UAI 30.

    Examples
    --------
    >>> dag = nx.DiGraph([("age", "dose"), ("age", "size"), ("size", "cure"), ("dose", "cure")])
    >>> adjustment_sets(dag, "dose", "cure")
    [{'age'}, {'size'}]
    """
    check_dag(dag)
    *_, latent = _validate_disjoint_sets(
        dag, treatment=[treatment], outcome=[outcome], unobserved=unobserved
    )
    causal = nx.descendants(dag, treatment) & {outcome, *nx.ancestors(dag, outcome)}
    backdoor_graph = dag.copy()
    backdoor_graph.remove_edges_from([(treatment, node) for node in causal])
    endpoints = {treatment, outcome}
    relevant = endpoints.union(*(nx.ancestors(backdoor_graph, end) for end in endpoints))
    moral = nx.moral_graph(backdoor_graph.subgraph(relevant))
    # A node that may not be adjusted for blocks no path, so its neighbours are in effect adjacent.
    for node in (relevant - endpoints) & latent.union(
        causal, *(nx.descendants(dag, n) for n in causal)
    ):
        moral.add_edges_from(list(combinations(moral[node], 2)))
        moral.remove_node(node)
    separators = list(
        islice(_enumerate_separators(moral, treatment, outcome), _MAX_ADJUSTMENT_SETS + 1)
    )
    if len(separators) > _MAX_ADJUSTMENT_SETS:
        raise InputError(
            f"There are over {_MAX_ADJUSTMENT_SETS:,} minimal adjustment sets. Adjust for the "
            f"parents of {treatment!r}, or exclude some nodes with unobserved=."
        )
    return sorted(map(set, separators), key=lambda nodes: (len(nodes), sorted(nodes)))


def random_dag(
    nodes: int | Sequence[str],
    density: float = 0.3,
    *,
    max_parents: int | None = None,
    random_seed: Seed = None,
) -> nx.DiGraph[str]:
    """Draw an order of the nodes, and then each edge that follows it with probability `density`.

    Parameters
    ----------
    nodes : int or list of str
        The names, or how many to make: `x1`, `x2`, ...
    density : float
        The probability that two nodes are linked.
    max_parents : int, optional
        A node that drew more parents keeps this many of them, at random.
    random_seed : int, optional

    Examples
    --------
    >>> random_dag(4, density=1).number_of_edges()
    6
    """
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        nodes = [f"x{index + 1}" for index in range(check_count(nodes, name="nodes"))]
    names = list(nodes)
    if len(set(names)) < len(names):
        raise InputError("nodes contains a duplicate name. Use a distinct name for each node.")
    check_proportion(density, name="density", closed=True)
    limit = None if max_parents is None else check_count(max_parents, name="max_parents", minimum=0)
    rng = create_rng(random_seed)
    order = rng.permutation(len(names))
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(names)
    for position, child in enumerate(order):
        parents = rng.choice(order[:position], rng.binomial(position, density), replace=False)
        dag.add_edges_from((names[parent], names[child]) for parent in parents[:limit])
    return dag


def _find_markov_blanket(dag: nx.DiGraph[str], node: str) -> set[str]:
    return {*dag.pred[node], *dag[node], *{*dag.pred[child] for child in dag[node]}} - {node}


def _validate_disjoint_sets(dag: nx.DiGraph[str], **arguments: Nodes) -> list[set[str]]:
    sets: dict[str, set[str]] = {}
    for argument, nodes in arguments.items():
        names = to_list(nodes)
        check_names(names, dag.nodes, where=argument, kind="node")
        for other_argument, other_nodes in sets.items():
            for name in other_nodes.intersection(names):
                raise InputError(
                    f"Node {name!r} is in both {other_argument} and {argument}. Keep it in one."
                )
        sets[argument] = set(names)
    return list(sets.values())


def _enumerate_separators(graph: nx.Graph[str], start: str, end: str) -> Iterator[frozenset[str]]:
    """Begin with the separator adjacent to `start`, and move each member in turn towards `end`."""

    # Built-in sets are ten times as fast as networkx's subgraph views.
    neighbours = {node: set(linked) for node, linked in graph.adjacency()}

    def minimize_separator(removed: set[str] | frozenset[str]) -> frozenset[str]:
        reached, frontier = {end}, {end}
        while frontier:
            frontier = {*neighbours[node] for node in frontier} - reached
            reached |= frontier
            frontier -= removed
        return frozenset(reached & removed)

    queue = deque([] if graph.has_edge(start, end) else [minimize_separator(neighbours[start])])
    seen = set(queue)
    while queue:
        yield (separator := queue.popleft())
        successors = {
            minimize_separator(separator | neighbours[node]) for node in separator - neighbours[end]
        }
        queue.extend(successors - seen)
        seen |= successors
