"""The pool of SQLite connections to a database file, and what becomes of them at a fork.

A transaction leases a connection for as long as it lasts, on any thread. So does a snapshot, and
all the snapshots of one state share their connection. A single read or write borrows one.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import RLock, get_ident
from typing import Any, TypeVar
from weakref import ref

import apsw

from partiql.engine.errors import StorageError
from partiql.engine.storage.location import FILE_FAILURES, LOG, OpenLocation
from partiql.engine.storage.locks import (
    STATE_BYTES,
    FileLocks,
    after_fork,
    holding,
    locks_of,
    never_close,
)
from partiql.engine.storage.sqlite import prepare_file
from partiql.engine.storage.transactions import CLOSED, PAUSE

T = TypeVar("T")

_MOST_IDLE = 8
_FORK_PATIENCE = 2.0
_FORKED = "this process was forked in the middle of a transaction on it"
_RELEASED = "The snapshot or transaction has ended"


class PooledConnection:
    """Every call into SQLite holds `lock`, so that a close or a fork falls between calls."""

    cursor: apsw.Cursor | None = None
    """None once it is closed."""
    locks: FileLocks
    is_leased = False
    state = b""
    """While it reads a snapshot: the first bytes of the -shm file, from just before that began."""
    thread = 0
    """The thread that began the snapshot."""

    def __init__(self) -> None:
        self.lock = RLock()
        self.leases: set[ref[Lease]] = set()
        self.process = os.getpid()
        _connections.add(ref(self, _connections.discard))
        while _forking:
            time.sleep(PAUSE)

    def __del__(self) -> None:
        if self.cursor and self.process == os.getpid():
            with suppress(*FILE_FAILURES):
                self.close()

    def begin_reading(self, cursor: apsw.Cursor, state: bytes) -> None:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")  # The last try found the file busy.
        cursor.execute("BEGIN; SELECT 1 FROM entries LIMIT 0")
        self.state, self.thread = state, get_ident()

    def end_transaction(self) -> None:
        self.state = b""
        if self.cursor:
            self.locks.end_transaction(self.cursor)

    def close(self, is_quiet: bool = False) -> None:
        holding(self.lock, self._close, is_quiet)

    def _close(self, is_quiet: bool) -> None:
        try:
            self.end_transaction()
        finally:
            cursor, self.cursor = self.cursor, None
            if cursor:
                self.locks.leave(cursor.connection, partial(_close, cursor.connection, is_quiet))

    def leave_to_parent(self, is_idle: bool) -> None:
        """In a forked child, be rid of the parent's connection without touching the file.

        A child inherits no file locks, but SQLite believes that it has them for as long as one
        inherited connection is open, and takes none for new connections. A transaction writes
        nothing before its commit, so an idle connection can be closed even if it has one open.
        """
        cursor, self.cursor, self.lock = self.cursor, None, RLock()
        if cursor and is_idle:
            _close(cursor.connection, is_quiet=True)
        elif cursor:
            never_close(cursor)
            _unusable.append(self.locks)


class Lease:
    """The use of one connection, until it is released or dropped."""

    def __init__(self, pool: ConnectionPool, connection: PooledConnection) -> None:
        self.pool, self.connection = pool, connection
        self.ref: ref[Lease] | None = ref(self, partial(pool.take_back, connection))
        connection.leases.add(self.ref)
        connection.is_leased = True

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return self.pool.run_on(self.connection, self, work, arguments)

    def check(self) -> None:
        """Raise if the lease has ended, the file is closed, or this process is a forked child."""
        self.pool.run_on(self.connection, self, bool, ())

    def release(self) -> None:
        if lease := self.ref:
            self.pool.take_back(self.connection, lease)
            self.ref = None  # A weak reference that is dropped first never calls its callback.


class ConnectionPool:
    """An open file and its connections."""

    locks: FileLocks

    def __init__(self, location: OpenLocation, timeout: float) -> None:
        self.location, self.timeout = location, timeout
        self.is_closed = False
        self.connections: set[ref[PooledConnection]] = set()
        """Weak, so that a connection is closed if Ctrl-C keeps it from being put back."""
        self._idle: list[PooledConnection] = []
        self._last_reader: PooledConnection | None = None

    def lease(self) -> Lease:
        return Lease(self, self._idle_connection())

    def lease_snapshot(self) -> Lease:
        """A connection that reads the latest state: the last snapshot's, if nothing has changed."""
        state, last = self.locks.read(STATE_BYTES), self._last_reader
        if state and last and last.state == state:
            shared = holding(last.lock, lambda: last.state == state and Lease(self, last))
            if shared:
                return shared
        lease = self.lease()
        lease.run(lease.connection.begin_reading, state)
        self._last_reader = lease.connection
        return lease

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run one read or write on any idle connection."""
        connection = self._idle_connection()
        try:
            return self.run_on(connection, None, work, arguments)
        finally:
            self._idle.append(connection)

    def run_on(
        self,
        connection: PooledConnection,
        lease: Lease | None,
        work: Callable[..., T],
        arguments: Any,
    ) -> T:
        """Call `work` with a cursor, and again for as long as SQLite says that the file is busy."""
        lock, since = connection.lock, None
        while True:
            try:  # This is `holding`, written out because every read comes through here.
                lock.acquire()
                if self.is_closed:
                    raise StorageError(CLOSED)
                if not connection.cursor or (lease and lease.ref not in connection.leases):
                    is_forked = connection.process != os.getpid()
                    raise self.location.refusal(_FORKED) if is_forked else StorageError(_RELEASED)
                if self.location.frozen_at:
                    self.location.check_frozen()
                return work(connection.cursor, *arguments)
            except FILE_FAILURES as error:
                since = since or time.monotonic()
                if not (isinstance(error, apsw.BusyError) and self.wait(since + self.timeout)):
                    raise self._failure(error) from error
            finally:
                try:  # noqa: SIM105
                    lock.release()
                except RuntimeError:
                    pass

    def take_back(self, connection: PooledConnection, lease: ref[Lease]) -> None:
        connection.leases.discard(lease)
        try:
            if not connection.leases:
                holding(connection.lock, self._take_back, connection)
        except FILE_FAILURES:
            with suppress(*FILE_FAILURES):
                connection.close()

    def is_read_by_caller(self) -> bool:
        return any(each.state and each.thread == get_ident() for each in _alive(self.connections))

    def wait(self, deadline: float) -> bool:
        """Pause before another try. False if the wait has run out."""
        if self.is_closed or time.monotonic() >= deadline:
            return False
        time.sleep(PAUSE)
        return True

    def close(self) -> None:
        self.is_closed = True
        try:
            for connection in _alive(self.connections):
                connection.close()
        except FILE_FAILURES as error:
            raise self.location.failure(error) from error

    def _failure(self, error: Exception) -> StorageError:
        if self.is_closed and isinstance(error, apsw.BusyError):
            return StorageError(CLOSED)
        return self.location.failure(error, self.timeout)

    def _idle_connection(self) -> PooledConnection:
        try:
            while not (connection := self._idle.pop()).cursor:
                pass  # A fork has closed it.
            return connection
        except IndexError:
            connection = PooledConnection()
        try:
            holding(connection.lock, self._connect, connection)
        except FILE_FAILURES as error:
            raise self._failure(error) from error
        self.connections.add(ref(connection, self.connections.discard))
        if self.is_closed:
            connection.close()
            raise StorageError(CLOSED)
        return connection

    def _take_back(self, connection: PooledConnection) -> None:
        if connection.leases or not connection.is_leased or connection.process != os.getpid():
            return
        connection.end_transaction()
        connection.is_leased = False
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def _connect(self, into: PooledConnection) -> None:
        location = self.location
        if self.is_closed:
            raise StorageError(CLOSED)
        if locks_of(location.file_identity) in _unusable:
            raise location.refusal(_FORKED)
        if not any(other.cursor for other in _alive(self.connections)):
            location.log_identity = None  # With no connection open, the log may rightly have gone.
        location.check_log()
        location.check_file()
        had_log = location.log_size() is not None
        flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        connection = apsw.Connection(location.uri(), flags)
        location.file_identity = location.file_identity or location.identity()
        into.locks = self.locks = locks_of(location.file_identity)
        try:
            into.cursor = connection.cursor()
            self.locks.join(connection)
            prepare_file(connection, location, partial(self.wait, time.monotonic() + self.timeout))
            location.check_file()
            if not location.frozen_at:
                self.locks.mark_in_use(location)
                location.log_identity = location.identity(LOG)
        except BaseException:
            into.close(is_quiet=had_log)  # A file that we refuse keeps the log that it came with.
            raise


def _alive(references: set[ref[PooledConnection]]) -> list[PooledConnection]:
    """Unlike a loop over a WeakSet, this is safe while other threads add to the set."""
    return [connection for reference in list(references) if (connection := reference())]


def _close(connection: apsw.Connection, is_quiet: bool) -> None:
    """A quiet close does not move the log into the file."""
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(is_quiet))
    connection.close(True)


_connections: set[ref[PooledConnection]] = set()
_one_fork = RLock()
_forking: dict[PooledConnection | None, bool] = {}
"""During a fork: every connection, and whether it was stopped between two calls. While this is
not empty, no new connection is opened."""
_unusable: list[FileLocks] = []
"""In a forked child: the files on which another thread was inside an SQLite call at the fork."""


def _before_fork() -> None:
    _one_fork.acquire()
    _forking[None] = False
    deadline = time.monotonic() + _FORK_PATIENCE
    for connection in _alive(_connections):
        _forking[connection] = connection.lock.acquire(timeout=max(deadline - time.monotonic(), 0))


def _after_fork_in_parent() -> None:
    for connection, is_idle in _forking.items():
        if connection and is_idle:
            connection.lock.release()
    _forking.clear()
    _one_fork.release()


def _after_fork_in_child() -> None:
    for connection, is_idle in _forking.items():
        if connection:
            connection.leave_to_parent(is_idle)
    after_fork()
    _forking.clear()
    _one_fork.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
