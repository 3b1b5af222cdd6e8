"""Runs the real `partiql` command on a pseudo-terminal, and keeps what the screen shows."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pexpect
import pyte

COMMAND = str(Path(sys.executable).with_name("partiql"))
PATIENCE = 60
"""Seconds to wait before a test fails. Only a hang should reach it."""


def environment(home, **more):
    """A bare environment, whose history goes under `home`. The parser's cache is shared."""
    cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    basics = {"PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8", "PAGER": ""}
    basics["PYTHONPATH"] = str(Path(__file__).parents[2])  # This checkout, whichever is installed.
    return basics | {"HOME": str(home), "XDG_CACHE_HOME": cache} | more


class Terminal:
    def __init__(self, home, *arguments, columns=80, lines=40, **variables):
        self.screen = pyte.Screen(columns, lines)
        self.received = ""
        """Everything that the program wrote, escapes included."""
        self._stream = pyte.Stream(self.screen)
        self._child = pexpect.spawn(
            COMMAND,
            list(map(str, arguments)),
            cwd=home,
            env=environment(home, **variables),
            dimensions=(lines, columns),
            encoding="utf-8",
        )
        self._child.delaybeforesend = None
        self.screen.write_process_input = self.send  # Answers requests for the cursor's place.

    def close(self):
        self._child.close(force=True)

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def cursor_line(self):
        return self.lines[self.screen.cursor.y]

    def send(self, keys):
        self._child.send(keys)

    def kill(self, signal):
        self._child.kill(signal)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"Gave up waiting. The screen:\n{self.text}"
            assert self._read(), f"The program ended. The screen:\n{self.text}"

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_prompt(self):
        """Wait for an empty prompt, with the status bar that is drawn last."""
        self.wait_until(lambda: self.cursor_line.endswith(">") and "dialect" in self.lines[-1])

    def enter(self, line):
        """Type at the prompt, and wait until it has accepted the input."""
        self.wait_for_prompt()
        mark = len(self.received)
        self.send(line + "\r")
        self.wait_until(lambda: "\x1b[?2004l" in self.received[mark:])  # Bracketed paste is off.

    def run(self, *lines):
        for line in lines:
            self.enter(line)
        self.wait_for_prompt()

    def answer(self, question, keys):
        self.wait_until(lambda: self.cursor_line.endswith("[y/N]"))
        assert question in self.text
        self.send(keys)
        self.wait_until(lambda: not self.cursor_line.endswith("[y/N]"))

    def exit_status(self):
        deadline = time.monotonic() + PATIENCE
        while self._read():
            assert time.monotonic() < deadline, f"It is still running. The screen:\n{self.text}"
        return self._child.wait()

    def _read(self):
        try:
            with suppress(pexpect.TIMEOUT):
                data = self._child.read_nonblocking(65536, timeout=0.1)
                self.received += data
                self._stream.feed(data)
        except pexpect.EOF:
            return False
        return True
