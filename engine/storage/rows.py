"""Reading entries from SQLite: a database file's own, and those that a transaction has spilled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import apsw

from partiql.engine.storage.connections import DatabaseFile
from partiql.engine.storage.overlay import BATCH_BYTES
from partiql.engine.storage.store import BATCH, Batch, Store, batches

_GET = "SELECT value FROM entries WHERE space = ? AND key = ?"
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

_SPILL_SCHEMA = "CREATE TABLE entries (space, key, run, value, UNIQUE (space, key, run))"
_SPILL = "INSERT INTO entries VALUES (?, ?, ?, ?)"
# A plus keeps SQLite from seeking once for every run.
_NEWEST_RUN = """
    AND +run = (
        SELECT max(+run) FROM entries AS other
        WHERE other.space = entries.space AND other.key = entries.key AND +other.run IN ({})
    )
"""
_FILTER_BYTES = 4 * 1024 * 1024


class Rows(Store):
    """The `entries` table, read through a lease or through any connection of the file."""

    _run: Callable[..., Any]
    """Calls a function with a cursor, and then the other arguments."""
    _condition = ""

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

    def rough_count(self, space: str) -> int:
        count: int = self._run(_query, _COUNT, (space,))
        return count

    def spaces(self) -> list[str]:
        names = self._run(_query, _SPACES)
        return [names] if isinstance(names, str) else names or []

    def snapshot(self) -> Store:
        return self  # Right for rows that never change, such as a spilled run.


def _query(cursor: apsw.Cursor, statement: str, values: tuple[Any, ...] = ()) -> Any:
    """No rows as None, one value as itself, several as a list."""
    return cursor.execute(statement, values).get


def _fetch_batch(cursor: apsw.Cursor, statement: str, bounds: tuple[Any, ...], limit: int) -> Batch:
    cells: Any = chain.from_iterable(cursor.execute(statement, bounds))
    found: list[bytes] = []
    room, step = BATCH_BYTES, 1
    # Rows are measured a few at a time, since a loop over single rows costs a third more.
    while room > 0 and (wanted := 2 * min(step, limit - len(found) // 2)):
        found += (taken := list(islice(cells, wanted)))
        if len(taken) < wanted:
            return found[::2], found[1::2], False
        size = sum(map(len, taken))
        room -= size
        step = min(64, 1 + room * wanted // (2 * size + 1))
    more = next(cells, None) is not None
    cursor.execute("")  # An unfinished statement would keep later reads stale.
    return found[::2], found[1::2], more


class SpillFile:
    """A private temporary file for the changes of a transaction that is too large for memory.

    It only grows, by numbered runs. So a rollback or a snapshot is just a list of runs to see.
    """

    def __init__(self, file: DatabaseFile) -> None:
        self.lease = file.lease_temporary(_SPILL_SCHEMA)
        self.key_filter = bytearray(_FILTER_BYTES)
        """A Bloom filter with one hash, which spares most new keys a lookup here."""
        self._runs = 0

    def add(self, changes: Store, space: str, earlier: Store | None) -> Store:
        """Write a space's changes as a run, and return them laid over the `earlier` runs."""
        run = self._runs = self._runs + 1
        self.lease.run(self._write, changes, space, run)
        return _Runs(self, (*earlier.runs, run) if isinstance(earlier, _Runs) else (run,))

    def _write(self, cursor: apsw.Cursor, changes: Store, space: str, run: int) -> None:
        # Each run commits, since on a full disk SQLite may undo all that is not committed.
        if not cursor.connection.in_transaction:
            cursor.execute("BEGIN")
        for keys, values in batches(changes, space):
            cursor.executemany(_SPILL, zip(repeat(space), keys, repeat(run), values))
            for code in map(hash, keys):
                self.key_filter[(code >> 3) % _FILTER_BYTES] |= 1 << (code & 7)
        cursor.execute("COMMIT")


class _Runs(Rows):
    def __init__(self, file: SpillFile, runs: tuple[int, ...]) -> None:
        self._run = file.lease.run
        self._condition = _NEWEST_RUN.format(",".join(map(str, runs)))
        self.runs = runs
        self._key_filter = file.key_filter

    def get(self, space: str, key: bytes) -> bytes | None:
        code = hash(key)
        if self._key_filter[(code >> 3) % _FILTER_BYTES] & 1 << (code & 7):
            return super().get(space, key)
        return None
