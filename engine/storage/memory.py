"""The store in memory: a copy-on-write tree for each space.

A committed tree never changes. So a snapshot or a copy is a reference to the roots, a commit is one
assignment, and a rollback only forgets the draft. None of them can fail half way.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

from partiql.engine.storage.store import EntryBatch, Store, WritableStore, entry_batches
from partiql.engine.storage.transactions import DEFAULT_TIMEOUT, Draft, Transactions
from partiql.engine.storage.tree import EMPTY, TreeNode, assign, build, count, entries_between, find

Roots = dict[str, TreeNode]


class Trees(Store):
    """A snapshot, or the committed state, whose `roots` each commit replaces."""

    def __init__(self, roots: Roots) -> None:
        self.roots = roots

    def get(self, space: str, key: bytes) -> bytes | None:
        return find(self.roots.get(space, EMPTY), key)

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        return entries_between(self._root(space), low, high, reverse, limit)

    def spaces(self) -> list[str]:
        return list(self.roots)

    def rough_count(self, space: str) -> int:
        return count(self._root(space))

    def memory_used(self, space: str) -> int:
        return self._root(space).size

    def snapshot(self) -> Trees:
        return Trees(self.roots)

    def version(self, space: str) -> Hashable:
        return self.snapshot()._root(space).edit

    def _root(self, space: str) -> TreeNode:
        return self.roots.get(space, EMPTY)


class MemoryDraft(Trees, Draft):
    """Trees that start as those of `committed`, or of `roots`, and copy the nodes that they change.

    A space that starts empty gathers its entries in a dict until their order matters. Sorting them
    once is several times cheaper than inserting each, and loads and new indexes start that way.
    """

    def __init__(self, committed: Trees, roots: Roots | None = None) -> None:
        self._committed = committed
        self.roots = (committed.roots if roots is None else roots).copy()
        self._unsorted: dict[str, dict[bytes, bytes]] = {}
        self._edit = object()

    def get(self, space: str, key: bytes) -> bytes | None:
        if self._unsorted and (unsorted := self._unsorted.get(space)):
            return unsorted.get(key)
        return find(self.roots.get(space, EMPTY), key)

    def batches(self, space: str) -> Iterable[tuple[list[bytes], list[bytes]]]:
        """A space's entries in order. Unlike `range`, this makes no tree of unsorted ones."""
        if unsorted := self._unsorted.get(space):
            keys = sorted(unsorted)
            return [(keys, list(map(unsorted.__getitem__, keys)))]
        return entry_batches(Trees(self.roots), space)

    def spaces(self) -> list[str]:
        return list(self._unsorted | self.roots)

    def snapshot(self) -> Trees:
        return Trees(self._freeze().copy())

    def put(self, space: str, key: bytes, value: Any) -> None:
        if root := self.roots.get(space):
            self.roots[space] = assign(root, key, value, self._edit)
        elif space in self._unsorted:
            self._unsorted[space][key] = value
        else:
            self._unsorted[space] = {key: value}

    def delete(self, space: str, key: bytes) -> None:
        self.roots[space] = assign(self._root(space), key, None, self._edit)

    def drop(self, space: str) -> None:
        self.roots.pop(space, None)
        self._unsorted.pop(space, None)

    def branch(self) -> MemoryDraft:
        return MemoryDraft(self._committed, self._freeze())

    def commit(self) -> None:
        self._committed.roots = self._freeze() if self._unsorted else self.roots

    def _freeze(self) -> Roots:
        """Make the trees fit to share: finish them, and have later writes copy their nodes."""
        if self._unsorted:
            for space in list(self._unsorted):
                self._root(space)
        self._edit = object()
        return self.roots

    def _root(self, space: str) -> TreeNode:
        # The tree is in place before the dict goes, so another reader always finds one of them.
        if space in self._unsorted:
            self.roots[space] = build(self.batches(space))
            self._unsorted.pop(space, None)
        return self.roots.get(space, EMPTY)


class MemoryStore(WritableStore):
    def __init__(self, timeout: float = DEFAULT_TIMEOUT, source: Store | None = None) -> None:
        """An empty store, or a copy of `source` as the caller sees it."""
        committed = Trees(_roots_of(source) if source else {})
        super().__init__(committed, Transactions(partial(MemoryDraft, committed), timeout=timeout))

    def replace(self, source: Store) -> None:
        """Take the contents of another store in place of all that is here, as one write."""
        roots = _roots_of(source)

        def swap(draft: MemoryDraft) -> None:
            draft.roots = roots.copy()

        self.transactions.autocommit(swap)


def _roots_of(source: Store) -> Roots:
    with source.snapshot() as state:
        if isinstance(state, Trees):
            return state.roots
        return {space: build(entry_batches(state, space)) for space in state.spaces()}
