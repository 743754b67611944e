"""A network of probability tables, with queries by node and level name."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bnppl.data.columns import Level
from bnppl.data.frames import to_pandas
from bnppl.data.limits import check_size
from bnppl.discrete import exact
from bnppl.discrete.batch_inference import compute_row_log_joints
from bnppl.discrete.elimination_order import check_table_size
from bnppl.discrete.encoding import encode_table, get_level_index
from bnppl.discrete.factors import (
    Factors,
    Query,
    Scope,
    build_factors,
    find_relevant_nodes,
    get_free_scope,
)
from bnppl.discrete.inference import InferenceOptions, infer_joint, infer_marginals
from bnppl.discrete.sampling import sample_forward
from bnppl.discrete.validation import validate_graph, validate_levels, validate_table
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Seed
from bnppl.utils.validation import check_count, check_names

type Levels = Mapping[str, Level] | None


class Explanation(NamedTuple):
    """The most probable levels, and their joint probability given the evidence."""

    levels: dict[str, Level]
    probability: float


class Network:
    """A Bayesian network in which each node is a table of probabilities.

    Parameters
    ----------
    levels : mapping
        Each node's levels.
    parents : mapping
        The parents of each node that has any.
    tables : mapping
        For each node, an array with an axis for each parent and a last axis for the node.
    trace : sequence of float, optional
        The EM objective at each iteration.

    Examples
    --------
    >>> network = Network(
    ...     levels={"sick": ["no", "yes"], "test": ["neg", "pos"]},
    ...     parents={"test": ["sick"]},
    ...     tables={"sick": [0.99, 0.01], "test": [[0.95, 0.05], [0.1, 0.9]]},
    ... )
    >>> round(network.query("sick", evidence={"test": "pos"}).sel(sick="yes").item(), 3)
    0.154
    """

    def __init__(
        self,
        levels: Mapping[str, Sequence[Level]],
        parents: Mapping[str, Sequence[str]],
        tables: Mapping[str, ArrayLike],
        trace: Sequence[float] = (),
    ) -> None:
        self.levels = frozendict(
            {node: validate_levels(node, node_levels) for node, node_levels in levels.items()}
        )
        self.nodes = tuple(levels)
        self._graph = validate_graph(self.nodes, parents)
        self.parents = frozendict({node: tuple(self._graph.pred[node]) for node in self.nodes})
        check_names(tables, self.levels, where="tables", kind="node")
        self.tables = frozendict(
            {
                node: validate_table(node, tables.get(node), self.parents[node], self.levels)
                for node in self.nodes
            }
        )
        self.trace = tuple(trace)
        self._node_index = {node: index for index, node in enumerate(self.nodes)}
        self._order = self._resolve_scope(list(nx.topological_sort(self._graph)))
        self._axes: dict[str, tuple[xr.Variable[Any, Any], xr.Index]] = {}

    def __repr__(self) -> str:
        return f"<Network of {len(self.nodes)} nodes and {len(self._graph.edges)} edges>"

    @property
    def dag(self) -> nx.DiGraph[str]:
        """A copy of the graph."""
        return self._graph.copy()

    @cached_property
    def numbered(self) -> Factors:
        """The network with node indices instead of names."""
        scopes = [self._resolve_scope([*self.parents[node], node]) for node in self.nodes]
        return build_factors(scopes, list(self.tables.values()))

    def table(self, node: str) -> xr.DataArray:
        """Return the probabilities of a node given its parents, with levels as coordinates."""
        self._resolve_scope([node])
        return self._to_data_array(self.tables[node], (*self.parents[node], node))

    def query(
        self,
        variables: str | Sequence[str],
        evidence: Levels = None,
        do: Levels = None,
        *,
        method: str = "auto",
        draws: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Return the joint distribution of `variables`.

        Parameters
        ----------
        variables : str or list of str
        evidence, do : mapping, optional
            The levels of observed nodes, and of nodes set by intervention.
        method : {"auto", "exact", "likelihood_weighting", "gibbs"}
            "auto" is exact if that takes about 1.5 seconds or less, and otherwise samples.
        draws : int, optional
            The number of draws when sampling: 200,000 by default.
        random_seed, progressbar : optional

        Returns
        -------
        xarray.DataArray
            A dimension for each variable. ``attrs["method"]`` is the method used, and a
            sampled result has the coordinate ``standard_error``.
        """
        scope, query = self._resolve_scope(variables), self._build_query(evidence, do)
        free_nodes = get_free_scope(scope, query.fixed)
        posterior = infer_joint(
            query, free_nodes, InferenceOptions(method, draws, random_seed, progressbar)
        )
        names = tuple(self.nodes[node] for node in scope)
        result = self._to_data_array(
            _expand_to_scope(query, scope, posterior.probabilities[0]), names
        )
        result.attrs = posterior.metadata
        if posterior.standard_errors is not None:
            result.coords["standard_error"] = (
                names,
                _expand_to_scope(query, scope, posterior.standard_errors[0]),
            )
        return result

    def marginals(
        self,
        evidence: Levels = None,
        do: Levels = None,
        *,
        method: str = "auto",
        draws: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return the marginal distribution of every node. The arguments are those of `query`.

        Returns
        -------
        DataFrame
            Indexed by (node, level): `probability`, and `standard_error`, which is 0 if exact.
        """
        query = self._build_query(evidence, do)
        free_nodes = get_free_scope(range(len(self.nodes)), query.fixed)
        posterior = infer_marginals(
            query, free_nodes, InferenceOptions(method, draws, random_seed, progressbar)
        )
        probabilities = dict(zip(free_nodes, posterior.probabilities, strict=True))
        errors = (
            dict(zip(free_nodes, posterior.standard_errors, strict=True))
            if posterior.standard_errors
            else {}
        )
        rows = [
            (
                probabilities[node][level] if node in probabilities else query.fixed[node] == level,
                errors[node][level] if node in errors else 0,
            )
            for node, size in enumerate(query.tables.sizes)
            for level in range(size)
        ]
        columns = ["probability", "standard_error"]
        frame = pd.DataFrame(np.array(rows, dtype=float), self._level_index.copy(), columns)
        frame.attrs.update(posterior.metadata.items())
        return frame

    def most_probable(
        self,
        variables: str | Sequence[str] | None = None,
        evidence: Levels = None,
        do: Levels = None,
    ) -> Explanation:
        """Find the most probable joint levels of `variables`, or by default of all free nodes."""
        query = self._build_query(evidence, do)
        scope = () if variables is None else self._resolve_scope(variables)
        free_nodes = get_free_scope(scope, query.fixed)
        _, plan = exact.build_subproblem(query, scope or query.order, output_nodes=free_nodes)
        check_table_size(plan.max_step_cells, "Add evidence, or use marginals().")
        if scope:
            table = _expand_to_scope(query, scope, exact.compute_joint(query, plan))
            argmax = np.unravel_index(table.argmax(), table.shape)
            assignment, probability = (
                dict(zip(scope, map(int, argmax), strict=True)),
                table.item(argmax),
            )
        else:
            assignment, probability = exact.find_most_probable(query, plan)
        names = [(self.nodes[node], assignment[node]) for node in scope or sorted(assignment)]
        return Explanation(
            {name: self.levels[name][index] for name, index in names}, float(probability)
        )

    def cost(
        self,
        variables: str | Sequence[str] | None = None,
        evidence: Levels = None,
        do: Levels = None,
    ) -> exact.Cost:
        """Estimate the cost of an exact `query`, or without `variables`, of exact `marginals`."""
        query = self._build_query(evidence, do)
        if variables is None:
            return exact.estimate_cost(exact.build_marginal_subproblems(query), all_marginals=True)
        free_nodes = get_free_scope(self._resolve_scope(variables), query.fixed)
        return exact.estimate_cost(
            [exact.build_subproblem(query, free_nodes, output_nodes=free_nodes)]
        )

    def log_likelihood(self, data: pd.DataFrame) -> pd.Series:
        """Return each row's log probability, summing over missing values and absent columns."""
        data = to_pandas(data)
        log_joints = compute_row_log_joints(self.numbered, encode_table(data, self.levels))[:, 0]
        return pd.Series(log_joints, data.index, name="log_likelihood")

    def simulate(self, rows: int, *, do: Levels = None, random_seed: Seed = None) -> pd.DataFrame:
        """Draw a table of categorical columns."""
        check_size(check_count(rows, name="rows"), len(self.nodes))
        query = self._build_query(None, do)
        nodes = find_relevant_nodes(query, query.order)
        states = sample_forward(query, nodes, rows, create_rng(random_seed))
        return pd.DataFrame(
            {
                node: pd.Categorical.from_codes(codes, pd.Index(list[Any](self.levels[node])))
                for node, codes in zip(self.nodes, states, strict=True)
            }
        )

    @cached_property
    def _level_index(self) -> pd.MultiIndex:
        pairs = [
            (node, level) for node, node_levels in self.levels.items() for level in node_levels
        ]
        return pd.MultiIndex.from_tuples(pairs, names=["node", "level"])

    def _resolve_scope(
        self, variables: str | Sequence[str], argument_name: str = "variables"
    ) -> Scope:
        names = [variables] if isinstance(variables, str) else list(variables)
        check_names(names, self._node_index, where=argument_name, kind="node")
        if not names or len(set(names)) < len(names):
            raise InputError(
                f"{argument_name} is {names}. Name at least one node, and each only once."
            )
        return tuple(self._node_index[name] for name in names)

    def _build_query(self, evidence: Levels, do: Levels) -> Query:
        observed, intervened = (
            self._encode_assignment(evidence, "evidence"),
            self._encode_assignment(do, "do"),
        )
        for node in observed.keys() & intervened:
            raise InputError(f"Node {self.nodes[node]!r} is in both evidence and do. Remove one.")
        return Query(self.numbered, self._order, observed | intervened, intervened)

    def _encode_assignment(self, assignment: Levels, argument_name: str) -> dict[int, int]:
        if assignment is None:
            return {}
        if not isinstance(assignment, Mapping):
            raise InputError(
                f"{argument_name} is a {type(assignment).__name__}. Pass a dict, {{node: level}}."
            )
        check_names(assignment, self._node_index, where=argument_name, kind="node")
        return {
            self._node_index[node]: get_level_index(node, self.levels[node], level)
            for node, level in assignment.items()
        }

    def _to_data_array(self, values: Floats, names: tuple[str, ...]) -> xr.DataArray:
        # Building or even validating coordinates takes longer than a small query, so cache them.
        coordinates: dict[Hashable, xr.Variable[Any, Any]] = {}
        indexes: dict[Hashable, xr.Index] = {}
        for name in names:
            if name not in self._axes:
                axis = xr.Coordinates({name: list(self.levels[name])})
                self._axes[name] = axis.variables[name], axis.xindexes[name]
            coordinates[name], indexes[name] = self._axes[name]
        variable = xr.Variable(names, values, fastpath=True)
        return xr.DataArray(
            variable, coordinates, name="probability", indexes=indexes, fastpath=True
        )


def _expand_to_scope(query: Query, scope: Scope, values: Floats) -> Floats:
    """Expand `values` from the free nodes to all of `scope`, with zeros off the fixed levels."""
    shape = [query.tables.sizes[node] for node in scope]
    if query.fixed.keys().isdisjoint(scope):
        return values.reshape(shape)
    expanded = np.zeros(shape)
    view = expanded[*(query.fixed.get(node, slice(None)) for node in scope), ...]
    view[...] = values.reshape(view.shape)
    return expanded
