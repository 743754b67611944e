"""Plug-in estimates of entropy, mutual information and link strength from a table."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bnppl.data.columns import check_table, parse_column
from bnppl.data.frames import to_pandas
from bnppl.graphs.constraints import get_dag_parents
from bnppl.graphs.formula import Edges
from bnppl.model import Model
from bnppl.utils.errors import InputError
from bnppl.utils.random import create_rng
from bnppl.utils.typing import Floats, Ints, Seed
from bnppl.utils.validation import check_count, check_names

type Names = str | Iterable[str]

BINNING_RULES = ("sturges", "fd", "doane", "scott", "rice", "sqrt")
_PERMUTATION_COUNT = 30
_MAX_BINS = 10_000


def entropy(
    data: pd.DataFrame | Model,
    columns: Names,
    given: Names = (),
    *,
    bins: int | str = "sturges",
    base: float = 2,
) -> float:
    """Return the joint entropy of `columns`, conditional on `given`.

    Parameters
    ----------
    data : DataFrame or Model
    columns, given : str or list of str
    bins : int or {"sturges", "fd", "doane", "scott", "rice", "sqrt"}
        The number of equal-width bins for a numeric column, or a rule that chooses it.
    base : float
        Of the logarithm: 2 gives bits, and `math.e` nats.

    Examples
    --------
    >>> entropy(pd.DataFrame({"coin": ["heads", "tails"] * 5}), "coin")
    1.0
    """
    data = to_pandas(data)
    joint_codes, strata = _encode_column_groups(data, bins, columns, given)
    return _compute_entropy(joint_codes, strata) / _compute_nats_per_unit(base)


def mutual_information(
    data: pd.DataFrame | Model,
    x: Names,
    y: Names,
    given: Names = (),
    *,
    bins: int | str = "sturges",
    base: float = 2,
) -> float:
    """Return the mutual information of `x` and `y`, conditional on `given`. See `entropy`.

    Examples
    --------
    >>> data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "differ": [0, 1, 1, 0]})
    >>> mutual_information(data, "a", "differ"), mutual_information(data, "a", "differ", "b")
    (0.0, 1.0)
    """
    data = to_pandas(data)
    return _compute_information(
        *_encode_column_groups(data, bins, x, y, given)
    ) / _compute_nats_per_unit(base)


def link_strengths(
    data: pd.DataFrame | Model,
    dag: Edges,
    *,
    bins: int | str = "sturges",
    base: float = 2,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Measure each edge's conditional mutual information. See `entropy` for `bins` and `base`.

    Returns
    -------
    DataFrame
        Indexed by `(parent, child)`.

        - `mutual_information`: of the parent and the child, unconditionally.
        - `strength`: the same, given the child's other parents.
        - `share`: `strength` divided by the child's entropy given its other parents. It is known
          as the percent link strength, though it ranges from 0 to 1.
        - `share_by_chance`: the mean of `share` when the parent is permuted within strata of the
          other parents. It is large with many bins and few rows.
        - `rows`: the number of rows used: those that are complete in the child and its parents.

    References
    ----------
    Ebert-Uphoff (2009), Tutorial on how to measure link strengths in discrete Bayesian networks.

    Examples
    --------
    >>> data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 0, 1, 1]})
    >>> float(link_strengths(data, [("a", "b")])["share"]["a", "b"])
    1.0
    """
    data = to_pandas(data)
    table, unit, rng = _get_table(data), _compute_nats_per_unit(base), create_rng(random_seed)
    names = list(table.columns)
    edges, rows = [], []
    for child, parent_set in zip(names, get_dag_parents(dag, names), strict=True):
        if not parent_set:
            continue
        parents = [names[member] for member in parent_set]
        codes = np.array(
            [_discretize_column(name, table[name], bins) for name in (child, *parents)]
        )
        y, *columns = codes[:, (codes >= 0).all(axis=0)]
        if not y.size:
            raise InputError(f"No row is complete in {child!r} and {parents}. Impute some values.")
        for index, (parent, x) in enumerate(zip(parents, columns, strict=True)):
            strata = _combine_codes(columns[:index] + columns[index + 1 :], len(y))
            strength, residual_entropy = (
                _compute_information(x, y, strata),
                _compute_entropy(y, strata) or np.nan,
            )
            null_values = [
                _compute_information(_shuffle_within_strata(x, strata, rng), y, strata)
                for _ in range(_PERMUTATION_COUNT)
            ]
            marginal = _compute_information(x, y, np.zeros_like(y))
            edges.append((parent, child))
            rows.append(
                (
                    marginal / unit,
                    strength / unit,
                    strength / residual_entropy,
                    np.mean(null_values) / residual_entropy,
                    len(y),
                )
            )
    return pd.DataFrame(
        rows,
        pd.MultiIndex.from_tuples(edges, names=["parent", "child"]),
        ["mutual_information", "strength", "share", "share_by_chance", "rows"],
    )


