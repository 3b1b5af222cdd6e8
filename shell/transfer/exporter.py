"""Writes a table's items to a file."""

import gzip
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, TextIO

import partiql
from partiql.grammar.tokens import quote_name
from partiql.shell.render.terminal import STATUS, counted
from partiql.shell.transfer.errors import TransferError, UsageError, listed, shown
from partiql.shell.transfer.guard import refuse_database
from partiql.shell.transfer.items import Item
from partiql.shell.transfer.writers import WRITERS

_FORMATS_BY_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}


def export_table(db: partiql.Database, table: str, file: str, format: str | None) -> str:
    """Write the table to a file, or to stdout for `-`. Returns a summary."""
    path = Path(file)
    format = format or _format_of(path)
    key_names = find_table(db, table).primary.key_names
    # Replacing what /dev/stdout points to would empty a file that the caller appends to.
    to_stdout = file in ("-", "/dev/stdout")
    if not to_stdout:
        refuse_database(path, db)
    try:
        with (
            nullcontext() if to_stdout else STATUS,
            nullcontext(sys.stdout) if to_stdout else _text_file(path) as out,
        ):
            count = WRITERS[format](all_items(db, table), out, key_names, True)
            out.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TransferError(f"cannot write {file}: {error.strerror or error}") from None
    return f"Exported {counted(count, 'item')} to {'stdout' if to_stdout else file} as {format}."


def find_table(db: partiql.Database, name: str) -> partiql.Table:
    try:
        return db.schema(name)
    except (partiql.ResourceNotFoundException, partiql.ValidationException):
        names = db.table_names()
        others = f"the tables are {listed(names)}" if names else "the database has no tables"
        raise TransferError(f"there is no table {shown(name)}; {others}") from None


def all_items(db: partiql.Database, table: str) -> Iterator[Item]:
    return db.sql(f"SELECT * FROM {quote_name(table)}").items()


def _format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS_BY_SUFFIX:
        raise UsageError(
            f"the name {path} does not end in {', '.join(_FORMATS_BY_SUFFIX)}; "
            f"give --format, one of {', '.join(WRITERS)}"
        )
    return _FORMATS_BY_SUFFIX[suffix]


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    # A device or a pipe has nothing to lose, and must not be replaced by a file.
    is_stream = path.exists() and not path.is_file()
    with path.open("wb") if is_stream else _replacing(path) as file:
        packed = gzip.GzipFile("", "wb", 6, file) if path.suffix.lower() == ".gz" else file
        with io.TextIOWrapper(packed, "utf-8", newline="") as text:
            yield text


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended well."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".export-{secrets.token_hex(6)}.tmp")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("Permission denied")
    with draft.open("xb") as file:
        try:
            if target.exists():
                shutil.copymode(target, draft)
            # The caller closes its own handle; this one stays open for the sync.
            with open(file.fileno(), "wb", closefd=False) as handle:
                yield handle
            os.fsync(file.fileno())
            file.close()
            draft.replace(target)
        finally:
            file.close()
            draft.unlink(missing_ok=True)
