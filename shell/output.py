"""Where results go, and in which format. All else goes to stderr."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from partiql.shell.errors import notes_of
from partiql.shell.terminal import Color, Screen, mask_credentials, one_line
from partiql.shell.transfer.escapes import escape_controls
from partiql.shell.transfer.items import Item
from partiql.shell.transfer.writers import WRITERS

FORMATS = ("table", "vertical", *WRITERS, "markdown")


class Output:
    def __init__(self, format: str, paged: bool) -> None:
        self.format = format
        self._paged = paged
        self._stream: TextIO = sys.stdout

    @property
    def is_for_people(self) -> bool:
        return self.format in ("table", "vertical")

    @property
    def file_name(self) -> str | None:
        return None if self._stream is sys.stdout else self._stream.name

    def redirect(self, file: TextIO | None) -> None:
        """Write to this file from now on, or to stdout."""
        previous, self._stream = self._stream, file or sys.stdout
        if previous is not sys.stdout:
            previous.close()

    def rows(self, items: Iterator[Item], columns: Sequence[str], open_columns: bool) -> None:
        with self.writing() as out:
            if self.format in WRITERS:
                WRITERS[self.format](items, out, columns, open_columns)
                return
            from partiql.shell.layouts import LAYOUTS, Columns

            layout = LAYOUTS[self.format]
            for line in layout(items, Columns(columns, open_columns), Screen(self._stream)):
                out.write(line + "\n")

    def text(self, lines: Iterable[str], wrapped: bool = False) -> None:
        with self.writing() as out:
            for line in map(Screen(self._stream).wrap, lines) if wrapped else lines:
                out.write((escape_controls(line) if out.isatty() else line) + "\n")

    @contextmanager
    def writing(self) -> Iterator[TextIO]:
        """The stream for one result. A reader who leaves ends that result, not the script."""
        try:
            if self._paged and self._stream.isatty():
                with _paging(self._stream) as pager:
                    yield pager
            else:
                yield self._stream
            self._stream.flush()
        except BrokenPipeError:
            abandon(self._stream)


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


def note_interrupt(interrupt: KeyboardInterrupt) -> None:
    if sys.stderr.isatty():
        sys.stderr.write("\r")  # Over the ^C that the terminal has echoed.
    note(" ".join(["Interrupted.", *notes_of(interrupt)]), Color.WARNING)


@contextmanager
def _paging(terminal: TextIO) -> Iterator[TextIO]:
    from partiql.shell.pager import Pager

    pager = Pager(terminal)
    try:
        with suppress(BrokenPipeError):
            yield pager
    finally:
        pager.finish()
