"""What the readers produce: a dataset for each table in a file, and its items or columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Context, Decimal, DecimalException, Rounded, Subnormal
from itertools import chain
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from partiql.engine.errors import DynamoDBError, ResourceNotFoundException, ValidationException
from partiql.engine.limits import MAX_DEPTH, MAX_DIGITS, MAX_EXPONENT, MIN_EXPONENT
from partiql.engine.tables.backend import WriteListener
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.plain import MISSING, check_plain, check_plain_item, load
from partiql.engine.values.validation import check_item
from partiql.formats.errors import ContentError, Fix, counted
from partiql.formats.files import InputFile

_STORABLE_NUMBER = Context(MAX_DIGITS, None, MIN_EXPONENT, MAX_EXPONENT, traps=[Rounded, Subnormal])

SizedItem = tuple[Item, int]
"""A canonical item and its size, as `check_item` gives them."""
ItemCheck = Callable[[Json], SizedItem]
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


class ColumnBatch(Struct):
    """Some rows for a query: the plain values of each attribute, with MISSING where absent."""

    count: int
    values: dict[str, list[Any]]


Content = Iterator[SizedItem | ColumnBatch]
"""What a reader gives. As it gives an item, `source.line` says where that item starts. Only a query
that names its attributes gets a `ColumnBatch`, which spares it making items."""


class TableDefinition(Struct):
    layout: Json
    """The keys and indexes, as CreateTable takes them."""
    settings: Json = {}
    """Capacity, the stream and so on, as `settings_of` gives them."""


class Dataset(Struct):
    """What a file holds for one table: a definition, items or both."""

    source: InputFile
    content: Callable[[Keys], Content] | None = None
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
        """The content, with the attributes that the file's path adds to each item.

        Call it inside `source.locating_errors()`.
        """
        count, added = 0, dict(self.partition)
        for name, value in self.partition.items():
            if (kind := keys.types.get(name)) in ("S", "N"):
                added[name] = {kind: value.get("S", value.get("N"))}
        if filename := self.source.options.filename:
            added[filename] = {"S": self.source.name}
        own = replace(keys, primary=tuple(name for name in keys.primary if name not in added))
        for part in self.content(own) if self.content else ():
            count += part.count if type(part) is ColumnBatch else 1
            yield _with_defaults(part, added, filename) if added else part
        if self.promised_items not in (None, count):
            self.source.line = 0
            raise ContentError(
                f"it has {counted(count, 'item')}, but the manifest says {self.promised_items:,}"
            )


def _with_defaults(part: SizedItem | ColumnBatch, added: Item, filename: str | None) -> Any:
    if isinstance(part, ColumnBatch):
        names = {name for name, own in part.values.items() if any(v is not MISSING for v in own)}
        for name, default in zip(added, map(load, added.values()), strict=True):
            column = part.values.get(name) or [MISSING] * part.count
            part.values[name] = [default if value is MISSING else value for value in column]
    else:
        names, part = set(part[0]), check_record(part[0] | added | part[0], check_item)
    if filename in names:
        fix = Fix("filename", f"{filename}_", "to keep both")
        raise ContentError("the file has such an attribute itself", filename, [fix])
    return part


def from_columns(
    source: InputFile, names: Sequence[str], columns: list[list[Any]], lines: Sequence[int]
) -> Content:
    """The content of some rows of CSV or Parquet, given unchecked plain values for each name."""
    by_name = dict(zip(names, columns, strict=True))
    wants_columns = source.options.attributes is not None and len(by_name) == len(names)
    if wants_columns and all(map(is_storable, columns)):
        return iter([ColumnBatch(len(lines), by_name)])
    return check_records(source, records_of(names, columns, len(lines)), lines, check_plain_item)


def is_storable(values: list[Any], depth: int = 0) -> bool:
    """Whether DynamoDB would surely take all these plain values.

    A query must refuse what an import would, such as 1e999. Testing a whole column by type, and
    then the members of all its lists and maps together, is far quicker than making items.
    """
    kinds, members = set(map(type, values)), list[Any]()
    try:
        for kind in kinds & {int, Decimal, list, dict, frozenset, str if depth else None}:
            some: Any = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
            if kind is list or kind is dict:
                members += chain.from_iterable(some if kind is list else map(dict.values, some))
                check_plain(dict.fromkeys(chain.from_iterable(some)) if kind is dict else None)
            elif kind is str or kind is frozenset:  # A JSON escape can spell half a surrogate pair.
                check_plain("".join(some) if kind is str else some)
            elif not all(map(Decimal.is_finite, map(_STORABLE_NUMBER.plus, some))):
                return False
    except (DecimalException, DynamoDBError):
        return False
    return not members or (depth + 2 < MAX_DEPTH and is_storable(members, depth + 1))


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


def check_records(
    source: InputFile, records: list[Json], lines: Sequence[int], check: ItemCheck
) -> Iterator[SizedItem]:
    return (check_record(record, check) for record, source.line in zip(records, lines, strict=True))


def check_record(record: Json, check: ItemCheck) -> SizedItem:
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
