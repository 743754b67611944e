"""The missing cells of each node, and the model data with imputed values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bnppl.imputation.orientation import Orienter, build_orienter, keep_orientation
from bnppl.model.auxiliary_columns import get_trial_counts
from bnppl.model.spec import ModelSpec
from bnppl.nodes.design_matrix import Design, build_design, encode_parent
from bnppl.nodes.model_data import ModelData, replace_values, select_likelihood_rows
from bnppl.nodes.registry import get_node_kind
from bnppl.scores.graph_prior import build_prior_scorer
from bnppl.scores.local import LocalScores
from bnppl.scores.network_score import NetworkScorer
from bnppl.scores.node_scorer import is_regression
from bnppl.scores.robust_scale import restore_values, to_robust_scale
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Bools, Floats, Ints


@dataclass(frozen=True, slots=True, eq=False)
class MissingCells:
    """Missing values of one node. One of a group-level node covers all the rows of its group."""

    node: int
    rows: Ints  # all covered rows
    value_indices: Ints  # the index of the missing value for each of `rows`
    first_rows: Ints  # one row for each missing value
    observed: Floats  # observed values with the same intervention status
    is_intervened: bool  # set by an intervention, so the node's regression does not model them
    lower_bound: float = -np.inf  # the minimum that every possible child accepts


@dataclass(frozen=True, slots=True, eq=False)
class MissingDataModel:
    """A model with missing values. All its imputations use the standardisations of `design`.

    `design` is on the scale on which values are drawn, and `observed` in the data's units.
    """

    spec: ModelSpec
    design: Design
    observed: Design
    missing_cells: tuple[MissingCells, ...]
    likelihood_masks: Mapping[int, Bools]  # for each node whose likelihood omits some rows
    orient: Orienter = keep_orientation


def build_missing_data_model(
    spec: ModelSpec, observed: Design | None = None, design: Design | None = None
) -> MissingDataModel:
    """Find the missing values, and raise `InputError` for those that cannot be imputed."""
    observed = observed or build_design(spec.model_data)
    model_data = (design := design or observed).model_data
    nodes = model_data.variables[: model_data.node_count]
    likelihood_masks = {
        index: np.bincount(node.likelihood_rows, minlength=model_data.row_count) > 0
        for index, node in enumerate(nodes)
        if node.likelihood_rows is not None
    }
    kinds = [get_node_kind(node.family) for node in nodes]
    bounds = [kind.get_parent_lower_bound(node) for kind, node in zip(kinds, nodes, strict=True)]
    lower_bounds = np.where(spec.constraints.allowed, bounds, -np.inf).max(axis=1)
    missing_cells = tuple(
        replace(cells, lower_bound=bound)
        for index, bound in enumerate(lower_bounds)
        for cells in _find_missing_cells(model_data, index)
    )
    for cells in missing_cells:
        for index in (cells.node, *np.flatnonzero(spec.constraints.allowed[cells.node])):
            if not kinds[index].has_parameters:
                raise InputError(
                    t"Column {nodes[cells.node].name!r} has missing values, and the "
                    t"{nodes[index].family.name} family of {nodes[index].name!r} has no parameters "
                    t"to draw them from. Choose another family, or drop rows with "
                    t"{Option('missing', 'drop')}."
                )
    return MissingDataModel(spec, design, observed, missing_cells, likelihood_masks)


def build_structure_missing_model(
    spec: ModelSpec, observed: Design | None = None
) -> MissingDataModel:
    """As `build_missing_data_model`, for imputations by which graphs are compared."""
    observed, design = observed or build_design(spec.model_data), None
    if spec.network_score.is_robust:
        # A submodel is a function of its parents in their own units.
        nodes = spec.model_data.variables[: spec.model_data.node_count]
        is_input = spec.constraints.allowed[:, [not is_regression(node) for node in nodes]]
        robust = to_robust_scale(spec.model_data, np.flatnonzero(is_input.any(axis=1)))
        # So is a named term, whose shape the optional terms can follow on the robust scale.
        variables = tuple(
            replace(v, named_terms=(), has_optional_terms=True) if v.named_terms else v
            for v in robust.variables
        )
        design = build_design(replace(robust, variables=variables))
    missing_model = build_missing_data_model(spec, observed, design)
    if spec.network_score.components is None:
        return missing_model
    filled = initialize_imputation(missing_model, np.random.default_rng(0))
    scorer = NetworkScorer(spec.network_score, restore_design(missing_model, filled))
    return replace(missing_model, orient=build_orienter(scorer, spec.constraints))


def initialize_imputation(missing_model: MissingDataModel, rng: np.random.Generator) -> Design:
    """Replace each missing value with a random observed value of its node."""
    values = copy_node_values(missing_model.design)
    for cells in missing_model.missing_cells:
        node = missing_model.design.model_data.variables[cells.node]
        initial_values = rng.choice(cells.observed, len(cells.first_rows))
        initial_values = np.minimum(
            initial_values, get_trial_counts(node, cells.first_rows, np.inf)
        )
        values[cells.node, cells.rows] = initial_values[cells.value_indices]
    return build_imputed_design(missing_model, values)


def copy_node_values(design: Design) -> Floats:
    """Copy the values, with dims (variable, row)."""
    return np.array([variable.column.values for variable in design.model_data.variables])


def build_imputed_design(missing_model: MissingDataModel, values: Floats) -> Design:
    """Return the design with imputed `values`, whose priors are those of the observed values."""
    origin = missing_model.design
    variables, matrix = origin.model_data.variables, origin.matrix.copy()
    for cells in missing_model.missing_cells:
        node, rows = cells.node, cells.rows
        columns = encode_parent(
            variables[node], origin.standardizations[node], values[node, rows], rows
        )
        matrix[origin.column_starts[node] : origin.column_starts[node + 1], rows] = columns.T
    model_data = replace_values(origin.model_data, values)
    return replace(origin, model_data=model_data, matrix=matrix, origin=origin)


def restore_design(missing_model: MissingDataModel, design: Design) -> Design:
    """Convert an imputation to the data's units, in which a non-negative column stays so."""
    if not missing_model.spec.network_score.is_robust:
        return design
    values, variables = copy_node_values(missing_model.observed), design.model_data.variables
    for node in {cells.node for cells in missing_model.missing_cells}:
        values[node] = restore_values(
            missing_model.observed.model_data.variables[node],
            missing_model.design.model_data.variables[node],
            variables[node].column.values,
        )
    return build_imputed_design(replace(missing_model, design=missing_model.observed), values)


