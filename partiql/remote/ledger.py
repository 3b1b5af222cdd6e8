"""How far a statement's writes have got, kept so that it is true whenever the statement stops."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Lock

from partiql.engine.errors import DynamoDBError, OutcomeUnknownError
from partiql.engine.tables.backend import Stats
from partiql.engine.tables.writes import Write
from partiql.engine.values.model import Item
from partiql.grammar.printer import value_to_sql
from partiql.remote.pacing import Abandoned

_KEYS_SHOWN = 3


def key_of(write: Write) -> Item:
    return write.table.key_of(write.item)


def key_text(write: Write) -> str:
    return value_to_sql({"M": key_of(write)})


class Ledger:
    """A write is waiting, then in doubt from just before it is sent, until its reply settles it."""

    def __init__(self) -> None:
        self.stop = Event()
        self.total: int | None = None
        self.written = 0
        self.skipped = 0
        self._waiting: dict[int, Write] = {}
        self._in_doubt: dict[int, Write] = {}
        self._lock = Lock()

    def expect(self, writes: list[Write]) -> None:
        self._waiting = _by_identity(writes)
        self.total = len(writes)

    @contextmanager
    def sending(self, writes: list[Write]) -> Iterator[None]:
        """Those that the block does not settle are known to be unwritten, unless it is cut off."""
        with self._lock:
            if self.stop.is_set():
                raise Abandoned
            self._in_doubt |= _by_identity(writes)
        try:
            yield
        except OutcomeUnknownError:
            raise
        except (DynamoDBError, Abandoned):
            self._clear(writes)
            raise
        self._clear(writes)

    def settle(
        self,
        writes: list[Write],
        stats: Stats,
        units: float = 0,
        written: int = 0,
        skipped: int = 0,
    ) -> None:
        with self._lock:
            for write in writes:
                self._in_doubt.pop(id(write), None)
                self._waiting.pop(id(write), None)
            self.written += written
            self.skipped += skipped
            stats.items_written += written
            stats.items_skipped += skipped
            stats.write_units += units

    def explain(self, error: BaseException) -> None:
        """Stop any further write, and tell the error how far the statement got."""
        with self._lock:
            self.stop.set()
            unknown = list(self._in_doubt.values())
            unwritten = [w for key, w in self._waiting.items() if key not in self._in_doubt]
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

    def _clear(self, writes: list[Write]) -> None:
        with self._lock:
            for write in writes:
                self._in_doubt.pop(id(write), None)


def _by_identity(writes: Iterable[Write]) -> dict[int, Write]:
    """Not by key, since an UPSERT may name one twice."""
    return {id(write): write for write in writes}


def _listed(writes: list[Write]) -> str:
    keys = [*map(key_text, writes[:_KEYS_SHOWN]), *["..."] * (len(writes) > _KEYS_SHOWN)]
    return f"{len(writes):,} ({', '.join(keys)})"