def _get_table(data: pd.DataFrame | Model) -> pd.DataFrame:
    table = data.spec.data if isinstance(data, Model) else data
    check_table(table)
    return table.rename(columns=str)


def _encode_column_groups(
    data: pd.DataFrame | Model, bins: int | str, *groups: Names
) -> list[Ints]:
    """Return, for each group of columns, a code for each row's combination of values."""
    table, cells = _get_table(data), []
    for group in groups:
        names = [group] if isinstance(group, str) else list(group)
        check_names(names, list(table.columns), where="the table", kind="column")
        codes = [_discretize_column(name, table[name], bins) for name in names]
        for name, column in zip(names, codes, strict=True):
            if missing_count := np.count_nonzero(column < 0):
                raise InputError(
                    f"Column {name!r} has {missing_count} missing values. Drop those rows first, "
                    "as with data.dropna()."
                )
        cells.append(_combine_codes(codes, len(table)))
    return cells


def _discretize_column(name: str, series: pd.Series, bins: int | str) -> Ints:
    """Return each row's category or bin, or -1 if missing. A bin includes its upper edge."""
    if isinstance(bins, str):
        check_names([bins], BINNING_RULES, where="bins", kind="rule")
    elif check_count(bins, name="bins", minimum=2) > _MAX_BINS:
        raise InputError(f"bins is {bins:,}, and the limit is {_MAX_BINS:,}.")
    column = parse_column(name, series)
    is_observed = ~np.isnan(column.values)
    values: Floats = column.values[is_observed]
    distinct, codes = np.unique(values, return_inverse=True)
    if not column.levels and len(distinct) > 2:
        edges = np.histogram_bin_edges(values, bins)
        if len(distinct) >= len(edges):
            codes = np.searchsorted(edges[1:-1], values)
    result = np.full(len(is_observed), -1)
    result[is_observed] = codes
    return result


def _combine_codes(columns: Sequence[Ints], row_count: int) -> Ints:
    cells = np.zeros(row_count, dtype=np.int64)
    for codes in columns:
        cells = pd.factorize(cells * (codes.max() + 1) + codes)[0]
    return cells


def _compute_entropy(joint_codes: Ints, strata: Ints) -> float:
    cells = _combine_codes([joint_codes, strata], len(joint_codes))
    return float(np.log(np.bincount(strata)[strata] / np.bincount(cells)[cells]).mean())


def _compute_information(x: Ints, y: Ints, strata: Ints) -> float:
    return max(
        _compute_entropy(y, strata) - _compute_entropy(y, _combine_codes([x, strata], len(x))), 0.0
    )


def _shuffle_within_strata(x: Ints, strata: Ints, rng: np.random.Generator) -> Ints:
    shuffled = np.empty_like(x)
    shuffled[np.argsort(strata, kind="stable")] = x[np.lexsort((rng.random(len(x)), strata))]
    return shuffled


def _compute_nats_per_unit(base: object) -> float:
    if not isinstance(base, Real) or not 1 < float(base) < np.inf:
        raise InputError(f"base is {base!r}. Pass 2 for bits, or math.e for nats.")
    return float(np.log(float(base)))
