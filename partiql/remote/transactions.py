"""BEGIN to COMMIT as one TransactWriteItems.

Each write is tried at once on the item as it stands, which gives its errors, its count and its
RETURNING row. It is then held back, on condition that all that the transaction has read of its
item is unchanged at the commit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from typing import NamedTuple, Self

from partiql.engine.errors import TransactionCanceledException, ValidationException
from partiql.engine.limits import MAX_TRANSACTION_ACTIONS, MAX_TRANSACTION_BYTES
from partiql.engine.statement_cache import lookup
from partiql.engine.storage.transactions import Draft
from partiql.engine.tables.backend import Chosen, Read, Stats
from partiql.engine.tables.schema import Table
from partiql.engine.tables.writes import CONDITION_FAILED, Change, Write, predict
from partiql.engine.values.model import Item, Json
from partiql.grammar.nodes import attribute_names
from partiql.remote import write_requests
from partiql.remote.client import MAX_WIRE_BYTES, Client, wire_size
from partiql.remote.expressions import Inexpressible
from partiql.remote.read_set import ReadSet, all_hold, fingerprint, names_read
from partiql.remote.reads import RemoteReader
from partiql.remote.write_requests import key_literal, key_of, targets, units_for


class _HeldWrite(NamedTuple):
    write: Write
    change: Change
    action: Json
    is_stale: bool
    """Whether the item had changed, since the transaction read it, by the time of the write."""
    whole_item: int | None
    """The item's fingerprint, if the transaction has read all of it."""


class _ForwardedRead(NamedTuple):
    """A call such as `db.get_item()`. We do not know which attributes it used, so before the
    commit it is sent again and the answers are compared."""

    operation: str
    request: Json
    tables: frozenset[str]
    answer: int
    """The fingerprint of its reply."""


def cannot(what: str) -> ValidationException:
    return ValidationException(f"A remote transaction cannot {what}").with_hint(
        "It is sent as one TransactWriteItems, at COMMIT."
    )


