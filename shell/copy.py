"""`partiql copy`."""

from argparse import Namespace
from collections.abc import Sequence

from partiql.shell.arguments import open_database
from partiql.shell.questions import confirmer
from partiql.shell.render.terminal import STATUS, counted
from partiql.shell.transfer.arguments import copy_parser
from partiql.shell.transfer.cli import opened_target, run_command
from partiql.shell.transfer.copying import Copy


def main(argv: Sequence[str]) -> int:
    return run_command(copy_parser(), argv, _copy)


def _copy(given: Namespace) -> str:
    with (
        open_database(given.source, given, read_only=True) as source,
        opened_target(given.target, given) as target,
        STATUS,
    ):
        counts = Copy(source, target, given.tables, given.replace, confirmer(given.yes)).run()
    return " ".join(f"Copied {counted(count, 'item')} of {name}." for name, count in counts.items())
