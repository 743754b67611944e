"""Detection of gross outliers, such as a misplaced decimal point."""

import numpy as np

from bnppl.utils.typing import Floats, Ints

_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 5, 50
_MAX_OUTLIERS, _MAX_OUTLIER_PROPORTION = 3, 0.01
_MIN_RATIO, _MIN_TAIL_INDEX = 2.5, 0.1
_SIGNIFICANCE_LEVEL = 2e-3


def find_outliers(values: Floats) -> Ints:
    """Return the rows that lie beyond a gap too wide even for a power-law tail.

    >>> find_outliers(np.append(np.linspace(38, 40, 50), [393, np.nan])).tolist()
    [50]
    """
    observed = np.sort(values[~np.isnan(values)])
    if len(observed) < 4 * _MIN_TAIL_SIZE:
        return np.empty(0, dtype=np.int64)
    upper, lower = _find_upper_limit(observed), -_find_upper_limit(-observed[::-1])
    return np.flatnonzero((values > upper) | (values < lower))


def _find_upper_limit(ascending: Floats) -> float:
    """Return the largest value that is no outlier."""
    origin = ascending[max(len(ascending) // 50, _MAX_OUTLIERS)]
    if ascending[0] >= 0:  # a lower origin gives a symmetric column a lighter tail
        origin = max(2 * origin - ascending[len(ascending) // 2], 0)
    distances = ascending[ascending > origin][::-1] - origin
    max_count = max(_MAX_OUTLIERS, int(_MAX_OUTLIER_PROPORTION * len(distances)))
    tail_size = min(_MAX_TAIL_SIZE, len(distances) // 4)
    if tail_size < _MIN_TAIL_SIZE:
        return np.inf
    log_ratios = -np.diff(np.log(distances[: max_count + tail_size + 1]))
    # Under a power law, the log ratios times their ranks are independent exponentials.
    spacings = log_ratios * np.arange(1, len(log_ratios) + 1)
    for count in np.flatnonzero(log_ratios[:max_count] > np.log(_MIN_RATIO))[::-1] + 1:
        tail_index = max(spacings[count : count + tail_size].mean(), _MIN_TAIL_INDEX)
        if (1 + spacings[count - 1] / tail_index / tail_size) ** -tail_size < _SIGNIFICANCE_LEVEL:
            return float(ascending[-1 - count])
    return np.inf
