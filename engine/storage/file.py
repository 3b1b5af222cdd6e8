"""The store on file: SQLite as an ordered B-tree with a write-ahead log.

A snapshot is an SQLite read transaction. A transaction of ours takes the right to write at once,
but keeps its changes in an overlay until it commits, and then writes them in key order. So it can
give snapshots of itself, which SQLite's savepoints cannot, and nests as cheaply as one in memory.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from apsw import Cursor

from partiql.engine.storage.connections import ConnectionPool, Lease
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.location import FILE_FAILURES, Location, OpenLocation
from partiql.engine.storage.locks import COMMIT_BYTES
from partiql.engine.storage.memory import MemoryDraft, Trees
from partiql.engine.storage.overlay import DELETED, Overlay
from partiql.engine.storage.spill import SpilledChanges
from partiql.engine.storage.sqlite import LOG_BYTES, SqliteStore, SqliteWriter
from partiql.engine.storage.store import EntryBatch, Store, WritableStore, entry_batches, last_key
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT, Transactions, TurnTakenError
from partiql.engine.storage.tree import ENTRY_OVERHEAD

T = TypeVar("T")

SPILL_BYTES = 32 * 1024 * 1024
"""A transaction moves its changes to a temporary file each time they take this much memory."""
_FEW_READS = 32
_MANY_CONNECTIONS = 16
# How long a writer waits for readers to leave a log of LOG_BYTES, and one of any size.
_LOG_PATIENCE, _MOST_LOG_PATIENCE = 0.25, 1.5
_NO_CHANGES = Trees({})


class FileStore(WritableStore):
    def __init__(
        self, path: str, read_only: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            pool = ConnectionPool(OpenLocation(path, read_only), timeout)
        except OSError as error:
            raise Location(path).failure(error) from error
        transactions = Transactions(
            lambda: _FileDraft(_Base(pool.lease()), MemoryDraft(_NO_CHANGES), {}, frozenset(), {}),
            timeout=timeout,
            name=path,
            write_directly=partial(pool.run, _write_directly, pool),
        )
        super().__init__(_Committed(pool), transactions)
        pool.lease().release()  # A file that cannot be used is refused now.
        self.is_read_only = bool(pool.location.why_read_only)
        if not self.is_read_only:
            transactions.turns = pool.locks


class _Committed(SqliteStore):
    """The file's latest state. Each read may see a later one."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool, self._run = pool, pool.run

    def snapshot(self) -> Store:
        return _Snapshot(self._pool.lease_snapshot())

    def close(self) -> None:
        self._pool.close()


class _Snapshot(SqliteStore):
    """A read transaction. Most end within one call of the API, and so need not be pinned. One that
    leaves a range unfinished may be read on later, so it pins itself."""

    def __init__(self, lease: Lease, version: Hashable = None, is_pinned: bool = False) -> None:
        self._lease, self._run = lease, lease.run
        self._version, self._is_pinned = version, is_pinned

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        batch = SqliteStore.range(self, space, low, high, reverse, limit)
        if batch[2] and not self._is_pinned:
            self.pin()
        return batch

    def snapshot(self) -> Store:
        """The new snapshot has a lease of its own, and so outlasts this one."""
        lease = self._run(lambda _: Lease(self._lease.pool, self._lease.connection))
        return _Snapshot(lease, self._version, self._is_pinned)

    def version(self, space: str) -> Hashable | None:
        # The -shm header from just before the snapshot began names it, unless a commit came between
        # the two. None did if the header is still the same.
        locks, header = self._lease.pool.locks, self._lease.connection.state[:COMMIT_BYTES]
        if not self._version and self._lease.ref and header and header == locks.read(COMMIT_BYTES):
            self._version = locks.epoch, header
        return self._version

    def pin(self) -> bool:
        pool, connection = self._lease.pool, self._lease.connection
        if not self._is_pinned:
            self.version("")  # After the next commit, it is too late to learn the version.
            self._is_pinned = self._run(pool.locks.pin, connection.state)
        return len(pool.connections) <= _MANY_CONNECTIONS or len(connection.leases) > 1

    def close(self) -> None:
        self._lease.release()


