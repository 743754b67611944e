"""Boolean networks: rules, parsing, and synchronous updates."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from keyword import iskeyword

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.data.matrix import to_numeric_matrix
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Bools, Ints, Seed
from bnppl.utils.validation import check_count, check_names

MAX_INPUTS = 12


@dataclass(frozen=True, slots=True, repr=False)
class Rule:
    """A node's update rule. `table[i]` is its next value when input `k` equals bit `k` of `i`."""

    inputs: tuple[int, ...]
    table: tuple[bool, ...]

    def __call__(self, states: Bools) -> Bools:
        return np.asarray(np.array(self.table)[compute_table_indices(states, self.inputs)])


@dataclass(frozen=True, repr=False)
class BooleanNetwork:
    """A network of binary nodes with synchronous updates.

    Attributes
    ----------
    nodes : tuple of str
    rules : dict
        Each node's rule as text, which `boolean_network` reads.
    graph : DiGraph
        An edge from each input, with `effect_sign` 1 if the rule is increasing in that input, -1
        if decreasing, and none if non-monotonic.
    """

    nodes: tuple[str, ...]
    logic: tuple[Rule, ...]

    @property
    def rules(self) -> dict[str, str]:
        pairs = zip(self.nodes, self.logic, strict=True)
        return {node: format_rule(rule, self.nodes) for node, rule in pairs}

    @property
    def graph(self) -> nx.DiGraph[str]:
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        for node, rule in zip(self.nodes, self.logic, strict=True):
            for index, parent in enumerate(rule.inputs):
                if signs := _compute_effect_signs(rule, index):
                    attributes = {"effect_sign": signs.pop()} if len(signs) == 1 else {}
                    graph.add_edge(self.nodes[parent], node, **attributes)
        return graph

    def __repr__(self) -> str:
        return "\n".join(f"{node} = {text}" for node, text in self.rules.items())


def compute_table_indices(states: Bools, inputs: tuple[int, ...]) -> Ints:
    """Return each row's truth-table index, from its values of `inputs`."""
    return np.asarray(states[:, list(inputs)] @ (1 << np.arange(len(inputs))))