class Transaction(Draft):
    """The writes that an open transaction holds back, and what it has read."""

    def __init__(self, client: Client, reader: RemoteReader) -> None:
        self._client = client
        self._reader = reader
        self._held: tuple[_HeldWrite, ...] = ()
        # Nested levels share these two: the caller still knows what a rolled-back level read.
        self.read_set = ReadSet()
        self._forwarded: list[_ForwardedRead] = []

    def branch(self) -> Self:
        return copy(self)

    def commit(self) -> None:
        held = self._held
        if not held:
            return
        if changed := next(self._changed(), None):
            failed = {"Code": "ConditionalCheckFailed", "Message": CONDITION_FAILED}
            reasons = [failed if each is changed else {"Code": "None"} for each in held]
            raise TransactionCanceledException(
                "Transaction cancelled, because an item changed after it was read",
                CancellationReasons=reasons,
            ).with_hint(_changed_hint(changed.write))
        if listener := self._client.before_writes:
            for change in (each.change for each in held):
                listener(change.table.name, [(change.old, change.new)])
        units = sum(units_for(each.change, transactional=True) for each in held)
        request = {"TransactItems": [each.action for each in held]}
        try:
            self._client.send_charged("TransactWriteItems", request, units=units)
        except TransactionCanceledException as error:
            given = error.members.get("CancellationReasons", ())
            for each, reason in zip(held, given, strict=False):
                if reason["Code"] == "ConditionalCheckFailed":
                    error.with_hint(_changed_hint(each.write))
            raise

    def hold(self, chosen: list[Chosen], stats: Stats, needs_old: bool) -> list[Change]:
        """Hold back the writes of one statement, which are all to one table."""
        if not chosen:
            return []
        writes = [held.write for held in self._held] + [write for write, _ in chosen]
        if len(writes) > MAX_TRANSACTION_ACTIONS:
            raise cannot(f"write more than {MAX_TRANSACTION_ACTIONS} items")
        if len({(write.table.primary.space, write.key) for write in writes}) < len(writes):
            raise cannot("write an item twice")
        keys = [key_of(write) for write, _ in chosen]
        current = self._reader.lookup(writes[-1].table, keys, stats)
        # The write of an item that has gone since it was chosen is held, and fails the commit.
        tried = [self._try(w, current.get(w.key, seen), needs_old) for w, seen in chosen]
        held = (*self._held, *tried)
        if sum(each.change.new_size for each in held) > MAX_TRANSACTION_BYTES:
            raise cannot("write more than 4 MB")
        if wire_size([each.action for each in held]) > MAX_WIRE_BYTES:
            raise cannot("send more than 16 MB of JSON")
        self._held = held
        stats.items_written += sum(each.change.new is not each.change.old for each in tried)
        return [each.change for each in tried]

    def forward_read(self, operation: str, request: Json) -> Json:
        self._check_unseen(lambda write: True)
        response = self._client.send(operation, request)
        tables, answer = frozenset(_tables_named(request)), _answer(response)
        self._forwarded.append(_ForwardedRead(operation, deepcopy(request), tables, answer))
        return response

    def check_lookup(self, table: Table, keys: list[Item]) -> None:
        self._check_unseen(lambda write: _is_in(write, table) and key_of(write) in keys)

    def check_read(self, read: Read) -> None:
        key_range = None if read.index.name else read.range
        self._check_unseen(
            lambda write: _is_in(write, read.table) and (not key_range or write.key in key_range)
        )

    def _check_unseen(self, would_see: Callable[[Write], bool]) -> None:
        """Refuse a read that ought to see a held write, since the endpoint does not have it yet."""
        for write in (each.write for each in self._held):
            if would_see(write):
                raise cannot(f"read its own write of {key_literal(write)} in {write.table.name}")

    def _try(self, write: Write, item: Item | None, is_returned: bool) -> _HeldWrite:
        """Raise as the write would on this item, or else build its action for the commit."""
        predict(write, item)
        observations = self.read_set.observations(write)
        names, is_whole = names_read(observations)
        if is_returned:  # The caller reads what the write replaces.
            names, is_whole = names | targets(write), is_whole or write.kind != "update"
        is_whole |= any(_is_named(write, read) for read in self._forwarded)
        try:
            request = write_requests.computed_request(write, item, names, is_whole)
        except Inexpressible:
            raise cannot(f"read or set so many attributes of {key_literal(write)}") from None
        sent = request.write
        # A put of an unchanged item has become an update without actions, which DynamoDB refuses.
        kind = "ConditionCheck" if sent.kind == "update" and not sent.actions else sent.kind.title()
        return _HeldWrite(
            write,
            predict(sent, item),
            {kind: request.members},
            not all_hold(observations, item),
            fingerprint(item) if is_whole else None,
        )

    def _changed(self) -> Iterator[_HeldWrite]:
        """The writes that rest on a stale read which their own conditions cannot detect."""
        yield from (each for each in self._held if each.is_stale)
        for read in self._forwarded:
            affected = [each for each in self._held if _is_named(each.write, read)]
            if affected and _answer(self._repeat(read)) != read.answer:
                yield from affected
        # No condition can say that an item has gained no attribute, so it is read once more.
        whole = [each for each in self._held if each.whole_item is not None]
        for table in {each.write.table.name: each.write.table for each in whole}.values():
            its = [each for each in whole if each.write.table.name == table.name]
            now = self._reader.lookup(table, [key_of(each.write) for each in its], Stats())
            yield from (h for h in its if fingerprint(now.get(h.write.key)) != h.whole_item)

    def _repeat(self, read: _ForwardedRead) -> Json:
        """Send a read again, strongly consistent unless that is refused, as on a global index."""
        request = deepcopy(read.request)
        for part in (
            request,
            *request.get("RequestItems", {}).values(),
            *request.get("Statements", ()),
        ):
            if not part.keys().isdisjoint(("TableName", "Keys", "Statement")):
                part["ConsistentRead"] = True
        try:
            return self._client.send(read.operation, request)
        except ValidationException:
            return self._client.send(read.operation, read.request)


def _changed_hint(write: Write) -> str:
    item = f"{key_literal(write)} in {write.table.name}"
    return f"Nothing was written: {item} has changed since it was read."


def _is_in(write: Write, table: Table) -> bool:
    return write.table.primary.space == table.primary.space


def _is_named(write: Write, read: _ForwardedRead) -> bool:
    return not read.tables.isdisjoint((write.table.name, write.table.primary.space))


def _tables_named(request: Json) -> Iterator[str]:
    """The tables that a valid read request names."""
    yield from request.get("RequestItems", ())
    yield from (entry["Get"]["TableName"] for entry in request.get("TransactItems", ()))
    for entry in (request, *request.get("Statements", ()), *request.get("TransactStatements", ())):
        if "Statement" in entry:
            yield from attribute_names(lookup(entry["Statement"])[0].statement)
        elif "TableName" in entry:
            yield entry["TableName"]


def _answer(response: Json) -> int:
    """A fingerprint of the data in a read's reply. BatchGetItem gives its items in any order."""
    items = response.get("Responses")
    if isinstance(items, dict):
        items = {table: sorted(map(fingerprint, found)) for table, found in items.items()}
    return fingerprint([items, *map(response.get, ("Item", "Items", "Count", "SearchResults"))])
