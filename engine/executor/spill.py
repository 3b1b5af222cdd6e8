"""The memory budget, and containers that go on in a temporary file once it is used up.

Each file is a `TemporaryDatabase`, which no other process can open. So it is safe to keep pickles
in it.
"""

from __future__ import annotations

import pickle
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, count, islice
from typing import Any, Generic, TypeVar
from weakref import ref

from partiql.engine.values.numbers import number_text

T = TypeVar("T")

DEFAULT_BUDGET = 256 * 1024 * 1024
BATCH = 1024

_SMALLEST_CHUNK, _LARGEST_CHUNK = 256 * 1024, 2 * 1024 * 1024
_SCHEMA = """
    PRAGMA journal_mode=OFF; PRAGMA cache_size=-4096; BEGIN;
    CREATE TABLE t (key BLOB, value BLOB); CREATE INDEX i ON t (key)
"""
_SAMPLE = 8
_FEW = 16
_SIZES: dict[type, int] = {int: 32, Decimal: 104, bool: 0, type(None): 0, type(...): 0}
_sample_starts = count()


def size_of(value: Any) -> int:
    """Roughly how much memory a value, a row or an accumulator takes, with all that it holds."""
    kind = type(value)
    if kind is str or kind is bytes:
        return 50 + len(value)
    if kind in _SIZES:
        return _SIZES[kind]
    if kind in (tuple, list, deque, set, frozenset):
        return 60 + footprint(
            value if kind in (tuple, list) else list(islice(value, 64)), len(value)
        )
    if isinstance(value, dict):
        return 200 + 90 * len(value) + footprint(list(islice(value.values(), 64)), len(value))
    return 150 + (size_of(value.held()) if hasattr(value, "held") else 0)


def footprint(values: Sequence[Any], length: int | None = None) -> int:
    """The size of a list's members, or of `length` like them, judged by a sample.

    The sample starts at another place each time, so that a rare large value is met in time.
    """
    sample = values
    if len(values) > _FEW:
        step = len(values) // min(2 + len(values) // 256, _SAMPLE)
        sample = values[next(_sample_starts) * 7919 % step :: step]
    length = len(values) if length is None else length
    return 8 * length + sum(map(size_of, sample)) * length // max(len(sample), 1)


class Budget:
    """The memory that all operators of one statement may hold together.

    `make_room` is told what is left of it, so that the kept columns can give way.
    """

    __slots__ = ("limit", "make_room", "shares")

    def __init__(self, limit: int, make_room: Callable[[int], None] = lambda left: None) -> None:
        self.limit = limit
        self.make_room = make_room
        self.shares: dict[ref[Reservation], int] = {}

    def rows_per_chunk(self, count: int, size: int) -> int:
        """How many rows to read back from a file at once, if `count` of them take `size` bytes.

        No reservation covers those rows, so they must be a small part of the budget.
        """
        room = max(_SMALLEST_CHUNK, min(self.limit // 32, _LARGEST_CHUNK))
        return max(1, min(BATCH, room * count // max(size, 1)))


class Reservation:
    """One operator's part of the budget. It is given back when this object is dropped."""

    __slots__ = ("__weakref__", "budget", "size")

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.size = 0

    def grow(self, size: int) -> bool:
        """Note that more is held. False means that it is time to spill."""
        limit, shares = self.budget.limit, self.budget.shares
        if size:
            self.size += size
            # Python ignores a Ctrl-C that lands in a `__del__`. None can land in `dict.pop`.
            shares[ref(self, shares.pop)] = self.size
        self.budget.make_room(left := limit - sum(shares.values()))
        # An operator that comes late may keep a small share, or it would spill every batch.
        return left >= 0 or self.size <= limit // 16

    def release(self) -> None:
        self.budget.shares.pop(ref(self), None)
        self.size = 0


def spelled(key: Hashable) -> str:
    """The same text for equal hash keys, which `repr` does not give for a set or a number."""
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(spelled, key)))}}}"
    if isinstance(key, tuple):
        return f"({','.join(map(spelled, key))})"
    return number_text(key) if isinstance(key, Decimal) else repr(key)


class SpillFile:
    """Objects under hash keys. A key may have many, which are found in the order added."""

    def __init__(self) -> None:
        # Most processes never spill, and these two would add to every start.
        from hashlib import blake2b

        from partiql.engine.storage.spill import TemporaryDatabase

        self._hash = blake2b
        self._run = TemporaryDatabase(_SCHEMA, "the rows of a large statement").run

    def add(self, pairs: Iterable[tuple[Hashable, object]]) -> None:
        rows = ((self._digest(key), pickle.dumps(value, -1)) for key, value in pairs)
        self._run(lambda cursor: cursor.executemany("INSERT INTO t VALUES (?, ?)", rows).get)

    def remove_one(self, key: Hashable) -> bool:
        sql = "DELETE FROM t WHERE rowid = (SELECT rowid FROM t WHERE key = ?) RETURNING 1"
        return bool(self._run(lambda cursor: cursor.execute(sql, (self._digest(key),)).get))

    def find(self, key: Hashable) -> Iterator[Any]:
        """Each search has a cursor of its own, since a merge reads many keys' values at once."""
        sql = "SELECT value FROM t WHERE key = ? ORDER BY rowid"
        rows = self._run(lambda cursor: cursor.connection.execute(sql, (self._digest(key),)))
        return (pickle.loads(value) for (value,) in rows)

    def _digest(self, key: Hashable) -> bytes:
        return self._hash(spelled(key).encode(), digest_size=20).digest()


