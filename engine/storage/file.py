"""The store on file: SQLite as an ordered B-tree with a write-ahead log.

A snapshot is an SQLite read transaction. A transaction of ours takes the right to write at once,
but keeps its changes in an overlay until it commits, and then writes them in key order. So it can
give snapshots of itself, which SQLite's savepoints cannot, and nests as cheaply as one in memory.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import repeat
from typing import Any

import apsw
from msgspec import Struct

from partiql.engine.errors import StorageError
from partiql.engine.storage.connections import DatabaseFile, Lease
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.layout import LOG_BYTES, mark_version, put_rows
from partiql.engine.storage.location import Location
from partiql.engine.storage.locks import COMMIT_BYTES
from partiql.engine.storage.memory import WritableTrees
from partiql.engine.storage.overlay import DELETED, Overlay
from partiql.engine.storage.rows import Rows, SpillFile
from partiql.engine.storage.store import FORMAT_SPACE, Batch, Head, Store, WritableStore, batches
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT, Transactions
from partiql.engine.storage.tree import ENTRY_OVERHEAD

SPILL_BYTES = 32 * 1024 * 1024
"""A transaction moves its changes to a temporary file each time they take this much memory."""
_FEW_READS = 32
_MANY_CONNECTIONS = 16
# How long a writer waits for readers to leave a log of LOG_BYTES, and one of any size.
_LOG_PATIENCE, _MOST_LOG_PATIENCE = 0.1, 2.0

_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_DROP = "DELETE FROM entries WHERE space = ?"


class _Snapshot(Rows):
    """Most end within one call. One that leaves a range unfinished may not, so it is pinned."""

    _source: Lease
    _version: Hashable = None
    _is_pinned = False

    def __init__(self, file: DatabaseFile) -> None:
        self._source = file.lease_snapshot()

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        batch = Rows.range(self, space, low, high, reverse, limit)
        if batch[2] and not self._is_pinned:
            self.pin()
        return batch

    def snapshot(self) -> Store:
        """It has a lease of its own, and so outlasts this one."""
        twin, lease = copy(self), self._source
        twin._source = lease.run(lambda _: Lease(lease.file, lease.connection))
        return twin

    def version(self, space: str) -> Hashable | None:
        # The header from before the snapshot began names it only if no commit came in between.
        locks, header = self._source.file.locks, self._source.connection.state[:COMMIT_BYTES]
        if not self._version and header and header == locks.read(COMMIT_BYTES):
            self._version = locks.epoch, header
        return self._version

    def pin(self) -> bool:
        file, connection = self._source.file, self._source.connection
        if not self._is_pinned:
            self.version("")  # It may be too late to learn this once the application has run.
            self._is_pinned = self._source.run(
                lambda _: file.locks.pin(id(connection), connection.state)
            )
        return len(file.connections) <= _MANY_CONNECTIONS or len(connection.leases) > 1

    def close(self) -> None:
        self._source.release()


class _Committed(Rows):
    """The file's latest state. Each read may see a later one."""

    _source: DatabaseFile

    def snapshot(self) -> Store:
        return _Snapshot(self._source)

    def close(self) -> None:
        self._source.close()


class _Base(Rows):
    """The state beneath a transaction, which cannot change while that is open.

    A load asks for each key before it puts it. Most loads fill an empty table or add to the end of
    one, so a key past a space's last is answered without SQLite.
    """

    spill: SpillFile | None = None
    _reads = 0

    def __init__(self, lease: Lease) -> None:
        self._source = self.lease = lease
        self._ends: dict[str, bytes] = {}

    def get(self, space: str, key: bytes) -> bytes | None:
        if space in self._ends:
            if key >= self._ends[space]:
                return None
        elif self._reads > _FEW_READS:
            keys, _, _ = self.range(space, b"", None, True, 1)
            self._ends[space] = just_after(keys[0]) if keys else b""
        self._reads += 1
        return Rows.get(self, space, key)

    def snapshot(self) -> Store:
        # Nobody else can commit while this transaction is open, so a new reader sees its base.
        base = _Snapshot(self.lease.file)
        self.lease.run(bool)  # It raises if the transaction has ended meanwhile.
        return base

    def version(self, space: str) -> Hashable | None:
        with self.snapshot() as state:
            return state.version(space)


