"""Exceptions and warnings."""

from collections.abc import Iterable
from string.templatelib import Template

from bnppl.utils.messages import Message, Option


class InputError(ValueError):
    """The data or a setting is invalid. The message states the cause and how to fix it."""

    def __init__(self, message: str | Template = "") -> None:
        super().__init__(Message(message))

    @property
    def hint(self) -> tuple[Option, ...]:
        """The options that the message names, each with a `name` and a `value`."""
        return tuple(part for part in self.args[0].parts if isinstance(part, Option))


class ColumnsError(InputError):
    """Columns are invalid given the rest of their table. Excluding `columns` resolves the error."""

    def __init__(self, message: str | Template = "", columns: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.columns = tuple(columns)


class ConvergenceWarning(UserWarning):
    """A sampler stopped before its chains converged."""

    def __str__(self) -> str:
        # Test runners and clusters serialise this text, and reject a `Message`.
        return "".join(super().__str__())
