"""What the readers produce: a dataset for each table in a file, and its batches of items."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Context, Decimal, DecimalException, Rounded, Subnormal
from operator import itemgetter
from types import NoneType
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.limits import MAX_DIGITS, MAX_EXPONENT, MIN_EXPONENT
from partiql.engine.tables.backend import WriteListener
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.plain import (
    MISSING,
    NUMBERS,
    MissingType,
    check_plain,
    check_plain_item,
    load,
)
from partiql.engine.values.validation import check_item
from partiql.formats.errors import ContentError, Fix, counted
from partiql.formats.files import InputFile

_BATCH_ITEMS = 256
_BATCH_BYTES = 1 << 20
_ALWAYS_STORABLE = {str, bytes, bool, NoneType, MissingType}
_STORABLE_NUMBER = Context(MAX_DIGITS, None, MIN_EXPONENT, MAX_EXPONENT, traps=[Rounded, Subnormal])

ItemCheck = Callable[[Any], tuple[Item, int]]
"""Turns a decoded record into a canonical item and its size, as `check_item` does."""


Confirm = Callable[[str], None]
"""Puts a question to the user, and raises unless the answer is yes."""


class DatabaseLike(Protocol):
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

    def load(
        self, table: str, items: Any, replace: bool, *, on_write: WriteListener | None
    ) -> int: ...

    def items(self, table: str) -> Iterator[Item]: ...

    def snapshot(self) -> AbstractContextManager["DatabaseLike"]: ...

    def transaction(self) -> AbstractContextManager[Any]: ...


def has_table(db: DatabaseLike, name: str) -> bool:
    """Asked without ListTables, which a role on AWS often lacks."""
    try:
        db.schema(name)
    except (ResourceNotFoundException, ValidationException):
        return False
    return True


class Keys(Struct, frozen=True):
    """What a reader needs to know about the table that its items go to."""

    primary: tuple[str, ...] = ()
    """Empty for a query of the file, which needs no key."""
    types: Mapping[str, str] = {}
    """The type of each key attribute of the table and its indexes, where that is known."""
    attributes: Callable[[], Iterable[str]] = tuple
    """Reads the attribute names of some of the table's items."""


class ItemBatch(Struct):
    """Canonical items, with the size of each and the line on which it starts."""

    items: list[Item]
    sizes: list[int]
    lines: Sequence[int]

    def __len__(self) -> int:
        return len(self.items)

    def column(self, name: str) -> list[Any]:
        return [load(item.get(name)) for item in self.items]


class ColumnBatch(Struct):
    """For a query that names its attributes: the plain values of each, or MISSING where absent."""

    count: int
    columns: dict[str, list[Any]]

    def __len__(self) -> int:
        return self.count

    def column(self, name: str) -> list[Any]:
        return self.columns.get(name) or [MISSING] * self.count


Batches = Iterator[ItemBatch | ColumnBatch]


class TableDefinition(Struct):
    layout: Json
    """The keys and indexes, as CreateTable takes them."""
    settings: Json = {}
    """Capacity, the stream and so on, as `settings_of` gives them."""


class Dataset(Struct):
    """What a file holds for one table: a definition, items or both."""

    source: InputFile
    batches: Callable[[Keys], Batches] | None = None
    table: str | None = None
    """The name that the file gives the table."""
    definition: TableDefinition | None = None
    stream_events: list[Json] | None = None
    """The functions that a template attaches to the table's stream."""
    resource: str | None = None
    """The table's logical ID in a template."""
    name_parameters: Sequence[str] = ()
    """The parameters that the user must give before a template's table has a name."""
    parameters: frozenset[str] = frozenset()
    """Which of the user's parameters the template takes."""
    promised_items: int | None = None
    """The number of items that an export's manifest gives for the file."""
    partition: Item = {}
    """The attributes that folders such as `year=2026` give to each item that lacks them."""

    def read(self, keys: Keys) -> Iterator[Any]:
        """The batches, of which none is empty. Call it inside `source.locating_errors()`.

        They are ItemBatches, unless the options name the attributes that a query wants.
        """
        count, added = 0, dict(self.partition)
        for name, value in self.partition.items():
            if (kind := keys.types.get(name)) in ("S", "N"):
                added[name] = {kind: value.get("S", value.get("N"))}
        if filename := self.source.options.filename:
            added[filename] = {"S": self.source.name}
        own = replace(keys, primary=tuple(name for name in keys.primary if name not in added))
        for batch in filter(None, self.batches(own) if self.batches else ()):
            if filename and any(value is not MISSING for value in batch.column(filename)):
                fix = Fix("filename", f"{filename}_", "to keep both")
                raise ContentError("the file has such an attribute itself", filename, [fix])
            count += len(batch)
            yield self._with_defaults(batch, added) if added else batch
        if self.promised_items not in (None, count):
            self.source.line = 0
            raise ContentError(
                f"it has {counted(count, 'item')}, but the manifest says {self.promised_items:,}"
            )

    def _with_defaults(self, batch: ItemBatch | ColumnBatch, added: Item) -> Any:
        if isinstance(batch, ItemBatch):
            items = [item | added | item for item in batch.items]
            return check_records(self.source, items, batch.lines, check_item)
        for name, default in zip(added, map(load, added.values()), strict=True):
            batch.columns[name] = [default if v is MISSING else v for v in batch.column(name)]
        return batch


