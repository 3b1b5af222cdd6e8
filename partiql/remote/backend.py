"""The `Backend` of a remote database, which passes each call to the reader, to the sender of
writes, or to the caller's open transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import count, islice
from typing import Any, Self, TypeVar

from partiql.engine.dynamodb.requests import ITEM_OPERATIONS
from partiql.engine.errors import ResourceInUseException, TransactionConflictException
from partiql.engine.limits import MAX_TRANSACTION_ACTIONS
from partiql.engine.storage.transactions import Transactions
from partiql.engine.tables.backend import (
    Backend,
    Chosen,
    Estimate,
    Read,
    Reconsider,
    Stats,
    WriteListener,
)
from partiql.engine.tables.capacity import write_units
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import Search
from partiql.engine.tables.writes import Change, Existence, Write, put_write
from partiql.engine.values.model import Item, Json
from partiql.remote.catalog import RemoteCatalog
from partiql.remote.client import Client, is_plain_put, is_write, wire_size
from partiql.remote.rate_limit import back_off, pause_after_race
from partiql.remote.read_set import ReadSet
from partiql.remote.reads import RemoteReader, first_passing, search_request
from partiql.remote.transactions import Transaction, cannot
from partiql.remote.writes import Conflict, WriteLog, WriteSender

T = TypeVar("T")
_CREATE_ATTEMPTS = 8


class _WritingStatement(threading.local):
    """What this thread's statement has read and written, if it writes outside a transaction."""

    read_set: ReadSet | None = None
    log: WriteLog | None = None


