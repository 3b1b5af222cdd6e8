"""One client's HTTP connection: parsing, limits, and replies in the order of the requests."""

from __future__ import annotations

import asyncio
from collections import deque
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING, cast

import httptools
from msgspec import Struct

from partiql.engine.errors import BusyError, DynamoDBError
from partiql.server.bodies import encode_error
from partiql.server.routes import Request, route
from partiql.server.wire import Reply, refusal

if TYPE_CHECKING:
    from partiql.server.listener import Server

_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
_REQUEST_OVERHEAD = 1024
"""About what a parsed request takes besides its body."""


class Limits(Struct, frozen=True):
    """Sizes are in bytes and times in seconds."""

    head_size: int = 64 * 1024
    body_size: int = 16 * 1024 * 1024
    """DynamoDB's own limit."""
    stall_time: float = 10
    """How far a request or a reply may fall behind `bytes_per_second`."""
    bytes_per_second: int = 64 * 1024
    idle_time: float = 300
    busy_time: float = 10
    """For another process's write lock; less than any SDK waits before it sends again."""
    connections: int = 900
    """Under the usual limit of 1024 open files, so that the database can still open its own."""
    buffered_size: int = 256 * 1024 * 1024
    """For the unanswered requests and unsent replies of all connections together."""


class HttpError(DynamoDBError):
    """A request that cannot be read. Nothing after it can, so the connection ends."""


class MalformedRequest(HttpError): ...


class RequestTimeout(HttpError):
    status = 408


class RequestEntityTooLarge(HttpError):
    status = 413


class RequestHeadersTooLarge(HttpError):
    status = 431


