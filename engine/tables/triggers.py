"""Triggers, as Lambda has them: the handlers of `on_change` and of the server, and their delivery.

A commit adds its records to a backlog before the next writer gets its turn, and one thread at a
time delivers a backlog. So a handler gets changes in the order of their commits, whichever threads
made them, and no writer waits for a handler that another thread is running.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import PurePath
from threading import Condition, Lock, Thread
from types import SimpleNamespace
from typing import Any, Self

from msgspec import Struct, json
from msgspec.structs import replace

from partiql.engine.storage.store import Store
from partiql.engine.tables.arns import ACCOUNT, current_region, stream_arn, table_name_of
from partiql.engine.tables.event_patterns import Matcher, compile_pattern
from partiql.engine.tables.schema import Stream, Table, load_table
from partiql.engine.tables.stream_log import (
    NS_PER_SECOND,
    append_change,
    encode_change,
    label_at,
    stream_record,
)
from partiql.engine.tables.writes import Change
from partiql.engine.values.model import Json

Handler = Callable[[Json], object]

MAX_EVENT_BYTES = 6 * 1024 * 1024
MAX_BATCH_SIZE = 10_000
DEFAULT_BATCH_SIZE = 100
STREAM_EVENTS = "StreamEvents"
"""The setting of a table that holds the events which its template declares on its stream."""
RETRY_PAUSES: Sequence[float] = (0.1, 0.2, 0.4, 0.8)
MAX_BACKLOG = 100_000

_LONGEST_RUN_MS = 900_000
_EVENT = b'{"Records":[%s]}'
_is_postponed = ContextVar("partiql_is_postponed", default=False)


class InvocationError(Exception):
    """A function reported a failure in its reply. It has dealt with the first `handled` records."""

    def __init__(self, message: str, handled: int = 0) -> None:
        super().__init__(message)
        self.handled = handled


class Trigger(Struct, frozen=True, eq=False):
    table: str
    handler: Handler
    batch_size: int = MAX_BATCH_SIZE
    filters: tuple[Matcher, ...] = ()
    """A record must pass one of them, if there are any."""
    in_background: bool = False
    """Whether it runs on a thread of its own and is retried, or else before the write returns."""

    def as_declared(self, event: Json) -> Self:
        """With the `BatchSize` and `FilterCriteria` of an entry of `STREAM_EVENTS`."""
        size = str(event.get("BatchSize", DEFAULT_BATCH_SIZE))
        try:
            if not (size.isdecimal() and 1 <= int(size) <= MAX_BATCH_SIZE):
                raise ValueError(f"BatchSize must be from 1 to {MAX_BATCH_SIZE:,}, not {size}")
            filters = tuple(map(compile_pattern, event["Patterns"]))
        except ValueError as error:
            raise ValueError(f"In the template's event of {event['Function']}: {error}") from None
        return replace(self, batch_size=int(size), filters=filters)

    def select(self, records: list[bytes]) -> list[bytes]:
        if not self.filters:
            return records
        decoded = zip(records, map(json.decode, records), strict=True)
        return [text for text, record in decoded if any(test(record) for test in self.filters)]

    def invoke(self, event: bytes) -> None:
        """Call the handler, and raise if it does or if its reply lists failures."""
        reply = self.handler(json.decode(event))
        if not (isinstance(reply, dict) and (failures := reply.get("batchItemFailures"))):
            return
        numbers = [record["dynamodb"]["SequenceNumber"] for record in json.decode(event)["Records"]]
        try:
            handled = min(numbers.index(failure["itemIdentifier"]) for failure in failures)
        except (LookupError, TypeError, ValueError):
            handled = 0  # Lambda fails the whole batch if it cannot tell which record is meant.
        raise InvocationError(f"The handler replied with batchItemFailures: {failures}", handled)


def declared_for_function(table: Table, function: object) -> Json | None:
    """The template's event whose `Handler`, such as `app.on_order`, is this very function.

    Several functions may be called `app.handler`, so one whose `CodeUri` fits too comes first.
    """
    found: list[Json] = []
    for event in table.settings.get(STREAM_EVENTS, ()):
        module_path, _, name = str(event["Handler"]).rpartition(".")
        path = PurePath(event["CodeUri"], f"{module_path.replace('.', '/')}.py")
        for loaded_name, module in list(sys.modules.items()):
            is_named = loaded_name.rpartition(".")[2] == path.stem
            if is_named and getattr(module, name, None) is function:
                found.insert(0 if PurePath(module.__file__ or "").match(str(path)) else 1, event)
    return found[0] if found else None


class LambdaContext:
    """The attributes that AWS documents for the `context` of a Python handler."""

    function_version = "$LATEST"
    memory_limit_in_mb = "128"
    client_context = None
    tenant_id = None

    def __init__(self, name: str) -> None:
        from uuid import UUID  # Not `uuid4`, which the user's test may have mocked.

        region = current_region.get()
        self.function_name = name
        self.invoked_function_arn = f"arn:aws:lambda:{region}:{ACCOUNT}:function:{name}"
        self.aws_request_id = str(UUID(bytes=os.urandom(16), version=4))
        self.log_group_name = f"/aws/lambda/{name}"
        self.log_stream_name = f"[$LATEST]{self.aws_request_id}"
        self.identity = SimpleNamespace(cognito_identity_id=None, cognito_identity_pool_id=None)

    def get_remaining_time_in_millis(self) -> int:
        return _LONGEST_RUN_MS


def with_context(function: Callable[..., object]) -> Handler:
    """A function of the event alone, which passes a context too if `function` expects one."""
    from inspect import iscoroutinefunction

    if not callable(function):
        raise TypeError(f"A handler must be callable: got {type(function).__name__}")
    if iscoroutinefunction(function):
        raise TypeError("A handler cannot be async, here or on Lambda; call asyncio.run inside it")
    if not _expects_context(function):
        return function
    name = getattr(function, "__name__", "handler")
    return lambda event: function(event, LambdaContext(name))


def _expects_context(function: Callable[..., Any], outer: tuple[object, ...] = ()) -> bool:
    """A decorator that takes `*args` passes them on, so the function inside it decides."""
    from inspect import getclosurevars, isfunction, signature

    try:
        parameters = signature(function, follow_wrapped=False).parameters.values()
    except ValueError:
        parameters = None  # Some built-in functions have no signature.
    kinds = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
    if len(named := [p for p in parameters or () if p.kind.name in kinds]) > 1:
        # A default may hold a captured value, as in `lambda event, seen=seen: ...`.
        return named[1].default is named[1].empty or named[1].name in ("context", "ctx")
    takes_any = any(p.kind == p.VAR_POSITIONAL for p in parameters or ())
    if hasattr(function, "__wrapped__") and (takes_any or parameters is None):
        return _expects_context(function.__wrapped__)
    # A mock takes any arguments, and is there to show the event.
    if not takes_any or type(function).__module__ == "unittest.mock":
        return False
    # Without `functools.wraps`, the inner function is found only among the wrapper's variables.
    held = getclosurevars(function).nonlocals.values() if isfunction(function) else ()
    inner = [each for each in held if isfunction(each) and each not in (function, *outer)]
    return not inner or any(_expects_context(each, (function, *outer)) for each in inner)


class _Event(Struct):
    table: str
    stream: Stream
    position: int
    record: bytes


class _Invocation(Struct):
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
        self._batches: deque[_Invocation] = deque()
        self._count = 0
        self._is_skipping = self._is_delivering = False
        self._lock = Lock()
        self._changed = Condition(self._lock)

    def add(self, trigger: Trigger, records: list[bytes]) -> None:
        """In the background, records may join an earlier commit's batch, as they do on Lambda."""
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
                    self._batches.append(batch := _Invocation(trigger))
                batch.records.append(record)
                batch.size += len(record) + 1
            self._count += len(records)
            self.is_unattended = not self._is_delivering

    def deliver(self, send: Callable[[_Invocation], None]) -> None:
        """Send the batches, unless a thread is doing that already. That may be the caller's own, if
        a handler writes."""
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
    """Takes the changes of a database to their tables' streams and triggers."""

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
        """Call back for a table's changes, also if it is made again. Returns a function to stop."""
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
        """Call the handlers that run before a write returns. Errors of the class `caught` are only
        reported."""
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

    def _send(self, batch: _Invocation, caught: type[BaseException] = BaseException) -> None:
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
        """A handler's error is not raised, or the writer would think that its write had failed."""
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


def _stand_in_stream(table: Table) -> Stream:
    """The stream that the events of a table name if the table has none."""
    created = int(table.settings["CreationDateTime"] * NS_PER_SECOND)
    return Stream(table.primary.space, label_at(created), "NEW_AND_OLD_IMAGES")


def _lambda_record(event: _Event) -> bytes:
    record: Json = stream_record(event.stream, event.position, event.record)
    record["dynamodb"]["ApproximateCreationDateTime"] = event.position // NS_PER_SECOND
    if identity := record.get("userIdentity"):
        record["userIdentity"] = {"type": identity["Type"], "principalId": identity["PrincipalId"]}
    return json.encode(record | {"eventSourceARN": stream_arn(event.table, event.stream.label)})


def _is_in_event_loop() -> bool:
    if asyncio := sys.modules.get("asyncio"):  # Importing asyncio would slow every start.
        with suppress(RuntimeError):
            return bool(asyncio.get_running_loop())
    return False


def _log(message: str, error: BaseException | None = None) -> None:
    import logging

    logging.getLogger("partiql").error("%s", message, exc_info=error)
