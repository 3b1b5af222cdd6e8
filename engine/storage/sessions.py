"""Each thread's own connection to a database file, and what becomes of them all at a fork."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from threading import RLock, get_ident
from time import monotonic
from weakref import WeakSet

import apsw

from partiql.engine.errors import StorageError
from partiql.engine.storage.layout import SETTINGS, prepare
from partiql.engine.storage.location import FAILURES, Location
from partiql.engine.storage.store import CLOSED
from partiql.engine.storage.turns import Turns

_FORK_PATIENCE = 2.0
_FORKED = "this process was forked in the middle of a transaction on it"
_MOVED = "it was moved, deleted or replaced while it was open"
_ROLLED_BACK = "an earlier failure undid the whole open transaction. Roll back, then try again"
_CHANGED = "another process has changed it, which this one cannot follow read-only. Open it again"


class DatabaseFile:
    """What the sessions of one store share."""

    def __init__(self, name: str, read_only: bool, timeout: float) -> None:
        self.location = location = Location(name)
        self.turns = Turns(timeout)
        self.closed = False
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

    def connect(self) -> apsw.Connection:
        mode = "ro" if self.why_read_only else "rw" if self.identity else "rwc"
        uri = f"{Path(self.location.path).as_uri()}?mode={mode}&immutable={bool(self.frozen_at):d}"
        flags = apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        connection = apsw.Connection(uri, flags)
        self.identity = self.identity or self.location.identity()
        return connection

    def check_identity(self) -> None:
        """Commits to a file that has lost its name would be lost with it."""
        if self.identity and self.location.identity() != self.identity:
            raise self.location.refusal(_MOVED)

    def check_still_frozen(self) -> None:
        if self.location.log_size() or self._stamp() != self.frozen_at:
            raise self.location.refusal(_CHANGED)

    def failure(self, error: Exception) -> StorageError:
        if self.closed and isinstance(error, apsw.BusyError):
            return StorageError(CLOSED)
        return self.location.failure(error, self.turns.timeout)

    def close(self) -> None:
        self.closed = True
        for session in _open_sessions():
            if session.file is self:
                session.close()

    def _stamp(self) -> tuple[int, int]:
        status = os.stat(self.location.path)
        return status.st_mtime_ns, status.st_size


class Session:
    """A thread's connection and transaction. It closes when the thread or the store ends.

    Hold `lock` from `ready` until SQLite has answered, so that `close` and a fork, which come
    from other threads, fall between statements.
    """

    def __init__(self, file: DatabaseFile) -> None:
        self.file = file
        self.lock = RLock()
        self.depth = 0
        self.cursor: apsw.Cursor | None = None
        self.thread = get_ident()
        self._process = os.getpid()
        with _registry:
            _sessions.add(self)

    def __del__(self) -> None:
        if self._process == os.getpid():
            with self.lock:
                self.cursor = None

    def ready(self) -> apsw.Cursor:
        """The cursor for the next statement, if one may run."""
        file = self.file
        if file.closed:
            raise StorageError(CLOSED)
        if file.frozen_at:
            file.check_still_frozen()
        cursor = self.cursor or self._connect()
        # On a full disk SQLite may roll back by itself. What came next would then commit alone.
        if self.depth and not cursor.connection.in_transaction:
            raise file.location.refusal(_ROLLED_BACK)
        return cursor

    def close(self) -> None:
        with self.lock:
            cursor, self.cursor = self.cursor, None
            if cursor is None:
                return
            connection = cursor.connection
            try:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                # Otherwise its thread is in a snapshot, whose end lets go of the connection.
                if connection.txn_state() == apsw.SQLITE_TXN_NONE:
                    connection.close()
            except FAILURES as error:
                raise self.file.failure(error) from error

    def leave_to_parent(self, is_idle: bool) -> None:
        """In a forked child, be rid of the parent's connection without touching the file.

        A child inherits no file locks, but SQLite believes that it has them for as long as one
        inherited connection is open, and takes none for new connections.
        """
        cursor, self.cursor, self.lock, self._process = self.cursor, None, RLock(), os.getpid()
        if not is_idle:
            import ctypes

            # Closing would roll back in memory that the parent shares, so never, even at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(cursor))
            _unusable.add(self.file.identity)
        elif cursor:
            _close_quietly(cursor.connection)

    def _connect(self) -> apsw.Cursor:
        file, turns = self.file, self.file.turns
        if file.identity and file.identity in _unusable:
            raise file.location.refusal(_FORKED)
        file.check_identity()
        had_log = file.location.log_size() is not None
        connection = file.connect()
        started = since = monotonic()

        def keep_waiting(tries: int) -> bool:
            nonlocal since
            since = since if tries else monotonic()
            return not file.closed and turns.wait(since)

        connection.set_busy_handler(keep_waiting)
        try:
            while True:
                try:
                    connection.execute(SETTINGS).fetchall()
                    prepare(connection, file.location, not file.why_read_only)
                    break
                except apsw.BusyError:
                    # SQLite does not wait for a change of journal mode, when first opens race.
                    if connection.in_transaction or not turns.wait(started):
                        raise
            file.check_identity()
        except BaseException:
            (_close_quietly if had_log else apsw.Connection.close)(connection)
            raise
        self.cursor = connection.cursor()
        return self.cursor


def _close_quietly(connection: apsw.Connection) -> None:
    """Close without moving the log into the file."""
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    connection.close()


_registry = RLock()
_sessions: WeakSet[Session] = WeakSet()
_forking: dict[Session, bool] = {}
"""During a fork: every session, and whether it is locked with no transaction open."""
_unusable: set[tuple[int, int] | None] = set()


def _open_sessions() -> list[Session]:
    with _registry:
        return list(_sessions)


def _before_fork() -> None:
    _registry.acquire()
    turns, since = Turns(_FORK_PATIENCE), monotonic()
    for session in _open_sessions():
        while not (is_idle := _lock_if_idle(session)):
            session.file.turns.wanted = True
            if session.thread == get_ident() or not turns.wait(since):
                break
        _forking[session] = is_idle


def _lock_if_idle(session: Session) -> bool:
    if not session.lock.acquire(timeout=0.01):
        return False
    if session.depth and session.cursor:
        session.lock.release()
        return False
    return True


def _after_fork_in_parent() -> None:
    for session, is_idle in _forking.items():
        if is_idle:
            session.lock.release()
    _forking.clear()
    _registry.release()


def _after_fork_in_child() -> None:
    for session, is_idle in _forking.items():
        session.leave_to_parent(is_idle)
    _forking.clear()
    _registry.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
