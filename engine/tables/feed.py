"""Where changes go besides their table: its stream, and the triggers of `on_change` and the server.

A commit adds its records to a backlog before the next writer gets its turn, and one thread at a
time delivers a backlog. So a handler gets changes in the order of their commits, whichever threads
made them, and no writer waits for a handler that another thread is running.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from threading import Condition, Lock, Thread
from typing import Any

from msgspec import Struct, json

from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import stream_arn, table_name_of
from partiql.engine.tables.catalog import load_table
from partiql.engine.tables.schema import Stream, Table
from partiql.engine.tables.stream_log import SECOND, append, encode_change, label_at, stream_record
from partiql.engine.tables.triggers import (
    MAX_EVENT_BYTES,
    InvocationError,
    Trigger,
    declared_for_function,
    with_context,
)
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Json

RETRY_PAUSES: Sequence[float] = (0.1, 0.2, 0.4, 0.8)
MAX_BACKLOG = 100_000

_EVENT = b'{"Records":[%s]}'
_is_postponed = ContextVar("partiql_is_postponed", default=False)


class _Event(Struct):
    table: str
    stream: Stream
    position: int
    record: bytes


class _Batch(Struct):
    """The records for one call of a handler, as JSON, since a handler may change its event."""

    trigger: Trigger
    records: list[bytes] = []
    size: int = len(_EVENT)

    def has_room_for(self, record: bytes) -> bool:
        is_full = len(self.records) >= self.trigger.batch_size
        return not is_full and self.size + len(record) < MAX_EVENT_BYTES


class _Backlog:
    """The batches that wait for their handlers, oldest first."""

    def __init__(self) -> None:
        self.is_unattended = False
        """Whether batches wait and no thread is delivering them."""
        self._batches: deque[_Batch] = deque()
        self._count = 0
        self._is_skipping = self._is_delivering = False
        self._lock = Lock()
        self._changed = Condition(self._lock)

    def add(self, trigger: Trigger, records: list[bytes]) -> None:
        """In the background they may join an earlier commit's batch, as they do on Lambda."""
        with self._lock:
            was_skipping = self._is_skipping
            self._is_skipping = trigger.in_background and self._count >= MAX_BACKLOG
            if self._is_skipping:
                if not was_skipping:
                    _log(f"The trigger of {trigger.table} is too far behind, and skips changes")
                return
            batch = self._batches[-1] if trigger.in_background and self._batches else None
            for record in records:
                if batch is None or not batch.has_room_for(record):
                    self._batches.append(batch := _Batch(trigger))
                batch.records.append(record)
                batch.size += len(record) + 1
            self._count += len(records)
            self.is_unattended = not self._is_delivering

    def deliver(self, send: Callable[[_Batch], None]) -> None:
        """Returns at once if a thread is delivering already, such as the caller's own handler."""
        with self._lock:
            if not self.is_unattended:
                return
            self._is_delivering, self.is_unattended = True, False
        while True:
            with self._lock:
                if not self._batches:
                    self._is_delivering = False
                    self._changed.notify_all()
                    return
                batch = self._batches.popleft()
            count = len(batch.records)
            try:
                send(batch)
            except BaseException:
                self._is_delivering, self.is_unattended = False, True
                raise
            finally:
                with self._lock:
                    self._count -= count

    def wait(self, seconds: float) -> int:
        """Returns the number of records that are still not handled."""
        with self._lock:
            self._changed.wait_for(lambda: not self._count, seconds)
            return self._count


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._position = 0
        self.listeners: dict[Trigger, _Backlog | None] = {}
        """A trigger in the background has a backlog of its own. The others share `foreground`."""
        self.foreground = _Backlog()
        self.on_error: Callable[[Any], object] | None = None

    def listen(
        self, table: str, callback: Callable[..., object], must_exist: bool
    ) -> Callable[[], None]:
        """Follow a table, and any later one of its name. Returns what ends that."""
        trigger = Trigger(table_name_of(table), with_context(callback))
        if must_exist:
            declared = declared_for_function(load_table(self._store, trigger.table), callback)
            trigger = trigger.as_declared(declared) if declared else trigger
        return self.add(trigger)

    def add(self, trigger: Trigger) -> Callable[[], None]:
        self.listeners[trigger] = _Backlog() if trigger.in_background else None

        def stop() -> None:
            self.listeners.pop(trigger, None)

        return stop

    def record(self, change: Change, expired: bool) -> None:
        table = change.table
        is_heard = any(trigger.table == table.name for trigger in list(self.listeners))
        if not (table.stream or is_heard):
            return
        if stream := table.stream:
            position, record = append_change(self._store, stream, change, expired)
        else:
            stream = _stand_in_stream(table)
            record = encode_change(change, stream.view_type, expired)
            position = self._position = max(time.time_ns(), self._position + 1)
        if is_heard:
            event = _Event(table.name, stream, position, record)
            self._store.transactions.after_commit(self._queue, event)

    def deliver(self, caught: type[BaseException] = BaseException) -> None:
        """Call the handlers of the foreground. Errors of the class `caught` are only reported."""
        self.foreground.deliver(lambda batch: self._send(batch, caught))

    def drain(self, seconds: float) -> None:
        """Wait for each trigger in the background to catch up, and say so if it does not."""
        for trigger, backlog in list(self.listeners.items()):
            if backlog and (left := backlog.wait(seconds)):
                _log(f"The trigger of {trigger.table} has not handled {left} changes")

    def _queue(self, events: list[_Event]) -> Callable[[], None]:
        by_table: dict[str, list[bytes]] = {}
        for event in events:
            by_table.setdefault(event.table, []).append(_lambda_record(event))
        for table, records in by_table.items():
            for trigger, backlog in list(self.listeners.items()):
                if trigger.table == table and (wanted := trigger.select(records)):
                    (backlog or self.foreground).add(trigger, wanted)
        return self._start_delivery

    def _start_delivery(self) -> None:
        for backlog in list(self.listeners.values()):
            if backlog and backlog.is_unattended:
                Thread(target=backlog.deliver, args=[self._send], daemon=True).start()
        if not self.foreground.is_unattended or _is_postponed.get():
            return
        if _is_in_event_loop():
            # A handler may call `asyncio.run`, which refuses a thread that is running a loop.
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as pool:
                pool.submit(copy_context().run, self.deliver, Exception).result()
        else:
            self.deliver(Exception)

    def _send(self, batch: _Batch, caught: type[BaseException] = BaseException) -> None:
        """Call the handler. In the background, try again from the first record that failed."""
        trigger, records, failures = batch.trigger, batch.records, 0
        while trigger in self.listeners:
            try:
                trigger.invoke(_EVENT % b",".join(records))
                return
            except caught as error:
                if isinstance(error, InvocationError) and error.handled:
                    records, failures = records[error.handled :], 0
                failures += 1
                if not trigger.in_background or failures > len(RETRY_PAUSES):
                    outcome = f"failed {failures} times, and skips {len(records)} changes"
                    outcome = outcome if trigger.in_background else "failed"
                    self._report(f"The trigger of {trigger.table} {outcome}", error)
                    return
            time.sleep(RETRY_PAUSES[failures - 1])

    def _report(self, message: str, error: BaseException) -> None:
        """The write stands, so its caller must not get this error and take it for a refusal."""
        if self.on_error:
            self.on_error(error)
        else:
            _log(message, error)


