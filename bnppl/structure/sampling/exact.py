"""Exact edge probabilities and independent draws of a DAG, in O(3 ** n) time for n nodes."""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import numpy as np

from bnppl.scores.table import ScoreTable
from bnppl.structure.sampling.initialization import compute_relative_scores, select_initial_rows
from bnppl.structure.sampling.subset_sums import (
    NO_REFCOUNT,
    Sums,
    Terms,
    Weights,
    add_sets,
    allocate_sums,
    allocate_terms,
    clear_local_sums,
    compute_layer_weights,
    compute_new_fraction,
    compute_source_weights,
    convert_log_weights,
    draw_layer,
    draw_set,
    fill_terms,
    sum_remaining,
    sum_subsets,
    unsigned,
)
from bnppl.utils.errors import InputError
from bnppl.utils.jit import jit
from bnppl.utils.messages import Option
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, Ints

MAX_EXACT_NODES = 22
_TERMS_PER_TASK = 2**24
# Threads add to separate totals. Their number is fixed, so that rounding is the same everywhere.
_ACCUMULATOR_COUNT = 4
# Skipping every ancestral set that is less probable changes no probability by 1e-7.
_MIN_PROBABILITY = 1e-14


def exact_arc_probabilities(table: ScoreTable, *, progressbar: bool = False) -> Floats:
    """Compute the posterior probability of every edge, by summing over all DAGs.

    Parameters
    ----------
    table : ScoreTable
        Local scores of at most 22 nodes.
    progressbar : bool
        Whether to show progress.

    Returns
    -------
    ndarray, shape (parent, child)

    References
    ----------
    Tian and He (2009). Computing posterior probabilities of structural features in Bayesian
    networks. UAI.

    Examples
    --------
    >>> import pandas as pd
    >>> sets = {"child": ["a", "a", "b", "b"], "parents": [(), ("b",), (), ("a",)]}
    >>> table = ScoreTable.from_frame(pd.DataFrame(sets).assign(log_evidence=0.0))
    >>> exact_arc_probabilities(table).round(3).tolist()
    [[0.0, 0.333], [0.333, 0.0]]
    """
    n = len(table.nodes)
    sums = _sum_dags(n, table.starts, *_compute_set_weights(table)[1:], progressbar)
    ancestral, edges = np.zeros((_ACCUMULATOR_COUNT, 1 << n)), np.zeros((_ACCUMULATOR_COUNT, n, n))
    ancestral[0, 0] = 1.0

    def add_task(free_count: int, job: tuple[int, Ints]) -> int:
        accumulator, masks = job
        # Tasks change only masks larger than their own, so these sums are final.
        probabilities = ancestral[:, masks].sum(axis=0)
        _accumulate_edges(
            sums,
            n,
            masks,
            probabilities,
            allocate_terms(free_count),
            ancestral[accumulator],
            edges[accumulator],
        )
        return len(masks) << free_count

    with create_progress_bar("Summing edges", 3**n, show=progressbar) as bar:
        for free_count in range(n, 0, -1):
            tasks = _split_tasks(_list_masks(n, n - free_count), 1 << free_count)
            for batch in batched(tasks, _ACCUMULATOR_COUNT, strict=False):
                bar.update(sum(map_parallel(partial(add_task, free_count), enumerate(batch))))
    return np.asarray(edges.sum(axis=0).clip(0, 1))


def draw_exact_rows(
    table: ScoreTable, draw_count: int, rng: np.random.Generator, *, progressbar: bool
) -> Ints:
    """Draw independent DAGs, as rows of the table with dims (draw, node).

    References
    ----------
    Talvitie, Vuoksenmaa and Koivisto (2019). Exact sampling of directed acyclic graphs from
    modular distributions. UAI.
    """
    n = len(table.nodes)
    order, masks, weights = _compute_set_weights(table)
    sums = _sum_dags(n, table.starts, masks, weights, progressbar)
    with create_progress_bar("Drawing DAGs", 2 * n, show=progressbar) as bar:
        # For each draw: the nodes assigned so far, and those assigned before the last layer.
        prefixes = np.tile([0, -1], (draw_count, 1))
        node_prefixes = np.empty((n, draw_count, 2), np.int64)
        for size in range(n):
            _extend_draws(sums, n, size, prefixes, node_prefixes, rng.random(draw_count))
            bar.update()

        uniforms = rng.random((n, draw_count))
        rows = np.empty((n, draw_count), np.int64)
        for node in range(n):
            start, stop = table.starts[node : node + 2]
            sets = (masks, weights, start, stop)
            fill_task = partial(
                _draw_sets,
                sums.local,
                n,
                node,
                node_prefixes[node],
                *sets,
                uniforms[node],
                rows[node],
            )
            list(map_parallel(fill_task, _split_tasks(np.arange(draw_count), stop - start)))
            bar.update()
    return order[rows.T]


def check_exact_size(n: int) -> None:
    """Raise InputError if the subset sums for `n` nodes would not fit in memory."""
    if n > MAX_EXACT_NODES:
        raise InputError(
            t"Exact posteriors take at most {MAX_EXACT_NODES} nodes, and there are {n}. Sample "
            t"with {Option('method', 'mcmc')}, or exclude some columns."
        )


