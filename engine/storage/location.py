"""Where a database file is, what may be done to it there, and how its failures are worded."""

import os

import apsw

from partiql.engine.errors import BusyError, ReadOnlyError, StorageError

LOG = "-wal"
SHARED_MEMORY = "-shm"
SIDE_FILES = (LOG, SHARED_MEMORY, "-journal")
FAILURES = (apsw.Error, OSError)

_FAULTS: dict[type[Exception], str] = {
    apsw.NotADBError: "it is not a partiql database",
    apsw.CorruptError: "the file is truncated or damaged",
    apsw.FullError: "the disk is full",
    apsw.CantOpenError: "too many files are open, or there is no permission",
}


def temporary_failure(error: Exception) -> StorageError:
    """A failure of SQLite's temporary file, which is seldom on the database's disk."""
    # SQLite takes the first of these that it can write to.
    folders = [*map(os.getenv, ("SQLITE_TMPDIR", "TMPDIR")), "/var/tmp", "/usr/tmp", "/tmp"]
    folder = next((each for each in folders if each and os.access(each, os.W_OK)), "TMP")
    reason = _FAULTS.get(type(error), error)
    return StorageError(f"Cannot keep a large transaction's changes in {folder}: {reason}").at(
        None, "Make room there, or start again with another folder in SQLITE_TMPDIR."
    )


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
        """What tells this file from another that takes its name."""
        return (status.st_dev, status.st_ino) if (status := self.status(suffix)) else None

    def log_size(self) -> int | None:
        return status.st_size if (status := self.status(LOG)) else None

    def refusal(self, reason: str) -> StorageError:
        return StorageError(f"Cannot use {self.name}: {reason}")

    def read_only(self, reason: str) -> ReadOnlyError:
        return ReadOnlyError(f"Cannot write to {self.name}: {reason}")

    def failure(self, error: Exception, timeout: float = 0) -> StorageError:
        """One of `FAILURES` as our own error."""
        if isinstance(error, apsw.BusyError):
            return BusyError(f"Another writer still holds {self.name} after {timeout:g} s")
        if isinstance(error, apsw.ReadOnlyError):
            return self.read_only("the file, its log or its folder is read-only")
        reason = error.strerror if isinstance(error, OSError) else _FAULTS.get(type(error))
        return self.refusal(reason or str(error))
