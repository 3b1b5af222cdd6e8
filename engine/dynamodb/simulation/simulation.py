"""`db.simulate()`: its settings, its state, and what it does to each request."""

import secrets
from collections.abc import Callable
from functools import partial
from math import inf
from random import Random
from threading import RLock
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from partiql.engine.dynamodb.settings import index_settings
from partiql.engine.dynamodb.simulation.delays import Delays
from partiql.engine.dynamodb.simulation.faults import (
    LOST_REPLY,
    OVER_CAPACITY,
    FailureInjector,
    cancel_for_conflict,
    service_error,
)
from partiql.engine.dynamodb.simulation.reads import Lag, Shuffle, ShuffledView, StaleView
from partiql.engine.dynamodb.simulation.traces import BATCHES, TRANSACTIONS, Target, Trace
from partiql.engine.errors import ConditionalCheckFailedException, DuplicateItemException
from partiql.engine.limits import MAX_BRANCHES_PER_PAGE
from partiql.engine.storage.keys import after_all, just_after
from partiql.engine.storage.store import Store
from partiql.engine.tables.capacity import Charge, Meter
from partiql.engine.tables.local import Clock, LocalBackend
from partiql.engine.tables.reads import NO_LIMIT, Page, PageRead, Reader
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import Match, Search, VectorCache, best_matches, candidates
from partiql.engine.tables.writes import Change, Write, index_changes
from partiql.engine.values.model import Item, Json

T = TypeVar("T")
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]

_CHAOS = {"unprocessed": 0.5, "lag": 0.5, "short_pages": True, "shuffle": True}
_ORDERED_BRANCHES = 16
"""With more key branches, AWS reorders those after the first page, even under ORDER BY."""
_BURST_SECONDS = 300
"""AWS keeps unused provisioned capacity for this long."""
_PARENT_SHARD = "shardId-00000000000000000001-00000000"
_PARENT_ITERATOR_SUFFIX = "|parent"
_EMPTY_PAGE_SHARE = 0.25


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
    """Turns on all that AWS may do without an error. The first try at a read or a batch is always
    disturbed, so faulty code always fails. The second never is, so correct code need not wait."""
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
        """With the same seed, the same calls get the same errors, pages and orders."""
        self.random = Random(self.seed)
        # Under chaos real time ends no lag, or else a stale read would be missed on a slow machine.
        self.lag = Lag(settings.lag, (lambda: clock.skipped) if settings.chaos else clock.monotonic)
        self.delays = Delays(settings.delays, clock)
        self.throughput = Throughput(clock.monotonic)
        self.shuffle = Shuffle(self.seed)
        self.withheld: set[tuple[str, bytes]] = set()
        """Under chaos, the items that a batch left unprocessed. The next batch processes them."""

    def settle(self) -> None:
        """Make every write visible, and every table and index ready, now."""
        self.lag.settle()
        self.delays.settle()

    def run_control(self, backend: LocalBackend, trace: Trace, run: Callable[[Json], Json]) -> Json:
        """Run an operation on a table, a backup or a stream."""
        if self.settings.short_pages and trace.operation == "GetRecords":
            run = partial(self._get_fewer_records, trace, run)
        if self.settings.shuffle:
            run = partial(_with_parent_shard, trace, run)
        if self.settings.delays:
            return self.delays.call(backend, trace, run)
        return run(trace.request)

    def happens(self, share: float) -> bool:
        return share > 0 and self.random.random() < share

    def note_commit(self, changes: list[Change]) -> None:
        if self.settings.lag:
            self.lag.note(changes)
        self.shuffle.note(changes)

    def _get_fewer_records(self, trace: Trace, run: Callable[[Json], Json], request: Json) -> Json:
        response = run(request)
        count = len(response["Records"])
        # Correct code may stop at the first empty page of an open shard, so chaos gives none.
        if count and not self.settings.chaos and self.happens(_EMPTY_PAGE_SHARE):
            response = {"Records": [], "NextShardIterator": request["ShardIterator"]}
        elif count > 1:
            response = run(request | {"Limit": self.random.randrange(1, count)})
        if len(response["Records"]) < count:
            trace.disturbances.add("pages")
        return response


