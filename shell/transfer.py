"""The commands `import`, `export` and `copy`: their arguments, progress and summaries."""

import os
import re
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from os.path import expanduser

import partiql
from partiql.formats.copying import TableCopy, Written
from partiql.formats.datasets import Confirm, has_table
from partiql.formats.errors import TransferError, counted
from partiql.formats.exporting import (
    FILE_FORMATS,
    FORMATS_BY_SUFFIX,
    STDOUT,
    format_by_name,
    table_schema,
    write_items,
)
from partiql.formats.importing import Imported, User, import_files
from partiql.formats.options import Options, Overwrite, parse_key, parse_names
from partiql.formats.readers import READERS
from partiql.shell.arguments import (
    LOCATIONS,
    Parser,
    checked_by,
    leaving_no_empty_file,
    open_database,
)
from partiql.shell.errors import UsageError
from partiql.shell.questions import confirmer
from partiql.shell.render.terminal import STATUS, advise, note

_IMPORT_EXAMPLES = """\
examples:
  {command} orders.csv --key customer,placed     a new table, orders
  {command} prices.csv --table app --merge       into items that exist
  {command} model.json                           a NoSQL Workbench model
  {command} template.yaml seed.json              a table, then its items
  {command} AWSDynamoDB/01234-abcd --key pk,sk   a whole export to S3"""

_EXPORT_EXAMPLES = """\
examples:
  {command} orders orders.csv
  {command} orders orders.json.gz --format dynamodb-json    keeps every type"""

_COPY_EXAMPLES = """\
examples:
  {command} dynamodb://eu-west-1 shop.db orders customers     to explore them locally
  {command} shop.db dynamodb://eu-west-1 orders --max-wcu 50
  {command} shop.db shop.db orders --where "state = 'open'" --as open_orders"""

_is_bare_name = re.compile(r"\w[\w-]*").fullmatch


def import_main(words: Sequence[str]) -> None:
    given = _import_parser("partiql import", with_database=True).parse(words)
    with leaving_no_empty_file(given.database), open_database(given.database, given) as db:
        note(_import(db, given, User(confirm=confirmer(given.yes))))


def export_main(words: Sequence[str]) -> None:
    given = _export_parser("partiql export", with_database=True).parse(words)
    with open_database(given.database, given, read_only=True) as db:
        note(_export(db, given))


def copy_main(words: Sequence[str]) -> None:
    given = _copy_parser().parse(words)
    if given.name is not None and len(set(given.tables)) > 1:
        raise UsageError("--as names the copy of one table")
    overwrite = _options(given).overwrite
    with (
        open_database(given.source, given, read_only=True) as live,
        live.snapshot() as source,
        leaving_no_empty_file(given.target),
        open_database(given.target, given) as target,
        STATUS,
    ):
        confirm = confirmer(given.yes)
        copy = TableCopy(source, target, given.tables, overwrite, confirm, given.where, given.name)
        tables = copy.run()
    for warning in copy.warnings:
        advise("warning", warning)
    new_name = f" as {given.name}" if given.name else ""
    note(
        " ".join(
            f"Copied {counted(written.items, 'item')} of {name}{new_name}."
            + _overwritten(written, overwrite)
            for name, written in tables.items()
        )
    )


def run_import(
    db: partiql.Database,
    words: Sequence[str],
    confirm: Confirm,
    on_write: Callable[..., object] | None = None,
    asks: bool = False,
) -> str:
    """Import as the words after `.import` say, and return a summary.

    With `asks`, `confirm` is also asked before items of a local database are overwritten.
    """
    given = _import_parser(".import").parse(words)
    # sqlite3 takes `.import FILE TABLE`.
    last = given.files[-1]
    if len(given.files) == 2 and given.table is None and _may_be_table(db, last):
        given.table = given.files.pop()
    return _import(db, given, User(confirm=confirm, is_at_prompt=asks, on_write=on_write))


def run_export(db: partiql.Database, words: Sequence[str]) -> str:
    """Export as the words after `.export` say. Returns a summary."""
    return _export(db, _export_parser(".export").parse(words))


def _may_be_table(db: partiql.Database, word: str) -> bool:
    """A misspelt file such as `seed.jsno` must not become a table."""
    if os.path.isfile(word):
        return False
    return has_table(db, word) or (bool(_is_bare_name(word)) and not os.path.exists(word))


def _export(db: partiql.Database, given: Namespace) -> str:
    format = given.format or format_by_name(given.file)
    if format is None:
        raise UsageError(
            f"the name {given.file} does not end in {', '.join(FORMATS_BY_SUFFIX)}; "
            f"give --format, one of {', '.join(FILE_FORMATS)}"
        )
    losses: list[str] = []
    to_stdout = given.file in STDOUT
    with nullcontext() if to_stdout else STATUS, db.snapshot() as frozen:
        key_names = table_schema(frozen, given.table).primary.key_names
        count = write_items(
            frozen.items(given.table),
            given.file,
            key_names=key_names,
            format=given.format,
            bom=given.bom,
            formula_guard=given.formula_guard,
            database=db.location,
            warn=losses.append,
        )
    target = "stdout" if to_stdout else given.file
    return " ".join([f"Exported {counted(count, 'item')} to {target} as {format}.", *losses])


