"""File locks that outlast the application's own use of a database's files.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any
descriptor of that file, as `shutil.copytree` does. Another process would then take itself for the
only user: it would reset or delete the log that we are writing to, or write at the same time.

Linux also has locks that belong to one open descriptor, and SQLite's locks respect them. So this
module takes such a lock beside each of SQLite's that matters. The offsets are from
sqlite.org/lockingv3.html and walformat.html.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from apsw import BusyError, Connection, Cursor

from partiql.engine.storage.location import SHARED_MEMORY, Location
from partiql.engine.storage.transactions import Turns

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_IN_USE = {"": 0x40000002, SHARED_MEMORY: 128}
"""By the suffix of a file's name, the byte whose lock tells SQLite that somebody has it open."""
# The rest are bytes of the -shm file. A reader locks one of five "read marks", and so keeps the
# log's frames up to that mark from being overwritten.
_FIRST_READ_MARK = 123
_WANTED = 120  # Holds `is_wanted`. SQLite locks this byte, but never reads or writes it.
_WRITER = 1024  # Our writers lock this byte, which SQLite does not use.
# The -shm file starts with two copies of a header that every commit changes. Then come the number
# of the log's frames that are in the database too, and the frame at which each read mark stands.
COMMIT_BYTES, STATE_BYTES = 96, 100
_INDEX = struct.Struct("=16xI76xI4x4I")

if sys.platform == "linux":
    from fcntl import F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, fcntl
else:
    F_RDLCK = F_UNLCK = F_WRLCK = 0


@cache
def _request(kind: int, byte: int) -> bytes:
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0)  # A `struct flock`.


def holding(lock: RLock, work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` under a lock. Since Python 3.14, `with lock` can leave the lock held, if Ctrl-C
    lands between taking it and entering the block."""
    try:
        lock.acquire()
        return work(*arguments)
    finally:
        try:  # noqa: SIM105
            lock.release()
        except RuntimeError:
            pass  # Ctrl-C came before the lock was taken.


def synchronized(method: F) -> F:
    """Make a method hold its object's `_lock`, by way of `holding`."""

    @wraps(method)
    def locked(self: Any, *arguments: Any, **named: Any) -> Any:
        work = partial(method, **named) if named else method
        return holding(self._lock, work, self, *arguments)

    return cast(F, locked)


def never_close(inherited: object) -> None:
    """In a forked child, keep an SQLite connection from being closed, even at exit. Closing would
    roll back unfinished work in a file that the parent still uses."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class FileLocks(Turns):
    """What all of a process's connections to one file share.

    Closing the descriptors would drop SQLite's locks too, so they stay open until the last
    connection has closed.
    """

    _wanted = b""

    def __init__(self) -> None:
        super().__init__()
        self._descriptors: dict[str, int] = {}
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all locks. In a forked child, the inherited descriptors hold the parent's."""
        self._lock = RLock()
        self._marks: dict[Connection, set[int]] = {}
        """Each open connection, with the read marks that are locked for it."""
        self._writer: Connection | None = None
        self._close_descriptors()

    @synchronized
    def join(self, connection: Connection) -> None:
        self._marks[connection] = set()

    @synchronized
    def mark_in_use(self, location: Location) -> None:
        """Keep other processes from deleting the log. Call it once a connection has that open."""
        for suffix, byte in _IN_USE.items():
            path = location.path + suffix
            if suffix not in self._descriptors and os.path.exists(path) and os.name == "posix":
                mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
                self._descriptors[suffix] = os.open(path, mode)
            self._set(F_RDLCK, byte, suffix)

    @synchronized
    def leave(self, connection: Connection, close: Callable[[], None]) -> None:
        """Close a connection. The last one can then move the log into the file."""
        self._marks.pop(connection, None)
        if self._marks:
            return close()
        try:
            for suffix, byte in _IN_USE.items():
                self._set(F_UNLCK, byte, suffix)
            close()
        finally:
            self._close_descriptors()

    def begin_writing(self, cursor: Cursor) -> bool:
        """False if another process has the turn. The caller has it within this process."""
        self._writer = cursor.connection
        try:
            # A deferred transaction would fail at its first write if another had written meanwhile.
            return self._set(F_WRLCK, _WRITER) and bool(cursor.execute("BEGIN IMMEDIATE"))
        except BusyError:
            return False

    @synchronized
    def pin(self, cursor: Cursor, state: bytes) -> bool:
        """Take a second lock for a snapshot that began when the -shm file started with `state`.

        The lock should be on the very read mark that SQLite holds. A lock on another keeps the log
        from being emptied, so overlapping readers would let it grow for ever. That is the last
        resort, for when the file has changed and SQLite's mark cannot be worked out.
        """
        # A checkpoint needs the first of these locks, and a restart of the log needs the second.
        marks = [0, 1]
        if state and (index := self.read(_INDEX.size)).startswith(state):
            frames, copied, *places = _INDEX.unpack(index)
            latest = max((place for place in places if place <= frames), default=None)
            marks = [0] if copied == frames else [n for n in range(1, 5) if places[n - 1] == latest]
        self._marks[cursor.connection].update(marks)
        return all(self._set(F_RDLCK, _FIRST_READ_MARK + mark) for mark in marks)

    def end_transaction(self, cursor: Cursor) -> None:
        """Roll back, and release what was locked for the connection. This may be repeated."""
        if (connection := cursor.connection).in_transaction:
            cursor.execute("ROLLBACK")
        if self._writer is connection:
            self._set(F_UNLCK, _WRITER)
            self._writer = None
        if self._marks.get(connection):
            self._unpin(connection)

    def read(self, size: int, offset: int = 0) -> bytes:
        """Some bytes of the -shm file; none if it is not open."""
        try:
            return os.pread(self._descriptors[SHARED_MEMORY], size, offset)
        except (AttributeError, KeyError, OSError):
            return b""

    @property
    def is_wanted(self) -> bool:
        """The flag is kept in the -shm file, so that the writers of other processes see it."""
        return (self.read(1, _WANTED) or self._wanted) == b"\1"

    @is_wanted.setter
    @synchronized
    def is_wanted(self, is_wanted: bool) -> None:
        self._wanted = bytes([is_wanted])
        with suppress(AttributeError, KeyError, OSError):
            os.pwrite(self._descriptors[SHARED_MEMORY], self._wanted, _WANTED)

    @synchronized
    def _unpin(self, connection: Connection) -> None:
        others = [marks for each, marks in list(self._marks.items()) if each is not connection]
        for mark in self._marks[connection].difference(*others):
            self._set(F_UNLCK, _FIRST_READ_MARK + mark)
        self._marks[connection] = set()

    def _set(self, kind: int, byte: int, suffix: str = SHARED_MEMORY) -> bool:
        try:
            if sys.platform == "linux" and suffix in self._descriptors:
                fcntl(self._descriptors[suffix], F_OFD_SETLK, _request(kind, byte))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _close_descriptors(self) -> None:
        self.epoch = object()
        """A token that `Store.version` includes. Once our descriptors are closed, the -shm file
        may be made anew, and then repeat an earlier header for other contents."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


_registry = RLock()
_by_file: WeakValueDictionary[object, FileLocks] = WeakValueDictionary()


def locks_of(identity: object) -> FileLocks:
    return holding(_registry, _by_file.setdefault, identity, FileLocks())


def after_fork() -> None:
    global _registry
    _registry = RLock()
    for locks in _by_file.values():
        locks.start_afresh()