def _with_parent_shard(trace: Trace, run: Callable[[Json], Json], request: Json) -> Json:
    """AWS closes a shard every few hours, and goes on in a child. Here the stream's one shard
    gets a closed parent without records, so code that reads only `Shards[0]` finds nothing."""
    if request.get("ShardId") == _PARENT_SHARD:
        return {"ShardIterator": f"{request.get('StreamArn')}{_PARENT_ITERATOR_SUFFIX}"}
    if str(request.get("ShardIterator")).endswith(_PARENT_ITERATOR_SUFFIX):
        return {"Records": []}
    response = run(request)
    if trace.operation != "DescribeStream":
        return response
    trace.disturbances.add("order")
    description = run({"StreamArn": request["StreamArn"]})["StreamDescription"]
    (child,) = description["Shards"]
    before = str(int(child["SequenceNumberRange"]["StartingSequenceNumber"]) - 1)
    numbers = {"StartingSequenceNumber": before, "EndingSequenceNumber": before}
    parent = {"ShardId": _PARENT_SHARD, "SequenceNumberRange": numbers}
    shards: list[Json] = [parent, child | {"ParentShardId": _PARENT_SHARD}]
    shards = [s for s in shards if s["ShardId"] > (request.get("ExclusiveStartShardId") or "")]
    if wanted := request.get("ShardFilter"):
        shards = [s for s in shards if s.get("ParentShardId", "") == wanted.get("ShardId")]
    description["Shards"] = shards[: request.get("Limit")]
    if description["Shards"] != shards:
        description["LastEvaluatedShardId"] = description["Shards"][-1]["ShardId"]
    return {"StreamDescription": description}


