"""Questions that need a yes: at the prompt, on a terminal, or by `--yes`."""

import sys
from collections.abc import Callable
from contextlib import suppress

from partiql.shell.errors import ShellError
from partiql.shell.render.terminal import STATUS, one_line

Ask = Callable[[str], bool]


def confirm(question: str, ask: Ask | None) -> None:
    """Return only after a yes. Without `ask`, there is nobody to give one."""
    STATUS.clear()
    if ask is None:
        raise ShellError(f"{question} Nothing was changed.", "Add --yes to go ahead.")
    if not ask(question):
        raise ShellError("Cancelled; nothing was changed")


def confirmer(yes: bool) -> Callable[[str], None]:
    """For a command that has no prompt of its own."""
    ask = _ask_on_terminal if sys.stdin.isatty() and sys.stderr.isatty() else None
    return lambda question: None if yes else confirm(question, ask)


def is_yes(answer: str) -> bool:
    return answer.strip().lower() in ("y", "yes")


def _ask_on_terminal(question: str) -> bool:
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError):
        return is_yes(input())
    return False
