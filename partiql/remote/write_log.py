"""How far a statement's writes have got, kept so that it is true whenever the statement stops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock

from partiql.engine.errors import DynamoDBError, OutcomeUnknownError
from partiql.engine.storage.locks import synchronized
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Item
from partiql.remote.rate_limit import Cancelled, RequestGroup
from partiql.remote.read_set import Observation
from partiql.remote.write_requests import key_of, key_text

_KEYS_SHOWN = 3


@dataclass(eq=False, slots=True)
class PendingWrite:
    """One item's write, from when it is chosen until it is done. A race may replace `write`."""

    write: Write
    seen: Item | None = None
    """The item as it is believed to be."""
    is_chosen: bool = False
    """Whether the statement can say what another state of the item deserves."""
    observations: Sequence[Observation] = ()
    """The other reads of the item, such as a subquery's, on which the statement depends."""


class WriteLog:
    """A write is waiting, then in doubt from just before it is sent, until its reply settles it."""

    def __init__(self) -> None:
        self.requests = RequestGroup()
        self.total: int | None = None
        self.written = 0
        self.skipped = 0
        # These two are sets that keep their order.
        self._waiting: dict[PendingWrite, None] = {}
        self._in_doubt: dict[PendingWrite, None] = {}
        self._lock = RLock()

    @property
    def has_effects(self) -> bool:
        """Whether anything may have been written, so that the statement cannot start again."""
        return bool(self.written or self._in_doubt)

    def expect(self, writes: list[PendingWrite]) -> None:
        self._waiting = dict.fromkeys(writes)
        self.total = len(writes) + self.skipped

    @contextmanager
    def sending(self, writes: list[PendingWrite]) -> Iterator[None]:
        """Those that the block does not settle are known to be unwritten, unless it is cut off."""
        self._doubt(writes)
        try:
            yield
        except OutcomeUnknownError:
            raise
        except (DynamoDBError, Cancelled):
            self._clear(writes)
            raise
        self._clear(writes)

    @synchronized
    def settle(
        self,
        writes: list[PendingWrite],
        stats: Stats,
        units: float = 0,
        written: int = 0,
        skipped: int = 0,
    ) -> None:
        for write in writes:
            self._in_doubt.pop(write, None)
            self._waiting.pop(write, None)
        self.written += written
        self.skipped += skipped
        stats.items_written += written
        stats.items_skipped += skipped
        stats.write_units += units

    @synchronized
    def explain(self, error: BaseException) -> None:
        """Stop any further write, and tell the error how far the statement got."""
        self.requests.stop.set()
        unknown = [each.write for each in self._in_doubt]
        unwritten = [each.write for each in self._waiting if each not in self._in_doubt]
        written, skipped = self.written, self.skipped
        if not (written or unknown or unwritten):
            return
        of_total = "" if self.total is None else f" of {self.total:,}"
        parts = [f"Items written: {written:,}{of_total}"]
        parts += [f"skipped: {skipped:,}"] * bool(skipped)
        parts += [f"outcome unknown: {_listed(unknown)}"] * bool(unknown)
        parts += [f"not written: {_listed(unwritten)}"] * bool(unwritten)
        account = f"{'; '.join(parts)}."
        if not isinstance(error, DynamoDBError):
            error.add_note(account)
            return
        error.message = f"{error.message.rstrip('.')}. {account}"
        error.args = (error.message,)
        error.members["Stopped"] = {
            "Written": written,
            "Skipped": skipped,
            "UnknownKeys": list(map(key_of, unknown)),
            "UnwrittenKeys": list(map(key_of, unwritten)),
        }

    @synchronized
    def _doubt(self, writes: list[PendingWrite]) -> None:
        if self.requests.stop.is_set():
            raise Cancelled
        self._in_doubt |= dict.fromkeys(writes)

    @synchronized
    def _clear(self, writes: list[PendingWrite]) -> None:
        for write in writes:
            self._in_doubt.pop(write, None)


def _listed(writes: list[Write]) -> str:
    keys = [*map(key_text, writes[:_KEYS_SHOWN]), *["..."] * (len(writes) > _KEYS_SHOWN)]
    return f"{len(writes):,} ({', '.join(keys)})"
