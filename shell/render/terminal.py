"""Text that is safe to show, rich's console for a stream, and the messages on stderr.

rich takes a third of a start to import, so it is loaded only once something is drawn.
"""

from __future__ import annotations

import os
import re
import sys
from enum import StrEnum
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from partiql import Item
from partiql.formats.escapes import escape_controls
from partiql.grammar.printer import value_to_sql

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress

LONGEST_MESSAGE = 1000

_UNLIMITED_WIDTH = 1_000_000
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_SPELT_OUT = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
_USERINFO = re.compile(r"(?<=://)[^\s/:@]{0,256}:\S{0,256}(?=@)")


class Color(StrEnum):
    """Styles of rich. They use only the terminal's own palette, which suits its background."""

    PLAIN = ""
    BOLD = "bold"
    DIM = "dim"
    KEY = "bold cyan"
    NUMBER = "cyan"
    CONSTANT = "magenta"
    ERROR = "bold red"
    WARNING = "yellow"
    OLD = "red"
    NEW = "green"


Line = list[tuple[str, Color]]
"""The parts of a line. Their text has passed `one_line`."""


def terminal_size(stream: TextIO) -> tuple[int, int] | None:
    """The columns and lines of a terminal; None for a file or a pipe."""
    if not stream.isatty():
        return None
    columns, lines = os.get_terminal_size(stream.fileno())
    return columns or 80, lines or 24


def console_for(stream: TextIO) -> Console:
    """A file or a pipe gets no colour, and so much room that nothing is cut or wrapped."""
    from rich.console import Console

    size = terminal_size(stream)
    width, height = size or (_UNLIMITED_WIDTH, 1)
    has_color = size and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Console(
        file=stream,
        width=width,
        height=height,
        force_terminal=bool(size),
        color_system="standard" if has_color else None,
        # Stored text such as `l[a]` or `:smile:` must not be read as rich's markup.
        markup=False,
        emoji=False,
        highlight=False,
    )


def drawn(renderable: RenderableType, console: Console) -> str:
    """The caller writes it, since rich would end the process on meeting a closed pipe."""
    with console.capture() as capture:
        console.print(renderable, crop=False)
    return "".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines())


def painted(line: Line, stream: TextIO) -> str:
    """A line and its line end. On a terminal it is coloured, and broken between words."""
    if not stream.isatty():
        return "".join([text for text, _ in line]) + "\n"
    from rich.text import Text

    return drawn(Text.assemble(*line), console_for(stream))


def one_line(text: str) -> str:
    """Text with its line ends, tabs and controls spelt out."""
    return text if text.isprintable() else escape_controls(text.translate(_SPELT_OUT))


def mask_credentials(text: str) -> str:
    """Hide the `key:secret` of each URL. The length stays, and with it any caret's place."""
    return _USERINFO.sub(lambda found: "*" * len(found[0]), text)


def abridged(statement: str, length: int = 60) -> str:
    """The start of a statement, on one line."""
    return shorten(" ".join(statement.split(maxsplit=length)[:length]), length)


def key_label(key: Item) -> str:
    """The values of a key, such as `USER#1 / profile`."""
    return " / ".join(value.get("S") or value_to_sql(value) for value in key.values())


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def abandon(stream: TextIO) -> None:
    """Give up on a broken stream. What it still buffers would fail again at every flush."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def tell(line: Line) -> None:
    """Write a line to stderr."""
    _write(painted([(mask_credentials(text), color) for text, color in line], sys.stderr))


def note(message: str, color: Color = Color.DIM) -> None:
    tell([(one_line(message), color)])


def advise(label: str, message: str) -> None:
    """Write a hint or a warning to stderr.

    The lines of a hint after its first are statements to be copied, so they stay as they are.
    """
    prose, _, statements = message.partition("\n") if label == "hint" else (message, "", "")
    text = one_line(shorten(prose, LONGEST_MESSAGE))
    tell([(f"{label}: ", Color.WARNING), (text, Color.PLAIN)])
    if statements:
        _write(escape_controls(mask_credentials(statements)) + "\n")


def _write(text: str) -> None:
    STATUS.clear()
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except BrokenPipeError:
        abandon(sys.stderr)


class StatusLine:
    """The progress bar on stderr, with the rate and the time left.

    It is drawn only on a terminal, inside a `with` block that has lasted half a second.
    """

    def __init__(self) -> None:
        self.expected: dict[str, int] = {}
        """Totals for the activities that report none, such as the items of a scanned table."""
        self._next_draw: float | None = None
        self._progress: Progress | None = None
        self._task = ""

    def __enter__(self) -> None:
        self._next_draw = monotonic() + _QUIET_SECONDS

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Draw no more in this block, since something else is about to use the terminal."""
        self._next_draw = None
        if self._progress or self.expected:
            self.expected = {}
            self.clear()

    def clear(self) -> None:
        if self._progress:
            progress, self._progress = self._progress, None
            progress.stop()

    def show(self, text: str) -> None:
        self.report(text, "", 0, None)

    def report(
        self, activity: str, name: str, done: int, total: int | None, unit: str = "items"
    ) -> None:
        if self._next_draw is None or monotonic() < self._next_draw:
            return
        self._next_draw = monotonic() + _REDRAW_SECONDS
        if not sys.stderr.isatty():
            return
        verb = "waiting for" if activity == "waiting" else activity
        task = one_line(f"{verb} {name}".strip())
        if task != self._task:
            self.clear()  # The rate of one activity says nothing about the next.
        self._progress = progress = self._progress or _start_progress(task, done)
        self._task, (state,) = task, progress.tasks
        total = total or self.expected.get(activity)
        state.total = total if total and total >= done else None
        progress.update(state.id, completed=done)
        count = f"{done:,} of {state.total:,}" if state.total else f"{done:,}"
        figures = [f"{count} {unit}"] if done else []
        if speed := state.speed:
            figures.append(f"{speed:,.0f}/s")
        if left := state.time_remaining:
            figures.append(f"{left // 60:.0f}:{left % 60:02.0f} left")
        progress.update(state.id, figures=" · ".join(figures), refresh=True)


def _start_progress(task: str, done: int) -> Progress:
    from rich.progress import BarColumn, Progress, TextColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[figures]}"),
        console=console_for(sys.stderr),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    progress.add_task(shorten(task, 30), completed=done, figures="")
    progress.start()
    return progress


STATUS = StatusLine()
