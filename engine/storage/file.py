"""The store on file: SQLite as an ordered B-tree with a write-ahead log.

A snapshot is an SQLite read transaction. A transaction of ours takes the right to write at once,
but keeps its changes in an overlay until it commits, and then writes them in key order. So it can
nest and give snapshots of itself as cheaply as one in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import apsw
from msgspec import Struct

from partiql.engine.storage.connections import DatabaseFile, Lease
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.layout import mark_version, put_rows
from partiql.engine.storage.location import Location
from partiql.engine.storage.locks import FileLocks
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

_START_READING = "BEGIN; SELECT 1 FROM entries LIMIT 0"
_DELETE = "DELETE FROM entries WHERE space = ? AND key = ?"
_DROP = "DELETE FROM entries WHERE space = ?"


class _Snapshot(Rows):
    """Most end within one call. One that leaves a range unfinished may not, so it is pinned."""

    _source: Lease

    def __init__(self, file: DatabaseFile) -> None:
        self._source, self._condition = file.lease(), ""
        self._version = self._source.run(_begin_read, self._source.connection.locks)

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        batch = super().range(space, low, high, reverse, limit)
        if batch[2]:
            self._source.pin()
        return batch

    def pin(self) -> None:
        self._source.pin()

    def close(self) -> None:
        self._source.release()


class _Committed(Rows):
    """The file's latest state. Each read may see a later one."""

    _source: DatabaseFile

    def snapshot(self) -> Store:
        return _Snapshot(self._source)

    def close(self) -> None:
        self._source.close()


def _begin_read(cursor: apsw.Cursor, locks: FileLocks) -> Hashable | None:
    if cursor.connection.in_transaction:
        cursor.execute("ROLLBACK")  # The last try found the file busy.
    before = locks.version()
    cursor.execute(_START_READING)
    return before if before == locks.version() else None


class _Base(Rows):
    """The state beneath a transaction, which cannot change while that is open.

    A load asks for each key before it puts it. Most loads fill an empty table or add to the end of
    one, so a key past a space's last is answered without SQLite.
    """

    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        self._reads = 0
        self._ends: dict[str, bytes] = {}

    def get(self, space: str, key: bytes) -> bytes | None:
        if space in self._ends:
            if key >= self._ends[space]:
                return None
        elif self._reads > _FEW_READS:
            keys, _, _ = self.range(space, b"", None, True, 1)
            self._ends[space] = just_after(keys[0]) if keys else b""
        self._reads += 1
        return super().get(space, key)


class _Writer:
    """What all the drafts of one transaction share."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.rows = _Base(lease)
        self.spill: SpillFile | None = None


class _Draft(Overlay):
    def __init__(self, writer: _Writer, parent: _Draft | None = None) -> None:
        self._writer = writer
        self._recent: WritableTrees = WritableTrees(parent._recent.share() if parent else {})
        self._room: int = parent._room if parent else SPILL_BYTES
        if parent:
            super().__init__(writer.rows, self._recent, parent.spilled.copy(), parent.dropped)
        else:
            super().__init__(writer.rows, self._recent, {}, frozenset())

    def branch(self) -> _Draft:
        self._writer.lease.check()
        return _Draft(self._writer, self)

    def snapshot(self) -> Store:
        # Nobody else can commit while this transaction is open, so a new reader sees its base.
        base = _Snapshot(self._writer.lease.file)
        self._writer.lease.check()
        return Overlay(base, self._recent.snapshot(), self.spilled.copy(), self.dropped)

    def put(self, space: str, key: bytes, value: Any) -> None:
        recent = self._recent
        recent.put(space, key, value)
        # Adding up the trees is too slow for every write, so it waits until they could be full.
        self._room -= len(key) + len(value) + ENTRY_OVERHEAD
        if self._room < 0:
            self._room = SPILL_BYTES - sum(map(recent.memory_used, recent.spaces()))
            if self._room < SPILL_BYTES // 8:
                self._spill()

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, DELETED)

    def drop(self, space: str) -> None:
        self._recent.drop(space)
        self.spilled.pop(space, None)
        self.dropped |= {space}

    def claim(self) -> bool:
        """Try to become the file's one writer."""
        return self._writer.lease.run(_begin_write, self._writer.lease)

    def commit(self) -> None:
        self._writer.lease.run(self._write)

    def discard(self) -> None:
        self._writer.lease.release()

    def _spill(self) -> None:
        writer = self._writer
        spill = writer.spill = writer.spill or SpillFile(writer.lease.file)
        for space in self._recent.spaces():
            self.spilled[space] = spill.add(self._recent, space, self.spilled.get(space))
            self._recent.drop(space)
        self._room = SPILL_BYTES

    def _write(self, cursor: apsw.Cursor) -> None:
        if not (self.dropped or self.spilled or self._recent.spaces()):
            return
        for space in self.dropped:
            cursor.execute(_DROP, (space,))
        for space, spilled in self.spilled.items():
            _write_changes(cursor, spilled, space)
        for space in self._recent.spaces():
            _write_changes(cursor, self._recent, space)
        if FORMAT_SPACE in self._recent.spaces() or FORMAT_SPACE in self.spilled:
            mark_version(cursor.connection, self._writer.rows)
        _commit(cursor, self._writer.lease)


