"""What stands between a statement and the data: questions, `--dry-run` and `--max-units`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Lock

from partiql import Database, DynamoDBError, Item, Preview, Stats, from_python
from partiql.formats.errors import counted
from partiql.shell.errors import ShellError
from partiql.shell.questions import Ask, confirm
from partiql.shell.rehearsal import Rehearsal
from partiql.shell.render.output import Output
from partiql.shell.render.results import READS
from partiql.shell.render.terminal import (
    STATUS,
    Color,
    Line,
    abridged,
    advise,
    note,
    one_line,
    tell,
    terminal_size,
)
from partiql.shell.undo import MAX_UNDO_ITEMS, UndoFile

HARMLESS = (
    *READS,
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "ATTACH",
    "DETACH",
    "CREATE VIEW",
    "DROP VIEW",
    "CREATE TEMP",
)
"""How the kinds of statement that change no stored table begin."""

_VERBS = {
    "UPDATE": "Update",
    "DELETE": "Delete",
    "TRUNCATE": "Delete",
    "UPSERT": "Upsert",
    "INSERT": "Insert",
}
_UNIT_BYTES = 4096
_LARGE_BYTES = 1000 * _UNIT_BYTES
_PIPED_WIDTH = 120


class OverLimit(ShellError, DynamoDBError):
    """As a DynamoDBError, it gets a remote write's account of how far it got."""


