"""The backend that sits on a store."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Self, TypeVar

from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.records import decode_items, record_sizes
from partiql.engine.storage.store import Store, WritableStore
from partiql.engine.tables.backend import Chosen, Estimate, Read, Reconsider, Stats, WriteListener
from partiql.engine.tables.capacity import Meter, read_units, write_charges
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.reads import PageRead, Reader, sample_records
from partiql.engine.tables.schema import Index, Table, load_table, table_names
from partiql.engine.tables.triggers import Feed, append_change
from partiql.engine.tables.vectors import Search, VectorCache
from partiql.engine.tables.writes import Change, Write, evaluate, put_write, store_change
from partiql.engine.values.model import Item, Json

_MOST_SECONDS = 10**10


class Clock:
    def __init__(self) -> None:
        self.skipped = self._elapsed = self._last_reading = 0.0

    def pass_time(self, seconds: float) -> None:
        if not 0 <= seconds <= _MOST_SECONDS:
            raise ValueError(f"seconds must be from 0 to {_MOST_SECONDS:,}: got {seconds!r}")
        self.skipped += float(seconds)

    def now(self) -> float:
        """Epoch seconds, for a time that is stored, or compared with a time to live."""
        return time.time() + self.skipped

    def monotonic(self) -> float:
        """Seconds for measuring a wait. They never go back, even if a test freezes the clock."""
        reading = time.monotonic()
        self._elapsed += max(reading - self._last_reading, 0)
        self._last_reading = reading
        return self._elapsed + self.skipped


T = TypeVar("T")
Operation = Callable[["LocalBackend", Json], Json]
_BATCH = 1024
_LOOKUP_COST = 30


class SchemaChangedError(Exception):
    """A write was made for a table that has changed since. Nothing was written."""


class LocalBackend:
    """A database on a store. DynamoDB's operations use its store and write path directly."""

    scans_in_order = is_exact = samples_freely = True
    takes_filters = False

    def __init__(self, store: Store, operations: Callable[[str], Operation]) -> None:
        self.store = store
        self._operations = operations
        self.transactions = store.transactions
        self.meters: list[Meter] = []
        """Each hears of the charge for every read and write."""
        self.reader = Reader(self.meters)
        self.is_waiting: Callable[[float], bool] | None = None
        """Whether a waiting period that began then still runs. Only a simulation has any."""
        self.interceptor: Callable[[LocalBackend, str, Json], Json] | None = None
        """Runs the operations in the backend's place, while they are simulated or recorded."""
        self.watcher: Callable[[list[Change]], None] | None = None
        """Is given the changes of each commit."""
        self.feed = Feed(store)
        self.clock = Clock()
        self.counts: dict[str, Any] = {}
        """DescribeTable's counts of large spaces."""
        self.transaction_depth = store.transactions.depth
        """A snapshot keeps this, and so can tell that what it shows may be rolled back."""
        self.vector_cache = VectorCache()
        self.plans: dict[object, Any] = {}

    def snapshot(self) -> LocalBackend:
        """This backend, with all its attributes, on a snapshot of its store."""
        view = object.__new__(LocalBackend)
        view.__dict__ = self.__dict__.copy()
        view.store = store = self.store.snapshot()
        view.transactions = store.transactions
        return view

    def pin(self) -> bool:
        return self.store.pin()

    def unmetered(self) -> LocalBackend:
        view = object.__new__(LocalBackend)
        view.__dict__ = self.__dict__ | {"meters": [], "reader": Reader([]), "interceptor": None}
        return view

    def copy(self, callbacks: bool = False) -> LocalBackend:
        """An independent backend in memory, with what the caller sees of this one."""
        copy = LocalBackend(MemoryStore(self.transactions.timeout, self.store), self._operations)
        copy.clock.skipped = self.clock.skipped
        if callbacks:
            copy.feed.listeners.update(self.feed.listeners)
        return copy

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if isinstance(self.store, WritableStore):  # A snapshot only borrows the cache.
            self.vector_cache.clear()
        self.store.close()

    def describe(self, name: str) -> Table:
        return load_table(self.store, name)

    def call(self, operation: str, request: Json) -> Json:
        if self.interceptor:
            return self.interceptor(self, operation, request)
        return self._operations(operation)(self, request)

    def define(self, operation: str, request: Json) -> Json:
        return self._operations(operation)(self, request)

    def table_names(self) -> list[str]:
        return table_names(self.store)

    def may_choose(self, index: Index, for_write: bool) -> bool:
        return True

    def with_current_schema(self, work: Callable[[], T]) -> T:
        return work()

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        items = []
        for key in keys:
            if item := self.reader.get(self.store, table, table.encode_key(key), stats)[1]:
                items.append(item)
        return items

    def nearest(
        self, search: Search, stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        return self.reader.nearest(self.store, self.vector_cache, search, stats, attributes)

    def read(self, read: Read, stats: Stats) -> Iterator[Chunk]:
        low, high = (read.range.low, read.range.high) if read.range else (b"", None)
        batch = PageRead(read.table, read.index, low, high, read.reverse, fetch=read.fetch)
        batch.limit, batch.consistent = min(read.wanted or _BATCH, _BATCH), not read.index.is_global
        while True:
            page = self.reader.page(self.store, batch, stats)
            # An index's keys are not the table's, so there the record itself tells the item.
            yield Chunk(page.records, list(zip(page.records)) if read.index.name else page.keys)
            if not page.more:
                return
            batch.after, batch.limit = page.keys[-1], min(batch.limit * 4, _BATCH)
            batch.carried += page.size

    def scan(self, index: Index, stats: Stats) -> Iterator[list[bytes]]:
        """All of an index's records, in batches. No meter or simulation hears of this read."""
        size, consistent = 0, not index.is_global
        stats.read_units += (units := read_units(size, consistent))
        for records in self.store.values(index.space):
            size += sum(record_sizes(records))
            charged, units = units, read_units(size, consistent)
            stats.items_read += len(records)
            stats.read_units += units - charged
            yield records

    def version(self, index: Index) -> Hashable | None:
        """Meters and simulations must see every read, so none may be saved while there are any."""
        is_observed = self.meters or type(self.reader) is not Reader
        return None if is_observed else self.store.version(index.space)

    def estimate(self, table: Table) -> Estimate:
        return Estimate(self.store.rough_count(table.primary.space), _LOOKUP_COST)

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        with self.store.snapshot() as store:
            records, is_whole = sample_records(store, table.primary.space)
        return decode_items(records), is_whole

    def evaluate(self, write: Write) -> Change:
        """What the write would do. Raises if its condition fails or it breaks a limit."""
        return evaluate(write, self.store.get(write.table.primary.space, write.key))

    def apply(
        self,
        change: Change,
        meter: Meter | None = None,
        transactional: bool = False,
        expired: bool = False,
    ) -> Change:
        """Store and charge an evaluated change, with its index entries and stream record."""
        if change.new != change.old:
            store_change(self.store, change)
            if self.watcher:
                self.transactions.after_commit(self.watcher, change)
            if change.table.stream or self.feed.listeners:
                self.feed.record(change, expired)
        if (meter is not None or self.meters) and not expired:
            for charge in write_charges(change, transactional):
                self.reader.charge(meter, charge)
        return change

    def write(self, write: Write, stats: Stats, needs_old: bool = False) -> Change:
        """It needs no `atomically`, but without one it may raise SchemaChangedError."""

        def unless_changed(table: Table) -> Write:
            if table is not write.table and table != write.table:
                raise SchemaChangedError
            return write

        return self.write_item(write.table.name, unless_changed, stats, needs_old)

    def write_item(
        self, name: str, make: Callable[[Table], Write], meter: Meter | None, needs_old: bool
    ) -> Change:
        """A statement that is one write, which `make` makes for the table as it is then.

        Without `needs_old`, the change may lack the old item.
        """
        if self.meters or self.watcher or self.feed.listeners:
            # These may refuse the write, or wait for its commit, so it needs a whole level.
            return self.atomically(
                lambda: self.apply(self.evaluate(make(self.describe(name))), meter)
            )

        def work(store: Store) -> Change:
            table = load_table(store, name)
            write = make(table)
            is_blind = not (needs_old or meter) and write.is_blind
            record = None if is_blind else store.get(table.primary.space, write.key)
            change = evaluate(write, record)
            if change.new != change.old:
                store_change(store, change)
                if table.stream:
                    append_change(store, table.stream, change)
            return change

        change = self.transactions.autocommit(work)
        if meter is not None:
            for charge in write_charges(change):
                meter.charge(charge)
        return change

    def write_many(
        self,
        writes: Iterable[Chosen],
        reads: frozenset[str],
        stats: Stats,
        reconsider: Reconsider | None = None,
        needs_old: bool = False,
    ) -> Iterator[Change]:
        return (self.apply(self.evaluate(write), stats) for write, _ in writes)

    def load(
        self,
        name: str,
        items: Iterable[tuple[Item, int]],
        replace: bool,
        on_write: WriteListener | None = None,
    ) -> int:
        def put_all() -> int:
            table, count = self.describe(name), 0
            for item, size in items:
                write = put_write(table, item, size, "any" if replace else "forbidden")
                change = self.apply(self.evaluate(write))
                if on_write:
                    on_write(table.name, change.old, change.new)
                count += 1
            return count

        return self.atomically(put_all)

    def atomically(self, work: Callable[[], T]) -> T:
        return self.transactions.atomically(work)
