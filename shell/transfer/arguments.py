"""The arguments of an import and an export, the same on the command line and at the prompt."""

import re
from argparse import ArgumentTypeError
from os.path import expanduser

from partiql.shell.arguments import Parser
from partiql.shell.transfer.errors import shown
from partiql.shell.transfer.formats import READERS
from partiql.shell.transfer.writers import WRITERS

_LOCATIONS = "a file, dynamodb://REGION or URL"
_REPLACE = "let an item replace one with the same key"

_IMPORT_EXAMPLES = """\
examples:
  {command} orders.csv --key customer,placed     a new table, orders
  {command} items.jsonl --table app --replace    into a table that exists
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
  {command} shop.db dynamodb://eu-west-1 orders --max-wcu 50"""

_typed_name = re.compile(r"(.+?)(?::([SNB]))?", re.DOTALL).fullmatch


def import_parser(command: str, with_database: bool = False) -> Parser:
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
        help="a file, an S3 export's folder, or - for stdin",
    )
    add(
        "--table",
        metavar="T",
        help="the table (default: the one that the file names, or its own name)",
    )
    add(
        "--key",
        type=_key,
        default={},
        metavar="PK[,SK]",
        help="create a missing table with this key; PK:S, PK:N or PK:B sets a type",
    )
    add("--replace", action="store_true", help=_REPLACE)
    add(
        "--format",
        choices=READERS,
        metavar="F",
        help=f"{', '.join(READERS)} (default: by the content)",
    )
    add("--encoding", type=_encoding, default="UTF-8", metavar="E", help="default: UTF-8")
    add("--decimal", choices=(".", ","), metavar="MARK", help="CSV: the decimal mark, . or ,")
    add(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="CSV: keep this column as text; may be repeated",
    )
    if with_database:
        parser.add_yes_option()
    return parser


def export_parser(command: str, with_database: bool = False) -> Parser:
    parser = _parser(
        command,
        with_database,
        "Write a table's items to a file, which is replaced only once the export is complete.",
        _EXPORT_EXAMPLES,
    )
    add = parser.add_argument
    add("table", metavar="TABLE")
    add("file", type=expanduser, metavar="FILE", help="gzipped if it ends in .gz; - for stdout")
    add(
        "--format",
        choices=WRITERS,
        metavar="F",
        help=f"{', '.join(WRITERS)} (default: by the file's name)",
    )
    return parser


def copy_parser() -> Parser:
    description = "Copy tables, with their keys, indexes and items, between any two databases."
    parser = _parser("partiql copy", False, description, _COPY_EXAMPLES)
    add = parser.add_argument
    add("source", metavar="SOURCE", help=_LOCATIONS)
    add("target", metavar="TARGET", help="likewise; a file is created if it is missing")
    add("tables", nargs="+", metavar="TABLE")
    add("--replace", action="store_true", help=_REPLACE)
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
        parser.add_argument("database", metavar="DATABASE", help=_LOCATIONS)
        parser.add_remote_options()
    return parser


def _key(text: str) -> dict[str, str | None]:
    parts = [_typed_name(part.strip()) for part in text.split(",")]
    key = {part[1]: part[2] for part in parts if part}
    if len(key) != len(parts) or len(key) > 2:
        raise ArgumentTypeError("expected a partition key and perhaps a sort key, as in pk,sk")
    return key


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ArgumentTypeError(f"{shown(name)} is no known text encoding") from None
    return name
