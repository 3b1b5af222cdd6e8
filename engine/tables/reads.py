"""How every front end reads items: one by its key, a page of a range, or a sample.

The get and the page are metered: they tell a `Meter` what DynamoDB would charge.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, compress
from math import ceil
from typing import TypeVar
from zlib import crc32

from msgspec import Struct

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.prefilter import prefilter
from partiql.engine.limits import PAGE_BYTES
from partiql.engine.storage.keys import after_all, just_after
from partiql.engine.storage.records import decode_items, decode_record, record_sizes
from partiql.engine.storage.store import EntryBatch, Store
from partiql.engine.tables.capacity import Access, Charge, Meter, read_units
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.vectors import (
    Match,
    Search,
    VectorCache,
    best_matches,
    billed_bytes,
    billed_size,
    candidates,
)
from partiql.engine.values.model import Args, Item
from partiql.grammar.nodes import Expr

T = TypeVar("T")

NO_LIMIT = 2**62
_BATCH = 2048
# Preparing a partial decoder, or a prefilter, pays only past these numbers of records.
_FEW, _MANY = 32, 256

_Ranges = Callable[[str, bytes, bytes | None, bool, int], EntryBatch]


class Segment:
    """One segment of a parallel scan. Segments divide an index by a hash of its partition key."""

    def __init__(self, index: Index, number: int, total: int) -> None:
        self.number, self.total = number, total
        self._partition_of = index.partition_of

    def __contains__(self, key: bytes) -> bool:
        return crc32(self._partition_of(key)) % self.total == self.number

    def range(
        self, store: Store, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        """As `Store.range`, for the entries of this segment alone."""
        wanted = min(limit * self.total, _BATCH // 2)
        while True:
            keys, records, more = store.range(space, low, high, reverse, wanted)
            if not keys:
                return [], [], False
            inside = list(map(self.__contains__, keys))
            if any(inside) or not more:
                keys, records = list(compress(keys, inside)), list(compress(records, inside))
                return keys[:limit], records[:limit], more or len(keys) > limit
            low, high = resume(low, high, reverse, keys[-1])
            wanted = _BATCH // 2


class PageRead(Struct):
    """One page of a query or, without `high`, of a scan."""

    table: Table
    index: Index
    low: bytes = b""
    high: bytes | None = None
    reverse: bool = False
    after: bytes | None = None
    """The key with which the page before ended."""
    limit: int = NO_LIMIT
    budget: int = PAGE_BYTES
    consistent: bool = True
    fetch: bool = False
    """Give the table's record in place of each index entry."""
    segment: Segment | None = None
    partitions: int = 1
    """How many storage partitions it visits. Each costs at least as much as an empty read."""
    carried: int = 0
    """The bytes of earlier pages that count as one read with this one, and are already charged."""


class Page(Struct):
    keys: list[bytes]
    records: list[bytes]
    size: int
    more: bool
    """False once the range is known to hold nothing further."""
    full: bool = False
    """Whether the limit or the byte budget ended it, even if nothing follows."""


