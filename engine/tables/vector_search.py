"""The exact search of a vector index."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from threading import RLock
from typing import TYPE_CHECKING
from weakref import WeakSet

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.locks import holding
from partiql.engine.storage.records import decode_record
from partiql.engine.storage.store import Store
from partiql.engine.tables.schema import Table, VectorIndex
from partiql.engine.tables.vectors import filters_of, partition_key, unpack
from partiql.engine.values.distances import SCORES, Vector
from partiql.engine.values.model import Args, Item

if TYPE_CHECKING:
    from partiql.engine.tables.vector_matrix import Accept, LoadedIndex

NEEDS_NUMPY = 'needs the extra "vectors": run pip install numpy'
_FLOAT32 = struct.Struct("<f")
_LARGEST: float = _FLOAT32.unpack(b"\xff\xff\x7f\x7f")[0]


class Search(Struct):
    """The `count` entries of one partition that are nearest to a vector and pass a condition."""

    table: Table
    index: VectorIndex
    partition: Item
    """The HASH attribute, if the index has one."""
    vector: Vector
    count: int
    predicate: Predicate
    args: Args

    @property
    def prefix(self) -> bytes | None:
        """How the partition's keys start. None for a HASH value that no entry can have."""
        return partition_key(self.index, self.partition)


class Match(Struct):
    score: float
    entry: Item
    size: int


def can_search() -> bool:
    try:
        import numpy  # noqa: F401
    except ImportError:
        return False
    return True


class VectorCache:
    """The vector indexes that a database and its snapshots have searched, kept in memory."""

    def __init__(self) -> None:
        self._loaded: dict[VectorIndex, LoadedIndex] = {}
        self._lock = RLock()  # A condition may hold a subquery that searches the same snapshot.
        _caches.add(self)

    def shortlist(self, store: Store, search: Search, accept: Accept | None) -> list[bytes]:
        """The keys of a few entries that include the nearest accepted ones. Needs a snapshot."""
        if not can_search():
            raise ValidationException(f"A vector search {NEEDS_NUMPY}")
        from partiql.engine.tables.vector_matrix import LoadedIndex

        if (prefix := search.prefix) is None:
            return []

        def search_matrix() -> list[bytes]:
            # It is put back only once it is whole, so Ctrl-C cannot leave it half up to date.
            if (loaded := self._loaded.pop(search.index, None)) is None:
                self.forget_dropped(store)
                loaded = LoadedIndex(search.index)
            matrix = loaded.matrix(store, prefix)
            self._loaded[search.index] = loaded
            return matrix.shortlist(search.vector, search.count, accept)

        return holding(self._lock, search_matrix)

    def forget_dropped(self, store: Store) -> None:
        for index in list(self._loaded):
            if not store.range(index.log_space, b"", None, False, 1)[0]:
                self._loaded.pop(index, None)

    def clear(self) -> None:
        self._loaded.clear()


_caches: WeakSet[VectorCache] = WeakSet()


def _unlock_after_fork() -> None:
    """The thread that was searching does not exist in the child."""
    for cache in _caches:
        cache._lock = RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock_after_fork)


def candidates(store: Store, cache: VectorCache, search: Search) -> list[bytes]:
    """The keys of the entries that may be the best of those whose inline filters pass."""
    if (predicate := search.predicate).condition is None:
        return cache.shortlist(store, search, None)
    return cache.shortlist(store, search, lambda _, filters: predicate.flags(filters, search.args))


def best_matches(store: Store, search: Search, keys: Iterable[bytes]) -> list[Match]:
    """Score these entries and give the best first. Equal scores are in key order."""
    sign = -1 if search.index.distance == "DOT_PRODUCT" else 1
    matches = _matches(store, search, sorted(keys))
    return nsmallest(search.count, matches, key=lambda match: sign * match.score)


def _matches(store: Store, search: Search, keys: list[bytes]) -> Iterator[Match]:
    """AWS computes in 64 bits, and clamps and rounds the score to 32 (captured by Dynoxide)."""
    index, predicate = search.index, search.predicate
    score_of = SCORES[index.distance]
    for record in filter(None, (store.get(index.space, key) for key in keys)):
        size, entry = decode_record(record)
        if predicate.test(filters_of(index, entry), search.args):
            score = score_of(unpack(entry[index.attribute]["B"]), search.vector)
            (score,) = _FLOAT32.unpack(_FLOAT32.pack(max(-_LARGEST, min(score, _LARGEST))))
            yield Match(score, entry, size)
