"""Streams in the store: the list of them, and the records of each.

A record's key is its position: the time of the write in nanoseconds, moved on if need be to
exceed the one before. Trimming leaves an empty value as a marker at the last position that it
removed, so a reader can tell what it missed, and positions never repeat.
"""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct, msgpack

from partiql.engine.storage.store import Store, entries, last_key
from partiql.engine.tables.arns import current_region
from partiql.engine.tables.schema import Stream
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item

STREAMS = "streams"
NS_PER_SECOND = 10**9
RETENTION = 24 * 3600 * NS_PER_SECOND
MAX_MEMORY = 64 * 1024 * 1024
"""A stream in memory loses its oldest records past this size, as it does past the retention."""
_TRIM_PERIOD = NS_PER_SECOND // 100
_TRIM_BATCH = 1000
SEQUENCE_BASE = 10**20
"""Added to a position, it gives a sequence number its 21 digits."""


class StreamEntry(Struct, frozen=True):
    """A stream, which may outlive its table. Its records lie from `start` to `end`."""

    table: str
    stream: Stream
    key_schema: list[Json]
    start: int
    end: int | None = None

    @property
    def key(self) -> bytes:
        return entry_key(self.table, self.stream.label)

    @property
    def is_gone(self) -> bool:
        return self.end is not None and self.end < horizon()


class Record(Struct, array_like=True):
    event: str
    keys: Item
    old: Item | None
    new: Item | None
    size: int
    expired: bool


_decode_entry = msgpack.Decoder(StreamEntry).decode
_decode_record = msgpack.Decoder(Record).decode


def horizon() -> int:
    """The oldest position that is still kept."""
    return max(time.time_ns() - RETENTION, 0)


def position_key(position: int) -> bytes:
    return position.to_bytes(8)


def entry_key(table: str, label: str) -> bytes:
    return f"{table} {label}".encode()


def label_at(position: int) -> str:
    started = datetime.fromtimestamp(position // NS_PER_SECOND, UTC)
    return f"{started:%Y-%m-%dT%H:%M:%S}.{position // 10**6 % 1000:03}"


def find_stream(store: Store, table: str, label: str) -> StreamEntry | None:
    stored = store.get(STREAMS, entry_key(table, label))
    entry = _decode_entry(stored) if stored else None
    return None if entry is None or entry.is_gone else entry


def stream_entries(
    store: Store, low: bytes = b"", high: bytes | None = None
) -> Iterator[StreamEntry]:
    return (_decode_entry(stored) for _, stored in entries(store, STREAMS, low, high))


def encode_change(change: Change, view_type: str, expired: bool) -> bytes:
    keys, size = check_item(change.table.key_of(change.new or change.old or {}))
    old = change.old if "OLD" in view_type else None
    new = change.new if "NEW" in view_type else None
    size += (change.old_size if old else 0) + (change.new_size if new else 0)
    event = "INSERT" if change.old is None else "REMOVE" if change.new is None else "MODIFY"
    return msgpack.encode(Record(event, keys, old, new, size, expired))


def last_position(store: Store, space: str) -> int:
    """Zero if nothing was ever written."""
    return int.from_bytes(last_key(store, space) or b"")


def oldest_position(store: Store, space: str) -> int:
    """Every record before this position has been trimmed, or is due to be."""
    keys, records, _ = store.range(space, b"", None, False, 1)
    return max(horizon(), int.from_bytes(keys[0]) + 1 if records == [b""] else 0)


def append_change(
    store: Store, stream: Stream, change: Change, expired: bool = False
) -> tuple[int, bytes]:
    """Add a record, and return its position and stored form. This also trims the stream."""
    space, record = stream.space, encode_change(change, stream.view_type, expired)
    last = last_position(store, space)
    position = max(time.time_ns(), last + 1)
    store.put(space, position_key(position), record)
    if position // _TRIM_PERIOD != last // _TRIM_PERIOD:
        trim(store, space, _TRIM_BATCH)
    while store.memory_used(space) > MAX_MEMORY:
        _remove_first(store, space, store.range(space, b"", None, False, 2)[0])
    return position, record


def overdue(store: Store, space: str, limit: int) -> list[bytes]:
    """The first keys that are past the retention; none if that is only the last trim's marker."""
    keys, records, _ = store.range(space, b"", position_key(horizon()), False, limit)
    return keys if any(records) else []


def trim(store: Store, space: str, limit: int) -> None:
    if keys := overdue(store, space, limit):
        _remove_first(store, space, keys)


def _remove_first(store: Store, space: str, keys: list[bytes]) -> None:
    """Remove the stream's first records, and leave the marker in place of the last of them."""
    for key in keys[:-1]:
        store.delete(space, key)
    store.put(space, keys[-1], b"")


def stream_record(stream: Stream, position: int, stored: bytes) -> Json:
    """A record as GetRecords gives it."""
    record = _decode_record(stored)
    images = {"NewImage": record.new, "OldImage": record.old}
    described: Json = {
        "eventID": f"{stream.space}{position:016x}",
        "eventName": record.event,
        "eventVersion": "1.1",
        "eventSource": "aws:dynamodb",
        "awsRegion": current_region.get(),
        "dynamodb": {
            "ApproximateCreationDateTime": datetime.fromtimestamp(position // NS_PER_SECOND, UTC),
            "Keys": record.keys,
            **{name: image for name, image in images.items() if image},
            "SequenceNumber": str(SEQUENCE_BASE + position),
            "SizeBytes": record.size,
            "StreamViewType": stream.view_type,
        },
    }
    if record.expired:
        described["userIdentity"] = {"Type": "Service", "PrincipalId": "dynamodb.amazonaws.com"}
    return described
