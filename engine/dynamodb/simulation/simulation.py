"""A simulation: its settings, its state, and what it does to each request."""

import secrets
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from partiql.engine.dynamodb.simulation.delays import Delays
from partiql.engine.dynamodb.simulation.failures import FailingCall
from partiql.engine.dynamodb.simulation.faults import (
    LOST_REPLY,
    Throughput,
    Usage,
    cancel_for_conflict,
    service_error,
)
from partiql.engine.dynamodb.simulation.reads import Lag, Shuffle, ShuffledView, StaleView
from partiql.engine.dynamodb.simulation.streams import Run, short_page, with_parent_shard
from partiql.engine.dynamodb.simulation.targets import BATCHES, TRANSACTIONS, Trace
from partiql.engine.limits import MAX_BRANCHES_PER_PAGE
from partiql.engine.storage.keys import after_all, just_after
from partiql.engine.storage.store import Store
from partiql.engine.tables.capacity import Meter
from partiql.engine.tables.local import Clock, LocalBackend
from partiql.engine.tables.reads import NO_LIMIT, Page, PageRead, Reader
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import Match, Search, VectorCache, best_matches, candidates
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Item, Json

T = TypeVar("T")
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]

_CHAOS = {"unprocessed": 0.5, "lag": 0.5, "short_pages": True, "shuffle": True}
_ORDERED_BRANCHES = 16
"""With more key branches, AWS reorders those after the first page, even under ORDER BY."""
_UNMETERED = Reader([])


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    throttle: Share = 0
    unprocessed: Share = 0
    conflicts: Share = 0
    errors: Share = 0
    lost_replies: Share = 0
    lag: Seconds = 0
    delays: Seconds = 0
    short_pages: bool = False
    shuffle: bool = False
    capacity: bool = False
    chaos: bool = False
    """Turns on all that AWS may do without an error. The first try at a read or a batch always
    meets it, so faulty code always fails; the second never does, so correct code need not wait."""
    seed: int | None = None


def read_settings(given: dict[str, Any]) -> Settings:
    """Values may also be text, as they are on a command line."""
    names = Settings.__struct_fields__
    if unknown := given.keys() - set(names):
        raise TypeError(f"{min(unknown)!r} cannot be simulated. There are: {', '.join(names)}")
    try:
        settings = msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        raise ValueError(f"{place.strip('`$.')}: {problem}") from None
    preset = {name: value for name, value in _CHAOS.items() if name not in given}
    return replace(settings, **preset) if settings.chaos else settings


