"""Opens the files that are read and written: compression, progress, and the guard on databases."""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from partiql.engine.errors import DynamoDBError, StorageError
from partiql.formats.errors import ContentError, Fix, TransferError, listed, shown
from partiql.formats.escapes import escape_controls
from partiql.formats.options import Options

MAX_RECORD_CHARACTERS = 8 << 20
MAX_COLUMNS = 20_000
ION_RECORD_START = re.compile(r"\$ion_1_0\b|\{\s*Item\s*:")

_MAX_RECORD_VALUES = 500_000
"""Each comma or bracket, in a string or not, stands for about a byte of the item at least."""
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zip": "zipfile"}
"""The module for each suffix. It is imported when needed, to start quickly."""
_compression = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh\d(?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ)|(?P<zip>PK[\3\5][\4\6])"
    rb"|(?P<zst>\(\xb5/\xfd|[P-_]\*M\x18)"
).match
_MAX_RATIO = 500
_UNCHECKED_BYTES = 4 << 20
_LOOK_AHEAD_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 16
_MAX_MESSAGE = 500

ReadProgress = Callable[[str, int, int], None]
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


class InputFile:
    """A file that can be read more than once."""

    def __init__(self, path: Path, name: str, options: Options, progress: ReadProgress) -> None:
        self.path = path
        self.name = name
        self.options = options
        self.progress = progress
        self.notes: list[str] = []
        """Choices of the reader that the user should hear of."""
        self.line = 0
        """Where the record in hand starts, or the fault is; 0 for the file as a whole."""
        self.unit = "line"
        """What `line` counts."""
        self._is_measured = False

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.options.encoding).name in ("utf-8", "utf-8-sig")

    @contextmanager
    def content(self) -> Iterator["io.BufferedReader[Any]"]:
        """The bytes from the start, unpacked and without a byte order mark."""
        with self.path.open("rb") as file:
            if not self._is_measured:
                _Unpacked(self, file).look_ahead()
                self._is_measured = True
            content = io.BufferedReader(_Unpacked(self, file), _BUFFER_BYTES)
            mark = "\ufeff".encode("utf-8" if self.is_utf8 else self.options.encoding, "ignore")
            if content.peek().startswith(mark):
                content.read(len(mark))
            yield content

    @contextmanager
    def text(self, line: int = 1) -> Iterator[TextIO]:
        """The text, with line ends as they are. Only UTF-8 can start at a later line."""
        with self.content() as content:
            for _ in range(line - 1):
                content.readline()
            yield io.TextIOWrapper(content, self.options.encoding, newline="")

    def note(self, choice: str, fixes: Sequence[Fix] = ()) -> None:
        self.notes.append(f"{choice} ({self.options.advice(fixes)})" if fixes else choice)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Report whatever goes wrong in the block as a fault of this file."""
        self.line = 0
        try:
            yield
        except (StorageError, TransferError):
            raise
        except (ContentError, DynamoDBError) as error:
            raise self._fault(error, self.line) from None
        except RecursionError:
            raise self._fault(ContentError("values are nested too deeply"), self.line) from None
        except UnicodeError:
            fixes = [
                Fix("encoding", "cp1252", "for Western text from Windows"),
                Fix("encoding", "utf-16", "for UTF-16; other encodings are named likewise"),
            ]
            wrong = ContentError(f"this is not {self.options.encoding} text", fixes=fixes)
            raise self._fault(wrong) from None
        except OSError as error:
            raise self._fault(ContentError(error.strerror or str(error))) from None

    def _fault(self, error: Exception, line: int = 0) -> TransferError:
        place, message, hint = self.name, str(error), None
        if line:
            place += f", {self.unit} {line}"
        if len(message) > _MAX_MESSAGE:
            message = message[:_MAX_MESSAGE] + "..."
        if isinstance(error, ContentError):
            if error.attribute is not None:
                place += f", attribute {shown(error.attribute)}"
            if error.fixes and self.options.query:
                hint = escape_controls(f"Write {self.options.advice(error.fixes)}.")
            elif error.fixes:
                message += f"; give {self.options.advice(error.fixes)}"
        return TransferError(escape_controls(f"{place}: {message}")).with_hint(hint)


def lines_of(text: TextIO) -> Iterator[str]:
    """Each line, cut off if it is longer than any record may be."""
    return iter(lambda: text.readline(MAX_RECORD_CHARACTERS + 1), "")


def plain_name(path: Path) -> Path:
    """The name of a file once it is unpacked: `orders.csv` for `logs/orders.csv.gz`."""
    return Path(path.stem if path.suffix.lower() in COMPRESSORS else path.name)


class _Unpacked(io.RawIOBase):
    """A file's bytes, unpacked if need be. Reading them reports progress."""

    def __init__(self, source: InputFile, file: BinaryIO) -> None:
        self._source = source
        self._file = self._content = file
        self._size = source.path.stat().st_size
        file.seek(0)
        packed = _compression(file.read(16))
        file.seek(0)
        self._module = COMPRESSORS[f".{packed.lastgroup}"] if packed else None
        if self._module:
            with self._damage():
                self._content = _unpack(import_module(self._module), file)

    def look_ahead(self) -> None:
        """Unpacking is far quicker than parsing, so this finds most bombs at once."""
        while self._module and self._content.tell() < _LOOK_AHEAD_BYTES:
            if not self.read(_BUFFER_BYTES):
                return

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._damage():
            data = self._content.read(len(buffer))
        if self._content.tell() > max(_UNCHECKED_BYTES, self._file.tell() * _MAX_RATIO):
            raise ContentError(
                f"it unpacks to over {_MAX_RATIO} times its size; if you trust it, unpack it first"
            )
        buffer[: len(data)] = data
        self._source.progress(self._source.name, self._file.tell(), self._size)
        return len(data)

    @contextmanager
    def _damage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The five modules have no error class in common.
            if isinstance(error, ContentError) or not self._module:
                raise
            self._source.line, kind = 0, self._module.rpartition(".")[2]
            raise ContentError(f"the {kind} data is damaged or cut short ({error})") from None


def _unpack(module: Any, file: BinaryIO) -> Any:
    if module.__name__ != "zipfile":
        return module.open(file)
    archive = module.ZipFile(file)
    # Folders end in a slash, and macOS adds hidden files of its own.
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
    if len(names) != 1:
        raise ContentError(f"this zip archive holds {listed(names) or 'no file'}; unzip it first")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise ContentError("this zip archive has a password; unzip it first")
    return archive.open(names[0])


_HEADER = b"SQLite format 3\0"
_COMPANIONS = ("-wal", "-shm", "-journal")


def refuse_database(path: Path, open_database: str | None = None) -> None:
    """Raise if the path is a database, or one of the files that SQLite keeps beside one."""
    real = os.path.realpath(path)
    live = [os.path.realpath(open_database)] if open_database else []
    own = [name + suffix for name in live for suffix in ("", *_COMPANIONS)]
    # Merely opening and closing a live database's files would drop this process's locks on them.
    if real in own or (path.exists() and any(map(path.samefile, filter(os.path.exists, own)))):
        raise TransferError(f"{path} belongs to the open database")
    if _is_database(path):
        raise TransferError(f"{path} is a database")
    for suffix in _COMPANIONS:
        if real.endswith(suffix) and _is_database(Path(real.removesuffix(suffix))):
            raise TransferError(f"{path} belongs to a database")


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
