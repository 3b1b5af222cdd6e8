"""The SQL that reads and writes the entries of a store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import apsw
from apsw import Cursor

from partiql.engine.storage.location import OpenLocation
from partiql.engine.storage.store import (
    BATCH_ENTRIES,
    FORMAT_SPACE,
    EntryBatch,
    Store,
    entry_batches,
    format_version,
)

APPLICATION_ID = int.from_bytes(b"PtQL")
FORMAT_VERSION = 2
"""The newest version that can be read. A file has the oldest version that can hold its contents."""

LOG_BYTES = 8 * 1024 * 1024
"""SQLite starts the log again at about half of this, unless readers are in its way."""

# SQLite's own temporary files would hold one statement's undo log, and could fill another disk.
PRAGMAS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -16384;
    PRAGMA journal_size_limit = {LOG_BYTES};
    PRAGMA temp_store = MEMORY;
    PRAGMA trusted_schema = OFF;
"""

# With a rowid, a search compares keys only; WITHOUT ROWID would load each large value on its way.
SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = 1;
    CREATE TABLE entries (
        space TEXT NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (space, key)
    ) STRICT;
"""


def prepare_file(
    connection: apsw.Connection, location: OpenLocation, wait: Callable[[], bool]
) -> None:
    """Give an empty file the layout, and refuse any other that lacks it before changing it."""
    connection.set_busy_handler(lambda tries: wait())
    while True:
        try:
            connection.execute(PRAGMAS).fetchall()
            _prepare(connection, location)
            break
        except apsw.BusyError:
            # SQLite does not wait for a change of journal mode, when first opens race.
            if connection.in_transaction or not wait():
                raise
    connection.set_busy_handler(None)  # Later, the pool waits by itself, without a lock.


def _prepare(connection: apsw.Connection, location: OpenLocation) -> None:
    writable = not location.why_read_only
    if writable and not connection.pragma("page_count"):
        connection.execute("BEGIN IMMEDIATE")
        # Another process may have won the race. SQLite also takes a file of one byte for empty.
        is_empty = not os.path.getsize(location.path)
        connection.execute(f"{SCHEMA} COMMIT" if is_empty else "ROLLBACK")
    connection.execute("BEGIN")
    _check(connection, location)
    connection.execute("COMMIT")
    if writable and connection.pragma("journal_mode", "wal") != "wal":
        raise location.refusal("its file system cannot hold a write-ahead log")
    connection.pragma("schema_version")  # The first read with a log marks the file as in use.


def _check(connection: apsw.Connection, location: OpenLocation) -> None:
    if connection.pragma("application_id") != APPLICATION_ID:
        if connection.pragma("page_count"):
            raise location.refusal("it is another program's SQLite file, not a partiql database")
        raise location.refusal("it is not a partiql database")
    version = connection.pragma("user_version")
    if not 1 <= version <= FORMAT_VERSION:
        raise location.refusal(
            f"it has format version {version}, and this partiql reads 1 to {FORMAT_VERSION}"
            + (". Upgrade partiql" if version > FORMAT_VERSION else "")
        )
    # SQLite does not notice a file that is cut within its last page. While there is a log, such a
    # page may be half way through a checkpoint, and is no fault.
    if not location.log_size() and os.path.getsize(location.path) % connection.pragma("page_size"):
        raise apsw.CorruptError


KeysAndValues = Iterable[tuple[list[bytes], list[bytes]]]

BATCH_BYTES = 1024 * 1024
"""A range ends with the entry that brings its values to this size."""
_PUT_ROWS = 256

_GET = "SELECT value FROM entries WHERE space = ? AND key = ?"
_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_FROM_KEY = "FROM entries WHERE space = ? AND key >= ? ORDER BY key"
_NEXT_BATCH = f"SELECT key {_FROM_KEY} LIMIT 1 OFFSET {BATCH_ENTRIES}"
_SMALL_VALUES = f"SELECT iif(length(value) <= 2048, value, NULL) {_FROM_KEY} LIMIT {BATCH_ENTRIES}"
# Counting reads every page of a space, so it stops at a number that takes some milliseconds.
_COUNT = "SELECT count(*) FROM (SELECT 1 FROM entries WHERE space = ? LIMIT 200000)"
# One seek for each space, where DISTINCT might read every key.
_SPACES = """
    WITH RECURSIVE found(name) AS (
        SELECT min(space) FROM entries
        UNION ALL
        SELECT (SELECT min(space) FROM entries WHERE space > name) FROM found WHERE name NOT NULL
    )
    SELECT name FROM found WHERE name NOT NULL
