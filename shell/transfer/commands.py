"""What `.import`, `.export` and `.dump` do. Each refusal is a TransferError or a DynamoDBError."""

from argparse import Namespace
from collections.abc import Sequence

import partiql
from partiql.shell.arguments import HelpShown
from partiql.shell.questions import confirm
from partiql.shell.transfer.arguments import export_parser, import_parser
from partiql.shell.transfer.copying import Confirm
from partiql.shell.transfer.datasets import Options
from partiql.shell.transfer.dumps import dump
from partiql.shell.transfer.errors import TransferError
from partiql.shell.transfer.exporter import export_table
from partiql.shell.transfer.importer import import_files
from partiql.shell.transfer.progress import progress_bar, progress_line

__all__ = ["dump", "import_with", "run_export", "run_import"]


def _refuse(question: str) -> None:
    confirm(question, None)


def run_import(db: partiql.Database, argv: Sequence[str], confirm: Confirm = _refuse) -> str:
    """Import as the words after `.import` say. Returns a summary."""
    try:
        return import_with(db, import_parser(".import").parse_intermixed_args(argv), confirm)
    except HelpShown:
        return ""


def run_export(db: partiql.Database, argv: Sequence[str]) -> str:
    """Export as the words after `.export` say. Returns a summary."""
    try:
        given = export_parser(".export").parse_intermixed_args(argv)
    except HelpShown:
        return ""
    return export_table(db, given.table, given.file, given.format)


def import_with(db: partiql.Database, given: Namespace, confirm: Confirm) -> str:
    options = Options(
        table=given.table,
        key=given.key,
        format=given.format,
        encoding=given.encoding,
        replace=given.replace,
        decimal=given.decimal,
        text_columns=tuple(given.text),
    )
    try:
        with progress_line() if db.is_remote else progress_bar() as progress:
            return import_files(db, given.files, options, progress, confirm)
    except OSError as error:
        raise TransferError(
            f"cannot read {error.filename or 'the input'}: {error.strerror}"
        ) from None