@contextmanager
def postponing_delivery() -> Iterator[None]:
    """Writes in this block leave the foreground's handlers for a later call of `Feed.deliver`."""
    token = _is_postponed.set(True)
    try:
        yield
    finally:
        _is_postponed.reset(token)


def append_change(
    store: Store, stream: Stream, change: Change, expired: bool = False
) -> tuple[int, bytes]:
    """Add a change to a stream. Returns the position and the stored form of its record."""
    record = encode_change(change, stream.view_type, expired)
    return append(store, stream.space, record), record


def _stand_in_stream(table: Table) -> Stream:
    """For the events of a table that has no stream."""
    created = int(table.settings["CreationDateTime"] * SECOND)
    return Stream(table.primary.space, label_at(created), "NEW_AND_OLD_IMAGES")


def _lambda_record(event: _Event) -> bytes:
    record: Json = stream_record(event.stream, event.position, event.record)
    record["dynamodb"]["ApproximateCreationDateTime"] = event.position // SECOND
    if identity := record.get("userIdentity"):
        record["userIdentity"] = {"type": identity["Type"], "principalId": identity["PrincipalId"]}
    return json.encode(record | {"eventSourceARN": stream_arn(event.table, event.stream.label)})


def _is_in_event_loop() -> bool:
    if asyncio := sys.modules.get("asyncio"):  # Importing it would slow every start.
        with suppress(RuntimeError):
            return bool(asyncio.get_running_loop())
    return False


def _log(message: str, error: BaseException | None = None) -> None:
    import logging

    logging.getLogger("partiql").error("%s", message, exc_info=error)
