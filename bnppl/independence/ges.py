"""Greedy equivalence search. A PDAG has parents in rows, and both edges of an undirected link."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from heapq import merge
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.families.family import GlmFamily
from bnppl.graphs.constraints import Constraints
from bnppl.graphs.conversion import build_graph
from bnppl.graphs.equivalence import compute_cpdag_matrix
from bnppl.graphs.parent_sets import pad_sets
from bnppl.independence.models import (
    get_explicit_constraints,
    is_discrete_model,
    to_observational_model,
)
from bnppl.model import Model
from bnppl.scores.local import LocalScores
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats, Ints

_MIN_GAIN = 1e-6
_ROWS_PER_PARENT = 4
_MAX_CACHED_SCORES = 2_000_000

type _ParentSet = frozenset[int]
type _Scorer = Callable[[int, list[_ParentSet]], Floats]


class _Move(NamedTuple):
    """Add or remove `parent -> child` in a DAG that orients the links of `clique` into `child`."""

    loss: float
    child: int
    parent: int
    clique: list[int]


def ges(data: pd.DataFrame | Model, *, progressbar: bool = True, **options: Any) -> nx.DiGraph[str]:
    """Learn an equivalence class of DAGs by adding links and then removing some, greedily.

    Parameters
    ----------
    data : DataFrame or Model
    progressbar : bool
    **options
        As for `Model`. For a DataFrame, `score` defaults to "bdeu" if all nodes are categorical,
        to "bic" if all are Gaussian, and otherwise to "laplace" with linear terms and fixed priors.
        A `Model` keeps its own score.

    Returns
    -------
    networkx.DiGraph
        With both edges for an undirected link. ``graph["dag"]`` is one DAG of the class, and
        ``graph["log_evidence"]`` its score.

    References
    ----------
    Chickering (2002), Optimal structure identification with greedy search, JMLR 3. Dor and Tarsi
    (1992), A simple algorithm to construct a consistent extension of a partially oriented graph.

    Examples
    --------
    >>> import bnppl as bn
    >>> sorted(ges(bn.example()[["sex", "pneumonia", "cough"]]).edges)
    [('cough', 'pneumonia'), ('pneumonia', 'cough')]
    """
    data = to_pandas(data)
    model = to_observational_model(data, options)
    if not isinstance(data, Model) and not options.keys() & {
        "score",
        "priors",
        "terms",
        "orientation",
    }:
        if is_discrete_model(model):
            model = model.replace(score="bdeu", families=model.families, priors="default")
        elif all(
            isinstance(family, GlmFamily) and family.is_normal for family in model.families.values()
        ):
            model = model.replace(score="bic", priors="default")
    constraints = get_explicit_constraints(model)
    if model.spec.arguments.max_parents is None:
        # The likelihood is unbounded as the number of parents approaches the number of rows.
        limits = np.maximum(len(model.data) // _ROWS_PER_PARENT, constraints.required.sum(axis=0))
        constraints = replace(constraints, max_parents=np.clip(limits, 1, len(model.nodes)))
    adjacency = _run_greedy_search(
        constraints, _build_cached_scorer(model.local_scores), progressbar
    )
    dag = build_graph(np.argwhere(adjacency), model.nodes)
    score = model.spec.arguments.score
    attributes = {
        "score": score.name,
        "log_evidence": model.score(dag),
        "dag": dag,
    }
    return build_graph(
        np.argwhere(_compute_cpdag(adjacency, constraints)), model.nodes, **attributes
    )


def _build_cached_scorer(scores: LocalScores) -> _Scorer:
    caches: list[dict[_ParentSet, float]] = [{} for _ in scores.constraints.nodes]

    def score_sets(child: int, sets: list[_ParentSet]) -> Floats:
        cache = caches[child]
        if len(cache) * len(caches) > _MAX_CACHED_SCORES:
            cache.clear()
        if uncached := [
            parent_set for parent_set in dict.fromkeys(sets) if parent_set not in cache
        ]:
            rows = pad_sets(uncached)
            values = scores.log_evidence(child, rows) + scores.log_prior(child, rows)
            cache.update(zip(uncached, values.tolist(), strict=True))
        return np.array([cache[parent_set] for parent_set in sets])

    return score_sets


def _compute_cpdag(dag: Bools, constraints: Constraints) -> Bools:
    return compute_cpdag_matrix(dag, known=constraints.required | ~constraints.allowed.T)


def _run_greedy_search(constraints: Constraints, score: _Scorer, progressbar: bool) -> Bools:
    """Return a DAG of the equivalence class in which neither phase improves the score."""
    dag, visited = constraints.required.copy(), set()
    with create_progress_bar("Greedy search", None, show=progressbar) as bar:
        # Without score equivalence, the search could cycle.
        while (key := np.packbits(_compute_cpdag(dag, constraints)).tobytes()) not in visited:
            visited.add(key)
            for is_forward in (True, False):
                for improved_dag in _run_phase(dag, constraints, score, is_forward):
                    dag = improved_dag
                    bar.update()
    return dag


def _run_phase(
    dag: Bools, constraints: Constraints, score: _Scorer, is_forward: bool
) -> Iterator[Bools]:
    """Apply the best valid move while there is one, and yield a DAG of each class visited."""
    children = range(len(dag))
    moves: list[list[_Move]] = [[] for _ in children]
    pdag = _compute_cpdag(dag, constraints)
    stale = list(children)
    while True:
        list_moves = partial(_list_moves, pdag, constraints, score, is_forward)
        for child, child_moves in zip(stale, map_parallel(list_moves, stale), strict=True):
            moves[child] = child_moves
        changed = (_apply_move(pdag, move, is_forward) for move in merge(*moves))
        extended = (
            _find_consistent_extension(graph, constraints.max_parents)
            for graph in changed
            if graph is not None
        )
        if (best := next((graph for graph in extended if graph is not None), None)) is None:
            return
        yield best
        previous, pdag = pdag, _compute_cpdag(best, constraints)
        # A child's moves depend on its links, and on those of its undirected neighbours.
        differs = previous != pdag
        is_affected = differs.any(axis=0) | differs.any(axis=1)
        stale = np.flatnonzero(
            is_affected | (pdag[is_affected] & pdag.T[is_affected]).any(0)
        ).tolist()


def _list_moves(
    pdag: Bools, constraints: Constraints, score: _Scorer, is_forward: bool, child: int
) -> list[_Move]:
    """List the moves into one child that raise the score, best first."""
    parents = frozenset(np.flatnonzero(pdag[:, child] & ~pdag[child]).tolist())
    neighbours = np.flatnonzero(pdag[:, child] & pdag[child])
    linked = pdag[neighbours] | pdag.T[neighbours]
    if is_forward:
        eligible = constraints.allowed[:, child] & ~pdag[:, child] & ~pdag[child]
    else:
        eligible = pdag[:, child] & ~constraints.required[:, child]
    moves = []
    for indices in [[], *nx.enumerate_all_cliques(nx.from_numpy_array(linked[:, neighbours]))]:
        clique = neighbours[indices].tolist()
        base = parents.union(clique)
        if is_forward:
            # The clique must contain each undirected neighbour that is adjacent to the new parent.
            is_valid = ~np.delete(linked, indices, axis=0).any(axis=0)
            is_valid &= len(base) < constraints.max_parents[child]
        else:
            is_valid = linked[indices].all(axis=0)
        candidates = np.flatnonzero(eligible & is_valid).tolist()
        with_edge = score(child, [base | {candidate} for candidate in candidates])
        without_edge = score(child, [base - {candidate} for candidate in candidates])
        with np.errstate(invalid="ignore"):  # two infinite scores give NaN, which is not a gain
            gains = with_edge - without_edge if is_forward else without_edge - with_edge
        moves += [
            _Move(-round(gain, 7), child, candidate, clique)
            for candidate, gain in zip(candidates, gains.tolist(), strict=True)
            if gain > _MIN_GAIN
        ]
    return sorted(moves)


def _apply_move(pdag: Bools, move: _Move, is_forward: bool) -> Bools | None:
    """Apply Chickering's operator, unless it would close a cycle."""
    _, child, parent, clique = move
    if is_forward and _has_semidirected_path(pdag, child, parent, clique):
        return None
    changed = pdag.copy()
    is_linked = pdag[parent] | pdag[:, parent]
    if is_forward:
        changed[parent, child] = True
        changed[child, [node for node in clique if not is_linked[node]]] = False
    else:
        changed[parent, child] = changed[child, parent] = False
        colliders = pdag[child] & pdag[:, child] & is_linked
        colliders[clique] = False
        changed[colliders, child] = False
        changed[colliders & pdag[parent], parent] = False
    return changed


