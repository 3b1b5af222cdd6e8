"""What a stream can show, and text made safe to show on it."""

import os
import re
import textwrap
from enum import StrEnum
from typing import TextIO

from partiql.shell.transfer.escapes import escape_controls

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


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
