"""The exact search of a vector index."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from itertools import islice
from threading import RLock
from typing import TYPE_CHECKING

from msgspec import Struct

from partiql.engine.errors import ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.keys import after_all
from partiql.engine.storage.locks import holding
from partiql.engine.storage.records import decode_items, decode_record
from partiql.engine.storage.store import Store, batches
from partiql.engine.tables.schema import Table, VectorIndex
from partiql.engine.tables.vectors import (
    LOG_LENGTH,
    filters_of,
    logged_key,
    partition_key,
    read_log,
    unpack,
)
from partiql.engine.values.distances import SCORES, Vector
from partiql.engine.values.model import Args, Item

if TYPE_CHECKING:
    from partiql.engine.tables.vector_matrix import Accept, Matrix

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


class _LoadedIndex:
    """The matrices of the partitions that have been searched, as of one state of the store."""

    def __init__(self, index: VectorIndex) -> None:
        self._index = index
        self._matrices: dict[bytes, Matrix] = {}
        self._log: dict[bytes, None] = {}
        """The log records that led to that state, oldest first."""

    def matrix(self, store: Store, partition: bytes) -> Matrix:
        """A partition as it is in this store, which may be ahead, behind or on another branch."""
        from partiql.engine.tables.vector_matrix import Matrix

        self._follow(store)
        if (matrix := self._matrices.get(partition)) is None:
            matrix = Matrix(self._index.dimensions, self._index.distance)
            for keys, records in batches(store, self._index.space, partition, after_all(partition)):
                self._add(matrix, keys, records)
            if matrix.keys:
                self._matrices[partition] = matrix
        return matrix

    def _add(self, matrix: Matrix, keys: list[bytes], records: list[bytes]) -> None:
        index = self._index
        names = frozenset([index.attribute, *(attribute.name for attribute in index.filters)])
        entries = decode_items(records, names)
        vectors = [entry[index.attribute]["B"] for entry in entries]
        matrix.add(keys, vectors, [filters_of(index, entry) for entry in entries])

    def _follow(self, store: Store) -> None:
        """Read again the entries that either side has changed since the last record they share."""
        index, log = self._index, self._log
        newer: list[bytes] = []
        undone: list[bytes] = []
        for record in read_log(store, index):
            if record in log:
                while next(reversed(log)) != record:
                    undone.append(log.popitem()[0])
                break
            newer.append(record)
        else:
            log.clear()
            self._matrices.clear()
        for key in set(map(logged_key, newer + undone)):
            if matrix := self._matrices.get(index.partition_of(key)):
                matrix.discard(key)
                if entry := store.get(index.space, key):
                    self._add(matrix, [key], [entry])
        log.update(dict.fromkeys(reversed(newer)))
        if len(log) > 2 * LOG_LENGTH:
            self._log = dict.fromkeys(islice(log, len(log) - LOG_LENGTH, None))


class VectorCache:
    """The vector indexes that a database and its snapshots have searched, kept in memory."""

    def __init__(self) -> None:
        self._loaded: dict[VectorIndex, _LoadedIndex] = {}
        self._locks: dict[int, RLock] = {}
        """By process, since a forked child lacks the thread that would release its parent's. It
        is reentrant, since a condition may hold a subquery that searches the same snapshot."""

    def shortlist(self, store: Store, search: Search, accept: Accept | None) -> list[bytes]:
        """The keys of a few entries that include the nearest accepted ones. Needs a snapshot."""
        if not can_search():
            raise ValidationException(f"A vector search {NEEDS_NUMPY}")
        if (prefix := search.prefix) is None:
            return []

        def search_matrix() -> list[bytes]:
            # It is put back only once it is whole, so Ctrl-C cannot leave it half up to date.
            if (loaded := self._loaded.pop(search.index, None)) is None:
                self.forget_dropped(store)
                loaded = _LoadedIndex(search.index)
            matrix = loaded.matrix(store, prefix)
            self._loaded[search.index] = loaded
            return matrix.shortlist(search.vector, search.count, accept)

        return holding(self._locks.setdefault(os.getpid(), RLock()), search_matrix)

    def forget_dropped(self, store: Store) -> None:
        for index in list(self._loaded):
            if not store.range(index.log_space, b"", None, False, 1)[0]:
                self._loaded.pop(index, None)

    def clear(self) -> None:
        self._loaded.clear()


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
