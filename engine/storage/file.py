"""The store on file: SQLite as an ordered B-tree with a write-ahead log.

A snapshot is an SQLite read transaction. A transaction of ours takes the right to write at once,
but keeps its changes in an overlay until it commits, and then writes them in key order. So it can
give snapshots of itself, which SQLite's savepoints cannot, and nests as cheaply as one in memory.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import apsw

from partiql.engine.storage.connections import DatabaseFile, Lease
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.layout import LOG_BYTES, mark_version, put_rows
from partiql.engine.storage.location import FAILURES, Location, OpenLocation
from partiql.engine.storage.locks import COMMIT_BYTES
from partiql.engine.storage.memory import WritableTrees
from partiql.engine.storage.overlay import DELETED, Overlay
from partiql.engine.storage.rows import Rows, SpillFile
from partiql.engine.storage.store import FORMAT_SPACE, Batch, Head, Store, WritableStore, batches
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT, Transactions
from partiql.engine.storage.tree import ENTRY_OVERHEAD

T = TypeVar("T")

SPILL_BYTES = 32 * 1024 * 1024
"""A transaction moves its changes to a temporary file each time they take this much memory."""
_FEW_READS = 32
_MANY_CONNECTIONS = 16
# How long a writer waits for readers to leave a log of LOG_BYTES, and one of any size.
_LOG_PATIENCE, _MOST_LOG_PATIENCE = 0.25, 1.5

_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_DROP = "DELETE FROM entries WHERE space = ?"


class _Snapshot(Rows):
    """Most end within one call. One that leaves a range unfinished may not, so it is pinned."""

    _version: Hashable = None
    _is_pinned = False

    def __init__(self, lease: Lease) -> None:
        self._lease, self._run = lease, lease.run

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        batch = Rows.range(self, space, low, high, reverse, limit)
        if batch[2] and not self._is_pinned:
            self.pin()
        return batch

    def snapshot(self) -> Store:
        """It has a lease of its own, and so outlasts this one."""
        twin = _Snapshot(self._run(lambda _: Lease(self._lease.file, self._lease.connection)))
        twin._version, twin._is_pinned = self._version, self._is_pinned
        return twin

    def version(self, space: str) -> Hashable | None:
        # The header from before the snapshot began names it only if no commit has come since.
        locks, header = self._lease.file.locks, self._lease.connection.state[:COMMIT_BYTES]
        if not self._version and self._lease.ref and header and header == locks.read(COMMIT_BYTES):
            self._version = locks.epoch, header
        return self._version

    def pin(self) -> bool:
        file, connection = self._lease.file, self._lease.connection
        if not self._is_pinned:
            self.version("")  # It may be too late to learn this once the application has run.
            self._is_pinned = self._run(file.locks.pin, connection.state)
        return len(file.connections) <= _MANY_CONNECTIONS or len(connection.leases) > 1

    def close(self) -> None:
        self._lease.release()


class _Committed(Rows):
    """The file's latest state. Each read may see a later one."""

    def __init__(self, file: DatabaseFile) -> None:
        self._file, self._run = file, file.run

    def snapshot(self) -> Store:
        return _Snapshot(self._file.lease_snapshot())

    def close(self) -> None:
        self._file.close()


class _Base(Rows):
    """The state beneath a transaction, which cannot change while that is open.

    A load asks for each key before it puts it. Most loads fill an empty table or add to the end of
    one, so a key past a space's last is answered without SQLite.
    """

    spill: SpillFile | None = None
    _reads = 0

    def __init__(self, lease: Lease) -> None:
        self.lease, self._run = lease, lease.run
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
        base = _Snapshot(self.lease.file.lease_snapshot())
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
        return self.base.lease.run(_begin, self.base.lease.file)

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
        _commit(cursor, self.base.lease.file)


class _Direct(Rows):
    """Reads and writes through a cursor, inside one call on its connection.

    A fork or a close waits for that call, so neither meets the uncommitted rows.
    """

    def __init__(self, cursor: apsw.Cursor) -> None:
        self._cursor, self._run = cursor, lambda work, *arguments: work(cursor, *arguments)

    def put(self, space: str, key: bytes, value: bytes) -> None:
        put_rows(self._cursor, space, [key], [value])

    def delete(self, space: str, key: bytes) -> None:
        self._cursor.execute(_DELETE, (space, key))


def _write_alone(cursor: apsw.Cursor, file: DatabaseFile, work: Callable[[Store], T]) -> list[T]:
    """One write goes straight to SQLite, since an overlay would make it a third slower."""
    try:
        try:
            if not _begin(cursor, file):
                return []
            result = work(_Direct(cursor))
            _commit(cursor, file)
        finally:
            file.locks.end_transaction(cursor)
    except BaseException:
        file.locks.end_transaction(cursor)  # Ctrl-C may have cut the first short.
        raise
    return [result]


def _begin(cursor: apsw.Cursor, file: DatabaseFile) -> bool:
    if reason := file.location.why_read_only:
        raise file.location.read_only(reason)
    file.location.check_file()
    return file.locks.begin_writing(cursor)


def _write_changes(cursor: apsw.Cursor, space: str, keys: list[bytes], values: list[bytes]) -> None:
    if str in map(type, values):
        changed = dict(zip(keys, values, strict=True))
        gone = [key for key in keys if isinstance(changed[key], str)]
        cursor.executemany(_DELETE, zip(repeat(space), gone))
        keys = [key for key in keys if isinstance(changed[key], bytes)]
        values = [changed[key] for key in keys]
    put_rows(cursor, space, keys, values)


def _commit(cursor: apsw.Cursor, file: DatabaseFile) -> None:
    """SQLite starts its log again only at a moment when no reader is in it, which busy readers
    never leave. So each time that the log has doubled, a writer keeps its turn and waits a little
    for them. An open result that nobody reads then costs it only a few such waits."""
    cursor.execute("COMMIT")
    before = file.location.last_log_size
    size = file.location.last_log_size = file.location.check_log()
    if size > LOG_BYTES and _doublings(size) > _doublings(before) and not file.is_read_by_caller():
        patience = min(_LOG_PATIENCE * size / LOG_BYTES, _MOST_LOG_PATIENCE, file.timeout)
        deadline = time.monotonic() + patience
        with suppress(*FAILURES):  # The commit stands, whatever becomes of this.
            while cursor.execute("PRAGMA wal_checkpoint(RESTART)").get[0] and file.wait(deadline):
                pass


def _doublings(log_size: int) -> int:
    return (max(log_size - 1, 0) // LOG_BYTES).bit_length()


class FileStore(WritableStore):
    def __init__(
        self, path: str, read_only: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            file = DatabaseFile(OpenLocation(path, read_only), timeout)
        except OSError as error:
            raise Location(path).failure(error) from error
        transactions = Transactions(
            lambda: _Draft(_Base(file.lease()), WritableTrees({}), {}, frozenset(), {}),
            timeout=timeout,
            name=path,
            write_alone=partial(file.run, _write_alone, file),
        )
        super().__init__(Head(_Committed(file)), transactions)
        file.lease().release()  # A file that cannot be used is refused now.
        if not file.location.why_read_only:
            transactions.turns = file.locks
