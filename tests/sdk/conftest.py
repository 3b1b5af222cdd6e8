import re
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import boto3
import pytest
from botocore.credentials import CredentialResolver

from tests.server.support import TABLE

collect_ignore = ["suites"]  # test_pytest_plugin.py runs each in a session of its own.


@pytest.fixture(autouse=True)
def dead_end(monkeypatch):
    """The default endpoint: a port of our own that does not listen, in case a call gets out."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        yield url


@pytest.fixture
def pets(partiql_db):
    partiql_db.create_table(**TABLE)
    return partiql_db


@pytest.fixture
def sealed(monkeypatch):
    """A machine with no AWS settings, on which a connection or a credential look-up fails."""

    def forbidden(*_):
        pytest.fail("reached outside the process")

    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")
    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    monkeypatch.setattr(socket.socket, "connect", forbidden)
    monkeypatch.setattr(CredentialResolver, "load_credentials", forbidden)
    return forbidden


@pytest.fixture
def other_service():
    """A server on loopback that answers `{}`, and notes the access key of each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.keys.append(re.search("Credential=(.*?)/", self.headers["Authorization"])[1])
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.keys = f"http://127.0.0.1:{server.server_port}", []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
