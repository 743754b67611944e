"""Detection of missing-value codes, such as 999 and -99."""

from collections.abc import Iterable, Mapping

import numpy as np

from bnppl.data.columns import Column
from bnppl.data.io.number_parsing import add_float32_values
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.typing import Floats, Ints

_POSITIVE = (
    88,
    98,
    99.9,
    777,
    888,
    997,
    998,
    999.9,
    8888,
    9998,
    *(10**n - 1 for n in range(1, 10)),
)
_SIGNED = (*_POSITIVE, *(-code for code in _POSITIVE), -1, -2, -7, -8)
_CODES = frozenset(add_float32_values(_SIGNED))
_CATEGORY_CODES = frozendict((str(code), code) for code in _SIGNED if abs(code) >= 88 or code == -9)
_SIGNIFICANCE_LEVEL = 1e-3
_OUTLIER_DISTANCE, _MIN_DISTANCE = 4, 0.15  # multiples of the range of the other values
_MAX_REPORTED_COLUMNS = 10


def check_missing_codes(columns: Iterable[Column], nodes: Mapping[str, str]) -> None:
    """Raise one error for all `columns` that appear to contain a missing-value code.

    `nodes` maps each column of offsets or trials to its node.
    """
    flagged = [(column, codes) for column in columns if (codes := find_missing_codes(column))]
    if not flagged:
        return
    details = " ".join(describe_missing_codes(*pair) for pair in flagged[:_MAX_REPORTED_COLUMNS])
    codes = sorted({*codes for _, codes in flagged})
    first_name = flagged[0][0].name
    raise InputError(
        t"{details} If that means missing, read the file with {Option('na', codes)}; in a "
        t"DataFrame, or where other columns contain it as a valid value, replace it with NaN. If "
        t"it is a valid value, specify a family for {nodes.get(first_name, first_name)!r} in "
        t"{Option('families')}."
    )


def describe_missing_codes(column: Column, codes: list[float]) -> str:
    if column.levels:
        return f"Column {column.name!r} holds {' and '.join(map(str, codes))} among its levels."
    is_code = np.isin(column.values, add_float32_values(codes))
    inliers, row_count = column.values[~is_code], int(is_code.sum())
    return (
        f"Column {column.name!r} holds {' and '.join(map(str, codes))} in {row_count:,} "
        f"row{'s' * (row_count != 1)}, and otherwise {np.nanmin(inliers):.6g} to "
        f"{np.nanmax(inliers):.6g}."
    )


def find_missing_codes(column: Column) -> list[float]:
    """Return the conventional missing-value codes that are outliers in `column`.

    >>> find_missing_codes(Column("age", np.array([31.0, 45, 999, 52, 38])))
    [999]
    """
    if column.levels:
        labels = [str(level) for level in column.levels]
        with_digits = [label for label in labels if any(map(str.isdigit, label))]
        are_codes = 2 + len(with_digits) <= len(labels) and _CATEGORY_CODES.keys() >= {*with_digits}
        return sorted(_CATEGORY_CODES[label] for label in with_digits) if are_codes else []
    if _CODES.isdisjoint([np.fmin.reduce(column.values), np.fmax.reduce(column.values)]):
        return []
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    non_codes = np.flatnonzero([value not in _CODES for value in values.tolist()])
    if len(non_codes) < 2:
        return []
    # Cut each tail at its innermost outlying code.
    inliers = values[non_codes[0] : non_codes[-1] + 1]
    end = next(
        (
            cut
            for cut in range(non_codes[-1] + 1, len(values))
            if values[cut] > 0
            and _is_outlying(values[cut] - values[cut - 1], counts[cut:], inliers)
        ),
        len(values),
    )
    start = next(
        (
            cut
            for cut in range(non_codes[0], 0, -1)
            if values[cut - 1] < 0
            and (
                _is_outlying(values[cut] - values[cut - 1], counts[:cut], inliers)
                or _is_negative_code(values, counts, cut)
            )
        ),
        0,
    )
    codes = [*values[:start].tolist(), *values[end:].tolist()]
    return [int(code) if code.is_integer() else round(code, 1) for code in codes]


def _is_outlying(distance: float, counts: Ints, inliers: Floats) -> bool:
    """Return whether a tail is unlikely to have `counts` rows at `distance`, and none nearer."""
    span, step_count = inliers[-1] - inliers[0], distance / np.median(np.diff(inliers))
    if distance > _OUTLIER_DISTANCE * span:
        return True
    is_point_mass = counts.sum() > 1 and counts.sum() * np.log(step_count) > -np.log(
        _SIGNIFICANCE_LEVEL
    )
    return bool(is_point_mass and distance > _MIN_DISTANCE * span)


def _is_negative_code(values: Floats, counts: Ints, cut: int) -> bool:
    """Return whether the negative values are codes, rather than the lower end of a signed scale."""
    if values[cut] < 0 or len(values) - cut <= 5:
        return False
    if values[cut - 1] < -2 or values[cut] >= 5:
        return True
    zero_count, next_count = counts[cut : cut + 2].tolist() if values[cut] == 0 else (0, 0)
    negative_count = int(counts[:cut].sum())
    # Integer scales rarely end just below zero, unless they are uniform, such as week numbers.
    is_asymmetric = not (values % 1).any() and values[-1] >= -5 * values[0] and cut == 1
    if is_asymmetric and zero_count and counts.max() > 2 * counts.min():
        return True
    # A tail decays through zero. Counts have a point mass at zero, and codes one below it.
    return bool(
        zero_count > max(10 * negative_count, 2 * next_count) or negative_count > 3 * zero_count + 4
    )
