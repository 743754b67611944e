"""Gibbs sampling of missing values given their Markov blankets, under a fixed DAG."""

from collections.abc import Mapping, Sequence

import numpy as np

from bnppl.imputation.missing_cells import (
    MissingCells,
    MissingDataModel,
    build_imputed_design,
    copy_node_values,
)
from bnppl.imputation.orientation import Dag
from bnppl.model.auxiliary_columns import get_trial_counts
from bnppl.nodes.conditional import build_conditional_distribution
from bnppl.nodes.design_matrix import Design, apply_transform
from bnppl.nodes.draws import Conditional, NodeDraws, sum_random_effects
from bnppl.nodes.model_data import Variable
from bnppl.utils.categorical import sample_categorical
from bnppl.utils.typing import Bools, Floats, Ints

_CANDIDATE_COUNT = 16
_LOCAL_STEP_PROBABILITY = 0.25
_LOG_STEP_RANGE = (-5.0, 0.0)  # in standard deviations of the column


def resample_missing_values(
    missing_model: MissingDataModel,
    design: Design,
    parents: Dag,
    rng: np.random.Generator,
    log_group_sds: Floats | None = None,
) -> Design:
    """Draw the parameters given an imputation, and then the missing values of each node in turn.

    `log_group_sds` has dims (node, grouping). Its entries that are not NaN are conditioned on,
    and the others are set to their draws.
    """
    score, variables = missing_model.spec.arguments.score, design.model_data.variables

    def draw_parameters(child: int) -> NodeDraws:
        group_sds = np.zeros(2)
        if variables[child].grouping_indices:
            group_sds += np.nan if log_group_sds is None else np.exp(log_group_sds[child])
        node_model = score.get_node_model(design, child)
        draw = node_model.draw_gibbs_parameters(sorted(parents[child]), group_sds, rng)
        if log_group_sds is not None and np.isnan(group_sds[0]):
            log_group_sds[child] = np.resize(np.log(draw.group_sds), 2)
        return draw

    parents = missing_model.orient(parents, rng)
    children: list[list[int]] = [[] for _ in parents]
    for child, parent_set in enumerate(parents):
        for parent in parent_set:
            children[parent].append(child)
    affected_nodes = {*(cells.node, *children[cells.node]) for cells in missing_model.missing_cells}
    draws = {child: draw_parameters(child) for child in sorted(affected_nodes)}
    values = copy_node_values(design)
    # Candidates outside the support get weight 0, so floating-point warnings are suppressed.
    with np.errstate(all="ignore"):
        for cells in missing_model.missing_cells:
            _resample_cells(missing_model, cells, values, draws, children[cells.node], rng)
    return build_imputed_design(missing_model, values)


def draw_thinned_imputations(
    missing_model: MissingDataModel,
    design: Design,
    parents: Dag,
    imputation_count: int,
    thin: int,
    rng: np.random.Generator,
) -> list[Design]:
    """Continue the chain from the imputation `design`, and retain one every `thin` sweeps."""
    imputations = []
    for _ in range(imputation_count):
        for _ in range(thin):
            design = resample_missing_values(missing_model, design, parents, rng)
        imputations.append(design)
    return imputations


def estimate_mixing_time(missing_model: MissingDataModel) -> int:
    """Estimate the number of sweeps after which the autocorrelation of imputations is 0.1.

    The lag-1 autocorrelation is the fraction of missing information, here of the worst two nodes.
    """
    row_count = missing_model.design.model_data.row_count
    proportions = np.sort(
        [0.0, *(len(cells.rows) / row_count for cells in missing_model.missing_cells)]
    )
    missing_fraction = np.clip(1 - np.prod(1 - proportions[-2:]), 0.01, 0.95)
    return int(np.ceil(np.log(0.1) / np.log(missing_fraction)))


