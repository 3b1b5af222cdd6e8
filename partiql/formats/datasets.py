"""What readers, imports and exports pass to each other."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item
from partiql.formats.errors import ContentError, Fix, counted
from partiql.formats.files import Source

ABSENT: Any = object()
"""In a column of values, it stands for a row that lacks the attribute."""

_BATCH_ITEMS = 256
_BATCH_BYTES = 1 << 20

Check = Callable[[Any], tuple[Item, int]]
"""Makes a canonical item of a record and measures it, as `check_item` does."""

Confirm = Callable[[str], None]
"""Puts a question to the user, and raises unless the answer is yes."""

OnWrite = Callable[[str, Item | None, Item | None], None]
"""Hears of each write: the table, the old item and the new one."""


class Database(Protocol):
    """What is needed of `partiql.Database`, which imports this package."""

    location: str | None

    @property
    def is_remote(self) -> bool: ...

    @property
    def in_transaction(self) -> bool: ...

    def call(self, operation: str, request: Json) -> Json: ...

    def define(self, operation: str, request: Json) -> Json: ...

    def sql(self, text: str, params: Any = ...) -> Any: ...

    def table_names(self) -> list[str]: ...

    def schema(self, table: str) -> Table: ...

    def load(self, table: str, items: Any, replace: bool, *, on_write: OnWrite | None) -> int: ...

    def items(self, table: str) -> Iterator[Item]: ...

    def snapshot(self) -> AbstractContextManager["Database"]: ...

    def transaction(self) -> AbstractContextManager[Any]: ...


Connect = Callable[[Path | None], AbstractContextManager[Database]]
"""`partiql.connect`, with which an import opens its scratch databases."""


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
    """The line on which each starts. For a query, lines and sizes may be left out."""


class Definition(NamedTuple):
    layout: Json
    """The keys and indexes, as CreateTable takes them."""
    settings: Json
    """Capacity, the stream and so on, as `settings_of` gives them."""


@dataclass
class Dataset:
    """What a file holds for one table: a definition, items or both."""

    source: Source
    batches: Callable[[Keys], Iterable[Batch]] | None = None
    table: str | None = None
    """The name that the file gives the table."""
    definition: Definition | None = None
    stream_events: list[Json] | None = None
    """The functions that a template attaches to the table's stream."""
    resource: str | None = None
    """The table's logical ID in a template."""
    name_waits_for: Sequence[str] = ()
    """The parameters without which a template's table has no name."""
    parameters: frozenset[str] = frozenset()
    """Which of the user's parameters the template takes."""
    promised_items: int | None = None
    """The number that a manifest gives."""
    partition: Item = field(default_factory=dict)
    """The attributes that the file's path gives to each item that lacks them."""

    def read(self, keys: Keys) -> Iterator[Batch]:
        """The items, in batches that are not empty. Call it inside `source.blamed()`."""
        count, added = 0, dict(self.partition)
        for name, value in self.partition.items():
            if (kind := keys.types.get(name)) in ("S", "N"):
                added[name] = {kind: value.get("S", value.get("N"))}
        if label := self.source.options.filename:
            added[label] = {"S": self.source.name}
        own = replace(keys, primary=tuple(name for name in keys.primary if name not in added))
        for batch in self.batches(own) if self.batches else ():
            if label and any(label in item for item in batch.items):
                fix = Fix("filename", f"{label}_", "to keep both")
                raise ContentError("the file has such an attribute itself", label, [fix])
            if added:
                batch = batch._replace(items=[item | added | item for item in batch.items])
            if added and not self.source.options.query:
                batch = check_batch(self.source, batch.items, batch.lines, check_item)
            if batch.items:
                count += len(batch.items)
                yield batch
        if self.promised_items not in (None, count):
            self.source.line = 0
            raise ContentError(
                f"it has {counted(count, 'item')}, but the manifest says {self.promised_items:,}"
            )


def from_columns(names: Sequence[str], columns: Iterable[list[Any]], count: int) -> list[Json]:
    """`count` records, from a column of values for each name."""
    rows: list[Json] = [{} for _ in range(count)]
    earlier = set()
    for name, column in zip(names, columns, strict=True):
        is_repeated = name in earlier
        earlier.add(name)
        for row, value in zip(rows, column, strict=True):
            if value is not ABSENT:
                if is_repeated and name in row:
                    raise ContentError("it has a value in two columns", name)
                row[name] = value
    return rows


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
