"""`.undo`: keeps what the prompt's last write or transaction changed, and puts it back."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, NamedTuple

from msgspec import msgpack

from partiql import (
    ConditionalCheckFailedException,
    Database,
    Item,
    Result,
    from_python,
    item_to_python,
)
from partiql.formats.errors import counted
from partiql.shell.errors import ShellError
from partiql.shell.render.terminal import STATUS, abridged, key_text

MAX_UNDO_ITEMS = 100_000

_MEMORY_BYTES = 8 << 20
_NAMED_ITEMS = 5

OnWrite = Callable[[str, Item | None, Item | None], None]


class Undo:
    def __init__(self) -> None:
        self._last: _Log | None = None
        """Of the last write that took effect."""
        self._current = _Log("")
        """Of the running statement, or of the whole transaction that it is in."""

    def forget(self) -> None:
        if self._last:
            self._last.close()
        self._last = None

    def watch(self, db: Database, text: str, execute: Callable[[OnWrite], Result]) -> Result:
        """Run a statement, and keep what it changes."""
        is_alone = not db.in_transaction
        log = self._start(db, text)
        earlier = log.count
        try:
            result = execute(log.record)
        except BaseException:
            if db.is_remote and is_alone:
                self._settle(db)  # What reached a remote database stays written.
            else:
                log.truncate(earlier)
            raise
        if result.kind == "BEGIN":
            log.name = "the transaction"
        elif result.kind.startswith("DROP"):
            log.obstacle = f"{result.kind} keeps no old values"
        if result.kind != "ROLLBACK":
            self._settle(db)
        return result

    def rule_out(self, db: Database, command: str) -> None:
        """Note a write that has no log, so that `.undo` does not take back the one before it."""
        self._start(db, command).obstacle = f"{command} keeps no old values"
        self._settle(db)

    def take_back(self, db: Database) -> str:
        """Restore the items that nobody has changed since, and raise if there are others.

        It can be repeated after a failure, since an item that is back counts as restored.
        """
        if (log := self._last) is None:
            raise ShellError("There is no write to undo")
        if log.obstacle:
            raise ShellError(f"Cannot undo the last write: {log.obstacle}")
        restored, refused = 0, list[Item]()
        with STATUS, nullcontext() if db.is_remote else db.transaction():
            for change in log.changes(db):
                STATUS.report("restoring", change.table, restored, log.count)
                if _restore(db, change):
                    restored += 1
                else:
                    refused.append(change.key)
        if refused:
            keys = [*map(key_text, refused[:_NAMED_ITEMS]), *"…" * (len(refused) > _NAMED_ITEMS)]
            raise ShellError(
                f"Restored {counted(restored, 'item')}, but not {len(refused):,} that changed "
                f"since: {'; '.join(keys)}"
            )
        self.forget()
        return f"Restored {counted(restored, 'item')}. Undone: {log.name}"

    def _start(self, db: Database, text: str) -> "_Log":
        if not db.in_transaction:
            if self._current is not self._last:
                self._current.close()
            self._current = _Log(abridged(text, 48))
        return self._current

    def _settle(self, db: Database) -> None:
        if not db.in_transaction and (self._current.count or self._current.obstacle):
            self.forget()
            self._last = self._current


class _Change(NamedTuple):
    table: str
    key: Item
    old: Item | None
    new: Item | None


class _Log:
    """Items before and after they were written. A large log is in a private, nameless file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.obstacle: str | None = None
        """Why the write cannot be taken back."""
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = [0]
        """Where each record starts, and where the next one will."""
        self._lock = Lock()  # A remote database may write from several threads.

    @property
    def count(self) -> int:
        return len(self._offsets) - 1

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def record(self, table: str, old: Item | None, new: Item | None) -> None:
        """Trouble with the log must not fail the write."""
        with self._lock:
            if self.count == MAX_UNDO_ITEMS:
                self.obstacle = f"it wrote more than {counted(MAX_UNDO_ITEMS, 'item')}"
            if self.obstacle or not (old or new):
                return
            try:
                self._file.write(msgpack.encode((table, old, new)))
                self._offsets.append(self._file.tell())
            except OSError as error:
                self.obstacle = f"its old values could not be kept: {error.strerror}"

    def truncate(self, length: int) -> None:
        del self._offsets[length + 1 :]
        with suppress(OSError):
            self._file.seek(self._offsets[-1])

    def changes(self, db: Database) -> Iterator[_Change]:
        """One for each item, from its first old state to its last new one."""
        records: dict[bytes, list[int]] = {}
        for number in range(self.count):
            change = self._read(number, db)
            records.setdefault(msgpack.encode((change.table, change.key)), []).append(number)
        for numbers in records.values():
            yield self._read(numbers[0], db)._replace(new=self._read(numbers[-1], db).new)

    def _read(self, number: int, db: Database) -> _Change:
        start, end = self._offsets[number : number + 2]
        self._file.seek(start)
        table, old, new = msgpack.decode(self._file.read(end - start))
        return _Change(table, db.schema(table).key_of(old or new), old, new)


def _restore(db: Database, change: _Change) -> bool:
    """Put an item back unless it has changed since, and say whether it is as it was."""
    table, key, old, new = change
    current = _canonical(db.get_item(TableName=table, Key=key, ConsistentRead=True).get("Item"))
    if current == _canonical(old):
        return True
    if current != _canonical(new):
        return False
    # The item may still change before our write arrives, so the write is conditional. `Expected`
    # has no limit of length, as an expression has. No condition can rule out a new attribute, so
    # an update sets only the attributes that differ, and a deleted item that had one is put back.
    before, after = old or {}, new or {}
    names = [name for name in before | after if before.get(name) != after.get(name)]
    expected = {n: {"Value": after[n]} if n in after else {"Exists": False} for n in [*key, *names]}
    request: dict[str, Any] = {"TableName": table, "Expected": expected}
    try:
        if old is None:
            deleted = db.delete_item(Key=key, ReturnValues="ALL_OLD", **request).get("Attributes")
            if deleted and _canonical(deleted) != current:
                vacant = {name: {"Exists": False} for name in key}
                db.put_item(TableName=table, Item=deleted, Expected=vacant)
                return False
        elif new is None:
            db.put_item(Item=old, **request)
        else:
            updates = {n: {"Value": old[n]} if n in old else {"Action": "DELETE"} for n in names}
            db.update_item(Key=key, AttributeUpdates=updates, **request)
    except ConditionalCheckFailedException:
        return False
    return True


def _canonical(item: Item | None) -> Item | None:
    """DynamoDB gives the members of a set in no fixed order."""
    return item and from_python(item_to_python(item))["M"]
