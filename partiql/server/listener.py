"""The server as a whole: its socket, its threads, its clocks, and a clean stop.

The event loop answers each request as it arrives, and never waits for the write lock. A request
that may take long, or that finds the lock taken, goes to the worker thread instead. What may
wait for a trigger, which may itself call the server, gets a thread from the event loop's pool.
"""

import asyncio
import atexit
import logging
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from threading import Thread
from typing import Any, TextIO

from partiql.database import Database
from partiql.engine.dynamodb.requests import READ_VERBS
from partiql.engine.errors import BusyError, OutcomeUnknownError
from partiql.engine.storage.transactions import no_waiting
from partiql.engine.tables.triggers import postponing_delivery
from partiql.server.connection import HttpConnection, Limits
from partiql.server.routes import OriginGuard, Request, Router
from partiql.server.tenants import Tenants
from partiql.wire import TARGETS, Reply, encode_error, is_loopback

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

_logger = logging.getLogger(__name__)

_BACKLOG = 1024
_STOP_SECONDS = 1.0
_RETRY_SECONDS = 0.001
"""Tries for the write lock are frequent, to catch the gaps between another writer's commits."""
_MAX_LOG_LINE = 400
_SWEEP_SHARE = 0.05
"""The most of its time that the server spends looking for expired items."""


def _targets(*prefixes: str) -> frozenset[bytes]:
    return frozenset(t.encode() for t, name in TARGETS.items() if name.startswith(prefixes))


_WHOLE_TABLE_WORK = _targets(
    "UpdateTable", "DeleteTable", "CreateBackup", "DeleteBackup", "Restore"
)
_READS = _targets(*READ_VERBS)


class ExposedAddressError(Exception):
    """The address can be reached from other machines."""


def bind(host: str, port: int, allow_anonymous: bool = False) -> socket.socket:
    # IPv4 first: clients of `localhost` try it, and those of 127.0.0.1 try nothing else.
    family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    if not allow_anonymous and not is_loopback(str(address[0])):
        raise ExposedAddressError(host)
    return socket.create_server(address, family=family, backlog=_BACKLOG)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serve_in_background(db: Database, **options: Any) -> Iterator[str]:
    """Serve a database from another thread, on a free loopback port. Gives the URL."""
    if db.is_remote:
        raise ValueError("A remote database cannot be served: it would lend out your credentials")
    with bind("127.0.0.1", 0) as listener, Server(db, listener, **options).in_background() as url:
        yield url


@contextmanager
def _never_blocking() -> Iterator[None]:
    """For the event loop and the worker, which must wait neither for a lock nor for a handler."""
    with no_waiting(), postponing_delivery():
        yield


