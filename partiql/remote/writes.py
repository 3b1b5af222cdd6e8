"""Writing outside a transaction: one item, the many items of a statement, or a bulk load.

Each write is a `PendingWrite`, and takes the same steps:

1. `_request_for` builds its request, on condition that what was read of its item still holds.
2. `_send` sends it, and keeps the `WriteLog` true in case the statement stops.
3. If another writer changed the item first, the write has "lost a race". One of many writes is
   then decided again from a fresh read. A single write raises `Conflict`, to restart its statement.

The one shortcut is a load that replaces items, whose puts have no condition and go in batches.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import RLock
from typing import TypeVar

from partiql.engine import errors
from partiql.engine.limits import MAX_BATCH_WRITES
from partiql.engine.storage.locks import synchronized
from partiql.engine.tables.backend import Chosen, Reconsider, Stats, WriteListener
from partiql.engine.tables.writes import CONDITION_FAILED, DUPLICATE_KEY, Change, Write, predict
from partiql.engine.values.model import Item, Json
from partiql.remote import write_requests
from partiql.remote.client import MAX_WIRE_BYTES, Client, is_plain_put, units_of, wire_size
from partiql.remote.expressions import Inexpressible
from partiql.remote.rate_limit import WORKERS, Cancelled, RequestGroup, pause_after_race
from partiql.remote.read_set import Observation, ReadSet, all_hold
from partiql.remote.reads import RemoteReader, canonical, key_bytes
from partiql.remote.write_requests import WriteRequest, key_literal, key_of, units_for

T = TypeVar("T")

_MOST_RACES = 20
"""How often in a row a write may lose to another writer before it gives up."""
_WAVE = WORKERS * MAX_BATCH_WRITES
"""A "wave" is the writes that are prepared and sent together: at most a batch for each thread."""
_KEYS_SHOWN = 3
_FAILED_CONDITION = (errors.ConditionalCheckFailedException, errors.DuplicateItemException)


class Conflict(Exception):
    """An item changed after the statement read it, so the statement must start again or fail."""

    def __init__(self, message: str, writes: int = 1) -> None:
        super().__init__(message)
        # A statement of many writes is costly to run again, and no likelier to succeed then.
        self.tries = max(2, min(_MOST_RACES, _WAVE // writes))


@dataclass(eq=False, slots=True)
class PendingWrite:
    """One item's write, from when it is chosen until it is done. A race may replace `write`."""

    write: Write
    seen: Item | None = None
    """The stored item as it was last read; None if it was absent or has not been read."""
    can_reconsider: bool = False
    """Whether the statement can decide again, if the item changes, what to write."""
    observations: Sequence[Observation] = ()
    """The reads of the item that cannot be repeated, such as a subquery's. They must still hold."""

    @property
    def is_plain_insert(self) -> bool:
        """An INSERT without ON CONFLICT, or a load that must not replace."""
        return self.write.existence == "forbidden" and not self.can_reconsider


class WriteLog:
    """How far a statement's writes have got, kept so that it is true whenever the statement stops.

    The outcome of a write is unknown from just before it is sent until its reply arrives.
    """

    def __init__(self) -> None:
        self._lock = RLock()
        self.restart()

    def restart(self) -> None:
        self.requests = RequestGroup()
        self.total: int | None = None
        self.written = self.skipped = 0
        # These two are sets that keep their order.
        self._unwritten: dict[PendingWrite, None] = {}
        self._unknown: dict[PendingWrite, None] = {}

    @property
    def has_effects(self) -> bool:
        """Whether anything may have been written, so that the statement cannot start again."""
        return bool(self.written or self._unknown)

    def expect(self, writes: list[PendingWrite]) -> None:
        self._unwritten = dict.fromkeys(writes)
        self.total = len(writes) + self.skipped

    @contextmanager
    def sending(self, writes: list[PendingWrite]) -> Iterator[None]:
        """The outcome of the writes stays unknown if the reply is lost, or Ctrl-C is pressed."""
        with self._lock:
            if self.requests.stop.is_set():
                raise Cancelled
            self._unknown |= dict.fromkeys(writes)
        try:
            yield
        except errors.OutcomeUnknownError:
            raise
        except (errors.DynamoDBError, Cancelled):
            self._mark_known(writes)
            raise
        self._mark_known(writes)

    @synchronized
    def finish(self, writes: list[PendingWrite], stats: Stats, done: Stats) -> None:
        """Count writes that were made or skipped, here and in the statement's `stats`."""
        self._mark_known(writes)
        for write in writes:
            self._unwritten.pop(write, None)
        self.written += done.items_written
        self.skipped += done.items_skipped
        stats.items_written += done.items_written
        stats.items_skipped += done.items_skipped
        stats.write_units += done.write_units

    @synchronized
    def explain(self, error: BaseException) -> None:
        """Stop any further write, and add to the error how far the statement got."""
        self.requests.stop.set()
        unknown = [each.write for each in self._unknown]
        unwritten = [each.write for each in self._unwritten if each not in self._unknown]
        if not (self.written or unknown or unwritten):
            return
        of_total = "" if self.total is None else f" of {self.total:,}"
        account = f"Items written: {self.written:,}{of_total}"
        account += f"; skipped: {self.skipped:,}" if self.skipped else ""
        account += f"; outcome unknown: {_listed(unknown)}" if unknown else ""
        account += f"; not written: {_listed(unwritten)}." if unwritten else "."
        if not isinstance(error, errors.DynamoDBError):
            error.add_note(account)
            return
        error.message = f"{error.message.rstrip('.')}. {account}"
        error.args = (error.message,)
        error.members["Stopped"] = {
            "Written": self.written,
            "Skipped": self.skipped,
            "UnknownKeys": list(map(key_of, unknown)),
            "UnwrittenKeys": list(map(key_of, unwritten)),
        }

    @synchronized
    def _mark_known(self, writes: list[PendingWrite]) -> None:
        for write in writes:
            self._unknown.pop(write, None)


