"""A trigger, as Lambda has them: which records a handler gets, its context, and what it replies."""

import os
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, Self

from msgspec import Struct, json
from msgspec.structs import replace

from partiql.engine.tables.arns import ACCOUNT, current_region
from partiql.engine.tables.event_patterns import Test, compile_pattern
from partiql.engine.tables.schema import Table
from partiql.engine.values.model import Json

Handler = Callable[[Json], object]

MAX_EVENT_BYTES = 6 * 1024 * 1024
MAX_BATCH_SIZE = 10_000
DEFAULT_BATCH_SIZE = 100
STREAM_EVENTS = "StreamEvents"
"""The setting of a table that holds the events which its template declares on its stream."""

_LONGEST_RUN_MS = 900_000


class InvocationError(Exception):
    """A function reported a failure in its reply. It has dealt with the first `handled` records."""

    def __init__(self, message: str, handled: int = 0) -> None:
        super().__init__(message)
        self.handled = handled


class Trigger(Struct, frozen=True, eq=False):
    table: str
    handler: Handler
    batch_size: int = MAX_BATCH_SIZE
    filters: tuple[Test, ...] = ()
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
