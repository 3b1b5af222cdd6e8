"""`partiql serve`: the command line of the HTTP server."""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import partiql
from partiql import Database
from partiql.formats.errors import UnusedParameterError
from partiql.server.listener import ExposedAddressError, Server, bind, url_of
from partiql.server.routes import check_site
from partiql.server.tenants import MAX_KEYS, Tenants
from partiql.server.triggers import Triggers
from partiql.shell.arguments import Parser, checked_by, pair
from partiql.shell.errors import ShellError, UsageError
from partiql.shell.render.terminal import advise

_EXAMPLES = """\
examples:
  partiql serve shop.db
  partiql serve --init template.yaml seed.json     POST /reset returns to this state
  partiql serve --init template.yaml --isolate     a copy of it for each access key
  partiql serve --simulate throttle=0.2,lag=1,short_pages,seed=7
  partiql serve --trigger orders=app.handlers:on_order"""


def main(words: list[str]) -> None:
    options = _parse(words)
    try:
        listener = bind(options.host, options.port, options.allow_anonymous)
    except ExposedAddressError:
        raise UsageError(
            f"{options.host!r} is not a loopback address. The server checks no signatures, so "
            "anyone who reaches it can read and change the data. To accept that, add "
            "--allow-anonymous"
        ) from None
    except (OSError, UnicodeError) as error:
        raise ShellError(f"Cannot listen on {options.host}, port {options.port}: {error}") from None
    with listener, ExitStack() as stack:
        db = stack.enter_context(
            _open(options.database, options.init, dict(options.parameters), options.read_only)
        )
        if options.isolate and db.location:
            print(f"Under --isolate, changes are not saved to {db.location}", file=sys.stderr)
            db = db.copy()
        triggers = stack.enter_context(Triggers(db, url_of(listener), options.allow))
        _add_triggers(triggers, options.trigger)
        tenants = Tenants(
            db,
            is_seed=db.location is None,
            isolate=options.isolate,
            simulation=options.simulate,
            prepare=triggers.attach,
        )
        if options.simulate:
            print(f"Simulating with seed={tenants.simulation['seed']}", file=sys.stderr)
        server = Server(
            db,
            listener,
            allowed_origins=options.allow_origin,
            log=sys.stderr if options.log else None,
            ttl_interval=0 if options.read_only else options.ttl_interval,
            tenants=tenants,
        )
        server.run(lambda: print(f"Listening on {server.url}", flush=True))


def _open(
    location: str | None, init: list[Path], parameters: dict[str, str], read_only: bool
) -> Database:
    """The database to serve, with the files of --init loaded if it had no tables."""
    db = partiql.connect(location, read_only=read_only)
    if not init:
        return db
    if db.table_names():
        # So that a container can be started again with the same command.
        print(f"{location} has tables already, so --init is skipped", file=sys.stderr)
        return db
    if db.location is None or read_only:
        _load(db, init, parameters)
        return db
    # The file gets everything in one step, so a start that fails or is killed leaves no table.
    with db:
        draft = db.copy()
    with draft:
        _load(draft, init, parameters)
        draft.save(db.location, overwrite=True)
    return partiql.connect(location)


def _load(db: Database, paths: list[Path], parameters: dict[str, str]) -> None:
    unused = set(parameters)
    for is_script, group in groupby(paths, lambda path: path.suffix.lower() == ".sql"):
        files, taken = list(group), parameters
        if is_script:
            _run_scripts(db, files)
            continue
        try:
            result = db.import_files(*files, parameters=taken)
        # A parameter may be for a template that comes after a script.
        except UnusedParameterError as error:
            taken = {name: value for name, value in taken.items() if name not in error.names}
            result = db.import_files(*files, parameters=taken)
        unused -= taken.keys()
        for warning in result.warnings:
            advise("warning", warning)
    if unused:
        raise ShellError(f"No template of --init has the parameter {', '.join(sorted(unused))}")