class ServiceUnavailable(HttpError):
    status = 503


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, server: Server) -> None:
        self._server = server
        self._limits = server.limits
        self._parser = httptools.HttpRequestParser(self)
        self._patience = self._limits.stall_time
        self.last_served = monotonic()
        # The request that is being received.
        self._receiving = False
        self._headers: dict[bytes, bytes] = {}
        self._body = bytearray()
        self._received = 0
        # The requests that wait for a reply, and what holds them up.
        self._queue: deque[Request | HttpError] = deque()
        self._queued_size = 0
        self._next_turn: asyncio.Handle | None = None
        self._busy_since: float | None = None
        self._client_is_behind = False
        self._reading = True
        self._last_request_seen = False
        self._client_is_done = False

    # The transport's calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._forget_requests()
        del self._parser  # It refers back to this object.

    def data_received(self, data: bytes) -> None:
        if self._last_request_seen:
            return
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, HttpError):
                raise
            self._refuse(error.__context__)
        except httptools.HttpParserError as error:
            self._refuse(MalformedRequest(f"This is not an HTTP/1.1 request: {error}"))
        if self._received:
            self._check_unfinished_request(len(data))
        if self._queue and self._next_turn is None:
            self._take_turn()
        elif self._queue or self._body:
            self._regulate_reading()
            self._report_memory()

    def eof_received(self) -> bool:
        # Answer what has arrived, but not a write that waits for the lock: its client has given
        # up, and may send it again.
        self._client_is_done = True
        return bool(self._queue) and self._busy_since is None

    def pause_writing(self) -> None:
        self._client_is_behind = True

    def resume_writing(self) -> None:
        self._client_is_behind = False
        self._renew_patience()
        if self._next_turn is None:
            self._take_turn_after(0)

    # The parser's calls

    def on_message_begin(self) -> None:
        self._receiving = True
        if not self._client_is_behind:
            self._patience = self._limits.stall_time

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._parser.should_upgrade():
            raise MalformedRequest("The protocol cannot be upgraded; use HTTP/1.1")
        # The parser has checked that it is a number, but admits any run of leading zeros.
        self._check_body_size(float(self._headers.get(b"content-length", 0)))
        if b"expect" in self._headers and not self._queue:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._body += part
        self._check_body_size(len(self._body))

    def on_message_complete(self) -> None:
        parser = self._parser
        keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        body = bytes(self._body)
        self._queue.append(Request(parser.get_method(), self._headers, body, keep_alive))
        self._queued_size += len(body) + _REQUEST_OVERHEAD
        self._receiving, self._headers, self._received = False, {}, 0
        self._body.clear()

    # The server's calls

    def age(self, seconds: float) -> None:
        """Count time against the client, unless it is the one that waits."""
        if self._next_turn is not None:
            return
        self._patience -= seconds
        if self._patience < 0:
            self._give_up(RequestTimeout("The rest of the request did not arrive in time"))

    def free_memory(self) -> None:
        self._give_up(ServiceUnavailable("Too many large requests are under way; send it again"))

    def close(self) -> None:
        """Send what has been answered, and answer no more."""
        self._forget_requests()
        self._transport.close()

    def abort(self) -> None:
        self._server.connections.discard(self)
        self._forget_requests()
        self._transport.abort()

    def _give_up(self, error: HttpError) -> None:
        """End the connection. Only a client that awaits no other reply can be told why."""
        if self._receiving and not (self._queue or self._client_is_behind or self._next_turn):
            self._refuse(error)
            self._take_turn()
        else:
            self.abort()

    def _report_memory(self) -> None:
        unsent = self._transport.get_write_buffer_size() if self._client_is_behind else 0
        self._server.connections.hold(self, len(self._body) + self._queued_size + unsent)

    def _check_unfinished_request(self, arrived: int) -> None:
        limits = self._limits
        if not self._client_is_behind:
            earned = arrived / limits.bytes_per_second
            self._patience = min(self._patience + earned, limits.stall_time)
        # The parser buffers a header whole, so count here. Chunk framing may add an eighth.
        if self._received > limits.head_size + len(self._body) * 9 // 8:
            self._refuse(RequestHeadersTooLarge(f"The headers are over {limits.head_size} bytes"))

    def _renew_patience(self) -> None:
        limits = self._limits
        if self._client_is_behind:
            unsent = self._transport.get_write_buffer_size()
            self._patience = limits.stall_time + unsent / limits.bytes_per_second
        elif self._receiving or self._last_request_seen:
            self._patience = limits.stall_time
        else:
            self._patience = limits.idle_time

    def _check_body_size(self, size: float) -> None:
        if size > self._limits.body_size:
            raise RequestEntityTooLarge(f"The request is over {self._limits.body_size} bytes")

    def _refuse(self, error: HttpError) -> None:
        self._queue.append(error)
        self._stop_receiving()

    def _forget_requests(self) -> None:
        self._queue.clear()
        self._queued_size = 0
        self._stop_receiving()

    def _stop_receiving(self) -> None:
        self._last_request_seen = True
        self._receiving, self._received = False, 0
        self._body.clear()

    def _take_turn(self) -> None:
        """Answer one request. Other clients have a turn before the next."""
        self._next_turn = None
        if self._transport.is_closing():
            return
        if self._queue and not self._client_is_behind:
            self._answer(self._queue[0])
        if self._queue:
            if self._next_turn is None and not self._client_is_behind:
                self._take_turn_after(0)
        elif self._client_is_done:
            self._transport.close()
        if self._queue or not self._reading:
            self._regulate_reading()
        self._report_memory()

    def _take_turn_after(self, seconds: float) -> None:
        self._next_turn = asyncio.get_running_loop().call_later(seconds, self._take_turn)

    def _regulate_reading(self) -> None:
        """Stop reading while requests pile up. With just one, read on to notice a hang-up."""
        wanted = len(self._queue) <= 1
        if wanted != self._reading and not self._transport.is_closing():
            self._reading = wanted
            (self._transport.resume_reading if wanted else self._transport.pause_reading)()

    def _answer(self, request: Request | HttpError) -> None:
        now = monotonic()
        started = self._busy_since or now
        if isinstance(request, HttpError):
            reply, keep_alive = refusal(request), False
        else:
            reply = route(self._server.db, self._server.guard, request)
            if isinstance(reply.error, BusyError):
                if now - started < self._limits.busy_time:
                    # Blocking on the lock would stop every other client too.
                    self._busy_since = started
                    self._take_turn_after(self._server.pause_before_retry(monotonic() - now))
                    return
                reply.body = encode_error(self._still_locked())
            # A client that sent HEAD reads no body, and would take ours for the next reply.
            keep_alive = request.keep_alive and request.method != b"HEAD"
            self._queued_size -= len(request.body) + _REQUEST_OVERHEAD
        self._queue.popleft()
        self._busy_since, self.last_served = None, now
        self._send(reply, keep_alive)
        if self._server.log:
            self._server.log(reply, monotonic() - started)

    def _still_locked(self) -> BusyError:
        return BusyError(
            f"Another writer kept the database locked for {self._limits.busy_time:g} s. "
            "Nothing was written"
        )

    def _send(self, reply: Reply, keep_alive: bool) -> None:
        end = b"\r\n" if keep_alive else b"Connection: close\r\n\r\n"
        parts = _STATUS_LINES[reply.status], reply.header_lines(), end, reply.body
        self._transport.write(b"".join(parts))
        if not keep_alive and not self._transport.is_closing():
            # Closing with input unread resets the connection, and the client loses the reply.
            self._forget_requests()
            self._transport.write_eof()
        self._renew_patience()
