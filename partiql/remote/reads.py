"""Reading: keys in batches, queries by the page, scans in parallel segments, vector searches."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import MAX_BATCH_GETS, MAX_TOP_K, READ_UNIT_BYTES
from partiql.engine.tables.backend import Estimate, Read, Stats
from partiql.engine.tables.capacity import read_units
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import Table
from partiql.engine.tables.vectors import Search
from partiql.engine.values.model import Item, Json
from partiql.engine.values.numbers import number_text
from partiql.engine.values.validation import Rules, check_item
from partiql.grammar import nodes
from partiql.grammar.nodes import Expr, Path, all_of, attribute_names, conjuncts
from partiql.remote.catalog import SCHEMA_CHANGED, RemoteCatalog
from partiql.remote.client import Client, units_of
from partiql.remote.expressions import (
    ExpressionWriter,
    Inexpressible,
    checked,
    fits,
    key_expression,
)
from partiql.remote.rate_limit import WORKERS, RequestGroup
from partiql.remote.read_set import AttributeNames, RangeRead, ReadSet

_LEAST_SEGMENTS = 4
_SEGMENT_BYTES = 64 * 2**20
_WHOLE_PAGE = 10_000
"""A page reaches its megabyte before a Limit as high as this, so none is sent."""
_SAMPLE_ITEMS = 100
_UNCOUNTED_ITEMS = 1_000_000
"""DynamoDB counts a new table as empty for hours. Taking it for large avoids a costly scan."""
_AS_STORED = Rules(max_depth=100)


def canonical(item: Item) -> Item:
    """An item of a reply in the form that we store, such as the number 1.50 as 1.5."""
    return check_item(item, _AS_STORED)[0]


def key_bytes(table: Table, item: Item) -> bytes:
    """The encoded key of an item that the endpoint returned."""
    if (key := table.primary.encode(item)) is None:
        raise ValidationException(SCHEMA_CHANGED)
    return key


@dataclass
class RemoteReader:
    """Makes the reads of one statement, and records them in its `read_set` if it has one."""

    client: Client
    catalog: RemoteCatalog
    consistent: bool = True
    read_set: ReadSet | None = None

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, names: AttributeNames = None
    ) -> dict[bytes, Item]:
        """The items that exist, by their encoded keys and in the order of `keys`."""
        wanted = list(map(table.encode_key, keys))  # An invalid key is refused before it is sent.
        names = None if names is None else names.union(table.primary.key_names)
        found = {key_bytes(table, item): item for item in self._get(table, keys, stats, names)}
        stats.items_read += len(found)
        if self.read_set is not None:
            for key in wanted:
                self.read_set.add_item(table, key, found.get(key), names)
            if len(wanted) == 1:
                self.read_set.last_get = {(table.name, wanted[0]): found.get(wanted[0])}
        return {key: found[key] for key in wanted if key in found}

    def read(self, read: Read, stats: Stats) -> Iterator[Chunk]:
        # The request is made at once, since a correlated subquery will change `read.args`.
        may_count = read.only_counts and self.read_set is None
        request = _ReadRequest(read, self.consistent, may_count, self._may_project())
        return self._chunks(read, request, stats)

    def _chunks(self, read: Read, request: "_ReadRequest", stats: Stats) -> Iterator[Chunk]:
        table, tracked = read.table, None
        if self.read_set is not None:
            tracked = RangeRead(read, Predicate(all_of(request.sent_terms)))
            self.read_set.add_range(tracked)
        met: set[bytes] = set()
        for page in self._all_pages(read, request):
            if read.range or read.index.name is None:
                self.catalog.confirm(table.name)
            stats.items_read += page["ScannedCount"]
            stats.read_units += units_of(page)
            self.client.progress("reading", table.name, stats.items_read, None)
            if request.counted_item is not None:
                matches = [request.counted_item] * page["Count"]
                yield Chunk(matches, matches)
                continue
            items = {key_bytes(table, item): item for item in map(canonical, page["Items"])}
            if read.index.name:
                # An update between two pages can move an item ahead, where it is met again.
                items = {key: item for key, item in items.items() if key not in met}
                met.update(items)
            if tracked:
                last = page.get("LastEvaluatedKey")
                tracked.advance(last and canonical(last))
                tracked.returned.update(items)
            if read.fetch:
                fetched = Stats()
                keys = list(map(table.key_of, items.values()))
                items = self.lookup(table, keys, fetched, request.names)
                stats.read_units += fetched.read_units
            elif self.read_set is not None:
                for key, item in items.items():
                    self.read_set.add_item(table, key, item, request.names)
            found = request.in_range(list(items.values()))
            yield Chunk(found, found)
        if tracked:
            tracked.complete()

    def estimate(self, table: Table) -> Estimate:
        """A lookup is charged whole units of 4 KB, and a scan only for its bytes. So with items of
        400 bytes, one lookup costs as much capacity as a scan of ten items."""
        size, count = self.catalog.size(table)
        if not (size and count):
            return Estimate(_UNCOUNTED_ITEMS)
        return Estimate(count, self._units_per_item(table) * READ_UNIT_BYTES * count / size)

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        """The first items of a scan. They are in the order of a hash, so from all over the keys."""
        request = {"TableName": table.name, "ConsistentRead": True}
        page = next(self._pages(table, "Scan", request, RequestGroup(), _SAMPLE_ITEMS))
        return list(map(canonical, page["Items"])), "LastEvaluatedKey" not in page

    def _may_project(self) -> bool:
        """A write's cost depends on its whole item, and `max_wcu` needs that cost beforehand."""
        return self.read_set is None or self.client.writes.rate is None

    def _get(
        self, table: Table, keys: list[Item], stats: Stats, names: AttributeNames
    ) -> list[Item]:
        """The items in any order. One key gives its whole item, so that a write can use it."""
        members: Json = {"ConsistentRead": self.consistent}
        if len(keys) == 1:
            self.catalog.confirm(table.name)
            members |= {"TableName": table.name, "Key": keys[0]}
            response = self.client.send_charged("GetItem", members)
            stats.read_units += units_of(response)
            return [canonical(response["Item"])] if "Item" in response else []
        if names is not None and self._may_project():
            writer = ExpressionWriter(table)
            members |= writer.members(ProjectionExpression=_projection(writer, names))
        items: list[Item] = []
        limiter, group = self.client.reads, RequestGroup()

        def get_batch(keys: list[Item]) -> list[Item]:
            request = {"RequestItems": {table.name: {"Keys": keys, **members}}}
            response = self.client.send_charged(
                "BatchGetItem", request, group, len(keys) * units_each
            )
            stats.read_units += units_of(response)
            # The reply may give the table's name where the request gave its ARN.
            for found in response["Responses"].values():
                items.extend(found)
            return [
                k for left in response.get("UnprocessedKeys", {}).values() for k in left["Keys"]
            ]

        start, units_each = 0, self._units_per_item(table)
        while start < len(keys):
            self.catalog.confirm(table.name)
            size = max(1, int(min(MAX_BATCH_GETS, limiter.budget / units_each)))
            self.client.send_batch(keys[start : start + size], get_batch, limiter, group)
            start += size
        return list(map(canonical, items))

    def _units_per_item(self, table: Table) -> float:
        size, count = self.catalog.size(table)
        return read_units(size // max(1, count), True)

    def _pages(
        self, table: Table, operation: str, members: Json, group: RequestGroup, wanted: int
    ) -> Iterator[Json]:
        """The pages of a query, or of a segment of a scan, each as large as the limiter allows."""
        units_per_item = self._units_per_item(table)

        def limit() -> Json:
            items = min(wanted, self.client.reads.budget / units_per_item)
            return {"Limit": max(1, math.floor(items))} if items < _WHOLE_PAGE else {}

        while True:
            page = self.client.send_charged(operation, members, group, sizing=limit)
            yield page
            if "LastEvaluatedKey" not in page:
                return
            members = members | {"ExclusiveStartKey": page["LastEvaluatedKey"]}
            # Limit counts the items read, not the matches, so it grows until the caller is done.
            wanted = min(wanted * 4, _WHOLE_PAGE)
            if page["ScannedCount"] and (units := units_of(page)):
                units_per_item = units / page["ScannedCount"]

    def _all_pages(self, read: Read, request: "_ReadRequest") -> Iterator[Json]:
        wanted, group = min(read.wanted or _WHOLE_PAGE, _WHOLE_PAGE), RequestGroup()

        def pages(**segment: int) -> Iterator[Json]:
            members = request.members | segment
            return self._pages(read.table, request.operation, members, group, wanted)

        if read.range or wanted < _WHOLE_PAGE or self.client.reads.rate:
            yield from pages()
            return
        # The segments take turns, so the order is repeatable. Each reads one page ahead.
        total = min(_LEAST_SEGMENTS + self.catalog.size(read.table)[0] // _SEGMENT_BYTES, WORKERS)
        pool = ThreadPoolExecutor(total)
        try:
            segments = [pages(Segment=number, TotalSegments=total) for number in range(total)]
            pending = deque((segment, pool.submit(next, segment)) for segment in segments)
            while pending:
                segment, future = pending.popleft()
                page: Json = future.result()
                if "LastEvaluatedKey" in page:
                    pending.append((segment, pool.submit(next, segment)))
                yield page
        finally:
            group.stop.set()
            pool.shutdown(wait=False)


class _ReadRequest:
    """The request for a read. It leaves out the tests that the endpoint cannot make."""

    def __init__(self, read: Read, consistent: bool, may_count: bool, may_project: bool) -> None:
        self._read = read
        self._writer = writer = ExpressionWriter(read.table, read.args)
        key_text, is_exact = "", True
        if read.range:
            key_text, is_exact = key_expression(read.index, read.range, writer)
        filter_text, self.sent_terms = self._filter()
        self._must_trim = read.fetch or not is_exact
        """Whether an item may be outside the range, as one that changed before its fetch is."""
        self.names = self._names_read()
        """The attributes that the read depends on."""
        self.counted_item: Item | None = None
        """If the endpoint only counts, the item that stands for each match."""
        is_all_sent = len(self.sent_terms) == len(conjuncts(read.predicate.condition))
        if may_count and is_all_sent and not self._must_trim:
            self.counted_item = _example_match(self.sent_terms)
        only_counts = self.counted_item is not None
        projection = ""
        if read.fetch:
            projection = _projection(writer, read.table.primary.key_names)
        elif self.names is not None and read.attributes is not None and not only_counts:
            projection = _projection(writer, self.names) if may_project else ""
        self.operation = "Query" if read.range else "Scan"
        self.members: Json = {
            "TableName": read.table.name,
            "ConsistentRead": consistent and not read.index.is_global,
            **writer.members(
                KeyConditionExpression=key_text,
                FilterExpression=filter_text,
                ProjectionExpression=projection,
            ),
        }
        if only_counts:
            self.members["Select"] = "COUNT"
        if read.index.name:
            self.members["IndexName"] = read.index.name
        if read.reverse:
            self.members["ScanIndexForward"] = False

    def in_range(self, items: list[Item]) -> list[Item]:
        return list(filter(self._is_in_range, items)) if self._must_trim else items

    def _is_in_range(self, item: Item) -> bool:
        read = self._read
        if read.index.encode(item) is None:
            return False
        return read.range is None or read.table.position(read.index, item) in read.range

    def _key_names(self) -> tuple[str, ...]:
        return self._read.table.entry_key_names(self._read.index)

    def _names_read(self) -> AttributeNames:
        """The wanted attributes and the keys, less those that the index does not hold."""
        read = self._read
        held = None if read.fetch else read.table.projected(read.index)
        if read.attributes is None:
            return held
        names = read.attributes.union(self._key_names())
        return names if held is None else names & held

    def _filter(self) -> tuple[str, list[Expr]]:
        """The filter expression and its terms. It may pass too much, as the scan filters again."""
        text, sent = "", []
        for term in conjuncts(self._read.predicate.condition):
            with suppress(Inexpressible):
                if self._may_filter_on(attribute_names(term)):
                    test = self._writer.text(sendable := self._writer.sendable(term, True))
                    text = checked(f"{text} AND {test}" if text else test)
                    sent.append(sendable)
        return text, sent

    def _may_filter_on(self, names: list[str]) -> bool:
        """A filter sees only what the index holds, and DynamoDB refuses a key in a Query's."""
        read = self._read
        keys = self._key_names() if read.range else ()
        return set(names).isdisjoint(keys) and not read.table.unprojected(read.index, names)


def _example_match(terms: list[Expr]) -> Item | None:
    """An item that can stand for every match: `{'kind': 'a'}` for `kind IN ('a', 'b')`.

    There is one only for `=` and IN, whose matches cannot give rise to a warning.
    """
    item: Item = {}
    for term in terms:
        match term:
            case nodes.Compare("=", Path(name, ()), nodes.Constant(value)) | nodes.In(
                Path(name, ()), nodes.ListExpr((nodes.Constant(value), *_))
            ) if name not in item:
                item[name] = value
            case _:
                return None
    return item


def _projection(writer: ExpressionWriter, names: Iterable[str]) -> str:
    """The expression. With too many names it is empty, which asks for whole items."""
    projection = ", ".join(map(writer.name, sorted(filter(None, names))))
    return projection if fits(projection) else ""


def search_request(search: Search) -> Json:
    """A SearchVectors for keys alone, since an index holds no exact vector and may lack names."""
    names = {f"#k{n}": name for n, name in enumerate(search.table.primary.key_names)}
    request: Json = {
        "TableName": search.table.name,
        "IndexName": search.index.name,
        "SearchVector": [{"N": number_text(Decimal(repr(each)))} for each in search.vector],
        "TopK": MAX_TOP_K,
        "ProjectionExpression": ", ".join(names),
        "ExpressionAttributeNames": names,
    }
    for name, value in search.partition.items():
        names["#hash"] = name
        request["SearchConditionExpression"] = "#hash = :hash"
        request["ExpressionAttributeValues"] = {":hash": value}
    return request


def first_passing(
    search: Search, response: Json, lookup: Callable[[list[Item]], list[Item]]
) -> list[Item]:
    """Fetch the results in order, until enough of them pass the statement's condition."""
    keys = [check_item(result["Item"])[0] for result in response["SearchResults"]]
    found: list[Item] = []
    for start in range(0, len(keys), search.count):
        found += search.predicate.passing(lookup(keys[start : start + search.count]), search.args)
        if len(found) >= search.count:
            return found
    if len(keys) == MAX_TOP_K:
        raise ValidationException(
            f"A remote vector index gives only its {MAX_TOP_K} nearest items. {len(found)} of them "
            f"match, and {search.count} are wanted"
        ).with_hint("Lower the LIMIT, or read the table instead of the index.")
    return found
