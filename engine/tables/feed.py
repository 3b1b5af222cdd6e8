"""Where changes go besides their table: its stream, and the callbacks of `on_change`."""

from collections.abc import Callable

from partiql.engine.stores.store import Store
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Json

Listener = Callable[[Json], object]


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.listeners: dict[str, list[Listener]] = {}
        self.pending: list[object] = []

    def listen(self, table: str, listener: Listener) -> Callable[[], None]:
        raise NotImplementedError

    def record(self, change: Change, expired: bool) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        """Commit the store's innermost level; after the outermost, call the listeners."""
        raise NotImplementedError

    def discard(self, depth: int) -> None:
        """Forget the events of the levels past `depth`, which are about to be rolled back."""