class Reader:
    """Reads for every front end. A simulation puts a subclass in its place."""

    price = 1
    """What a capacity unit counts for. It is 0 for temporary tables, which cost nothing."""

    def __init__(self, meters: list[Meter]) -> None:
        self.meters = meters
        """These are given every charge, as well as the meter of the request."""

    def get(
        self,
        store: Store,
        table: Table,
        key: bytes,
        meter: Meter | None,
        consistent: bool = True,
        transactional: bool = False,
        budget: int = NO_LIMIT,
    ) -> tuple[int, Item | None]:
        """The size and the item under an encoded key; `(0, None)` if there is none.

        An item larger than `budget` is left for a later request: only its size is given.
        """
        record = store.get(table.primary.space, key)
        size, item = found = (0, None) if record is None else decode_record(record)
        if size > budget:
            return size, None
        if meter is not None or self.meters:
            billed = billed_size(table, item) if item and table.vector_indexes else size
            units = read_units(billed, consistent) * (2 if transactional else 1)
            self.charge(meter, Charge(table, table.primary, "get", int(item is not None), units))
        return found

    def record(self, store: Store, table: Table, key: bytes, meter: Meter) -> bytes | None:
        """As a consistent `get`, but undecoded. It is for `db.sql()`, which is never simulated."""
        record = store.get(table.primary.space, key)
        units = read_units(billed_bytes(table, [record]) if record else 0, True)
        self.charge(meter, Charge(table, table.primary, "get", 1 if record else 0, units))
        return record

    def page(self, store: Store, read: PageRead, meter: Meter | None) -> Page:
        """Call it inside a snapshot."""
        table, index, low, high = read.table, read.index, read.low, read.high
        if read.after is not None:
            low, high = resume(low, high, read.reverse, read.after)
        ranges = partial(read.segment.range, store) if read.segment else store.range
        page = _load_page(ranges, index.space, low, high, read.reverse, read.limit, read.budget)
        if read.fetch:
            primary = table.primary
            entries = decode_items(page.records, frozenset(primary.key_names))
            found = (store.get(primary.space, table.position(primary, key)) for key in entries)
            page.records = list(filter(None, found))
        if meter is not None or self.meters:
            self._charge_page(read, page, meter)
        return page

    def search(self, store: Store, cache: VectorCache, search: Search) -> list[Match]:
        """The matches of a vector search, which costs bytes and no read units. Call it inside a
        snapshot."""
        matches = self.find_matches(store, cache, search)
        self.charge(None, Charge(search.table, search.index, "search", len(matches), 0))
        return matches

    def nearest(
        self,
        store: Store,
        cache: VectorCache,
        search: Search,
        meter: Meter,
        attributes: frozenset[str] | None,
    ) -> list[Item]:
        """The table's items that may be the nearest to pass a condition on any attribute.

        Each item that is tested or returned is charged as one get. Call it inside a snapshot.
        """
        table, predicate, start = search.table, search.predicate, len(search.prefix or b"")
        sizes: dict[bytes, int] = {}

        def fetch(keys: list[bytes], only: frozenset[str] | None) -> Iterator[Item]:
            for first in range(0, len(keys), _MANY):
                some = keys[first : first + _MANY]
                records = [store.get(table.primary.space, key[start:]) or b"" for key in some]
                sizes.update(zip(some, record_sizes(records), strict=True))
                yield from decode_items(records, only)

        def accept(keys: list[bytes], _: object) -> Iterator[bool]:
            return (predicate.test(item, search.args) for item in fetch(keys, predicate.names))

        keys = cache.shortlist(store, search, accept if predicate.condition else None)
        only = None if attributes is None else attributes.union(table.primary.key_names)
        items = list(fetch(keys, only))
        units = sum(read_units(size, consistent=True) for size in sizes.values())
        self.charge(meter, Charge(table, search.index, "search", len(sizes), units))
        return items

    def find_matches(self, store: Store, cache: VectorCache, search: Search) -> list[Match]:
        return best_matches(store, search, candidates(store, cache, search))

    def order_branches(self, branches: list[T]) -> list[T]:
        """The order in which a statement visits its key branches. Only a simulation changes it."""
        return branches

    def charge(self, meter: Meter | None, charge: Charge) -> None:
        charge.units *= self.price
        if meter is not None:
            meter.charge(charge)
        for listener in self.meters:
            listener.charge(charge)

    def _charge_page(self, read: PageRead, page: Page, meter: Meter | None) -> None:
        table, consistent = read.table, read.consistent
        least = read.partitions * read_units(0, consistent)
        units = max(least, read_units(read.carried + page.size, consistent))
        if read.carried:
            units -= read_units(read.carried, consistent)
        access: Access = "scan" if read.high is None else "query"
        self.charge(meter, Charge(table, read.index, access, len(page.keys), units))
        if read.fetch:
            # Only the extended dialect fetches from a global index, and it reads the table itself.
            consistent = consistent or read.index.is_global
            units = sum(read_units(size, consistent) for size in record_sizes(page.records))
            self.charge(meter, Charge(table, table.primary, "fetch", 0, units))


def _load_page(
    ranges: _Ranges,
    space: str,
    low: bytes,
    high: bytes | None,
    reverse: bool,
    limit: int,
    budget: int,
) -> Page:
    """Read until `limit` items, or up to and with the item that uses up `budget` bytes."""
    page = Page([], [], 0, True)
    while page.more and limit > 0 and page.size < budget:
        wanted = min(limit, _BATCH)
        if page.keys:
            low, high = resume(low, high, reverse, page.keys[-1])
            likely_to_fit = (budget - page.size) * len(page.keys) // page.size
            wanted = min(wanted, likely_to_fit + _FEW)
        keys, records, page.more = ranges(space, low, high, reverse, wanted)
        sizes = record_sizes(records)
        size = sum(sizes)
        if page.size + size > budget:
            count = bisect_left(list(accumulate(sizes)), budget - page.size) + 1
            page.more = page.more or count < len(keys)
            keys, records, size = keys[:count], records[:count], sum(sizes[:count])
        page.keys += keys
        page.records += records
        page.size += size
        limit -= len(keys)
    page.full = limit <= 0 or page.size >= budget
    return page


