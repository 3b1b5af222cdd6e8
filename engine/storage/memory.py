"""The store in memory: a copy-on-write tree for each space.

A committed state never changes. So a snapshot or a copy is a reference to it, a commit is one
assignment, and a rollback only forgets the draft. None of them can fail half way.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from partiql.engine.errors import StorageError
from partiql.engine.storage.store import CLOSED_STORE, Batch, Head, Store, WritableStore, batches
from partiql.engine.storage.transactions import CLOSED, DEFAULT_TIMEOUT, Transactions
from partiql.engine.storage.tree import EMPTY, Node, assign, build, find, scan


class Trees(Store):
    """One state of a store in memory."""

    def __init__(self, roots: dict[str, Node]) -> None:
        self.roots = roots

    def get(self, space: str, key: bytes) -> bytes | None:
        return find(self.roots.get(space, EMPTY), key)

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        return scan(self.roots.get(space, EMPTY), low, high, reverse, limit)

    def spaces(self) -> list[str]:
        return list(self.roots)

    def snapshot(self) -> Trees:
        return self

    def memory_used(self, space: str) -> int:
        return self.roots.get(space, EMPTY).size


class WritableTrees(Trees):
    """Trees that start as another's, and copy the nodes that they change."""

    def __init__(self, roots: dict[str, Node]) -> None:
        self.roots = roots.copy()
        self._edit = object()

    def snapshot(self) -> Trees:
        self._edit = object()  # From now on, the nodes that the snapshot shares are copied too.
        return Trees(self.roots.copy())

    def put(self, space: str, key: bytes, value: Any) -> None:
        self.roots[space] = assign(self.roots.get(space, EMPTY), key, value, self._edit)

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, None)

    def drop(self, space: str) -> None:
        self.roots.pop(space, None)


class _Draft(WritableTrees):
    def __init__(self, head: Head, base: Any = None) -> None:
        if (base := base or head.state) is CLOSED_STORE:
            raise StorageError(CLOSED)
        self.roots = base.roots.copy()
        self._edit = object()
        self._head = head

    def branch(self) -> _Draft:
        self._edit = object()
        return _Draft(self._head, self)

    def commit(self) -> None:
        committed = Trees(self.roots)
        if self._head.state is CLOSED_STORE:
            raise StorageError(CLOSED)
        self._head.state = committed

    def discard(self) -> None:
        pass


class MemoryStore(WritableStore):
    def __init__(self, timeout: float = DEFAULT_TIMEOUT, source: Store | None = None) -> None:
        """An empty store, or a copy of `source` as the caller sees it."""
        head = Head(Trees(_roots_of(source) if source else {}))
        super().__init__(head, Transactions(partial(_Draft, head), timeout=timeout))

    def replace(self, source: Store) -> None:
        """Take the contents of another store in place of all that is here, as one write."""
        roots = _roots_of(source)

        def swap() -> None:
            draft = self._current()
            assert isinstance(draft, _Draft)
            draft.roots = roots.copy()

        self.transactions.atomically(swap)


def _roots_of(source: Store) -> dict[str, Node]:
    with source.snapshot() as state:
        if isinstance(state, Trees):
            return state.roots
        return {space: build(batches(state, space)) for space in state.spaces()}
