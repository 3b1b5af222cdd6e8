"""Opening and closing a table's stream, and clearing out what is older than a day."""

import time
from functools import partial

from msgspec import msgpack
from msgspec.structs import replace

from partiql.engine.dynamodb.operations.descriptions import key_schema
from partiql.engine.dynamodb.operations.settings import with_settings
from partiql.engine.dynamodb.operations.tags import save_tags
from partiql.engine.storage.keys import after_all
from partiql.engine.storage.store import Store
from partiql.engine.tables.catalog import new_space
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import Stream, Table
from partiql.engine.tables.stream_log import (
    STREAMS,
    StreamEntry,
    entry_key,
    find_stream,
    label_at,
    last_position,
    overdue,
    position_key,
    stream_entries,
    trim,
)

_MILLISECOND = 10**6
_TRIM_BATCH = 1000


def open_stream(store: Store, table: Table, view_type: str) -> Table:
    """Start a new stream and return the table with it, still to be saved."""
    start = labelled = time.time_ns()
    while store.get(STREAMS, entry_key(table.name, label_at(labelled))):
        labelled += _MILLISECOND
    _drop_oldest(store, table.name)
    stream = Stream(new_space(), label_at(labelled), view_type)
    _save(store, StreamEntry(table.name, stream, key_schema(table.primary), start))
    # The mark keeps records after `start` even if the clock is set back.
    store.put(stream.space, position_key(start - 1), b"")
    return with_settings(replace(table, stream=stream), LatestStreamLabel=stream.label)


def close_stream(store: Store, table: Table) -> Table:
    """End the table's stream, if it has one, and return the table without it."""
    if table.stream and (entry := find_stream(store, table.name, table.stream.label)):
        end = max(time.time_ns(), last_position(store, table.stream.space) + 1)
        _save(store, replace(entry, end=end))
    return replace(table, stream=None)


def trim_streams(backend: LocalBackend) -> None:
    """Remove old records and streams. It writes only if there are some, a batch at a time."""
    store = backend.store
    for entry in stream_entries(store):
        if entry.is_gone:
            backend.atomically(partial(_drop, store, entry))
        while overdue(store, entry.stream.space, 2):
            backend.atomically(partial(trim, store, entry.stream.space, _TRIM_BATCH))


def _save(store: Store, entry: StreamEntry) -> None:
    store.put(STREAMS, entry.key, msgpack.encode(entry))


def _drop(store: Store, entry: StreamEntry) -> None:
    store.delete(STREAMS, entry.key)
    store.drop(entry.stream.space)
    save_tags(store, entry.stream.space, {})


def _drop_oldest(store: Store, table: str) -> None:
    """So that a table which is made again and again piles up no streams, even with no sweep."""
    prefix = entry_key(table, "")
    for entry in stream_entries(store, prefix, after_all(prefix)):
        if not entry.is_gone:
            return
        _drop(store, entry)
