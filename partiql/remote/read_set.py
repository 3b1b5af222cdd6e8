"""What a writing statement or a transaction has read, so that its writes can depend on it.

This is optimistic concurrency control. Before an item is written, its present state is checked
against each earlier read of it, and the attributes that were read become the write's condition.
Only a hash is kept of each item, so a subquery over a large table does not hold its data.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec import msgpack

from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.keys import encode_key
from partiql.engine.tables.backend import Read
from partiql.engine.tables.schema import Index, Table
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Item, Value

AttributeNames = frozenset[str] | None
"""Some attributes of an item, or with None all of them."""

_encode = msgpack.Encoder(order="deterministic").encode


def fingerprint(value: object) -> int:
    return hash(_encode(value))


class Observation(NamedTuple):
    """What one read learned of one item."""

    names: AttributeNames
    holds: Callable[[Item | None], bool]
    """Whether the read would learn the same from this state of the item."""
    is_direct: bool
    """False if the read was a query or a scan that only learned that the item does not match."""


class RangeRead:
    """A query or scan. It also depends on the items that it did not return: after `SELECT MAX(sk)`
    gives 30, a write of 31 must fail if another writer has added that key meanwhile."""

    def __init__(self, read: Read, pushed_filter: Predicate) -> None:
        self.table, self.index = read.table, read.index
        self.range, self._reverse = read.range, read.reverse
        self.filter = pushed_filter
        self.returned: set[bytes] = set()
        self._low = self._high = b""
        self._is_complete = False

    def advance(self, last: Item | None) -> None:
        """Extend a query's reach to the last key of a page, or with None to its range's end."""
        if self.range is None:
            return
        self._low, self._high = self.range.low, self.range.high
        if last:
            position = self.table.position(self.index, last)
            if self._reverse:
                self._low = max(self._low, position)
            else:
                self._high = min(self._high, position + b"\0")

    def complete(self) -> None:
        self._is_complete = True

    def passed_over(self, key: bytes, position: bytes) -> bool:
        """Whether the read covered this position in the index without returning the item. A scan
        has no known order, so it counts only once it has run to its end."""
        reached = self._low <= position < self._high if self.range else self._is_complete
        return reached and key not in self.returned


class _IndexReads:
    """The queries and scans of one index. A join makes many, so they are kept by partition."""

    def __init__(self, table: Table, index: Index) -> None:
        self._table, self._index = table, index
        self._by_partition: dict[bytes | None, list[RangeRead]] = {}
        self.names = frozenset(index.key_names)
        """The attributes that decide whether these reads select an item."""

    def add(self, read: RangeRead) -> None:
        partition = self._partition(read.range.equal) if read.range else None
        self._by_partition.setdefault(partition, []).append(read)
        self.names |= read.filter.names

    def may_have_passed_over(self, key: bytes, key_item: Item) -> bool:
        """Whether some state of the item with this key would have changed what a read returned."""
        if self._index.name is None:
            return any(read.passed_over(key, key) for read in self._near(key_item))
        # An update can move an item into any range of a secondary index.
        reads = chain.from_iterable(self._by_partition.values())
        return any(key not in read.returned for read in reads)

    def still_exclude(self, key: bytes, item: Item | None) -> bool:
        """Whether the reads that did not return the item would not return this new state of it."""
        if item is None or self._index.encode(item) is None:
            return True
        position = self._table.position(self._index, item)
        return not any(
            read.passed_over(key, position) and read.filter.test(item, ())
            for read in self._near(item)
        )

    def _near(self, item: Item) -> list[RangeRead]:
        """The scans, and the queries of this item's partition."""
        partition = self._partition([item[attribute.name] for attribute in self._index.partition])
        return [*self._by_partition.get(None, ()), *self._by_partition.get(partition, ())]

    def _partition(self, key_values: Sequence[Value]) -> bytes:
        return b"".join(map(encode_key, key_values[: len(self._index.partition)]))


class _TableReads:
    def __init__(self) -> None:
        self.items: dict[bytes, tuple[tuple[AttributeNames, int | None], ...]] = {}
        """By key, for each read of the item: the attributes read, and their fingerprint."""
        self.ranges: dict[str | None, _IndexReads] = {}


class ReadSet:
    def __init__(self) -> None:
        self._tables: dict[str, _TableReads] = defaultdict(_TableReads)
        self.last_get: dict[tuple[str, bytes], Item | None] = {}
        """The whole item from the last GetItem, so that a write of it need not get it again."""

    def add_item(self, table: Table, key: bytes, item: Item | None, names: AttributeNames) -> None:
        items = self._of(table).items
        items[key] = (*items.get(key, ()), (names, _fingerprint_of(item, names)))

    def add_range(self, read: RangeRead) -> None:
        ranges = self._of(read.table).ranges
        ranges.setdefault(read.index.name, _IndexReads(read.table, read.index)).add(read)

    def observations(self, write: Write) -> list[Observation]:
        """An observation for each read that depends on the item of this write."""
        reads, key = self._of(write.table), write.key
        found = [
            Observation(names, partial(_is_unchanged, names, seen), True)
            for names, seen in reads.items.get(key, ())
        ]
        for ranges in reads.ranges.values():
            if ranges.may_have_passed_over(key, write.item):
                found.append(Observation(ranges.names, partial(ranges.still_exclude, key), False))
        return found

    def _of(self, table: Table) -> _TableReads:
        """A table's `space` is the same whether a statement gives its name or its ARN."""
        return self._tables[table.primary.space]


def names_read(observations: Iterable[Observation]) -> tuple[frozenset[str], bool]:
    """The attributes that were read by name, and whether the whole item was read too."""
    every = [observation.names for observation in observations]
    return frozenset().union(*filter(None, every)), None in every


def all_hold(observations: Iterable[Observation], item: Item | None) -> bool:
    return all(observation.holds(item) for observation in observations)


def _fingerprint_of(item: Item | None, names: AttributeNames) -> int | None:
    if item is None:
        return None
    return fingerprint(item if names is None else {n: item[n] for n in names if n in item})


def _is_unchanged(names: AttributeNames, seen: int | None, item: Item | None) -> bool:
    return _fingerprint_of(item, names) == seen