class UnitLimit:
    """`--max-units`. It is also the meter that a remote database consults before each request."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._used = 0.0
        self._lock = Lock()  # Replies arrive on several threads.

    def reset(self) -> None:
        self._used = 0.0

    def charge(self, units: float) -> None:
        with self._lock:
            self._used += units

    def check(self, stats: Stats | None = None, verb: str = "has used") -> None:
        used = max(self._used, stats.read_units + stats.write_units if stats else 0)
        if used > self._limit:
            raise OverLimit(
                f"The statement {verb} {used:,.10g} capacity units, and --max-units is "
                f"{self._limit:,.10g}"
            )

    def checking(self, items: Iterator[Item], stats: Stats) -> Iterator[Item]:
        for item in items:
            self.check(stats)
            yield item
        self.check(stats)


@dataclass
class Safeguards:
    ask: Ask | None = None
    """Puts a question to the user. None in scripts and under `--yes`."""
    needs_yes: bool = True
    """Whether a script fails at a question about a remote database, or goes ahead."""
    dry_run: bool = False
    """If so, a local database is a copy that takes the writes, and a remote one is read-only."""
    fail_on_warning: bool = False
    unit_limit: UnitLimit | None = None
    undo_file: UndoFile | None = None
    _unwritten: set[str | None] = field(default_factory=set)
    """The remote tables that a dry run has left as they were."""

    def asks(self, db: Database) -> bool:
        if self.dry_run or db.is_read_only:  # Nothing will be written, whatever the answer.
            return False
        return self.ask is not None or (self.needs_yes and db.is_remote)

    def confirm(self, db: Database, question: str) -> None:
        if self.asks(db):
            confirm(question, self.ask)

    def needs_preview(self, db: Database, text: str) -> bool:
        """Most of a long script is harmless, and not worth a preview for each statement."""
        if reaches_remote(db) or self.dry_run or self.unit_limit:
            return True
        if not (self.ask or self.undo_file):
            return False
        words = text.upper()
        return not words.startswith(("SELECT", "INSERT")) or "UPDATE" in words or "REPLACE" in words

    def require_old_values(self, action: str) -> None:
        if self.undo_file:
            raise ShellError(
                f"{action} keeps no old values for --undo-file", "Run it without --undo-file."
            )

    def review_scans(self, db: Database, preview: Preview) -> None:
        """Give the cost of each large remote scan. The prompt also asks."""
        for table in dict.fromkeys(preview.long_scans):
            source, name = db.locate(table)
            if not source.is_remote:
                continue
            count, size = _size(source, name)
            STATUS.expected["reading"] = STATUS.expected.get("reading", 0) + count
            if size < _LARGE_BYTES:
                continue
            units = counted(size // _UNIT_BYTES, "read unit")
            items = f"roughly {counted(count, 'item')} ({size / 1e6:,.0f} MB, {units})"
            note(f"A whole scan of {table} reads {items}.", Color.WARNING)
            if self.ask and not self.ask(f"Scan {table}?"):
                raise ShellError("Cancelled", next(iter(preview.plan.advice()), None))

    def review_write(self, db: Database, text: str, preview: Preview, has_undo: bool) -> None:
        """Return only if the write may go ahead."""
        kind, table = preview.kind, preview.table
        if kind == "DROP TABLE" and table:
            self.require_old_values(kind)
        target = _target(db, preview)
        no_undo = "There will be no undo. " if has_undo else ""
        if preview.writes_items:
            self._review_items(db, preview, no_undo)
        elif kind == "DROP TABLE" and table and self.asks(target):
            self.confirm(target, f"{no_undo}Drop table {table} and its {_contents(db, preview)}?")
        elif kind in ("DROP INDEX", "ALTER TABLE") and target.is_remote:
            self.confirm(target, f"{no_undo}Run {' '.join(text.split())}?")

    def rehearse(self, db: Database, text: str, preview: Preview, output: Output) -> bool:
        """Show what a write would do. True if a local copy should now take it."""
        kind, table = preview.kind, preview.table
        if preview.writes_items:
            rehearsal = self._rehearsal(db, preview)
            items = counted(rehearsal.count, "item")
            title = f"Would {_VERBS.get(kind, 'Create').lower()} {items} in {table}."
            if kind == "UPDATE" and preview.whole_key and not rehearsal.count:
                raise ShellError("It would fail: the item is absent, or its condition is false")
            lines, row = list(rehearsal.lines(output.width or _PIPED_WIDTH)), rehearsal.row()
        else:
            is_drop = kind == "DROP TABLE" and table
            contents = f", with its {_contents(db, preview)}" if is_drop else ""
            title, lines = f"Would run {abridged(text)}{contents}.", list[Line]()
            row = from_python({"statement": kind, "table": table})["M"]
        if output.is_for_people:
            output.lines([[(one_line(title), Color.BOLD)], *lines])
        else:
            output.rows(iter([row]), list(row), open_columns=False)
        if kind == "COPY" or not _target(db, preview).is_remote:
            return kind != "COPY"
        if table in self._unwritten:
            advise(
                "note", f"This counts {table} as it is now, without the script's earlier writes."
            )
        self._unwritten.add(table)
        return False

    def _rehearsal(self, db: Database, preview: Preview) -> Rehearsal:
        rehearsal = Rehearsal(db, preview)
        if self.unit_limit:
            self.unit_limit.reset()  # The rehearsal and the write each have the whole limit.
            self.unit_limit.check(rehearsal.stats, "would use")
        return rehearsal

    def _review_items(self, db: Database, preview: Preview, no_undo: str) -> None:
        kind, target = preview.kind, _target(db, preview)
        asks = preview.overwrites and not preview.whole_key and self.asks(target)
        # A local write has no meter to stop it, so its cost is worked out beforehand.
        if not (asks or (self.unit_limit and not target.is_remote)):
            return
        rehearsal = self._rehearsal(db, preview)
        STATUS.expected["writing"] = count = rehearsal.count
        if asks and count > 1:
            for line in rehearsal.lines((terminal_size(sys.stderr) or (_PIPED_WIDTH,))[0]):
                tell(line)
            verb = "Insert or update" if kind == "INSERT" else _VERBS[kind]
            is_final = count > MAX_UNDO_ITEMS and not self.undo_file
            question = f"{verb} {counted(count, 'item')} in {preview.table}?"
            self.confirm(target, no_undo + question if is_final else question)


def reaches_remote(db: Database) -> bool:
    return db.is_remote or any(other.is_remote for other in db.attached.values())


def _target(db: Database, preview: Preview) -> Database:
    """The database that a write goes to."""
    return db.locate(preview.table or "")[0]


def _size(db: Database, table: str) -> tuple[int, int]:
    """A remote table's items and bytes, by figures that may be hours old but cost nothing."""
    description = db.describe_table(TableName=table)["Table"]
    return description.get("ItemCount", 0), description.get("TableSizeBytes", 0)


def _contents(db: Database, preview: Preview) -> str:
    holder, name = db.locate(preview.table or "")
    count, size = _size(holder, name) if holder.is_remote else (0, 0)
    if size < _LARGE_BYTES:
        return counted(preview.count(), "item")
    return f"roughly {counted(count, 'item')} ({size / 1e6:,.0f} MB)"