def resume(
    low: bytes, high: bytes | None, reverse: bool, last: bytes
) -> tuple[bytes, bytes | None]:
    """What is left of a range after the key `last`."""
    if reverse:
        return low, last if high is None else min(high, last)
    return max(low, just_after(last)), high


def matching_items(
    page: Page, predicate: Predicate, args: Args, only: frozenset[str] | None = None
) -> list[Item]:
    """Decode the records that pass. Attributes outside `only` may be left out."""
    records, condition = page.records, predicate.condition
    if len(records) <= _FEW:
        return predicate.passing(decode_items(records), args)
    if condition is None:
        return decode_items(records, only)
    records = _candidates(records, condition, args)
    if only is not None:
        return predicate.passing(decode_items(records, only | predicate.names), args)
    if len(records) < len(page.records) // 4:  # Most of what a prefilter has picked will pass.
        return predicate.passing(decode_items(records), args)
    return decode_items(_passing(records, predicate, args))


def _candidates(records: list[bytes], condition: Expr, args: Args) -> list[bytes]:
    return prefilter(records, condition, args) if len(records) > _MANY else records


def _passing(records: list[bytes], predicate: Predicate, args: Args) -> list[bytes]:
    return list(compress(records, predicate.flags(decode_items(records, predicate.names), args)))


def all_pages(store: Store, space: str) -> Iterator[Page]:
    """Every record of a space, unmetered. The store may be written to between pages."""
    low = b""
    while (page := _load_page(store.range, space, low, None, False, 1000, PAGE_BYTES)).keys:
        yield page
        low = just_after(page.keys[-1])


SAMPLE_ITEMS = 240
_RUN = 3
"""How many neighbours are taken at each place, since a partition often holds several entities."""
_PARTITIONS, _ITEMS_OF_PARTITION = 4, 15


def sample_records(store: Store, index: Index) -> tuple[list[bytes], bool]:
    """Some records in key order, and whether they are all that there are."""
    keys, records, more = store.range(index.space, b"", None, False, SAMPLE_ITEMS)
    if not (more and keys):
        return records, True
    found = _spread(store, index.space, b"", SAMPLE_ITEMS - _PARTITIONS * _ITEMS_OF_PARTITION)
    # Those records are mostly the first and last of their partitions. So a few partitions are
    # sampled too, or `ORDER#…` would never be found between `LINE#…` and `SHIPMENT#…`.
    partitions = sorted(set(map(index.partition_of, found)))
    for partition in partitions[:: ceil(len(partitions) / _PARTITIONS)]:
        found |= _spread(store, index.space, partition, _ITEMS_OF_PARTITION)
    return [found[key] for key in sorted(found)], False


def _spread(store: Store, space: str, prefix: bytes, count: int) -> dict[bytes, bytes]:
    """About `count` of the entries whose keys start with `prefix`.

    It halves the gaps between the keys that it has. So each kind of key in a single-table design,
    such as `USER#` or `ORDER#`, is soon found, however few items it has.
    """
    found: dict[bytes, bytes] = {}

    def take(low: bytes, high: bytes | None, reverse: bool) -> list[bytes]:
        keys, records, _ = store.range(space, low, high, reverse, _RUN)
        found.update(zip(keys, records, strict=True))
        return sorted(keys)

    first, last = (take(prefix, after_all(prefix), reverse) for reverse in (False, True))
    gaps = deque([(first[-1], last[0])] if first[-1] < last[0] else [])
    while gaps and len(found) < count:
        low, high = gaps.popleft()
        middle = max(_halfway(low, high), just_after(low))
        if before := take(just_after(low), middle, True):
            gaps.append((low, before[0]))
        if after := take(middle, high, False):
            gaps.append((after[-1], high))
    return found


def _halfway(low: bytes, high: bytes) -> bytes:
    width = max(len(low), len(high)) + 1
    total = sum(int.from_bytes(key.ljust(width, b"\0")) for key in (low, high))
    return (total // 2).to_bytes(width)
