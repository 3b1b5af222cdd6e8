"""Writing outside a transaction: one item, the many of a statement, or a bulk load."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from partiql.engine.errors import (
    ConditionalCheckFailedException,
    DuplicateItemException,
    OutcomeUnknownError,
)
from partiql.engine.limits import MAX_BATCH_WRITES
from partiql.engine.tables.backend import Chosen, Reconsider, Stats, WriteListener
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import CONDITION_FAILED, DUPLICATE_KEY, Change, Write
from partiql.engine.values.model import Item, Json
from partiql.grammar.nodes import attribute_names
from partiql.remote.catalog import Progress
from partiql.remote.client import (
    MAX_WIRE_BYTES,
    WITH_UNITS,
    Client,
    is_plain_put,
    units_of,
    wire_size,
)
from partiql.remote.expressions import Inexpressible
from partiql.remote.rate_limit import WORKERS, Cancelled, back_off
from partiql.remote.read_set import Observation, ReadSet, all_hold, names_read
from partiql.remote.reads import Reader, canonical, key_bytes
from partiql.remote.write_log import PendingWrite, WriteLog
from partiql.remote.write_requests import (
    WriteRequest,
    direct_request,
    key_of,
    key_text,
    pinned_request,
    predict,
    units_for,
)

T = TypeVar("T")

RACES = 20
"""How often in a row a write may lose to another writer before it gives up."""
_LONGEST_RACE_DELAY = 0.5
_WAVE = WORKERS * MAX_BATCH_WRITES


class Conflict(Exception):
    """An item changed after the statement read it, so the statement must start again or fail."""

    def __init__(self, message: str, tries: int) -> None:
        super().__init__(message)
        self.tries = tries


def pause_after_race(races: int) -> None:
    back_off(races, longest=_LONGEST_RACE_DELAY)


class Writer:
    """Makes the writes of one run of a statement.

    Only requests go to the worker threads. Whatever evaluates an expression stays on the
    statement's thread, because a subquery in it reads through that thread's read set.
    """

    def __init__(self, client: Client, reader: Reader, progress: Progress) -> None:
        self.log = WriteLog()
        self.read_set = ReadSet()
        self._client = client
        self._reader = reader
        self._progress = progress

    def write(self, write: Write, stats: Stats, needs_old: bool) -> Change:
        pending = PendingWrite(write)
        self._announce([pending], stats)
        with suppress(Inexpressible):
            request = direct_request(write)
            if not self._observations(write):
                units = self._units(write, None) if write.kind == "put" else 1
                repeatable = _may_repeat(request, needs_old)
                return _change(request, self._send(pending, request, units, repeatable, stats))
        if (place := (write.table.name, write.key)) in self.read_set.last_get:
            seen = self.read_set.last_get[place]
        else:
            seen = self._reader.lookup(write.table, [key_of(write)], stats).get(write.key)
        if not all_hold(self._observations(write), seen):
            raise _conflict(write)
        change = predict(write, seen)  # A subquery in the write may read the item again here.
        observations = self._observations(write)
        if not all_hold(observations, seen):
            raise _conflict(write)
        if change.new is change.old:
            return change
        request = pinned_request(write, seen, *names_read(observations))
        try:
            return _change(request, self._send(pending, request, units_for(change), False, stats))
        except (ConditionalCheckFailedException, DuplicateItemException):
            raise _conflict(write) from None

    def write_many(
        self,
        chosen: list[Chosen],
        reads: frozenset[str],
        stats: Stats,
        reconsider: Reconsider | None,
        needs_old: bool,
    ) -> Iterator[Change]:
        """Each write is pinned to the item that it was chosen by. One that loses a race is made
        again from a fresh read, for as long as any of them gets through."""
        stats.items_skipped = 0  # An earlier run of the statement may have counted some.
        writes = self._prepare(chosen, reads, stats, reconsider)
        self.log.expect(writes)
        refused: set[bytes] = set()
        for wave in _waves(writes):
            wave, races = [each for each in wave if each.write.key not in refused], 0
            while wave:
                lost: list[PendingWrite] = []
                yield from self._send_wave(wave, reads, stats, needs_old, lost)
                races = races + 1 if len(lost) == len(wave) else 0
                if lost and races < RACES:
                    pause_after_race(races)
                    wave, lost = self._reread(lost, stats, reconsider)
                else:
                    wave = []
                refused.update(each.write.key for each in lost)
        if refused:
            message = "Some items changed after they were read, and could not be written"
            raise Conflict(message, _tries(writes))

    def load(
        self,
        table: Table,
        puts: Iterable[Write],
        on_write: WriteListener | None,
    ) -> int:
        stats = Stats()
        for wave in _waves(map(PendingWrite, puts)):
            if on_write:  # A batch does not return the items that it replaces.
                taken: list[PendingWrite] = []
                for change in self._send_wave(wave, frozenset(), stats, True, taken):
                    on_write(table.name, change.old, change.new)
                if taken:
                    raise DuplicateItemException(DUPLICATE_KEY, Key=key_of(taken[0].write))
                continue
            self._announce(wave, stats)
            if wave[0].write.existence == "forbidden":  # A batch can have no conditions.
                self._in_parallel(table, partial(self._insert, stats), wave)
            else:
                self._in_parallel(table, partial(self._put_batch, stats), self._batches(wave))
        return stats.items_written

    def _announce(self, wave: list[PendingWrite], stats: Stats) -> None:
        """Tell `before_writes` what these writes will do to the items as they are now."""
        if listener := self._client.before_writes:
            changes = []
            for each, item in self._fresh(wave, stats):
                with suppress(ConditionalCheckFailedException, DuplicateItemException):
                    change = predict(each.write, item)
                    changes.append((change.old, change.new))
            listener(wave[0].write.table.name, changes)

    def _prepare(
        self,
        chosen: list[Chosen],
        reads: frozenset[str],
        stats: Stats,
        reconsider: Reconsider | None,
    ) -> list[PendingWrite]:
        """Do every check that needs no write, while the statement can still fail cleanly."""
        writes, keys = [], set()
        for write, seen in chosen:
            if write.kind == "update":
                predict(write, seen)
            is_chosen = bool(reconsider) and (seen is not None or write.existence == "forbidden")
            writes.append(PendingWrite(write, seen, is_chosen))
        for each in writes:
            # A later write to one key follows our own, which has made the earlier reads stale.
            if each.write.key not in keys:
                each.observations = self._other_observations(each, reads)
            elif each.write.existence == "forbidden":
                raise DuplicateItemException(DUPLICATE_KEY)
            keys.add(each.write.key)
        unsure = [
            each
            for each in writes
            if (each.write.existence == "forbidden" and not each.is_chosen)
            or not all_hold(each.observations, each.seen)
        ]
        again, refused = self._reread(unsure, stats, reconsider)
        if refused:
            raise _conflict(refused[0].write, _tries(writes))
        skipped = set(unsure).difference(again)
        return [each for each in writes if each not in skipped]

    def _observations(self, write: Write) -> list[Observation]:
        return self.read_set.observations(write.table, write.key, write.item)

    def _other_observations(self, each: PendingWrite, reads: frozenset[str]) -> list[Observation]:
        """The reads of an item, less the one that chose it, which `reconsider` can repeat.

        That one looked at all that the write uses. If a subquery did too, there is no telling
        them apart, and both are kept.
        """
        write, observations = each.write, self._observations(each.write)
        used = reads.union(attribute_names(*(action.value for action in write.actions)))
        choosers = [o for o in observations if o.is_direct and (o.names is None or used <= o.names)]
        if each.is_chosen and len(choosers) == 1:
            observations.remove(choosers[0])
        return observations

    def _send_wave(
        self,
        wave: list[PendingWrite],
        reads: frozenset[str],
        stats: Stats,
        needs_old: bool,
        lost: list[PendingWrite],
    ) -> Iterator[Change]:
        """Send each write once, and add those whose item has changed to `lost`."""
        self._announce(wave, stats)
        requests = {each: _request_for(each, reads) for each in wave}
        units = {each: self._units(each.write, each.seen) for each in wave}
        replies: dict[PendingWrite, Json] = {}

        def send(each: PendingWrite) -> None:
            request = requests[each]
            repeatable = _may_repeat(request, needs_old)
            try:
                if each.write.existence == "forbidden" and not each.is_chosen:
                    replies[each] = self._insert(stats, each)
                else:
                    replies[each] = self._send(each, request, units[each], repeatable, stats)
            except (ConditionalCheckFailedException, DuplicateItemException):
                lost.append(each)

        try:
            self._in_parallel(wave[0].write.table, send, wave)
        finally:
            # The caller hears of every change that was made, even if another write failed.
            yield from (_change(requests[each], replies[each]) for each in wave if each in replies)

    def _reread(
        self, lost: list[PendingWrite], stats: Stats, reconsider: Reconsider | None
    ) -> tuple[list[PendingWrite], list[PendingWrite]]:
        """The writes to send again, and those that depend on a read which cannot be repeated."""
        again, refused = [], []
        for each, fresh in self._fresh(lost, stats):
            is_current = all_hold(each.observations, fresh)
            write: Write | None = each.write
            if reconsider and each.is_chosen and (is_current or fresh is None):
                write = reconsider(fresh, each.write)
            if write is None:
                self.log.settle([each], stats, skipped=1)
            elif is_current and (each.is_chosen or write.kind == "put"):
                predict(write, fresh)
                each.write, each.seen = write, fresh
                again.append(each)
            else:
                refused.append(each)
        return again, refused

    def _fresh(
        self, writes: list[PendingWrite], stats: Stats
    ) -> Iterator[tuple[PendingWrite, Item | None]]:
        for wave in _waves(writes):
            keys = [key_of(each.write) for each in wave]
            found = self._reader.lookup(wave[0].write.table, keys, stats)
            yield from ((each, found.get(each.write.key)) for each in wave)

    def _units(self, write: Write, seen: Item | None) -> float:
        """What a write will cost. That takes time to work out, and only `max_wcu` needs it."""
        return units_for(predict(write, seen)) if self._client.writes.rate else 1

    def _send(
        self,
        pending: PendingWrite,
        request: WriteRequest,
        units: float,
        repeatable: bool,
        stats: Stats,
    ) -> Json:
        write = request.write
        operation = request.operation
        members = request.members | WITH_UNITS | {"ReturnValues": "ALL_OLD"}
        with self.log.sending([pending]):
            try:
                reply = self._client.send(operation, members, self.log.requests, units, repeatable)
            except ConditionalCheckFailedException:
                if write.existence == "forbidden":
                    raise DuplicateItemException(DUPLICATE_KEY, Key=key_of(write)) from None
                raise ConditionalCheckFailedException(CONDITION_FAILED) from None
            did_write = write.kind != "delete" or bool(reply.get("Attributes"))
            self.log.settle([pending], stats, units_of(reply), written=did_write)
        return reply

    def _insert(self, stats: Stats, each: PendingWrite) -> Json:
        """One of many new items. It only has to be there, so reading it settles a lost reply."""
        put = each.write
        try:
            return self._send(each, direct_request(put), self._units(put, None), True, stats)
        except OutcomeUnknownError:
            if self._reader.lookup(put.table, [key_of(put)], Stats()).get(put.key) != put.item:
                raise
            self.log.settle([each], stats, written=1)
            return {}

    def _batches(self, puts: list[PendingWrite]) -> list[dict[PendingWrite, float]]:
        """The puts with their costs, cut by number, by bytes on the wire and by the budget."""
        batches: list[dict[PendingWrite, float]] = []
        size, units, budget = 0, 0.0, self._client.writes.budget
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

    def _put_batch(self, stats: Stats, units: dict[PendingWrite, float]) -> None:
        def send(puts: list[PendingWrite]) -> list[PendingWrite]:
            table, cost = puts[0].write.table, sum(units[each] for each in puts)
            entries = [{"PutRequest": {"Item": each.write.item}} for each in puts]
            request = {"RequestItems": {table.name: entries}, **WITH_UNITS}
            with self.log.sending(puts):
                reply = self._client.send("BatchWriteItem", request, self.log.requests, cost, True)
                left = {
                    key_bytes(table, canonical(entry["PutRequest"]["Item"]))
                    for unprocessed in reply.get("UnprocessedItems", {}).values()
                    for entry in unprocessed
                }
                done = [each for each in puts if each.write.key not in left]
                self.log.settle(done, stats, units_of(reply), written=len(done))
            return [each for each in puts if each.write.key in left]

        self._client.send_batch(list(units), send, self._client.writes, self.log.requests)

    def _in_parallel(self, table: Table, work: Callable[[T], object], jobs: list[T]) -> None:
        """After a failure or Ctrl-C no job starts, and those under way get to hear their reply."""
        log = self.log

        def run(job: T) -> None:
            try:
                work(job)
            except Cancelled:
                pass
            except BaseException:
                log.requests.stop.set()
                raise

        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                for _ in pool.map(run, jobs):
                    self._progress("writing", table.name, log.written + log.skipped, log.total)
            except BaseException:
                log.requests.stop.set()
                raise


def _conflict(write: Write, tries: int = RACES) -> Conflict:
    return Conflict(f"{key_text(write)} changed after it was read, and was not written", tries)


def _tries(writes: list[PendingWrite]) -> int:
    """A statement of many items is costly to run again, and no likelier to succeed then."""
    return max(2, min(RACES, _WAVE // len(writes)))


def _request_for(each: PendingWrite, reads: frozenset[str]) -> WriteRequest:
    if each.seen is None and not (each.observations or each.is_chosen):
        return direct_request(each.write)
    names, is_whole = names_read(each.observations)
    return pinned_request(each.write, each.seen, names | reads, is_whole)


def _may_repeat(request: WriteRequest, needs_old: bool) -> bool:
    return is_plain_put(request.operation, request.members) and not needs_old


def _change(request: WriteRequest, reply: Json) -> Change:
    """A reply holds the old item, and the new one follows from it."""
    write = request.write
    old = canonical(reply["Attributes"]) if reply.get("Attributes") else None
    new = write.item if write.kind == "put" else None
    if write.update:
        new = write.update.apply(old or write.item, write.args)
    return Change(write.table, write.key, old, 0, new, 0)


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