def _resample_cells(
    missing_model: MissingDataModel,
    cells: MissingCells,
    table: Floats,
    draws: Mapping[int, NodeDraws],
    children: Sequence[int],
    rng: np.random.Generator,
) -> None:
    """Select among candidates, with dims (candidate, missing value), by exact MCMC steps."""
    design, node, value_indices = missing_model.design, cells.node, np.arange(len(cells.first_rows))
    variable, values = design.model_data.variables[node], table[node]
    is_group_level = len(cells.rows) > len(value_indices)

    def condition(child: int, rows: Ints, candidates: Floats) -> tuple[Conditional, Floats]:
        """Return the child's distribution and values in a copy of `rows` for each candidate."""
        rows, parameters = np.tile(rows, len(candidates)), draws[child]
        inputs = (child, *design.model_data.variables[child].covariates, *parameters.parents)
        columns = {index: table[index, rows] for index in inputs} | {node: candidates.ravel()}
        effects = sum_random_effects(design, parameters, rows)
        conditional = build_conditional_distribution(design, parameters, columns, effects, rows)
        return conditional, columns[child]

    def compute_log_densities(child: int, rows: Ints, candidates: Floats) -> Floats:
        conditional, y = condition(child, rows, candidates)
        return conditional.log_density(y).reshape(candidates.shape)

    def select_candidate(candidates: Floats, *, include_node: bool) -> None:
        current = values[cells.first_rows]
        is_valid = _is_in_support(variable, candidates, cells.first_rows) & (
            candidates >= cells.lower_bound
        )
        candidates = np.where(is_valid, candidates, current)
        log_weights = np.where(is_valid, 0.0, -np.inf)
        if include_node:
            log_weights += compute_log_densities(node, cells.first_rows, candidates)
        for child in children:
            log_densities = compute_log_densities(
                child, cells.rows, candidates[:, cells.value_indices]
            )
            if child in missing_model.likelihood_masks:
                log_densities[:, ~missing_model.likelihood_masks[child][cells.rows]] = 0.0
            if is_group_level:
                log_densities = np.array(
                    [np.bincount(cells.value_indices, row) for row in log_densities]
                )
            log_weights += log_densities
        selected = sample_categorical(log_weights, rng)
        current = np.where(selected < 0, current, candidates[selected, value_indices])
        values[cells.rows] = current[cells.value_indices]

    if (level_count := len(variable.column.levels)) and not cells.is_intervened:
        select_candidate(
            np.repeat(np.arange(float(level_count))[:, None], len(value_indices), axis=1),
            include_node=True,
        )
        return
    # Conditional importance resampling: the current value is a candidate along with new draws.
    shape = (_CANDIDATE_COUNT - 1, len(value_indices))
    if cells.is_intervened:
        new_draws = rng.choice(cells.observed, shape)
    else:
        new_draws = condition(node, cells.first_rows, np.empty(shape))[0].draw(rng).reshape(shape)
    select_candidate(
        np.concatenate([values[None, cells.first_rows], new_draws]), include_node=False
    )
    # If the children constrain a value tightly, few independent draws are near it.
    if children and not cells.is_intervened and rng.random() < _LOCAL_STEP_PROBABILITY:
        select_candidate(_propose_grid(cells, values[cells.first_rows], rng), include_node=True)


def _propose_grid(cells: MissingCells, current: Floats, rng: np.random.Generator) -> Floats:
    """Return an evenly spaced grid that contains each current value at a uniform random index."""
    step_sizes = cells.observed.std() * np.exp(rng.uniform(*_LOG_STEP_RANGE, len(current)))
    if (cells.observed == np.floor(cells.observed)).all():
        step_sizes = np.ceil(step_sizes)
    current_indices = rng.integers(_CANDIDATE_COUNT, size=len(current))
    return np.asarray(
        current + step_sizes * (np.arange(_CANDIDATE_COUNT)[:, None] - current_indices)
    )


def _is_in_support(variable: Variable, values: Floats, rows: Ints) -> Bools:
    """Check the family's support and the transform's domain: any DAG may make the node a parent."""
    is_valid = np.isfinite(apply_transform(values, variable.transform))
    is_valid &= values <= get_trial_counts(variable, rows, np.inf)
    return np.asarray(
        is_valid if variable.column.levels else is_valid & variable.family.support.contains(values)
    )
