"""Triggers: a table's changes, delivered to a Python function or a Lambda invoke URL."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pkgutil import resolve_name
from threading import Condition, Thread
from time import sleep
from urllib.parse import urlsplit

from msgspec import DecodeError, json

from partiql.engine.tables.lambda_handlers import as_listener
from partiql.engine.values.model import Json

Handler = Callable[[Json], object]

BATCH_SIZE = 100
"""Lambda's default for a DynamoDB stream."""
RETRY_PAUSES = (0.1, 0.2, 0.4, 0.8)
MAX_BACKLOG = 100_000
_INVOKE_SECONDS = 60
_MAX_REPLY_BYTES = 6 * 1024 * 1024

_logger = logging.getLogger(__name__)


class InvocationError(Exception):
    """A Lambda function reported a failure."""


def find_handler(target: str) -> Handler:
    """What `module:function` or an invoke URL stands for. Importing can raise anything."""
    if "://" in target:
        return _invoker(target)
    if ":" not in target:
        raise ValueError("expected module:function, or an http(s) URL")
    function = resolve_name(target)
    if not callable(function):
        raise TypeError("it is not a function")
    return as_listener(function)


class Trigger:
    """Calls a handler on its own thread, so that it may be slow and may call the server.

    Records arrive in the order of their commits. As on Lambda, a batch that fails holds up the
    later ones while it is retried.
    """

    def __init__(self, table: str, handler: Handler) -> None:
        self._table = table
        self._handler = handler
        self._backlog: deque[Json] = deque()
        self._in_flight = 0
        self._is_dropping = False
        self._changed = Condition()
        Thread(target=self._deliver_all, name=f"trigger-{table}", daemon=True).start()

    def notify(self, event: Json) -> None:
        with self._changed:
            is_full = len(self._backlog) >= MAX_BACKLOG
            if not is_full:
                self._backlog += event["Records"]
                self._changed.notify_all()
            elif not self._is_dropping:
                _logger.error("The trigger of %s is too far behind, and skips changes", self._table)
            self._is_dropping = is_full

    def drain(self, seconds: float) -> None:
        """Wait for the backlog to be delivered, and say so if it is not."""
        with self._changed:
            if not self._changed.wait_for(lambda: not (self._backlog or self._in_flight), seconds):
                left = len(self._backlog) + self._in_flight
                _logger.error("The trigger of %s has not handled %d changes", self._table, left)

    def _deliver_all(self) -> None:
        while True:
            with self._changed:
                self._in_flight = 0
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._backlog)
                self._in_flight = min(len(self._backlog), BATCH_SIZE)
                records = [self._backlog.popleft() for _ in range(self._in_flight)]
            self._deliver(json.encode({"Records": records}))

    def _deliver(self, event: bytes) -> None:
        for pause in (*RETRY_PAUSES, None):
            try:
                self._handler(json.decode(event))  # A handler may change the event that it gets.
                return
            except (Exception, SystemExit):
                if pause is None:
                    _logger.exception(
                        "The trigger of %s failed %d times, and skips %d changes",
                        *(self._table, len(RETRY_PAUSES) + 1, self._in_flight),
                    )
                else:
                    sleep(pause)


def _invoker(url: str) -> Handler:
    """`http.client` uses no proxy and follows no redirect, so changes go only where was asked."""
    parts = urlsplit(url)
    host, port = parts.hostname, parts.port
    if parts.scheme not in ("http", "https") or not host:
        raise ValueError("expected an http(s) URL")
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    path = parts._replace(scheme="", netloc="", fragment="").geturl() or "/"

    def invoke(event: Json) -> None:
        with closing(connect(host, port, timeout=_INVOKE_SECONDS)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", path, json.encode(event), headers)
            response = connection.getresponse()
            body = response.read(_MAX_REPLY_BYTES)
        if response.status >= 300 or response.getheader("X-Amz-Function-Error") or _is_error(body):
            raise InvocationError(f"HTTP {response.status}: {body[:200]!r}")

    return invoke


def _is_error(body: bytes) -> bool:
    """Lambda's runtime interface emulator reports a failure in the body alone."""
    try:
        return {"errorType", "errorMessage"} <= json.decode(body, type=dict).keys()
    except DecodeError:
        return False
