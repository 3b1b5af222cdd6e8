"""The only way by which the extended dialect reaches data, local or remote."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol, Self, TypeVar

from msgspec import Struct

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.keys import KeyRange
from partiql.engine.storage.transactions import Transactions
from partiql.engine.tables.capacity import Charge
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import Search
from partiql.engine.tables.writes import Change, Write
from partiql.engine.values.model import Args, Item, Json

T = TypeVar("T")
Chosen = tuple[Write, Item | None]
"""A write, with the stored item as it was when the statement selected it, if it did."""
WriteListener = Callable[[str, Item | None, Item | None], object]
"""Is called for each write, with the name of the table, the old item and the new one."""
Reconsider = Callable[[Item | None, Write], Write | None]
"""Decides about an item that another writer changed after the statement selected it. It is given
the item as it now is and the write that failed, and returns the write to try, or None to skip."""


class Stats(Struct):
    """The work that a statement has done so far."""

    items_read: int = 0
    items_returned: int = 0
    items_written: int = 0
    items_skipped: int = 0
    """Items of a remote multi-item write that no longer matched when they were read again."""
    read_units: float = 0.0
    write_units: float = 0.0
    seconds: float = 0.0

    def charge(self, charge: Charge) -> None:
        if charge.access == "write":
            self.items_written += charge.items
            self.write_units += charge.units
        else:
            self.items_read += charge.items
            self.read_units += charge.units

    def add_reads(self, other: Stats) -> None:
        self.items_read += other.items_read
        self.read_units += other.read_units


class Estimate(Struct, frozen=True):
    """What the optimizer needs to know of a source."""

    items: int
    lookup_cost: float = 1.0
    """How many items a scan reads for the price of one lookup."""


class Read(Struct):
    """A query of one key range or, without a range, a scan."""

    table: Table
    index: Index
    predicate: Predicate
    """The caller needs no item that fails it. Only a backend that `takes_filters` looks at it."""
    args: Args
    range: KeyRange | None = None
    reverse: bool = False
    fetch: bool = False
    """Read the table's item behind each index entry, before the condition is tested."""
    attributes: frozenset[str] | None = None
    """What the caller will look at; None for all. A backend may return more."""
    wanted: int | None = None
    """How many matches the caller expects to take. It only sizes the batches."""
    only_counts: bool = False
    """Whether the caller only tests the predicate on each item, so any match can stand for it."""


class Backend(Protocol):
    """A local or remote database. The methods that have a body are right for a local one."""

    scans_in_order: bool
    """Whether a scan gives the items in key order."""
    takes_filters: bool
    """Whether a read's predicate saves it any work."""
    is_exact: bool
    """Whether its vector search is exact, and a statement's write sees just what its reads saw."""
    samples_freely: bool
    """Whether a sample costs nothing, so that even advice may take one."""
    plans: dict[object, Any]
    """The plans that have been made for this database."""
    transactions: Transactions[Any]

    def unmetered(self) -> Backend:
        """This backend for the engine's own reads, such as the sample behind a warning. Meters and
        simulations do not see them, and a remote transaction does not check them at its commit."""

    def snapshot(self) -> Backend:
        """A read-only backend that sees what the caller sees now, for as long as it lives, on any
        thread. Close it or drop it to release it. A remote backend cannot hold a state still."""

    def pin(self) -> bool:
        """Prepare a snapshot to stay open while the application runs its own code. False asks the
        caller to close it soon."""

    def is_read_only(self) -> bool: ...

    def price(self) -> int:
        """What one of its capacity units counts for."""
        return 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, operation: str, request: Json) -> Json:
        """Run one of DynamoDB's operations."""

    def define(self, operation: str, request: Json) -> Json:
        """Run an operation that changes a table, and return once the change is complete."""

    def table_names(self) -> list[str]: ...

    def describe(self, name: str, /) -> Table:
        """The same object for as long as the schema is the same."""

    def may_choose(self, index: Index, for_write: bool) -> bool:
        """Whether a planner may use a complete index that the statement does not name."""
        return True

    def with_current_schema(self, work: Callable[[], T]) -> T:
        """Plan a read and take its first rows: again, if a cached schema proves to be stale."""
        return work()

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        """The items with these distinct, valid keys, in their order, without the absent ones.

        `attributes` is all that the caller depends on; None for all. One key gives a whole item.
        """

    def read(self, read: Read, stats: Stats) -> Iterator[Chunk]:
        """The items, a chunk at a time. Nothing is held between chunks."""

    def version(self, index: Index) -> Hashable | None:
        """A token that changes whenever the index's contents do; None if that cannot be told."""

    def estimate(self, table: Table) -> Estimate: ...

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        """Some items from all over a table, and whether they are all. No statement pays for it."""

    def nearest(
        self, search: Search, stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        """Items of the table that pass the search's condition, among them the nearest that do.

        A remote backend is only as exact as its endpoint.
        """

    def write(self, write: Write, stats: Stats, needs_old: bool = False) -> Change:
        """Apply one write, or raise because its condition fails. Call it inside `atomically`.

        Without `needs_old`, the change's old item may be wrong. A remote put that was sent twice,
        for example, finds the item that it has itself written.
        """

    def write_many(
        self,
        writes: Iterable[Chosen],
        reads: frozenset[str],
        stats: Stats,
        reconsider: Reconsider | None = None,
        needs_old: bool = False,
    ) -> Iterator[Change]:
        """Apply the writes of one statement. `reads` are the attributes that decided each of them,
        besides those that the write itself names.

        A backend without isolation calls `reconsider` for a chosen item in which those have
        since changed, and for a put whose key must be free but has been taken.
        """

    def load(
        self,
        name: str,
        items: Iterable[tuple[Item, int]],
        replace: bool,
        on_write: WriteListener | None = None,
        stats: Stats | None = None,
    ) -> int:
        """Put many items, each with its size from `check_item`, and return their number."""

    def atomically(self, work: Callable[[], T]) -> T:
        """Run one writing statement: all or nothing, where the backend can promise that. A remote
        backend runs `work` again if what it read changes before its first write."""
        return self.transactions.atomically(work)

    def close(self) -> None: ...
