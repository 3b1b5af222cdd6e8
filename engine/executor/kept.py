"""Columns that a full scan has decoded, kept for the next question about the same data.

They are filed under the version of their table or file, so a write from anywhere ends their use.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from threading import Lock
from typing import Any

from msgspec import Struct

from partiql.engine.tables.backend import Stats
from partiql.engine.tables.chunks import Steps


class KeptSource(Struct):
    """It is never changed, so that a scan can go on with it while another thread adds columns."""

    version: Hashable
    columns: dict[Steps | None, list[Sequence[Any]]]
    """For each path, its values in each chunk. None is for the items' origins."""
    sizes: dict[Steps | None, int]
    costs: list[Stats]
    """What reading each chunk was charged. It is charged again for each use."""
    notes: list[str]


class KeptColumns:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._sources: dict[Hashable, KeptSource] = {}
        """The one that was used last is at the end."""
        self._lock = Lock()

    def find(self, name: Hashable, version: Hashable) -> KeptSource | None:
        with self._lock:
            kept = self._pop(name)
            if kept is None or kept.version != version:
                return None
            self._put(name, kept)
            return kept

    def keep(self, name: Hashable, kept: KeptSource) -> None:
        with self._lock:
            self._pop(name)
            self._put(name, kept)
        self.shrink(self.limit)

    def shrink(self, limit: int) -> None:
        """Drop the sources that were used longest ago, until the rest take no more than this."""
        while self.size > max(limit, 0):
            with self._lock:
                if self._sources:
                    self._pop(next(iter(self._sources)))

    def _put(self, name: Hashable, kept: KeptSource) -> None:
        self._sources[name] = kept
        self.size = sum(sum(source.sizes.values()) for source in self._sources.values())

    def _pop(self, name: Hashable) -> KeptSource | None:
        kept = self._sources.pop(name, None)
        self.size = sum(sum(source.sizes.values()) for source in self._sources.values())
        return kept
