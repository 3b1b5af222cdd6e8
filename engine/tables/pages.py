"""The read loop: one page of a range, measured as DynamoDB measures it, then filtered."""

from bisect import bisect_left
from itertools import accumulate, compress

from msgspec import Struct

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.expressions.sieve import sift
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.records import decode_items, record_sizes
from partiql.engine.storage.store import Store
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Args, Item

PAGE_BYTES = 1024 * 1024
NO_LIMIT = 2**62
_BATCH = 2048
# Preparing a partial decoder, or a sieve, pays only past these numbers of records.
_FEW, _MANY = 32, 256


class Page(Struct):
    keys: list[bytes]
    records: list[bytes]
    size: int
    more: bool
    """False once the range is known to hold nothing further."""


def read_page(
    store: Store,
    space: str,
    low: bytes,
    high: bytes | None,
    reverse: bool = False,
    limit: int = NO_LIMIT,
    budget: int = PAGE_BYTES,
    is_scan: bool = False,
) -> Page:
    """Read until `limit` items, or up to and with the item that uses up `budget` bytes."""
    page = Page([], [], 0, True)
    while page.more and limit > 0 and page.size < budget:
        wanted = min(limit, _BATCH)
        if page.keys:
            low, high = resume(low, high, reverse, page.keys[-1])
            likely_to_fit = (budget - page.size) * len(page.keys) // page.size
            wanted = min(wanted, likely_to_fit + _FEW)
        keys, records, page.more = store.range(space, low, high, reverse, wanted)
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
    return page


def resume(
    low: bytes, high: bytes | None, reverse: bool, last: bytes
) -> tuple[bytes, bytes | None]:
    """What is left of a range after the key `last`."""
    if reverse:
        return low, last if high is None else min(high, last)
    return max(low, just_after(last)), high


def fetch_records(store: Store, table: Table, entries: Page) -> Page:
    """The table's records behind index entries, which were read in the same snapshot."""
    primary = table.primary
    items = decode_items(entries.records, frozenset(primary.key_names))
    found = (store.get(primary.space, table.position(primary, item)) for item in items)
    return Page(entries.keys, list(filter(None, found)), entries.size, entries.more)


def matching_items(
    page: Page, predicate: Predicate, args: Args, only: frozenset[str] | None = None
) -> list[Item]:
    """Decode the records that pass. Attributes outside `only` may be left out."""
    records, condition = page.records, predicate.condition
    if len(records) <= _FEW:
        return predicate.passing(decode_items(records), args)
    if condition is None:
        return decode_items(records, only)
    tested = predicate.names
    if len(records) > _MANY:
        records = sift(records, condition, args)
    if only is not None:
        return predicate.passing(decode_items(records, only | tested), args)
    return decode_items(
        list(compress(records, predicate.flags(decode_items(records, tested), args)))
    )
