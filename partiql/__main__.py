"""The process behind the `partiql` command and `python -m partiql`."""

import gc
import sys


def run() -> None:
    # Imports make no garbage, and the exit frees everything. Collecting costs a tenth of a start.
    gc.disable()
    from partiql.shell.cli import main

    gc.freeze()
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
