"""Where a database file is, what may be done to it there, and how its failures are worded."""

import os
from pathlib import Path

import apsw

from partiql.engine.errors import BusyError, ReadOnlyError, StorageError

LOG = "-wal"
SHARED_MEMORY = "-shm"
SIDE_FILES = (LOG, SHARED_MEMORY, "-journal")
FILE_FAILURES = (apsw.Error, OSError)

_LOG_LOST = "its log was deleted while it was open. Open it again"
_CHANGED = "another process has changed it, which this one cannot follow read-only. Open it again"
_FAULTS: dict[type[Exception], str] = {
    apsw.NotADBError: "it is not a partiql database",
    apsw.CorruptError: "the file is truncated or damaged",
    apsw.FullError: "the disk is full",
    apsw.CantOpenError: "too many files are open, or there is no permission",
}


def reason_of(error: Exception) -> str:
    """One of `FILE_FAILURES` in a user's words."""
    reason = error.strerror if isinstance(error, OSError) else _FAULTS.get(type(error))
    return reason or str(error)


class Location:
    def __init__(self, name: str) -> None:
        if not name or "\0" in name:
            raise StorageError(f"{name!r} is not a file name")
        self.name = name
        # Threads connect later, when the working directory or a link may have changed.
        self.path = os.path.realpath(name)
        self.folder = os.path.dirname(self.path)

    def check_place(self) -> None:
        if not os.path.isdir(self.folder):
            raise self.refusal("its folder does not exist")
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise self.refusal("it is not a regular file")

    def write_obstacle(self) -> str | None:
        """Why this process cannot write here, if it cannot. The log needs the folder too."""
        if not os.access(self.folder, os.W_OK):
            return "its folder is read-only"
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            return "the file is read-only"
        return None

    def status(self, suffix: str) -> os.stat_result | None:
        try:
            return os.stat(self.path + suffix)
        except FileNotFoundError:
            return None

    def identity(self, suffix: str = "") -> tuple[int, int] | None:
        """The device and inode, which tell this file from another that takes its name."""
        return (status.st_dev, status.st_ino) if (status := self.status(suffix)) else None

    def log_size(self) -> int | None:
        return status.st_size if (status := self.status(LOG)) else None

    def refusal(self, reason: str) -> StorageError:
        return StorageError(f"Cannot use {self.name}: {reason}")

    def read_only(self, reason: str) -> ReadOnlyError:
        return ReadOnlyError(f"Cannot write to {self.name}: {reason}")

    def failure(self, error: Exception, timeout: float = 0) -> StorageError:
        """One of `FILE_FAILURES` as our own error."""
        if isinstance(error, apsw.BusyError):
            return BusyError(f"Another writer still holds {self.name} after {timeout:g} s")
        if isinstance(error, apsw.ReadOnlyError):
            return self.read_only("the file, its log or its folder is read-only")
        return self.refusal(reason_of(error))


class OpenLocation(Location):
    """The place of an open database, which must go on holding that very file and its log."""

    def __init__(self, name: str, read_only: bool) -> None:
        super().__init__(name)
        self.check_place()
        self.file_identity, obstacle = self.identity(), self.write_obstacle()
        self.log_identity: tuple[int, int] | None = None
        self.last_log_size = self.log_size() or 0
        self._has_lost_log = False
        self.why_read_only = "it was opened read-only" if read_only else obstacle
        if self.file_identity is None and read_only:
            raise self.refusal("there is no such file")
        if self.file_identity is None and obstacle:
            raise self.read_only(obstacle)
        # Without the right to make a log, SQLite can read a file only as `immutable`, and then sees
        # no other process's writes. So each read checks that the file's time and size are the same.
        self.frozen_at = self._stamp() if obstacle and self.log_size() is None else None

    def uri(self) -> str:
        mode = "ro" if self.why_read_only else "rw" if self.file_identity else "rwc"
        return f"{Path(self.path).as_uri()}?mode={mode}&immutable={bool(self.frozen_at):d}"

    def check_file(self) -> None:
        """Commits to a file that has lost its name would be lost with it."""
        if self.file_identity and self.identity() != self.file_identity:
            raise self.refusal("it was moved, deleted or replaced while it was open")
        if self._has_lost_log:
            raise self.refusal(_LOG_LOST)

    def check_log(self) -> int:
        """The log's size. A commit is acknowledged only if the log that took it is still there."""
        log = self.status(LOG)
        if self.log_identity and (log and (log.st_dev, log.st_ino)) != self.log_identity:
            self._has_lost_log = True
            raise self.refusal(_LOG_LOST)
        return log.st_size if log else 0

    def check_frozen(self) -> None:
        if self.log_size() or self._stamp() != self.frozen_at:
            raise self.refusal(_CHANGED)

    def _stamp(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_mtime_ns, status.st_size
