"""The files that the shell reads scripts from and writes results to."""

from pathlib import Path
from typing import Literal, TextIO

from partiql import Database
from partiql.formats.files import refuse_database
from partiql.shell.errors import Script, ShellError


def decode_script(content: bytes, name: str) -> Script:
    """Line ends stay as they are, since a string may hold them."""
    try:
        return Script(content.decode("utf-8-sig"), name)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ShellError(f"{name}, line {line}: not UTF-8 text", "Save it as UTF-8.") from None


def read_script(path: Path, db: Database) -> Script:
    refuse_database(path, db.location)
    return decode_script(path.read_bytes(), str(path))


def open_output(path: Path, mode: Literal["x", "w", "a"], db: Database) -> TextIO:
    refuse_database(path, db.location)
    if mode == "x" and path.is_file():
        raise ShellError(f"{path} already exists", "Add --append or --replace.")
    # A device or a pipe, such as /dev/null, exists but has nothing to lose.
    mode = "a" if mode == "x" and path.exists() else mode
    return path.open(mode, encoding="utf-8", newline="")
