"""Discretisation of numeric columns.

References
----------
Hartemink (2001), Principled computational methods for the validation and discovery of genetic
regulatory networks, PhD thesis, MIT.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bnppl.data.columns import parse_column, to_categorical, to_numeric
from bnppl.data.frames import to_pandas
from bnppl.data.limits import MAX_LEVELS
from bnppl.discrete.encoding import get_codes, get_named_columns
from bnppl.utils.errors import InputError
from bnppl.utils.progress import create_progress_bar
from bnppl.utils.typing import Floats, Ints
from bnppl.utils.validation import check_count, check_names

_MAX_INITIAL_BINS = 20
_ROWS_PER_INITIAL_BIN = 5


def discretise(
    data: pd.DataFrame,
    levels: int = 3,
    *,
    method: str = "quantile",
    columns: Sequence[str] | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Convert numeric columns to ordered categories. Missing values remain missing.

    Parameters
    ----------
    data : DataFrame
    levels : int
        The number of levels for each column. Ties may reduce it.
    method : {"quantile", "interval", "hartemink"}
        Equal counts; equal widths; or many quantiles, merged so as to keep the most mutual
        information with the other columns.
    columns : list of str, optional
        By default, all numeric columns with more than `levels` distinct values.
    cuts : mapping, optional
        Cut points for some columns, such as ``attrs["cuts"]`` of an earlier result. A value on a
        cut belongs to the level below.
    progressbar : bool

    Examples
    --------
    >>> discretise(pd.DataFrame({"age": [1, 2, 3, 4, 5, 6]}), 3)["age"].tolist()
    ['up to 2', 'up to 2', '>2 to 4', '>2 to 4', 'over 4', 'over 4']
    """
    data = to_pandas(data)
    check_names([method], ["quantile", "interval", "hartemink"], where="method", kind="method")
    if check_count(levels, name="levels", minimum=2) > MAX_LEVELS:
        raise InputError(f"levels is {levels}, and the limit is {MAX_LEVELS}.")
    series = get_named_columns(data)
    fixed_cuts = {
        name: _validate_cuts(name, cut_points) for name, cut_points in (cuts or {}).items()
    }
    if columns is None:
        columns = [n for n, s in series.items() if s.dtype.kind in "iuf" and s.nunique() > levels]
    names = [*fixed_cuts, *([columns] if isinstance(columns, str) else columns)]
    check_names(names, series, where="columns or cuts", kind="column")
    numeric = {name: _parse_numeric_column(name, series[name]) for name in names}
    to_bin = {name: values for name, values in numeric.items() if name not in fixed_cuts}
    if method == "hartemink":
        context_codes = [
            assign_bins(numeric[name], cut_points) for name, cut_points in fixed_cuts.items()
        ]
        context_codes += [
            _encode_discrete_column(s) for name, s in series.items() if name not in numeric
        ]
        all_cuts = _compute_hartemink_cuts(to_bin, context_codes, levels, progressbar)
    else:
        compute_cuts = compute_quantile_cuts if method == "quantile" else _compute_interval_cuts
        all_cuts = {name: compute_cuts(values, levels) for name, values in to_bin.items()}
    all_cuts |= fixed_cuts
    for name, cut_points in all_cuts.items():
        codes, labels = (
            assign_bins(numeric[name], cut_points),
            pd.Index(format_bin_labels(cut_points)),
        )
        series[name] = pd.Series(pd.Categorical.from_codes(codes, labels, ordered=True), data.index)
    result = pd.DataFrame({name: column.array for name, column in series.items()}, data.index)
    result.attrs["cuts"] = {name: cut_points.tolist() for name, cut_points in all_cuts.items()}
    return result


def compute_quantile_cuts(values: Floats, bin_count: int) -> Floats:
    """Return cut points at observed values, so that no bin is empty."""
    observed = values[~np.isnan(values)]
    below_max = observed[observed < observed.max()]
    if not len(below_max):
        return np.empty(0)
    quantiles = np.quantile(observed, np.arange(1, bin_count) / bin_count, method="inverted_cdf")
    return np.unique(np.minimum(quantiles, below_max.max()))


def assign_bins(values: Floats, cuts: Floats) -> Ints:
    return np.where(np.isnan(values), -1, np.searchsorted(cuts, values))


