"""A server on a thread or in a process, and a client that speaks raw HTTP to it."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from partiql.server.listener import Server, bind

TABLE = {
    "TableName": "pets",
    "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "pk", "AttributeType": "S"}],
    "BillingMode": "PAY_PER_REQUEST",
}
KEY = {"pk": {"S": "a"}}
GET = {"TableName": "pets", "Key": KEY}
PUT = {"TableName": "pets", "Item": KEY}
SERVE = [str(Path(sys.executable).with_name("partiql")), "serve"]


@contextmanager
def server_thread(db, **options):
    server = Server(db, bind("127.0.0.1", 0), **options)
    with server.in_background():
        yield server


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It never came about")


@contextmanager
def server_process(*arguments, **options):
    command = [*SERVE, "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on ")
            process.url = line.split()[-1]
            yield process
        finally:
            process.kill()


def http_request(operation, request, method="POST", path="/", **changes):
    """The bytes of a request. Name a header with `_` for `-`; None leaves it out."""
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    headers = {
        "Host": "localhost",
        "Content_Type": "application/x-amz-json-1.0",
        "Content_Length": len(body),
        "X_Amz_Target": f"DynamoDB_20120810.{operation}",
        "Authorization": "AWS4-HMAC-SHA256 Credential=a/20270101/us-east-1/dynamodb/aws4_request",
        **changes,
    }
    lines = [f"{k.replace('_', '-')}: {v}" for k, v in headers.items() if v is not None]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""]).encode("latin-1") + body


class Client:
    def __init__(self, url):
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)
        return self

    def receive(self):
        # HTTPResponse would close the stream, and lose the replies that it has buffered.
        stream = self._stream
        lent = SimpleNamespace(readline=stream.readline, read=stream.read, close=lambda: None)
        response = HTTPResponse(SimpleNamespace(makefile=lambda _: lent))
        response.begin()
        response.body = response.read()
        response.fp = None
        if response.body.startswith(b"{"):
            response.json = json.loads(response.body)
            response.error = response.json.get("__type", "").partition("#")[2]
        return response

    def call(self, operation, request, **changes):
        return self.send(http_request(operation, request, **changes)).receive()

    def rest(self):
        """Everything up to the server's closing of the connection."""
        return self._stream.read()


def signed(key):
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={key}/20270101/us-east-1/dynamodb/x"}


def control(client, path, body=b"", **changes):
    method = "GET" if path.startswith("/calls") else "POST"
    headers = dict.fromkeys(("Authorization", "X_Amz_Target", "Content_Type")) | changes
    return client.call("", body, method=method, path=path, **headers)
