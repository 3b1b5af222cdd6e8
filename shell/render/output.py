"""Where results go, in which format, and through which pager. All else goes to stderr."""

import io
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import PIPE, Popen
from typing import TextIO

from partiql import Item
from partiql.formats.escapes import escape_controls
from partiql.formats.writers import WRITERS, Style
from partiql.shell.render.terminal import Screen, abandon

FORMATS = ("table", "vertical", *WRITERS, "markdown")

_PROMPT_LINES = 3


class Output:
    def __init__(self, format: str, paged: bool, formula_guard: bool = True) -> None:
        self.format = format
        self.headers = True
        self._formula_guard = formula_guard
        self._paged = paged
        self._file: TextIO | None = None
        self._next_file: TextIO | None = None
        """Takes the next result only."""

    @property
    def is_for_people(self) -> bool:
        return self.format in ("table", "vertical")

    @property
    def file_name(self) -> str | None:
        file = self._next_file or self._file
        return file.name if file else None

    def close(self) -> None:
        self.redirect_once(None)
        self.redirect(None)

    def redirect(self, file: TextIO | None) -> None:
        """Write to this file from now on, or to stdout."""
        previous, self._file = self._file, file
        if previous:
            previous.close()

    def redirect_once(self, file: TextIO | None) -> None:
        previous, self._next_file = self._next_file, file
        if previous:
            previous.close()

    def rows(
        self,
        items: Iterator[Item],
        columns: Sequence[str],
        open_columns: bool,
        headings: Mapping[str, str] | None = None,
    ) -> None:
        if self.format in WRITERS:
            style = Style(header=self.headers, formula_guard=self._formula_guard)
            with self.writing() as out:
                WRITERS[self.format](items, out, columns, open_columns, style)
        else:
            from partiql.shell.render.layouts import LAYOUTS, Columns

            shape = Columns(columns, open_columns, headings or {}, self.headers)
            self.draw(partial(LAYOUTS[self.format], items, shape))

    def draw(self, layout: Callable[[Screen], Iterable[str]]) -> None:
        """Write lines that are laid out for the screen, and already safe."""
        screen = Screen(self._stream)
        with self.writing() as out:
            for line in layout(screen):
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
        finally:
            self.redirect_once(None)

    @property
    def _stream(self) -> TextIO:
        return self._next_file or self._file or sys.stdout


@contextmanager
def _paging(terminal: TextIO) -> Iterator[TextIO]:
    pager = Pager(terminal)
    try:
        with suppress(BrokenPipeError):
            yield pager
    finally:
        pager.finish()


class Pager(io.StringIO):
    """Holds up to a screen of text. Writing raises BrokenPipeError once the reader has quit."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal = terminal
        self._lines_left = Screen(terminal).height - _PROMPT_LINES
        self._sink: TextIO | None = None
        self._process: Popen[bytes] | None = None

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if self._sink is not None:
            return self._sink.write(text)
        super().write(text)
        self._lines_left -= text.count("\n")
        if self._lines_left < 0:
            self._sink = self._start()
            self._sink.write(self.getvalue())
        return len(text)

    def finish(self) -> None:
        """Show what is still held, or wait until the reader quits."""
        if self._sink is None:
            self._terminal.write(self.getvalue())
        elif self._process is not None:
            with suppress(BrokenPipeError, KeyboardInterrupt):
                self._sink.close()
            while self._process.returncode is None:
                # Ctrl-C is the pager's business for as long as it has the terminal.
                with suppress(KeyboardInterrupt):
                    self._process.wait()

    def _start(self) -> TextIO:
        command = shlex.split(os.environ.get("PAGER", "less"))
        if not command or not shutil.which(command[0]):
            return self._terminal
        # less: quit if it all fits, show colours, leave the text on screen, quit on Ctrl-C.
        options = {"LESS": f"-FRXK {os.environ.get('LESS', '')}", "LESSCHARSET": "utf-8"}
        self._process = Popen(command, stdin=PIPE, env=os.environ | options)
        assert self._process.stdin
        return io.TextIOWrapper(self._process.stdin, encoding="utf-8", line_buffering=True)
