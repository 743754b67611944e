"""The PC algorithm, in a form that does not depend on the order of the columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.graphs.constraints import Constraints, build_constraints
from bnppl.graphs.conversion import build_graph
from bnppl.graphs.equivalence import apply_meek_rules
from bnppl.independence.models import (
    get_explicit_constraints,
    is_discrete_model,
    to_observational_model,
)
from bnppl.independence.p_values import (
    UserTest,
    build_g_squared_test,
    build_regression_test,
    wrap_user_test,
)
from bnppl.independence.skeleton import (
    Separations,
    SkeletonProblem,
    find_skeleton,
    find_unshielded_triples,
    refine_separations,
)
from bnppl.model import Model
from bnppl.model.grouping import find_cross_level_edges
from bnppl.utils.errors import InputError
from bnppl.utils.typing import Bools
from bnppl.utils.validation import check_names, check_proportion

_TASK_SECONDS = 0.2
_MAX_TESTS_PER_TASK = 100_000
_CONSTRAINTS = ("ban", "retain", "tiers", "candidates", "max_parents")


def pc(
    data: pd.DataFrame | Model | Sequence[str],
    *,
    test: str | UserTest = "auto",
    alpha: float = 0.01,
    progressbar: bool = True,
    **options: Any,
) -> nx.DiGraph[str]:
    """Learn an equivalence class of DAGs from tests of conditional independence.

    Parameters
    ----------
    data : DataFrame or Model
        If `test` is a function, a list of the nodes is sufficient.
    test : {"auto", "discrete", "gaussian", "glm"} or callable
        "auto" is "discrete" if all nodes are categorical, and otherwise "glm", which tests in
        each node's family, with random effects and covariates. A function takes
        ``(x, y, given)`` and returns a p-value, or True if they are independent.
    alpha : float
        A link is removed if any test's p-value is above this.
    progressbar : bool
    **options
        As for `Model`. `max_parents` limits the size of the sets that are conditioned on.

    Returns
    -------
    networkx.DiGraph
        With both edges for an undirected link. ``graph["separating_sets"]`` maps each pair that
        a test separated, sorted by name, to its separating set.

    References
    ----------
    Colombo and Maathuis (2014), Order-independent constraint-based causal structure learning,
    JMLR 15. Ramsey (2016), Improving accuracy and scalability of the PC algorithm by maximizing
    p-value, arXiv:1610.00378.

    Examples
    --------
    >>> import bnppl as bn
    >>> dag = nx.DiGraph([("a", "c"), ("b", "c"), ("c", "d")])
    >>> sorted(pc(list(dag), test=lambda *nodes: bn.d_separated(dag, *nodes)).edges)
    [('a', 'c'), ('b', 'c'), ('c', 'd')]
    """
    data = to_pandas(data)
    check_proportion(alpha, name="alpha")
    if names := options.keys() & {"score", "priors", "graph_prior", "terms", "orientation"}:
        raise InputError(f"{min(names)} is not used by tests of independence. Omit it.")
    problem = (
        _build_custom_problem(data, test, options)
        if callable(test)
        else _build_standard_problem(data, test, options)
    )
    nodes = problem.constraints.nodes
    links, separations = find_skeleton(problem, alpha, progressbar)
    triples = find_unshielded_triples(links)
    refine_separations(problem, links, triples, separations, alpha)
    pdag = _orient_links(problem.constraints, links, triples, separations)
    sets = {
        tuple(sorted([nodes[a], nodes[b]])): s.conditioning_set for (a, b), s in separations.items()
    }
    return build_graph(
        np.argwhere(pdag), nodes, test=problem.name, alpha=alpha, separating_sets=sets
    )


def _build_custom_problem(data: Any, test: UserTest, options: Mapping[str, Any]) -> SkeletonProblem:
    if isinstance(data, Model) or options.keys() - _CONSTRAINTS:
        constraints = get_explicit_constraints(to_observational_model(data, options))
    else:
        nodes = list(dict.fromkeys(map(str, data)))
        if isinstance(data, str) or not nodes:
            raise InputError(f"data is {data!r}. Pass a DataFrame, a Model or a list of nodes.")
        constraints = build_constraints(nodes, **options)
    node_count = len(constraints.nodes)
    run_test = wrap_user_test(test, constraints.nodes)
    return SkeletonProblem(
        constraints,
        run_test,
        "custom",
        np.ones((node_count, node_count), bool),
        np.full(node_count, node_count**2),
    )


def _build_standard_problem(data: Any, test: str, options: Mapping[str, Any]) -> SkeletonProblem:
    check_names([test], ["auto", "discrete", "gaussian", "glm"], where="test", kind="test")
    # These scores parse every column as categorical, or as continuous.
    overrides = {"discrete": {"score": "aic-table"}, "gaussian": {"score": "bic-g"}}.get(test, {})
    if overrides and isinstance(data, Model):
        overrides |= {"priors": "default"}
    model = to_observational_model(data, {**options, **overrides})
    if test == "auto":
        test = "discrete" if is_discrete_model(model) else "glm"
    score = "aic-table" if test == "discrete" else "aic"
    model = model.replace(score=score, families=model.families, priors="default")
    model_data = model.spec.model_data
    testable = np.ones(model.constraints.allowed.shape, bool)
    if model_data.groupings:
        testable = ~find_cross_level_edges(model_data)
    batch_sizes = np.clip(
        _TASK_SECONDS / model.local_scores.seconds_per_set, 1, _MAX_TESTS_PER_TASK
    )
    run_test = build_g_squared_test(model) if test == "discrete" else build_regression_test(model)
    return SkeletonProblem(
        get_explicit_constraints(model), run_test, test, testable, batch_sizes.astype(np.int64)
    )


def _orient_links(
    constraints: Constraints,
    links: Bools,
    triples: Mapping[tuple[int, int], list[int]],
    separations: Separations,
) -> Bools:
    """Orient by the constraints, then by colliders in descending p-value, then by Meek's rules."""
    nodes = constraints.nodes
    pdag = links & constraints.allowed & ~constraints.required.T
    oriented = nx.from_numpy_array(pdag & ~pdag.T, create_using=nx.DiGraph)
    for a, middle, b in _rank_colliders(nodes, triples, separations):
        if not (nx.has_path(oriented, middle, a) or nx.has_path(oriented, middle, b)):
            oriented.add_edges_from([(a, middle), (b, middle)])
            pdag[middle, [a, b]] = False
    ambiguous = np.zeros_like(links)
    for pair in triples.keys() - separations.keys():
        ambiguous[pair] = True
    # Tests that contradict each other can make the rules depend on their order, or close a cycle.
    by_name = np.ix_(*[np.argsort(nodes)] * 2)
    closed = np.empty_like(pdag)
    closed[by_name] = apply_meek_rules(pdag[by_name], ambiguous[by_name])
    directed = nx.from_numpy_array(closed & ~closed.T, create_using=nx.DiGraph)
    for component in nx.strongly_connected_components(directed):
        within = np.ix_(list(component), list(component))
        closed[within] = pdag[within]
    return closed


def _rank_colliders(
    nodes: Sequence[str], triples: Mapping[tuple[int, int], list[int]], separations: Separations
) -> Iterator[tuple[int, int, int]]:
    ranked = sorted(
        (separation.negative_p_value, nodes[middle], sorted([nodes[a], nodes[b]]), (a, middle, b))
        for (a, b), middles in triples.items()
        for middle in middles
        if (separation := separations.get((a, b)))
        and nodes[middle] not in separation.conditioning_set
    )
    return (triple for *_, triple in ranked)
