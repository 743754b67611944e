"""Resolve and validate the terms that `terms={node: [...]}` names."""

from collections.abc import Mapping

import numpy as np

from bnppl.graphs.constraints import to_list
from bnppl.model.arguments import Arguments
from bnppl.nodes.model_data import ModelData
from bnppl.nodes.terms.formula import Term, evaluate_expression, parse_terms
from bnppl.scores.node_scorer import is_regression
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names


def resolve_named_terms(model_data: ModelData, arguments: Arguments) -> dict[str, tuple[Term, ...]]:
    """Return the distinct terms of each node that `terms` lists."""
    if not isinstance(arguments.terms, Mapping):
        return {}
    if not arguments.has_terms:
        raise InputError(
            "terms names terms, but this score or these priors imply linear ones. Omit terms, or "
            "use the default score and priors."
        )
    names = [variable.name for variable in model_data.variables]
    check_names(arguments.terms, names[: model_data.node_count], where="terms", kind="node")
    resolved = {}
    for node, entry in arguments.terms.items():
        child, where = names.index(node), f"terms[{node!r}]"
        texts = to_list(entry) if isinstance(entry, str | tuple) else [entry]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"{where} is {entry!r}. Pass a list of strings, like ['spline(age)'].")
        if not is_regression(model_data.variables[child]):
            raise InputError(f"The family of {node!r} is no regression. Remove {where}.")
        terms: dict[object, Term] = {}
        for term in [*parse_terms(str(text), names, where=where) for text in texts]:
            _check_term(model_data, child, term, f"{where} has {term.label!r}")
            terms.setdefault(frozenset(term.factors), term)
        resolved[node] = tuple(terms.values())
    return resolved


def _check_term(model_data: ModelData, child: int, term: Term, context: str) -> None:
    if child in term.inputs:
        raise InputError(f"{context}, which contains the node itself. Name only its parents.")
    for factor in (factor for factor in term.factors if factor.kind != "linear"):
        columns = {index: model_data.variables[index].column for index in factor.inputs}
        for column in (column for column in columns.values() if column.levels):
            raise InputError(
                f"{context}, but {column.name!r} is categorical. Use it only in interactions, "
                "like 'sex:dose'."
            )
        values = {index: column.values for index, column in columns.items()}
        is_observed = ~np.isnan([*values.values()]).any(axis=0)
        if factor.kind == "spline" and len(np.unique(values[factor.inputs[0]][is_observed])) < 3:
            raise InputError(f"{context}, but a spline needs 3 distinct values. Remove the term.")
        with np.errstate(all="ignore"):
            is_invalid = is_observed & ~np.isfinite(
                evaluate_expression(factor.expression, values, np)
            )
        if is_invalid.any():
            row = ", ".join(f"{c.name} is {c.values[is_invalid][0]:g}" for c in columns.values())
            raise InputError(f"{context}, which is not finite where {row}. Change the term.")
