"""A submodel's distribution on any rows, and the conversion of its parameters to named values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
lazy import pymc as pm

from bnppl.families import pytensor_utils
from bnppl.families.family import NodeFamily
from bnppl.nodes.design_matrix import Design, Rows
from bnppl.nodes.draws import Conditional, NodeDraws
from bnppl.nodes.submodel.definition import (
    build_data_matrix,
    build_parent_matrix,
    format_error_subject,
)
from bnppl.nodes.submodel.density import (
    build_row_distribution,
    build_submodel_graph,
    compute_variable_indices,
)
from bnppl.utils.typing import Floats


@dataclass(frozen=True, slots=True, eq=False)
class _RowFunctions:
    """Each takes X, the random effects, and the parameters; `log_density` takes y first."""

    simulators: pytensor_utils.Simulators
    log_density: Callable[..., Floats]
    constrain: Callable[..., list[Floats]]
    unconstrain: Callable[..., list[Floats]]
    compute_initial_values: Callable[[Floats], list[Floats]]
    names: list[str]


_ROW_FUNCTION_CACHE: WeakKeyDictionary[NodeFamily, _RowFunctions] = WeakKeyDictionary()


def build_submodel_conditional(
    design: Design, node: NodeDraws, values: Any, effects: Floats | float, rows: Rows
) -> Conditional:
    functions, draw_count = _get_row_functions(design, node.child), len(node.auxiliary_parameters)
    X = build_parent_matrix(design, node.child, node.parents, values, rows)
    X = np.broadcast_to(X, (draw_count, *X.shape[-2:]))
    row_effects = np.broadcast_to(effects, (*X.shape[:2], node.coefficients.shape[2]))
    variable_indices = compute_variable_indices(functions.compute_initial_values(X[0]))
    inputs = [
        (
            X[d],
            row_effects[d],
            *(node.auxiliary_parameters[d][indices] for indices in variable_indices),
        )
        for d in range(draw_count)
    ]

    def compute_log_density(y: Floats) -> Floats:
        pairs = zip(np.broadcast_to(y, X.shape[:2]), inputs, strict=True)
        return np.array(
            [functions.log_density(response, *arguments) for response, arguments in pairs]
        )

    return Conditional(
        lambda rng: np.array([functions.simulators.draw(rng, *arguments) for arguments in inputs]),
        lambda: np.array([functions.simulators.mean(*arguments) for arguments in inputs]),
        compute_log_density,
    )


def unpack_parameters(design: Design, node: NodeDraws) -> dict[str, Floats]:
    """Return a submodel's constrained parameters by name, with draws on the first axis."""
    functions, X = (
        _get_row_functions(design, node.child),
        build_data_matrix(design, node.child, node.parents),
    )
    variable_indices = compute_variable_indices(functions.compute_initial_values(X))
    draws = [
        functions.constrain(X, *(point[indices] for indices in variable_indices))
        for point in node.auxiliary_parameters
    ]
    return dict(zip(functions.names, map(np.array, zip(*draws, strict=True)), strict=True))


def pack_parameters(
    design: Design, child: int, parents: Sequence[int], read_draws: Callable[..., Floats]
) -> Floats:
    """Invert `unpack_parameters`. `read_draws(name, *shape)` returns one parameter's draws."""
    functions, X = _get_row_functions(design, child), build_data_matrix(design, child, parents)
    templates = functions.constrain(X, *functions.compute_initial_values(X))
    parameter_draws = [
        read_draws(name, *e.shape) for name, e in zip(functions.names, templates, strict=True)
    ]
    draws = (functions.unconstrain(X, *draw) for draw in zip(*parameter_draws, strict=True))
    return np.array([np.concatenate([np.ravel(value) for value in values]) for values in draws])


def _get_row_functions(design: Design, child: int) -> _RowFunctions:
    variable = design.model_data.variables[child]
    with pytensor_utils.LOCK, pytensor_utils.wrap_user_errors(format_error_subject(variable)):
        if variable.family not in _ROW_FUNCTION_CACHE:
            _ROW_FUNCTION_CACHE[variable.family] = _build_row_functions(design, child)
        return _ROW_FUNCTION_CACHE[variable.family]


def _build_row_functions(design: Design, child: int) -> _RowFunctions:
    variable = design.model_data.variables[child]
    graph = build_submodel_graph(design.model_data, variable, with_effects=False)
    model, X, rvs = graph.model, graph.X, graph.model.free_RVs
    inputs = [X, graph.effects, *graph.values]
    distribution = build_row_distribution(graph)
    placeholders = [rv.type() for rv in rvs]
    forward = [
        value
        if (transform := model.rvs_to_transforms[rv]) is None
        else transform.forward(value, *rv.owner.inputs)
        for rv, value in zip(rvs, placeholders, strict=True)
    ]
    forward = pytensor_utils.replace_variables(forward, dict(zip(rvs, placeholders, strict=True)))
    constrained_values = model.replace_rvs_by_values(rvs)
    return _RowFunctions(
        pytensor_utils.build_simulators(inputs, distribution, len(variable.column.levels)),
        pytensor_utils.compile_numpy_function(
            [graph.y, *inputs], pm.logp(distribution, graph.y.astype(distribution.dtype))
        ),
        pytensor_utils.compile_numpy_function([X, *graph.values], constrained_values),
        pytensor_utils.compile_numpy_function([X, *placeholders], forward),
        graph.compute_initial_values,
        [rv.name.removeprefix(f"{graph.child.name}_") for rv in rvs],
    )
