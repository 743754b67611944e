"""Genetic interactions and epistasis, from single and double mutants."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd
lazy from scipy import special, stats

from bnppl.data.frames import to_pandas
from bnppl.data.matrix import get_role_column
from bnppl.perturbation.screens import Target, read_screen
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_names, check_number

_ROLES = ("wild", "a", "b", "double")
_ALPHA = 0.05  # significance level for a difference between two phenotypes
_COMPARISON_COUNT = 6  # among four phenotypes
_MIN_FEATURES = 5
_MIN_DISTANCE_RATIO = 2  # second-nearest over nearest distance, used when there are no replicates


@dataclass(frozen=True, slots=True, eq=False)
class _GenotypeSummary:
    """Each genotype's mean and replicates, and for each pair of genes its genotypes in `_ROLES`."""

    pairs: pd.MultiIndex
    genotypes: Ints
    means: Floats
    replicates: Ints
    residuals: Floats  # about the genotypes' means
    dof: int


def _summarize_genotypes(data: pd.DataFrame, target: Target) -> _GenotypeSummary:
    screen = read_screen(data, target, measured=False)
    keys = [
        tuple(screen.genes[gene] for gene in np.flatnonzero(row)) for row in screen.knockout_mask
    ]
    code_of = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    pairs = sorted(key for key in code_of if len(key) > 1)
    if not pairs:
        raise InputError("No row is a double mutant. Name both of its genes, as in 'a+b'.")
    for pair in pairs:
        if len(pair) > 2:
            raise InputError(f"{'+'.join(pair)!r} has more than two genes. Drop those rows.")
        for single in {(), pair[:1], pair[1:]} - code_of.keys():
            raise InputError(
                f"The double mutant {'+'.join(pair)!r} needs rows whose target is "
                f"{''.join(single) or 'none'!r}. Add them, or drop that double mutant."
            )
    codes = np.array([code_of[key] for key in keys])
    means = pd.DataFrame(screen.values).groupby(codes).mean().to_numpy()
    return _GenotypeSummary(
        pd.MultiIndex.from_tuples(pairs, names=["gene_a", "gene_b"]),
        np.array([[code_of[key] for key in ((), pair[:1], pair[1:], pair)] for pair in pairs]),
        means,
        np.bincount(codes),
        screen.values - means[codes],
        len(codes) - len(code_of),
    )


