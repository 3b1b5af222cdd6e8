"""The `partiql` command."""

import io
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib import import_module
from os.path import expanduser, lexists
from pathlib import Path
from typing import NoReturn, cast

import partiql
from partiql.shell.arguments import (
    LOCATIONS,
    HelpShown,
    Parser,
    leaving_no_empty_file,
    open_database,
    positive_number,
)
from partiql.shell.commands import COMMANDS
from partiql.shell.errors import (
    FORESEEN,
    Failure,
    Terminated,
    UsageError,
    note_interrupt,
    show_error,
)
from partiql.shell.parameters import parse_assignment
from partiql.shell.render.output import Output
from partiql.shell.render.terminal import abandon, advise, note
from partiql.shell.safeguards import Safeguards, UnitLimit
from partiql.shell.scripts import STDIN, Script, read_script, stream_script
from partiql.shell.session import Quit, Shell
from partiql.shell.undo import UndoFile

SUBCOMMANDS = {
    "serve": ("partiql.shell.serve", "main"),
    "import": ("partiql.shell.transfer", "import_main"),
    "export": ("partiql.shell.transfer", "export_main"),
    "copy": ("partiql.shell.transfer", "copy_main"),
    "diff": ("partiql.shell.diff", "main"),
    "tail": ("partiql.shell.tail", "main"),
}
"""The module and function of each. It takes the remaining arguments, and raises if it fails."""

_USAGE = """\
partiql [DATABASE] [SCRIPT.sql ...] [-c SQL] [OPTION ...]
       partiql serve  [DATABASE] [--host HOST] [--port PORT]
       partiql import DATABASE FILE... [--table T] [--key PK[,SK]]
       partiql export DATABASE TABLE FILE [--format F]
       partiql copy   SOURCE TARGET TABLE...
       partiql diff   A B [TABLE...]
       partiql tail   DATABASE TABLE"""

_EXAMPLES = """\
examples:
  partiql                                  a prompt, on a database in memory
  partiql shop.db                          a prompt, on a database file
  partiql shop.db schema.sql data.sql      run scripts
  partiql shop.db -c 'SELECT * FROM orders' --format jsonl
  partiql shop.db fix.sql --param "id='u7'" --param limit=50
  partiql shop.db fix.sql --dry-run        see what it would change
  partiql shop.db fix.sql --undo-file back.sql
  partiql --strict < queries.sql           accept only what DynamoDB accepts
  partiql import shop.db orders.csv --key id
  partiql serve shop.db                    DynamoDB's HTTP API on port 8000
  partiql dynamodb://eu-west-1             a prompt, on DynamoDB
  partiql copy dynamodb://eu-west-1 shop.db orders

Each subcommand has its own --help. At the prompt, type .help."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # CSV has line ends of its own, and text in it must keep the ones that it has.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    try:
        with _signals_as_interrupts():
            if words and words[0] in SUBCOMMANDS:
                module, function = SUBCOMMANDS[words[0]]
                return getattr(import_module(module), function)(words[1:]) or 0
            _run(_parse(words))
    except HelpShown:
        pass
    except BrokenPipeError:
        abandon(sys.stdout)  # The reader of the pipe, such as `head`, has what it wants.
    except (Failure, *FORESEEN) as error:
        show_error(error)
        # As with the Unix diff, 1 means that there are differences.
        return 2 if isinstance(error, UsageError) or words[:1] == ["diff"] else 1
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # After SIGHUP the terminal is gone.
            note_interrupt(interrupt)
        return 128 + (interrupt.signal if isinstance(interrupt, Terminated) else signal.SIGINT)
    finally:
        _flush_stdout()
    return 0


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Let `kill` or a closed terminal unwind the stack, so that a job says how far it got."""

    def terminate(number: int, frame: object) -> NoReturn:
        raise Terminated(number)

    with ExitStack() as handlers:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)  # Windows has no SIGHUP, and nohup ignores it.
            if number and signal.getsignal(number) is signal.SIG_DFL:
                with suppress(ValueError):  # Only the main thread may set a handler.
                    signal.signal(number, terminate)
                    handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _flush_stdout() -> None:
    """A write that fails here has been reported, or only lacks a reader."""
    try:
        sys.stdout.flush()
    except OSError:
        abandon(sys.stdout)


