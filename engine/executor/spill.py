"""Containers that move to a private temporary file when a statement passes its memory budget.

The files have no name, so nobody else can open them, and they vanish with the process. That is
also why it is safe to keep pickles in them.
"""

from __future__ import annotations

import pickle
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any, Generic, TypeVar
from weakref import finalize, ref

from msgspec import msgpack

from partiql.engine.errors import StorageError

T = TypeVar("T")

DEFAULT_BUDGET = 256 * 1024 * 1024
BATCH = 1024

_CHUNK_BYTES = 2 * 1024 * 1024
"""How much memory one piece of a file takes when it is read back."""
VALUE_BYTES = 260
"""What Python spends on a value besides its content: a dict and a string."""
_ROW_BYTES = 300
_FEW = 16
_encode = msgpack.Encoder().encode


def footprint(rows: Sequence[Any]) -> int:
    """Roughly how much memory these rows or values take."""
    packed = _encode(rows)
    values = packed.count(b"\x81\xa1") + packed.count(b"\x81\xa4")
    return len(packed) + values * VALUE_BYTES + len(rows) * _ROW_BYTES


def rows_per_chunk(count: int, size: int) -> int:
    """How many rows to handle at once, given the footprint of `count` of them."""
    return max(1, min(BATCH, _CHUNK_BYTES * count // max(size, 1)))


class Budget:
    """The memory that all operators of one statement may hold together."""

    __slots__ = ("limit", "shares")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.shares: dict[ref[Reservation], int] = {}


class Reservation:
    """One operator's part of the budget. It is given back when this object is dropped."""

    __slots__ = ("__weakref__", "_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def grow(self, size: int) -> bool:
        """Note that more is held. False means that it is time to spill."""
        limit, shares = self._budget.limit, self._budget.shares
        if size:
            self.size += size
            # Python ignores a Ctrl-C that lands in a `__del__`. None can land in `dict.pop`.
            shares[ref(self, shares.pop)] = self.size
        # An operator that comes late may keep a small share, or it would spill every batch.
        return self.size <= limit // 16 or sum(shares.values()) <= limit

    def release(self) -> None:
        self._budget.shares.pop(ref(self), None)
        self.size = 0


class SpillFile:
    """Objects, each read back by the position that writing it gave."""

    _file: IO[bytes] | None = None

    def write(self, content: object) -> int:
        from tempfile import TemporaryFile

        try:
            if self._file is None:
                self._file = TemporaryFile(prefix="partiql-")  # noqa: SIM115
                # Closing the raw file drops the buffered bytes that a full disk refused.
                finalize(self, self._file.raw.close)
            position = self._file.seek(0, 2)
            pickle.dump(content, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise _cannot_spill(error) from None
        return position

    def read(self, position: int) -> Any:
        assert self._file
        self._file.seek(position)
        return pickle.load(self._file)


def _cannot_spill(error: Exception) -> StorageError:
    return StorageError(f"The statement needs a temporary file, which failed: {error}").at(
        None, "Set TMPDIR to a folder with more room."
    )


class Spool(Generic[T]):
    """A list that grows by batches, and can be read by batches, by index or by slice."""

    def __init__(self, budget: Budget, batches: Iterable[list[T]] = ()) -> None:
        self._reservation = Reservation(budget)
        self._file: SpillFile | None = None
        self._chunks: list[list[T] | int] = []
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
        if self._file is None and self._reservation.grow(size):
            self._append(batch, len(batch))
            return
        self._file = self._file or SpillFile()
        step = rows_per_chunk(len(batch), size)
        for start in range(0, len(batch), step):
            chunk = batch[start : start + step]
            self._append(self._file.write(chunk), len(chunk))

    def _append(self, chunk: list[T] | int, count: int) -> None:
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
        chunk = self._chunks[number]
        if not isinstance(chunk, int):
            return chunk
        if number not in self._recent:
            assert self._file
            if len(self._recent) >= 4:  # a window's frame reads at a few places at once
                del self._recent[next(iter(self._recent))]
            self._recent[number] = self._file.read(chunk)
        return self._recent[number]


class _SpillTable:
    """A table in a temporary SQLite database, keyed by a digest of a hashable."""

    def __init__(self, definition: str) -> None:
        from hashlib import blake2b

        import apsw

        self._hash = blake2b
        self._errors = (apsw.FullError, apsw.IOError, apsw.CantOpenError)
        self._connection = apsw.Connection("")
        self.run(f"PRAGMA journal_mode=OFF; PRAGMA cache_size=-16384; BEGIN; {definition}")

    def digest(self, key: Hashable) -> bytes:
        return self._hash(_spelled(key).encode(), digest_size=20).digest()

    def run(self, sql: str, *rows: tuple[Any, ...]) -> list[Any]:
        try:
            return list(self._connection.executemany(sql, rows or [()]))
        except self._errors as error:
            raise _cannot_spill(error) from None

    def select(self, sql: str, *parameters: Any) -> Iterator[Any]:
        return self._connection.execute(sql, parameters)


def _spelled(key: Hashable) -> str:
    """The same text for equal keys, which `repr` does not give for a frozenset."""
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(_spelled, key)))}}}"
    return f"({','.join(map(_spelled, key))})" if isinstance(key, tuple) else repr(key)