class RemoteBackend(Backend):
    scans_in_order = is_exact = samples_freely = False
    takes_filters = True

    def __init__(self, client: Client, eventual: bool) -> None:
        self.location = client.endpoint.location
        self._client = client
        self._eventual = eventual
        self._catalog = RemoteCatalog(client)
        self._running = _WritingStatement()
        self._is_view = self._is_unmetered = False
        self.plans: dict[object, Any] = {}
        reader = self._plain_reader = RemoteReader(client, self._catalog)
        """Reads consistently, and records nothing in a read set."""
        self.transactions: Transactions[Transaction] = Transactions(
            lambda: Transaction(client, reader), exclusive=False, name=self.location
        )
        self._transaction = self.transactions.current

    def is_read_only(self) -> bool:
        return self._client.read_only

    def snapshot(self) -> Self:
        """An endpoint has no snapshots. This only ties a result to the caller's transaction, so
        that rows which are taken later, or by another thread, still count as its reads."""
        view, transaction = copy(self), self._transaction()
        view._transaction, view._is_view = (lambda: transaction), True
        return view

    def pin(self) -> bool:
        return True

    def unmetered(self) -> Self:
        view = copy(self)
        view._transaction, view._running = (lambda: None), _WritingStatement()
        view._is_view = view._is_unmetered = True
        view._eventual = False
        return view

    def close(self) -> None:
        if not self._is_view:
            self.transactions.close()
            self._client.close()

    def call(self, operation: str, request: Json) -> Json:
        writes, on_items = is_write(operation, request), operation in ITEM_OPERATIONS
        if on_items:
            self._catalog.confirm_all()
        if transaction := self._transaction():
            if writes:
                raise cannot(f"include {operation}")
            if on_items:
                return transaction.forward_read(operation, request)
        units = write_units(wire_size(request)) if writes and self._client.writes.rate else 1
        try:
            repeatable = is_plain_put(operation, request)
            return self._client.send(operation, request, None, units, repeatable)
        finally:
            if writes and not on_items:
                self._catalog.invalidate()

    def define(self, operation: str, request: Json) -> Json:
        self._catalog.check_unconfirmed()
        for attempt in count(1):
            try:
                response = self.call(operation, request)
                break
            except ResourceInUseException:
                may_retry = operation == "CreateTable" and attempt < _CREATE_ATTEMPTS
                if not (may_retry and self._catalog.await_deletion(request["TableName"])):
                    raise
            back_off(attempt - 1)
        self._catalog.await_change(operation, request)
        return response

    def table_names(self) -> list[str]:
        return self._catalog.table_names()

    def describe(self, name: str) -> Table:
        return self._catalog.describe(name)

    def with_current_schema(self, work: Callable[[], T]) -> T:
        return self._catalog.with_current_schema(work, verify=not self._is_unmetered)

    def may_choose(self, index: Index, for_write: bool) -> bool:
        return not index.is_global or (self._eventual and not for_write)

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        if transaction := self._transaction():
            transaction.check_lookup(table, keys)
        return list(self._reader().lookup(table, keys, stats, attributes).values())

    def nearest(
        self, search: Search, stats: Stats, attributes: frozenset[str] | None = None
    ) -> list[Item]:
        names = None if attributes is None else attributes | search.predicate.names
        response = self.call("SearchVectors", search_request(search))
        return first_passing(
            search, response, lambda keys: self.lookup(search.table, keys, stats, names)
        )

    def read(self, read: Read, stats: Stats) -> Iterator[Chunk]:
        if transaction := self._transaction():
            transaction.check_read(read)
        return self._reader().read(read, stats)

    def version(self, index: Index) -> None:
        """A remote table has no version, since others may write to it at any time."""

    def estimate(self, table: Table) -> Estimate:
        return self._plain_reader.estimate(table)

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        return self._plain_reader.sample(table)

    def write(self, write: Write, stats: Stats, needs_old: bool = False) -> Change:
        self._check_schemas(write)
        if transaction := self._transaction():
            return transaction.hold([(write, None)], stats, needs_old)[0]
        return self._sender(stats, needs_old).write(write)

    def write_many(
        self,
        writes: Iterable[Chosen],
        reads: frozenset[str],
        stats: Stats,
        reconsider: Reconsider | None = None,
        needs_old: bool = False,
    ) -> Iterator[Change]:
        transaction = self._transaction()
        chosen = list(islice(writes, MAX_TRANSACTION_ACTIONS + 1 if transaction else None))
        if chosen:
            self._check_schemas(chosen[0][0])
        if transaction:
            return iter(transaction.hold(chosen, stats, needs_old))
        return self._sender(stats, needs_old, reads, reconsider).write_many(chosen)

    def load(
        self,
        name: str,
        items: Iterable[tuple[Item, int]],
        replace: bool,
        on_write: WriteListener | None = None,
        stats: Stats | None = None,
    ) -> int:
        self._client.check_writable()
        table, stats = self.describe(name), stats or Stats()
        existence: Existence = "any" if replace else "forbidden"
        puts = (put_write(table, item, size, existence) for item, size in items)
        if self._transaction():
            chosen = [(put, None) for put in islice(puts, MAX_TRANSACTION_ACTIONS + 1)]
            hold = partial(self.write_many, chosen, frozenset(), stats, None, bool(on_write))
            for change in self.atomically(hold):
                if on_write:
                    on_write(table.name, change.old, change.new)
            return len(chosen)
        with self._writing() as log:
            self._sender(stats, bool(on_write)).load(puts, on_write)
        return log.written

    def atomically(self, work: Callable[[], T]) -> T:
        """Outside a transaction this is not atomic: an error says how far the statement got. But
        a statement that has written nothing starts again if what it read has changed."""
        self._client.check_writable()
        if self._transaction():
            return self.with_current_schema(lambda: self.transactions.atomically(work))
        with self._writing() as log:

            def run() -> T:
                log.restart()
                self._running.read_set = ReadSet()
                return work()

            races = 0
            while True:
                try:
                    return self._catalog.with_current_schema(run, lambda: not log.has_effects)
                except Conflict as conflict:
                    if (races := races + 1) >= conflict.tries or log.has_effects:
                        raise TransactionConflictException(str(conflict)) from None
                pause_after_race(races - 1)

    @contextmanager
    def _writing(self) -> Iterator[WriteLog]:
        """Log this thread's writes, so that an error can say how far they got."""
        running, log = self._running, WriteLog()
        outer = running.read_set, running.log
        try:
            running.log = log
            yield log
        except BaseException as error:
            log.explain(error)
            raise
        finally:
            running.read_set, running.log = outer

    def _reader(self) -> RemoteReader:
        """A read that a write may depend on is always consistent, and joins the read set."""
        read_set = (self._transaction() or self._running).read_set
        consistent = bool(read_set) or not self._eventual
        return RemoteReader(self._client, self._catalog, consistent, read_set)

    def _sender(self, stats: Stats, *options: Any) -> WriteSender:
        log, read_set = self._running.log, self._running.read_set or ReadSet()
        assert log, "writes are made inside atomically()"
        return WriteSender(self._client, self._plain_reader, read_set, log, stats, *options)

    def _check_schemas(self, write: Write) -> None:
        """Check the cached schemas now, since after a write the statement cannot start again."""
        self._catalog.confirm(write.table.name)
        self._catalog.check_unconfirmed()
