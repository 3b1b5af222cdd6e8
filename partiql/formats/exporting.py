"""Writes a table's items to a file, or tables as a script that recreates them."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from partiql.engine.errors import AccessDeniedException
from partiql.engine.planner.ddl import create_index_sql, create_table_sql
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item
from partiql.formats.datasets import DatabaseLike, has_table
from partiql.formats.errors import TransferError, listed, shown
from partiql.formats.escapes import escape_controls
from partiql.formats.files import COMPRESSORS, plain_name, refuse_database
from partiql.formats.writers import FORMAT_FLAG, WRITERS, Style, TypeLost
from partiql.grammar.printer import value_to_sql
from partiql.grammar.tokens import quote_name

STDOUT = ("-", "/dev/stdout")
"""Replacing what /dev/stdout points to would empty a file that the caller appends to."""

FILE_FORMATS = (*WRITERS, "parquet")
FORMATS_BY_SUFFIX = {f".{name}": name for name in FILE_FORMATS if name != "dynamodb-json"}
FORMATS_BY_SUFFIX[".ndjson"] = "jsonl"


def write_items(
    items: Iterable[Item],
    file: str,
    *,
    columns: Sequence[str] | None = None,
    key_names: Sequence[str] = (),
    format: str | None = None,
    bom: bool = False,
    formula_guard: bool = True,
    database: str | None = None,
    warn: Callable[[str], object] | None = None,
    spelling: str = FORMAT_FLAG,
) -> int:
    """Write items to a file, or to stdout for `-`, and return their number.

    Without `columns` the items bring their own, after `key_names`. `database` is the location of
    the open database, which must not be overwritten, and `warn` hears of a type that CSV loses.
    `spelling` is how this user names a format, for advice.
    """
    chosen = format or format_by_name(file)
    if chosen not in FILE_FORMATS:
        raise TransferError(f"the name {file} does not end in {', '.join(FORMATS_BY_SUFFIX)}")
    if bom and chosen not in ("csv", "tsv"):
        raise TransferError("only CSV and TSV may have a byte order mark")
    style = Style(
        formula_guard=formula_guard,
        # A name such as backup.json does not say that losing types is all right.
        keep_types=format is None,
        on_type_lost=warn and (lambda lost: warn(f"That turned {lost.advice(spelling)}.")),
        bom=bom,
    )
    path, first = Path(os.path.expanduser(file)), key_names if columns is None else columns
    if not (to_stdout := file in STDOUT):
        refuse_database(path, database)
    try:
        if chosen == "parquet":
            from partiql.formats.arrow import write_parquet

            if to_stdout and sys.stdout.isatty():
                raise TransferError("Parquet is not for a terminal; name a file")
            # Parquet compresses its own pages, and its readers do not unpack a file.
            with nullcontext(sys.stdout.buffer) if to_stdout else _binary_file(path) as binary:
                return write_parquet(items, binary, first)
        with nullcontext(sys.stdout) if to_stdout else _text_file(path) as out:
            count = WRITERS[chosen](items, out, first, columns is None, style)
            out.flush()
            return count
    except TypeLost as lost:
        raise TransferError(
            f"plain JSON would turn {lost.advice(spelling)}, "
            f"or {spelling.format(chosen)} to accept that"
        ) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TransferError(f"cannot write {file}: {error.strerror or error}") from None


def copy_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `COPY ... TO`, checked, as arguments of `write_items`."""
    for name, value in given.items():
        if name == "format":
            if value not in FILE_FORMATS:
                hint = f"The formats are {', '.join(FILE_FORMATS)}."
                raise TransferError(f"there is no format {shown(str(value))}").with_hint(hint)
        elif name not in ("bom", "formula_guard"):
            hint = "The options are format, bom and formula_guard."
            raise TransferError(f"COPY has no option {shown(name)}").with_hint(hint)
        elif not isinstance(value, bool):
            raise TransferError(f"the option {name} is true or false")
    return {**given, "spelling": "(format => '{}')"}


def table_schema(db: DatabaseLike, name: str) -> Table:
    if has_table(db, name):
        return db.schema(name)
    message = f"there is no table {shown(name)}"
    with suppress(AccessDeniedException):
        names = db.table_names()
        message += f"; the tables are {listed(names)}" if names else "; the database has no tables"
    raise TransferError(message)


def format_by_name(file: str) -> str | None:
    return FORMATS_BY_SUFFIX.get(plain_name(Path(file.lower())).suffix)


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    if (module := COMPRESSORS.get(path.suffix.lower())) == "zipfile":
        raise TransferError("zip archives are read but not written; end the name in .gz")
    # gzip's default level, 9, is far slower.
    level = {"compresslevel": 6} if module == "gzip" else {}
    with _binary_file(path) as file:
        packed = import_module(module).open(file, "wb", **level) if module else file
        with io.TextIOWrapper(packed, "utf-8", newline="") as text:
            yield text


def _binary_file(path: Path) -> AbstractContextManager[BinaryIO]:
    # A device or a pipe has nothing to lose, and must not be replaced by a file.
    return path.open("wb") if path.exists() and not path.is_file() else _replacing(path)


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


def write_dump(db: DatabaseLike, out: TextIO, tables: Sequence[str] = ()) -> None:
    """Dump these tables, or all. The script is one transaction, so half a dump loads nothing."""
    is_terminal = out.isatty()
    with db.snapshot() as frozen:
        schemas = [table_schema(frozen, n) for n in dict.fromkeys(tables or frozen.table_names())]
        out.write("BEGIN;\n")
        for table in schemas:
            for statement in _statements(frozen, table):
                out.write(f"{escape_controls(statement) if is_terminal else statement};\n")
        out.write("COMMIT;\n")


def late_indexes(table: Table) -> tuple[list[str], list[str]]:
    """The statements that drop a table's incomplete indexes, and those that make them again.

    Such an index was added to items whose keys it cannot hold. It would refuse them if it were
    there first, so a dump or a copy also adds it after the items.
    """
    late = [index for index in table.all_indexes if not index.complete]
    drops = [f"DROP INDEX {quote_name(str(i.name))} ON {quote_name(table.name)}" for i in late]
    return drops, [create_index_sql(table, index) for index in late]


def _statements(db: DatabaseLike, table: Table) -> Iterator[str]:
    name, (drops, creations) = quote_name(table.name), late_indexes(table)
    yield create_table_sql(table)
    yield from drops
    for item in db.items(table.name):
        yield f"INSERT INTO {name} VALUE {value_to_sql({'M': table.key_of(item) | item})}"
    yield from creations
