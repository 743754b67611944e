"""Validate a bootstrap's arguments, and draw the parameters that it simulates from."""

from dataclasses import replace

from bnppl.data.groups import is_nested_in
from bnppl.graphs.constraints import Constraints, get_dag_parents
from bnppl.graphs.formula import Edges
from bnppl.inference.structure_learning import search
from bnppl.model import Model, check_model
from bnppl.nodes.draws import NodeDraws
from bnppl.nodes.registry import get_node_kind
from bnppl.resampling.cluster_resampling import count_units
from bnppl.resampling.replicates import (
    PARAMETER_STREAM,
    BootstrapConfig,
    ParameterSource,
    create_stream_rng,
)
from bnppl.scores.cost import (
    BOOTSTRAP_BUDGET,
    estimate_search_seconds,
    is_table_affordable,
)
from bnppl.scores.local import check_table_size
from bnppl.structure.search import check_search_options
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.parallel import map_parallel
from bnppl.utils.validation import check_count, check_names
lazy from bnppl.imputation import draw_imputed_designs

KINDS = ("parametric", "nonparametric", "leave_out")

_BLOCK_SIZE = 250
_IMPUTED_BLOCK_SIZE = 5
_MIN_RETAINED_UNITS = 3


def build_bootstrap_config(
    model: Model,
    dag: Edges | None,
    kind: str,
    leave_out: int | None,
    method: str,
    entropy: int,
    *,
    progressbar: bool,
) -> BootstrapConfig:
    """Validate the arguments, and resolve their defaults."""
    check_model(model)
    check_names([kind], KINDS, where="bootstrap", kind="kind")
    check_search_options(method, None)
    _check_kind(model, kind)
    if method == "exact":
        check_table_size(model.constraints)
    elif method == "auto":
        # A large "auto" search depends on elapsed time, which is not reproducible.
        is_small = is_table_affordable(
            model.constraints, model.spec.seconds_per_set, BOOTSTRAP_BUDGET
        )
        method = "exact" if is_small else "tabu"
    leave_out_count = _resolve_leave_out(model, kind, leave_out)
    if dag is None and kind == "parametric":
        dag = search(model, method=method, progressbar=progressbar)
    parents = () if dag is None else tuple(get_dag_parents(dag, model.nodes))
    if kind == "parametric":
        _check_dag_allowed(parents, model.constraints)
    conditioned = tuple(
        index for index, node in enumerate(model.nodes) if node in model.conditioned
    )
    return BootstrapConfig(model.spec, kind, method, entropy, leave_out_count, parents, conditioned)


def estimate_replicate_seconds(model: Model) -> float:
    """Estimate the processor time of one replicate."""
    return estimate_search_seconds(model.constraints, model.spec.seconds_per_set) + bool(
        model.holes
    )


def get_block_size(model: Model) -> int:
    """Return the number of replicates that share one parameter source, and so one imputation."""
    return _IMPUTED_BLOCK_SIZE if model.holes else _BLOCK_SIZE


def draw_parameter_source(model: Model, config: BootstrapConfig, block: int) -> ParameterSource:
    """Draw the parameters for one block of replicates."""
    rng = create_stream_rng(config, PARAMETER_STREAM, block)
    design = draw_imputed_designs(model, config.parents, 1, rng)[0] if model.holes else model.design
    score, generators = config.spec.arguments.score, rng.spawn(len(config.parents))

    def draw_node(child: int) -> NodeDraws:
        arguments = (config.parents[child], get_block_size(model), generators[child])
        node = score.get_node_model(design, child).draw_parameters(*arguments)
        # Replicates have new groups, so the fitted random effects need not be sent to workers.
        return replace(node, random_effects=())

    children = [child for child in range(len(config.parents)) if child not in config.conditioned]
    return ParameterSource(design, tuple(map_parallel(draw_node, children)))


def _check_kind(model: Model, kind: str) -> None:
    groupings = model.spec.model_data.groupings
    if model.spec.arguments.score.is_sampled:
        raise InputError(
            t"{Option('score', 'nuts')} is too slow to score every replicate. Bootstrap with "
            t"{Option('score', 'laplace')}."
        )
    for node, family in model.families.items():
        if not get_node_kind(family).has_parameters and kind != "leave_out":
            raise InputError(
                t"The {family.name} family of {node!r} has no parameters, which a {kind} bootstrap "
                t"needs. Use {Option('kind', 'leave_out')}."
            )
    if kind == "nonparametric" and len(groupings) == 2 and not is_nested_in(*groupings):
        raise InputError(
            t"{groupings[0].name!r} and {groupings[1].name!r} are crossed, so there are no "
            t"independent units to draw. Use {Option('kind', 'parametric')} or "
            t"{Option('kind', 'leave_out')}."
        )


def _resolve_leave_out(model: Model, kind: str, leave_out: int | None) -> int:
    if kind != "leave_out":
        if leave_out is not None:
            raise InputError(
                t"leave_out has no effect with {Option('kind', kind)}. Use "
                t"{Option('kind', 'leave_out')}."
            )
        return 0
    model_data = model.spec.model_data
    total_units = count_units(model_data)
    leave_out_count = (
        max(total_units // 10, 1) if leave_out is None else check_count(leave_out, name="leave_out")
    )
    if total_units - leave_out_count < _MIN_RETAINED_UNITS:
        unit_name = (
            f"groups in {model_data.groupings[-1].name!r}" if model_data.groupings else "rows"
        )
        raise InputError(
            t"leave_out is {leave_out_count}, but there are {total_units} {unit_name}, of which "
            t"{_MIN_RETAINED_UNITS} must remain. Reduce leave_out, or use "
            t"{Option('kind', 'parametric')}."
        )
    return leave_out_count


def _check_dag_allowed(parents: tuple[tuple[int, ...], ...], constraints: Constraints) -> None:
    nodes = constraints.nodes
    for child, parent_set in enumerate(parents):
        for parent in parent_set:
            if not constraints.allowed[parent, child]:
                raise InputError(
                    f"The DAG contains {nodes[parent]!r} -> {nodes[child]!r}, which the model "
                    "forbids, so no replicate could find it. Remove the edge or the constraint."
                )
        if len(parent_set) > constraints.max_parents[child]:
            raise InputError(
                f"The DAG gives {nodes[child]!r} {len(parent_set)} parents, and the model allows "
                f"{constraints.max_parents[child]}, so no replicate could find them all. "
                "Increase max_parents."
            )
