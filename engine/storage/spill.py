"""Temporary files for data that does not fit in memory, such as a large transaction's changes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from copy import copy
from itertools import count, repeat
from threading import RLock
from typing import Any, TypeVar
from weakref import ref

import apsw

from partiql.engine.errors import StorageError
from partiql.engine.storage.location import FILE_FAILURES, reason_of
from partiql.engine.storage.locks import holding, never_close
from partiql.engine.storage.sqlite import KeysAndValues, SqliteStore

T = TypeVar("T")

_CHANGES_SCHEMA = "CREATE TABLE entries (space, key, run, value, UNIQUE (space, key, run))"
# The unary plus keeps SQLite from using the index for `run`, which would take a seek for each run.
_NEWEST_RUN = """
    AND +run = (
        SELECT max(+run) FROM entries AS other
        WHERE other.space = entries.space AND other.key = entries.key AND +other.run IN ({})
    )
"""
_FILTER_BYTES = 4 * 1024 * 1024

_run_numbers = count()
_open: set[ref[TemporaryDatabase]] = set()


class TemporaryDatabase:
    """An SQLite database without a name. No other process can open it, and SQLite deletes it when
    this object is dropped. `contents` says in an error message what the file was for."""

    def __init__(self, schema: str, contents: str) -> None:
        self._contents, self._lock, self._process = contents, RLock(), os.getpid()
        self._cursor = apsw.Connection("").cursor()
        _open.add(ref(self, _open.discard))
        self.run(lambda cursor: cursor.execute(schema).fetchall())

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` with a cursor, and then the other arguments."""
        if self._process != os.getpid():
            raise StorageError(f"A forked process cannot use the file with {self._contents}")
        try:
            return holding(self._lock, work, self._cursor, *arguments)
        except FILE_FAILURES as error:
            # SQLite takes the first of these folders that it can write to.
            folders = [*map(os.getenv, ("SQLITE_TMPDIR", "TMPDIR")), "/var/tmp", "/usr/tmp", "/tmp"]
            folder = next((each for each in folders if each and os.access(each, os.W_OK)), "TMP")
            raise StorageError(
                f"Cannot keep {self._contents} in {folder}: {reason_of(error)}"
            ).with_hint(
                "Make room there, or start again with another folder in SQLITE_TMPDIR."
            ) from error


def _after_fork_in_child() -> None:
    for database in list(_open):
        never_close(database())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork_in_child)


class SpilledChanges(SqliteStore):
    """Those changes of a transaction that it has moved to a temporary database.

    The database only grows, by numbered runs, and this object shows each key's newest value among
    some of the runs. So it never changes, and a rollback or a snapshot keeps an earlier object.
    """

    def __init__(self) -> None:
        self._run = TemporaryDatabase(_CHANGES_SCHEMA, "a large transaction's changes").run
        self._runs: tuple[int, ...] = ()
        self._key_filter = bytearray(_FILTER_BYTES)
        """A Bloom filter with one hash, which spares most new keys a lookup in the file."""

    def plus(self, space: str, changes: KeysAndValues) -> SpilledChanges:
        """Write a space's changes as a new run, and return them laid over the changes here."""
        later = copy(self)
        later._runs += (next(_run_numbers),)
        later._condition = _NEWEST_RUN.format(",".join(map(str, later._runs)))
        self._run(later._write_run, space, changes)
        return later

    def get(self, space: str, key: bytes) -> bytes | None:
        code = hash(key)
        if self._key_filter[(code >> 3) % _FILTER_BYTES] & 1 << (code & 7):
            return super().get(space, key)
        return None

    def _write_run(self, cursor: apsw.Cursor, space: str, changes: KeysAndValues) -> None:
        # Each run commits, since on a full disk SQLite may undo all that is not committed.
        if not cursor.connection.in_transaction:
            cursor.execute("BEGIN")
        for keys, values in changes:
            rows = zip(repeat(space), keys, repeat(self._runs[-1]), values)
            cursor.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
            for code in map(hash, keys):
                self._key_filter[(code >> 3) % _FILTER_BYTES] |= 1 << (code & 7)
        cursor.execute("COMMIT")
