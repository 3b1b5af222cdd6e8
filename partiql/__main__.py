"""The process behind the `partiql` command and `python -m partiql`."""

import gc
import os
import sys
from types import TracebackType
from typing import Any


def run() -> None:
    sys.excepthook, sys.unraisablehook = _report_uncaught, _report_unraisable
    # Imports make no garbage, and the exit frees everything. Collecting costs a tenth of a start.
    gc.disable()
    from partiql.shell.cli import main

    gc.freeze()
    # Items hold no cycles, and by default every few dozen of them would start a collection.
    gc.set_threshold(50_000)
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


def _report_uncaught(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """Memory can run out anywhere, even while an error is printed. This message needs none."""
    if isinstance(error, MemoryError):
        os.write(2, b"error: Out of memory\n")
    else:
        sys.__excepthook__(kind, error, trace)


def _report_unraisable(failure: Any) -> None:
    """As a MemoryError unwinds the stack, closing each generator on it can raise another."""
    if not isinstance(failure.exc_value, MemoryError):
        sys.__unraisablehook__(failure)


if __name__ == "__main__":
    run()
