"""The read loop: one page of a range, measured as DynamoDB measures it, then filtered."""

from bisect import bisect_left
from itertools import accumulate, compress

from msgspec import Struct

from partiql.engine.expressions.evaluate import compile_condition
from partiql.engine.expressions.sieve import sift
from partiql.engine.stores.store import Store
from partiql.engine.tables.schema import Table
from partiql.engine.values.keys import just_after
from partiql.engine.values.model import Args, Item
from partiql.engine.values.records import decode_items, record_sizes
from partiql.grammar.nodes import Expr, attribute_names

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
) -> Page:
    """Read until `limit` items, or up to and with the item that uses up `budget` bytes."""
    page = Page([], [], 0, True)
    while page.more and limit > 0 and page.size < budget:
        if page.keys:
            low, high = resume(low, high, reverse, page.keys[-1])
        keys, records, page.more = store.range(space, low, high, reverse, min(limit, _BATCH))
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


def fetch_records(store: Store, table: Table, entries: list[bytes]) -> list[bytes]:
    """The table's records behind index entries, which were read in the same snapshot."""
    primary = table.primary
    keys = decode_items(entries, frozenset(primary.key_names))
    found = (store.get(primary.space, table.position(primary, key)) for key in keys)
    return [record for record in found if record is not None]


def matching_items(
    records: list[bytes], condition: Expr | None, args: Args, only: frozenset[str] | None = None
) -> list[Item]:
    """Decode the records that pass. Attributes outside `only` may be left out."""
    if condition is None:
        return decode_items(records, only if len(records) > _FEW else None)
    test = compile_condition(condition, args)
    if len(records) <= _FEW:
        return list(filter(test, decode_items(records)))
    if len(records) > _MANY:
        records = sift(records, condition, args)
    tested = frozenset(attribute_names(condition))
    if only is not None:
        return list(filter(test, decode_items(records, only | tested)))
    return decode_items(list(compress(records, map(test, decode_items(records, tested)))))
