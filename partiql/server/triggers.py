"""The targets of `--trigger`: a Python function, or a Lambda invoke URL."""

import os
import re
from base64 import b64encode
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPSConnection
from importlib.util import find_spec
from pkgutil import resolve_name
from threading import Lock
from urllib.parse import urlsplit

from msgspec import DecodeError, json
from msgspec.structs import replace

from partiql.database import Database
from partiql.engine.errors import ResourceNotFoundException
from partiql.engine.tables.arns import table_name_of
from partiql.engine.tables.triggers import (
    DEFAULT_BATCH_SIZE,
    MAX_EVENT_BYTES,
    STREAM_EVENTS,
    Handler,
    InvocationError,
    Trigger,
    declared_for_function,
    with_context,
)
from partiql.engine.values.model import Json

_INVOKE_SECONDS = 60
_TIMED_OUT = re.compile(r"Task timed out after \d")


class Triggers(ExitStack):
    """A `with` block in which the functions' boto3 clients reach only this server's databases, and
    the endpoints in `allow`."""

    def __init__(self, db: Database, url: str, allow: list[str]) -> None:
        super().__init__()
        self._db = db
        self._url = url
        self._allow = allow
        self._triggers: list[Trigger] = []
        self._turn = Lock()
        self._is_confined = False

    def add(self, table: str, target: str) -> str | None:
        """Returns a note on the template's events, if it has any. Importing can raise anything."""
        table, function = table_name_of(table), None
        if "://" in target:
            handler: Handler = _Invoker(target)
        elif ":" in target:
            self._confine()
            handler = with_context(function := resolve_name(target))
        else:
            raise ValueError("expected module:function, or an http(s) URL")
        self._triggers.append(Trigger(table, handler, DEFAULT_BATCH_SIZE, in_background=True))
        try:
            schema = self._db.schema(table)
        except ResourceNotFoundException:
            return None
        if not (events := schema.settings.get(STREAM_EVENTS)):
            return None
        words = set(filter(None, target.split("/")))
        named = [each for each in events if words & {each["Function"], each["FunctionName"]}]
        event = declared_for_function(schema, function) if function else next(iter(named), None)
        if event is None and len(events) > 1:
            names = ", ".join(each["Function"] for each in events)
            return f"{target} is none of {names}, so it gets every change of {table}"
        event = event or events[0]
        self._triggers[-1] = self._triggers[-1].as_declared(event)
        return f"{target} has the BatchSize and FilterCriteria of {event['Function']}"

    def attach(self, db: Database, key: str) -> None:
        if not key:
            self._db = db
        for trigger in self._triggers:
            handler = trigger.handler
            if isinstance(handler, _Invoker):
                handler = partial(handler, key=key)
            elif key:
                handler = partial(self._call_in_turn, handler, db)
            db._local("serve").feed.add(replace(trigger, handler=handler))

    def _call_in_turn(self, handler: Handler, db: Database, event: Json) -> object:
        """The copies share a function's clients and threads, so they run it one at a time."""
        with self._turn:
            self._db = db
            return handler(event)

    def _confine(self) -> None:
        if self._is_confined:
            return
        self._is_confined = True
        # A handler expects a region. The endpoint is for the programs that it starts.
        for service in ("DYNAMODB", "DYNAMODB_STREAMS"):
            os.environ.setdefault(f"AWS_ENDPOINT_URL_{service}", self._url)
        if "AWS_PROFILE" not in os.environ:
            region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION", "us-east-1")
            for name in "AWS_REGION", "AWS_DEFAULT_REGION":
                os.environ.setdefault(name, region)
        if find_spec("boto3"):
            from partiql.botocore_adapter.interception import intercepting, parse_allowed

            self.enter_context(intercepting(lambda: self._db, parse_allowed(self._allow)))


class _Invoker:
    """`http.client` uses no proxy and follows no redirect, so changes go only where was asked."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("expected an http(s) URL")
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connect = partial(kind, parts.hostname, parts.port, timeout=_INVOKE_SECONDS)
        self._path = parts._replace(scheme="", netloc="", fragment="").geturl() or "/"

    def __call__(self, event: Json, key: str = "") -> object:
        headers = {"Content-Type": "application/json"}
        if key:
            custom = json.encode({"custom": {"accessKeyId": key}})
            headers["X-Amz-Client-Context"] = b64encode(custom).decode()
        with closing(self._connect()) as connection:
            connection.request("POST", self._path, json.encode(event), headers)
            response = connection.getresponse()
            body = response.read(MAX_EVENT_BYTES)
        # Lambda's runtime interface emulator reports an error, or a timeout, in the body alone.
        reply = {"errorMessage": body.decode(errors="replace")}
        with suppress(DecodeError, UnicodeError):
            reply = decoded if isinstance(decoded := json.decode(body), dict) else {}
        if (
            response.status >= 300
            or response.getheader("X-Amz-Function-Error")
            or {"errorType", "errorMessage"} <= reply.keys()
            or _TIMED_OUT.search(str(reply.get("errorMessage")))
        ):
            raise InvocationError(f"HTTP {response.status}: {body[:200]!r}")
        return reply