class Server:
    def __init__(
        self,
        db: Database,
        listener: socket.socket,
        *,
        allowed_origins: Iterable[str] = (),
        log: TextIO | None = None,
        ttl_interval: float = 0,
        tenants: Tenants | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.url = url_of(listener)
        self.connections: set[HttpConnection] = set()
        self._tenants = tenants or Tenants(db)
        self._feed = db._local("serve").feed
        self._listener = listener
        # Elsewhere than on loopback, clients may know this machine by any name.
        guard = OriginGuard(allowed_origins, check_host=is_loopback(listener.getsockname()[0]))
        self._route = Router(self._tenants, guard, bool(ttl_interval), bool(log)).route
        self._limits = limits or Limits()
        # Unlike print(), a handler survives the closing of the pipe that it writes to.
        self._log = logging.StreamHandler(log) if log else None
        self._ttl_interval = ttl_interval
        self._worker = ThreadPoolExecutor(1, "partiql-worker")
        self._last_progress = 0.0

    def run(self, on_ready: Callable[[], object]) -> None:
        """Serve until SIGTERM or SIGINT, and then until the triggers have caught up."""

        async def serve() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            async with self._serving():
                on_ready()
                await stop.wait()
                await asyncio.to_thread(self._tenants.drain)
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_IGN)  # The database is yet to be closed.

        with _never_blocking():
            run(serve())

    @contextmanager
    def in_background(self) -> Iterator[str]:
        """Serve from another thread until the block ends. The socket already takes clients."""
        stop: Future[None] = Future()

        async def serve() -> None:
            async with self._serving():
                await asyncio.wrap_future(stop)

        def finish() -> None:
            if not stop.done():
                stop.set_result(None)
                thread.join()

        # A program that never ends the block must still exit, so Python may not wait for this one.
        thread = Thread(
            target=_never_blocking()(run), args=[serve()], name="partiql-server", daemon=True
        )
        thread.start()
        atexit.register(finish)
        try:
            yield self.url
        finally:
            atexit.unregister(finish)
            finish()

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        acceptor = await asyncio.get_running_loop().create_server(
            partial(HttpConnection, self._answer, self.connections, self._limits),
            sock=self._listener,
            backlog=_BACKLOG,
        )
        chores = [asyncio.create_task(self._age_connections())]
        if self._ttl_interval:
            chores.append(asyncio.create_task(self._sweep()))
        try:
            yield
        finally:
            acceptor.close()
            for chore in chores:
                chore.cancel()
            await self._close_connections()
            self._worker.shutdown()
            self._tenants.close()

    def _answer(self, connection: HttpConnection, request: Request) -> None:
        arrived = time.monotonic()
        target = request.headers.get(b"x-amz-target")
        may_write = target not in _READS and request.method == b"POST"
        if may_write and connection.has_hung_up():
            # An SDK that has given up sends the request again, so it would be applied twice.
            connection.close()
            return
        if request.url[1:2].isalpha():  # A control, such as /reset, may wait for triggers.
            routing = asyncio.get_running_loop().run_in_executor(None, self._route, request)
            routing.add_done_callback(
                lambda f: self._send(connection, request, f.result(), arrived)
            )
            return
        if target not in _WHOLE_TABLE_WORK:
            reply = self._route(request)
            if not isinstance(reply.error, BusyError):
                self._send(connection, request, reply, arrived)
                return
        self._worker.submit(self._work, asyncio.get_running_loop(), connection, request, arrived)

    @_never_blocking()
    def _work(
        self,
        loop: asyncio.AbstractEventLoop,
        connection: HttpConnection,
        request: Request,
        arrived: float,
    ) -> None:
        """On the worker thread: try a request until it gets the write lock or its client leaves."""
        busy_time = self._limits.busy_time
        while not connection.is_gone:
            reply = self._route(request)
            if not isinstance(reply.error, BusyError):
                self._last_progress = time.monotonic()
            # A wait behind this server's own work, such as a backfill, has no limit.
            elif time.monotonic() < max(arrived, self._last_progress) + busy_time:
                time.sleep(_RETRY_SECONDS)
                continue
            else:
                locked = f"Another writer kept the database locked for {busy_time:g} s"
                reply.body = encode_error(BusyError(f"{locked}. Nothing was written"))
            loop.call_soon_threadsafe(self._send, connection, request, reply, arrived)
            return

    def _send(
        self, connection: HttpConnection, request: Request, reply: Reply, arrived: float
    ) -> None:
        """The reply to a write follows its `on_change` callbacks, so a test sees what they did."""
        if self._feed.foreground.is_unattended:
            delivery = asyncio.get_running_loop().run_in_executor(None, self._feed.deliver)
            delivery.add_done_callback(lambda _: self._reply(connection, request, reply, arrived))
        else:
            self._reply(connection, request, reply, arrived)

    def _reply(
        self, connection: HttpConnection, request: Request, reply: Reply, arrived: float
    ) -> None:
        if isinstance(reply.error, OutcomeUnknownError):
            connection.close()  # A simulation has lost this reply.
        else:
            connection.send(reply, request.keep_alive, request.method != b"HEAD")
        if self._log:
            line = _log_line(reply, time.monotonic() - arrived)
            self._log.handle(logging.makeLogRecord({"msg": line}))

    async def _age_connections(self) -> None:
        """Time out idle connections by one clock, which stands still while a long request occupies
        the event loop."""
        step = min(self._limits.timeout / 10, 1)
        while True:
            await asyncio.sleep(step)
            for connection in list(self.connections):
                connection.age(step)

    async def _sweep(self) -> None:
        spent, last_failure = 0.0, None

        @_never_blocking()
        def expire() -> None:
            nonlocal spent, last_failure
            started = time.monotonic()
            for tenant in list(self._tenants.in_use.values()):
                try:
                    tenant.db.expire()
                except BusyError:
                    pass  # The next sweep will find the same items.
                except Exception as error:
                    if repr(error) != last_failure:
                        _logger.error("Expired items could not be deleted: %r", error)
                    last_failure = repr(error)
            spent = time.monotonic() - started

        while True:
            await asyncio.sleep(max(self._ttl_interval, spent / _SWEEP_SHARE))
            await asyncio.wrap_future(self._worker.submit(expire))
            if self._feed.foreground.is_unattended:
                await asyncio.get_running_loop().run_in_executor(None, self._feed.deliver)

    async def _close_connections(self) -> None:
        for connection in list(self.connections):
            connection.close()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        for connection in list(self.connections):
            connection.abort()


def _log_line(reply: Reply, seconds: float) -> str:
    """An error's message is left out, because it may quote values."""
    detail = reply.error.code if reply.error else reply.summary
    line = f"{reply.status} {seconds * 1000:7.2f} ms  {reply.operation or '-'}  {detail}".rstrip()
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_MAX_LOG_LINE])
