"""Greedy search for a module network, alternating between trees and assignments."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np

from bnppl.data.matrix import compute_scales
from bnppl.modules import membership
from bnppl.modules.leaves import add_predictive_densities
from bnppl.modules.membership import MIN_GAIN, ModuleState
from bnppl.modules.trees import (
    SINGLE_LEAF_TREE,
    SplitCandidates,
    Tree,
    compute_leaf_indices,
    fit_tree,
    make_candidates,
)
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats, Ints

_VARIABLES_PER_STEP = 200
_TIME_SLICE_SECONDS = 0.3
_MAX_ROOTS = 4
_FORCING_PENALTY = -1e7  # low enough that the candidate is always selected


@dataclass(frozen=True, slots=True, eq=False)
class SearchSettings:
    """`fixed_assignment` is an assignment that the search must not change.

    The search stops after an iteration that gains less than `tolerance` nats per table cell.
    """

    regulators: Ints
    min_leaf: int
    correlated: bool
    standardise: bool
    fixed_assignment: Ints | None = None
    tolerance: float = 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class ModuleSearch:
    """One search run. `scores` contains the initial score, and the score after each pass."""

    settings: SearchSettings
    centre: Floats
    scale: Floats
    candidates: SplitCandidates
    state: ModuleState
    trees: list[Tree]
    rng: np.random.Generator
    scores: list[float] = field(default_factory=list)


def initialize_search(
    values: Floats, module_count: int, settings: SearchSettings, rng: np.random.Generator
) -> ModuleSearch:
    """Initialize with clusters that have no regulators. `values` has dims (row, variable)."""
    pooled = values if settings.standardise else values.reshape(-1, 1)
    centre, scale = (
        np.resize(x, values.shape[1]) for x in (pooled.mean(axis=0), compute_scales(pooled))
    )
    scaled = np.ascontiguousarray(((values - centre) / scale).T)
    assignment = settings.fixed_assignment
    if assignment is None:
        assignment = membership.initialize_assignment(scaled, module_count, rng)
    state = membership.make_module_state(scaled, assignment, settings.correlated)
    candidates = make_candidates(values.T[settings.regulators])
    return ModuleSearch(
        settings, centre, scale, candidates, state, [SINGLE_LEAF_TREE] * len(state.sizes), rng
    )


def run_searches(
    searches: Sequence[ModuleSearch], on_progress: Callable[[], object] = lambda: None
) -> None:
    """Run searches in parallel until each converges, calling `on_progress` after each slice."""
    running = [_iterate_steps(search) for search in searches]
    while running:
        running = list(compress(running, list(map_parallel(_run_time_slice, running))))
        on_progress()


def _run_time_slice(steps: Iterator[None]) -> bool:
    """Run for one time slice, so that Ctrl-C is handled, and return whether steps remain."""
    deadline = time.perf_counter() + _TIME_SLICE_SECONDS
    return any(time.perf_counter() > deadline for _ in steps)


def compute_row_log_likelihoods(search: ModuleSearch, values: Floats) -> Floats:
    """Return the log posterior predictive density of each row of `values`, in the data's units."""
    state = search.state
    scaled = (values - search.centre) / search.scale
    regulator_values = values.T[search.settings.regulators]
    densities = np.full(len(values), -np.log(search.scale).sum())
    for module, tree in enumerate(search.trees):
        members = scaled[:, state.assignment == module]
        training = state.totals[module], state.squares[module], state.leaves[module]
        new = (
            members.sum(axis=1),
            (members**2).sum(axis=1),
            compute_leaf_indices(tree, regulator_values),
        )
        add_predictive_densities(
            training, new, float(state.sizes[module]), state.correlated, densities
        )
    return densities


def _iterate_steps(search: ModuleSearch) -> Iterator[None]:
    """Yield after each step. Edge reversals are expensive, so they run only once others stall."""
    scores, min_gain = search.scores, search.settings.tolerance * search.state.values.size
    scores.append(_compute_score(search))
    while True:
        gains = _compute_regulator_gains(search)
        for module in search.rng.permutation(len(search.trees)).tolist():
            _refit_tree(search, module, gains)
            yield
        scores.append(_compute_score(search))
        if search.settings.fixed_assignment is None:
            order = search.rng.permutation(len(search.state.values))
            for offset in range(0, len(order), _VARIABLES_PER_STEP):
                membership.reassign_variables(
                    search.state, order[offset : offset + _VARIABLES_PER_STEP]
                )
                yield
        scores.append(_compute_score(search))
        if scores[-1] - scores[-3] <= min_gain:
            for parent, child in np.argwhere(search.state.edges).tolist():
                _reverse_edge(search, parent, child, gains)
                yield
            scores.append(_compute_score(search))
            if scores[-1] - scores[-2] <= min_gain:
                return


def _compute_score(search: ModuleSearch) -> float:
    """Return the log evidence of the unstandardised data, plus the trees' log prior."""
    jacobian = -search.state.values.shape[1] * np.log(search.scale).sum()
    log_prior = sum(tree.log_prior for tree in search.trees)
    return float(search.state.evidence.sum() + log_prior + jacobian)


