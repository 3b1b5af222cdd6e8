"""Why a file was refused, and the wording that such messages share."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from partiql.engine.errors import DynamoDBError

CHANGES = "holds changes rather than items"
INCREMENTAL = f"this is an incremental export, which {CHANGES}; import a full export"

_SHOWN_CHARACTERS = 60
_SHOWN_NAMES = 12


class TransferError(DynamoDBError):
    """A file that cannot be read or written. The message is fit to show."""


class UnusedParameterError(TransferError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(f"no template of this import has the parameter {listed(names)}")
        self.names = names


class Fix(NamedTuple):
    """An option that would mend an error. `Options.advice` spells it for an import or a query."""

    option: str
    value: object
    purpose: str


class ContentError(Exception):
    """An error in the file being read. `InputFile.locating_errors` adds the file and the line."""

    def __init__(self, message: str, attribute: str | None = None, fixes: Iterable[Fix] = ()):
        super().__init__(message)
        self.attribute = attribute
        self.fixes = list(fixes)


def shown(text: str) -> str:
    """Text from a file, short and harmless enough for a message."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def listed(names: Iterable[str]) -> str:
    first = [shown(name) for name in islice(names, _SHOWN_NAMES + 1)]
    return ", ".join(first[:_SHOWN_NAMES] + ["..."] * (len(first) > _SHOWN_NAMES))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
