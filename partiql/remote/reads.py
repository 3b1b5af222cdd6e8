"""Reading: keys in batches, queries page by page, and scans in parallel segments."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.limits import MAX_BATCH_GETS, READ_UNIT_BYTES
from partiql.engine.tables.backend import Estimate, Read, Stats
from partiql.engine.tables.capacity import read_units
from partiql.engine.tables.chunks import Chunk
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import Rules, check_item
from partiql.grammar.nodes import Expr, all_of, attribute_names, conjuncts
from partiql.remote.catalog import SCHEMA_CHANGED, Catalog, Progress
from partiql.remote.client import WITH_UNITS, Client, units_of
from partiql.remote.expressions import (
    Inexpressible,
    KeyCondition,
    Translator,
    checked,
    fits,
    key_condition,
)
from partiql.remote.rate_limit import WORKERS, RequestGroup
from partiql.remote.read_set import Names, RangeRead, ReadSet

_LEAST_SEGMENTS = 4
_SEGMENT_BYTES = 64 * 2**20
_WHOLE_PAGE = 10_000
"""A page reaches its megabyte before a Limit as high as this, so none is sent."""
_SAMPLE_ITEMS = 100
_UNCOUNTED_ITEMS = 1_000_000
"""DynamoDB counts a new table as empty for hours. Taking it for large avoids a costly scan."""
_AS_STORED = Rules(max_depth=100)


def canonical(item: Item) -> Item:
    return check_item(item, _AS_STORED)[0]


def key_bytes(table: Table, item: Item) -> bytes:
    """The encoded key of an item that the endpoint returned."""
    if (key := table.primary.encode(item)) is None:
        raise ValidationException(SCHEMA_CHANGED)
    return key


class Reader:
    """Makes the reads of one statement. With a `read_set`, it records there what they learn."""

    def __init__(
        self,
        client: Client,
        catalog: Catalog,
        progress: Progress,
        consistent: bool = True,
        read_set: ReadSet | None = None,
    ) -> None:
        self._client = client
        self._catalog = catalog
        self._progress = progress
        self._consistent = consistent
        self._read_set = read_set

    def lookup(
        self, table: Table, keys: list[Item], stats: Stats, names: Names = None
    ) -> dict[bytes, Item]:
        """The items that exist, by their encoded keys and in the order of `keys`."""
        wanted = list(map(table.encode_key, keys))  # An invalid key is refused before it is sent.
        found = {key_bytes(table, item): item for item in self._get(table, keys, stats, names)}
        stats.items_read += len(found)
        if self._read_set is not None:
            for key in wanted:
                self._read_set.add_item(table, key, found.get(key), names)
            if len(wanted) == 1:
                self._read_set.last_get = {(table.name, wanted[0]): found.get(wanted[0])}
        return {key: found[key] for key in wanted if key in found}

    def read(self, read: Read, stats: Stats) -> Iterator[Chunk]:
        table, tracked = read.table, None
        request = _ReadRequest(
            read,
            self._consistent,
            may_count=self._read_set is None,
            may_project=self._may_project(),
        )
        if self._read_set is not None:
            tracked = RangeRead(read, Predicate(request.pushed))
            self._read_set.add_range(tracked)
        met: set[bytes] = set()
        for page in self._pages(read, request):
            if read.range or read.index.name is None:
                self._catalog.confirm(table.name)
            stats.items_read += page["ScannedCount"]
            stats.read_units += units_of(page)
            self._progress("reading", table.name, stats.items_read, None)
            if request.only_counts:
                blanks: list[Item] = [{}] * page["Count"]
                yield Chunk(blanks, blanks)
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
            elif self._read_set is not None:
                for key, item in items.items():
                    self._read_set.add_item(table, key, item, request.names)
            found = request.in_range(list(items.values()))
            yield Chunk(found, found)
        if tracked:
            tracked.complete()

    def estimate(self, table: Table) -> Estimate:
        """A lookup is charged whole read units, where a scan is charged for its bytes."""
        size, count = self._catalog.size(table)
        if not (size and count):
            return Estimate(_UNCOUNTED_ITEMS)
        return Estimate(count, self._units_per_item(table) * READ_UNIT_BYTES * count / size)

    def sample(self, table: Table) -> tuple[list[Item], bool]:
        """The start of a scan, whose order is that of a hash and so is spread over the keys."""
        request = {"TableName": table.name, "ConsistentRead": True, **WITH_UNITS}
        units = self._units_per_item(table)
        page = next(
            _Pager(self._client, "Scan", request, RequestGroup(), _SAMPLE_ITEMS, units).pages()
        )
        return list(map(canonical, page["Items"])), "LastEvaluatedKey" not in page

    def _may_project(self) -> bool:
        """A write's cost depends on its whole item, and `max_wcu` needs that cost beforehand."""
        return self._read_set is None or self._client.writes.rate is None

    def _get(self, table: Table, keys: list[Item], stats: Stats, names: Names) -> list[Item]:
        members: Json = {"ConsistentRead": self._consistent}
        if names is not None and len(keys) > 1 and self._may_project():
            translator = Translator(table)
            projection = _projection(translator, names.union(table.primary.key_names))
            members |= translator.members(ProjectionExpression=projection)
        items: list[Item] = []
        limiter, group = self._client.reads, RequestGroup()

        def get_item(key: Item) -> None:
            request = {"TableName": table.name, "Key": key, **members, **WITH_UNITS}
            response = self._client.send("GetItem", request)
            stats.read_units += units_of(response)
            items.extend([response["Item"]] if "Item" in response else [])

        def get_batch(keys: list[Item]) -> list[Item]:
            request = {"RequestItems": {table.name: {"Keys": keys, **members}}, **WITH_UNITS}
            response = self._client.send("BatchGetItem", request, group, len(keys) * units_each)
            stats.read_units += units_of(response)
            # The reply may give the table's name where the request gave its ARN.
            for found in response["Responses"].values():
                items.extend(found)
            return [
                k for left in response.get("UnprocessedKeys", {}).values() for k in left["Keys"]
            ]

        start, units_each = 0, self._units_per_item(table)
        while start < len(keys):
            self._catalog.confirm(table.name)
            size = max(1, int(min(MAX_BATCH_GETS, limiter.budget / units_each)))
            if len(keys) == 1:
                get_item(keys[0])
            else:
                self._client.send_batch(keys[start : start + size], get_batch, limiter, group)
            start += size
        return list(map(canonical, items))

    def _units_per_item(self, table: Table) -> float:
        size, count = self._catalog.size(table)
        return read_units(size // max(1, count), True)

    def _pages(self, read: Read, request: "_ReadRequest") -> Iterator[Json]:
        wanted = read.wanted if read.wanted and read.wanted < _WHOLE_PAGE else None
        group, units = RequestGroup(), self._units_per_item(read.table)

        def pages(**segment: int) -> Iterator[Json]:
            members = request.members | segment
            return _Pager(self._client, request.operation, members, group, wanted, units).pages()

        if read.range or wanted or self._client.reads.rate:
            yield from pages()
            return
        # The segments take turns, so the order is repeatable. Each reads one page ahead.
        total = min(_LEAST_SEGMENTS + self._catalog.size(read.table)[0] // _SEGMENT_BYTES, WORKERS)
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


class _Pager:
    """The pages of a query, or of one segment of a scan, each as large as the limiter allows."""

    def __init__(
        self,
        client: Client,
        operation: str,
        members: Json,
        group: RequestGroup,
        wanted: int | None,
        units_per_item: float,
    ) -> None:
        self._client = client
        self._operation = operation
        self._members = members
        self._group = group
        self._wanted = wanted or _WHOLE_PAGE
        self._units_per_item = units_per_item

    def pages(self) -> Iterator[Json]:
        members = self._members
        while True:
            page = self._client.send(self._operation, members, self._group, sizing=self._limit)
            yield page
            if "LastEvaluatedKey" not in page:
                return
            members = members | {"ExclusiveStartKey": page["LastEvaluatedKey"]}
            # Limit counts the items read, not the matches, so it grows until the caller is done.
            self._wanted = min(self._wanted * 4, _WHOLE_PAGE)
            if page["ScannedCount"] and (units := units_of(page)):
                self._units_per_item = units / page["ScannedCount"]

    def _limit(self) -> Json:
        limit = min(self._wanted, self._client.reads.budget / self._units_per_item)
        return {"Limit": max(1, math.floor(limit))} if limit < _WHOLE_PAGE else {}


class _ReadRequest:
    """The request for a read. It leaves out the tests that the endpoint cannot make."""

    def __init__(self, read: Read, consistent: bool, may_count: bool, may_project: bool) -> None:
        self._read = read
        self._translator = translator = Translator(read.table, read.args)
        keys = KeyCondition("", True)
        if read.range:
            keys = key_condition(read.index, read.range, translator)
        filter_text, self.pushed = self._filter()
        self._must_trim = read.fetch or not keys.is_exact
        self.names = self._names_read()
        """The attributes that the read depends on."""
        is_bare = read.attributes == frozenset() and not self._must_trim
        self.only_counts = may_count and is_bare
        projection = ""
        if read.fetch:
            projection = _projection(translator, read.table.primary.key_names)
        elif self.names is not None and read.attributes is not None and not self.only_counts:
            # What only the filter names comes too: writes depend on it, and warnings look for it.
            projection = _projection(translator, self.names) if may_project else ""
        self.operation = "Query" if read.range else "Scan"
        self.members: Json = {
            "TableName": read.table.name,
            "ConsistentRead": consistent and not read.index.is_global,
            **WITH_UNITS,
            **translator.members(
                KeyConditionExpression=keys.expression,
                FilterExpression=filter_text,
                ProjectionExpression=projection,
            ),
        }
        if self.only_counts:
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

    def _names_read(self) -> Names:
        read = self._read
        held = None if read.fetch else read.table.projected(read.index)
        if read.attributes is None:
            return held
        names = read.attributes.union(read.predicate.names, self._key_names())
        return names if held is None else names & held

    def _filter(self) -> tuple[str, Expr | None]:
        """The filter expression, and the terms that it stands for."""
        text, pushed = "", []
        for term in conjuncts(self._read.predicate.condition):
            with suppress(Inexpressible):
                if self._may_filter_on(attribute_names(term)):
                    test = self._translator.condition(term)
                    text = checked(f"{text} AND {test}" if text else test)
                    pushed.append(term)
        return text, all_of(pushed)

    def _may_filter_on(self, names: list[str]) -> bool:
        """A filter sees only what the index holds, and that of a Query may name no key."""
        read = self._read
        keys = self._key_names() if read.range else ()
        return set(names).isdisjoint(keys) and not read.table.unprojected(read.index, names)


def _projection(translator: Translator, names: Iterable[str]) -> str:
    """Empty, which asks for whole items, if there are too many names."""
    projection = ", ".join(map(translator.name, sorted(filter(None, names))))
    return projection if fits(projection) else ""
