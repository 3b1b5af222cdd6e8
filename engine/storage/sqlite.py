"""The SQL that reads and writes the entries of a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from apsw import Cursor

from partiql.engine.storage.store import BATCH, FORMAT_SPACE, Batch, Store, batches, format_version

Batches = Iterable[tuple[list[bytes], list[bytes]]]

BATCH_BYTES = 1024 * 1024
"""A range ends with the entry that brings its values to this size."""
_PUT_ROWS = 256

_GET = "SELECT value FROM entries WHERE space = ? AND key = ?"
_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_FROM_KEY = "FROM entries WHERE space = ? AND key >= ? ORDER BY key"
_NEXT_BATCH = f"SELECT key {_FROM_KEY} LIMIT 1 OFFSET {BATCH}"
_SMALL_VALUES = f"SELECT iif(length(value) <= 2048, value, NULL) {_FROM_KEY} LIMIT {BATCH}"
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

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        statement = (
            "SELECT key, value FROM entries WHERE space = ? AND key >= ?"
            f"{'' if high is None else ' AND key < ?'}{self._condition}"
            f" ORDER BY key{' DESC' if reverse else ''}"
        )
        bounds = (space, low) if high is None else (space, low, high)
        batch: Batch = self._run(_fetch_batch, statement, bounds, limit)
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
                yield from (values for _, values in batches(self, space, low, high))
            low = high

    def spaces(self) -> list[str]:
        names = self._run(_query, _SPACES)
        return [names] if isinstance(names, str) else names or []

    def rough_count(self, space: str) -> int:
        return int(self._run(_query, _COUNT, (space,)))


def _query(cursor: Cursor, statement: str, values: tuple[Any, ...] = ()) -> Any:
    """No rows as None, one value as itself, several as a list."""
    return cursor.execute(statement, values).get


def _fetch_batch(cursor: Cursor, statement: str, bounds: tuple[Any, ...], limit: int) -> Batch:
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

    def write(self, space: str, changes: Batches) -> None:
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
