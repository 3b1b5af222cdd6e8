"""The files that the shell reads scripts from and writes results to."""

import os
from pathlib import Path
from typing import Literal, TextIO

from partiql import Database
from partiql.shell.errors import Script, ShellError

_DATABASE_HEADER = b"SQLite format 3\0"


def decode_script(content: bytes, name: str) -> Script:
    """Line ends stay as they are, since a string may hold them."""
    try:
        return Script(content.decode("utf-8-sig"), name)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ShellError(f"{name}, line {line}: not UTF-8 text", "save it as UTF-8") from None


def read_script(path: Path, db: Database) -> Script:
    _refuse_database(path, db)
    return decode_script(path.read_bytes(), str(path))


def open_output(path: Path, mode: Literal["x", "w", "a"], db: Database) -> TextIO:
    _refuse_database(path, db)
    if mode == "x" and path.is_file():
        raise ShellError(f"{path} already exists", "add --append or --replace")
    # A device or a pipe, such as /dev/null, exists but has nothing to lose.
    mode = "a" if mode == "x" and path.exists() else mode
    return path.open(mode, encoding="utf-8", newline="")


def _refuse_database(path: Path, db: Database) -> None:
    if not path.is_file():
        return
    # Merely opening and closing a live database's files would drop this process's locks on them.
    live = os.path.realpath(db.location) if db.location else None
    own_files = [Path(live + suffix) for suffix in ("", "-wal", "-shm")] if live else []
    if any(own.exists() and path.samefile(own) for own in own_files):
        raise ShellError(f"{path} belongs to the open database")
    with path.open("rb") as file:
        if file.read(len(_DATABASE_HEADER)) == _DATABASE_HEADER:
            raise ShellError(f"{path} is a database")
