"""`partiql serve`: the command line of the HTTP server."""

import argparse
import gc
import sys

import partiql
from partiql.server.listener import ExposedAddressError, Server, bind
from partiql.server.routes import check_site
from partiql.shell.errors import ShellError

_YOUNG_OBJECTS = 50_000
"""A page of items is thousands of short-lived dicts, which the collector need not look at."""


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if "://" in (args.database or ""):
        parser.error("a remote database cannot be served: it would lend out your credentials")
    try:
        listener = bind(args.host, args.port, args.allow_anonymous)
    except ExposedAddressError:
        parser.error(
            f"{args.host!r} is not a loopback address. The server checks no signatures, so anyone "
            "who reaches it can read and change the data. To accept that, add --allow-anonymous"
        )
    except (OSError, UnicodeError) as error:
        raise ShellError(f"Cannot listen on {args.host}, port {args.port}: {error}") from None
    with listener, partiql.connect(args.database, read_only=args.read_only, timeout=0) as db:
        server = Server(
            db,
            listener,
            allowed_origins=args.allow_origin,
            log=sys.stderr if args.log else None,
            ttl_interval=0 if args.read_only else args.ttl_interval,
        )
        gc.set_threshold(_YOUNG_OBJECTS)
        server.run(lambda: print(f"Listening on {server.url}", flush=True))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="partiql serve",
        description="Serve DynamoDB's API and its streams over HTTP.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("database", nargs="?", metavar="DATABASE", help="a file (default: in memory)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_port, default=8000, help="0 picks a free one (default: %(default)s)")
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
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _site(text: str) -> str:
    try:
        return check_site(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