class _Held(Struct):
    """A connection that the caller is already inside."""

    cursor: apsw.Cursor

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return work(self.cursor, *arguments)


class _Direct(Rows):
    """Reads and writes through a cursor, inside one call on its connection.

    A fork or a close waits for that call, so neither meets the uncommitted rows.
    """

    def __init__(self, cursor: apsw.Cursor) -> None:
        self._source, self._condition, self._cursor = _Held(cursor), "", cursor
        self._version = None

    def put(self, space: str, key: bytes, value: bytes) -> None:
        put_rows(self._cursor, space, [key], [value])

    def delete(self, space: str, key: bytes) -> None:
        self._cursor.execute(_DELETE, (space, key))


def _begin_write(cursor: apsw.Cursor, lease: Lease) -> bool:
    lease.file.check_identity()
    if not (lease.connection.locks and lease.connection.locks.take_turn(lease.connection)):
        return False
    try:
        # A deferred transaction would fail at its first write if another had written meanwhile.
        cursor.execute("BEGIN IMMEDIATE")
    except apsw.BusyError:
        return False
    return True


def _commit(cursor: apsw.Cursor, lease: Lease) -> None:
    cursor.execute("COMMIT")
    lease.file.check_log()


def _write_directly(cursor: apsw.Cursor, lease: Lease, work: Callable[[Store], T]) -> list[T]:
    """The result of `work` in a list, which is empty if another writer has the file."""
    if not _begin_write(cursor, lease):
        return []
    result = work(_Direct(cursor))
    _commit(cursor, lease)
    return [result]


def _write_changes(cursor: apsw.Cursor, changes: Store, space: str) -> None:
    for keys, values in batches(changes, space):
        if str in map(type, values):
            changed = dict(zip(keys, values, strict=True))
            gone = [key for key in keys if isinstance(changed[key], str)]
            cursor.executemany(_DELETE, zip(repeat(space), gone))
            keys = [key for key in keys if isinstance(changed[key], bytes)]
            values = [changed[key] for key in keys]
        put_rows(cursor, space, keys, values)


def _start_writing(file: DatabaseFile) -> _Draft:
    if file.why_read_only:
        raise file.location.read_only(file.why_read_only)
    return _Draft(_Writer(file.lease()))


class FileStore(WritableStore):
    def __init__(
        self, path: str, read_only: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            file = DatabaseFile(path, read_only, timeout)
        except OSError as error:
            raise Location(path).failure(error) from error
        transactions = Transactions(
            partial(_start_writing, file), timeout=timeout, name=path, claim=_Draft.claim
        )
        super().__init__(Head(_Committed(file)), transactions)
        self._file = file
        file.lease().release()  # A file that cannot be used is refused now.

    def autocommit(self, work: Callable[[Store], T]) -> T:
        """Write straight to SQLite, with no overlay, if nobody has or awaits the turn."""
        if self._open or self.transactions.is_wanted or self._file.why_read_only:
            return super().autocommit(work)
        lease = self._file.lease()
        try:
            try:
                done: list[T] = lease.run(_write_directly, lease, work)
            finally:
                lease.release()
        except BaseException:
            lease.release()  # Ctrl-C may have cut the first release short.
            raise
        return done[0] if done else super().autocommit(work)
