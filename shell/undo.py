"""What writes have changed, kept for `.undo` or in `--undo-file`, and how it is restored."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, msgpack

from partiql import ConditionalCheckFailedException, Database, Item, from_python, item_to_python
from partiql.formats.errors import counted
from partiql.formats.escapes import escape_json
from partiql.shell.errors import ShellError
from partiql.shell.render.terminal import STATUS, abridged, key_label

MAX_UNDO_ITEMS = 100_000

_MEMORY_BYTES = 8 << 20
_NAMED_ITEMS = 5
_REMOTE_WORKERS = 8
_ITEMS_AT_ONCE = 200
_HEADER = b"""\
-- Written by partiql --undo-file. Each line holds an item before and after a write.
-- To restore the items that have not changed since: partiql DATABASE THIS_FILE
"""

OnWrite = Callable[[str, Item | None, Item | None], None]


class SavedWrite(Struct, omit_defaults=True, forbid_unknown_fields=True):
    table: str
    old: Item | None = None
    new: Item | None = None
    database: str | None = None
    """Its location, if that is not the database that the shell was started on."""


class ChangeLog:
    """Changes in the order in which they were made. A large log is in a private, nameless file."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.obstacle: str | None = None
        """Why the writes cannot be taken back."""
        self.is_remote = False
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = [0]
        """Where each change starts, and where the next one will."""

    @property
    def count(self) -> int:
        return len(self._offsets) - 1

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def append(self, change: SavedWrite) -> None:
        self._file.write(msgpack.encode(change))
        self._offsets.append(self._file.tell())

    def truncate(self, count: int) -> None:
        del self._offsets[count + 1 :]
        with suppress(OSError):
            self._file.seek(self._offsets[-1])

    def read(self, number: int) -> SavedWrite:
        start, end = self._offsets[number : number + 2]
        self._file.seek(start)
        return msgpack.decode(self._file.read(end - start), type=SavedWrite)


class Undo:
    """Keeps the prompt's last write or transaction."""

    def __init__(self) -> None:
        self._last: ChangeLog | None = None
        """The log of the last write that took effect."""
        self._current = ChangeLog()
        """The log of the running statement, or of the whole transaction that it is in."""
        self._lock = Lock()  # A remote database may write from several threads.

    def forget(self) -> None:
        if self._last:
            self._last.close()
        self._last = None

    @contextmanager
    def watching(self, db: Database, text: str) -> Iterator[None]:
        """For the run of one statement or import, whose changes go to `record`."""
        is_alone = not db.in_transaction
        if is_alone:
            if self._current is not self._last:
                self._current.close()
            self._current = ChangeLog(abridged(text, 48))
        log, earlier = self._current, self._current.count
        try:
            yield
        except BaseException:
            # What has reached a remote database stays written. All else was rolled back.
            if db.in_transaction:
                log.truncate(earlier)
            elif not (is_alone and log.is_remote):
                self.roll_back()
            raise
        finally:
            if db.in_transaction:
                log.name = "the transaction"
            elif log.count or log.obstacle:
                self.forget()
                self._last = log

    def record(self, table: str, old: Item | None, new: Item | None, is_remote: bool) -> None:
        """Trouble with the log must not fail the write."""
        with self._lock:
            self._current.is_remote = is_remote
            if self._current.count == MAX_UNDO_ITEMS:
                self.rule_out(f"it wrote more than {counted(MAX_UNDO_ITEMS, 'item')}")
            if not self._current.obstacle and (old or new):
                try:
                    self._current.append(SavedWrite(table, old, new))
                except OSError as error:
                    self.rule_out(f"its old values could not be kept: {error.strerror}")

    def rule_out(self, reason: str) -> None:
        """Note a write that has no log, so that `.undo` does not take back the one before it."""
        self._current.obstacle = reason

    def roll_back(self) -> None:
        self._current.truncate(0)
        self._current.obstacle = None

    def take_back(self, db: Database) -> str:
        if (log := self._last) is None:
            raise ShellError("There is no write to undo")
        if log.obstacle:
            raise ShellError(f"Cannot undo the last write: {log.obstacle}")
        outcome = restore(log, lambda location: db)
        if outcome.changed_since:
            raise ShellError(str(outcome))
        self.forget()
        return f"{outcome}. Undone: {log.name}"


