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
from contextlib import suppress
from functools import cache, partial, wraps
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from partiql.engine.storage.location import SHARED_MEMORY, Location
from partiql.engine.storage.transactions import Turns

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_IN_USE = {"": 0x40000002, SHARED_MEMORY: 128}
# The rest are bytes of the -shm file.
_FIRST_READ_MARK = 123
_WANTED = 120  # SQLite locks this byte, and never reads or writes it.
_WRITER = 1024  # SQLite locks nothing there.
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


def _set_lock(descriptor: int | None, kind: int, byte: int) -> bool:
    try:
        if sys.platform == "linux" and descriptor is not None:
            fcntl(descriptor, F_OFD_SETLK, _request(kind, byte))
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
        work = partial(method, **named) if named else method
        return holding(self._lock, work, self, *arguments)

    return cast(F, locked)


class FileLocks(Turns):
    """What all of a process's connections to one file share. Each `user` is a connection's id.

    Closing the descriptors would drop SQLite's locks too, so they stay open until the last
    connection has closed.
    """

    _wanted = b""

    def __init__(self) -> None:
        super().__init__()
        self._descriptors: dict[str, int] = {}
        self.leave_to_parent()

    def leave_to_parent(self) -> None:
        """Start afresh. A forked child must, since its descriptors share the parent's locks."""
        self._lock = RLock()
        self._users: set[int] = set()
        self.pinned: dict[int, set[int]] = {}
        """The read marks that each user has locked."""
        self._close_descriptors()

    @synchronized
    def join(self, user: int) -> None:
        self._users.add(user)

    @synchronized
    def mark_in_use(self, location: Location) -> None:
        """Call this when a connection has the log open."""
        for suffix, byte in _IN_USE.items() if sys.platform != "win32" else ():
            path = location.path + suffix
            if suffix not in self._descriptors and os.path.exists(path):
                mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
                self._descriptors[suffix] = os.open(path, mode)
            _set_lock(self._descriptors.get(suffix), F_RDLCK, byte)

    @synchronized
    def leave(self, user: int, close: Callable[[], None]) -> None:
        """Close a connection. The last one can then move the log into the file."""
        self._users.discard(user)
        if self._users:
            return close()
        try:
            for suffix, byte in _IN_USE.items():
                _set_lock(self._descriptors.get(suffix), F_UNLCK, byte)
            close()
        finally:
            self._close_descriptors()

    def read(self, size: int, offset: int = 0) -> bytes:
        """Some bytes of the -shm file; none if it is not open."""
        try:
            return os.pread(self._descriptors[SHARED_MEMORY], size, offset)
        except (AttributeError, KeyError, OSError):
            return b""

    def lock_writer(self, is_locked: bool) -> bool:
        """Only the connection whose turn it is in this process calls this."""
        kind = F_WRLCK if is_locked else F_UNLCK
        return _set_lock(self._descriptors.get(SHARED_MEMORY), kind, _WRITER)

    @synchronized
    def pin(self, user: int, state: bytes) -> bool:
        """Double the lock of a snapshot that began when the -shm file started with `state`.

        It should be on the very read mark that SQLite holds. Any other keeps the log from being
        emptied, and readers that overlap would keep it so for ever.
        """
        index = self.read(_INDEX.size)
        if not (state and index.startswith(state)):
            marks = [0, 1]  # A checkpoint needs the first, and a restart of the log the second.
        else:
            frames, copied, *places = _INDEX.unpack(index)
            latest = max((place for place in places if place <= frames), default=None)
            marks = [0] if copied == frames else [n for n in range(1, 5) if places[n - 1] == latest]
        self.pinned[user] = self.pinned.get(user, set()).union(marks)
        return all(self._lock_mark(F_RDLCK, mark) for mark in marks)

    @synchronized
    def unpin(self, user: int) -> None:
        for mark in self.pinned[user]:
            if sum(mark in marks for marks in list(self.pinned.values())) == 1:
                self._lock_mark(F_UNLCK, mark)
        del self.pinned[user]

    @property
    def is_wanted(self) -> bool:
        """It is kept in the -shm file, so that writers of other processes see it."""
        return (self.read(1, _WANTED) or self._wanted) == b"\1"

    @is_wanted.setter
    @synchronized
    def is_wanted(self, is_wanted: bool) -> None:
        self._wanted = bytes([is_wanted])
        if SHARED_MEMORY in self._descriptors:
            with suppress(OSError):  # Without the hint, writers only take turns less fairly.
                os.pwrite(self._descriptors[SHARED_MEMORY], self._wanted, _WANTED)

    def _lock_mark(self, kind: int, mark: int) -> bool:
        return _set_lock(self._descriptors.get(SHARED_MEMORY), kind, _FIRST_READ_MARK + mark)

    def _close_descriptors(self) -> None:
        self.epoch = object()
        """While this stays, the -shm file never shows one header for two states."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


_registry = RLock()
_by_file: WeakValueDictionary[object, FileLocks] = WeakValueDictionary()


def locks_of(identity: object) -> FileLocks:
    return holding(_registry, _by_file.setdefault, identity, FileLocks())


def leave_locks_to_parent() -> None:
    global _registry
    _registry = RLock()
    for locks in _by_file.values():
        locks.leave_to_parent()
