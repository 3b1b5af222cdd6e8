"""The tables of a database. They live in the store, so they commit and roll back with it."""

import os
from functools import lru_cache

from msgspec import msgpack

from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.storage.store import Store, entries, require_format
from partiql.engine.tables.schema import Index, Table

CATALOG = "catalog"
NOT_FOUND = "Requested resource not found"

_VECTOR_FORMAT = 2
# A release that knows only version 1 may have opened the file before it became version 2. It cannot
# decode a table that is stored in an array, so it cannot write to it and miss its vector indexes.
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
