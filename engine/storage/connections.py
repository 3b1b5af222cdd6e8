"""The pool of SQLite connections to a database file, and what becomes of them at a fork.

A snapshot or a transaction leases a connection for as long as it lasts, on any thread. A single
read borrows one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import RLock
from time import monotonic, sleep
from typing import Any, TypeVar
from weakref import ref

import apsw

from partiql.engine.errors import StorageError
from partiql.engine.storage import locks
from partiql.engine.storage.layout import SETTINGS, prepare
from partiql.engine.storage.location import FAILURES, LOG, Location
from partiql.engine.storage.locks import holding
from partiql.engine.storage.transactions import CLOSED, PAUSE

T = TypeVar("T")

_MOST_IDLE = 8
_FORK_PATIENCE = 2.0
_FORKED = "this process was forked in the middle of a transaction on it"
_MOVED = "it was moved, deleted or replaced while it was open"
_LOG_LOST = "its log was deleted while it was open. Open it again"
_CHANGED = "another process has changed it, which this one cannot follow read-only. Open it again"
_RELEASED = "The snapshot or transaction has ended"


class Connection:
    """Every call into SQLite holds `lock`, so that a close or a fork falls between calls."""

    cursor: apsw.Cursor | None = None

    def __init__(self) -> None:
        self.lock = RLock()
        self.lease: ref[Lease] | None = None
        self.locks: locks.FileLocks | None = None
        self.identity: tuple[int, int] | None = None
        """Of the database file; None for a temporary database."""
        self.process = os.getpid()
        _connections.add(ref(self, _connections.discard))
        while _forking:
            sleep(PAUSE)

    def __del__(self) -> None:
        if self.cursor and self.process == os.getpid():
            with suppress(*FAILURES):
                self.close()

    def end_transaction(self) -> None:
        if (cursor := self.cursor) and cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")
        if self.locks and self.locks.writer:
            self.locks.end_turn(self)
        if self.locks and self.locks.readers:
            self.locks.unpin(self)

    def close(self, is_quiet: bool = False) -> None:
        holding(self.lock, self._close, is_quiet)

    def _close(self, is_quiet: bool) -> None:
        try:
            self.end_transaction()
        finally:
            cursor, shared = self.cursor, self.locks
            self.cursor = self.lease = self.locks = None
            if cursor and shared:
                shared.leave(self, partial(_close, cursor.connection, is_quiet))
            elif cursor:
                _close(cursor.connection, is_quiet)

    def leave_to_parent(self, is_idle: bool) -> None:
        """In a forked child, be rid of the parent's connection without touching the file.

        A child inherits no file locks, but SQLite believes that it has them for as long as one
        inherited connection is open, and takes none for new connections. A transaction writes
        nothing before its commit, so an idle connection can be closed even if it has one open.
        """
        cursor, self.cursor, self.lease, self.locks = self.cursor, None, None, None
        self.lock = RLock()
        if cursor and is_idle and self.identity:
            _close(cursor.connection, is_quiet=True)
        elif cursor:
            import ctypes

            # Closing would undo work in a file that the parent shares, so never, even at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(cursor))
            _unusable.add(self.identity)


class Lease:
    """The sole use of one connection, until it is released or dropped."""

    def __init__(self, file: DatabaseFile, connection: Connection) -> None:
        self.file = file
        self.connection = connection
        self._ref = connection.lease = ref(self, partial(file.take_back, connection))

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return self.file.run_on(self.connection, self._ref, work, arguments)

    def check(self) -> None:
        self.run(bool)

    def pin(self) -> None:
        """Double the lock of a snapshot that may last while the application runs."""
        connection = self.connection
        if (shared := connection.locks) and id(connection) not in shared.readers:
            self.run(lambda _: shared.pin(connection))

    def release(self) -> None:
        if lease := self._ref:
            self.file.take_back(self.connection, lease)
            self._ref = _NO_LEASE  # The reference goes, and its callback is never called.


_NO_LEASE: Any = ()


class DatabaseFile:
    """An open file and its connections."""

    def __init__(self, name: str, read_only: bool, timeout: float) -> None:
        self.location = location = Location(name)
        self.is_closed = False
        self._timeout = timeout
        self._all: set[ref[Connection]] = set()
        """Weak, so that a connection which Ctrl-C keeps from its way back is closed."""
        self._idle: list[Connection] = []
        self._log_identity: tuple[int, int] | None = None
        self._has_lost_log = False
        location.check_place()
        self.identity = location.identity()
        obstacle = location.write_obstacle()
        self.why_read_only = "it was opened read-only" if read_only else obstacle
        if self.identity is None and read_only:
            raise location.refusal("there is no such file")
        if self.identity is None and obstacle:
            raise location.read_only(obstacle)
        # Without the right to make a log, SQLite can read only a file that it takes for frozen.
        self.frozen_at = self._stamp() if obstacle and location.log_size() is None else None

    def lease(self) -> Lease:
        return Lease(self, self._idle_connection())

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run one read on any idle connection."""
        connection = self._idle_connection()
        try:
            return self.run_on(connection, None, work, arguments)
        finally:
            self._idle.append(connection)

    def run_on(
        self, connection: Connection, lease: object, work: Callable[..., T], arguments: Any
    ) -> T:
        """Call `work` with a cursor, and again for as long as SQLite says that the file is busy."""
        since = None
        while True:
            try:
                result: T = holding(
                    connection.lock, self._run_checked, connection, lease, work, arguments
                )
                return result
            except apsw.BusyError as error:
                since = since or monotonic()
                if not self.wait(since):
                    raise self.failure(error) from error
            except FAILURES as error:
                raise self.failure(error) from error

    def lease_temporary(self, schema: str) -> Lease:
        """A private database on disk, which SQLite deletes when the lease is dropped."""

        def connect(connection: Connection) -> None:
            connection.cursor = apsw.Connection("").execute(schema)

        return Lease(self, self._new_connection(connect))

    def take_back(self, connection: Connection, lease: ref[Lease]) -> None:
        try:
            holding(connection.lock, self._take_back, connection, lease)
        except FAILURES:
            with suppress(*FAILURES):
                connection.close()

    def wait(self, since: float) -> bool:
        """Pause before another try. False if the wait has run out."""
        if self.is_closed or monotonic() - since >= self._timeout:
            return False
        sleep(PAUSE)
        return True

    def check_identity(self) -> None:
        """Commits to a file that has lost its name would be lost with it."""
        if self.identity and self.location.identity() != self.identity:
            raise self.location.refusal(_MOVED)
        if self._has_lost_log:
            raise self.location.refusal(_LOG_LOST)

    def check_log(self) -> None:
        """A commit is acknowledged only if the log that took it is still the file's log."""
        if self._log_identity and self.location.identity(LOG) != self._log_identity:
            self._has_lost_log = True
            raise self.location.refusal(_LOG_LOST)

    def failure(self, error: Exception) -> StorageError:
        if self.is_closed and isinstance(error, apsw.BusyError):
            return StorageError(CLOSED)
        return self.location.failure(error, self._timeout)

    def close(self) -> None:
        self.is_closed = True
        try:
            for connection in _alive(self._all):
                connection.close()
        except FAILURES as error:
            raise self.failure(error) from error

    def _run_checked(
        self, connection: Connection, lease: object, work: Callable[..., T], arguments: Any
    ) -> T:
        if self.is_closed:
            raise StorageError(CLOSED)
        if connection.lease is not lease or not connection.cursor:
            is_forked = connection.process != os.getpid()
            raise self.location.refusal(_FORKED) if is_forked else StorageError(_RELEASED)
        if self.frozen_at and (self.location.log_size() or self._stamp() != self.frozen_at):
            raise self.location.refusal(_CHANGED)
        return work(connection.cursor, *arguments)

    def _idle_connection(self) -> Connection:
        while self._idle:
            try:
                connection = self._idle.pop()
            except IndexError:
                break  # Another thread was quicker.
            if connection.cursor:  # A fork closes them.
                return connection
        return self._new_connection(self._connect)

    def _take_back(self, connection: Connection, lease: ref[Lease]) -> None:
        if connection.lease is not lease or connection.process != os.getpid():
            return
        connection.end_transaction()
        connection.lease = None
        if connection.locks and len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def _new_connection(self, connect: Callable[[Connection], None]) -> Connection:
        connection = Connection()
        try:
            holding(connection.lock, connect, connection)
        except FAILURES as error:
            raise self.failure(error) from error
        self._all.add(ref(connection, self._all.discard))
        if self.is_closed:
            connection.close()
            raise StorageError(CLOSED)
        return connection

    def _connect(self, into: Connection) -> None:
        if self.is_closed:
            raise StorageError(CLOSED)
        if self.identity and self.identity in _unusable:
            raise self.location.refusal(_FORKED)
        if not any(other.locks for other in _alive(self._all)):
            self._log_identity = None  # With no connection open, the log may rightly have gone.
        self.check_log()
        self.check_identity()
        had_log = self.location.log_size() is not None
        mode = "ro" if self.why_read_only else "rw" if self.identity else "rwc"
        uri = f"{Path(self.location.path).as_uri()}?mode={mode}&immutable={bool(self.frozen_at):d}"
        flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        connection = apsw.Connection(uri, flags)
        try:
            into.cursor = connection.cursor()
            into.identity = self.identity = self.identity or self.location.identity()
            into.locks = locks.join(self.identity, into)
            self._prepare(connection)
            self.check_identity()
            if not self.frozen_at:
                into.locks.mark_in_use(self.location)
                self._log_identity = self.location.identity(LOG)
        except BaseException:
            into.close(is_quiet=had_log)  # A file that we refuse keeps the log that it came with.
            raise

    def _prepare(self, connection: apsw.Connection) -> None:
        since = monotonic()
        connection.set_busy_handler(lambda tries: self.wait(since))
        while True:
            try:
                connection.execute(SETTINGS).fetchall()
                prepare(connection, self.location, not self.why_read_only)
                break
            except apsw.BusyError:
                # SQLite does not wait for a change of journal mode, when first opens race.
                if connection.in_transaction or not self.wait(since):
                    raise
        connection.set_busy_handler(None)  # Later waits are ours, and hold no lock.

    def _stamp(self) -> tuple[int, int]:
        status = os.stat(self.location.path)
        return status.st_mtime_ns, status.st_size


def _alive(references: set[ref[Connection]]) -> list[Connection]:
    """Unlike a loop over a WeakSet, this is safe while other threads add to the set."""
    return [connection for reference in list(references) if (connection := reference())]


def _close(connection: apsw.Connection, is_quiet: bool) -> None:
    """A quiet close does not move the log into the file."""
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(is_quiet))
    connection.close(True)


_connections: set[ref[Connection]] = set()
_one_fork = RLock()
_forking: dict[Connection | None, bool] = {}
"""During a fork: every connection, and whether it was stopped between two calls. While this is
not empty, no new connection is opened."""
_unusable: set[tuple[int, int] | None] = set()


def _before_fork() -> None:
    _one_fork.acquire()
    _forking[None] = False
    deadline = monotonic() + _FORK_PATIENCE
    for connection in _alive(_connections):
        _forking[connection] = connection.lock.acquire(timeout=max(deadline - monotonic(), 0))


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
    locks.leave_to_parent()
    _forking.clear()
    _one_fork.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