def genetic_interactions(
    data: pd.DataFrame,
    target: Target,
    phenotype: str | None = None,
    *,
    expected: Literal["multiplicative", "additive"] = "multiplicative",
    noise: float | None = None,
) -> pd.DataFrame:
    """Compare each double mutant's phenotype with what its single mutants predict.

    Parameters
    ----------
    data : DataFrame
        A row for each replicate of the wild type, and of the single and double mutants.
    target : str or list of str
        The column that names each row's mutations, as in `none`, `a` and `a+b`, or those names.
    phenotype : str, optional
        The measured column, if there are several.
    expected : {"multiplicative", "additive"}
        How independent mutations combine: fitness multiplies, and logs add.
    noise : float, optional
        The standard deviation of one measurement. The default is pooled over all replicates.

    Returns
    -------
    DataFrame
        Indexed by `(gene_a, gene_b)`, strongest first: the four means, the `expected` double, the
        `interaction` (observed minus expected) with its `se`, `p_value` and `q_value`, the `order`
        of the four phenotypes, its `mode`, and the gene that `masks` the other, if one does.

    References
    ----------
    Drees et al. (2005). Derivation of genetic interaction networks from quantitative phenotype
    data. Genome Biology 6.

    Examples
    --------
    >>> data = pd.DataFrame({"strain": ["none", "a", "b", "a+b"], "growth": [1, 1, 1, 0]})
    >>> genetic_interactions(data, "strain", noise=0.05)[["interaction", "mode"]].to_numpy()
    array([[-1.0, 'synthetic']], dtype=object)
    """
    data = to_pandas(data)
    check_names([expected], ["multiplicative", "additive"], where="expected", kind="choice")
    if phenotype is not None:
        measured = get_role_column(data, phenotype, role="phenotype")
        target = get_role_column(data, target, role="target") if isinstance(target, str) else target
        data = measured.to_frame()
    summary = _summarize_genotypes(data, target)
    if summary.means.shape[1] > 1:
        raise InputError(
            t"Several columns are measured. Name one in {Option('phenotype')}, or use epistasis."
        )
    noise, dof = _estimate_noise(summary, noise)
    means = summary.means[summary.genotypes, 0]
    variances = noise**2 / summary.replicates[summary.genotypes]
    wild, a, b, double = means.T
    predicted, gradients = a + b - wild, np.ones(means.shape)
    if expected == "multiplicative":
        margin = 4 * np.sqrt(variances)
        if wild[0] <= margin[0, 0] / 2 or (means < -margin).any():
            raise InputError(
                t"The wild type is {wild[0]:.3g} and the lowest phenotype {means.min():.3g}, but "
                t"only positive values can multiply. For logs or changes, pass "
                t"{Option('expected', 'additive')}."
            )
        predicted = a * b / wild
        gradients[:, :3] = np.column_stack([predicted, b, a]) / wild[:, None]
    table = pd.DataFrame(means, summary.pairs, list(_ROLES))
    table["expected"], table["interaction"] = predicted, double - predicted
    table["se"] = np.sqrt((gradients**2 * variances).sum(axis=1))
    table["p_value"] = 2 * special.stdtr(dof, -(table["interaction"] / table["se"]).abs())
    table["q_value"] = stats.false_discovery_control(table["p_value"])
    ranks = _rank_phenotypes(
        means, variances, float(special.stdtrit(dof, _ALPHA / 2 / _COMPARISON_COUNT)) ** 2
    )
    table["order"] = [_format_ordering(row) for row in ranks]
    table["mode"] = [classify_interaction(*row) for row in ranks]
    table["masks"] = [
        pair[row[2] == row[3]] if name in ("epistatic", "suppressive") else None
        for pair, row, name in zip(summary.pairs, ranks, table["mode"], strict=True)
    ]
    return table.sort_values("p_value", kind="stable")


def _estimate_noise(summary: _GenotypeSummary, noise: float | None) -> tuple[float, float]:
    """Return the standard deviation of a measurement, and its degrees of freedom."""
    if noise is not None:
        check_number(noise, name="noise")
        return noise, np.inf
    if (squares := np.square(summary.residuals).sum()) <= 1e-20 * (summary.means**2).sum():
        raise InputError(
            t"No genotype has replicates that differ, so the noise is unknown. Pass the standard "
            t"deviation of one measurement in {Option('noise')}."
        )
    return float(np.sqrt(squares / summary.dof)), summary.dof


def _rank_phenotypes(means: Floats, variances: Floats, penalty: float) -> list[list[int]]:
    """Rank each row's four means, with ties unless an extra level cuts chi-square by `penalty`."""
    order = np.argsort(means, axis=1)
    means, weights = (np.take_along_axis(x, order, axis=1) for x in (means, 1 / variances))
    tie_patterns = np.array([np.cumsum([0, *steps]) for steps in product((0, 1), repeat=3)])
    costs = []
    for pattern in tie_patterns:
        tied = pattern[:, None] == pattern
        pooled = (means * weights) @ tied / (weights @ tied)
        costs.append((weights * (means - pooled) ** 2).sum(axis=1) + penalty * pattern[-1])
    ranks = np.take_along_axis(
        tie_patterns[np.argmin(costs, axis=0)], order.argsort(axis=1), axis=1
    )
    return list(ranks.tolist())


def _format_ordering(ranks: list[int]) -> str:
    tied_groups = [
        [role for role, rank in zip(_ROLES, ranks, strict=True) if rank == level]
        for level in sorted(set(ranks))
    ]
    return " < ".join(" = ".join(level) for level in tied_groups)


