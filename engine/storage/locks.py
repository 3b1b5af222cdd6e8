"""File locks that outlast the application's own use of a database's files.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any
descriptor of that file, as `shutil.copytree` does. Another process would then take itself for the
only user: it would reset or delete the log that we are writing to, or write at the same time.

Linux also has locks that belong to one open descriptor. SQLite's locks respect them, so each one
that matters is doubled here. The offsets are from sqlite.org/lockingv3.html and walformat.html.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import ref

from partiql.engine.storage.location import SHARED_MEMORY, Location
from partiql.engine.storage.transactions import deadlock, this_thread

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Each is a first byte and a length.
_DATABASE_IN_USE = 0x40000002, 510
_SHARED_MEMORY_IN_USE = 128, 1
_FIRST_READ_MARKS = 123, 2  # A checkpoint needs the first, and a restart of the log the second.
_WHOLE_FILE = 0, 0
_OUR_WRITER = 1024, 1  # SQLite locks nothing there.

if sys.platform == "linux":
    from fcntl import F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, fcntl
else:
    F_RDLCK = F_UNLCK = F_WRLCK = 0  # No descriptor is opened, and so nothing is locked.


@cache
def _request(kind: int, place: tuple[int, int]) -> bytes:
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, *place, 0)  # A `struct flock`.


def _lock(descriptor: int, kind: int, place: tuple[int, int]) -> bool:
    try:
        fcntl(descriptor, F_OFD_SETLK, _request(kind, place))
    except (BlockingIOError, PermissionError):
        return False
    return True


def holding(lock: RLock, work: Callable[..., T], *arguments: Any) -> T:
    """`with lock` will not do: since Python 3.14, Ctrl-C can land before its block is entered."""
    try:
        lock.acquire()
        return work(*arguments)
    finally:
        try:  # noqa: SIM105
            lock.release()
        except RuntimeError:
            pass  # Ctrl-C ended the wait for it.


def synchronized(method: F) -> F:
    """Make a method hold its object's `_lock`, by way of `holding`."""

    @wraps(method)
    def locked(self: Any, *arguments: Any, **named: Any) -> Any:
        return holding(self._lock, partial(method, self, *arguments, **named))

    return cast(F, locked)


class FileLocks:
    """One for each open database file, shared by all of the process's connections to it.

    Closing its descriptors would drop SQLite's locks too, so they stay open until the last
    connection has closed.
    """

    def __init__(self, identity: object) -> None:
        self.users: set[int] = set()
        self.writer: dict[None, tuple[ref[object], ref[object]]] = {}
        """The connection whose turn it is to write, and its thread."""
        self.readers: set[int] = set()
        """The connections whose snapshots are pinned."""
        self._identity = identity
        self._descriptors: dict[str, int] = {}

    def mark_in_use(self, location: Location) -> None:
        """Call this when a connection has the log open."""
        if sys.platform == "linux":
            holding(_registry, self._mark_in_use, location)

    def leave(self, connection: object, close: Callable[[], None]) -> None:
        """Close a connection. The last one can then move the log into the file."""
        holding(_registry, self._leave, connection, close)

    def version(self) -> tuple[object, bytes] | None:
        """The header of the log's index, which SQLite rewrites at every commit of any process."""
        descriptor = self._descriptors.get(SHARED_MEMORY)
        return None if descriptor is None else (self, os.pread(descriptor, 96, 0))

    def take_turn(self, connection: object) -> bool:
        """Try to become the file's one writer."""
        claim = ref(connection), this_thread.ref
        holder = self.writer.setdefault(None, claim)
        if holder is not claim:
            if holder[1] is this_thread.ref:
                raise deadlock()
            return False
        return self._lock_shared_memory(F_WRLCK, _OUR_WRITER)

    def end_turn(self, connection: object) -> None:
        holder = self.writer.get(None)
        if holder and holder[0]() in (connection, None):
            self._lock_shared_memory(F_UNLCK, _OUR_WRITER)
            self.writer.clear()

    def pin(self, connection: object) -> None:
        """Keep the log out of the file until `unpin`. During a checkpoint, this does nothing."""
        holding(_registry, self._pin, id(connection))

    def unpin(self, connection: object) -> None:
        holding(_registry, self._unpin, id(connection))

    def close_descriptors(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _pin(self, reader: int) -> None:
        self.readers.add(reader)
        if not self._lock_shared_memory(F_RDLCK, _FIRST_READ_MARKS):
            self.readers.discard(reader)

    def _unpin(self, reader: int) -> None:
        if self.readers == {reader}:
            self._lock_shared_memory(F_UNLCK, _FIRST_READ_MARKS)
        self.readers.discard(reader)

    def _lock_shared_memory(self, kind: int, place: tuple[int, int]) -> bool:
        descriptor = self._descriptors.get(SHARED_MEMORY)
        return descriptor is None or _lock(descriptor, kind, place)

    def _mark_in_use(self, location: Location) -> None:
        for suffix, place in (("", _DATABASE_IN_USE), (SHARED_MEMORY, _SHARED_MEMORY_IN_USE)):
            path = location.path + suffix
            if suffix not in self._descriptors and os.path.exists(path):
                mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
                self._descriptors[suffix] = os.open(path, mode)
            if suffix in self._descriptors:
                _lock(self._descriptors[suffix], F_RDLCK, place)

    def _leave(self, connection: object, close: Callable[[], None]) -> None:
        self.users.discard(id(connection))
        if self.users:
            close()
            return
        _by_file.pop(self._identity, None)
        try:
            for descriptor in self._descriptors.values():
                _lock(descriptor, F_UNLCK, _WHOLE_FILE)
            close()
        finally:
            self.close_descriptors()


_registry = RLock()
_by_file: dict[object, FileLocks] = {}


def join(identity: object, connection: object) -> FileLocks:
    """Count a connection among the users of a file, until it leaves."""

    def add() -> FileLocks:
        locks = _by_file.setdefault(identity, FileLocks(identity))
        locks.users.add(id(connection))
        return locks

    return holding(_registry, add)


def leave_to_parent() -> None:
    """In a forked child, close the inherited descriptors, which share the parent's locks."""
    global _registry
    _registry = RLock()
    while _by_file:
        _by_file.popitem()[1].close_descriptors()
