"""Why an import or export was refused."""

from collections.abc import Iterable
from itertools import islice

_SHOWN_CHARACTERS = 60
_SHOWN_NAMES = 12


class TransferError(Exception):
    """A file that cannot be read or written. The message is fit to show."""


class UsageError(TransferError):
    """A command that was called wrongly."""


class ContentError(Exception):
    """A fault in the file being read. `Source.blamed` adds the file and the line."""

    def __init__(self, message: str, attribute: str | None = None) -> None:
        super().__init__(message)
        self.attribute = attribute


def shown(text: str) -> str:
    """Text from a file, short and harmless enough for a message."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def listed(names: Iterable[str]) -> str:
    first = [shown(name) for name in islice(names, _SHOWN_NAMES + 1)]
    return ", ".join(first[:_SHOWN_NAMES] + ["..."] * (len(first) > _SHOWN_NAMES))