def _parse(words: list[str]) -> Namespace:
    description = "Run PartiQL on a database in memory, in a file or on DynamoDB."
    parser = Parser("partiql", description, _EXAMPLES, _USAGE)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="DATABASE, SCRIPT.sql",
        help=f"{LOCATIONS} (default: in memory), and scripts to run on it",
    )
    add("-c", dest="sql", action="append", default=[], help="run this, after any scripts")
    add(
        "--param",
        dest="parameters",
        type=parse_assignment,
        action="append",
        default=[],
        metavar="NAME=LITERAL",
        help="give :NAME this value; may be repeated",
    )
    add(
        "--init",
        type=Path,
        metavar="FILE",
        help="run this script first, in place of the prompt's start-up file",
    )
    parser.add_format_option()
    parser.add_formula_guard_option()
    add("--strict", action="store_true", help="accept only what DynamoDB accepts")
    add("--version", action="version", version=f"partiql {partiql.__version__}")
    parser.add_yes_option()

    add = parser.add_argument_group("for work on real data").add_argument
    add("--read-only", action="store_true", help="refuse every write")
    add("--dry-run", action="store_true", help="write nothing, and show what each write would do")
    add(
        "--undo-file",
        type=Path,
        metavar="FILE.sql",
        help="save the old items first, as a script that restores them",
    )
    add(
        "--max-units",
        type=positive_number,
        metavar="N",
        help="stop a statement that uses more than N capacity units",
    )
    add("--fail-on-warning", action="store_true", help="stop a script after any warning")
    parser.add_remote_options()

    options = parser.parse(words)
    options.scripts = [Path(name) for name in options.names if _is_script(name)]
    options.database, *surplus = [name for name in options.names if not _is_script(name)] or [None]
    if surplus:
        parser.error(
            f"more than one database: {options.database}, {surplus[0]};"
            " a script's name ends in .sql, and SQL goes after -c"
        )
    # Checked now, so that a misspelt name neither creates a database nor leaves work half done.
    for script in filter(None, [options.init, *options.scripts]):
        if not script.exists():
            parser.error(f"no such script: {script}")
    if options.read_only and options.database is None:
        parser.error("--read-only needs a DATABASE")
    if options.undo_file and not _is_script(options.undo_file.name):
        parser.error("the name after --undo-file must end in .sql, so that it can be run")
    return options


def _is_script(name: str) -> bool:
    return name.lower().endswith(".sql")


def _run(options: Namespace) -> None:
    interactive = not options.scripts and not options.sql and sys.stdin.isatty()
    safeguards = Safeguards(
        needs_yes=not (options.yes or options.read_only),
        dry_run=options.dry_run,
        fail_on_warning=options.fail_on_warning and not interactive,
        unit_limit=options.max_units and UnitLimit(options.max_units),
    )
    with ExitStack() as cleanup:
        if options.undo_file and not options.dry_run:
            safeguards.undo_file = cleanup.enter_context(_undo_file(options))
        opener = partial(_connect, options, safeguards, cleanup)

        def connect(location: str | None) -> partiql.Database:
            db = opener(location, False)
            db.opener = opener  # So that the options also hold for what ATTACH opens.
            return db

        output = Output(options.format, interactive, options.formula_guard)
        shell = Shell(connect, options.database, output, COMMANDS.run, options.strict, safeguards)
        if safeguards.undo_file:
            safeguards.undo_file.location = shell.db.location
        with closing(shell), suppress(Quit):
            shell.parameters.update(options.parameters)
            if interactive:
                from partiql.shell.repl.loop import Repl

                Repl(shell, asks=not options.yes).run(options.init)
                return
            if options.init:
                shell.start_up(options.init)
            for script in _scripts(options, shell):
                shell.run_whole(script)
    if options.dry_run:
        note("This was a dry run. Nothing was written.")


def _connect(
    options: Namespace,
    safeguards: Safeguards,
    cleanup: ExitStack,
    location: str | None,
    read_only: bool,
) -> partiql.Database:
    """Open a database under the options of the command line."""
    if location and "://" in location:
        undo_file = safeguards.undo_file
        db: partiql.Database = open_database(
            location,
            options,
            read_only or options.read_only or options.dry_run,
            meter=safeguards.unit_limit,
            before_writes=undo_file and (lambda *writes: undo_file.save(db.location, *writes)),
        )
        return db
    if location is None or location == ":memory:":
        return open_database(location, options, options.read_only)
    location = expanduser(location)
    if options.dry_run and not read_only:
        # A copy in memory takes the writes, so that each statement sees those before it.
        exists = lexists(location) or options.read_only
        with open_database(location if exists else None, options, read_only=exists) as original:
            copy = original.copy()
        copy.location = location
        return copy
    cleanup.enter_context(leaving_no_empty_file(location))
    return open_database(location, options, read_only or options.read_only)


@contextmanager
def _undo_file(options: Namespace) -> Iterator[UndoFile]:
    with closing(UndoFile(options.undo_file)) as file:
        try:
            yield file
        finally:
            if file.count:
                profile = ["--profile", options.profile] if options.profile else []
                words = ["partiql", file.location or "DATABASE", str(file.path), *profile]
                advise("hint", f"To take the writes back, run:\n{shlex.join(words)}")


def _scripts(options: Namespace, shell: Shell) -> Iterator[Script]:
    for path in options.scripts:
        yield read_script(path, shell.db)
    for text in options.sql:
        yield Script([text], "<command>")
    if not options.scripts and not options.sql:
        yield stream_script(cast(io.BufferedIOBase, sys.stdin.buffer), STDIN)
