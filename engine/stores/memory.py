"""The store in memory: a dict and a sorted list of keys for each space, and an undo log."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from threading import RLock, get_ident

from sortedcontainers import SortedDict, SortedList

from partiql.engine.errors import BusyError, StorageError
from partiql.engine.stores.store import DEFAULT_TIMEOUT, Batch

_HALF_OPEN = (True, False)


class _Space:
    __slots__ = ("before", "keys", "values")

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self.keys: SortedList[bytes] = SortedList()
        # The committed values of what an open transaction changed, once another thread asks.
        self.before: SortedDict[bytes, bytes | None] | None = None

    def set(self, key: bytes, value: bytes | None) -> None:
        try:
            if value is not None:
                if key not in self.values:
                    self.keys.add(key)
                self.values[key] = value
            elif self.values.pop(key, None) is not None:
                self.keys.remove(key)
        except BaseException:
            self.keys = SortedList(self.values)  # Ctrl-C can land inside the list's upkeep
            raise


class _Closed(dict[str, _Space]):
    def get(self, *_: object) -> None:  # type: ignore[override]
        raise StorageError("The database is closed")


class MemoryStore:
    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.snapshot = RLock()
        self._timeout = timeout
        self._spaces: dict[str, _Space] = {}
        self._turn = RLock()
        self._writer: int | None = None
        self._undo: list[tuple[_Space, bytes, bytes | None]] = []
        # For each open level: the length of the undo log and the spaces when it began.
        self._levels: list[tuple[int, dict[str, _Space]]] = []
        self._undo_shown = 0
        self._shown: list[_Space] = []

    def get(self, space: str, key: bytes) -> bytes | None:
        if self._writer is not None and self._writer != get_ident():
            with self.snapshot:
                found = self._visible(space)
                if found and found.before and key in found.before:
                    return found.before[key]
                return found.values.get(key) if found else None
        found = self._spaces.get(space)
        return found.values.get(key) if found else None

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        with self.snapshot:
            found = self._visible(space)
            if found is None:
                return [], [], False
            ordered: Iterator[bytes] = found.keys.irange(low, high, _HALF_OPEN, reverse)
            before = found.before
            if before and self._writer != get_ident():
                ordered = merge(
                    (key for key in ordered if key not in before),
                    (
                        key
                        for key in before.irange(low, high, _HALF_OPEN, reverse)
                        if before[key] is not None
                    ),
                    reverse=reverse,
                )
                keys = list(islice(ordered, limit))
                values = [self.get(space, key) or b"" for key in keys]
            else:
                keys = list(islice(ordered, limit))
                values = list(map(found.values.__getitem__, keys))
            return keys, values, next(ordered, None) is not None

    def put(self, space: str, key: bytes, value: bytes | None) -> None:
        with self.snapshot:
            found = self._spaces.get(space)
            if found is None:
                found = _Space()
                self._spaces = {**self._spaces, space: found}
            self._undo.append((found, key, found.values.get(key)))
            found.set(key, value)

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, None)

    def drop(self, space: str) -> None:
        self._spaces = {name: found for name, found in self._spaces.items() if name != space}

    def spaces(self) -> list[str]:
        with self.snapshot:
            return list(self._levels[0][1] if self._is_outsider() else self._spaces)

    def depth(self) -> int:
        return len(self._levels) if self._writer == get_ident() else 0

    def begin(self) -> None:
        thread = get_ident()
        if self._writer != thread and not self._turn.acquire(timeout=self._timeout):
            raise BusyError(f"Another thread's transaction is still open after {self._timeout:g} s")
        with self.snapshot:
            self._writer = thread
            self._levels.append((len(self._undo), self._spaces))

    def commit(self) -> None:
        with self.snapshot:
            if len(self._levels) > 1:
                self._levels.pop()
            else:
                self._end()

    def rollback(self, depth: int) -> None:
        if self.depth() <= depth:
            return
        with self.snapshot:
            length, spaces = self._levels[depth]
            while len(self._undo) > length:
                space, key, value = self._undo[-1]
                space.set(key, value)
                self._undo.pop()
            self._undo_shown = min(self._undo_shown, length)
            if not isinstance(self._spaces, _Closed):
                self._spaces = spaces
            if depth:
                del self._levels[depth:]
            else:
                self._end()

    def close(self) -> None:
        self.rollback(0)
        self._spaces = _Closed()

    def _end(self) -> None:
        self._levels, self._undo, self._writer = [], [], None
        self._turn.release()
        self._undo_shown = 0
        while self._shown:
            self._shown.pop().before = None

    def _is_outsider(self) -> bool:
        return self._writer is not None and self._writer != get_ident()

    def _visible(self, name: str) -> _Space | None:
        """The space as this thread may see it, with `before` up to date if it needs that."""
        if not self._is_outsider():
            return self._spaces.get(name)
        for space, key, value in self._undo[self._undo_shown :]:
            if space.before is None:
                space.before = SortedDict()
                self._shown.append(space)
            space.before.setdefault(key, value)
        self._undo_shown = len(self._undo)
        return self._levels[0][1].get(name)
