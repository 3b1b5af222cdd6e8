"""The one argument parser, for the command line and dot commands, and the options they share."""

import math
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import partiql
from partiql.shell.errors import UsageError
from partiql.shell.render.output import FORMATS
from partiql.shell.render.terminal import STATUS

LOCATIONS = "a file, dynamodb://REGION or URL"


class HelpShown(Exception):
    """The arguments asked for help or the version, and nothing is left to do."""


class Parser(ArgumentParser):
    """Raises where argparse would end the process, so that it can also serve the prompt."""

    def __init__(
        self, prog: str, description: str, examples: str = "", usage: str | None = None
    ) -> None:
        super().__init__(
            prog,
            usage,
            description,
            examples,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def parse(self, words: Sequence[str]) -> Namespace:
        """Options may stand before, between and after the other arguments."""
        return self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown

    def add_yes_option(self) -> None:
        self.add_argument("-y", "--yes", action="store_true", help="answer yes to every question")

    def add_parameter_option(self, owner: str = "a template") -> None:
        self.add_argument(
            "--parameter",
            dest="parameters",
            type=partial(pair, "NAME=VALUE"),
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"a value for a parameter of {owner}; may be repeated",
        )

    def add_formula_guard_option(self) -> None:
        help = "CSV: put no apostrophe before text such as =1+1, which a spreadsheet would run"
        self.add_argument(
            "--no-formula-guard", dest="formula_guard", action="store_false", help=help
        )

    def add_format_option(self, formats: Sequence[str] = FORMATS) -> None:
        help = f"{', '.join(formats)} (default: table)"
        self.add_argument("--format", choices=formats, default="table", metavar="F", help=help)

    def add_remote_options(self) -> None:
        add = self.add_argument_group("on a remote database").add_argument
        add("--profile", metavar="NAME", help="take credentials from this AWS profile")
        add(
            "--eventual",
            action="store_true",
            help="allow eventually consistent reads: half the cost, and global indexes unasked",
        )
        for option, units in (("--max-rcu", "read units"), ("--max-wcu", "write units")):
            add(option, type=positive_number, metavar="N", help=f"use at most N {units} a second")


def open_database(
    location: str | None, given: Namespace, read_only: bool = False, **remote_hooks: Any
) -> partiql.Database:
    if "://" not in (location or ""):
        return partiql.connect(location, read_only=read_only, files=True)
    return partiql.connect(
        location,
        read_only=read_only,
        files=True,
        profile=given.profile,
        eventual=given.eventual,
        max_rcu=given.max_rcu,
        max_wcu=given.max_wcu,
        progress=STATUS.report,
        **remote_hooks,
    )


@contextmanager
def leaving_no_empty_file(location: str) -> Iterator[None]:
    """For a block that opens and closes a database. If it made a new file that got no table, the
    file is removed."""
    is_new = not os.path.lexists(location)
    try:
        yield
    except Exception as error:
        if is_new and _remove_if_empty(location):
            error.add_note(f"There is no database {location}, and none was made.")
        raise
    finally:
        if is_new:
            _remove_if_empty(location)


def _remove_if_empty(location: str) -> bool:
    if not os.path.isfile(location):
        return False
    with partiql.connect(location) as db:
        is_empty = not db.table_names()
    # SQLite keeps the log for as long as any process has the file open.
    if not is_empty or os.path.exists(f"{location}-wal"):
        return False
    os.remove(location)
    return True


def positive_number(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < math.inf):
        raise ArgumentTypeError("expected a number above 0")
    return float(text)


def pair(form: str, text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign):
        raise ArgumentTypeError(f"{text!r} is not {form}")
    return name, value


def checked_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    """An argument's type. argparse would replace the message of `parse` with its own."""

    def parsed(text: str) -> object:
        try:
            return parse(text)
        except (partiql.TransferError, ValueError) as error:
            raise ArgumentTypeError(str(error)) from None

    return parsed
