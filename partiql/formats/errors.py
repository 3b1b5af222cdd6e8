"""Why a file was refused, and the wording that such messages share."""

from collections.abc import Iterable
from itertools import islice

from partiql.engine.errors import DynamoDBError

_SHOWN_CHARACTERS = 60
_SHOWN_NAMES = 12


class TransferError(DynamoDBError):
    """A file that cannot be read or written. The message is fit to show."""


class ContentError(Exception):
    """A fault in the file being read. `Source.blamed` adds the file and the line."""

    def __init__(self, message: str, attribute: str | None = None) -> None:
        super().__init__(message)
        self.attribute = attribute


class NeedsOption(ContentError):
    """A fault whose message names an option of the import that settles it."""


def shown(text: str) -> str:
    """Text from a file, short and harmless enough for a message."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def listed(names: Iterable[str]) -> str:
    first = [shown(name) for name in islice(names, _SHOWN_NAMES + 1)]
    return ", ".join(first[:_SHOWN_NAMES] + ["..."] * (len(first) > _SHOWN_NAMES))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
