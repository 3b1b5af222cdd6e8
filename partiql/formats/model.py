"""What readers, imports and exports pass to each other."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json, Value
from partiql.formats.errors import TransferError
from partiql.formats.files import Source

__all__ = ["Confirm", "Connect", "Database", "Dataset", "Item", "Json", "Keys", "Options", "Value"]

_typed_name = re.compile(r"(.+?)(?::([SNB]))?", re.DOTALL).fullmatch

Confirm = Callable[[str], None]
"""Puts a question to the user, and raises unless the answer is yes."""


class Database(Protocol):
    """What is needed of `partiql.Database`, which imports this package."""

    location: str | None

    @property
    def is_remote(self) -> bool: ...

    def call(self, operation: str, request: Json) -> Json: ...

    def sql(self, text: str, params: Any = ...) -> Any: ...

    def table_names(self) -> list[str]: ...

    def schema(self, table: str) -> Table: ...

    def load(self, table: str, items: Iterable[Item], replace: bool = ...) -> int: ...

    def transaction(self) -> AbstractContextManager[Any]: ...


Connect = Callable[[Path | None], AbstractContextManager[Database]]
"""`partiql.connect`, with which an import opens its scratch databases."""


@dataclass(frozen=True)
class Options:
    """What the user said about an import."""

    table: str | None = None
    key: Mapping[str, str | None] = field(default_factory=dict)
    """The partition key and the sort key, each with its type if one was given."""
    format: str | None = None
    encoding: str = "UTF-8"
    replace: bool = False
    decimal: str | None = None
    text_columns: tuple[str, ...] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Values for a template's parameters and variables."""


def parse_key(given: str | Sequence[str]) -> dict[str, str | None]:
    """Read `pk,sk:N`, or the same as a list."""
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    key = {part[1]: part[2] for part in map(_typed_name, names) if part}
    if len(key) != len(names) or len(key) > 2:
        raise TransferError("expected a partition key and perhaps a sort key, as in pk,sk")
    return key


@dataclass(frozen=True)
class Keys:
    """What a reader may need to know of the table that its items go to."""

    primary: tuple[str, ...]
    types: Mapping[str, str]
    """The types that are settled, for the keys of indexes too."""
    attributes: Callable[[], Iterable[str]] = tuple
    """Reads the attribute names of some of the table's items."""


@dataclass
class Dataset:
    """What a file holds for one table: a definition, items or both."""

    source: Source
    items: Callable[[Keys], Iterable[Item]] | None = None
    """Reads the items, keeping `source.line` on the one in hand."""
    table: str | None = None
    """The name that the file gives the table."""
    definition: Json | None = None
    """A CreateTable request without the name."""
    time_to_live: str | None = None
    resource: str | None = None
    """The table's logical ID in a template."""
    promised_items: int | None = None
    notes: list[str] = field(default_factory=list)
    """Choices of the reader that the user should hear of."""
