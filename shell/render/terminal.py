"""What a stream can show, text made safe to show on it, and messages on stderr."""

import os
import re
import sys
import textwrap
from enum import StrEnum
from time import monotonic
from typing import TextIO

from partiql import Item
from partiql.formats.errors import counted
from partiql.formats.escapes import escape_controls
from partiql.grammar.printer import value_to_sql

LONGEST_MESSAGE = 1000

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_SPELT_OUT = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
_USERINFO = re.compile(r"(?<=://)[^\s/:@]{0,256}:\S{0,256}(?=@)")


class Color(StrEnum):
    """Only the terminal's own palette, which its owner has matched to its background."""

    PLAIN = ""
    BOLD = "1"
    DIM = "2"
    KEY = "1;36"
    NUMBER = "36"
    CONSTANT = "35"
    ERROR = "1;31"
    WARNING = "33"
    OLD = "31"
    NEW = "32"


class Screen:
    """The size and colours of a stream. A file or pipe has neither."""

    def __init__(self, stream: TextIO) -> None:
        self.width: int | None = None
        self.height = 0
        if stream.isatty():
            size = os.get_terminal_size(stream.fileno())
            self.width, self.height = size.columns or 80, size.lines or 24
        wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self.colored = wanted and self.width is not None

    def paint(self, text: str, color: Color) -> str:
        return f"\x1b[{color}m{text}\x1b[0m" if self.colored and color else text

    def wrap(self, line: str) -> str:
        """A line broken between words, where the terminal would break it inside one."""
        if self.width is None or len(line) <= self.width:
            return line
        indent = indent_of(line) + "  "
        return textwrap.fill(
            line,
            self.width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )


def indent_of(line: str) -> str:
    return " " * (len(line) - len(line.lstrip(" ")))


def one_line(text: str) -> str:
    """Text with its line ends, tabs and controls spelt out."""
    return text if text.isprintable() else escape_controls(text.translate(_SPELT_OUT))


def mask_credentials(text: str) -> str:
    """Hide the `key:secret` of each URL. The length stays, and with it any caret's place."""
    return _USERINFO.sub(lambda found: "*" * len(found[0]), text)


def abridged(statement: str, length: int = 60) -> str:
    """The start of a statement, on one line."""
    return shorten(" ".join(statement.split(maxsplit=length)[:length]), length)


def key_text(key: Item) -> str:
    """The values of a key, such as `USER#1 / profile`."""
    return " / ".join(value.get("S") or value_to_sql(value) for value in key.values())


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def abandon(stream: TextIO) -> None:
    """Give up on a broken stream. What it still buffers would fail again at every flush."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def tell(text: str) -> None:
    """Write text that is already safe to stderr."""
    try:
        print(mask_credentials(text), file=sys.stderr, flush=True)
    except BrokenPipeError:
        abandon(sys.stderr)


def note(message: str, color: Color = Color.DIM) -> None:
    screen = Screen(sys.stderr)
    tell(screen.paint(screen.wrap(one_line(message)), color))


def labelled(place: str, label: str, color: Color, message: str, screen: Screen) -> str:
    """A message after a coloured label, such as `hint:`."""
    text = screen.wrap(f"{place}{label} {one_line(shorten(message, LONGEST_MESSAGE))}")
    return text.replace(label, screen.paint(label, color), 1)


def advise(label: str, message: str) -> None:
    """Write a hint or a warning to stderr."""
    tell(labelled("", f"{label}:", Color.WARNING, message, Screen(sys.stderr)))


class StatusLine:
    """The line on stderr that shows how long work on a remote database is going.

    It draws only on a terminal, and only in a `with` block, where nothing else writes there.
    """

    def __init__(self) -> None:
        self._next_draw: float | None = None
        self._is_drawn = False

    def __enter__(self) -> None:
        self._next_draw = monotonic() + _QUIET_SECONDS

    def __exit__(self, *_: object) -> None:
        self._next_draw = None
        self.clear()

    def report(self, activity: str, table: str, done: int, total: int | None) -> None:
        count = counted(done, "item") if total is None else f"{done:,} of {counted(total, 'item')}"
        self.show(
            f"waiting for {table}" if activity == "waiting" else f"{activity} {table}: {count}"
        )

    def show(self, text: str) -> None:
        if self._next_draw is None or monotonic() < self._next_draw:
            return
        self._next_draw = monotonic() + _REDRAW_SECONDS
        if width := Screen(sys.stderr).width:
            self._is_drawn = True
            _draw(shorten(one_line(text), width - 1))

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            _draw("")


def _draw(text: str) -> None:
    print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)


STATUS = StatusLine()
