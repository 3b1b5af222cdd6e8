"""The `partiql` command."""

import io
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import cast

import partiql
from partiql.shell.arguments import LOCATIONS, HelpShown, Parser, open_database
from partiql.shell.commands import COMMANDS
from partiql.shell.errors import FORESEEN, Failure, UsageError, describe, note_interrupt
from partiql.shell.parameters import parse_assignment
from partiql.shell.render.output import FORMATS, Output
from partiql.shell.render.terminal import Screen, abandon, tell
from partiql.shell.scripts import STDIN, Script, read_script, stream_script
from partiql.shell.session import Quit, Shell

SUBCOMMANDS = {
    "serve": ("partiql.shell.serve", "main"),
    "import": ("partiql.shell.transfer", "import_main"),
    "export": ("partiql.shell.transfer", "export_main"),
    "copy": ("partiql.shell.transfer", "copy_main"),
}
"""The module and function of each. It takes the remaining arguments, and raises if it fails."""

_INTERRUPTED = 130

_USAGE = """\
partiql [DATABASE] [SCRIPT.sql ...] [-c SQL] [OPTION ...]
       partiql serve  [DATABASE] [--host HOST] [--port PORT]
       partiql import DATABASE FILE... [--table T] [--key PK[,SK]]
       partiql export DATABASE TABLE FILE [--format F]
       partiql copy   SOURCE TARGET TABLE..."""

_EXAMPLES = """\
examples:
  partiql                                  a prompt, on a database in memory
  partiql shop.db                          a prompt, on a database file
  partiql shop.db schema.sql data.sql      run scripts
  partiql shop.db -c 'SELECT * FROM orders' --format jsonl
  partiql shop.db fix.sql --param "id='u7'" --param limit=50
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
        if words and words[0] in SUBCOMMANDS:
            module, function = SUBCOMMANDS[words[0]]
            return getattr(import_module(module), function)(words[1:]) or 0
        _run(_parse(words))
    except HelpShown:
        pass
    except BrokenPipeError:
        abandon(sys.stdout)  # The reader has what it wants.
    except (Failure, *FORESEEN) as error:
        tell(describe(error, Screen(sys.stderr)))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        note_interrupt(interrupt)
        return _INTERRUPTED
    finally:
        _flush_stdout()
    return 0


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
        "--format",
        choices=FORMATS,
        default="table",
        metavar="F",
        help=f"{', '.join(FORMATS)} (default: table)",
    )
    add(
        "--no-formula-guard",
        dest="formula_guard",
        action="store_false",
        help="CSV: put no apostrophe before text that a spreadsheet would run",
    )
    add("--strict", action="store_true", help="accept only what DynamoDB accepts")
    add("--read-only", action="store_true", help="refuse every write")
    parser.add_yes_option()
    parser.add_remote_options()
    add("--version", action="version", version=f"partiql {partiql.__version__}")

    options = parser.parse(words)
    options.scripts = [Path(name) for name in options.names if _is_script(name)]
    options.database, *surplus = [name for name in options.names if not _is_script(name)] or [None]
    if surplus:
        parser.error(
            f"more than one database: {options.database}, {surplus[0]};"
            " a script's name ends in .sql, and SQL goes after -c"
        )
    # Checked now, so that a misspelt name neither creates a database nor leaves work half done.
    for script in options.scripts:
        if not script.exists():
            parser.error(f"no such script: {script}")
    if options.read_only and options.database is None:
        parser.error("--read-only needs a DATABASE")
    return options


def _is_script(name: str) -> bool:
    return name.lower().endswith(".sql")


def _run(options: Namespace) -> None:
    interactive = not options.scripts and not options.sql and sys.stdin.isatty()
    connect = partial(open_database, given=options, read_only=options.read_only)
    output = Output(options.format, interactive, options.formula_guard)
    with closing(Shell(connect, options.database, output, COMMANDS.run, options.strict)) as shell:
        shell.parameters.update(options.parameters)
        shell.needs_yes = not (options.yes or options.read_only)
        if interactive:
            from partiql.shell.repl.loop import Repl

            Repl(shell, asks=not options.yes).run()
            return
        with suppress(Quit):
            for script in _scripts(options, shell):
                shell.run_whole(script)


def _scripts(options: Namespace, shell: Shell) -> Iterator[Script]:
    for path in options.scripts:
        yield read_script(path, shell.db)
    for text in options.sql:
        yield Script([text], "<command>")
    if not options.scripts and not options.sql:
        yield stream_script(cast(io.BufferedIOBase, sys.stdin.buffer), STDIN)