class Throughput:
    """A token bucket for the reads, and one for the writes, of each table and global index.

    A bucket starts with one second of capacity. As on AWS, a request is let in while something
    is left and pays afterwards, so a large one leaves a debt that later requests wait for.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._buckets: dict[tuple[str, bool], tuple[float, float]] = {}
        """The balance, and when it was last brought up to date."""
        self._lock = RLock()

    def admit(self, table: Table, index: Index, is_write: bool) -> None:
        """Raise a throttling error unless the bucket can pay the smallest charge."""
        if self._spend(table, index, is_write, 0) < (1 if is_write else 0.5):
            code = OVER_CAPACITY if _limits(table, index, is_write)[0] else "ThrottlingException"
            name = index.name if index.is_global else None
            raise service_error(code, Target(table.name, name, is_write))

    def charge(self, charge: Charge) -> None:
        self._spend(charge.table, charge.index, charge.access == "write", charge.units)

    def _spend(self, table: Table, index: Index, is_write: bool, units: float) -> float:
        """Returns the balance."""
        provisioned, on_demand_maximum = _limits(table, index, is_write)
        if (rate := provisioned or on_demand_maximum) <= 0:
            return inf
        bucket = (index if index.is_global else table.primary).space, is_write
        with self._lock:
            now = self._clock()
            balance, then = self._buckets.get(bucket, (rate, now))
            balance = min(balance + rate * (now - then), provisioned * _BURST_SECONDS or rate)
            self._buckets[bucket] = balance - units, now
        return balance - units


def _limits(table: Table, index: Index, is_write: bool) -> tuple[float, float]:
    """The provisioned units a second, and the on-demand maximum. Each is 0 if it is not set."""
    settings = index_settings(table, index) if index.is_global else table.settings
    usage = "Write" if is_write else "Read"
    return (
        settings.get("ProvisionedThroughput", {}).get(f"{usage}CapacityUnits", 0),
        settings.get("OnDemandThroughput", {}).get(f"Max{usage}RequestUnits", 0),
    )


class SimulatedRequest(Reader):
    """One request on items. It reads through this `Reader`, and writes through `evaluate`."""

    def __init__(
        self, simulation: Simulation, trace: Trace, injector: FailureInjector, meters: list[Meter]
    ) -> None:
        self._simulation = simulation
        self._settings = settings = simulation.settings
        super().__init__([*meters, trace, *([simulation.throughput] if settings.capacity else [])])
        self._injector = injector
        self._operation, self._targets = trace.operation, trace.targets
        self._is_write = trace.is_write
        self._disturbances = trace.disturbances
        self._admitted: set[tuple[str, bytes]] = set()
        self._has_read_page = False
        self._unprocessed_positions = self._choose_unprocessed()
        self._conflict_position = self._choose_conflict()

    def run(self, operation: Callable[[], Json]) -> Json:
        simulation, settings = self._simulation, self._settings
        for target in self._targets:
            simulation.delays.check_ready(self._operation, target)
        if simulation.happens(settings.throttle):
            # BatchExecuteStatement reports a lack of capacity only for single statements.
            is_statements = self._operation == "BatchExecuteStatement"
            code = "ThrottlingException" if is_statements else OVER_CAPACITY
            raise service_error(code, self._targets[0])
        if simulation.happens(settings.errors):
            raise service_error("InternalServerError")
        response = operation()
        if self._is_write and simulation.happens(settings.lost_replies):
            raise service_error(LOST_REPLY)
        if settings.shuffle and self._operation == "BatchGetItem":
            for items in response["Responses"].values():
                self._shuffle_reply(items)
        return response

    def evaluate(self, write: Write, evaluate: Callable[[Write], Change]) -> Change:
        """As the backend's `evaluate`, but the write may be failed, throttled or withheld."""

        def stored_item() -> Item | None:
            return evaluate(Write("check", table, write.key, write.item)).old

        table, old = write.table, stored_item if write.return_old_on_failure else None
        try:
            self._injector.reach(table.name, table.primary, write.key, old)
            change = evaluate(write)
        except (ConditionalCheckFailedException, DuplicateItemException):
            self._admit(table, write.key, [table.primary], is_write=True)
            raise
        # A global index that lacks capacity holds up the writes that would change it.
        indexes = [table.primary, *(index for index, _, _ in index_changes(change))]
        self._admit(table, write.key, indexes, is_write=True)
        return change

    def _admit(self, table: Table, key: bytes, indexes: list[Index], is_write: bool) -> None:
        """Raise if this item is to be left unprocessed, is in a conflict, or lacks capacity."""
        simulation, item, position = self._simulation, (table.name, key), len(self._admitted)
        if item in self._admitted:
            return
        self._admitted.add(item)
        if item in simulation.withheld:
            simulation.withheld.discard(item)
        elif position in self._unprocessed_positions:
            if self._settings.chaos:
                simulation.withheld.add(item)
            self._disturbances.add("batches")
            raise service_error(OVER_CAPACITY)
        if position == self._conflict_position:
            if self._operation in TRANSACTIONS:
                cancel_for_conflict(len(self._targets), position)
            raise service_error("TransactionConflictException")
        # AWS admits a read transaction as a whole, so only its first item is checked.
        is_checked = is_write or self._operation in BATCHES or position == 0
        for index in indexes if self._settings.capacity and is_checked else ():
            simulation.throughput.admit(table, index, is_write)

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
        # The only write that reads here is a transaction that is sent again with its token. It
        # has committed already, so it must not be refused.
        if not self._is_write:
            self._injector.reach(table.name, table.primary, key)
            self._admit(table, key, [table.primary], is_write=False)
        if not consistent:
            store = self._stale(store, table.primary, key, just_after(key), is_first_page=True)
        return super().get(store, table, key, meter, consistent, transactional, budget)

    def page(self, store: Store, read: PageRead, meter: Meter | None) -> Page:
        simulation, index, is_first_page = self._simulation, read.index, read.after is None
        if read.high is not None:
            self._injector.reach(read.table.name, index, read.low)
        if self._settings.capacity and not self._has_read_page:
            simulation.throughput.admit(read.table, index, is_write=False)
        self._has_read_page = True
        seen = store
        if not read.consistent:
            seen = self._stale(store, index, read.low, read.high, is_first_page)
        # A query of the table itself has only one possible order.
        is_table_query = index.name is None and read.high is not None
        if not self._settings.shuffle or is_table_query:
            return self._maybe_short_page(seen, read, meter)
        view = simulation.shuffle.view(seen, store, read)
        if is_first_page and view.is_reordered():
            self._disturbances.add("order")
        after = read.after and view.order.position(read.after)
        high = read.high and ShuffledView.END
        by_position = replace(read, low=b"", high=high, after=after, segment=None)
        page = self._maybe_short_page(cast(Store, view), by_position, meter)
        page.keys = [view.keys[position] for position in page.keys]
        return page

    def find_matches(self, store: Store, cache: VectorCache, search: Search) -> list[Match]:
        """A vector search, in which an item whose write still lags has its old vector."""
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
        self._disturbances.add("order")
        later = branches[MAX_BRANCHES_PER_PAGE:]
        Random(self._simulation.seed).shuffle(later)  # The same order for each page.
        return branches[:MAX_BRANCHES_PER_PAGE] + later

    def _stale(
        self, store: Store, index: Index, low: bytes, high: bytes | None, is_first_page: bool
    ) -> Store:
        """The store as an eventually consistent read of this range sees it."""
        if not self._settings.lag:
            return store
        lag = self._simulation.lag
        if is_first_page:
            if self._settings.chaos:
                lag.catch_up_if_repeated(index.space, low, high)
            shown = lag.stale_records(index.space, low, high).items()
            if any(record != store.get(index.space, key) for key, record in shown):
                self._disturbances.add("lag")
        return cast(Store, StaleView(store, lag))

    def _maybe_short_page(self, store: Store, read: PageRead, meter: Meter | None) -> Page:
        """Each page reads at least one entry, since botocore's paginators refuse a token that
        repeats. Empty pages still occur: after a filter, and after a token on the last entry."""
        if not self._settings.short_pages:
            return super().page(store, read, meter)
        random, available = self._simulation.random, len(Reader([]).page(store, read, None).keys)
        if available > 1:
            # Sizes are even on a log scale: tiny pages are common, yet a large table needs few.
            is_surely_short = self._settings.chaos and read.after is None
            size = 1 if is_surely_short else int(available ** random.random())
            read = replace(read, limit=min(size, available - 1))
            self._disturbances.add("pages")
        page = super().page(store, read, meter)
        if available == 1 and random.random() < 0.5:
            page.more = page.full = True
            self._disturbances.add("last_page")
        return page

    def _shuffle_reply(self, items: list[Item]) -> None:
        asked_order = list(map(id, items))
        self._simulation.random.shuffle(items)
        if list(map(id, items)) == asked_order:
            items.reverse()
        if len(items) > 1:
            self._disturbances.add("order")

    def _choose_unprocessed(self) -> set[int]:
        """The positions of the entries to leave out of a batch. One is always processed."""
        simulation, settings, count = self._simulation, self._settings, len(self._targets)
        if not settings.unprocessed or self._operation not in BATCHES or count < 2:
            return set()
        if settings.chaos and self._operation == "BatchExecuteStatement":
            # Its reply can show an unprocessed statement only as an error, which chaos never gives.
            return set()
        _, *others = simulation.random.sample(range(count), count)
        chosen = {position for position in others if simulation.happens(settings.unprocessed)}
        return chosen | {others[0]} if settings.chaos else chosen

    def _choose_conflict(self) -> int | None:
        """The entry, if any, that is in a conflict. Plain reads and BatchWriteItem never do."""
        is_checked_write = self._is_write and self._operation != "BatchWriteItem"
        can_conflict = is_checked_write or self._operation in TRANSACTIONS
        if can_conflict and self._simulation.happens(self._settings.conflicts):
            return self._simulation.random.randrange(len(self._targets))
        return None
