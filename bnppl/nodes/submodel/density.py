"""A submodel's log posterior on one flat vector, compiled once for all of a node's parent sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
lazy import pymc as pm
lazy import pytensor
lazy import pytensor.tensor as pt
lazy from pymc.distributions.shape_utils import change_dist_size
lazy from pymc.initial_point import make_initial_point_expression

from bnppl.families import pytensor_utils
from bnppl.families.family import NodeFamily
from bnppl.nodes.design_matrix import Design
from bnppl.nodes.model_data import ModelData, Variable, select_likelihood_rows
from bnppl.nodes.submodel.definition import (
    CHILD,
    add_random_effects,
    build_data_matrix,
    call_build,
    format_error_subject,
)
from bnppl.utils.errors import InputError
from bnppl.utils.parallel import get_thread_count
from bnppl.utils.typing import Floats, Ints

MAX_PARAMETERS = 3000

type _PymcModel = pm.Model  # a dataclass evaluates its annotations, which would import PyMC


@dataclass(frozen=True, slots=True, eq=False)
class SubmodelGraph:
    """A submodel with symbolic inputs instead of data. `values` are unconstrained."""

    model: _PymcModel
    X: Any
    y: Any
    effects: Any
    child: Any
    values: list[Any]
    compute_initial_values: Callable[[Floats], list[Floats]]  # from X, for each of `values`


@dataclass(frozen=True, slots=True, eq=False)
class Density:
    """The log posterior of one parent set. The vector contains, for each grouping, the log SD and
    the standardised random effects, and then the submodel's parameters."""

    evaluate: Callable[[Floats], tuple[float, Floats]]  # the value and the gradient
    initial_point: Floats
    variable_indices: list[Ints]  # each variable's indices in the vector, in the variable's shape
    scale_indices: list[int]  # indices of the logarithms of positive scalar parameters


# A family record belongs to one node of one model, and is shared with its bootstrap replicates.
# The row count and groups are compile-time constants, so they are part of the inner key.
_COMPILED_CACHE: WeakKeyDictionary[NodeFamily, dict[object, tuple[SubmodelGraph, Any]]] = (
    WeakKeyDictionary()
)


def build_submodel_graph(
    model_data: ModelData, variable: Variable, *, with_effects: bool
) -> SubmodelGraph:
    """Run a submodel's `build`. Unless `with_effects`, the summed random effects are an input."""
    y = select_likelihood_rows(variable, variable.column.values)
    y = np.where(np.isnan(y), y[np.isnan(y).argmin()], y)
    X = pt.matrix("X")
    with pm.Model(model=None) as model:
        effects = add_random_effects(model_data, variable, X) if with_effects else pt.matrix()
        child = call_build(model_data, variable, CHILD, X, y, effects)
    rvs = model.free_RVs
    initial_expression = make_initial_point_expression(
        free_rvs=rvs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    # PyMC returns a copy of the graph, with copies of its inputs.
    copies = {
        v: X
        for v in pytensor.graph.traversal.explicit_graph_inputs(initial_expression)
        if v.name == "X"
    }
    initializer = (
        pytensor_utils.compile_numpy_function(
            [X], pytensor_utils.replace_variables(initial_expression, copies)
        )
        if rvs
        else None
    )
    values = [model.rvs_to_values[rv] for rv in rvs]
    return SubmodelGraph(
        model, X, pt.vector(), effects, child, values, initializer or (lambda X: [])
    )


def build_row_distribution(graph: SubmodelGraph) -> Any:
    """Return the child's distribution on the rows of X, as a function of `graph.values`."""
    resized = change_dist_size(graph.child, (graph.X.shape[0],))
    free_rvs = graph.model.free_RVs
    return pytensor_utils.replace_variables(
        resized, dict(zip(free_rvs, graph.model.replace_rvs_by_values(free_rvs), strict=True))
    )


def build_density(design: Design, child: int, parents: Sequence[int]) -> Density:
    variable = design.model_data.variables[child]
    with pytensor_utils.LOCK, pytensor_utils.wrap_user_errors(format_error_subject(variable)):
        graph, function = _get_compiled_density(design.model_data, variable)
        X = np.ascontiguousarray(build_data_matrix(design, child, parents))
        y = np.array(select_likelihood_rows(variable, variable.column.values))
        initial_values = graph.compute_initial_values(X)
    variable_indices = compute_variable_indices(initial_values)
    initial_point = np.concatenate([np.empty(0), *map(np.ravel, initial_values)])
    if len(initial_point) > MAX_PARAMETERS:
        raise InputError(
            f"{format_error_subject(variable)} has {len(initial_point):,} parameters, and the "
            f"limit is {MAX_PARAMETERS:,}. Lower max_parents, or remove the node from group_nodes."
        )

    def evaluate_density(point: Floats) -> tuple[float, Floats]:
        with pytensor_utils.LOCK:
            value, *gradients = function(
                X, y, *(np.asarray(point[indices]) for indices in variable_indices)
            )
        return float(value), np.concatenate([np.empty(0), *gradients])

    with pytensor_utils.wrap_user_errors(format_error_subject(variable)):
        value, gradient = evaluate_density(initial_point)
        if not np.isfinite([value, *gradient]).all():
            raise pytensor_utils.UserCodeError(
                "has a density that is not finite at the centre of its priors. Check that its "
                "distribution's support includes every value of the column"
            )
    transforms = [graph.model.rvs_to_transforms[rv] for rv in graph.model.free_RVs]
    scale_indices = [
        int(indices)
        for indices, transform in zip(variable_indices, transforms, strict=True)
        if indices.ndim == 0 and getattr(transform, "name", None) == "log"
    ]
    return Density(evaluate_density, initial_point, variable_indices, scale_indices)


def compute_variable_indices(initial_values: Sequence[Floats]) -> list[Ints]:
    """Return each variable's indices in the concatenation of the flattened `initial_values`."""
    offsets = np.cumsum([0, *(value.size for value in initial_values)])
    return [
        np.arange(offset, offset + s.size).reshape(s.shape)
        for offset, s in zip(offsets, initial_values, strict=False)
    ]


def _get_compiled_density(model_data: ModelData, variable: Variable) -> tuple[SubmodelGraph, Any]:
    groupings = [model_data.groupings[index] for index in variable.grouping_indices]
    groups = (
        (len(g.labels), select_likelihood_rows(variable, g.codes).tobytes()) for g in groupings
    )
    key = (variable.name, len(select_likelihood_rows(variable, variable.column.values)), *groups)
    cache = _COMPILED_CACHE.setdefault(variable.family, {})
    cache[key] = cache.pop(key) if key in cache else _compile_density(model_data, variable)
    if len(cache) > get_thread_count() + 1:
        del cache[next(iter(cache))]
    return cache[key]


def _compile_density(model_data: ModelData, variable: Variable) -> tuple[SubmodelGraph, Any]:
    graph = build_submodel_graph(model_data, variable, with_effects=True)
    model, X = graph.model, graph.X
    model.rvs_to_values[graph.child] = graph.y.astype(graph.child.dtype)
    log_density = pytensor.graph.rewrite_graph(model.logp(), include=("canonicalize", "stabilize"))
    gradients = [
        gradient.ravel()
        for gradient in pt.grad(log_density, graph.values, disconnected_inputs="ignore")
    ]
    function = pm.compile(
        [X, graph.y, *graph.values], [log_density, *gradients], on_unused_input="ignore"
    )
    function.trust_input = True
    return graph, function