class Simulation:
    """What `with db.simulate(...)` gives."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
        """Give it to `simulate` to have the same calls meet the same fate."""
        self.random = Random(self.seed)
        # Under chaos real time ends no lag, or else a stale read would be missed on a slow machine.
        self.lag = Lag(settings.lag, (lambda: clock.skipped) if settings.chaos else clock.monotonic)
        self.delays = Delays(settings.delays, clock)
        self.throughput = Throughput(clock.monotonic)
        self.shuffle = Shuffle(self.seed)
        self.withheld: set[tuple[str, bytes]] = set()
        """Under chaos, the items that a batch left unprocessed, and that the next will take."""

    def settle(self) -> None:
        """Make every write visible, and every table and index ready, now."""
        self.lag.settle()
        self.delays.settle()

    def run(self, backend: LocalBackend, trace: Trace, operation: Run) -> Json:
        """Run an operation that is not on items."""
        settings = self.settings
        if settings.short_pages and trace.operation == "GetRecords":
            # Correct code may stop reading an open shard at the first empty page, so chaos
            # gives none while records remain.
            operation = partial(
                short_page,
                run=operation,
                random=self.random,
                may_be_empty=not settings.chaos,
                trace=trace,
            )
        if settings.shuffle:
            operation = partial(with_parent_shard, run=operation, trace=trace)
        if settings.delays:
            return self.delays.call(backend, trace, partial(operation, trace.request))
        return operation(trace.request)

    def happens(self, share: float) -> bool:
        return share > 0 and self.random.random() < share

    def note_commit(self, changes: list[Change]) -> None:
        if self.settings.lag:
            self.lag.note(changes)
        self.shuffle.note(changes)


class SimulatedRequest(Reader):
    """One request on items. It stands in for the reader, and is asked to admit each write."""

    def __init__(
        self, simulation: Simulation, trace: Trace, failing: FailingCall, meters: list[Meter]
    ) -> None:
        self._simulation = simulation
        self._settings = settings = simulation.settings
        super().__init__([*meters, trace, *([simulation.throughput] if settings.capacity else [])])
        self.trace = trace
        self.failing = failing
        self._operation = trace.operation
        self._targets = targets = trace.targets
        self._is_write = any(target.is_write for target in targets)
        self._items: set[tuple[str, bytes]] = set()
        self._has_read_page = False
        self._withheld_positions = self._choose_unprocessed()
        self._conflict_position = self._choose_conflict()

    def run(self, operation: Callable[[], Json]) -> Json:
        simulation, settings = self._simulation, self._settings
        for target in self._targets:
            simulation.delays.check_ready(self._operation, target.table, target.index)
        if simulation.happens(settings.throttle):
            # BatchExecuteStatement has the other code only for single statements.
            is_of_statements = self._operation == "BatchExecuteStatement"
            kind = "Throttling" if is_of_statements else "ProvisionedThroughputExceeded"
            raise service_error(f"{kind}Exception", self._targets[0])
        if simulation.happens(settings.errors):
            raise service_error("InternalServerError")
        response = operation()
        if self._is_write and simulation.happens(settings.lost_replies):
            raise service_error(LOST_REPLY)
        if settings.shuffle and self._operation == "BatchGetItem":
            for items in response["Responses"].values():
                self._shuffle_reply(items)
        return response

    def admit(self, table: Table, key: bytes, indexes: list[Index], usage: Usage) -> None:
        """Raise if this item is to be left unprocessed, is in a conflict, or lacks capacity."""
        simulation, item, position = self._simulation, (table.name, key), len(self._items)
        if item in self._items:
            return
        self._items.add(item)
        if item in simulation.withheld:
            simulation.withheld.discard(item)
        elif position in self._withheld_positions:
            if self._settings.chaos:
                simulation.withheld.add(item)
            self.trace.disturbances.add("batches")
            raise service_error("ProvisionedThroughputExceededException")
        if position == self._conflict_position:
            if self._operation in TRANSACTIONS:
                cancel_for_conflict(len(self._targets), position)
            raise service_error("TransactionConflictException")
        # Capacity is checked for each write and each entry of a batch, but only at the first item
        # of a read transaction, which AWS lets in or refuses as a whole.
        if self._settings.capacity and (
            usage == "Write" or self._operation in BATCHES or not position
        ):
            simulation.throughput.admit(table, indexes, usage)

    def get(
        self,
        store: Store,
        table: Table,
        key: bytes,
        meter: Meter | None,
        consistent: bool = True,
        transactional: bool = False,
        budget: int = NO_LIMIT,
    ) -> tuple[int, Item | None]:
        # A write gets here only as a transaction that is sent again with its token. That has
        # committed already, so it must not be refused.
        if not self._is_write:
            self.failing.visit(table.name, table.primary, key)
            self.admit(table, key, [table.primary], "Read")
        if not consistent:
            store = self._stale(store, table.primary, key, just_after(key), is_first_page=True)
        return super().get(store, table, key, meter, consistent, transactional, budget)

    def page(self, store: Store, read: PageRead, meter: Meter | None) -> Page:
        simulation, index, is_first_page = self._simulation, read.index, read.after is None
        if read.high is not None:
            self.failing.visit(read.table.name, index, read.low)
        if self._settings.capacity and not self._has_read_page:
            simulation.throughput.admit(read.table, [index], "Read")
        self._has_read_page = True
        seen = store
        if not read.consistent:
            seen = self._stale(store, index, read.low, read.high, is_first_page)
        if not self._settings.shuffle or (index.name is None and read.high is not None):
            return self._maybe_short_page(seen, read, meter)
        view = simulation.shuffle.view(seen, store, read)
        if is_first_page and view.is_reordered():
            self.trace.disturbances.add("order")
        after = read.after and view.order.position(read.after)
        high = read.high and ShuffledView.END
        by_position = replace(read, low=b"", high=high, after=after, segment=None)
        page = self._maybe_short_page(cast(Store, view), by_position, meter)
        page.keys = [view.keys[position] for position in page.keys]
        return page

    def find_matches(self, store: Store, cache: VectorCache, search: Search) -> list[Match]:
        """The entries that still lag are scored as they were, beside the nearest of the rest."""
        index, low = search.index, search.prefix
        if low is None:
            return super().find_matches(store, cache, search)
        seen = self._stale(store, index, low, after_all(low), is_first_page=True)
        lagging = self._simulation.lag.stale_records(index.space, low, after_all(low))
        current = candidates(store, cache, replace(search, count=search.count + len(lagging)))
        return best_matches(seen, search, {*current, *lagging})

    def order_branches(self, branches: list[T]) -> list[T]:
        if not self._settings.shuffle or len(branches) <= _ORDERED_BRANCHES:
            return branches
        self.trace.disturbances.add("order")
        later = branches[MAX_BRANCHES_PER_PAGE:]
        Random(self._simulation.seed).shuffle(later)  # The same order for each page.
        return branches[:MAX_BRANCHES_PER_PAGE] + later

    def _stale(
        self, store: Store, index: Index, low: bytes, high: bytes | None, is_first_page: bool
    ) -> Store:
        if not self._settings.lag:
            return store
        lag = self._simulation.lag
        if is_first_page:
            if self._settings.chaos:
                lag.catch_up_if_repeated(index.space, low, high)
            shown = lag.stale_records(index.space, low, high).items()
            if any(record != store.get(index.space, key) for key, record in shown):
                self.trace.disturbances.add("lag")
        return cast(Store, StaleView(store, lag))

    def _maybe_short_page(self, store: Store, read: PageRead, meter: Meter | None) -> Page:
        """Each page reads at least one entry, since botocore's paginators refuse a token that
        repeats. Empty pages still occur: after a filter, and after a token on the last entry."""
        if not self._settings.short_pages:
            return super().page(store, read, meter)
        random, available = self._simulation.random, len(_UNMETERED.page(store, read, None).keys)
        if available > 1:
            # Sizes are even on a log scale: tiny pages are common, yet a large table needs few.
            is_surely_short = self._settings.chaos and read.after is None
            size = 1 if is_surely_short else int(available ** random.random())
            read = replace(read, limit=min(size, available - 1))
            self.trace.disturbances.add("pages")
        page = super().page(store, read, meter)
        if available == 1 and random.random() < 0.5:
            page.more = page.full = True
            self.trace.disturbances.add("last_page")
        return page

    def _shuffle_reply(self, items: list[Item]) -> None:
        asked_order = list(map(id, items))
        self._simulation.random.shuffle(items)
        if list(map(id, items)) == asked_order:
            items.reverse()
        if len(items) > 1:
            self.trace.disturbances.add("order")

    def _choose_unprocessed(self) -> set[int]:
        """The positions of the entries to leave out of a batch. One is always processed."""
        simulation, settings, count = self._simulation, self._settings, len(self._targets)
        if not settings.unprocessed or self._operation not in BATCHES or count < 2:
            return set()
        if settings.chaos and self._operation == "BatchExecuteStatement":
            return set()  # It can report them only as errors.
        _, *others = simulation.random.sample(range(count), count)
        chosen = {position for position in others if simulation.happens(settings.unprocessed)}
        return chosen | {others[0]} if settings.chaos else chosen

    def _choose_conflict(self) -> int | None:
        """Plain reads never conflict, and BatchWriteItem has no error for it."""
        can_conflict = self._operation in TRANSACTIONS or (
            self._is_write and self._operation != "BatchWriteItem"
        )
        if can_conflict and self._simulation.happens(self._settings.conflicts):
            return self._simulation.random.randrange(len(self._targets))
        return None
