"""Comparison of the families of one node by their evidence."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
lazy from scipy.special import softmax

from bnppl.families.family import NodeFamily
from bnppl.families.priors import AbnPriors
from bnppl.families.registry import FAMILIES
from bnppl.graphs.constraints import Constraints, to_list
from bnppl.model import Model, check_model, to_linear_model, to_screening_model
from bnppl.model.arguments import AnyFamily
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

_MAX_STEPWISE_PARENTS = 6


def compare_families(
    model: Model,
    node: str,
    parents: Iterable[str] | None = None,
    *,
    families: Sequence[AnyFamily] | None = None,
) -> pd.DataFrame:
    """Return the evidence for each family that supports a column, highest first.

    It is the evidence of a linear regression on the raw column, whatever the model's `terms`.

    Parameters
    ----------
    model : Model
    node : str
    parents : list of str, optional
        By default, each family's parents are chosen by forward selection within the
        constraints.
    families : list, optional
        By default, the built-in families of the node's data type. A probability mass and a
        probability density are not comparable, so discrete and continuous families are not mixed.

    Returns
    -------
    DataFrame
        Indexed by family: `log_evidence`, its `difference` from the best, the `probability` under
        equal prior odds, and `parents`.

    Examples
    --------
    >>> import bnppl as bn
    >>> compare_families(bn.Model(bn.example(), exclude="farm"), "haptoglobin").index[0]
    'lognormal'
    """
    check_model(model)
    if families is not None and not (families := to_list(families)):
        raise InputError("families is empty. List the families to compare, or omit it.")
    check_names([node], model.nodes, where="compare_families", kind="node")
    arguments = model.spec.arguments
    if arguments.score.is_closed_form or isinstance(arguments.priors, AbnPriors):
        raise InputError(
            "Families compare only under a regression score with the density of the raw column, "
            "which conjugate scores and priors='abn' lack. Use the default score and priors."
        )
    fixed_parents = None if parents is None else model.positions(node, parents)[1]
    constraints, model, names, rows = model.constraints, to_linear_model(model), [], []
    for family in _list_comparable_families(model, node) if families is None else families:
        with suppress(*[InputError] * (families is None)):
            alternative = model.replace(families={**arguments.families, node: family})
            parent_set = (
                _select_parents_stepwise(alternative, node, constraints)
                if fixed_parents is None
                else [model.nodes[p] for p in fixed_parents]
            )
            rows.append((alternative.local_score(node, parent_set), tuple(parent_set)))
            names.append(alternative.families[node].name)
    if not rows:
        model.local_score(node)  # raises the error of the node's current family
    table = pd.DataFrame(rows, pd.Index(names, name="family"), ["log_evidence", "parents"])
    table.insert(1, "difference", table["log_evidence"] - table["log_evidence"].max())
    table.insert(2, "probability", softmax(table["log_evidence"].to_numpy()))
    return table.sort_values("log_evidence", ascending=False)


def _list_comparable_families(model: Model, node: str) -> list[NodeFamily]:
    current_family = model.families[node]
    values = model.spec.model_data.variables[model.nodes.index(node)].column.values

    def classify_support(family: NodeFamily) -> tuple[bool, ...]:
        is_continuous = not family.support.is_integer
        return family.max_levels > 0, family.max_levels > 2, is_continuous

    required_support = classify_support(current_family)
    if current_family.name not in FAMILIES and not current_family.max_levels:
        required_support = (
            False,
            False,
            current_family.transform != "log1p" or bool((values % 1 > 0).any()),
        )
    return [
        current_family,
        *(
            f
            for f in FAMILIES.values()
            if f is not current_family and classify_support(f) == required_support
        ),
    ]


def _select_parents_stepwise(model: Model, node: str, constraints: Constraints) -> list[str]:
    """Add the best parent until none improves the score. Laplace scores replace NUTS scores."""
    search_model = to_screening_model(model)
    child, names = model.nodes.index(node), np.array(model.nodes)
    selected = names[constraints.required[:, child]].tolist()
    best_score = search_model.local_score(node, selected)
    while len(selected) < min(constraints.max_parents[child], _MAX_STEPWISE_PARENTS):
        candidates = [p for p in names[constraints.allowed[:, child]].tolist() if p not in selected]
        score, parent = max((search_model.local_score(node, [*selected, p]), p) for p in candidates)
        if score <= best_score:
            break
        best_score, selected = score, [*selected, parent]
    return sorted(selected, key=model.nodes.index)
