"""Parsing of user-specified edges: pairs, a graph, arrows, or abn's formula."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import networkx as nx

from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

type Edges = str | nx.DiGraph[str] | Iterable[tuple[str, str] | str]

_TOKEN = re.compile(r"`[^`]*`|[|:+]|[^|:+`]+|`")


def parse_edges(edges: Edges | None, nodes: Sequence[str], *, where: str) -> list[tuple[str, str]]:
    """Return `(parent, child)` pairs, after validating every name against `nodes`.

    Text is `parent->child`, separated by commas, or a formula. In a formula, children precede the
    bar, and a name that contains one of `|:+` goes in backticks. `.` means every other node.

    >>> parse_edges("~a|b:c + b|.", ["a", "b", "c"], where="ban")
    [('b', 'a'), ('c', 'a'), ('a', 'b'), ('c', 'b')]
    >>> parse_edges("a->b, b->c", ["a", "b", "c"], where="ban")
    [('a', 'b'), ('b', 'c')]
    """
    if edges is None:
        return []
    if isinstance(edges, nx.DiGraph):
        edges = edges.edges
    items = edges if isinstance(edges, Iterable) and not isinstance(edges, str) else [edges]
    pairs = [*_parse_item(item, nodes, where) for item in items]
    check_names([*pair for pair in pairs], dict.fromkeys(nodes), where=where, kind="node")
    return pairs


def _parse_item(item: Any, nodes: Sequence[str], where: str) -> list[tuple[str, str]]:
    match item:
        case str() if "->" in item and not item.lstrip().startswith("~"):
            return _parse_arrows(item, nodes, where)
        case str() if "~" in item or "|" in item:
            return _parse_formula(item, nodes, where)
        case [parent, child]:
            return [(parent, child)]
    raise InputError(
        f"{where} contains {item!r}, which is not an edge. Write 'parent->child' or "
        "'~child|parent', or pass a list of (parent, child) pairs or a networkx.DiGraph."
    )


def _parse_arrows(text: str, nodes: Sequence[str], where: str) -> list[tuple[str, str]]:
    pairs = []
    for edge in text.split(",") if text.count("->") > 1 else [text]:
        names = [name if name in nodes else name.strip() for name in edge.split("->")]
        if len(names) != 2:
            raise InputError(
                f"Cannot read {edge!r} in {where}. Write each edge as 'parent->child', and join "
                "edges with commas."
            )
        pairs += _expand_term(names[1:], names[:1], nodes, where)
    return pairs


def _parse_formula(formula: str, nodes: Sequence[str], where: str) -> list[tuple[str, str]]:
    tokens = [token.strip() for token in _TOKEN.findall(formula.strip().removeprefix("~"))]
    pairs = []
    for term in _split_tokens([token for token in tokens if token], "+"):
        operands = [_split_tokens(operand, ":") for operand in _split_tokens(term, "|")]
        if operands == [[term]]:  # a node without parents
            operands.append([])
        if len(operands) != 2 or any(len(name) != 1 for operand in operands for name in operand):
            raise InputError(
                f"Cannot read {''.join(term)!r} in the {where} formula {formula!r}. Write each "
                "term as child|parent or child|parent1:parent2, and join terms with +."
            )
        children, parents = ([*name for name in operand] for operand in operands)
        pairs += _expand_term(children, parents, nodes, where)
    return pairs


def _expand_term(
    child_tokens: list[str], parent_tokens: list[str], nodes: Sequence[str], where: str
) -> list[tuple[str, str]]:
    children = _expand_names(child_tokens, nodes, where)
    parents = _expand_names(parent_tokens, nodes, where)
    has_wildcard = "." in child_tokens + parent_tokens
    return [(p, c) for c in children for p in parents if p != c or not has_wildcard]


def _split_tokens(tokens: list[str], separator: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _expand_names(tokens: list[str], nodes: Sequence[str], where: str) -> Sequence[str]:
    names = [token.strip("`") for token in tokens if token != "."]
    check_names(names, nodes, where=where, kind="node")
    return nodes if "." in tokens else names
