"""ARACNE and first-order networks, which remove the links that one third variable explains."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from bnppl.association.measures import compute_similarities, prepare_columns
from bnppl.association.network import Network, make_network, parse_measurements
from bnppl.association.permutation import (
    PermutationOptions,
    mask_upper_triangle,
    run_permutation_test,
)
from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_column_indices
from bnppl.utils.jit import jit
from bnppl.utils.parallel import map_parallel
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Bools, Floats, Ints, Seed
from bnppl.utils.validation import check_names, check_proportion

_TRIPLES_PER_TASK = 10**8
_DUPLICATE_TOLERANCE = 1e-10


def aracne(
    data: pd.DataFrame,
    regulators: Iterable[str] | None = None,
    *,
    tolerance: float = 0.0,
    fdr: float = 0.05,
    permutations: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Network:
    """Link variables by mutual information, and drop the weakest link of every triangle.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    regulators : list of str, optional
        Keep only links that involve one of these, and use only these as third variables.
    tolerance : float
        A link is kept if it is within this fraction of the next weakest in its triangle.
    fdr, permutations, random_seed, progressbar
        As in `coexpression`. They set the test that a link must pass first.

    Returns
    -------
    Network
        The `weight` is mutual information in nats.

    References
    ----------
    Margolin et al. (2006). ARACNE. BMC Bioinformatics 7, S7.

    Examples
    --------
    >>> steps = np.random.default_rng(1).normal(size=(300, 3))
    >>> chain = pd.DataFrame(steps.cumsum(axis=1), columns=[*"abc"])
    >>> sorted(aracne(chain, random_seed=1).graph["a"])
    ['b']
    """
    data = to_pandas(data)
    options = PermutationOptions(fdr, permutations, random_seed, progressbar)
    retained_fraction = 1 - check_proportion(tolerance, name="tolerance", closed=True)
    matrix = parse_measurements(data)
    mediators = get_column_indices(regulators, matrix.names, where="regulators")
    is_mediator = np.isin(np.arange(len(matrix.names)), mediators)
    ranks = prepare_columns(matrix.values, "mutual_information")
    information = compute_similarities("mutual_information", ranks)
    discoveries = run_permutation_test(
        information,
        mask_upper_triangle(len(is_mediator)) & (is_mediator | is_mediator[:, None]),
        lambda rng: compute_similarities("mutual_information", rng.permuted(ranks, axis=0)),
        options,
    )
    np.fill_diagonal(information, 0)
    mediator_mi = np.ascontiguousarray(information[:, mediators])
    bounds = (discoveries.columns["weight"] + _DUPLICATE_TOLERANCE) / max(
        retained_fraction, _DUPLICATE_TOLERANCE
    )
    sources, targets = discoveries.pairs
    is_direct = _map_pair_chunks(
        lambda chunk: _find_direct_links(
            mediator_mi, sources[chunk], targets[chunk], bounds[chunk]
        ),
        len(bounds),
        len(mediators),
        progressbar,
    )
    return make_network(
        matrix.names,
        (sources[is_direct], targets[is_direct]),
        {name: values[is_direct] for name, values in discoveries.columns.items()},
        method="aracne",
        measure="mutual_information",
        tolerance=tolerance,
        fdr=fdr,
        permutations=discoveries.permutations,
    )


def first_order(
    data: pd.DataFrame,
    measure: Literal["pearson", "spearman"] = "spearman",
    *,
    fdr: float = 0.05,
    progressbar: bool = True,
) -> Network:
    """Link two variables if they are correlated marginally and given any one other variable.

    A pair's p-value is the largest of all these tests. It needs few rows, however many variables.

    Parameters
    ----------
    data : DataFrame
        Numbers, with a row for each sample and a column for each variable.
    measure : {"spearman", "pearson"}
        Pearson's tests hold only for Gaussian columns: skewed ones give false links.
    fdr : float
        The false discovery rate: the expected proportion of false links among those returned.
    progressbar : bool

    Returns
    -------
    Network
        The `weight` is the weakest of those correlations, with the sign of the marginal one.

    References
    ----------
    Wille and Bühlmann (2006). Low-order conditional independence graphs for inferring genetic
    networks. Statistical Applications in Genetics and Molecular Biology 5.
    """
    data = to_pandas(data)
    fdr = check_proportion(fdr, name="fdr", closed=True)
    check_names([measure], ["pearson", "spearman"], where="measure", kind="choice")
    matrix = parse_measurements(data)
    row_count, variable_count = matrix.values.shape
    correlations = compute_similarities(measure, prepare_columns(matrix.values, measure))
    # A pair with any squared correlation below this has a p-value above `fdr`.
    cutoff = 1 - special.betaincinv((row_count - 2) / 2, 0.5, fdr)
    pairs = np.nonzero(mask_upper_triangle(variable_count) & (correlations**2 >= cutoff))
    pairs = tuple(map(np.ascontiguousarray, pairs))
    # NaN excludes the pair and its duplicates as third variables: every comparison is false.
    residual = 1 - correlations**2
    inverse = 1 / np.where(residual > _DUPLICATE_TOLERANCE, residual, np.nan)
    squares = _map_pair_chunks(
        lambda chunk: _compute_min_partials(
            correlations, inverse, pairs[0][chunk], pairs[1][chunk], cutoff
        ),
        len(pairs[0]),
        variable_count,
        progressbar,
    )
    marginal = correlations[pairs]
    p_values = np.maximum(
        special.betainc((row_count - 2) / 2, 0.5, 1 - marginal**2),
        special.betainc((row_count - 3) / 2, 0.5, 1 - squares),
    )
    # Scale as if the pairs below `cutoff` were included, ranked last.
    q_values = (
        stats.false_discovery_control(p_values)
        * math.comb(variable_count, 2)
        / max(len(marginal), 1)
    )
    weights = np.sign(marginal) * np.sqrt(np.minimum(squares, marginal**2))
    columns = {"weight": weights, "p_value": p_values, "q_value": q_values}
    significant = q_values <= fdr
    return make_network(
        matrix.names,
        tuple(indices[significant] for indices in pairs),
        {name: values[significant] for name, values in columns.items()},
        method="first_order",
        measure=measure,
        fdr=fdr,
    )


def _map_pair_chunks[T: np.generic](
    task: Callable[[slice], NDArray[T]], pair_count: int, mediator_count: int, progressbar: bool
) -> NDArray[T]:
    chunk_size = _TRIPLES_PER_TASK // mediator_count
    chunks = [slice(start, start + chunk_size) for start in range(0, pair_count + 1, chunk_size)]
    results = []
    with create_progress_bar("Testing triples", len(chunks), show=progressbar) as bar:
        for result in map_parallel(task, chunks):
            results.append(result)
            bar.update()
    return np.concatenate(results)


@jit
def _find_direct_links(information: Floats, sources: Ints, targets: Ints, bounds: Floats) -> Bools:
    """Return for each pair whether no third variable's information with both exceeds its bound."""
    is_direct = np.empty(len(sources), dtype=np.bool_)
    for pair in range(len(sources)):
        first, second = information[sources[pair]], information[targets[pair]]
        is_direct[pair] = True
        for k in range(len(first)):
            if min(first[k], second[k]) > bounds[pair]:
                is_direct[pair] = False
                break
    return is_direct


@jit
def _compute_min_partials(
    correlations: Floats, inverse: Floats, sources: Ints, targets: Ints, cutoff: float
) -> Floats:
    """Return each pair's minimum squared partial correlation, or the first below `cutoff`."""
    minima = np.empty(len(sources))
    for pair in range(len(sources)):
        first, second = sources[pair], targets[pair]
        marginal, minimum = correlations[first, second], 1.0
        for k in range(len(correlations)):
            covariance = marginal - correlations[first, k] * correlations[second, k]
            square = covariance * covariance * inverse[first, k] * inverse[second, k]
            if square < minimum:
                minimum = square
                if minimum < cutoff:
                    break
        minima[pair] = minimum
    return minima
