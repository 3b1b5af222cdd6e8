"""Tables and indexes: their keys, the rules for the values that go in them, and their catalog.

The catalog is a space of the store, so definitions commit and roll back with the items.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import asdict, replace

from partiql.engine.errors import (
    INVALID,
    Reason,
    ResourceNotFoundException,
    ValidationException,
    invalid,
)
from partiql.engine.limits import MAX_PARTITION_BYTES, MAX_SORT_BYTES
from partiql.engine.storage.keys import ENCODED_PATTERNS, ENCODERS, encode_key
from partiql.engine.storage.store import Store, entries, require_format
from partiql.engine.values.model import Item, Value, type_of
from partiql.engine.values.validation import check_value
from partiql.grammar import statements as ast

TYPE_WORDS = {"S": "STRING", "N": "NUMBER", "B": "BINARY"}

KEY_MISMATCH = "The provided key element does not match the schema"
# The missing space in "of2048" is AWS's (recorded).
PARTITION_TOO_LARGE = f"{INVALID}Size of hashkey has exceeded the maximum size limit of2048 bytes"
SORT_TOO_LARGE = (
    f"{INVALID}Aggregated size of all range keys has exceeded the size limit of 1024 bytes"
)
NOT_FOUND = "Requested resource not found"
CATALOG = "catalog"
_NOT_VALID = "One or more parameter values are not valid. "
_SHORT = MAX_SORT_BYTES // 4
"""A key value with at most this many characters is within every limit, and is not measured."""


ROW_NUMBER = "#row"
"""The key of a temporary table that was given none. No statement sees it."""


class KeyAttribute(Struct, frozen=True):
    name: str
    type: str


def _written(attributes: Iterable[KeyAttribute], typed: bool) -> tuple[ast.Attribute, ...]:
    return tuple(ast.Attribute(a.name, TYPE_WORDS[a.type] if typed else None) for a in attributes)


class Index(Struct, frozen=True, dict=True):
    """An ordering of items in one space of the store. A table's primary index has no name."""

    name: str | None
    space: str
    partition: tuple[KeyAttribute, ...]
    sort: tuple[KeyAttribute, ...] = ()
    local: bool = False
    projection: str = "ALL"
    included: tuple[str, ...] = ()
    complete: bool = True
    """False if it may lack an item that has its key attributes, so no planner may choose it."""

    @cached_property
    def key(self) -> tuple[KeyAttribute, ...]:
        return self.partition + self.sort

    @cached_property
    def key_names(self) -> tuple[str, ...]:
        return tuple(attribute.name for attribute in self.key)

    @cached_property
    def _encoders(self) -> list[tuple[str, str, Callable[[Any], bytes]]]:
        return [(a.name, a.type, ENCODERS[a.type]) for a in self.key]

    @property
    def definition(self) -> tuple[object, ...]:
        """Equal for indexes that are defined alike, in any table or database."""
        included = frozenset(self.included)
        return self.name, self.partition, self.sort, self.local, self.projection, included

    @property
    def spaces(self) -> tuple[str, ...]:
        return (self.space,)

    @property
    def held_names(self) -> tuple[str, ...]:
        """The attributes that it holds besides the table's key, unless its projection is ALL."""
        return self.key_names + self.included

    @property
    def is_global(self) -> bool:
        return self.name is not None and not self.local

    @cached_property
    def is_composite(self) -> bool:
        """Whether it has several partition attributes or several sort attributes."""
        return len(self.partition) > 1 or len(self.sort) > 1

    def as_written(self, typed: bool = True) -> ast.KeyDefinition:
        """Its definition as a statement gives it, with or without the types of its attributes."""
        kind = "PRIMARY" if self.name is None else "LOCAL" if self.local else "GLOBAL"
        partition, sort = _written(self.partition, typed), _written(self.sort, typed)
        return ast.KeyDefinition(kind, self.name, partition, sort, self.projection, self.included)

    def encode(self, item: Item) -> bytes | None:
        """The item's key here. None if a key attribute is absent, mistyped, empty or too long."""
        key = b""
        try:
            for name, tag, encode in self._encoders:
                if not (content := item[name][tag]):
                    return None
                key += encode(content)
        except KeyError:
            return None
        return None if len(key) > MAX_SORT_BYTES and self.size_fault(item) else key

    def partition_of(self, position: bytes) -> bytes:
        """The leading bytes of an entry's encoded key, which encode its partition key."""
        found = self._partition_pattern.match(position)
        return found[0] if found else position

    @cached_property
    def _partition_pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"".join(ENCODED_PATTERNS[a.type] for a in self.partition), re.DOTALL)

    def can_hold(self, attribute: KeyAttribute, value: Value) -> bool:
        """Whether a value has this key attribute's type, and is neither empty nor too long."""
        content = value.get(attribute.type)
        if not content:
            return False
        return len(content) <= _SHORT or not self.size_fault({attribute.name: value})

    def size_fault(self, key: Item) -> str | None:
        """The message for key values that are too long. Any of them may be absent."""
        for attributes, limit, message in (
            (self.partition, MAX_PARTITION_BYTES, PARTITION_TOO_LARGE),
            (self.sort, MAX_SORT_BYTES, SORT_TOO_LARGE),
        ):
            if sum(check_value(key[a.name])[1] for a in attributes if a.name in key) > limit:
                return message
        return None