def format_bin_labels(cuts: Floats) -> list[str]:
    if not len(cuts):
        return ["all"]
    for digits in range(4, 18):
        texts = [np.format_float_positional(c, digits, fractional=False, trim="-") for c in cuts]
        if len(set(texts)) == len(texts):
            break
    inner_labels = [f">{low} to {high}" for low, high in pairwise(texts)]
    return [f"up to {texts[0]}", *inner_labels, f"over {texts[-1]}"]


def compute_mutual_information(counts: Floats) -> float:
    """Return the information of the last two axes given the others, in nats times the row count."""
    joint_term, row_term, column_term, total_term = (
        xlogy(margin, margin).sum()
        for margin in (counts, counts.sum(-1), counts.sum(-2), counts.sum((-2, -1)))
    )
    return float(joint_term - row_term - column_term + total_term)


def _parse_numeric_column(name: str, series: pd.Series) -> Floats:
    column = to_numeric(parse_column(name, series))
    if column.levels or np.isnan(column.values).all():
        raise InputError(f"Column {name!r} has no numbers to discretise. Remove it from columns.")
    return column.values


def _validate_cuts(name: str, cuts: Sequence[float]) -> Floats:
    values = np.atleast_1d(np.asarray(cuts, dtype=np.float64))
    if not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
        raise InputError(f"The cuts of {name!r} are {cuts}. Pass finite, increasing numbers.")
    return values


def _compute_interval_cuts(values: Floats, bin_count: int) -> Floats:
    return np.unique(np.linspace(np.nanmin(values), np.nanmax(values), bin_count + 1)[1:-1])


def _encode_discrete_column(series: pd.Series) -> Ints:
    """Encode a column that is not binned. One with too many levels is treated as missing."""
    try:
        column = to_categorical(parse_column("", series))
    except InputError:
        return np.full(len(series), -1)
    return (
        get_codes(column) if len(column.levels) <= _MAX_INITIAL_BINS else np.full(len(series), -1)
    )


def _compute_hartemink_cuts(
    numeric: Mapping[str, Floats], context_codes: list[Ints], bin_count: int, progressbar: bool
) -> dict[str, Floats]:
    """For each column in turn, merge the two adjacent bins that lose the least information."""
    if not numeric:
        return {}
    if len(numeric) + sum(codes.max() > 0 for codes in context_codes) < 2:
        raise InputError("Hartemink's method needs a second column. Use method='quantile'.")
    row_count = len(next(iter(numeric.values())))
    initial_bins = max(2 * bin_count, min(_MAX_INITIAL_BINS, row_count // _ROWS_PER_INITIAL_BIN))
    # Sort by name, so that the result does not depend on the column order.
    cuts = {name: compute_quantile_cuts(numeric[name], initial_bins) for name in sorted(numeric)}
    codes = np.array(
        [
            *(assign_bins(numeric[name], cut_points) for name, cut_points in cuts.items()),
            *context_codes,
        ]
    )
    with create_progress_bar(
        "Merging levels", (initial_bins - bin_count) * len(cuts), show=progressbar
    ) as bar:
        for max_bins in range(initial_bins - 1, bin_count - 1, -1):
            for column_index, name in enumerate(cuts):
                if len(cuts[name]) >= max_bins:
                    best_cut = _compute_merge_losses(codes, column_index).argmin()
                    cuts[name] = np.delete(cuts[name], best_cut)
                    codes[column_index] -= codes[column_index] > best_cut
                bar.update()
    return {name: cuts[name] for name in numeric}


def _compute_merge_losses(codes: Ints, column_index: int) -> Floats:
    """Return the mutual information with the other columns that removing each cut would lose."""
    width = codes.max() + 2
    shape = (codes[column_index].max() + 2, len(codes), width)
    cells = (
        ((codes[column_index] + 1) * len(codes) + np.arange(len(codes))[:, None]) * width
        + codes
        + 1
    )
    counts = np.bincount(cells.ravel(), minlength=prod(shape)).reshape(shape)[1:, :, 1:]
    counts[:, column_index] = 0

    def compute_log_likelihood(bin_counts: Ints) -> Floats:
        totals = bin_counts.sum(axis=2)
        return np.asarray(
            xlogy(bin_counts, bin_counts).sum(axis=(1, 2)) - xlogy(totals, totals).sum(axis=1)
        )

    unmerged = compute_log_likelihood(counts)
    return unmerged[:-1] + unmerged[1:] - compute_log_likelihood(counts[:-1] + counts[1:])
