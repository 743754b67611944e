"""A learned module network, and its summaries."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.columns import check_table
from bnppl.data.frames import to_pandas
from bnppl.data.matrix import Matrix, to_numeric_matrix
from bnppl.modules.search import ModuleSearch, compute_row_log_likelihoods
from bnppl.modules.trees import compute_node_masks
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Floats


@dataclass(frozen=True, eq=False, repr=False)
class ModuleNetwork:
    """The result of `learn`.

    Attributes
    ----------
    assignment : Series
        Each variable's module.
    splits : DataFrame
        A row for each split in each tree: `module`, `regulator`, `threshold`, `depth`, `rows`, and
        `effect`, the module's mean above the threshold minus its mean below, in SD units.
    graph : DiGraph
        The module graph, which is acyclic. Each edge lists its `regulators`.
    scores : Series
        The Bayesian score at the start and after every step. It never decreases.
    selection : DataFrame or None
        If the number of modules was selected: the held-out log likelihood of each number tried.
    """

    assignment: pd.Series
    selection: pd.DataFrame | None
    modules: tuple[Hashable, ...]
    matrix: Matrix
    search: ModuleSearch

    @property
    def scores(self) -> pd.Series:
        return pd.Series(self.search.scores, name="score").rename_axis("step")

    @property
    def regulators(self) -> dict[Hashable, list[str]]:
        """Each module's parents, from the root of its tree down."""
        return {
            module: list(dict.fromkeys(split["regulator"] for split in _list_splits(self, module)))
            for module in self.modules
        }

    @property
    def splits(self) -> pd.DataFrame:
        columns = ["module", "regulator", "threshold", "depth", "rows", "effect"]
        rows = [*_list_splits(self, module) for module in self.modules]
        return pd.DataFrame(rows, columns=columns)

    @property
    def graph(self) -> nx.DiGraph[Hashable]:
        graph: nx.DiGraph[Hashable] = nx.DiGraph()
        for module, size in zip(self.modules, self.search.state.sizes.tolist(), strict=True):
            graph.add_node(module, size=size)
        module_of = self.assignment.to_dict()
        for module, regulators in self.regulators.items():
            for regulator in regulators:
                graph.add_edge(module_of[regulator], module)
                graph[module_of[regulator]][module].setdefault("regulators", []).append(regulator)
        return graph

    def __repr__(self) -> str:
        row_count, variable_count = self.matrix.values.shape
        regulator_count = int(self.search.state.regulates.any(axis=1).sum())
        return (
            f"<Module network: {variable_count:,} variables in {len(self.modules)} modules, "
            f"{regulator_count} regulators, {row_count:,} rows, "
            f"score {self.search.scores[-1]:,.1f}>"
        )


def check_network(network: object) -> None:
    if not isinstance(network, ModuleNetwork):
        raise InputError(
            f"The network is a {type(network).__name__}. Pass the result of bn.modules.learn."
        )


def get_module_index(network: ModuleNetwork, module: Hashable) -> int:
    check_network(network)
    if module not in network.modules:
        raise InputError(
            f"There is no module {module!r}. Pass a value of network.assignment, "
            f"such as {network.modules[0]!r}."
        )
    return network.modules.index(module)


def tree(network: ModuleNetwork, module: Hashable) -> nx.DiGraph[int]:
    """Return a module's regression tree, with node 0 as its root.

    Every node has the indices of its `rows`, and the module's `mean` over them in standard
    deviations. A split also has its `regulator` and `threshold`, in the data's units; its first
    successor has the rows up to the threshold, and its second those above.
    """
    module_index, search = get_module_index(network, module), network.search
    fitted_tree = search.trees[module_index]
    profile: Floats = search.state.totals[module_index] / search.state.sizes[module_index]
    graph: nx.DiGraph[int] = nx.DiGraph()
    for node, rows in enumerate(compute_node_masks(fitted_tree, search.candidates.values)):
        graph.add_node(node, rows=np.flatnonzero(rows), mean=float(profile[rows].mean()))
    for node in np.flatnonzero(fitted_tree.feature >= 0).tolist():
        name = network.matrix.names[search.settings.regulators[fitted_tree.feature[node]]]
        graph.add_node(node, regulator=name, threshold=float(fitted_tree.threshold[node]))
        graph.add_edges_from((node, int(fitted_tree.left[node]) + branch) for branch in (0, 1))
    return graph


def _list_splits(network: ModuleNetwork, module: Hashable) -> list[dict[str, Any]]:
    graph = tree(network, module)
    depths = nx.shortest_path_length(graph, 0)
    splits = []
    for node, attributes in graph.nodes(data=True):
        if "regulator" in attributes:
            low, high = (graph.nodes[child]["mean"] for child in graph[node])
            statistics = {
                "depth": depths[node],
                "rows": len(attributes["rows"]),
                "effect": high - low,
            }
            splits.append({"module": module, **attributes, **statistics})
    return splits


def summary(network: ModuleNetwork) -> pd.DataFrame:
    """Return a table with one row for each module.

    Returns
    -------
    DataFrame
        `size`; `coherence`, the proportion of its variables' variance that their mean explains;
        `explained`, the proportion of that mean's variance that the tree explains; `regulators`.
    """
    check_network(network)
    state = network.search.state
    rows = []
    for module_index, regulators in enumerate(network.regulators.values()):
        profile = pd.Series(state.totals[module_index] / state.sizes[module_index])
        fitted = profile.groupby(state.leaves[module_index]).transform("mean").to_numpy()
        variance = state.values[state.assignment == module_index].var(axis=1).mean()
        profile_variance = max(profile.to_numpy().var(), np.finfo(float).tiny)
        rows.append(
            (
                state.sizes[module_index],
                profile_variance / variance,
                fitted.var() / profile_variance,
                regulators,
            )
        )
    index = pd.Index(network.modules, name="module")
    return pd.DataFrame(rows, index, ["size", "coherence", "explained", "regulators"])


def log_likelihood(network: ModuleNetwork, data: pd.DataFrame) -> pd.Series:
    """Return the log predictive density of each new row, in nats and in the data's units.

    Parameters
    ----------
    network : ModuleNetwork
    data : DataFrame
        Held-out rows, with all of the network's variables.
    """
    data = to_pandas(data)
    check_network(network)
    check_table(data)
    names = network.matrix.names
    matrix = to_numeric_matrix(
        data, exclude=set(map(str, data.columns)) - set(names), require_varying=False
    )
    for name in sorted(set(names) - set(matrix.names)):
        raise InputError(f"The new rows lack column {name!r}. Pass all of the network's variables.")
    values = matrix.values[:, pd.Index(matrix.names).get_indexer(pd.Index(names))]
    return pd.Series(
        compute_row_log_likelihoods(network.search, values), data.index, name="log_likelihood"
    )


def candidates(network: ModuleNetwork) -> dict[str, list[str]]:
    """Map each variable to its module's regulators, for `candidates` in a Model."""
    check_network(network)
    regulators = network.regulators
    return {str(name): list(regulators[module]) for name, module in network.assignment.items()}
