"""Views of a store as AWS may show it: some time ago, and in another order."""

import re
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import islice
from threading import RLock

from msgspec import Struct
from sortedcontainers import SortedDict

from partiql.engine.storage.keys import ENCODED_PATTERNS, just_after
from partiql.engine.storage.locks import synchronized
from partiql.engine.storage.records import encode_record
from partiql.engine.storage.store import EntryBatch, Store, entries
from partiql.engine.tables.reads import PageRead, resume
from partiql.engine.tables.schema import Index, KeyAttribute
from partiql.engine.tables.writes import Change, index_changes

_HALF_OPEN = (True, False)
_CACHED_ORDERS = 16
_SALTS = 32

_Place = tuple[str, bytes]
"""A space and a key."""


class _LaggingWrite(Struct, eq=False):
    item: _Place
    before: dict[_Place, bytes | None]
    """The records that it replaced, in the table and in its indexes."""
    visible_at: float
    missed_in: set[str] = set()
    """The spaces in which a read has missed it."""


class Lag:
    """The writes that eventually consistent reads cannot see yet."""

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds = seconds
        self._clock = clock
        self._oldest_first: OrderedDict[_LaggingWrite, None] = OrderedDict()
        self._spaces: dict[str, SortedDict[bytes, list[_LaggingWrite]]] = {}
        self._lock = RLock()

    @synchronized
    def note(self, changes: list[Change]) -> None:
        """Start the lag of one commit's changes."""
        self._expire()
        visible_at = self._clock() + self._seconds
        for change in changes:
            item = change.table.primary.space, change.key
            write = _LaggingWrite(item, _replaced_records(change), visible_at)
            self._oldest_first[write] = None
            for space, key in write.before:
                self._spaces.setdefault(space, SortedDict()).setdefault(key, []).append(write)

    @synchronized
    def stale_records(
        self, space: str, low: bytes, high: bytes | None
    ) -> dict[bytes, bytes | None]:
        """What to show in place of the stored records of a range. None hides one."""
        self._expire()
        found = self._within(space, low, high)
        return {key: writes[0].before[space, key] for key, writes in found}

    @synchronized
    def catch_up_if_repeated(self, space: str, low: bytes, high: bytes | None) -> None:
        """End the lag of the items that an earlier read missed here, so that polling is quick."""
        found = [write for _, writes in self._within(space, low, high) for write in writes]
        for table_space, key in {write.item for write in found if space in write.missed_in}:
            for write in list(self._spaces[table_space][key]):
                self._reveal(write)
        for write in found:
            write.missed_in.add(space)

    @synchronized
    def settle(self) -> None:
        self._oldest_first.clear()
        self._spaces.clear()

    def _within(
        self, space: str, low: bytes, high: bytes | None
    ) -> list[tuple[bytes, list[_LaggingWrite]]]:
        if (keys := self._spaces.get(space)) is None:
            return []
        return [(key, keys[key]) for key in keys.irange(low, high, _HALF_OPEN)]

    def _expire(self) -> None:
        now, writes = self._clock(), self._oldest_first
        while writes and (oldest := next(iter(writes))).visible_at <= now:
            self._reveal(oldest)

    def _reveal(self, write: _LaggingWrite) -> None:
        del self._oldest_first[write]
        while write.before:
            (space, key), _ = write.before.popitem()
            keys = self._spaces[space]
            keys[key].remove(write)
            if not keys[key]:
                del keys[key]


class StaleView:
    """A store without the writes that still lag."""

    def __init__(self, store: Store, lag: Lag) -> None:
        self._store = store
        self._lag = lag

    def get(self, space: str, key: bytes) -> bytes | None:
        record = self._store.get(space, key)
        return self._lag.stale_records(space, key, just_after(key)).get(key, record)

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        while True:
            keys, records, more = self._store.range(space, low, high, reverse, limit)
            covered = low, high
            if more:
                covered = (keys[-1], high) if reverse else (low, just_after(keys[-1]))
            shown = dict(zip(keys, records, strict=True)) | self._lag.stale_records(space, *covered)
            found = sorted(((k, record) for k, record in shown.items() if record), reverse=reverse)
            if found or not more:
                return _batch(iter(found), limit, more)
            low, high = resume(low, high, reverse, keys[-1])


class Order:
    """A fixed order for an index: partitions by a salted hash, and tied entries likewise.

    A position depends on the key alone, so any key can serve as a page token.
    """

    def __init__(self, index: Index, salt: bytes) -> None:
        self._salt = salt
        self._partition = _prefix_finder(index.partition)
        self._index_key = _prefix_finder(index.key)

    def position(self, key: bytes) -> bytes:
        parts = self._hash(self._partition(key)), self._index_key(key), self._hash(key), key
        return b"\0" + b"".join(parts)

    def leaves_a_choice(self, keys: list[bytes]) -> bool:
        """Whether these keys, in ascending order, could rightly come in another."""
        has_ties = len(set(map(self._index_key, keys))) < len(keys)
        return bool(keys) and (has_ties or self._partition(keys[0]) != self._partition(keys[-1]))

    def _hash(self, data: bytes) -> bytes:
        return blake2b(self._salt + data, digest_size=8).digest()


class ShuffledView:
    """One range of a store, whose keys are replaced by their positions in an `Order`."""

    END = b"\1"
    """Above every position."""

    def __init__(
        self, store: Store, order: Order, keys: dict[bytes, bytes], positions: list[bytes]
    ) -> None:
        self.get = store.get
        self.order = order
        self.keys = keys
        """By position."""
        self._positions = positions

    def is_reordered(self) -> bool:
        return list(self.keys) != self._positions  # The dict was filled in the order of the keys.

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        positions = self._positions
        numbers = range(bisect_left(positions, low), bisect_left(positions, high or self.END))
        wanted = map(positions.__getitem__, numbers[::-1] if reverse else numbers)
        found = ((p, record) for p in wanted if (record := self.get(space, self.keys[p])))
        return _batch(found, limit, False)


class Shuffle:
    """The order of each index, and the keys of the ranges that are being paged through."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._orders: dict[str, Order] = {}
        self._ranges: dict[object, tuple[Order, dict[bytes, bytes], list[bytes]]] = {}

    def note(self, changes: list[Change]) -> None:
        if self._ranges and any(c.old is None or index_changes(c) for c in changes):
            self._ranges.clear()

    def view(self, store: Store, current: Store, read: PageRead) -> ShuffledView:
        """`store` is what the read sees. If it is stale, a later page may see `current`."""
        space, low, high, segment = read.index.space, read.low, read.high, read.segment
        name = space, low, high, read.consistent, segment and (segment.number, segment.total)
        if read.after is None or (listed := self._ranges.get(name)) is None:
            found = {key for s in {store, current} for key, _ in entries(s, space, low, high)}
            keys = sorted(key for key in found if not segment or key in segment)
            order = self._order(read.index, keys)
            by_position = {order.position(key): key for key in keys}
            if len(self._ranges) >= _CACHED_ORDERS:
                self._ranges.clear()
            listed = self._ranges[name] = order, by_position, sorted(by_position)
        return ShuffledView(store, *listed)

    def _order(self, index: Index, keys: list[bytes]) -> Order:
        """Picks an order that visibly differs from key order, and keeps it for the index.

        With a random one, two items would come in key order half the time, and a test that relies
        on that order would pass. A read whose keys have only one right order settles nothing.
        """
        if settled := self._orders.get(index.space):
            return settled
        candidates = [Order(index, f"{self._seed} {n}".encode()) for n in range(_SALTS)]
        if not candidates[0].leaves_a_choice(keys):
            return candidates[0]
        for order in candidates:
            shuffled = sorted(keys, key=order.position)
            if shuffled[0] != keys[0] or (len(keys) > _SALTS and shuffled != keys):
                break
        return self._orders.setdefault(index.space, order)


def _replaced_records(change: Change) -> dict[_Place, bytes | None]:
    record = encode_record(change.old, change.old_size) if change.old else None
    replaced = {(change.table.primary.space, change.key): record}
    for index, old, new in index_changes(change):
        if new:
            replaced[index.space, new.key] = None
        if old:
            replaced[index.space, old.key] = encode_record(old.item, old.size)
    return replaced


def _prefix_finder(attributes: tuple[KeyAttribute, ...]) -> Callable[[bytes], bytes]:
    """Finds the start of an encoded key that holds these attributes."""
    pattern = re.compile(b"".join(ENCODED_PATTERNS[a.type] for a in attributes), re.DOTALL)
    return lambda key: found[0] if (found := pattern.match(key)) else key


def _batch(found: Iterator[tuple[bytes, bytes]], limit: int, more: bool) -> EntryBatch:
    taken = dict(islice(found, limit))
    return list(taken), list(taken.values()), more or next(found, None) is not None
