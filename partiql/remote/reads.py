"""Reading: keys in batches, queries page by page, and scans in parallel segments."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from partiql.engine.limits import MAX_BATCH_GETS
from partiql.engine.tables.backend import Read, Stats
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Item, Json
from partiql.engine.values.validation import Rules, check_item
from partiql.remote.catalog import Catalog, Progress
from partiql.remote.client import WITH_UNITS, Client, units_of, wait_to_resend
from partiql.remote.endpoint import WORKERS
from partiql.remote.read_requests import ReadRequest

_LEAST_SEGMENTS = 4
_SEGMENT_BYTES = 64 * 2**20
_WHOLE_PAGE = 10_000
"""A Limit from here on seldom ends a page before its megabyte does."""
_AS_STORED = Rules(max_depth=100)


def canonical(item: Item) -> Item:
    return check_item(item, _AS_STORED)[0]


class Reader:
    def __init__(self, client: Client, catalog: Catalog, progress: Progress) -> None:
        self._client = client
        self._catalog = catalog
        self._progress = progress

    def lookup(self, table: Table, keys: list[Item], consistent: bool, stats: Stats) -> list[Item]:
        if len(keys) == 1:
            request = {"TableName": table.name, "Key": keys[0], "ConsistentRead": consistent}
            response = self._client.send("GetItem", request | WITH_UNITS)
            stats.read_units += units_of(response)
            items = [canonical(response["Item"])] if "Item" in response else []
        else:
            size = self._client.read_pace.portion(MAX_BATCH_GETS)
            found = {
                table.primary.encode(item): item
                for start in range(0, len(keys), size)
                for item in self._get_batch(table, keys[start : start + size], consistent, stats)
            }
            items = [found[key] for key in map(table.primary.encode, keys) if key in found]
        stats.items_read += len(items)
        return items

    def read(self, read: Read, consistent: bool, stats: Stats) -> Iterator[list[Item]]:
        request = ReadRequest(read, consistent)
        limit = read.wanted if read.wanted and read.wanted < _WHOLE_PAGE else None
        if read.range or limit or self._client.read_pace.rate:
            pages = self._pages(request, limit)
        else:
            pages = self._segmented_pages(request, self._catalog.size(read.table))
        for page in pages:
            stats.items_read += page["ScannedCount"]
            stats.read_units += units_of(page)
            self._progress("reading", read.table.name, stats.items_read, None)
            if request.only_counts:
                yield [{}] * page["Count"]
                continue
            items = list(map(canonical, page["Items"]))
            if read.fetch:
                fetched = Stats()
                items = self.lookup(read.table, _keys_of(read.table, items), consistent, fetched)
                stats.read_units += fetched.read_units
            yield request.matching(items)

    def _get_batch(
        self, table: Table, keys: list[Item], consistent: bool, stats: Stats
    ) -> Iterator[Item]:
        fruitless = 0
        while True:
            request = {"RequestItems": {table.name: {"Keys": keys, "ConsistentRead": consistent}}}
            response = self._client.send("BatchGetItem", request | WITH_UNITS, items=len(keys))
            stats.read_units += units_of(response)
            yield from map(canonical, response["Responses"].get(table.name, ()))
            left = response.get("UnprocessedKeys", {}).get(table.name, {}).get("Keys")
            if not left:
                return
            fruitless, keys = fruitless + 1 if len(left) == len(keys) else 0, left
            wait_to_resend(fruitless, None)

    def _pages(self, request: ReadRequest, wanted: int | None) -> Iterator[Json]:
        """Limit counts items read, not matches, so it grows until the caller has enough."""
        pace = self._client.read_pace
        members, limit = request.members, wanted or _WHOLE_PAGE
        affordable = pace.portion(_WHOLE_PAGE)
        while True:
            size = min(limit, affordable)
            page = self._client.send(
                request.operation, members | ({"Limit": size} if size < _WHOLE_PAGE else {})
            )
            yield page
            if "LastEvaluatedKey" not in page:
                return
            members = members | {"ExclusiveStartKey": page["LastEvaluatedKey"]}
            limit = min(limit * 4, _WHOLE_PAGE)
            if pace.rate and (units := units_of(page)):
                affordable = max(1, int(page["ScannedCount"] * pace.rate / units))

    def _segmented_pages(self, request: ReadRequest, table_bytes: int) -> Iterator[Json]:
        """The segments take turns, so the order is repeatable. Each reads one page ahead."""
        total = min(_LEAST_SEGMENTS + table_bytes // _SEGMENT_BYTES, WORKERS)
        pool, stop = ThreadPoolExecutor(total), Event()

        def scan(members: Json) -> tuple[Json, Json]:
            return members, self._client.send("Scan", members, stop)

        try:
            pending = deque(
                pool.submit(scan, request.members | {"Segment": number, "TotalSegments": total})
                for number in range(total)
            )
            while pending:
                members, page = pending.popleft().result()
                if key := page.get("LastEvaluatedKey"):
                    pending.append(pool.submit(scan, members | {"ExclusiveStartKey": key}))
                yield page
        finally:
            stop.set()
            pool.shutdown(wait=False)


def _keys_of(table: Table, entries: list[Item]) -> list[Item]:
    """Each once: a global index can briefly hold an item in its old place and its new one."""
    return list({table.primary.encode(entry): table.key_of(entry) for entry in entries}.values())
