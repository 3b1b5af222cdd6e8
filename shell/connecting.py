"""The options of a remote database, which every command shares, and opening with them."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace

import partiql
from partiql.shell.status import STATUS


def add_remote_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("on a remote database").add_argument
    add("--profile", metavar="NAME", help="take credentials from this AWS profile")
    add(
        "--eventual",
        action="store_true",
        help="allow eventually consistent reads: half the cost, and global indexes unasked",
    )
    add("--max-rcu", type=_rate, metavar="N", help="use at most N read units a second")
    add("--max-wcu", type=_rate, metavar="N", help="use at most N write units a second")


def add_yes_option(parser: ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="answer yes to every question")


def open_database(
    location: str | None, given: Namespace, read_only: bool = False
) -> partiql.Database:
    if "://" not in (location or ""):
        return partiql.connect(location, read_only=read_only)
    return partiql.connect(
        location,
        read_only=read_only,
        profile=given.profile,
        eventual=given.eventual,
        max_rcu=given.max_rcu,
        max_wcu=given.max_wcu,
        progress=STATUS.report,
    )


def _rate(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < math.inf):
        raise ArgumentTypeError("expected a number above 0")
    return float(text)