class VectorIndex(Index, frozen=True, kw_only=True):
    """An index that is searched by the distance to a vector. `partition` is its HASH element."""

    attribute: str
    dimensions: int
    distance: str
    search_schema: tuple[KeyAttribute, ...] = ()
    """The HASH element and the inline filters, in the order of the definition."""

    @cached_property
    def filters(self) -> tuple[KeyAttribute, ...]:
        return tuple(each for each in self.search_schema if each not in self.partition)

    @property
    def definition(self) -> tuple[object, ...]:
        own = self.attribute, self.dimensions, self.distance, frozenset(self.filters)
        return super().definition + own

    @property
    def log_space(self) -> str:
        return f"{self.space}-log"

    @property
    def spaces(self) -> tuple[str, ...]:
        return self.space, self.log_space

    @property
    def held_names(self) -> tuple[str, ...]:
        return (*super().held_names, self.attribute, *(each.name for each in self.filters))

    def as_written(self, typed: bool = True) -> ast.KeyDefinition:
        return ast.VectorDefinition(
            **asdict(replace(super().as_written(typed), kind="VECTOR")),
            attribute=self.attribute,
            dimensions=self.dimensions,
            distance=self.distance,
            filters=_written(self.filters, typed),
        )


class Stream(Struct, frozen=True):
    """The stream that a table's writes go to."""

    space: str
    label: str
    view_type: str


class Table(Struct, frozen=True, dict=True):
    name: str
    primary: Index
    indexes: tuple[Index, ...] = ()
    stream: Stream | None = None
    settings: dict[str, Any] = {}
    """What reads and writes do not depend on, such as billing. The dict is never changed."""
    vector_indexes: tuple[VectorIndex, ...] = ()

    @property
    def is_keyless(self) -> bool:
        """Whether it is a temporary table whose only key is ROW_NUMBER."""
        return self.primary.key_names == (ROW_NUMBER,)

    @cached_property
    def all_indexes(self) -> tuple[Index, ...]:
        """The secondary indexes, which writes keep up to date."""
        return self.indexes + self.vector_indexes

    @cached_property
    def projections(self) -> list[tuple[Index, frozenset[str] | None]]:
        """Each secondary index, with the attributes that it holds."""
        return [(index, self.projected(index)) for index in self.all_indexes]

    @cached_property
    def constrained_names(self) -> frozenset[str]:
        """The attributes that its key or an index has rules for. Others may hold anything."""
        keys = (index.key_names for index in (self.primary, *self.indexes))
        return frozenset().union(*keys, *(index.held_names for index in self.vector_indexes))

    def vector_index(self, name: str) -> VectorIndex | None:
        return next((index for index in self.vector_indexes if index.name == name), None)

    def index(self, name: str) -> Index | None:
        return next((index for index in self.indexes if index.name == name), None)

    def key_of(self, item: Item, index: Index | None = None) -> Item:
        """The attributes that place an item in the table, and in `index`."""
        return {name: item[name] for name in self.entry_key_names(index or self.primary)}

    def entry_key_names(self, index: Index) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.primary.key_names + index.key_names))

    def projected(self, index: Index) -> frozenset[str] | None:
        """The attributes that the index holds; None for all."""
        if index.projection == "ALL":
            return None
        return frozenset(self.primary.key_names + index.held_names)

    def unprojected(self, index: Index, names: list[str]) -> list[str]:
        held = self.projected(index)
        return [] if held is None else [name for name in names if name not in held]

    def position(self, index: Index, item: Item) -> bytes:
        """Where an item that is in the index stands in its space. The table's key breaks ties."""
        attributes = index.key if index.name is None else index.key + self.primary.key
        return b"".join([encode_key(item[attribute.name]) for attribute in attributes])

    def encode_key(self, key: Item) -> bytes:
        """Check and encode a `Key`: the key attributes and nothing else."""
        encoded = self.primary.encode(key)
        if encoded is not None and len(key) == len(self.primary.key_names):
            return encoded
        if {name: type_of(value) for name, value in key.items()} != {
            attribute.name: attribute.type for attribute in self.primary.key
        }:
            raise ValidationException(KEY_MISMATCH).because(Reason.KEY_TYPE)
        return self.encode_item_key(key)

    def encode_item_key(self, item: Item) -> bytes:
        """Check and encode the key of a whole item."""
        if (encoded := self.primary.encode(item)) is not None:
            return encoded
        for attribute in self.primary.key:
            name, expected = attribute.name, attribute.type
            if name not in item:
                raise invalid(f"Missing the key {name} in the item").because(Reason.KEY_TYPE)
            if (actual := type_of(item[name])) != expected:
                fault = f"Type mismatch for key {name} expected: {expected} actual: {actual}"
                raise invalid(fault).because(Reason.KEY_TYPE)
        for name in self.primary.key_names:
            if error := empty_key_error(name, item[name]):
                raise error
        raise ValidationException(self.primary.size_fault(item) or KEY_MISMATCH)

    @cached_property
    def indexes_by_name(self) -> list[Index]:
        """Of several indexes that cannot hold a value, AWS names the first in this order."""
        return sorted(self.all_indexes, key=lambda index: index.name or "")


