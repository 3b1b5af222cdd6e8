"""Servers on loopback, each with a client that holds one keep-alive connection."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data import CREATE_TABLE, Dataset, Row
from benchmarks.interfaces import Client
from tests.conformance.run import Call, endpoint


@dataclass(frozen=True)
class Server:
    """Has the methods of the low-level client."""

    pid: int
    call: Call

    def __getattr__(self, method: str) -> Callable[..., Row]:
        operation = method.title().replace("_", "")
        return lambda **request: self.call(operation, request)

    def cpu_seconds(self) -> float:
        """Linux only."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@contextmanager
def serving(
    command: list[str],
    data: Dataset,
    settings: dict[str, str] | None = None,
    folder: Path | None = None,
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | (settings or {})
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=env, cwd=folder
    ) as process:
        try:
            assert process.stdout and process.stdout.readline(), f"{command[0]} did not start"
            with endpoint(f"http://127.0.0.1:{port}") as call:
                server = Server(process.pid, call)
                server.create_table(**CREATE_TABLE)
                time.sleep(0.1)  # dynalite activates a table on a timer.
                Client(server).store(data.rows())
                yield server
        finally:
            process.terminate()
