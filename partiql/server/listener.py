"""The server as a whole: its socket, its clocks, and a clean stop."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from time import monotonic
from typing import TextIO

from partiql.database import Database
from partiql.engine.errors import BusyError
from partiql.server.connection import Connection, Limits
from partiql.server.guard import Guard, is_loopback
from partiql.server.log import describe_exchange
from partiql.server.occupancy import Occupancy
from partiql.server.wire import Reply

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

_logger = logging.getLogger(__name__)

_BACKLOG = 1024
_STOP_SECONDS = 1.0
_RETRY_SECONDS = 0.001
_RETRY_SHARE = 0.2
_SWEEP_SHARE = 0.05
"""The most of its time that the server spends looking for expired items."""


class ExposedAddressError(Exception):
    """The address can be reached from other machines."""


def bind(host: str, port: int, allow_anonymous: bool = False) -> socket.socket:
    # IPv4 first: clients of `localhost` try it, and those of 127.0.0.1 try nothing else.
    family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    if not allow_anonymous and not is_loopback(str(address[0])):
        raise ExposedAddressError(host)
    return socket.create_server(address, family=family, backlog=_BACKLOG)


class Server:
    """Serves a database on one thread, one request at a time.

    Open the database with `timeout=0`: the server does its own waiting for other writers.
    """

    def __init__(
        self,
        db: Database,
        listener: socket.socket,
        *,
        allowed_origins: Iterable[str] = (),
        log: TextIO | None = None,
        ttl_interval: float = 0,
        limits: Limits | None = None,
    ) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.db = db
        # Elsewhere than on loopback, clients may know this machine by any name.
        self.guard = Guard(allowed_origins, check_host=is_loopback(host))
        self.limits = limits or Limits()
        self.connections = Occupancy(self.limits)
        self.log = self._log if log else None
        self._log_handler = logging.StreamHandler(log)
        self._listener = listener
        self._ttl_interval = ttl_interval
        self._last_retry = 0.0

    def run(self, on_ready: Callable[[], object]) -> None:
        """Serve until SIGTERM or SIGINT."""

        async def serve() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            async with self.serving():
                on_ready()
                await stop.wait()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_IGN)  # The database is yet to be closed.

        run(serve())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        acceptor = await asyncio.get_running_loop().create_server(
            lambda: Connection(self), sock=self._listener, backlog=_BACKLOG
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

    def pause_before_retry(self, cost: float) -> float:
        """How long a write that found the file locked, at `cost` seconds, waits for its next try.

        Tries are frequent, to catch the gaps between another writer's transactions. The waiting
        writes share one schedule, so that any number of them take little of the server's time.
        """
        now = monotonic()
        self._last_retry = max(self._last_retry, now) + max(_RETRY_SECONDS, cost / _RETRY_SHARE)
        return self._last_retry - now

    def _log(self, reply: Reply, seconds: float) -> None:
        try:
            line = describe_exchange(self.db, reply, seconds)
        except Exception:
            _logger.exception("A request could not be logged; this is a bug in partiql")
            return
        # Unlike print(), a handler survives the closing of the pipe that it writes to.
        self._log_handler.handle(logging.makeLogRecord({"msg": line}))

    async def _age_connections(self) -> None:
        """One clock for all, which stands still while a long request occupies the server."""
        step = self.limits.stall_time / 10
        while True:
            await asyncio.sleep(step)
            for connection in self.connections:
                connection.age(step)

    async def _sweep(self) -> None:
        spent, last_failure = 0.0, None
        while True:
            await asyncio.sleep(max(self._ttl_interval, spent / _SWEEP_SHARE))
            started = monotonic()
            try:
                self.db.expire()
            except BusyError:
                pass  # The next sweep will find the same items.
            except Exception as error:
                if repr(error) != last_failure:
                    _logger.error("Expired items could not be deleted: %r", error)
                last_failure = repr(error)
            spent = monotonic() - started

    async def _close_connections(self) -> None:
        for connection in self.connections:
            connection.close()
        deadline = monotonic() + _STOP_SECONDS
        while self.connections and monotonic() < deadline:
            await asyncio.sleep(0.005)
        for connection in self.connections:
            connection.abort()