@dataclass
class WriteSender:
    """Makes the writes of one call of the backend. Its last four fields are that call's arguments.

    Only requests go to the worker threads. Whatever evaluates an expression stays on the
    statement's thread, because a subquery in it reads through that thread's read set.
    """

    client: Client
    reader: RemoteReader
    read_set: ReadSet
    log: WriteLog
    stats: Stats
    needs_old: bool
    reads: frozenset[str] = frozenset()
    reconsider: Reconsider | None = None

    def write(self, write: Write) -> Change:
        """One request if the endpoint can test and compute it all. Otherwise, a read first."""
        pending, request = PendingWrite(write), None
        self._announce([pending])
        with suppress(Inexpressible):
            request = write_requests.direct_request(write)
        if request and not self.read_set.observations(write):
            return request.change(self._send(pending, request, self._units(pending)))
        if (place := (write.table.name, write.key)) in self.read_set.last_get:
            pending.seen = self.read_set.last_get[place]
        else:
            pending.seen = self._read_now([pending], self.stats).get(write.key)
        self._check_reads_hold(pending)
        change = predict(write, pending.seen)
        self._check_reads_hold(pending)  # A subquery in the write may have read the item again.
        if change.new is change.old:
            return change
        request = self._request_for(pending)
        try:
            return request.change(self._send(pending, request, units_for(change)))
        except _FAILED_CONDITION:
            raise Conflict(_changed_message(pending)) from None

    def write_many(self, chosen: list[Chosen]) -> Iterator[Change]:
        """A write that loses a race is decided again, for as long as any write gets through."""
        self.stats.items_skipped = 0  # An earlier run of the statement may have counted some.
        writes = self._prepare(chosen)
        self.log.expect(writes)
        given_up: set[bytes] = set()
        for wave in _waves(writes):
            wave, races = [each for each in wave if each.write.key not in given_up], 0
            while wave:
                lost: list[PendingWrite] = []
                yield from self._send_wave(wave, lost)
                races = races + 1 if len(lost) == len(wave) else 0
                wave = []
                if lost and races < _MOST_RACES:
                    pause_after_race(races)
                    wave, lost = self._decide_again(lost)
                given_up.update(each.write.key for each in lost)
        if given_up:
            message = "Some items changed after they were read, and could not be written"
            raise Conflict(message, len(writes))

    def load(self, puts: Iterable[Write], on_write: WriteListener | None) -> None:
        for wave in _waves(map(PendingWrite, puts)):
            # A batch can have no conditions, and does not return the items that it replaces.
            if on_write or wave[0].is_plain_insert:
                for change in self._send_wave(wave, lost=None):
                    if on_write:
                        on_write(change.table.name, change.old, change.new)
            else:
                self._announce(wave)
                self._in_parallel(wave, self._send_batch, self._batches(wave))

    # Deciding what to send

    def _check_reads_hold(self, pending: PendingWrite) -> None:
        pending.observations = self.read_set.observations(pending.write)
        if not all_hold(pending.observations, pending.seen):
            raise Conflict(_changed_message(pending))

    def _prepare(self, chosen: list[Chosen]) -> list[PendingWrite]:
        """Do every check that needs no write, while the statement can still fail cleanly."""
        writes, keys = [], set()
        for write, seen in chosen:
            if write.kind == "update":
                predict(write, seen)
            was_looked_up = seen is not None or write.existence == "forbidden"
            writes.append(PendingWrite(write, seen, bool(self.reconsider) and was_looked_up))
        for each in writes:
            # A second write to one key follows our first, which makes the earlier reads stale.
            if each.write.key not in keys:
                each.observations = self._unrepeatable_reads(each)
            elif each.write.existence == "forbidden":
                raise errors.DuplicateItemException(DUPLICATE_KEY)
            keys.add(each.write.key)
        unsure = [w for w in writes if w.is_plain_insert or not all_hold(w.observations, w.seen)]
        confirmed, stale = self._decide_again(unsure)
        if stale:
            raise Conflict(_changed_message(stale[0]), len(writes))
        skipped = set(unsure).difference(confirmed)
        return [each for each in writes if each not in skipped]

    def _unrepeatable_reads(self, pending: PendingWrite) -> list[Observation]:
        """The reads of an item, less the one that chose it, which `reconsider` can repeat.

        The choosing read is known by having read every attribute that the write uses. If a
        subquery read those too, the two cannot be told apart, and both are kept.
        """
        observations = self.read_set.observations(pending.write)
        used = self.reads.union(write_requests.operands(pending.write))
        choosers = [o for o in observations if o.is_direct and (o.names is None or used <= o.names)]
        if pending.can_reconsider and len(choosers) == 1:
            observations.remove(choosers[0])
        return observations

    def _decide_again(
        self, writes: list[PendingWrite]
    ) -> tuple[list[PendingWrite], list[PendingWrite]]:
        """Read the items again, and skip those that no longer match. Returns the writes to send,
        and the stale ones, which depend on a read that no longer holds and cannot be repeated."""
        to_send, stale = [], []
        for wave in _waves(writes):
            items = self._read_now(wave, self.stats)
            for each in wave:
                item = items.get(each.write.key)
                reads_hold = all_hold(each.observations, item)
                write: Write | None = each.write
                if self.reconsider and each.can_reconsider and (reads_hold or item is None):
                    write = self.reconsider(item, each.write)
                if write is None:
                    self.log.finish([each], self.stats, Stats(items_skipped=1))
                elif reads_hold and (each.can_reconsider or write.kind == "put"):
                    predict(write, item)
                    each.write, each.seen = write, item
                    to_send.append(each)
                else:
                    stale.append(each)
        return to_send, stale

    def _read_now(self, wave: list[PendingWrite], stats: Stats) -> dict[bytes, Item]:
        return self.reader.lookup(wave[0].write.table, [key_of(w.write) for w in wave], stats)

    def _request_for(self, pending: PendingWrite) -> WriteRequest:
        write, seen = pending.write, pending.seen
        if seen is None and not (pending.observations or pending.can_reconsider):
            return write_requests.direct_request(write)
        return write_requests.pinned_request(write, seen, pending.observations, self.reads)

    def _units(self, pending: PendingWrite) -> float:
        """What a write will cost. That takes time to work out, and only `max_wcu` needs it."""
        is_known = pending.seen is not None or pending.write.kind == "put"
        if not (is_known and self.client.writes.rate):
            return 1
        return units_for(predict(pending.write, pending.seen))

    def _announce(self, wave: list[PendingWrite]) -> None:
        """Tell `before_writes` what these writes will do to the items as they are now."""
        if listener := self.client.before_writes:
            items, changes = self._read_now(wave, self.stats), []
            for each in wave:
                with suppress(*_FAILED_CONDITION):
                    change = predict(each.write, items.get(each.write.key))
                    changes.append((change.old, change.new))
            listener(wave[0].write.table.name, changes)

    # Sending

    def _send_wave(
        self, wave: list[PendingWrite], lost: list[PendingWrite] | None
    ) -> Iterator[Change]:
        """Send each write once. One whose condition fails joins `lost`, or with None it raises."""
        self._announce(wave)
        requests = {each: self._request_for(each) for each in wave}
        units = {each: self._units(each) for each in wave}
        replies: dict[PendingWrite, Json] = {}

        def send(each: PendingWrite) -> None:
            try:
                replies[each] = self._send(each, requests[each], units[each], each.is_plain_insert)
            except _FAILED_CONDITION:
                if lost is None:
                    raise
                lost.append(each)

        try:
            self._in_parallel(wave, send, wave)
        finally:
            # The caller hears of every change that was made, even if another write failed.
            yield from (requests[each].change(replies[each]) for each in wave if each in replies)

    def _send(
        self, pending: PendingWrite, request: WriteRequest, units: float, may_verify: bool = False
    ) -> Json:
        """`may_verify` is for one of many new items, which only has to be there. If the reply to
        its put is lost, the put is repeated, and a read tells whether the item is ours."""
        write, operation = request.write, request.operation
        is_blind = is_plain_put(operation, request.members) and not self.needs_old
        is_repeatable = may_verify or is_blind
        members = request.members | {"ReturnValues": "ALL_OLD"}
        try:
            with self.log.sending([pending]):
                reply = self.client.send_charged(
                    operation, members, self.log.requests, units, is_repeatable
                )
                written = write.kind != "delete" or bool(reply.get("Attributes"))
                done = Stats(items_written=int(written), write_units=units_of(reply))
                self.log.finish([pending], self.stats, done)
            return reply
        except errors.ConditionalCheckFailedException:
            if write.existence == "forbidden":
                raise errors.DuplicateItemException(DUPLICATE_KEY, Key=key_of(write)) from None
            raise errors.ConditionalCheckFailedException(CONDITION_FAILED) from None
        except errors.OutcomeUnknownError:
            if not may_verify or self._read_now([pending], Stats()).get(write.key) != write.item:
                raise
            self.log.finish([pending], self.stats, Stats(items_written=1))
            return {}

    def _batches(self, puts: list[PendingWrite]) -> list[dict[PendingWrite, float]]:
        """The puts with their costs, cut by number, by bytes on the wire and by the budget."""
        batches: list[dict[PendingWrite, float]] = []
        size, units, budget = 0, 0.0, self.client.writes.budget
        for each in puts:
            its_size = wire_size(each.write.item)
            its_units = units_for(predict(each.write, None)) if budget < math.inf else 1
            size, units = size + its_size, units + its_units
            is_full = not batches or len(batches[-1]) == MAX_BATCH_WRITES
            if is_full or size > MAX_WIRE_BYTES or units > budget:
                batches.append({})
                size, units = its_size, its_units
            batches[-1][each] = its_units
        return batches

    def _send_batch(self, units: dict[PendingWrite, float]) -> None:
        group = self.log.requests

        def send(puts: list[PendingWrite]) -> list[PendingWrite]:
            table, cost = puts[0].write.table, sum(units[each] for each in puts)
            entries = [{"PutRequest": {"Item": each.write.item}} for each in puts]
            request = {"RequestItems": {table.name: entries}}
            with self.log.sending(puts):
                reply = self.client.send_charged("BatchWriteItem", request, group, cost, True)
                left = {
                    key_bytes(table, canonical(entry["PutRequest"]["Item"]))
                    for unprocessed in reply.get("UnprocessedItems", {}).values()
                    for entry in unprocessed
                }
                made = [each for each in puts if each.write.key not in left]
                done = Stats(items_written=len(made), write_units=units_of(reply))
                self.log.finish(made, self.stats, done)
            return [each for each in puts if each.write.key in left]

        self.client.send_batch(list(units), send, self.client.writes, group)

    def _in_parallel(
        self, wave: list[PendingWrite], send: Callable[[T], None], jobs: list[T]
    ) -> None:
        """After a failure or Ctrl-C no job starts, and those under way get to hear their reply."""
        log, table = self.log, wave[0].write.table

        def run(job: T) -> None:
            with suppress(Cancelled), log.requests.stopped_by_failure():
                send(job)

        with ThreadPoolExecutor(WORKERS) as pool, log.requests.stopped_by_failure():
            for _ in pool.map(run, jobs):
                self.client.progress("writing", table.name, log.written + log.skipped, log.total)


def _changed_message(pending: PendingWrite) -> str:
    return f"{key_literal(pending.write)} changed after it was read, and was not written"


def _listed(writes: list[Write]) -> str:
    keys = ", ".join(map(key_literal, writes[:_KEYS_SHOWN]))
    return f"{len(writes):,} ({keys}{', ...' if len(writes) > _KEYS_SHOWN else ''})"


def _waves(writes: Iterable[PendingWrite]) -> Iterator[list[PendingWrite]]:
    """Runs of writes that may go in any order, since no two have one key."""
    wave: dict[bytes, PendingWrite] = {}
    for each in writes:
        if each.write.key in wave or len(wave) == _WAVE:
            yield list(wave.values())
            wave = {}
        wave[each.write.key] = each
    if wave:
        yield list(wave.values())