def enumerate_states(node_count: int) -> Bools:
    """Return every state, in the order of `compute_table_indices`."""
    state_bytes = np.arange(2**node_count, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(state_bytes, axis=1, count=node_count, bitorder="little").view(bool)


def _compute_effect_signs(rule: Rule, index: int) -> set[int]:
    """Return the signs of the output changes when input `index` changes from 0 to 1."""
    table = np.array(rule.table, dtype=int).reshape(-1, 2, 1 << index)
    return set((table[:, 1] - table[:, 0]).ravel().tolist()) - {0}


def simplify_rule(rule: Rule) -> Rule:
    """Drop the inputs that do not affect the output."""
    unused_bits = sum(
        1 << index for index in range(len(rule.inputs)) if not _compute_effect_signs(rule, index)
    )
    inputs = tuple(node for index, node in enumerate(rule.inputs) if not unused_bits >> index & 1)
    return Rule(
        inputs, tuple(value for cell, value in enumerate(rule.table) if not cell & unused_bits)
    )


def format_rule(rule: Rule, nodes: tuple[str, ...]) -> str:
    """Format `rule` in disjunctive normal form, with prime implicants as terms."""
    if len(set(rule.table)) == 1:
        return str(int(rule.table[0]))
    table, states = np.array(rule.table), enumerate_states(len(rule.inputs))
    names = [nodes[node] for node in rule.inputs]
    names = [name if name.isidentifier() and not iskeyword(name) else repr(name) for name in names]
    uncovered, terms = table.copy(), []
    while uncovered.any():
        matches = states == states[uncovered.argmax()]
        required = np.ones(len(names), dtype=bool)
        for index in range(len(names)):
            required[index] = False
            required[index] = not table[matches[:, required].all(axis=1)].all()
        is_on = states[uncovered.argmax()]
        terms.append([f"{'' if is_on[k] else 'not '}{names[k]}" for k in np.flatnonzero(required)])
        uncovered &= ~matches[:, required].all(axis=1)
    return " or ".join(
        f"({' and '.join(term)})" if len(term) > 1 < len(terms) else " and ".join(term)
        for term in terms
    )


def boolean_network(rules: Mapping[str, str]) -> BooleanNetwork:
    """Build a network from a rule for each node.

    Parameters
    ----------
    rules : dict
        Expressions of node names, `and`, `or`, `not`, `^`, parentheses, 0 and 1. Quote a name that
        is not an identifier. The expressions are parsed, never executed.

    Examples
    --------
    >>> boolean_network({"a": "not b", "b": "a or 'NF-kB'", "NF-kB": "0"})
    a = not b
    b = a or 'NF-kB'
    NF-kB = 0
    """
    if not isinstance(rules, Mapping) or not rules:
        raise InputError("rules must map each node to a rule, as in {'a': 'not b', 'b': 'a'}.")
    nodes = tuple(map(str, rules))
    return BooleanNetwork(
        nodes, tuple(_parse_rule(str(k), str(v), nodes) for k, v in rules.items())
    )


def _parse_rule(node: str, text: str, nodes: tuple[str, ...]) -> Rule:
    parse_error = InputError(
        f"Cannot parse the rule {text[:80]!r} of {node!r}. Use names, and, or, not, ^, "
        "parentheses, 0 and 1, with quotes around a name that is not an identifier."
    )
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise parse_error from None
    referenced = [
        name for subtree in ast.walk(tree) if (name := _get_node_name(subtree)) is not None
    ]
    check_names(referenced, nodes, where=f"the rule of {node!r}", kind="node")
    inputs = tuple(index for index, name in enumerate(nodes) if name in referenced)
    if len(inputs) > MAX_INPUTS:
        raise InputError(f"{node!r} has {len(inputs)} inputs. The limit is {MAX_INPUTS}.")
    states = enumerate_states(len(inputs))

    def evaluate_expression(subtree: ast.expr) -> Bools:
        if (name := _get_node_name(subtree)) is not None:
            return states[:, inputs.index(nodes.index(name))]
        match subtree:
            case ast.Constant(0 | 1 as constant):
                return np.full(len(states), bool(constant))
            case ast.UnaryOp(ast.Not(), operand):
                return ~evaluate_expression(operand)
            case ast.BinOp(left, ast.BitXor(), right):
                return evaluate_expression(left) ^ evaluate_expression(right)
            case ast.BoolOp(operator, operands):
                combine = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                return reduce(combine, map(evaluate_expression, operands))
        raise parse_error

    return simplify_rule(Rule(inputs, tuple(evaluate_expression(tree).tolist())))


def _get_node_name(subtree: ast.AST) -> str | None:
    match subtree:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
    return None


def random_boolean_network(
    nodes: int, inputs: int = 2, *, random_seed: Seed = None
) -> BooleanNetwork:
    """Draw a random network in which every node depends on exactly `inputs` inputs."""
    inputs = check_count(inputs, name="inputs")
    nodes = check_count(nodes, name="nodes", minimum=inputs)
    if inputs > MAX_INPUTS:
        raise InputError(f"inputs is {inputs}. The limit is {MAX_INPUTS}.")
    rng = create_rng(random_seed)
    logic: list[Rule] = []
    while len(logic) < nodes:
        input_nodes = np.sort(rng.choice(nodes, inputs, replace=False))
        rule = Rule(tuple(input_nodes.tolist()), tuple((rng.random(2**inputs) < 0.5).tolist()))
        if simplify_rule(rule) == rule:
            logic.append(rule)
    return BooleanNetwork(tuple(f"g{node + 1}" for node in range(nodes)), tuple(logic))


def clamp_nodes(network: BooleanNetwork, do: Mapping[str, bool | int] | None) -> BooleanNetwork:
    """Return the network with each node in `do` clamped to its value."""
    if not isinstance(network, BooleanNetwork):
        raise InputError(
            f"The network is a {type(network).__name__}. Pass a BooleanNetwork, as from "
            "boolean_network or infer_boolean."
        )
    if not isinstance(do := {} if do is None else do, Mapping) or set(do.values()) - {0, 1}:
        raise InputError(f"do is {do!r}. Pass 0 or 1 for each node to clamp, as in {{'a': 0}}.")
    check_names(do, network.nodes, where="do", kind="node")
    pairs = zip(network.nodes, network.logic, strict=True)
    logic = tuple(Rule((), (bool(do[node]),)) if node in do else rule for node, rule in pairs)
    return BooleanNetwork(network.nodes, logic)


def compute_next_states(logic: tuple[Rule, ...], states: Bools) -> Bools:
    """Return each row's next state."""
    return np.column_stack([rule(states) for rule in logic])


def read_states(
    data: pd.DataFrame, nodes: tuple[str, ...] | None = None, *, without: str | None = None
) -> tuple[tuple[str, ...], Bools]:
    """Return the nodes and states of a 0/1 table, whose columns must equal `nodes` if given."""
    matrix = to_numeric_matrix(data, exclude=[without], require_varying=False)
    for row, column in np.argwhere((matrix.values != 0) & (matrix.values != 1)):
        raise InputError(
            f"Column {matrix.names[column]!r} contains {matrix.values[row, column]:g}. Use 1 for "
            "on and 0 for off, as in data > data.median()."
        )
    nodes = nodes or matrix.names
    for name in sorted(set(nodes) ^ set(matrix.names)):
        raise InputError(f"Column {name!r} is missing or extra. Pass one column for each node.")
    return nodes, matrix.values[:, [matrix.names.index(node) for node in nodes]] == 1


def step(
    network: BooleanNetwork, states: pd.DataFrame, *, do: Mapping[str, bool | int] | None = None
) -> pd.DataFrame:
    """Return the successor of each row of `states`. The nodes in `do` are clamped throughout.

    Examples
    --------
    >>> network = boolean_network({"a": "not b", "b": "a"})
    >>> step(network, pd.DataFrame({"a": [1], "b": [0]}))
       a  b
    0  1  1
    """
    states = to_pandas(states)
    network = clamp_nodes(network, do)
    _, values = read_states(states, network.nodes)
    for node, value in (do or {}).items():
        values[:, network.nodes.index(node)] = value
    return pd.DataFrame(
        compute_next_states(network.logic, values).astype(int), states.index, list(network.nodes)
    )
