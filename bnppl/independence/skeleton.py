"""The skeleton phase of PC: finding the pairs of nodes that some conditioning set separates."""

from collections import defaultdict
from collections.abc import Collection
from itertools import batched, combinations, count
from math import comb
from typing import Any, NamedTuple

import numpy as np

from bnppl.graphs.constraints import Constraints
from bnppl.independence.p_values import IndependenceTest
from bnppl.utils.errors import InputError
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Ints

MAX_TESTS = 100_000_000
"""The limit for conditioning sets of one size."""


class SkeletonProblem(NamedTuple):
    """`testable[other, node]` is whether `other` can be a term in the regression of `node`."""

    constraints: Constraints
    test: IndependenceTest
    name: str
    testable: Bools
    tests_per_task: Ints


class Separation(NamedTuple):
    """Sorts best first: by descending p-value, and then by the set's size and names."""

    negative_p_value: float
    size: int
    conditioning_set: list[str]


type Separations = dict[tuple[int, int], Separation]


def find_skeleton(
    problem: SkeletonProblem, alpha: float, progressbar: bool
) -> tuple[Bools, Separations]:
    """Remove links with sets of increasing size. Removals take effect only after each size."""
    allowed, required = problem.constraints.allowed, problem.constraints.required
    links = allowed | allowed.T
    separations: Separations = {}
    for size in count():
        removable = links & ~(required | required.T)
        new_separations = _find_separations(problem, links, removable, size, alpha, progressbar)
        if new_separations is None:
            break
        separations |= new_separations
        for a, b in new_separations:
            links[a, b] = links[b, a] = False
    return links, separations


def _find_separations(
    problem: SkeletonProblem, links: Bools, pairs: Bools, size: int, alpha: float, progressbar: bool
) -> Separations | None:
    """Return each pair's best separating set of one `size`, or None if there is no set to test.

    A node's parents separate it from all its non-descendants, so it is enough to take the sets
    from the possible parents of either node.
    """
    constraints = problem.constraints
    tasks, test_count = [], 0
    for node in np.flatnonzero(constraints.max_parents >= size).tolist():
        candidates = np.flatnonzero(links[node] & constraints.allowed[:, node]).tolist()
        other_nodes = np.flatnonzero(pairs[node] & problem.testable[:, node])
        if len(other_nodes) and len(candidates) >= size:
            tasks.append((node, other_nodes, sorted(candidates, key=constraints.nodes.__getitem__)))
            test_count += comb(len(candidates), size) * len(other_nodes)
    if not tasks:
        return None
    if test_count > MAX_TESTS:
        raise InputError(
            f"PC would need {test_count:,} tests with sets of {size} nodes, and the limit is "
            f"{MAX_TESTS:,}. Pass max_parents={size - 1}, or lower alpha."
        )

    def run_task(task: tuple[int, Ints, Collection[tuple[int, ...]]]) -> tuple[int, list[Any]]:
        node, other_nodes, subsets = task
        sets = np.array(subsets, dtype=np.int16).reshape(len(subsets), size)
        is_outside = (sets[:, :, None] != other_nodes).all(axis=1)
        rows, columns = np.nonzero(is_outside)
        p = np.zeros(is_outside.shape)
        if len(rows):
            p[rows, columns] = np.nan_to_num(problem.test(node, other_nodes[columns], sets, rows))
        # Equal p-values are ranked by their sets, and not by rounding error.
        best = p.round(9).argmax(axis=0)
        separated = [
            ((min(node, other_node), max(node, other_node)), round(p_value, 9), sets[row].tolist())
            for other_node, row, p_value in zip(
                other_nodes.tolist(), best, p.max(axis=0).tolist(), strict=True
            )
            if p_value > alpha
        ]
        return p.size, separated

    task_chunks = (
        (node, other_nodes, subsets)
        for node, other_nodes, candidates in tasks
        for subsets in batched(
            combinations(candidates, size),
            problem.tests_per_task[node] // len(other_nodes) + 1,
            strict=False,
        )
    )
    # A user's test need not be thread-safe.
    map_tasks = map if problem.name == "custom" else map_parallel
    separations: Separations = {}
    with create_progress_bar(f"Testing with sets of {size}", test_count, show=progressbar) as bar:
        for batch in batched(task_chunks, 64, strict=False):
            for done_count, separated in map_tasks(run_task, batch):
                bar.update(done_count)
                for pair, p_value, members in separated:
                    separation = Separation(-p_value, size, [constraints.nodes[m] for m in members])
                    separations[pair] = min(separations.get(pair, separation), separation)
    return separations


def find_unshielded_triples(links: Bools) -> dict[tuple[int, int], list[int]]:
    """Return, for each pair that is not linked, the nodes that are linked to both."""
    middles = defaultdict(list)
    for middle, row in enumerate(links):
        for a, b in combinations(np.flatnonzero(row).tolist(), 2):
            if not links[a, b]:
                middles[a, b].append(middle)
    return middles


def refine_separations(
    problem: SkeletonProblem,
    links: Bools,
    requested: Collection[tuple[int, int]],
    separations: Separations,
    alpha: float,
) -> None:
    """Retest the pairs that determine colliders: the first separating set may be spurious.

    A pair that the constraints exclude has no separating set yet, and may need one of any size.
    """
    max_size = max((separation.size for separation in separations.values()), default=0)
    for size in count():
        pairs = np.zeros_like(links)
        for a, b in requested:
            pairs[a, b] = pairs[b, a] = size <= max_size + 1 or (a, b) not in separations
        candidates = _find_separations(problem, links, pairs, size, alpha, False)
        if candidates is None:
            break
        for pair, candidate in candidates.items():
            separations[pair] = min(separations.get(pair, candidate), candidate)
