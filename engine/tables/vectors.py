"""Vector indexes: what they store, and their exact search.

An entry is the projected item, with the vector as a binary of 32-bit floats. That is also how
DynamoDB sizes it. Only a search needs numpy, so any installation can keep an index up to date.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from heapq import nsmallest
from itertools import islice
from threading import RLock
from typing import TYPE_CHECKING

from msgspec import Struct

from partiql.engine.errors import INVALID, ValidationException
from partiql.engine.expressions.evaluate import Predicate
from partiql.engine.storage.keys import after_all
from partiql.engine.storage.locks import holding
from partiql.engine.storage.records import decode_except, decode_items, decode_record, record_sizes
from partiql.engine.storage.store import Store, entry_batches, last_key
from partiql.engine.tables.schema import Table, VectorIndex, wrong_index_key_type
from partiql.engine.values.distances import SCORES, Vector, floats
from partiql.engine.values.model import Args, Item, Value, type_of
from partiql.engine.values.numbers import number_text
from partiql.engine.values.validation import check_item, text_size

if TYPE_CHECKING:
    from partiql.engine.tables.vector_matrix import Accept, Matrix

LOG_LENGTH = 10_000
"""A matrix in memory that has fallen further behind than this is loaded again."""
NEEDS_NUMPY = 'needs the extra "vectors": run pip install numpy'
_TOKEN_BYTES = 8
_FLOAT32 = struct.Struct("<f")
_LARGEST: float = _FLOAT32.unpack(b"\xff\xff\x7f\x7f")[0]
_FLOAT_BYTES = 4
# Recorded on AWS: these messages have a full stop where all others have a colon.
_INVALID = INVALID.replace(":", ".")


def pack(elements: Sequence[Value]) -> bytes | None:
    """The elements as 32-bit floats; None if one is no number or is beyond their range."""
    try:
        return struct.pack(f"<{len(elements)}f", *floats(elements))
    except (KeyError, OverflowError):
        return None


def unpack(packed: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(packed) // _FLOAT_BYTES}f", packed)


def as_compared(value: Value) -> Value:
    """A value as a search condition sees it. AWS documents that numbers are 64-bit floats there."""
    return {"N": number_text(Decimal(repr(float(value["N"]))))} if "N" in value else value


def filters_of(index: VectorIndex, entry: Item) -> Item:
    """What a search condition is tested on."""
    return {a.name: as_compared(entry[a.name]) for a in index.filters if a.name in entry}


def partition_key(index: VectorIndex, item: Item) -> bytes | None:
    """The start of the keys of the item's partition; None without a valid HASH attribute."""
    return index.encode({name: as_compared(item[name]) for name in index.key_names if name in item})


def check_not_vector_index(table: Table, name: str, operation: str, end: str = "") -> None:
    """Refuse to read a vector index by key. AWS calls a PartiQL SELECT a scan here, and only for
    Query and Scan does its message `end` in a full stop."""
    if table.vector_index(name):
        message = f"{operation} operation not supported on this index type{end}"
        raise ValidationException(message).with_hint(
            f"{name} is a vector index, which can only be searched for the nearest items."
        )


def check_vector(index: VectorIndex, written: Item) -> bytes | None:
    """Refuse a vector or an inline filter that the index cannot hold. Returns the packed vector."""
    for attribute in index.filters:
        if (value := written.get(attribute.name)) and attribute.type not in value:
            raise wrong_index_key_type(index, attribute, value)
    if (value := written.get(index.attribute)) is None:
        return None
    elements = value.get("L", ())
    if len(elements) == index.dimensions and (packed := pack(elements)):
        return packed
    fault = _vector_fault(index.attribute, value, index.dimensions)
    raise ValidationException(f"{_INVALID}{fault} IndexName: {index.name}")


def _vector_fault(name: str, value: Value, dimensions: int) -> str:
    expected = "Expected: 32-bit floating point number"
    if (elements := value.get("L")) is None:
        return f"Invalid type for parameter {name}, {expected} list"
    if len(elements) != dimensions:
        return f"Invalid size for parameter {name}, Expected: {dimensions}, Actual: {len(elements)}"
    place, element = next(each for each in enumerate(elements) if not pack(each[1:]))
    if "N" in element:  # AWS's words for this one are unrecorded.
        return f"Invalid value for parameter {name}[{place}], {expected}, Actual: {element['N']}."
    return f"Invalid type for parameter {name}[{place}], {expected}, Actual: {type_of(element)}."


