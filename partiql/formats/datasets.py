"""What readers, imports and exports pass to each other."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import CheckedItems
from partiql.formats.errors import ContentError, TransferError, counted
from partiql.formats.files import Source

_BATCH_ITEMS = 256
_BATCH_BYTES = 1 << 20
_typed_name = re.compile(r"(.+?)(?::([SNB]))?", re.DOTALL).fullmatch

Check = Callable[[Any], tuple[Item, int]]
"""Makes a canonical item of a record and measures it, as `check_item` does."""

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

    def load(
        self, table: str, items: Iterable[Item] | CheckedItems, replace: bool = ...
    ) -> int: ...

    def items(self, table: str) -> Iterator[Item]: ...

    def snapshot(self) -> AbstractContextManager["Database"]: ...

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
    columns: tuple[str, ...] = ()
    """The headings of a CSV file that has none."""
    quotes: str | None = None
    """`enclose` or `literal`: whether quotes in CSV enclose cells, or are part of their text."""
    attributes: frozenset[str] | None = None
    """What a query will look at; None for all. A reader may give more."""
    hint: str | None = None
    """For a caller who cannot give options: what to add to a message that names one."""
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

    primary: tuple[str, ...] = ()
    """Empty for a query of the file, which needs no key."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The types that are settled, for the keys of indexes too."""
    attributes: Callable[[], Iterable[str]] = tuple
    """Reads the attribute names of some of the table's items."""


def has_table(db: Database, name: str) -> bool:
    """Asked without ListTables, which a role on AWS often lacks."""
    try:
        db.schema(name)
    except (ResourceNotFoundException, ValidationException):
        return False
    return True


class Batch(NamedTuple):
    items: list[Item]
    """In canonical form."""
    sizes: Sequence[int]
    lines: Sequence[int]
    """The line on which each starts. With `Options.attributes`, lines and sizes may be left out."""


@dataclass
class Dataset:
    """What a file holds for one table: a definition, items or both."""

    source: Source
    batches: Callable[[Keys], Iterable[Batch]] | None = None
    table: str | None = None
    """The name that the file gives the table."""
    definition: Json | None = None
    """A CreateTable request without the name."""
    time_to_live: str | None = None
    resource: str | None = None
    """The table's logical ID in a template."""
    name_waits_for: Sequence[str] = ()
    """The parameters without which a template's table has no name."""
    parameters: frozenset[str] = frozenset()
    """Which of the user's parameters the template takes."""
    promised_items: int | None = None
    """The number that a manifest gives."""
    notes: list[str] = field(default_factory=list)
    """Choices of the reader that the user should hear of."""

    def read(self, keys: Keys) -> Iterator[Batch]:
        """The items, in batches that are not empty. Call it inside `source.blamed()`."""
        count = 0
        for batch in self.batches(keys) if self.batches else ():
            if batch.items:
                count += len(batch.items)
                yield batch
        if self.promised_items not in (None, count):
            self.source.line = 0
            raise ContentError(
                f"it has {counted(count, 'item')}, but the manifest says {self.promised_items:,}"
            )


def batched(source: Source, records: Iterable[Json], check: Check) -> Iterator[Batch]:
    """Check the records of a reader that keeps `source.line` on the one in hand."""
    checked, lines, size = [], [], 0
    for record in records:
        checked.append(_check_record(record, check))
        lines.append(source.line)
        size += checked[-1][1]
        if len(checked) == _BATCH_ITEMS or size > _BATCH_BYTES:
            yield _batch(checked, lines)
            checked, lines, size = [], [], 0
    yield _batch(checked, lines)


def check_batch(source: Source, records: list[Json], lines: Sequence[int], check: Check) -> Batch:
    try:
        return _batch(list(map(check, records)), lines)
    except (ContentError, DynamoDBError, RecursionError):
        for record, source.line in zip(records, lines, strict=True):
            _check_record(record, check)
        raise


def _batch(checked: list[tuple[Item, int]], lines: Sequence[int]) -> Batch:
    return Batch(list(map(itemgetter(0), checked)), list(map(itemgetter(1), checked)), lines)


def _check_record(record: Json, check: Check) -> tuple[Item, int]:
    """DynamoDB's messages seldom name the attribute, so find the one that is refused alone."""
    try:
        return check(record)
    except (ContentError, DynamoDBError):
        for name, value in record.items():
            try:
                check({name: value})
            except (ContentError, DynamoDBError) as error:
                raise ContentError(str(error), name) from None
        raise
