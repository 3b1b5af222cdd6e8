"""Opens the files that are read and written: gzip, progress, and the guard on databases."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from partiql.engine.errors import DynamoDBError, StorageError
from partiql.formats.errors import ContentError, NeedsOption, TransferError, shown
from partiql.formats.escapes import escape_controls

MAX_RECORD_CHARACTERS = 8 << 20
MAX_COLUMNS = 20_000

_MAX_RECORD_VALUES = 500_000
"""Each comma or bracket, in a string or not, stands for about a byte of the item at least."""
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_GZIP_RATIO = 500
_UNCHECKED_BYTES = 4 << 20
_LOOK_AHEAD_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 16
_MAX_MESSAGE = 500

Progress = Callable[[str, int, int], None]
"""Takes a file's name, the bytes read and its size."""


def no_progress(name: str, done: int, size: int) -> None:
    pass


class RecordTooLong(ContentError):
    def __init__(self) -> None:
        super().__init__("this record is far too large for an item, which holds 400 KB")


class RecordMeter:
    """Stops a record as it grows, before decoding it would take much time or memory."""

    def __init__(self) -> None:
        self._characters = self._values = 0

    def add(self, text: str) -> None:
        self._characters += len(text)
        self._values += text.count(",") + text.count("[") + text.count("{")
        if self._characters > MAX_RECORD_CHARACTERS or self._values > _MAX_RECORD_VALUES:
            raise RecordTooLong


class Source:
    """A file that can be read more than once."""

    def __init__(self, path: Path, name: str, encoding: str, progress: Progress) -> None:
        self.path = path
        self.name = name
        self.encoding = encoding
        self.progress = progress
        self.line = 0
        """Where the record in hand starts, or the fault is; 0 for the file as a whole."""
        self.unit = "line"
        """What `line` counts."""
        self._is_measured = False

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    @contextmanager
    def content(self) -> Iterator["io.BufferedReader[Any]"]:
        """The bytes from the start, gunzipped and without a byte order mark."""
        with self.path.open("rb") as file:
            if not self._is_measured:
                _Unpacked(self, file).look_ahead()
                self._is_measured = True
            content = io.BufferedReader(_Unpacked(self, file), _BUFFER_BYTES)
            mark = "\ufeff".encode("utf-8" if self.is_utf8 else self.encoding, "ignore")
            if content.peek().startswith(mark):
                content.read(len(mark))
            yield content

    @contextmanager
    def text(self, line: int = 1) -> Iterator[TextIO]:
        """The text, with line ends as they are. Only UTF-8 can start at a later line."""
        with self.content() as content:
            for _ in range(line - 1):
                content.readline()
            yield io.TextIOWrapper(content, self.encoding, newline="")

    def lines(self) -> Iterator[str]:
        """Each line, cut off if it is longer than any record may be."""
        with self.text() as text:
            while line := text.readline(MAX_RECORD_CHARACTERS + 1):
                yield line

    @contextmanager
    def blamed(self, option_hint: str | None = None) -> Iterator[None]:
        """Report whatever goes wrong in the block as a fault of this file.

        `option_hint` is added to a message that names an option.
        """
        self.line = 0
        try:
            yield
        except ContentError as error:
            fault = self._fault(str(error), self.line, error.attribute)
            raise fault.at(None, option_hint if isinstance(error, NeedsOption) else None) from None
        except (StorageError, TransferError):
            raise
        except DynamoDBError as error:
            raise self._fault(error.message, self.line) from None
        except RecursionError:
            raise self._fault("values are nested too deeply", self.line) from None
        except UnicodeError:
            raise self._fault(
                f"this is not {self.encoding} text; name its encoding, as in --encoding cp1252 "
                "or --encoding utf-16"
            ).at(None, option_hint) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self._fault(f"the gzip data is damaged or cut short ({error})") from None
        except OSError as error:
            raise self._fault(error.strerror or str(error)) from None

    def _fault(self, message: str, line: int = 0, attribute: str | None = None) -> TransferError:
        place = self.name
        if line:
            place += f", {self.unit} {line}"
        if attribute is not None:
            place += f", attribute {shown(attribute)}"
        if len(message) > _MAX_MESSAGE:
            message = message[:_MAX_MESSAGE] + "..."
        return TransferError(escape_controls(f"{place}: {message}"))


class _Unpacked(io.RawIOBase):
    """A file's bytes, gunzipped if need be. Reading them reports progress."""

    def __init__(self, source: Source, file: BinaryIO) -> None:
        self._source = source
        self._file = file
        self._size = source.path.stat().st_size
        file.seek(0)
        self._is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        file.seek(0)
        self._content = gzip.GzipFile(fileobj=file) if self._is_gzip else file

    def look_ahead(self) -> None:
        """Unpacking is far quicker than parsing, so this finds most gzip bombs at once."""
        while self._is_gzip and self._content.tell() < _LOOK_AHEAD_BYTES:
            if not self.read(_BUFFER_BYTES):
                return

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._content.read(len(buffer))
        if self._content.tell() > max(_UNCHECKED_BYTES, self._file.tell() * _MAX_GZIP_RATIO):
            raise ContentError(
                f"it unpacks to over {_MAX_GZIP_RATIO} times its size; if you trust it, "
                "gunzip it first"
            )
        buffer[: len(data)] = data
        self._source.progress(self._source.name, self._file.tell(), self._size)
        return len(data)


_HEADER = b"SQLite format 3\0"
_COMPANIONS = ("-wal", "-shm", "-journal")


def refuse_database(path: Path, open_database: str | None = None) -> None:
    """Raise if the path is a database, or one of the files that SQLite keeps beside one."""
    real = os.path.realpath(path)
    live = [os.path.realpath(open_database)] if open_database else []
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


@contextmanager
def read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = error.filename or "the input"
        raise TransferError(f"cannot read {name}: {error.strerror}") from None
