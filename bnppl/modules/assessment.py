"""Assessment of a module network: confidence in regulators, and enrichment of modules."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Literal

import numpy as np
import pandas as pd
lazy from scipy import stats

from bnppl.data.frames import to_pandas
from bnppl.modules.network import ModuleNetwork, check_network
from bnppl.modules.search import initialize_search, run_searches
from bnppl.utils.errors import InputError
from bnppl.utils.parallel import get_thread_count
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Seed
from bnppl.utils.validation import check_count, check_names

_SUBSAMPLE_FRACTION = 0.8


def confidence(
    network: ModuleNetwork,
    replicates: int = 20,
    *,
    kind: Literal["leave_out", "bootstrap", "runs"] = "leave_out",
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Relearn the network `replicates` times, and compute the frequency of each regulator.

    Modules differ between replicates, so a regulator is counted for each variable that it
    regulates, and averaged over the variables of each module of `network`.

    Parameters
    ----------
    network : ModuleNetwork
    replicates : int
    kind : {"leave_out", "bootstrap", "runs"}
        Omit a fifth of the rows; resample rows with replacement, which favours larger trees; or
        use all rows and change only the initialization of the search.
    random_seed : int, optional
    progressbar : bool

    Returns
    -------
    DataFrame
        Indexed by `(module, regulator)`: `confidence` from 0 to 1, and whether the regulator is
        `in_tree` in `network`. Pairs that never occurred are omitted.
    """
    check_network(network)
    check_names([kind], ["leave_out", "bootstrap", "runs"], where="kind", kind="choice")
    replicates = check_count(replicates, name="replicates")
    values, state = network.matrix.values, network.search.state
    module_count, row_count = len(network.modules), len(values)
    regulator_counts = np.zeros((module_count, values.shape[1]))
    generators = create_rng(random_seed).spawn(replicates)
    with create_progress_bar("Relearning modules", replicates, show=progressbar) as bar:
        for batch in batched(generators, get_thread_count(), strict=False):
            searches = []
            for rng in batch:
                sample_size = round(row_count * (_SUBSAMPLE_FRACTION if kind == "leave_out" else 1))
                row_indices = np.sort(
                    rng.choice(row_count, sample_size, replace=kind == "bootstrap")
                )
                searches.append(
                    initialize_search(
                        values[row_indices], module_count, network.search.settings, rng
                    )
                )
            run_searches(searches)
            for search in searches:
                overlaps = np.zeros((module_count, len(search.trees)))
                np.add.at(overlaps, (state.assignment, search.state.assignment), 1)
                regulator_counts += overlaps @ search.state.regulates.T
            bar.update(len(batch))
    frequencies = regulator_counts / (replicates * state.sizes[:, None])
    modules, regulators = np.nonzero((frequencies > 0) | state.regulates.T)
    order = np.lexsort((-frequencies[modules, regulators], modules))
    modules, regulators = modules[order], regulators[order]
    table = {
        "module": [network.modules[index] for index in modules],
        "regulator": [network.matrix.names[index] for index in regulators],
        "confidence": frequencies[modules, regulators],
        "in_tree": state.regulates[regulators, modules],
    }
    return pd.DataFrame(table).set_index(["module", "regulator"])


def enrichment(
    modules: ModuleNetwork | pd.Series, annotations: Mapping[str, Iterable[str]] | pd.DataFrame
) -> pd.DataFrame:
    """Test each module for over-representation of each annotation term.

    The test is hypergeometric, against all variables of the network. Annotated names that are not
    among them are ignored, since an annotation database covers more genes than an experiment.

    Parameters
    ----------
    modules : ModuleNetwork or Series
        A network, or an assignment of variables to modules.
    annotations : dict or DataFrame
        ``{term: variables}``, or two columns: a variable, and one of its terms.

    Returns
    -------
    DataFrame
        A row for each `module` and `term` that overlap, by increasing `p_value`: `overlap`,
        `expected`, `fold`, `p_value`, and `q_value`, adjusted over all pairs of module and term.

    Examples
    --------
    >>> modules = pd.Series({"a": 0, "b": 0, "c": 1, "d": 1})
    >>> enrichment(modules, {"repair": ["a", "b"]}).round(2)
       module    term  overlap  expected  fold  p_value  q_value
    0       0  repair        2       1.0   2.0     0.17     0.33
    """
    annotations = to_pandas(annotations)
    if not isinstance(modules, pd.Series):
        check_network(modules)
        modules = modules.assignment
    modules = modules.dropna().rename(str)
    if not modules.index.is_unique:
        raise InputError("The assignment lists a variable twice. Assign each to one module.")
    pairs = _parse_annotations(annotations)
    matched = pairs[pairs["variable"].isin(modules.index)].drop_duplicates()
    if matched.empty:
        raise InputError(
            f"No annotated name is a variable such as {modules.index[0]!r}. Use the same "
            "identifiers, as {term: variables} or in a table with the variables first."
        )
    matched["module"] = modules[matched["variable"]].to_numpy()
    table = matched.groupby(["module", "term"]).size().reset_index(name="overlap")
    sizes = table["module"].map(modules.value_counts())
    term_sizes = table["term"].map(matched["term"].value_counts())
    table["expected"] = sizes * term_sizes / len(modules)
    table["fold"] = table["overlap"] / table["expected"]
    table["p_value"] = stats.hypergeom.sf(table["overlap"] - 1, len(modules), term_sizes, sizes)
    all_p_values = np.ones(modules.nunique() * matched["term"].nunique())
    all_p_values[: len(table)] = table["p_value"].clip(0, 1)
    table["q_value"] = stats.false_discovery_control(all_p_values)[: len(table)]
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def _parse_annotations(annotations: Mapping[str, Iterable[str]] | pd.DataFrame) -> pd.DataFrame:
    if isinstance(annotations, Mapping):
        pairs = [
            (name, term)
            for term, names in annotations.items()
            for name in ([names] if isinstance(names, str) else names)
        ]
        annotations = pd.DataFrame(pairs, columns=["variable", "term"])
    if not isinstance(annotations, pd.DataFrame) or annotations.shape[1] != 2:
        raise InputError(
            "annotations must be {term: variables}, or a table of two columns: variable and term."
        )
    return annotations.set_axis(["variable", "term"], axis=1).dropna().astype(str)
