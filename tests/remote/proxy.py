"""A loopback proxy, for what `simulate` and `fail_next` cannot do: see and damage HTTP itself."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from types import SimpleNamespace
from urllib.parse import urlsplit

JSON = {"Content-Type": "application/x-amz-json-1.0"}


class Proxy(ThreadingHTTPServer):
    """A fault takes the request and a function that sends one upstream, and gives the reply."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []
        self._faults = {}
        self._lock = Lock()

    def inject(self, operation, *faults, then=None):
        """The next requests meet these faults in turn, and the later ones `then`."""
        self._faults[operation] = list(faults), then

    def sent(self, operation):
        return [entry.request for entry in self.log if entry.operation == operation]

    def fault_for(self, operation, request, headers):
        with self._lock:
            self.log.append(SimpleNamespace(operation=operation, request=request, headers=headers))
            faults, then = self._faults.get(operation, ([], None))
            return (faults.pop(0) if faults else then) or untouched


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        operation = self.headers["X-Amz-Target"].partition(".")[2]
        answer = self.server.fault_for(operation, request, self.headers)(request, self._forward)
        self.close_connection = answer is None or answer.is_cut
        if answer is not None:
            body = json.dumps(answer.body).encode()
            self.send_response(answer.status)
            for header in {**JSON, "Content-Length": len(body), **answer.headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if answer.is_cut else body)

    def _forward(self, request):
        headers = {name: self.headers[name] for name in ("X-Amz-Target", "Authorization")}
        with closing(HTTPConnection(self.server.upstream)) as connection:
            connection.request("POST", "/", json.dumps(request), headers | JSON)
            response = connection.getresponse()
            return reply(json.load(response), response.status)

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(upstream):
    with Proxy(upstream) as proxy:
        Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def reply(body, status=200):
    return SimpleNamespace(body=body, status=status, headers={}, is_cut=False)


def untouched(request, forward):
    return forward(request)


def refuse(code, message="No", status=400, **members):
    body = {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": message, **members}
    return lambda request, forward: reply(body, status)


throttle = refuse("ProvisionedThroughputExceededException")


def altered(change):
    """The request is applied, and `change` has its way with the reply."""

    def fault(request, forward):
        answer = forward(request)
        change(answer)
        return answer

    return fault


def lose_reply(request, forward):
    forward(request)


cut_reply = altered(lambda answer: setattr(answer, "is_cut", True))
corrupt_reply = altered(lambda answer: answer.headers.update({"x-amz-crc32": "1"}))
web_page = altered(lambda answer: answer.headers.update({"Content-Type": "text/html"}))
server_error = altered(lambda answer: setattr(answer, "status", 500))
LOSSES = [lose_reply, cut_reply, corrupt_reply, web_page, server_error]
