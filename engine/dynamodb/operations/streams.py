"""The Streams service, and the opening, closing and trimming of a table's stream.

A stream has one shard.
"""

import re
import time
from functools import partial

from msgspec import msgpack
from msgspec.structs import replace

from partiql.engine import errors
from partiql.engine.dynamodb.descriptions import key_schema, moment
from partiql.engine.dynamodb.operations.resources import detach
from partiql.engine.dynamodb.responses import first_page
from partiql.engine.dynamodb.settings import with_settings
from partiql.engine.errors import ResourceNotFoundException, ValidationException, invalid
from partiql.engine.limits import MAX_LISTED_STREAMS, MAX_STREAM_RECORDS, PAGE_BYTES
from partiql.engine.storage.keys import after_all, just_after
from partiql.engine.storage.store import Store, entries
from partiql.engine.tables import stream_log
from partiql.engine.tables.arns import Arn, parse_arn, stream_arn
from partiql.engine.tables.local import LocalBackend
from partiql.engine.tables.schema import NOT_FOUND, Stream, Table, new_space
from partiql.engine.tables.stream_log import (
    NS_PER_SECOND,
    SEQUENCE_BASE,
    STREAMS,
    StreamEntry,
    entry_key,
)
from partiql.engine.values.model import Json

_ITERATOR_SECONDS = 15 * 60
_OLDEST = 0
"""As an iterator's position: whichever record is the oldest when it is used."""
_LAST_POSITION = 2**63
_MILLISECOND = 10**6
_TRIM_BATCH = 1000


def list_streams(backend: LocalBackend, request: Json) -> Json:
    limit = _limit(request, MAX_LISTED_STREAMS)
    low = prefix = entry_key(request["TableName"], "") if "TableName" in request else b""
    if "ExclusiveStartStreamArn" in request:
        start = _parse_stream_arn(request["ExclusiveStartStreamArn"])
        low = max(low, just_after(entry_key(start.table, start.name)))
    found = stream_log.stream_entries(backend.store, low, after_all(prefix))
    streams, last = first_page((_summary(each) for each in found if not each.is_gone), limit)
    return {"Streams": streams} | ({"LastEvaluatedStreamArn": last["StreamArn"]} if last else {})


def describe_stream(backend: LocalBackend, request: Json) -> Json:
    entry = _find(backend.store, request["StreamArn"])
    numbers = {"StartingSequenceNumber": str(SEQUENCE_BASE + entry.start)}
    if entry.end is not None:
        numbers["EndingSequenceNumber"] = str(SEQUENCE_BASE + entry.end)
    shards = [{"ShardId": _shard_id(entry), "SequenceNumberRange": numbers}]
    # The only filter asks for a shard's children, and this one has none.
    if request.get("ShardFilter") or request.get("ExclusiveStartShardId", "") >= _shard_id(entry):
        shards = []
    description = _summary(entry) | {
        "StreamStatus": "ENABLED" if entry.end is None else "DISABLED",
        "StreamViewType": entry.stream.view_type,
        "CreationRequestDateTime": moment(entry.start / NS_PER_SECOND),
        "KeySchema": entry.key_schema,
        "Shards": shards,
    }
    return {"StreamDescription": description}


def get_shard_iterator(backend: LocalBackend, request: Json) -> Json:
    kind = request["ShardIteratorType"]
    for member, ending in (("SequenceNumber", "SEQUENCE_NUMBER"), ("Timestamp", "TIMESTAMP")):
        if kind.endswith(ending) and member not in request:
            raise invalid(f"{member} cannot be null")
        if member in request and not kind.endswith(ending):
            raise ValidationException(
                f"{member} must not be given when ShardIteratorType is {kind}"
            )
    entry = _find(backend.store, request["StreamArn"], "Stream does not exist")
    if request["ShardId"] != _shard_id(entry):
        raise ResourceNotFoundException(f"{NOT_FOUND}: Shard does not exist")
    position = _starting_position(backend.store, entry, request)
    _first_readable(backend.store, entry, position)
    return {"ShardIterator": _iterator(entry, position)}


def get_records(backend: LocalBackend, request: Json) -> Json:
    limit = _limit(request, MAX_STREAM_RECORDS)
    arn, position = _parse_iterator(request["ShardIterator"])
    records: list[Json] = []
    size = 0
    entry = _find(backend.store, arn)
    is_finished = entry.end is not None
    low = stream_log.position_key(_first_readable(backend.store, entry, position))
    for key, stored in entries(backend.store, entry.stream.space, low):
        if not stored:
            continue
        record = stream_log.stream_record(entry.stream, int.from_bytes(key), stored)
        size += record["dynamodb"]["SizeBytes"]
        if len(records) == limit or size > PAGE_BYTES:
            is_finished = False
            break
        records.append(record)
        position = int.from_bytes(key) + 1
    if is_finished:
        return {"Records": records}
    return {"Records": records, "NextShardIterator": _iterator(entry, position)}


def _limit(request: Json, most: int) -> int:
    limit: int = request.get("Limit", most)
    if limit > most:
        raise invalid(f"Limit cannot be greater than the maximum allowed size: {most}")
    return limit


