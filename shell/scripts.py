"""Scripts: reading one as it arrives, and making its writes in groups."""

import codecs
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_config_path

from partiql import Database, DynamoDBError, StorageError, ValidationException
from partiql.formats.files import refuse_database
from partiql.grammar.scripts import Piece
from partiql.grammar.tokens import NAME, NUMBER, QUOTED_NAME, STRING
from partiql.shell.errors import FORESEEN, Failure, ShellError
from partiql.shell.render.terminal import note

STDIN = "<stdin>"

_CHUNK_BYTES = 1 << 18
_is_write = re.compile("INSERT|UPSERT|UPDATE|DELETE", re.IGNORECASE).match
_plain_insert = re.compile(
    rf"(INSERT\s+INTO\s+(?:{NAME}|{QUOTED_NAME})\s+VALUE\s*)"
    rf"\{{(?>(?:[\s,:{{}}\[\]<>]++|x?{STRING}|-?{NUMBER}|true|false|null)*)(?<=\}})",
    re.IGNORECASE,
).fullmatch


class Script(NamedTuple):
    chunks: Iterable[str]
    name: str | None = None
    """None for what was typed at the prompt."""


def start_up_file() -> Path:
    return user_config_path("partiql") / "init.sql"


def read_script(path: Path, db: Database) -> Script:
    def chunks() -> Iterator[str]:
        with path.open("rb") as file:
            yield from stream_script(file, str(path)).chunks

    refuse_database(path, db.location)
    return Script(chunks(), str(path))


def stream_script(stream: BufferedIOBase, name: str) -> Script:
    """A script that runs as it arrives. Line ends are kept, since a string may hold them."""

    def chunks() -> Iterator[str]:
        lines = 1
        try:
            content = iter(lambda: stream.read1(_CHUNK_BYTES), b"")
            for chunk in codecs.iterdecode(content, "utf-8-sig"):
                lines += chunk.count("\n")
                yield chunk
        except UnicodeDecodeError as error:
            line = lines + error.object.count(b"\n", 0, error.start)
            raise ShellError(f"{name}, line {line}: not UTF-8 text", "Save it as UTF-8.") from None

    return Script(chunks(), name)


def insert_start(piece: Piece) -> str | None:
    """The `INSERT INTO table VALUE ` before one item that is all literals, as a dump has them."""
    match = _plain_insert(piece.text)
    return match[1] if match else None


def insert_together(db: Database, start: str, pieces: list[Piece]) -> bool:
    """Run INSERTs with the same start as one statement, which takes a third of the time.

    If any is refused, none is done. The caller then runs each, to stop at the right one.
    """
    items = ", ".join([piece.text[len(start) :] for piece in pieces])
    try:
        with db.transaction():
            if db.sql(f"{start}[{items}]").rowcount != len(pieces):
                raise ValidationException("A statement did not hold exactly one item")
    except StorageError:
        raise  # It may have ended the script's transaction, so no statement may be tried again.
    except DynamoDBError:
        return False
    return True


class GroupCommit:
    """Commits consecutive writes together, since a commit to a file costs more than a write.

    A group ends before the script shows a result, waits for input or stops. So whatever someone
    may take to be done is on the disk, as if each statement had been committed by itself.
    """

    def __init__(self, script: str | None) -> None:
        self._script = script
        self._open: tuple[Database, Piece] | None = None
        """The database and the first statement of the group."""
        self._messages: list[str] = []

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def announce(self, message: str) -> None:
        """Tell of a write, once it is committed."""
        if self._open:
            self._messages.append(message)
        else:
            note(message)

    def admit(self, db: Database, piece: Piece) -> None:
        """Let a statement join the group, or else end the group before it runs."""
        if not _is_write(piece.text) or "RETURNING" in piece.text.upper():
            self.end()
        elif not self._open and db.location and not db.in_transaction:
            db.sql("BEGIN")
            self._open = db, piece

    def end(self) -> None:
        if self._open:
            (db, first), self._open = self._open, None
            messages, self._messages = self._messages, []
            with _signals_held():
                try:
                    db.sql("COMMIT")
                except FORESEEN as error:
                    # Nothing from there on is done, so that is where the script stopped.
                    raise Failure(error, self._script, first) from error
                for message in messages:
                    note(message)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Let Ctrl-C and `kill` wait for the block, so that they leave no doubt about a commit."""
    if sys.platform == "win32":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
