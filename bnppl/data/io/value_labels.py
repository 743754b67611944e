"""Conversion of coded columns (SPSS, Stata, haven) and factors to categories or numbers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnppl.data.io.number_parsing import parse_numbers
from bnppl.data.io.options import ReadOptions

_MAX_SCALE_POINTS = 12
_MIN_MEASUREMENT_LEVELS = 12
_MAX_CODE_LEVELS = 50
_NONRESPONSE = re.compile(
    r"refus|missing|unknown|do ?n.?t know|no (answer|response)|prefer not|inapplicable|skipped"
    r"|not (applicable|answered|ascertained|asked|known|measured|stated)|^(dk|iap|n/?a)\b"
    r"|keine angabe|weiss nicht|weiß nicht|ne sait pas|no (sabe|contesta)|weet niet",
    re.IGNORECASE,
)
_CONVENTIONAL_CODE = re.compile(r"9+[0-9](\.9+)?|([678])\2+")


def apply_value_labels(
    values: pd.Series, labels: Mapping[Any, str], options: ReadOptions, *, ordered: bool = False
) -> pd.Series:
    """Mask the codes and labels in `na=`, and return the column as categories or numbers.

    Labels name categories, unless they annotate a few points of a scale or a measurement. In that
    case the codes are retained, and only the label of an apparent missing-value code replaces its
    code, so that `parse_column` asks for `na=`.
    """
    missing = options.list_missing_values()
    missing += [code for code, label in labels.items() if label.strip() in options.na]
    values = values.mask(values.isin(missing))
    codes = [_narrow_code(code) for code in sorted(values.dropna().unique().tolist())]
    labels = {code: label.strip() for code, label in labels.items() if label.strip()}
    names = {c: labels[c] for c in codes if c in labels and labels[c] != str(c)}
    if not names:
        return values
    is_kept = not set(options.keep).isdisjoint(names.values())
    if values.dtype.kind in "iuf" and not is_kept:
        suspects = {code: names[code] for code in names if _is_missing_code(code, codes, names)}
        points = [code for code in codes if code not in suspects]
        if _is_numeric_scale(points, names):
            if suspects:
                return values.astype(object).map(lambda code: suspects.get(code, code))
            anchors = [c for c, label in labels.items() if _is_anchor(c, label, missing)]
            is_anchored = bool(anchors) and min(anchors) <= points[0] and points[-1] <= max(anchors)
            if (ordered or is_anchored) and 2 < len(points) <= _MAX_SCALE_POINTS:
                return _to_categories(values, dict(zip(codes, codes, strict=True)), ordered=True)
            return values
    # "Don't know" has no rank on a scale.
    ordered = ordered and not any(map(_NONRESPONSE.search, names.values()))
    return _to_categories(values, {c: names.get(c, str(c)) for c in codes}, ordered=ordered)


def convert_numeric_factor(factor: pd.Series, *, had_missing_label: bool) -> pd.Series:
    """Return an unordered factor as numbers if its levels are measurements, otherwise unchanged.

    R stores numbers as a factor when they are mixed with a label such as "not stated".
    """
    levels = factor.cat.categories
    if factor.cat.ordered or len(levels) < _MIN_MEASUREMENT_LEVELS:
        return factor
    parsed = parse_numbers([str(level).strip() for level in levels])
    numbers = parsed.comma if np.isnan(parsed.point).any() else parsed.point
    if not np.isfinite(numbers).all() or parsed.is_identifier.any():
        return factor
    # Groups are numbered consecutively from 1, or have a few arbitrary numbers.
    span = np.ptp(numbers) + 1
    is_numbering = span == len(levels) and numbers.min() == 1
    is_arbitrary = span > 3 * len(levels) and len(levels) <= _MAX_CODE_LEVELS
    if (is_numbering or is_arbitrary) and not (had_missing_label or (numbers % 1).any()):
        return factor
    return pd.Series(np.append(numbers, np.nan)[factor.cat.codes], index=factor.index)


def _narrow_code(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _to_categories(values: pd.Series, levels: Mapping[Any, Any], *, ordered: bool) -> pd.Series:
    categories = list(dict.fromkeys(levels.values()))
    indices = np.array([*map(categories.index, levels.values()), -1])
    codes = indices[pd.Index(list(levels)).get_indexer(pd.Index(values))]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(categories), ordered), values.index)


def _is_anchor(code: Any, label: str, missing: Sequence[Any]) -> bool:
    # Stata's extended missing values have labels too, under the codes "a" to "z".
    return not (isinstance(code, str) or code in missing or _NONRESPONSE.search(label))


def _is_missing_code(code: float, codes: Sequence[float], names: Mapping[Any, str]) -> bool:
    """Return whether a labelled code denotes a non-response, by its label or by its value."""
    if _NONRESPONSE.search(names[code]):
        return True
    unlabelled = [other for other in codes if other not in names]
    if not unlabelled or str(code) in names[code]:  # such as "90 or older"
        return False
    if code < 0:
        return unlabelled[0] >= 0 and -code != codes[-1]
    if code < unlabelled[-1]:
        return False
    previous = max(other for other in codes if other < code)
    follows_gap = code - previous > 1 or (previous in names and code - unlabelled[-1] > 2)
    return (code in (7, 8, 9) and follows_gap) or bool(_CONVENTIONAL_CODE.fullmatch(f"{code:.7g}"))


def _is_numeric_scale(points: Sequence[float], names: Mapping[Any, str]) -> bool:
    """Return whether the codes without a label are values, rather than undocumented categories."""
    is_named = [point in names for point in points]
    if not any(is_named):
        return bool(points)
    if len(points) < 3 or all(is_named):
        return False
    # Anchors lie symmetrically, as at 1, 3 and 5.
    is_symmetric = is_named[0] and is_named == is_named[::-1]
    return is_symmetric or 2 * sum(is_named) <= len(points)
