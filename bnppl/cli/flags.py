"""Conversion between command line flags and Python argument values."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bnppl.utils.errors import InputError
from bnppl.utils.messages import Message, Option

_NAME_LISTS = ("exclude", "group", "group_nodes", "adjust", "soft", "names")
_PAIR_LISTS = ("families", "transforms", "levels", "offsets", "trials", "censored", "events")


def parse_option(option: str, raw_value: Any, columns: Collection[str] = ()) -> Any:
    """Parse the text of a flag, passed once or repeatedly, into the value of `option`.

    >>> parse_option("families", ["worms=poisson,age=gaussian", "a=b=lognormal"])
    {'worms': 'poisson', 'age': 'gaussian', 'a=b': 'lognormal'}
    """
    if option in _NAME_LISTS:
        return [*_parse_names(text, columns) for text in raw_value]
    if option in _PAIR_LISTS:
        return {**_parse_pairs(option, text, columns) for text in raw_value}
    match option:
        case "tiers":
            return [_parse_names(text, columns) for text in raw_value]
        case "candidates":
            pairs = [_parse_pair(option, text, columns) for text in raw_value]
            return {
                node: [*_parse_names(parents, columns) for child, parents in pairs if child == node]
                for node, _ in pairs
            }
        case "terms" if len(raw_value) == 1 and "=" not in raw_value[0]:
            return raw_value[0]
        case "terms":
            pairs = [_parse_pair(option, text, columns) for text in raw_value]
            return {node: [term for child, term in pairs if child == node] for node, _ in pairs}
        case "max_parents" if len(raw_value) == 1 and "=" not in raw_value[0]:
            return _parse_scalar(raw_value[0])
        case "max_parents":
            return {**_parse_scalar_pairs(option, text, columns) for text in raw_value}
        case "priors" if "=" in raw_value:
            return _parse_scalar_pairs(option, raw_value, ())
        case "score" if "," in raw_value:
            name, _, parameters = raw_value.partition(",")
            return {"name": name} | _parse_scalar_pairs(option, parameters, ())
        case "skip" | "sheet" if raw_value.isdecimal():
            return int(raw_value)
        case "skip":
            return [_parse_scalar(row) for row in _parse_names(raw_value, ())]
        case "sep" if raw_value == r"\t":
            return "\t"
    return raw_value


def render_message(text: str, flag_names: Collection[str]) -> str:
    """Return `text`, with those of its options that are in `flag_names` formatted as flags.

    >>> message = Message(t"Use {Option('exclude', ['pen no'])}, or {Option('tune', 9)}.")
    >>> render_message(message, ["exclude"])
    "Use --exclude 'pen no', or tune=9."
    """
    return Message(text).render(
        lambda option: _format_flag(option) if option.name in flag_names else str(option)
    )


@contextmanager
def render_errors(flag_names: Collection[str]) -> Iterator[None]:
    """Re-raise any `InputError` with its options formatted as flags."""
    try:
        yield
    except InputError as error:
        raise InputError(render_message(str(error), flag_names)) from None


def _format_flag(option: Option) -> str:
    flag = "--" + option.name.replace("_", "-")
    match value := option.value:
        case None | True:
            return flag
        case False:
            return flag.replace("--", "--no-")
        case dict():
            texts = [f"{key}={'none' if item is None else item}" for key, item in value.items()]
        case list() if option.name == "skip":
            texts = ["".join(f"{row}," for row in value)]
        case list():
            texts = [str(item) for item in value]
        case _:
            texts = [str(value)]
    # A value that starts with a dash must be attached with an equals sign.
    return " ".join(f"{flag}{'=' if t[:1] == '-' else ' '}{shlex.quote(t)}" for t in texts)


def _parse_names(text: str, columns: Collection[str]) -> list[str]:
    return [text] if text in columns else [n.strip() for n in text.split(",") if n.strip()]


def _parse_pair(option: str, text: str, columns: Collection[str]) -> tuple[str, str]:
    """Split at the equals sign that follows a column's name, or else at the last."""
    offsets = [regex_match.start() for regex_match in re.finditer("=", text)]
    if not offsets:
        flag = option.replace("_", "-")
        raise InputError(f"--{flag} got {text!r}. Write it as NAME=VALUE; see --help.")
    offset = next((offset for offset in reversed(offsets) if text[:offset] in columns), offsets[-1])
    return text[:offset] if text[:offset] in columns else text[:offset].strip(), text[
        offset + 1 :
    ].strip()


def _parse_pairs(option: str, text: str, columns: Collection[str]) -> dict[str, str]:
    name, value = _parse_pair(option, text, columns)
    if name in columns and ("," not in value or value in columns):
        return {name: value}
    return dict(
        _parse_pair(option, part.strip(), columns) for part in text.split(",") if part.strip()
    )


def _parse_scalar_pairs(option: str, text: str, columns: Collection[str]) -> dict[str, object]:
    return {
        name: _parse_scalar(value) for name, value in _parse_pairs(option, text, columns).items()
    }


def _parse_scalar(text: str) -> object:
    """Parse a number or a boolean. Return other text unchanged, for the option to validate."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False}.get(text.lower(), text)
