"""The backend that sits on a store, and its clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from partiql.engine.errors import DuplicateItemException
from partiql.engine.limits import MAX_ITEM_BYTES
from partiql.engine.storage.memory import MemoryStore
from partiql.engine.storage.records import decode_items, encode_record, record_sizes
from partiql.engine.storage.store import Store, WritableStore
from partiql.engine.tables.backend import (
    Backend,
    Chosen,
    Estimate,
    Read,
    Reconsider,
    Stats,
    WriteListener,
)
from partiql.engine.tables.capacity import Charge, Meter, read_units, write_charges, write_units
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.reads import PageRead, Reader, sample_records
from partiql.engine.tables.schema import Index, Table, load_table, table_names
from partiql.engine.tables.stream_log import append_change
from partiql.engine.tables.triggers import Feed
from partiql.engine.tables.vectors import Search, VectorCache
from partiql.engine.tables.writes import (
    DUPLICATE_KEY,
    Change,
    Write,
    evaluate,
    item_too_large,
    put_write,
    store_change,
)
from partiql.engine.values.model import Item, Json

_MOST_SECONDS = 10**10


class Clock:
    """The system's time, plus the seconds that `pass_time` has skipped in one database."""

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
_BATCH = 1024
_LOOKUP_COST = 30


class SchemaChangedError(Exception):
    """A write was made for a table that has changed since. Nothing was written."""


class LocalBackend(Backend):
    """A database on a store. DynamoDB's operations use its store and write path directly."""

    scans_in_order = is_exact = samples_freely = True
    takes_filters = False

    def __init__(self, store: Store, operations: Callable[[str], Callable[..., Json]]) -> None:
        self.store = store
        self._operations = operations
        self.transactions = store.transactions
        self.meters: list[Meter] = []
        """Each is given the charge for every read and write."""
        self.reader = Reader(self.meters)
        self.is_waiting: Callable[[float], bool] | None = None
        """Whether a simulated delay, such as a table's creation, that began at a time goes on."""
        self.interceptor: Callable[[LocalBackend, str, Json], Json] | None = None
        """Runs the operations in the backend's place, while they are simulated or recorded."""
        self.watcher: Callable[[list[Change]], None] | None = None
        """Is given the changes of each commit."""
        self.feed = Feed(store)
        self.clock = Clock()
        self.counts: dict[str, Any] = {}
        """DescribeTable's counts of large spaces."""
        self.transaction_depth = store.transactions.depth
        """Asks the original store even in a snapshot, whose contents may yet be rolled back."""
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

    def is_read_only(self) -> bool:
        return self.store.is_read_only

    def price(self) -> int:
        return self.reader.price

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

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        found = (self.reader.get(self.store, table, table.encode_key(key), stats) for key in keys)
        return [item for _, item in found if item]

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
            # Messages name an item by its key in the table. In an index, only the record has that.
            yield Chunk(page.records, list(zip(page.records)) if read.index.name else page.keys)
            if not page.more:
                return
            batch.after, batch.limit = page.keys[-1], min(batch.limit * 4, _BATCH)
            batch.carried += page.size

    def scan(self, index: Index, stats: Stats) -> Iterator[list[bytes]]:
        """All of an index's records, in batches. Meters and simulations do not see this read."""
        size, consistent, price = 0, not index.is_global, self.reader.price
        stats.read_units += (units := price * read_units(size, consistent))
        for records in self.store.values(index.space):
            size += sum(record_sizes(records))
            charged, units = units, price * read_units(size, consistent)
            stats.items_read += len(records)
            stats.read_units += units - charged
            yield records

    def version(self, index: Index) -> Hashable | None:
        """None while there are meters or simulations, since they must see every read, and a caller
        who knows the version may answer from a cache."""
        is_observed = self.meters or type(self.reader) is not Reader
        return None if is_observed else self.store.version(index.space)

    def estimate(self, table: Table) -> Estimate:
        return Estimate(self.store.rough_count(table.primary.space), _LOOKUP_COST)

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        with self.store.snapshot() as store:
            records, is_whole = sample_records(store, table.primary)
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
        """Here it needs no `atomically`. Without one, another writer may have changed the table
        since the write was made, which raises SchemaChangedError."""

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
            # A meter may refuse the write, and the others wait for its commit, which needs a level.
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
                self.reader.charge(meter, charge)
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
        stats: Stats | None = None,
    ) -> int:
        """With `stats`, the writes are charged to it."""

        def put_all() -> int:
            table, count = self.describe(name), 0
            is_observed = on_write or self.meters or self.watcher or self.feed.listeners
            if not (is_observed or table.all_indexes or table.stream):
                return self._put_records(table, items, replace, stats)
            for item, size in items:
                write = put_write(table, item, size, "any" if replace else "forbidden")
                change = self.apply(self.evaluate(write), stats)
                if on_write:
                    on_write(table.name, change.old, change.new)
                count += 1
            return count

        return self.atomically(put_all)

    def _put_records(
        self, table: Table, items: Iterable[tuple[Item, int]], replace: bool, stats: Stats | None
    ) -> int:
        """Where nothing needs the old items, a load makes no `Write`, `Change` or `Charge`."""
        space, draft, count, units = table.primary.space, self.transactions.current, 0, 0.0
        for item, size in items:
            # The draft is fetched anew, since the code that yields the items may write too.
            key, store = table.encode_item_key(item), draft() or self.store
            if size > MAX_ITEM_BYTES:
                raise item_too_large()
            record = encode_record(item, size)
            if old := store.get(space, key):
                if not replace:
                    raise DuplicateItemException(DUPLICATE_KEY)
                size = max(size, *record_sizes([old]))
            if record != old:
                store.put(space, key, record)
            count += 1
            units += write_units(size)
        if stats:
            self.reader.charge(stats, Charge(table, table.primary, "write", count, units))
        return count