def average_local_scores(missing_model: MissingDataModel, designs: Sequence[Design]) -> LocalScores:
    """Return the local scores, averaged over the imputations in `designs`."""
    spec = missing_model.spec
    prior = build_prior_scorer(spec.graph_prior, spec.model_data.node_count)
    *others, last = (
        spec.network_score.build_local_scores(
            restore_design(missing_model, design), spec.constraints, prior
        )
        for design in designs
    )
    return replace(
        last,
        log_evidence=lambda *sets: (
            sum((part.log_evidence(*sets) for part in others), last.log_evidence(*sets))
            / len(designs)
        ),
        seconds_per_set=last.seconds_per_set * len(designs),
    )


def _find_missing_cells(model_data: ModelData, index: int) -> list[MissingCells]:
    node, all_rows = model_data.variables[index], np.arange(model_data.row_count)
    is_missing = np.isnan(node.column.values)
    if not is_missing.any():
        return []
    units = (
        all_rows
        if node.measurement_level is None
        else model_data.groupings[node.measurement_level].codes
    )
    is_modelled = np.isin(units, select_likelihood_rows(node, units))
    missing_cells = []
    for is_intervened in (False, True):
        in_regime = is_modelled != is_intervened
        if len(rows := np.flatnonzero(is_missing & in_regime)):
            _, first, value_indices = np.unique(units[rows], return_index=True, return_inverse=True)
            donors = in_regime & ~is_missing if (in_regime & ~is_missing).any() else ~is_missing
            missing_cells.append(
                MissingCells(
                    index,
                    rows,
                    value_indices,
                    rows[first],
                    node.column.values[donors],
                    is_intervened,
                )
            )
    return missing_cells
