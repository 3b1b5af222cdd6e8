"""The store in memory: a copy-on-write tree for each space.

A committed state never changes. So a snapshot or a copy is a reference to it, a commit is one
assignment, and a rollback only forgets the draft. None of them can fail half way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from partiql.engine.errors import StorageError
from partiql.engine.storage.store import (
    CLOSED_STORE,
    Batch,
    Head,
    Store,
    WritableStore,
    batches,
    refuse_write,
)
from partiql.engine.storage.transactions import CLOSED, DEFAULT_TIMEOUT, Transactions
from partiql.engine.storage.tree import EMPTY, MAX_CHILDREN, Node, assign, build, count, find, scan


class Trees(Store):
    """One state of a store in memory. It takes writes only while it has an `edit` token."""

    def __init__(self, roots: dict[str, Node], edit: object = None) -> None:
        self.roots, self.edit = roots, edit

    def get(self, space: str, key: bytes) -> bytes | None:
        return find(self.roots.get(space, EMPTY), key)

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        return scan(self.roots.get(space, EMPTY), low, high, reverse, limit)

    def spaces(self) -> list[str]:
        return list(self.roots)

    def snapshot(self) -> Trees:
        return self

    def version(self, space: str) -> Hashable:
        return self.roots.get(space, EMPTY).edit

    def rough_count(self, space: str) -> int:
        return count(self.roots.get(space, EMPTY))

    def memory_used(self, space: str) -> int:
        return self.roots.get(space, EMPTY).size

    def put(self, space: str, key: bytes, value: Any) -> None:
        edit = self.edit or refuse_write()
        self.roots[space] = assign(self.roots.get(space, EMPTY), key, value, edit)

    def delete(self, space: str, key: bytes) -> None:
        self.put(space, key, None)


class WritableTrees(Store):
    """Trees that start as another's, and copy the nodes that they change.

    A space that starts empty gathers its entries in a dict until their order matters. Sorting them
    once is several times cheaper than inserting each, and loads and new indexes start that way.
    """

    def __init__(self, roots: dict[str, Node]) -> None:
        self._roots = roots.copy()
        self._unsorted: dict[str, dict[bytes, bytes]] = {}
        self._edit = object()

    def get(self, space: str, key: bytes) -> bytes | None:
        if self._unsorted and (unsorted := self._unsorted.get(space)):
            return unsorted.get(key)
        return find(self._roots.get(space, EMPTY), key)

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        return scan(self._root(space), low, high, reverse, limit)

    def spaces(self) -> list[str]:
        return list(self._unsorted | self._roots)

    def snapshot(self) -> Trees:
        return Trees(self.share().copy())

    def version(self, space: str) -> Hashable:
        return self.share().get(space, EMPTY).edit

    def batches(self, space: str) -> Iterable[tuple[list[bytes], list[bytes]]]:
        """A space's entries in order. A few, as of one write, are not made into a tree for it."""
        if (unsorted := self._unsorted.get(space)) and len(unsorted) <= MAX_CHILDREN:
            keys = sorted(unsorted)
            return [(keys, list(map(unsorted.__getitem__, keys)))]
        return batches(self, space)

    def share(self) -> dict[str, Node]:
        """The roots, which later writes here leave alone. The dict itself is not a copy."""
        if self._unsorted:
            for space in list(self._unsorted):
                self._root(space)
        self._edit = object()
        return self._roots

    def rough_count(self, space: str) -> int:
        return count(self._root(space))

    def memory_used(self, space: str) -> int:
        return self._root(space).size

    def put(self, space: str, key: bytes, value: Any) -> None:
        if root := self._roots.get(space):
            self._roots[space] = assign(root, key, value, self._edit)
        elif space in self._unsorted:
            self._unsorted[space][key] = value
        else:
            self._unsorted[space] = {key: value}

    def delete(self, space: str, key: bytes) -> None:
        self._roots[space] = assign(self._root(space), key, None, self._edit)

    def drop(self, space: str) -> None:
        self._roots.pop(space, None)
        self._unsorted.pop(space, None)

    def _root(self, space: str) -> Node:
        # The tree is in place before the dict goes, so another reader always finds one of them.
        if unsorted := self._unsorted.get(space):
            keys = sorted(unsorted)
            self._roots[space] = build([(keys, list(map(unsorted.__getitem__, keys)))])
            self._unsorted.pop(space, None)
        return self._roots.get(space, EMPTY)


class _Draft(WritableTrees):
    def __init__(self, head: Head, roots: dict[str, Node] | None = None) -> None:
        if type(committed := head.state) is not Trees:
            raise StorageError(CLOSED)
        self._head = head
        WritableTrees.__init__(self, committed.roots if roots is None else roots)

    def claim(self) -> bool:
        return True

    def branch(self) -> _Draft:
        return _Draft(self._head, self.share())

    def replace(self, roots: dict[str, Node]) -> None:
        WritableTrees.__init__(self, roots)

    def commit(self) -> None:
        state = Trees(self.share())
        if self._head.state is CLOSED_STORE:
            raise StorageError(CLOSED)
        self._head.state = state

    def discard(self) -> None:
        pass


class MemoryStore(WritableStore):
    def __init__(self, timeout: float = DEFAULT_TIMEOUT, source: Store | None = None) -> None:
        """An empty store, or a copy of `source` as the caller sees it."""
        head = Head(Trees(_roots_of(source) if source else {}))

        def write_alone(work: Callable[[Store], Any]) -> list[Any]:
            """One write needs no draft: it is made in the next state."""
            if type(before := head.state) is not Trees:
                raise StorageError(CLOSED)
            result = work(after := Trees(before.roots.copy(), object()))
            if head.state is not before:
                raise StorageError(CLOSED)
            after.edit, head.state = None, after
            return [result]

        transactions = Transactions(partial(_Draft, head), timeout=timeout, write_alone=write_alone)
        super().__init__(head, transactions)

    def replace(self, source: Store) -> None:
        """Take the contents of another store in place of all that is here, as one write."""
        roots = _roots_of(source)

        def swap() -> None:
            draft = self._current()
            assert isinstance(draft, _Draft)
            draft.replace(roots)

        self.transactions.atomically(swap)


def _roots_of(source: Store) -> dict[str, Node]:
    with source.snapshot() as state:
        if isinstance(state, Trees):
            return state.roots
        return {space: build(batches(state, space)) for space in state.spaces()}
