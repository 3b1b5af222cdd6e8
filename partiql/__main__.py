"""The process behind the `partiql` command and `python -m partiql`."""

import gc
import sys

_YOUNG_OBJECTS = 50_000
"""A page of items is thousands of dicts, none in a cycle. Most are gone before this many are."""


def run() -> None:
    # Imports make no garbage, and the exit frees everything. Collecting costs a tenth of a start.
    gc.disable()
    from partiql.shell.cli import main

    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