class _CountsOnFile:
    def __init__(self, counts: dict[Hashable, int]) -> None:
        self._table = _SpillTable("CREATE TABLE t (key BLOB PRIMARY KEY, n) WITHOUT ROWID")
        while counts:
            self.__setitem__(*counts.popitem())

    def get(self, key: Hashable, default: int) -> int:
        found = self._table.select("SELECT n FROM t WHERE key = ?", self._table.digest(key))
        count: int = next(found, (default,))[0]
        return count

    def __setitem__(self, key: Hashable, count: int) -> None:
        self._table.run("INSERT OR REPLACE INTO t VALUES (?, ?)", (self._table.digest(key), count))


class Tally:
    """Counts hashable keys."""

    def __init__(self, budget: Budget) -> None:
        self._reservation = Reservation(budget)
        self._counts: dict[Hashable, int] | _CountsOnFile = {}

    def add(self, keys: Sequence[Hashable]) -> list[bool]:
        """Count each key, and say of each whether this is its first time."""
        counts, firsts = self._counts, []
        for key in keys:
            count = counts.get(key, 0)
            counts[key] = count + 1
            firsts.append(not count)
        if isinstance(counts, dict) and (added := sum(firsts)):
            sample = keys[:: len(keys) // _FEW + 1]
            if not self._reservation.grow(added * (4 * len(repr(sample)) // len(sample) + 100)):
                self._counts = _CountsOnFile(counts)
                self._reservation.release()
        return firsts

    def __contains__(self, key: Hashable) -> bool:
        return self._counts.get(key, 0) > 0

    def holds(self, keys: Sequence[Hashable]) -> list[bool]:
        return [key in self for key in keys]

    def take(self, keys: Sequence[Hashable]) -> list[bool]:
        """Count each key down, and say of each whether any was left."""
        counts, taken = self._counts, []
        for key in keys:
            if count := counts.get(key, 0):
                counts[key] = count - 1
            taken.append(count > 0)
        return taken


class HashTable(Generic[T]):
    """Finds rows by key, in the order in which they were added."""

    def __init__(self, budget: Budget) -> None:
        self._reservation = Reservation(budget)
        self._rows: dict[Hashable, list[T]] = {}
        self._table: _SpillTable | None = None
        self.batch_size = BATCH
        """How many of its rows may be held at once."""

    def add(self, keys: Iterable[Hashable], rows: list[T]) -> None:
        """A row whose key is None is left out."""
        size = footprint(rows)
        if self._table is None and not self._reservation.grow(size):
            self._table = _SpillTable(
                "CREATE TABLE t (key BLOB, row BLOB); CREATE INDEX i ON t (key)"
            )
            while self._rows:
                key, held = self._rows.popitem()
                self._store((key, row) for row in held)
            self._reservation.release()
        pairs = zip(keys, rows, strict=True)
        if self._table:
            self.batch_size = min(self.batch_size, 8 * rows_per_chunk(len(rows), size))
            self._store(pairs)
            return
        for key, row in pairs:
            self._rows.setdefault(key, []).append(row)
        self._rows.pop(None, None)

    def _store(self, pairs: Iterable[tuple[Hashable, T]]) -> None:
        assert self._table
        if stored := [
            (self._table.digest(key), pickle.dumps(row)) for key, row in pairs if key is not None
        ]:
            self._table.run("INSERT INTO t VALUES (?, ?)", *stored)

    def find(self, key: Hashable) -> Iterable[T]:
        if self._table is None:
            return self._rows.get(key, ())
        found = self._table.select(
            "SELECT row FROM t WHERE key = ? ORDER BY rowid", self._table.digest(key)
        )
        return (pickle.loads(row) for (row,) in found)
