"""Nested effects models: the order of a pathway, inferred from the effects of each knock-down."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import networkx as nx
import numpy as np
import pandas as pd

from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_column_indices, to_numeric_matrix
from bnppl.perturbation import hierarchies
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats
from bnppl.utils.validation import check_names, check_proportion

type Method = Literal["auto", "exhaustive", "pairs", "triples", "greedy"]

MAX_EXHAUSTIVE_GENES = 6
MAX_GENES = 100
_MAX_GENES_FOR_TRIPLES = 20
_INITIAL_RATE = 0.1
_MAX_ITERATIONS = 10
_EM_STEPS = 50
_UNATTACHED_PENALTY = 5.0  # in nats, for allowing reporters that are attached to no gene
_REPLICATE_PATTERN = re.compile(r"(.+)\.\d+")


@dataclass(frozen=True, slots=True, eq=False)
class _EffectCounts:
    """The numbers of replicates with and without each effect, with dims (effect, gene)."""

    genes: tuple[str, ...]
    positive: Floats
    negative: Floats

    def compute_odds(self, false_positive: float, false_negative: float) -> tuple[Floats, float]:
        """Return the log odds of each effect, and the log likelihood of no effects."""
        absent = self.positive * np.log(false_positive) + self.negative * np.log1p(-false_positive)
        present = self.positive * np.log1p(-false_negative) + self.negative * np.log(false_negative)
        return present - absent, float(absent.sum())


def _count_effects(effects: pd.DataFrame, genes: Iterable[str] | None) -> _EffectCounts:
    if not isinstance(effects, pd.DataFrame):
        raise InputError(f"effects is a {type(effects).__name__}. Pass a pandas DataFrame.")
    labels = list(map(str, effects.columns))
    # pandas reads a repeated header "tak" as "tak.1".
    labels = [
        match[1] if (match := _REPLICATE_PATTERN.fullmatch(label)) and match[1] in labels else label
        for label in labels
    ]
    all_genes = list(dict.fromkeys(labels))
    selected = [all_genes[index] for index in get_column_indices(genes, all_genes, where="genes")]
    if not 2 <= len(selected) <= MAX_GENES:
        raise InputError(
            f"The columns name {len(selected)} genes, and from 2 to {MAX_GENES} are needed. Pass "
            "a row for each effect, and a column for each experiment, named after its gene."
        )
    indices = [index for index, label in enumerate(labels) if label in selected]
    columns = [labels[index] for index in indices]
    unique_names = [
        f"{label} (column {index + 1})" for index, label in zip(indices, columns, strict=True)
    ]
    matrix = to_numeric_matrix(
        effects.iloc[:, indices].set_axis(unique_names, axis=1),
        require_varying=False,
        allow_missing=True,
    )
    values = matrix.values
    for row, column in np.argwhere((values != 0) & (values != 1) & ~np.isnan(values)):
        raise InputError(
            f"Column {columns[column]!r} contains {values[row, column]:g}. Use 1 for an effect and "
            "0 for none, as in effects.abs() > cut."
        )
    membership = (np.array(columns)[:, None] == np.array(selected)).astype(np.float64)
    return _EffectCounts(tuple(selected), (values == 1) @ membership, (values == 0) @ membership)


def nested_effects(
    effects: pd.DataFrame,
    false_positive: float | None = None,
    false_negative: float | None = None,
    *,
    genes: Iterable[str] | None = None,
    method: Method = "auto",
    progressbar: bool = True,
) -> nx.DiGraph[str]:
    """Order knocked-down genes so that the effects of each include those of all genes downstream.

    Parameters
    ----------
    effects : DataFrame
        A row for each reporter, and a column for each experiment, named after the gene that it
        knocked down. Replicates repeat the name. 1 is an effect, 0 is none, and NaN is missing.
    false_positive, false_negative : float, optional
        The probabilities of observing an absent effect, and of missing a present one. The
        default is to estimate them.
    genes : list of str, optional
        The genes whose columns to use, for example to exclude controls. The default is all.
    method : {"auto", "exhaustive", "pairs", "triples", "greedy"}
        "auto" is exhaustive up to 6 genes, and above that greedy, which starts from the results
        of "pairs" and "triples".
    progressbar : bool

    Returns
    -------
    DiGraph
        Transitive, with edges both ways between indistinguishable genes. `graph.graph`
        contains `log_evidence`, both error rates, `optimal`, the proportion of reporters that are
        `unattached` to any gene, and `attachment`: a DataFrame with the probability that each
        reporter is attached to each gene.

    References
    ----------
    Markowetz, Bloch and Spang (2005). Non-transcriptional pathway features reconstructed from
    secondary effects of RNA interference. Bioinformatics 21. Markowetz, Kostka, Troyanskaya and
    Spang (2007). Nested effects models for high-dimensional phenotyping screens. Bioinformatics 23.

    Examples
    --------
    >>> effects = pd.DataFrame({"kinase": [1, 1, 1, 1], "factor": [1, 1, 0, 0]})
    >>> list(nested_effects(effects, 0.05, 0.1).edges)
    [('kinase', 'factor')]
    """
    effects = to_pandas(effects)
    options = ["auto", "exhaustive", "pairs", "triples", "greedy"]
    check_names([method], options, where="method", kind="choice")
    rates = _initialize_rates(false_positive, false_negative)
    counts = _count_effects(effects, genes)
    if method == "auto":
        method = "exhaustive" if len(counts.genes) <= MAX_EXHAUSTIVE_GENES else "greedy"
    if method == "exhaustive":
        _check_exhaustive(counts)
    is_free = np.array([false_positive is None, false_negative is None])
    with create_progress_bar("Nested effects", None, show=progressbar) as bar:
        hierarchy = _search_hierarchy(counts.compute_odds(*rates)[0], 0, method, None, bar.update)
        for iteration in range(_MAX_ITERATIONS):
            fits = (
                _fit_rates(counts, hierarchy, rates, is_free, proportion) for proportion in (0, 0.5)
            )
            _, rates, unattached = max(fits, key=lambda fit: fit[0])
            if not is_free.any() and not unattached and not iteration:
                break
            previous = hierarchy
            hierarchy = _search_hierarchy(
                counts.compute_odds(*rates)[0], unattached, method, previous, bar.update
            )
            if np.array_equal(hierarchy, previous):
                break
    odds, null_evidence = counts.compute_odds(*rates)
    attachment = _compute_attachment(odds, hierarchy, unattached)
    graph: nx.DiGraph[str] = nx.DiGraph(
        log_evidence=null_evidence + hierarchies.compute_log_odds(odds, hierarchy, unattached),
        false_positive=float(rates[0]),
        false_negative=float(rates[1]),
        unattached=unattached,
        optimal=method == "exhaustive",
        attachment=pd.DataFrame(attachment, effects.index, list(counts.genes)),
    )
    graph.add_nodes_from(counts.genes)
    graph.add_edges_from(_list_edges(hierarchy, counts.genes))
    return graph


def rank_hierarchies(
    effects: pd.DataFrame,
    false_positive: float | None = None,
    false_negative: float | None = None,
    *,
    genes: Iterable[str] | None = None,
) -> pd.DataFrame:
    """Score every transitive graph on up to 6 genes. The arguments are those of `nested_effects`.

    Returns
    -------
    DataFrame
        Best first: `arcs` (the edges), `log_evidence`, and `probability` under a uniform prior.
    """
    effects = to_pandas(effects)
    genes = genes if genes is None or isinstance(genes, str) else list(genes)
    best = nested_effects(
        effects, false_positive, false_negative, genes=genes, method="exhaustive", progressbar=False
    )
    counts = _count_effects(effects, genes)
    odds, null_evidence = counts.compute_odds(
        best.graph["false_positive"], best.graph["false_negative"]
    )
    evidence = null_evidence + hierarchies.compute_all_log_odds(odds, best.graph["unattached"])
    sets = hierarchies.enumerate_hierarchies(len(counts.genes))
    edges = [
        _list_edges(hierarchies.unpack_sets(row, len(counts.genes)), counts.genes) for row in sets
    ]
    weights = np.exp(evidence - evidence.max())
    table = {"arcs": edges, "log_evidence": evidence, "probability": weights / weights.sum()}
    return pd.DataFrame(table).sort_values("log_evidence", ascending=False, ignore_index=True)


def _initialize_rates(false_positive: float | None, false_negative: float | None) -> Floats:
    arguments = {"false_positive": false_positive, "false_negative": false_negative}
    rates = [
        _INITIAL_RATE if x is None else check_proportion(x, name=name)
        for name, x in arguments.items()
    ]
    if sum(rates) >= 1:
        raise InputError(f"The error rates add up to {sum(rates):g}. Their sum must be below 1.")
    return np.array(rates)


def _check_exhaustive(counts: _EffectCounts) -> None:
    if len(counts.genes) > MAX_EXHAUSTIVE_GENES:
        raise InputError(
            t"There are {len(counts.genes)} genes, and all graphs can be scored for at most "
            t"{MAX_EXHAUSTIVE_GENES}. Use nested_effects with {Option('method', 'auto')}, or "
            t"choose {Option('genes')}."
        )


def _search_hierarchy(
    odds: Floats,
    unattached: float,
    method: Method,
    previous: Bools | None,
    on_progress: Callable[[], object],
) -> Bools:
    if method == "exhaustive":
        return hierarchies.search_exhaustively(odds, unattached)
    if method != "greedy":
        return hierarchies.merge_subset_hierarchies(
            odds, 2 if method == "pairs" else 3, on_progress
        )
    if previous is not None:
        return hierarchies.run_hill_climbing(odds, previous, unattached, on_progress)
    sizes = (2, 3) if odds.shape[1] <= _MAX_GENES_FOR_TRIPLES else (2,)
    starts = [hierarchies.merge_subset_hierarchies(odds, size, on_progress) for size in sizes]
    optima = [
        hierarchies.run_hill_climbing(odds, start, unattached, on_progress) for start in starts
    ]
    return max(optima, key=lambda optimum: hierarchies.compute_log_odds(odds, optimum, unattached))


def _compute_attachment(odds: Floats, hierarchy: Bools, unattached: float) -> Floats:
    by_gene = odds @ hierarchy
    ratios = np.exp(by_gene - hierarchies.compute_effect_odds(by_gene, unattached)[:, None])
    return np.asarray(ratios * (1 - unattached) / len(hierarchy))


def _fit_rates(
    counts: _EffectCounts, hierarchy: Bools, rates: Floats, is_free: Bools, unattached: float
) -> tuple[float, Floats, float]:
    """Return a score, the error rates and `unattached`, fitted by EM. `unattached=0` stays 0.

    Pseudocounts of one error and one success keep the rates above 0.
    """
    for _ in range(_EM_STEPS):
        attachment = _compute_attachment(counts.compute_odds(*rates)[0], hierarchy, unattached)
        expected = attachment @ hierarchy.T
        errors = np.array(
            [(counts.positive * (1 - expected)).sum(), (counts.negative * expected).sum()]
        )
        correct = np.array(
            [(counts.negative * (1 - expected)).sum(), (counts.positive * expected).sum()]
        )
        rates = np.where(is_free, np.minimum((errors + 1) / (errors + correct + 2), 0.49), rates)
        if unattached:
            unattached = float(len(attachment) + 0.5 - attachment.sum()) / (len(attachment) + 1)
    odds, null_evidence = counts.compute_odds(*rates)
    evidence = null_evidence + hierarchies.compute_log_odds(odds, hierarchy, unattached)
    return evidence - _UNATTACHED_PENALTY * bool(unattached), rates, float(unattached)


def _list_edges(hierarchy: Bools, genes: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((genes[a], genes[b]) for a, b in np.argwhere(hierarchy).tolist() if a != b)