def _run_scripts(db: Database, paths: list[Path]) -> None:
    from partiql.shell.commands import COMMANDS
    from partiql.shell.render.output import Output
    from partiql.shell.scripts import read_script
    from partiql.shell.session import Quit, Shell

    def connect(location: str | None) -> Database:
        if location is not None:
            raise ShellError("A script of --init cannot open another database")
        return db

    # The first line on stdout must be the address, which programs read.
    with redirect_stdout(sys.stderr), closing(Output("table", paged=False)) as output:
        shell = Shell(connect, None, output, COMMANDS.run)
        for path in paths:
            with suppress(Quit):
                shell.run_whole(read_script(path, db))


def _add_triggers(triggers: Triggers, targets: list[tuple[str, str]]) -> None:
    if targets:
        sys.path.insert(0, os.getcwd())
    for table, target in targets:
        try:
            with redirect_stdout(sys.stderr):
                if note := triggers.add(table, target):
                    print(note)
        except Exception as error:
            raise ShellError(f"Cannot use the trigger {target}: {error}") from None


def _parse(words: list[str]) -> Namespace:
    parser = Parser("partiql serve", "Serve DynamoDB's API and its streams over HTTP.", _EXAMPLES)
    add = parser.add_argument
    add("database", nargs="?", metavar="DATABASE", help="a file (default: in memory)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_port, default=8000, help="0 picks a free one (default: %(default)s)")
    add(
        "--init",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="first load these templates, models, items and .sql scripts, if there is no table",
    )
    parser.add_parameter_option("a template in --init")
    add(
        "--isolate",
        action="store_true",
        help=f"give each access key, up to {MAX_KEYS:,}, its own copy of the database in memory",
    )
    add(
        "--simulate",
        type=_settings,
        action="extend",
        default=[],
        metavar="NAME=VALUE,...",
        help="be as difficult as AWS: throttle, unprocessed, conflicts, errors, lost_replies "
        "(shares); lag, delays (seconds); short_pages, shuffle, capacity, chaos; seed",
    )
    add(
        "--trigger",
        type=partial(pair, "TABLE=module:function or TABLE=URL"),
        action="append",
        default=[],
        metavar="TABLE=TARGET",
        help="send a table's changes to module:function or a Lambda invoke URL; may be repeated",
    )
    add(
        "--allow",
        action="append",
        default=[],
        metavar="ENDPOINT",
        help="a URL that the boto3 clients of a trigger's function may reach; may be repeated",
    )
    add("--read-only", action="store_true", help="refuse writes and delete no expired items")
    add("--log", action="store_true", help="print each request and its access path to stderr")
    add(
        "--ttl-interval",
        type=_seconds,
        default=1.0,
        metavar="SECONDS",
        help="how often to delete expired items; 0 is never (default: %(default)g)",
    )
    add(
        "--allow-origin",
        type=checked_by(check_site),
        action="append",
        default=[],
        metavar="ORIGIN",
        help="accept this web page's Origin, or this Host name; may be repeated",
    )
    add(
        "--allow-anonymous",
        action="store_true",
        help="listen on an address other than loopback, open to anyone who reaches it",
    )
    options = parser.parse(words)
    options.simulate = dict(options.simulate)
    if "://" in (options.database or ""):
        parser.error("a remote database cannot be served: it would lend out your credentials")
    if options.isolate and options.read_only:
        parser.error("--isolate never changes the file, so leave out --read-only")
    if options.parameters and not options.init:
        parser.error("--parameter is for a template in --init")
    # Checked now, so that a slip creates no database.
    try:
        if options.simulate:
            with partiql.connect() as scratch:
                scratch.simulate(**options.simulate)
    except (TypeError, ValueError) as error:
        parser.error(f"--simulate: {error}")
    for path in options.init:
        if not path.exists():
            parser.error(f"no such file: {str(path)!r}")
    return options


def _settings(text: str) -> list[tuple[str, str]]:
    """A name without a value is a flag."""
    pairs = (part.partition("=") for part in text.split(","))
    return [
        (name.strip().replace("-", "_"), value.strip() if sign else "true")
        for name, sign, value in pairs
    ]


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)
