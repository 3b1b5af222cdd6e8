"""The line on stderr that shows how long work on a remote database is going."""

import sys
from time import monotonic

from partiql.shell.terminal import Screen, counted, one_line, shorten

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


class StatusLine:
    """Draws only on a terminal, and only in a `with` block, where nothing else writes to it."""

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