def _compute_regulator_gains(search: ModuleSearch) -> Floats:
    """Return the gain of moving each candidate to each module. It is reused for one iteration."""
    gains = np.full((len(search.settings.regulators), len(search.trees)), -np.inf)
    if search.settings.fixed_assignment is None:
        for variable, row in zip(search.settings.regulators.tolist(), gains, strict=True):
            membership.compute_move_gains(search.state, variable, row)
    return gains


def _refit_tree(search: ModuleSearch, module: int, gains: Floats) -> None:
    """Replace the tree of `module`, if that increases the score.

    A regulator correlates with its targets, so it often starts in their module or a descendant,
    where it would create a cycle. The tree may still use it, penalized by the loss of moving it.
    """
    state, settings = search.state, search.settings
    is_descendant = np.arange(len(state.sizes)) == module
    membership.mark_descendants(state.edges, is_descendant)
    current = state.assignment[settings.regulators]
    allowed_gains = np.where(is_descendant, -np.inf, gains)
    losses = np.maximum(gains[np.arange(len(current)), current], -1e300) - allowed_gains.max(axis=1)
    destinations = np.where(is_descendant[current], allowed_gains.argmax(axis=1), current)
    for penalty in (np.maximum(losses, 0), np.inf):
        tree = _find_best_tree(search, module, np.where(is_descendant[current], penalty, 0.0))
        used = np.unique(tree.feature[tree.feature >= 0])
        displaced = used[is_descendant[current[used]]]
        moves = zip(
            settings.regulators[displaced].tolist(), destinations[displaced].tolist(), strict=True
        )
        if _accept_tree_if_better(search, module, tree, dict(moves)) or not len(displaced):
            return


def _find_best_tree(search: ModuleSearch, module: int, penalties: Floats) -> Tree:
    """Return the best tree, trying each split variable as root: the greedy root may not be best."""
    state, settings = search.state, search.settings
    sums = state.totals[module], state.squares[module], state.sizes[module]
    fit_candidate_tree = partial(
        fit_tree,
        search.candidates,
        *sums,
        min_leaf=settings.min_leaf,
        correlated=settings.correlated,
    )
    best, best_score, _ = fit_candidate_tree(penalties=penalties)
    used = list(dict.fromkeys(best.feature[best.feature >= 0].tolist()))
    for root in used[1:_MAX_ROOTS]:
        penalties = np.full(len(penalties), np.inf)
        penalties[used], penalties[root] = 0, _FORCING_PENALTY
        tree, score, _ = fit_candidate_tree(penalties=penalties)
        if score > best_score + MIN_GAIN:
            best, best_score = tree, score
    return best


def _reverse_edge(search: ModuleSearch, parent: int, child: int, gains: Floats) -> None:
    """Refit the tree of `parent` before that of `child`, if that increases the score."""
    state = search.state
    is_descendant = state.edges[parent] > 0
    is_descendant[child] = False
    membership.mark_descendants(state.edges, is_descendant)
    if is_descendant[child] or not state.edges[parent, child]:
        return
    old_score, old_trees, old_assignment = (
        _compute_score(search),
        search.trees.copy(),
        state.assignment.copy(),
    )
    _apply_update(search, child, SINGLE_LEAF_TREE, {})
    _refit_tree(search, parent, gains)
    if search.trees[parent] is not old_trees[parent]:
        _refit_tree(search, child, gains)
    if _compute_score(search) <= old_score + MIN_GAIN:
        moved = np.flatnonzero(state.assignment != old_assignment).tolist()
        _apply_update(
            search,
            parent,
            old_trees[parent],
            {variable: int(old_assignment[variable]) for variable in moved},
        )
        _apply_update(search, child, old_trees[child], {})


def _accept_tree_if_better(
    search: ModuleSearch, module: int, tree: Tree, moves: dict[int, int]
) -> bool:
    """Apply `moves` and `tree`, undo both unless the score increased, and return whether it did."""
    state, old_score, old_tree = search.state, _compute_score(search), search.trees[module]
    undo_moves = {variable: int(state.assignment[variable]) for variable in moves}
    if (np.bincount(list(undo_moves.values()), minlength=len(state.sizes)) >= state.sizes).any():
        return False
    _apply_update(search, module, tree, moves)
    if _compute_score(search) > old_score + MIN_GAIN:
        return True
    _apply_update(search, module, old_tree, undo_moves)
    return False


def _apply_update(search: ModuleSearch, module: int, tree: Tree, moves: dict[int, int]) -> None:
    state = search.state
    for variable, destination in moves.items():
        membership.move_variable(state, variable, destination)
    search.trees[module] = tree
    parents = np.unique(search.settings.regulators[tree.feature[tree.feature >= 0]])
    state.regulates[:, module] = False
    state.regulates[parents, module] = True
    state.edges[:, module] = np.bincount(state.assignment[parents], minlength=len(state.sizes))
    state.leaves[module] = compute_leaf_indices(tree, search.candidates.values)
    membership.update_evidence(state, module)