def fits_index(index: VectorIndex, item: Item) -> bool:
    """Whether the vector and the inline filters are right, of those that the item has."""
    try:
        check_vector(index, item)
    except ValidationException:
        return False
    return True


def entry_of(index: VectorIndex, item: Item) -> tuple[bytes, Item] | None:
    """The item's partition, and the item with its vector packed; None if it is not in the index.

    An item that is older than the index may break its rules, and is left out.
    """
    if (partition := partition_key(index, item)) is None:
        return None
    try:
        packed = check_vector(index, item)
    except ValidationException:
        return None
    return (partition, item | {index.attribute: {"B": packed}}) if packed else None


def billed_size(table: Table, item: Item) -> int:
    """An item's size for write units and `TableSizeBytes`, where an indexed vector counts for
    4 bytes a dimension (recorded on AWS). The vectors themselves are not looked at."""
    dimensions = {index.attribute: index.dimensions for index in table.vector_indexes}
    size = check_item({name: value for name, value in item.items() if name not in dimensions})[1]
    return size + sum(
        text_size(name) + _FLOAT_BYTES * count for name, count in dimensions.items() if name in item
    )


def billed_bytes(table: Table, records: list[bytes]) -> int:
    """The billed size of these records together, without the cost of decoding their vectors."""
    if not table.vector_indexes:
        return sum(record_sizes(records))
    vectors = {index.attribute for index in table.vector_indexes}
    return sum(billed_size(table, decode_except(record, vectors)) for record in records)


# The log lets a matrix in memory follow the index without reading all of it. A record's key is a
# counter. Its value is a random token, then the key of the entry that changed. A rollback or a copy
# may use a number twice but never a token, so two states that share a record share all before it.


def start_log(store: Store, index: VectorIndex) -> None:
    """Begin the log afresh, after entries were written without it."""
    store.drop(index.log_space)
    store.put(index.log_space, bytes(8), os.urandom(_TOKEN_BYTES))


def log_change(store: Store, index: VectorIndex, key: bytes) -> None:
    number = int.from_bytes(last_key(store, index.log_space) or b"") + 1
    store.put(index.log_space, number.to_bytes(8), os.urandom(_TOKEN_BYTES) + key)
    if number >= LOG_LENGTH:
        store.delete(index.log_space, (number - LOG_LENGTH).to_bytes(8))


def read_log(store: Store, index: VectorIndex) -> Iterator[bytes]:
    """The log's records, newest first."""
    high, limit, more = None, 2, True
    while more:
        numbers, records, more = store.range(index.log_space, b"", high, True, limit)
        yield from records
        high, limit = numbers[-1] if numbers else None, limit * 8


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
        """A partition as it is in this store. That may be an old snapshot, or follow a rollback."""
        from partiql.engine.tables.vector_matrix import Matrix

        self._follow(store)
        if (matrix := self._matrices.get(partition)) is None:
            matrix = Matrix(self._index.dimensions, self._index.distance)
            for keys, records in entry_batches(
                store, self._index.space, partition, after_all(partition)
            ):
                self._add(matrix, keys, records)
            if matrix.keys:
                self._matrices[partition] = matrix
        return matrix

    def _add(self, matrix: Matrix, keys: list[bytes], records: list[bytes]) -> None:
        index = self._index
        names = frozenset([index.attribute, *(attribute.name for attribute in index.filters)])
        found = decode_items(records, names)
        matrix.add(keys, [(each[index.attribute]["B"], filters_of(index, each)) for each in found])

    def _follow(self, store: Store) -> None:
        """Bring the matrices to the store's state. Find the last log record that the two share, and
        read again the entries that either has changed since."""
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
        for key in {record[_TOKEN_BYTES:] for record in newer + undone}:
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
            # The index is out of the cache while it is updated, so Ctrl-C leaves no half of one.
            if (loaded := self._loaded.pop(search.index, None)) is None:
                self.forget_dropped(store)
                loaded = _LoadedIndex(search.index)
            matrix = loaded.matrix(store, prefix)
            self._loaded[search.index] = loaded
            return matrix.shortlist(search.vector, search.count, accept)

        return holding(self._locks.setdefault(os.getpid(), RLock()), search_matrix)

    def forget_dropped(self, store: Store) -> None:
        """Free the indexes that are gone. Every index that exists has a log."""
        for index in list(self._loaded):
            if last_key(store, index.log_space) is None:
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