"""


class SqliteStore(Store):
    """Reads the `entries` table."""

    _run: Callable[..., Any]
    """Calls a function with a cursor and then its other arguments, as `Lease.run` does."""
    _condition = ""
    """More SQL for the WHERE of a get or a range."""

    def get(self, space: str, key: bytes) -> bytes | None:
        value: bytes | None = self._run(_query, _GET + self._condition, (space, key))
        return value

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        statement = (
            "SELECT key, value FROM entries WHERE space = ? AND key >= ?"
            f"{'' if high is None else ' AND key < ?'}{self._condition}"
            f" ORDER BY key{' DESC' if reverse else ''}"
        )
        bounds = (space, low) if high is None else (space, low, high)
        batch: EntryBatch = self._run(_fetch_batch, statement, bounds, limit)
        return batch

    def values(self, space: str) -> Iterator[list[bytes]]:
        low = b""
        while low is not None:
            if high := self._run(_query, _NEXT_BATCH, (space, low)):
                self.pin()
            values = self._run(_query, _SMALL_VALUES, (space, low))
            if isinstance(values, list) and all(values):
                yield values
            else:  # Large values come in smaller batches.
                yield from (values for _, values in entry_batches(self, space, low, high))
            low = high

    def spaces(self) -> list[str]:
        names = self._run(_query, _SPACES)
        return [names] if isinstance(names, str) else names or []

    def rough_count(self, space: str) -> int:
        return int(self._run(_query, _COUNT, (space,)))


def _query(cursor: Cursor, statement: str, values: tuple[Any, ...] = ()) -> Any:
    """No rows as None, one value as itself, several as a list."""
    return cursor.execute(statement, values).get


def _fetch_batch(cursor: Cursor, statement: str, bounds: tuple[Any, ...], limit: int) -> EntryBatch:
    keys: list[bytes] = []
    values: list[bytes] = []
    room = BATCH_BYTES
    for key, value in cursor.execute(statement, bounds):
        if room <= 0 or not limit:
            cursor.execute("")  # An unfinished statement would keep later reads on this state.
            return keys, values, True
        keys.append(key)
        values.append(value)
        room -= len(value)
        limit -= 1
    return keys, values, False


class SqliteWriter(SqliteStore):
    """Also writes, through a cursor whose transaction the caller begins and commits."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def _run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return work(self._cursor, *arguments)

    def put(self, space: str, key: bytes, value: bytes) -> None:
        self._cursor.execute(_PUT, (space, key, value))

    def delete(self, space: str, key: bytes) -> None:
        self._cursor.execute(_DELETE, (space, key))

    def drop(self, space: str) -> None:
        self._cursor.execute("DELETE FROM entries WHERE space = ?", (space,))

    def write(self, space: str, changes: KeysAndValues) -> None:
        """Put many entries. A value that is not bytes deletes its key."""
        for keys, values in changes:
            if str in map(type, values):
                pairs = list(zip(keys, values, strict=True))
                gone = [(space, key) for key, value in pairs if type(value) is not bytes]
                self._cursor.executemany(_DELETE, gone)
                keys = [key for key, value in pairs if type(value) is bytes]
                values = [value for value in values if type(value) is bytes]
            # A statement for many rows costs less than half of one for each.
            for start in range(0, len(keys), _PUT_ROWS):
                some = keys[start : start + _PUT_ROWS]
                arguments = (space, *some, *values[start : start + _PUT_ROWS])
                self._cursor.execute(_put_statement(len(some)), arguments)
        if space == FORMAT_SPACE:
            self._cursor.connection.pragma("user_version", format_version(self))


@lru_cache(maxsize=32)
def _put_statement(count: int) -> str:
    rows = ", ".join(f"(?1, ?{n}, ?{n + count})" for n in range(2, count + 2))
    return f"INSERT INTO entries VALUES {rows} ON CONFLICT DO UPDATE SET value = excluded.value"


_PUT = _put_statement(1)
