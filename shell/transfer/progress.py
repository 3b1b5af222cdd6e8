"""The progress bar of an import."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from partiql.shell.render.terminal import STATUS
from partiql.shell.transfer.escapes import escape_controls
from partiql.shell.transfer.sources import Progress


@contextmanager
def progress_line() -> Iterator[Progress]:
    """For a remote import, whose writes report on the same line, and which may stop to ask."""
    with STATUS:
        yield lambda name, done, size: STATUS.show(f"checking {name}: {done / (size or 1):.0%}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on stderr that is gone when the block ends; nothing unless that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda name, done, size: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda name, done, size: bar.update(
            task, description=escape_controls(name[-30:]), completed=done, total=size
        )
