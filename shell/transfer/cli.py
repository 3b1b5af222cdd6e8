"""`partiql import` and `partiql export`."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

import partiql
from partiql.shell.errors import describe
from partiql.shell.output import note, tell
from partiql.shell.terminal import Screen
from partiql.shell.transfer.arguments import HelpShown, Parser, export_parser, import_parser
from partiql.shell.transfer.commands import import_with
from partiql.shell.transfer.errors import TransferError, UsageError
from partiql.shell.transfer.exporter import export_table


def import_main(argv: Sequence[str]) -> int:
    return _run(import_parser("partiql import", with_database=True), argv, _import)


def export_main(argv: Sequence[str]) -> int:
    return _run(export_parser("partiql export", with_database=True), argv, _export)


def _run(parser: Parser, argv: Sequence[str], work: Callable[[Namespace], str]) -> int:
    try:
        note(work(parser.parse_intermixed_args(argv)))
    except HelpShown:
        pass
    except BrokenPipeError:
        # The reader has what it wants. What is still buffered would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TransferError, partiql.DynamoDBError) as error:
        tell(describe(error, Screen(sys.stderr)))
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _import(given: Namespace) -> str:
    is_new = not os.path.lexists(given.database)
    with partiql.connect(given.database) as db:
        try:
            return import_with(db, given)
        except BaseException:
            if is_new and os.path.isfile(given.database) and not db.table_names():
                db.close()
                os.remove(given.database)
            raise


def _export(given: Namespace) -> str:
    with partiql.connect(given.database, read_only=True) as db:
        return export_table(db, given.table, given.file, given.format)
