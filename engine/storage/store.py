"""What the engine asks of a store, and what the stores in memory and on file have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn, Self

from partiql.engine.errors import ReadOnlyError, StorageError
from partiql.engine.storage.keys import just_after
from partiql.engine.storage.transactions import CLOSED, NO_TRANSACTION, Transactions

EntryBatch = tuple[list[bytes], list[bytes], bool]
"""Keys, their values, and whether the range holds more."""

BATCH_ENTRIES = 1024
FORMAT_SPACE = "format"


def _refuse_transaction() -> NoReturn:
    raise ReadOnlyError("A snapshot is read-only")


class Store(ABC):
    """Named spaces of byte keys in order. A space that was never written to is empty.

    This base class is read-only, as a snapshot is.
    """

    transactions: Transactions[Any] = Transactions(_refuse_transaction, exclusive=False)
    is_read_only = True

    @abstractmethod
    def get(self, space: str, key: bytes) -> bytes | None: ...

    @abstractmethod
    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        """Up to `limit` entries with `low <= key < high`; fewer if they are large, but never
        none while one is left."""

    def values(self, space: str) -> Iterator[list[bytes]]:
        """All of a space's values in batches, in key order. A file is quicker without keys."""
        return (values for _, values in entry_batches(self, space))

    @abstractmethod
    def spaces(self) -> list[str]:
        """The names of at least those spaces that hold something."""

    @abstractmethod
    def rough_count(self, space: str) -> int:
        """About how many entries a space has, found quickly. A huge one may be understated."""

    def memory_used(self, space: str) -> int:
        """About how many bytes of memory a space takes for as long as it exists."""
        return 0

    def snapshot(self) -> Store:
        """What the caller sees now, as a store that never changes and that any thread may read.

        It holds up no writer. Close it or drop it to release it.
        """
        return self

    def version(self, space: str) -> Hashable | None:
        """A small token for a space's contents, or None if that is unknown.

        Two equal tokens for one space mean equal contents. Ask the snapshot or transaction that
        is being read. In a file, a commit to any space changes the tokens of all.
        """
        return None

    def pin(self) -> bool:
        """Prepare a snapshot to stay open while the application runs its own code. See `locks`.

        False asks the caller to close it soon, since too many others hold file descriptors.
        """
        return True

    def put(self, space: str, key: bytes, value: bytes) -> None:
        """Like `delete` and `drop`, this needs a transaction. If it raises, roll that back."""
        raise ReadOnlyError(NO_TRANSACTION)

    def delete(self, space: str, key: bytes) -> None:
        raise ReadOnlyError(NO_TRANSACTION)

    def drop(self, space: str) -> None:
        raise ReadOnlyError(NO_TRANSACTION)

    def close(self) -> None:  # noqa: B027
        """Discard what is not committed, and release the store."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WritableStore(Store):
    """Passes each call to the draft of the caller's transaction, or else to the committed state."""

    is_read_only = False

    def __init__(self, committed: Store, transactions: Transactions[Any]) -> None:
        self.transactions: Transactions[Any] = transactions
        self._committed = committed
        self._draft = transactions.current

    def get(self, space: str, key: bytes) -> bytes | None:
        return (self._draft() or self._committed).get(space, key)

    def range(
        self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int
    ) -> EntryBatch:
        return (self._draft() or self._committed).range(space, low, high, reverse, limit)

    def values(self, space: str) -> Iterator[list[bytes]]:
        return (self._draft() or self._committed).values(space)

    def spaces(self) -> list[str]:
        return (self._draft() or self._committed).spaces()

    def rough_count(self, space: str) -> int:
        return (self._draft() or self._committed).rough_count(space)

    def memory_used(self, space: str) -> int:
        return (self._draft() or self._committed).memory_used(space)

    def snapshot(self) -> Store:
        return (self._draft() or self._committed).snapshot()

    def version(self, space: str) -> Hashable | None:
        # Outside a transaction, another writer could commit between this call and the next read.
        return draft.version(space) if (draft := self._draft()) else None

    def put(self, space: str, key: bytes, value: bytes) -> None:
        (self._draft() or self._committed).put(space, key, value)

    def delete(self, space: str, key: bytes) -> None:
        (self._draft() or self._committed).delete(space, key)

    def drop(self, space: str) -> None:
        (self._draft() or self._committed).drop(space)

    def close(self) -> None:
        committed, self._committed = self._committed, _ClosedStore()
        with committed:
            self.transactions.close()


class _ClosedStore(Store):
    def _refuse(self, *_: object) -> NoReturn:
        raise StorageError(CLOSED)

    get = range = spaces = rough_count = snapshot = put = delete = drop = _refuse  # type: ignore[assignment]


def format_version(store: Store) -> int:
    """The oldest file format that can hold the store's contents."""
    return int.from_bytes(store.get(FORMAT_SPACE, b"version") or b"\1")


def require_format(store: Store, version: int) -> None:
    """Note that releases which read only older formats must not open this store's file."""
    if format_version(store) < version:
        store.put(FORMAT_SPACE, b"version", version.to_bytes())


def entry_batches(
    store: Store, space: str, low: bytes = b"", high: bytes | None = None
) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """The keys and values of a range, in order. The store may be written to meanwhile."""
    more = True
    while more:
        keys, values, more = store.range(space, low, high, False, BATCH_ENTRIES)
        if not keys:
            return
        yield keys, values
        low = just_after(keys[-1])


def entries(
    store: Store, space: str, low: bytes = b"", high: bytes | None = None
) -> Iterator[tuple[bytes, bytes]]:
    for keys, values in entry_batches(store, space, low, high):
        yield from zip(keys, values, strict=True)


def last_key(store: Store, space: str) -> bytes | None:
    keys, _, _ = store.range(space, b"", None, True, 1)
    return keys[0] if keys else None
