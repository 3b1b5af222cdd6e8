"""Writing outside a transaction: one item, the many of a statement, or a bulk load."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from partiql.engine.errors import (
    ConditionalCheckFailedException,
    DuplicateItemException,
    TransactionConflictException,
)
from partiql.engine.expressions.updates import Update
from partiql.engine.limits import MAX_BATCH_WRITES
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import CONDITION_FAILED, DUPLICATE_KEY, Change, Write
from partiql.engine.values.model import Item, Json
from partiql.remote.catalog import Progress
from partiql.remote.client import WITH_UNITS, Client, units_of, wait_to_resend
from partiql.remote.endpoint import WORKERS
from partiql.remote.expressions import Inexpressible
from partiql.remote.ledger import Ledger, key_of, key_text
from partiql.remote.pacing import Abandoned, back_off
from partiql.remote.reads import Reader, canonical
from partiql.remote.write_requests import direct_request, pinned_request, predict

T = TypeVar("T")
Chosen = tuple[Write, Item | None]
"""A write, with the item that it was chosen by."""

_WAVE = WORKERS * MAX_BATCH_WRITES
_RACES = 10


class Writer:
    """Makes the writes of one statement."""

    def __init__(self, client: Client, reader: Reader, progress: Progress) -> None:
        self.ledger = Ledger()
        self._client = client
        self._reader = reader
        self._progress = progress

    def write(self, write: Write, stats: Stats) -> Change:
        try:
            request = direct_request(write)
        except Inexpressible:
            return self._read_then_write(write, stats)
        return self._send(write, request, stats)

    def write_many(
        self, chosen: list[Chosen], reads: frozenset[str], stats: Stats
    ) -> Iterator[Change]:
        writes = [write for write, _ in chosen]
        self._check_new([write for write in writes if write.existence == "forbidden"], stats)
        for write, seen in chosen:
            if write.kind == "update":
                predict(write, seen)
        self.ledger.expect(writes)
        seen_by = {write.key: seen for write, seen in chosen}

        def send(write: Write) -> Change | None:
            try:
                return self._send(write, pinned_request(write, seen_by[write.key], reads), stats)
            except ConditionalCheckFailedException:
                self.ledger.settle([write], stats, skipped=1)
                return None

        for wave in _waves(writes):
            yield from filter(None, self._in_parallel(wave[0].table, send, wave))

    def load(self, table: Table, puts: Iterable[Write]) -> int:
        stats, size = Stats(), self._client.write_pace.portion(MAX_BATCH_WRITES)
        for wave in _waves(puts):
            if wave[0].existence == "forbidden":  # A batch can have no conditions.
                self._in_parallel(table, partial(self.write, stats=stats), wave)
            else:
                batches = [wave[start : start + size] for start in range(0, len(wave), size)]
                self._in_parallel(table, partial(self._put_batch, table, stats), batches)
        return stats.items_written

    def _read_then_write(self, write: Write, stats: Stats) -> Change:
        for races in range(_RACES):
            old = next(iter(self._reader.lookup(write.table, [write.item], True, stats)), None)
            change = predict(write, old)
            if change.new is change.old:
                return change
            with suppress(ConditionalCheckFailedException):
                return self._send(write, pinned_request(write, old), stats)
            back_off(races)
        raise TransactionConflictException(
            f"{key_text(write)} changed each time that it had been read, and was not written"
        )

    def _check_new(self, inserts: list[Write], stats: Stats) -> None:
        """Find a taken key before the first write. Each put's condition still has the last word."""
        if len({write.key for write in inserts}) < len(inserts):
            raise DuplicateItemException(DUPLICATE_KEY)
        for wave in _waves(inserts):
            if self._reader.lookup(wave[0].table, list(map(key_of, wave)), True, stats):
                raise DuplicateItemException(DUPLICATE_KEY)

    def _send(self, write: Write, request: Json, stats: Stats) -> Change:
        operation = f"{write.kind.title()}Item"
        request = request | WITH_UNITS | {"ReturnValues": "ALL_OLD"}
        with self.ledger.sending([write]):
            try:
                response = self._client.send(operation, request, self.ledger.stop)
            except ConditionalCheckFailedException:
                if write.existence == "forbidden":
                    raise DuplicateItemException(DUPLICATE_KEY, Key=key_of(write)) from None
                raise ConditionalCheckFailedException(CONDITION_FAILED) from None
            old = canonical(response["Attributes"]) if response.get("Attributes") else None
            did_write = write.kind != "delete" or old is not None
            self.ledger.settle([write], stats, units_of(response), written=did_write)
        # A reply holds one state of the item, and the other follows from it.
        new = write.item if write.kind == "put" else None
        if write.kind == "update":
            new = Update(write.actions).apply(old or write.item, write.args)
        return Change(write.table, write.key, old, 0, new, 0)

    def _put_batch(self, table: Table, stats: Stats, puts: list[Write]) -> None:
        fruitless, stop = 0, self.ledger.stop
        while True:
            entries = [{"PutRequest": {"Item": put.item}} for put in puts]
            request = {"RequestItems": {table.name: entries}, **WITH_UNITS}
            with self.ledger.sending(puts):
                response = self._client.send("BatchWriteItem", request, stop, len(puts))
                left = {
                    table.primary.encode(canonical(entry["PutRequest"]["Item"]))
                    for entry in response.get("UnprocessedItems", {}).get(table.name, ())
                }
                done = [put for put in puts if put.key not in left]
                self.ledger.settle(done, stats, units_of(response), written=len(done))
            if not left:
                return
            fruitless, puts = 0 if done else fruitless + 1, [p for p in puts if p.key in left]
            wait_to_resend(fruitless, stop)

    def _in_parallel(
        self, table: Table, work: Callable[[T], Change | None], jobs: list[T]
    ) -> list[Change | None]:
        """After a failure or Ctrl-C no job starts, and those under way get to hear their reply."""
        ledger = self.ledger

        def run(job: T) -> Change | None:
            try:
                return work(job)
            except Abandoned:
                return None
            except BaseException:
                ledger.stop.set()
                raise

        results = []
        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                for result in pool.map(run, jobs):
                    results.append(result)
                    done = ledger.written + ledger.skipped
                    self._progress("writing", table.name, done, ledger.total)
            except BaseException:
                ledger.stop.set()
                raise
        return results


def _waves(writes: Iterable[Write]) -> Iterator[list[Write]]:
    """Runs of writes that may go in any order, since no two have one key."""
    wave: dict[bytes, Write] = {}
    for write in writes:
        if write.key in wave or len(wave) == _WAVE:
            yield list(wave.values())
            wave = {}
        wave[write.key] = write
    if wave:
        yield list(wave.values())
