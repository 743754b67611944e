"""Learning a module network from a table, and selecting the number of modules."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_column_indices, to_numeric_matrix
from bnppl.modules.network import ModuleNetwork
from bnppl.modules.search import (
    SearchSettings,
    compute_row_log_likelihoods,
    initialize_search,
    run_searches,
)
from bnppl.utils.errors import InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names

_FOLD_COUNT = 4
_MODULE_COUNT_GRID = (1, 2, 3, 4, 6, 9, 13, 20, 30, 45, 67, 100, 150, 225, 300)
_FOLD_TOLERANCE = 2e-3
# The standard error omits variation between searches, so tolerate losing this fraction of the gain.
_RELATIVE_TOLERANCE = 0.01
_MAX_MODULES = 5_000


def learn(
    data: pd.DataFrame,
    regulators: Iterable[str] | None = None,
    modules: int | None = None,
    *,
    assignment: pd.Series | Mapping[str, Hashable] | None = None,
    correlated: bool = True,
    standardise: bool = True,
    min_leaf: int = 5,
    runs: int = 2,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> ModuleNetwork:
    """Group variables into modules that share their regulators and one regression tree.

    Tree fitting alternates with variable reassignment. No step lowers the Bayesian score, or
    creates a cycle among the modules.

    Parameters
    ----------
    data : DataFrame
        Numeric values, with a row for each sample and a column for each variable.
    regulators : list of str, optional
        The columns that a tree may split on. The default is all.
    modules : int, optional
        The number of modules. The default is selected by held-out likelihood.
    assignment : Series or dict, optional
        A fixed module for every variable. Only the trees are then learned.
    correlated : bool
        Whether a module's variables may be correlated within a leaf of its tree.
        False selects the published model, which attributes all correlation to regulators.
    standardise : bool
        Whether each variable is standardised separately. If not, means and scales affect the fit.
    min_leaf : int
        The minimum number of rows in a leaf.
    runs : int
        The number of searches from different initializations. The best is returned.
    random_seed : int, optional
    progressbar : bool

    Returns
    -------
    ModuleNetwork

    References
    ----------
    Segal, Pe'er, Regev, Koller and Friedman (2005). Learning module networks. JMLR 6.

    Examples
    --------
    >>> from bnppl.modules import simulate
    >>> data, truth = simulate(variables=60, modules=3, rows=100, random_seed=1)
    >>> network = learn(data, modules=3, random_seed=1)
    >>> network.assignment.value_counts().tolist()
    [20, 20, 20]
    """
    data = to_pandas(data)
    min_leaf, runs = check_count(min_leaf, name="min_leaf"), check_count(runs, name="runs")
    matrix = to_numeric_matrix(data, min_rows=max(2 * min_leaf, _FOLD_COUNT), min_columns=2)
    regulator_indices = get_column_indices(regulators, matrix.names, where="regulators")
    settings = SearchSettings(regulator_indices, min_leaf, bool(correlated), bool(standardise))
    rng = create_rng(random_seed)
    labels, selection = None, None
    if assignment is not None:
        if modules is not None:
            raise InputError("assignment already fixes the number of modules. Leave modules out.")
        fixed_assignment, labels = _read_assignment(assignment, matrix.names)
        settings, modules = replace(settings, fixed_assignment=fixed_assignment), len(labels)
    if modules is not None:
        modules = check_count(modules, name="modules")
        if modules > (max_modules := min(len(matrix.names), _MAX_MODULES)):
            raise InputError(f"modules is {modules}. For this table, pass at most {max_modules}.")
    with create_progress_bar("Learning modules", None, show=progressbar) as bar:
        if modules is None:
            modules, selection = _select_module_count(matrix.values, settings, rng, bar.update)
        searches = [
            initialize_search(matrix.values, modules, settings, run_rng)
            for run_rng in rng.spawn(runs)
        ]
        run_searches(searches, bar.update)
    best = max(searches, key=lambda search: search.scores[-1])
    labels = labels or tuple(range(len(best.trees)))
    module_of = [labels[code] for code in best.state.assignment]
    index = pd.Index(matrix.names, name="variable")
    return ModuleNetwork(
        pd.Series(module_of, index, name="module"), selection, labels, matrix, best
    )


def _read_assignment(
    assignment: pd.Series | Mapping[str, Hashable], names: tuple[str, ...]
) -> tuple[Ints, tuple[Hashable, ...]]:
    if not isinstance(assignment, pd.Series | Mapping):
        raise InputError("assignment has no names. Pass pd.Series(labels, index=data.columns).")
    module_of = {str(name): module for name, module in assignment.items() if pd.notna(module)}
    check_names(module_of, dict.fromkeys(names), where="assignment", kind="column")
    for name in names:
        if name not in module_of:
            raise InputError(f"assignment has no module for {name!r}. Add it, or drop the column.")
    codes, labels = pd.factorize(pd.Series([module_of[name] for name in names]), sort=True)
    return codes.astype(np.int64), tuple(labels.tolist())


def _select_module_count(
    values: Floats,
    settings: SearchSettings,
    rng: np.random.Generator,
    on_progress: Callable[[], object],
) -> tuple[int, pd.DataFrame]:
    """Return the smallest module count whose held-out likelihood is near the best, and a table."""
    folds = rng.permutation(len(values)) % _FOLD_COUNT
    settings = replace(settings, tolerance=_FOLD_TOLERANCE)
    held_out: dict[int, Floats] = {}

    def evaluate_count(module_count: int) -> None:
        searches = [
            initialize_search(values[folds != fold], module_count, settings, fold_rng)
            for fold, fold_rng in enumerate(rng.spawn(_FOLD_COUNT))
        ]
        run_searches(searches, on_progress)
        held_out[module_count] = np.empty(len(values))
        for fold, search in enumerate(searches):
            held_out[module_count][folds == fold] = compute_row_log_likelihoods(
                search, values[folds == fold]
            )

    def compare_counts() -> tuple[int, pd.DataFrame]:
        row_scores = pd.DataFrame(held_out).sort_index(axis=1).rename_axis(columns="modules")
        losses = row_scores.rsub(row_scores[row_scores.mean().idxmax()], axis=0)
        columns = {"log_likelihood": row_scores.mean(), "loss": losses.mean(), "se": losses.sem()}
        table = pd.DataFrame(columns)
        tolerance = table["se"] + _RELATIVE_TOLERANCE * table["loss"][1]
        return int(table.index[table["loss"] <= tolerance][0]), table

    for module_count in [
        module_count for module_count in _MODULE_COUNT_GRID if module_count <= values.shape[1]
    ]:
        evaluate_count(module_count)
        best_count, table = compare_counts()
        if np.count_nonzero(table.index > best_count) >= 2:
            break
    # Bisect the intervals on both sides of `best_count` until they are within a tenth of it.
    while True:
        evaluated = table.index.tolist()
        neighbors = evaluated[
            max(evaluated.index(best_count) - 1, 0) : evaluated.index(best_count) + 2
        ]
        distant = [
            neighbor
            for neighbor in neighbors
            if abs(neighbor - best_count) > max(1, best_count / 10)
        ]
        if not distant:
            return best_count, table
        evaluate_count((distant[0] + best_count) // 2)
        best_count, table = compare_counts()
