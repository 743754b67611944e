"""The Bayesian Interchange Format, version 0.15."""

import gzip
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from bnppl.discrete.elimination_order import check_table_size
from bnppl.discrete.network import Network
from bnppl.utils.errors import InputError
from bnppl.utils.io import write_atomically
from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_names

_QUOTED = r'(?<![^\s,({|])"(?:[^"\\\n]|\\.)*+"'
_BRACED = rf"\{{(?:{_QUOTED}|[^{{}}])*+\}}"
_PARENTHESIZED = rf"\((?:{_QUOTED}|[^()])*+\)"
_COMMENT = re.compile(rf"({_QUOTED})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BLOCK = re.compile(rf"\s*(\w*+)((?:{_QUOTED}|[^{{])*+)\{{((?:{_QUOTED}|{_BRACED}|[^}}])*+)\}}")
_STATEMENT = re.compile(rf"\s*((?:{_QUOTED}|{_BRACED}|{_PARENTHESIZED}|[^;])*+);")
_LEVELS = re.compile(r"type\s+discrete\s*\[\s*(\d+)\s*\]\s*\{(.*)\}\s*", re.DOTALL)
_ENTRY = re.compile(rf"\A(table|default|{_PARENTHESIZED})(.*)", re.DOTALL)
_LIST_ITEM = re.compile(rf"(?:^|,)((?:{_QUOTED}|[^,])*+)")
_HEADER_ITEM = re.compile(rf"(?:{_QUOTED}|[^,|])++")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")

# The names that both bnlearn and pyAgrum read. Neither has a syntax for quoting.
_NOT_KEYWORD = r"(?!(?:default|discrete|network|probability|property|table|type|variable)\Z)"
_PORTABLE_NODE = re.compile(rf"{_NOT_KEYWORD}[A-Za-z_]\w*", re.ASCII)
_PORTABLE_LEVEL = re.compile(rf"{_NOT_KEYWORD}[A-Za-z_][\w.-]*|-?\d+", re.ASCII)
_SYMBOL_NAMES = str.maketrans({"<": "lt", ">": "gt", "=": "eq", "≤": "le", "≥": "ge", "+": "plus"})
_LABELS_PREFIX = "// bnppl labels: "


def read_bif(path: str | PathLike[str]) -> Network:
    """Read a network from a `.bif` or `.bif.gz` file. Its levels are strings."""
    file = Path(path).expanduser()
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        return _parse_network(content.decode("utf-8-sig"))
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {str(path)!r} as BIF. {error}") from error


def write_bif(network: Network, path: str | PathLike[str]) -> None:
    """Write a network as BIF at full precision, in the syntax that bnlearn and pyAgrum read.

    A name that they cannot parse is replaced by an ASCII identifier. A comment holds the original,
    which `read_bif` restores.
    """
    lines = ["network unknown {", "}"]
    names = dict(zip(network.levels, _make_portable(network.levels, _PORTABLE_NODE), strict=True))
    levels = {}
    for node, name in names.items():
        labels = [str(level) for level in network.levels[node]]
        levels[node] = _make_portable(labels, _PORTABLE_LEVEL)
        if (name, levels[node]) != (node, labels):
            lines.append(_LABELS_PREFIX + json.dumps([name, node, *labels]))
        type_line = f"  type discrete [ {len(labels)} ] {{ {', '.join(levels[node])} }};"
        lines += [f"variable {name} {{", type_line, "}"]
    for node, parents in network.parents.items():
        condition = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {names[node]}{condition} ) {{")
        table = network.tables[node]
        for row in np.ndindex(table.shape[:-1]):
            row_levels = (levels[parent][index] for parent, index in zip(parents, row, strict=True))
            prefix = f"({', '.join(row_levels)})" if parents else "table"
            lines.append(f"  {prefix} {', '.join(map(str, table[row].tolist()))};")
        lines.append("}")
    content = "\n".join([*lines, ""]).encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            gzip.compress(content) if temporary_path.suffix == ".gz" else content
        )


def _make_portable(labels: Collection[str], pattern: re.Pattern[str]) -> list[str]:
    """Replace each label that does not match `pattern` by a unique identifier that does."""
    used_names, names = set(labels), []
    for label in labels:
        name = label
        if not pattern.fullmatch(label):
            text = unicodedata.normalize("NFKD", label.translate(_SYMBOL_NAMES))
            text = "".join(c for c in text if not unicodedata.combining(c))
            stem = re.sub(
                "_+", "_", "".join(c if pattern.fullmatch(f"_{c}") else "_" for c in text)
            )
            name = stem = stem if pattern.fullmatch(stem) else f"_{stem}"
            suffixes = count(2)
            while name in used_names:
                name = f"{stem}_{next(suffixes)}"
            used_names.add(name)
        names.append(name)
    return names


def _parse_network(text: str) -> Network:
    levels: dict[str, list[str]] = {}
    probability_blocks = []
    source = _COMMENT.sub(lambda match: match[1] or " ", text)
    for keyword, header, body in _scan(_BLOCK, source, "}"):
        statements = [s for (s,) in _scan(_STATEMENT, body, ";") if s and s[:8] != "property"]
        if keyword == "variable" and (node := _unquote(header)) not in levels:
            levels[node] = _parse_levels(node, statements)
        elif keyword == "probability":
            probability_blocks.append((header, statements))
        elif keyword != "network":
            raise InputError(f"The block {(keyword + header)[:60]!r} is unknown or duplicated.")
    parents, tables = {}, {}
    for header, statements in probability_blocks:
        node, *node_parents = _parse_header(header, levels)
        if node in tables:
            raise InputError(f"The probability block of {node!r} is duplicated. Remove one.")
        parents[node] = node_parents
        tables[node] = _parse_table(node, node_parents, statements, levels)
    labels = {name: [name, *levels[name]] for name in levels}
    for line in text.splitlines():
        if line.startswith(_LABELS_PREFIX):
            match json.loads(line.removeprefix(_LABELS_PREFIX)):
                case [str(name), *originals] if len(originals) == len(labels.get(name, [])) > 0:
                    labels[name] = list(map(str, originals))
    return Network(
        {node: node_levels for node, *node_levels in labels.values()},
        {labels[name][0]: [labels[parent][0] for parent in parents[name]] for name in parents},
        {labels[name][0]: table for name, table in tables.items()},
    )


def _scan(pattern: re.Pattern[str], text: str, delimiter: str) -> Iterator[tuple[str, ...]]:
    """Yield the groups of consecutive matches, which end in `delimiter` and must cover `text`."""
    offset = 0
    while match := pattern.match(text, offset):
        yield match.groups()
        offset = match.end()
    if remainder := text[offset:].strip():
        raise InputError(f"{delimiter!r} is missing after {remainder[:60]!r}.")


def _unquote(text: str) -> str:
    text = text.strip()
    return str(json.loads(text, strict=False)) if re.fullmatch(_QUOTED, text) else text


def _split_names(text: str, expected_count: int) -> list[str]:
    """Split at commas, since names may contain spaces, or else at whitespace too."""
    items = _LIST_ITEM.findall(text)
    return list(map(_unquote, items if len(items) == expected_count else _WORD.findall(text)))


def _parse_header(header: str, nodes: Collection[str]) -> list[str]:
    """Return the child and then the parents of a probability block."""
    items = _HEADER_ITEM.findall(header.strip().removeprefix("(").removesuffix(")"))
    words = [*([item] if item.strip() in nodes else _WORD.findall(item)) for item in items]
    names = list(map(_unquote, words or [header]))
    check_names(names, nodes, where="a probability block", kind="variable")
    return names


def _parse_levels(node: str, statements: list[str]) -> list[str]:
    if len(statements) == 1 and (match := _LEVELS.fullmatch(statements[0])):
        levels = _split_names(match[2], int(match[1]))
        if len(levels) == int(match[1]):
            return levels
    raise InputError(f"Variable {node!r} needs 'type discrete [ n ] {{ ... }};' with n levels.")


def _parse_table(
    node: str, parents: list[str], statements: list[str], levels: Mapping[str, list[str]]
) -> Floats:
    shape = [len(levels[name]) for name in [*parents, node]]
    check_table_size(prod(shape), f"Reduce the number of parents of {node!r}.")
    table = np.full(shape, np.nan)
    for statement in sorted(statements, key=lambda statement: not statement.startswith("default")):
        try:
            _, key, numbers, _ = _ENTRY.split(statement)
            values = np.array([float(number) for number in numbers.replace(",", " ").split()])
            if key == "table":
                # The node's level varies slowest, and its last parent's level fastest.
                table = values.reshape(shape[-1], -1).T.reshape(shape)
            elif key == "default":
                table[...] = values.reshape(shape[-1])
            else:
                parent_levels = zip(parents, _split_names(key[1:-1], len(parents)), strict=True)
                row = tuple(levels[parent].index(level) for parent, level in parent_levels)
                table[row] = values.reshape(shape[-1])
        except ValueError as error:
            raise InputError(
                f"The entry {statement[:60]!r} of {node!r} is invalid: it needs a "
                f"level of each of {parents}, and {shape[-1]} numbers for each row."
            ) from error
    return table
