"""The backend that sits on a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, TypeVar

from partiql.engine.errors import ValidationException
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.records import decode_record, record_sizes
from partiql.engine.storage.store import Store
from partiql.engine.tables.backend import Read, Stats
from partiql.engine.tables.capacity import change_units, read_units
from partiql.engine.tables.catalog import load_table, table_names
from partiql.engine.tables.feed import Feed
from partiql.engine.tables.pages import fetch_records, matching_items, read_page, resume
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import Change, Write, evaluate, put_write, store_change
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item

T = TypeVar("T")
Operation = Callable[["LocalBackend", Json], Json]
_BATCH = 1024
_MOST_RECENT = 256


class _Pinned:
    """Lets the operations that still say `with backend.snapshot:` run until they are converted."""

    def __get__(self, backend: LocalBackend, _: object) -> Any:
        return _Callable(backend._snapshot)


class _Callable(partial[Any], nullcontext[None]):
    enter_result = None


class LocalBackend:
    """A database on a store. DynamoDB's operations use its store and write path directly."""

    is_local = True

    def __init__(self, store: Store, operations: Callable[[str], Operation]) -> None:
        self.store = store
        self._operations = operations
        self.transactions = store.transactions
        self.feed = Feed(store)
        self._recent: dict[str, Table] = {}

    snapshot = _Pinned()

    def _snapshot(self) -> LocalBackend:
        """This backend, with all its attributes, on a snapshot of its store."""
        view = object.__new__(LocalBackend)
        view.__dict__ = self.__dict__.copy()
        view.store = store = self.store.snapshot()
        view.transactions = store.transactions
        return view

    def copy(self, callbacks: bool = False) -> LocalBackend:
        """An independent backend in memory, with what the caller sees of this one."""
        copy = LocalBackend(MemoryStore(self.transactions.timeout, self.store), self._operations)
        if callbacks:
            copy.feed.listeners.update(self.feed.listeners)
        return copy

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def describe(self, name: str) -> Table:
        return load_table(self.store, name)

    def call(self, operation: str, request: Json) -> Json:
        return self._operations(operation)(self, request)

    define = call

    def table_names(self) -> list[str]:
        return table_names(self.store)

    def may_choose(self, index: Index, for_write: bool) -> bool:
        return True

    def get(self, name: str, key: Item) -> tuple[Table, bytes | None]:
        """A table, and its record with this `Key`.

        A space is dropped with its table and never used again, so finding a record in the space
        of last time spares the snapshot and the catalog.
        """
        if table := self._recent.get(name):
            try:
                if record := self.store.get(table.primary.space, table.encode_key(key)):
                    return table, record
            except ValidationException:
                pass  # It may be a key of a new table of this name.
        if len(self._recent) > _MOST_RECENT:
            self._recent.clear()
        with self.store.snapshot() as store:
            table = self._recent[name] = load_table(store, name)
            return table, store.get(table.primary.space, table.encode_key(key))

    def lookup(self, table: Table, keys: list[Item], stats: Stats) -> list[Item]:
        items = []
        for key in keys:
            record = self.store.get(table.primary.space, table.encode_key(key))
            size = 0
            if record is not None:
                size, item = decode_record(record)
                items.append(item)
            stats.read_units += read_units(size, True)
        stats.items_read += len(items)
        return items

    def read(self, read: Read, stats: Stats) -> Iterator[list[Item]]:
        store, space = self.store, read.index.space
        low, high = (read.range.low, read.range.high) if read.range else (b"", None)
        limit = min(read.wanted or _BATCH, _BATCH)
        consistent = not read.index.is_global
        size, units = 0, 0.0
        while True:
            page = read_page(store, space, low, high, read.reverse, limit)
            if read.fetch:
                page = fetch_records(store, read.table, page)
                stats.read_units += sum(read_units(n, True) for n in record_sizes(page.records))
            size += page.size
            stats.items_read += len(page.keys)
            stats.read_units += read_units(size, consistent) - units
            units = read_units(size, consistent)
            predicate = (read.cutoff and read.cutoff.predicate) or read.predicate
            yield matching_items(page, predicate, read.args, read.attributes)
            if not page.more:
                return
            low, high = resume(low, high, read.reverse, page.keys[-1])
            limit = min(limit * 4, _BATCH)

    def evaluate(self, write: Write) -> Change:
        """What the write would do. Raises if its condition fails or it breaks a limit."""
        return evaluate(write, self.store.get(write.table.primary.space, write.key))

    def apply(self, change: Change, expired: bool = False) -> Change:
        """Store an evaluated change, with its index entries and its stream record."""
        if change.new != change.old:
            store_change(self.store, change)
            if change.table.stream or self.feed.listeners:
                self.feed.record(change, expired)
        return change

    def write(self, write: Write, stats: Stats) -> Change:
        change = self.apply(self.evaluate(write))
        stats.write_units += sum(change_units(change).values())
        stats.items_written += change.new is not change.old
        return change

    def write_many(
        self, writes: Iterable[tuple[Write, Item | None]], reads: frozenset[str], stats: Stats
    ) -> Iterator[Change]:
        return (self.write(write, stats) for write, _ in writes)

    def load(self, name: str, items: Iterable[Item], replace: bool) -> int:
        def put_all() -> int:
            table, count = self.describe(name), 0
            for item in items:
                write = put_write(table, *check_item(item), "any" if replace else "forbidden")
                self.apply(self.evaluate(write))
                count += 1
            return count

        return self.atomically(put_all)

    def atomically(self, work: Callable[[], T]) -> T:
        return self.transactions.atomically(work)

    def depth(self) -> int:
        return self.transactions.depth()

    def begin(self) -> None:
        self.transactions.begin()

    def commit(self) -> None:
        self.transactions.commit()

    def rollback(self, depth: int) -> None:
        self.transactions.rollback(depth)
