"""Messages that keep the options they name as data, so that each interface can format them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Self


@dataclass(frozen=True, slots=True)
class Option:
    """A keyword argument that a message names, with its value if the message gives one.

    `code` is the text for Python users, where that is not `name=value`.
    """

    name: str
    value: object = None
    code: str = ""

    def __str__(self) -> str:
        return self.code or f"{self.name}={'' if self.value is None else repr(self.value)}"


class Message(str):
    """A string that retains each `Option` in it. Build it from t-strings: f-strings drop them.

    >>> cause = Message(t"Column {'x'!r} is empty. Use {Option('exclude', ['x'])}.")
    >>> message = Message(t"Cannot read the file. {cause}")
    >>> message
    "Cannot read the file. Column 'x' is empty. Use exclude=['x']."
    >>> message.render(lambda option: f"--{option.name}")
    "Cannot read the file. Column 'x' is empty. Use --exclude."
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *pieces: str | Option | Template) -> Self:
        parts = tuple(*_flatten(piece) for piece in pieces)
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[str | Option, ...]]:
        return type(self), self.parts

    def __str__(self) -> Self:
        # `str(error)` and `str(model)` return this object, and so retain its options.
        return self

    def join(self, pieces: Iterable[str | Template], /) -> Message:
        """Concatenate `pieces` as `str.join` does, and retain their options."""
        return Message(*[*(self, piece) for piece in pieces][1:])

    def render(self, format_option: Callable[[Option], str]) -> str:
        """Return the text, with each option formatted by `format_option`."""
        return "".join(p if isinstance(p, str) else format_option(p) for p in self.parts)


def _flatten(piece: object) -> Iterator[str | Option]:
    match piece:
        case Message():
            yield from piece.parts
        case str() | Option():
            yield piece
        case Template():
            for item in piece:
                yield from _flatten(item)
        case Interpolation(Option() | Template() as value, _, None, ""):
            yield from _flatten(value)
        case Interpolation(Message() | Exception() as value, _, None, ""):
            yield from _flatten(str(value))
        case Interpolation(value, _, conversion, format_spec):
            yield format(convert(value, conversion), format_spec)
