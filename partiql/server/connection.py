"""One client's HTTP connection: parsing, limits, and replies in the order of the requests."""

import asyncio
import re
import socket
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from math import inf
from typing import cast

import httptools
from msgspec import Struct

from partiql.server.routes import (
    MAX_BODY_BYTES,
    HttpError,
    MalformedRequest,
    Request,
    RequestEntityTooLarge,
    RequestTimeout,
)
from partiql.wire import Reply, refusal

MAX_HEAD_BYTES = 16 * 1024
"""DynamoDB's limit, as ScyllaDB Alternator's tests observed it on AWS."""

_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
_TOO_SOON_TO_GIVE_UP = 0.005
"""Seconds after a reply in which no client has timed out on its next request."""
_ABSOLUTE_URL = re.compile(rb"https?://([^/?]*)/?(.*)", re.IGNORECASE)
_HEAD_TOO_LARGE = f"The request line and headers are over {MAX_HEAD_BYTES} bytes"


class Limits(Struct, frozen=True):
    """Times are in seconds."""

    timeout: float = 30
    """For a client to send a whole request, or to take a whole reply."""
    idle_time: float = 300
    busy_time: float = 10
    """For another writer's lock; less than any SDK waits before it sends again."""
    connections: int = 900
    """Under the usual limit of 1024 open files, so that the database can still open its own."""