def empty_key_error(name: str, value: Value) -> ValidationException | None:
    """The refusal of an empty string or binary as the key attribute `name`."""
    return None if value[type_of(value)] else _empty_key(value, after=f" Key: {name}")


def _empty_key(value: Value, before: str = "", after: str = "") -> ValidationException:
    kind = "string" if "S" in value else "binary"
    fault = f"The AttributeValue for a key attribute cannot contain an empty {kind} value."
    return ValidationException(f"{_NOT_VALID}{before}{fault}{after}").because(Reason.EMPTY_KEY)


def wrong_index_key_type(
    index: Index, attribute: KeyAttribute, value: Value
) -> ValidationException:
    return ValidationException(
        f"{INVALID}Type mismatch for Index Key {attribute.name} Expected: {attribute.type} "
        f"Actual: {type_of(value)} IndexName: {index.name}"
    ).because(Reason.KEY_TYPE)


def check_index_key(index: Index, written: Item, update: bool) -> None:
    """Refuse an attribute of the index's key that is mistyped, empty or too long."""
    length = 0
    for attribute in index.key:
        if value := written.get(attribute.name):
            if not (content := value.get(attribute.type)):
                raise index_key_error(index, attribute, value, update)
            length += len(content)
    if length <= _SHORT:
        return
    for attribute in index.key:
        limit = MAX_PARTITION_BYTES if attribute in index.partition else MAX_SORT_BYTES
        size = check_value(written[attribute.name])[1] if attribute.name in written else 0
        if size > limit and not index.is_composite:
            raise invalid(
                f"Size limit exceeded for Index Key {attribute.name} Actual Size: {size} bytes "
                f"Max Size: {limit} bytes IndexName: {index.name}"
            )
    if message := index.size_fault(written):
        raise ValidationException(message)


def index_key_error(
    index: Index, attribute: KeyAttribute, value: Value, update: bool
) -> ValidationException:
    """The refusal of a value that is mistyped or empty."""
    if attribute.type not in value:
        return wrong_index_key_type(index, attribute, value)
    if update:
        return _empty_key(
            value,
            "The update expression attempted to update a secondary index key to a value that is "
            "not supported. ",
        )
    before = "A value specified for a secondary index key is not supported. "
    return _empty_key(value, before, f" IndexName: {index.name}, IndexKey: {attribute.name}")


_VECTOR_FORMAT = 2
# A table with a vector index is stored inside an array, which starts with this byte. An older
# release that already has the file open cannot decode that, so it cannot write and miss the index.
_ARRAY_OF_ONE = b"\x91"


# A table is the same object for as long as its stored form is, whichever process last wrote it.
# Cached plans rely on that to notice DDL.
@lru_cache(maxsize=1024)
def _decode_table(stored: bytes) -> Table:
    return msgpack.decode(stored.removeprefix(_ARRAY_OF_ONE), type=Table)


def new_space() -> str:
    """A name for a space that no table, index or stream has had."""
    return os.urandom(8).hex()


def load_table(store: Store, name: str) -> Table:
    stored = store.get(CATALOG, name.encode("utf-8", "replace"))
    if stored is None:
        raise ResourceNotFoundException(NOT_FOUND)
    return _decode_table(stored)


def save_table(store: Store, table: Table) -> None:
    if table.vector_indexes:
        require_format(store, _VECTOR_FORMAT)
    stored = msgpack.encode([table] if table.vector_indexes else table)
    store.put(CATALOG, table.name.encode(), stored)


def remove_table(store: Store, table: Table) -> None:
    store.delete(CATALOG, table.name.encode())
    for index in (table.primary, *table.all_indexes):
        drop_index(store, index)


def drop_index(store: Store, index: Index) -> None:
    for space in index.spaces:
        store.drop(space)


def table_names(store: Store) -> list[str]:
    return [key.decode() for key, _ in entries(store, CATALOG)]
