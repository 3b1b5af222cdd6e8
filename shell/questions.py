"""What the shell says and asks before a statement that could cost or destroy a lot."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from partiql import Database, Preview
from partiql.formats.errors import counted
from partiql.shell.errors import ShellError
from partiql.shell.render.terminal import (
    STATUS,
    Color,
    Screen,
    note,
    one_line,
    tell,
)
from partiql.shell.undo import MAX_UNDO_ITEMS

Ask = Callable[[str], bool]

_VERBS = {"UPDATE": "Update", "DELETE": "Delete", "UPSERT": "Upsert", "INSERT": "Insert or update"}
_updates_on_conflict = re.compile(r"\bDO\s+UPDATE\b", re.IGNORECASE).search
_SHOWN_CHANGES = 3
_UNIT_BYTES = 4096
_LARGE_BYTES = 1000 * _UNIT_BYTES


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


class Question(NamedTuple):
    text: str
    can_be_undone: bool = False


def is_plainly_harmless(text: str) -> bool:
    """Most of a long script is, and is not worth a preview for each statement."""
    return text[:6].upper() in ("SELECT", "INSERT") and not _updates_on_conflict(text)


def question_before(db: Database, text: str, preview: Preview) -> Question | None:
    kind, table = preview.kind, preview.table
    if kind == "DROP TABLE" and table:
        estimate = _size_if_large(db, table) if db.is_remote else None
        return Question(
            f"Drop table {table} and its {estimate or counted(preview.count(), 'item')}?"
        )
    if kind == "DROP INDEX" and db.is_remote:
        return Question(f"Run {' '.join(text.split())}?")
    may_overwrite = _updates_on_conflict(text) if kind == "INSERT" else kind in _VERBS
    if may_overwrite and not preview.whole_key and (count := preview.count()) > 1:
        question = f"{_VERBS[kind]} {counted(count, 'item')} in {table}?"
        return Question(question, count <= MAX_UNDO_ITEMS)
    return None


def show_changes(db: Database, preview: Preview) -> None:
    """The first few changes that a write would make."""
    if preview.kind not in _VERBS or not preview.table:
        return
    from partiql.shell.render.changes import change_lines

    schema, screen = db.schema(preview.table), Screen(sys.stderr)
    changes = preview.changes(_SHOWN_CHANGES + 1)
    STATUS.clear()
    for old, new in changes[:_SHOWN_CHANGES]:
        tell("\n".join(change_lines(schema.key_of(old or new or {}), old, new, screen)))
    if len(changes) > _SHOWN_CHANGES:
        note("…")


def announce_scans(db: Database, preview: Preview) -> None:
    for table in dict.fromkeys(preview.scans):
        if size := _size_if_large(db, table, with_cost=True):
            note(f"A whole scan of {table} reads {size}.", Color.WARNING)


def _size_if_large(db: Database, table: str, with_cost: bool = False) -> str | None:
    """By the endpoint's own figures, which may be hours old but cost nothing."""
    description = db.describe_table(TableName=table)["Table"]
    size, count = description.get("TableSizeBytes", 0), description.get("ItemCount", 0)
    if size < _LARGE_BYTES:
        return None
    cost = f", {counted(size // _UNIT_BYTES, 'read unit')}" * with_cost
    return f"roughly {counted(count, 'item')} ({size / 1e6:,.0f} MB{cost})"


def _ask_on_terminal(question: str) -> bool:
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError):
        return is_yes(input())
    return False