def _parse_stream_arn(written: str) -> Arn:
    if (arn := parse_arn(written)) is None or arn.kind != "stream":
        raise ValidationException("Invalid StreamArn")
    return arn


def _find(store: Store, written: str, absent: str = "") -> StreamEntry:
    arn = _parse_stream_arn(written)
    if arn.is_ours and (entry := stream_log.find_stream(store, arn.table, arn.name)):
        return entry
    raise ResourceNotFoundException(f"{NOT_FOUND}: {absent or f'Stream: {written} not found'}")


def _summary(entry: StreamEntry) -> Json:
    table, label = entry.table, entry.stream.label
    return {"StreamArn": stream_arn(table, label), "TableName": table, "StreamLabel": label}


def _shard_id(entry: StreamEntry) -> str:
    return f"shardId-{entry.start * 1000 // NS_PER_SECOND:020}-{entry.stream.space[:8]}"


def _starting_position(store: Store, entry: StreamEntry, request: Json) -> int:
    kind, last = request["ShardIteratorType"], stream_log.last_position(store, entry.stream.space)
    if kind == "TRIM_HORIZON":
        return _OLDEST
    if kind == "LATEST":
        return last + 1
    if kind == "AT_TIMESTAMP":
        position = int(request["Timestamp"] * 1000) * NS_PER_SECOND // 1000
        return min(position, _LAST_POSITION) if position > stream_log.horizon() else _OLDEST
    number = request["SequenceNumber"]
    position = int(number) - SEQUENCE_BASE if number.isascii() and number.isdigit() else -1
    if not entry.start <= position <= (entry.end or max(last, entry.start)):
        raise ValidationException("Invalid SequenceNumber for the shard")
    return position + 1 if kind == "AFTER_SEQUENCE_NUMBER" else position


def _first_readable(store: Store, entry: StreamEntry, position: int) -> int:
    """Where a read from `position` starts. It is refused if that would skip an expired record."""
    oldest = stream_log.oldest_position(store, entry.stream.space)
    if _OLDEST < position < oldest:
        low, high = stream_log.position_key(position), stream_log.position_key(oldest)
        if store.range(entry.stream.space, low, high, False, 1)[0]:
            raise errors.TrimmedDataAccessException(
                "The operation attempted to read past the oldest stream record in a shard"
            )
    return max(position, oldest)


def _iterator(entry: StreamEntry, position: int) -> str:
    """It ends with a `|`, so that an iterator that was cut short is refused."""
    expiry = int(time.time()) + _ITERATOR_SECONDS
    return f"{stream_arn(entry.table, entry.stream.label)}|{position}|{expiry}|"


def _parse_iterator(iterator: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(arn:[^|]+)\|([0-9]{1,19})\|([0-9]{1,19})\|", iterator)):
        raise ValidationException("Invalid ShardIterator")
    if int(match[3]) < time.time():
        raise errors.ExpiredIteratorException("Iterator expired: it is good for 15 minutes")
    return match[1], int(match[2])


def open_stream(store: Store, table: Table, view_type: str) -> Table:
    """Start a new stream and return the table with it, still to be saved."""
    # A test may freeze the clock at 0, and the empty record below needs a position before `start`.
    start = labelled = max(time.time_ns(), 1)
    while store.get(STREAMS, entry_key(table.name, stream_log.label_at(labelled))):
        labelled += _MILLISECOND
    _drop_oldest(store, table.name)
    stream = Stream(new_space(), stream_log.label_at(labelled), view_type)
    _save(store, StreamEntry(table.name, stream, key_schema(table.primary), start))
    # Each record gets a position after the last, so this empty one keeps them all at or after
    # `start`, even if the clock is set back.
    store.put(stream.space, stream_log.position_key(start - 1), b"")
    return with_settings(replace(table, stream=stream), LatestStreamLabel=stream.label)


def close_stream(store: Store, table: Table) -> Table:
    """End the table's stream, if it has one, and return the table without it."""
    if table.stream and (entry := stream_log.find_stream(store, table.name, table.stream.label)):
        end = max(time.time_ns(), stream_log.last_position(store, table.stream.space) + 1)
        _save(store, replace(entry, end=end))
    return replace(table, stream=None)


def trim_streams(backend: LocalBackend) -> None:
    """Remove old records and streams. It writes only if there are some, a batch at a time."""
    store = backend.store
    for entry in stream_log.stream_entries(store):
        if entry.is_gone:
            backend.atomically(partial(_drop, store, entry))
        while stream_log.overdue(store, entry.stream.space, 2):
            backend.atomically(partial(stream_log.trim, store, entry.stream.space, _TRIM_BATCH))


def _save(store: Store, entry: StreamEntry) -> None:
    store.put(STREAMS, entry.key, msgpack.encode(entry))


def _drop(store: Store, entry: StreamEntry) -> None:
    store.delete(STREAMS, entry.key)
    store.drop(entry.stream.space)
    detach(store, entry.stream.space)


def _drop_oldest(store: Store, table: str) -> None:
    """Drop a table's expired streams, which would pile up where `expire` is never called."""
    prefix = entry_key(table, "")
    for entry in stream_log.stream_entries(store, prefix, after_all(prefix)):
        if not entry.is_gone:
            return
        _drop(store, entry)