def _has_semidirected_path(pdag: Bools, start: int, end: int, blocked: list[int]) -> bool:
    """Return whether a semi-directed path leads from `start` to `end` and avoids `blocked`."""
    is_visited = np.zeros(len(pdag), dtype=bool)
    is_visited[[start, *blocked]] = True
    frontier = pdag[start] & ~is_visited
    while frontier.any():
        is_visited |= frontier
        frontier = pdag[frontier].any(axis=0) & ~is_visited
    return bool(is_visited[end])


def _find_consistent_extension(pdag: Bools, max_parents: Ints) -> Bools | None:
    """Orient the undirected links with no cycle or new collider, removing one sink at a time."""
    dag = pdag.copy()
    incoming: list[set[int]] = [set() for _ in pdag]
    outgoing: list[set[int]] = [set() for _ in pdag]
    for parent, child in np.argwhere(pdag).tolist():
        incoming[child].add(parent)
        outgoing[parent].add(child)
    remaining, stack = set(range(len(pdag))), list(range(len(pdag)))
    while stack:
        node = stack.pop()
        adjacent = incoming[node]
        is_sink = (
            node in remaining and outgoing[node] <= adjacent and len(adjacent) <= max_parents[node]
        )
        if is_sink and all(
            adjacent - {neighbor} <= incoming[neighbor] | outgoing[neighbor]
            for neighbor in outgoing[node]
        ):
            remaining.remove(node)
            dag[node, list(outgoing[node])] = False
            for neighbor in adjacent:
                incoming[neighbor].discard(node)
                outgoing[neighbor].discard(node)
            stack += adjacent
    return None if remaining else dag
