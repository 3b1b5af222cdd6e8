"""Where changes go besides their table: its stream, and the callbacks of `on_change`."""

import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from msgspec import Struct

from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import stream_arn, table_name_of
from partiql.engine.tables.catalog import load_table
from partiql.engine.tables.lambda_handlers import as_listener
from partiql.engine.tables.schema import Stream, Table
from partiql.engine.tables.stream_log import SECOND, append, encode_change, label_at, stream_record
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Json

Listener = Callable[[Json], object]


class _Event(Struct):
    table: str
    stream: Stream
    position: int
    record: bytes


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._position = 0
        self.listeners: dict[object, tuple[str, Listener]] = {}
        """Each table's name and listener, under a key of its own."""
        self.on_error: Callable[[Exception], object] | None = None
        self._announcing: dict[int, deque[list[_Event]]] = {}
        """By thread: the commits that are being announced."""

    def listen(self, table: str, listener: Listener, must_exist: bool) -> Callable[[], None]:
        """Follow a table, and any later one of its name. Returns what ends that."""
        if not callable(listener):
            raise TypeError(f"The callback must be callable: got {type(listener).__name__}")
        name, key = table_name_of(table), object()
        if must_exist:
            load_table(self._store, name)
        self.listeners[key] = name, as_listener(listener)

        def stop() -> None:
            self.listeners.pop(key, None)

        return stop

    def record(self, change: Change, expired: bool) -> None:
        table = change.table
        is_heard = bool(self._listeners_of(table.name))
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

    def _queue(self, events: list[_Event]) -> Callable[[], None]:
        return partial(self._announce, events)

    def _listeners_of(self, table: str) -> list[Listener]:
        return [listener for name, listener in list(self.listeners.values()) if name == table]

    def _announce(self, events: list[_Event]) -> None:
        """A listener's own commits wait their turn, so every listener hears them in order."""
        thread = get_ident()
        if thread in self._announcing:
            self._announcing[thread].append(events)
            return
        try:
            queue = self._announcing[thread] = deque([events])
            while queue:
                self._call_listeners(queue.popleft())
        finally:
            self._announcing.pop(thread, None)

    def _call_listeners(self, events: list[_Event]) -> None:
        by_table: dict[str, list[_Event]] = {}
        for event in events:
            by_table.setdefault(event.table, []).append(event)
        for table, own in by_table.items():
            for listener in self._listeners_of(table):
                try:
                    listener({"Records": [_lambda_record(event) for event in own]})
                except Exception as error:
                    self._report(table, error)

    def _report(self, table: str, error: Exception) -> None:
        """The write stands, so its caller must not get this error and take it for a refusal."""
        if self.on_error:
            self.on_error(error)
        else:
            import logging

            message = "An on_change callback of %s failed"
            logging.getLogger("partiql").error(message, table, exc_info=error)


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


def _lambda_record(event: _Event) -> Json:
    record = stream_record(event.stream, event.position, event.record)
    record["dynamodb"] = _with_base64(record["dynamodb"]) | {
        "ApproximateCreationDateTime": event.position // SECOND
    }
    if identity := record.get("userIdentity"):
        record["userIdentity"] = {"type": identity["Type"], "principalId": identity["PrincipalId"]}
    return record | {"eventSourceARN": stream_arn(event.table, event.stream.label)}


def _with_base64(content: Any) -> Any:
    if isinstance(content, dict):
        return {name: _with_base64(member) for name, member in content.items()}
    if isinstance(content, list):
        return [_with_base64(element) for element in content]
    return b64encode(content).decode() if isinstance(content, bytes) else content
