"""Columns that a full scan has decoded, kept for the next question about the same data.

They are filed under the version of their table or file, so a write from anywhere ends their use.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from threading import Lock
from typing import Any

from msgspec import Struct

from partiql.engine.executor.spill import BATCH, footprint
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.chunks import Chunk, Steps


class KeptColumn(Struct):
    values: Any = []
    """A list during the scan. Then it becomes a tuple, which the garbage collector stops
    visiting."""
    types: set[type] = set()
    size: int = 0

    def add(self, chunk: Chunk, path: Steps) -> None:
        self.values += chunk.decoded[path]
        self.types |= chunk.types[path]
        self.size += footprint(chunk.decoded[path])


class KeptSource(Struct):
    """The kept columns of one version of a source.

    Adding a column makes a new object, so a scan in another thread can go on with the old one.
    """

    version: Hashable
    columns: dict[Steps, KeptColumn] = {}
    cost: Stats | None = None
    """The capacity of a full scan, which each later query is charged too. None before the first."""
    notes: list[str] = []
    """Warnings from reading a file, such as for a skipped line. Each later query repeats them."""

    @property
    def size(self) -> int:
        return sum(column.size for column in self.columns.values())

    def has(self, paths: Sequence[Steps]) -> bool:
        return self.cost is not None and all(path in self.columns for path in paths)

    def chunks(self, paths: Sequence[Steps], stats: Stats, done: Stats) -> Iterator[Chunk]:
        """The rest of a scan that has been charged for `done`, without reading anything.

        Each chunk is charged its share, so a query with a LIMIT does not pay for the whole table.
        """
        assert self.cost
        count, units, charged = self.cost.items_read, self.cost.read_units, done.read_units
        for start in range(done.items_read, max(count, 1), BATCH):
            stop = min(start + BATCH, count)
            due = max(charged, units if stop == count else units * stop // count)
            stats.add_reads(Stats(items_read=stop - start, read_units=due - charged))
            charged = due
            yield self.fill(Chunk((), range(start + 1, stop + 1)), paths)

    def fill(self, chunk: Chunk, paths: Sequence[Steps]) -> Chunk:
        """Give a chunk of a full scan, whose origins count from 1, its part of the kept columns."""
        numbers: Any = chunk.origins
        for path in paths:
            column = self.columns.get(path)
            if column and numbers.stop - 1 <= len(column.values):  # A file may be growing.
                chunk.decoded[path] = column.values[numbers.start - 1 : numbers.stop - 1]
                chunk.types[path] = column.types
        return chunk


class KeptColumns:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._sources: dict[Hashable, KeptSource] = {}
        """In order of use, with the most recently used source last."""
        self._lock = Lock()

    def find(self, name: Hashable, version: Hashable) -> KeptSource:
        """What is kept of this version of a source, which may be nothing."""
        kept = self._sources.get(name)
        kept = kept if kept and kept.version == version else None
        self._put(name, kept)
        return kept or KeptSource(version)

    def keep(self, name: Hashable, kept: KeptSource) -> None:
        self._put(name, kept)
        self.shrink(self.limit)

    def shrink(self, limit: int) -> None:
        """Drop the sources that were used longest ago, until the rest take no more than this."""
        while self.size > max(limit, 0):
            self._put(next(iter(list(self._sources)), None), None)

    def _put(self, name: Hashable, kept: KeptSource | None) -> None:
        with self._lock:
            self._sources.pop(name, None)
            if kept:
                self._sources[name] = kept
            self.size = sum(source.size for source in self._sources.values())