class Spool(Generic[T]):
    """A list that grows by batches, and can be read by batches, by index or by slice."""

    def __init__(self, budget: Budget, batches: Iterable[list[T]] = ()) -> None:
        self._reservation = Reservation(budget)
        self._file: SpillFile | None = None
        self._chunks: list[list[T] | None] = []
        """None stands for a chunk that is in the file, under its position in this list."""
        self._ends: list[int] = []
        self._recent: dict[int, list[T]] = {}
        for batch in batches:
            self.extend(batch)

    @property
    def is_spilled(self) -> bool:
        return self._file is not None

    def extend(self, batch: list[T]) -> None:
        if not batch:
            return
        # The many statements that hold only a few rows are spared the measuring.
        size = footprint(batch) if self._chunks or len(batch) > _FEW else 0
        if self._file is None and (not size or self._reservation.grow(size)):
            self._append(batch, len(batch))
            return
        self._file = self._file or SpillFile()
        step = self._reservation.budget.rows_per_chunk(len(batch), size)
        for start in range(0, len(batch), step):
            self._file.add([(len(self._chunks), chunk := batch[start : start + step])])
            self._append(None, len(chunk))

    def _append(self, chunk: list[T] | None, count: int) -> None:
        self._ends.append(len(self) + count)
        self._chunks.append(chunk)

    def batches(self) -> Iterator[list[T]]:
        return map(self._chunk, range(len(self._chunks)))

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.batches())

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            index += len(self) if index < 0 else 0
            number = bisect_right(self._ends, index)
            return self._chunk(number)[index - self._ends[number]]
        start, stop, _ = index.indices(len(self))
        found: list[T] = []
        while start < stop:
            number = bisect_right(self._ends, start)
            chunk, end = self._chunk(number), self._ends[number]
            first = end - len(chunk)
            found += chunk[start - first : stop - first]
            start = end
        return found

    def _chunk(self, number: int) -> list[T]:
        if (chunk := self._chunks[number]) is not None:
            return chunk
        if number not in self._recent:
            assert self._file
            if len(self._recent) >= 4:  # a window's frame reads at a few places at once
                del self._recent[next(iter(self._recent))]
            (self._recent[number],) = self._file.find(number)
        return self._recent[number]


class HashTable(Generic[T]):
    """Finds rows by key, in the order in which they were added."""

    def __init__(self, budget: Budget) -> None:
        self._reservation = Reservation(budget)
        self.in_memory: dict[Hashable, list[T]] = {}
        self._file: SpillFile | None = None
        self.find: Callable[[Hashable], Iterable[T] | None] = self.in_memory.get
        self.batch_size = BATCH
        """How many joined rows may be held at once. Large rows from the file make it smaller."""

    @property
    def is_spilled(self) -> bool:
        return self._file is not None

    def add(self, keys: Sequence[Hashable], rows: Sequence[T]) -> None:
        """A row whose key is None is left out."""
        size, held = footprint(rows) + 150 * len(rows), self.in_memory
        if self._file is None and not self._reservation.grow(size):
            self._file = SpillFile()
            self._file.add((key, row) for key, some in held.items() for row in some)
            held.clear()
            self._reservation.release()
            self.find = self._file.find
        if self._file:
            fitting = self._reservation.budget.rows_per_chunk(len(rows), size)
            self.batch_size = min(self.batch_size, 8 * fitting)
            self._file.add(pair for pair in zip(keys, rows, strict=True) if pair[0] is not None)
            return
        for key, row in zip(keys, rows, strict=True):
            if key in held:
                held[key].append(row)
            else:
                held[key] = [row]
        held.pop(None, None)


class Tally:
    """A set of hash keys that can also count them, as EXCEPT ALL must."""

    def __init__(self, budget: Budget) -> None:
        self._reservation = Reservation(budget)
        self.in_memory: dict[Hashable, int] = {}
        self._file: SpillFile | None = None

    @property
    def is_spilled(self) -> bool:
        return self._file is not None

    def add_new(self, keys: Sequence[Hashable]) -> list[bool]:
        """Add the keys that are not yet there, and say for each key whether it was new."""
        if self._file is None:
            held, before = self.in_memory, len(self.in_memory)
            firsts = [key not in held and held.setdefault(key, 1) == 1 for key in keys]
            self._grow(keys, len(held) - before)
            return firsts
        new = dict.fromkeys(key for key in dict.fromkeys(keys) if key not in self)
        self._file.add(new.items())
        return [new.pop(key, False) is None for key in keys]

    def add(self, keys: Sequence[Hashable]) -> None:
        """Count each key once more."""
        if self._file:
            self._file.add((key, None) for key in keys)
            return
        held, before = self.in_memory, len(self.in_memory)
        for key in keys:
            held[key] = held.get(key, 0) + 1
        self._grow(keys, len(held) - before)

    def _grow(self, keys: Sequence[Hashable], added: int) -> None:
        if added and not self._reservation.grow(footprint(keys, added) + 80 * added):
            self._file = SpillFile()
            self._file.add((key, None) for key, n in self.in_memory.items() for _ in range(n))
            self.in_memory.clear()
            self._reservation.release()

    def __contains__(self, key: object) -> bool:
        if self._file is None:
            return key in self.in_memory
        return next(self._file.find(key), False) is None

    def take(self, key: Hashable) -> bool:
        """Count a key down, and say whether any was left."""
        if self._file:
            return self._file.remove_one(key)
        if (left := self.in_memory.pop(key, 0)) > 1:
            self.in_memory[key] = left - 1
        return left > 0