class UndoFile:
    """A script of `.restore` commands. Each reaches the file before its write takes effect.

    They are commands and not statements, because a kill can cut the last line short, and half a
    WHERE clause would take other items.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.location: str | None = None
        """The location of the database that the script is to be run on. A change to any other
        database names its own."""
        self._lock = Lock()
        # A run that wrote nothing has left only the header, which is no reason to refuse the next.
        if path.is_file() and path.stat().st_size == len(_HEADER) and path.read_bytes() == _HEADER:
            path.unlink()
        try:
            self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        except FileExistsError:
            raise ShellError(
                f"{path} already exists, and may be the only way back from an earlier run",
                "Give --undo-file another name.",
            ) from None
        self._file.write(_HEADER)
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError), self._file:
            os.fsync(self._file.fileno())

    def save(
        self, location: str | None, table: str, changes: Iterable[tuple[Item | None, Item | None]]
    ) -> None:
        elsewhere = None
        if location and location != self.location:
            elsewhere = location if "://" in location else os.path.abspath(location)
        with self._lock:
            for old, new in changes:
                if old != new:
                    record = escape_json(
                        msgspec.json.encode(SavedWrite(table, old, new, elsewhere))
                    )
                    self._file.write(f".restore {record}\n".encode())
                    self.count += 1
            self._file.flush()


def parse_change(text: str) -> SavedWrite | None:
    """What follows `.restore`. None if that is damaged or cut short."""
    from partiql.formats.json_values import typed_value

    with suppress(Exception):  # A damaged value can fail its conversion in many ways.
        change = msgspec.json.decode(text, type=SavedWrite)
        change.old = change.old and typed_value({"M": change.old})["M"]
        change.new = change.new and typed_value({"M": change.new})["M"]
        if [item_to_python(item) for item in (change.old, change.new) if item]:
            return change
    return None


@dataclass
class Outcome:
    restored: int = 0
    unchanged: int = 0
    """Items that were as before already: restored earlier, or never reached by their write."""
    changed_since: list[Item] = field(default_factory=list)
    """The keys of the items that were left as they are."""

    def __str__(self) -> str:
        text = f"Restored {counted(self.restored, 'item')}"
        if self.unchanged:
            text += f" ({self.unchanged:,} more needed nothing)"
        if left := self.changed_since:
            keys = "; ".join(map(key_label, left[:_NAMED_ITEMS]))
            more = "; …" if len(left) > _NAMED_ITEMS else ""
            text += f", but not {len(left):,} that changed since: {keys}{more}"
        return text


class _History(NamedTuple):
    """The changes of one item."""

    db: Database
    table: str
    key: Item
    changes: list[SavedWrite]


def restore(log: ChangeLog, database_at: Callable[[str | None], Database]) -> Outcome:
    """Put back the items that nobody has changed since. Locally that is all or nothing.

    It can be repeated after a failure, since an item that is back needs nothing.
    """
    from concurrent.futures import ThreadPoolExecutor

    tables: dict[tuple[str | None, str], tuple[Database, str, tuple[str, ...]]] = {}
    numbers: dict[bytes, list[int]] = {}

    def history(changes: list[SavedWrite]) -> _History:
        first = changes[0]
        if (place := (first.database, first.table)) not in tables:
            db, table = database_at(first.database).locate(first.table)
            tables[place] = db, table, db.schema(table).primary.key_names
        db, table, key_names = tables[place]
        item = first.old or first.new or {}
        if not item.keys() >= {*key_names}:
            raise ShellError(f"The saved items lack the key of {table}", "Is this their database?")
        return _History(db, table, {name: item[name] for name in key_names}, changes)

    for number in range(log.count):
        change = log.read(number)
        item = msgpack.encode((change.database, change.table, history([change]).key))
        numbers.setdefault(item, []).append(number)

    histories = (history(list(map(log.read, own))) for own in numbers.values())
    databases = {db for db, _, _ in tables.values()}
    outcome, done = Outcome(), count(1)
    with STATUS, ExitStack() as stack:
        each: Callable[..., Iterator[str]] = map
        if all(db.is_remote for db in databases):
            pool = ThreadPoolExecutor(_REMOTE_WORKERS)
            stack.callback(pool.shutdown, cancel_futures=True)
            each = pool.map
        for db in databases:
            if not db.is_remote:
                stack.enter_context(db.transaction())
        while batch := list(islice(histories, _ITEMS_AT_ONCE)):
            for one, fate in zip(batch, each(_restore_item, batch), strict=True):
                outcome.restored += fate == "restored"
                outcome.unchanged += fate == "unchanged"
                if fate == "left":
                    outcome.changed_since.append(one.key)
                STATUS.report("restoring", one.table, next(done), len(numbers))
    return outcome


def _restore_item(history: _History) -> Literal["restored", "unchanged", "left"]:
    """Put an item back, unless it has changed since."""
    db, table, key, changes = history
    current = db.get_item(TableName=table, Key=key, ConsistentRead=True).get("Item")
    # Go back from the last change. One that a kill or a rollback prevented does not match.
    old = current
    for change in reversed(changes):
        if _are_same(old, change.new):
            old = change.old
    if old == current:
        return "unchanged" if _are_same(current, changes[0].old) else "left"
    # The item may still change before our write arrives, so the write is conditional. `Expected`
    # has no limit of length, as an expression has. No condition can rule out a new attribute, so
    # an update sets only the attributes that differ, and a deleted item that had one is put back.
    before, after = old or {}, current or {}
    names = [name for name in before | after if before.get(name) != after.get(name)]
    expected = {n: {"Value": after[n]} if n in after else {"Exists": False} for n in [*key, *names]}
    request: dict[str, Any] = {"TableName": table, "Expected": expected}
    try:
        if old is None:
            deleted = db.delete_item(Key=key, ReturnValues="ALL_OLD", **request).get("Attributes")
            if deleted and not _are_same(deleted, current):
                vacant = {name: {"Exists": False} for name in key}
                db.put_item(TableName=table, Item=deleted, Expected=vacant)
                return "left"
        elif current is None:
            db.put_item(Item=old, **request)
        else:
            updates = {n: {"Value": old[n]} if n in old else {"Action": "DELETE"} for n in names}
            db.update_item(Key=key, AttributeUpdates=updates, **request)
    except ConditionalCheckFailedException:
        return "left"
    return "restored"


def _are_same(one: Item | None, other: Item | None) -> bool:
    """DynamoDB gives the members of a set in any order, so a difference needs a closer look."""
    if one == other or one is None or other is None:
        return one == other
    return bool(from_python(item_to_python(one)) == from_python(item_to_python(other)))
