"""Where results go, in which format, and through which pager. All else goes to stderr."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from subprocess import PIPE, Popen
from typing import TYPE_CHECKING, TextIO

from partiql import Item, TransferError
from partiql.formats.escapes import escape_controls
from partiql.formats.writers import WRITERS, Style
from partiql.shell.render.terminal import (
    STATUS,
    Line,
    abandon,
    console_for,
    drawn,
    note,
    painted,
    terminal_size,
)

if TYPE_CHECKING:
    from rich.console import RenderableType

FORMATS = ("table", "vertical", *WRITERS, "markdown")

_PROMPT_LINES = 3


@dataclass
class Redirect:
    """The file of `.output` or `.once`."""

    name: str
    format: str | None
    """None if its name implies none."""
    stream: TextIO | None
    """None for Parquet or a compressed file, which is written whole, from one result."""
    bom: bool = False
    is_written: bool = False


class Output:
    def __init__(self, format: str, paged: bool, formula_guard: bool = True) -> None:
        self.format = format
        self.headers = True
        self.paged = paged
        self.has_reader = True
        """False once the reader of a pipe has left."""
        self.copied_keys: set[str] = set()
        """The key attributes of tables that temporary tables were filled from. A temporary table
        has no key of its own, but a person still tells its items apart by these."""
        self._formula_guard = formula_guard
        self._redirect: Redirect | None = None
        self._next_redirect: Redirect | None = None
        """Takes the next result only."""

    @property
    def next_format(self) -> str:
        """The format that the next result will have, which a file's name may decide."""
        return (self._target and self._target.format) or self.format

    @property
    def is_for_people(self) -> bool:
        return self.next_format in ("table", "vertical")

    @property
    def width(self) -> int | None:
        """That of the terminal, if the next result goes to one."""
        stream = self._target.stream if self._target else sys.stdout
        size = stream and terminal_size(stream)
        return size[0] if size else None

    @property
    def file_name(self) -> str | None:
        return self._target.name if self._target else None

    def close(self) -> None:
        self.redirect_once(None)
        self.redirect(None)

    def redirect(self, target: Redirect | None) -> None:
        """Write to this file from now on, or to stdout."""
        previous, self._redirect = self._redirect, target
        if previous and previous.stream:
            previous.stream.close()

    def redirect_once(self, target: Redirect | None) -> None:
        previous, self._next_redirect = self._next_redirect, target
        if previous and previous.stream:
            previous.stream.close()

    def rows(
        self,
        items: Iterator[Item],
        columns: Sequence[str],
        open_columns: bool,
        headings: Mapping[str, str] | None = None,
        find_keys: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        format = self.next_format
        if self._target and not self._target.stream:
            self._write_whole(self._target, items, columns, open_columns)
        elif format in WRITERS:
            style = Style(header=self.headers, formula_guard=self._formula_guard)
            with self.writing() as out:
                WRITERS[format](items, out, columns, open_columns, style)
        else:
            from partiql.shell.render import plain

            shape = plain.ResultColumns(
                columns, open_columns, headings or {}, find_keys, self.headers
            )
            if self.width and self.is_for_people:
                from partiql.shell.render import grids

                self.draw(partial(grids.LAYOUTS[format], items, shape))
            else:
                self.text(plain.LAYOUTS[format](items, shape))

    def draw(self, layout: Callable[[int], Iterable[RenderableType]]) -> None:
        """Write what `layout` makes for the width of the screen, each part as soon as it comes."""
        with self.writing() as out:
            console = console_for(out)
            for part in layout(console.width):
                out.write(drawn(part, console))

    def lines(self, lines: Iterable[Line]) -> None:
        with self.writing() as out:
            for line in lines:
                out.write(painted(line, out))

    def text(self, lines: Iterable[str]) -> None:
        """Write lines as they are, so that a statement among them can be copied."""
        with self.writing() as out:
            for line in map(escape_controls, lines) if out.isatty() else lines:
                out.write(line + "\n")

    @contextmanager
    def writing(self) -> Iterator[TextIO]:
        """The stream for one result. A reader who leaves ends that result, not the script."""
        stream = self._target.stream if self._target else sys.stdout
        if stream is None:
            raise TransferError(f"{self.file_name} can hold only the rows of a query")
        try:
            if stream.isatty():
                with _paging(stream, self.paged) as pager:
                    yield pager
            else:
                yield stream
            stream.flush()
        except BrokenPipeError:
            self.has_reader = False
            abandon(stream)
        finally:
            if self._next_redirect:
                self.redirect_once(None)

    @property
    def _target(self) -> Redirect | None:
        return self._next_redirect or self._redirect

    def _write_whole(
        self, target: Redirect, items: Iterator[Item], columns: Sequence[str], open_columns: bool
    ) -> None:
        from partiql.formats.exporting import write_items

        if target.is_written:
            error = TransferError(f"{target.name} holds one result, and already has it")
            raise error.with_hint("Name another file with .output, or none for the screen.")
        write_items(
            items,
            target.name,
            columns=None if open_columns else columns,
            key_names=columns if open_columns else (),
            format=target.format,
            bom=target.bom,
            formula_guard=self._formula_guard,
            warn=note,
        )
        target.is_written = True
        self.redirect_once(None)


@contextmanager
def _paging(terminal: TextIO, is_paged: bool) -> Iterator[TextIO]:
    pager = Pager(terminal, is_paged)
    try:
        with suppress(BrokenPipeError):
            yield pager
    finally:
        pager.finish()


class Pager(io.StringIO):
    """Holds up to a screen of text. Writing raises BrokenPipeError once the reader has quit."""

    def __init__(self, terminal: TextIO, is_paged: bool) -> None:
        super().__init__()
        self._terminal = terminal
        self._lines_left = (terminal_size(terminal) or (0, 0))[1] - _PROMPT_LINES
        self._sink: TextIO | None = None if is_paged else terminal
        self._process: Popen[bytes] | None = None

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._terminal.fileno()

    def write(self, text: str) -> int:
        if text:
            STATUS.stop()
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
