"""Lets a real Lambda handler, which takes `(event, context)`, listen to a table's changes."""

from collections.abc import Callable
from typing import Any

from partiql.engine.tables.arns import ACCOUNT, current_region
from partiql.engine.values.model import Json

_LONGEST_RUN_MS = 900_000


class LambdaContext:
    """The attributes that AWS documents for the `context` of a Python handler."""

    function_version = "$LATEST"
    memory_limit_in_mb = "128"
    identity = None
    client_context = None
    tenant_id = None

    def __init__(self, name: str) -> None:
        from uuid import uuid4

        region = current_region.get()
        self.function_name = name
        self.invoked_function_arn = f"arn:aws:lambda:{region}:{ACCOUNT}:function:{name}"
        self.aws_request_id = str(uuid4())
        self.log_group_name = f"/aws/lambda/{name}"
        self.log_stream_name = f"[$LATEST]{self.aws_request_id}"

    def get_remaining_time_in_millis(self) -> int:
        return _LONGEST_RUN_MS


def as_listener(handler: Callable[..., object]) -> Callable[[Json], object]:
    """A function of the event alone, which passes a context too if the handler expects one."""
    from inspect import iscoroutinefunction

    if iscoroutinefunction(handler):
        raise TypeError("A handler cannot be async, here or on Lambda; call asyncio.run inside it")
    if not _expects_context(handler):
        return handler
    name = getattr(handler, "__name__", "handler")
    return lambda event: handler(event, LambdaContext(name))


def _expects_context(handler: Callable[..., Any]) -> bool:
    from inspect import signature

    try:
        parameters = signature(handler).parameters.values()
    except ValueError:
        return False  # Some built-in functions have no signature.
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2:
        return False
    # A default may hold a captured value, as in `lambda event, seen=seen: ...`.
    return positional[1].default is positional[1].empty or positional[1].name == "context"
