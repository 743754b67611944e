"""The integer-indexed form of a network, and the nodes that are relevant to a query."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from bnppl.utils.typing import Floats, Ints

type Scope = tuple[int, ...]

MAX_SCOPE_SIZE = 64


@dataclass(frozen=True, slots=True, eq=False)
class Factors:
    """A node's scope is its parents followed by itself, and defines the axes of its table.

    `log_values` concatenates all tables. `offsets` holds each one's start, then the total length.
    """

    sizes: Ints
    scopes: Sequence[Scope]
    padded_scopes: Ints
    offsets: Ints
    log_values: Floats

    def get_table(self, node: int, values: Floats) -> Floats:
        """Return the table of `node` from `values`, which has the layout of `log_values`."""
        shape = self.sizes.take(self.scopes[node])
        return values[self.offsets[node] : self.offsets[node + 1]].reshape(shape)


@dataclass(frozen=True, slots=True, eq=False)
class Query:
    """`fixed` maps observed and intervened nodes to their levels."""

    tables: Factors
    order: Sequence[int]
    """All nodes, in topological order."""
    fixed: Mapping[int, int]
    intervened: Collection[int]


def build_factors(scopes: Sequence[Scope], probabilities: Sequence[Floats]) -> Factors:
    padded = np.full((len(scopes), MAX_SCOPE_SIZE + 1), -1)
    for row, scope in zip(padded, scopes, strict=True):
        row[: len(scope)] = scope
    sizes = np.array([table.shape[-1] for table in probabilities])
    offsets = np.cumsum([0, *(prod(table.shape) for table in probabilities)])
    with np.errstate(divide="ignore"):
        log_values = np.log(np.concatenate(probabilities, axis=None))
    return Factors(sizes, scopes, padded, offsets, log_values)


def find_relevant_nodes(query: Query, targets: Iterable[int]) -> list[int]:
    """Return `targets`, the evidence nodes and their ancestors, in topological order."""
    visited = set()
    stack = [*targets, *query.fixed]
    while stack:
        if (node := stack.pop()) not in visited and node not in query.intervened:
            visited.add(node)
            stack += query.tables.scopes[node]
    return [node for node in query.order if node in visited]


def get_free_scope(scope: Iterable[int], fixed: Collection[int]) -> Scope:
    return tuple([node for node in scope if node not in fixed])