def batch_of_columns(
    source: InputFile, names: Sequence[str], columns: list[list[Any]], lines: Sequence[int]
) -> ItemBatch | ColumnBatch:
    """A batch from a column of unchecked plain values for each name, as CSV and Parquet have."""
    by_name = dict(zip(names, columns, strict=True))
    wants_columns = source.options.attributes is not None and len(by_name) == len(names)
    if wants_columns and all(map(is_storable, columns)):
        return ColumnBatch(len(lines), by_name)
    return check_records(source, records_of(names, columns, len(lines)), lines, check_plain_item)


def is_storable(values: list[Any]) -> bool:
    """Whether DynamoDB would surely take all these plain values.

    A query gives the values that an import would. This quick test lets it skip making items.
    """
    kinds = set(map(type, values))
    if not (others := kinds - _ALWAYS_STORABLE):
        return True
    values = values if others == kinds else [value for value in values if type(value) in others]
    try:
        if others <= NUMBERS:
            return all(map(Decimal.is_finite, map(_STORABLE_NUMBER.plus, values)))
        check_plain(values)
    except (DecimalException, DynamoDBError):
        return False
    return True


def records_of(names: Sequence[str], columns: Iterable[list[Any]], count: int) -> list[Json]:
    """`count` records, from a column of values for each name. MISSING leaves an attribute out."""
    records: list[Json] = [{} for _ in range(count)]
    earlier = set()
    for name, column in zip(names, columns, strict=True):
        is_repeated = name in earlier
        earlier.add(name)
        for record, value in zip(records, column, strict=True):
            if value is not MISSING:
                if is_repeated and name in record:
                    raise ContentError("it has a value in two columns", name)
                record[name] = value
    return records


def batched(source: InputFile, records: Iterable[Json], check: ItemCheck) -> Iterator[ItemBatch]:
    """Check and batch the records of a reader that sets `source.line` as it gives each one."""
    items, sizes, lines, total = [], [], [], 0
    for record in records:
        item, size = check_record(record, check)
        items.append(item)
        sizes.append(size)
        lines.append(source.line)
        if len(items) == _BATCH_ITEMS or (total := total + size) > _BATCH_BYTES:
            yield ItemBatch(items, sizes, lines)
            items, sizes, lines, total = [], [], [], 0
    yield ItemBatch(items, sizes, lines)


def check_records(
    source: InputFile, records: list[Json], lines: Sequence[int], check: ItemCheck
) -> ItemBatch:
    try:
        checked = list(map(check, records))
    except (ContentError, DynamoDBError, RecursionError):
        # Check them again one by one, so that the error names the line and the attribute.
        for record, source.line in zip(records, lines, strict=True):
            check_record(record, check)
        raise
    return ItemBatch(list(map(itemgetter(0), checked)), list(map(itemgetter(1), checked)), lines)


def check_record(record: Json, check: ItemCheck) -> tuple[Item, int]:
    """DynamoDB's messages seldom name the attribute, so after an error we check each alone."""
    try:
        return check(record)
    except (ContentError, DynamoDBError):
        for name, value in record.items():
            try:
                check({name: value})
            except (ContentError, DynamoDBError) as error:
                raise ContentError(str(error), name) from None
        raise
