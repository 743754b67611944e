"""Equal-tailed intervals: their quantile levels, and their text."""

import numpy as np

from bnppl.utils.typing import Floats
from bnppl.utils.validation import check_proportion


def compute_interval_quantiles(interval: float) -> Floats:
    """Return the quantile levels of the median and of the limits of an equal-tailed interval."""
    check_proportion(interval, name="interval")
    return np.array([0.5, (1 - interval) / 2, (1 + interval) / 2])


def format_interval(estimate: float, lower: float, upper: float) -> str:
    """Format an estimate and its interval, with a precision that depends on the interval's width.

    >>> format_interval(1.0893, 1.0651, 1.1162), format_interval(53.49, 42.43, 64.49)
    ('1.089 (1.065 to 1.116)', '53.5 (42.4 to 64.5)')
    """
    numbers, width = np.array([estimate, lower, upper]), upper - lower
    if not 1e-5 < width < 1e7 or 0 < 100 * lower < upper:
        texts = [f"{number:.3g}" for number in numbers]
    else:
        decimals = max(int(np.ceil(1.4 - np.log10(width))), 0)
        texts = [f"{number:z.{decimals}f}" for number in numbers]
    return "{} ({} to {})".format(*texts)
