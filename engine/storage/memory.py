"""The store in memory: a dict and a sorted list of keys for each space, and an undo log.

A transaction begins and ends by one assignment, so Ctrl-C never finds it half open.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from threading import RLock, local
from time import monotonic
from typing import TypeAlias
from weakref import ref

from msgspec import Struct
from sortedcontainers import SortedDict, SortedList

from partiql.engine.errors import BusyError, StorageError
from partiql.engine.storage.store import CLOSED, DEFAULT_TIMEOUT, NO_TRANSACTION, Batch
from partiql.engine.storage.turns import Turns

_HALF_OPEN = (True, False)
_MOST_UNSORTED = 256
_Before: TypeAlias = "SortedDict[bytes, bytes | None]"


class _Life:
    """Ends with its thread. A thread's id would not do: a later thread may be given the same."""


class _ThisThread(local):
    def __init__(self) -> None:
        self._life = _Life()
        self.ref = ref(self._life)


_thread = _ThisThread()


class _Space:
    __slots__ = ("_sorted", "_unsorted", "values")

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self._sorted: SortedList[bytes] = SortedList()
        # New keys join the list many at a time, while the processor has it in its cache.
        self._unsorted: list[bytes] = []

    def keys(self) -> SortedList[bytes]:
        if self._unsorted:
            try:
                self._sorted.update(self._unsorted)
                self._unsorted = []
            except BaseException:
                self._rebuild()
                raise
        return self._sorted

    def set(self, key: bytes, value: bytes | None) -> None:
        try:
            if value is not None:
                if key not in self.values:
                    self._unsorted.append(key)
                self.values[key] = value
                if len(self._unsorted) >= _MOST_UNSORTED:
                    self.keys()
            elif self.values.pop(key, None) is not None:
                self.keys().remove(key)
        except BaseException:
            self._rebuild()
            raise

    def _rebuild(self) -> None:
        """Ctrl-C can land inside the list's upkeep."""
        self._sorted, self._unsorted = SortedList(self.values), []


class _Transaction(Struct):
    thread: ref[_Life]
    levels: list[tuple[int, dict[str, _Space]]]
    """For each open level: the length of the undo log and the spaces when it began."""
    undo: list[tuple[_Space, bytes, bytes | None]] = []
    _before: dict[_Space, _Before] = {}
    _shown: int = 0

    def committed(self, name: str) -> tuple[_Space | None, _Before | None]:
        """The space for other threads, and the committed values of its changed keys."""
        for space, key, value in self.undo[self._shown :]:
            if space not in self._before:
                self._before[space] = SortedDict()
            try:
                self._before[space].setdefault(key, value)
            except BaseException:
                self._before, self._shown = {}, 0  # Ctrl-C, as in `_Space.set`
                raise
        self._shown = len(self.undo)
        found = self.levels[0][1].get(name)
        return found, self._before.get(found) if found else None

    def undo_to(self, length: int) -> None:
        self._shown = min(self._shown, length)
        while len(self.undo) > length:
            space, key, value = self.undo[-1]
            space.set(key, value)
            self.undo.pop()


class MemoryStore:
    def __init__(self, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.snapshot = RLock()
        self._turns = Turns(timeout)
        self._spaces: dict[str, _Space] = {}
        self._open: _Transaction | None = None
        self._begun = 0
        self._closed = False

    def get(self, space: str, key: bytes) -> bytes | None:
        begun, transaction = self._begun, self._open
        if (transaction is None or transaction.thread is _thread.ref) and (
            found := self._spaces.get(space)
        ):
            value = found.values.get(key)
            if self._begun == begun:  # No writer has slipped in, so the lock is not needed.
                return value
        with self.snapshot:
            found, before = self._visible(space)
            if before and key in before:
                return before[key]
            return found.values.get(key) if found else None

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        with self.snapshot:
            found, before = self._visible(space)
            if found is None:
                return [], [], False
            ordered: Iterator[bytes] = found.keys().irange(low, high, _HALF_OPEN, reverse)
            if before:
                changed = before.irange(low, high, _HALF_OPEN, reverse)
                ordered = merge(
                    (key for key in ordered if key not in before),
                    (key for key in changed if before[key] is not None),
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
            undo = self._own_transaction().undo
            found = self._spaces.get(space)
            if found is None:
                found = _Space()
                self._spaces = {**self._spaces, space: found}
            undo.append((found, key, found.values.get(key)))
            found.set(key, value)

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, None)

    def drop(self, space: str) -> None:
        with self.snapshot:
            self._own_transaction()
            self._spaces = {name: found for name, found in self._spaces.items() if name != space}

    def spaces(self) -> list[str]:
        with self.snapshot:
            other = self._others_transaction()
            return list(other.levels[0][1] if other else self._spaces)

    def depth(self) -> int:
        transaction = self._open
        return len(transaction.levels) if transaction and transaction.thread is _thread.ref else 0

    def begin(self) -> None:
        turns = self._turns
        if turns.wanted and not self.depth():
            turns.give_way()
        if self._try_to_begin():
            return
        since = monotonic()
        while not self._try_to_begin():
            if not turns.wait(since):
                raise BusyError(f"Another thread's transaction is open after {turns.timeout:g} s")

    def commit(self) -> None:
        with self.snapshot:
            levels = self._own_transaction().levels
            if len(levels) > 1:
                levels.pop()
            else:
                self._open = None

    def rollback(self, depth: int) -> None:
        with self.snapshot:
            if self._open and self.depth() > depth:
                self._undo(self._open, depth)

    def close(self) -> None:
        # Another thread keeps its depth, so that its commit fails and does not pass as empty.
        with self.snapshot:
            self._closed, self._spaces = True, {}
            self.rollback(0)

    def _try_to_begin(self) -> bool:
        with self.snapshot:
            if other := self._others_transaction():
                if other.thread():
                    return False
                self._undo(other, 0)  # Its thread ended without committing.
            if self._open:
                self._open.levels.append((len(self._open.undo), self._spaces))
            else:
                self._open = _Transaction(_thread.ref, [(0, self._spaces)])
                self._begun += 1
            return True

    def _undo(self, transaction: _Transaction, depth: int) -> None:
        if not self._closed:
            length, spaces = transaction.levels[depth]
            try:
                transaction.undo_to(length)
            except BaseException:
                self._undo(transaction, depth)  # Half a rollback could be committed later.
                raise
            self._spaces = spaces
        if depth:
            del transaction.levels[depth:]
        else:
            self._open = None

    def _visible(self, space: str) -> tuple[_Space | None, _Before | None]:
        other = self._others_transaction()
        return other.committed(space) if other else (self._spaces.get(space), None)

    def _own_transaction(self) -> _Transaction:
        if self._closed:
            raise StorageError(CLOSED)
        if self._open is None or self._open.thread is not _thread.ref:
            raise StorageError(NO_TRANSACTION)
        return self._open

    def _others_transaction(self) -> _Transaction | None:
        if self._closed:
            raise StorageError(CLOSED)
        return self._open if self._open and self._open.thread is not _thread.ref else None