def _options(given: Namespace) -> Options:
    """Each argument that is named like an option."""
    values = {name: getattr(given, name, None) for name in Options.__struct_fields__}
    values["parameters"] = dict(values["parameters"] or ())
    # Before Python 3.13, argparse makes an empty list of the value in --null=--.
    values["null"] = ["--" if mark == [] else mark for mark in values["null"] or ()]
    try:
        return Options(**{name: value for name, value in values.items() if value is not None})
    except TransferError as error:
        raise UsageError(error.message) from None


def _import(db: partiql.Database, given: Namespace, user: User) -> str:
    options = _options(given)
    user = user._replace(progress=partial(STATUS.report, "reading", unit="B"))
    with STATUS:
        tables = import_files(db, given.files, options, partiql.connect, user)
    summaries = (_summary(table, options.overwrite) for table in tables)
    return " ".join(chain.from_iterable(summaries)) or "There was nothing to import."


def _summary(table: Imported, overwrite: Overwrite) -> Iterator[str]:
    if any(dataset.content for dataset in table.datasets):
        where = f"the new table {table.name}" if table.is_new else table.name
        imported = f"Imported {counted(table.written.items, 'item')} into {where}."
        yield imported + _overwritten(table.written, overwrite)
    elif table.is_new:
        yield f"Created the table {table.name}."
    elif not table.changes:
        yield f"The table {table.name} already exists."
    yield from table.notes


def _overwritten(written: Written, overwrite: Overwrite) -> str:
    verb = "Updated" if overwrite == "merge" else "Replaced"
    count = written.overwritten
    return f" {verb} {counted(count, 'item')} with the same key." if count else ""


def _import_parser(command: str, with_database: bool = False) -> Parser:
    parser = _parser(
        command,
        with_database,
        "Load items and table definitions from files. Locally it is all or nothing.",
        _IMPORT_EXAMPLES,
    )
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=expanduser,
        metavar="FILE",
        help="a file or a glob; the folder of an S3 export, dynamodump or a dataset; - for stdin",
    )
    add(
        "--table",
        metavar="T",
        help="the table (default: the one that the file names, or its own name)",
    )
    add(
        "--key",
        type=checked_by(parse_key),
        metavar="PK[,SK]",
        help="create a missing table with this key; PK:S, PK:N or PK:B sets a type",
    )
    _add_overwrite_options(parser)
    add(
        "--format",
        choices=READERS,
        metavar="F",
        help=f"{', '.join(READERS)} (default: by the content)",
    )
    add("--csv", dest="format", action="store_const", const="csv", help="as --format csv")
    add("--encoding", metavar="E", help="default: UTF-8")
    add("--separator", metavar="C", help="CSV: the character between cells (default: detected)")
    add("--header", action=BooleanOptionalAction, help="CSV: whether the first row is a header")
    add(
        "--null",
        action="append",
        metavar="MARK",
        help="CSV: a cell that means NULL in any column, such as - or \\N; may be repeated",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="CSV: the decimal mark, . or ,")
    add(
        "--text",
        action="append",
        metavar="COLUMN",
        help="CSV: keep this column as text; may be repeated",
    )
    add(
        "--columns",
        type=checked_by(parse_names),
        metavar="A,B,...",
        help="CSV: the names of the columns, for a file without a header",
    )
    add(
        "--quotes",
        choices=("enclose", "literal"),
        help="CSV: whether quotes enclose cells, or are part of their text",
    )
    parser.add_parameter_option()
    if with_database:
        parser.add_yes_option()
    return parser


def _export_parser(command: str, with_database: bool = False) -> Parser:
    parser = _parser(
        command,
        with_database,
        "Write a table's items to a file, which is replaced only once the export is complete.",
        _EXPORT_EXAMPLES,
    )
    add = parser.add_argument
    add("table", metavar="TABLE")
    add("file", type=expanduser, metavar="FILE", help="may end in .gz or .zst; - for stdout")
    add(
        "--format",
        choices=FILE_FORMATS,
        metavar="F",
        help=f"{', '.join(FILE_FORMATS)} (default: by the file's name)",
    )
    parser.add_formula_guard_option()
    add("--bom", action="store_true", help="CSV: start with a byte order mark, for Excel")
    return parser


def _copy_parser() -> Parser:
    description = "Copy tables, with their keys, indexes and items, between any two databases."
    parser = _parser("partiql copy", False, description, _COPY_EXAMPLES)
    add = parser.add_argument
    add("source", metavar="SOURCE", help=LOCATIONS)
    add("target", metavar="TARGET", help="likewise; a file is created if it is missing")
    add("tables", nargs="+", metavar="TABLE")
    add("--where", metavar="CONDITION", help="copy only the items that match")
    add("--as", dest="name", metavar="NAME", help="the name of the copy, if there is one table")
    _add_overwrite_options(parser)
    parser.add_yes_option()
    parser.add_remote_options()
    return parser


def _parser(command: str, with_database: bool, description: str, examples: str) -> Parser:
    parser = Parser(
        prog=command,
        description=description,
        examples=examples.format(command=f"{command} shop.db" if with_database else command),
    )
    if with_database:
        parser.add_argument("database", metavar="DATABASE", help=LOCATIONS)
        parser.add_remote_options()
    return parser


def _add_overwrite_options(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--merge", action="store_true", help="in an item with the same key, set these attributes")
    add("--replace", action="store_true", help="replace a whole item with the same key")