class HttpConnection(asyncio.Protocol):
    """Hands one request at a time to `answer`, which calls `send`, at once or later."""

    _transport: asyncio.Transport
    _socket: socket.socket

    def __init__(
        self,
        answer: Callable[["HttpConnection", Request], None],
        connections: set["HttpConnection"],
        limits: Limits,
    ) -> None:
        self._answer = answer
        self._connections = connections
        self._limits = limits
        self.last_active = time.monotonic()
        self._answered_at = -inf
        self.is_gone = False
        """Whether the client is known to have hung up. Any thread may read it."""
        self._time_left = limits.timeout
        self._takes_requests = True
        self._is_reading = True
        self._client_is_behind = False
        self._waiting: deque[Request | HttpError] = deque()
        self._is_answering = False
        # The request that is being received.
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._lowered: dict[bytes, bytes] = {}
        """The headers by lower-case name, once all have arrived."""
        self._body = bytearray()
        self._received = self._last_read = 0
        # The parser calls these two most often, and they need no Python frame.
        self.on_header = self._headers.__setitem__
        self.on_body = self._body.extend
        self._parser = httptools.HttpRequestParser(self)

    # The transport's calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # A transport cannot peek, so `has_hung_up` borrows its descriptor.
        self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self._socket.setblocking(False)
        # Refusing the newcomer instead would let idle connections lock everyone else out.
        if len(self._connections) >= self._limits.connections:
            min(self._connections, key=lambda other: other.last_active).abort()
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket.detach()
        self._forget_client()
        # The parser refers back to this object, and the cycle would delay freeing both.
        del self._parser

    def data_received(self, data: bytes) -> None:
        if not self._takes_requests:
            return
        self._last_read = len(data)
        self._received += self._last_read
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, HttpError):
                raise
            self._refuse(error.__context__)
        except httptools.HttpParserError as error:
            self._refuse(MalformedRequest(f"This is not an HTTP/1.1 request: {error}"))
        if self._url:
            self._check_unfinished_request()
        self._proceed()

    def eof_received(self) -> None:
        self.is_gone = True

    def pause_writing(self) -> None:
        self._client_is_behind = True

    def resume_writing(self) -> None:
        self._client_is_behind = False
        self._restart_clock()
        self._proceed_soon()

    # The parser's calls

    def on_url(self, part: bytes) -> None:
        if not (self._url or self._client_is_behind):
            self._time_left = self._limits.timeout
        self._url += part

    def on_headers_complete(self) -> None:
        sent = self._headers
        may_be_large = max(self._received, self._last_read) > MAX_HEAD_BYTES
        if may_be_large and sum(map(len, (self._url, *sent, *sent.values()))) > MAX_HEAD_BYTES:
            raise MalformedRequest(_HEAD_TOO_LARGE)
        self._lowered = headers = {name.lower(): value for name, value in sent.items()}
        if self._parser.should_upgrade():
            raise MalformedRequest("The protocol cannot be upgraded; use HTTP/1.1")
        # The parser has checked that it is a number, but admits any run of leading zeros.
        if float(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise RequestEntityTooLarge
        if b"expect" in headers and not (self._waiting or self._is_answering):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_message_complete(self) -> None:
        parser, body = self._parser, bytes(self._body)
        if len(body) > MAX_BODY_BYTES:
            raise RequestEntityTooLarge
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        if not self._url.startswith(b"/") and (absolute := _ABSOLUTE_URL.fullmatch(self._url)):
            # HTTP says that the host in such a request line takes the place of the header's.
            self._lowered[b"host"], self._url = absolute[1], b"/" + absolute[2]
        self._waiting.append(
            Request(parser.get_method(), self._url, self._lowered, body, keep_alive)
        )
        self._url, self._received = b"", 0
        self._headers.clear()
        self._body.clear()

    # The server's calls

    def has_hung_up(self) -> bool:
        """Whether the end of the stream has arrived, even if the event loop has yet to read it."""
        if self.is_gone or time.monotonic() - self._answered_at < _TOO_SOON_TO_GIVE_UP:
            return self.is_gone
        try:
            return not self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def send(self, reply: Reply, keep_alive: bool, with_body: bool = True) -> None:
        if self._transport.is_closing():
            return
        end = b"\r\n" if keep_alive else b"Connection: close\r\n\r\n"
        body = reply.body if with_body else b""
        self._transport.write(
            b"".join((_STATUS_LINES[reply.status], reply.header_lines(), end, body))
        )
        self._is_answering = False
        self._answered_at = self.last_active = time.monotonic()
        if not keep_alive:
            self._waiting.clear()
            self._stop_taking_requests()
            # Closing with input unread resets the connection, and the client loses the reply.
            if not self._transport.is_closing():
                self._transport.write_eof()
        self._restart_clock()
        if self._waiting or not self._is_reading:
            self._proceed_soon()  # Other clients have a turn first.

    def age(self, seconds: float) -> None:
        """Count time towards the client's timeout, unless the client is waiting for us."""
        if self._is_answering:
            return
        self._time_left -= seconds
        if self._time_left >= 0:
            return
        if self._url and not self._client_is_behind:
            self._refuse(RequestTimeout("The rest of the request did not arrive in time"))
            self._proceed()
        else:
            self.abort()

    def close(self) -> None:
        """Send what has been answered, and answer no more."""
        self.is_gone = True
        self._transport.close()

    def abort(self) -> None:
        self._forget_client()
        self._transport.abort()

    def _check_unfinished_request(self) -> None:
        if len(self._body) > MAX_BODY_BYTES:
            self._refuse(RequestEntityTooLarge())
        # The parser keeps an unfinished header to itself. Chunk framing may add an eighth.
        elif self._received > 2 * MAX_HEAD_BYTES + len(self._body) * 9 // 8:
            self._refuse(MalformedRequest(_HEAD_TOO_LARGE))

    def _proceed(self) -> None:
        """Start on the next request, if the last has been answered and its reply taken."""
        if self._transport.is_closing():
            return
        waiting = self._waiting
        if waiting and not (self._is_answering or self._client_is_behind):
            request = waiting.popleft()
            if isinstance(request, HttpError):
                self.send(refusal(request), keep_alive=False)
            else:
                self._is_answering = True
                self._answer(self, request)
        # Reading stops only while requests pile up, so that a hang-up is noticed during a wait.
        if self._is_reading == bool(waiting) and not self._transport.is_closing():
            self._is_reading = not waiting
            (self._transport.pause_reading if waiting else self._transport.resume_reading)()

    def _proceed_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._proceed)

    def _restart_clock(self) -> None:
        is_idle = self._takes_requests and not (self._url or self._client_is_behind)
        self._time_left = self._limits.idle_time if is_idle else self._limits.timeout

    def _refuse(self, error: HttpError) -> None:
        """Nothing after an unreadable request can be read, so its refusal ends the connection."""
        self._waiting.append(error)
        self._stop_taking_requests()

    def _stop_taking_requests(self) -> None:
        self._takes_requests, self._url = False, b""
        self._body.clear()

    def _forget_client(self) -> None:
        self.is_gone = True
        self._connections.discard(self)
        self._waiting.clear()
        self._stop_taking_requests()