class _Draft(Overlay):
    base: _Base
    recent: WritableTrees
    _room = 0

    def claim(self) -> bool:
        self._room = SPILL_BYTES
        return self.base.lease.run(_begin_write, self.base.lease)

    def branch(self) -> _Draft:
        self.base.lease.run(bool)  # It raises in a forked child.
        recent = WritableTrees(self.recent.share())
        branch = _Draft(self.base, recent, self.spilled.copy(), self.dropped, self.gaps)
        branch._room = self._room
        return branch

    def snapshot(self) -> Store:
        base, recent = self.base.snapshot(), self.recent.snapshot()
        return Overlay(base, recent, self.spilled.copy(), self.dropped, self.gaps)

    def put(self, space: str, key: bytes, value: Any) -> None:
        recent, self.gaps = self.recent, self.gaps.copy()
        recent.put(space, key, value)
        if space in self.gaps and value is not DELETED:
            self.split_gap(space, key)
        # Adding up the trees is too slow for every write, so it waits until they could be full.
        self._room -= len(key) + len(value) + ENTRY_OVERHEAD
        if self._room < 0:
            self._room = SPILL_BYTES - sum(map(recent.memory_used, recent.spaces()))
            if self._room < SPILL_BYTES // 8:
                self._spill()

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, DELETED)

    def drop(self, space: str) -> None:
        self.recent.drop(space)
        self.spilled.pop(space, None)
        self.dropped |= {space}
        self.gaps = {}

    def commit(self) -> None:
        if self.dropped or self.spilled or self.recent.spaces():
            self.base.lease.run(self._write)
            _check_log(self.base.lease)

    def discard(self) -> None:
        self.base.lease.release()

    def _spill(self) -> None:
        spill = self.base.spill = self.base.spill or SpillFile(self.base.lease.file)
        for space in self.recent.spaces():
            self.spilled[space] = spill.add(self.recent, space, self.spilled.get(space))
            self.recent.drop(space)
        self._room = SPILL_BYTES

    def _write(self, cursor: apsw.Cursor) -> None:
        spaces = self.recent.spaces()
        for space in self.dropped:
            cursor.execute(_DROP, (space,))
        for space, spilled in self.spilled.items():
            for keys, values in batches(spilled, space):
                _write_changes(cursor, space, keys, values)
        for space in spaces:
            for keys, values in self.recent.batches(space):
                _write_changes(cursor, space, keys, values)
        if FORMAT_SPACE in spaces or FORMAT_SPACE in self.spilled:
            mark_version(cursor.connection, self.base)
        cursor.execute("COMMIT")


class _Held(Struct):
    """A connection that the caller is already inside."""

    cursor: apsw.Cursor

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return work(self.cursor, *arguments)


class _Direct(Rows):
    """Reads and writes through a cursor, inside one call on its connection.

    A fork or a close waits for that call, so neither meets the uncommitted rows.
    """

    def __init__(self, cursor: apsw.Cursor) -> None:
        self._source, self._cursor = _Held(cursor), cursor

    def put(self, space: str, key: bytes, value: bytes) -> None:
        put_rows(self._cursor, space, [key], [value])

    def delete(self, space: str, key: bytes) -> None:
        self._cursor.execute(_DELETE, (space, key))


def _write_alone(file: DatabaseFile, work: Callable[[Store], Any]) -> list[Any]:
    """One write goes straight to SQLite, in half the time that an overlay takes."""

    def write(cursor: apsw.Cursor) -> list[Any]:
        if not _begin_write(cursor, lease):
            return []
        result = work(_Direct(cursor))
        cursor.execute("COMMIT")
        return [result]

    lease = _writable(file).lease()
    try:
        try:
            if done := lease.run(write):
                _check_log(lease)
        finally:
            lease.release()
    except BaseException:
        lease.release()  # Ctrl-C may have cut the first release short.
        raise
    return done


def _begin_write(cursor: apsw.Cursor, lease: Lease) -> bool:
    file = lease.file
    file.check_identity()
    lease.connection.is_writer = True
    try:
        # A deferred transaction would fail at its first write if another had written meanwhile.
        return file.locks.lock_writer(True) and bool(cursor.execute("BEGIN IMMEDIATE"))
    except apsw.BusyError:
        return False


def _write_changes(cursor: apsw.Cursor, space: str, keys: list[bytes], values: list[bytes]) -> None:
    if str in map(type, values):
        changed = dict(zip(keys, values, strict=True))
        gone = [key for key in keys if isinstance(changed[key], str)]
        cursor.executemany(_DELETE, zip(repeat(space), gone))
        keys = [key for key in keys if isinstance(changed[key], bytes)]
        values = [changed[key] for key in keys]
    put_rows(cursor, space, keys, values)


def _check_log(lease: Lease) -> None:
    """After a commit, see that its log is still there, and keep that short.

    SQLite starts its log again only at a moment when no reader is in it, which busy readers
    never leave. So a writer keeps its turn, and waits a little for them, each time that the log
    has doubled. An open result that nobody reads then costs it only a few such waits.
    """
    file = lease.file
    before, file.log_size = file.log_size, file.check_log()
    if file.log_size > LOG_BYTES and _doublings(file.log_size) > _doublings(before):
        patience = min(_LOG_PATIENCE * file.log_size / LOG_BYTES, _MOST_LOG_PATIENCE, file.timeout)
        deadline = time.monotonic() + patience
        with suppress(StorageError):  # The commit stands, whatever becomes of this.
            while not lease.run(_restart_log) and file.wait(deadline):
                pass


def _doublings(log_size: int) -> int:
    return (max(log_size - 1, 0) // LOG_BYTES).bit_length()


def _restart_log(cursor: apsw.Cursor) -> bool:
    is_busy, _, _ = cursor.execute("PRAGMA wal_checkpoint(RESTART)").get
    return not is_busy


def _writable(file: DatabaseFile) -> DatabaseFile:
    if file.why_read_only:
        raise file.location.read_only(file.why_read_only)
    return file


def _start_writing(file: DatabaseFile) -> _Draft:
    return _Draft(_Base(_writable(file).lease()), WritableTrees({}), {}, frozenset(), {})


class FileStore(WritableStore):
    def __init__(
        self, path: str, read_only: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            file = DatabaseFile(path, read_only, timeout)
        except OSError as error:
            raise Location(path).failure(error) from error
        transactions = Transactions(
            partial(_start_writing, file), True, timeout, path, partial(_write_alone, file)
        )
        super().__init__(Head(_Committed(file)), transactions)
        file.lease().release()  # A file that cannot be used is refused now.
        if not file.why_read_only:
            transactions.turns = file.locks
