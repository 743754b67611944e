"""Parse the terms that a user names, such as `spline(age)`, `I(age**2)` and `sex:dose`."""

import ast
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

lazy import formulaic

from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

type Expression = int | float | tuple[str, *tuple[Expression, ...]]
"""A variable's index, a constant, or the name of an operation followed by its operands."""

_OPERATORS: Mapping[type[ast.AST], str] = frozendict(
    {
        ast.Add: "add",
        ast.Sub: "sub",
        ast.Mult: "mul",
        ast.Div: "truediv",
        ast.Pow: "pow",
        ast.USub: "neg",
    }
)
_FUNCTIONS = ("log", "exp", "sqrt")
_SYNTAX = (
    "Write terms like 'spline(age)', 'I(age**2)' or 'sex:dose', with arithmetic, log, exp and "
    "sqrt, and put a column name that is not an identifier in backticks."
)


@dataclass(frozen=True, slots=True)
class Factor:
    """The design columns or the spline basis of one input, or an expression of several."""

    kind: Literal["linear", "spline", "expression"]
    inputs: tuple[int, ...]
    expression: Expression = 0.0


@dataclass(frozen=True, slots=True)
class Term:
    """The product of its factors, which a regression has in addition to its linear terms."""

    label: str
    factors: tuple[Factor, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted({*factor.inputs for factor in self.factors}))


def quote_name(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def evaluate_expression(expression: Expression, values: Any, xp: ModuleType) -> Any:
    """Evaluate `expression` at `values[index]`. `xp` is NumPy or PyTensor's tensor module."""
    if not isinstance(expression, tuple):
        return values[expression] if isinstance(expression, int) else xp.full((), expression)
    name, *operands = expression
    function = getattr(xp if name in _FUNCTIONS else operator, name)
    return function(*(evaluate_expression(operand, values, xp) for operand in operands))


def parse_terms(text: str, names: Sequence[str], *, where: str) -> list[Term]:
    """Parse a formula's right side, without running it. Linear terms are implied, and omitted.

    >>> [(term.label, term.inputs) for term in parse_terms("a * `b c`", ["a", "b c"], where="")]
    [('a:`b c`', (0, 1))]
    """
    aliases = {name: f"_{i}_quoted" for i, name in enumerate(re.findall(r"`([^`]*)`", text))}
    source = re.sub(r"`([^`]*)`", lambda match: aliases[match[1]], text).replace("^", "**")
    quoted_names = {alias: name for name, alias in aliases.items()}
    if "|" in source:
        raise InputError(
            f"{where} has {text!r}, but random slopes are not supported. Remove the term; "
            "group gives each node a random intercept."
        )

    def find_index(node: ast.expr) -> int:
        name = ast.unparse(node).replace(" ", "")
        check_names([name := quoted_names.get(name, name)], names, where=where, kind="column")
        return names.index(name)

    def convert(node: ast.expr, inputs: set[int]) -> Expression:
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                inputs.add(index := find_index(node))
                return index
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], convert(left, inputs), convert(right, inputs)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], convert(operand, inputs)
            case ast.Call(ast.Name(name), [operand], []) if name in ("I", *_FUNCTIONS):
                return convert(operand, inputs) if name == "I" else (name, convert(operand, inputs))
        raise SyntaxError

    def parse_factor(code: str) -> Factor:
        inputs: set[int] = set()
        match node := ast.parse(code, mode="eval").body:
            case ast.Call(ast.Name("spline"), [operand], []):
                if isinstance(index := convert(operand, inputs), int):
                    return Factor("spline", (index,))
            case _:
                if isinstance(expression := convert(node, inputs), int):
                    return Factor("linear", (expression,))
                if inputs:
                    return Factor("expression", tuple(sorted(inputs)), expression)
        raise SyntaxError

    try:
        if "~" in source:
            raise SyntaxError
        formula: Any = formulaic.Formula(f"0 + {source}")
        codes = [[factor.expr for factor in term.factors] for term in formula]
        terms = [
            Term(
                re.sub(r"_\d+_quoted", lambda m: quote_name(quoted_names[m[0]]), ":".join(factors)),
                tuple(map(parse_factor, factors)),
            )
            for factors in codes
        ]
    except (SyntaxError, formulaic.errors.FormulaicError) as error:
        raise InputError(f"{where} has {text!r}, which cannot be parsed. {_SYNTAX}") from error
    return [term for term in terms if [factor.kind for factor in term.factors] != ["linear"]]
