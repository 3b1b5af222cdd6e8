"""What the engine asks of a store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from partiql.engine.storage.keys import just_after

Batch = tuple[list[bytes], list[bytes], bool]
"""Keys, their values, and whether the range holds more."""

DEFAULT_TIMEOUT = 30.0
CLOSED = "The database is closed"
NO_TRANSACTION = "No transaction is open"


class Store(Protocol):
    """Named spaces of byte keys in order. A space that was never written to is empty.

    A transaction belongs to the thread that began it. That thread reads its own writes; every
    other reads committed state, without waiting. One thread writes at a time, and a thread that
    ends loses what it has not committed.

    After a failure or Ctrl-C in any method, `rollback` to the earlier depth restores order.
    """

    @property
    def snapshot(self) -> AbstractContextManager[object]:
        """Reads inside it see one state. It nests, also in a transaction, but holds no `begin`.

        Enter it with a `with` statement only.
        """

    def get(self, space: str, key: bytes) -> bytes | None: ...

    def range(self, space: str, low: bytes, high: bytes | None, reverse: bool, limit: int) -> Batch:
        """Up to `limit` entries with `low <= key < high`; fewer if they are large, but never
        none while one is left."""

    def put(self, space: str, key: bytes, value: bytes) -> None:
        """Like `delete` and `drop`, this needs a transaction."""

    def delete(self, space: str, key: bytes) -> None: ...

    def drop(self, space: str) -> None: ...

    def spaces(self) -> list[str]:
        """The names of at least those spaces that hold something."""

    def depth(self) -> int:
        """How many levels of transaction this thread has open."""

    def begin(self) -> None:
        """Open a transaction, or a savepoint inside one. Raises BusyError after the timeout."""

    def commit(self) -> None:
        """Close the innermost level. The outermost is durable once this returns."""

    def rollback(self, depth: int) -> None:
        """Undo and close every level past `depth`, if there are any."""

    def close(self) -> None:
        """Discard what is not committed. Any later use raises StorageError."""


def entries(
    store: Store, space: str, low: bytes = b"", high: bytes | None = None
) -> Iterator[tuple[bytes, bytes]]:
    """Every entry of a range, in order. The store may be written to meanwhile."""
    more = True
    while more:
        keys, values, more = store.range(space, low, high, False, 256)
        if not keys:
            return
        yield from zip(keys, values, strict=True)
        low = just_after(keys[-1])
