"""Validators of arguments, which raise `InputError`."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from math import inf
from numbers import Real

from bnppl.utils.errors import InputError

_MAX_SUGGESTIONS = 20


def check_names(
    names: Iterable[object], valid_names: Collection[str], *, where: str, kind: str
) -> None:
    """Raise for the first of `names` that is not in `valid_names`, suggesting the closest match.

    >>> check_names(["aeg"], ["age", "sex"], where="tiers", kind="node")
    Traceback (most recent call last):
    bnppl.utils.errors.InputError: Unknown node 'aeg' in tiers. Did you mean 'age'?
    """
    for name in names:
        if isinstance(name, str) and name in valid_names:
            continue
        by_lower_case = {option.lower(): option for option in valid_names}
        if matches := get_close_matches(str(name).lower(), by_lower_case, n=1):
            hint = f"Did you mean {by_lower_case[matches[0]]!r}?"
        else:
            choices = ", ".join(map(repr, list(valid_names)[:_MAX_SUGGESTIONS]))
            hint = f"Choose from {choices}{', ...' if len(valid_names) > _MAX_SUGGESTIONS else '.'}"
        raise InputError(f"Unknown {kind} {name!r} in {where}. {hint}")


def check_count(value: object, *, name: str, minimum: int = 1) -> int:
    """Return `value` as an int. Raise `InputError` unless it is an integer >= `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise InputError(f"{name} is {value!r}. Pass an integer of at least {minimum}.")
    return int(value.__index__())


def check_number(
    value: object, *, name: str, minimum: float = 0, maximum: float = inf, closed: bool = False
) -> float:
    """Return `value` as a float if it is between the bounds, or on one if `closed`. Else raise.

    >>> check_number(0, name="noise")
    Traceback (most recent call last):
    bnppl.utils.errors.InputError: noise is 0. Pass a number above 0.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if minimum < number < maximum or (closed and number in (minimum, maximum)):
            return number
    if closed:
        range_text = f"from {minimum:g} to {maximum:g}"
    else:
        range_text = f"above {minimum:g}" + (f" and below {maximum:g}" if maximum < inf else "")
    raise InputError(f"{name} is {value!r}. Pass a number {range_text}.")


def check_proportion(value: object, *, name: str, closed: bool = False) -> float:
    """Return `value` as a float if it is in (0, 1), or in [0, 1] if `closed`. Otherwise raise."""
    return check_number(value, name=name, maximum=1, closed=closed)
