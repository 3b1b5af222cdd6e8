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
from functools import cache
from weakref import WeakValueDictionary, ref

from partiql.engine.storage.location import SHARED_MEMORY, Location
from partiql.engine.storage.transactions import deadlock, this_thread

# Each is a first byte and a length.
_DATABASE_IN_USE = 0x40000002, 510
_SHARED_MEMORY_IN_USE = 128, 1
_OUR_WRITER = 1024, 1  # SQLite locks nothing there.

if sys.platform == "linux":
    from fcntl import F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, fcntl

    @cache
    def _request(kind: int, place: tuple[int, int]) -> bytes:
        return struct.pack("hhqqi4x", kind, os.SEEK_SET, *place, 0)  # A `struct flock`.

    def _lock(descriptor: int, kind: int, place: tuple[int, int]) -> bool:
        try:
            fcntl(descriptor, F_OFD_SETLK, _request(kind, place))
        except (BlockingIOError, PermissionError):
            return False
        return True


class FileLocks:
    """One for each open database file, shared by all of the process's connections to it.

    Closing its descriptors drops SQLite's locks too, so it must outlive every use of them.
    """

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self.writer: dict[None, tuple[ref[object], ref[object]]] = {}
        """The connection whose turn it is to write, and its thread."""
        self._process = os.getpid()

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def __del__(self) -> None:
        if hasattr(self, "_descriptors"):  # Ctrl-C may have cut `__init__` short.
            self.close()

    def mark_in_use(self, location: Location) -> None:
        """Call this when a connection has the log open."""
        if sys.platform != "linux":
            return
        for suffix, place in (("", _DATABASE_IN_USE), (SHARED_MEMORY, _SHARED_MEMORY_IN_USE)):
            path = location.path + suffix
            if suffix not in self._descriptors and os.path.exists(path):
                mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
                descriptor = os.open(path, mode)
                if self._descriptors.setdefault(suffix, descriptor) != descriptor:
                    self._descriptors[f"spare {descriptor}"] = descriptor  # Two threads raced.
                _lock(descriptor, F_RDLCK, place)

    def take_turn(self, connection: object) -> bool:
        """Try to become the file's one writer."""
        claim = ref(connection), this_thread.ref
        holder = self.writer.setdefault(None, claim)
        if holder is not claim:
            if holder[1] is this_thread.ref:
                raise deadlock()
            return False
        if sys.platform == "linux" and SHARED_MEMORY in self._descriptors:
            return _lock(self._descriptors[SHARED_MEMORY], F_WRLCK, _OUR_WRITER)
        return True

    def end_turn(self, connection: object) -> None:
        holder = self.writer.get(None)
        # A forked child shares its parent's descriptors, and their locks.
        if holder and holder[0]() in (connection, None) and self._process == os.getpid():
            if sys.platform == "linux" and SHARED_MEMORY in self._descriptors:
                _lock(self._descriptors[SHARED_MEMORY], F_UNLCK, _OUR_WRITER)
            self.writer.clear()


_by_file: WeakValueDictionary[object, FileLocks] = WeakValueDictionary()


def locks_of(identity: object) -> FileLocks:
    return _by_file.get(identity) or _by_file.setdefault(identity, FileLocks())


def leave_to_parent() -> None:
    """In a forked child, close the inherited descriptors, or its locks would outlive the parent."""
    for locks in list(_by_file.values()):
        locks.close()
    _by_file.clear()
