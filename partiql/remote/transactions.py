"""BEGIN to COMMIT as one TransactWriteItems.

Each write is tried at once on the item as it stands, which gives its errors, its count and its
RETURNING row. It is then held back, on condition that what it read is unchanged at the commit.
"""

from collections.abc import Callable
from typing import NamedTuple

from partiql.engine.errors import TransactionCanceledException, ValidationException
from partiql.engine.limits import MAX_TRANSACTION_ACTIONS, MAX_TRANSACTION_BYTES
from partiql.engine.tables.backend import Read, Stats
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import Change, Write
from partiql.engine.values.model import Item, Json
from partiql.remote.client import WITH_UNITS, Client
from partiql.remote.ledger import key_of, key_text
from partiql.remote.reads import Reader
from partiql.remote.write_requests import pinned_request, predict
from partiql.remote.writes import Chosen


class _Held(NamedTuple):
    write: Write
    action: Json
    size: int


def cannot(what: str) -> ValidationException:
    return ValidationException(f"A remote transaction cannot {what}").at(
        None, "It is sent as one TransactWriteItems, at COMMIT."
    )


class Transaction:
    """The open transaction of one thread, if `depth` is above 0."""

    def __init__(self, client: Client, reader: Reader) -> None:
        self._client = client
        self._reader = reader
        self._held: list[_Held] = []
        self._savepoints: list[int] = []

    @property
    def depth(self) -> int:
        return len(self._savepoints)

    def begin(self) -> None:
        self._savepoints.append(len(self._held))

    def commit(self) -> None:
        if self.depth == 1:
            held, self._held, self._savepoints = self._held, [], []
            self._send(held)
        else:
            self._savepoints.pop()

    def rollback(self, depth: int) -> None:
        if depth < self.depth:
            del self._held[self._savepoints[depth] :]
            del self._savepoints[depth:]

    def add(self, chosen: list[Chosen], reads: frozenset[str], stats: Stats) -> list[Change]:
        """Hold all the writes of one statement, or none."""
        if not chosen:
            return []
        writes = [held.write for held in self._held] + [write for write, _ in chosen]
        if len(writes) > MAX_TRANSACTION_ACTIONS:
            raise cannot(f"write more than {MAX_TRANSACTION_ACTIONS} items")
        if len({(write.table.name, write.key) for write in writes}) < len(writes):
            raise cannot("write an item twice")
        table = writes[-1].table
        items = self._reader.lookup(table, [key_of(write) for write, _ in chosen], True, stats)
        current = {table.primary.encode(item): item for item in items}
        changes, added = [], []
        for write, seen in chosen:
            changes.append(change := predict(write, current.get(write.key)))
            request = pinned_request(write, seen or change.old, reads)
            added.append(_Held(write, {write.kind.title(): request}, change.new_size))
        if sum(held.size for held in self._held + added) > MAX_TRANSACTION_BYTES:
            raise cannot("write more than 4 MB")
        self._held += added
        stats.items_written += sum(change.new is not change.old for change in changes)
        return changes

    def check_lookup(self, table: Table, keys: list[Item]) -> None:
        self._check_unseen(
            lambda write: write.table.name == table.name and key_of(write) in keys,
        )

    def check_read(self, read: Read) -> None:
        key_range = None if read.index.name else read.range
        self._check_unseen(
            lambda write: (
                write.table.name == read.table.name and (not key_range or write.key in key_range)
            )
        )

    def check_any_read(self) -> None:
        self._check_unseen(lambda write: True)

    def _check_unseen(self, would_see: Callable[[Write], bool]) -> None:
        for write, _, _ in self._held:
            if would_see(write):
                raise cannot(f"read its own write of {key_text(write)} in {write.table.name}")

    def _send(self, held: list[_Held]) -> None:
        if not held:
            return
        request = {"TransactItems": [each.action for each in held], **WITH_UNITS}
        try:
            self._client.send("TransactWriteItems", request, items=len(held))
        except TransactionCanceledException as error:
            for each, reason in zip(
                held, error.members.get("CancellationReasons", ()), strict=False
            ):
                if reason["Code"] == "ConditionalCheckFailed":
                    item = f"{key_text(each.write)} in {each.write.table.name}"
                    error.at(None, f"Nothing was written: {item} has changed since it was read.")
            raise
