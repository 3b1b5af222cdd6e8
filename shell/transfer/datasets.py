"""What every reader makes of a file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from partiql.shell.transfer.items import Item
from partiql.shell.transfer.sources import Source

Json = dict[str, Any]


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