class _Base(SqliteStore):
    """The state beneath a transaction, which cannot change while that is open.

    A load asks for each key before it puts it. Most loads fill an empty table or add to the end of
    one, so a key past a space's last is answered without SQLite.
    """

    _reads = 0

    def __init__(self, lease: Lease) -> None:
        self.lease, self._run = lease, lease.run
        self._ends: dict[str, bytes] = {}

    def get(self, space: str, key: bytes) -> bytes | None:
        if space in self._ends:
            if key >= self._ends[space]:
                return None
        elif self._reads > _FEW_READS:
            self._ends[space] = b"" if (last := last_key(self, space)) is None else just_after(last)
        self._reads += 1
        return SqliteStore.get(self, space, key)

    def snapshot(self) -> Store:
        # Nobody else can commit while this transaction is open, so a new reader sees its base.
        base = _Snapshot(self.lease.pool.lease_snapshot())
        self.lease.check()
        return base

    def version(self, space: str) -> Hashable | None:
        with self.snapshot() as state:
            return state.version(space)

    @cached_property
    def spill_file(self) -> SpilledChanges:
        return SpilledChanges()


class _FileDraft(Overlay):
    base: _Base
    recent: MemoryDraft
    _room = 0
    """How many more bytes may be put before `recent` could be full."""

    def claim(self) -> bool:
        self._room = SPILL_BYTES
        return self.base.lease.run(_begin, self.base.lease.pool)

    def branch(self) -> _FileDraft:
        self.base.lease.check()
        recent = self.recent.branch()
        branch = _FileDraft(self.base, recent, self.spilled.copy(), self.dropped, self.gaps)
        branch._room = self._room
        return branch

    def commit(self) -> None:
        if self.dropped or self.spilled or self.recent.spaces():
            self.base.lease.run(self._write)

    def discard(self) -> None:
        self.base.lease.release()

    def put(self, space: str, key: bytes, value: Any) -> None:
        recent, self.gaps = self.recent, self.gaps.copy()
        recent.put(space, key, value)
        if space in self.gaps and value is not DELETED:
            self._split_gap(space, key)
        self._room -= len(key) + len(value) + ENTRY_OVERHEAD
        if self._room < 0:
            # A put that replaced an entry took no room, so only the trees know what is left.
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

    def _spill(self) -> None:
        for space in self.recent.spaces():
            earlier = self.spilled.get(space) or self.base.spill_file
            self.spilled[space] = earlier.plus(space, self.recent.batches(space))
            self.recent.drop(space)
        self._room = SPILL_BYTES

    def _write(self, cursor: Cursor) -> None:
        file = SqliteWriter(cursor)
        for space in self.dropped:
            file.drop(space)
        for space, spilled in self.spilled.items():
            file.write(space, entry_batches(spilled, space))
        for space in self.recent.spaces():
            file.write(space, self.recent.batches(space))
        _commit(cursor, self.base.lease.pool)


def _write_directly(cursor: Cursor, pool: ConnectionPool, work: Callable[[Store], T]) -> T:
    """One write goes straight to SQLite, since an overlay would make it a third slower.

    All of this is one call on the connection. A fork or a close waits for that call to end, and so
    never meets the uncommitted rows.
    """
    try:
        try:
            if not _begin(cursor, pool):
                raise TurnTakenError
            result = work(SqliteWriter(cursor))
            _commit(cursor, pool)
        finally:
            pool.locks.end_transaction(cursor)
    except BaseException:
        pool.locks.end_transaction(cursor)  # Ctrl-C may have cut the first call short.
        raise
    return result


def _begin(cursor: Cursor, pool: ConnectionPool) -> bool:
    if reason := pool.location.why_read_only:
        raise pool.location.read_only(reason)
    pool.location.check_file()
    return pool.locks.begin_writing(cursor)


def _commit(cursor: Cursor, pool: ConnectionPool) -> None:
    """Commit, and keep the log short.

    SQLite starts its log again only at a moment when no reader is in it, and overlapping readers
    leave no such moment. So each time that the log has doubled, a writer keeps its turn and waits a
    little for them. An open result that nobody reads then costs it only a few such waits.
    """
    cursor.execute("COMMIT")
    before = pool.location.last_log_size
    size = pool.location.last_log_size = pool.location.check_log()
    if size > LOG_BYTES and _doublings(size) > _doublings(before) and not pool.is_read_by_caller():
        patience = min(_LOG_PATIENCE * size / LOG_BYTES, _MOST_LOG_PATIENCE, pool.timeout)
        deadline = time.monotonic() + patience
        with suppress(*FILE_FAILURES):  # The commit stands, whatever becomes of the checkpoint.
            while cursor.execute("PRAGMA wal_checkpoint(RESTART)").get[0] and pool.wait(deadline):
                pass


def _doublings(log_size: int) -> int:
    return (max(log_size - 1, 0) // LOG_BYTES).bit_length()
