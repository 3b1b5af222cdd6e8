"""`partiql import` and `partiql export`."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import partiql
from partiql.shell.arguments import HelpShown, Parser, open_database
from partiql.shell.errors import ShellError, UsageError, describe
from partiql.shell.questions import confirmer
from partiql.shell.render.terminal import Screen, abandon, note, tell
from partiql.shell.transfer.arguments import export_parser, import_parser
from partiql.shell.transfer.commands import import_with
from partiql.shell.transfer.errors import TransferError
from partiql.shell.transfer.exporter import export_table


def import_main(argv: Sequence[str]) -> int:
    return run_command(import_parser("partiql import", with_database=True), argv, _import)


def export_main(argv: Sequence[str]) -> int:
    return run_command(export_parser("partiql export", with_database=True), argv, _export)


def run_command(parser: Parser, argv: Sequence[str], work: Callable[[Namespace], str]) -> int:
    try:
        note(work(parser.parse_intermixed_args(argv)))
    except HelpShown:
        pass
    except BrokenPipeError:
        abandon(sys.stdout)  # The reader has what it wants.
    except (ShellError, TransferError, partiql.DynamoDBError) as error:
        tell(describe(error, Screen(sys.stderr)))
        return 2 if isinstance(error, UsageError) else 1
    return 0


@contextmanager
def opened_target(location: str, given: Namespace) -> Iterator[partiql.Database]:
    """The database to write to. A file that was made for work which then fails is removed."""
    is_new = not os.path.lexists(location)
    with open_database(location, given) as db:
        try:
            yield db
        except BaseException:
            if is_new and os.path.isfile(location) and not db.table_names():
                db.close()
                os.remove(location)
            raise


def _import(given: Namespace) -> str:
    with opened_target(given.database, given) as db:
        return import_with(db, given, confirmer(given.yes))


def _export(given: Namespace) -> str:
    with open_database(given.database, given, read_only=True) as db:
        return export_table(db, given.table, given.file, given.format)
