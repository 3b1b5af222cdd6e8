"""Keeps database files from being read as text or written over."""

import os
from pathlib import Path

import partiql
from partiql.shell.transfer.errors import TransferError

_HEADER = b"SQLite format 3\0"
_COMPANIONS = ("-wal", "-shm", "-journal")


def refuse_database(path: Path, db: partiql.Database) -> None:
    """Raise if the path is a database, or one of the files that SQLite keeps beside one."""
    real = os.path.realpath(path)
    live = [] if db.is_remote or not db.location else [os.path.realpath(db.location)]
    own = [name + suffix for name in live for suffix in ("", *_COMPANIONS)]
    # Merely opening and closing a live database's files would drop this process's locks on them.
    if real in own or (path.exists() and any(_is_same(path, Path(name)) for name in own)):
        raise TransferError(f"{path} belongs to the open database")
    if _is_database(path):
        raise TransferError(f"{path} is a database")
    for suffix in _COMPANIONS:
        if real.endswith(suffix) and _is_database(Path(real.removesuffix(suffix))):
            raise TransferError(f"{path} belongs to a database")


def _is_same(path: Path, other: Path) -> bool:
    return other.exists() and path.samefile(other)


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER
