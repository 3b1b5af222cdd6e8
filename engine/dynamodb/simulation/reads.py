"""Views of a store for `simulate`: without its latest writes (lag), and in another order (shuffle).

Each has the `get` and `range` of a store, so the usual page read works on it unchanged.
"""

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

_CACHED_ORDERS = 16
_SALTS = 32

_Place = tuple[str, bytes]
"""A space and a key."""


class _LaggingWrite(Struct, eq=False):
    item: _Place
    before: dict[_Place, bytes | None]
    """The records that the write replaced, in the table and in its indexes."""
    visible_at: float
    missed_in: set[str] = set()
    """The spaces, of the table or of its indexes, in which a read has missed the write."""


class Lag:
    """The writes that eventually consistent reads cannot see yet."""

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds = seconds
        self._clock = clock
        self._oldest_first: OrderedDict[_LaggingWrite, None] = OrderedDict()
        self._by_place: SortedDict[_Place, list[_LaggingWrite]] = SortedDict()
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
            for place in write.before:
                self._by_place.setdefault(place, []).append(write)

    @synchronized
    def stale_records(
        self, space: str, low: bytes, high: bytes | None
    ) -> dict[bytes, bytes | None]:
        """What to show in place of the stored records of a range. None hides one."""
        self._expire()
        places = self._places(space, low, high)
        return {place[1]: self._by_place[place][0].before[place] for place in places}

    @synchronized
    def catch_up_if_repeated(self, space: str, low: bytes, high: bytes | None) -> None:
        """End the lag of the items that an earlier read missed here, so that polling is quick."""
        found = [w for place in self._places(space, low, high) for w in self._by_place[place]]
        for item in {write.item for write in found if space in write.missed_in}:
            for write in list(self._by_place[item]):
                self._reveal(write)
        for write in found:
            write.missed_in.add(space)

    @synchronized
    def settle(self) -> None:
        self._oldest_first.clear()
        self._by_place.clear()

    def _places(self, space: str, low: bytes, high: bytes | None) -> Iterator[_Place]:
        end = (space + "\0", b"") if high is None else (space, high)
        return self._by_place.irange((space, low), end, inclusive=(True, False))

    def _expire(self) -> None:
        now, writes = self._clock(), self._oldest_first
        while writes and (oldest := next(iter(writes))).visible_at <= now:
            self._reveal(oldest)

    def _reveal(self, write: _LaggingWrite) -> None:
        del self._oldest_first[write]
        for place in write.before:
            self._by_place[place].remove(write)
            if not self._by_place[place]:
                del self._by_place[place]


class StaleView(Struct, eq=False):
    """A store without the writes that still lag."""

    store: Store
    lag: Lag

    def get(self, space: str, key: bytes) -> bytes | None:
        record = self.store.get(space, key)
        return self.lag.stale_records(space, key, just_after(key)).get(key, record)

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        while True:
            keys, records, more = self.store.range(space, low, high, reverse, limit)
            covered = low, high
            if more:
                covered = (keys[-1], high) if reverse else (low, just_after(keys[-1]))
            shown = dict(zip(keys, records, strict=True)) | self.lag.stale_records(space, *covered)
            found = sorted(((k, record) for k, record in shown.items() if record), reverse=reverse)
            if found or not more:
                return _batch(iter(found), limit, more)
            low, high = resume(low, high, reverse, keys[-1])


class HashOrder:
    """An order for an index, in which a salted hash sorts the partitions and breaks ties.

    An entry's position depends on its key alone, so any key can serve as a page token.
    """

    def __init__(self, index: Index, salt: bytes) -> None:
        self._salt = salt
        self._partition = _prefix_finder(index.partition)
        self._index_key = _prefix_finder(index.key)

    def position(self, key: bytes) -> bytes:
        parts = self._hash(self._partition(key)), self._index_key(key), self._hash(key), key
        return b"\0" + b"".join(parts)

    def can_reorder(self, keys: list[bytes]) -> bool:
        """Whether these sorted keys have ties or several partitions, so AWS could reorder them."""
        has_ties = len(set(map(self._index_key, keys))) < len(keys)
        return bool(keys) and (has_ties or self._partition(keys[0]) != self._partition(keys[-1]))

    def _hash(self, data: bytes) -> bytes:
        return blake2b(self._salt + data, digest_size=8).digest()


class ShuffledView(Struct):
    """One range of a store, whose keys are replaced by their positions in a `HashOrder`."""

    END = b"\1"
    """Above every position."""

    get: Callable[[str, bytes], bytes | None]
    order: HashOrder
    keys: dict[bytes, bytes]
    """The store's keys in their own order, by position."""
    positions: list[bytes]

    def is_reordered(self) -> bool:
        return list(self.keys) != self.positions

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        positions = self.positions
        numbers = range(bisect_left(positions, low), bisect_left(positions, high or self.END))
        wanted = map(positions.__getitem__, numbers[::-1] if reverse else numbers)
        found = ((p, record) for p in wanted if (record := self.get(space, self.keys[p])))
        return _batch(found, limit, False)


class Shuffle:
    """The order of each index, and the keys of the ranges that are being paged through."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._orders: dict[str, HashOrder] = {}
        self._ranges: dict[object, tuple[HashOrder, dict[bytes, bytes], list[bytes]]] = {}

    def note(self, changes: list[Change]) -> None:
        """Forget the listed ranges if a commit may have added a key to one."""
        if self._ranges and any(c.old is None or index_changes(c) for c in changes):
            self._ranges.clear()

    def view(self, store: Store, current: Store, read: PageRead) -> ShuffledView:
        """The range is listed for its first page. `store` may be a stale view of `current`, and
        the lag may end before a later page, so the list has the keys of both."""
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
        return ShuffledView(store.get, *listed)

    def _order(self, index: Index, keys: list[bytes]) -> HashOrder:
        """Picks an order that visibly differs from key order, and keeps it for the index.

        With a random one, two items would come in key order half the time, and a test that relies
        on that order would pass. Keys that cannot be reordered leave the choice for later.
        """
        if settled := self._orders.get(index.space):
            return settled
        candidates = [HashOrder(index, f"{self._seed} {n}".encode()) for n in range(_SALTS)]
        if not candidates[0].can_reorder(keys):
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
