"""The similarity of every pair of columns."""

from typing import Literal

import numpy as np
lazy from scipy import stats

from bnppl.data.matrix import standardize_columns
from bnppl.utils.parallel import map_parallel
from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_names

type Measure = Literal["pearson", "spearman", "mutual_information"]

_BLOCK_SIZE = 96  # columns at a time, so that their joint histograms stay in the cache
_MAX_BINS = 12


def prepare_columns(values: Floats, measure: Measure) -> Floats:
    """Convert each column to ranks between 0 and 1, unless `measure` is "pearson"."""
    options = ["pearson", "spearman", "mutual_information"]
    check_names([measure], options, where="measure", kind="choice")
    return values if measure == "pearson" else (stats.rankdata(values, axis=0) - 0.5) / len(values)


def compute_similarities(measure: Measure, left: Floats, right: Floats | None = None) -> Floats:
    """Compare each prepared column of `left` with each of `right`, or of itself."""
    if measure == "mutual_information":
        return _compute_mutual_information(left, right)
    left = standardize_columns(left)
    products = left.T @ (left if right is None else standardize_columns(right))
    products /= len(left)
    return np.clip(products, -1, 1, out=products)


def _compute_mutual_information(left: Floats, right: Floats | None) -> Floats:
    """Estimate from histograms that split each value between its two nearest bins (Daub 2004).

    The joint histograms of a block of pairs are then one matrix product.
    """
    row_count = len(left)
    bin_count = min(round(row_count ** (1 / 3)) + 1, _MAX_BINS)
    left_weights = _compute_bin_weights(left, bin_count)
    right_weights = left_weights if right is None else _compute_bin_weights(right, bin_count)
    information = np.empty((len(left_weights), len(right_weights)))

    def fill_block_row(start: int) -> None:
        left_slice = slice(start, start + _BLOCK_SIZE)
        block = left_weights[left_slice].reshape(-1, row_count) / row_count
        for right_start in range(start if right is None else 0, len(right_weights), _BLOCK_SIZE):
            right_slice = slice(right_start, right_start + _BLOCK_SIZE)
            terms = _compute_entropy_terms(
                block @ right_weights[right_slice].reshape(-1, row_count).T
            )
            by_bin = terms.reshape(-1, bin_count, terms.shape[1]).sum(axis=1)
            information[left_slice, right_slice] = -by_bin.reshape(len(by_bin), -1, bin_count).sum(
                axis=2
            )

    list(map_parallel(fill_block_row, range(0, len(left_weights), _BLOCK_SIZE)))
    information += _compute_entropy_terms(left_weights.mean(axis=2)).sum(axis=1)[:, None]
    information += _compute_entropy_terms(right_weights.mean(axis=2)).sum(axis=1)
    if right is None:
        for row in range(len(left_weights)):
            information[row, :row] = information[:row, row]
    return np.maximum(information, 0, out=information)


def _compute_bin_weights(ranks: Floats, bin_count: int) -> Floats:
    """Return linear interpolation weights with dims (column, bin, row)."""
    positions = np.ascontiguousarray(ranks.T)[:, None, :] * (bin_count - 1)
    return np.asarray(np.maximum(1 - np.abs(positions - np.arange(bin_count)[:, None]), 0))


def _compute_entropy_terms(probabilities: Floats) -> Floats:
    terms = np.maximum(probabilities, 1e-300)
    np.log(terms, out=terms)
    terms *= probabilities
    return np.negative(terms, out=terms)
