"""Caps on what all clients hold together. Whoever holds most, or longest, makes room."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from partiql.server.connection import Connection, Limits


class Occupancy:
    """The open connections, and the bytes of requests and replies that each keeps in memory."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[Connection, int] = {}
        self.total = 0

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Connection]:
        """Connections may end meanwhile."""
        return iter(list(self._held))

    def add(self, connection: Connection) -> None:
        # Refusing the newcomer instead would let idle connections lock everyone else out.
        if len(self._held) >= self._limits.connections:
            min(self._held, key=lambda other: other.last_served).abort()
        self._held[connection] = 0

    def discard(self, connection: Connection) -> None:
        self.total -= self._held.pop(connection, 0)

    def hold(self, connection: Connection, size: int) -> None:
        """Note how many bytes a connection keeps now."""
        if (growth := size - self._held.get(connection, size)) == 0:
            return
        self._held[connection] = size
        self.total += growth
        while self.total > self._limits.buffered_size:
            max(self._held, key=self._held.__getitem__).free_memory()