def classify_interaction(wild: int, a: int, b: int, double: int) -> str:
    """Classify an ordering of the four phenotypes as one of Drees's nine modes."""
    if (a, b) in ((wild, double), (double, wild)):
        return "noninteractive"
    if a == b == wild:
        return "synthetic"
    if a == b == double:
        return "asynthetic"
    if double in (a, b):
        return "suppressive" if double == wild else "epistatic"
    if wild in (a, b):
        return "conditional"
    # The number of mutations whose effect changes sign in the presence of the other mutation.
    reversal_count = ((a > wild) != (double > b)) + ((b > wild) != (double > a))
    return ("additive", "single-nonmonotonic", "double-nonmonotonic")[reversal_count]


def epistasis(data: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Find which single mutant each double mutant resembles, over a multivariate phenotype.

    Parameters
    ----------
    data : DataFrame
        A row for each replicate, and a column for each phenotype, such as log expression.
    target : str or list of str
        As in `genetic_interactions`.

    Returns
    -------
    DataFrame
        Indexed by `(gene_a, gene_b)`: the double mutant's root mean square distance from the
        `wild` type, from `a`, from `b` and from their `additive` prediction, corrected for the
        replicate noise; the `nearest` of these; a `p_value` for its margin over the next; and the
        gene that `masks` the other, if that margin is significant. Without replicates there is no
        p-value, and `masks` requires that the next is twice as far.

    References
    ----------
    Van Driessche et al. (2005). Epistasis analysis with global transcriptional phenotypes.
    Nature Genetics 37.
    """
    data = to_pandas(data)
    summary = _summarize_genotypes(data, target)
    if (feature_count := summary.means.shape[1]) < _MIN_FEATURES:
        raise InputError(
            f"A profile needs {_MIN_FEATURES} or more measured columns, and the table has "
            f"{feature_count}. For one phenotype, use genetic_interactions."
        )
    contrasts = np.array([[-1, 0, 0, 1], [0, -1, 0, 1], [0, 0, -1, 1], [1, -1, -1, 1]])
    names = ["wild", "a", "b", "additive"]
    noise = np.square(summary.residuals).sum(axis=0) / max(summary.dof, 1)
    rows = []
    for pair, genotypes in zip(summary.pairs, summary.genotypes, strict=True):
        differences, inverse_counts = (
            contrasts @ summary.means[genotypes],
            1 / summary.replicates[genotypes],
        )
        squares = differences**2 - np.outer(contrasts**2 @ inverse_counts, noise)
        distances = squares.mean(axis=1)
        nearest_two = np.argsort(distances, kind="stable")[:2]
        best, second = nearest_two
        p_value, is_significant = (
            np.nan,
            distances[second] > _MIN_DISTANCE_RATIO**2 * distances[best],
        )
        if summary.dof:
            gradients = (
                2
                * (contrasts[nearest_two].T * [-1, 1])
                @ differences[nearest_two]
                * np.sqrt(inverse_counts)[:, None]
            )
            p_value = _compute_margin_p_value(squares[second] - squares[best], gradients, summary)
            is_significant = p_value < _ALPHA
        masks = pair[best - 1] if names[best] in ("a", "b") and is_significant else None
        rows.append([*np.sqrt(np.maximum(distances, 0)), names[best], p_value, masks])
    return pd.DataFrame(rows, summary.pairs, [*names, "nearest", "p_value", "masks"])


def _compute_margin_p_value(margin: Floats, gradients: Floats, summary: _GenotypeSummary) -> float:
    """Return the larger p-value of two tests: across columns, and across replicates.

    The second allows for correlated noise. `gradients` of `margin.sum()` are (genotype, column).
    """
    variances = np.array(
        [
            margin.var(ddof=1) * len(margin),
            np.square(gradients @ summary.residuals.T).sum() / summary.dof,
        ]
    )
    scores = margin.sum() / np.sqrt(variances + np.finfo(float).tiny ** 0.5)
    return float(2 * special.stdtr([len(margin) - 1, summary.dof], -scores).max())
