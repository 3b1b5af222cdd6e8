"""The backend that sits on an endpoint."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import TypeVar

from partiql.engine.errors import ResourceNotFoundException, ValidationException
from partiql.engine.limits import MAX_TRANSACTION_ACTIONS
from partiql.engine.tables.backend import Read, Stats, tell_watchers
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import Change, Write, put_write
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import check_item
from partiql.remote.catalog import Catalog, Progress
from partiql.remote.client import Client, is_on_items, is_write
from partiql.remote.reads import Reader
from partiql.remote.transactions import Transaction, cannot
from partiql.remote.writes import Chosen, Writer

T = TypeVar("T")


class _PerThread(threading.local):
    def __init__(self, client: Client, reader: Reader) -> None:
        self.transaction = Transaction(client, reader)
        self.writer: Writer | None = None
        """Set while a statement that writes is running."""


class RemoteBackend:
    is_local = False
    snapshot = nullcontext()

    def __init__(self, client: Client, eventual: bool, progress: Progress) -> None:
        self.location = client.endpoint.location
        self.watchers: set[Callable[[Change], None]] = set()
        self._client = client
        self._eventual = eventual
        self._progress = progress
        self._catalog = Catalog(client, progress)
        self._reader = Reader(client, self._catalog, progress)
        self._thread = _PerThread(client, self._reader)

    def call(self, operation: str, request: Json) -> Json:
        writes, on_items = is_write(operation, request), is_on_items(operation)
        if writes and self.depth():
            raise cannot(f"include {operation}")
        if on_items:
            self._thread.transaction.check_any_read()
        try:
            return self._client.send(operation, request)
        finally:
            if writes and not on_items:
                self._catalog.doubt()

    def define(self, operation: str, request: Json) -> Json:
        response = self.call(operation, request)
        self._catalog.await_change(operation, request)
        return response

    def table_names(self) -> list[str]:
        return self._catalog.table_names()

    def describe(self, name: str) -> Table:
        return self._catalog.describe(name)

    def may_choose(self, index: Index, for_write: bool) -> bool:
        return not index.is_global or (self._eventual and not for_write)

    def lookup(self, table: Table, keys: list[Item], stats: Stats) -> list[Item]:
        self._thread.transaction.check_lookup(table, keys)
        with self._watching_schemas():
            return self._reader.lookup(table, keys, self._is_consistent(), stats)

    def read(self, read: Read, stats: Stats) -> Iterator[list[Item]]:
        self._thread.transaction.check_read(read)
        with self._watching_schemas():
            yield from self._reader.read(read, self._is_consistent(), stats)

    def write(self, write: Write, stats: Stats) -> Change:
        if self.depth():
            return self._thread.transaction.add([(write, None)], frozenset(), stats)[0]
        return tell_watchers(self, self._writer().write(write, stats))

    def write_many(
        self, writes: Iterable[Chosen], reads: frozenset[str], stats: Stats
    ) -> Iterator[Change]:
        if self.depth():
            chosen = list(islice(writes, MAX_TRANSACTION_ACTIONS + 1))
            return iter(self._thread.transaction.add(chosen, reads, stats))
        changes = self._writer().write_many(list(writes), reads, stats)
        return (tell_watchers(self, change) for change in changes)

    def load(self, name: str, items: Iterable[Item], replace: bool) -> int:
        def put_all() -> int:
            table = self.describe(name)
            puts = (
                put_write(table, *check_item(item), "any" if replace else "forbidden")
                for item in items
            )
            if self.depth():
                return len(list(self.write_many(((p, None) for p in puts), frozenset(), Stats())))
            return self._writer().load(table, puts)

        return self.atomically(put_all)

    def atomically(self, work: Callable[[], T]) -> T:
        """Not atomic here: an error says how far the statement got."""
        self._client.check_writable()
        thread, outer = self._thread, self._thread.writer
        writer = Writer(self._client, self._reader, self._progress)
        try:
            thread.writer = writer
            with self._watching_schemas():
                return work()
        except BaseException as error:
            writer.ledger.explain(error)
            raise
        finally:
            thread.writer = outer

    def depth(self) -> int:
        return self._thread.transaction.depth

    def begin(self) -> None:
        self._thread.transaction.begin()

    def commit(self) -> None:
        self._thread.transaction.commit()

    def rollback(self, depth: int) -> None:
        self._thread.transaction.rollback(depth)

    def close(self) -> None:
        self.rollback(0)
        self._client.close()

    def _writer(self) -> Writer:
        assert self._thread.writer, "writes are made inside atomically()"
        return self._thread.writer

    def _is_consistent(self) -> bool:
        """What a write is chosen or computed by is always read consistently."""
        return not self._eventual or self._thread.writer is not None

    @contextmanager
    def _watching_schemas(self) -> Iterator[None]:
        """These two refusals are how a schema that someone else has changed shows itself."""
        try:
            yield
        except (ResourceNotFoundException, ValidationException):
            self._catalog.doubt()
            raise
