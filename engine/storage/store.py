"""What the engine asks of a store, and what the two stores have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn, Protocol, Self

from partiql.engine.errors import ReadOnlyError, StorageError
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.transactions import CLOSED, NO_TRANSACTION, Draft, Transactions
from partiql.engine.storage.tree import Batch

__all__ = ["CLOSED_STORE", "Batch", "Store", "StoreDraft", "WritableStore", "batches", "entries"]

BATCH = 1024
FORMAT_SPACE = "format"


def refuse_write() -> NoReturn:
    raise ReadOnlyError("A snapshot is read-only")


class Store(ABC):
    """Named spaces of byte keys in order. A space that was never written to is empty.

    This base class is read-only, as a snapshot is.
    """

    transactions: Transactions[Any] = Transactions(refuse_write, exclusive=False)

    @abstractmethod
    def get(self, space: str, key: bytes) -> bytes | None: ...

    @abstractmethod
    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        """Up to `limit` entries with `low <= key < high`; fewer if they are large, but never
        none while one is left."""

    @abstractmethod
    def spaces(self) -> list[str]:
        """The names of at least those spaces that hold something."""

    @abstractmethod
    def snapshot(self) -> Store:
        """What the caller sees now, as a store that never changes and that any thread may read.

        It holds up nobody. Close it or drop it to release it.
        """

    def values(self, space: str) -> Iterator[list[bytes]]:
        """All of a space's values in batches, in key order. A file is quicker without keys."""
        return (values for _, values in batches(self, space))

    def version(self, space: str) -> Hashable | None:
        """A small token for a space's contents, or None if that is unknown.

        Two equal tokens for one space mean equal contents. Ask the snapshot or transaction that
        is being read. In a file, a commit to any space changes the tokens of all.
        """
        return None

    def pin(self) -> bool:
        """Prepare a snapshot to last while the application runs. See `locks`.

        False asks the caller to finish with it soon, since too many others hold descriptors.
        """
        return True

    def rough_count(self, space: str) -> int:
        """About how many entries a space has, found quickly. A huge one may be understated."""
        return sum(len(keys) for keys, _ in batches(self, space))

    def memory_used(self, space: str) -> int:
        """About how many bytes of memory a space takes for as long as it exists."""
        return 0

    def put(self, space: str, key: bytes, value: bytes) -> None:
        """Like `delete` and `drop`, this needs a transaction, which must be rolled back if it
        raises."""
        refuse_write()

    def delete(self, space: str, key: bytes) -> None:
        refuse_write()

    def drop(self, space: str) -> None:
        refuse_write()

    def close(self) -> None:  # noqa: B027
        """Discard what is not committed, and release the store."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class StoreDraft(Draft, Protocol):
    """A store as one transaction sees it."""

    def get(self, space: str, key: bytes) -> bytes | None: ...
    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> Batch: ...
    def spaces(self) -> list[str]: ...
    def snapshot(self) -> Store: ...
    def values(self, space: str) -> Iterator[list[bytes]]: ...
    def version(self, space: str) -> Hashable | None: ...
    def rough_count(self, space: str) -> int: ...
    def memory_used(self, space: str) -> int: ...
    def put(self, space: str, key: bytes, value: bytes) -> None: ...
    def delete(self, space: str, key: bytes) -> None: ...
    def drop(self, space: str) -> None: ...


class Head:
    """Where the committed state is read. A commit in memory replaces `state`."""

    def __init__(self, state: Store) -> None:
        self.state = state


class WritableStore(Store):
    """A transaction's owner reads its draft. Everyone else reads committed state, at once."""

    transactions: Transactions[StoreDraft]

    def __init__(self, head: Head, transactions: Transactions[Any]) -> None:
        self._head = head
        self.transactions = transactions
        self._current = transactions.current

    def get(self, space: str, key: bytes) -> bytes | None:
        return (self._current() or self._head.state).get(space, key)

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        return (self._current() or self._head.state).range(space, low, high, reverse, limit)

    def values(self, space: str) -> Iterator[list[bytes]]:
        return (self._current() or self._head.state).values(space)

    def spaces(self) -> list[str]:
        return (self._current() or self._head.state).spaces()

    def snapshot(self) -> Store:
        return (self._current() or self._head.state).snapshot()

    def version(self, space: str) -> Hashable | None:
        # Outside a transaction, another writer could commit between this call and the next read.
        return draft.version(space) if (draft := self._current()) else None

    def rough_count(self, space: str) -> int:
        return (self._current() or self._head.state).rough_count(space)

    def memory_used(self, space: str) -> int:
        return (self._current() or self._head.state).memory_used(space)

    def put(self, space: str, key: bytes, value: bytes) -> None:
        (self._current() or self._no_draft()).put(space, key, value)

    def delete(self, space: str, key: bytes) -> None:
        (self._current() or self._no_draft()).delete(space, key)

    def drop(self, space: str) -> None:
        (self._current() or self._no_draft()).drop(space)

    def close(self) -> None:
        state, self._head.state = self._head.state, CLOSED_STORE
        try:
            self.transactions.close()
        finally:
            state.close()

    def _no_draft(self) -> NoReturn:
        raise StorageError(CLOSED if self._head.state is CLOSED_STORE else NO_TRANSACTION)


class _ClosedStore(Store):
    def _refuse(self, *_: object) -> NoReturn:
        raise StorageError(CLOSED)

    get = range = spaces = snapshot = _refuse  # type: ignore[assignment]


CLOSED_STORE: Store = _ClosedStore()


def format_version(store: Store) -> int:
    """The oldest file format that can hold the store's contents."""
    return int.from_bytes(store.get(FORMAT_SPACE, b"version") or b"\1")


def require_format(store: Store, version: int) -> None:
    """Note that releases which read only older formats must not open this store's file."""
    if format_version(store) < version:
        store.put(FORMAT_SPACE, b"version", version.to_bytes())


def batches(
    store: Store, space: str, low: bytes = b"", high: bytes | None = None
) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """The keys and values of a range, in order. The store may be written to meanwhile."""
    more = True
    while more:
        keys, values, more = store.range(space, low, high, False, BATCH)
        if not keys:
            return
        yield keys, values
        low = just_after(keys[-1])


def entries(
    store: Store, space: str, low: bytes = b"", high: bytes | None = None
) -> Iterator[tuple[bytes, bytes]]:
    for keys, values in batches(store, space, low, high):
        yield from zip(keys, values, strict=True)