def _compute_set_weights(table: ScoreTable) -> tuple[Ints, Ints, Weights]:
    """Return the rows, masks and weights of the sets, by node and then by decreasing weight."""
    n = len(table.nodes)
    check_exact_size(n)
    scores = compute_relative_scores(table)
    select_initial_rows(table, scores, np.arange(n))
    order = np.lexsort([-scores, np.repeat(np.arange(n), np.diff(table.starts))])
    bits = np.append(1 << np.arange(n), 0)
    return order, bits[table.parents[order]].sum(axis=1), convert_log_weights(scores[order])


def _list_masks(n: int, size: int) -> Ints:
    return np.flatnonzero(np.bitwise_count(np.arange(1 << n)) == size)


def _split_tasks(items: Ints, terms_per_item: int) -> Iterator[Ints]:
    step = max(1, _TERMS_PER_TASK // terms_per_item)
    return (items[start : start + step] for start in range(0, len(items), step))


def _sum_dags(n: int, starts: Ints, masks: Ints, weights: Weights, progressbar: bool) -> Sums:
    sums = allocate_sums(n)
    clear_local_sums(sums.local, n)
    for node in range(n):
        add_sets(sums.local, n, node, masks, weights, starts[node], starts[node + 1])
    sum_subsets(sums.local, n)

    def fill_task(free_count: int, assigned: Ints) -> int:
        _sum_all_remaining(sums, n, assigned, allocate_terms(free_count))
        return len(assigned) << free_count

    with create_progress_bar("Summing over DAGs", 3**n, show=progressbar) as bar:
        for free_count in range(n + 1):
            tasks = _split_tasks(_list_masks(n, n - free_count), 1 << free_count)
            for term_count in map_parallel(partial(fill_task, free_count), tasks):
                bar.update(term_count)
    return sums


def _extend_draws(
    sums: Sums, n: int, size: int, prefixes: Ints, node_prefixes: Ints, uniforms: Floats
) -> None:
    """Add a layer to the draws with `size` nodes assigned. Equal prefixes share the computation."""
    active = np.flatnonzero(np.bitwise_count(prefixes[:, 0]) == size)
    keys = (prefixes[active, 0] << n) + prefixes[active, 1]
    order = keys.argsort()
    group_starts = np.flatnonzero(np.diff(keys[order], prepend=-2))
    splits = [task[0] for task in _split_tasks(group_starts, 4 << n - size)]

    def extend_task(draws: Ints) -> None:
        _draw_layers(sums, n, draws, allocate_terms(n - size), uniforms, prefixes, node_prefixes)

    list(map_parallel(extend_task, np.split(active[order], splits[1:])))


@jit(**NO_REFCOUNT)
def _sum_all_remaining(sums: Sums, n: int, masks: Ints, terms: Terms) -> None:
    for assigned in masks:
        sum_remaining(sums, n, assigned, terms)


@jit(**NO_REFCOUNT)
def _accumulate_edges(
    sums: Sums,
    n: int,
    masks: Ints,
    probabilities: Floats,
    terms: Terms,
    ancestral: Floats,
    edges: Floats,
) -> None:
    """Propagate to `ancestral` the `probabilities` that no edge enters each mask from outside."""
    value = terms.value
    for index, assigned in enumerate(masks):
        if probabilities[index] < _MIN_PROBABILITY:
            continue
        size = fill_terms(sums, n, assigned, terms)
        scale = probabilities[index] / sums.remaining.mantissa[assigned]
        for t in range(1, size):
            ancestral[unsigned(terms.superset[t])] += scale * value[t]
        for child in range(n - 1, -1, -1):
            if assigned >> child & 1:
                continue
            size //= 2
            # The terms that contain the child sum to P(its non-descendants are exactly `assigned`).
            total = 0.0
            for t in range(unsigned(size)):
                upper = value[t + unsigned(size)]
                total += upper
                value[t] += upper
            for parent in range(n):
                if assigned >> parent & 1:
                    fraction = compute_new_fraction(
                        sums.local, n, child, assigned, assigned ^ 1 << parent
                    )
                    edges[parent, child] += scale * total * fraction


@jit(**NO_REFCOUNT)
def _draw_layers(
    sums: Sums,
    n: int,
    draws: Ints,
    terms: Terms,
    uniforms: Floats,
    prefixes: Ints,
    node_prefixes: Ints,
) -> None:
    assigned = earlier = size = -1
    for draw in draws:
        is_new = prefixes[draw, 0] != assigned
        if is_new:
            assigned = prefixes[draw, 0]
            size = compute_source_weights(sums, n, assigned, terms)
        if is_new or prefixes[draw, 1] != earlier:
            earlier = prefixes[draw, 1]
            compute_layer_weights(sums, n, assigned, earlier, terms)
        extended = draw_layer(terms, size, uniforms[draw])
        for node in range(n):
            if (extended ^ assigned) >> node & 1:
                node_prefixes[node, draw, 0], node_prefixes[node, draw, 1] = assigned, earlier
        prefixes[draw, 0], prefixes[draw, 1] = extended, assigned


@jit(**NO_REFCOUNT)
def _draw_sets(
    local: Weights,
    n: int,
    node: int,
    prefixes: Ints,
    masks: Ints,
    weights: Weights,
    start: int,
    stop: int,
    uniforms: Floats,
    rows: Ints,
    draws: Ints,
) -> None:
    for draw in draws:
        assigned, earlier = prefixes[draw, 0], prefixes[draw, 1]
        rows[draw] = draw_set(
            local, n, node, assigned, earlier, masks, weights, start, stop, uniforms[draw]
        )
