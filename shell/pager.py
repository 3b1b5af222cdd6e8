"""Sends output that is longer than the screen to a pager, as it is written."""

import io
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from typing import TextIO

from partiql.shell.terminal import Screen

_PROMPT_LINES = 3


class Pager(io.StringIO):
    """Holds up to a screen of text. Writing raises BrokenPipeError once the reader has quit."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal = terminal
        self._lines_left = Screen(terminal).height - _PROMPT_LINES
        self._sink: TextIO | None = None
        self._process: subprocess.Popen[bytes] | None = None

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
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | options)
        assert self._process.stdin
        return io.TextIOWrapper(self._process.stdin, encoding="utf-8", line_buffering=True)
