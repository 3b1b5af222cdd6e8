"""`partiql serve`: the command line of the HTTP server."""

import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import partiql
from partiql import Database
from partiql.server.listener import ExposedAddressError, Server, bind, url_of
from partiql.server.routes import check_site
from partiql.shell.arguments import Parser
from partiql.shell.errors import ShellError, UsageError
from partiql.shell.render.terminal import advise

_DRAIN_SECONDS = 3

_EXAMPLES = """\
examples:
  partiql serve shop.db
  partiql serve --init template.yaml seed.json     POST /reset returns to this state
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
    with listener, _open(options.database, options.init, options.read_only) as db:
        drain_triggers = _start_triggers(db, options.trigger, url_of(listener))
        with _simulation(db, options.simulate) as restart_simulation:
            initial = db.copy() if db.location is None else None

            def reset() -> None:
                assert initial
                drain_triggers()  # A late call could write to the fresh state.
                db.restore(initial)
                restart_simulation()

            server = Server(
                db,
                listener,
                allowed_origins=options.allow_origin,
                log=sys.stderr if options.log else None,
                ttl_interval=0 if options.read_only else options.ttl_interval,
                reset=reset if initial else None,
            )
            server.run(lambda: print(f"Listening on {server.url}", flush=True), drain_triggers)


def _open(location: str | None, init: list[Path], read_only: bool) -> Database:
    """The database to serve, with the files of --init loaded if it had no tables."""
    db = partiql.connect(location, read_only=read_only)
    if not init:
        return db
    if db.table_names():
        # So that a container can be started again with the same command.
        print(f"{location} has tables already, so --init is skipped", file=sys.stderr)
        return db
    if db.location is None or read_only:
        _load(db, init)
        return db
    # The file gets everything in one step, so a start that fails or is killed leaves no table.
    with db:
        draft = db.copy()
    with draft:
        _load(draft, init)
        draft.save(db.location, overwrite=True)
    return partiql.connect(location)


def _load(db: Database, paths: list[Path]) -> None:
    for is_script, group in groupby(paths, lambda path: path.suffix.lower() == ".sql"):
        if is_script:
            _run_scripts(db, list(group))
        else:
            for warning in db.import_files(*group).warnings:
                advise("warning", warning)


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


@contextmanager
def _simulation(db: Database, settings: dict[str, Any]) -> Iterator[Callable[[], None]]:
    """Gives a function that starts the simulation afresh, from the same seed."""
    with ExitStack() as running:

        def start() -> None:
            if settings:
                running.close()
                settings["seed"] = str(running.enter_context(db.simulate(**settings)).seed)

        start()
        if settings:
            print(f"Simulating with seed={settings['seed']}", file=sys.stderr)
        yield start


def _start_triggers(db: Database, targets: list[tuple[str, str]], url: str) -> Callable[[], None]:
    """Returns a function that waits for the changes so far to be handled."""
    if not targets:
        return lambda: None
    from partiql.server.triggers import Trigger, find_handler

    sys.path.insert(0, os.getcwd())
    _set_lambda_environment(url)
    triggers = []
    for table, target in targets:
        try:
            with redirect_stdout(sys.stderr):
                triggers.append(Trigger(table, find_handler(target)))
        except Exception as error:
            raise ShellError(f"Cannot use the trigger {target}: {error}") from None
        db.on_change(table, triggers[-1].notify, must_exist=False)

    def drain() -> None:
        for trigger in triggers:
            trigger.drain(_DRAIN_SECONDS)

    return drain


def _set_lambda_environment(url: str) -> None:
    """A handler expects a region and keys. Its clients must reach this server, and not the user's
    AWS account, unless the user has named a profile or keys."""
    for service in ("DYNAMODB", "DYNAMODB_STREAMS"):
        os.environ.setdefault(f"AWS_ENDPOINT_URL_{service}", url)
    if "AWS_PROFILE" not in os.environ:
        region = os.environ.setdefault("AWS_REGION", os.getenv("AWS_DEFAULT_REGION", "us-east-1"))
        os.environ.setdefault("AWS_DEFAULT_REGION", region)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            os.environ.setdefault(name, "local")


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
        type=_trigger,
        action="append",
        default=[],
        metavar="TABLE=TARGET",
        help="send a table's changes to module:function or a Lambda invoke URL; may be repeated",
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
        type=_site,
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


def _trigger(text: str) -> tuple[str, str]:
    table, _, target = text.partition("=")
    if not (table and target):
        raise ArgumentTypeError(f"{text!r} is not TABLE=module:function or TABLE=URL")
    return table, target


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _site(text: str) -> str:
    try:
        return check_site(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
